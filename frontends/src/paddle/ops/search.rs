//! Sorting, and finding elements by their values.

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, Dim, Op, ReduceOp, Result, Span, Type, Value};
use pdc_ops::math::is_nan;
use pdc_ops::tensor::axes::wrap_axis;
use pdc_ops::tensor::search::{Distinct, arg_extreme, nonzero_positions, top_k};
use pdc_ops::tensor::{collapse, collapse_all, flatten, greatest_size, require_all, to_indices};

use crate::paddle::node::Node;
use crate::paddle::table::{Operator, many, one};

pub const OPERATORS: &[Operator] = &[
    one("argmax / arg_max", "x axis", |b, n| extreme(b, n, ReduceOp::Max)),
    one("argmin / arg_min", "x axis", |b, n| extreme(b, n, ReduceOp::Min)),
    many("argsort", "x -> out indices", |b, n| {
        let x = n.x()?;
        let axis = n.axis("axis", -1, b.rank(n.x()?))?;
        Ok(top_k(b, x, axis, b.shape(x)[axis], n.flag("descending", false)?)?.into())
    })
    .ignoring("stable"),
    many("topk / top_k_v2 top_k", "x k -> out indices", |b, n| {
        let axis = n.axis("axis", -1, b.rank(n.x()?))?;
        let count = n.size(b, "k")?;
        Ok(top_k(b, n.x()?, axis, count, n.flag("largest", true)?)?.into())
    })
    .ignoring("sorted"),
    many("kthvalue", "x -> out indices", kth),
    one("median", "x", median).with_note("Along one axis or all, and without its position."),
    many("unique_consecutive", "x -> out index counts", unique_runs)
        .ignoring("return_inverse return_counts"),
    many("unique", "x -> out indices index counts", unique)
        .ignoring("return_index return_inverse return_counts"),
    one("searchsorted", "sorted_sequence values", search_sorted)
        .with_note("It compares each value with the whole sequence."),
    one("bincount", "x weights minlength", bincount),
    many("accuracy", "_out indices label -> accuracy correct total", accuracy),
];

fn extreme(b: &mut Builder, n: &Node, op: ReduceOp) -> Result<Value> {
    let rank = b.rank(n.x()?);
    let keeps = n.flag("keepdims", false)?;
    let found = if n.flag("flatten", false)? || rank == 0 {
        let flat = flatten(b, n.x()?)?;
        let found = arg_extreme(b, flat, 0, op, false)?;
        b.reshape(found, &vec![Dim::ONE; if keeps { rank } else { 0 }])?
    } else {
        let axis = n.axis("axis", -1, rank)?;
        let found = arg_extreme(b, n.x()?, axis, op, false)?;
        if keeps { found } else { b.squeeze(found, &[axis])? }
    };
    b.cast(found, n.dtype()?.unwrap_or(DType::I64))
}

fn kth(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let axis = n.axis("axis", -1, b.rank(n.x()?))?;
    let k = n.count("k")?;
    let removed = if n.flag("keepdim", false)? { vec![] } else { vec![axis] };
    let last = top_k(b, n.x()?, axis, k.into(), false)?.map(|least| {
        let last = b.slice(least, axis, Span::new(k - 1, 1))?;
        b.squeeze(last, &removed)
    });
    last.into_iter().collect()
}

/// Of an even number of elements, the mode `avg` takes the mean of the middle two, and `min` the
/// lesser. A NaN among the elements is their median.
fn median(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, axis) = along_stated_axis(b, n)?;
    if n.ints("axis")?.len() > 1 {
        return Err(b.error("several axes are not supported"));
    }
    let length = b.shape(x)[axis];
    let [sorted, _] = top_k(b, x, axis, length, false)?;
    let [low, high] =
        [length - 1, length].map(|it| b.slice(sorted, axis, Span::new(it.floor_div(2), 1)));
    let middle = match n.text("mode", "avg") {
        "avg" if b.dtype(x).is_float() => (of(low?) + high?) * 0.5,
        "avg" => (of(low?).cast(DType::F32) + of(high?).cast(DType::F32)) * 0.5,
        "min" => of(low?),
        _ => return Err(n.unknown("mode")),
    };
    let greatest = b.reduce(ReduceOp::Max, x, &[axis])?;
    let middle = middle.build(b)?;
    let middle = is_nan(greatest).select(of(greatest).cast(b.dtype(middle)), middle).build(b)?;
    match (n.flag("keepdim", false)?, x == n.x()?) {
        (true, true) => Ok(middle),
        (true, false) => b.reshape(middle, &vec![Dim::ONE; b.rank(n.x()?)]),
        (false, _) => b.squeeze(middle, &[axis]),
    }
}

