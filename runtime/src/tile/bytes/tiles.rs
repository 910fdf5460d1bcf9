//! Sums the register tiles of a product of bytes. A *step* multiplies one word of each row by one
//! line of each panel.
//!
//! Without a dot product, x86 multiplies bytes into 16-bit sums of pairs, and needs a second
//! multiplication to widen those. Both compete for the same pipes. Chained weights are in an order
//! in which several steps can be summed in 16 bits, so a chain of four needs five multiplications
//! in place of eight. The 16-bit sums then fill the registers, and the 32-bit ones stay in memory.

use std::array;
use std::marker::PhantomData;

use pdc_format::abi::{BytesCall, PANEL, chain};

use super::methods::{Method, ONES};
use super::output::{GROUP, SumsRow};
use super::rows::Runs;
use crate::tile::block::{MAX_ROWS, Sums, prefetch_block};
use crate::tile::product::{AHEAD, FEW_ROWS};
use crate::tile::simd::{LINE, Simd, WORD, Work};

/// The operands of some tiles, from the first row and the first panel on.
#[derive(Clone, Copy)]
pub(super) struct Tiles<'a> {
    pub call: &'a BytesCall,
    pub runs: Runs,
    pub row: usize,
    pub column: usize,
    pub b: *const u8,
    pub order: *const u16,
    /// The lines of a panel.
    pub steps: usize,
    /// The flag at which a chain ends.
    pub end: u16,
    /// What the sums start from, in [`MAX_ROWS`] equal rows.
    pub starts: *const u8,
    pub sums: *mut u8,
}

/// Sums so many rows and panels, from where the tiles start.
///
/// The CPU must have its instruction set and method, the rows must be in the form that the method
/// takes, and the block must lie within a valid call.
pub(super) type SumBlock = unsafe fn(tiles: Tiles, rows: usize, panels: usize);

/// The rows of the tallest tile. What those leave goes in tiles of two rows, and then of one.
const fn tallest<S: Simd, M: Method, const CHAINED: bool>() -> usize {
    // Pairs that are widened at once need more registers.
    let spare = if M::SUMS_PAIRS && !CHAINED { 4 } else { 0 };
    match S::SUMS.saturating_sub(spare) / S::VECTORS {
        MAX_ROWS.. => MAX_ROWS,
        4.. => 4,
        _ => 2,
    }
}

/// Whether tiles may span four panels. Only a dot product is fast enough to need that, and chained
/// panels cannot share a word of A, since each has its own order.
const fn is_wide<S: Simd, M: Method, const CHAINED: bool>() -> bool {
    !(CHAINED || M::SUMS_PAIRS || M::WIDENS) && 4 * MAX_ROWS * S::VECTORS <= S::SUMS
}

/// A [`SumBlock`].
pub(super) unsafe fn sum<S: Simd, M: Method, const CHAINED: bool>(
    mut tiles: Tiles,
    rows: usize,
    mut panels: usize,
) {
    let tallest = tallest::<S, M, CHAINED>();
    let line_share = LINE.div_ceil((rows / tallest).max(1));
    while panels > 0 {
        let width = if is_wide::<S, M, CHAINED>() { 1 << panels.min(4).ilog2() } else { 1 };
        let next = tiles.b.wrapping_add(width * tiles.steps * LINE);
        let prefetch_step = (width * line_share).min(LINE);
        let mut stack = Stack { tiles, count: 0, prefetch: next, prefetch_step };
        let mut rows_left = rows;
        for height in [tallest, 2, 1] {
            stack.count = rows_left / height;
            if stack.count > 0 {
                // SAFETY: the heights add up to the rows, and the widths to the panels.
                unsafe { stack.dispatch::<S, M, CHAINED>(height, width) };
                stack.advance(stack.count, height);
                rows_left %= height;
            }
        }
        tiles.b = next;
        tiles.order = tiles.order.wrapping_add(width * tiles.steps);
        tiles.column += width * PANEL;
        tiles.starts = tiles.starts.wrapping_add(width * LINE);
        tiles.sums = tiles.sums.wrapping_add(width * LINE);
        panels -= width;
    }
}

/// Tiles of one shape, one below another. Each prefetches its share of the panels that come next.
#[derive(Clone, Copy)]
struct Stack<'a> {
    tiles: Tiles<'a>,
    count: usize,
    prefetch: *const u8,
    /// How far the prefetching moves on in each step.
    prefetch_step: usize,
}

