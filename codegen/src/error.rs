//! Why code could not be generated.

/// Why code could not be generated.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The target lacks something that generated code needs.
    #[error("cannot compile for {target}: {cause}")]
    Target {
        /// The target, in words.
        target: String,
        /// What it lacks.
        cause: String,
    },
    /// LLVM was asked for, and the `llvm` feature is off.
    #[error(
        "this pdc was built without LLVM: install LLVM 19 (Debian's llvm-19-dev), and build pdc \
         with `--features llvm`"
    )]
    NoLlvm,
    /// An object file was asked for, and this is why there can be none.
    #[error("cannot write an object file: {0}")]
    Object(String),
    /// A size is too large to compute with.
    #[error("a size overflows\n  in {origin}")]
    Overflow {
        /// The source node.
        origin: String,
    },
    /// A fault in pdc, such as an op that the passes should have removed.
    #[error("{0}")]
    Internal(String),
}

impl Error {
    /// An emitter for a CPU has met what only a GPU has.
    pub(crate) fn for_gpu() -> Error {
        Error::Internal("the kernel was scheduled for a GPU".into())
    }
}
