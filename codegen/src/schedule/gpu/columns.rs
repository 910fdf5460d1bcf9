//! One reduction whose operand is contiguous across its results, as in a mean over tokens or
//! pixels. A [team](super::team) reduces a vector of results, and neighbouring threads are in
//! neighbouring teams, so that a warp reads whole cache lines.
//!
//! ```text
//! parallel for group of vectors of results, one to a team:
//!     partials[thread] = reduce this thread's share of the vector's columns
//!     barrier
//!     the team's first thread reduces its partials, and runs the epilogue
//!     barrier
//! ```

use pdc_ir::{Dim, Graph, Node, Op};

use super::collapsed::{CollapsedLoop, merge_indices};
use super::team::Teams;
use super::{if_below, launch};
use crate::schedule::evaluator::Resident;
use crate::schedule::loops::Fold;
use crate::schedule::views::reshape_index;
use crate::schedule::{Cost, Scheduled, element_work};

pub(super) fn schedule(
    body: &Graph,
    node: &Node,
    results: CollapsedLoop,
    along_column: CollapsedLoop,
    teams: Teams,
) -> Scheduled {
    let Op::Reduce { op, .. } = node.op else { unreachable!("it is a reduction") };
    let x = node.operands[0];
    let output = body.outputs()[0];
    let lanes = results.lanes;
    let fold = Fold { op, dtype: body.ty(x).dtype, outer_lanes: lanes };
    launch("reduce", body, teams.threads(), |k, evaluator| {
        let member = teams.join(k);
        let partials = k.shared("partials", fold.dtype, teams.threads() * lanes as i64);
        let lane = k.lane(lanes);
        let partial_of = |rank: Dim| (rank * teams.count + member.team) * lanes + lane;
        let tasks = results.len().ceil_div(teams.count);
        k.tasks(tasks, |k, task| {
            let vector = k.named_position("vector", task * teams.count + member.team);
            if_below(k, vector, results.len(), |k, vector| {
                let start = results.index(k, vector);
                let partial = member.reduce_share(k, fold, along_column.len(), |k, step| {
                    let index = merge_indices(&start, &along_column.index(k, step));
                    evaluator.at(k, x, &index)
                });
                k.store(partials, partial_of(member.rank), partial);
            });
            k.barrier();
            k.within(&[(vector, results.len()), (member.rank, Dim::ONE)], |k, checked| {
                let total = fold.reduce_axis(k, teams.size.into(), 1, &mut |k, rank| {
                    k.load(partials, partial_of(rank))
                });
                evaluator.residents.insert(node.results[0], Resident::Var(total));
                let start = results.index(k, checked[0]);
                let index =
                    reshape_index(k, &start, body.shape(node.results[0]), body.shape(output));
                let element = evaluator.at(k, output, &index);
                evaluator.store(k, &index, element);
            });
            k.barrier();
        });
        Cost::of_elements(body, tasks, body.ty(x).count(), element_work(body).into())
    })
}
