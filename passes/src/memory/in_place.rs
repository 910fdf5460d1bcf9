//! Decides when a kernel may run in place, writing its first output over one of its operands.
//!
//! The operand's buffer must belong to the region, have no later reader, and hold elements of the
//! same size as the output's. The kernel must also read it *in step* with its writes, which means
//! that it never reads a position that it has already written:
//!
//! ```text
//! y = x * 2 + z                 yes: y[i] needs only x[i]
//! y = x - broadcast(max(x))     yes: a row is reduced before any of it is written
//! y = scatter(x, indices, z)    yes, over x: only the indexed elements change
//! y = concat(x, z, axis=0)      yes, over x, if its buffer can grow: z is appended
//! y = transpose(x)              no: y[0, 1] overwrites x[0, 1], which y[1, 0] needs
//! ```

use pdc_ir::{Dim, Graph, Node, Op, OpClass, Value};

use super::{Home, RegionPlan};
use crate::Outputs;
use crate::rebuild::buffer;

/// How a kernel's output takes over the buffer of an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reuse {
    /// The position of the operand.
    pub operand: usize,
    /// Whether the output is the operand with more appended, so that the buffer must grow.
    pub grows: bool,
}

/// Picks an operand whose buffer the node at `index` is the last to need. A state or a loop-carried
/// value comes first: the output is likely its next value, which would otherwise need a second
/// slot.
pub(super) fn choose(plan: &RegionPlan, node: &Node, index: usize) -> Option<Reuse> {
    let Op::Fused(body) = &node.op else { return None };
    let free = candidates(body).into_iter().filter(|reuse| {
        let held = plan.buffer_of(node.operands[reuse.operand]);
        let buffer = &plan.buffers[held];
        // Only the inputs that the region owns have their slots by now, and only a slot can grow.
        let is_own =
            matches!(buffer.home, Home::Slot(_)) || (buffer.home == Home::Arena && !reuse.grows);
        // If the same buffer is also another operand, the kernel may read that one out of step.
        let readers = || node.operands.iter().filter(|&&operand| plan.buffer_of(operand) == held);
        is_own && buffer.dies == index && readers().count() == 1
    });
    free.min_by_key(|reuse| *plan.home(node.operands[reuse.operand]) == Home::Arena)
}

/// Whether a kernel could append to one of its operands in place, judging by its body alone.
pub fn may_append(body: &Graph) -> bool {
    candidates(body).iter().any(|reuse| reuse.grows)
}

/// The operands that a kernel could overwrite, judging by its body alone.
fn candidates(body: &Graph) -> Vec<Reuse> {
    let output = body.outputs()[0];
    let in_step = read_in_step(body);
    let grows = body.producer(output).is_some_and(|root| matches!(root.op, Op::Concat { .. }));
    let fits = |input: Value| {
        in_step[input.index()] && body.ty(input).dtype.size() == body.ty(output).dtype.size()
    };
    let inputs = body.inputs().iter().enumerate().filter(|&(_, &input)| fits(input));
    inputs.map(|(operand, _)| Reuse { operand, grows }).collect()
}

/// For each value of a kernel's body, whether all its readers read it in step with the writes.
fn read_in_step(body: &Graph) -> Vec<bool> {
    let output = body.outputs()[0];
    let outputs = Outputs::of(body);
    let mut in_step = vec![true; body.value_count()];
    for node in body.nodes().iter().rev() {
        // Totals, and what follows from them, are computed after the writes. They find the kernel's
        // other outputs in those outputs' own buffers.
        if !outputs.leads_to_main(node.results[0]) {
            let inputs = node.operands.iter().filter(|&&operand| body.producer(operand).is_none());
            inputs.for_each(|input| in_step[input.index()] = false);
            continue;
        }
        let result_in_step = in_step[node.results[0].index()];
        for (position, &operand) in node.operands.iter().enumerate() {
            in_step[operand.index()] &= match node.op {
                Op::Reshape(_) => result_in_step,
                // A row is reduced before any of it is written.
                Op::Reduce { .. } => body.shape(operand) == body.shape(output),
                Op::Scatter { .. } => position == 0,
                // The first piece is already in place if it is an input, or a reshape of one, and
                // all the axes before `axis` have size 1.
                Op::Concat { axis } => {
                    let leads = body.shape(operand)[..axis].iter().all(|&size| size == Dim::ONE);
                    let is_input = body.producer(buffer(body, operand)).is_none();
                    node.results[0] == output && position == 0 && leads && is_input
                }
                _ => result_in_step && node.op.class() == OpClass::Elementwise,
            };
        }
    }
    in_step
}
