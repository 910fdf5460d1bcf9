//! One tile of rows against one chunk of the weights.

use std::array;
use std::hint::black_box;
use std::marker::PhantomData;

use pdc_format::abi::PANEL;
use pdc_format::blocks::{BlockCall, CALL_COLUMNS, CALL_PANELS, USUAL_ZERO, code_bytes, group_of};

use crate::tile::simd::{LINE, Simd, WORD, Work};

/// The height of the tallest tile.
pub(super) const MAX_HEIGHT: usize = 6;

/// The sum of one group. The methods are unsafe as those of [`Simd`] are.
pub(super) trait Arithmetic {
    /// The bits that a code takes in memory.
    const BITS: usize;
    /// The heights of its tiles besides 1, where there are registers enough. Each costs code, so
    /// there are few. A tile may then be too tall, by at most the spare rows of C.
    const HEIGHTS: &[usize];
    /// The registers that each vector of columns needs beside its sums.
    const OPERANDS: usize = 0;

    /// The size of one row's activations for a group.
    fn activation_bytes(group: usize) -> usize;

    /// Adds the scaled products of one group to `totals`.
    unsafe fn add_group<S: Simd, const ROWS: usize, const PANELS: usize>(
        totals: Totals,
        a: &[*const u8; ROWS],
        codes: Codes,
        scales: &[S::Line; PANELS],
        parameters: &Parameters,
        group: usize,
    );
}

/// An arithmetic whose codes can be unpacked once, for many tiles.
pub(super) trait Unpack: Arithmetic {
    /// The arithmetic on what [`unpack`](Self::unpack) writes.
    type Unpacked: Arithmetic;

    /// Unpacks one panel's codes for one group of so many rows.
    unsafe fn unpack<S: Simd>(from: *const u8, to: *mut u8, group: usize, zeros: S::Line);
}

/// A tile's corner of C. The totals stay there, to leave the registers to the sums of a group.
#[derive(Clone, Copy)]
pub(super) struct Totals(*mut u8);

impl Totals {
    /// Adds `a * b` to one vector of them.
    #[inline(always)]
    pub unsafe fn add<S: Simd>(self, [row, panel, vector]: [usize; 3], a: S::Vector, b: S::Vector) {
        // SAFETY: passed on from the caller.
        unsafe {
            let total = self.0.add((row * CALL_COLUMNS + panel * PANEL + vector * S::LANES) * WORD);
            S::store(total, S::add_f32(S::load(total), a, b));
        }
    }
}

/// A position in the codes of some panels.
#[derive(Clone, Copy)]
pub(super) struct Codes {
    pub start: *const u8,
    /// The distance to the next of the panels.
    pub panel_bytes: usize,
}

impl Codes {
    /// The same position so many panels on.
    #[inline(always)]
    fn of_panel(self, panel: usize) -> Codes {
        Codes { start: self.start.wrapping_add(panel * self.panel_bytes), ..self }
    }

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
    /// The elements from one of the panels to the next, in either array.
    panel_elements: usize,
    groups_in_block: usize,
    /// The groups of this block that are still to come, this one too.
    groups_left: usize,
}

impl Parameters {
    /// The top of the first panel.
    pub fn of(call: &BlockCall) -> Parameters {
        let format = call.format;
        let block = format.block as usize;
        let scale_bytes = format.scale_bytes as usize;
        let zero_bytes = format.zero_bytes as usize;
        let blocks = (call.tile.depth as usize).div_ceil(block);
        let panel_elements = call.panel_step as usize * blocks * PANEL;
        let groups_in_block = block / group_of(block);
        let middle = (1 << (format.bits - 1)) as f32;
        Parameters {
            scales: call.scales,
            zeros: call.zeros,
            scale_bytes,
            zero_bytes,
            middle,
            has_usual_zeros: zero_bytes == 0 && middle == USUAL_ZERO,
            panel_elements,
            groups_in_block,
            groups_left: groups_in_block,
        }
    }

    /// The same position so many panels on.
    #[inline]
    pub fn of_panel(self, panel: usize) -> Parameters {
        self.skipping(panel * self.panel_elements)
    }

