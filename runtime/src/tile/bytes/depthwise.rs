//! Depthwise convolution of bytes: each column of C has its own column of A.
//!
//! ```text
//! for as many columns as a vector has bytes:
//!     zip the weights
//!     for row:
//!         for set of four taps:  sums += zip(the taps' bytes) . the zipped weights
//!         C[row] = output(sums)
//! ```
//!
//! Zipping puts the same column of four taps in one word, so that the instructions for products
//! serve here too. A method that widens takes two taps at a time.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use pdc_format::abi::{BytesCall, TileCall, output};

use super::methods::{Method, TOP_BITS, Widening, shift_of};
use super::output::{BLOCK_ROWS, Columns, Finish, LookUp, Output, Quad, SumsRow, quad, reorder};
use super::rows::{Runs, Scratch};
use crate::tile::simd::{Simd, Work};

/// # Safety
///
/// The CPU must have `S` and `M`, and the call must be a valid [`BytesCall`].
pub(super) unsafe extern "C" fn any_weights<S: Simd, M: Method>(call: *const TileCall) {
    // SAFETY: passed on from the caller.
    unsafe { small_weights::<S, M::Exact>(call) }
}

/// # Safety
///
/// As for [`any_weights`].
pub(super) unsafe extern "C" fn small_weights<S: Simd, M: Method>(call: *const TileCall) {
    // SAFETY: passed on from the caller.
    unsafe {
        let call: &BytesCall = &*call.cast();
        // Less its zero point, a weight may need nine bits.
        match call.b_zeros.is_null() {
            true => S::run(&Depthwise::<M>(call, PhantomData)),
            false => S::run(&Depthwise::<Widening>(call, PhantomData)),
        }
    }
}

struct Depthwise<'a, M>(&'a BytesCall, PhantomData<M>);

/// All that the sums of some columns need.
struct Filter<S: Simd> {
    runs: Runs,
    columns: Columns,
    /// For each set of taps.
    weights: *const Quad<S>,
    starts: Quad<S>,
}

impl<M: Method> Work for Depthwise<'_, M> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let call = self.0;
        let scratch = &mut Scratch::of(call);
        // SAFETY: passed on from the caller.
        unsafe {
            let runs = Runs::locate(call, call.tile.columns as usize, scratch);
            let weights = scratch.take::<Quad<S>>(runs.taps.div_ceil(Self::SET));
            for first in (0..runs.length).step_by(4 * S::LANES) {
                let columns = Columns::from::<S>(first, call);
                self.zip_weights::<S>(columns, weights);
                let starts = reorder::<S>(columns.starts::<S>(call, shift_of::<M>()), true);
                let filter = Filter::<S> { runs, columns, weights, starts };
                match call.output {
                    output::BYTES if const { S::SUMS > 1 } => self.store_bytes(&filter),
                    _ => self.store_blocks(&filter),
                }
            }
        }
    }
}

