//! Tensors of the element types that are no [`DType`]: the integers of under 8 bits, and the floats
//! of 8 or 4. Each is an [`Item::Coded`], which only the operators that know of it can read.

use pdc_ir::formula::of;
use pdc_ir::{Builder, Code, DType, Result, Value};
use pdc_ops::quantize::Scaling;

use super::table::Operator;
use crate::items::Item;

/// The type of a tensor's elements, as a model states it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElementType {
    Plain(DType),
    Coded(Code),
}

impl ElementType {
    /// The elements that hold it in the graph.
    pub fn dtype(self) -> DType {
        match self {
            ElementType::Plain(dtype) => dtype,
            ElementType::Coded(code) => code.dtype(),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            ElementType::Plain(dtype) => dtype.name(),
            ElementType::Coded(code) => code.name(),
        }
    }

    /// The code that it is, if quantised values may have it.
    pub fn code(self) -> Option<Code> {
        match self {
            ElementType::Plain(dtype) => Code::of(dtype),
            ElementType::Coded(code) => Some(code),
        }
    }

    /// The item that has this type and these elements.
    pub fn item(self, elements: Value) -> Item {
        match self {
            ElementType::Plain(_) => Item::Tensor(elements),
            ElementType::Coded(code) => Item::Coded(elements, code),
        }
    }
}

impl Item {
    /// The elements of a tensor, coded or not, with their type.
    pub(super) fn elements(&self, b: &Builder) -> Result<(Value, ElementType)> {
        match *self {
            Item::Coded(codes, code) => Ok((codes, ElementType::Coded(code))),
            _ => self.tensor().map(|value| (value, ElementType::Plain(b.dtype(value)))),
        }
    }

    /// The numbers in a tensor. A small float becomes an `f32`, and a short integer a byte.
    pub(super) fn numbers(&self, b: &mut Builder) -> Result<Value> {
        match *self {
            Item::Coded(codes, code) if code.range().is_some() => Ok(codes),
            Item::Coded(codes, code) => Scaling::unit(b, DType::F32).dequantize(b, codes, code),
            _ => self.tensor(),
        }
    }
}

/// Numbers as integers of under 8 bits. They wrap, as they do in a cast to any other integers.
pub fn to_short_integers(b: &mut Builder, x: Value, code: Code) -> Result<Value> {
    let (least, greatest) = code.range().expect("the code is an integer");
    let above_least = of(x).cast(DType::I32) - f64::from(least);
    ((above_least & f64::from(greatest - least)) + f64::from(least)).cast(code.dtype()).build(b)
}

/// Turns the coded inputs of an operator that only moves or counts elements into plain ones.
/// Returns the code that its results then have.
pub fn strip(operator: &Operator, inputs: &mut [Option<Item>]) -> Option<Code> {
    let &Item::Coded(_, code) = inputs.first()?.as_ref()? else { return None };
    let (data, keeps_code) = match (operator.domain, operator.name) {
        ("", "Concat") => (inputs.len(), true),
        ("", "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" | "Transpose") => (1, true),
        ("", "Expand" | "Tile" | "Slice" | "Split" | "Gather") => (1, true),
        ("", "Shape" | "Size") => (1, false),
        _ => return None,
    };
    let codes = inputs[..data].iter().map(|input| match *input {
        Some(Item::Coded(codes, other)) if other == code => Some(codes),
        _ => None,
    });
    for (position, codes) in codes.collect::<Option<Vec<Value>>>()?.into_iter().enumerate() {
        inputs[position] = Some(codes.into());
    }
    keeps_code.then_some(code)
}
