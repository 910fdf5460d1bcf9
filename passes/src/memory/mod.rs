//! The memory plan: which buffer holds each value, and where that buffer lives.
//!
//! Sizes may be symbolic, so the plan has no addresses. It is made once, and holds at every size.
//! Each region (the main graph, a branch, or a loop's body) is planned in four steps:
//!
//! 1. **Give each value a buffer**, which is live from the node that writes it to its last reader.
//!    A reshape shares its operand's buffer, and so does a kernel that can run in place.
//! 2. **Cut the nodes into segments**, wherever a size becomes known or control branches. A run
//!    lays out the *arena*, one block of memory for temporaries, afresh at the start of each
//!    segment.
//! 3. **Give a slot to each buffer that outlives its segment.** A *slot* is a separate allocation.
//!    It can grow, and it is handed to a loop or out of a branch by a swap, with no copy. States
//!    and outputs are in slots too, and a branch that is the last to read a state takes its slot.
//! 4. **Pack the other buffers into the arena**, where those that are never live together may
//!    overlap.
//!
//! Here is the plan of a chain of five kernels, of which the fourth runs in place:
//!
//! ```text
//! segment
//!   b1: 16*n bytes, live 0..=1
//!   b3: 16*n bytes, live 2..=4
//!   b2: 16*n bytes, live 1..=2, above b1, b3
//!   0: fused(input0) -> b1
//!   1: fused(b1) -> b2
//!   2: fused(b2) -> b3
//!   3: fused(b3) -> b3, in place
//!   4: fused(b3) -> slot0
//! yield slot0
//! ```
//!
//! `b1` and `b3` both start at offset 0, and `b2` starts where the larger of them ends.

mod arena;
mod display;
mod in_place;

use std::collections::HashMap;
use std::ops::Range;

use pdc_ir::{Dim, Graph, Node, Op, Program, Tensor, Value};

pub use arena::Placement;
pub use in_place::{Reuse, may_append};

/// Where a buffer lives.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Home {
    /// It is the region's input with this index, which the caller or an outer region owns.
    Borrowed(usize),
    /// It is among the weights.
    Constant(Tensor),
    /// It is in the arena, during one segment.
    Arena,
    /// It is in the slot with this number.
    Slot(usize),
}

/// Memory that holds one value, or several in turn.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Buffer {
    /// Where it lives.
    pub home: Home,
    /// Its size when it is first written. A buffer in a slot may grow later.
    pub bytes: Dim,
    /// The node that first writes it, or 0 for an input.
    pub born: usize,
    /// The last node that needs it. For an output that is the number of nodes.
    pub dies: usize,
    /// How many tensors it holds, one after another.
    pub tensors: usize,
}

/// Consecutive nodes, all of whose sizes are known before the first runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Segment {
    /// The indices of its nodes.
    pub nodes: Range<usize>,
    /// The buffers in the arena, each listed after those that lie below it.
    pub arena: Vec<Placement>,
}

/// The plan of one graph.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RegionPlan {
    /// Its buffers.
    pub buffers: Vec<Buffer>,
    /// Its segments, in order.
    pub segments: Vec<Segment>,
    /// For each node that runs in place, by its index, the operand that it overwrites.
    pub reuses: HashMap<usize, Reuse>,
    /// For each control-flow node, the plans of its regions.
    pub regions: HashMap<usize, Vec<RegionPlan>>,
    /// For each value, an index into `buffers`.
    buffer_of: Vec<usize>,
}

/// The plan of a program that has been through all the passes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MemoryPlan {
    /// The plan of its graph. Its states start in the first slots.
    pub main: RegionPlan,
    /// How many slots it uses.
    pub slots: usize,
    program: Program,
}

impl MemoryPlan {
    /// Plans a program. Without `reuse`, no two tensors share memory.
    pub fn new(program: &Program, reuse: bool) -> MemoryPlan {
        let states = program.states().len();
        let inputs = (0..program.inputs().len()).map(Home::Borrowed);
        let mut planner = Planner { reuse, slots: states };
        let main =
            planner.region(program.graph(), inputs.chain((0..states).map(Home::Slot)).collect());
        MemoryPlan { main, slots: planner.slots, program: program.clone() }
    }
}

