//! The one error of this library.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use pdc_files::Sink;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Who or what is to blame for an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file cannot be read or written.
    File,
    /// A model or an artifact is damaged, or needs something that pdc lacks.
    Model,
    /// Tensors are unreadable, or do not suit the model or the memory at hand.
    Data,
    /// Another worker of the job has stopped, died or stalled.
    Worker,
    /// The request makes no sense, such as one to disable a pass that does not exist.
    Usage,
    /// A fault in pdc itself.
    Internal,
}

/// A cause, with the source node and the file where they are known.
///
/// ```text
/// cannot multiply f32[batch, 384] by f32[768, 10]: the inner sizes differ
///   in MatMul "/classifier/MatMul" of model.onnx
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    cause: String,
    node: Option<String>,
    file: Option<PathBuf>,
    /// Whether `cause` itself says which file it is about.
    names_file: bool,
}

/// What every crate of pdc prints between a cause and its source node.
const BEFORE_NODE: &str = "\n  in ";

impl Error {
    /// An error with this message, whose last line may be `  in NODE`.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Error {
        let message = message.to_string();
        let (cause, node) = match message.split_once(BEFORE_NODE) {
            Some((cause, node)) if !node.contains('\n') => (cause.into(), Some(node.into())),
            _ => (message, None),
        };
        Error { kind, cause, node, file: None, names_file: kind == ErrorKind::File }
    }

    /// The error for a file that cannot be read.
    pub fn reading(path: &Path, cause: io::Error) -> Error {
        Error::new(ErrorKind::File, format_args!("cannot read {}: {cause}", path.display()))
    }

    /// The error for a file that cannot be written.
    pub fn writing(path: &Path, cause: io::Error) -> Error {
        Error::new(ErrorKind::File, format_args!("cannot write {}: {cause}", path.display()))
    }

    /// An error whose cause has its file's name, with a line number.
    pub(crate) fn in_text(error: pdc_ir::Error) -> Error {
        Error { names_file: true, ..error.into() }
    }

    /// Says at which point of a longer job the error came.
    #[must_use]
    pub fn during(self, point: impl fmt::Display) -> Error {
        Error { cause: format!("in {point}, {}", self.cause), ..self }
    }

    /// Names the file at fault, unless the error names one already.
    #[must_use]
    pub fn in_file(mut self, path: impl AsRef<Path>) -> Error {
        if self.file.is_none() && !self.names_file {
            self.file = Some(path.as_ref().into());
        }
        self
    }

    /// Who or what is to blame.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The cause in words, without the node and the file.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// The source node, such as `MatMul "/classifier/MatMul"`.
    pub fn node(&self) -> Option<&str> {
        self.node.as_deref()
    }
}

/// [Replaces](pdc_files::replace) a file, and names it in the error.
pub(crate) fn replace(path: &Path, write: impl FnOnce(&mut Sink) -> io::Result<()>) -> Result<()> {
    pdc_files::replace(path, write).map_err(|cause| Error::writing(path, cause))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        match (&self.node, &self.file) {
            (Some(node), Some(file)) => write!(f, "{BEFORE_NODE}{node} of {}", file.display()),
            (Some(node), None) => write!(f, "{BEFORE_NODE}{node}"),
            (None, Some(file)) => write!(f, "{BEFORE_NODE}{}", file.display()),
            (None, None) => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

impl From<pdc_ir::Error> for Error {
    fn from(error: pdc_ir::Error) -> Error {
        let kind = match error.kind() {
            pdc_ir::ErrorKind::Malformed => ErrorKind::Internal,
            pdc_ir::ErrorKind::Input => ErrorKind::Data,
            pdc_ir::ErrorKind::Io => ErrorKind::File,
            _ => ErrorKind::Model,
        };
        Error::new(kind, error)
    }
}

impl From<pdc_frontends::Error> for Error {
    fn from(error: pdc_frontends::Error) -> Error {
        match error {
            pdc_frontends::Error::Graph(error) => error.into(),
            pdc_frontends::Error::Read { .. } => Error::new(ErrorKind::File, error),
            _ => Error::new(ErrorKind::Model, error),
        }
    }
}

impl From<pdc_passes::Error> for Error {
    fn from(error: pdc_passes::Error) -> Error {
        Error::new(if error.is_fault() { ErrorKind::Internal } else { ErrorKind::Model }, error)
    }
}

impl From<pdc_codegen::Error> for Error {
    fn from(error: pdc_codegen::Error) -> Error {
        let kind = match error {
            pdc_codegen::Error::Internal(_) => ErrorKind::Internal,
            pdc_codegen::Error::Object(_) => ErrorKind::Usage,
            _ => ErrorKind::Model,
        };
        Error::new(kind, error)
    }
}

#[cfg(feature = "generate")]
impl From<pdc_generate::Error> for Error {
    fn from(error: pdc_generate::Error) -> Error {
        use pdc_generate::Error::{File, Metadata, NotLanguageModel, Option, Read, Runtime};
        match error {
            Runtime(error) => error.into(),
            Read { .. } => Error::new(ErrorKind::File, error),
            File { .. } => Error { names_file: true, ..Error::new(ErrorKind::Model, error) },
            Metadata | NotLanguageModel => Error::new(ErrorKind::Model, error),
            Option(_) => Error::new(ErrorKind::Usage, error),
            _ => Error::new(ErrorKind::Data, error),
        }
    }
}

impl From<pdc_runtime::Error> for Error {
    fn from(error: pdc_runtime::Error) -> Error {
        use pdc_runtime::Error::*;
        let kind = match error {
            Read { .. } => ErrorKind::File,
            Format(_)
            | OtherPlatform { .. }
            | Cuda(_)
            | MissingFeatures(_)
            | UnknownImport { .. }
            | MissingFunction { .. }
            | Executable(_) => ErrorKind::Model,
            UnknownCap(_) => ErrorKind::Usage,
            WorkerLost { .. } => ErrorKind::Worker,
            InconsistentPlan(_) => ErrorKind::Internal,
            _ => ErrorKind::Data,
        };
        Error::new(kind, error)
    }
}
