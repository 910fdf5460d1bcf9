//! What a GPU adds to the kernel IR: a block of threads runs each task, and they work together
//! through shared memory, barriers and the operations of a warp.

use std::collections::{BTreeMap, BTreeSet};

use pdc_ir::{BinaryOp, CompareOp, DType, Dim, ReduceOp};
use pdc_passes::processor::gpu::VECTOR_BYTES;

use super::{Address, Buffer, Expr, KernelBuilder, Kind, Local, Statement, Storage, Var};

/// The swizzled layout of shared memory repeats after this many bytes.
pub(crate) const SWIZZLE_BYTES: usize = 1024;

/// A computation that only a GPU has. All of a warp must reach `ReduceWarp`, `Fragment` and `Mma`
/// together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum GpuExpr {
    /// The thread's position in its block.
    Thread,
    /// `(vector, position)`: one lane. The position is a constant once loops are unrolled.
    Lane(Var, Var),
    /// Two to the power of an `f32`, within 2 ulp. A subnormal result is zero.
    Exp2Quick(Var),
    /// Combines a scalar over the threads of a warp whose positions differ only in these bits.
    ReduceWarp(ReduceOp, Var, u32),
    /// An operand of [`Mma`](Self::Mma): for each 4 bytes of the result, a matrix of 8 rows of 16
    /// bytes from shared memory. Threads `8 * i` to `8 * i + 7` give the offsets of the rows of
    /// matrix `i`. Only 16-bit elements can be transposed.
    Fragment { tile: Buffer, row: Var, transposed: bool },
    /// `a * b + c` on tensor cores, where `c` is 16 by 8 in `f32`, and the depth is 32 bytes. Each
    /// thread holds the part that PTX gives it. Operands in `f32` are cut to tf32.
    Mma(Var, Var, Var),
    /// How `wgmma` finds a matrix in a swizzled tile: by its `first` element, and the distance
    /// between panels of 128-byte lines.
    Descriptor { tile: Buffer, first: Var, panel_bytes: i64 },
    /// Counts the block's arrival, and tells whether it is the last of so many `blocks` to arrive
    /// at this `counter`. If so, it sees what the others had stored. All threads must reach it.
    IsLastToArrive { counter: Var, blocks: Var },
}

impl GpuExpr {
    pub(super) fn operands(&self) -> Vec<Var> {
        match *self {
            GpuExpr::Thread => Vec::new(),
            GpuExpr::Exp2Quick(x)
            | GpuExpr::ReduceWarp(_, x, _)
            | GpuExpr::Fragment { row: x, .. } => vec![x],
            GpuExpr::Descriptor { first, .. } => vec![first],
            GpuExpr::IsLastToArrive { counter, blocks } => vec![counter, blocks],
            GpuExpr::Lane(vector, position) => vec![vector, position],
            GpuExpr::Mma(a, b, c) => vec![a, b, c],
        }
    }
}

/// What a schedule knows beyond the statements, with which source code can be plainer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Notes {
    pub names: BTreeMap<Named, &'static str>,
    /// The least and greatest value of each parameter, and of the task.
    pub ranges: BTreeMap<Var, (i64, i64)>,
    /// Positions that are known to be at least 0 and below some number, such as remainders.
    pub bounds: BTreeMap<Var, i64>,
    /// The sums and products that work out positions, and so never overflow.
    pub positions: BTreeSet<Var>,
    /// The indices of the loops that must not be unrolled.
    pub rolled: BTreeSet<Var>,
    /// The buffers whose elements are read once, and so should not crowd others out of the caches.
    pub streamed: BTreeSet<Buffer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Named {
    Var(Var),
    Local(Local),
    Buffer(Buffer),
}

/// An array of values that each thread has for itself.
#[derive(Clone, Copy)]
pub(crate) struct Registers {
    pub buffer: Buffer,
    lanes: usize,
    count: usize,
}

impl Registers {
    pub fn count(self) -> i64 {
        self.count as i64
    }

    pub fn lanes(self) -> usize {
        self.lanes
    }

    pub fn dtype(self, k: &KernelBuilder) -> DType {
        k.kernel.buffers[self.buffer.0 as usize]
    }