impl RegionPlan {
    /// The index of the buffer that holds a value.
    pub fn buffer_of(&self, value: Value) -> usize {
        self.buffer_of[value.index()]
    }

    /// Where a value lives.
    pub fn home(&self, value: Value) -> &Home {
        &self.buffers[self.buffer_of(value)].home
    }

    fn add_buffer(&mut self, graph: &Graph, value: Value, home: Home, born: usize, dies: usize) {
        self.buffer_of[value.index()] = self.buffers.len();
        self.buffers.push(Buffer { home, bytes: graph.ty(value).bytes(), born, dies, tensors: 1 });
    }

    /// Lets `value`, which is needed until `dies`, take over the buffer of `operand`.
    fn hand_over(&mut self, operand: Value, value: Value, dies: usize) {
        let buffer = self.buffer_of(operand);
        self.buffer_of[value.index()] = buffer;
        self.buffers[buffer].dies = dies;
        self.buffers[buffer].tensors += 1;
    }
}

struct Planner {
    /// Whether tensors may share memory.
    reuse: bool,
    /// How many slots have been given out. All regions draw on the same numbers.
    slots: usize,
}

impl Planner {
    /// Plans a graph whose inputs have the given homes, and then the regions of its control flow.
    fn region(&mut self, graph: &Graph, inputs: Vec<Home>) -> RegionPlan {
        let mut plan = self.buffers(graph, inputs);
        let cuts = segments(graph);
        let segment_of = |node: usize| cuts.partition_point(|nodes| nodes.end <= node);

        let mut in_arena = vec![Vec::new(); cuts.len()];
        let mut outliving = Vec::new();
        for (index, buffer) in
            plan.buffers.iter().enumerate().filter(|(_, b)| b.home == Home::Arena)
        {
            // An output dies after the last segment, so it never stays. Nor does a result of
            // control flow, which arrives by a swap of slots.
            let stays = segment_of(buffer.born) == segment_of(buffer.dies)
                && !branches(&graph.nodes()[buffer.born]);
            if stays { &mut in_arena[segment_of(buffer.born)] } else { &mut outliving }.push(index);
        }
        self.assign_slots(&mut plan.buffers, &outliving, graph.nodes().len());
        for (nodes, members) in cuts.iter().cloned().zip(in_arena) {
            let arena = arena::place(&plan.buffers, members, &nodes, self.reuse);
            plan.segments.push(Segment { nodes, arena });
        }

        for (index, node) in graph.nodes().iter().enumerate().filter(|(_, node)| branches(node)) {
            let homes = self.homes_inside(graph, &plan, node, index);
            let regions = node.op.regions().into_iter();
            let regions = regions.map(|region| self.region(region, homes.clone())).collect();
            plan.regions.insert(index, regions);
        }
        plan
    }

    /// Where the regions of the control flow at `index` find their inputs.
    ///
    /// A loop's body owns the carried values, in the slots of the loop's results. A branch owns each
    /// state or carried value that nothing else needs, and so can update it in place. All other
    /// inputs are borrowed.
    fn homes_inside(
        &self,
        graph: &Graph,
        plan: &RegionPlan,
        node: &Node,
        index: usize,
    ) -> Vec<Home> {
        let is_given_up = |operand: Value| {
            let held = plan.buffer_of(operand);
            let readers = || node.operands.iter().filter(|&&other| plan.buffer_of(other) == held);
            // The buffers of the inputs come first.
            held < graph.inputs().len()
                && matches!(plan.home(operand), Home::Slot(_))
                && plan.buffers[held].dies == index
                && readers().count() == 1
        };
        let home = |(position, &operand): (usize, &Value)| match node.op {
            Op::While(_) if position < node.results.len() => plan.home(operand).clone(),
            Op::If { .. } if self.reuse && is_given_up(operand) => plan.home(operand).clone(),
            _ => Home::Borrowed(position),
        };
        node.operands[1..].iter().enumerate().map(home).collect()
    }

