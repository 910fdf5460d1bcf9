//! Pools, one axis at a time. A *line* is the elements of one row of the image, and a task takes some
//! lines, some columns of them, and some of the inner axis.
//!
//! ```text
//! parallel for outer, block of lines, block of columns, block of inner:
//!     for line, column of the padded input, inner:
//!         strip[line, column, inner] = op over the window's height, or the identity in the padding
//!     while many windows overlap:
//!         next strip = op over each four neighbouring taps of the last strip
//!     for line, column of the result, inner:
//!         output[..] = epilogue(op over the taps that are left)
//! ```
//!
//! Each further strip leaves a quarter of the taps, so a wide window costs its logarithm.

use pdc_ir::{DType, Dim, Graph, Node, Pool, Value, Window};
use pdc_passes::processor::cpu::{L1_BYTES, MAX_UNROLLED, SLIDING_TAPS};

use super::{Widths, even_pieces, parallel_for};
use crate::kernel::{Buffer, KernelBuilder, MAX_LANES, Var};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::{Fold, LoopRange};
use crate::schedule::{Cost, Destination, Scheduled, WORK_PER_CYCLE, element_work, launch_into};

/// The elements that a strip aims for. In `f32` they fill half of the first-level cache.
const STRIP_ELEMENTS: i64 = L1_BYTES / 8;

/// The most of the inner axis that a task takes.
const MAX_INNER: i64 = 256;

/// The taps of one strip that each element of the next one combines.
const RADIX: usize = 4;

struct Pooling {
    pool: Pool,
    x: Value,
    result: Value,
    dtype: DType,
    /// The shapes of the input and of the result.
    from: [Dim; 4],
    to: [Dim; 4],
    lanes: usize,
}

/// What one task computes.
#[derive(Clone, Copy)]
struct Block {
    outer: Dim,
    lines: LoopRange,
    columns: LoopRange,
    inner: LoopRange,
    /// The columns of the padded input that it reads.
    span: Dim,
}

/// Evenly spaced taps of a window in one strip, counted in columns.
#[derive(Clone, Copy)]
struct Taps {
    strip: Buffer,
    first: usize,
    spacing: usize,
    count: usize,
}

pub(super) fn schedule(
    body: &Graph,
    widths: Widths,
    node: &Node,
    pool: Pool,
    destination: Option<Destination>,
) -> Scheduled {
    let x = node.operands[0];
    let result = node.results[0];
    let dtype = body.ty(x).dtype;
    let [from, to] = [x, result].map(|it| body.shape(it).try_into().expect("it has four axes"));
    let lanes = if dtype.size() > size_of::<f32>() { widths.map } else { MAX_LANES };
    let pooling = Pooling { pool, x, result, dtype, from, to, lanes };
    launch_into(destination, "pool", body, |k, evaluator| pooling.write(k, evaluator))
}

impl Block {
    fn offset(self, line: Dim, column: Dim, inner: Dim) -> Dim {
        ((line - self.lines.start) * self.span + column) * self.inner.len() + inner
    }
}