    pub fn get(self, k: &mut KernelBuilder, slot: Dim) -> Var {
        let address = Address::Contiguous(k.index(slot));
        k.load_at(self.buffer, address, self.lanes)
    }

    pub fn set(self, k: &mut KernelBuilder, slot: Dim, value: Var) {
        let address = Address::Contiguous(k.index(slot));
        let value = k.splat(value, self.lanes);
        k.push(Statement::Store(self.buffer, address, value));
    }

    /// The same registers as a buffer of elements, which can be read in other groups.
    pub fn elements(self, k: &mut KernelBuilder, name: &'static str) -> Buffer {
        let dtype = self.dtype(k);
        let storage = Storage::Elements { of: self.buffer, count: self.count * self.lanes };
        let buffer = k.buffer(dtype, storage, true);
        k.name(Named::Buffer(buffer), name);
        buffer
    }
}

impl KernelBuilder {
    /// A builder of a kernel whose blocks have so many threads.
    pub fn for_gpu(threads: i64) -> KernelBuilder {
        let mut k = KernelBuilder::new();
        k.kernel.threads = Some(threads as usize);
        k.kernel.resident_blocks = 1;
        k
    }

    /// Limits the registers, so that a multiprocessor can hold so many blocks.
    pub fn keep_resident(&mut self, blocks: i64) {
        self.kernel.resident_blocks = blocks as usize;
    }

    pub fn is_for_gpu(&self) -> bool {
        self.kernel.threads.is_some()
    }

    /// How many threads a block has.
    pub fn threads(&self) -> i64 {
        self.kernel.threads.unwrap_or(1) as i64
    }

    /// The thread's position in its block.
    pub fn thread(&mut self) -> Dim {
        let var = self.pure(Expr::Gpu(GpuExpr::Thread), Kind { dtype: DType::I64, lanes: 1 });
        self.position(var, self.threads().into())
    }

    /// Takes a note. A CPU's kernels have none, so that more of them are equal and share code.
    pub(super) fn note(&mut self, write: impl FnOnce(&mut Notes)) {
        if self.is_for_gpu() {
            write(&mut self.kernel.notes);
        }
    }

    /// Suggests a name, unless there is one or this is empty.
    pub fn name(&mut self, named: Named, name: &'static str) {
        if !name.is_empty() {
            self.note(|notes| _ = notes.names.entry(named).or_insert(name));
        }
    }

    pub fn named_local(&mut self, name: &'static str, initial: Var) -> Local {
        let local = self.local(initial);
        self.name(Named::Local(local), name);
        local
    }

    // Memory.

    /// Room for `count` elements that the threads of a block share. If they fill whole periods of
    /// the swizzle, they start at one.
    pub fn shared(&mut self, name: &'static str, dtype: DType, count: i64) -> Buffer {
        let count = count as usize;
        let bytes = count * dtype.size();
        let alignment =
            if bytes.is_multiple_of(SWIZZLE_BYTES) { SWIZZLE_BYTES } else { VECTOR_BYTES };
        let offset = self.kernel.shared_bytes.next_multiple_of(alignment);
        self.kernel.shared_bytes = offset + bytes;
        let buffer = self.buffer(dtype, Storage::Shared { offset, count }, true);
        self.name(Named::Buffer(buffer), name);
        buffer
    }

    /// Shared memory with an element for each thread. A kernel has one for each type, so a use must
    /// end with a barrier.
    pub fn board(&mut self, dtype: DType) -> Buffer {
        const NAME: &str = "board";
        let known = self.kernel.notes.names.iter().find_map(|entry| match entry {
            (&Named::Buffer(it), &NAME) if self.kernel.buffers[it.0 as usize] == dtype => Some(it),
            _ => None,
        });
        known.unwrap_or_else(|| self.shared(NAME, dtype, self.threads()))
    }

    /// Room for `count` values in each thread, until the current block ends.
    pub fn registers(&mut self, name: &'static str, kind: Kind, count: i64) -> Registers {
        let Kind { dtype, lanes } = kind;
        let count = count as usize;
        let buffer = self.buffer(dtype, Storage::Registers { count, lanes }, true);
        self.name(Named::Buffer(buffer), name);
        Registers { buffer, lanes, count }
    }

