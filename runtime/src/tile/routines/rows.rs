//! Reads and writes the rows of a call, a span of columns at a time.

use pdc_format::abi::PANEL;
use pdc_format::routines::RoutineCall;

use super::floats::{Floats, WIDTH};
use crate::tile::simd::Simd;

/// The adjacent columns that one [`Floats`] holds.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub first: usize,
    /// How many columns there are from the first on, which may be more than it holds.
    pub count: usize,
}

/// The spans of each row of a call.
#[inline(always)]
pub(super) fn spans(call: &RoutineCall) -> impl Iterator<Item = Span> {
    let columns = call.columns as usize;
    (0..columns.div_ceil(WIDTH))
        .map(move |at| Span { first: at * WIDTH, count: columns - at * WIDTH })
}

/// One row of a call whose results are floats. Each method needs a CPU that has `S`, a valid call,
/// and one of its spans.
#[derive(Clone, Copy)]
pub(super) struct Row {
    source: *const f32,
    addend: Option<*const f32>,
    pub target: *mut f32,
}

impl Row {
    #[inline(always)]
    pub fn of(call: &RoutineCall, row: i64) -> Row {
        let addend = call.addend.wrapping_offset((row * call.addend_stride) as isize);
        Row {
            source: call.source.wrapping_offset((row * call.source_stride) as isize),
            addend: if call.addend.is_null() { None } else { Some(addend) },
            target: call.target.cast::<f32>().wrapping_offset((row * call.target_stride) as isize),
        }
    }

    /// The source plus the addend.
    #[inline(always)]
    pub unsafe fn load<S: Simd>(self, Span { first, count }: Span) -> Floats<S> {
        // SAFETY: passed on from the caller.
        unsafe {
            let x = Floats::load(self.source.add(first), count);
            match self.addend {
                Some(addend) => x + Floats::load(addend.add(first), count),
                None => x,
            }
        }
    }

    /// Asks for the source and the target from a column on, which need not exist.
    #[inline(always)]
    pub unsafe fn prefetch<S: Simd>(self, first: usize) {
        for line in 0..WIDTH / PANEL {
            let column = first + line * PANEL;
            // SAFETY: the CPU has `S`, and a prefetch never faults.
            unsafe {
                S::prefetch_near(self.source.wrapping_add(column).cast());
                S::prefetch_near(self.target.wrapping_add(column).cast());
            }
        }
    }

    #[inline(always)]
    pub unsafe fn store<S: Simd>(self, Span { first, count }: Span, results: Floats<S>) {
        // SAFETY: passed on from the caller.
        unsafe { results.store(self.target.add(first), count) }
    }
}

/// The least and the greatest of a call's results so far, if it asks for them.
pub(super) struct Extremes<S: Simd> {
    summary: *mut f32,
    least: Floats<S>,
    greatest: Floats<S>,
    /// This alone keeps a NaN.
    magnitude: Floats<S>,
}

impl<S: Simd> Extremes<S> {
    /// # Safety
    ///
    /// The CPU must have `S`, and the call must be valid for as long as the result is used.
    #[inline(always)]
    pub unsafe fn of(call: &RoutineCall) -> Self {
        // SAFETY: passed on from the caller.
        unsafe {
            Extremes {
                summary: call.summary,
                least: Floats::splat(f32::INFINITY),
                greatest: Floats::splat(f32::NEG_INFINITY),
                magnitude: Floats::splat(0.0),
            }
        }
    }

    #[inline(always)]
    pub fn include(&mut self, span: Span, results: Floats<S>) {
        if !self.summary.is_null() {
            let raised = results.padded(span.count, f32::INFINITY);
            self.least = self.least.min(raised);
            self.greatest = self.greatest.max(results.padded(span.count, f32::NEG_INFINITY));
            self.magnitude = self.magnitude.max_magnitude(raised);
        }
    }

    #[inline(always)]
    pub fn store(self) {
        if !self.summary.is_null() {
            let extremes = if self.magnitude.greatest_magnitude().is_nan() {
                [f32::NAN; 2]
            } else {
                [self.least.least(), self.greatest.greatest()]
            };
            // SAFETY: the call is valid, so it has room for both.
            unsafe { self.summary.cast::<[f32; 2]>().write(extremes) }
        }
    }
}
