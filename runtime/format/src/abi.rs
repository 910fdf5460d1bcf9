//! How the runtime calls generated kernels, and how those call the runtime's tile kernels.
//!
//! A kernel for a CPU is a [`KernelFn`]. One for a GPU is declared as follows:
//!
//! ```c
//! extern "C" __global__ void name(
//!     T0* buffer0, ..., long long dim0, ..., long long tasks,
//!     char* scratch, long long scratch_bytes, long long* status, long long step)
//! ```
//!
//! Block `b` runs tasks `b`, `b + gridDim.x` and so on, with the `scratch_bytes` bytes at
//! `scratch + b * scratch_bytes`. The three words of `status` are zero when a run starts. The first
//! check to fail sets them to `step << 32 | fault + 1` and to the fault's two numbers, and later
//! kernels go on, within their buffers.
//!
//! A launch has at most [`MOST_GPU_TASKS`] tasks. It gets exactly one block for each if it has no
//! scratch, or has at most [`COOPERATING_BLOCKS`] tasks whose scratch fits in
//! [`MOST_GPU_SCRATCH_BYTES`]. Such blocks may read one another's scratch, and count their arrivals
//! in the `unsigned` counters at `status + 4`, which each kernel must leave at zero.

mod bytes;

pub use bytes::{BytesCall, Residual, Rounding, chain, output};

use crate::DType;

/// The most blocks of a launch that may exchange values through its scratch, and the number of
/// counters in which they can count their arrivals.
pub const COOPERATING_BLOCKS: usize = 512;

/// The most tasks in a launch on a GPU.
pub const MOST_GPU_TASKS: usize = 1 << 30;

/// The most scratch that the blocks of a launch get between them, unless a single one needs more.
pub const MOST_GPU_SCRATCH_BYTES: usize = 256 << 20;

/// The kernel that copies memory on a GPU, to and from the host's pinned memory too.
///
/// Its buffers are the source and the target of each of [`RANGES`](transfer::RANGES) copies, and its
/// dims are their lengths in bytes. Task `t` takes part `t / RANGES` of copy `t % RANGES`. A part has
/// a vector for each thread.
pub mod transfer {
    /// How many copies one launch makes. Those that are not needed have no bytes.
    pub const RANGES: usize = 4;
    /// What a thread copies. Every source and target is aligned to it.
    pub const VECTOR_BYTES: usize = 16;
    /// The longest copy.
    pub const MOST_BYTES: usize = 1 << 30;
}

/// A generated kernel, which runs the tasks `begin..end` of one launch.
///
/// - `arguments` holds the addresses of the launch's buffers, then the values of its dims.
/// - `imports` holds one function for each of the manifest's imports.
/// - `scratch` is this thread's own, aligned to 64 bytes, with unspecified contents.
///
/// Tasks are independent, so any split of them between threads gives the same bits. The result
/// is 0, or one more than the index of a launch's fault, whose two numbers are then in `details`.
pub type KernelFn = unsafe extern "C" fn(
    arguments: *const i64,
    imports: *const TileFn,
    scratch: *mut u8,
    begin: i64,
    end: i64,
    details: *mut [i64; 2],
) -> u32;

/// A tile kernel. Some take a longer call, and a [routine](crate::routines) has its own.
pub type TileFn = unsafe extern "C" fn(call: *const TileCall);

/// The width of a packed panel, in columns, on every instruction set.
pub const PANEL: usize = 16;

/// The offset in [`TileCall::offsets`] of a row of zeros: a tap that falls in the padding.
pub const ZERO_ROW: i64 = -1;

/// The operands of a tile kernel, each a 64-bit word. Offsets and strides count elements.
///
/// Row `r` of A is the concatenation of `taps` runs of `depth` elements, run `t` starting at
/// `a + offsets[t * rows + r]`. So a convolution reads its input in place, and a plain product is
/// the case of one tap. C is overwritten, whole panels at a time.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct TileCall {
    /// The base of A.
    pub a: *const u8,
    /// `[taps][rows]` offsets into A, or [`ZERO_ROW`].
    pub offsets: *const i64,
    /// B, packed as `[ceil(columns / PANEL)][taps * depth][PANEL]` and padded with zeros.
    pub b: *const u8,
    /// C, with room in each row for `columns` rounded up to whole panels.
    pub c: *mut u8,
    /// The distance between rows of C.
    pub c_stride: i64,
    /// Rows of A and C.
    pub rows: i64,
    /// Columns of B and C.
    pub columns: i64,
    /// Runs in each row of A.
    pub taps: i64,
    /// Elements in each run.
    pub depth: i64,
    /// Memory that the caller will need next, which the kernel may prefetch while it computes.
    pub upcoming: [Upcoming; UPCOMING],
}

