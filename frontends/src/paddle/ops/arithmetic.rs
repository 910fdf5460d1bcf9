//! Functions of one element, or of two.

use std::f64::consts::{LN_2, LN_10, PI};

use pdc_ir::formula::{Formula, of};
use pdc_ir::{BinaryOp, Builder, DType, Dim, ReduceOp, Result, Value};
use pdc_ops::math::{self, in_floats, is_nan, log};
use pdc_ops::tensor::{broadcast_like, collapse_all, require_all};
use pdc_ops::training::gradient::refuse_gradient;

use crate::items::Item;
use crate::paddle::node::Node;
use crate::paddle::table::{Operator, items, many, one};

pub const OPERATORS: &[Operator] = &[
    items(
        "assign share_data memcpy memcpy_d2h memcpy_h2d print / \
         assign memcpy print rnn_memory_helper",
        "x|input|in",
        |_, n| Ok(vec![n.item("x")?.clone()]),
    )
    .ignoring(
        "dtype dst_place_type first_n message summarize is_forward print_phase print_tensor_name \
         print_tensor_type print_tensor_shape print_tensor_layout print_tensor_lod",
    ),
    items("share_data_ / share_data", "x|input", |b, n| passed_on(b, n, Builder::stop_gradient)),
    items("pylayer /", "x", |b, n| passed_on(b, n, refuse_gradient))
        .with_note("The file lacks its backward function, so it cannot be differentiated."),
    many("assert", "cond _data ->", |b, n| {
        require_all(b, of(n.tensor("cond")?), "an assertion of the model fails")
            .map(|()| Vec::new())
    })
    .ignoring("summarize"),
    one("cast", "x ; dtype|out_dtype", |b, n| b.cast(n.x()?, n.dtype()?.unwrap_or(DType::F32)))
        .ignoring("in_dtype"),
    one("scale", "x scale ; bias", scale),
    one("increment", "x ; step|value", |b, n| (of(n.x()?) + n.float("step", 1.0)?).build(b)),
    one("clip", "x min max", clip),
    one("abs", "x", |b, n| of(n.x()?).abs().build(b)),
    one("sign", "x", |b, n| math::sign(b, n.x()?)),
    one("square", "x", |b, n| b.mul(n.x()?, n.x()?)),
    one("pow", "x ; factor|y", power),
    one("floor", "x", |b, n| rounded(b, n, |x| of(x).floor())),
    one("ceil", "x", |b, n| rounded(b, n, |x| of(x).ceil())),
    one("trunc", "x", |b, n| rounded(b, n, truncated)),
    one("round rint", "x", round),
    one("sqrt", "x", |b, n| real(b, n, |x| of(x).sqrt())),
    one("rsqrt", "x", |b, n| real(b, n, |x| 1.0 / of(x).sqrt())),
    one("reciprocal", "x", |b, n| real(b, n, |x| 1.0 / of(x))),
    one("exp", "x", |b, n| real(b, n, |x| of(x).exp())),
    one("expm1", "x", |b, n| real(b, n, |x| of(x).expm1())),
    one("log", "x", |b, n| real(b, n, log)),
    one("log2", "x", |b, n| real(b, n, |x| log(x) / LN_2)),
    one("log10", "x", |b, n| real(b, n, |x| log(x) / LN_10)),
    one("log1p", "x", |b, n| real(b, n, |x| of(x).log1p())),
    one("erf", "x", |b, n| real(b, n, math::erf)),
    one("sin", "x", |b, n| real(b, n, |x| of(x).sin())),
    one("cos", "x", |b, n| real(b, n, |x| of(x).cos())),
    one("tan", "x", |b, n| real(b, n, math::tan)),
    one("asin", "x", |b, n| real(b, n, math::asin)),
    one("acos", "x", |b, n| real(b, n, math::acos)),
    one("atan", "x", |b, n| real(b, n, |x| math::atan(of(x)))),
    one("sinh", "x", |b, n| real(b, n, math::sinh)),
    one("cosh", "x", |b, n| real(b, n, math::cosh)),
    one("asinh", "x", |b, n| real(b, n, math::asinh)),
    one("acosh", "x", |b, n| real(b, n, math::acosh)),
    one("atanh", "x", |b, n| real(b, n, math::atanh)),
    one("isnan / isnan_v2", "x", |b, n| is_nan(n.x()?).build(b)),
    one("isinf / isinf_v2", "x", |b, n| magnitude(b, n)?.equal(f64::INFINITY).build(b)),
    one("isfinite / isfinite_v2", "x", |b, n| magnitude(b, n)?.less(f64::INFINITY).build(b)),
    one("logical_not", "x", |b, n| (!truth(n.x()?)).build(b)),
    one("bitwise_not", "x", |b, n| (!of(n.x()?)).build(b)),
    one("add / elementwise_add", "x y", |b, n| binary(b, n, BinaryOp::Add)),
    one("subtract / elementwise_sub", "x y", |b, n| binary(b, n, BinaryOp::Sub)),
    one("multiply / elementwise_mul", "x y", |b, n| binary(b, n, BinaryOp::Mul)),
    one("divide / elementwise_div", "x y", |b, n| binary(b, n, BinaryOp::Div)),
    one("maximum / elementwise_max", "x y", |b, n| binary(b, n, BinaryOp::Max)),
    one("minimum / elementwise_min", "x y", |b, n| binary(b, n, BinaryOp::Min)),
    one("elementwise_pow", "x y", |b, n| binary(b, n, BinaryOp::Pow)),
    one("remainder / elementwise_mod", "x y", remainder),
    one("floor_divide / elementwise_floordiv", "x y", floor_divide),
    one("trunc_divide", "x y", |b, n| {
        let quotient = binary(b, n, BinaryOp::Div)?;
        if b.dtype(quotient).is_float() { truncated(quotient).build(b) } else { Ok(quotient) }
    }),
    one("fmax / elementwise_fmax", "x y", |b, n| {
        paired(b, n, |x, y| (is_nan(x) | of(y).greater(x)).select(y, x))
    }),
    one("fmin / elementwise_fmin", "x y", |b, n| {
        paired(b, n, |x, y| (is_nan(x) | of(y).less(x)).select(y, x))
    }),
    one("heaviside / elementwise_heaviside", "x y", |b, n| {
        paired(b, n, |x, y| of(x).equal(0.0).select(y, of(x).greater(0.0).select(1.0, 0.0)))
    }),
    one("copysign", "x y", |b, n| {
        paired(b, n, |x, y| is_negative(y).select(-of(x).abs(), of(x).abs()))
    }),
    one("atan2", "x|x1 y|x2", |b, n| paired(b, n, angle)),
    one("bitwise_and", "x y", |b, n| binary(b, n, BinaryOp::And)),
    one("bitwise_or", "x y", |b, n| binary(b, n, BinaryOp::Or)),
    one("bitwise_xor", "x y", |b, n| binary(b, n, BinaryOp::Xor)),
    one("bitwise_left_shift", "x y", |b, n| binary(b, n, BinaryOp::ShiftLeft))
        .ignoring("is_arithmetic"),
    one("bitwise_right_shift", "x y", |b, n| match n.flag("is_arithmetic", true)? {
        true => binary(b, n, BinaryOp::ShiftRight),
        false => Err(b.error("a logical shift is not supported")),
    })
    .with_note("Arithmetic shifts only."),
    one("logical_and", "x y", |b, n| paired(b, n, |x, y| truth(x) & truth(y))),
    one("logical_or", "x y", |b, n| paired(b, n, |x, y| truth(x) | truth(y))),
    one("logical_xor", "x y", |b, n| paired(b, n, |x, y| !truth(x).equal(truth(y)))),
    one("equal", "x y", |b, n| paired(b, n, |x, y| of(x).equal(y))),
    one("not_equal", "x y", |b, n| paired(b, n, |x, y| !of(x).equal(y))),
    one("less_than", "x y", |b, n| paired(b, n, |x, y| of(x).less(y))),
    one("less_equal", "x y", |b, n| paired(b, n, |x, y| of(x).at_most(y))),
    one("greater_than", "x y", |b, n| paired(b, n, |x, y| of(x).greater(y))),
    one("greater_equal", "x y", |b, n| paired(b, n, |x, y| of(x).at_least(y))),
    one("equal_all", "x y", equal_all).with_note("The shapes must be equal."),
    one("isclose", "x|input y|other rtol atol", is_close),
    one("allclose", "x|input y|other rtol atol", |b, n| {
        let is_close = is_close(b, n)?;
        collapse_all(b, ReduceOp::Min, is_close)
    }),
    one("where", "condition x y", |b, n| b.select(n.tensor("condition")?, n.x()?, n.tensor("y")?)),
    one("masked_fill", "x mask value", |b, n| {
        let value = of(n.tensor("value")?).cast(b.dtype(n.x()?));
        truth(n.tensor("mask")?).select(value, n.x()?).build(b)
    }),
    one("lerp", "x y weight", |b, n| blend(b, n.x()?, n.tensor("y")?, n.tensor("weight")?)),
    one("/ interp", "x y w", |b, n| {
        let weights = b.unsqueeze(n.tensor("w")?, 1)?;
        blend(b, n.tensor("y")?, n.x()?, weights)
    }),
    one("/ rowwise_add", "x y|b", |b, n| binary(b, n, BinaryOp::Add)),
    one("add_n / sum", "x", |b, n| {
        let terms = n.tensors("x")?;
        terms[1..].iter().try_fold(terms[0], |sum, &term| {
            let term = broadcast_like(b, term, sum)?;
            b.add(sum, term)
        })
    }),
];

