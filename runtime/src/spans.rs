//! Spans for `tracing`, which cost nothing without that feature.

/// Enters a span of this level and name, with any fields, until the end of the block.
macro_rules! span {
    ($level:ident, $($name_and_fields:tt)+) => {
        #[cfg(feature = "tracing")]
        let _entered =
            tracing::span!(target: "pdc", tracing::Level::$level, $($name_and_fields)+).entered();
    };
}

pub(crate) use span;
