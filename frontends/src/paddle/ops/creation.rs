//! Tensors that are made from sizes and numbers.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, DType, Dim, Result, Scalar, Tensor, Type, Value};
use pdc_ops::math::random;
use pdc_ops::tensor::search::nonzero;
use pdc_ops::tensor::{greatest_size, range, require_all, sizes, to_scalar};

use super::to_dims;
use crate::paddle::node::Node;
use crate::paddle::table::{Operator, one};

const OWN_GENERATOR: &str = "The random numbers are not Paddle's.";

pub const OPERATORS: &[Operator] = &[
    one("full full_with_tensor / fill_constant", "value shape", |b, n| {
        let shape = n.sizes(b, "shape")?;
        filled(b, n, &shape, DType::F32)
    }),
    one("empty", "shape", |b, n| {
        let shape = n.sizes(b, "shape")?;
        filled(b, n, &shape, DType::F32)
    }),
    one("full_like empty_like fill / fill_any_like fill_zeros_like fill_any", "x value", |b, n| {
        let Type { dtype, shape } = b.ty(n.x()?).clone();
        filled(b, n, &shape, dtype)
    }),
    one("full_batch_size_like / fill_constant_batch_size_like", "x|input ; value", batch_like),
    one("full_int_array /", "; values|value", |b, n| {
        let length = n.numbers("values")?.len();
        literal(b, n, n.dtype()?.unwrap_or(DType::I64), &[length.into()])
    }),
    one("assign_value", "_output", |b, n| {
        literal(b, n, n.dtype()?.unwrap_or(DType::F32), &to_dims(n.ints("shape")?))
    }),
    one("arange / range", "start end step", arange),
    one("linspace", "start stop num", |b, n| {
        evenly_spaced(b, n)?.cast(n.dtype()?.unwrap_or(DType::F32)).build(b)
    }),
    one("logspace", "start stop num base", |b, n| {
        let base = to_scalar(b, n.tensor("base")?)?;
        let exponents = evenly_spaced(b, n)?;
        of(base).cast(DType::F64).pow(exponents).cast(n.dtype()?.unwrap_or(DType::F32)).build(b)
    }),
    one("tril_indices", "; row|rows col|cols", |b, n| triangle(b, n, Formula::at_most)),
    one("triu_indices", "", |b, n| triangle(b, n, Formula::at_least)),
    one("eye", "num_rows num_columns", eye),
    one("one_hot / one_hot_v2", "x depth", |b, n| one_hot(b, n, n.x()?)),
    one("/ one_hot", "x depth", |b, n| {
        let classes = b.squeeze(n.x()?, &[n.axis("axis", -1, b.rank(n.x()?))?])?;
        one_hot(b, n, classes)
    }),
    one("sequence_mask", "x max_len ; dtype|out_dtype -> y", sequence_mask),
    one("add_position_encoding", "x", add_positions).with_note("Of `[batch, steps, width]` only."),
    one("uniform / uniform_random", "shape min max", |b, n| {
        let low = n.float("min", -1.0)?;
        let high = n.float("max", 1.0)?;
        (of(draw(b, n, Builder::uniform, n.dtype()?)?) * (high - low) + low).build(b)
    })
    .ignoring("diag_num=0 diag_step diag_val")
    .with_note(OWN_GENERATOR),
    one("gaussian / gaussian_random", "shape", |b, n| {
        let normal = draw(b, n, random::normal, n.dtype()?)?;
        (of(normal) * n.float("std", 1.0)? + n.float("mean", 0.0)?).build(b)
    })
    .with_note(OWN_GENERATOR),
    one("bernoulli", "x", |b, n| {
        let ty = b.ty(n.x()?).clone();
        of(b.uniform(&ty, 0)?).less(n.x()?).cast(ty.dtype).build(b)
    })
    .with_note(OWN_GENERATOR),
    one("randint", "shape", |b, n| {
        let low = n.float("low", 0.0)?;
        let high = n.float("high", 1.0)?;
        let steps = (of(draw(b, n, Builder::uniform, Some(DType::F64))?) * (high - low)).floor();
        (steps + low).cast(n.dtype()?.unwrap_or(DType::I64)).build(b)
    })
    .with_note(OWN_GENERATOR),
];

/// ProgramDesc has the value as an `f32`, and exactly as text. A tensor overrides both.
fn filled(b: &mut Builder, n: &Node, shape: &[Dim], default: DType) -> Result<Value> {
    let dtype = n.dtype()?.unwrap_or(default);
    let text = n.text("str_value", "");
    let exact = text.parse::<i64>().map(Scalar::from).or(text.parse::<f64>().map(Scalar::from));
    let value = match exact {
        Ok(exact) if n.items("value").is_empty() => Some(b.scalar(dtype, exact)),
        _ => n.scalar(b, "value", dtype)?,
    };
    let value = value.unwrap_or_else(|| b.scalar(dtype, 0));
    b.broadcast(value, shape)
}

fn batch_like(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.ragged("x")?;
    let mut shape = to_dims(n.ints("shape")?);
    let from = n.axis("input_dim_idx", 0, b.rank(x.rows))?;
    let to = n.axis("output_dim_idx", 0, shape.len())?;
    shape[to] =
        if from == 0 && !x.offsets.is_empty() { x.count(b)? } else { b.shape(x.rows)[from] };
    filled(b, n, &shape, DType::F32)
}

