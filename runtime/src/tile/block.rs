//! Cuts the block of C that a call covers into tiles that fit in registers.

use std::array;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use pdc_format::abi::{FinishedCall, PANEL, PART_DEPTH, TileCall, Upcoming, ZERO_ROW};

use super::finish;
use super::parts::{Part, Parts};
use super::simd::{LINE, Simd, WORD};

/// The height of the tallest tile. With more, x86-64 has too few registers for the row pointers.
pub(super) const MAX_ROWS: usize = 6;

/// The panels of the widest tile.
pub(super) const MAX_PANELS: usize = 4;

/// What a [`ZERO_ROW`] points at. Longer runs are read in pieces of this size.
pub(super) static ZEROS: [u32; 1024] = [0; 1024];

/// The sums of one tile.
pub(super) type Sums<S, const ROWS: usize, const PANELS: usize> =
    [[<S as Simd>::Line; PANELS]; ROWS];

/// Runs a block for each sum of a tile. The inner loop's operands stay in registers, so that loop takes
/// the side with fewer of them.
///
/// It takes no closure, since that would be compiled without the instruction set.
macro_rules! for_each_sum {
    ($row:ident < $rows:expr, $panel:ident < $panels:expr, $vector:ident < $vectors:expr, $body:block) => {
        if $rows < $panels * $vectors {
            for $panel in 0..$panels {
                for $vector in 0..$vectors {
                    for $row in 0..$rows $body
                }
            }
        } else {
            for $row in 0..$rows {
                for $panel in 0..$panels {
                    for $vector in 0..$vectors $body
                }
            }
        }
    };
}

pub(super) use for_each_sum;

/// The arithmetic of a tile kernel.
pub(super) trait Kernel {
    /// The size of an element of A.
    const ELEMENT: usize;
    /// The size of an element of B.
    const WEIGHT: usize = Self::ELEMENT;
    /// Whether a tile may span 1, 2, 3 and 4 panels. Each width is more code in every program.
    const WIDTHS: [bool; MAX_PANELS];

    /// Whether it sums only its tile's [`Part`], and so is called for each.
    const TAKES_PARTS: bool = false;

    /// Sums the products of all taps and all depth, and [stores](RegisterTile::store) them.
    ///
    /// # Safety
    ///
    /// The CPU must have `S`, and a tile of this shape must lie within a valid call.
    unsafe fn compute<S: Simd, const ROWS: usize, const PANELS: usize>(tile: &RegisterTile);
}

/// Where a tile lies in its call. Its shape is in the type of the function that computes it.
pub(super) struct RegisterTile<'a> {
    pub call: &'a TileCall,
    /// The whole call, if it is of that kind.
    pub finished: *const FinishedCall,
    /// Where its sums go, and the bytes between their rows.
    pub c: *mut u8,
    pub c_stride: isize,
    pub row: usize,
    pub column: usize,
    pub part: Part,
    /// Where the part starts in the first of the tile's panels in B, and where that panel ends.
    pub b: *const u8,
    pub panel_end: *const u8,
    pub panel_bytes: usize,
    /// This tile's share of what comes next, in the first of those panels.
    pub prefetch: *const u8,
    /// How far the prefetching moves on for each step that the tile takes.
    pub prefetch_step: usize,
}

