//! Imports model files as pdc graphs.

mod error;
mod lowering;
pub mod onnx;

pub use error::{Error, Unsupported};

/// Choices that hold for every format.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Sizes to fix, by the names that the model's inputs give them.
    pub dims: std::collections::BTreeMap<String, usize>,
}
