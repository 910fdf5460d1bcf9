//! Following the examples of a dense batch through a program, to find the nodes that mix them.
//!
//! A value that is computed from the batch gets a [`Layout`], node by node. Any other, such as
//! `arange(batch)` or a broadcast weight, gets one only from a node that reads it beside the batch,
//! and its producers are then examined under that layout. No rule needs the batch's size to be a
//! symbol, so a model that fixes the size is followed in the same way.

mod check;
mod control;
mod indices;

use std::collections::{HashMap, HashSet};

use pdc_ir::{DType, Dim, Graph, Node, Op, Program, Result, Span, Value};

use super::elements::{Cause, Elements, is_index, of_constant};
use super::examples::Sizes;
use super::layout::{Layout, is_parallel, operand_axis};
use crate::Loss;
use crate::step::objective::LOSS_ORIGIN;
use check::IndexCheck;

/// How far back a value that is not the batch's is examined, which bounds the recursion.
const MAX_DEPTH: usize = 256;

/// What the analysis has found in a program whose outputs mix no examples.
#[derive(Default)]
pub(super) struct Trace {
    /// The values of the main graph that are computed from the batch, and are no sums over it.
    pub batch: HashSet<Value>,
    /// Those that are each worker's own affair: the parts of a ragged loss, and the mixed values,
    /// which only checks and sizes read.
    pub own: HashSet<Value>,
    /// The results of its composites that work along the batch.
    pub composites: HashSet<Value>,
    /// The indices that only a run can check, by the graph and the result of the node that has each.
    pub checks: HashMap<(*const Graph, Value), IndexCheck>,
}

impl Trace {
    /// `batch` has the positions of the inputs whose first axis runs over the examples.
    pub fn of(program: &Program, batch: &[usize], sizes: &Sizes, loss: Loss) -> Result<Trace> {
        let graph = program.graph();
        let mut tracer = Tracer {
            sizes: sizes.clone(),
            has_ragged_loss: matches!(loss, Loss::Ctc { .. }),
            scopes: Vec::new(),
            depth: 0,
            trace: Trace::default(),
        };
        let levels = program.input_levels();
        let is_dense =
            |at: usize| levels[at].is_empty() && !levels.iter().flatten().any(|&it| it == at);
        let inputs = graph.inputs().iter().enumerate().map(|(position, &input)| {
            let count = graph
                .shape(input)
                .first()
                .filter(|_| batch.contains(&position) && is_dense(position));
            let layout = count.map(|&count| Layout::leading(sizes.canonical(count)));
            Known { layout, elements: Elements::plain() }
        });
        let main = tracer.follow(graph, inputs.collect(), None);
        let Tracer { scopes, mut trace, .. } = tracer;
        let known = &scopes[main].known;
        for output in graph.outputs() {
            if let Elements::Mixed(node, cause) = known[output].elements {
                return Err(cause.at(node));
            }
        }
        trace.batch.extend(known.keys().filter(|it| known[it].layout.is_some()));
        trace.own.extend(known.keys().filter(|it| known[it].elements.is_mixed()));
        Ok(trace)
    }
}

#[derive(Clone)]
struct Known<'a> {
    /// Only a value that is computed from the batch has one. That of mixed elements means nothing.
    layout: Option<Layout>,
    elements: Elements<'a>,
}

impl<'a> Known<'a> {
    fn mixed(layout: Layout, node: &'a Node, cause: Cause) -> Known<'a> {
        Known { layout: Some(layout), elements: Elements::Mixed(node, cause) }
    }

    /// Whether it is mixed under every layout.
    fn is_lost(&self) -> bool {
        self.layout.is_some() && self.elements.is_mixed()
    }
}

/// A graph that is being followed.
struct Scope<'a> {
    graph: &'a Graph,
    /// For a region, the scope around it and the node that holds it.
    parent: Option<(usize, &'a Node)>,
    known: HashMap<Value, Known<'a>>,
    /// The elements of values that have no layout, under those that their readers gave them.
    assumed: HashMap<(Value, Layout), Elements<'a>>,
    /// The scopes of each node's regions, by its first result.
    regions: HashMap<Value, Vec<usize>>,
}

struct Tracer<'a> {
    sizes: Sizes,
    /// Such a loss keeps each sequence to itself by offsets, which no layout describes.
    has_ragged_loss: bool,
    scopes: Vec<Scope<'a>>,
    depth: usize,
    trace: Trace,
}

