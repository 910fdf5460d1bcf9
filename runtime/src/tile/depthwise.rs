//! Depthwise convolution: each column of C has its own column of A.
//!
//! With no stride, what one tap reads for a row is what the next tap reads for the row before. A tall
//! tile then takes three taps at once, and loads each of those vectors once.

use pdc_format::abi::{PANEL, TileCall};

use super::block::{
    Kernel, MAX_PANELS, MAX_ROWS, RegisterTile, Shapes, Sums, ZEROS, finish_of, sweep,
};
use super::simd::{LINE, Simd, WORD};

/// # Safety
///
/// The CPU must have `S`, and the call must be valid.
pub(super) unsafe extern "C" fn run<S: Simd, const FINISHED: bool>(call: *const TileCall) {
    // SAFETY: passed on from the caller.
    unsafe {
        let columns = (*call).columns as usize;
        let finish = finish_of::<S, FINISHED>(call);
        let whole = columns / PANEL;
        sweep(const { &Shapes::of::<S, Depthwise<false>>() }, &*call, finish, 0..whole);
        if columns > whole * PANEL {
            sweep(const { &Shapes::of::<S, Depthwise<true>>() }, &*call, finish, whole..whole + 1);
        }
    }
}

/// The taps that share their loads.
const SHARING: usize = 3;

/// A lower tile would save too few loads to be worth the code.
const MIN_SHARING_ROWS: usize = 5;

/// The step between rows, and a tap's offset, start and end.
///
/// # Safety
///
/// The tap must lie within the call.
#[inline(always)]
unsafe fn description(tile: &RegisterTile, tap: usize) -> (i64, [i64; 3]) {
    // SAFETY: the step comes first, and then three words for each tap.
    unsafe { (*tile.call.offsets, *tile.call.offsets.add(1 + 3 * tap).cast::<[i64; 3]>()) }
}

/// Whether a tap is followed by enough others that each read one row further on.
///
/// # Safety
///
/// The tap must lie within the call.
#[inline(always)]
unsafe fn is_shared(tile: &RegisterTile, tap: usize) -> bool {
    // SAFETY: passed on from the caller, and the others are checked first.
    unsafe {
        let (step, [offset, start, end]) = description(tile, tap);
        let follows = |later: usize| {
            let shift = later as i64;
            let (_, [other_offset, other_start, other_end]) = description(tile, tap + later);
            let is_shifted = other_offset == offset.wrapping_add(shift.wrapping_mul(step));
            is_shifted & (other_start == start - shift) & (other_end == end - shift)
        };
        tap + SHARING <= tile.call.taps as usize && (1..SHARING).all(follows)
    }
}

/// For so many rows of a tile, the address of its first column for this tap, or [`ZEROS`].
///
/// # Safety
///
/// The tap must lie within the call.
#[inline(always)]
unsafe fn runs<const ROWS: usize>(tile: &RegisterTile, tap: usize) -> [*const u8; ROWS] {
    // SAFETY: passed on from the caller.
    let (step, [offset, start, end]) = unsafe { description(tile, tap) };
    let first = tile.row as i64;
    let element = offset + first * step + tile.column as i64;
    let mut address = tile.call.a.wrapping_offset(element as isize * WORD as isize);
    let mut runs = [ZEROS.as_ptr().cast(); ROWS];
    for run in &mut runs {
        *run = address;
        address = address.wrapping_offset(step as isize * WORD as isize);
    }
    if first < start || end < first + ROWS as i64 {
        let inside = (end - start).max(0) as u64;
        for (row, run) in (first..).zip(&mut runs) {
            let is_inside = ((row - start) as u64) < inside;
            *run = std::hint::select_unpredictable(is_inside, *run, ZEROS.as_ptr().cast());
        }
    }
    runs
}

/// `RAGGED` is for a last panel that reaches past the columns of A.
struct Depthwise<const RAGGED: bool>;

impl<const RAGGED: bool> Kernel for Depthwise<RAGGED> {
    const ELEMENT: usize = WORD;
    const WIDTHS: [bool; MAX_PANELS] = [true, !RAGGED, false, !RAGGED];

    #[inline(always)]
    unsafe fn compute<S: Simd, const ROWS: usize, const PANELS: usize>(tile: &RegisterTile) {
        // SAFETY: the CPU has `S`.
        let mut sums = [[unsafe { S::zeros() }; PANELS]; ROWS];
        let columns_left = tile.call.columns as usize - tile.column;
        let mut tap = 0;
        while tap < tile.call.taps as usize {
            // SAFETY: B has a line for each tap and panel, and A is read within its columns.
            unsafe {
                if const { ROWS >= MIN_SHARING_ROWS && !RAGGED } && is_shared(tile, tap) {
                    add_shared::<S, ROWS, PANELS>(&mut sums, tile, tap);
                    tap += SHARING;
                    continue;
                }
                let runs = runs::<ROWS>(tile, tap);
                for (run, lines) in runs.iter().zip(&mut sums) {
                    for (panel, line) in lines.iter_mut().enumerate() {
                        let b = tile.b.add(panel * tile.panel_bytes + tap * LINE);
                        for vector in 0..S::VECTORS {
                            let lane = vector * S::LANES;
                            let a = run.wrapping_add(panel * LINE + lane * WORD);
                            let a = if RAGGED {
                                S::load_first(a, columns_left.saturating_sub(lane))
                            } else {
                                S::load(a)
                            };
                            line[vector] = S::add_f32(line[vector], a, S::load(b.add(lane * WORD)));
                        }
                    }
                }
            }
            tap += 1;
        }
        // SAFETY: passed on from the caller.
        unsafe { tile.store::<S, ROWS, PANELS>(sums, false) };
    }
}

/// Adds the products of the taps from this one on that share their loads.
///
/// # Safety
///
/// The CPU must have `S`, the tile must lie within a valid call, and the tap must be [shared](is_shared).
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the indices name registers")]
unsafe fn add_shared<S: Simd, const ROWS: usize, const PANELS: usize>(
    sums: &mut Sums<S, ROWS, PANELS>,
    tile: &RegisterTile,
    tap: usize,
) {
    // SAFETY: passed on from the caller. Only the runs that some row needs are read.
    unsafe {
        let runs = runs::<{ MAX_ROWS + SHARING - 1 }>(tile, tap);
        // A loop this long would not be unrolled, and the sums would leave their registers.
        macro_rules! for_each_column {
            ($($column:literal)*) => {$(
                if $column < PANELS * S::VECTORS {
                    let [panel, vector] = [$column / S::VECTORS, $column % S::VECTORS];
                    let lane = vector * S::LANES * WORD;
                    let b = tile.b.add(panel * tile.panel_bytes + tap * LINE + lane);
                    let first = S::load(b);
                    let second = S::load(b.add(LINE));
                    let third = S::load(b.add(2 * LINE));
                    let mut own = S::load(runs[0].add(panel * LINE + lane));
                    let mut next = S::pin(S::load(runs[1].add(panel * LINE + lane)));
                    for row in 0..ROWS {
                        let last = S::pin(S::load(runs[row + 2].add(panel * LINE + lane)));
                        let sum = &mut sums[row][panel][vector];
                        *sum = S::add_f32(*sum, own, first);
                        *sum = S::add_f32(*sum, next, second);
                        *sum = S::add_f32(*sum, last, third);
                        own = next;
                        next = last;
                    }
                }
            )*};
        }
        debug_assert!(PANELS * S::VECTORS <= 4, "a tall tile is no wider");
        for_each_column!(0 1 2 3);
    }
}
