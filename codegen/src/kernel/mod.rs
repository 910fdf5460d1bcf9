//! The kernel IR: structured loops over typed scalars and vectors.
//!
//! Schedules decide everything here, down to which loop a computation sits in, so an emitter only
//! translates. No expression can trap or call out.

mod asynchronous;
mod builder;
mod gpu;
mod index;
mod math;
mod print;
mod uses;

use pdc_format::abi::Tile;
use pdc_ir::{BinaryOp, CompareOp, DType, ReduceOp, UnaryOp};

pub(crate) use asynchronous::Async;
pub(crate) use builder::{BuiltKernel, Cutting, KernelBuilder};
pub(crate) use gpu::{GpuExpr, Named, Notes, Registers};
pub(crate) use index::stride_of;
pub(crate) use print::literal;
pub(crate) use uses::{contains, visit};

/// A value, defined once and visible in the rest of its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Var(pub u32);

/// A mutable variable, such as an accumulator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Local(pub u32);

/// An array in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Buffer(pub u32);

/// The lanes of the longest vector.
pub(crate) const MAX_LANES: usize = 16;

/// The type of a variable.
///
/// `f16` and `bf16` are storage types: they are only loaded, stored, selected and bitcast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Kind {
    pub dtype: DType,
    /// 1 for a scalar, or else 4, 8 or 16. A GPU also has 2.
    pub lanes: usize,
}

/// Which elements of a buffer the lanes of a value correspond to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Address {
    /// Lane `i` is at `offset + i`. Scalars always use this. On a GPU the offset is a multiple of
    /// the lanes, or of [`VECTOR_BYTES`](pdc_passes::processor::gpu::VECTOR_BYTES).
    Contiguous(Var),
    /// Lane `i` is at `offset + i * stride`. A stride that is no constant is usually 1.
    Strided { offset: Var, stride: Var },
    /// Each lane of an `i64` vector gives that lane's offset.
    Scattered(Var),
}

/// A computation. Operands have the result's lanes, unless the variant says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Expr {
    /// These little-endian bits in every lane. Emitters may make it anew at each use.
    Constant(u64),
    /// The launch's dim with this index.
    Parameter(usize),
    /// `i64` lanes holding 0, 1, 2 and so on.
    Ramp,
    /// A scalar in every lane.
    Splat(Var),
    /// `Neg`, `Abs`, `Not`, `Floor`, `Ceil`, `Round` or `Sqrt`, as in the graph. A GPU has all.
    Unary(UnaryOp, Var),
    /// As in the graph, but never `Pow` or a float `Rem`, though a GPU has both for floats. An
    /// integer divided by zero gives any value.
    Binary(BinaryOp, Var, Var),
    /// `a * b + c` for floats, rounded once if the target can.
    MulAdd(Var, Var, Var),
    Compare(CompareOp, Var, Var),
    /// `(condition, then, otherwise)`
    Select(Var, Var, Var),
    /// Converts to the result's type, as in the graph.
    Cast(Var),
    Bitcast(Var),
    /// A scalar that combines a vector's lanes, in an order that depends only on their number.
    ReduceLanes(ReduceOp, Var),
    Load(Buffer, Address),
    Read(Local),
    Gpu(GpuExpr),
}

/// Where a buffer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Storage {
    /// The launch's buffer with this index.
    Argument(usize),
    /// So many bytes into the scratch memory of the thread, or of a GPU's block.
    Scratch(Var),
    /// The scratch memory of all the blocks of a GPU's launch, through which they pass values to
    /// each other.
    Exchange,
    /// `count` elements of a GPU block's shared memory, from a byte `offset` on.
    Shared { offset: usize, count: usize },
    /// Registers of a GPU's thread. An offset counts whole values, and is a constant once loops are
    /// unrolled.
    Registers { count: usize, lanes: usize },
    /// The same registers as another buffer's, but an offset counts their `count` elements.
    Elements { of: Buffer, count: usize },
}

/// A call of a tile kernel, with the fields of [`TileCall`](pdc_format::abi::TileCall).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TileProduct {
    pub tile: Tile,
    /// A buffer and an offset in elements.
    pub a: (Buffer, Var),
    pub offsets: Buffer,
    pub b: (Buffer, Var),
    pub c: (Buffer, Var),
    pub c_stride: Var,
    pub rows: Var,
    pub columns: Var,
    pub taps: Var,
    pub depth: Var,
    /// At most [`UPCOMING`](pdc_format::abi::UPCOMING).
    pub upcoming: Vec<Prefetch>,
    /// The fields of a longer call that starts with a `TileCall`. Those not listed are zero.
    pub more: Vec<TileField>,
}