/// `x` as it is, but for what `mark` does to the gradient of its rows if they are floats.
fn passed_on(
    b: &mut Builder,
    n: &Node,
    mark: fn(&mut Builder, Value) -> Result<Value>,
) -> Result<Vec<Item>> {
    Ok(vec![match n.ragged("x") {
        Ok(x) if b.dtype(x.rows).is_float() => x.with_rows(mark(b, x.rows)?).into(),
        _ => n.item("x")?.clone(),
    }])
}

/// A function of floats. Integers become `f32` first.
fn real(b: &mut Builder, n: &Node, function: fn(Value) -> Formula) -> Result<Value> {
    let x = n.x()?;
    let x = if b.dtype(x).is_float() { x } else { b.cast(x, DType::F32)? };
    in_floats(b, x, |b, x| function(x).build(b))
}

fn rounded(b: &mut Builder, n: &Node, function: impl Fn(Value) -> Formula) -> Result<Value> {
    if b.dtype(n.x()?).is_float() { function(n.x()?).build(b) } else { n.x() }
}

fn truncated(x: Value) -> Formula {
    of(x).less(0.0).select(of(x).ceil(), of(x).floor())
}

fn round(b: &mut Builder, n: &Node) -> Result<Value> {
    let decimals = n.float("decimals", 0.0)?;
    let unit = 10f64.powf(decimals.abs());
    rounded(b, n, |x| match decimals {
        0.0 => of(x).round(),
        ..0.0 => (of(x) / unit).round() * unit,
        _ => (of(x) * unit).round() / unit,
    })
}