impl RegisterTile<'_> {
    /// Moves on to the next part, and says whether there is one before the `end` of the layer.
    #[inline(always)]
    fn advance(&mut self, parts: Parts, step_bytes: usize, end: *const u8) -> bool {
        let steps = self.part.len();
        self.b = self.b.wrapping_add(steps * step_bytes);
        if self.b == end {
            return false;
        }
        self.prefetch = self.prefetch.wrapping_add(steps * self.prefetch_step);
        parts.after(self.part).map(|part| self.part = part).is_some()
    }

    /// For each row, the address `skip` bytes into its run for this tap, or [`ZEROS`].
    ///
    /// # Safety
    ///
    /// The tap and the rows must lie within the call.
    #[inline(always)]
    pub unsafe fn runs<K: Kernel, const ROWS: usize>(
        &self,
        tap: usize,
        skip: usize,
    ) -> [*const u8; ROWS] {
        let first = tap * self.call.rows as usize + self.row;
        let a = self.call.a.wrapping_add(skip);
        array::from_fn(|row| {
            // SAFETY: there is an offset for each tap and row.
            match unsafe { *self.call.offsets.add(first + row) } {
                ZERO_ROW => ZEROS.as_ptr().cast(),
                offset => a.wrapping_offset(offset as isize * K::ELEMENT as isize),
            }
        })
    }

    /// Writes the tile's sums, or `adds` floats to what is there.
    ///
    /// # Safety
    ///
    /// The CPU must have `S`, and a tile of this shape must lie within a valid call.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the indices name registers")]
    pub unsafe fn store<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        mut sums: Sums<S, ROWS, PANELS>,
        adds: bool,
    ) {
        let place = |row: usize, panel: usize, vector: usize| {
            let within = vector * S::LANES * WORD + panel * LINE;
            self.c.wrapping_offset(row as isize * self.c_stride).wrapping_add(within)
        };
        // SAFETY: passed on from the caller. C has room for whole panels.
        unsafe {
            if adds {
                for_each_sum!(row < ROWS, panel < PANELS, vector < S::VECTORS, {
                    let sum = &mut sums[row][panel][vector];
                    *sum = S::sum_f32(*sum, S::load(place(row, panel, vector)));
                });
            }
            for_each_sum!(row < ROWS, panel < PANELS, vector < S::VECTORS, {
                S::store(place(row, panel, vector), sums[row][panel][vector]);
            });
        }
    }
}

/// Asks for some rows of an upcoming block, for so many panels from a column on.
///
/// # Safety
///
/// The CPU must have `S`.
#[inline(always)]
pub(super) unsafe fn prefetch_block<S: Simd>(
    block: &Upcoming,
    rows: Range<usize>,
    column: usize,
    panels: usize,
) {
    let row_stride = block.row_stride as usize;
    let panel_bytes = block.panel_bytes as usize;
    let first = column / PANEL * panel_bytes + rows.start.wrapping_mul(row_stride);
    let mut line = 0;
    while line < panels * panel_bytes {
        let mut address = (block.start as *const u8).wrapping_add(first + line);
        for _ in 0..rows.end - rows.start {
            // SAFETY: the CPU has `S`, and a prefetch never faults.
            unsafe { S::prefetch(address) };
            address = address.wrapping_add(row_stride);
        }
        line += LINE;
    }
}

/// Asks for the parts of the upcoming blocks that lie under a tile, so that their cache misses
/// pass while it computes.
///
/// # Safety
///
/// The CPU must have `S`.
unsafe fn prefetch_upcoming<S: Simd>(tile: &RegisterTile, rows: usize, panels: usize) {
    for block in &tile.call.upcoming {
        // SAFETY: passed on from the caller.
        unsafe { prefetch_block::<S>(block, tile.row..tile.row + rows, tile.column, panels) };
    }
}

/// Computes a tile of one shape.
type Compute = unsafe fn(&RegisterTile);

/// The rest of a [`FinishedCall`], and the function that finishes a tile of so many rows and panels.
pub(super) type Finish = (*const FinishedCall, unsafe fn(&RegisterTile, usize, usize));

/// How a call is finished, if it is of that kind.
pub(super) fn finish_of<S: Simd, const FINISHED: bool>(call: *const TileCall) -> Option<Finish> {
    FINISHED.then_some((call.cast(), finish::tile::<S>))
}

/// Room for the sums of so many rows of the widest tile.
#[repr(align(64))]
struct Unfinished<const ROWS: usize>(MaybeUninit<[[u8; MAX_PANELS * LINE]; ROWS]>);