/// `x` and its axis, or else its elements in a row.
fn along_stated_axis(b: &mut Builder, n: &Node) -> Result<(Value, usize)> {
    Ok(match n.ints("axis")?.first() {
        Some(&axis) => (n.x()?, wrap_axis(axis, b.rank(n.x()?))?),
        None => (flatten(b, n.x()?)?, 0),
    })
}

/// The first slice of each run of equal ones, the run of each slice, and the runs' lengths.
fn unique_runs(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (x, axis) = along_stated_axis(b, n)?;
    let length = b.shape(x)[axis];
    let others = (0..b.rank(x)).filter(|&other| other != axis);
    let position = b.iota(&[length], 0)?;
    let previous = (of(position) - 1.0).build(b)?;
    let differs = (!of(x).equal(b.gather(x, axis, previous)?)).build(b)?;
    let differs = collapse(b, ReduceOp::Max, differs, &Vec::from_iter(others))?;
    let starts = (of(differs) | of(position).equal(0.0)).cast(DType::I64).build(b)?;

    let firsts = nonzero_positions(b, starts)?;
    let runs = (of(b.apply(Op::Scan { op: ReduceOp::Sum, axis: 0 }, &[starts])?) - 1.0).build(b)?;
    let zeros = b.full(&b.ty(firsts).clone(), 0)?;
    let ones = b.full(&b.ty(runs).clone(), 1)?;
    let counts = b.scatter(zeros, 0, runs, ones, Some(ReduceOp::Sum))?;
    let dtype = n.dtype()?.unwrap_or(DType::I64);
    Ok(vec![b.gather(x, axis, firsts)?, b.cast(runs, dtype)?, b.cast(counts, dtype)?])
}

fn unique(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (x, axis) = along_stated_axis(b, n)?;
    let mut distinct = Distinct::of(b, x, axis)?;
    if !n.flag("is_sorted", false)? {
        distinct = distinct.by_occurrence(b)?;
    }
    let mut results = vec![b.gather(x, axis, distinct.first)?];
    for numbers in [distinct.first, distinct.inverse, distinct.counts] {
        results.push(b.cast(numbers, n.dtype()?.unwrap_or(DType::I64))?);
    }
    Ok(results)
}

fn search_sorted(b: &mut Builder, n: &Node) -> Result<Value> {
    let mut sorted = n.tensor("sorted_sequence")?;
    let values = n.tensor("values")?;
    if let rank @ 2.. = b.rank(sorted) {
        sorted = b.unsqueeze(sorted, rank - 1)?;
    }
    let axis = b.rank(values);
    let values = of(b.unsqueeze(values, axis)?).cast(b.dtype(sorted));
    let is_before =
        !if n.flag("right", false)? { values.less(sorted) } else { values.at_most(sorted) };
    let dtype = if n.flag("out_int32", false)? { DType::I32 } else { DType::I64 };
    let ones = is_before.cast(dtype).build(b)?;
    collapse(b, ReduceOp::Sum, ones, &[axis])
}

fn bincount(b: &mut Builder, n: &Node) -> Result<Value> {
    let bins = to_indices(b, n.x()?)?;
    require_all(b, of(bins).at_least(0.0), "a bin is negative")?;
    let count = greatest_size(b, of(bins) + 1.0)?.max(n.int("minlength", 0)?);
    let weights = match n.optional("weights")? {
        Some(weights) if b.dtype(weights) == DType::F32 => weights,
        Some(weights) => b.cast(weights, DType::F64)?,
        None => b.full(&b.ty(bins).clone(), 1)?,
    };
    let zeros = b.full(&Type::new(b.dtype(weights), [count]), 0)?;
    b.scatter(zeros, 0, bins, weights, Some(ReduceOp::Sum))
}

fn accuracy(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let is_label = of(n.tensor("indices")?).equal(n.tensor("label")?).build(b)?;
    let hits = of(b.reduce(ReduceOp::Max, is_label, &[1])?).cast(DType::I32).build(b)?;
    let correct = collapse_all(b, ReduceOp::Sum, hits)?;
    let total = b.shape(hits)[0];
    let share = (of(correct).cast(DType::F32) / total.max(1)).build(b)?;
    Ok(vec![share, correct, b.dim(DType::I32, total)?])
}
