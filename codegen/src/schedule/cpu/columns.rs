//! One reduction along axes that lie outside the contiguous one, such as the sums of a matrix's columns.
//!
//! A total in a register would read one cache line of each row, and go down all the rows before it
//! came to the next. So a task keeps a long run of totals in scratch memory, and reads along the rows.
//! Whatever a row's elements share, such as a gathered position or a weight, is then found once.
//!
//! ```text
//! parallel for the outer loops of the result, block of columns:
//!     for position on the reduced axes, a few at a time:
//!         for column in block:  totals[column] = op(totals[column], x(position, column))
//!     for column in block:  output[column] = epilogue(totals[column])
//! ```
//!
//! With few results, the positions are [`Split`] too.

use pdc_format::{Grid, Side};
use pdc_ir::{Dim, Graph, Node, Op, ReduceOp};
use pdc_passes::processor::cpu::MAX_UNROLLED;

use super::Widths;
use super::patches::{Patches, side};
use super::split::{Loop, Split};
use crate::kernel::{Buffer, KernelBuilder, MAX_LANES};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::{LoopRange, SUM_BLOCK};
use crate::schedule::nest::Nest;
use crate::schedule::probe::{Probe, Regularity};
use crate::schedule::{Cost, Scheduled, element_work, launch};

/// The most columns in a block, whose part of a row is then a page of memory.
const MAX_COLUMNS: i64 = 1024;

/// The fewest that a task takes so that every thread has some.
const MIN_COLUMNS: i64 = 64;

/// The positions that are combined between loading and storing a total.
const UNROLLED: i64 = 4;

/// The launches of a region whose anchor is this reduction, if this schedule suits it.
pub(super) fn schedule(body: &Graph, widths: Widths, node: &Node) -> Option<Vec<Scheduled>> {
    let Op::Reduce { op, axes } = &node.op else { return None };
    let x = node.operands[0];
    let shape = body.shape(x);
    let probe = Probe::of(body, &[x], shape);
    let reduced = Nest::over(&probe, axes.iter().copied());
    let output = body.outputs()[0];
    let epilogue = Probe::of(body, &[output], body.shape(output)).with_array(body.shape(output));
    let last_loop = Nest::over(&epilogue, 0..body.ty(output).rank()).innermost()?;
    let probe = probe.with_array(body.shape(node.results[0]));
    let kept = Nest::over(&probe, (0..shape.len()).filter(|axis| !axes.contains(axis)));
    let (axis, width) = kept.innermost()?;
    let count = reduced.count();
    let suits = probe.regularity(axis) == Regularity::Contiguous
        && last_loop.1 == width
        && width.range().1 > MAX_LANES as i64
        && count.range().1 > MAX_UNROLLED as i64
        && reduced.innermost().is_some_and(|(inner, _)| inner < axis);
    if !suits {
        return None;
    }

    let mut outer = kept.extents();
    outer.pop();
    let along = Loop {
        extent: count,
        multiple: UNROLLED as usize,
        step_elements: Dim::ONE,
        task_results: width.clamp(1, MAX_COLUMNS),
        tasks: outer.iter().product::<Dim>() * width.ceil_div(MIN_COLUMNS),
    };
    let columns = Columns { node, op: *op, axes, reduced, kept, outer, width, widths };
    Some(Split::launches(Split::of(body, node, along), body, widths, |split| {
        launch("columns", body, |k, evaluator| columns.write(k, evaluator, split))
    }))
}

struct Columns<'a> {
    node: &'a Node,
    op: ReduceOp,
    axes: &'a [usize],
    reduced: Nest,
    /// The loops over the results, the extents of all but the last, and that one's.
    kept: Nest,
    outer: Vec<Dim>,
    width: Dim,
    widths: Widths,
}

/// Some columns of one row of the results.
#[derive(Clone, Copy)]
struct Block<'a> {
    /// The positions of the outer loops.
    outer: &'a [Dim],
    columns: LoopRange,
}

