//! Picking and placing elements by index.

use pdc_ir::formula::of;
use pdc_ops::tensor::indexing::{Merge, Places, take_along};
use pdc_ops::tensor::{
    along, broadcast_like, columns_and_diagonal, positions, to_indices, to_scalar,
};

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    one("Gather", 1, gather),
    one("GatherElements", 11, gather_elements),
    one("GatherND", 11, gather_nd).with_note("the last size of the indices must be fixed"),
    one("Scatter", 9, scatter_elements),
    one("ScatterElements", 11, scatter_elements),
    one("ScatterND", 11, scatter_nd),
    one("ReverseSequence", 10, reverse_sequence),
    one("Trilu", 14, triangle),
];

fn gather(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, indices] = n.inputs()?;
    b.gather(x, n.axis("axis", 0, b.rank(x))?, indices)
}

fn gather_elements(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, indices] = n.inputs()?;
    take_along(b, x, n.axis("axis", 0, b.rank(x))?, indices)
}

fn gather_nd(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, tuples] = n.inputs()?;
    Places::of_tuples(b, x, tuples, n.get("batch_dims")?.unwrap_or(0))?.gather(b, x)
}

fn merge(n: &Node) -> Result<Merge> {
    let reductions = [
        ("none", Merge::Replace),
        ("add", Merge::Combine(ReduceOp::Sum)),
        ("mul", Merge::Combine(ReduceOp::Product)),
        ("min", Merge::Combine(ReduceOp::Min)),
        ("max", Merge::Combine(ReduceOp::Max)),
        ("mean", Merge::Mean),
    ];
    n.choice("reduction", &reductions)
}

fn scatter_elements(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, indices, updates] = n.inputs()?;
    let places = Places::along_axis(b, x, n.axis("axis", 0, b.rank(x))?, indices)?;
    places.scatter(b, x, updates, merge(n)?)
}

fn scatter_nd(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, tuples, updates] = n.inputs()?;
    // The ranks say how long a tuple is, even if its size is a symbol.
    let message = format!("the updates {} do not fit the indices {}", b.ty(updates), b.ty(tuples));
    let mut shape = b.shape(tuples).to_vec();
    shape.pop();
    shape.push(Dim::from(b.rank(x) + shape.len()) - b.rank(updates));
    let tuples = b.conform(tuples, &shape, &message)?;
    Places::of_tuples(b, x, tuples, 0)?.scatter(b, x, updates, merge(n)?)
}

fn reverse_sequence(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, lengths] = n.inputs()?;
    let rank = b.rank(x);
    let batch = n.axis("batch_axis", 1, rank)?;
    let time = n.axis("time_axis", 0, rank)?;
    if batch == time {
        return Err(n.error("the batch axis is also the time axis"));
    }
    let lengths = to_indices(b, lengths)?;
    let lengths = along(b, lengths, x, batch)?;
    let step = positions(b, rank, time, b.shape(x)[time])?;
    let source = of(step).less(lengths).select(of(lengths) - 1.0 - step, step).build(b)?;
    let source = broadcast_like(b, source, x)?;
    take_along(b, x, time, source)
}

fn triangle(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let &[.., rows, columns] = b.shape(x) else {
        return Err(n.error(format!("{} holds no matrices", b.ty(x))));
    };
    let offset = match n.optional(1)? {
        Some(k) => to_scalar(b, k)?,
        None => b.scalar(DType::I64, 0),
    };
    let [column, edge] = columns_and_diagonal(b, [rows, columns], of(offset))?;
    let kept =
        if n.flag("upper", true)? { of(column).at_least(edge) } else { of(column).at_most(edge) };
    kept.select(x, 0.0).build(b)
}
