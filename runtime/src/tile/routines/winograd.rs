//! Winograd's transforms along one axis of a tile, as a [`WinogradCall`] specifies them.
//!
//! The points are 0, some opposite pairs, and infinity. The two of a pair share their even terms, and
//! have opposite odd ones, so only half of a matrix is read.

use pdc_format::abi::{PANEL, TileCall, ZERO_ROW};
use pdc_format::routines::{MAX_WINOGRAD_CHANNELS, WinogradCall};

use crate::tile::block::ZEROS;
use crate::tile::simd::{Simd, Work};

/// # Safety
///
/// The CPU must have `S`, and `call` must point to a valid [`WinogradCall`].
pub(super) unsafe extern "C" fn to_points<S: Simd>(call: *const TileCall) {
    // SAFETY: passed on from the caller.
    unsafe {
        let call: &WinogradCall = &*call.cast();
        match call.points {
            4 => S::run(&ToPoints::<4>(call)),
            6 => S::run(&ToPoints::<6>(call)),
            _ => S::run(&ToPoints::<8>(call)),
        }
    }
}

/// # Safety
///
/// As for [`to_points`].
pub(super) unsafe extern "C" fn to_results<S: Simd>(call: *const TileCall) {
    // SAFETY: passed on from the caller.
    unsafe {
        let call: &WinogradCall = &*call.cast();
        match call.points {
            4 => S::run(&ToResults::<4>(call)),
            6 => S::run(&ToResults::<6>(call)),
            _ => S::run(&ToResults::<8>(call)),
        }
    }
}

/// One vector of channels at each point of a line. Each method needs a CPU that has `S`, a valid call,
/// and a vector within it.
#[derive(Clone, Copy)]
struct Line<const POINTS: usize> {
    first: *mut f32,
    stride: isize,
    matrix: *const f32,
}

impl<const POINTS: usize> Line<POINTS> {
    #[inline(always)]
    fn of(call: &WinogradCall, line: usize, channel: usize) -> Self {
        let first = call.tile.wrapping_offset(line as isize * call.line_stride as isize);
        let stride = call.point_stride as isize;
        Line { first: first.wrapping_add(channel), stride, matrix: call.matrix }
    }

    #[inline(always)]
    fn at(self, point: usize) -> *mut u8 {
        self.first.wrapping_offset(point as isize * self.stride).cast()
    }

    #[inline(always)]
    unsafe fn weight<S: Simd>(self, row: usize, column: usize) -> S::Vector {
        // SAFETY: passed on from the caller.
        unsafe { S::splat(self.matrix.add(row * POINTS + column).cast()) }
    }

    /// `sum` plus a row of the matrix times every other value, from the `first` on and before the `end`.
    #[inline(always)]
    unsafe fn add_terms<S: Simd>(
        self,
        mut sum: S::Vector,
        row: usize,
        values: &[S::Vector; POINTS],
        [first, end]: [usize; 2],
    ) -> S::Vector {
        for term in 0..(end - first).div_ceil(2) {
            let column = first + 2 * term;
            // SAFETY: passed on from the caller.
            sum = unsafe { S::add_f32(sum, values[column], self.weight::<S>(row, column)) };
        }
        sum
    }

    #[inline(always)]
    unsafe fn store_points<S: Simd>(self, x: &[S::Vector; POINTS]) {
        let last = POINTS - 1;
        // SAFETY: passed on from the caller.
        unsafe {
            // The highest term of each row has a weight of 1.
            S::store(self.at(0), self.add_terms::<S>(x[last - 1], 0, x, [0, last - 1]));
            for pair in 1..POINTS / 2 {
                let row = 2 * pair - 1;
                let even = self.add_terms::<S>(x[last - 1], row, x, [2, last - 1]);
                let lowest = S::mul_f32(x[1], self.weight::<S>(row, 1));
                let odd = self.add_terms::<S>(lowest, row, x, [3, last]);
                S::store(self.at(row), S::sum_f32(even, odd));
                S::store(self.at(row + 1), S::difference_f32(even, odd));
            }
            S::store(self.at(last), self.add_terms::<S>(x[last], last, x, [1, last]));
        }
    }
}

struct ToPoints<'a, const POINTS: usize>(&'a WinogradCall);

