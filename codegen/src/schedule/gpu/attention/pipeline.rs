//! The loop over an attention's keys. Shared memory holds the queries, and a ring of *stages* that
//! each have a tile of keys and a tile of values.
//!
//! ```text
//! fetch the queries, and the tiles for the first steps
//! for step along the keys:
//!     wait for this step's copies
//!     barrier                                  every thread has finished the step before
//!     fetch the tiles of a later step
//!     scores = queries . keys                  `wgmma` starts this before the fetch
//!     weights = softmax(scale * scores + bias), so far
//!     sums += weights . values
//! ```
//!
//! A head that is too deep for one tile has only its values in the ring. Each step then fetches its
//! queries and keys a few features at a time, and waits for them.

use pdc_ir::{DType, Dim};

use super::Block;
use super::mixture::Mixture;
use crate::kernel::{Async, KernelBuilder};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::gpu::accumulator::{Accumulator, Engine};
use crate::schedule::gpu::operand::{DEPTH, OUTER, Operand};
use crate::schedule::gpu::split;
use crate::schedule::gpu::staging::{Staging, await_tiles, stage_of};
use crate::schedule::gpu::tile::SharedTile;

/// The operands, as indices into [`Pipeline::operands`] and [`Pipeline::tiles`].
const QUERIES: usize = 0;
const KEYS: usize = 1;
const VALUES: usize = 2;

/// A `(position, limit)` that always holds.
const ALWAYS: (Dim, Dim) = (Dim::ZERO, Dim::ONE);

pub(super) struct Pipeline<'a> {
    block: &'a Block<'a>,
    operands: &'a [Operand<'a>; 3],
    /// Each operand's tile in the first stage.
    tiles: [SharedTile; 3],
    /// This block's first step along the keys, and how many it takes.
    first: Dim,
    steps: Dim,
    /// The steps of all the keys.
    all_steps: Dim,
}

