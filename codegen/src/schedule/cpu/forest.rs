//! Walks down the trees of a [`Forest`].
//!
//! A step waits for three loads in turn, and has no branch. So several walks go side by side, and the
//! CPU overlaps their loads. A *block* of walks takes many rows down one tree, which then stays in the
//! cache. Where there are few rows, it takes one row down many trees.
//!
//! ```text
//! parallel for block of rows, group:
//!     for block of trees in group:
//!         for walk in block, several at a time:  take the first steps, in registers
//!         while steps are left, and some walks have not ended:
//!             for each of those:  take a step, and strike it off if it stays where it is
//!         for walk in block:  totals[row] = op(totals[row], the leaf that it has reached)
//!     output[rows, group] = totals
//! ```

use pdc_format::{Grid, Side};
use pdc_ir::{CompareOp, DType, Dim, Forest, Graph, Node, ReduceOp, UnaryOp, Value};

use super::patches::{Patches, Task, side};
use super::{Widths, either};
use crate::kernel::{Buffer, KernelBuilder, Local, Var};
use crate::schedule::loops::LoopRange;
use crate::schedule::{Cost, Scheduled, launch};

/// The walks in a block. With a few dozen features each, their rows take a third of the first-level cache.
const BLOCK_WALKS: i64 = 64;

/// The walks that go side by side.
const ABREAST: i64 = 8;

/// The steps that all walks take, as far as their tree is that deep. Most boosted trees are no deeper.
/// In one that is, most leaves lie well above the deepest, so it pays to track the walks that go on.
const COMMON_STEPS: i64 = 8;

/// The cost model's cycles for one walk.
const WALK_CYCLES: i64 = 20;

struct Walks {
    buffers: Forest<Buffer>,
    features: Dim,
    nodes: Dim,
    /// The node that each walk of the block has reached.
    reached: Buffer,
    count: Dim,
    /// The row and the tree of the first walk.
    row: Dim,
    tree: Dim,
    across: Across,
}

/// What differs between the walks of a block.
#[derive(Clone, Copy, PartialEq)]
enum Across {
    Rows,
    Trees,
}

pub(super) fn schedule(body: &Graph, widths: Widths, root: &Node, op: ReduceOp) -> Vec<Scheduled> {
    let has_few_rows = body.shape(root.results[0])[0].less_flag(ABREAST);
    let in_blocks = |across| in_blocks(body, widths, root, op, across);
    either(has_few_rows, || in_blocks(Across::Trees), || in_blocks(Across::Rows))
}