    /// Notes that the launch reads each element of a buffer once.
    pub fn load_once(&mut self, buffer: Buffer) {
        self.note(|notes| _ = notes.streamed.insert(buffer));
    }

    /// Whether one access can move the lanes that start at `offset`. On a CPU it always can.
    pub(super) fn is_aligned(&self, buffer: Buffer, offset: Dim, lanes: usize) -> bool {
        let widest = VECTOR_BYTES / self.kernel.buffers[buffer.0 as usize].size();
        !self.is_for_gpu() || offset.modulo(lanes.min(widest)) == Dim::ZERO
    }

    // Control.

    pub fn barrier(&mut self) {
        self.push(Statement::Barrier);
    }

    /// Runs `body` for each position below `count`, in a loop that may index registers.
    pub fn unrolled(&mut self, count: i64, body: impl FnOnce(&mut Self, Dim)) {
        if count == 1 {
            return body(self, Dim::ZERO);
        }
        let mut index = None;
        let body = self.block(false, |k| {
            let var = *index.insert(k.loop_index());
            let position = k.position(var, count.into());
            body(k, position);
        });
        let index = index.expect("the block was built");
        self.push(Statement::Unrolled { index, count: count as usize, body });
    }

    /// Runs `body` for each position below `count`, in a loop that stays one in the machine code.
    pub fn rolled(&mut self, count: i64, body: impl FnOnce(&mut Self, Dim)) {
        self.for_each(count.into(), |k, position| {
            let index = k.index(position);
            k.note(|notes| _ = notes.rolled.insert(index));
            body(k, position);
        });
    }

    /// Runs `body` if each of some `(position, extent)` is in range, with the positions as symbols
    /// that are known to be so.
    pub fn within(&mut self, bounds: &[(Dim, Dim)], body: impl FnOnce(&mut Self, &[Dim])) {
        if bounds.iter().any(|(_, extent)| extent.range().1 <= 0) {
            return;
        }
        let condition = self.is_within(bounds);
        let inside = |k: &mut Self| {
            let known = Vec::from_iter(bounds.iter().map(|&(at, extent)| k.assume(at, extent)));
            body(k, &known);
        };
        match condition {
            Some(condition) => self.if_else(condition, inside, |_| {}),
            None => inside(self),
        }
    }

    /// Whether each of some `(position, extent)` is in range, or `None` if that is certain.
    pub fn is_within(&mut self, bounds: &[(Dim, Dim)]) -> Option<Var> {
        let mut tests = Vec::new();
        for &(position, extent) in bounds {
            let at = self.index(position);
            if position.range().0 < 0 {
                let zero = self.index(Dim::ZERO);
                tests.push(self.compare(CompareOp::LessEqual, zero, at));
            }
            if !self.is_below(position, extent) {
                let end = self.index(extent);
                tests.push(self.less(at, end));
            }
        }
        tests.into_iter().reduce(|all, next| self.and(all, next))
    }

    /// What `value` gives [`within`](Self::within) some bounds, and `outside` beyond them. That
    /// must have as many lanes.
    pub fn within_or(
        &mut self,
        bounds: &[(Dim, Dim)],
        outside: Var,
        value: impl FnOnce(&mut Self, &[Dim]) -> Var,
    ) -> Var {
        if bounds.iter().all(|&(at, extent)| at.range().0 >= 0 && self.is_below(at, extent)) {
            let mut found = outside;
            self.within(bounds, |k, positions| found = value(k, positions));
            return self.splat(found, self.kind(outside).lanes);
        }
        let result = self.named_local("value", outside);
        self.within(bounds, |k, positions| {
            let found = value(k, positions);
            k.assign(result, found);
        });
        self.read(result)
    }

    // Positions.

    /// Gives the variable that holds a position a name.
    pub fn named_position(&mut self, name: &'static str, position: Dim) -> Dim {
        let var = self.index(position);
        self.name(Named::Var(var), name);
        position
    }

