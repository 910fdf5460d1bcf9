//! Reductions and running totals.

use pdc_ir::formula::{Formula, of};
use pdc_ops::loops::repeat;
use pdc_ops::math::{in_floats, log};
use pdc_ops::tensor::axes::{Axes, map_along, reduce_along, squeeze};
use pdc_ops::tensor::{Accumulation, log_sum_exp};

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("ReduceMin", 1, |b, n| reduce(b, n, |b, x, axes| b.reduce(ReduceOp::Min, x, axes))),
    one("ReduceMax", 1, |b, n| reduce(b, n, |b, x, axes| b.reduce(ReduceOp::Max, x, axes))),
    one("ReduceProd", 1, |b, n| reduce(b, n, product)),
    one("ReduceMean", 1, |b, n| reduce(b, n, mean)),
    one("ReduceSum", 1, |b, n| reduce(b, n, |b, x, axes| sum(b, x, axes, of))),
    one("ReduceL1", 1, |b, n| reduce(b, n, |b, x, axes| sum(b, x, axes, |x| of(x).abs()))),
    one("ReduceSumSquare", 1, |b, n| reduce(b, n, |b, x, axes| sum(b, x, axes, square))),
    one("ReduceL2", 1, |b, n| reduce(b, n, euclidean_norm)),
    one("ReduceLogSum", 1, |b, n| reduce(b, n, log_sum)),
    one("ReduceLogSumExp", 1, |b, n| reduce(b, n, |b, x, axes| log_sum_exp(b, x, axes, false))),
    one("CumSum", 11, |b, n| running(b, n, ReduceOp::Sum)),
    one("CumProd", 26, |b, n| running(b, n, ReduceOp::Product)),
    one("LogCumSumExp", 29, running_log_sum_exp),
];

type Reduction = fn(&mut Builder, Value, &[usize]) -> Result<Value>;

fn reduce(b: &mut Builder, n: &Node, reduction: Reduction) -> Result<Value> {
    let x = n.input(0)?;
    let mut axes = match n.operand(b, "axes", 1)? {
        Some(list) => Axes::listed(b, list, b.rank(x))?,
        None => Axes::first(0),
    };
    if !n.flag("noop_with_empty_axes", false)? && axes.is_empty() {
        axes = Axes::first(b.rank(x));
    }
    let result = reduce_along(b, x, &axes, reduction)?;
    if n.flag("keepdims", true)? { Ok(result) } else { squeeze(b, result, &axes) }
}

/// Totals of 16-bit floats are kept in `f32`.
fn accumulate(
    b: &mut Builder,
    x: Value,
    total: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    if b.dtype(x).is_half() { in_floats(b, x, total) } else { total(b, x) }
}

fn square(x: Value) -> Formula {
    of(x) * x
}

fn sum(
    b: &mut Builder,
    x: Value,
    axes: &[usize],
    term: impl Fn(Value) -> Formula,
) -> Result<Value> {
    accumulate(b, x, |b, x| {
        let terms = term(x).build(b)?;
        b.reduce(ReduceOp::Sum, terms, axes)
    })
}

fn product(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    accumulate(b, x, |b, x| b.reduce(ReduceOp::Product, x, axes))
}

/// The mean of narrow integers fits their type even if their sum does not.
fn mean(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let dtype = b.dtype(x);
    let wide =
        b.cast(x, if dtype.is_integer() && dtype.size() < 8 { DType::I64 } else { dtype })?;
    let mean = b.mean(wide, axes)?;
    b.cast(mean, dtype)
}

fn euclidean_norm(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    in_floats(b, x, |b, x| of(sum(b, x, axes, square)?).sqrt().build(b))
}

fn log_sum(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    in_floats(b, x, |b, x| log(sum(b, x, axes, of)?).build(b))
}

fn running(b: &mut Builder, n: &Node, op: ReduceOp) -> Result<Value> {
    let [x, axis] = n.inputs()?;
    let accumulation =
        Accumulation { reverse: n.flag("reverse", false)?, exclusive: n.flag("exclusive", false)? };
    map_along(b, x, axis, |b, x, axis| {
        accumulation.run(b, x, axis, op.identity(b.dtype(x)), |b, x, axis| {
            accumulate(b, x, |b, x| b.apply(Op::Scan { op, axis }, &[x]))
        })
    })
}

/// No one shift suits every prefix, so this adds one slice at a time.
fn running_log_sum_exp(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let axis = n.axis("axis", 0, b.rank(x))?;
    in_floats(b, x, |b, x| {
        let steps = (b.shape(x)[axis] - 1).max(0);
        let [totals] = repeat(b, steps, [x], [], |b, before, [totals], []| {
            let here = b.add_scalar(before, 1)?;
            let total = b.gather(totals, axis, before)?;
            let term = b.gather(totals, axis, here)?;
            // Equal infinities have no difference.
            let gap = of(total).equal(term).select(0.0, -(of(total) - term).abs());
            let sum = (of(total).max(term) + gap.exp().log1p()).build(b)?;
            Ok([b.scatter(totals, axis, here, sum, None)?])
        })?;
        Ok(totals)
    })
}