fn in_blocks(body: &Graph, widths: Widths, root: &Node, op: ReduceOp, across: Across) -> Scheduled {
    let [block_rows, block_trees] = match across {
        Across::Rows => [BLOCK_WALKS, 1],
        Across::Trees => [1, BLOCK_WALKS],
    };
    let operands: [Value; 5] = root.operands[..].try_into().expect("the op has five operands");
    let shapes = Forest::from(operands.map(|operand| body.shape(operand)));
    let [all_rows, features] = [0, 1].map(|axis| shapes.x[axis]);
    let [groups, trees] = [0, 1].map(|axis| shapes.trees[axis]);
    let [leaves, width] = [0, 1].map(|axis| shapes.leaves[axis]);
    let dtype = body.ty(root.results[0]).dtype;
    launch("forest", body, |k, evaluator| {
        let buffers = Forest::from(operands.map(|operand| evaluator.input(k, operand)));
        let reached = k.scratch(DType::I64, BLOCK_WALKS.into());
        let totals = k.scratch(dtype, width * block_rows);
        let identity = k.constant(dtype, op.identity(dtype));
        let count = all_rows * groups * trees;
        let cycles = count * (width.floor_div(4) + WALK_CYCLES);
        let grid = Grid {
            items: groups,
            cycles,
            rows: Side {
                step: block_rows.min(ABREAST).into(),
                bytes: features * body.ty(operands[0]).dtype.size(),
                ..side(all_rows)
            },
            // One column stands for all the trees of a group.
            columns: Side {
                bytes: operands[1..]
                    .iter()
                    .map(|&it| body.ty(it).bytes())
                    .sum::<Dim>()
                    .ceil_div(groups),
                ..side(Dim::ONE)
            },
            max_rows: block_rows.into(),
            min_rows: block_rows.into(),
            wide_step: Dim::ONE,
        };
        let tasks = Patches::new(k, grid).parallel_for(k, |k, Task { item: group, rows, .. }| {
            let is_one_row = across == Across::Trees;
            let rows = if is_one_row { LoopRange { end: rows.start + 1, ..rows } } else { rows };
            let columns = LoopRange::whole(width);
            let total_at = |row: Dim, column: Dim| (row - rows.start) * width + column;
            LoopRange::whole(rows.len() * width).for_vectors(k, widths.map, |k, position| {
                k.store(totals, position, identity);
            });
            k.for_each(trees.ceil_div(block_trees), |k, tree_block| {
                let own_trees = LoopRange::piece(trees, block_trees.into(), tree_block);
                let walks = Walks {
                    buffers,
                    features,
                    nodes: shapes.thresholds[0],
                    reached,
                    count: if across == Across::Rows { rows.len() } else { own_trees.len() },
                    row: rows.start,
                    tree: group * trees + own_trees.start,
                    across,
                };
                walks.descend(k);
                k.for_range(Dim::ZERO, walks.count, BLOCK_WALKS.into(), |k, walk| {
                    let row = walks.row(walk);
                    let leaf = walks.leaf(k, walk, leaves);
                    columns.for_vectors(k, widths.map, |k, column| {
                        let so_far = k.load(totals, total_at(row, column));
                        let next = k.load(buffers.leaves, leaf * width + column);
                        let total = k.binary(op.binary(), so_far, next);
                        k.store(totals, total_at(row, column), total);
                    });
                });
            });
            rows.for_each(k, |k, row| {
                columns.for_vectors(k, widths.map, |k, column| {
                    let total = k.load(totals, total_at(row, column));
                    evaluator.store(k, &[row, group, column], total);
                });
            });
        });
        Cost { tasks, cycles, flops: count * width }
    })
}

/// A number of the links or of the trees, as `i64`.
fn number(k: &mut KernelBuilder, buffer: Buffer, offset: Dim) -> Var {
    let narrow = k.load(buffer, offset);
    k.cast(narrow, DType::I64)
}

fn as_depth(k: &mut KernelBuilder, number: Var) -> Dim {
    k.position(number, Dim::from(i64::from(u32::MAX)) + 1)
}

/// A position modulo a size that is a power of two.
fn wrapped(k: &mut KernelBuilder, position: Var, size: Dim) -> Var {
    let mask = k.index(size - 1);
    k.and(position, mask)
}

impl Walks {
    fn row(&self, walk: Dim) -> Dim {
        if self.across == Across::Rows { self.row + walk } else { self.row }
    }

    /// The root of a walk's tree, and its depth.
    fn tree(&self, k: &mut KernelBuilder, walk: Dim) -> [Var; 2] {
        let tree = if self.across == Across::Trees { self.tree + walk } else { self.tree };
        let root = number(k, self.buffers.trees, tree * 2);
        [wrapped(k, root, self.nodes), number(k, self.buffers.trees, tree * 2 + 1)]
    }

    /// Takes each walk of the block to its leaf.
    fn descend(&self, k: &mut KernelBuilder) {
        let zero = k.index(Dim::ZERO);
        let deepest = k.local(zero);
        let runs = self.count.floor_div(ABREAST);
        k.for_range(Dim::ZERO, runs, BLOCK_WALKS.into(), |k, run| {
            self.abreast(k, run * ABREAST, ABREAST, deepest);
        });
        k.for_range(runs * ABREAST, self.count, BLOCK_WALKS.into(), |k, walk| {
            self.abreast(k, walk, 1, deepest);
        });
        let depth = k.read(deepest);
        let steps_left = as_depth(k, depth) - COMMON_STEPS;
        k.unless_empty(steps_left.max(0), |k| self.finish(k, depth));
    }

