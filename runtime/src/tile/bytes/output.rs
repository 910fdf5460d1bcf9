//! Turns sums into what C gets, four vectors at a time, which make one vector of bytes.
//!
//! Instructions that widen or narrow bytes work within each 128 bits of a register. Four vectors
//! that came from one of bytes are therefore *zipped*: piece `p` of vector `v` holds the four
//! columns from `16 * p + 4 * v` on. Narrowing undoes that at no cost.
//!
//! Everything here is `#[inline(always)]`, to be compiled for its caller's instruction set. It is
//! unsafe unless the CPU has that, and the call is valid.

use std::ops::Range;

use pdc_format::abi::{BytesCall, PANEL, Rounding, output};

use crate::tile::block::MAX_ROWS;
use crate::tile::simd::{LINE, Simd, WORD, Work};

/// The columns of a block of sums.
pub(super) const GROUP: usize = 4 * PANEL;

/// The most rows in a block of sums, which then takes 15 KiB: half of a first-level cache.
pub(super) const BLOCK_ROWS: usize = 10 * MAX_ROWS;

/// One row of a block of sums.
#[repr(C, align(64))]
pub(super) struct SumsRow([i32; GROUP]);

/// The vectors of words that go with one vector of bytes.
pub(super) type Quad<S> = [<S as Simd>::Vector; 4];

/// Applies an expression to each of the four positions of a [`Quad`]. A closure would be compiled
/// without the instruction set.
macro_rules! quad {
    ($index:ident => $element:expr) => {
        [
            quad!($index = 0, $element),
            quad!($index = 1, $element),
            quad!($index = 2, $element),
            quad!($index = 3, $element),
        ]
    };
    ($index:ident = $value:literal, $element:expr) => {{
        let $index: usize = $value;
        $element
    }};
}
pub(super) use quad;

/// The bytes in a piece of a register.
const PIECE: usize = 16;

/// Puts columns in zipped order, or takes them out of it.
#[inline(always)]
pub(super) unsafe fn reorder<S: Simd>(vectors: Quad<S>, zips: bool) -> Quad<S> {
    let pieces = S::LANES * WORD / PIECE;
    let mut result = vectors;
    let from = vectors.as_ptr().cast::<[u8; PIECE]>();
    let to = result.as_mut_ptr().cast::<[u8; PIECE]>();
    for plain in 0..4 * pieces {
        let zipped = plain % 4 * pieces + plain / 4;
        let [source, target] = if zips { [plain, zipped] } else { [zipped, plain] };
        // SAFETY: four vectors are just so many pieces.
        unsafe { *to.add(target) = *from.add(source) };
    }
    result
}

/// Some columns of a call: as many as a [`Quad`] has lanes, or the last ones.
#[derive(Clone, Copy)]
pub(super) struct Columns {
    pub first: usize,
    pub count: usize,
}

impl Columns {
    #[inline(always)]
    pub fn from<S: Simd>(first: usize, call: &BytesCall) -> Columns {
        Columns { first, count: (call.tile.columns as usize - first).min(4 * S::LANES) }
    }

    /// Their elements of a vector that has a word for each column, and zeros after those.
    #[inline(always)]
    pub unsafe fn load<S: Simd, T>(self, vector: *const T) -> Quad<S> {
        let start = vector.cast::<u8>().wrapping_add(self.first * WORD);
        // SAFETY: only the words of these columns are read.
        unsafe {
            if self.count == 4 * S::LANES {
                return quad!(v => S::load(start.add(v * S::LANES * WORD)));
            }
            quad!(v => S::load_first(
                start.wrapping_add(v * S::LANES * WORD),
                self.count.saturating_sub(v * S::LANES),
            ))
        }
    }

    /// Their bytes of a row that has one for each column, and zeros after those.
    #[inline(always)]
    pub unsafe fn load_bytes<S: Simd>(self, row: *const u8) -> S::Vector {
        // SAFETY: only the bytes of these columns are read.
        unsafe {
            if self.count == 4 * S::LANES {
                return S::load(row.add(self.first));
            }
            let mut bytes = [0; LINE];
            copy_short(row.add(self.first), bytes.as_mut_ptr(), self.count);
            S::load(bytes.as_ptr())
        }
    }

    #[inline(always)]
    unsafe fn store_bytes<S: Simd>(self, row: *mut u8, bytes: S::Vector) {
        // SAFETY: only the bytes of these columns are written.
        unsafe {
            if self.count == 4 * S::LANES {
                S::store(row.add(self.first), bytes);
            } else {
                let spilled = bytes;
                copy_short((&raw const spilled).cast(), row.add(self.first), self.count);
            }
        }
    }

