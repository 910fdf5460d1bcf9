//! Finds the stride of each of a region's reads along each axis, by following the region with a
//! symbolic index. It writes no code. Schedules use it to merge loops and to choose which loop to
//! vectorise, so it affects their speed but not which elements they read.

use std::collections::HashSet;

use pdc_ir::{DType, Dim, Graph, Op, OpClass, Symbol, Value};

use super::views::{joined_axes, operand_index, part_indices, ravel};
use crate::kernel::{KernelBuilder, stride_of};

pub(super) struct Probe {
    pub shape: Vec<Dim>,
    /// For each read, its stride along each axis, or `None` where its steps are uneven.
    strides: Vec<Vec<Option<Dim>>>,
    /// The symbolic position on each axis.
    axes: Vec<Dim>,
    /// The offset of each read, and whether it is an address.
    offsets: Vec<(Dim, bool)>,
}

/// How well vectors suit an axis, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Regularity {
    /// Each read has a stride of 0 or 1, though the run may decide which.
    Contiguous,
    /// Some read may have another stride.
    Strided,
    /// Some lanes need index arithmetic of their own.
    Irregular,
}

/// The state of one traversal from a region's values to its inputs.
struct Walk<'a> {
    body: &'a Graph,
    k: KernelBuilder,
    seen: HashSet<(Value, Vec<Dim>)>,
    offsets: Vec<(Dim, bool)>,
}

/// The stride of a read along a symbol. If its offset is not an address, the region computes with
/// it, as an iota or a gather does, and any dependence on the symbol counts as uneven.
fn stride_along((offset, is_address): (Dim, bool), symbol: Option<Symbol>) -> Option<Dim> {
    let Some(symbol) = symbol else { return Some(Dim::ZERO) };
    stride_of(offset, symbol).filter(|&stride| is_address || stride == Dim::ZERO)
}

/// The axis that a value numbers, if it is an iota.
fn iota_axis(body: &Graph, value: Value) -> Option<usize> {
    match body.producer(value)?.op {
        Op::Iota { axis, .. } => Some(axis),
        _ => None,
    }
}

impl Probe {
    /// Follows the reads of `values`, each at every index of `shape`.
    pub fn of(body: &Graph, values: &[Value], shape: &[Dim]) -> Probe {
        let mut k = KernelBuilder::new();
        let axes: Vec<Dim> = shape.iter().map(|&size| k.any_position(size)).collect();
        let mut walk = Walk { body, k, seen: HashSet::new(), offsets: Vec::new() };
        values.iter().for_each(|&value| walk.visit(value, axes.clone()));
        let of_read = |&read: &(Dim, bool)| {
            axes.iter().map(|axis| stride_along(read, axis.as_symbol())).collect()
        };
        let strides = walk.offsets.iter().map(of_read).collect();
        Probe { shape: shape.to_vec(), strides, axes, offsets: walk.offsets }
    }

    /// Adds an access to a row-major array of this shape, such as the write of the output. The
    /// shape must have the rank of the probe.
    pub fn with_array(mut self, shape: &[Dim]) -> Probe {
        let strides = (1..=shape.len()).map(|inner| Some(shape[inner..].iter().product()));
        self.strides.push(strides.collect());
        self
    }

    /// Whether the axis `outer` and the axis `inner` inside it can share one loop.
    pub fn can_merge(&self, outer: usize, inner: usize) -> bool {
        self.strides.iter().all(|strides| match (strides[outer], strides[inner]) {
            (Some(outer), Some(stride)) => outer == stride * self.shape[inner],
            _ => false,
        })
    }

    /// The stride along `axis`, if there is exactly one read and its steps are even.
    pub fn stride(&self, axis: usize) -> Option<Dim> {
        let [strides] = &self.strides[..] else { return None };
        strides[axis]
    }

    /// The greatest magnitude that any read's stride along `axis` can have, if all their steps are even.
    pub fn greatest_stride(&self, axis: usize) -> Option<i64> {
        self.strides.iter().try_fold(0, |so_far: i64, strides| {
            let (least, greatest) = strides[axis]?.range();
            Some(so_far.max(greatest).max(least.saturating_neg()))
        })
    }

    /// The regularity of the worst read along `axis`.
    pub fn regularity(&self, axis: usize) -> Regularity {
        let each = self.strides.iter().map(|strides| match strides[axis].map(Dim::range) {
            Some((0.., ..=1)) => Regularity::Contiguous,
            Some(_) => Regularity::Strided,
            None => Regularity::Irregular,
        });
        each.max().unwrap_or(Regularity::Contiguous)
    }

    /// Whether each whole vector of so many `lanes` along an irregular axis is contiguous after all.
    /// That is so if the reads only move whole runs about, as a swap of two halves does.
    pub fn has_runs_of(&self, axis: usize, lanes: usize) -> bool {
        let Some(step) = self.axes[axis].as_symbol() else { return false };
        let lane = Symbol::ranged("\0lane", 0, lanes as i64 - 1);
        let in_vector = |symbol| (symbol == step).then(|| self.axes[axis] * lanes + lane);
        self.offsets.iter().all(|&(offset, is_address)| {
            let stride = stride_along((offset.substitute(&in_vector), is_address), Some(lane));
            matches!(stride, Some(Dim::ZERO | Dim::ONE))
        })
    }
}

impl Walk<'_> {
    fn visit(&mut self, value: Value, mut index: Vec<Dim>) {
        if !self.seen.insert((value, index.clone())) {
            return;
        }
        let body = self.body;
        let Some(node) = body.producer(value) else {
            return self.record(ravel(&index, body.shape(value)), true);
        };
        match (&node.op, &node.operands[..]) {
            // A vector of 32-bit positions costs one addition, much as a load does.
            (Op::Cast(DType::I32), &[x]) if let Some(axis) = iota_axis(body, x) => {
                self.record(index[axis], true);
            }
            (Op::Iota { axis, .. }, _) => self.record(index[*axis], false),
            (&Op::Gather { axis }, &[x, indices]) => {
                self.record(index[axis], false);
                if body.producer(indices).is_some() {
                    self.visit(indices, vec![index[axis]]);
                }
                index[axis] = self.k.any_position(body.shape(x)[axis]);
                self.visit(x, index);
            }
            (join @ (Op::Pad(_) | Op::Concat { .. }), _) => {
                // A position that is tested needs a loop of its own, as one in another array would.
                joined_axes(join).into_iter().for_each(|axis| self.record(index[axis], true));
                for (part, inner) in part_indices(body, node, &index) {
                    self.visit(part, inner);
                }
            }
            (Op::SegmentReduce(_), &[x, _]) => {
                self.record(index[0], false);
                index[0] = self.k.any_position(body.shape(x)[0]);
                self.visit(x, index);
            }
            (Op::Reduce { axes, .. }, &[x]) => {
                axes.iter()
                    .for_each(|&axis| index[axis] = self.k.any_position(body.shape(x)[axis]));
                self.visit(x, index);
            }
            (view, &[x]) if view.class() == OpClass::View => {
                let inner = operand_index(&mut self.k, view, body.shape(x), &index);
                self.visit(x, inner);
            }
            (op, operands) if op.class() == OpClass::Elementwise => {
                operands.iter().for_each(|&operand| self.visit(operand, index.clone()));
            }
            _ => {}
        }
    }

    fn record(&mut self, offset: Dim, is_address: bool) {
        self.offsets.push((offset, is_address));
    }
}
