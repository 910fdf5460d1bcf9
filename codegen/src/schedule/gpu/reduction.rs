//! Reductions: a team of threads for each row.

use pdc_ir::{Dim, Graph, Node, Op};
use pdc_passes::typical_size;

use super::team::{Member, Teams, identity};
use super::walk::{Walk, joined};
use super::{PROCESSORS, THREADS, launch, power_of_two, spread};
use crate::kernel::{KernelBuilder, WARP};
use crate::schedule::evaluator::{Evaluator, Resident};
use crate::schedule::loops::Fold;
use crate::schedule::nest::Nest;
use crate::schedule::probe::Probe;
use crate::schedule::views::reshape_index;
use crate::schedule::{Cost, Scheduled, element_work};

/// The threads that keep a GPU busy.
const ENOUGH_THREADS: i64 = PROCESSORS * 1024;

/// The largest block. At 1024, a thread would have too few registers for a long epilogue.
const MOST_THREADS: i64 = 512;

/// A row no longer than this, such as a pooling window, is not worth sharing out.
const SHORT_ROW: i64 = 16;

/// The fewest teams that interleave, whose `f32` then fill a sector of memory.
const FEWEST_INTERLEAVED: i64 = 8;

/// The rows of a shape, and who works on them.
struct Rows {
    kept: Nest,
    swept: Nest,
    /// Along the swept axes.
    lanes: usize,
    teams: Teams,
}

impl Rows {
    fn new(body: &Graph, probe: &Probe, axes: &[usize]) -> Rows {
        let kept = Nest::over(probe, (0..probe.shape.len()).filter(|axis| !axes.contains(axis)));
        let swept = Nest::over(probe, axes.iter().copied());
        let regularity = |nest: &Nest| nest.innermost().map(|(axis, _)| probe.regularity(axis));
        let interleaved = regularity(&kept).is_some_and(|across| Some(across) < regularity(&swept));
        let lanes = if interleaved { 1 } else { Walk::whole(body, probe, &swept).lanes };
        let rows = typical_size(kept.count());
        let steps = swept.count().ceil_div(lanes);
        // If the rows cannot be more, threads that prove idle take no room from others.
        let is_fixed = kept.count().as_constant().is_some();
        let steps = typical_size(if is_fixed { steps.range().1.into() } else { steps });
        // Only a length that is known rules out a whole warp. More than one cost barriers.
        let is_known = swept.count().as_constant().is_some();
        let in_warp = if is_known { power_of_two(steps / 2, 1, WARP) } else { WARP };
        let most = power_of_two(steps / 4, in_warp, MOST_THREADS);
        let wanted = power_of_two(ENOUGH_THREADS / rows, 1, most);
        let (size, count) = if interleaved {
            let size = wanted.min(MOST_THREADS / FEWEST_INTERLEAVED);
            (size, (THREADS / size).max(FEWEST_INTERLEAVED))
        } else {
            // Small teams would read scattered pieces of memory.
            let size = wanted.max(in_warp);
            (size, (THREADS / 2 / size).max(1))
        };
        Rows { kept, swept, lanes, teams: Teams { count, size, interleaved } }
    }

    fn sweep(&self) -> Walk<'_> {
        Walk { nest: &self.swept, lanes: self.lanes }
    }

    /// Makes `reductions` resident for each row in turn, and runs `finish` at its first index.
    fn write(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        reductions: &[&Node],
        finish: impl FnOnce(&mut KernelBuilder, &mut Evaluator, Member, &[Dim]),
    ) -> Cost {
        let body = evaluator.body;
        let member = self.teams.join(k);
        let rows = Walk::scalar(&self.kept);
        let sweep = self.sweep();
        let tasks = rows.len().ceil_div(self.teams.count);
        k.tasks(tasks, |k, task| {
            // A team with no row still has to meet the others at each barrier.
            let bounds = [(k.called("row", task * self.teams.count + member.team), rows.len())];
            for reduction in reductions {
                let Op::Reduce { op, .. } = reduction.op else { unreachable!("it is a reduction") };
                let x = reduction.operands[0];
                let fold = Fold { op, dtype: body.ty(x).dtype, outer_lanes: 1 };
                let nothing = identity(k, op, fold.dtype);
                let partial = k.within_or(&bounds, nothing, |k, row| {
                    let start = rows.index(k, row[0]);
                    let fold = Fold { outer_lanes: self.lanes, ..fold };
                    member.fold_share(k, fold, sweep.len(), |k, step| {
                        let index = joined(&start, &sweep.index(k, step));
                        evaluator.at(k, x, &index)
                    })
                });
                let total = member.combine(k, fold, partial);
                evaluator.residents.insert(reduction.results[0], Resident::Var(total));
            }
            k.within(&bounds, |k, row| {
                let start = rows.index(k, row[0]);
                finish(k, evaluator, member, &start);
            });
        });
        let elements = self.kept.count() * self.swept.count();
        Cost::of_elements(body, tasks, elements, element_work(body).into())
    }
}

/// One reduction and what follows from it.
pub(super) fn reduction(body: &Graph, node: &Node, axes: &[usize]) -> Scheduled {
    let x = node.operands[0];
    let output = body.outputs()[0];
    let shape = body.shape(output);
    let rows = Rows::new(body, &Probe::of(body, &[x], body.shape(x)), axes);
    if rows.swept.count().range().1 <= SHORT_ROW {
        return short_rows(body, node);
    }
    launch("reduce", body, rows.teams.threads(), |k, evaluator| {
        rows.write(k, evaluator, &[node], |k, evaluator, member, start| {
            k.within(&[(member.rank, Dim::ONE)], |k, _| {
                let index = reshape_index(k, start, body.shape(node.results[0]), shape);
                let element = evaluator.at(k, output, &index);
                evaluator.store(k, &index, element);
            });
        })
    })
}

/// A thread for each vector of results.
fn short_rows(body: &Graph, node: &Node) -> Scheduled {
    let output = body.outputs()[0];
    let shape = body.shape(output);
    let probe = Probe::of(body, &[output], shape).with_array(shape);
    let nest = Nest::over(&probe, 0..shape.len());
    let results = Walk::whole(body, &probe, &nest);
    launch("reduce", body, THREADS, |k, evaluator| {
        let tasks = spread(k, results.len(), |k, step| {
            let index = results.index(k, step);
            let element = evaluator.at(k, output, &index);
            evaluator.store(k, &index, element);
        });
        Cost::of_elements(body, tasks, body.ty(node.operands[0]).count(), element_work(body).into())
    })
}

/// Reductions whose results spread back over their rows, as in softmax and the norms. Each sweep
/// after the first finds its row in the cache.
pub(super) fn rows(body: &Graph, reductions: &[&Node], axes: &[usize]) -> Scheduled {
    let output = body.outputs()[0];
    let shape = body.shape(output);
    let rows = Rows::new(body, &Probe::of(body, &[output], shape).with_array(shape), axes);
    launch("rows", body, rows.teams.threads(), |k, evaluator| {
        rows.write(k, evaluator, reductions, |k, evaluator, member, start| {
            member.share_out(k, rows.sweep().len(), |k, step| {
                let index = joined(start, &rows.sweep().index(k, step));
                let element = evaluator.at(k, output, &index);
                evaluator.store(k, &index, element);
            });
        })
    })
}