impl<'a> Tracer<'a> {
    /// Follows a graph, and gives its scope.
    fn follow(
        &mut self,
        graph: &'a Graph,
        inputs: Vec<Known<'a>>,
        parent: Option<(usize, &'a Node)>,
    ) -> usize {
        let scope = self.scopes.len();
        let known = graph.inputs().iter().copied().zip(inputs).collect();
        let assumed = HashMap::new();
        let regions = HashMap::new();
        self.scopes.push(Scope { graph, parent, known, assumed, regions });
        for node in graph.nodes().iter().filter(|node| !node.results.is_empty()) {
            let results = match node.op {
                _ if self.has_ragged_loss && node.origin.kind() == LOSS_ORIGIN => {
                    if scope == 0 {
                        self.trace.own.extend(&node.results);
                    }
                    let mut operands = node.operands.iter().map(|&it| self.known(scope, it));
                    let plain = Known { layout: None, elements: Elements::plain() };
                    vec![
                        operands.find(|it| it.is_lost()).cloned().unwrap_or(plain);
                        node.results.len()
                    ]
                }
                Op::If { .. } | Op::While(_) => self.control(scope, node),
                _ => vec![self.forward(scope, node); node.results.len()],
            };
            self.scopes[scope].known.extend(node.results.iter().copied().zip(results));
        }
        scope
    }

    fn known(&self, scope: usize, value: Value) -> &Known<'a> {
        &self.scopes[scope].known[&value]
    }

    fn shape(&self, scope: usize, value: Value) -> Vec<Dim> {
        self.scopes[scope].graph.shape(value).iter().map(|&it| self.sizes.canonical(it)).collect()
    }

