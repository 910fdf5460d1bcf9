//! The calls of the tile kernels for attention, and the layout of their memory.
//!
//! Keys are cut into *runs*, counted from a sequence's first. A *row* is one query of one head. What
//! some keys contribute to some rows is a *mixture*, which is three arrays of `f32` in turn:
//!
//! ```text
//! sums[rows][width]   exp(scores - greatest) . values
//! greatest[rows]      the greatest score, but at least f32::MIN
//! totals[rows]        the sum of exp(scores - greatest)
//! ```
//!
//! Each run makes a mixture of its own, and those are joined in order. So a row gets the same bits
//! whichever other rows share its calls, and whether one task takes all its runs or each takes one.

/// The keys of a run. Their scores for a [block](BLOCK_ROWS) take 12 KiB, a third of an L1 cache.
pub const RUN: usize = 128;

/// The rows whose scores are held at once: a whole number of register tiles on every CPU.
pub const BLOCK_ROWS: usize = 24;

/// The kernel reads the features of a key so many at a time.
pub const KEY_FEATURES: usize = 4;

/// How many elements a row of a mixture has besides its sums.
pub const ROW_SUMMARIES: usize = 2;

/// What one row sees.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Sight {
    /// The first key that it sees, counted from the sequence's first.
    pub first: i64,
    /// The key after its last. If this is not above `first`, it sees none.
    pub end: i64,
    /// The offset of its bias from [`AttendCall::bias`].
    pub bias: i64,
}

/// The operands of [`Tile::Attend`](crate::abi::Tile::Attend), each a 64-bit word. Offsets and
/// strides count elements.
///
/// The keys, values and bias start at the run's first key. None is read past the last key that some
/// row sees.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct AttendCall {
    /// `[rows][key_width]`, multiplied by the scale.
    pub queries: *const f32,
    /// One for each row.
    pub sights: *const Sight,
    /// How many rows there are.
    pub rows: i64,
    /// The position of the run's first key, a multiple of [`RUN`].
    pub first_key: i64,
    /// Each key has `key_width` features, and may be read up to a multiple of [`KEY_FEATURES`].
    pub keys: *const f32,
    /// The distance between keys.
    pub key_stride: i64,
    /// The features of a query or a key.
    pub key_width: i64,
    /// Each value has `width` features.
    pub values: *const f32,
    /// The distance between values.
    pub value_stride: i64,
    /// The features of a value, a multiple of [`PANEL`](crate::abi::PANEL).
    pub width: i64,
    /// How many groups of heads a thread takes this run in, one after another, before the next run.
    /// This only guides prefetching.
    pub groups: i64,
    /// Which of those this is.
    pub group: i64,
    /// What is added to the scores, with adjacent elements for adjacent keys, or null.
    pub bias: *const f32,
    /// The bits of an `f32` that caps the scores softly, or 0 for none.
    pub cap: i64,
    /// The mixture of the earlier runs, which this one's joins.
    pub mixture: *mut f32,
    /// Room for the keys of a run, the scores of a block and the mixture of a block:
    /// `RUN * (key_width + KEY_FEATURES) + BLOCK_ROWS * (RUN + width + ROW_SUMMARIES)`.
    pub workspace: *mut f32,
}

/// The operands of [`Tile::JoinMixtures`](crate::abi::Tile::JoinMixtures), each a 64-bit word.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct JoinCall {
    /// The mixture that the others join.
    pub mixture: *mut f32,
    /// The others, end to end.
    pub parts: *const f32,
    /// How many of those there are.
    pub count: i64,
    /// The rows of each.
    pub rows: i64,
    /// The sums of each row, a multiple of [`PANEL`](crate::abi::PANEL).
    pub width: i64,
}
