//! Which values reach memory, and which are computed inside the kernel that reads them.
//!
//! One sweep from the outputs back works out how each value is read. A value is inlined if one
//! kernel reads it along one path, and that kernel's loops can produce it without repeating work.
//! Views and sources cost nothing, so every reader gets its own copy.

use std::collections::HashMap;

use pdc_ir::{Dim, Graph, Node, Op, OpClass, Value};

use super::Boundary;
use super::overwrites::Overwrites;
use crate::Processor;

/// The most computing ops in a kernel, which bounds the time to compile one.
pub(super) const MAX_KERNEL_OPS: usize = 96;

/// The longest chain of views that is copied into its readers.
pub(super) const MAX_VIEW_CHAIN: usize = 8;

/// What becomes of a node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// It runs only inside the kernels that read it, if any do.
    Inlined,
    /// It ends a kernel.
    Kernel,
    /// The plan deals with it: a constant, a reshape of a buffer, an effect or control flow.
    Host,
}

/// How the elements that a kernel reads of a value relate to the one that it is producing.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Reach {
    /// The one at the same index, or its whole row on behalf of a row reduction.
    Same,
    /// The one at the same row-major position.
    Reshaped,
    /// The one that sums up its row.
    Row,
    /// Others, but no element twice.
    Once,
    /// A key or a value, as a CPU's attention reads them: once for hundreds of queries.
    Streamed,
    /// Others, perhaps many times over.
    Repeated,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Access {
    /// The output of the kernel.
    kernel: Value,
    reach: Reach,
    /// Equal for equal chains of views. It is 0 for `Same` and `Row`.
    path: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Demand {
    Unread,
    One(Access),
    Several,
    Memory,
}

/// What shapes a kernel's loops. There is room for one.
#[derive(PartialEq)]
enum Anchor<'a> {
    /// Any number of reductions along these axes of the output's own shape.
    Rows(&'a [usize]),
    /// A contraction, one reduction, or an op with a schedule of its own.
    Single,
}

/// The reduction that a value is an elementwise function of: its axes, and its operand's shape.
type RowSummary<'a> = (&'a [usize], &'a [Dim]);

pub(super) struct Grouping {
    roles: Vec<Role>,
    inlined: Vec<bool>,
}

struct Sweep<'a> {
    graph: &'a Graph,
    processor: Processor,
    overwrites: Overwrites<'a>,
    demands: Vec<Demand>,
    summaries: Vec<Option<RowSummary<'a>>>,
    anchors: HashMap<Value, Anchor<'a>>,
    sizes: HashMap<Value, usize>,
    view_paths: HashMap<(Reach, usize, &'a Op), usize>,
    paths: usize,
}

/// Whether an op takes this operand as a buffer, rather than element by element.
pub(super) fn reads_memory(op: &Op, operand: usize) -> bool {
    match op {
        _ if op.is_packed() => true,
        // It is updated in place.
        Op::Scatter { .. } => operand == 0,
        _ => matches!(op.class(), OpClass::Effect | OpClass::Nested),
    }
}

/// Whether each element is a matter of index arithmetic.
fn is_free_source(op: &Op) -> bool {
    match op {
        Op::Constant(tensor) => tensor.count() == 1,
        _ => op.class() == OpClass::Source,
    }
}

impl Grouping {
    /// Without `merge`, every value that is read reaches memory. `declined` hears of each node that
    /// ends a kernel though nothing needs its result in memory.
    pub(super) fn of(
        graph: &Graph,
        states: usize,
        processor: Processor,
        merge: bool,
        mut declined: impl FnMut(&Node, Boundary),
    ) -> Grouping {
        let mut sweep = Sweep::new(graph, states, processor);
        let mut roles = vec![Role::Host; graph.value_count()];
        let mut inlined = vec![false; graph.value_count()];
        for node in graph.nodes().iter().rev() {
            let role = sweep.decide(node, &mut declined);
            for (position, &operand) in node.operands.iter().enumerate() {
                let is_dead = role == Role::Inlined && sweep.demand(node) == Demand::Unread;
                if !is_dead && (!merge || role == Role::Host || reads_memory(&node.op, position)) {
                    sweep.demands[operand.index()] = Demand::Memory;
                }
            }
            for result in &node.results {
                roles[result.index()] = role;
                inlined[result.index()] =
                    merge && (role == Role::Inlined || is_free_source(&node.op));
            }
        }
        Grouping { roles, inlined }
    }

    pub(super) fn role(&self, node: &Node) -> Role {
        node.results.first().map_or(Role::Host, |result| self.roles[result.index()])
    }

    /// Whether the kernels that read a value element by element compute it themselves.
    pub(super) fn is_inlined(&self, value: Value) -> bool {
        self.inlined[value.index()]
    }
}

impl<'a> Sweep<'a> {
    fn new(graph: &'a Graph, states: usize, processor: Processor) -> Sweep<'a> {
        let mut demands = vec![Demand::Unread; graph.value_count()];
        let mut summaries = vec![None; graph.value_count()];
        let mut chains = vec![0; graph.value_count()];
        for node in graph.nodes() {
            match (&node.op, node.op.class()) {
                (Op::Reduce { axes, .. }, _) => {
                    summaries[node.results[0].index()] =
                        Some((&axes[..], graph.shape(node.operands[0])));
                }
                (_, OpClass::Elementwise) => {
                    let inherited =
                        node.operands.iter().find_map(|operand| summaries[operand.index()]);
                    summaries[node.results[0].index()] = inherited;
                }
                (_, OpClass::View) => {
                    let operand = node.operands[0].index();
                    if chains[operand] == MAX_VIEW_CHAIN {
                        demands[operand] = Demand::Memory;
                    }
                    chains[node.results[0].index()] = chains[operand] % MAX_VIEW_CHAIN + 1;
                }
                _ => {}
            }
        }
        graph.outputs().iter().for_each(|output| demands[output.index()] = Demand::Memory);
        let (anchors, sizes, view_paths) = Default::default();
        let overwrites = Overwrites::of(graph, states);
        Sweep {
            graph,
            processor,
            overwrites,
            demands,
            summaries,
            anchors,
            sizes,
            view_paths,
            paths: 0,
        }
    }

    fn demand(&self, node: &Node) -> Demand {
        self.demands[node.results[0].index()]
    }

    /// Gives a node its role, now that all its readers have theirs, and records what it reads.
    fn decide(&mut self, node: &'a Node, declined: &mut impl FnMut(&Node, Boundary)) -> Role {
        let class = node.op.class();
        if matches!(class, OpClass::Effect | OpClass::Nested) {
            return Role::Host;
        }
        match (self.demand(node), &node.op) {
            (Demand::Unread, _) => return Role::Inlined,
            (Demand::One(_) | Demand::Several, op) if is_free_source(op) => return Role::Inlined,
            (_, Op::Constant(_)) | (Demand::Memory, Op::Reshape(_)) => return Role::Host,
            (Demand::Several, _) if class == OpClass::View => {
                self.add_demand(node.operands[0], Demand::Several);
                return Role::Inlined;
            }
            (Demand::One(access), _) => match self.obstacle(node, access) {
                Some(boundary) => declined(node, boundary),
                None => {
                    self.read_operands(node, access);
                    return Role::Inlined;
                }
            },
            (Demand::Several, _) => declined(node, Boundary::SeveralReads),
            (Demand::Memory, _) => {}
        }
        self.read_operands(node, Access { kernel: node.results[0], reach: Reach::Same, path: 0 });
        Role::Kernel
    }

    /// Why a kernel cannot compute a node that it alone reads, or would lose by it.
    fn obstacle(&self, node: &Node, Access { kernel, reach, .. }: Access) -> Option<Boundary> {
        if node.op.class() == OpClass::View {
            return None;
        }
        if self.sizes.get(&kernel).is_some_and(|&size| size >= MAX_KERNEL_OPS) {
            return Some(Boundary::ReaderIsFull);
        }
        if self.overwrites.must_precede(node, kernel) {
            return Some(Boundary::OperandOverwritten);
        }
        let anchor = self.anchors.get(&kernel);
        let to_anchoring = match reach {
            Reach::Repeated | Reach::Streamed => Some(Boundary::Recomputation),
            _ if anchor.is_some() => Some(Boundary::LoopsTaken),
            Reach::Same | Reach::Reshaped => None,
            Reach::Row | Reach::Once => Some(Boundary::OtherOrder),
        };
        match &node.op {
            Op::Reduce { axes, .. } if reach == Reach::Row => {
                let has_same_rows = anchor == Some(&Anchor::Rows(axes))
                    && self.graph.shape(node.operands[0]) == self.graph.shape(kernel);
                (!has_same_rows).then_some(Boundary::OtherRows)
            }
            Op::Reduce { .. } | Op::SegmentReduce(_) | Op::MatMul | Op::Conv(_) => to_anchoring,
            op if op.is_packed() => to_anchoring,
            // Picking an element again costs less than a copy of a whole cache.
            Op::Gather { .. } | Op::Select if reach == Reach::Streamed => None,
            op if matches!(op, Op::Gather { .. }) || op.class() == OpClass::Elementwise => {
                let repeats = matches!(reach, Reach::Repeated | Reach::Streamed)
                    && self.graph.ty(node.results[0]).count() != Dim::ONE;
                repeats.then_some(Boundary::Recomputation)
            }
            op => Some(Boundary::EndsKernel(op.name())),
        }
    }

    fn read_operands(&mut self, node: &'a Node, access: Access) {
        let Access { kernel, reach, .. } = access;
        let class = node.op.class();
        *self.sizes.entry(kernel).or_default() += usize::from(class != OpClass::View);
        let is_row_reduction = reach == Reach::Row && matches!(node.op, Op::Reduce { .. });
        let shapes_loops = !matches!(class, OpClass::Source | OpClass::Elementwise | OpClass::View)
            && !matches!(node.op, Op::Gather { .. });
        if shapes_loops && !is_row_reduction {
            self.anchors.insert(kernel, Anchor::Single);
        }

        for (position, &operand) in node.operands.iter().enumerate() {
            let inner = match &node.op {
                _ if class == OpClass::Elementwise => access,
                _ if is_row_reduction => Access { reach: Reach::Same, ..access },
                Op::Broadcast(_) if reach == Reach::Same && self.claim_rows(node, kernel) => {
                    Access { reach: Reach::Row, ..access }
                }
                op => {
                    let reach = reach_through(op, position, reach, self.processor);
                    Access { kernel, reach, path: self.extend_path(access, op) }
                }
            };
            self.add_demand(operand, Demand::One(inner));
        }
    }

    /// Makes the kernel one of rows, if this broadcast spreads a reduction back over its rows.
    fn claim_rows(&mut self, broadcast: &Node, kernel: Value) -> bool {
        let Some((axes, shape)) = self.summaries[broadcast.operands[0].index()] else {
            return false;
        };
        shape == self.graph.shape(kernel)
            && self.processor.sweeps_rows(shape, axes)
            && *self.anchors.entry(kernel).or_insert(Anchor::Rows(axes)) == Anchor::Rows(axes)
    }

    fn extend_path(&mut self, from: Access, op: &'a Op) -> usize {
        self.paths += 1;
        if op.class() == OpClass::View {
            *self.view_paths.entry((from.reach, from.path, op)).or_insert(self.paths)
        } else {
            self.paths
        }
    }

    fn add_demand(&mut self, value: Value, added: Demand) {
        let demand = &mut self.demands[value.index()];
        *demand = match *demand {
            Demand::Unread => added,
            Demand::Memory => Demand::Memory,
            same if same == added => same,
            _ => Demand::Several,
        };
    }
}

/// How a kernel reaches an operand of an op whose result it reaches by `reach`.
fn reach_through(op: &Op, operand: usize, reach: Reach, processor: Processor) -> Reach {
    let is_on_cpu = matches!(processor, Processor::Cpu { .. });
    match (op, reach) {
        (_, Reach::Repeated | Reach::Streamed | Reach::Row) => Reach::Repeated,
        (Op::Attention { .. }, _) if is_on_cpu && matches!(operand, 1 | 2) => Reach::Streamed,
        (Op::Reshape(_), Reach::Same | Reach::Reshaped) => Reach::Reshaped,
        (Op::Broadcast(_) | Op::Unfold { .. } | Op::Gather { .. } | Op::Attention { .. }, _) => {
            Reach::Repeated
        }
        (Op::MatMul | Op::Conv(_) | Op::SegmentAttention { .. }, _) => Reach::Repeated,
        (Op::Pad(_) | Op::Scatter { .. } | Op::SegmentReduce(_), _) if operand == 1 => {
            Reach::Repeated
        }
        _ => Reach::Once,
    }
}
