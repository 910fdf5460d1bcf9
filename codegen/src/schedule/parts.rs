//! Sorts a fused region by the loops that it needs, whatever the processor.
//!
//! Most regions are one [`Part`]. A concat has one for each operand and a pad one for each border,
//! so that no inner loop has to test where it is. On a GPU a launch costs more than the test, so
//! there each is usually one part. A scatter is a copy, and then its updates.

use pdc_ir::{Dim, Graph, Node, Op, ReduceOp, Value};
use pdc_passes::memory::may_append;
use pdc_passes::processor::gpu::SECTOR_ELEMENTS;
use pdc_passes::{Outputs, Processor};

use super::evaluator::Evaluator;
use super::nest::Nest;
use super::probe::Probe;
use super::transposed_reads::TransposedReads;
use crate::kernel::{KernelBuilder, Var};

/// A piece of work with its own loop nest. The parts of a region run one after another.
pub(super) enum Part<'a> {
    /// Elementwise ops and views, which fill all or some of the output.
    Piece(Piece),
    /// One reduction, and the ops that use its result.
    Reduction {
        node: &'a Node,
        axes: &'a [usize],
    },
    /// Reductions whose results are broadcast back over their rows, as in softmax and the norms.
    Rows {
        reductions: Vec<&'a Node>,
        axes: &'a [usize],
    },
    /// A matrix product or a convolution. Only reshapes and elementwise ops follow it.
    Product(&'a Node),
    Attention(&'a Node),
    /// Applies the updates to an output that already holds the first operand.
    Scatter {
        root: &'a Node,
        axis: usize,
        combine: Option<ReduceOp>,
    },
    Scan {
        root: &'a Node,
        op: ReduceOp,
        axis: usize,
    },
    /// An op that only a CPU has a schedule for, and any ops that use its result.
    ForCpu(&'a Node),
    /// All the positions of a sort or, on a CPU, the first ones.
    Sort {
        root: &'a Node,
        axis: usize,
        descending: bool,
    },
}

/// A rectangular part of the output, called its box, in which each element is computed
/// independently and stored.
pub(super) struct Piece {
    /// The name of its launch.
    pub name: &'static str,
    /// What fills the box. It has the box's shape, or is a scalar.
    pub value: Value,
    pub shape: Vec<Dim>,
    /// The index in the output at which the box starts. If this has too few axes, the box starts at
    /// 0 on the rest.
    pub corner: Vec<Dim>,
    /// As in [`Scheduled`](super::Scheduled).
    pub is_skipped_in_place: bool,
}

/// The parts of a region, in the order in which they must run.
pub(super) fn parts(body: &Graph, processor: Processor) -> Vec<Part<'_>> {
    let output = body.outputs()[0];
    if let Some(product) = body.nodes().iter().find(|node| node.op.is_product()) {
        return vec![Part::Product(product)];
    }
    if let Some(pool) = body.nodes().iter().find(|node| matches!(node.op, Op::Pool(_))) {
        return vec![Part::ForCpu(pool)];
    }
    let copy =
        |value| Part::Piece(Piece { is_skipped_in_place: true, ..Piece::of("copy", body, value) });
    let Some(root) = body.producer(output) else { return vec![copy(output)] };
    match root.op {
        _ if processor.inlines_join(root) && !may_append(body) && !transposes(body, root) => {
            vec![Part::Piece(Piece::of(root.op.name(), body, output))]
        }
        Op::Pad(_) | Op::Concat { .. } => {
            pieces(body, output).into_iter().map(Part::Piece).collect()
        }
        Op::Scatter { axis, combine } => {
            vec![copy(root.operands[0]), Part::Scatter { root, axis, combine }]
        }
        Op::Scan { op, axis } => vec![Part::Scan { root, op, axis }],
        Op::RoundGroups { .. } | Op::Suppress(_) | Op::Forest(_) => vec![Part::ForCpu(root)],
        Op::ArgSort { axis, descending } | Op::TopK { axis, descending, .. } => {
            vec![Part::Sort { root, axis, descending }]
        }
        Op::Attention(_) | Op::SegmentAttention { .. } => vec![Part::Attention(root)],
        _ => vec![map_or_reduction(body, output)],
    }
}

/// The pieces in which a value that needs no reduction is written.
pub(super) fn pieces(body: &Graph, value: Value) -> Vec<Piece> {
    match body.producer(value).map(|node| (node, &node.op)) {
        Some((node, Op::Pad(amounts))) => pad(body, node, amounts),
        Some((node, &Op::Concat { axis })) => concat(body, node, axis),
        _ => vec![Piece::of("map", body, value)],
    }
}

/// Whether a join reads an operand across its rows. Only a piece of its own can do that in tiles.
fn transposes(body: &Graph, join: &Node) -> bool {
    join.operands.iter().any(|&operand| {
        let nest = Nest::plain(body.shape(operand).to_vec());
        TransposedReads::of(body, operand, &nest, SECTOR_ELEMENTS).is_some()
    })
}

fn map_or_reduction(body: &Graph, output: Value) -> Part<'_> {
    let outputs = Outputs::of(body);
    let reductions = body.nodes().iter().filter(|node| matches!(node.op, Op::Reduce { .. }));
    let reductions = Vec::from_iter(reductions.filter(|it| outputs.leads_to_main(it.results[0])));
    match reductions.first().map(|&node| (node, &node.op)) {
        Some((node, Op::Reduce { axes, .. }))
            if body.shape(node.operands[0]) == body.shape(output) =>
        {
            Part::Rows { reductions, axes }
        }
        Some((node, Op::Reduce { axes, .. })) => Part::Reduction { node, axes },
        _ => Part::Piece(Piece::of("map", body, output)),
    }
}