    /// The row-major index of a position among some named extents. Unlike the formulas from
    /// [`unravel`](Self::unravel), these are symbols with exact ranges, and never cancel.
    pub fn coordinates(&mut self, position: Dim, axes: &[(&'static str, Dim)]) -> Vec<Dim> {
        let outermost = axes.iter().position(|&(_, extent)| extent != Dim::ONE);
        let mut index = vec![Dim::ZERO; axes.len()];
        let mut rest = self.index(position);
        for (axis, &(name, extent)) in axes.iter().enumerate().rev() {
            if extent == Dim::ONE {
                continue;
            }
            let mut var = rest;
            if Some(axis) != outermost {
                let size = self.index(extent);
                (rest, var) = (self.div(rest, size), self.binary(BinaryOp::Rem, rest, size));
            }
            self.name(Named::Var(var), name);
            index[axis] = self.distinct_position(var, extent);
        }
        index
    }

    /// [`coordinates`](Self::coordinates) among a fixed number of fixed extents.
    pub fn fixed_coordinates<const N: usize>(
        &mut self,
        position: Dim,
        axes: [(&'static str, i64); N],
    ) -> [Dim; N] {
        let index = self.coordinates(position, &axes.map(|(name, extent)| (name, extent.into())));
        std::array::from_fn(|axis| index[axis])
    }

    /// The nearest position below `extent`, which must not be 0. A thread that is past the edge of
    /// a tensor can repeat the work of the edge, and so needs no branch.
    pub fn clamped(&mut self, position: Dim, extent: Dim) -> Dim {
        if self.is_below(position, extent) {
            return position;
        }
        let position = self.index(position);
        let last = self.index(extent - 1);
        let nearest = self.min(position, last);
        if extent == Dim::ONE { Dim::ZERO } else { self.distinct_position(nearest, extent) }
    }

    /// The value of a position, with a note that it is below `extent` wherever it is computed.
    pub fn bounded(&mut self, position: Dim, extent: i64) -> Var {
        let var = self.index(position);
        self.note(|notes| _ = notes.bounds.insert(var, extent));
        var
    }

    /// A position as one symbol, for code that has an effect only if it is below `extent`.
    pub fn assume(&mut self, position: Dim, extent: Dim) -> Dim {
        if extent == Dim::ONE {
            return Dim::ZERO;
        }
        if position.as_constant().is_some() {
            return position;
        }
        let var = self.index(position);
        self.distinct_position(var, extent)
    }

    // Expressions.

    pub fn lane_of(&mut self, vector: Var, position: Dim) -> Var {
        let kind = self.kind(vector);
        if kind.lanes == 1 {
            return vector;
        }
        let lane = GpuExpr::Lane(vector, self.index(position));
        self.pure(Expr::Gpu(lane), Kind { lanes: 1, ..kind })
    }

    pub fn exp2_quick(&mut self, x: Var) -> Var {
        self.pure(Expr::Gpu(GpuExpr::Exp2Quick(x)), self.kind(x))
    }

    pub fn reduce_warp(&mut self, op: ReduceOp, x: Var, bits: u32) -> Var {
        self.in_place(Expr::Gpu(GpuExpr::ReduceWarp(op, x, bits)), self.kind(x))
    }

    pub fn fragment(&mut self, tile: Buffer, row: Dim, lanes: usize, transposed: bool) -> Var {
        let kind = Kind { dtype: self.kernel.buffers[tile.0 as usize], lanes };
        let row = self.index(row);
        self.in_place(Expr::Gpu(GpuExpr::Fragment { tile, row, transposed }), kind)
    }

    pub fn is_last_to_arrive(&mut self, counter: Dim, blocks: Dim) -> Var {
        let [counter, blocks] = [counter, blocks].map(|dim| self.index(dim));
        let arrival = GpuExpr::IsLastToArrive { counter, blocks };
        self.in_place(Expr::Gpu(arrival), Kind { dtype: DType::Bool, lanes: 1 })
    }

    pub fn mma(&mut self, a: Var, b: Var, c: Var) -> Var {
        self.in_place(Expr::Gpu(GpuExpr::Mma(a, b, c)), self.kind(c))
    }
}