fn magnitude(b: &Builder, n: &Node) -> Result<Formula> {
    let dtype = b.dtype(n.x()?);
    Ok(of(n.x()?).cast(if dtype.is_float() { dtype } else { DType::F32 }).abs())
}

fn truth(x: Value) -> Formula {
    of(x).cast(DType::Bool)
}

/// Whether the sign bit is set, as it is in -0.
fn is_negative(x: Value) -> Formula {
    of(x).less(0.0) | (1.0 / of(x)).less(0.0)
}

fn angle(y: Value, x: Value) -> Formula {
    let half_turn = is_negative(y).select(-PI, PI);
    let slope = (of(x).equal(0.0) & of(y).equal(0.0)).select(y, of(y) / x);
    math::atan(slope) + is_negative(x).select(half_turn, 0.0)
}

fn blend(b: &mut Builder, from: Value, to: Value, weight: Value) -> Result<Value> {
    ((of(to) - from) * weight + from).build(b)
}

/// Exporters end each output with a scale by 1, and that adds no op.
fn scale(b: &mut Builder, n: &Node) -> Result<Value> {
    let mut steps = [("scale", BinaryOp::Mul, 1.0), ("bias", BinaryOp::Add, 0.0)];
    if !n.flag("bias_after_scale", true)? {
        steps.reverse();
    }
    steps.into_iter().try_fold(n.x()?, |x, (name, op, neutral)| {
        let operand = n.scalar(b, name, b.dtype(x))?;
        match operand.filter(|&operand| !is_literal(b, operand, neutral)) {
            Some(operand) => b.binary(op, x, operand),
            None => Ok(x),
        }
    })
}

/// A weight that happens to have the value does not count: it may be trained.
fn is_literal(b: &Builder, mut scalar: Value, number: f64) -> bool {
    let has_value = b.known_splat(scalar).is_some_and(|known| known.to_f64() == number);
    while let Some(node) = b.graph().producer(scalar).filter(|_| has_value) {
        match node.operands[..] {
            [] => return !node.origin.is_stored(),
            [operand] => scalar = operand,
            _ => break,
        }
    }
    false
}