impl Columns<'_> {
    fn write(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        split: Option<Split>,
    ) -> Cost {
        let body = evaluator.body;
        let x = body.ty(self.node.operands[0]);
        let cost = Cost::of_elements(body, Dim::ZERO, x.count(), element_work(body).into());
        // A row of the grid is one part of one row of the results.
        let rows = [&self.outer[..], &[split.map_or(Dim::ONE, |split| split.parts)]].concat();
        let row_count: Dim = rows.iter().product();
        let grid = Grid {
            items: Dim::ONE,
            cycles: cost.cycles,
            rows: side(row_count),
            columns: Side { step: MIN_COLUMNS.into(), ..side(self.width) },
            max_rows: row_count.max(1),
            min_rows: Dim::ONE,
            wide_step: MAX_COLUMNS.into(),
        };
        let totals = k.scratch(x.dtype, self.width.min(MAX_COLUMNS));
        let tasks = Patches::new(k, grid).parallel_for(k, |k, task| {
            task.rows.for_each(k, |k, row| {
                let positions = k.unravel(row, &rows);
                let (&part, outer) = positions.split_last().expect("the last is the part");
                let steps =
                    split.map_or(LoopRange::whole(self.reduced.count()), |it| it.steps(part));
                task.columns.for_blocks(k, MAX_COLUMNS.into(), |k, columns| {
                    let block = Block { outer, columns };
                    self.total(k, evaluator, block, steps, totals);
                    columns.for_vectors(k, self.widths.map, |k, column| {
                        let total = k.load(totals, column - columns.start);
                        let index = self.index(k, block, column);
                        match split {
                            Some(split) => split.store(k, evaluator, part, &index, total),
                            None => {
                                evaluator.finish_element(k, self.node.results[0], &index, total)
                            }
                        }
                    });
                });
            });
        });
        Cost { tasks, ..cost }
    }

    fn index(&self, k: &KernelBuilder, block: Block, column: Dim) -> Vec<Dim> {
        self.kept.index_at(k, &[block.outer, &[column]].concat())
    }

    /// Reduces some `steps` into `totals`. A long sum goes in blocks, which keeps its error small.
    fn total(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        block: Block,
        steps: LoopRange,
        totals: Buffer,
    ) {
        let dtype = evaluator.body.ty(self.node.operands[0]).dtype;
        if self.op != ReduceOp::Sum || !dtype.is_float() || steps.extent.range().1 <= SUM_BLOCK {
            return self.combine(k, evaluator, block, steps, totals);
        }
        let partial = k.scratch(dtype, self.width.min(MAX_COLUMNS));
        let columns = block.columns;
        self.clear(k, evaluator, block, totals);
        k.for_each(steps.len().ceil_div(SUM_BLOCK), |k, number| {
            let start = steps.start + number * SUM_BLOCK;
            let own = LoopRange { start, end: steps.end.min(start + SUM_BLOCK), ..steps };
            self.combine(k, evaluator, block, own, partial);
            columns.for_vectors(k, self.widths.fold, |k, column| {
                let [a, b] = [totals, partial].map(|it| k.load(it, column - columns.start));
                let sum = k.add(a, b);
                k.store(totals, column - columns.start, sum);
            });
        });
    }

    fn clear(&self, k: &mut KernelBuilder, evaluator: &Evaluator, block: Block, buffer: Buffer) {
        let dtype = evaluator.body.ty(self.node.operands[0]).dtype;
        let identity = k.constant(dtype, self.op.identity(dtype));
        let columns = block.columns;
        columns.for_vectors(k, self.widths.fold, |k, at| {
            k.store(buffer, at - columns.start, identity)
        });
    }

    /// Reduces some `steps` into a buffer, from first to last.
    fn combine(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        block: Block,
        steps: LoopRange,
        buffer: Buffer,
    ) {
        self.clear(k, evaluator, block, buffer);
        let columns = block.columns;
        let mut add = |k: &mut KernelBuilder, first: Dim, count: i64| {
            let extents = self.reduced.extents();
            let positions = (0..count).map(|step| k.unravel(first + step, &extents));
            let positions = Vec::from_iter(positions.map(|it| self.reduced.index_at(k, &it)));
            columns.for_vectors(k, self.widths.fold, |k, column| {
                let mut index = self.index(k, block, column);
                let mut total = k.load(buffer, column - columns.start);
                for position in &positions {
                    self.axes.iter().for_each(|&axis| index[axis] = position[axis]);
                    let element = evaluator.at(k, self.node.operands[0], &index);
                    total = k.binary(self.op.binary(), total, element);
                }
                k.store(buffer, column - columns.start, total);
            });
        };
        let [start, end, runs] =
            [steps.start, steps.end, steps.extent].map(|it| it.floor_div(UNROLLED));
        k.unless_empty(steps.extent, |k| {
            k.for_range(start, end, runs, |k, run| add(k, run * UNROLLED, UNROLLED));
            k.for_range(end * UNROLLED, steps.end, steps.extent, |k, at| add(k, at, 1));
        });
    }
}
