//! Cuts a call into chunks of the weights and tiles of rows. It is compiled once for all
//! instruction sets and formats.

use std::mem::MaybeUninit;
use std::ops::Range;

use pdc_format::abi::{PANEL, Upcoming};
use pdc_format::blocks::{BlockCall, CALL_COLUMNS, SPARE_ROWS, code_bytes, group_of};

use super::tile::{Arithmetic, Codes, MAX_HEIGHT, Parameters, Shape, Tile, Unpack, unpack};
use crate::tile::block::prefetch_block;
use crate::tile::simd::{LINE, Simd, WORD};

/// The room for unpacked codes. It leaves half of an L1 cache to the activations.
const UNPACKED_BYTES: usize = 16 << 10;

/// The codes in a chunk that is read as it is. This is how far ahead the memory is prefetched.
const STREAMED_BYTES: usize = 6 << 10;

/// The size of a row of C.
const C_ROW: usize = CALL_COLUMNS * WORD;

/// Unpacks a tile's codes to an address.
type UnpackFn = unsafe fn(&Tile, *mut u8);

/// The functions for one instruction set and format.
pub(super) struct Method {
    stored_bits: usize,
    /// How to unpack, and the bits that a code takes then.
    unpacking: Option<(UnpackFn, usize)>,
    activation_bytes: fn(usize) -> usize,
    shapes: &'static Shapes,
    prefetch_block: unsafe fn(&Upcoming, Range<usize>, usize, usize),
}

impl Method {
    /// Multiplies by the codes as they are stored.
    pub fn streaming<S: Simd, A: Arithmetic>() -> Method {
        Method {
            stored_bits: A::BITS,
            unpacking: None,
            activation_bytes: A::activation_bytes,
            shapes: const { &Shapes::of::<S, A>() },
            prefetch_block: prefetch_block::<S>,
        }
    }

    /// Unpacks each chunk of the codes, and then multiplies by that.
    pub fn unpacking<S: Simd, A: Unpack>() -> Method {
        let unpacking = Some((unpack::<S, A> as UnpackFn, A::Unpacked::BITS));
        Method { stored_bits: A::BITS, unpacking, ..Method::streaming::<S, A::Unpacked>() }
    }

