//! The memory plan: which buffer each value is in, and where that buffer lives.
//!
//! A region's nodes fall into *segments*, cut wherever a size becomes known or control branches.
//! A buffer that is born and dies within one segment goes in the arena. Any other gets a *slot*,
//! which grows on its own and can change hands without a copy.

mod arena;
mod display;
mod in_place;

use std::collections::HashMap;
use std::ops::Range;

use pdc_ir::{Dim, Graph, Node, Op, Program, Tensor, Value};

pub use arena::Placement;
pub use in_place::Reuse;

/// Where a buffer lives.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Home {
    /// It is the region's input with this index, which others own.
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
    /// Its size when it is born.
    pub bytes: Dim,
    /// The node that first writes it, or 0 for an input.
    pub born: usize,
    /// The last node that needs it. For an output that is the number of nodes.
    pub dies: usize,
    /// How many tensors take turns in it.
    pub tensors: usize,
}

/// Consecutive nodes, all of whose sizes are known before the first runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Segment {
    /// The indices of its nodes.
    pub nodes: Range<usize>,
    /// The buffers in the arena, each after those that it rests on.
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
    /// For each node that writes over an operand, how.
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
    reuse: bool,
    slots: usize,
}

impl Planner {
    fn region(&mut self, graph: &Graph, inputs: Vec<Home>) -> RegionPlan {
        let mut plan = self.buffers(graph, inputs);
        let cuts = segments(graph);
        let segment_of = |node: usize| cuts.partition_point(|nodes| nodes.end <= node);

        let mut tenants = vec![Vec::new(); cuts.len()];
        let mut outliving = Vec::new();
        for (index, buffer) in
            plan.buffers.iter().enumerate().filter(|(_, b)| b.home == Home::Arena)
        {
            let stays = segment_of(buffer.born) == segment_of(buffer.dies)
                && !branches(&graph.nodes()[buffer.born]);
            if stays { &mut tenants[segment_of(buffer.born)] } else { &mut outliving }.push(index);
        }
        self.assign_slots(&mut plan.buffers, &outliving, graph.nodes().len());
        for (nodes, tenants) in cuts.iter().cloned().zip(tenants) {
            let arena = arena::place(&plan.buffers, tenants, &nodes, self.reuse);
            plan.segments.push(Segment { nodes, arena });
        }

        for (index, node) in graph.nodes().iter().enumerate().filter(|(_, node)| branches(node)) {
            let carried = if matches!(node.op, Op::While(_)) { &node.results[..] } else { &[] };
            let regions = node.op.regions().into_iter().map(|region| {
                let owned = carried.iter().map(|&result| plan.home(result).clone());
                let borrowed = (carried.len()..region.inputs().len()).map(Home::Borrowed);
                self.region(region, owned.chain(borrowed).collect())
            });
            let regions = regions.collect();
            plan.regions.insert(index, regions);
        }
        plan
    }

    /// Gives each value a buffer, with the arena as its home for now if the region makes it.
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
                    (Op::While(_), _) => plan.hand_over(node.operands[1 + position], result, dies),
                    (_, Some(reuse)) => plan.hand_over(node.operands[reuse.operand], result, dies),
                    (_, None) => plan.add_buffer(graph, result, Home::Arena, index, dies),
                }
            }
            plan.reuses.extend(reuse.map(|reuse| (index, reuse)));
        }
        plan
    }

    /// Gives slots to buffers, which are in order of birth. A slot serves again once its buffer is
    /// dead, but not for an output: that would carry off memory that the next run needs.
    fn assign_slots(&mut self, buffers: &mut [Buffer], needing: &[usize], end: usize) {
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

/// A `Bind` ends a segment, and control flow is a segment of its own.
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
