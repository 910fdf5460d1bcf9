//! What an operator's lowering sees of its node.

use pdc_ir::{Builder, DType, Dim, Error, Result, Tensor, Value};
use pdc_ops::tensor::axes::wrap_axis;

use super::attribute::Attribute;
use super::graph::Scope;
use super::invalid;
use super::proto::{AttributeProto, FunctionProto, NodeProto, attribute_kind as kind};
use crate::items::Item;
use crate::ledger::{Content, Entry, Ledger};

/// A node with its inputs resolved. The importer adds its origin to every error.
pub struct Node<'a> {
    pub(super) proto: &'a NodeProto,
    pub(super) inputs: Vec<Option<Item>>,
    pub(super) scope: &'a Scope<'a>,
    /// The version of the operator's domain that the model imports.
    pub opset: i64,
    /// The inputs, and then the attributes.
    pub(super) ledger: Ledger<'a>,
}

impl<'a> Node<'a> {
    pub(super) fn new(
        proto: &'a NodeProto,
        inputs: Vec<Option<Item>>,
        scope: &'a Scope<'a>,
        opset: i64,
    ) -> Node<'a> {
        let input_entries = inputs.iter().enumerate().map(|(index, input)| {
            Entry::new(index.to_string(), Content::Input).settled_if(input.is_none())
        });
        let attribute_entries =
            proto.attribute.iter().map(|written| entry(written, scope.resolve(written)));
        let ledger = input_entries.chain(attribute_entries).collect();
        Node { proto, inputs, scope, opset, ledger }
    }

    /// An error in this node.
    pub fn error(&self, message: impl Into<String>) -> Error {
        invalid(message)
    }

    /// An input of any kind that may be left out.
    pub fn optional_item(&self, index: usize) -> Option<&Item> {
        self.inputs.get(index)?.as_ref().inspect(|_| self.ledger.read(index))
    }

    /// A required input of any kind.
    pub fn item(&self, index: usize) -> Result<&Item> {
        self.optional_item(index).ok_or_else(|| invalid(format!("input {index} is missing")))
    }

    /// The inputs of any kind from `first` on, all required.
    pub fn items_from(&self, first: usize) -> Result<Vec<Item>> {
        (first..self.inputs.len()).map(|index| self.item(index).cloned()).collect()
    }

    /// A required input.
    pub fn input(&self, index: usize) -> Result<Value> {
        self.item(index)?.tensor()
    }

    /// An input that may be left out.
    pub fn optional(&self, index: usize) -> Result<Option<Value>> {
        self.optional_item(index).map(Item::tensor).transpose()
    }

    /// The first `N` inputs, all required.
    pub fn inputs<const N: usize>(&self) -> Result<[Value; N]> {
        let values: Vec<Value> = (0..N).map(|index| self.input(index)).collect::<Result<_>>()?;
        Ok(std::array::from_fn(|index| values[index]))
    }

    /// Every input of a variadic operator, of which there is at least one.
    pub fn all_inputs(&self) -> Result<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    /// How many outputs it lists, those with empty names included.
    pub fn output_count(&self) -> usize {
        self.proto.output.len()
    }

    /// Whether it names this output. A lowering may leave off last outputs that are not wanted.
    pub fn wants(&self, output: usize) -> bool {
        self.proto.output.get(output).is_some_and(|name| !name.is_empty())
    }

    fn attribute(&self, name: &str) -> Option<&'a AttributeProto> {
        let attributes = &self.proto.attribute;
        let Some(position) = attributes.iter().position(|attribute| attribute.name == name) else {
            self.ledger.miss(name);
            return None;
        };
        self.ledger.read(self.inputs.len() + position);
        self.scope.resolve(&attributes[position])
    }

    /// Whether it has this attribute.
    pub fn has(&self, name: &str) -> bool {
        self.attribute(name).is_some()
    }

    /// An attribute that may be left out. [`Attribute`] lists the types.
    pub fn get<T: Attribute<'a>>(&self, name: &str) -> Result<Option<T>> {
        let Some(proto) = self.attribute(name) else { return Ok(None) };
        if proto.kind != T::KIND {
            return Err(invalid(format!("attribute {name:?} must be {}", T::DESCRIPTION)));
        }
        T::read(proto, self.scope.storage()).map(Some).map_err(|error| {
            Error::new(error.kind(), format!("attribute {name:?}: {}", error.message()))
        })
    }

    /// An attribute that must be there.
    pub fn required<T: Attribute<'a>>(&self, name: &str) -> Result<T> {
        self.get(name)?.ok_or_else(|| invalid(format!("attribute {name:?} is missing")))
    }

    /// An integer attribute.
    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.get(name)?.unwrap_or(default))
    }

    /// An integer attribute that means yes or no.
    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.get(name)?.unwrap_or(default))
    }

    /// A float attribute.
    pub fn float(&self, name: &str, default: f64) -> Result<f64> {
        Ok(self.get(name)?.unwrap_or(default))
    }

    /// The meaning of a string attribute, from a list of words whose first is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let given = self.get(name)?.unwrap_or(choices[0].0);
        let chosen = choices.iter().find(|(word, _)| *word == given).map(|&(_, meaning)| meaning);
        chosen.ok_or_else(|| {
            let words: Vec<&str> = choices.iter().map(|&(word, _)| word).collect();
            invalid(format!("attribute {name:?} is {given:?}, not one of {words:?}"))
        })
    }

    /// An attribute that names one of `rank` axes, counting from the end if it is negative.
    pub fn axis(&self, name: &str, default: i64, rank: usize) -> Result<usize> {
        wrap_axis(self.int(name, default)?, rank)
    }

    /// What old opsets give as the attribute `name`, and new ones as input `index`. Integers
    /// become `i64`, and floats `f32`.
    pub fn operand(&self, b: &mut Builder, name: &str, index: usize) -> Result<Option<Value>> {
        let Some(proto) = self.attribute(name) else { return self.optional(index) };
        let tensor = match proto.kind {
            kind::INT => Tensor::scalar(DType::I64, proto.i),
            kind::FLOAT => Tensor::scalar(DType::F32, f64::from(proto.f)),
            kind::INTS => Tensor::vector(&proto.ints),
            kind::FLOATS => Tensor::vector(&proto.floats),
            _ => self.required(name)?,
        };
        Ok(Some(b.constant(tensor)))
    }

    /// An [`operand`](Self::operand) that must be there.
    pub fn needed(&self, b: &mut Builder, name: &str, index: usize) -> Result<Value> {
        self.operand(b, name, index)?.ok_or_else(|| invalid(format!("{name:?} is missing")))
    }
}

