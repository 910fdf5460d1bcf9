//! Which sizes of a program count its examples.

use std::collections::HashSet;

use pdc_ir::{Dim, Graph, Node, Op, Program, Symbol};

use super::affine::Affine;
use super::layout::{Layout, quotient};

/// Symbols by name, since a check that has passed leaves one with a narrower range.
pub(super) type Symbols = HashSet<&'static str>;

/// The [canonical](Sizes::canonical) names of the number of examples, and of the rows that a mask keeps.
const EXAMPLES: &str = "@examples";
const SELECTED: &str = "@selected";

fn symbols(dims: &[Dim]) -> Vec<Symbol> {
    let mut symbols = Vec::new();
    dims.iter().for_each(|dim| dim.for_each_symbol(&mut |it| symbols.push(it)));
    symbols
}

pub(super) fn mentions(dims: &[Dim], names: &Symbols) -> bool {
    symbols(dims).iter().any(|it| names.contains(it.name()))
}

fn positive(name: &str) -> Dim {
    Symbol::ranged(name, 1, i64::MAX).into()
}

fn is_count(symbol: &Symbol) -> bool {
    [EXAMPLES, SELECTED].contains(&symbol.name())
}

/// The axes that a node reduces, normalises or scans.
pub(super) fn reduced_axes(op: &Op) -> &[usize] {
    match op {
        Op::Reduce { axes, .. } | Op::LayerNorm { axes, .. } => axes,
        Op::Softmax { axis } | Op::LogSoftmax { axis } | Op::Scan { axis, .. } => {
            std::slice::from_ref(axis)
        }
        _ => &[],
    }
}

fn is_along(graph: &Graph, node: &Node, counts: &Symbols) -> bool {
    reduced_axes(&node.op).iter().any(|&axis| {
        let ty = graph.ty(node.operands[0]);
        ty.dtype.is_float() && mentions(&[ty.shape[axis]], counts)
    })
}

/// The sizes of a program that differ from worker to worker.
#[derive(Clone, Default)]
pub(super) struct Sizes {
    /// Those that count examples.
    examples: Symbols,
    /// Those that add up to the whole batch's: the same, and the rows of ragged inputs.
    pub counts: Symbols,
    /// Those that count the rows that a mask keeps.
    selected: Symbols,
    /// The number of a worker's examples, if the model fixes it.
    pub fixed: Option<usize>,
    /// Whether an input of the model is ragged.
    pub is_ragged: bool,
}

impl Sizes {
    pub fn of(program: &Program, given: &[usize], label: &str) -> Sizes {
        let types = program.graph().types(program.graph().inputs());
        let levels = program.input_levels();
        let mut sizes = Sizes::default();
        for &position in given {
            sizes.is_ragged |=
                program.inputs()[position].name != label && !levels[position].is_empty();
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
        is_along(graph, node, &self.examples)
    }

    /// Whether it works along those, or along the rows of a ragged input.
    pub fn is_along_batch(&self, graph: &Graph, node: &Node) -> bool {
        self.is_along_examples(graph, node) || is_along(graph, node, &self.counts)
    }

    /// Whether a node sets examples against each other, as a contrastive loss does.
    pub fn pairs_examples(&self, graph: &Graph, node: &Node) -> bool {
        graph.types(&node.results).iter().any(|ty| {
            let axes = ty.shape.iter().filter(|&&size| mentions(&[size], &self.examples));
            ty.dtype.is_float() && axes.count() > 1
        })
    }

    pub fn add_selection(&mut self, rows: Symbol) {
        self.selected.insert(rows.name());
    }

    /// A size in the form that [layouts](Layout) use. All inputs have one number of examples, all
    /// masks keep one number of rows, and no axis is empty, so that guards like `max(n, 1)` fold.
    pub fn canonical(&self, size: Dim) -> Dim {
        size.substitute(&|symbol| {
            let name = symbol.name();
            let (least, greatest) = symbol.range();
            if self.examples.contains(name) {
                Some(self.fixed.map_or_else(|| positive(EXAMPLES), Dim::from))
            } else if self.selected.contains(name) {
                Some(positive(SELECTED))
            } else {
                (least >= 0 && greatest > 1).then(|| positive(name))
            }
        })
    }

    /// A canonical size in the symbols of the program's sizes `near` it.
    pub fn actual(&self, size: Dim, near: &[Dim]) -> Dim {
        let near = Vec::from_iter(symbols(near).into_iter().map(Dim::from));
        size.substitute(&|symbol| {
            near.iter().copied().find(|&it| self.canonical(it) == symbol.into())
        })
    }

    /// Whether a formula depends on an example's number or on the batch's size.
    pub fn is_local(&self, formula: &Affine) -> bool {
        formula.has_number() || symbols(&formula.dims()).iter().any(is_count)
    }

    /// As [`Layout::reshaped`]. A model may compute its batch's size in a way that dims cannot
    /// follow. If the examples come first and no later axis counts them, they still come first.
    pub fn reshaped(&self, layout: Layout, from: &[Dim], to: &[Dim]) -> Option<Layout> {
        layout.reshaped(from, to).or_else(|| {
            let (&first, rest) = to.split_first()?;
            let stays_first = layout == Layout::leading(layout.count)
                && !symbols(rest).iter().any(is_count)
                && self.fixed.is_none();
            let examples = positive(EXAMPLES);
            let count = if is_opaque(layout.count) && quotient(first, examples).is_some() {
                examples
            } else {
                Some(first).filter(|&it| is_opaque(it))?
            };
            stays_first.then(|| Layout::leading(count))
        })
    }

    /// Whether two layouts of one shape give each position to the same example.
    pub fn agree(&self, a: Layout, b: Layout) -> bool {
        let is_unknown = is_opaque(a.count) || is_opaque(b.count);
        a == b || (is_unknown && Layout { count: b.count, ..a } == b)
    }
}

/// Whether a canonical count depends on other sizes than the batch's.
fn is_opaque(count: Dim) -> bool {
    !symbols(&[count]).iter().all(is_count)
}
