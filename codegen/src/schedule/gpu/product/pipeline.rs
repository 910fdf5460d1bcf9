//! The loop over a product's depth. Shared memory holds a ring of *stages*, each with a tile of
//! both operands, so several tiles are on their way while one is multiplied.
//!
//! ```text
//! fetch the weights' tiles for the first steps      while the launch before this one still runs
//! wait for the earlier launches
//! fetch the other tiles for the first steps
//! for step along the depth:
//!     wait for this step's copies
//!     barrier                                       every thread has finished the step before
//!     fetch the tiles of a later step, into the stage that has been free the longest
//!     sums += left tile . right tile
//! ```
//!
//! A `wgmma` is started before the fetch, and is left running until the next step has started its
//! own. So it is still reading its stage at the next barrier, and one stage fewer is in flight.

use pdc_ir::Dim;

use crate::kernel::{Async, KernelBuilder};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::gpu::accumulator::{Accumulator, Engine};
use crate::schedule::gpu::staging::{Staging, await_tiles, stage_of};
use crate::schedule::gpu::tile::SharedTile;
use crate::schedule::gpu::tiling::Tiling;

/// One operand's part in the pipeline.
pub(super) struct Feed<'a> {
    pub staging: Staging<'a>,
    /// Its tile in the first stage.
    pub tile: SharedTile,
    /// Whether it reads only weights, which no launch writes.
    pub is_constant: bool,
}

pub(super) struct Pipeline<'a> {
    pub feeds: [Feed<'a>; 2],
    pub tiling: Tiling,
    /// This block's first step along the depth, and how many it takes.
    pub first: Dim,
    pub steps: Dim,
    /// The steps of the whole depth.
    pub all_steps: Dim,
}

impl Pipeline<'_> {
    /// Fetches the first tiles, and waits for the earlier launches.
    pub fn start(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator) {
        let mut fill = |k: &mut KernelBuilder, are_constant: bool| {
            k.for_each(self.tiling.lead().into(), |k, step| {
                let needed = (k.named_position("stage", step), self.steps);
                for feed in self.feeds.iter().filter(|feed| feed.is_constant == are_constant) {
                    let tile = feed.tile.stage(step);
                    let fetched = feed.staging.fetch(k, evaluator, tile, self.first + step, needed);
                    feed.staging.land(k, fetched, needed);
                }
                // The early copies all join the first group.
                if !are_constant {
                    k.issue(Async::CommitCopies);
                }
            });
        };
        if self.feeds.iter().any(|feed| feed.is_constant) {
            fill(k, true);
        }
        k.await_previous();
        fill(k, false);
    }

    /// Adds this block's part of the depth to `sums`.
    pub fn run(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, sums: &Accumulator) {
        let is_wgmma = self.tiling.engine == Engine::Wgmma;
        let lead = self.tiling.lead();
        k.for_range(Dim::ZERO, self.steps, self.all_steps, |k, step| {
            let stage = stage_of(k, step, self.tiling.stages);
            let [left, right] = self.feeds.each_ref().map(|feed| feed.tile.stage(stage));
            k.named_position("step", step);
            await_tiles(k, self.tiling.engine, lead - 1);
            if is_wgmma {
                sums.add_tiles(k, left, right);
            }

            let later = step + lead;
            let needed = (later, self.steps);
            let free = stage_of(k, later, self.tiling.stages);
            let fetched = self.feeds.each_ref().map(|feed| {
                feed.staging.fetch(k, evaluator, feed.tile.stage(free), self.first + later, needed)
            });
            // An empty group still counts, so the wait above always means this step's.
            k.issue(Async::CommitCopies);
            if !is_wgmma {
                sums.add_tiles(k, left, right);
            }
            for (feed, fetched) in self.feeds.iter().zip(fetched) {
                feed.staging.land(k, fetched, needed);
            }
            if is_wgmma {
                k.issue(Async::AwaitWgmmas { pending: 1 });
            }
        });
        if is_wgmma {
            k.finish_wgmmas(sums.sums);
        }
    }
}
