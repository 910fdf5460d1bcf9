//! The kinds of processor, and all that the passes need to know of them.

use pdc_format::ComputeCapability;
use pdc_ir::{DType, Dim, Node, Op, Type};

/// The longest row that one CPU thread, or one block of a GPU, sweeps while the others idle.
const MAX_LONE_ROW: i64 = 1 << 14;

/// About as many rows as keep a GPU busy, at a block for each.
const GPU_ROWS: i64 = 64;

/// The longest row with gaps between its elements that a GPU sweeps. It takes such rows many at a
/// time, so that neighbouring threads read neighbouring elements, which leaves few blocks.
const MAX_STRIDED_GPU_ROW: i64 = 1 << 10;

/// The fewest columns for which a GPU takes one row by a matrix as a product. With fewer it is a
/// reduction, which can be split.
const MIN_ROW_PRODUCT_COLUMNS: i64 = 64;

/// The most operands of a concat that a GPU's thread chooses among, by testing each in turn.
const MAX_INLINED_PARTS: usize = 8;

/// A guess at a size, for choices on a GPU that bear on speed alone. It is 1 to 2^30.
pub fn typical_size(size: Dim) -> i64 {
    const SYMBOL: i64 = 32;
    const HUGE: i64 = 1 << 30;
    let guess = size.evaluate(&|symbol| Some(SYMBOL.max(symbol.range().0).min(symbol.range().1)));
    guess.unwrap_or(HUGE).clamp(1, HUGE)
}

/// What a program is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Processor {
    /// A few cores, with the runtime's tile kernels.
    Cpu {
        /// The width of the vector registers that generated code uses.
        register_bytes: usize,
    },
    /// Blocks of threads, with tensor cores.
    Gpu {
        /// Whether `f32` products may cut their operands to 11 bits, for the tensor cores.
        tf32: bool,
        /// Whether four warps can multiply tiles together, straight from shared memory. Passes must
        /// not depend on it, since they run once for all the levels of an artifact.
        has_wgmma: bool,
        /// The most shared memory that a block may have. Passes must not depend on this either.
        shared_bytes: usize,
    },
}

impl Default for Processor {
    /// A CPU with the registers that every one has.
    fn default() -> Processor {
        Processor::Cpu { register_bytes: 16 }
    }
}

impl Processor {
    /// What every GPU from `sm_80` on can do.
    pub fn portable_gpu(tf32: bool) -> Processor {
        Processor::Gpu { tf32, has_wgmma: false, shared_bytes: 99 << 10 }
    }

    /// The most that schedules can make of one architecture.
    pub fn gpu(architecture: ComputeCapability, tf32: bool) -> Processor {
        match (architecture.major, architecture.minor) {
            (9, 0) => Processor::Gpu { tf32, has_wgmma: true, shared_bytes: 227 << 10 },
            _ => Processor::portable_gpu(tf32),
        }
    }

    /// Whether there is a schedule for a composite or a product, given its result's type. If so,
    /// no pass widens or decomposes it.
    pub fn schedules(self, op: &Op, result: &Type) -> bool {
        match (self, op) {
            (Processor::Cpu { .. }, _) if op.is_packed() => true,
            (Processor::Cpu { .. }, Op::Attention { .. } | Op::SegmentAttention { .. }) => {
                result.dtype == DType::F32
            }
            (Processor::Gpu { .. }, Op::Conv(_)) => true,
            // A product with one column reuses nothing, so it is best taken as a reduction.
            (Processor::Gpu { .. }, Op::MatMul) => {
                let (rows, columns) = result.shape.split_at(result.rank() - 1);
                let has_rows = rows.iter().any(|&size| size != Dim::ONE);
                columns[0].range().1 >= MIN_ROW_PRODUCT_COLUMNS
                    || (columns != [Dim::ONE] && has_rows)
            }
            (
                Processor::Gpu { .. },
                Op::Attention { .. } | Op::GuardedAttention { .. } | Op::SegmentAttention { .. },
            ) => result.dtype != DType::F64,
            _ => false,
        }
    }

    /// Whether a node is a pad or a concat that a kernel can read where it is used. Any other is
    /// written one piece at a time, so it must end its kernel.
    pub fn inlines_join(self, node: &Node) -> bool {
        let is_join = matches!(node.op, Op::Pad(_) | Op::Concat { .. });
        self.is_gpu() && is_join && node.operands.len() <= MAX_INLINED_PARTS
    }

    pub(crate) fn is_gpu(self) -> bool {
        matches!(self, Processor::Gpu { .. })
    }

    /// Whether reducing and then using each row along `axes` in one kernel keeps it busy.
    pub(crate) fn sweeps_rows(self, shape: &[Dim], axes: &[usize]) -> bool {
        let kept = || (0..shape.len()).filter(|axis| !axes.contains(axis));
        let rows: Dim = kept().map(|axis| shape[axis]).product();
        let longest = axes.iter().map(|&axis| shape[axis]).product::<Dim>().range().1;
        let is_strided = kept().any(|axis| shape[axis] != Dim::ONE && Some(&axis) > axes.first());
        match self {
            Processor::Cpu { .. } => rows != Dim::ONE || longest <= MAX_LONE_ROW,
            Processor::Gpu { .. } if is_strided => longest <= MAX_STRIDED_GPU_ROW,
            Processor::Gpu { .. } => rows.range().1 >= GPU_ROWS || longest <= MAX_LONE_ROW,
        }
    }
}