impl Stack<'_> {
    #[inline(always)]
    fn advance(&mut self, count: usize, height: usize) {
        self.tiles.row += count * height;
        self.tiles.sums = self.tiles.sums.wrapping_add(count * height * size_of::<SumsRow>());
        self.prefetch = self.prefetch.wrapping_add(count * self.tiles.steps * self.prefetch_step);
    }

    /// Turns a shape into constants. Only the shapes that are used are compiled.
    #[inline(always)]
    unsafe fn dispatch<S: Simd, M: Method, const CHAINED: bool>(&self, rows: usize, panels: usize) {
        macro_rules! shapes {
            ($($rows:literal x $panels:literal),*) => {
                match (rows, panels) {
                    $(($rows, $panels) if const {
                        ($rows <= 2 || $rows == tallest::<S, M, CHAINED>())
                            && ($panels == 1 || is_wide::<S, M, CHAINED>())
                    } => {
                        let shaped = Shaped::<M, CHAINED, $rows, $panels>(self, PhantomData);
                        // SAFETY: passed on from the caller.
                        unsafe { S::run(&shaped) }
                    })*
                    _ => unreachable!("{rows} rows of {panels} panels are no tile"),
                }
            };
        }
        shapes! { 1 x 1, 2 x 1, 4 x 1, 6 x 1, 1 x 2, 2 x 2, 6 x 2, 1 x 4, 2 x 4, 6 x 4 }
    }
}

/// Asks for the parts of the upcoming blocks that go with so many rows of a whole group.
///
/// # Safety
///
/// The CPU must have `S`.
#[inline(never)]
unsafe fn prefetch_upcoming<S: Simd>(call: &BytesCall, row: usize, column: usize, rows: usize) {
    for block in &call.tile.upcoming {
        // SAFETY: passed on from the caller.
        unsafe { prefetch_block::<S>(block, row..row + rows, column, GROUP / PANEL) };
    }
}

struct Shaped<'a, M, const CHAINED: bool, const ROWS: usize, const PANELS: usize>(
    &'a Stack<'a>,
    PhantomData<M>,
);

/// Runs a statement for each vector of a tile. A closure would be compiled without the instruction
/// set.
macro_rules! each_vector {
    ($row:ident, $panel:ident, $vector:ident, $offset:ident => $body:expr) => {
        for $row in 0..ROWS {
            for $panel in 0..PANELS {
                for $vector in 0..S::VECTORS {
                    let $offset =
                        $row * size_of::<SumsRow>() + $panel * LINE + $vector * S::LANES * WORD;
                    $body;
                }
            }
        }
    };
}

impl<M: Method, const CHAINED: bool, const ROWS: usize, const PANELS: usize> Work
    for Shaped<'_, M, CHAINED, ROWS, PANELS>
{
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let mut stack = *self.0;
        for _ in 0..stack.count {
            // SAFETY: passed on from the caller.
            unsafe {
                if stack.tiles.column.is_multiple_of(GROUP) {
                    prefetch_upcoming::<S>(
                        stack.tiles.call,
                        stack.tiles.row,
                        stack.tiles.column,
                        ROWS,
                    );
                }
                if const { CHAINED && M::SUMS_PAIRS && ROWS > 2 } {
                    Self::sum_chains::<S>(&stack);
                } else {
                    Self::sum_steps::<S>(&stack);
                }
            }
            stack.advance(1, ROWS);
        }
    }
}