    /// The result of a node that holds no regions.
    fn forward(&mut self, scope: usize, node: &'a Node) -> Known<'a> {
        if let Some(selection) = self.selection(scope, node) {
            return selection;
        }
        let operands = Vec::from_iter(node.operands.iter().map(|&it| self.known(scope, it)));
        if let Some(&lost) = operands.iter().find(|it| it.is_lost()) {
            return lost.clone();
        }
        let mut layouts = operands.iter().enumerate().filter_map(|(at, it)| Some((at, it.layout?)));
        let Some((position, layout)) = layouts.next() else {
            return Known { layout: None, elements: self.result(scope, node, None) };
        };
        if let Op::Gather { axis } | Op::Scatter { axis, .. } = node.op
            && (layout.axis == axis || position == 1)
        {
            return self.indexed(scope, node, axis, layout);
        }
        if let Some(summary) = self.summary(scope, node, position, layout) {
            return summary;
        }
        match self.result_layout(scope, node, position, layout) {
            Some(it) => Known { layout: Some(it), elements: self.result(scope, node, Some(it)) },
            None => self.along_batch(scope, node, layout),
        }
    }

    /// The result of a node that works along the batch, and keeps it.
    fn along_batch(&mut self, scope: usize, node: &'a Node, layout: Layout) -> Known<'a> {
        let operand = self.known(scope, node.operands[0]).clone();
        match node.op {
            // These are sums over the batch once they are decomposed.
            Op::Softmax { .. } | Op::LogSoftmax { .. } | Op::LayerNorm { .. } if scope == 0 => {
                self.trace.composites.insert(node.results[0]);
                operand
            }
            // Parts with different strides have no common layout, so each row stands for itself.
            Op::Concat { axis } => {
                let parts = Vec::from_iter(node.operands.iter().map(|&part| {
                    let own = self.known(scope, part).layout.filter(|it| it.axis == axis);
                    self.elements(scope, part, own.or(Some(layout)), node)
                }));
                let rows = Layout::leading(self.shape(scope, node.results[0])[axis]).on(axis);
                Known { layout: Some(rows), elements: Elements::opaque(&parts, node, &self.sizes) }
            }
            _ => Known::mixed(layout, node, Cause::Moves),
        }
    }

    /// The result of a node that reduces over the examples.
    fn summary(
        &mut self,
        scope: usize,
        node: &'a Node,
        position: usize,
        layout: Layout,
    ) -> Option<Known<'a>> {
        let rank = |position: usize| self.scopes[scope].graph.ty(node.operands[position]).rank();
        let axes = match &node.op {
            Op::Reduce { axes, .. } if axes.contains(&layout.axis) => vec![layout.axis],
            Op::MatMul => vec![rank(0) - 1, rank(1) - 2],
            _ => return None,
        };
        if axes[position] != layout.axis {
            return None;
        }
        let operands = node.operands.iter().zip(axes);
        let terms =
            operands.map(|(&it, axis)| self.elements(scope, it, Some(layout.on(axis)), node));
        let terms: Vec<_> = terms.collect();
        Some(self.summary_of(scope, node, &terms, layout))
    }

    fn summary_of(
        &self,
        scope: usize,
        node: &'a Node,
        terms: &[Elements<'a>],
        layout: Layout,
    ) -> Known<'a> {
        match Elements::opaque(terms, node, &self.sizes) {
            Elements::Mixed(node, cause) => Known::mixed(layout, node, cause),
            _ if scope != 0 => Known::mixed(layout, node, Cause::Nested),
            elements => Known { layout: None, elements },
        }
    }

    /// Where a node's result has the examples that one of its operands has in this layout.
    fn result_layout(
        &self,
        scope: usize,
        node: &Node,
        position: usize,
        layout: Layout,
    ) -> Option<Layout> {
        let from = self.shape(scope, node.operands[position]);
        let to = self.shape(scope, node.results[0]);
        let moved = match node.op {
            Op::Reshape(_) => return self.sizes.reshaped(layout, &from, &to),
            Op::Slice(_) | Op::Concat { .. } => layout.resized(&from, &to)?,
            _ => {
                let source = |axis| operand_axis(node, position, &from, axis, to.len());
                let mut axes = (0..to.len()).filter(|&it| is_parallel(&node.op, it, to.len()));
                let axis = axes.find(|&it| source(it) == Some(layout.axis))?;
                // An example's groups of heads are fewer than its heads, so its stride would change.
                let is_grouped = node.op.is_attention() && from[layout.axis] != to[axis];
                return (!is_grouped).then(|| layout.on(axis));
            }
        };
        let needed = self.operand_layouts(scope, node, moved)?;
        let mut operands = node.operands.iter().zip(needed);
        let is_cut = matches!(node.op, Op::Concat { axis } if axis == layout.axis);
        let fits = |(&it, needed)| self.known(scope, it).layout.is_none_or(|it| Some(it) == needed);
        (!is_cut || operands.all(fits)).then_some(moved)
    }

    /// The layout that each operand must have, if any, for a node's result to have this one.
    fn operand_layouts(
        &self,
        scope: usize,
        node: &Node,
        layout: Layout,
    ) -> Option<Vec<Option<Layout>>> {
        let to = self.shape(scope, node.results[0]);
        if !is_parallel(&node.op, layout.axis, to.len()) {
            return None;
        }
        let needed = |(position, &operand): (usize, &Value)| {
            let from = self.shape(scope, operand);
            match &node.op {
                Op::Reshape(_) => self.sizes.reshaped(layout, &to, &from).map(Some),
                Op::Concat { .. } => layout.resized(&to, &from).map(Some),
                Op::Slice(spans) => {
                    let Span { start, step, size } = spans[layout.axis];
                    let [start, step] = [start, step].map(|it| self.sizes.canonical(it));
                    let is_whole = layout.survives(Span { start, step, size }, &to);
                    layout.resized(&to, &from).filter(|_| is_whole).map(Some)
                }
                _ => {
                    let axis = operand_axis(node, position, &from, layout.axis, to.len());
                    Some(axis.map(|axis| layout.on(axis)))
                }
            }
        };
        node.operands.iter().enumerate().map(needed).collect()
    }

    /// The elements of a value, which its `reader` takes to have this layout.
    fn elements(
        &mut self,
        scope: usize,
        value: Value,
        layout: Option<Layout>,
        reader: &'a Node,
    ) -> Elements<'a> {
        let known = self.known(scope, value);
        match (known.layout, layout) {
            _ if known.is_lost() => known.elements.clone(),
            (None, None) => known.elements.clone(),
            (Some(own), Some(needed)) if self.sizes.agree(own, needed) => known.elements.clone(),
            (None, Some(layout)) if self.depth < MAX_DEPTH => {
                if let Some(elements) = self.scopes[scope].assumed.get(&(value, layout)) {
                    return elements.clone();
                }
                self.depth += 1;
                let elements = self.assume(scope, value, layout, reader);
                self.depth -= 1;
                self.scopes[scope].assumed.insert((value, layout), elements.clone());
                elements
            }
            _ => Elements::Mixed(reader, Cause::Moves),
        }
    }