impl Pooling {
    fn write(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator) -> Cost {
        let [outer, lines, columns, inner] = self.to;
        let stride = self.pool.windows[1].stride;
        let reach = self.pool.windows[1].reach(self.pool.taps[1].into());
        let span_of = |columns: Dim| (columns - 1) * stride + reach;
        let block_inner = inner.clamp(1, MAX_INNER);
        let room = Dim::from(STRIP_ELEMENTS).floor_div(block_inner);
        // Neighbouring blocks share a window's reach, which is to be a small part of each.
        let block_columns = even_pieces(columns, room.max(reach * 4).ceil_div(stride));
        let block_lines = even_pieces(lines, room.floor_div(span_of(block_columns).max(1)).max(1));
        let capacity = block_lines * span_of(block_columns) * block_inner;

        let sizes = [(lines, block_lines), (columns, block_columns), (inner, block_inner)];
        let [down, across, deep] = sizes.map(|(size, block)| size.ceil_div(block));
        let tasks = parallel_for(k, [outer, down, across, deep], |k, [outer, blocks @ ..]| {
            let [lines, columns, inner] = [0, 1, 2].map(|axis| match sizes[axis] {
                (size, block) if size == block => LoopRange::whole(size),
                (size, block) => LoopRange::piece(size, block, blocks[axis]),
            });
            let block = Block { outer, lines, columns, inner, span: span_of(columns.len()) };
            let strip = k.scratch(self.dtype, capacity);
            self.fill_margins(k, block, strip);
            lines.for_each(k, |k, line| self.combine_height(k, evaluator, block, strip, line));
            let taps = self.slide(k, block, strip, capacity);
            lines.for_each(k, |k, line| self.combine_width(k, evaluator, block, &taps, line));
        });

        let results: Dim = self.to.iter().product();
        let steps = self.pool.taps[0] * stride + self.pool.taps[1].min(2 * SLIDING_TAPS * stride);
        let work = results * (Dim::from(steps) * 2 + element_work(evaluator.body));
        Cost { tasks, cycles: work.floor_div(WORK_PER_CYCLE), flops: results * steps }
    }

    /// Runs `body` at each of some columns and each inner position of the block, in vectors along the
    /// innermost of the two. Unless `once`, it may come to a position twice.
    fn for_vectors(
        &self,
        k: &mut KernelBuilder,
        [columns, inner]: [Dim; 2],
        once: bool,
        mut body: impl FnMut(&mut KernelBuilder, Dim, Dim),
    ) {
        let sweep = |k: &mut KernelBuilder, size, body: &mut dyn FnMut(&mut KernelBuilder, Dim)| {
            LoopRange::whole(size).cover(k, self.lanes, once, body);
        };
        if inner == Dim::ONE {
            sweep(k, columns, &mut |k, column| body(k, column, Dim::ZERO));
        } else {
            k.for_each(columns, |k, column| sweep(k, inner, &mut |k, at| body(k, column, at)));
        }
    }

    /// The column of the input at which a block's strip starts, and the range of the strip's columns
    /// that are not padding.
    fn columns_inside(&self, k: &mut KernelBuilder, block: Block) -> (Dim, [Dim; 2]) {
        let across = self.pool.windows[1];
        let left = block.columns.start * across.stride - across.low;
        let inside = match across.is_padded() {
            true => [Dim::ZERO, self.from[2]].map(|edge| k.limited(edge - left, block.span)),
            false => [Dim::ZERO, block.span],
        };
        (left, inside)
    }

    /// Fills the columns of the strip that are padding.
    fn fill_margins(&self, k: &mut KernelBuilder, block: Block, strip: Buffer) {
        let identity = k.constant(self.dtype, self.pool.op.identity(self.dtype));
        let (_, [start, end]) = self.columns_inside(k, block);
        for (first, past) in [(Dim::ZERO, start), (end, block.span)] {
            let count = k.limited(past - first, block.span);
            k.for_each(count, |k, column| {
                block.lines.for_each(k, |k, line| {
                    LoopRange::whole(block.inner.len()).for_vectors(k, self.lanes, |k, inner| {
                        k.store(strip, block.offset(line, first + column, inner), identity);
                    });
                });
            });
        }
    }

