//! An NVIDIA GPU, from `sm_80` on.

use pdc_format::ComputeCapability;

/// The threads that run in step. A block is a whole number of warps.
pub const WARP: i64 = 32;

/// The most bytes that one instruction loads, stores or copies. They must be aligned to their
/// number, and every buffer is.
pub const VECTOR_BYTES: usize = 16;

/// The fewest bytes that can be copied to shared memory without passing through registers.
pub const MIN_COPY_BYTES: usize = 4;

/// The `f32` in a 32-byte sector, which is the unit in which global memory is fetched.
pub const SECTOR_ELEMENTS: i64 = 8;

/// The registers of a multiprocessor.
pub const REGISTERS: i64 = 1 << 16;

/// The most registers that one thread can have.
pub const MAX_THREAD_REGISTERS: i64 = 255;

/// How many multiprocessors an H100 has. It guides choices that affect only speed.
pub const MULTIPROCESSORS: i64 = 132;

/// About how much of a product's operand an H100's L2 cache keeps, while the other operand and the
/// result pass through it.
pub const MAX_CACHED_BYTES: i64 = 20 << 20;

/// The fewest columns for which a batch of products, such as the groups of a convolution, fills the
/// tiles of tensor cores. With fewer, each output has a thread that reads the weights as they are.
pub const MIN_TILED_COLUMNS: i64 = 8;

/// What differs between GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GpuTarget {
    /// Whether `f32` products may cut their operands to 11 bits, for the tensor cores.
    pub tf32: bool,
    /// Whether four warps can multiply tiles together, straight from shared memory. Only schedules
    /// see it.
    pub has_wgmma: bool,
    /// The most shared memory that a block may have. Only schedules see it.
    pub shared_bytes: i64,
}

impl GpuTarget {
    /// What every GPU can do.
    pub const fn portable(tf32: bool) -> GpuTarget {
        GpuTarget { tf32, has_wgmma: false, shared_bytes: 99 << 10 }
    }

    /// The most that schedules can make of one architecture.
    pub const fn of(architecture: ComputeCapability, tf32: bool) -> GpuTarget {
        match (architecture.major, architecture.minor) {
            (9, 0) => GpuTarget { tf32, has_wgmma: true, shared_bytes: 227 << 10 },
            _ => GpuTarget::portable(tf32),
        }
    }
}