impl FunctionProto {
    /// Refuses a call with an attribute that the function neither declares nor refers to.
    pub(super) fn check_attributes(&self, call: &NodeProto) -> Result<()> {
        let ledger: Ledger = call.attribute.iter().map(|it| entry(it, Some(it))).collect();
        let mut known = Vec::from_iter(&self.attribute);
        known.extend(self.attribute_proto.iter().map(|default| &default.name));
        let mut nodes = Vec::from_iter(&self.node);
        while let Some(node) = nodes.pop() {
            let references = node.attribute.iter().map(|attribute| &attribute.ref_attr_name);
            known.extend(references.filter(|name| !name.is_empty()));
            nodes.extend(node.subgraphs().flat_map(|graph| &graph.node));
        }
        for name in known {
            match call.attribute.iter().position(|given| given.name == *name) {
                Some(position) => ledger.read(position),
                None => ledger.miss(name),
            }
        }
        ledger.audit(Ok(()), &[])
    }
}

/// An attribute has no `value` if it refers to one that the call of its function leaves out.
fn entry<'a>(written: &'a AttributeProto, value: Option<&'a AttributeProto>) -> Entry<'a> {
    let content = match value {
        Some(value) if value.kind == kind::INT => Content::Number(value.i as f64),
        Some(value) if value.kind == kind::STRING => Content::Text(&value.s),
        _ => Content::Other,
    };
    // The standard leaves names that start so to the tools that write a model.
    let is_private = written.name.starts_with("__");
    Entry::new(&written.name, content).settled_if(value.is_none() || is_private)
}

/// The elements of an integer value, if they are known at compile time.
pub fn known_integers(b: &Builder, value: Value) -> Option<Vec<i64>> {
    if b.ty(value).count() == Dim::ZERO {
        return Some(Vec::new());
    }
    b.known_tensor(value).filter(|tensor| !tensor.dtype().is_float())?.cast(DType::I64).to_vec()
}