/// How many [`Upcoming`] blocks a call names: enough for an output and a residual.
pub const UPCOMING: usize = 2;

/// A block of memory with a row for each row of C. It is never read, so any address will do.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Upcoming {
    /// The address of its first row.
    pub start: u64,
    /// The distance between its rows, in bytes.
    pub row_stride: i64,
    /// The bytes of each row that go with each panel of C, or 0 for no block.
    pub panel_bytes: i64,
}

/// A product of `f32` whose C gets `min(max(sum + first + second, low), high)`, which keeps a NaN. C and
/// the addends are touched only within their columns, and C may be the same rows as an addend.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct FinishedCall {
    /// The product.
    pub product: TileCall,
    /// The first and the second.
    pub addends: [Addend; 2],
    /// The bits of an `f32`.
    pub low: u64,
    /// Likewise.
    pub high: u64,
}

/// A block of `f32` with an element for each of C's.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Addend {
    /// Its first element, or null if there is nothing to add.
    pub start: *const f32,
    /// The distance between its rows, which is 0 for a bias.
    pub stride: i64,
}

/// A product of floats is summed in *parts* of at most this depth, each from zero, since the error of
/// one long sum grows with its length. Each tap is cut into pieces of this depth and a rest, and a
/// part takes as many pieces as fit.
pub const PART_DEPTH: usize = 256;

