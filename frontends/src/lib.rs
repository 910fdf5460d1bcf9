//! Imports model files as pdc graphs.
//!
//! An importer reads each node of a file, and calls the operators of `pdc-ops` to build it. The two
//! importers share `items`, for what a model can name besides tensors, and `ledger`, which records
//! the parts of a node that were read.

mod error;
mod files;
mod items;
mod ledger;
#[cfg(test)]
mod manual;
pub mod onnx;
pub mod paddle;

use pdc_ir::{Dim, ErrorKind};

pub use error::{Error, Unsupported};

/// Choices that hold for every format.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Sizes to fix, by the names that the model's inputs give them.
    pub dims: std::collections::BTreeMap<String, usize>,
    /// The custom operators of an ONNX model, which come before pdc's own of the same name.
    pub custom: pdc_ir::custom::ShapeRules,
    /// Makes each cache that a `GroupQueryAttention` cuts to its window take and give every token,
    /// like any other. The model's other results are the same, and a run can append to the cache in
    /// place.
    pub whole_caches: bool,
}

impl Options {
    /// The size with this name: its symbol, unless it is pinned.
    fn size(&self, name: &str) -> Dim {
        self.dims.get(name).map_or_else(|| Dim::named(name), |&size| size.into())
    }

    /// Refuses a pin that has none of the `names` of a model's sizes.
    fn check_pins(&self, mut names: Vec<String>) -> pdc_ir::Result<()> {
        let Some(unknown) = self.dims.keys().find(|name| !names.contains(name)) else {
            return Ok(());
        };
        names.sort();
        let message = format!("the model has no size named {unknown:?}: its sizes are {names:?}");
        Err(pdc_ir::Error::new(ErrorKind::Type, message))
    }
}