    /// For each, what its sum starts from, so that it comes out as if A had no zero point.
    #[inline(always)]
    pub unsafe fn starts<S: Simd>(self, call: &BytesCall, shift: i32) -> Quad<S> {
        // SAFETY: there is a sum for each column.
        unsafe {
            let sums = self.load::<S, _>(call.b_sums);
            let factor = S::constant((shift - call.a_zero as i32) as u32);
            quad!(v => S::mul_i32(sums[v], factor))
        }
    }
}

/// Copies up to [`LINE`] bytes with no call, as two pieces that may overlap.
#[inline(always)]
unsafe fn copy_short(from: *const u8, to: *mut u8, bytes: usize) {
    macro_rules! by_pieces {
        ($($size:literal)*) => {$(
            if bytes >= $size {
                for at in [0, bytes - $size] {
                    // SAFETY: both pieces lie within the bytes that the caller vouches for.
                    unsafe { std::ptr::copy_nonoverlapping(from.add(at), to.add(at), $size) };
                }
                return;
            }
        )*};
    }
    by_pieces!(32 16 8 4 2 1);
}

/// A [`Rounding`] in registers.
struct Narrowing<S: Simd> {
    zero: S::Vector,
    low: S::Vector,
    high: S::Vector,
    /// Whether its bounds are tighter than those of a byte.
    clamps: bool,
}

impl<S: Simd> Narrowing<S> {
    #[inline(always)]
    unsafe fn new(Rounding { zero, low, high }: Rounding) -> Self {
        // SAFETY: passed on from the caller.
        unsafe {
            Narrowing {
                zero: S::constant(zero as u32 * 0x0001_0001),
                low: S::constant(low as u32 * 0x0101_0101),
                high: S::constant(high as u32 * 0x0101_0101),
                clamps: low > 0 || high < 255,
            }
        }
    }

    #[inline(always)]
    unsafe fn apply(&self, floats: Quad<S>) -> S::Vector {
        // SAFETY: passed on from the caller.
        unsafe {
            let bytes = S::narrow(quad!(v => S::to_i32(floats[v])), self.zero);
            if self.clamps { S::clamp_u8(bytes, self.low, self.high) } else { bytes }
        }
    }
}

/// Stores the output for a block of sums. It is compiled once, for all kernels and methods.
pub(super) struct Finish<'a> {
    pub call: &'a BytesCall,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    /// They fill whole quads.
    pub sums: *const SumsRow,
}

impl Work for Finish<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        for first in self.columns.clone().step_by(4 * S::LANES) {
            let columns = Columns::from::<S>(first, self.call);
            // SAFETY: passed on from the caller.
            unsafe {
                match self.call.output {
                    output::SUMS => self.store::<S, { output::SUMS }>(columns),
                    output::FLOATS => self.store::<S, { output::FLOATS }>(columns),
                    output::BYTES => self.store::<S, { output::BYTES }>(columns),
                    _ => self.store::<S, { output::BYTES_WITH_RESIDUAL }>(columns),
                }
                LookUp { call: self.call, rows: self.rows.clone(), columns }.if_any::<S>();
            }
        }
    }
}

impl Finish<'_> {
    #[inline(always)]
    unsafe fn store<S: Simd, const KIND: i64>(&self, columns: Columns) {
        // SAFETY: passed on from the caller.
        unsafe {
            let mut sums = self.sums.cast::<u8>().add((columns.first - self.columns.start) * WORD);
            let output = Output::<S, KIND, false>::new(self.call, columns);
            for row in self.rows.clone() {
                output.store(row, quad!(v => S::load(sums.add(v * S::LANES * WORD))));
                sums = sums.wrapping_add(size_of::<SumsRow>());
            }
        }
    }
}

/// Takes bytes that are already in C through the table, which needs all the registers.
pub(super) struct LookUp<'a> {
    pub call: &'a BytesCall,
    pub rows: Range<usize>,
    pub columns: Columns,
}

impl LookUp<'_> {
    #[inline(always)]
    pub unsafe fn if_any<S: Simd>(&self) {
        if self.call.output >= output::BYTES && !self.call.table.is_null() {
            // SAFETY: passed on from the caller.
            unsafe { S::run(self) }
        }
    }
}

impl Work for LookUp<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let BytesCall { tile, table, .. } = *self.call;
        let columns = self.columns;
        for row in self.rows.clone() {
            // SAFETY: C has this row.
            unsafe {
                let row = tile.c.offset(row as isize * tile.c_stride as isize);
                columns.store_bytes::<S>(row, S::look_up(table, columns.load_bytes::<S>(row)));
            }
        }
    }
}

