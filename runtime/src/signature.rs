//! The names and types of what a model takes, gives and keeps.

use std::fmt;

use pdc_format::{Axis, DType};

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
    /// How many levels of offsets it has, if it is ragged. They are in the signature too, named
    /// `NAME.lod0`, `NAME.lod1` and so on.
    pub levels: usize,
}

/// The size of one axis in a model's signature.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Size {
    /// The same in every run.
    Fixed(usize),
    /// Known at run time, under this symbol or formula.
    Symbolic(String),
    /// One more than this symbol, as the length of offsets is.
    OneMore(String),
}

impl TensorInfo {
    pub(crate) fn new(name: &str, dtype: DType, axes: &[Axis]) -> TensorInfo {
        let size = |axis: &Axis| match axis {
            Axis::Fixed(size) => Size::Fixed(*size as usize),
            Axis::Symbolic { name, .. } => Size::Symbolic(name.clone()),
            Axis::OneMore { name, .. } => Size::OneMore(name.clone()),
        };
        let shape = axes.iter().map(size).collect();
        TensorInfo { name: name.into(), dtype, shape, optional: false, levels: 0 }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Size::Fixed(size) => size.fmt(f),
            Size::Symbolic(name) => name.fmt(f),
            Size::OneMore(name) => write!(f, "{name} + 1"),
        }
    }
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes: Vec<_> = self.shape.iter().map(Size::to_string).collect();
        write!(f, "{}[{}]", self.dtype, sizes.join(", "))
    }
}
