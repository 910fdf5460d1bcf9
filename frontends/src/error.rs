//! Why a model could not be imported.

use std::path::PathBuf;
use std::{fmt, io};

use pdc_files::Foreign;
use pdc_ir::Origin;

/// Why a model could not be imported.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model's file could not be read.
    #[error("cannot read {}: {cause}", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The bytes are cut short, or are in another format.
    #[error("not {expected}, or one that is cut short: {cause}")]
    Format {
        /// What they should have been, such as `an ONNX model`.
        expected: &'static str,
        /// Where reading stopped.
        cause: String,
    },
    /// The file is of a known kind that pdc does not import.
    #[error(transparent)]
    Foreign(#[from] Foreign),
    /// The model uses operators that have no lowering. All of them are listed.
    #[error("unsupported operators:{}", .0.iter().map(|op| format!("\n  {op}")).collect::<String>())]
    Unsupported(Vec<Unsupported>),
    /// A node, a tensor or the way that they connect is invalid, or passes a limit.
    #[error(transparent)]
    Graph(#[from] pdc_ir::Error),
}

/// An operator that has no lowering.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unsupported {
    /// Its name, after its domain if that is not the standard one.
    pub operator: String,
    /// The first node that uses it.
    pub first_use: Origin,
    /// How many nodes use it.
    pub uses: usize,
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, in node {:?}", self.operator.escape_debug(), self.first_use.name())?;
        if self.uses > 1 {
            write!(f, " and {} more", self.uses - 1)?;
        }
        Ok(())
    }
}
