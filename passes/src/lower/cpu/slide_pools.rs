//! Makes a `pool` of a reduction over windows. That needs no padded copy of its input, and takes one
//! axis at a time, so a window of `k` by `k` costs `2k` steps or fewer.
//!
//! ```text
//! reduce (unfold (unfold (pad x, identity)))      =>  pool x
//! ```

use pdc_ir::{Builder, Dim, Graph, Op, Pool, ReduceOp, Result, Value, Window};

use crate::processor::cpu::{MAX_UNROLLED, SLIDING_TAPS};
use crate::rebuild::rebuild;

/// The windows along one axis.
#[derive(Clone, Copy)]
struct Axis {
    number: usize,
    taps: usize,
    window: Window,
}

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    rebuild(graph, run, |rewriter, node, operands| {
        let Op::Reduce { op, axes } = &node.op else { return Ok(None) };
        let b = &mut rewriter.builder;
        let Some((padded, mut axes)) = unfolded(b, operands[0], axes) else { return Ok(None) };
        let mut x = take_padding(b, *op, padded, &mut axes);
        let count = axes.iter().map(|axis| axis.taps).fold(1, usize::saturating_mul);
        if (x == padded && count <= MAX_UNROLLED) || b.dtype(x).is_half() {
            return Ok(None);
        }
        // A pool slides only along its width, so a tall window is the width of a pool of its own.
        while let Some(width) = axes.pop() {
            let height = axes.pop_if(|height| {
                height.number + 1 == width.number
                    && height.taps <= 2 * SLIDING_TAPS * height.window.stride
            });
            x = pool(b, *op, x, height, width)?;
        }
        Ok(Some(x))
    })
}

/// What a value has the windows of, if the `reduced` axes are its last ones and count their taps.
fn unfolded(b: &Builder, mut value: Value, reduced: &[usize]) -> Option<(Value, Vec<Axis>)> {
    let rank = b.rank(value) - reduced.len();
    if reduced.first() != Some(&rank) {
        return None;
    }
    let mut axes = Vec::new();
    for _ in reduced {
        let node = b.graph().producer(value)?;
        let Op::Unfold { axis, taps, stride, dilation } = node.op else { return None };
        let window = Window { stride, dilation, ..Window::DENSE };
        axes.push(Axis { number: axis, taps: taps.as_size().filter(|&it| it > 0)?, window });
        value = node.operands[0];
    }
    axes.sort_by_key(|axis| axis.number);
    let are_distinct = axes.is_sorted_by(|a, b| a.number < b.number);
    (are_distinct && axes.iter().all(|axis| axis.number < rank)).then_some((value, axes))
}

/// The value inside `padded`, if its padding can move into the windows of the `axes`. Otherwise
/// `padded` itself.
fn take_padding(b: &Builder, op: ReduceOp, padded: Value, axes: &mut [Axis]) -> Value {
    let Some(node) = b.graph().producer(padded) else { return padded };
    let (Op::Pad(amounts), &[x, fill]) = (&node.op, &node.operands[..]) else { return padded };
    let is_covered = amounts.iter().enumerate().all(|(number, &amount)| {
        amount == (Dim::ZERO, Dim::ZERO) || axes.iter().any(|axis| axis.number == number)
    });
    if !is_covered || b.known_splat(fill) != Some(op.identity(b.dtype(x))) {
        return padded;
    }
    for axis in axes {
        (axis.window.low, axis.window.high) = amounts[axis.number];
    }
    x
}

/// Pools one axis, or two that are neighbours.
fn pool(
    b: &mut Builder,
    op: ReduceOp,
    x: Value,
    height: Option<Axis>,
    width: Axis,
) -> Result<Value> {
    let mut shape = b.shape(x).to_vec();
    let first = height.unwrap_or(width).number;
    let runs = [0..first, first..width.number, width.number..width.number + 1];
    let [outer, rows, columns] = runs.map(|axes| shape[axes].iter().product());
    let inner = shape[width.number + 1..].iter().product();
    let images = b.reshape(x, &[outer, rows, columns, inner])?;

    let (taps, window) = height.map_or((1, Window::DENSE), |axis| (axis.taps, axis.window));
    let pool = Pool { op, taps: [taps, width.taps], windows: [window, width.window] };
    let pooled = b.apply(Op::Pool(pool), &[images])?;
    for axis in height.into_iter().chain([width]) {
        shape[axis.number] = axis.window.count(shape[axis.number], axis.taps.into());
    }
    b.reshape(pooled, &shape)
}
