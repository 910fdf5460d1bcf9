//! Branches and loops as jumps. A value enters or leaves one by a swap of slots, with no copy.

use std::collections::HashMap;

use pdc_format::{PlanStep, Slot};
use pdc_ir::{Graph, Node, Op, Value};
use pdc_passes::memory::RegionPlan;

use super::{Frame, Lowering, slot_of};
use crate::Error;

impl Lowering {
    pub(super) fn branch(
        &mut self,
        frame: &Frame,
        node: &Node,
        plans: &[RegionPlan],
    ) -> Result<(), Error> {
        let flag = self.writer.fresh();
        let from = self.place(frame, node.operands[0]);
        self.writer.push(PlanStep::ReadFlag { from, to: flag });
        let regions = node.op.regions();

        let skip_then = self.writer.push(PlanStep::JumpUnless { flag, to: 0 });
        self.nested(frame, node, regions[0], &plans[0], |_, _| {})?;
        let skip_otherwise = self.writer.push(PlanStep::Jump { to: 0 });
        self.writer.land(skip_then);
        self.nested(frame, node, regions[1], &plans[1], |_, _| {})?;
        self.writer.land(skip_otherwise);
        Ok(())
    }

    pub(super) fn repeat(
        &mut self,
        frame: &Frame,
        node: &Node,
        body: &Graph,
        plan: &RegionPlan,
    ) -> Result<(), Error> {
        let flag = self.writer.fresh();
        let from = self.place(frame, node.operands[0]);
        self.writer.push(PlanStep::ReadFlag { from, to: flag });
        self.bind_varying(frame.graph, node, frame.graph, &node.operands[1..]);

        // If no size can change in the loop, its arithmetic on sizes is done once. That is known only
        // when the body is written, so it comes after the body, and the first turn makes a detour.
        let is_plain =
            |inner: &Node| matches!(inner.op, Op::Fused(_) | Op::Reshape(_) | Op::Constant(_));
        let has_fixed_sizes =
            frame.graph.varying_axes(node).is_empty() && body.nodes().iter().all(is_plain);
        let detour = has_fixed_sizes.then(|| self.writer.push(PlanStep::Jump { to: 0 }));
        self.writer.set_aside = detour.map(|_| Vec::new());

        let top = self.writer.push(PlanStep::JumpUnless { flag, to: 0 });
        self.nested(frame, node, body, plan, |lowering, inner| {
            let from = lowering.place(inner, body.outputs()[0]);
            lowering.writer.push(PlanStep::ReadFlag { from, to: flag });
        })?;
        self.writer.push(PlanStep::Jump { to: top });
        if let Some((detour, steps)) = detour.zip(self.writer.set_aside.take()) {
            self.writer.land(detour);
            let skip = self.writer.push(PlanStep::JumpUnless { flag, to: 0 });
            for (step, origin) in steps {
                self.writer.origin = origin;
                self.writer.push(step);
            }
            self.writer.push(PlanStep::Jump { to: top });
            self.writer.land(skip);
        }
        self.writer.land(top);
        Ok(())
    }

    /// Runs a region of `node`, then `epilogue`, then hands its last outputs to the node's results.
    fn nested(
        &mut self,
        frame: &Frame,
        node: &Node,
        region: &Graph,
        plan: &RegionPlan,
        epilogue: impl FnOnce(&mut Lowering, &Frame),
    ) -> Result<(), Error> {
        let mark = self.writer.mark();
        let borrowed =
            node.operands[1..].iter().map(|&operand| self.place(frame, operand)).collect();
        let inner = self.region(region, plan, borrowed)?;
        epilogue(self, &inner);

        let yielded = &region.outputs()[region.outputs().len() - node.results.len()..];
        let mut slots: Vec<Slot> = yielded.iter().map(|&value| slot_of(plan, value)).collect();
        let targets: Vec<Slot> =
            node.results.iter().map(|&value| slot_of(frame.plan, value)).collect();
        self.shuffle(&mut slots, &targets);
        self.bind_varying(frame.graph, node, region, yielded);
        self.writer.forget_since(mark);
        Ok(())
    }

    /// Gives the symbols that `node` binds the sizes of `values`, which stand for its results.
    fn bind_varying(&mut self, graph: &Graph, node: &Node, source: &Graph, values: &[Value]) {
        let varying = graph.varying_axes(node).into_iter();
        let sizes =
            varying.map(|(result, axis, symbol)| (symbol, source.shape(values[result])[axis]));
        self.writer.bind(&sizes.collect::<Vec<_>>());
    }

    /// Swaps buffers until the first of `slots` are at `targets`, and notes where the others went.
    pub(super) fn shuffle(&mut self, slots: &mut [Slot], targets: &[Slot]) {
        let mut holders: HashMap<Slot, usize> = slots.iter().copied().zip(0..).collect();
        for (position, &target) in targets.iter().enumerate() {
            let from = slots[position];
            if from == target {
                continue;
            }
            self.writer.push(PlanStep::Swap(from, target));
            holders.remove(&from);
            if let Some(displaced) = holders.insert(target, position) {
                slots[displaced] = from;
                holders.insert(from, displaced);
            }
            slots[position] = target;
        }
    }
}
