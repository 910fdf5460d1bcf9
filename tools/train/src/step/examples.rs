//! Which sizes of a program count its examples, and which of its nodes mix examples.

use std::collections::HashSet;

use pdc_ir::{BinaryOp, Dim, Graph, Node, Op, Program, Span, Symbol, Value};

/// Symbols by name, since a check that has passed leaves one with a narrower range.
pub(super) type Symbols = HashSet<&'static str>;

pub(super) fn mentions(dims: &[Dim], symbols: &Symbols) -> bool {
    let mut found = false;
    dims.iter().for_each(|dim| dim.for_each_symbol(&mut |it| found |= symbols.contains(it.name())));
    found
}

fn has_other_symbol(size: Dim, symbol: Dim) -> bool {
    let mut found = false;
    size.for_each_symbol(&mut |it| found |= Dim::from(it) != symbol);
    found
}

/// The sizes of a program that differ from worker to worker.
#[derive(Default)]
pub(super) struct Sizes {
    /// Those that count examples.
    pub examples: Symbols,
    /// Those that add up to the whole batch's: the same, and the rows of ragged inputs.
    pub counts: Symbols,
    /// The number of a worker's examples, if the model fixes it.
    pub fixed: Option<usize>,
    is_ragged: bool,
}

impl Sizes {
    pub fn of(program: &Program, given: &[usize]) -> Sizes {
        let types = program.graph().types(program.graph().inputs());
        let levels = program.input_levels();
        let is_ragged = levels.iter().any(|offsets| !offsets.is_empty());
        let mut sizes = Sizes { is_ragged, ..Sizes::default() };
        for &position in given {
            let Some(&first) = types[position].shape.first() else { continue };
            sizes.counts.extend(first.input_symbol().map(Symbol::name));
            if !levels.iter().flatten().any(|&offsets| offsets == position) {
                let count = levels[position].first().map_or(first, |&it| types[it].count() - 1);
                sizes.examples.extend(count.as_symbol().map(Symbol::name));
                sizes.fixed = sizes.fixed.or(count.as_size());
            }
        }
        sizes
    }

    /// Whether a node works along the examples of a float.
    pub fn is_along_examples(&self, graph: &Graph, node: &Node) -> bool {
        let axes = match &node.op {
            Op::Reduce { axes, .. } | Op::LayerNorm { axes, .. } => axes,
            Op::Softmax { axis } | Op::LogSoftmax { axis } | Op::Scan { axis, .. } => &vec![*axis],
            _ => return false,
        };
        let ty = graph.ty(node.operands[0]);
        ty.dtype.is_float() && axes.iter().any(|&axis| mentions(&[ty.shape[axis]], &self.examples))
    }

    /// Whether a node picks or moves examples by their position, as a roll or a flip does. The
    /// operators of ragged data do that to keep each sequence to itself.
    pub fn moves_examples(&self, graph: &Graph, node: &Node) -> bool {
        let Some(&x) = node.operands.first().filter(|_| !self.is_ragged) else { return false };
        let ty = graph.ty(x);
        let counts_examples =
            |it: &Dim| it.as_symbol().is_some_and(|it| self.examples.contains(it.name()));
        let mut axes = (0..ty.shape.len()).filter(|&axis| counts_examples(&ty.shape[axis]));
        axes.any(|axis| match &node.op {
            Op::Slice(spans) => {
                let Span { start, step, size } = spans[axis];
                // Positions and masks are often the same for all examples, and so read from the first.
                let is_part = ty.dtype.is_float() && !has_other_symbol(size, ty.shape[axis]);
                start != Dim::ZERO || step != Dim::ONE || (size != ty.shape[axis] && is_part)
            }
            Op::Pad(amounts) => amounts[axis].0 != Dim::ZERO,
            &Op::ArgSort { axis: along, .. } | &Op::Unfold { axis: along, .. } => along == axis,
            _ => false,
        })
    }

    /// Whether a node indexes the examples by numbers that may mean another worker's, as `x[order]`
    /// does. An index is a worker's own if it comes from numbering that worker's examples, as in
    /// `x[arange(batch), last]` and `x[mask]`.
    pub fn indexes_examples(&self, graph: &Graph, node: &Node) -> bool {
        let (Op::Gather { axis } | Op::Scatter { axis, .. }) = node.op else { return false };
        let spans_examples =
            |x: Value, axis: usize| mentions(&[graph.shape(x)[axis]], &self.examples);
        if self.is_ragged || !spans_examples(node.operands[0], axis) {
            return false;
        }
        let mut pending = vec![node.operands[1]];
        let mut seen = HashSet::new();
        let mut is_numbered = false;
        let mut reads_data = false;
        while let Some(value) = pending.pop() {
            let Some(source) = graph.producer(value) else {
                reads_data = true;
                continue;
            };
            if let Op::Iota { axis, .. } | Op::Scan { axis, .. } = source.op {
                is_numbered |= spans_examples(value, axis);
            }
            pending.extend(source.operands.iter().filter(|&&operand| seen.insert(operand)));
        }
        // Subtracting from the numbers, or taking their remainders, flips or rolls the batch.
        let reorders = seen.iter().chain([&node.operands[1]]).any(|&value| {
            let op = graph.producer(value).map(|source| &source.op);
            matches!(op, Some(Op::Binary(BinaryOp::Sub | BinaryOp::Rem)))
        });
        let has_one_each = graph.shape(node.operands[0])[axis].as_symbol().is_some();
        !is_numbered || (has_one_each && reorders && !reads_data)
    }

    /// Whether a node sets examples against each other, as a contrastive loss does.
    pub fn pairs_examples(&self, graph: &Graph, node: &Node) -> bool {
        graph.types(&node.results).iter().any(|ty| {
            let axes = ty.shape.iter().filter(|&&size| mentions(&[size], &self.examples));
            ty.dtype.is_float() && axes.count() > 1
        })
    }
}
