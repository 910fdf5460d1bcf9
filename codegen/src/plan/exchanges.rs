//! Collectives as two steps: one starts the exchange, and the other waits as late as it can.

use pdc_format::{Pattern, Place, PlanStep, Transfer};
use pdc_ir::{Collective, Dim, Node, Op, Value};

use super::{Frame, Lowering, describe};
use crate::Error;

/// An exchange that has been started and not yet waited for.
pub(super) struct Pending {
    /// The step that starts it.
    start: u32,
    result: Option<Value>,
}

impl Lowering {
    /// Starts the exchange of the node at `index`.
    pub(super) fn start(
        &mut self,
        frame: &mut Frame,
        index: usize,
        collective: &Collective,
    ) -> Result<(), Error> {
        let graph = frame.graph;
        let Node { operands, results, origin, .. } = &graph.nodes()[index];
        let pattern = match *collective {
            Collective::AllReduce => Pattern::AllReduce(graph.ty(operands[0]).dtype),
            Collective::Broadcast { root } => Pattern::Broadcast { root: self.writer.dim(root) },
            Collective::AllToAll { .. } => Pattern::AllToAll {
                counts: [1, 2].map(|position| self.place(frame, operands[position])),
                workers: graph.ty(operands[1]).count().as_size().unwrap_or(0) as u32,
                row_bytes: self.writer.dim(graph.ty(operands[0]).with_dim(0, Dim::ONE).bytes()),
            },
            Collective::Send { to } => Pattern::Send { to: self.writer.dim(to) },
            Collective::Receive { from, .. } => Pattern::Receive { from: self.writer.dim(from) },
            _ => return Err(Error::Internal(format!("{collective:?} has no step\n  in {origin}"))),
        };
        let operand = operands.first().copied();
        let result = results.first().copied();
        let [given, taken] = [operand, result]
            .map(|value| self.writer.dim(value.map_or(Dim::ZERO, |it| graph.ty(it).bytes())));
        let from = operand.map(|operand| self.place(frame, operand));
        let transfer = Transfer { pattern, from, given, taken, origin: describe(origin) };
        frame.pending.push(Pending { start: self.writer.push(PlanStep::Start(transfer)), result });

        // The buffer of a result that nothing reads is not kept.
        let is_unread = |it| frame.plan.buffers[frame.plan.buffer_of(it)].dies == index;
        let unread = result.filter(|&it| is_unread(it));
        self.finish_where(frame, |result| result.is_some() && result == unread);
        Ok(())
    }

    /// Waits for the exchanges whose results a node reads.
    pub(super) fn finish_before(&mut self, frame: &mut Frame, node: &Node) {
        if !matches!(node.op, Op::Reshape(_)) {
            let plan = frame.plan;
            let is_read = |result| {
                node.operands.iter().any(|&it| plan.buffer_of(it) == plan.buffer_of(result))
            };
            self.finish_where(frame, |result| result.is_some_and(is_read));
        }
    }

    /// Waits for the exchanges that are chosen by their results.
    pub(super) fn finish_where(
        &mut self,
        frame: &mut Frame,
        is_due: impl Fn(Option<Value>) -> bool,
    ) {
        let due: Vec<Pending> = frame.pending.extract_if(.., |it| is_due(it.result)).collect();
        for Pending { start, result } in due {
            let to = result.map(|result| self.place(frame, result));
            if let (Some(Place::Slot(slot)), Some(result)) = (to, result) {
                let bytes = self.writer.dim(frame.graph.ty(result).bytes());
                self.writer.push(PlanStep::Allocate { slot, bytes, keep: false });
            }
            self.writer.push(PlanStep::Finish { start, to });
        }
    }
}
