//! Reductions, with a [team](super::team) of threads for each row. A row is the elements that
//! reduce to one result, along whichever axes they lie.
//!
//! ```text
//! parallel for group of rows, one row to a team:
//!     for reduction in the region:
//!         partial = reduce this thread's share of the row
//!         total = reduce partial over the team
//!     if the output has one element for each row:
//!         the team's first thread runs the epilogue on total
//!     else, as in softmax and the norms:
//!         for element in this thread's share of the row:
//!             output[element] = the fused region, given the totals
//! ```
//!
//! A single reduction over short rows has no teams: each thread reduces whole rows. Two common
//! cases have faster schedules of their own: [`held_rows`] and [`columns`].

use pdc_ir::{Dim, Graph, Node, Op, Value};
use pdc_passes::processor::gpu::{MULTIPROCESSORS, WARP};
use pdc_passes::processor::typical;

use super::collapsed::{CollapsedLoop, merge_indices};
use super::team::{Member, Teams, identity};
use super::{
    THREADS, columns, held_rows, if_below, if_below_or, launch, power_of_two, thread_per_position,
};
use crate::kernel::KernelBuilder;
use crate::schedule::evaluator::{Evaluator, Resident};
use crate::schedule::loops::Fold;
use crate::schedule::nest::Nest;
use crate::schedule::probe::Probe;
use crate::schedule::views::reshape_index;
use crate::schedule::{Cost, Scheduled, element_work};

/// Teams grow until a launch has about this many threads, which is taken to keep a GPU busy.
const ENOUGH_THREADS: i64 = 1024 << MULTIPROCESSORS.ilog2();

/// The most threads in a block. With 1024, each would have too few registers for a long epilogue.
const MAX_THREADS: i64 = 512;

/// A row no longer than this, such as a pooling window, is not worth dividing among threads.
const MAX_SHORT_ROW: i64 = 16;

/// The fewest teams in a block of interleaved teams. Eight neighbouring `f32` fill a 32-byte sector
/// of global memory.
const MIN_INTERLEAVED_TEAMS: i64 = 8;

/// The rows of a shape, and the teams that reduce them.
struct Rows {
    /// The loops over the axes that are not reduced. Each of their indices is one row.
    kept: Nest,
    /// The loops along one row.
    reduced: Nest,
    /// The vector width along a row.
    lanes: usize,
    teams: Teams,
}

/// The teams that reduce so many `rows`, each in the steps of `along_row`.
fn teams_for(rows: Dim, along_row: CollapsedLoop, interleaved: bool) -> Teams {
    // With a constant number of rows, size the teams for the longest possible row. Threads that
    // turn out to be idle then take no room that more rows could have used.
    let steps = along_row.len();
    let is_length_known = steps.as_constant().is_some();
    let is_count_known = rows.as_constant().is_some();
    let steps = typical::size(if is_count_known { steps.range().1.into() } else { steps });

    // Within a warp, a team aims at two steps for each thread, and takes the whole warp if the
    // length is not known. A larger team pays for barriers, so it aims at four steps or more.
    let size_in_warp = if is_length_known { power_of_two(steps / 2, 1, WARP) } else { WARP };
    let max_size = power_of_two(steps / 4, size_in_warp, MAX_THREADS);
    let wanted_size = power_of_two(ENOUGH_THREADS / typical::size(rows), 1, max_size);
    if interleaved {
        let size = wanted_size.min(MAX_THREADS / MIN_INTERLEAVED_TEAMS);
        Teams { count: (THREADS / size).max(MIN_INTERLEAVED_TEAMS), size, interleaved }
    } else {
        // With smaller teams, a warp would read short pieces of many rows.
        let size = wanted_size.max(size_in_warp);
        Teams { count: (THREADS / 2 / size).max(1), size, interleaved }
    }
}

impl Rows {
    fn new(body: &Graph, probe: &Probe, axes: &[usize]) -> Rows {
        let kept = Nest::over(probe, (0..probe.shape.len()).filter(|axis| !axes.contains(axis)));
        let reduced = Nest::over(probe, axes.iter().copied());

        // If reads are more regular from row to row than along a row, as in a sum of columns, they
        // coalesce when neighbouring threads take neighbouring rows.
        let regularity = |nest: &Nest| nest.innermost().map(|(axis, _)| probe.regularity(axis));
        let interleaved =
            regularity(&kept).is_some_and(|across| Some(across) < regularity(&reduced));
        let lanes =
            if interleaved { 1 } else { CollapsedLoop::vectorised(body, probe, &reduced).lanes };
        let teams = teams_for(kept.count(), CollapsedLoop { nest: &reduced, lanes }, interleaved);
        Rows { kept, reduced, lanes, teams }
    }

