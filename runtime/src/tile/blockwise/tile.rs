//! One tile of rows against one chunk of the weights.

use std::array;
use std::hint::black_box;
use std::marker::PhantomData;

use pdc_format::abi::PANEL;
use pdc_format::blocks::{BlockCall, USUAL_ZERO, code_bytes, group_of};

use crate::tile::block::Sums;
use crate::tile::simd::{LINE, Simd, WORD, Work};

/// The most panels that a tile spans.
pub(super) const MAX_PANELS: usize = 4;

/// The sum of one group. The methods are unsafe as those of [`Simd`] are.
pub(super) trait Arithmetic {
    /// The bits that a code takes in memory.
    const BITS: usize;
    /// The height of the tallest tile, if there are registers enough.
    const MAX_ROWS: usize = 6;
    /// The registers that each vector of columns needs beside its sums.
    const OPERANDS: usize = 0;

    /// The size of one row's activations for a group.
    fn activation_bytes(group: usize) -> usize;

    /// Adds the scaled products of one group to `totals`.
    unsafe fn add_group<S: Simd, const ROWS: usize, const PANELS: usize>(
        totals: &mut Sums<S, ROWS, PANELS>,
        a: &[*const u8; ROWS],
        codes: Codes,
        scales: &[S::Line; PANELS],
        parameters: &Parameters,
        group: usize,
    );
}

pub(super) const fn tallest<S: Simd, A: Arithmetic>() -> usize {
    if S::SUMS / S::VECTORS < A::MAX_ROWS { S::SUMS / S::VECTORS } else { A::MAX_ROWS }
}

/// The panels of a tile of this height. It divides [`MAX_PANELS`].
pub(super) const fn panels_for<S: Simd, A: Arithmetic>(rows: usize) -> usize {
    let mut panels = MAX_PANELS;
    while panels > 1 && (rows + A::OPERANDS) * panels * S::VECTORS > S::SUMS {
        panels /= 2;
    }
    panels
}

/// A position in the codes of some panels.
#[derive(Clone, Copy)]
pub(super) struct Codes {
    pub start: *const u8,
    pub panel_bytes: usize,
}

impl Codes {
    /// One vector of a line, counted from this position.
    #[inline(always)]
    pub unsafe fn load<S: Simd>(self, panel: usize, line: usize, vector: usize) -> S::Vector {
        let within = line * LINE + vector * S::LANES * WORD;
        // SAFETY: passed on from the caller.
        unsafe { S::load(self.start.add(panel * self.panel_bytes).add(within)) }
    }
}

/// A walk down the scales and zero points of some panels, a group at a time.
#[derive(Clone, Copy)]
pub(super) struct Parameters {
    scales: *const u8,
    zeros: *const u8,
    scale_bytes: usize,
    zero_bytes: usize,
    /// The zero point, if none is stored.
    middle: f32,
    has_usual_zeros: bool,
    /// The elements that each panel has in either array.
    panel_elements: usize,
    groups_in_block: usize,
    /// The groups of this block that are still to come, this one too.
    groups_left: usize,
}

impl Parameters {
    /// The top of the panels from this one on.
    #[inline(always)]
    pub fn of_panel(call: &BlockCall, panel: usize) -> Parameters {
        let format = call.format;
        let block = format.block as usize;
        let scale_bytes = format.scale_bytes as usize;
        let zero_bytes = format.zero_bytes as usize;
        let panel_elements = (call.tile.depth as usize).div_ceil(block) * PANEL;
        let groups_in_block = block / group_of(block);
        let middle = (1 << (format.bits - 1)) as f32;
        Parameters {
            scales: call.scales.wrapping_add(panel * panel_elements * scale_bytes),
            zeros: call.zeros.wrapping_add(panel * panel_elements * zero_bytes),
            scale_bytes,
            zero_bytes,
            middle,
            has_usual_zeros: zero_bytes == 0 && middle == USUAL_ZERO,
            panel_elements,
            groups_in_block,
            groups_left: groups_in_block,
        }
    }

    /// Moves to the next group.
    #[inline(always)]
    pub fn advance(&mut self) {
        self.groups_left -= 1;
        if self.groups_left == 0 {
            self.groups_left = self.groups_in_block;
            self.scales = self.scales.wrapping_add(PANEL * self.scale_bytes);
            self.zeros = self.zeros.wrapping_add(PANEL * self.zero_bytes);
        }
    }