/// The tile kernels that generated code may import.
///
/// Each sums over taps and depth in order, and then its [parts](PART_DEPTH) in order. So a result does
/// not depend on how a product is tiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Tile {
    /// `C = A B` in `f32`.
    ProductF32,
    /// `C = A B` in `f32`, from a B of `f16`.
    ProductF32F16,
    /// `C = A B` in `f32`, from a B of `i8`.
    ProductF32I8,
    /// `C = A B` from `i16` into wrapping `i32`, with no saturation. `depth` is even, and B
    /// interleaves pairs of rows: each panel is `[taps * depth / 2][PANEL][2]`.
    ProductI16,
    /// `C = A B` from an A of `u8` and a B of `i8` into wrapping `i32`, as x86's VNNI does it.
    /// `depth` is a multiple of 4, and each panel of B is `[taps * depth / 4][PANEL][4]`.
    ProductU8I8,
    /// The same from an A of `i8`, as Arm's dot product does it.
    ProductI8,
    /// `C[r][j]` is the sum over taps `t` of `a[offset + r * step + j] * B[t][j]`, in `f32`. Here
    /// `offsets` holds `step`, and then `offset`, `start` and `end` for each tap, which reads zeros
    /// for the rows outside `start..end`. `depth` is 1, and A is read at `j < columns` only.
    DepthwiseF32,
    /// [`ProductF32`](Self::ProductF32) for a [`FinishedCall`].
    FinishedProductF32,
    /// [`DepthwiseF32`](Self::DepthwiseF32) for a [`FinishedCall`].
    FinishedDepthwiseF32,
    /// `C = A B` in `f32`, from a B that is not packed. Row `r` of A is the `depth * taps` elements at
    /// `offsets[r]`. Those offsets are followed by a `step`, and then by an offset for each tap: row
    /// `s * taps + t` of B starts at `s * step` plus the offset of tap `t`, and is read only within
    /// its columns. A [part](PART_DEPTH) is that many rows of B.
    GatheredF32,
    /// The same in `f64`, with no parts. Each row of B and of C has room for a multiple of
    /// `PANEL / 2` columns.
    GatheredF64,
    /// [`TransposeBytes`](Self::TransposeBytes) for elements of four bytes. It may read between the
    /// rows of A.
    TransposeWords,
    /// Moves the least `columns` of the `rows` elements of C, which are aligned `i128`, to its start.
    /// If there are more, the greatest of those comes last among them. It then sorts them if `depth`
    /// is `columns`, and not if it is 0.
    Sort,
    /// The product that a [`BytesCall`] describes. Each panel of B is
    /// `[ceil(taps * depth / 4)][PANEL][4]`, padded with zeros.
    ProductBytes,
    /// The same with each panel's lines in the order of a [`chain`], which is faster on x86 without
    /// VNNI.
    ProductChainedBytes,
    /// The depthwise convolution that a [`BytesCall`] describes: column `j` reads byte `j` of each
    /// tap's run. `depth` is 1, and B is `[taps][columns]`.
    DepthwiseBytes,
    /// The same for weights of which each two taps, from an even one on, would fit in a [`chain`].
    DepthwiseSmallBytes,
    /// `C[j][r] = A[r][j]` in bytes, for `rows` and `columns` of an A whose rows are `depth` apart.
    TransposeBytes,
    /// `C = A B` in `f32`, for a [`BlockCall`](crate::blocks::BlockCall). Each group in turn sums
    /// `a * (code - zero)` in order, and adds that times its scale to the result.
    ProductF32Blocks,
    /// The same from an A that [`RoundGroups`](Self::RoundGroups) has rounded. Each group in turn
    /// sums the products of the codes exactly. It adds `(sum * A's scale + correction) * B's scale` to
    /// the result, and for any but the usual zero point, `correction * ((zero / 8 - 1) * B's scale)`.
    ProductRoundedBlocks,
    /// Rounds `rows` contiguous groups of `depth` elements of A, from `f32` to their
    /// [records](crate::blocks) in C. A code is `a * (127 / greatest magnitude)`, rounded to the
    /// nearest even. If that magnitude is not finite, the codes are zeros and the scale is not finite.
    RoundGroups,
    /// Joins one run of keys to a mixture, for an [`AttendCall`](crate::attention::AttendCall).
    Attend,
    /// Joins several mixtures to one in order, for a [`JoinCall`](crate::attention::JoinCall).
    JoinMixtures,
    /// A [routine](crate::routines), as all that follow are: `x * (erf(x / sqrt(2)) + 1) / 2`.
    Gelu,
    /// The same, with a [tanh](crate::routines::GELU_TANH_TERMS) for the erf.
    GeluTanh,
    /// `x * sigmoid(x)`.
    Silu,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// `tanh(x)`.
    Tanh,
    /// `(x - mean) * (1 / sqrt(variance + epsilon)) * scale[column] + shift[column]` along each row.
    /// The scale and the shift may be null.
    LayerNorm,
    /// The same with a mean of 0, and so the mean square for the variance.
    RmsNorm,
    /// The `u8` that `round(source / *scale) + *shift` saturates to, with ties to even, or 0 for NaN.
    /// The shift is a whole number from 0 to 255. The addend and the summary are not used.
    QuantizeU8,
    /// `exp(x)`.
    Exp,
    /// `erf(x)`.
    Erf,
    /// The source, whose elements are `f16`, as `f32`. The addend and the summary are not used.
    WidenF16,
    /// The `f16` nearest to the source, likewise.
    NarrowF16,
    /// One number for each row: the sum of `source[row][column] * scale[column]`. The addend and the
    /// summary are not used.
    Dots,
    /// The softmax of each row of `x`. The summary is not used.
    Softmax,
    /// Its logarithm, likewise.
    LogSoftmax,
    /// Winograd's transform from a tile's inputs to its points, for a
    /// [`WinogradCall`](crate::routines::WinogradCall).
    WinogradPoints,
    /// The one from the products at the points to the results, likewise.
    WinogradResults,
}

impl Tile {
    /// Every tile kernel.
    pub const ALL: &[Tile] = &[
        Tile::ProductF32,
        Tile::ProductF32F16,
        Tile::ProductF32I8,
        Tile::ProductI16,
        Tile::ProductU8I8,
        Tile::ProductI8,
        Tile::DepthwiseF32,
        Tile::FinishedProductF32,
        Tile::FinishedDepthwiseF32,
        Tile::GatheredF32,
        Tile::GatheredF64,
        Tile::TransposeWords,
        Tile::Sort,
        Tile::ProductBytes,
        Tile::ProductChainedBytes,
        Tile::DepthwiseBytes,
        Tile::DepthwiseSmallBytes,
        Tile::TransposeBytes,
        Tile::ProductF32Blocks,
        Tile::ProductRoundedBlocks,
        Tile::RoundGroups,
        Tile::Attend,
        Tile::JoinMixtures,
        Tile::Gelu,
        Tile::GeluTanh,
        Tile::Silu,
        Tile::Sigmoid,
        Tile::Tanh,
        Tile::LayerNorm,
        Tile::RmsNorm,
        Tile::QuantizeU8,
        Tile::Exp,
        Tile::Erf,
        Tile::WidenF16,
        Tile::NarrowF16,
        Tile::Dots,
        Tile::Softmax,
        Tile::LogSoftmax,
        Tile::WinogradPoints,
        Tile::WinogradResults,
    ];

