//! Reductions, norms and running totals.

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, Dim, Op, ReduceOp, Result, Scalar, Value};
use pdc_ops::loops::repeat;
use pdc_ops::nn::norm::clipping_factor;
use pdc_ops::spatial::pool::lp_norm;
use pdc_ops::tensor::axes::wrap_axes;
use pdc_ops::tensor::{Accumulation, flatten, log_sum_exp, positions, sum_of_squares};

use crate::paddle::node::Node;
use crate::paddle::table::{Operator, many, one};

const REDUCTION: &str = "x axis|dim ; dtype|out_dtype _in_dtype";

pub const OPERATORS: &[Operator] = &[
    one("sum / reduce_sum", REDUCTION, |b, n| {
        let dtype = match b.dtype(n.x()?) {
            DType::Bool | DType::I32 => DType::I64,
            own => own,
        };
        let x = b.cast(n.x()?, n.dtype()?.unwrap_or(dtype))?;
        over_axes(b, n, x, |b, x, axes| b.reduce(ReduceOp::Sum, x, axes))
    }),
    one("mean mean_all / reduce_mean mean", REDUCTION, |b, n| {
        over_axes(b, n, n.x()?, Builder::mean)
    }),
    one("prod / reduce_prod", REDUCTION, |b, n| plain(b, n, n.x()?, ReduceOp::Product)),
    one("max amax / reduce_max reduce_amax", REDUCTION, |b, n| plain(b, n, n.x()?, ReduceOp::Max)),
    one("min amin / reduce_min reduce_amin", REDUCTION, |b, n| plain(b, n, n.x()?, ReduceOp::Min)),
    one("all / reduce_all", REDUCTION, |b, n| logical(b, n, ReduceOp::Min)),
    one("any / reduce_any", REDUCTION, |b, n| logical(b, n, ReduceOp::Max)),
    one("logsumexp", REDUCTION, |b, n| {
        over_axes(b, n, n.x()?, |b, x, axes| log_sum_exp(b, x, axes, true))
    }),
    one("frobenius_norm", REDUCTION, |b, n| {
        over_axes(b, n, n.x()?, |b, x, axes| norm(b, x, axes, 2.0))
    }),
    one("p_norm", "x ; reduce_all|asvector", |b, n| {
        let order = n.float("porder", 2.0)?;
        over_axes(b, n, n.x()?, |b, x, axes| norm(b, x, axes, order))
    })
    .ignoring("epsilon"),
    one("dist", "x y", |b, n| {
        let difference = b.sub(n.x()?, n.tensor("y")?)?;
        let order = n.float("p", 2.0)?;
        over_axes(b, n, difference, |b, x, axes| norm(b, x, axes, order))
    }),
    one("l1_norm", "x", |b, n| over_axes(b, n, n.x()?, |b, x, axes| norm(b, x, axes, 1.0))),
    one("squared_l2_norm", "x", |b, n| sum_of_squares(b, n.x()?).and_then(|sum| flatten(b, sum))),
    one("clip_by_norm", "x", |b, n| {
        let norm = of(sum_of_squares(b, n.x()?)?).sqrt();
        (of(n.x()?) * clipping_factor(norm, n.float("max_norm", 1.0)?)).build(b)
    }),
    one("renorm", "x", |b, n| {
        let x = n.x()?;
        let axis = n.axis("axis", 0, b.rank(n.x()?))?;
        let others = Vec::from_iter((0..b.rank(x)).filter(|&other| other != axis));
        let norms = norm(b, x, &others, n.float("p", 2.0)?)?;
        (of(x) * clipping_factor(norms, n.float("max_norm", 1.0)?)).build(b)
    }),
    one("cumsum", "x axis", |b, n| running(b, n, ReduceOp::Sum)),
    one("cumprod", "x ; axis|dim", |b, n| running(b, n, ReduceOp::Product)),
    one("logcumsumexp", "x", |b, n| running_by(b, n, f64::NEG_INFINITY.into(), log_sums)),
    many("cummax", "x -> out indices", |b, n| running_extreme(b, n, ReduceOp::Max)),
    many("cummin", "x -> out indices", |b, n| running_extreme(b, n, ReduceOp::Min)),
];

