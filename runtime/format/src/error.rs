//! Why an artifact cannot be read.

use crate::version::FORMAT_VERSION;

/// Why some bytes are not a usable artifact.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FormatError {
    /// They do not start with [`MAGIC`](crate::MAGIC).
    #[error("not a pdc artifact")]
    Foreign,
    /// They are in a format version that this release does not read.
    #[error(
        "the artifact has format version {0}, but this release reads versions 1 to \
         {FORMAT_VERSION}: use a newer pdc, or compile the model again"
    )]
    Version(u32),
    /// They need something that a later release added to the format.
    #[error("the artifact has {0} that this release does not know: use a newer pdc")]
    Newer(String),
    /// They end early.
    #[error("the artifact is truncated: it has {found} of {expected} bytes")]
    Truncated {
        /// The length that the header calls for.
        expected: u64,
        /// The real length.
        found: u64,
    },
    /// A checksum or an invariant does not hold.
    #[error("the artifact is damaged: {0}")]
    Damaged(String),
}
