//! Threads of one block that work on one result together.

use pdc_ir::{DType, Dim, ReduceOp};

use crate::kernel::{KernelBuilder, Var, WARP};
use crate::schedule::loops::Fold;

/// How a block divides into teams. Both numbers are powers of two.
#[derive(Clone, Copy)]
pub(super) struct Teams {
    pub count: i64,
    pub size: i64,
    /// Whether neighbouring threads are in different teams, rather than in the same.
    pub interleaved: bool,
}

/// A thread's place among the teams.
#[derive(Clone, Copy)]
pub(super) struct Member {
    teams: Teams,
    pub team: Dim,
    pub rank: Dim,
}

impl Teams {
    pub fn threads(self) -> i64 {
        self.count * self.size
    }

    /// The distance between the threads of a team.
    fn stride(self) -> i64 {
        if self.interleaved { self.count } else { 1 }
    }

    pub fn join(self, k: &mut KernelBuilder) -> Member {
        let thread = k.thread();
        let team = ("team", self.count);
        let rank = ("rank", self.size);
        if self.interleaved {
            let [rank, team] = k.cell(thread, [rank, team]);
            Member { teams: self, team, rank }
        } else {
            let [team, rank] = k.cell(thread, [team, rank]);
            Member { teams: self, team, rank }
        }
    }
}

impl Member {
    /// Combines a scalar from each thread of the team, and gives them all the result: by shuffles
    /// within a warp, then through shared memory. The whole block must reach it.
    pub fn combine(self, k: &mut KernelBuilder, fold: Fold, mut value: Var) -> Var {
        let teams = self.teams;
        let stride = self.teams.stride();
        let bits = ((teams.size - 1) * stride) % WARP;
        if bits != 0 {
            value = k.reduce_warp(fold.op, value, bits as u32);
        }
        let apart = stride.max(WARP);
        let warps = teams.size * stride / apart;
        if warps <= 1 {
            return value;
        }
        let partials = k.board(fold.dtype);
        let thread = k.thread();
        k.store(partials, thread, value);
        k.barrier();
        let first = if teams.interleaved { self.team } else { self.team * teams.size };
        let total =
            fold.along(k, warps.into(), 1, &mut |k, at| k.load(partials, first + at * apart));
        k.barrier();
        total
    }

    /// Runs `body` at this thread's share of the positions below `count`.
    pub fn share_out(
        self,
        k: &mut KernelBuilder,
        count: Dim,
        body: impl FnOnce(&mut KernelBuilder, Dim),
    ) {
        k.for_each(count.ceil_div(self.teams.size), |k, round| {
            let position = k.called("at", round * self.teams.size + self.rank);
            k.within(&[(position, count)], |k, at| body(k, at[0]));
        });
    }

    /// Combines `element` at this thread's share of the positions below `count`, into a scalar.
    pub fn fold_share(
        self,
        k: &mut KernelBuilder,
        fold: Fold,
        count: Dim,
        mut element: impl FnMut(&mut KernelBuilder, Dim) -> Var,
    ) -> Var {
        let identity = identity(k, fold.op, fold.dtype);
        let identities = k.splat(identity, fold.outer_lanes);
        let partial = fold.along(k, count.ceil_div(self.teams.size), 1, &mut |k, round| {
            let position = k.called("at", round * self.teams.size + self.rank);
            k.within_or(&[(position, count)], identities, |k, at| element(k, at[0]))
        });
        k.reduce_lanes(fold.op, partial)
    }
}

pub(super) fn identity(k: &mut KernelBuilder, op: ReduceOp, dtype: DType) -> Var {
    k.constant(dtype, op.identity(dtype))
}
