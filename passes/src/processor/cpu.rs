//! A CPU. The constants are those of a modest core, and they affect only speed.

/// The size of a core's first-level data cache.
pub const L1_BYTES: i64 = 32 << 10;

/// The ways of that cache: how many lines it can hold whatever their addresses.
pub const L1_WAYS: i64 = 8;

/// The size of a core's second-level cache.
pub const L2_BYTES: i64 = 512 << 10;

/// The multiply-adds that cost models expect of a tile kernel in one cycle.
pub const MULTIPLY_ADDS_PER_CYCLE: i64 = 16;

/// The same for bytes, between a CPU without a dot product and one with.
pub const BYTE_MULTIPLY_ADDS_PER_CYCLE: i64 = 48;

/// The `f32` weights that one core can stream from memory in one cycle.
pub(crate) const WEIGHTS_PER_CYCLE: f64 = 0.7;

/// The most rows for which a product reads its right operand where it lies. With more, the tile
/// kernel repays packing it.
pub const MAX_STREAMING_ROWS: i64 = 2;

/// A reduction of at most this many elements, such as a 3 by 3 window, is unrolled.
pub const MAX_UNROLLED: usize = 9;

/// A pool's windows share partial results if more than this many of them overlap.
pub const SLIDING_TAPS: usize = 8;

/// The most rows of its left operand that a product's task stages at once.
pub const STAGED_ROWS: i64 = 48;

/// What differs between CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CpuTarget {
    /// The width of the vector registers that generated code uses. Only schedules see it.
    pub register_bytes: usize,
    /// Whether the runtime's vectors are wider than those, so that its routines pay.
    pub has_wider_runtime: bool,
    /// Whether it has an instruction that adds four products of bytes to each 32-bit lane.
    pub has_dot_product: bool,
}

impl CpuTarget {
    /// A CPU with the registers that every one has.
    pub fn baseline(has_dot_product: bool) -> CpuTarget {
        CpuTarget { register_bytes: 16, has_wider_runtime: false, has_dot_product }
    }
}
