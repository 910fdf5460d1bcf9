//! Asks for keys and values before they are read.

use std::cell::Cell;
use std::ops::Range;

use pdc_format::attention::{AttendCall, RUN, Sight};

use super::seen_by;
use crate::tile::simd::{LINE, Simd, WORD};

/// What a call asks for while it reads the keys, and while it sums the values. A step of decoding
/// waits for memory more than it computes.
#[inline(never)]
pub(super) fn plan(call: &AttendCall, sight: &Sight, seen: Range<usize>) -> [Prefetcher; 2] {
    let next = seen_by(sight, call.first_key + RUN as i64);
    let in_next_run = |matrix: *const f32, stride: i64, width: i64| {
        let matrix = matrix.wrapping_offset(RUN as isize * stride as isize);
        if stride != call.groups * width {
            return Prefetcher::new(matrix, stride, width, next.clone());
        }
        // The groups lie side by side. Each asks for one stretch of all their rows, since memory is
        // quicker to read in order.
        let share = next.start as i64 * stride + call.group * (next.len() as i64 - 1) * width;
        Prefetcher::new(matrix.wrapping_offset(share as isize), width, width, 0..next.len())
    };
    let keys = in_next_run(call.keys, call.key_stride, call.key_width);
    if next.len() == RUN {
        return [keys, in_next_run(call.values, call.value_stride, call.width)];
    }
    // This may be the first run, whose values no call has asked for.
    [Prefetcher::new(call.values, call.value_stride, call.width, seen), keys]
}

/// Rows that will be read soon. Work that waits for memory asks for a few lines of them at a time.
pub(super) struct Prefetcher(pub Cell<Cursor>);

#[derive(Clone, Copy)]
pub(super) struct Cursor {
    row: *const u8,
    offset: usize,
    row_bytes: usize,
    stride_bytes: isize,
    rows_left: usize,
}

impl Prefetcher {
    /// Some `rows` of a matrix, whose stride and width count floats.
    fn new(matrix: *const f32, stride: i64, width: i64, rows: Range<usize>) -> Prefetcher {
        Prefetcher(Cell::new(Cursor {
            row: matrix.wrapping_offset(rows.start as isize * stride as isize).cast(),
            offset: 0,
            row_bytes: width as usize * WORD,
            stride_bytes: stride as isize * WORD as isize,
            rows_left: rows.len(),
        }))
    }
}

impl Cursor {
    /// # Safety
    ///
    /// The CPU must have `S`.
    #[inline(always)]
    pub unsafe fn advance<S: Simd>(&mut self) {
        if self.rows_left == 0 {
            return;
        }
        // SAFETY: any address will do.
        unsafe { S::prefetch_near(self.row.wrapping_add(self.offset)) };
        self.offset += LINE;
        if self.offset >= self.row_bytes {
            self.row = self.row.wrapping_offset(self.stride_bytes);
            self.offset = 0;
            self.rows_left -= 1;
        }
    }
}
