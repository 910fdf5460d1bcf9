//! The reasons for which a kernel ends.

use std::fmt;

/// The most computing ops in a kernel, which bounds the time to compile one.
pub(super) const MAX_KERNEL_OPS: usize = 96;

/// The longest chain of views that is copied into its readers. Views do not count towards
/// [`MAX_KERNEL_OPS`], so this is what bounds the copies. A longer chain is cut by storing a value.
pub(super) const MAX_VIEW_CHAIN: usize = 8;

/// Why a value goes to memory, rather than being computed in the kernel that reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Boundary {
    /// It leaves the program or its region.
    Output,
    /// An op with this name takes it as a buffer.
    Buffer(&'static str),
    /// A long chain of views is cut here.
    LongViewChain,
    /// Several kernels read it, or one does in several ways.
    SeveralReads,
    /// The kernel that reads it is as large as one may be.
    ReaderIsFull,
    /// It reads a buffer that is updated before its reader runs.
    OperandOverwritten,
    /// Its reader would compute each element many times.
    Recomputation,
    /// Its reader copies it to a GPU's shared memory, which is fastest from a buffer.
    CopiedInTiles,
    /// It is what a transpose of rows reads, or is such a transpose whose rows are read many times.
    Transposed,
    /// It needs a loop nest of its own, and another op already dictates that of its reader.
    LoopsTaken,
    /// It needs a loop nest of its own, and its reader takes its elements in another order.
    OtherOrder,
    /// It is or needs a reduction whose rows are not those of its reader.
    OtherRows,
    /// The op with this name must be the last in its kernel.
    EndsKernel(&'static str),
}

impl fmt::Display for Boundary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Boundary::Output => "its result is an output, of the model or of a loop or branch",
            Boundary::Buffer(op) => return write!(f, "{op} reads its result from memory"),
            Boundary::LongViewChain => {
                return write!(f, "a chain of views is cut after {MAX_VIEW_CHAIN}");
            }
            Boundary::SeveralReads => {
                "several kernels read its result, or one does in several ways"
            }
            Boundary::ReaderIsFull => {
                return write!(f, "its reader has {MAX_KERNEL_OPS} ops already");
            }
            Boundary::OperandOverwritten => "its operand is updated before its reader runs",
            Boundary::Recomputation => "its reader would compute each element many times",
            Boundary::CopiedInTiles => "its reader copies tiles of it from memory",
            Boundary::Transposed => "a transpose is quickest from one buffer to another",
            Boundary::LoopsTaken => "another product or reduction shapes its reader's loops",
            Boundary::OtherOrder => "its reader takes its elements in another order",
            Boundary::OtherRows => "its rows are not those that its reader sweeps",
            Boundary::EndsKernel(op) => return write!(f, "{op} must end its kernel"),
        })
    }
}