/// A field of a tile kernel's call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TileField {
    pub name: &'static str,
    /// Its place in the call, in bytes.
    pub offset: usize,
    pub word: Word,
}

/// The [`TileField`] for `Call.field = word`.
macro_rules! tile_field {
    ($call:ident.$field:ident = $word:expr) => {
        $crate::kernel::TileField {
            name: stringify!($field),
            offset: std::mem::offset_of!($call, $field),
            word: $word,
        }
    };
}
pub(crate) use tile_field;

/// What a field of a tile kernel's call holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Word {
    Zero,
    Number(Var),
    /// The address of a buffer.
    Start(Buffer),
    /// The address of the element at an offset.
    Element(Buffer, Var),
}

/// Memory for a tile kernel to prefetch, as in [`Upcoming`](pdc_format::abi::Upcoming).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Prefetch {
    pub start: (Buffer, Var),
    pub row_stride: Var,
    pub panel_bytes: Var,
}

/// One step of a block. Conditions are `bool` scalars, and indices and bounds `i64` scalars.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Statement {
    Let(Var, Expr),
    /// Locates a buffer, before its first use and, unless it is registers, at the top level.
    Buffer(Buffer, Storage),
    Assign(Local, Var),
    /// Stores the lanes in order.
    Store(Buffer, Address, Var),
    /// The parallel axis, at the top level: runs `body` for each task that the thread was given.
    /// On a GPU, all the threads of a block run the same tasks.
    Tasks {
        index: Var,
        body: Vec<Statement>,
    },
    /// Runs `body` for each index in `start..end`.
    For {
        index: Var,
        start: Var,
        end: Var,
        body: Vec<Statement>,
    },
    /// Runs `body` for each index below `count`, with no loop in the machine code. For a GPU.
    Unrolled {
        index: Var,
        count: usize,
        body: Vec<Statement>,
    },
    /// Runs `body` while `proceed`, a `bool` scalar, is set.
    While {
        proceed: Local,
        body: Vec<Statement>,
    },
    If {
        condition: Var,
        then: Vec<Statement>,
        otherwise: Vec<Statement>,
    },
    /// Unless `holds`, ends the kernel with the launch's fault of this index and two numbers. On a
    /// GPU it only records them, since other threads may be waiting for this one.
    Check {
        holds: Var,
        fault: usize,
        details: [Var; 2],
    },
    Tile(Box<TileProduct>),
    /// Calls a tile kernel that has a call of its own, such as a routine, with these fields. Those
    /// not listed are zero.
    Routine {
        tile: Tile,
        fields: Vec<TileField>,
    },
    /// Waits for all the threads of a GPU's block, and then sees what they have stored.
    Barrier,
    Async(Async),
}

/// A function with the signature [`KernelFn`](pdc_format::abi::KernelFn). Equal ones share code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Kernel {
    /// How many buffers a launch passes, ahead of its dims.
    pub arguments: usize,
    /// The element type of each buffer.
    pub buffers: Vec<DType>,
    pub vars: Vec<Kind>,
    pub locals: Vec<Kind>,
    /// The tile kernels that it calls.
    pub tiles: Vec<Tile>,
    pub body: Vec<Statement>,
    /// The threads in a block, if it is for a GPU.
    pub threads: Option<usize>,
    /// The dynamic shared memory that each block of a GPU must be given.
    pub shared_bytes: usize,
    /// How many blocks must fit in a multiprocessor together, which limits their registers.
    pub resident_blocks: usize,
    /// Whether a GPU should leave it until the launch before it has ended.
    pub starts_late: bool,
    pub notes: Notes,
}

impl Kernel {
    pub fn kind(&self, var: Var) -> Kind {
        self.vars[var.0 as usize]
    }
}

impl Expr {
    /// The variables that it reads.
    pub fn operands(&self) -> Vec<Var> {
        match *self {
            Expr::Constant(_) | Expr::Parameter(_) | Expr::Ramp | Expr::Read(_) => Vec::new(),
            Expr::Splat(x)
            | Expr::Unary(_, x)
            | Expr::Cast(x)
            | Expr::Bitcast(x)
            | Expr::ReduceLanes(_, x)
            | Expr::Load(_, Address::Contiguous(x) | Address::Scattered(x)) => vec![x],
            Expr::Binary(_, a, b)
            | Expr::Compare(_, a, b)
            | Expr::Load(_, Address::Strided { offset: a, stride: b }) => vec![a, b],
            Expr::MulAdd(a, b, c) | Expr::Select(a, b, c) => vec![a, b, c],
            Expr::Gpu(expr) => expr.operands(),
        }
    }
}
