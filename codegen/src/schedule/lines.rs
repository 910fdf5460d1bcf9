//! The sequential loops of scans and scatters, and the order of sorting, for CPUs and GPUs alike.
//!
//! A *line* is the elements whose indices differ only along the op's axis. One thread walks it in
//! order, and `index` gives its position on the other axes.
//!
//! ```text
//! scan:     for i in line:  running = op(running, x[i]);  output[i] = running
//! scatter:  for i in line:  output[indices[i]] = combine(output[indices[i]], updates[i])
//! ```

use pdc_ir::{CompareOp, Dim, Node, ReduceOp, UnaryOp};

use super::evaluator::{Evaluator, lanes_of};
use super::views::ravel;
use crate::kernel::{KernelBuilder, Var};

/// Writes the inclusive scan of one line.
pub(super) fn scan(
    k: &mut KernelBuilder,
    evaluator: &mut Evaluator,
    root: &Node,
    op: ReduceOp,
    axis: usize,
    mut index: Vec<Dim>,
) {
    let x = root.operands[0];
    let ty = evaluator.body.ty(x);
    let identity = k.constant(ty.dtype, op.identity(ty.dtype));
    let initial = k.splat(identity, lanes_of(k, &index));
    let running = k.named_local("running", initial);
    k.for_each(ty.shape[axis], |k, position| {
        index[axis] = position;
        let so_far = k.read(running);
        let next = evaluator.at(k, x, &index);
        let total = k.binary(op.binary(), so_far, next);
        k.assign(running, total);
        evaluator.store(k, &index, total);
    });
}

/// Applies the updates of one line. They go in order, so repeated indices give the same result in
/// every run.
pub(super) fn scatter(
    k: &mut KernelBuilder,
    evaluator: &mut Evaluator,
    root: &Node,
    axis: usize,
    combine: Option<ReduceOp>,
    mut index: Vec<Dim>,
) {
    let indices = root.operands[1];
    let updates = root.operands[2];
    let output = root.results[0];
    let size = evaluator.body.shape(output)[axis];
    k.for_each(evaluator.body.shape(updates)[axis], |k, position| {
        index[axis] = position;
        let element = evaluator.at(k, updates, &index);
        index[axis] = evaluator.position(k, indices, position, size, output);
        // A GPU goes on after a failed check, and an empty axis has no element that it could safely
        // write.
        k.unless_empty(if k.is_for_gpu() { size } else { Dim::ONE }, |k| {
            update(k, evaluator, combine, &index, element);
        });
    });
}

/// Writes an element over the output's, or combines the two.
pub(super) fn update(
    k: &mut KernelBuilder,
    evaluator: &mut Evaluator,
    combine: Option<ReduceOp>,
    index: &[Dim],
    mut element: Var,
) {
    if let Some(op) = combine {
        let buffer = evaluator.output(k);
        let body = evaluator.body;
        let old = k.load(buffer, ravel(index, body.shape(body.outputs()[0])));
        element = k.binary(op.binary(), old, element);
    }
    evaluator.store(k, index, element);
}

/// Whether `a` is less than `b` in the order of sorting, where NaN is greatest.
pub(super) fn is_less(k: &mut KernelBuilder, a: Var, b: Var) -> Var {
    let is_number = k.compare(CompareOp::Equal, a, a);
    let at_least = k.compare(CompareOp::LessEqual, b, a);
    let below_or_nan = k.unary(UnaryOp::Not, at_least);
    k.and(is_number, below_or_nan)
}
