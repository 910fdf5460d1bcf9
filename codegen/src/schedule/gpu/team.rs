//! Teams: groups of threads within one block that compute one result together.
//!
//! A team may be smaller than a warp or span several. It reduces like this:
//!
//! ```text
//! partial = reduce element[rank], element[rank + size], ...
//! partial = reduce partial over the team's threads in this warp, by shuffles
//! if the team spans several warps:
//!     shared[thread] = partial
//!     barrier
//!     total = reduce shared[one thread of the team from each warp]
//!     barrier
//! ```

use pdc_ir::{DType, Dim, ReduceOp};
use pdc_passes::processor::gpu::WARP;

use super::if_below;
use crate::kernel::{KernelBuilder, Var};
use crate::schedule::loops::Fold;

/// How many reads a thread starts before it uses the first, so that their waits overlap.
const LOADS_IN_FLIGHT: i64 = 4;

/// How a block divides into `count` teams of `size` threads. Both are powers of two.
#[derive(Clone, Copy)]
pub(super) struct Teams {
    pub count: i64,
    pub size: i64,
    /// Whether neighbouring threads are in different teams, rather than in the same one.
    pub interleaved: bool,
}

/// One thread, as a member of its team.
#[derive(Clone, Copy)]
pub(super) struct Member {
    teams: Teams,
    /// The team's number within the block.
    pub team: Dim,
    /// The thread's number within the team.
    pub rank: Dim,
}

impl Teams {
    pub fn threads(self) -> i64 {
        self.count * self.size
    }

    /// The difference in thread number between consecutive ranks of a team.
    fn stride(self) -> i64 {
        if self.interleaved { self.count } else { 1 }
    }

    /// Works out the current thread's team and rank.
    pub fn join(self, k: &mut KernelBuilder) -> Member {
        let thread = k.thread();
        let team = ("team", self.count);
        let rank = ("rank", self.size);
        if self.interleaved {
            let [rank, team] = k.fixed_coordinates(thread, [rank, team]);
            Member { teams: self, team, rank }
        } else {
            let [team, rank] = k.fixed_coordinates(thread, [team, rank]);
            Member { teams: self, team, rank }
        }
    }
}

impl Member {
    /// Reduces a scalar from each thread of the team, and gives them all the result. It may shuffle
    /// and wait at barriers, so every thread of the block must reach it.
    pub fn all_reduce(self, k: &mut KernelBuilder, fold: Fold, mut value: Var) -> Var {
        let teams = self.teams;
        let stride = teams.stride();
        // The bits of a thread's position in its warp that hold its rank.
        let rank_bits = ((teams.size - 1) * stride) % WARP;
        if rank_bits != 0 {
            value = k.reduce_warp(fold.op, value, rank_bits as u32);
        }
        // Threads of the team that are this far apart are in different warps.
        let partial_stride = stride.max(WARP);
        let warps = teams.size * stride / partial_stride;
        if warps <= 1 {
            return value;
        }
        let partials = k.board(fold.dtype);
        let thread = k.thread();
        k.store(partials, thread, value);
        k.barrier();
        let first_thread = if teams.interleaved { self.team } else { self.team * teams.size };
        let total = fold.reduce_axis(k, warps.into(), 1, &mut |k, warp| {
            k.load(partials, first_thread + warp * partial_stride)
        });
        // The next reduction of this type writes to the same buffer.
        k.barrier();
        total
    }

    /// Runs `body` at the positions `rank`, `rank + size` and so on, below `count`.
    pub fn stride_loop(
        self,
        k: &mut KernelBuilder,
        count: Dim,
        body: impl FnOnce(&mut KernelBuilder, Dim),
    ) {
        k.for_each(count.ceil_div(self.teams.size), |k, round| {
            let position = k.named_position("at", round * self.teams.size + self.rank);
            if_below(k, position, count, body);
        });
    }

    /// Reduces `element`, lane by lane, over the positions that
    /// [`stride_loop`](Self::stride_loop) gives this thread.
    pub fn reduce_share(
        self,
        k: &mut KernelBuilder,
        fold: Fold,
        count: Dim,
        mut element: impl FnMut(&mut KernelBuilder, Dim) -> Var,
    ) -> Var {
        let rounds = count.ceil_div(self.teams.size);
        let together = rounds.range().1.clamp(1, LOADS_IN_FLIGHT);
        let total = fold.reduce_axis(k, rounds.ceil_div(together), 1, &mut |k, group| {
            let elements = (0..together).map(|round| {
                let position = (group * together + round) * self.teams.size + self.rank;
                let inside = k.clamped(position, count);
                let element = element(k, inside);
                identity_beyond(k, fold, position, count, element)
            });
            let elements = elements.collect();
            fold.of_values(k, elements)
        });
        k.splat(total, fold.outer_lanes)
    }
}

/// `element` if its position is below `extent`, and otherwise what leaves the reduction unchanged.
pub(super) fn identity_beyond(
    k: &mut KernelBuilder,
    fold: Fold,
    position: Dim,
    extent: Dim,
    element: Var,
) -> Var {
    let element = k.splat(element, fold.outer_lanes);
    if position.at_most(extent - 1) == Some(true) {
        return element;
    }
    let [position, extent] = [position, extent].map(|dim| k.index(dim));
    let is_inside = k.less(position, extent);
    let identity = identity(k, fold.op, fold.dtype);
    k.select(is_inside, element, identity)
}

/// The constant that leaves a reduction unchanged, such as 0 for a sum.
pub(super) fn identity(k: &mut KernelBuilder, op: ReduceOp, dtype: DType) -> Var {
    k.constant(dtype, op.identity(dtype))
}
