//! Depthwise convolution: each column of C has its own column of A.

use pdc_format::abi::{PANEL, TileCall};

use super::block::{Kernel, MAX_PANELS, RegisterTile, Shapes, ZEROS, finish_of, sweep};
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

/// For each row of a tile, the address of its first column for this tap, or [`ZEROS`].
///
/// # Safety
///
/// The tap must lie within the call.
#[inline(always)]
unsafe fn runs<const ROWS: usize>(tile: &RegisterTile, tap: usize) -> [*const u8; ROWS] {
    // SAFETY: the step comes first, and then three words for each tap.
    let (step, [offset, start, end]) =
        unsafe { (*tile.call.offsets, *tile.call.offsets.add(1 + 3 * tap).cast::<[i64; 3]>()) };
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
        for tap in 0..tile.call.taps as usize {
            // SAFETY: B has a line for each tap and panel, and A is read within its columns.
            unsafe {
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
        }
        // SAFETY: passed on from the caller.
        unsafe { tile.store::<S, ROWS, PANELS>(sums, false) };
    }
}