/// The arithmetic for some columns. `KIND` is the call's kind of output. The sums may be `ZIPPED`
/// only for plain bytes.
pub(super) struct Output<S: Simd, const KIND: i64, const ZIPPED: bool> {
    /// A copy, which stores to C cannot change, so that its fields can stay in registers.
    call: BytesCall,
    columns: Columns,
    scales: Quad<S>,
    biases: Quad<S>,
    narrowing: Narrowing<S>,
}

impl<S: Simd, const KIND: i64, const ZIPPED: bool> Output<S, KIND, ZIPPED> {
    #[inline(always)]
    pub unsafe fn new(call: &BytesCall, columns: Columns) -> Self {
        let has_residual = KIND == output::BYTES_WITH_RESIDUAL;
        let rounding = if has_residual { call.residual.rounding } else { call.rounding };
        // SAFETY: unless the output is the sums, there is a scale and a bias for each column.
        unsafe {
            let mut scales = [S::constant(0); 4];
            let mut biases = scales;
            if KIND != output::SUMS {
                scales = columns.load::<S, _>(call.scales);
                biases = columns.load::<S, _>(call.biases);
            }
            if ZIPPED {
                scales = reorder::<S>(scales, true);
                biases = reorder::<S>(biases, true);
            }
            Output { call: *call, columns, scales, biases, narrowing: Narrowing::new(rounding) }
        }
    }

    #[inline(always)]
    pub unsafe fn store(&self, row: usize, sums: Quad<S>) {
        let row_start = row as isize * self.call.tile.c_stride as isize;
        let Output { scales, biases, .. } = self;
        // SAFETY: C and the residual have this row.
        unsafe {
            if KIND == output::SUMS {
                return self.store_words(row_start, sums);
            }
            let sums = quad!(v => S::to_f32(sums[v]));
            if KIND == output::FLOATS {
                let floats = quad!(v => S::sum_f32(S::mul_f32(sums[v], scales[v]), biases[v]));
                return self.store_words(row_start, floats);
            }
            let mut steps = quad!(v => S::mul_f32(S::sum_f32(sums[v], biases[v]), scales[v]));
            if KIND == output::BYTES_WITH_RESIDUAL {
                steps = self.with_residual(row, steps);
            }
            let mut bytes = self.narrowing.apply(steps);
            if !ZIPPED {
                bytes = S::order_narrowed(bytes);
            }
            self.columns.store_bytes::<S>(self.call.tile.c.offset(row_start), bytes);
        }
    }

    #[inline(always)]
    unsafe fn store_words(&self, row_start: isize, words: Quad<S>) {
        let Columns { first, count } = self.columns;
        // SAFETY: only the words of these columns are written.
        unsafe {
            let to = self.call.tile.c.offset(row_start * WORD as isize).add(first * WORD);
            if count == 4 * S::LANES {
                quad!(v => S::store(to.add(v * S::LANES * WORD), words[v]));
            } else {
                let spilled = words;
                std::ptr::copy_nonoverlapping((&raw const spilled).cast(), to, count * WORD);
            }
        }
    }

    /// Rounds the product's own steps, and gives those of its sum with the residual.
    #[inline(always)]
    unsafe fn with_residual(&self, row: usize, steps: Quad<S>) -> Quad<S> {
        let BytesCall { rounding, residual, .. } = &self.call;
        let row_start = row as isize * residual.stride as isize;
        // SAFETY: only the residual's bytes of these columns are read.
        unsafe {
            let mut from = residual.start.offset(row_start).add(self.columns.first);
            let last_bytes;
            if self.columns.count < 4 * S::LANES {
                last_bytes = self.columns.load_bytes::<S>(residual.start.offset(row_start));
                from = (&raw const last_bytes).cast();
            }
            let low = S::constant((rounding.low - rounding.zero) as u32);
            let high = S::constant((rounding.high - rounding.zero) as u32);
            let less_zero = S::constant((-residual.zero as f32).to_bits());
            let own_scale = S::constant((residual.own_scale as f32).to_bits());
            let scale = S::constant((residual.scale as f32).to_bits());
            let sum_scale = S::constant((residual.sum_scale as f32).to_bits());
            quad!(v => {
                let own = S::to_f32(S::min_i32(S::max_i32(S::to_i32(steps[v]), low), high));
                let other = S::sum_f32(S::load_u8(from.add(v * S::LANES)), less_zero);
                let sum = S::sum_f32(S::mul_f32(own, own_scale), S::mul_f32(other, scale));
                S::div_f32(sum, sum_scale)
            })
        }
    }
}
