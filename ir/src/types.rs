//! The types of values.

use std::fmt;

use crate::{DType, Dim};

/// The most axes that a value may have. Lowerings split axes, so this is well above any model's.
pub const MAX_RANK: usize = 32;

/// An element type and a shape of static rank.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    /// The type of each element.
    pub dtype: DType,
    /// The size of each axis, outermost first.
    pub shape: Vec<Dim>,
}

impl Type {
    /// The type with these elements and sizes.
    pub fn new<D: Into<Dim>>(dtype: DType, shape: impl IntoIterator<Item = D>) -> Type {
        Type { dtype, shape: shape.into_iter().map(Into::into).collect() }
    }

    /// The type of rank 0.
    pub fn scalar(dtype: DType) -> Type {
        Type { dtype, shape: Vec::new() }
    }

    /// How many axes it has.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// How many elements it has.
    pub fn count(&self) -> Dim {
        self.shape.iter().product()
    }

    /// How many bytes a dense tensor of this type takes.
    pub fn bytes(&self) -> Dim {
        self.count() * self.dtype.size()
    }

    /// Its sizes, if all are constant.
    pub fn static_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(|dim| dim.as_size()).collect()
    }

    /// The same shape with other elements.
    pub fn with_dtype(&self, dtype: DType) -> Type {
        Type { dtype, shape: self.shape.clone() }
    }

    /// The same type with another size on one axis.
    pub fn with_dim(&self, axis: usize, size: Dim) -> Type {
        let mut ty = self.clone();
        ty.shape[axis] = size;
        ty
    }

    /// The same type with `map` applied to each size.
    pub fn map_dims(&self, map: impl FnMut(Dim) -> Dim) -> Type {
        Type { dtype: self.dtype, shape: self.shape.iter().copied().map(map).collect() }
    }
}

/// Such as `f32[batch, 384]`. With `{:#}`, symbols are written as in the text form.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[", self.dtype)?;
        for (axis, dim) in self.shape.iter().enumerate() {
            f.write_str(if axis == 0 { "" } else { ", " })?;
            fmt::Display::fmt(dim, f)?;
        }
        f.write_str("]")
    }
}

/// The permutation that undoes a transpose by `permutation`.
pub fn inverse_permutation(permutation: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; permutation.len()];
    for (to, &from) in permutation.iter().enumerate() {
        inverse[from] = to;
    }
    inverse
}