    /// Fills the rest of one line of the strip.
    fn combine_height(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        block: Block,
        strip: Buffer,
        line: Dim,
    ) {
        let down = self.pool.windows[0];
        let height = self.from[1];
        // The first tap that is inside the input, and the one after the last.
        let top = line * down.stride - down.low;
        let taps = Dim::from(self.pool.taps[0]);
        let [first_tap, end_tap] = match down.is_padded() {
            true => [Dim::ZERO, height]
                .map(|edge| k.limited((edge - top).ceil_div(down.dilation), taps)),
            false => [Dim::ZERO, taps],
        };
        let (left, [start, end]) = self.columns_inside(k, block);
        let inside = k.limited(end - start, block.span);
        let rows = k.limited(end_tap - first_tap, taps);
        self.for_vectors(k, [inside, block.inner.len()], false, |k, column, inner| {
            let lanes = k.lanes_of(column + inner);
            let total = self.fold(k, rows, lanes, &mut |k, tap| {
                let row = top + (first_tap + tap) * down.dilation;
                let index = [block.outer, row, left + start + column, block.inner.start + inner];
                evaluator.at(k, self.x, &index)
            });
            k.store(strip, block.offset(line, start + column, inner), total);
        });
    }

    /// Makes any further strips, and gives the taps of a window in all of them.
    fn slide(
        &self,
        k: &mut KernelBuilder,
        block: Block,
        strip: Buffer,
        capacity: Dim,
    ) -> Vec<Taps> {
        let Window { stride, dilation, .. } = self.pool.windows[1];
        let mut wide = Taps { strip, first: 0, spacing: dilation, count: self.pool.taps[1] };
        let mut remainders = Vec::new();
        // A strip's lines are taken as one, and what lies across two of them is never used.
        let mut length = block.lines.len() * block.span;
        while wide.count > SLIDING_TAPS.saturating_mul(stride) {
            let next = k.scratch(self.dtype, capacity);
            length = length - (RADIX - 1) * wide.spacing;
            let elements = k.limited(length * block.inner.len(), capacity);
            LoopRange::whole(elements).for_overlapping_vectors(k, self.lanes, |k, at| {
                let lanes = k.lanes_of(at);
                let total = self.fold(k, RADIX.into(), lanes, &mut |k, tap| {
                    k.load(wide.strip, at + tap * wide.spacing * block.inner.len())
                });
                k.store(next, at, total);
            });
            let count = wide.count / RADIX;
            let spacing = wide.spacing * RADIX;
            remainders.push(Taps { first: count * spacing, count: wide.count % RADIX, ..wide });
            wide = Taps { strip: next, first: 0, spacing, count };
        }
        remainders.retain(|taps| taps.count > 0);
        [wide].into_iter().chain(remainders.into_iter().rev()).collect()
    }

    /// Computes one line of the output.
    fn combine_width(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        block: Block,
        all_taps: &[Taps],
        line: Dim,
    ) {
        let stride = self.pool.windows[1].stride;
        let sizes = [block.columns.len(), block.inner.len()];
        let once = evaluator.may_overwrite_other_than(self.x);
        self.for_vectors(k, sizes, once, |k, column, inner| {
            let lanes = k.lanes_of(column + inner);
            let totals = all_taps.iter().map(|taps| {
                self.fold(k, taps.count.into(), lanes, &mut |k, tap| {
                    let place = column * stride + taps.first + tap * taps.spacing;
                    k.load(taps.strip, block.offset(line, place, inner))
                })
            });
            let totals = totals.collect();
            let total = self.folding(lanes).of_values(k, totals);
            let index =
                [block.outer, line, block.columns.start + column, block.inner.start + inner];
            evaluator.finish_element(k, self.result, &index, total);
        });
    }

    fn folding(&self, outer_lanes: usize) -> Fold {
        Fold { op: self.pool.op, dtype: self.dtype, outer_lanes }
    }

    /// Combines so many taps.
    fn fold(
        &self,
        k: &mut KernelBuilder,
        count: Dim,
        lanes: usize,
        element: &mut dyn FnMut(&mut KernelBuilder, Dim) -> Var,
    ) -> Var {
        match count.as_size() {
            Some(count @ ..=MAX_UNROLLED) => {
                let elements = (0..count).map(|tap| element(k, tap.into())).collect();
                self.folding(lanes).of_values(k, elements)
            }
            _ => self.folding(lanes).reduce_axis(k, count, 1, element),
        }
    }
}
