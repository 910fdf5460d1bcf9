//! Finds the rows of A, and copies them into the form that a product needs.
//!
//! What is `#[inline(always)]` here is so to be compiled for its caller's instruction set. All is
//! unsafe unless the CPU has that, and the call is valid.

use std::ptr;

use pdc_format::abi::BytesCall;

use super::methods::TOP_BITS;
use crate::tile::simd::{LINE, Simd, WORD};

/// What is left of a call's scratch memory.
#[derive(Clone)]
pub(super) struct Scratch(*mut u8);

impl Scratch {
    pub fn of(call: &BytesCall) -> Scratch {
        Scratch(call.scratch)
    }

    /// Room for `count` elements, starting on a cache line.
    #[inline(always)]
    pub fn take<T>(&mut self, count: usize) -> *mut T {
        let start = self.0;
        self.0 = start.wrapping_add((count * size_of::<T>()).next_multiple_of(LINE));
        start.cast()
    }
}

/// Where each row has each of its runs of bytes.
#[derive(Clone, Copy)]
pub(super) struct Runs {
    /// `[taps][rows]` addresses.
    table: *mut *const u8,
    pub rows: usize,
    pub taps: usize,
    /// The bytes of a run.
    pub length: usize,
}

impl Runs {
    /// Expands the call's lines. Each run may then be read up to the next multiple of [`LINE`]
    /// bytes: one in the padding points at copies of the zero point, and one too near the end of A
    /// at a copy of that end.
    #[inline(never)]
    pub unsafe fn locate(call: &BytesCall, length: usize, scratch: &mut Scratch) -> Runs {
        let rows = call.tile.rows as usize;
        let taps = call.tile.taps as usize;
        let reach = length.next_multiple_of(LINE);
        let table = scratch.take::<*const u8>(taps * rows);
        let padding = scratch.take::<u8>(reach);
        let tail = scratch.take::<u8>(2 * reach);
        let last_safe = call.a_bytes - reach as i64;
        let tail_start = last_safe.max(0);
        let mut needs_padding = false;
        let mut needs_tail = false;
        // SAFETY: the lines add up to the rows, and the table has an entry for each tap of those.
        unsafe {
            let step = *call.tile.offsets;
            let mut words = call.tile.offsets.add(1);
            let mut first = 0;
            while first < rows {
                let count = *words;
                for tap in 0..taps {
                    let [offset, start, end] = *words.add(1 + 3 * tap).cast::<[i64; 3]>();
                    let start = start.max(0).min(count);
                    let mut end = end.min(count).max(start);
                    let entries = table.add(tap * rows + first);
                    let mut run = call.tile.a.wrapping_offset(offset as isize);
                    for row in 0..count {
                        *entries.offset(row as isize) = run;
                        run = run.wrapping_offset(step as isize);
                    }
                    for row in (0..start).chain(end..count) {
                        *entries.offset(row as isize) = padding;
                    }
                    needs_padding |= end - start < count;
                    while end > start && offset + (end - 1) * step > last_safe {
                        end -= 1;
                        let within = offset + end * step - tail_start;
                        *entries.offset(end as isize) = tail.offset(within as isize);
                        needs_tail = true;
                    }
                }
                first += count as usize;
                words = words.add(1 + 3 * taps);
            }
            if needs_padding {
                padding.write_bytes(call.a_zero as u8, reach);
            }
            if needs_tail {
                let bytes = (call.a_bytes - tail_start) as usize;
                ptr::copy_nonoverlapping(call.tile.a.offset(tail_start as isize), tail, bytes);
                tail.add(bytes).write_bytes(0, 2 * reach - bytes);
            }
        }
        Runs { table, rows, taps, length }
    }

    #[inline(always)]
    pub unsafe fn at(&self, tap: usize, row: usize) -> *const u8 {
        // SAFETY: the caller names a tap and a row of the table.
        unsafe { *self.table.add(tap * self.rows + row) }
    }

    /// Puts a copy in the place of a row's first run.
    #[inline(always)]
    pub unsafe fn replace(&self, row: usize, copy: *const u8) {
        // SAFETY: the caller names a row of the table.
        unsafe { *self.table.add(row) = copy };
    }

    /// Joins the runs of each row into one, with each byte's top bit flipped if `flips`.
    #[inline(always)]
    pub unsafe fn gather<S: Simd>(self, flips: bool, scratch: &mut Scratch) -> Runs {
        let length = self.taps * self.length;
        // Each copy is of whole vectors, and the next run or this slack takes what is too much.
        let pitch = length.next_multiple_of(LINE) + LINE;
        let mut joined = scratch.take::<u8>(self.rows * pitch);
        for row in 0..self.rows {
            // SAFETY: runs can be read in whole vectors, and a row's entries are not read again.
            unsafe {
                for tap in 0..self.taps {
                    let from = self.at(tap, row);
                    let to = joined.add(tap * self.length);
                    let mut done = 0;
                    while done < self.length {
                        let mut bytes = S::load(from.add(done));
                        if flips {
                            bytes = S::xor(bytes, S::constant(TOP_BITS));
                        }
                        // Pinned, or the loop would become a call of `memcpy`.
                        S::store(to.add(done), S::pin(bytes));
                        done += S::LANES * WORD;
                    }
                }
                self.replace(row, joined);
                joined = joined.add(pitch);
            }
        }
        Runs { taps: 1, length, ..self }
    }

    /// The distance from the even bytes of a widened row to its odd ones.
    pub fn plane(&self) -> usize {
        self.length.next_multiple_of(LINE)
    }

    /// Replaces each row, which must be one run, by its even bytes and then its odd ones, as `i16`.
    #[inline(always)]
    pub unsafe fn widen<S: Simd>(&self, scratch: &mut Scratch) {
        let pitch = 2 * self.plane() + LINE;
        let wide = scratch.take::<u8>(self.rows * pitch);
        for row in 0..self.rows {
            // SAFETY: runs can be read in whole vectors, and a plane has room for those.
            unsafe {
                let low_bytes = S::constant(0x00ff_00ff);
                let from = self.at(0, row);
                let to = wide.add(row * pitch);
                for done in (0..self.length).step_by(S::LANES * WORD) {
                    let bytes = S::load(from.add(done));
                    S::store(to.add(done), S::and(bytes, low_bytes));
                    let odd = S::and(S::shift_right(bytes, 8), low_bytes);
                    S::store(to.add(self.plane() + done), odd);
                }
                self.replace(row, to);
            }
        }
    }

    /// Whether no row, which must be one run, has a byte above 127. Products of such bytes are half
    /// as large, and quantisers keep to them on purpose for CPUs without a dot product.
    #[inline(always)]
    pub unsafe fn have_seven_bits(&self) -> bool {
        for row in 0..self.rows {
            // SAFETY: the run has this length.
            let run = unsafe { std::slice::from_raw_parts(self.at(0, row), self.length) };
            if run.iter().fold(0, |bits, byte| bits | byte) > 127 {
                return false;
            }
        }
        true
    }

    /// For each row, the sum of its bytes.
    #[inline(always)]
    pub unsafe fn sums(&self, scratch: &mut Scratch) -> *const i32 {
        let sums = scratch.take::<i32>(self.rows);
        for row in 0..self.rows {
            let mut sum = 0_i32;
            // SAFETY: each run has this length, and there is room for each row's sum.
            unsafe {
                for tap in 0..self.taps {
                    let run = std::slice::from_raw_parts(self.at(tap, row), self.length);
                    sum = run.iter().fold(sum, |sum, &byte| sum.wrapping_add(byte.into()));
                }
                sums.add(row).write(sum);
            }
        }
        sums
    }
}