    /// # Safety
    ///
    /// The CPU must have the method's instruction set, and the call must be valid and in its format.
    #[inline(never)]
    pub unsafe fn sweep(&self, call: &BlockCall) {
        #[repr(align(64))]
        struct Buffer {
            _bytes: [u8; UNPACKED_BYTES],
        }
        let mut buffer = MaybeUninit::<Buffer>::uninit();
        let buffer = buffer.as_mut_ptr().cast::<u8>();

        let rows = call.tile.rows as usize;
        if rows == 0 {
            return;
        }
        // SAFETY: C has so many rows.
        unsafe { call.tile.c.write_bytes(0, (rows + SPARE_ROWS) * C_ROW) };
        let shapes = self.shapes;
        let first_shape = shapes.next(rows);
        let tiles = rows.div_ceil(first_shape.rows);

        let group = group_of(call.format.block as usize);
        let groups = call.tile.depth as usize / group;
        let group_bytes = code_bytes(group, self.stored_bits);
        let panel_bytes = call.panel_step as usize * groups * group_bytes;
        let a_bytes = (self.activation_bytes)(group);
        let most_groups = match self.unpacking {
            Some((_, bits)) => UNPACKED_BYTES / code_bytes(group, bits),
            None => STREAMED_BYTES / group_bytes,
        } / first_shape.panels;
        let all_panels = (call.tile.columns as usize).div_ceil(PANEL);
        // One tile that reads each code once needs no chunks, and its streams go on into the next
        // call's. So it just prefetches at a fixed distance.
        let is_one_pass =
            self.unpacking.is_none() && tiles == 1 && first_shape.panels >= all_panels;
        let chunks = if is_one_pass { 1 } else { groups.div_ceil(most_groups).max(1) };
        let chunk_groups = groups.div_ceil(chunks).max(1);
        let codes_at = |panel: usize, first: usize| Codes {
            start: call.tile.b.wrapping_add(panel * panel_bytes + first * group_bytes),
            panel_bytes,
        };

        let top = Parameters::of(call);
        for panel in (0..all_panels).step_by(first_shape.panels) {
            let panels = first_shape.panels.min(all_panels - panel);
            let mut parameters = top.of_panel(panel);
            for first in (0..groups).step_by(chunk_groups) {
                let count = chunk_groups.min(groups - first);
                // After the last chunk comes the next call's first, just past the first panel.
                let (next_panel, next_group) = match first + count < groups {
                    _ if is_one_pass => (0, most_groups),
                    true => (panel, first + count),
                    false if panel + panels < all_panels => (panel + panels, 0),
                    false => (0, groups),
                };
                let next_parameters = top.of_panel(next_panel).after(next_group);
                let mut tile = Tile {
                    a: call.tile.a.wrapping_add(first * a_bytes),
                    a_stride: groups * a_bytes,
                    rows,
                    panels,
                    codes: codes_at(panel, first),
                    parameters,
                    c: call.tile.c.wrapping_add(panel * LINE),
                    group,
                    groups: count,
                    prefetch: codes_at(next_panel, next_group),
                    prefetch_step: group_bytes.div_ceil(tiles),
                    scales_ahead: parameters.distance_to(&next_parameters),
                };
                // SAFETY: the chunk lies within the call, and fits in the buffer once it is unpacked.
                unsafe {
                    if let Some((unpack, bits)) = self.unpacking {
                        unpack(&tile, buffer);
                        tile.codes =
                            Codes { start: buffer, panel_bytes: count * code_bytes(group, bits) };
                    }
                    shapes.multiply(&mut tile, |rows| {
                        for block in call.tile.upcoming.iter().filter(|_| first == 0) {
                            (self.prefetch_block)(block, rows.clone(), panel * PANEL, panels);
                        }
                    });
                }
                parameters = next_parameters;
            }
        }
    }
}

/// The tiles of a method, lowest first. There is always one of a single row.
struct Shapes([Option<Shape>; 4]);

impl Shapes {
    const fn of<S: Simd, A: Arithmetic>() -> Shapes {
        Shapes([
            Shape::of::<S, A, 1>(),
            Shape::of::<S, A, 2>(),
            Shape::of::<S, A, 4>(),
            Shape::of::<S, A, MAX_HEIGHT>(),
        ])
    }

    /// The tile to take when so many rows are left.
    fn next(&self, rows: usize) -> &Shape {
        let mut shapes = self.0.iter().flatten();
        if let Some(shape) = shapes.clone().find(|shape| shape.rows >= rows) {
            return shape;
        }
        let tallest = shapes.next_back().expect("there is a tile of one row");
        // Two equal tiles waste no rows.
        let halves = shapes.find(|shape| 2 * shape.rows == rows);
        halves.unwrap_or(tallest)
    }

    /// Multiplies the rows from a tile's first on by its chunk. It calls `before` with the rows
    /// of each tile.
    #[inline(always)]
    unsafe fn multiply(&self, tile: &mut Tile, before: impl Fn(Range<usize>)) {
        let rows = tile.rows;
        while tile.rows > 0 {
            let shape = self.next(tile.rows);
            let first_row = rows - tile.rows;
            before(first_row..rows.min(first_row + shape.rows));
            // SAFETY: passed on from the caller. C has spare rows for a tile that is too tall.
            unsafe {
                if tile.panels == shape.panels {
                    (shape.wide)(tile);
                } else {
                    (0..tile.panels).for_each(|panel| (shape.narrow)(&tile.of_panel(panel)));
                }
            }
            tile.rows = tile.rows.saturating_sub(shape.rows);
            tile.a = tile.a.wrapping_add(shape.rows * tile.a_stride);
            tile.c = tile.c.wrapping_add(shape.rows * C_ROW);
            tile.prefetch.start =
                tile.prefetch.start.wrapping_add(tile.prefetch_step * tile.groups);
        }
    }
}
