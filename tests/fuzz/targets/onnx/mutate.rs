//! Small changes to a decoded model. One that finds nothing to change gives `None`.

use fastrand::Rng;
use pdc_fuzz::mutation::{FLOATS, integer, pick, rearrange};

use crate::proto::{
    AttributeProto, DimensionProto, GraphProto, ModelProto, NodeProto, TensorProto,
    TensorTypeProto, attribute_kind as kind,
};

/// Attributes that many operators read, and that most models leave out.
const OPTIONAL_ATTRIBUTES: &[(&str, i32)] = &[
    ("axis", kind::INT),
    ("block_size", kind::INT),
    ("ceil_mode", kind::INT),
    ("group", kind::INT),
    ("axes", kind::INTS),
    ("dilations", kind::INTS),
    ("output_padding", kind::INTS),
    ("output_shape", kind::INTS),
    ("pads", kind::INTS),
    ("strides", kind::INTS),
];

// ONNX's numbers for element types.
const F32: i32 = 1;
const I32: i32 = 6;
const I64: i32 = 7;
const LAST_TYPE: i32 = 16;

const MAX_ELEMENTS: i64 = 256;

pub fn model(model: &mut ModelProto, rng: &mut Rng) -> Option<()> {
    match rng.u8(..12) {
        0 => pick(&mut model.opset_import, rng)?.version = rng.i64(1..28),
        _ => graph(model.graph.as_mut()?, rng)?,
    }
    Some(())
}

fn graph(graph: &mut GraphProto, rng: &mut Rng) -> Option<()> {
    match rng.u8(..10) {
        0..4 => node(pick(&mut graph.node, rng)?, rng),
        4..7 => input_type(pick(&mut graph.input, rng)?.ty.as_mut()?.tensor_type.as_mut()?, rng),
        7 => tensor(pick(&mut graph.initializer, rng)?, rng),
        _ => make_input_constant(graph, rng),
    }
}

fn node(node: &mut NodeProto, rng: &mut Rng) -> Option<()> {
    match rng.u8(..10) {
        0 => rearrange(&mut node.input, rng),
        1 => rearrange(&mut node.output, rng),
        2 => rearrange(&mut node.attribute, rng),
        3 => {
            let &(name, kind) = rng.choice(OPTIONAL_ATTRIBUTES)?;
            let i = integer(rng);
            let ints = (0..rng.u8(1..5)).map(|_| integer(rng)).collect();
            let added = AttributeProto { name: name.into(), kind, i, ints, ..Default::default() };
            node.attribute.insert(0, added);
            Some(())
        }
        _ => attribute(pick(&mut node.attribute, rng)?, rng),
    }
}

fn attribute(attribute: &mut AttributeProto, rng: &mut Rng) -> Option<()> {
    match attribute.kind {
        kind::INT => attribute.i = integer(rng),
        kind::FLOAT => attribute.f = *rng.choice(FLOATS)?,
        kind::INTS if rng.u8(..4) == 0 => rearrange(&mut attribute.ints, rng)?,
        kind::INTS => *pick(&mut attribute.ints, rng)? = integer(rng),
        kind::FLOATS => rearrange(&mut attribute.floats, rng)?,
        kind::STRING => rearrange(&mut attribute.s, rng)?,
        kind::STRINGS => rearrange(&mut attribute.strings, rng)?,
        kind::TENSOR => tensor(attribute.t.as_mut()?, rng)?,
        kind::GRAPH if rng.u8(..4) == 0 => rearrange(&mut attribute.g.as_mut()?.output, rng)?,
        kind::GRAPH => graph(attribute.g.as_mut()?, rng)?,
        _ => return None,
    }
    Some(())
}

fn input_type(ty: &mut TensorTypeProto, rng: &mut Rng) -> Option<()> {
    let dims = &mut ty.shape.as_mut()?.dim;
    match rng.u8(..10) {
        0 | 1 => ty.elem_type = rng.i32(1..=LAST_TYPE),
        2 | 3 => rearrange(dims, rng)?,
        4 => dims.push(DimensionProto { dim_value: Some(rng.i64(0..3)), ..Default::default() }),
        5 => {
            let dim_param = rng.choice(["m", "n"])?.into();
            *pick(dims, rng)? = DimensionProto { dim_value: None, dim_param };
        }
        _ => pick(dims, rng)?.dim_value = Some(integer(rng)),
    }
    Some(())
}

fn tensor(tensor: &mut TensorProto, rng: &mut Rng) -> Option<()> {
    match rng.u8(..8) {
        0 => tensor.data_type = rng.i32(1..=LAST_TYPE),
        1 => rearrange(&mut tensor.dims, rng)?,
        2 => *pick(&mut tensor.dims, rng)? = integer(rng),
        3..6 => *pick(&mut tensor.int64_data, rng)? = integer(rng),
        _ => {}
    }
    if tensor.int64_data.is_empty() || rng.u8(..4) == 0 {
        fill(tensor, rng)?;
    }
    Some(())
}

/// Operators take other paths when their shapes, axes and indices are known.
fn make_input_constant(graph: &mut GraphProto, rng: &mut Rng) -> Option<()> {
    let index = rng.choice(0..graph.input.len())?;
    let input = &graph.input[index];
    let ty = input.ty.as_ref()?.tensor_type.as_ref()?;
    let dims = ty.shape.as_ref()?.dim.iter().map(|dim| dim.dim_value.unwrap_or(1)).collect();
    let name = input.name.clone();
    let mut constant = TensorProto { name, dims, data_type: ty.elem_type, ..Default::default() };
    fill(&mut constant, rng)?;
    graph.initializer.push(constant);
    graph.input.remove(index);
    Some(())
}

/// Gives a small tensor new elements, as many as its shape calls for.
fn fill(tensor: &mut TensorProto, rng: &mut Rng) -> Option<()> {
    let count = tensor.dims.iter().try_fold(1_i64, |count, &dim| count.checked_mul(dim));
    let elements = 0..count.filter(|&count| count <= MAX_ELEMENTS)?;
    match tensor.data_type {
        F32 => tensor.float_data = elements.filter_map(|_| rng.choice(FLOATS)).copied().collect(),
        I32 => tensor.int32_data = elements.map(|_| integer(rng) as i32).collect(),
        I64 => tensor.int64_data = elements.map(|_| integer(rng)).collect(),
        _ => tensor.int32_data = elements.map(|_| rng.i32(0..2)).collect(),
    }
    tensor.raw_data.clear();
    Some(())
}
