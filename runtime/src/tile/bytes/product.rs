//! Products of bytes.
//!
//! ```text
//! locate the rows, and gather, clip or widen them if the method needs that
//! for group of 64 columns:
//!     for block of up to 60 rows:
//!         for the group's panels, as many at a time as fit in registers:
//!             for register tile of the block:  sums[tile] = start + A[rows] . B[panels]
//!         C[block] = output(sums)
//! ```
//!
//! The sums of a block stay in the first-level cache. Taking them from there costs one load, and
//! spares each shape of register tile its own copy of each kind of output.

use std::mem::MaybeUninit;
use std::ops::Range;

use pdc_format::abi::{BytesCall, PANEL, TileCall, chain};

use super::methods::{Method, shift_of};
use super::outliers::{self, Clipped, Outlier};
use super::output::{BLOCK_ROWS, Columns, Finish, GROUP, SumsRow};
use super::rows::{Runs, Scratch};
use super::tiles::{self, SumBlock, Tiles};
use crate::tile::block::MAX_ROWS;
use crate::tile::simd::{LINE, Simd, WORD, Work};

/// Shorter runs than this are gathered, since a tile would spend too long moving from tap to tap.
const MIN_RUN_IN_PLACE: usize = 32;

/// With fewer weights than this, longer chains do not repay a look at the bytes of A.
const MIN_WEIGHTS_TO_LOOK: usize = 4096;

/// # Safety
///
/// The CPU must have `S` and `M`, and the call must be a valid [`BytesCall`].
pub(super) unsafe extern "C" fn run<S: Simd, M: Method, const CHAINED: bool>(
    call: *const TileCall,
) {
    let product = Product {
        // SAFETY: passed on from the caller.
        call: unsafe { &*call.cast() },
        is_chained: CHAINED,
        shift: shift_of::<M>(),
        sums_pairs: M::SUMS_PAIRS,
        widens: M::WIDENS,
        sum: tiles::sum::<S, M, CHAINED>,
        sum_exactly: tiles::sum::<S, M::Exact, false>,
    };
    // SAFETY: passed on from the caller.
    unsafe { S::run(&product) }
}

/// A call, and its [`Method`] as values, so that only the tiles are compiled for each method.
struct Product<'a> {
    call: &'a BytesCall,
    is_chained: bool,
    shift: i32,
    sums_pairs: bool,
    widens: bool,
    sum: SumBlock,
    /// For weights that are not chained, if their pairs might overflow.
    sum_exactly: SumBlock,
}

impl Work for Product<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let Product { call, is_chained, shift, sums_pairs, widens, .. } = *self;
        if call.tile.rows == 0 {
            return;
        }
        let depth = call.tile.depth as usize;
        let scratch = &mut Scratch::of(call);
        // SAFETY: passed on from the caller.
        unsafe {
            let mut runs = Runs::locate(call, depth, scratch);
            let mut row_sums = std::ptr::null();
            if !call.b_zeros.is_null() {
                row_sums = runs.sums(scratch);
            }
            // Only a dot product is so fast that a copy of the rows would show.
            let walks_taps = !(is_chained || sums_pairs || widens)
                && depth.is_multiple_of(WORD)
                && depth >= MIN_RUN_IN_PLACE;
            if shift != 0 || (runs.taps != 1 && !walks_taps) {
                runs = runs.gather::<S>(shift != 0, scratch);
            }
            let is_worth_a_look =
                !is_chained || runs.length * call.tile.columns as usize >= MIN_WEIGHTS_TO_LOOK;
            let is_small = sums_pairs && is_worth_a_look && runs.have_seven_bits();
            let mut might_overflow = sums_pairs && !is_chained && !is_small;
            let mut clipped = Clipped { shift, outliers: &[] };
            if might_overflow
                && let Some(rows) = outliers::clip::<S>(&runs, call.a_zero as i32, scratch.clone())
            {
                clipped = rows;
                might_overflow = false;
            }
            if widens || might_overflow {
                runs.widen::<S>(scratch);
            }
            let blocks = Blocks {
                call,
                runs,
                row_sums,
                shift: clipped.shift,
                outliers: clipped.outliers,
                steps: match is_chained {
                    true => call.steps as usize,
                    false => runs.taps * runs.length.div_ceil(WORD),
                },
                end: if is_small { chain::END_OF_TWO } else { chain::END },
            };
            blocks.compute::<S>(if might_overflow { self.sum_exactly } else { self.sum });
        }
    }
}

