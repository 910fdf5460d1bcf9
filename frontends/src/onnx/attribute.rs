//! The Rust types as which an attribute can be read.

use pdc_ir::{DType, Result, Tensor};

use super::coded::ElementType;
use super::external::Storage;
use super::proto::{AttributeProto, GraphProto, TypeProto, attribute_kind as kind};
use super::tensor::Stored;
use super::{invalid, tensor};

/// A type that an attribute can be read as.
pub trait Attribute<'a>: Sized {
    /// The kind that the file must give it.
    const KIND: i32;
    /// That kind in words.
    const DESCRIPTION: &'static str;

    fn read(proto: &'a AttributeProto, storage: &dyn Storage) -> Result<Self>;
}

macro_rules! attributes {
    ($($ty:ty, $kind:ident, $description:literal, |$proto:ident, $storage:pat_param| $read:expr;)*) => {$(
        impl<'a> Attribute<'a> for $ty {
            const KIND: i32 = kind::$kind;
            const DESCRIPTION: &'static str = $description;

            fn read($proto: &'a AttributeProto, $storage: &dyn Storage) -> Result<Self> {
                $read
            }
        }
    )*};
}

/// A tensor that is stored as its nonzero elements.
pub struct Sparse(pub Tensor);

attributes! {
    i64, INT, "an integer", |proto, _| Ok(proto.i);
    usize, INT, "an integer", |proto, _| size(proto.i);
    bool, INT, "an integer", |proto, _| Ok(proto.i != 0);
    DType, INT, "an element type", |proto, _| tensor::dtype(proto.i);
    ElementType, INT, "an element type", |proto, _| tensor::element_type(proto.i);
    f64, FLOAT, "a float", |proto, _| Ok(proto.f.into());
    &'a str, STRING, "a string", |proto, _| text(&proto.s);
    Vec<i64>, INTS, "a list of integers", |proto, _| Ok(proto.ints.clone());
    Vec<usize>, INTS, "a list of integers", |proto, _| proto.ints.iter().copied().map(size).collect();
    Vec<f64>, FLOATS, "a list of floats", |proto, _| Ok(proto.floats.iter().map(|&x| x.into()).collect());
    Vec<&'a str>, STRINGS, "a list of strings", |proto, _| proto.strings.iter().map(|s| text(s)).collect();
    Tensor, TENSOR, "a tensor", |proto, storage| tensor::dense(present(&proto.t)?, storage);
    Stored, TENSOR, "a tensor", |proto, storage| Stored::read(present(&proto.t)?, storage);
    Sparse, SPARSE_TENSOR, "a sparse tensor", |proto, storage| {
        tensor::sparse(present(&proto.sparse_tensor)?, storage).map(Sparse)
    };
    &'a GraphProto, GRAPH, "a graph", |proto, _| present(&proto.g);
    &'a TypeProto, TYPE, "a type", |proto, _| present(&proto.tp);
}

fn size(value: i64) -> Result<usize> {
    usize::try_from(value).map_err(|_| invalid(format!("{value} is negative")))
}

fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| invalid("it is not UTF-8"))
}

fn present<T>(field: &Option<Box<T>>) -> Result<&T> {
    field.as_deref().ok_or_else(|| invalid("it has no value"))
}
