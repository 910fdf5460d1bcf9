//! Takes each register tile of a [`FinishedCall`] from its sums to C.
//!
//! That happens as soon as the tile is summed, so its stores wait for the cache while the next one is.

use pdc_format::abi::{Addend, FinishedCall, PANEL};

use super::block::{MAX_PANELS, RegisterTile};
use super::simd::{Simd, WORD, Work};

/// What stands for an addend that is left out. Adding it changes nothing, not even a zero's sign.
static NOTHING: [f32; MAX_PANELS * PANEL] = [-0.0; MAX_PANELS * PANEL];

/// Finishes a tile of so many rows and panels.
///
/// # Safety
///
/// The CPU must have `S`, the tile's call must start a valid [`FinishedCall`], and its sums must be stored.
pub(super) unsafe fn tile<S: Simd>(tile: &RegisterTile, rows: usize, panels: usize) {
    // SAFETY: passed on from the caller.
    unsafe { S::run(&Finishing { tile, rows, panels }) }
}

struct Finishing<'a> {
    tile: &'a RegisterTile<'a>,
    rows: usize,
    panels: usize,
}

impl Work for Finishing<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let Finishing { tile, rows, panels } = *self;
        // SAFETY: passed on from the caller. No lane beyond the call's columns is touched, but in the sums.
        unsafe {
            let call: &FinishedCall = &*tile.finished;
            let columns = (call.product.columns as usize - tile.column).min(panels * PANEL);
            let corner = |start: *const f32, stride: i64| {
                let first = start.offset(tile.row as isize * stride as isize).add(tile.column);
                (first.cast::<u8>(), stride as isize * WORD as isize)
            };
            let addend = |Addend { start, stride }: Addend| match start.is_null() {
                true => (NOTHING.as_ptr().cast(), 0),
                false => corner(start, stride),
            };
            let (mut first, first_stride) = addend(call.addends[0]);
            let (mut second, second_stride) = addend(call.addends[1]);
            let (mut target, target_stride) = corner(call.product.c.cast(), call.product.c_stride);
            let mut sums = tile.c.cast_const();
            let sums_stride = tile.c_stride;
            let low = S::constant(call.low as u32);
            let high = S::constant(call.high as u32);
            let rest = columns % S::LANES;
            let whole = (columns - rest) * WORD;
            for _ in 0..rows {
                let mut at = 0;
                while at < whole {
                    let sum = S::sum_f32(S::load(sums.add(at)), S::load(first.add(at)));
                    let sum = S::sum_f32(sum, S::load(second.add(at)));
                    S::store(target.add(at).cast_mut(), S::min_f32(high, S::max_f32(low, sum)));
                    at += S::LANES * WORD;
                }
                if rest > 0 {
                    let sum = S::sum_f32(S::load(sums.add(at)), S::load_first(first.add(at), rest));
                    let sum = S::sum_f32(sum, S::load_first(second.add(at), rest));
                    let clamped = S::min_f32(high, S::max_f32(low, sum));
                    S::store_first(target.add(at).cast_mut(), clamped, rest);
                }
                sums = sums.wrapping_offset(sums_stride);
                first = first.wrapping_offset(first_stride);
                second = second.wrapping_offset(second_stride);
                target = target.wrapping_offset(target_stride);
            }
        }
    }
}
