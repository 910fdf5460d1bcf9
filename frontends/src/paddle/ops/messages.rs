//! Passing messages along the edges of a graph, as `paddle.geometric` does.

use pdc_ir::formula::of;
use pdc_ir::{BinaryOp, Builder, DType, Dim, ReduceOp, Result, Type, Value};
use pdc_ops::tensor::{along, greatest_size};

use crate::paddle::node::Node;
use crate::paddle::table::{Operator, one};

pub const OPERATORS: &[Operator] = &[
    one("segment_pool", "x segment_ids ; reduce_op|pooltype", |b, n| {
        let segments = n.tensor("segment_ids")?;
        let count = greatest_size(b, of(segments) + 1.0)?;
        collect(b, n, n.x()?, segments, count)
    }),
    one(
        "send_u_recv / graph_send_recv",
        "x src_index dst_index out_size ; reduce_op|pool_type",
        |b, n| {
            let messages = b.gather(n.x()?, 0, n.tensor("src_index")?)?;
            receive(b, n, messages)
        },
    ),
    one("send_ue_recv / graph_send_ue_recv", "x y src_index dst_index out_size", |b, n| {
        let messages = compose(b, n, n.tensor("y")?)?;
        receive(b, n, messages)
    }),
    one("send_uv / graph_send_uv", "x y src_index dst_index", |b, n| {
        let targets = b.gather(n.tensor("y")?, 0, n.tensor("dst_index")?)?;
        compose(b, n, targets)
    }),
];

/// Combines each edge's source with its row of `other`. Rows broadcast against each other.
fn compose(b: &mut Builder, n: &Node, other: Value) -> Result<Value> {
    let op = match n.text("message_op", "ADD") {
        "ADD" => BinaryOp::Add,
        "MUL" => BinaryOp::Mul,
        _ => return Err(n.unknown("message_op")),
    };
    let mut pair = [b.gather(n.x()?, 0, n.tensor("src_index")?)?, other];
    let rank = b.rank(pair[0]).max(b.rank(pair[1])).max(2);
    for operand in &mut pair {
        while b.rank(*operand) < rank {
            *operand = b.unsqueeze(*operand, 1)?;
        }
    }
    b.binary(op, pair[0], pair[1])
}

fn receive(b: &mut Builder, n: &Node, messages: Value) -> Result<Value> {
    let stated = n.dims(b, "out_size")?.first().copied().unwrap_or(Dim::ZERO);
    let count = stated.less_flag(1).select(b.size(n.x()?, 0)?, stated.max(0));
    collect(b, n, messages, n.tensor("dst_index")?, count)
}

/// Reduces the rows that have each target. A target with none gets zeros.
fn collect(b: &mut Builder, n: &Node, rows: Value, targets: Value, count: Dim) -> Result<Value> {
    let (op, averages) = match n.text("reduce_op", "SUM") {
        "SUM" => (ReduceOp::Sum, false),
        "MEAN" => (ReduceOp::Sum, true),
        "MAX" => (ReduceOp::Max, false),
        "MIN" => (ReduceOp::Min, false),
        _ => return Err(n.unknown("reduce_op")),
    };
    let dtype = b.dtype(rows);
    let edges = b.size(rows, 0)?;
    let neutral = b.full(&b.ty(rows).with_dim(0, count), op.identity(dtype))?;
    let reduced = b.scatter(neutral, 0, targets, rows, Some(op))?;
    if (op, averages) == (ReduceOp::Sum, false) {
        return Ok(reduced);
    }
    let [zeros, ones] =
        [(count, 0), (edges, 1)].map(|(size, fill)| b.full(&Type::new(DType::I64, [size]), fill));
    let degrees = b.scatter(zeros?, 0, targets, ones?, Some(ReduceOp::Sum))?;
    let degrees = of(along(b, degrees, reduced, 0)?);
    match averages {
        true => of(reduced) / degrees.max(1.0).cast(dtype),
        false => degrees.equal(0.0).select(0.0, reduced),
    }
    .build(b)
}