impl<M: Method> Depthwise<'_, M> {
    /// The taps that share a word.
    const SET: usize = if M::WIDENS { 2 } else { 4 };

    /// Puts each column of four vectors of bytes in one word.
    #[inline(always)]
    unsafe fn zip_four<S: Simd>(taps: Quad<S>) -> Quad<S> {
        // SAFETY: passed on from the caller.
        unsafe {
            let first = S::zip_8(taps[0], taps[1]);
            let second = S::zip_8(taps[2], taps[3]);
            quad!(v => S::zip_16(first[v / 2], second[v / 2])[v % 2])
        }
    }

    /// Writes the weights of these columns for each set of taps, with zeros for taps beyond the last.
    #[inline(always)]
    unsafe fn zip_weights<S: Simd>(&self, columns: Columns, weights: *mut Quad<S>) {
        let call = self.0;
        let taps = call.tile.taps as usize;
        // SAFETY: B has a row for each tap, and there is room for each set.
        unsafe {
            let none = S::constant(0);
            let mut zeros = [none; 4];
            if !call.b_zeros.is_null() {
                zeros = reorder::<S>(columns.load::<S, _>(call.b_zeros), true);
            }
            for set in 0..taps.div_ceil(Self::SET) {
                let first = set * Self::SET;
                let count = (taps - first).min(Self::SET);
                let bytes = quad!(tap => match tap < count {
                    true => {
                        let row = call.tile.b.add((first + tap) * call.b_stride as usize);
                        columns.load_bytes::<S>(row)
                    }
                    false => none,
                });
                let words = if M::WIDENS {
                    let words = Self::zip_four::<S>([bytes[0], none, bytes[1], none]);
                    let halves = S::constant(if count == 2 { 0x0001_0001 } else { 1 });
                    quad!(v => {
                        let negated = S::mul_i32(zeros[v], S::constant(u32::MAX));
                        let less_zero = S::mul_i32(S::and(negated, S::constant(0xffff)), halves);
                        S::sum_i16(S::even_i8(words[v]), less_zero)
                    })
                } else {
                    Self::zip_four::<S>(bytes)
                };
                weights.add(set).write(words);
            }
        }
    }

    /// Adds the products of one set of taps.
    #[inline(always)]
    unsafe fn add<S: Simd>(sums: Quad<S>, taps: Quad<S>, weights: &Quad<S>) -> Quad<S> {
        // SAFETY: passed on from the caller.
        unsafe {
            let words = if M::WIDENS {
                let pairs = S::zip_8(taps[0], taps[1]);
                quad!(v => S::zip_8(pairs[v / 2], S::constant(0))[v % 2])
            } else if M::IS_SIGNED {
                Self::zip_four::<S>(quad!(tap => S::xor(taps[tap], S::constant(TOP_BITS))))
            } else {
                Self::zip_four::<S>(taps)
            };
            quad!(v => M::add::<S>(sums[v], words[v], weights[v]))
        }
    }

    /// The zipped sums of one row.
    #[inline(always)]
    unsafe fn sums<S: Simd>(filter: &Filter<S>, row: usize) -> Quad<S> {
        let Filter { runs, columns, weights, starts: mut sums } = *filter;
        let whole_sets = runs.taps / Self::SET;
        let rest = whole_sets * Self::SET;
        // SAFETY: runs can be read in whole vectors, and there are weights for each set of taps.
        unsafe {
            macro_rules! tap {
                ($tap:expr) => {
                    S::load(runs.at($tap, row).add(columns.first))
                };
            }
            for set in 0..whole_sets {
                let taps = quad!(tap => tap!(set * Self::SET + tap % Self::SET));
                sums = Self::add::<S>(sums, taps, &*weights.add(set));
            }
            // Taps beyond the last have no weight, so any bytes will do for them. Every square of
            // an odd size leaves just one, which takes fewer zips.
            if runs.taps == rest + 1 {
                sums = Self::add::<S>(sums, [tap!(rest); 4], &*weights.add(whole_sets));
            } else if runs.taps > rest {
                let taps = quad!(tap => tap!((rest + tap).min(runs.taps - 1)));
                sums = Self::add::<S>(sums, taps, &*weights.add(whole_sets));
            }
            sums
        }
    }

    /// The usual output, straight from the registers. The fallback does without, to stay small.
    #[inline(always)]
    unsafe fn store_bytes<S: Simd>(&self, filter: &Filter<S>) {
        let Filter { runs, columns, .. } = *filter;
        // SAFETY: passed on from the caller.
        unsafe {
            let output = Output::<S, { output::BYTES }, true>::new(self.0, columns);
            for row in 0..runs.rows {
                output.store(row, Self::sums(filter, row));
            }
            LookUp { call: self.0, rows: 0..runs.rows, columns }.if_any::<S>();
        }
    }

    /// Any output, by way of blocks of sums.
    #[inline(always)]
    unsafe fn store_blocks<S: Simd>(&self, filter: &Filter<S>) {
        let Columns { first, count } = filter.columns;
        let mut sums = MaybeUninit::<[SumsRow; BLOCK_ROWS]>::uninit();
        let sums = sums.as_mut_ptr().cast::<SumsRow>();
        for start in (0..filter.runs.rows).step_by(BLOCK_ROWS) {
            let rows = start..filter.runs.rows.min(start + BLOCK_ROWS);
            // SAFETY: a row of the block has room for a quad.
            unsafe {
                for row in rows.clone() {
                    let quad = reorder::<S>(Self::sums(filter, row), false);
                    sums.add(row - start).cast::<Quad<S>>().write(quad);
                }
                S::run(&Finish { call: self.0, rows, columns: first..first + count, sums });
            }
        }
    }
}