#[allow(clippy::needless_range_loop, reason = "the indices name registers")]
impl<M: Method, const CHAINED: bool, const ROWS: usize, const PANELS: usize>
    Shaped<'_, M, CHAINED, ROWS, PANELS>
{
    /// Keeps 32-bit sums in registers.
    #[inline(always)]
    unsafe fn sum_steps<S: Simd>(stack: &Stack) {
        let Tiles { runs, steps, mut order, starts, sums: to, .. } = stack.tiles;
        let words = if CHAINED { steps } else { runs.length.div_ceil(WORD) };
        let panel_bytes = steps * LINE;
        let mut line = stack.tiles.b;
        let mut prefetch = stack.prefetch;
        // SAFETY: each panel has a line for each word of each run, and runs can be read in words.
        unsafe {
            let mut sums = [[S::zeros(); PANELS]; ROWS];
            each_vector!(row, panel, vector, offset => {
                sums[row][panel][vector] = S::load(starts.add(offset % size_of::<SumsRow>()));
            });
            for tap in 0..if CHAINED { 1 } else { runs.taps } {
                let first = stack.tiles.row;
                let rows: [_; ROWS] = array::from_fn(|row| runs.at(tap, first + row));
                for word in 0..words {
                    let mut at = word * WORD;
                    if CHAINED {
                        at = usize::from(*order & chain::OFFSET);
                        order = order.add(1);
                    }
                    Self::step::<S, 0>(&mut sums, &rows, at, line, panel_bytes);
                    if M::WIDENS {
                        Self::step::<S, 1>(&mut sums, &rows, at + runs.plane(), line, panel_bytes);
                    }
                    if ROWS <= FEW_ROWS {
                        for panel in 0..PANELS {
                            S::prefetch(line.wrapping_add(panel * panel_bytes + AHEAD));
                        }
                    } else {
                        S::prefetch(prefetch);
                        prefetch = prefetch.wrapping_add(stack.prefetch_step);
                    }
                    line = line.add(LINE);
                }
            }
            each_vector!(row, panel, vector, offset => {
                S::store(to.add(offset), sums[row][panel][vector]);
            });
        }
    }

    /// Adds the outer product of one word of each row and one line of each panel, or, if the method
    /// widens, of one `PLANE` of those.
    #[inline(always)]
    unsafe fn step<S: Simd, const PLANE: usize>(
        sums: &mut Sums<S, ROWS, PANELS>,
        rows: &[*const u8; ROWS],
        at: usize,
        line: *const u8,
        panel_bytes: usize,
    ) {
        // SAFETY: passed on from the caller.
        unsafe {
            let mut weights = [S::zeros(); PANELS];
            for panel in 0..PANELS {
                for vector in 0..S::VECTORS {
                    let bytes = S::load(line.add(panel * panel_bytes + vector * S::LANES * WORD));
                    weights[panel][vector] = match (M::WIDENS, PLANE) {
                        (false, _) => bytes,
                        (true, 0) => S::even_i8(bytes),
                        (true, _) => S::odd_i8(bytes),
                    };
                }
            }
            for row in 0..ROWS {
                let a = S::splat(rows[row].add(at));
                for panel in 0..PANELS {
                    for vector in 0..S::VECTORS {
                        let sum = &mut sums[row][panel][vector];
                        *sum = M::add::<S>(*sum, a, weights[panel][vector]);
                    }
                }
            }
        }
    }

    /// Keeps 16-bit sums in registers, and adds them to those in memory at the end of each chain.
    #[inline(always)]
    unsafe fn sum_chains<S: Simd>(stack: &Stack) {
        let Tiles { runs, steps, mut order, end, sums: to, .. } = stack.tiles;
        let mut line = stack.tiles.b;
        let mut so_far = stack.tiles.starts;
        // SAFETY: the panel has a line and an entry for each step, and its last entry ends a chain.
        unsafe {
            let rows: [_; ROWS] = array::from_fn(|row| runs.at(0, stack.tiles.row + row));
            let last = order.add(steps);
            let mut pairs = [[S::zeros(); PANELS]; ROWS];
            macro_rules! step {
                ($sum:ident, $product:ident => $next:expr) => {{
                    let entry = *order;
                    let mut weights = S::zeros();
                    for vector in 0..S::VECTORS {
                        weights[vector] = S::load(line.add(vector * S::LANES * WORD));
                    }
                    for row in 0..ROWS {
                        let a = S::splat(rows[row].add(usize::from(entry & chain::OFFSET)));
                        for vector in 0..S::VECTORS {
                            let $sum = pairs[row][0][vector];
                            let $product = S::pair_bytes(a, weights[vector]);
                            pairs[row][0][vector] = S::pin($next);
                        }
                    }
                    order = order.add(1);
                    line = line.add(LINE);
                    entry & end != 0
                }};
            }
            while order < last {
                let mut has_ended = step!(_sum, product => product);
                while !has_ended {
                    has_ended = step!(sum, product => S::sum_i16(sum, product));
                }
                each_vector!(row, panel, vector, offset => {
                    let sum = S::load(so_far.add(offset));
                    let pairs = pairs[row][panel][vector];
                    S::store(to.add(offset), S::add_i16(sum, pairs, S::constant(ONES)));
                });
                so_far = to;
                let done = steps - last.offset_from_unsigned(order);
                S::prefetch(stack.prefetch.wrapping_add(done * stack.prefetch_step));
            }
        }
    }
}