    /// Gives each value a buffer. Those that the region itself writes start out in the arena, and
    /// [`Self::region`] moves some of them to slots.
    fn buffers(&self, graph: &Graph, inputs: Vec<Home>) -> RegionPlan {
        let last_use = last_uses(graph);
        let mut plan =
            RegionPlan { buffer_of: vec![0; graph.value_count()], ..RegionPlan::default() };
        for (&input, home) in graph.inputs().iter().zip(inputs) {
            plan.add_buffer(graph, input, home, 0, last_use[input.index()]);
        }
        for (index, node) in graph.nodes().iter().enumerate() {
            let reuse = self.reuse.then(|| in_place::choose(&plan, node, index)).flatten();
            for (position, &result) in node.results.iter().enumerate() {
                let dies = last_use[result.index()].max(index);
                match (&node.op, reuse) {
                    (Op::Reshape(_), _) => {
                        plan.buffer_of[result.index()] = plan.buffer_of(node.operands[0])
                    }
                    (Op::Constant(tensor), _) => {
                        plan.add_buffer(graph, result, Home::Constant(tensor.clone()), index, dies);
                    }
                    // A result takes over its initial value's buffer. Operand 0 is the condition.
                    (Op::While(_), _) => plan.hand_over(node.operands[1 + position], result, dies),
                    (_, Some(reuse)) if position == 0 => {
                        plan.hand_over(node.operands[reuse.operand], result, dies);
                    }
                    _ => plan.add_buffer(graph, result, Home::Arena, index, dies),
                }
            }
            plan.reuses.extend(reuse.map(|reuse| (index, reuse)));
        }
        plan
    }

    /// Gives slots to the buffers in `needing`, which are in the order in which they are first
    /// written. A slot is reused once its buffer is dead. An output, which lives until `end`,
    /// always gets a new one: its memory is given away, and the next run would have to allocate it
    /// again.
    fn assign_slots(&mut self, buffers: &mut [Buffer], needing: &[usize], end: usize) {
        // Each slot with the last node that needs it, so the first entry is the first to be free.
        let mut in_use = std::collections::BTreeSet::new();
        for &index in needing {
            let buffer = &mut buffers[index];
            let can_share = self.reuse && buffer.dies < end;
            let is_free = in_use.first().is_some_and(|&(dies, _)| dies < buffer.born);
            let slot = match (can_share && is_free).then(|| in_use.pop_first()).flatten() {
                Some((_, slot)) => slot,
                None => {
                    self.slots += 1;
                    self.slots - 1
                }
            };
            in_use.insert((buffer.dies, slot));
            buffer.home = Home::Slot(slot);
        }
    }
}

fn branches(node: &Node) -> bool {
    matches!(node.op, Op::If { .. } | Op::While(_))
}

/// For each value, the last node that reads it or a reshape of it.
fn last_uses(graph: &Graph) -> Vec<usize> {
    let mut last_use = vec![0; graph.value_count()];
    graph.outputs().iter().for_each(|output| last_use[output.index()] = graph.nodes().len());
    for (index, node) in graph.nodes().iter().enumerate().rev() {
        let until = match node.op {
            Op::Reshape(_) => last_use[node.results[0].index()],
            _ => index,
        };
        for operand in &node.operands {
            last_use[operand.index()] = last_use[operand.index()].max(until);
        }
    }
    last_use
}

/// Cuts a graph's nodes into segments. A `Bind` ends one, because later buffers may have sizes that
/// are unknown until it has run. Control flow is a segment of its own, because its regions lay out
/// the same arena for themselves.
fn segments(graph: &Graph) -> Vec<Range<usize>> {
    let mut cuts = vec![0];
    for (index, node) in graph.nodes().iter().enumerate() {
        match node.op {
            Op::Bind(_) => cuts.push(index + 1),
            _ if branches(node) => cuts.extend([index, index + 1]),
            _ => {}
        }
    }
    cuts.push(graph.nodes().len());
    cuts.dedup();
    cuts.windows(2).map(|pair| pair[0]..pair[1]).collect()
}
