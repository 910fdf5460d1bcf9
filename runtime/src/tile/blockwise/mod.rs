//! Products by weights in [blocks](pdc_format::blocks).
//!
//! ```text
//! for some panels:
//!     for chunk of their depth:
//!         unpack the chunk's codes, if there are many rows
//!         for tile of rows:                          (prefetches its share of the next chunk)
//!             for group in chunk:
//!                 sums = activations[rows, group] . codes[group, panels]
//!                 totals += sums * scales[the group's block, panels]
//! ```
//!
//! Every element of C gets the same operations in the same order on each path, so a row has the
//! same bits however many others go with it. `tile` has the two inner loops, and `floats` and
//! `integers` sum one group.

mod floats;
mod integers;
mod rounding;
#[cfg(test)]
mod tests;
mod tile;

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use pdc_format::abi::{PANEL, TileCall};
use pdc_format::blocks::{BlockCall, code_bytes, group_of};

use super::simd::{LINE, Simd, WORD, Work};
use floats::{Floats, UnpackedFloats};
use integers::{FullBytes, SmallCodes};
pub(super) use rounding::round_groups;
use tile::{Arithmetic, Chunk, Codes, MAX_PANELS, Parameters, Tile, panels_for, tallest};

/// The room for unpacked codes. It leaves half of an L1 cache to the activations.
const UNPACKED_BYTES: usize = 16 << 10;

/// The codes in a chunk that is read as it is. This is how far ahead the memory is prefetched.
const STREAMED_BYTES: usize = 8 << 10;

/// With up to this many rows, shifting and masking the codes in each tile costs less than storing
/// them unpacked. That takes more work for floats than for integers.
const FEW_FLOAT_ROWS: usize = 3;
const FEW_ROUNDED_ROWS: usize = 12;

/// # Safety
///
/// The CPU must have `S`, and the call must be valid.
pub(super) unsafe extern "C" fn multiply_floats<S: Simd>(call: *const TileCall) {
    // SAFETY: passed on from the caller.
    unsafe {
        let product = Product::new(&*call.cast());
        match (product.call.format.bits, product.rows <= FEW_FLOAT_ROWS) {
            (2, _) => product.unpacking::<S, Floats<2>>(),
            (4, true) => product.streaming::<S, Floats<4>>(),
            (4, false) => product.unpacking::<S, Floats<4>>(),
            (_, true) => product.streaming::<S, Floats<8>>(),
            (_, false) => product.unpacking::<S, Floats<8>>(),
        }
    }
}

/// # Safety
///
/// The CPU must have `S`, with its dot product if `DOT` is set, and the call must be valid.
pub(super) unsafe extern "C" fn multiply_rounded<S: Simd, const DOT: bool>(call: *const TileCall) {
    // SAFETY: passed on from the caller.
    unsafe {
        let product = Product::new(&*call.cast());
        match (product.call.format.bits, product.rows <= FEW_ROUNDED_ROWS) {
            (2, _) => product.unpacking::<S, SmallCodes<2, DOT>>(),
            (4, true) => product.streaming::<S, SmallCodes<4, DOT>>(),
            (4, false) => product.unpacking::<S, SmallCodes<4, DOT>>(),
            // A dot product that takes unsigned bytes does not need them to be small.
            _ if const { DOT && S::DOT_U8 } => product.streaming::<S, SmallCodes<8, DOT>>(),
            _ => product.streaming::<S, FullBytes>(),
        }
    }
}

/// An arithmetic whose codes can be unpacked once, for many tiles.
trait Unpack: Arithmetic {
    /// The arithmetic on what [`unpack`](Self::unpack) writes.
    type Unpacked: Arithmetic;

    /// Unpacks one panel's codes for one group of so many rows.
    unsafe fn unpack<S: Simd>(from: *const u8, to: *mut u8, group: usize, zeros: S::Line);
}

/// Unpacks the codes of a chunk.
struct Unpacking<'a, A> {
    chunk: &'a Chunk,
    panels: usize,
    to: *mut u8,
    arithmetic: PhantomData<A>,
}

impl<A: Unpack> Work for Unpacking<'_, A> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let Chunk { codes, groups, group, .. } = *self.chunk;
        let mut to = self.to;
        for panel in 0..self.panels {
            let mut from = codes.start.wrapping_add(panel * codes.panel_bytes);
            let mut parameters = self.chunk.parameters;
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

/// A valid call.
struct Product<'a> {
    call: &'a BlockCall,
    rows: usize,
    /// The rows of B in a group.
    group: usize,
    /// The groups in a column.
    groups: usize,
}

impl<'a> Product<'a> {
    fn new(call: &'a BlockCall) -> Self {
        let group = group_of(call.format.block as usize);
        let groups = call.tile.depth as usize / group;
        Product { call, rows: call.tile.rows as usize, group, groups }
    }

    /// Multiplies by the codes as they are stored.
    unsafe fn streaming<S: Simd, A: Arithmetic>(&self) {
        let tiles = RowTiles::new::<S, A>(self.rows);
        let most_groups = STREAMED_BYTES / (tiles.panels * code_bytes(self.group, A::BITS));
        self.for_each_chunk::<A>(tiles.panels, most_groups, &mut |chunk, panels| {
            // SAFETY: the chunk lies within the call.
            unsafe { tiles.multiply::<S, A>(chunk, panels) }
        });
    }

