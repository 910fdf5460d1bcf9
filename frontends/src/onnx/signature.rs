//! The inputs of a model.

use std::collections::{HashMap, HashSet};

use pdc_ir::{Builder, Dim, Origin, Result, Type, Value};

use super::external::Storage;
use super::proto::{DimensionProto, GraphProto, TensorProto, ValueInfoProto};
use super::{Options, invalid, tensor};

/// Before this version every initializer had to be listed as an input, and was still a constant.
const OVERRIDABLE_SINCE_IR_VERSION: i64 = 4;

/// Adds the inputs of the main graph, and returns them with their names.
pub fn declare_inputs<'a>(
    b: &mut Builder,
    graph: &'a GraphProto,
    ir_version: i64,
    storage: &dyn Storage,
    options: &Options,
) -> Result<Vec<(&'a str, Value)>> {
    let defaults: HashMap<&str, &TensorProto> =
        graph.initializer.iter().map(|tensor| (tensor.name.as_str(), tensor)).collect();
    let mut sizes = Sizes::new(graph, options);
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
) -> Result<Value> {
    let declared = input.ty.as_ref().and_then(|ty| ty.tensor_type.as_ref());
    let declared = declared.ok_or_else(|| invalid("a model's inputs must be tensors"))?;
    let dtype = tensor::dtype(declared.elem_type.into())?;
    let default = default.map(|proto| tensor::dense(proto, storage)).transpose()?;
    let ty = match (&declared.shape, &default) {
        (Some(shape), _) => {
            let dims = shape.dim.iter().enumerate();
            Type::new(dtype, dims.map(|(axis, dim)| sizes.dim(&input.name, axis, dim)))
        }
        (None, Some(default)) => default.ty().with_dtype(dtype),
        (None, None) => return Err(invalid("it has no shape, and its rank must be known")),
    };
    match default {
        Some(default) => b.optional_input(&input.name, ty, default),
        None => b.input(&input.name, ty),
    }
}

/// Names the sizes of inputs.
struct Sizes<'a> {
    options: &'a Options,
    /// The names in the file, and those made up so far.
    taken: HashSet<String>,
}

/// The name of a size, unless it is one of the placeholders that exporters write for "any".
fn given_name(dim: &DimensionProto) -> Option<&str> {
    let name = dim.dim_param.as_str();
    let is_placeholder = matches!(name, "" | "?" | "*" | "None") || name.parse() == Ok(-1);
    (!is_placeholder).then_some(name)
}

impl<'a> Sizes<'a> {
    fn new(graph: &GraphProto, options: &'a Options) -> Sizes<'a> {
        let types = graph.input.iter().filter_map(|input| input.ty.as_ref()?.tensor_type.as_ref());
        let dims = types.flat_map(|ty| &ty.shape).flat_map(|shape| &shape.dim);
        Sizes { options, taken: dims.filter_map(given_name).map(String::from).collect() }
    }

    fn dim(&mut self, input: &str, axis: usize, dim: &DimensionProto) -> Dim {
        if let Some(size @ 0..) = dim.dim_value {
            return size.into();
        }
        let name = given_name(dim).map(String::from).unwrap_or_else(|| {
            let mut name = format!("{input}.{axis}");
            while !self.taken.insert(name.clone()) {
                name.push('_');
            }
            name
        });
        self.options.size(&name)
    }
}