fn clip(b: &mut Builder, n: &Node) -> Result<Value> {
    [("min", BinaryOp::Max), ("max", BinaryOp::Min)].into_iter().try_fold(
        n.x()?,
        |x, (name, op)| {
            n.scalar(b, name, b.dtype(x))?.map_or(Ok(x), |bound| b.binary(op, x, bound))
        },
    )
}

fn power(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.x()?;
    let dtype = if b.dtype(x).is_float() { b.dtype(x) } else { DType::F64 };
    n.scalar(b, "factor", dtype)?.map_or(Ok(x), |exponent| math::power(b, x, exponent))
}

/// The two operands in one element type, with ranks that broadcast as numpy's do.
fn operands(b: &mut Builder, n: &Node) -> Result<[Value; 2]> {
    let mut pair = [n.x()?, n.tensor("y")?];
    let wider = pair.map(|it| b.dtype(it)).into_iter().max_by_key(|it| (it.is_float(), it.size()));
    let rank = b.rank(pair[0]).max(b.rank(pair[1]));
    for operand in &mut pair {
        *operand = b.cast(*operand, wider.unwrap_or(DType::F32))?;
        // The operand of lower rank starts at `axis`, and its last sizes may hang over if they are 1.
        if let (true, Ok(axis)) = (b.rank(*operand) < rank, usize::try_from(n.int("axis", -1)?)) {
            let mut shape = b.shape(*operand).to_vec();
            shape.resize(rank.saturating_sub(axis), Dim::ONE);
            *operand = b.reshape(*operand, &shape)?;
        }
    }
    // The result has the offsets of `x`, and so its rows.
    if !n.ragged("x")?.offsets.is_empty() && b.rank(pair[1]) == b.rank(n.x()?) {
        let shape = b.ty(pair[1]).with_dim(0, b.size(n.x()?, 0)?).shape;
        pair[1] = b.broadcast(pair[1], &shape)?;
    }
    Ok(pair)
}

fn paired(b: &mut Builder, n: &Node, function: fn(Value, Value) -> Formula) -> Result<Value> {
    let [x, y] = operands(b, n)?;
    function(x, y).build(b)
}

fn binary(b: &mut Builder, n: &Node, op: BinaryOp) -> Result<Value> {
    let [x, y] = operands(b, n)?;
    let op = match (op, b.dtype(x)) {
        (BinaryOp::Add, DType::Bool) => BinaryOp::Or,
        (BinaryOp::Mul, DType::Bool) => BinaryOp::And,
        _ => op,
    };
    b.binary(op, x, y)
}

/// Sizes are never negative, and their quotients stay simple formulas if that is used.
fn are_sizes(b: &Builder, pair: [Value; 2]) -> bool {
    let is_size = |dim: &Dim| dim.range().0 >= 0;
    pair.iter().all(|&operand| b.known_dims(operand).is_some_and(|dims| dims.iter().all(is_size)))
}

fn remainder(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, y] = operands(b, n)?;
    if are_sizes(b, [x, y]) { (of(x) % y).build(b) } else { math::floor_mod(b, x, y) }
}

fn floor_divide(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, y] = operands(b, n)?;
    if are_sizes(b, [x, y]) {
        return b.div(x, y);
    }
    let quotient = math::floor_div(b, x, y)?;
    if b.dtype(x).is_float() { of(quotient).round().build(b) } else { Ok(quotient) }
}

fn equal_all(b: &mut Builder, n: &Node) -> Result<Value> {
    let shape = b.shape(n.x()?).to_vec();
    let y = b.conform(n.tensor("y")?, &shape, "the tensors to compare differ in shape")?;
    let are_equal = of(n.x()?).equal(y).build(b)?;
    collapse_all(b, ReduceOp::Min, are_equal)
}

fn is_close(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, y] = operands(b, n)?;
    let mut tolerance = |name: &str, default: f64| -> Result<Formula> {
        match n.text(name, "").parse::<f64>() {
            Ok(stated) => Ok(of(stated)),
            Err(_) => Ok(n.scalar(b, name, b.dtype(x))?.map_or(of(default), of)),
        }
    };
    let bound = of(y).abs() * tolerance("rtol", 1e-5)? + tolerance("atol", 1e-8)?;
    let distance = (of(x) - y).abs();
    let mut is_close =
        of(x).equal(y) | (distance.clone().at_most(bound) & distance.less(f64::INFINITY));
    if n.flag("equal_nan", false)? {
        is_close = is_close | (is_nan(x) & is_nan(y));
    }
    is_close.build(b)
}
