//! Decides which values are stored in memory, and which are *inlined*: computed inside the kernel
//! that reads them.
//!
//! One sweep visits the nodes from last to first, so all the readers of a value have their kernels
//! by the time that it is reached. What they ask of it is its [`Demand`]:
//!
//! ```text
//! for node in reverse order:
//!     if it is an effect or control flow, or a constant or reshape that needs a buffer:
//!         leave it to the plan
//!     else if its result must be in memory:                      start a kernel
//!     else if it is a view, a free source, or cheap on a GPU:    copy it into each reader
//!     else if one kernel reads it in one way, with no obstacle:  add it to that kernel
//!     else:                                                      start a kernel
//!     record on each operand which kernel reads it, and how
//! ```
//!
//! The obstacles are listed in [`Boundary`], and two of them decide most cases.
//!
//! - **No work is repeated.** In `matmul(exp(x), w)` the product reads each element of `exp(x)`
//!   once for each column, so `exp(x)` is stored. [`ReadPattern`] tracks that.
//! - **A kernel has one loop nest**, which its [`Anchor`] dictates. In `tanh(matmul(x, w) + b)` the
//!   product is the anchor, and the rest is its epilogue. A second product needs another kernel.
//!
//! Reductions over the same rows can share a kernel. In `x - broadcast(max(x))`, as in a softmax,
//! the kernel takes a row at a time, reduces it, and then reads it again to compute that row's
//! results.

use std::collections::HashMap;

use pdc_ir::{Dim, Graph, Node, Op, OpClass, ReduceOp, Value};

use super::boundary::{Boundary, MAX_KERNEL_OPS, MAX_VIEW_CHAIN};
use super::gpu::{self, GpuHints};
use super::overwrites::Overwrites;
use super::transposes;
use crate::processor::{FusionClass, Processor};

/// A kernel picks among dims by testing each in turn, so a longer list of them is stored.
const MAX_FREE_DIMS: usize = 8;

/// What becomes of a node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// It runs only inside the kernels that read it, if any do.
    Inlined,
    /// It is the last op of a kernel, and its result is stored.
    Kernel,
    /// It stays outside all kernels: a constant, a reshape of a buffer, an effect or control flow.
    Host,
}

/// Which elements of a value a kernel reads to produce one element of its output.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ReadPattern {
    /// The element at the same index, or its whole row if the reader is a row reduction.
    Same,
    /// The element at the same row-major position, in another shape.
    Reshaped,
    /// The one element that stands for the output's row, such as the row's maximum.
    Row,
    /// Other elements, as through a transpose or a slice, but none twice in the whole kernel.
    Once,
    /// The keys or values of attention on a CPU, which are read again only for each block of
    /// queries.
    Streamed,
    /// Any elements, perhaps many times each, as through a broadcast or by a product.
    Repeated,
}

/// One way in which one kernel reads a value. Equal accesses read the same elements at the same
/// point of the kernel, so they can share one computation of the value.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Access {
    /// The kernel, named by its output.
    kernel: Value,
    pattern: ReadPattern,
    /// Identifies the mapping from the output's indices to the value's: equal chains of views get
    /// equal numbers. It is 0 for `Same` and `Row`.
    path: usize,
}

/// What the readers seen so far ask of a value. A further reader can only move it down this list.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Demand {
    /// Nothing reads it.
    Unread,
    /// Every read is this same access.
    One(Access),
    /// Several kernels read it, or one does in several ways. Inlining would compute it for each.
    Several,
    /// It must be in a buffer, as an output must.
    Memory,
}