/// One piece for each operand. Only the first is at the start of the output, so only it can be in
/// place already.
fn concat(body: &Graph, root: &Node, axis: usize) -> Vec<Piece> {
    let mut corner = vec![Dim::ZERO; axis + 1];
    let mut pieces = Vec::new();
    for (position, &part) in root.operands.iter().enumerate() {
        let piece = Piece::of("concat", body, part);
        pieces.push(Piece { corner: corner.clone(), is_skipped_in_place: position == 0, ..piece });
        corner[axis] = corner[axis] + body.shape(part)[axis];
    }
    pieces
}

/// The interior, then a slab of the fill value on each side of each axis. A slab spans only the
/// interior of the earlier axes, so no two overlap.
fn pad(body: &Graph, root: &Node, amounts: &[(Dim, Dim)]) -> Vec<Piece> {
    let x = root.operands[0];
    let fill = root.operands[1];
    let inner = body.shape(x);
    let outer = body.shape(root.results[0]);
    let corner: Vec<Dim> = amounts.iter().map(|&(low, _)| low).collect();
    let mut pieces = vec![Piece { corner: corner.clone(), ..Piece::of("pad", body, x) }];
    for (axis, &(low, high)) in amounts.iter().enumerate() {
        for (start, thickness) in [(Dim::ZERO, low), (low + inner[axis], high)] {
            if thickness != Dim::ZERO {
                pieces.push(Piece {
                    shape: [&inner[..axis], &[thickness], &outer[axis + 1..]].concat(),
                    corner: [&corner[..axis], &[start]].concat(),
                    ..Piece::of("fill", body, fill)
                });
            }
        }
    }
    pieces
}

impl Piece {
    /// All of a value, at the start of the output.
    fn of(name: &'static str, body: &Graph, value: Value) -> Piece {
        let shape = body.shape(value).to_vec();
        Piece { name, value, shape, corner: Vec::new(), is_skipped_in_place: false }
    }

    /// The value that it reads at each index, or `None` if one scalar fills the whole box.
    pub fn read(&self, body: &Graph) -> Option<Value> {
        Some(self.value).filter(|&value| body.ty(value).rank() == self.shape.len())
    }

    /// The strides of its reads and of its write.
    pub fn probe(&self, body: &Graph) -> Probe {
        Probe::of(body, self.read(body).as_slice(), &self.shape)
            .with_array(body.shape(body.outputs()[0]))
    }

    /// The element at `index` in the box.
    pub fn element(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, index: &[Dim]) -> Var {
        let rank = evaluator.body.ty(self.value).rank();
        evaluator.at(k, self.value, &index[..rank])
    }

    /// Computes and stores that element.
    pub fn fill(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, index: &[Dim]) {
        let element = self.element(k, evaluator, index);
        let mut target = index.to_vec();
        target.iter_mut().zip(&self.corner).for_each(|(at, &start)| *at = *at + start);
        evaluator.store(k, &target, element);
    }
}