    #[inline]
    fn skipping(self, elements: usize) -> Parameters {
        Parameters {
            scales: self.scales.wrapping_add(elements * self.scale_bytes),
            zeros: self.zeros.wrapping_add(elements * self.zero_bytes),
            ..self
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
        let groups_left = self.groups_in_block - passed % self.groups_in_block;
        Parameters { groups_left, ..self.skipping(passed / self.groups_in_block * PANEL) }
    }

    /// The bytes from these scales to others.
    #[inline]
    pub fn distance_to(&self, other: &Parameters) -> usize {
        other.scales.addr().wrapping_sub(self.scales.addr())
    }

    #[inline]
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

/// Some rows against some groups of some panels. Its shape is in the function that computes it.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub a: *const u8,
    /// The size of a row of A.
    pub a_stride: usize,
    /// The rows of the call from this tile's first on. A taller tile repeats the last.
    pub rows: usize,
    pub panels: usize,
    pub codes: Codes,
    pub parameters: Parameters,
    pub c: *mut u8,
    /// The rows of B in a group.
    pub group: usize,
    pub groups: usize,
    /// This tile's share of the next chunk, as that is stored.
    pub prefetch: Codes,
    /// How far the prefetching moves on with each group.
    pub prefetch_step: usize,
    /// The bytes from this chunk's scales to the next one's.
    pub scales_ahead: usize,
}

impl Tile {
    /// The same for just one of its panels.
    #[inline]
    pub fn of_panel(&self, panel: usize) -> Tile {
        Tile {
            panels: 1,
            codes: self.codes.of_panel(panel),
            parameters: self.parameters.of_panel(panel),
            c: self.c.wrapping_add(panel * LINE),
            prefetch: self.prefetch.of_panel(panel),
            ..*self
        }
    }
}

/// The functions for tiles of one height. They need their instruction set, and a valid tile.
pub(super) struct Shape {
    pub rows: usize,
    /// The panels that `wide` takes. `narrow` takes one.
    pub panels: usize,
    pub wide: unsafe fn(&Tile),
    pub narrow: unsafe fn(&Tile),
}

impl Shape {
    /// The tile of so many rows, if there is one. Only those that a constant names are compiled.
    pub const fn of<S: Simd, A: Arithmetic, const ROWS: usize>() -> Option<Shape> {
        if ROWS > 1 && !has_height::<S, A>(ROWS) {
            return None;
        }
        let panels = panels_for::<S, A>(ROWS);
        let wide = match panels {
            4 => multiply::<S, A, ROWS, 4>,
            2 => multiply::<S, A, ROWS, 2>,
            _ => multiply::<S, A, ROWS, 1>,
        };
        Some(Shape { rows: ROWS, panels, wide, narrow: multiply::<S, A, ROWS, 1> })
    }
}

const fn has_height<S: Simd, A: Arithmetic>(rows: usize) -> bool {
    let mut heights = A::HEIGHTS;
    while let [height, others @ ..] = heights {
        if *height == rows {
            return rows * S::VECTORS <= S::SUMS;
        }
        heights = others;
    }
    false
}

/// The panels whose sums a tile holds at once.
///
/// Even one row takes them side by side. A loop over the panels would be less code, but its loads
/// would step evenly from stream to stream, and the CPU would prefetch more such steps in vain.
const fn panels_for<S: Simd, A: Arithmetic>(rows: usize) -> usize {
    let mut panels = CALL_PANELS;
    while panels > 1 && (rows + A::OPERANDS) * panels * S::VECTORS > S::SUMS {
        panels /= 2;
    }
    panels
}

unsafe fn multiply<S: Simd, A: Arithmetic, const ROWS: usize, const PANELS: usize>(tile: &Tile) {
    // SAFETY: passed on from the caller.
    unsafe { S::run(&Shaped::<A, ROWS, PANELS>(tile, PhantomData)) }
}

struct Shaped<'a, A, const ROWS: usize, const PANELS: usize>(&'a Tile, PhantomData<A>);

impl<A: Arithmetic, const ROWS: usize, const PANELS: usize> Work for Shaped<'_, A, ROWS, PANELS> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let tile = self.0;
        let Tile {
            mut codes,
            mut parameters,
            mut prefetch,
            group,
            c,
            prefetch_step,
            scales_ahead,
            ..
        } = *tile;
        let mut a: [_; ROWS] =
            array::from_fn(|row| tile.a.wrapping_add(row.min(tile.rows - 1) * tile.a_stride));
        // The tallest tiles mostly have neighbours to share the prefetching with.
        let prefetch_lines = match A::BITS {
            8 if ROWS == MAX_HEIGHT => 2,
            32 => 4,
            bits => bits,
        };

        // SAFETY: passed on from the caller, and no prefetch faults.
        unsafe {
            // These stay in memory too. The compiler would otherwise move them back and forth.
            let mut scales = [S::zeros(); PANELS];
            let scales = black_box(&mut scales);
            for _ in 0..tile.groups {
                for panel in 0..PANELS {
                    S::prefetch_near(parameters.of_panel(panel).scales.wrapping_add(scales_ahead));
                    let ahead = prefetch.of_panel(panel).start;
                    for line in 0..prefetch_lines {
                        S::prefetch_near(ahead.wrapping_add(line * LINE));
                    }
                }
                parameters.load_scales::<S, PANELS>(scales);
                A::add_group::<S, ROWS, PANELS>(Totals(c), &a, codes, scales, &parameters, group);
                prefetch.start = prefetch.start.wrapping_add(prefetch_step);
                for row in &mut a {
                    *row = row.wrapping_add(A::activation_bytes(group));
                }
                codes.start = codes.start.wrapping_add(code_bytes(group, A::BITS));
                parameters.advance();
            }
        }
    }
}

/// Unpacks a tile's codes, one panel after another.
///
/// # Safety
///
/// The CPU must have `S`, the tile must be valid, and there must be room at `to`.
pub(super) unsafe fn unpack<S: Simd, A: Unpack>(tile: &Tile, to: *mut u8) {
    // SAFETY: passed on from the caller.
    unsafe { S::run(&Unpacking::<A> { tile, to, arithmetic: PhantomData }) }
}

struct Unpacking<'a, A> {
    tile: &'a Tile,
    to: *mut u8,
    arithmetic: PhantomData<A>,
}

impl<A: Unpack> Work for Unpacking<'_, A> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let Tile { codes, groups, group, .. } = *self.tile;
        let mut to = self.to;
        for panel in 0..self.tile.panels {
            let mut from = codes.of_panel(panel).start;
            let mut parameters = self.tile.parameters;
            for _ in 0..groups {
                // SAFETY: the chunk has this group and panel, and the caller has room for them.
                unsafe { A::unpack::<S>(from, to, group, parameters.zeros::<S>(panel)) };
                from = from.wrapping_add(code_bytes(group, A::BITS));
                to = to.wrapping_add(code_bytes(group, A::Unpacked::BITS));
                parameters.advance();
            }
        }
    }
}