/// The depth of a *layer*: the parts that all rows take before any goes on. Four panels of it and of
/// the next layer fill half of a second-level cache of 512 KiB.
const LAYER_DEPTH: usize = 2 * PART_DEPTH;

/// The most rows whose unfinished sums are kept from one layer to the next.
const MAX_UNFINISHED_ROWS: usize = 144;

/// The versions of one kernel for one instruction set. With these in a table, one [`sweep`] serves
/// them all.
pub(super) struct Shapes {
    /// The function for each number of rows and of panels, less one, if that shape fits in registers.
    compute: [[Option<Compute>; MAX_PANELS]; MAX_ROWS],
    prefetch_upcoming: unsafe fn(&RegisterTile, usize, usize),
    tallest: usize,
    takes_parts: bool,
    /// The size of an element of B, and of one of its lines.
    weight_bytes: usize,
    line_bytes: usize,
}

impl Shapes {
    pub const fn of<S: Simd, K: Kernel>() -> Shapes {
        macro_rules! table {
            ($($rows:literal)*) => { [$(table!($rows x 1 2 3 4)),*] };
            ($rows:literal x $($panels:literal)*) => {
                [$(if K::WIDTHS[$panels - 1] && $rows * $panels * S::VECTORS <= S::SUMS {
                    Some(S::compute::<K, $rows, $panels>)
                } else {
                    None
                }),*]
            };
        }
        let fitting = S::SUMS / S::VECTORS;
        Shapes {
            compute: table!(1 2 3 4 5 6),
            prefetch_upcoming: prefetch_upcoming::<S>,
            tallest: if fitting < MAX_ROWS { fitting } else { MAX_ROWS },
            takes_parts: K::TAKES_PARTS,
            weight_bytes: K::WEIGHT,
            line_bytes: LINE / K::ELEMENT * K::WEIGHT,
        }
    }
}

/// Computes these panels of C, for all rows.
///
/// ```text
/// for group of panels:
///     for layer of the depth:
///         for tile of rows:  C[rows, panels] += A[rows, layer] . B[layer, panels]
/// ```
///
/// So each layer of B is read from memory once, and stays in the cache while the rows go by. While they
/// do, they prefetch an equal share each of the next layer, be that in the same panels, in the next
/// ones, or in the next call's.
///
/// # Safety
///
/// The CPU must have the instruction set of the shapes, and the panels must lie within a valid call.
pub(super) unsafe fn sweep(
    shapes: &Shapes,
    call: &TileCall,
    finish: Option<Finish>,
    panels: Range<usize>,
) {
    let rows = call.rows as usize;
    let has_room = finish.is_none() || rows <= MAX_UNFINISHED_ROWS;
    // A single tile reads each line once, whatever the order.
    let is_deep = (call.taps * call.depth) as usize > LAYER_DEPTH + PART_DEPTH;
    let is_layered = shapes.takes_parts && is_deep && rows > shapes.tallest && has_room;
    let sweep = Sweep { shapes, call, finish, is_layered };
    // SAFETY: passed on from the caller. With one layer, each tile is finished before the next starts.
    unsafe {
        if finish.is_some() && is_layered {
            sweep.keeping_all_rows(panels);
        } else if rows > 0 {
            let mut unfinished = Unfinished::<MAX_ROWS>(MaybeUninit::uninit());
            sweep.run(panels, unfinished.0.as_mut_ptr().cast());
        }
    }
}

struct Sweep<'a> {
    shapes: &'a Shapes,
    call: &'a TileCall,
    finish: Option<Finish>,
    is_layered: bool,
}

