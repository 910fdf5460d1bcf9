//! The error of building, checking or interpreting a graph.

use std::fmt;

use crate::Origin;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Types, ranks or sizes do not fit an op.
    Type,
    /// A stated limit is passed.
    Limit,
    /// A run's inputs do not fit the program.
    Input,
    /// A graph breaks an invariant of the IR.
    Malformed,
    /// A text or its weights file does not hold a valid program.
    Text,
    /// A file cannot be read or written.
    Io,
}

/// A cause, and the source node at fault if there is one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    origin: Option<Origin>,
}

impl Error {
    /// An error with no source node.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error { kind, message: message.into(), origin: None }
    }

    /// Names the source node, unless one is named already.
    pub fn at(mut self, origin: &Origin) -> Error {
        if self.origin.is_none() && origin.is_known() {
            self.origin = Some(origin.clone());
        }
        self
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The cause in words, without the source node.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The source node at fault.
    pub fn origin(&self) -> Option<&Origin> {
        self.origin.as_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.origin.iter().try_for_each(|origin| write!(f, "\n  in {origin}"))
    }
}

impl std::error::Error for Error {}

/// Returns an error of the given kind unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::new($crate::ErrorKind::$kind, format!($($message)+)).into());
        }
    };
}
pub(crate) use ensure;
