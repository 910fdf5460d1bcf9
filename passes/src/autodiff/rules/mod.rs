//! The table of rules: what the gradient of each op's result contributes to those of its operands.
//!
//! Rules are made of ops that have rules, so they can be differentiated in turn. One that is asked
//! for several operands may repeat itself, which common-subexpression elimination mends.

mod attention;
mod composite;
mod contraction;
mod elementwise;
mod movement;
mod pool;
mod reduction;
mod segment_attention;

use pdc_ir::{Builder, Collective, Error, ErrorKind, Op, Result, Value, inverse_permutation};

use super::sum::{Picked, Share};
pub(super) use composite::Statistics;
pub(super) use pool::Pool;

/// One application of an op, as its rule sees it.
pub(super) struct Site<'a> {
    pub operands: &'a [Value],
    /// For each operand, whether it has a gradient.
    pub wanted: &'a [bool],
    pub result: Value,
    /// The gradient of the result.
    pub gradient: Value,
}

/// The share of each operand that is wanted.
pub(super) fn shares(b: &mut Builder, op: &Op, site: &Site) -> Result<Vec<Option<Share>>> {
    match op {
        &Op::Concat { axis } => return movement::concat(b, site, axis),
        &Op::Attention(op) => return attention::shares(b, op, site),
        Op::SegmentAttention { scale } => return segment_attention::shares(b, scale.get(), site),
        _ => {}
    }
    let positions = 0..site.operands.len();
    positions.map(|at| site.wanted[at].then(|| share(b, op, site, at)).transpose()).collect()
}

/// The share of the operand at a position.
fn share(b: &mut Builder, op: &Op, site: &Site, at: usize) -> Result<Share> {
    let &Site { operands, result: y, gradient: g, .. } = site;
    let x = operands[at];
    let dense = match (op, at) {
        (&Op::Unary(op), _) => elementwise::unary(b, op, x, y, g),
        (&Op::Binary(op), _) => elementwise::binary(b, op, site, at),
        (Op::Select, 1) => only_where(b, operands[0], g),
        (Op::Select, _) => except_where(b, operands[0], g),
        (Op::Cast(_), _) => b.cast(g, b.dtype(x)),
        (Op::Barrier | Op::MayQuantize { .. }, _) => Ok(g),

        (Op::Reshape(_), _) => b.reshape(g, &b.ty(x).shape.clone()),
        (Op::Transpose(permutation), _) => b.transpose(g, &inverse_permutation(permutation)),
        (Op::Broadcast(_), _) => movement::broadcast(b, x, g),
        (Op::Slice(spans), _) => return movement::slice(b, x, spans, g),
        (&Op::Unfold { axis, .. }, _) => return movement::unfold(b, op, x, axis, g),

        (Op::Pad(amounts), 0) => movement::pad_interior(b, x, amounts, g),
        (Op::Pad(_), _) => movement::pad_fill(b, op, operands[0], g),
        (&Op::Gather { axis }, _) => {
            return Ok(Share::Picked(Picked { axis, indices: operands[1], slices: g }));
        }
        (&Op::Scatter { axis, combine }, _) => {
            return reduction::scatter(b, site, axis, combine, at);
        }

        (Op::Reduce { op, axes }, _) => reduction::reduce(b, *op, axes, x, y, g),
        (&Op::SegmentReduce(op), _) => reduction::segments(b, op, site),
        (&Op::Scan { op, axis }, _) => reduction::scan(b, op, axis, x, y, g),
        (Op::MatMul, 0) => contraction::matmul_left(b, operands[1], g),
        (Op::MatMul, _) => contraction::matmul_right(b, operands[0], x, g),
        (Op::Conv(conv), 0) => contraction::conv_input(b, conv, x, operands[1], g),
        (Op::Conv(conv), _) => contraction::conv_filter(b, conv, operands[0], x, g),

        (&Op::Softmax { axis }, _) => composite::softmax(b, axis, y, g),
        (&Op::LogSoftmax { axis }, _) => composite::log_softmax(b, axis, y, g),
        (Op::LayerNorm { axes, epsilon }, _) => {
            composite::layer_norm(b, axes, epsilon.get(), x, y, g)
        }
        (&Op::Gelu { tanh }, _) => composite::gelu(b, tanh, x, g),
        (&Op::Dequantize(form), _) => composite::dequantize(b, form, site, at),

        // These are the gradients of the sum of all workers' losses.
        (Op::Collective(Collective::AllReduce), _) => b.all_reduce(g),
        (Op::Collective(Collective::AllToAll { .. }), _) => {
            b.all_to_all(g, [operands[2], operands[1]], b.size(x, 0)?)
        }

        _ if matches!(op, Op::Fused(_)) || op.is_packed() => {
            Err(b.error(format!("{} has no gradient: prepare the program first", op.name())))
        }
        _ => Err(no_gradient(op.name()).at(b.origin())),
    };
    dense.map(Share::Dense)
}

pub(super) fn no_gradient(op: &str) -> Error {
    let way_out = "put a stop_gradient before it, or freeze what it depends on";
    Error::new(ErrorKind::Type, format!("{op} has no gradient: {way_out}"))
}

/// `value` where the condition holds, and zero elsewhere.
fn only_where(b: &mut Builder, condition: Value, value: Value) -> Result<Value> {
    let zero = b.scalar_like(value, 0);
    b.select(condition, value, zero)
}

/// Zero where the condition holds, and `value` elsewhere.
fn except_where(b: &mut Builder, condition: Value, value: Value) -> Result<Value> {
    let zero = b.scalar_like(value, 0);
    b.select(condition, zero, value)
}

fn is_zero(b: &mut Builder, x: Value) -> Result<Value> {
    let zero = b.scalar_like(x, 0);
    b.compare(pdc_ir::CompareOp::Equal, x, zero)
}

/// `1 - x`
fn complement(b: &mut Builder, x: Value) -> Result<Value> {
    let one = b.scalar_like(x, 1);
    b.sub(one, x)
}