impl<'a> Pipeline<'a> {
    /// The pipeline for one `part` of the keys.
    pub fn new(
        k: &mut KernelBuilder,
        block: &'a Block<'a>,
        operands: &'a [Operand<'a>; 3],
        part: Dim,
        parts: Dim,
    ) -> Pipeline<'a> {
        let blocking = block.blocking;
        let dtype = block.attention.dtype;
        let key_stages = if blocking.holds_depth { blocking.stages } else { 1 };
        // Only tiles of 16-bit elements can be read in either order. Others are transposed as they
        // are copied.
        let side = if dtype.is_half() { OUTER } else { DEPTH };
        let tiles = [
            SharedTile::new(k, "q_tile", dtype, [blocking.queries, blocking.depth], DEPTH, 1),
            SharedTile::new(
                k,
                "k_tiles",
                dtype,
                [blocking.keys, blocking.depth],
                DEPTH,
                key_stages,
            ),
            SharedTile::new(
                k,
                "v_tiles",
                dtype,
                [blocking.columns, blocking.keys],
                side,
                blocking.stages,
            ),
        ];
        let all_steps = block.keys.count.ceil_div(blocking.keys);
        let [first, steps] = split::share(k, all_steps, part, parts);
        Pipeline { block, operands, tiles, first, steps, all_steps }
    }

    /// Writes the loop, and gives what each warp has made of its keys.
    pub fn run(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator) -> Mixture {
        let Block { attention, blocking, .. } = *self.block;
        let is_wgmma = blocking.engine == Engine::Wgmma;
        // With a stage to spare, a step's last `wgmma` runs on until the next step needs its sums.
        let runs_on = is_wgmma && blocking.stages > 2;
        let lead = blocking.stages - 1 - i64::from(runs_on);
        for step in 0..lead {
            self.fetch(k, evaluator, step.into());
            // The queries may be computed, so they come after the copies that they would hold up.
            if step == 0 && blocking.holds_depth {
                let corner = [self.block.row, Dim::ZERO];
                let needed = (Dim::ZERO, self.steps);
                self.fill(k, evaluator, QUERIES, self.tiles[QUERIES], corner, needed);
            }
            k.issue(Async::CommitCopies);
        }

        let shape = [blocking.queries, blocking.keys];
        let scores =
            Accumulator::new(k, "scores", blocking.engine, DType::F32, shape, blocking.warps);
        let sums = scores.chained(k, "sums", blocking.columns);
        let mixture = Mixture::new(k, sums, attention.units);
        k.for_range(Dim::ZERO, self.steps, self.all_steps, |k, step| {
            k.named_position("step", step);
            let stage = stage_of(k, step, self.block.blocking.stages);
            let tile_bias = attention.bias.prepare(k, evaluator, self.block, self.first, step);
            scores.clear(k);
            await_tiles(k, blocking.engine, lead - 1);

            let multiply = |k: &mut KernelBuilder| {
                scores.add_tiles(k, self.tiles[QUERIES], self.tiles[KEYS].stage(stage));
            };
            if !blocking.holds_depth {
                self.multiply_in_pieces(k, evaluator, &scores, self.first + step);
            } else if is_wgmma {
                multiply(k);
            }
            self.fetch(k, evaluator, step + lead);
            // An empty group still counts, so the wait above always means this step's.
            k.issue(Async::CommitCopies);
            if is_wgmma {
                k.finish_wgmmas(scores.sums);
                k.issue(Async::Pin(mixture.sums.sums.buffer));
            } else if blocking.holds_depth {
                multiply(k);
            }

            tile_bias.apply(k, evaluator, &scores);
            mixture.weigh(k, &scores);
            mixture.sums.add_held(k, &scores, self.tiles[VALUES].stage(stage));
            if is_wgmma && !runs_on {
                k.finish_wgmmas(mixture.sums.sums);
            }
        });
        if runs_on {
            k.finish_wgmmas(mixture.sums.sums);
        }
        mixture
    }

    /// Starts to fill the stage of one of this block's steps, if it has so many.
    fn fetch(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, step: Dim) {
        let stage = stage_of(k, step, self.block.blocking.stages);
        let needed = (step, self.steps);
        let step = self.first + step;
        if self.block.blocking.holds_depth {
            self.fill(k, evaluator, KEYS, self.tiles[KEYS].stage(stage), [step, Dim::ZERO], needed);
        }
        let tile = self.tiles[VALUES].stage(stage);
        self.fill(k, evaluator, VALUES, tile, [self.block.column, step], needed);
    }

    /// Adds up the scores of one `step` over a head that is deeper than the tiles.
    fn multiply_in_pieces(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        scores: &Accumulator,
        step: Dim,
    ) {
        let Block { attention, blocking, row, .. } = *self.block;
        k.for_each(attention.sequences.key_width.ceil_div(blocking.depth), |k, piece| {
            self.fill(k, evaluator, QUERIES, self.tiles[QUERIES], [row, piece], ALWAYS);
            self.fill(k, evaluator, KEYS, self.tiles[KEYS], [step, piece], ALWAYS);
            k.issue(Async::CommitCopies);
            await_tiles(k, blocking.engine, 0);
            scores.add_tiles(k, self.tiles[QUERIES], self.tiles[KEYS]);
            if blocking.engine == Engine::Wgmma {
                k.finish_wgmmas(scores.sums);
            }
            k.barrier();
        });
    }

    /// Starts to fill a `tile` of one operand, if `needed`. Its `corner` is counted in tiles.
    fn fill(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        operand: usize,
        tile: SharedTile,
        corner: [Dim; 2],
        needed: (Dim, Dim),
    ) {
        let order = |k: &mut KernelBuilder, position| match operand {
            KEYS => self.block.key_at(k, position),
            _ => position,
        };
        let staging = Staging::new(k, &self.operands[operand], &[], tile, corner[OUTER], order);
        // The scores and the sums leave no registers in which computed vectors could wait.
        let fetched = staging.fetch(k, evaluator, tile, corner[DEPTH], needed);
        staging.land(k, fetched, needed);
    }
}

impl Block<'_> {
    /// The key, counted from a step's first, whose scores are in a `column`.
    pub(super) fn key_at(&self, k: &KernelBuilder, column: Dim) -> Dim {
        self.blocking.engine.held_depth(k, self.attention.dtype, column)
    }
}
