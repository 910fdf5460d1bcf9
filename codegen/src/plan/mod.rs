//! Lowering a program to the plan that the runtime walks, and to the kernels that it launches.

mod catalogue;
mod control;
mod custom;
mod display;
mod exchanges;
mod products;
mod registers;
mod signature;
mod source_map;
mod stacking;

use std::collections::{HashMap, HashSet};

use pdc_format::{
    ALIGNMENT, ArenaBuffer, Arithmetic, Fault, Input, Launch, Output, Place, Plan, PlanStep,
    Register, Slot, State,
};
use pdc_ir::{Builder, Condition, Dim, Graph, Node, Op, OpClass, Origin, Program, Symbol, Value};
use pdc_passes::memory::{Home, MemoryPlan, RegionPlan, Reuse, Segment};
use pdc_passes::{Processor, is_placed};

use crate::Error;
use crate::schedule::{Port, Scheduled};
pub(crate) use catalogue::{Catalogue, NamedKernel, Weights};
pub(crate) use display::PlanText;
use exchanges::Pending;
use registers::PlanWriter;
pub use source_map::SourceMap;
use stacking::PendingStack;

/// The most source nodes that a launch lists.
const MAX_ORIGINS: usize = 32;

/// All of an artifact but its machine code.
pub(crate) struct Lowered {
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    pub states: Vec<State>,
    pub plan: Plan,
    pub catalogue: Catalogue,
    pub source_map: SourceMap,
}

/// The result has the `weights` that it is given, and after them any others that it needs.
pub(crate) fn lower(
    program: &Program,
    memory: &MemoryPlan,
    processor: Processor,
    weights: Weights,
) -> Result<Lowered, Error> {
    let mut lowering = Lowering { processor, first_partials: memory.slots, ..Lowering::default() };
    lowering.catalogue.weights = weights;
    // Stacking costs a second kernel for each product, and it is decoders that run in batches.
    lowering.is_stacking = matches!(processor, Processor::Cpu(_))
        && program.typed_states().any(|(_, ty)| ty.static_shape().is_none());
    let inputs = lowering.inputs(program);
    let borrowed = (0..inputs.len() as u32).map(Place::Input).collect();
    lowering.region(program.graph(), &memory.main, borrowed)?;
    let (outputs, states) = lowering.results(program, &memory.main);
    let stacking = lowering.stacking();
    let Lowering { writer, catalogue, mut source_map, partials, .. } = lowering;
    source_map.symbols = writer.symbols.clone();
    let plan = Plan { stacking, ..writer.finish(memory.slots + partials) };
    Ok(Lowered { inputs, outputs, states, plan, catalogue, source_map })
}

#[derive(Default)]
struct Lowering {
    processor: Processor,
    writer: PlanWriter,
    catalogue: Catalogue,
    source_map: SourceMap,
    /// The first slot after those of the memory plan. All kernels keep their tasks' partial results
    /// in the slots from there on, since only a schedule knows how many tasks there are.
    first_partials: usize,
    /// How many such slots there are.
    partials: usize,
    /// Whether products by weights get a launch for the rows of several sessions too.
    is_stacking: bool,
    stacks: Vec<PendingStack>,
}

/// A graph that is being lowered.
struct Frame<'a> {
    graph: &'a Graph,
    plan: &'a RegionPlan,
    /// Where its inputs are.
    borrowed: Vec<Place>,
    /// Where each buffer in the arena starts.
    offsets: HashMap<usize, Register>,
    pending: Vec<Pending>,
}

impl Frame<'_> {
    fn is_weight(&self, value: Value) -> bool {
        match self.plan.home(value) {
            Home::Borrowed(input) => matches!(self.borrowed[*input], Place::Weights(_)),
            home => matches!(home, Home::Constant(_)),
        }
    }
}

fn slot_of(plan: &RegionPlan, value: Value) -> Slot {
    match plan.home(value) {
        Home::Slot(slot) => Slot(*slot as u32),
        _ => unreachable!("a value that changes hands is in a slot"),
    }
}

fn describe(origin: &Origin) -> String {
    if origin.is_known() { origin.to_string() } else { String::new() }
}