/// A call whose rows are ready.
struct Blocks<'a> {
    call: &'a BytesCall,
    runs: Runs,
    /// The sum of each row, if the weights have zero points.
    row_sums: *const i32,
    /// What the bytes of the rows are less than those of A.
    shift: i32,
    outliers: &'a [Outlier],
    /// The lines of a panel.
    steps: usize,
    /// The flag at which a chain ends.
    end: u16,
}

impl Blocks<'_> {
    #[inline(always)]
    unsafe fn compute<S: Simd>(&self, sum: SumBlock) {
        let call = self.call;
        let rows = self.runs.rows;
        let columns = call.tile.columns as usize;
        let steps = self.steps;
        let block_rows = rows.div_ceil(rows.div_ceil(BLOCK_ROWS)).next_multiple_of(MAX_ROWS);
        let mut sums = MaybeUninit::<[SumsRow; BLOCK_ROWS]>::uninit();
        let sums = sums.as_mut_ptr().cast::<SumsRow>();
        let mut starts = MaybeUninit::<[SumsRow; MAX_ROWS]>::uninit();
        let starts = starts.as_mut_ptr().cast::<SumsRow>();
        for first in (0..columns).step_by(GROUP) {
            let group = first..columns.min(first + GROUP);
            // SAFETY: these columns and rows are the call's, and the arrays have room for a block.
            unsafe {
                self.fill_starts::<S>(starts, group.clone());
                for row in (0..rows).step_by(block_rows) {
                    let block = row..rows.min(row + block_rows);
                    let panel = first / PANEL;
                    let tiles = Tiles {
                        call,
                        runs: self.runs,
                        row,
                        column: first,
                        b: call.tile.b.add(panel * steps * LINE),
                        order: call.order.wrapping_add(panel * steps),
                        steps,
                        end: self.end,
                        starts: starts.cast(),
                        sums: sums.cast(),
                    };
                    let panels = group.len().div_ceil(PANEL);
                    sum(tiles, block.len(), panels);
                    outliers::add::<S>(self.outliers, block.clone(), sums, tiles.b, steps, panels);
                    self.complete::<S>(sums, block.clone(), group.clone());
                    S::run(&Finish { call, rows: block, columns: group.clone(), sums });
                }
            }
        }
    }

    /// Writes what the sums of these columns start from, once for each row of a register tile.
    #[inline(always)]
    unsafe fn fill_starts<S: Simd>(&self, starts: *mut SumsRow, group: Range<usize>) {
        for first in group.clone().step_by(4 * S::LANES) {
            // SAFETY: a group is a whole number of quads.
            unsafe {
                let vectors =
                    Columns::from::<S>(first, self.call).starts::<S>(self.call, self.shift);
                for row in 0..MAX_ROWS {
                    let to = starts.add(row).cast::<u8>().add((first - group.start) * WORD);
                    for (index, &vector) in vectors.iter().enumerate() {
                        S::store(to.add(index * S::LANES * WORD), vector);
                    }
                }
            }
        }
    }

    /// Zeroes the lanes of the last quad that lie beyond the last panel, which no tile wrote, and
    /// takes the weights' zero points into account.
    #[inline(always)]
    unsafe fn complete<S: Simd>(
        &self,
        sums: *mut SumsRow,
        rows: Range<usize>,
        group: Range<usize>,
    ) {
        let at = |row: usize, column: usize| {
            sums.wrapping_add(row - rows.start).cast::<u8>().wrapping_add(column * WORD)
        };
        let unwritten =
            group.len().next_multiple_of(PANEL)..group.len().next_multiple_of(4 * S::LANES);
        // SAFETY: the block has these rows, and there is a zero point for each column if any.
        unsafe {
            for column in unwritten.step_by(S::LANES) {
                for row in rows.clone() {
                    S::store(at(row, column), S::constant(0));
                }
            }
            if self.row_sums.is_null() {
                return;
            }
            let shifts = self.shift.wrapping_mul((self.runs.taps * self.runs.length) as i32);
            for first in group.clone().step_by(4 * S::LANES) {
                let zeros = Columns::from::<S>(first, self.call).load::<S, _>(self.call.b_zeros);
                for row in rows.clone() {
                    let factor = S::constant(shifts.wrapping_sub(*self.row_sums.add(row)) as u32);
                    for (vector, &zero) in zeros.iter().enumerate() {
                        let sum = at(row, first - group.start + vector * S::LANES);
                        S::store(sum, S::sum_i32(S::load(sum), S::mul_i32(zero, factor)));
                    }
                }
            }
        }
    }
}