    /// Unpacks each chunk of the codes, and then multiplies by that.
    unsafe fn unpacking<S: Simd, A: Unpack>(&self) {
        #[repr(align(64))]
        struct Buffer([MaybeUninit<u8>; UNPACKED_BYTES]);
        let mut buffer = Buffer([const { MaybeUninit::uninit() }; UNPACKED_BYTES]);
        let to = buffer.0.as_mut_ptr().cast();

        let tiles = RowTiles::new::<S, A::Unpacked>(self.rows);
        let group_bytes = code_bytes(self.group, A::Unpacked::BITS);
        let most_groups = UNPACKED_BYTES / (tiles.panels * group_bytes);
        self.for_each_chunk::<A>(tiles.panels, most_groups, &mut |chunk, panels| {
            let codes = Codes { start: to, panel_bytes: chunk.groups * group_bytes };
            // SAFETY: the chunk lies within the call, and fits in the buffer once it is unpacked.
            unsafe {
                S::run(&Unpacking::<A> { chunk, panels, to, arithmetic: PhantomData });
                tiles.multiply::<S, A::Unpacked>(&Chunk { codes, ..*chunk }, panels);
            }
        });
    }

    /// Cuts B into chunks of `width` panels, or of one at the end, and of at most `most_groups`.
    #[inline(always)]
    fn for_each_chunk<A: Arithmetic>(
        &self,
        width: usize,
        most_groups: usize,
        visit: &mut impl FnMut(&Chunk, usize),
    ) {
        let Product { call, group, groups, .. } = *self;
        let group_bytes = code_bytes(group, A::BITS);
        let panel_bytes = groups * group_bytes;
        let a_group_bytes = A::activation_bytes(group);
        // With no depth there is still one chunk, which writes the zeros.
        let chunks = groups.div_ceil(most_groups).max(1);
        let chunk_groups = groups.div_ceil(chunks);
        let all_panels = (call.tile.columns as usize).div_ceil(PANEL);

        let mut panel = 0;
        while panel < all_panels {
            let panels = if all_panels - panel >= width { width } else { 1 };
            let mut first = 0;
            let mut parameters = Parameters::of_panel(call, panel);
            loop {
                let count = chunk_groups.min(groups - first);
                let is_last = first + count == groups;
                let start = call.tile.b.wrapping_add(panel * panel_bytes + first * group_bytes);
                let (next_codes, next_parameters) = if is_last {
                    let codes = call.tile.b.wrapping_add((panel + panels) * panel_bytes);
                    (codes, Parameters::of_panel(call, panel + panels))
                } else {
                    (start.wrapping_add(count * group_bytes), parameters.after(count))
                };
                let chunk = Chunk {
                    a: call.tile.a.wrapping_add(first * a_group_bytes),
                    a_stride: groups * a_group_bytes,
                    codes: Codes { start, panel_bytes },
                    parameters,
                    c: call.tile.c.wrapping_add(panel * LINE),
                    c_stride: call.tile.c_stride as usize * WORD,
                    group,
                    groups: count,
                    is_first: first == 0,
                    next_codes: Codes { start: next_codes, panel_bytes },
                    next_scales: next_parameters.scales_start(),
                    stored_bytes: group_bytes,
                };
                visit(&chunk, panels);
                if is_last {
                    break;
                }
                first += count;
                parameters = next_parameters;
            }
            panel += panels;
        }
    }
}

/// The rows of a call, cut into tiles whose heights differ by at most one.
struct RowTiles {
    count: usize,
    short: usize,
    /// How many have one row more.
    tall: usize,
    /// The panels that a tile spans.
    panels: usize,
}

impl RowTiles {
    fn new<S: Simd, A: Arithmetic>(rows: usize) -> RowTiles {
        let count = rows.div_ceil(tallest::<S, A>());
        let short = rows / count.max(1);
        let tall = rows % count.max(1);
        let height = (short + usize::from(tall > 0)).max(1);
        RowTiles { count, short, tall, panels: panels_for::<S, A>(height) }
    }

    /// # Safety
    ///
    /// The CPU must have `S`, and so many panels of the chunk must lie within a valid call.
    #[inline(always)]
    unsafe fn multiply<S: Simd, A: Arithmetic>(&self, chunk: &Chunk, panels: usize) {
        let prefetch_step = chunk.stored_bytes.div_ceil(self.count.max(1));
        let mut tile = Tile { chunk, row: 0, prefetch_offset: 0, prefetch_step };
        for index in 0..self.count {
            let height = self.short + usize::from(index < self.tall);
            // SAFETY: the heights add up to the call's rows.
            unsafe { tile.dispatch::<S, A>(height, panels) };
            tile.row += height;
            tile.prefetch_offset += prefetch_step * chunk.groups;
        }
    }
}

const _: () = assert!(
    MAX_PANELS * code_bytes(pdc_format::blocks::GROUP, UnpackedFloats::BITS) <= UNPACKED_BYTES
);