    /// The elements of a value that is not the batch's, under a layout.
    fn assume(
        &mut self,
        scope: usize,
        value: Value,
        layout: Layout,
        reader: &'a Node,
    ) -> Elements<'a> {
        let Scope { graph, parent, .. } = self.scopes[scope];
        let position = |values: &[Value]| values.iter().take_while(|&&it| it != value).count();
        match (graph.producer(value), parent) {
            (Some(node), _) if matches!(node.op, Op::If { .. } | Op::While(_)) => {
                self.control_result(scope, node, position(&node.results), Some(layout))
            }
            (Some(Node { op: Op::Constant(tensor), .. }), _) => of_constant(tensor, Some(layout))
                .map_or(Elements::Mixed(reader, Cause::Numbers), Elements::Affine),
            (Some(node), _) => self.result(scope, node, Some(layout)),
            (None, Some((outer, node))) => {
                let position = position(graph.inputs());
                let given = self.elements(outer, node.operands[1 + position], Some(layout), reader);
                let is_carried = matches!(node.op, Op::While(_)) && position < node.results.len();
                if is_carried { Elements::opaque(&[given], node, &self.sizes) } else { given }
            }
            // A weight with a row for each position in the batch.
            (None, None) => Elements::Mixed(reader, Cause::Numbers),
        }
    }

    /// The elements of a node's result, if that has this layout.
    fn result(&mut self, scope: usize, node: &'a Node, layout: Option<Layout>) -> Elements<'a> {
        let graph = self.scopes[scope].graph;
        let dtype = graph.ty(node.results[0]).dtype;
        // Random bits are hashes of positions, and each worker is meant to draw its own.
        if dtype == DType::U64
            && node.operands.iter().all(|&it| self.known(scope, it).layout.is_none())
        {
            return Elements::plain();
        }
        let needed = match layout {
            None => Some(vec![None; node.operands.len()]),
            Some(layout) => self.operand_layouts(scope, node, layout),
        };
        let Some(needed) = needed else { return Elements::Mixed(node, Cause::Moves) };
        let operands = match (&node.op, layout) {
            (&Op::Gather { axis }, Some(layout)) if layout.axis == axis => {
                let index = self.elements(scope, node.operands[1], needed[1], node);
                vec![self.target(scope, node, &index, layout).1, Elements::plain()]
            }
            _ => {
                let operands = node.operands.iter().zip(needed);
                operands.map(|(&it, needed)| self.elements(scope, it, needed, node)).collect()
            }
        };
        if is_index(dtype)
            && let Some(elements) = self.integers(scope, node, &operands, layout)
        {
            return elements;
        }
        // A summary of the batch's size is computed for the whole batch, as floats are.
        let is_size = |it: &Elements| matches!(it, Elements::Affine(it) if !it.has_number());
        if layout.is_none() && !is_index(dtype) && operands.iter().all(is_size) {
            return Elements::plain();
        }
        Elements::opaque(&operands, node, &self.sizes)
    }
}
