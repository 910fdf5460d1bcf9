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

use pdc_ir::{Dim, Graph, Node, Op, ReduceOp};
use pdc_passes::processor::cpu::MAX_UNROLLED;

use super::{Widths, even_pieces};
use crate::kernel::{Buffer, KernelBuilder, MAX_LANES};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::{LoopRange, SUM_BLOCK};
use crate::schedule::nest::Nest;
use crate::schedule::probe::{Probe, Regularity};
use crate::schedule::{Cost, Scheduled, element_work, launch};

/// The most columns in a block, whose part of a row is then a page of memory.
const MAX_COLUMNS: i64 = 1024;

/// A lone row of results is cut in two only if each half has this many columns.
const MIN_COLUMNS: i64 = 64;

/// The positions that are combined between loading and storing a total.
const UNROLLED: i64 = 4;

/// The launch of a region whose anchor is this reduction, if this schedule suits it.
pub(super) fn schedule(body: &Graph, widths: Widths, node: &Node) -> Option<Scheduled> {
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

    let mut grid = kept.extents();
    grid.pop();
    let is_lone = grid.iter().product::<Dim>().less_flag(2);
    let most = is_lone.select(width.ceil_div(2).max(MIN_COLUMNS), width).clamp(1, MAX_COLUMNS);
    let block = even_pieces(width, most).ceil_div(MAX_LANES) * MAX_LANES;
    grid.push(width.ceil_div(block));
    let dtype = body.ty(x).dtype;
    let lanes = widths.fold;
    let work = Dim::from(element_work(body));
    Some(launch("columns", body, |k, evaluator| {
        let totals = k.scratch(dtype, block);
        let identity = k.constant(dtype, op.identity(dtype));
        let task_work = count * width.min(block) * work;
        let tasks = Nest::plain(grid).parallel(k, 1, task_work, &mut |k, task| {
            let (&number, outer) = task.split_last().expect("the grid ends with the blocks");
            let columns = LoopRange::piece(width, block, number);
            let index_of =
                |k: &KernelBuilder, column: Dim| kept.index_at(k, &[outer, &[column]].concat());
            let clear = |k: &mut KernelBuilder, buffer: Buffer| {
                columns
                    .for_vectors(k, lanes, |k, at| k.store(buffer, at - columns.start, identity));
            };
            // Combines `count` positions from the `first` on into a buffer.
            let mut add = |k: &mut KernelBuilder, buffer: Buffer, first: Dim, count: i64| {
                let positions =
                    Vec::from_iter((0..count).map(|step| {
                        reduced.index_at(k, &k.unravel(first + step, &reduced.extents()))
                    }));
                columns.for_vectors(k, lanes, |k, column| {
                    let mut index = index_of(k, column);
                    let mut total = k.load(buffer, column - columns.start);
                    for position in &positions {
                        axes.iter().for_each(|&axis| index[axis] = position[axis]);
                        let element = evaluator.at(k, x, &index);
                        total = k.binary(op.binary(), total, element);
                    }
                    k.store(buffer, column - columns.start, total);
                });
            };
            let mut combine = |k: &mut KernelBuilder, buffer: Buffer, range: LoopRange| {
                clear(k, buffer);
                let [start, end, extent] =
                    [range.start, range.end, count].map(|it| it.floor_div(UNROLLED));
                k.unless_empty(count, |k| {
                    k.for_range(start, end, extent, |k, run| {
                        add(k, buffer, run * UNROLLED, UNROLLED)
                    });
                    k.for_range(end * UNROLLED, range.end, count, |k, at| add(k, buffer, at, 1));
                });
            };
            if *op == ReduceOp::Sum && dtype.is_float() && count.range().1 > SUM_BLOCK {
                let part = k.scratch(dtype, block);
                clear(k, totals);
                k.for_each(count.ceil_div(SUM_BLOCK), |k, number| {
                    combine(k, part, LoopRange::piece(count, SUM_BLOCK.into(), number));
                    columns.for_vectors(k, lanes, |k, column| {
                        let [a, b] = [totals, part].map(|it| k.load(it, column - columns.start));
                        let sum = k.add(a, b);
                        k.store(totals, column - columns.start, sum);
                    });
                });
            } else {
                combine(k, totals, LoopRange::whole(count));
            }
            finish(k, evaluator, node, columns, totals, widths, &index_of);
        });
        Cost::of_elements(body, tasks, body.ty(x).count(), work)
    }))
}

/// Computes and stores the output from a block of totals.
fn finish(
    k: &mut KernelBuilder,
    evaluator: &mut Evaluator,
    node: &Node,
    columns: LoopRange,
    totals: Buffer,
    widths: Widths,
    index_of: &dyn Fn(&KernelBuilder, Dim) -> Vec<Dim>,
) {
    columns.for_vectors(k, widths.map, |k, column| {
        let total = k.load(totals, column - columns.start);
        let index = index_of(k, column);
        evaluator.finish_element(k, node.results[0], &index, total);
    });
}
