//! Transposes keys into panels, in which a row has one feature of [`WIDTH`] keys.

use std::ops::Range;

use pdc_format::abi::PANEL;
use pdc_format::attention::KEY_FEATURES;

use super::prefetch::Prefetcher;
use crate::tile::routines::floats::WIDTH;
use crate::tile::simd::{Simd, Work};

pub(super) struct Transposition<'a> {
    pub keys: *const f32,
    pub stride: isize,
    /// The features of a key.
    pub width: usize,
    /// Only these keys are read. The nearest of them stands in for any other of their panels.
    pub needed: Range<usize>,
    pub panels: *mut f32,
    pub panel_len: usize,
    pub ahead: &'a Prefetcher,
}

impl Work for Transposition<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let Range { start, end } = self.needed;
        let mut ahead = self.ahead.0.get();
        for first in (start / WIDTH * WIDTH..end.next_multiple_of(WIDTH)).step_by(S::LANES) {
            let mut keys = [self.keys; PANEL];
            for (lane, key) in keys.iter_mut().enumerate().take(S::LANES) {
                let nearest = (first + lane).max(start).min(end - 1);
                *key = self.keys.wrapping_offset(nearest as isize * self.stride);
            }
            let target = self.panels.wrapping_add(first / WIDTH * self.panel_len + first % WIDTH);
            for feature in (0..self.width).step_by(KEY_FEATURES) {
                // SAFETY: the caller vouches for the needed keys, up to a multiple of four features,
                // and for panels with so many rows.
                unsafe {
                    // It asks for half as many lines as it reads.
                    for _ in 0..S::LANES / 8 {
                        ahead.advance::<S>();
                    }
                    let [even_low, even_high] = S::zip_32(
                        every_fourth::<S>(&keys, 0, feature),
                        every_fourth::<S>(&keys, 2, feature),
                    );
                    let [odd_low, odd_high] = S::zip_32(
                        every_fourth::<S>(&keys, 1, feature),
                        every_fourth::<S>(&keys, 3, feature),
                    );
                    let rows = [S::zip_32(even_low, odd_low), S::zip_32(even_high, odd_high)];
                    for (row, &vector) in rows.as_flattened().iter().enumerate() {
                        S::store(target.add((feature + row) * WIDTH).cast(), vector);
                    }
                }
            }
        }
        self.ahead.0.set(ahead);
    }
}

/// Four features of every fourth key, from the `first` on.
///
/// # Safety
///
/// The CPU must have `S`, and the first [`Simd::LANES`] keys must have those features.
#[inline(always)]
unsafe fn every_fourth<S: Simd>(
    keys: &[*const f32; PANEL],
    first: usize,
    feature: usize,
) -> S::Vector {
    let quarter = |index: usize| keys[first + 4 * index].wrapping_add(feature).cast();
    // SAFETY: passed on from the caller.
    unsafe { S::load_quarters([quarter(0), quarter(1), quarter(2), quarter(3)]) }
}