impl<const POINTS: usize> Work for ToPoints<'_, POINTS> {
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the indices name registers")]
    unsafe fn run<S: Simd>(&self) {
        const { assert!(MAX_WINOGRAD_CHANNELS <= ZEROS.len()) };
        let call = &{ *self.0 };
        for line in 0..call.lines as usize {
            // SAFETY: passed on from the caller. The zeros are as long as any point.
            unsafe {
                let mut sources = [ZEROS.as_ptr().cast::<f32>(); POINTS];
                for point in 0..POINTS {
                    if call.source.is_null() {
                        sources[point] = Line::<POINTS>::of(call, line, 0).at(point).cast();
                    } else if let offset = *call.offsets.add(line * POINTS + point)
                        && offset != ZERO_ROW
                    {
                        sources[point] = call.source.offset(offset as isize);
                    }
                }
                let mut energies = [S::zeros(); POINTS];
                for panel in 0..call.channels as usize / PANEL {
                    for vector in 0..S::VECTORS {
                        let channel = panel * PANEL + vector * S::LANES;
                        let mut x = [S::constant(0); POINTS];
                        for point in 0..POINTS {
                            x[point] = S::load(sources[point].add(channel).cast());
                            let energy = &mut energies[point][vector];
                            *energy = S::add_f32(*energy, x[point], x[point]);
                        }
                        Line::<POINTS>::of(call, line, channel).store_points::<S>(&x);
                    }
                }
                if !call.energies.is_null() {
                    store_energies::<S>(call, line, &{ energies });
                }
            }
        }
    }
}

/// Sums the energies of a line's points by cells. Halving gives AVX2 and AVX-512 the same bits.
///
/// # Safety
///
/// The CPU must have `S`, and the line must lie within a valid call.
#[inline(always)]
unsafe fn store_energies<S: Simd>(call: &WinogradCall, line: usize, points: &[S::Line]) {
    let mut target = call.energies.wrapping_add(line);
    let mut point = 0;
    while point < points.len() {
        // SAFETY: passed on from the caller.
        unsafe {
            let mut sums = S::zeros();
            let end = points.len().min(point + call.cell_length as usize);
            while point < end {
                for vector in 0..S::VECTORS {
                    sums[vector] = S::sum_f32(sums[vector], points[point][vector]);
                }
                point += 1;
            }
            let mut total = sums[0];
            for vector in 1..S::VECTORS {
                total = S::sum_f32(total, sums[vector]);
            }
            for level in (0..S::LANES.ilog2()).rev() {
                total = S::sum_f32(total, S::swap_lanes(total, 1 << level));
            }
            *target = *(&raw const total).cast::<f32>();
        }
        target = target.wrapping_offset(call.energy_stride as isize);
    }
}

struct ToResults<'a, const POINTS: usize>(&'a WinogradCall);

impl<const POINTS: usize> Work for ToResults<'_, POINTS> {
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the indices name registers")]
    unsafe fn run<S: Simd>(&self) {
        let call = &{ *self.0 };
        let results = call.results as usize;
        let last = POINTS - 1;
        for line in 0..call.lines as usize {
            for vector in 0..call.channels as usize / S::LANES {
                let line = Line::<POINTS>::of(call, line, vector * S::LANES);
                // SAFETY: passed on from the caller.
                unsafe {
                    // The sum of each pair is for the even results, and its difference for the odd.
                    let mut pairs = [[S::constant(0); POINTS]; 2];
                    for pair in 1..POINTS / 2 {
                        let positive = S::load(line.at(2 * pair - 1));
                        let negative = S::load(line.at(2 * pair));
                        pairs[0][2 * pair - 1] = S::sum_f32(positive, negative);
                        pairs[1][2 * pair - 1] = S::difference_f32(positive, negative);
                    }
                    let mut sum = S::load(line.at(0));
                    let at_infinity = S::load(line.at(last));
                    for result in 0..POINTS {
                        sum = line.add_terms::<S>(sum, result, &pairs[result % 2], [1, last]);
                        if result + 1 == results {
                            S::store(line.at(result), S::sum_f32(sum, at_infinity));
                            break;
                        }
                        S::store(line.at(result), sum);
                        sum = S::constant(0);
                    }
                }
            }
        }
    }
}
