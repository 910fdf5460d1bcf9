//! The names and types of what a model takes, gives and keeps.

use std::collections::HashMap;
use std::fmt;

use pdc_format::{Axis, DType};

use crate::Error;

/// An input, output or state of a model. It prints as its type: `f32[batch, 384]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// Its name in the source model.
    pub name: String,
    /// Its element type.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: Vec<Size>,
    /// Whether it is an input that has a default, so that a run may leave it out.
    pub optional: bool,
}

/// The size of one axis in a model's signature.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Size {
    /// The same in every run.
    Fixed(usize),
    /// Known at run time, under this symbol or formula.
    Symbolic(String),
}

impl TensorInfo {
    pub(crate) fn new(name: &str, dtype: DType, axes: &[Axis]) -> TensorInfo {
        let size = |axis: &Axis| match axis {
            Axis::Fixed(size) => Size::Fixed(*size as usize),
            Axis::Symbolic { name, .. } => Size::Symbolic(name.clone()),
        };
        let shape = axes.iter().map(size).collect();
        TensorInfo { name: name.into(), dtype, shape, optional: false }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Size::Fixed(size) => size.fmt(f),
            Size::Symbolic(name) => name.fmt(f),
        }
    }
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes: Vec<_> = self.shape.iter().map(Size::to_string).collect();
        write!(f, "{}[{}]", self.dtype, sizes.join(", "))
    }
}

/// The inputs, the outputs or the states of a model, in order and by name.
#[derive(Debug)]
pub(crate) struct Directory {
    role: &'static str,
    pub entries: Vec<TensorInfo>,
    positions: HashMap<String, usize>,
}

impl Directory {
    pub fn new(role: &'static str, entries: impl Iterator<Item = TensorInfo>) -> Directory {
        let entries: Vec<_> = entries.collect();
        let positions = entries.iter().map(|entry| entry.name.clone()).zip(0..).collect();
        Directory { role, entries, positions }
    }

    pub fn position(&self, name: &str) -> Result<usize, Error> {
        self.positions.get(name).copied().ok_or_else(|| Error::UnknownName {
            role: self.role,
            name: name.into(),
            known: self.entries.iter().map(|entry| entry.name.clone()).collect(),
        })
    }
}