/// What dictates a kernel's loop nest. A kernel has at most one anchor, and one without any is a
/// plain loop over its output.
#[derive(PartialEq)]
enum Anchor<'a> {
    /// Any number of reductions along these axes of the output's own shape.
    Rows(&'a [usize]),
    /// The rounding of a value of this shape, a row at a time, after any number of sums of that row.
    Rounding(&'a [Dim]),
    /// A product or convolution, one reduction, or an op with a schedule of its own.
    Single,
}

/// The reduction that a value is an elementwise function of: its axes, and its operand's shape.
type RowSummary<'a> = (&'a [usize], &'a [Dim]);

/// The decisions for one graph.
pub(super) struct Grouping {
    /// For each value, the role of the node that produces it.
    roles: Vec<Role>,
    /// For each value, whether kernels compute it. A free source is inlined even if it is also
    /// stored.
    inlined: Vec<bool>,
}

/// The state of the sweep. Vectors are indexed by value, and a kernel is named by its output.
struct Sweep<'a> {
    graph: &'a Graph,
    processor: Processor,
    overwrites: Overwrites<'a>,
    demands: Vec<Demand>,
    /// For each value, the reduction that it is computed from by elementwise ops, if any.
    summaries: Vec<Option<RowSummary<'a>>>,
    hints: Vec<GpuHints>,
    /// For each value, whether it is best stored on account of a transpose.
    is_turned: Vec<bool>,
    anchors: HashMap<Value, Anchor<'a>>,
    /// For each kernel, how many ops it has so far, not counting views and inlined sources.
    op_counts: HashMap<Value, usize>,
    /// The path that results from following a view, by the pattern and path of the view's result.
    view_paths: HashMap<(ReadPattern, usize, &'a Op), usize>,
    /// The last path number that was drawn.
    paths: usize,
}

/// Whether an op takes this operand as a buffer, rather than element by element.
pub(super) fn reads_memory(op: &Op, operand: usize) -> bool {
    match op {
        _ if op.is_packed() => true,
        Op::Forest(_) => true,
        // It is updated in place.
        Op::Scatter { .. } => operand == 0,
        _ => matches!(op.class(), OpClass::Effect | OpClass::Nested),
    }
}

/// Whether a kernel can compute each element from its index, with no load.
fn is_free_source(op: &Op) -> bool {
    match op {
        Op::Constant(tensor) => tensor.count() == 1,
        Op::Dims { dims, .. } => dims.len() <= MAX_FREE_DIMS,
        _ => op.class() == OpClass::Source,
    }
}

impl Grouping {
    /// Sweeps a graph. Without `merge`, every value that is read is stored. `declined` is called,
    /// with the reason, for each node that ends a kernel though nothing needs its result in memory.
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

    /// Whether a region with several outputs would be one kernel if it had only its first, and that
    /// kernel would pass each of the others at a point where it can store it.
    pub(super) fn is_one_kernel(body: &Graph, processor: Processor) -> bool {
        let (&main, others) = body.outputs().split_first().expect("a region has an output");
        let rounds = body.producer(main).is_some_and(|it| matches!(it.op, Op::RoundGroups { .. }));
        if rounds && !others.is_empty() {
            return false;
        }
        let mut sweep = Sweep::new(body, 0, processor);
        others.iter().for_each(|other| sweep.demands[other.index()] = Demand::Unread);
        for node in body.nodes().iter().rev() {
            let wanted = if node.results[0] == main { Role::Kernel } else { Role::Inlined };
            let mut operands = node.operands.iter().enumerate();
            let needs_buffer =
                operands.any(|(at, &x)| reads_memory(&node.op, at) && body.producer(x).is_some());
            if needs_buffer || sweep.decide(node, &mut |_, _| {}) != wanted {
                return false;
            }
        }
        others.iter().all(|other| {
            use ReadPattern::{Reshaped, Row, Same};
            let demand = sweep.demands[other.index()];
            matches!(demand, Demand::One(Access { pattern: Same | Reshaped | Row, .. }))
        })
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
    /// Finds what has to be known going forward: row summaries, and where chains of views are cut.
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
        let overwrites = Overwrites::of(graph, states);
        let spreads_rows = |value| spread_axes(graph, &summaries, processor, value).is_some();
        let hints = gpu::hints(graph, processor, &overwrites, spreads_rows);
        Sweep {
            graph,
            processor,
            overwrites,
            demands,
            summaries,
            hints,
            is_turned: transposes::worth_storing(graph, processor),
            anchors: HashMap::new(),
            op_counts: HashMap::new(),
            view_paths: HashMap::new(),
            paths: 0,
        }
    }

    fn demand(&self, node: &Node) -> Demand {
        self.demands[node.results[0].index()]
    }

    fn hints(&self, node: &Node) -> GpuHints {
        self.hints[node.results[0].index()]
    }

    /// Gives a node its role, now that all its readers have theirs, and records what it reads.
    fn decide(&mut self, node: &'a Node, declined: &mut impl FnMut(&Node, Boundary)) -> Role {
        let class = node.op.class();
        if matches!(class, OpClass::Effect | OpClass::Nested) {
            return Role::Host;
        }
        match (self.demand(node), &node.op) {
            // No kernel will include it, so it is dropped.
            (Demand::Unread, _) => return Role::Inlined,
            (Demand::One(_) | Demand::Several, op) if is_free_source(op) => return Role::Inlined,
            // Neither needs a kernel: a constant is among the weights, and a reshape shares a
            // buffer.
            (_, Op::Constant(_)) | (Demand::Memory, Op::Reshape(_)) => return Role::Host,
            (Demand::One(_) | Demand::Several, _) if self.is_turned[node.results[0].index()] => {
                declined(node, Boundary::Transposed)
            }
            // Each reader gets a copy of the view, and so reads the view's operand.
            (Demand::Several, _) if class == OpClass::View || self.hints(node).is_cheap => {
                node.operands.iter().for_each(|&x| self.add_demand(x, Demand::Several));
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
        let own = Access { kernel: node.results[0], pattern: ReadPattern::Same, path: 0 };
        self.read_operands(node, own);
        Role::Kernel
    }

    /// Why a node may not join the one kernel that reads it, or `None` if it may.
    fn obstacle(&self, node: &Node, Access { kernel, pattern, .. }: Access) -> Option<Boundary> {
        if node.op.class() == OpClass::View {
            return None;
        }
        if self.op_counts.get(&kernel).is_some_and(|&count| count >= MAX_KERNEL_OPS) {
            return Some(Boundary::ReaderIsFull);
        }
        if self.overwrites.must_precede(node, kernel) {
            return Some(Boundary::OperandOverwritten);
        }
        let anchor = self.anchors.get(&kernel);
        let hints = self.hints(node);
        if hints.is_tiled {
            return Some(Boundary::CopiedInTiles);
        }
        if hints.needs_rows && (pattern != ReadPattern::Same || anchor == Some(&Anchor::Single)) {
            return Some(Boundary::OtherRows);
        }
        // An anchor's loops write the kernel's output, so its elements must map one to one to the
        // output's, in the same order.
        let obstacle_as_anchor = match pattern {
            ReadPattern::Repeated | ReadPattern::Streamed => Some(Boundary::Recomputation),
            _ if anchor.is_some() => Some(Boundary::LoopsTaken),
            ReadPattern::Same | ReadPattern::Reshaped => None,
            ReadPattern::Row | ReadPattern::Once => Some(Boundary::OtherOrder),
        };
        match &node.op {
            Op::Reduce { op, axes } if pattern == ReadPattern::Row => {
                let has_same_rows = self.has_rows(kernel, self.graph.shape(node.operands[0]), axes)
                    && (*op == ReduceOp::Sum || anchor == Some(&Anchor::Rows(axes)));
                (!has_same_rows).then_some(Boundary::OtherRows)
            }
            _ if self.processor.fusion_class(node) == Some(FusionClass::Anchor) => {
                obstacle_as_anchor
            }
            // Picking or widening an element again costs less than a copy of a whole cache.
            Op::Gather { .. } | Op::Select | Op::Cast(_) if pattern == ReadPattern::Streamed => {
                None
            }
            // On a GPU these cost about what reading a copy of them would.
            _ if hints.is_cheap => None,
            Op::Pad(_) if self.processor.is_gpu() => None,
            &Op::Gather { axis }
                if self.processor.is_gpu() && axis + 1 < self.graph.ty(node.results[0]).rank() =>
            {
                None
            }
            _ if self.processor.is_by_element(node) => {
                // A value with only one element is exempt.
                let repeats = matches!(pattern, ReadPattern::Repeated | ReadPattern::Streamed)
                    && self.graph.ty(node.results[0]).count() != Dim::ONE;
                repeats.then_some(Boundary::Recomputation)
            }
            op => Some(Boundary::EndsKernel(op.name())),
        }
    }

    /// Adds a node to the kernel of `access`, and records how that kernel reads the node's
    /// operands.
    fn read_operands(&mut self, node: &'a Node, access: Access) {
        let Access { kernel, pattern, .. } = access;
        let class = node.op.class();
        *self.op_counts.entry(kernel).or_default() += usize::from(class != OpClass::View);
        let is_row_reduction = pattern == ReadPattern::Row && matches!(node.op, Op::Reduce { .. });
        let rounds = matches!(node.op, Op::RoundGroups { .. });
        if rounds {
            self.anchors.insert(kernel, Anchor::Rounding(self.graph.shape(node.operands[0])));
        } else if !self.processor.is_by_element(node) && !is_row_reduction {
            self.anchors.insert(kernel, Anchor::Single);
        }

        for (position, &operand) in node.operands.iter().enumerate() {
            let inner = match &node.op {
                _ if class == OpClass::Elementwise || rounds => access,
                _ if is_row_reduction => Access { pattern: ReadPattern::Same, ..access },
                Op::Broadcast(_)
                    if pattern == ReadPattern::Same && self.claim_rows(node, kernel) =>
                {
                    Access { pattern: ReadPattern::Row, ..access }
                }
                op => {
                    let pattern =
                        pattern_through(self.graph, node, position, pattern, self.processor);
                    Access { kernel, pattern, path: self.extend_path(access, op) }
                }
            };
            self.add_demand(operand, Demand::One(inner));
        }
    }

    /// Anchors the kernel on rows, if this broadcast spreads a reduction back over the rows of the
    /// kernel's output and no different anchor is there yet. Returns whether it has that anchor.
    fn claim_rows(&mut self, broadcast: &Node, kernel: Value) -> bool {
        let spread = broadcast.results[0];
        let Some(axes) = spread_axes(self.graph, &self.summaries, self.processor, spread) else {
            return false;
        };
        let shape = self.graph.shape(spread);
        if shape == self.graph.shape(kernel) {
            self.anchors.entry(kernel).or_insert(Anchor::Rows(axes));
        }
        self.has_rows(kernel, shape, axes)
    }

    /// Whether a kernel takes one at a time the rows along `axes` of a value of this shape.
    fn has_rows(&self, kernel: Value, shape: &[Dim], axes: &[usize]) -> bool {
        match self.anchors.get(&kernel) {
            Some(&Anchor::Rows(own)) => own == axes && shape == self.graph.shape(kernel),
            Some(&Anchor::Rounding(rounded)) => rounded == shape && axes == [shape.len() - 1],
            _ => false,
        }
    }

    /// The path to an operand of `op`. Equal views of equal accesses share a path. Any other op
    /// gets a new one, which no other access equals.
    fn extend_path(&mut self, from: Access, op: &'a Op) -> usize {
        self.paths += 1;
        if op.class() == OpClass::View {
            *self.view_paths.entry((from.pattern, from.path, op)).or_insert(self.paths)
        } else {
            self.paths
        }
    }

    /// Merges one more reader's demand into a value's.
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

/// The axes of the reduction that `value` broadcasts back over its rows, if one kernel can do both.
fn spread_axes<'a>(
    graph: &Graph,
    summaries: &[Option<RowSummary<'a>>],
    processor: Processor,
    value: Value,
) -> Option<&'a [usize]> {
    let broadcast = graph.producer(value).filter(|node| matches!(node.op, Op::Broadcast(_)))?;
    let (axes, shape) = summaries[broadcast.operands[0].index()]?;
    (shape == graph.shape(value) && processor.sweeps_rows(shape, axes)).then_some(axes)
}

/// How a kernel reads an operand of a node, given that it reads the result in this `pattern`.
/// Elementwise ops and row reductions do not come here.
fn pattern_through(
    graph: &Graph,
    node: &Node,
    operand: usize,
    pattern: ReadPattern,
    processor: Processor,
) -> ReadPattern {
    let is_on_cpu = !processor.is_gpu();
    let serves_one =
        || graph.ty(node.results[0]).count() == graph.ty(node.operands[operand]).count();
    match (&node.op, pattern) {
        (Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_), ReadPattern::Streamed) => pattern,
        (_, ReadPattern::Repeated | ReadPattern::Streamed | ReadPattern::Row) => {
            ReadPattern::Repeated
        }
        (Op::Attention { .. }, _) if is_on_cpu && matches!(operand, 1 | 2) => ReadPattern::Streamed,
        (Op::Attention(_), _) if operand == 0 => ReadPattern::Once,
        (Op::Reshape(_), ReadPattern::Same | ReadPattern::Reshaped) => ReadPattern::Reshaped,
        (Op::Gather { .. }, _) if is_on_cpu && operand == 1 && serves_one() => ReadPattern::Once,
        (Op::Broadcast(_) | Op::Unfold { .. } | Op::Gather { .. } | Op::Attention { .. }, _) => {
            ReadPattern::Repeated
        }
        (Op::MatMul | Op::Conv(_) | Op::SegmentAttention { .. }, _) => ReadPattern::Repeated,
        (Op::Suppress(_), _) if operand != 1 => ReadPattern::Repeated,
        (Op::Pool(_), _) => ReadPattern::Repeated,
        // The padding value, the indices and the offsets each serve many elements.
        (Op::Pad(_) | Op::Scatter { .. } | Op::SegmentReduce(_), _) if operand == 1 => {
            ReadPattern::Repeated
        }
        _ => ReadPattern::Once,
    }
}