impl Lowering {
    fn region<'a>(
        &mut self,
        graph: &'a Graph,
        plan: &'a RegionPlan,
        borrowed: Vec<Place>,
    ) -> Result<Frame<'a>, Error> {
        let mut frame =
            Frame { graph, plan, borrowed, offsets: HashMap::new(), pending: Vec::new() };
        for segment in &plan.segments {
            let nodes = &graph.nodes()[segment.nodes.clone()];
            // The checks come first, since the sizes of the buffers may be nonsense without them.
            for node in nodes {
                if let Op::Require(requirement) = &node.op {
                    self.require(requirement.condition, &requirement.message, &node.origin);
                }
            }
            self.reserve(&mut frame, segment);
            for (index, node) in segment.nodes.clone().zip(nodes) {
                self.writer.origin = node.origin.clone();
                self.finish_before(&mut frame, node);
                self.node(&mut frame, index, node)?;
                if self.writer.overflowed {
                    return Err(Error::Overflow { origin: node.origin.to_string() });
                }
            }
        }
        self.finish_where(&mut frame, |_| true);
        Ok(frame)
    }

    fn node(&mut self, frame: &mut Frame, index: usize, node: &Node) -> Result<(), Error> {
        match &node.op {
            Op::Constant(_) | Op::Reshape(_) | Op::Require(_) => Ok(()),
            Op::Fused(body) => {
                self.launch(frame, node, body, frame.plan.reuses.get(&index).copied())
            }
            Op::Custom(custom) => {
                self.call(frame, node, &custom.operator);
                Ok(())
            }
            Op::If { .. } => self.branch(frame, node, &frame.plan.regions[&index]),
            Op::While(body) => self.repeat(frame, node, body, &frame.plan.regions[&index][0]),
            Op::RandomKey => self.random_key(frame, node),
            Op::Collective(collective) => self.start(frame, index, collective),
            Op::Bind(symbols) => {
                let from = self.place(frame, node.operands[0]);
                let to = symbols.iter().map(|&symbol| self.writer.symbol(symbol)).collect();
                self.writer.push(PlanStep::ReadSizes { from, to });
                symbols.iter().for_each(|&symbol| self.require_range(symbol, &node.origin));
                Ok(())
            }
            op => {
                Err(Error::Internal(format!("{} is in no kernel\n  in {}", op.name(), node.origin)))
            }
        }
    }

    fn place(&mut self, frame: &Frame, value: Value) -> Place {
        match frame.plan.home(value) {
            Home::Borrowed(input) => frame.borrowed[*input],
            Home::Constant(tensor) => Place::Weights(self.catalogue.weight(tensor)),
            Home::Arena => Place::Arena(frame.offsets[&frame.plan.buffer_of(value)]),
            _ => Place::Slot(slot_of(frame.plan, value)),
        }
    }

    fn require(
        &mut self,
        Condition { left, relation, right }: Condition,
        message: &str,
        origin: &Origin,
    ) {
        self.writer.origin = origin.clone();
        let mut symbols = Vec::new();
        for side in [left, right] {
            side.for_each_symbol(&mut |symbol| {
                symbols.push((symbol.to_string(), self.writer.symbol(symbol)))
            });
        }
        symbols.sort_by(|(a, _), (b, _)| a.cmp(b));
        symbols.dedup();
        let left = self.writer.dim(left);
        let right = self.writer.dim(right);
        let message = message.into();
        let origin = describe(origin);
        self.writer.push(PlanStep::Require { left, relation, right, message, symbols, origin });
    }

    /// Checks that a symbol that has just been bound is in its range.
    fn require_range(&mut self, symbol: Symbol, origin: &Origin) {
        let (min, max) = symbol.range();
        if min > i64::MIN {
            self.require(
                Condition::at_most(min, symbol),
                &format!("a size is below {min}"),
                origin,
            );
        }
        if max < i64::MAX {
            self.require(
                Condition::at_most(symbol, max),
                &format!("a size is above {max}"),
                origin,
            );
        }
    }

    /// Works out the offsets of a segment's buffers, and makes room for them.
    fn reserve(&mut self, frame: &mut Frame, segment: &Segment) {
        if segment.arena.is_empty() {
            return;
        }
        let zero = self.writer.constant(0);
        let mut ends: HashMap<usize, Register> = HashMap::new();
        let mut buffers = Vec::new();
        for placement in &segment.arena {
            let buffer = &frame.plan.buffers[placement.buffer];
            self.writer.origin = frame.graph.nodes()[buffer.born].origin.clone();
            let offset =
                self.highest(placement.above.iter().map(|below| ends[below])).unwrap_or(zero);
            let padded = self.writer.dim(buffer.bytes.ceil_div(ALIGNMENT) * ALIGNMENT);
            ends.insert(placement.buffer, self.writer.compute(Arithmetic::Add, offset, padded));
            frame.offsets.insert(placement.buffer, offset);
            let [tensors, born, dies] =
                [buffer.tensors, buffer.born, buffer.dies].map(|n| n as u32);
            let bytes = self.writer.dim(buffer.bytes);
            let origin = describe(&self.writer.origin);
            buffers.push(ArenaBuffer { bytes, tensors, born, dies, origin });
        }
        let covered: HashSet<&usize> =
            segment.arena.iter().flat_map(|placement| &placement.above).collect();
        let tops = segment.arena.iter().filter(|placement| !covered.contains(&placement.buffer));
        let bytes = self.highest(tops.map(|placement| ends[&placement.buffer])).unwrap_or(zero);
        self.writer.push(PlanStep::Reserve { bytes, buffers });
    }

    fn highest(&mut self, ends: impl Iterator<Item = Register>) -> Option<Register> {
        let mut seen = HashSet::new();
        ends.filter(|&end| seen.insert(end))
            .reduce(|a, b| self.writer.compute(Arithmetic::Max, a, b))
    }

    /// Computes the results of `node` as `body` says.
    fn launch(
        &mut self,
        frame: &Frame,
        node: &Node,
        body: &Graph,
        reuse: Option<Reuse>,
    ) -> Result<(), Error> {
        let targets = Vec::from_iter(node.results.iter().map(|&result| self.place(frame, result)));
        for (position, (&result, &target)) in node.results.iter().zip(&targets).enumerate() {
            let reuse = reuse.filter(|_| position == 0);
            if let Place::Slot(slot) = target
                && reuse.is_none_or(|reuse| reuse.grows)
            {
                let bytes = self.writer.dim(frame.graph.ty(result).bytes());
                self.writer.push(PlanStep::Allocate { slot, bytes, keep: reuse.is_some() });
            }
        }

        let inputs = body.inputs().iter().zip(&node.operands);
        let weights = inputs.filter(|&(_, &operand)| frame.is_weight(operand));
        let weights = Vec::from_iter(weights.map(|(&input, _)| input));
        let launches = self.catalogue.launches(body, &weights, self.processor)?;
        self.writer.enter(launches.iter().map(|(_, launch)| launch));
        let partial_bytes = launches.iter().flat_map(|(_, launch)| &launch.partial_bytes);
        for (total, &bytes) in partial_bytes.enumerate() {
            let slot = self.partials_slot(total);
            let bytes = self.writer.dim(bytes);
            self.writer.push(PlanStep::Allocate { slot, bytes, keep: false });
        }
        for (kernel, launch) in launches.iter() {
            let buffers: Vec<Place> = (launch.ports.iter())
                .map(|port| match *port {
                    Port::Operand(position) => self.place(frame, node.operands[position]),
                    Port::Result(position) => targets[position],
                    Port::Partials(total) => Place::Slot(self.partials_slot(total)),
                })
                .collect();
            if launch.cost.tasks == Dim::ZERO || (launch.is_skipped_in_place && reuse.is_some()) {
                continue;
            }
            let faults = launch.faults.iter().map(|&(kind, value)| Fault {
                kind,
                origin: describe(&body.producer(value).unwrap_or(node).origin),
            });
            let computed = computed_by(launch, body);
            let anchor = computed.iter().find(|inner| is_placed(&inner.op));
            let namer = launch.part.and(anchor.or(computed.last()));
            let step = Launch {
                buffers,
                origins: origins(namer.unwrap_or(&node), &computed),
                faults: faults.collect(),
                ..self.writer.launch(*kernel, launch)
            };
            if self.is_stacking && launches.len() == 1 {
                self.stack(frame, node, body, &weights)?;
            }
            let writer = &mut self.writer;
            let step = writer.push(PlanStep::Launch(step));
            writer.note_reads(step, launch);
            writer.note_product(products::describe(body, &computed, launch, step, self.processor));
            // After a failed run, the runtime tells by this which states are still whole.
            if let (Place::Slot(slot), Some(Reuse { grows: false, .. })) = (targets[0], reuse) {
                writer.note_overwrite(step, slot);
            }
            self.source_map.add_launch(node, step, *kernel);
        }
        Ok(())
    }

    fn partials_slot(&mut self, total: usize) -> Slot {
        self.partials = self.partials.max(total + 1);
        Slot((self.first_partials + total) as u32)
    }

    /// The runtime draws the key into a register, and a kernel stores that like any dim.
    fn random_key(&mut self, frame: &Frame, node: &Node) -> Result<(), Error> {
        let key = Symbol::ranged("random key", i64::MIN, i64::MAX);
        let to = self.writer.symbol(key);
        self.writer.push(PlanStep::RandomKey { to });
        let mut body = Builder::trusting();
        let value = body
            .dim(pdc_ir::DType::I64, key.into())
            .map_err(|error| Error::Internal(error.to_string()))?;
        self.launch(frame, node, &body.finish_graph(&[value]), None)
    }
}

/// The nodes of a region that one of its launches computes.
fn computed_by<'a>(launch: &Scheduled, body: &'a Graph) -> Vec<&'a Node> {
    let Some(part) = launch.part else { return body.nodes().iter().collect() };
    let is_needed = body.ancestors(part);
    let is_computed =
        |node: &&Node| is_needed[node.results[0].index()] || node.results == body.outputs();
    body.nodes().iter().filter(is_computed).collect()
}

/// The source nodes of what a launch computes, after that of the `node` that names it.
fn origins(node: &Node, computed: &[&Node]) -> Vec<String> {
    let computing = (computed.iter().copied())
        .filter(|inner| !matches!(inner.op.class(), OpClass::Source | OpClass::View));
    let mut seen = HashSet::new();
    let all = [node].into_iter().chain(computing).map(|node| &node.origin);
    all.filter(|&origin| origin.is_known() && seen.insert(origin))
        .take(MAX_ORIGINS)
        .map(describe)
        .collect()
}
