//! Reads a pad or a concat where it is used, with no copy. Only a GPU's kernels do.
//!
//! ```text
//! at(join, index):
//!     element = the fill value, if there is one
//!     for part in the operands:
//!         if the index lies in part:  element = at(part, index - where part starts)
//! ```

use pdc_ir::{CompareOp, Dim, Node, Op, Value};

use super::evaluator::{Evaluator, lanes_of};
use super::views::{joined_axes, part_indices};
use crate::kernel::{KernelBuilder, Var};

impl Evaluator<'_> {
    /// The element of a pad or a concat at `index`.
    pub(super) fn join(&mut self, k: &mut KernelBuilder, join: &Node, index: &[Dim]) -> Var {
        let fill = match join.op {
            Op::Pad(_) => self.at(k, join.operands[1], &[]),
            _ => k.constant(self.body.ty(join.results[0]).dtype, 0),
        };
        let axes = joined_axes(&join.op);
        let mut element = k.splat(fill, lanes_of(k, index));
        for (part, inner) in part_indices(self.body, join, index) {
            element = self.inside_or(k, part, inner, &axes, element);
        }
        element
    }

    /// The element of `part` in the lanes where `index` is in range along `axes`, else `outside`.
    fn inside_or(
        &mut self,
        k: &mut KernelBuilder,
        part: Value,
        mut index: Vec<Dim>,
        axes: &[usize],
        outside: Var,
    ) -> Var {
        let shape = self.body.shape(part);
        let vectors =
            Vec::from_iter(axes.iter().map(|&axis| vector_at(k, index[axis], shape[axis])));
        // A vector that may straddle an end is read at clamped positions, which needs an element.
        let bound = |(&axis, vector): (&usize, &Option<Dim>)| match *vector {
            Some(vector) => (vector, shape[axis].floor_div(k.lanes_of(index[axis]))),
            None => (Dim::ZERO, shape[axis]),
        };
        let bounds = Vec::from_iter(axes.iter().zip(&vectors).map(bound));
        k.within_or(&bounds, outside, |k, checked| {
            let mut tests = Vec::new();
            for (at, &axis) in axes.iter().enumerate() {
                let position = index[axis];
                if vectors[at].is_some() {
                    let lanes = k.lanes_of(position);
                    index[axis] = checked[at] * lanes + k.lane(lanes);
                } else {
                    let wanted = k.index(position);
                    let clamped = k.index(position.min(shape[axis] - 1).max(0));
                    index[axis] = k.position(clamped, shape[axis]);
                    tests.push(k.compare(CompareOp::Equal, wanted, clamped));
                }
            }
            let element = self.at(k, part, &index);
            tests.into_iter().fold(element, |element, inside| k.select(inside, element, outside))
        })
    }
}

/// The number of the vector at `position`, if an axis of `size` is made of whole vectors and this
/// is one of them. A scalar always is.
fn vector_at(k: &mut KernelBuilder, position: Dim, size: Dim) -> Option<Dim> {
    let lanes = k.lanes_of(position);
    let first = position - k.lane(lanes);
    let is_whole = [first, size].iter().all(|dim| dim.modulo(lanes) == Dim::ZERO);
    (k.lanes_of(first) == 1 && is_whole).then(|| first.floor_div(lanes))
}
