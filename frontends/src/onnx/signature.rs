//! The inputs of a model.

use std::collections::{HashMap, HashSet};

use pdc_ir::{Builder, Dim, Origin, Result, Symbol, Type};

use super::external::Storage;
use super::namesakes::{NamedAxes, Ties};
use super::proto::{DimensionProto, GraphProto, TensorProto, ValueInfoProto};
use super::tensor::Stored;
use super::{Options, invalid, tensor};
use crate::items::Item;

/// Before this version every initializer had to be listed as an input, and was still a constant.
const OVERRIDABLE_SINCE_IR_VERSION: i64 = 4;

/// Adds the inputs of the main graph, and returns them with their names.
pub fn declare_inputs<'a>(
    b: &mut Builder,
    graph: &'a GraphProto,
    ir_version: i64,
    storage: &dyn Storage,
    options: &Options,
    ties: &Ties,
) -> Result<Vec<(&'a str, Item)>> {
    let defaults: HashMap<&str, &TensorProto> =
        graph.initializer.iter().map(|tensor| (tensor.name.as_str(), tensor)).collect();
    let mut sizes = Sizes::new(graph, options, ties);
    let mut inputs = Vec::new();
    for input in &graph.input {
        let default = defaults.get(input.name.as_str()).copied();
        if default.is_none() || ir_version >= OVERRIDABLE_SINCE_IR_VERSION {
            let value = declare(b, input, default, storage, &mut sizes);
            let origin = Origin::new("input", &input.name);
            inputs.push((input.name.as_str(), value.map_err(|error| error.at(&origin))?));
        }
    }
    options.check_pins(Vec::from_iter(sizes.taken))?;
    Ok(inputs)
}

fn declare(
    b: &mut Builder,
    input: &ValueInfoProto,
    default: Option<&TensorProto>,
    storage: &dyn Storage,
    sizes: &mut Sizes,
) -> Result<Item> {
    let declared = input.ty.as_ref().and_then(|ty| ty.tensor_type.as_ref());
    let declared = declared.ok_or_else(|| invalid("a model's inputs must be tensors"))?;
    let elements = tensor::element_type(declared.elem_type.into())?;
    let dtype = elements.dtype();
    let default = default.map(|proto| Stored::read(proto, storage)?.elements()).transpose()?;
    let ty = match (&declared.shape, &default) {
        (Some(shape), _) => {
            let dims = shape.dim.iter().enumerate();
            Type::new(dtype, dims.map(|(axis, dim)| sizes.dim(&input.name, axis, dim)))
        }
        (None, Some(default)) => default.ty().with_dtype(dtype),
        (None, None) => return Err(invalid("it has no shape, and its rank must be known")),
    };
    Ok(elements.item(match default {
        Some(default) => b.optional_input(&input.name, ty, default)?,
        None => b.input(&input.name, ty)?,
    }))
}

impl ValueInfoProto {
    /// The sizes that the file declares, if it declares a rank.
    fn dims(&self) -> Option<&[DimensionProto]> {
        Some(&self.ty.as_ref()?.tensor_type.as_ref()?.shape.as_ref()?.dim)
    }

    /// The rank that the file declares.
    pub fn rank(&self) -> Option<usize> {
        self.dims().map(<[_]>::len)
    }
}

/// The name of a size, unless it is fixed or has a placeholder that exporters write for "any".
fn given_name(dim: &DimensionProto) -> Option<&str> {
    let name = dim.dim_param.as_str();
    let is_placeholder = matches!(name, "" | "?" | "*" | "None") || name.parse() == Ok(-1);
    (!is_placeholder && !matches!(dim.dim_value, Some(0..))).then_some(name)
}

/// The name of each size of an input that has one, with that input and the axis.
fn given_names(graph: &GraphProto) -> impl Iterator<Item = (&str, &str, usize)> {
    graph.input.iter().flat_map(|input| {
        let dims = input.dims().into_iter().flatten().enumerate();
        dims.filter_map(|(axis, dim)| Some((given_name(dim)?, input.name.as_str(), axis)))
    })
}

impl NamedAxes {
    /// The named axes of a graph's inputs, but for those whose name is pinned.
    pub fn of(graph: &GraphProto, options: &Options) -> NamedAxes {
        let mut axes = NamedAxes::default();
        for (name, input, axis) in given_names(graph) {
            if !options.dims.contains_key(name) {
                axes.add(name, input, axis);
            }
        }
        axes
    }
}

/// Names the sizes of inputs.
struct Sizes<'a> {
    options: &'a Options,
    ties: &'a Ties,
    axes: NamedAxes,
    /// The names in the file, and those made up so far.
    taken: HashSet<String>,
}

impl<'a> Sizes<'a> {
    fn new(graph: &GraphProto, options: &'a Options, ties: &'a Ties) -> Sizes<'a> {
        let taken = given_names(graph).map(|(name, ..)| name.into()).collect();
        Sizes { options, ties, axes: NamedAxes::default(), taken }
    }

    fn dim(&mut self, input: &str, axis: usize, dim: &DimensionProto) -> Dim {
        if let Some(size @ 0..) = dim.dim_value {
            return size.into();
        }
        match given_name(dim) {
            Some(name) => self.named(name, input, axis),
            None => {
                let mut name = format!("{input}.{axis}");
                while !self.taken.insert(name.clone()) {
                    name.push('_');
                }
                self.options.size(&name)
            }
        }
    }

    /// A pin on the file's name holds for every axis of that name that has no pin of its own.
    fn named(&mut self, name: &str, input: &str, axis: usize) -> Dim {
        let is_pinned = |symbol: &Symbol| self.options.dims.contains_key(symbol.name());
        let own = self.axes.add(name, input, axis);
        let pinned = [own, Symbol::size(name)].into_iter().find(is_pinned);
        let symbol = pinned.unwrap_or_else(|| self.ties.get(&own).copied().unwrap_or(own));
        self.taken.insert(symbol.name().into());
        self.options.size(symbol.name())
    }
}
