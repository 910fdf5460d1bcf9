//! Weights in blocks, as the tile kernels take them.
//!
//! Each weight is `(code - zero) * scale`. A *block* is some consecutive rows of one column, which
//! share a scale and a zero point. A matrix is padded to whole panels of [`PANEL`] columns and to
//! whole groups of rows, and is stored as three arrays:
//!
//! | Array | Shape | Elements |
//! |---|---|---|
//! | codes | `[panels, depth * bits / 32, PANEL, 4]` | bytes |
//! | scales | `[panels, blocks, PANEL]` | `f32` or `f16` |
//! | zero points, if any | `[panels, blocks, PANEL]` | `u8`, `f16` or `f32` |
//!
//! The panels are not in the order of their columns. One call of a tile kernel takes four
//! neighbours, and those lie in the four quarters of each array: see [`PanelOrder`].
//!
//! Four bytes hold `32 / bits` consecutive codes of a column. The lowest `bits` of the bytes are the
//! first four of those, the next `bits` are the next four, and so on. One shift and one mask thus
//! give the four bytes that a dot product takes.
//!
//! A *group* is the rows whose products are summed before they are scaled. It lies within a block.
//! Rounded activations have a record of words for each group: its codes, one `i8` each, then its
//! `f32` scale, and then its *correction*, the `f32` that a zero point of [`USUAL_ZERO`] adds to a
//! product: `-8 * the sum of its codes * its scale`.

use crate::DType;
use crate::abi::{PANEL, TileCall};

/// The rows in a group, unless the blocks are no multiple of that.
pub const GROUP: usize = 32;

/// The rows in a group otherwise. Every block is a multiple of this.
pub const SHORT_GROUP: usize = 16;

/// The zero point of 4-bit codes that have none stored. The kernels need no work for it.
pub const USUAL_ZERO: f32 = 8.0;

/// The code that the greatest magnitude of a group of activations is rounded to.
pub const GREATEST_CODE: f32 = 127.0;

/// A group of activations whose magnitudes are all below this is rounded to zeros, since the
/// reciprocal of its scale could overflow.
pub const LEAST_ROUNDED: f32 = 1e-36;

/// The most columns of one call, and the distance between the rows of its C.
pub const CALL_COLUMNS: usize = CALL_PANELS * PANEL;

/// The most panels of one call.
pub const CALL_PANELS: usize = 4;

/// The rows that C must have beyond those of its call. A tile that is too tall overwrites them.
pub const SPARE_ROWS: usize = 2;

/// The words in the record of a group of rounded activations.
#[inline]
pub const fn record_words(group: usize) -> usize {
    group / 4 + 2
}

/// The rows in each group of a block of so many rows.
#[inline]
pub const fn group_of(block: usize) -> usize {
    if block.is_multiple_of(GROUP) { GROUP } else { SHORT_GROUP }
}

/// The bytes of codes that a panel has for so many rows.
#[inline]
pub const fn code_bytes(rows: usize, bits: usize) -> usize {
    rows * PANEL * bits / 8
}

/// The order in which a matrix's panels are stored: the first of each call, then the second of each,
/// and so on.
///
/// A thread that makes consecutive calls thus reads four long *streams* of memory at once. A product
/// of one row waits for memory, and a core fetches several streams much faster than one.
#[derive(Clone, Copy, Debug)]
pub struct PanelOrder {
    /// The panels of the widest call. The arrays have as many for the last call too.
    pub streams: usize,
    /// The calls that cover the columns, and so the panels in each stream.
    pub calls: usize,
}

impl PanelOrder {
    /// The order for a matrix of so many columns.
    pub fn of(columns: usize) -> PanelOrder {
        let streams = columns.div_ceil(PANEL).min(CALL_PANELS);
        PanelOrder { streams, calls: columns.div_ceil(CALL_COLUMNS) }
    }

    /// The panels that are stored.
    pub fn panels(self) -> usize {
        self.streams * self.calls
    }

    /// Where a panel is among those.
    pub fn position(self, panel: usize) -> usize {
        panel % CALL_PANELS * self.calls + panel / CALL_PANELS
    }
}

/// The operands of a product by weights in blocks, each a 64-bit word.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct BlockCall {
    /// Its B is the codes, and its `depth` is whole groups. The rows of A are contiguous, and C
    /// has [`CALL_COLUMNS`] and [`SPARE_ROWS`]. So `offsets`, `taps` and
    /// `c_stride` are not read.
    pub tile: TileCall,
    /// The scales of B's first panel.
    pub scales: *const u8,
    /// Its zero points, if any are stored.
    pub zeros: *const u8,
    /// How many panels it is from one of the call's to the next, in each array.
    pub panel_step: i64,
    /// How all three are stored.
    pub format: BlockFormat,
}

/// The widths and the block length of some weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct BlockFormat {
    /// The bits of a code: 2, 4 or 8. Codes are unsigned.
    pub bits: i64,
    /// The rows in a block, a multiple of [`SHORT_GROUP`]. The last block may have fewer.
    pub block: i64,
    /// The size of a scale, which tells its type.
    pub scale_bytes: i64,
    /// The size of a zero point, likewise. If it is 0, every zero point is `2^(bits - 1)`.
    pub zero_bytes: i64,
}

impl BlockFormat {
    /// The format with these properties, if the tile kernels take it.
    pub fn new(bits: usize, block: usize, scales: DType, zeros: Option<DType>) -> Option<Self> {
        let is_taken = matches!(bits, 2 | 4 | 8)
            && block > 0
            && block.is_multiple_of(SHORT_GROUP)
            && matches!(scales, DType::F16 | DType::F32)
            && matches!(zeros, None | Some(DType::U8 | DType::F16 | DType::F32));
        is_taken.then_some(BlockFormat {
            bits: bits as i64,
            block: block.try_into().ok()?,
            scale_bytes: scales.size() as i64,
            zero_bytes: zeros.map_or(0, DType::size) as i64,
        })
    }
}