    /// The position so many groups on.
    #[inline(always)]
    pub fn after(self, groups: usize) -> Parameters {
        let passed = self.groups_in_block - self.groups_left + groups;
        let elements = passed / self.groups_in_block * PANEL;
        Parameters {
            scales: self.scales.wrapping_add(elements * self.scale_bytes),
            zeros: self.zeros.wrapping_add(elements * self.zero_bytes),
            groups_left: self.groups_in_block - passed % self.groups_in_block,
            ..self
        }
    }

    pub fn scales_start(&self) -> *const u8 {
        self.scales
    }

    pub fn has_usual_zeros(&self) -> bool {
        self.has_usual_zeros
    }

    #[inline(always)]
    unsafe fn load_scales<S: Simd, const PANELS: usize>(&self, scales: &mut [S::Line; PANELS]) {
        // SAFETY: passed on from the caller.
        unsafe {
            // One branch serves all the panels.
            if self.scale_bytes == 2 {
                for (panel, line) in scales.iter_mut().enumerate() {
                    *line = self.line::<S>(self.scales, 2, panel);
                }
            } else {
                for (panel, line) in scales.iter_mut().enumerate() {
                    *line = self.line::<S>(self.scales, 4, panel);
                }
            }
        }
    }

    #[inline(always)]
    pub unsafe fn zeros<S: Simd>(&self, panel: usize) -> S::Line {
        // SAFETY: passed on from the caller.
        unsafe {
            if self.zero_bytes != 0 {
                return self.line::<S>(self.zeros, self.zero_bytes, panel);
            }
            let mut line = S::zeros();
            for vector in 0..S::VECTORS {
                line[vector] = S::constant(self.middle.to_bits());
            }
            line
        }
    }

    /// One panel's line of an array whose elements have this size, as `f32`.
    #[inline(always)]
    unsafe fn line<S: Simd>(&self, array: *const u8, size: usize, panel: usize) -> S::Line {
        // SAFETY: passed on from the caller.
        unsafe {
            let start = array.add(panel * self.panel_elements * size);
            let mut line = S::zeros();
            for vector in 0..S::VECTORS {
                line[vector] = match size {
                    4 => S::load(start.add(vector * S::LANES * 4)),
                    2 => S::load_f16(start.add(vector * S::LANES * 2)),
                    _ => S::load_u8(start.add(vector * S::LANES)),
                };
            }
            line
        }
    }
}

/// Some groups of some panels, with the parts of A and C that go with them. Strides are in bytes.
#[derive(Clone, Copy)]
pub(super) struct Chunk {
    pub a: *const u8,
    pub a_stride: usize,
    pub codes: Codes,
    pub parameters: Parameters,
    pub c: *mut u8,
    pub c_stride: usize,
    /// The rows of B in a group.
    pub group: usize,
    pub groups: usize,
    /// Whether C has no sums of earlier chunks yet.
    pub is_first: bool,
    /// The next chunk, as it is stored.
    pub next_codes: Codes,
    pub next_scales: *const u8,
    /// The size of the stored codes for one group of one panel.
    pub stored_bytes: usize,
}

/// Where a tile lies in its chunk.
pub(super) struct Tile<'a> {
    pub chunk: &'a Chunk,
    pub row: usize,
    /// Where its share starts in each panel of the next chunk.
    pub prefetch_offset: usize,
    /// How far the prefetching moves on with each group.
    pub prefetch_step: usize,
}

impl Tile<'_> {
    /// Turns a shape into constants. Only the shapes that can occur are compiled.
    ///
    /// # Safety
    ///
    /// The CPU must have `S`, and a tile of this shape must lie within a valid call.
    #[inline(always)]
    pub unsafe fn dispatch<S: Simd, A: Arithmetic>(&self, rows: usize, panels: usize) {
        macro_rules! shapes {
            ($($rows:literal x $panels:literal),*) => {
                match (rows, panels) {
                    $(($rows, $panels) if const { occurs::<S, A>($rows, $panels) } => {
                        // SAFETY: passed on from the caller.
                        unsafe { S::run(&Shaped::<A, $rows, $panels>(self, PhantomData)) }
                    })*
                    _ => unreachable!("no tile has {rows} rows of {panels} panels"),
                }
            };
        }
        shapes! {
            1 x 1, 2 x 1, 3 x 1, 4 x 1, 5 x 1, 6 x 1,
            1 x 2, 2 x 2, 3 x 2, 4 x 2, 5 x 2, 6 x 2,
            1 x 4, 2 x 4, 3 x 4, 4 x 4, 5 x 4, 6 x 4
        }
    }
}