    /// The product whose A and B have these elements, if there is one.
    pub const fn product(a: DType, b: DType) -> Option<Tile> {
        Some(match (a, b) {
            (DType::F32, DType::F32) => Tile::ProductF32,
            (DType::F32, DType::F16) => Tile::ProductF32F16,
            (DType::F32, DType::I8) => Tile::ProductF32I8,
            (DType::I16, DType::I16) => Tile::ProductI16,
            (DType::U8, DType::I8) => Tile::ProductU8I8,
            (DType::I8, DType::I8) => Tile::ProductI8,
            _ => return None,
        })
    }

    /// Whether it is a product or a convolution that multiplies integers.
    pub const fn is_integer(self) -> bool {
        matches!(
            self,
            Tile::ProductI16
                | Tile::ProductU8I8
                | Tile::ProductI8
                | Tile::ProductBytes
                | Tile::ProductChainedBytes
                | Tile::DepthwiseBytes
                | Tile::DepthwiseSmallBytes
                | Tile::ProductRoundedBlocks
        )
    }

    /// The name under which artifacts import it.
    pub const fn name(self) -> &'static str {
        match self {
            Tile::ProductF32 => "product_f32",
            Tile::ProductF32F16 => "product_f32_f16",
            Tile::ProductF32I8 => "product_f32_i8",
            Tile::ProductI16 => "product_i16",
            Tile::ProductU8I8 => "product_u8_i8",
            Tile::ProductI8 => "product_i8",
            Tile::DepthwiseF32 => "depthwise_f32",
            Tile::FinishedProductF32 => "finished_product_f32",
            Tile::FinishedDepthwiseF32 => "finished_depthwise_f32",
            Tile::GatheredF32 => "gathered_f32",
            Tile::GatheredF64 => "gathered_f64",
            Tile::TransposeWords => "transpose_words",
            Tile::Sort => "sort",
            Tile::ProductBytes => "product_bytes",
            Tile::ProductChainedBytes => "product_chained_bytes",
            Tile::DepthwiseBytes => "depthwise_bytes",
            Tile::DepthwiseSmallBytes => "depthwise_small_bytes",
            Tile::TransposeBytes => "transpose_bytes",
            Tile::ProductF32Blocks => "product_f32_blocks",
            Tile::ProductRoundedBlocks => "product_rounded_blocks",
            Tile::RoundGroups => "round_groups",
            Tile::Attend => "attend",
            Tile::JoinMixtures => "join_mixtures",
            Tile::Gelu => "gelu",
            Tile::GeluTanh => "gelu_tanh",
            Tile::Silu => "silu",
            Tile::Sigmoid => "sigmoid",
            Tile::Tanh => "tanh",
            Tile::LayerNorm => "layer_norm",
            Tile::RmsNorm => "rms_norm",
            Tile::QuantizeU8 => "quantize_u8",
            Tile::Exp => "exp",
            Tile::Erf => "erf",
            Tile::WidenF16 => "widen_f16",
            Tile::NarrowF16 => "narrow_f16",
            Tile::Dots => "dots",
            Tile::Softmax => "softmax",
            Tile::LogSoftmax => "log_softmax",
            Tile::WinogradPoints => "winograd_points",
            Tile::WinogradResults => "winograd_results",
        }
    }

    /// The version of its contract. A changed contract is a new variant, and the old one stays.
    pub const fn version(self) -> u32 {
        1
    }
}

/// What the one symbol of an object file names. Each field is a 64-bit word.
#[derive(Debug)]
#[repr(C)]
pub struct Linked {
    /// The [version](Self::VERSION) of this layout.
    #[doc(hidden)]
    pub version: u64,
    /// A whole artifact, in read-only data, starting on a cache line.
    #[doc(hidden)]
    pub artifact: *const u8,
    /// Its length.
    #[doc(hidden)]
    pub artifact_bytes: u64,
    /// An executable copy of the part of the artifact that holds the code of all its levels.
    #[doc(hidden)]
    pub code: *const u8,
    /// Where that part starts in the artifact.
    #[doc(hidden)]
    pub code_offset: u64,
}

impl Linked {
    /// The layout that this release writes.
    pub const VERSION: u64 = 1;
}

// SAFETY: it only points to memory that is never written.
unsafe impl Sync for Linked {}
