//! The tile kernels for [attention](pdc_format::attention).
//!
//! ```text
//! transpose the run's keys, so that a vector has one feature of several keys
//! for block of rows:
//!     scores = queries . keys                   only for the keys that some row of the block sees
//!     for row:  weights = exp(scores - their greatest), with zeros for the keys that it does not see
//!     sums = weights . values                   which are read in place
//!     join the block's mixture to that of the earlier runs
//! ```
//!
//! One body serves a step of decoding and a long prompt, and each sum has one order.

mod keys;
mod mixture;
mod prefetch;
mod product;
mod softmax;
#[cfg(test)]
pub(super) mod tests;

use std::ops::Range;
use std::slice;

use pdc_format::abi::{Tile, TileCall, TileFn};
use pdc_format::attention::{AttendCall, BLOCK_ROWS, JoinCall, KEY_FEATURES, RUN, Sight};

use super::routines::floats::WIDTH;
use super::simd::Simd;
use keys::Transposition;
use mixture::{Join, Mixture};
use prefetch::Prefetcher;
use product::Product;
use softmax::Softmax;

/// The version for `S` of a tile kernel, if that is for attention.
pub(super) fn kernel<S: Simd>(tile: Tile) -> Option<TileFn> {
    match tile {
        Tile::Attend => Some(attend::<S>),
        Tile::JoinMixtures => Some(join::<S>),
        _ => None,
    }
}

/// # Safety
///
/// The CPU must have `S`, and `call` must point to a valid [`AttendCall`].
unsafe extern "C" fn attend<S: Simd>(call: *const TileCall) {
    // SAFETY: passed on from the caller.
    unsafe { Run::new(&*call.cast::<AttendCall>()).attend::<S>() }
}

/// # Safety
///
/// The CPU must have `S`, and `call` must point to a valid [`JoinCall`].
unsafe extern "C" fn join<S: Simd>(call: *const TileCall) {
    // SAFETY: passed on from the caller.
    let call = unsafe { *call.cast::<JoinCall>() };
    let rows = call.rows as usize;
    let width = call.width as usize;
    let into = Mixture::at(call.mixture, rows, width);
    for part in 0..call.count as usize {
        let start = call.parts.wrapping_add(part * Mixture::len(rows, width));
        let from = Mixture::at(start.cast_mut(), rows, width);
        // SAFETY: the call has so many mixtures, and a join only reads the second.
        unsafe { S::run(&Join { into, from, rows }) };
    }
}

/// A call, with its workspace divided.
struct Run<'a> {
    call: &'a AttendCall,
    sights: &'a [Sight],
    /// `[RUN / WIDTH][key_width, padded][WIDTH]`
    transposed: *mut f32,
    /// The elements of one of those panels.
    panel_len: usize,
    /// `[BLOCK_ROWS][RUN]`
    scores: *mut f32,
    /// The mixture of one block.
    own: Mixture,
}

impl<'a> Run<'a> {
    /// # Safety
    ///
    /// The call must be valid.
    unsafe fn new(call: &'a AttendCall) -> Run<'a> {
        let panel_len = (call.key_width as usize).next_multiple_of(KEY_FEATURES) * WIDTH;
        let scores = call.workspace.wrapping_add(panel_len * (RUN / WIDTH));
        let own = scores.wrapping_add(BLOCK_ROWS * RUN);
        Run {
            call,
            // SAFETY: there is one for each row.
            sights: unsafe { slice::from_raw_parts(call.sights, call.rows as usize) },
            transposed: call.workspace,
            panel_len,
            scores,
            own: Mixture::at(own, BLOCK_ROWS, call.width as usize),
        }
    }

    /// # Safety
    ///
    /// The CPU must have `S`.
    unsafe fn attend<S: Simd>(&self) {
        let call = self.call;
        let seen = seen_by_any(self.sights, call.first_key);
        if seen.is_empty() {
            return;
        }
        let ahead = prefetch::plan(call, &self.sights[0], seen.clone());
        let transposition = Transposition {
            keys: call.keys,
            stride: call.key_stride as isize,
            width: call.key_width as usize,
            needed: seen,
            panels: self.transposed,
            panel_len: self.panel_len,
            ahead: &ahead[0],
        };
        // SAFETY: some row sees the last of these keys, and the workspace has room for a run.
        unsafe { S::run(&transposition) };

        for (block, sights) in self.sights.chunks(BLOCK_ROWS).enumerate() {
            // SAFETY: passed on from the caller. The block sees no key that was not transposed.
            unsafe { self.attend_block::<S>(block * BLOCK_ROWS, sights, &ahead) };
        }
    }

    /// # Safety
    ///
    /// The CPU must have `S`, and the keys that these rows see must have been transposed.
    unsafe fn attend_block<S: Simd>(
        &self,
        first_row: usize,
        sights: &[Sight],
        [while_scoring, while_mixing]: &[Prefetcher; 2],
    ) {
        let call = self.call;
        let seen = seen_by_any(sights, call.first_key);
        if seen.is_empty() {
            return;
        }
        let rows = sights.len();
        let key_width = call.key_width as usize;
        let width = call.width as usize;
        let panels = seen.start / WIDTH..seen.end.div_ceil(WIDTH);
        let scoring = |panel: usize| Product {
            left: call.queries.wrapping_add(first_row * key_width),
            left_stride: key_width,
            right: self.transposed.wrapping_add(panel * self.panel_len),
            right_stride: WIDTH as isize,
            depth: key_width,
            result: self.scores.wrapping_add(panel * WIDTH),
            result_stride: RUN,
            ahead: while_scoring,
        };
        let softmax = Softmax {
            scores: self.scores,
            sights,
            first_key: call.first_key,
            seen: seen.clone(),
            bias: call.bias,
            cap: f32::from_bits(call.cap as u32),
            mixture: self.own,
        };
        let mixing = Product {
            left: self.scores.wrapping_add(seen.start),
            left_stride: RUN,
            right: call.values.wrapping_offset(seen.start as isize * call.value_stride as isize),
            right_stride: call.value_stride as isize,
            depth: seen.len(),
            result: self.own.sums,
            result_stride: width,
            ahead: while_mixing,
        };
        let into = Mixture::at(call.mixture, self.sights.len(), width).skip(first_row);
        // SAFETY: each step reads the call's operands at keys that a row sees, or what the step
        // before it has left in the workspace.
        unsafe {
            panels.for_each(|panel| scoring(panel).compute::<S>(rows, WIDTH));
            S::run(&softmax);
            mixing.compute::<S>(rows, width);
            S::run(&Join { into, from: self.own, rows });
        }
    }
}

/// The keys that a row sees of the run from `first_key` on, counted from that.
#[inline(always)]
fn seen_by(sight: &Sight, first_key: i64) -> Range<usize> {
    let within = |key: i64| (key - first_key).clamp(0, RUN as i64) as usize;
    within(sight.first)..within(sight.end)
}

/// The shortest range that covers those of several rows.
#[inline(never)]
fn seen_by_any(sights: &[Sight], first_key: i64) -> Range<usize> {
    let ranges = sights.iter().map(|sight| seen_by(sight, first_key));
    let cover = |a: Range<usize>, b: Range<usize>| a.start.min(b.start)..a.end.max(b.end);
    ranges.filter(|range| !range.is_empty()).reduce(cover).unwrap_or(0..0)
}