    /// Takes the first steps, for `count` walks from the `first` of the block on, and raises `deepest`
    /// to the depth of their trees.
    fn abreast(&self, k: &mut KernelBuilder, first: Dim, count: i64, deepest: Local) {
        let trees = Vec::from_iter((0..count).map(|walk| self.tree(k, first + walk)));
        let mut depths = Vec::from_iter(trees.iter().map(|&[_, depth]| depth));
        depths.dedup();
        let depth = depths.into_iter().reduce(|a, b| k.max(a, b)).expect("there is a walk");
        let so_far = k.read(deepest);
        let so_far = k.max(so_far, depth);
        k.assign(deepest, so_far);

        let steps = as_depth(k, depth).min(COMMON_STEPS);
        let starts = (0_i64..).zip(trees).map(|(walk, [root, _])| (first + walk, k.local(root)));
        let walks = Vec::from_iter(starts);
        k.for_range(Dim::ZERO, steps, COMMON_STEPS.into(), |k, taken| {
            let taken = k.index(taken);
            for &(walk, node) in &walks {
                let current = k.read(node);
                let next = self.step(k, walk, current, taken);
                k.assign(node, next);
            }
        });
        for (walk, node) in walks {
            let node = k.read(node);
            k.store(self.reached, walk, node);
        }
    }

    /// Takes the steps that are left down to a `depth`, for the walks that still move.
    fn finish(&self, k: &mut KernelBuilder, depth: Var) {
        let moving = k.scratch(DType::I64, BLOCK_WALKS.into());
        k.for_range(Dim::ZERO, self.count, BLOCK_WALKS.into(), |k, walk| {
            let number = k.index(walk);
            k.store(moving, walk, number);
        });
        let [zero, one, all, common] =
            [Dim::ZERO, Dim::ONE, self.count, COMMON_STEPS.into()].map(|dim| k.index(dim));
        let always = k.constant(DType::Bool, true);
        let [count, steps, proceed] = [all, common, always].map(|initial| k.local(initial));
        k.repeat_while(proceed, |k| {
            let listed = k.read(count);
            let listed = k.position(listed, (BLOCK_WALKS + 1).into());
            let taken = k.read(steps);
            k.assign(count, zero);
            k.for_range(Dim::ZERO, listed, BLOCK_WALKS.into(), |k, entry| {
                let number = k.load(moving, entry);
                let walk = k.position(number, BLOCK_WALKS.into());
                let current = k.load(self.reached, walk);
                let next = self.step(k, walk, current, taken);
                k.store(self.reached, walk, next);
                // The walk is listed again in any case, and overwritten if it has ended.
                let kept = k.read(count);
                let place = k.position(kept, BLOCK_WALKS.into());
                k.store(moving, place, number);
                let stays = k.compare(CompareOp::Equal, current, next);
                let moves = k.unary(UnaryOp::Not, stays);
                let moves = k.cast(moves, DType::I64);
                let kept = k.add(kept, moves);
                k.assign(count, kept);
            });
            let taken = k.add(taken, one);
            k.assign(steps, taken);
            let left = k.sub(depth, taken);
            let kept = k.read(count);
            let least = k.min(left, kept);
            let goes_on = k.less(zero, least);
            k.assign(proceed, goes_on);
        });
    }

    /// The node that a walk goes to from `current`, once it has `taken` so many steps.
    fn step(&self, k: &mut KernelBuilder, walk: Dim, current: Var, taken: Var) -> Var {
        let node = k.position(current, self.nodes);
        let feature = number(k, self.buffers.links, node * 2);
        let feature = wrapped(k, feature, self.features);
        let feature = k.position(feature, self.features);
        let element = k.load(self.buffers.x, self.row(walk) * self.features + feature);
        let threshold = k.load(self.buffers.thresholds, node);
        let holds = k.compare(CompareOp::LessEqual, element, threshold);
        let holds = k.cast(holds, DType::I64);
        let first_child = number(k, self.buffers.links, node * 2 + 1);
        let child = k.add(first_child, holds);
        let next = wrapped(k, child, self.nodes);
        if self.across == Across::Rows {
            return next;
        }
        // Its neighbours' trees may be deeper than its own.
        let [_, depth] = self.tree(k, walk);
        let goes_on = k.less(taken, depth);
        k.select(goes_on, next, current)
    }

    /// Which of so many `leaves` a walk has reached.
    fn leaf(&self, k: &mut KernelBuilder, walk: Dim, leaves: Dim) -> Dim {
        let node = k.load(self.reached, walk);
        let node = k.position(node, self.nodes);
        let stated = number(k, self.buffers.links, node * 2);
        let last = k.index(leaves - 1);
        let leaf = k.min(stated, last);
        k.position(leaf, leaves)
    }
}
