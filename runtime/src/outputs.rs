//! The results of a run.

use std::fmt;
use std::sync::Arc;

use pdc_format::Element;

use crate::tensor_table::TensorTable;
use crate::{Error, Tensor};

/// The tensors that a run gave, under the model's own names.
#[derive(Clone)]
pub struct Outputs {
    pub(crate) table: Arc<TensorTable>,
    pub(crate) tensors: Vec<Tensor>,
}

impl Outputs {
    /// The elements of the named output, if `T` is their type.
    pub fn get<T: Element>(&self, name: &str) -> Result<&[T], Error> {
        self.tensor(name)?.as_slice()
    }

    /// The named output.
    pub fn tensor(&self, name: &str) -> Result<&Tensor, Error> {
        Ok(&self.tensors[self.table.position(name)?])
    }

    /// The offsets of the named output, outermost first. A dense one has none.
    pub fn offsets(&self, name: &str) -> Result<Vec<&[i64]>, Error> {
        let levels = &self.table.levels[self.table.position(name)?];
        levels.iter().map(|&level| self.tensors[level].as_slice()).collect()
    }

    /// Every output with its name, in the order of [`Model::outputs`](crate::Model::outputs).
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.table.entries.iter().map(|entry| entry.name.as_str()).zip(&self.tensors)
    }

    /// The tensors, in the order of [`Model::outputs`](crate::Model::outputs).
    pub fn into_tensors(self) -> Vec<Tensor> {
        self.tensors
    }
}

impl fmt::Debug for Outputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
