//! Work that a GPU's thread starts now and waits for later: copies to shared memory, `wgmma`, and
//! the launch before this one.
//!
//! Copies and `wgmma`s are waited for in *groups*. A commit closes a group, which may be empty, and
//! a wait returns once no more than a given number of the latest groups are unfinished.

use pdc_ir::{DType, Dim};

use super::{Buffer, Expr, GpuExpr, KernelBuilder, Kind, Registers, Statement, Var};

/// A statement that starts or waits for such work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Async {
    /// Waits for all earlier launches. Until then, a kernel may touch no global memory but weights.
    AwaitPrevious,
    /// Copies 4, 8 or 16 aligned bytes from global to shared memory. Unless `inside` is set, it
    /// writes zeros and reads nothing, so `from` may then be anywhere.
    Copy {
        to: (Buffer, Var),
        from: (Buffer, Var),
        /// A further offset of the source: the part that the innermost loop changes.
        further: Var,
        /// A last one, which the instruction itself can hold.
        fixed: i64,
        lanes: usize,
        inside: Var,
    },
    CommitCopies,
    /// Waits for this thread's own copies. A barrier then shows them to the other threads.
    AwaitCopies {
        pending: usize,
    },
    /// Shows `wgmma` what this thread has put in shared memory, once a barrier has followed.
    PublishTiles,
    /// Comes between other uses of a `wgmma`'s registers and the `wgmma`.
    WgmmaFence,
    /// `sums += left . right` by four warps, for 64 rows and a depth of 32 bytes. `right` is a
    /// [descriptor](GpuExpr::Descriptor), and `left` is one too, or an operand as for `mma`.
    Wgmma {
        sums: Buffer,
        dtype: DType,
        left: Var,
        right: Var,
        transposed: [bool; 2],
    },
    CommitWgmmas,
    AwaitWgmmas {
        pending: usize,
    },
    /// Keeps the compiler from using these sums before the wait that precedes this statement.
    Pin(Buffer),
}

impl Async {
    pub(super) fn operands(&self) -> Vec<Var> {
        match *self {
            Async::Copy { to, from, further, inside, .. } => vec![to.1, from.1, further, inside],
            Async::Wgmma { left, right, .. } => vec![left, right],
            _ => Vec::new(),
        }
    }
}

impl KernelBuilder {
    /// Adds a statement that starts or waits for asynchronous work.
    pub fn issue(&mut self, statement: Async) {
        self.push(Statement::Async(statement));
    }

    /// Keeps the kernel from starting early. Early blocks go wherever the launch before has left
    /// room, so they may crowd into a few multiprocessors.
    pub fn start_late(&mut self) {
        self.kernel.starts_late = true;
    }

    /// Waits for the earlier launches here. A kernel that never says where waits at its start.
    /// Every block must reach this, or a later launch could overtake an earlier one.
    pub fn await_previous(&mut self) {
        self.issue(Async::AwaitPrevious);
        self.guard_rest_of_block();
    }

    /// Starts a [copy](Async::Copy) of `lanes` elements, if all of the `bounds` hold. Each is a
    /// `(position, extent)`.
    pub fn copy_async(
        &mut self,
        to: (Buffer, Dim),
        from: (Buffer, Dim),
        lanes: usize,
        bounds: &[(Dim, Dim)],
    ) {
        let inside = self.is_within(bounds).unwrap_or_else(|| self.constant(DType::Bool, 1));
        // A thread copies many single elements, and has no registers for a pointer to each.
        let constant = from.1.terms().into_iter().find(|term| term.factors.is_empty());
        let fixed = constant.filter(|_| lanes == 1).map_or(0, |term| term.coefficient);
        let from = (from.0, from.1 - fixed);
        let [to, from] = [to, from].map(|(buffer, offset)| (buffer, self.index(offset)));
        let [first, further] =
            self.terms(from.1).unwrap_or_else(|| [from.1, self.index(Dim::ZERO)]);
        self.issue(Async::Copy { to, from: (from.0, first), further, fixed, lanes, inside });
    }

    /// The [descriptor](GpuExpr::Descriptor) of the matrix that starts at `first` in a tile.
    pub fn descriptor(&mut self, tile: Buffer, first: Dim, panel_bytes: i64) -> Var {
        let first = self.index(first);
        let descriptor = GpuExpr::Descriptor { tile, first, panel_bytes };
        self.pure(Expr::Gpu(descriptor), Kind { dtype: DType::U64, lanes: 1 })
    }

    /// Waits for every `wgmma`, after which `sums` may be used.
    pub fn finish_wgmmas(&mut self, sums: Registers) {
        self.issue(Async::AwaitWgmmas { pending: 0 });
        self.issue(Async::Pin(sums.buffer));
    }
}