impl Sweep<'_> {
    /// Runs with room for the unfinished sums of all the rows. It is a function of its own, since a
    /// large frame costs time in every call.
    #[inline(never)]
    unsafe fn keeping_all_rows(&self, panels: Range<usize>) {
        let mut unfinished = Unfinished::<MAX_UNFINISHED_ROWS>(MaybeUninit::uninit());
        // SAFETY: passed on from the caller.
        unsafe { self.run(panels, unfinished.0.as_mut_ptr().cast()) }
    }

    /// All tiles use the same `unfinished` rows, unless there are several layers.
    #[inline(never)]
    unsafe fn run(&self, mut panels: Range<usize>, unfinished: *mut u8) {
        let Sweep { shapes, call, finish, is_layered } = *self;
        let rows = call.rows as usize;
        // Heights differ by at most one, so no tile is left with too few sums to hide their latency.
        let tiles = rows.div_ceil(shapes.tallest);
        let short = rows / tiles;
        let tall_tiles = rows % tiles;
        let tallest = short + usize::from(tall_tiles > 0);
        let step_bytes = PANEL * shapes.weight_bytes;
        let depth = (call.taps * call.depth) as usize;
        let panel_bytes = depth * step_bytes;
        let prefetch_step = shapes.line_bytes.div_ceil(tiles);
        let parts = Parts::of(call, shapes.takes_parts);

        while !panels.is_empty() {
            let fits = |&width: &usize| shapes.compute[tallest - 1][width - 1].is_some();
            let width = (2..=panels.len().min(MAX_PANELS)).rev().find(fits).unwrap_or(1);
            let top = call.b.wrapping_add(panels.start * panel_bytes);
            let column = panels.start * PANEL;
            let (sums, c_stride) = match finish {
                Some(_) => (unfinished, (MAX_PANELS * LINE) as isize),
                None => {
                    (call.c.wrapping_add(column * WORD), call.c_stride as isize * WORD as isize)
                }
            };
            let row_step = if finish.is_none() || is_layered { c_stride } else { 0 };
            let mut tile = RegisterTile {
                call,
                finished: finish.map_or(ptr::null(), |(call, _)| call),
                c: sums,
                c_stride,
                row: 0,
                column,
                part: parts.first(),
                b: top,
                panel_end: top.wrapping_add(panel_bytes),
                panel_bytes,
                prefetch: top,
                prefetch_step,
            };
            let mut next_layer = Some(tile.part);
            while let Some(first_part) = next_layer {
                let start = tile.b;
                let length;
                (length, next_layer) =
                    if is_layered { layer_from(parts, first_part) } else { (depth, None) };
                let end = start.wrapping_add(length * step_bytes);
                let ahead = next_layer.map_or(top.wrapping_add(width * panel_bytes), |_| end);
                let share = length * step_bytes / tiles;
                tile.row = 0;
                for index in 0..tiles {
                    let height = short + usize::from(index < tall_tiles);
                    let compute = shapes.compute[height - 1][width - 1].expect("a taller one fits");
                    tile.c = sums.wrapping_offset(tile.row as isize * row_step);
                    tile.part = first_part;
                    tile.b = start;
                    tile.prefetch = ahead.wrapping_add(index * share);
                    // SAFETY: the heights add up to the call's rows, and the widths to the panels.
                    unsafe {
                        if next_layer.is_none() {
                            (shapes.prefetch_upcoming)(&tile, height, width);
                        }
                        compute(&tile);
                        while tile.advance(parts, step_bytes, end) {
                            compute(&tile);
                        }
                        if let (Some((_, finish)), None) = (finish, next_layer) {
                            finish(&tile, height, width);
                        }
                    }
                    tile.row += height;
                }
            }
            panels.start += width;
        }
    }
}

/// The depth of the layer that starts with a part, and the part after that layer.
fn layer_from(parts: Parts, first: Part) -> (usize, Option<Part>) {
    let mut length = 0;
    let mut next = Some(first);
    while let Some(part) = next.filter(|part| length + part.len() <= LAYER_DEPTH) {
        length += part.len();
        next = parts.after(part);
    }
    (length, next)
}