/// A tile has the width that suits its height or its taller neighbour's, or is the last panels.
const fn occurs<S: Simd, A: Arithmetic>(rows: usize, panels: usize) -> bool {
    let is_beside_taller = rows < tallest::<S, A>() && 2 * rows >= tallest::<S, A>();
    rows <= tallest::<S, A>()
        && (panels == 1
            || panels == panels_for::<S, A>(rows)
            || is_beside_taller && panels == panels_for::<S, A>(rows + 1))
}

struct Shaped<'a, A, const ROWS: usize, const PANELS: usize>(&'a Tile<'a>, PhantomData<A>);

impl<A: Arithmetic, const ROWS: usize, const PANELS: usize> Work for Shaped<'_, A, ROWS, PANELS> {
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the indices name registers")]
    unsafe fn run<S: Simd>(&self) {
        let Tile { chunk, row: first_row, prefetch_offset, prefetch_step } = *self.0;
        let Chunk { mut codes, mut parameters, group, next_codes, c_stride, .. } = *chunk;
        let mut a: [_; ROWS] =
            array::from_fn(|row| chunk.a.wrapping_add((first_row + row) * chunk.a_stride));
        let corner = chunk.c.wrapping_add(first_row * c_stride);
        let c = |row: usize, panel: usize, vector: usize| {
            corner.wrapping_add(row * c_stride + panel * LINE + vector * S::LANES * WORD)
        };
        let mut prefetch = next_codes.start.wrapping_add(prefetch_offset);
        // Tall tiles mostly have neighbours to share the prefetching with.
        let prefetch_lines = match A::BITS {
            8 if ROWS > 3 => 2,
            32 => 4,
            bits => bits,
        };
        let scales_ahead = chunk.next_scales.addr().wrapping_sub(parameters.scales.addr());
        let panel_scale_bytes = parameters.panel_elements * parameters.scale_bytes;

        // SAFETY: passed on from the caller. C has room for whole panels, and no prefetch faults.
        unsafe {
            // These stay in memory, to leave the registers to the sums of a group. The compiler
            // would otherwise move them back and forth.
            let mut totals = [[S::zeros(); PANELS]; ROWS];
            let totals = black_box(&mut totals);
            let mut scales = [S::zeros(); PANELS];
            let scales = black_box(&mut scales);
            if !chunk.is_first {
                for row in 0..ROWS {
                    for panel in 0..PANELS {
                        for vector in 0..S::VECTORS {
                            totals[row][panel][vector] = S::load(c(row, panel, vector));
                        }
                    }
                }
            }
            for _ in 0..chunk.groups {
                for panel in 0..PANELS {
                    let scales = parameters.scales.wrapping_add(panel * panel_scale_bytes);
                    S::prefetch(scales.wrapping_add(scales_ahead));
                    for line in 0..prefetch_lines {
                        S::prefetch(
                            prefetch.wrapping_add(panel * next_codes.panel_bytes + line * LINE),
                        );
                    }
                }
                prefetch = prefetch.wrapping_add(prefetch_step);
                parameters.load_scales::<S, PANELS>(scales);
                A::add_group::<S, ROWS, PANELS>(totals, &a, codes, scales, &parameters, group);
                for row in &mut a {
                    *row = row.wrapping_add(A::activation_bytes(group));
                }
                codes.start = codes.start.wrapping_add(code_bytes(group, A::BITS));
                parameters.advance();
            }
            for row in 0..ROWS {
                for panel in 0..PANELS {
                    for vector in 0..S::VECTORS {
                        S::store(c(row, panel, vector), totals[row][panel][vector]);
                    }
                }
            }
        }
    }
}