/// The numbers that a call lists. Older files have one list for each element type.
pub fn literal(b: &mut Builder, n: &Node, dtype: DType, shape: &[Dim]) -> Result<Value> {
    let mut numbers: Vec<Scalar> = Vec::new();
    for prefix in ["", "bool", "int32", "int64", "fp16", "fp32", "fp64"] {
        let listed = n.numbers(&format!("{prefix}_values"))?;
        if numbers.is_empty() {
            numbers.extend(listed);
        }
    }
    let flat = b.constant(Tensor::from_fn(dtype, &[numbers.len()], |at| numbers[at]));
    b.reshape(flat, shape)
}

fn arange(b: &mut Builder, n: &Node) -> Result<Value> {
    let dtype = n.dtype()?.unwrap_or(b.dtype(n.tensor("start")?));
    let [start, end, step] = ["start", "end", "step"].map(|name| {
        let scalar = to_scalar(b, n.tensor(name)?)?;
        b.cast(scalar, dtype)
    });
    range(b, [start?, end?, step?])
}

/// In `f64`.
fn evenly_spaced(b: &mut Builder, n: &Node) -> Result<Formula> {
    let count = n.size(b, "num")?;
    let [start, stop] = ["start", "stop"].map(|name| to_scalar(b, n.tensor(name)?));
    let start = of(start?).cast(DType::F64);
    let stop = of(stop?).cast(DType::F64);
    let share = of(b.iota(&[count], 0)?).cast(DType::F64) / (count - 1).max(1);
    Ok(share * (stop - start.clone()) + start)
}

/// The rows and the columns of the places on one side of a diagonal.
fn triangle(b: &mut Builder, n: &Node, is_inside: fn(Formula, Dim) -> Formula) -> Result<Value> {
    let shape = [n.size(b, "row")?, n.size(b, "col")?];
    let offset = n.int("offset", 0)?;
    let mask = is_inside(of(b.iota(&shape, 1)?) - b.iota(&shape, 0)?, offset.into()).build(b)?;
    of(nonzero(b, mask)?).cast(n.dtype()?.unwrap_or(DType::I64)).build(b)
}

fn eye(b: &mut Builder, n: &Node) -> Result<Value> {
    let rows = n.size(b, "num_rows")?;
    let is_square = n.int("num_columns", -1).is_ok_and(|columns| columns == -1);
    let shape = [rows, if is_square { rows } else { n.size(b, "num_columns")? }];
    let is_diagonal = of(b.iota(&shape, 0)?).equal(b.iota(&shape, 1)?);
    is_diagonal.cast(n.dtype()?.unwrap_or(DType::F32)).build(b)
}

fn one_hot(b: &mut Builder, n: &Node, classes: Value) -> Result<Value> {
    let depth = n.size(b, "depth")?;
    let classes = b.cast(classes, DType::I64)?;
    if !n.flag("allow_out_of_range", false)? {
        let is_class = of(classes).at_least(0.0) & of(classes).less(depth);
        require_all(b, is_class, "an index is not one of the classes")?;
    }
    let is_hot = of(b.unsqueeze(classes, b.rank(classes))?).equal(b.iota(&[depth], 0)?);
    is_hot.cast(n.dtype()?.unwrap_or(DType::F32)).build(b)
}

fn sequence_mask(b: &mut Builder, n: &Node) -> Result<Value> {
    let lengths = b.cast(n.x()?, DType::I64)?;
    let width = match n.int("max_len", -1) {
        Ok(..0) => greatest_size(b, of(lengths))?,
        _ => n.size(b, "max_len")?,
    };
    let is_inside = of(b.iota(&[width], 0)?).less(b.unsqueeze(lengths, b.rank(lengths))?);
    is_inside.cast(n.dtype()?.unwrap_or(DType::I64)).build(b)
}

/// Sines fill the first half of the width, and cosines the second.
fn add_positions(b: &mut Builder, n: &Node) -> Result<Value> {
    let [_, steps, width] = sizes(b, n.x()?, "the input")?;
    let shape = [steps, width.floor_div(2)];
    let exponent = of(b.iota(&shape, 1)?).cast(DType::F64) / (shape[1] - 1).max(1);
    let exponent = of(shape[1]).greater(1.0).select(exponent, 1.0);
    let angles = (of(b.iota(&shape, 0)?).cast(DType::F64) / of(1e4).pow(exponent)).build(b)?;
    let halves = [of(angles).sin().build(b)?, of(angles).cos().build(b)?];
    let waves = of(b.concat(&halves, 1)?).cast(b.dtype(n.x()?));
    (of(n.x()?) * n.float("alpha", 1.0)? + waves * n.float("beta", 1.0)?).build(b)
}

fn draw(
    b: &mut Builder,
    n: &Node,
    distribution: fn(&mut Builder, &Type, u64) -> Result<Value>,
    dtype: Option<DType>,
) -> Result<Value> {
    let ty = Type::new(dtype.unwrap_or(DType::F32), n.sizes(b, "shape")?);
    distribution(b, &ty, n.int("seed", 0)? as u64)
}