    fn along_row(&self) -> CollapsedLoop<'_> {
        CollapsedLoop { nest: &self.reduced, lanes: self.lanes }
    }

    /// Writes the loop nest. It computes `reductions` in order, since each may read the totals of
    /// those before it. Then every thread of the team runs `epilogue` with the row's first index.
    fn write(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        reductions: &[&Node],
        epilogue: impl FnOnce(&mut KernelBuilder, &mut Evaluator, Member, &[Dim]),
    ) -> Cost {
        let body = evaluator.body;
        let member = self.teams.join(k);
        let rows = CollapsedLoop::scalar(&self.kept);
        let along_row = self.along_row();
        let tasks = rows.len().ceil_div(self.teams.count);
        k.tasks(tasks, |k, task| {
            let row = k.named_position("row", task * self.teams.count + member.team);
            let row_count = rows.len();
            for reduction in reductions {
                let Op::Reduce { op, .. } = reduction.op else { unreachable!("it is a reduction") };
                let x = reduction.operands[0];
                let fold = Fold { op, dtype: body.ty(x).dtype, outer_lanes: 1 };
                let neutral = identity(k, op, fold.dtype);
                let partial = if_below_or(k, row, row_count, neutral, |k, row| {
                    let start = rows.index(k, row);
                    let fold = Fold { outer_lanes: self.lanes, ..fold };
                    let vector = member.reduce_share(k, fold, along_row.len(), |k, step| {
                        let index = merge_indices(&start, &along_row.index(k, step));
                        evaluator.at(k, x, &index)
                    });
                    k.reduce_lanes(op, vector)
                });
                // This is outside the bounds check, because a team past the last row must still
                // take part in each shuffle and barrier.
                let total = member.all_reduce(k, fold, partial);
                evaluator.residents.insert(reduction.results[0], Resident::Var(total));
            }
            if_below(k, row, row_count, |k, row| {
                let start = rows.index(k, row);
                epilogue(k, evaluator, member, &start);
            });
        });
        let elements = self.kept.count() * self.reduced.count();
        Cost::of_elements(body, tasks, elements, element_work(body).into())
    }
}

/// Schedules one reduction and its epilogue.
pub(super) fn reduction(body: &Graph, node: &Node, axes: &[usize]) -> Scheduled {
    let x = node.operands[0];
    let output = body.outputs()[0];
    let shape = body.shape(output);
    let probe = Probe::of(body, &[x], body.shape(x));
    let rows = Rows::new(body, &probe, axes);
    if rows.reduced.count().range().1 <= MAX_SHORT_ROW {
        return short_rows(body, node);
    }
    let results = CollapsedLoop::vectorised(body, &probe, &rows.kept);
    if rows.teams.interleaved && results.lanes > 1 {
        let teams = teams_for(results.len(), rows.along_row(), true);
        return columns::schedule(body, node, results, rows.along_row(), teams);
    }
    launch("reduce", body, rows.teams.threads(), |k, evaluator| {
        rows.write(k, evaluator, &[node], |k, evaluator, member, start| {
            if_below(k, member.rank, Dim::ONE, |k, _| {
                let index = reshape_index(k, start, body.shape(node.results[0]), shape);
                let element = evaluator.at(k, output, &index);
                evaluator.store(k, &index, element);
            });
        })
    })
}

/// Gives each vector of results a thread. The evaluator writes the loop along the row.
fn short_rows(body: &Graph, node: &Node) -> Scheduled {
    let output = body.outputs()[0];
    let shape = body.shape(output);
    let probe = Probe::of(body, &[output], shape).with_array(shape);
    let nest = Nest::over(&probe, 0..shape.len());
    let results = CollapsedLoop::vectorised(body, &probe, &nest);
    launch("reduce", body, THREADS, |k, evaluator| {
        let tasks = thread_per_position(k, results.len(), |k, step| {
            let index = results.index(k, step);
            let element = evaluator.at(k, output, &index);
            evaluator.store(k, &index, element);
        });
        Cost::of_elements(body, tasks, body.ty(node.operands[0]).count(), element_work(body).into())
    })
}

/// Schedules reductions whose results are broadcast back over their rows, as in softmax and the
/// norms. Unless the rows can be held in registers, each pass reads them again, and relies on the
/// cache to make that cheap.
pub(super) fn rows(
    body: &Graph,
    weights: &[Value],
    reductions: &[&Node],
    axes: &[usize],
) -> Scheduled {
    let output = body.outputs()[0];
    let shape = body.shape(output);
    let rows = Rows::new(body, &Probe::of(body, &[output], shape).with_array(shape), axes);
    if !rows.teams.interleaved
        && let kept = CollapsedLoop::scalar(&rows.kept)
        && let Some(held) = held_rows::schedule(body, weights, reductions, kept, rows.along_row())
    {
        return held;
    }
    launch("rows", body, rows.teams.threads(), |k, evaluator| {
        rows.write(k, evaluator, reductions, |k, evaluator, member, start| {
            member.stride_loop(k, rows.along_row().len(), |k, step| {
                let index = merge_indices(start, &rows.along_row().index(k, step));
                let element = evaluator.at(k, output, &index);
                evaluator.store(k, &index, element);
            });
        })
    })
}