/// Applies a reduction that keeps its axes to those that the call lists, or else to all.
fn over_axes(
    b: &mut Builder,
    n: &Node,
    x: Value,
    reduce: impl FnOnce(&mut Builder, Value, &[usize]) -> Result<Value>,
) -> Result<Value> {
    let listed = n.ints("axis")?;
    let rank = b.rank(x);
    let axes = match n.flag("reduce_all", false)? || listed.is_empty() || rank == 0 {
        true => (0..rank).collect(),
        false => wrap_axes(&listed, rank)?,
    };
    let reduced = reduce(b, x, &axes)?;
    if n.flag("keep_dim", false)? { Ok(reduced) } else { b.squeeze(reduced, &axes) }
}

fn plain(b: &mut Builder, n: &Node, x: Value, op: ReduceOp) -> Result<Value> {
    over_axes(b, n, x, |b, x, axes| b.reduce(op, x, axes))
}

fn logical(b: &mut Builder, n: &Node, op: ReduceOp) -> Result<Value> {
    let flags = b.cast(n.x()?, DType::Bool)?;
    plain(b, n, flags, op)
}

fn norm(b: &mut Builder, x: Value, axes: &[usize], order: f64) -> Result<Value> {
    let (op, terms) = match order {
        0.0 => (ReduceOp::Sum, (!of(x).equal(0.0)).cast(b.dtype(x))),
        f64::INFINITY => (ReduceOp::Max, of(x).abs()),
        f64::NEG_INFINITY => (ReduceOp::Min, of(x).abs()),
        _ => return lp_norm(b, x, order, |b, powers| b.reduce(ReduceOp::Sum, powers, axes)),
    };
    let terms = terms.build(b)?;
    b.reduce(op, terms, axes)
}

fn running(b: &mut Builder, n: &Node, op: ReduceOp) -> Result<Value> {
    running_by(b, n, op.identity(b.dtype(n.x()?)), |b, x, axis| {
        b.apply(Op::Scan { op, axis }, &[x])
    })
}

fn running_by(
    b: &mut Builder,
    n: &Node,
    neutral: Scalar,
    scan: impl FnOnce(&mut Builder, Value, usize) -> Result<Value>,
) -> Result<Value> {
    let is_flat = n.flag("flatten", false)? || b.rank(n.x()?) == 0;
    let x = if is_flat { flatten(b, n.x()?)? } else { n.x()? };
    let axis = n.axis("axis", -1, b.rank(x))?;
    let accumulation =
        Accumulation { reverse: n.flag("reverse", false)?, exclusive: n.flag("exclusive", false)? };
    accumulation.run(b, x, axis, neutral, scan)
}

/// One step at a time, since no one shift keeps all the sums in range.
fn log_sums(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let none = b.full(&b.ty(x).with_dim(axis, Dim::ONE), f64::NEG_INFINITY)?;
    let [_, totals] = repeat(b, b.shape(x)[axis], [none, x], [x], |b, step, [total, all], [x]| {
        let step = flatten(b, step)?;
        let pair = [total, b.gather(x, axis, step)?];
        let total = b.concat(&pair, axis).and_then(|pair| log_sum_exp(b, pair, &[axis], true))?;
        Ok([total, b.scatter(all, axis, step, total, None)?])
    })?;
    Ok(totals)
}

/// The extreme so far, and the last position that has it.
fn running_extreme(b: &mut Builder, n: &Node, op: ReduceOp) -> Result<Vec<Value>> {
    let x = n.x()?;
    let axis = n.axis("axis", -1, b.rank(n.x()?))?;
    let extremes = b.apply(Op::Scan { op, axis }, &[x])?;
    let position = positions(b, b.rank(x), axis, b.shape(x)[axis])?;
    let records = of(x).equal(extremes).select(position, 0.0).build(b)?;
    let latest = b.apply(Op::Scan { op: ReduceOp::Max, axis }, &[records])?;
    Ok(vec![extremes, b.cast(latest, n.dtype()?.unwrap_or(DType::I64))?])
}
