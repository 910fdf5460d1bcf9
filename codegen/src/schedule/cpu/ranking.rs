//! A list of positions in scratch memory, which the runtime sorts by their keys.
//!
//! A *key* is a signed integer that stands for an element, and whose ascending order is the one wanted.
//! An *entry* is a position and then its key, as two `i64`. Read as one `i128`, entries with equal keys
//! are in the order of their positions, so any sort of them is stable.

use pdc_format::abi::Tile;
use pdc_ir::{BinaryOp, Class, CompareOp, DType, Dim, ReduceOp, UnaryOp};

use super::calls::Call;
use super::routines::Rows;
use crate::kernel::{Buffer, KernelBuilder, Local, MAX_LANES, Var};

/// The cost model's work for each entry that is sorted.
pub(super) const SORT_WORK: i64 = 200;

/// The type of the keys for some elements.
pub(super) fn key_type(dtype: DType) -> DType {
    if dtype.size() > size_of::<i32>() { DType::I64 } else { DType::I32 }
}

/// The key of an element. Both zeros have the same, and NaN is greater than any number.
pub(super) fn key_of(k: &mut KernelBuilder, x: Var, descending: bool) -> Var {
    let dtype = k.kind(x).dtype;
    let signed = key_type(dtype);
    let [least, greatest] = [ReduceOp::Max, ReduceOp::Min].map(|op| {
        let extreme = op.identity(signed);
        k.constant(signed, extreme)
    });
    let key = if dtype.is_float() {
        let x = if dtype.is_half() { k.cast(x, DType::F32) } else { x };
        let bits = k.bitcast(x, signed);
        let magnitude = k.and(bits, greatest);
        let width = k.constant(signed, 8 * signed.size() as i64 - 1);
        let sign = k.binary(BinaryOp::ShiftRight, bits, width);
        // This negates the magnitude where the sign is all ones.
        let flipped = k.binary(BinaryOp::Xor, magnitude, sign);
        let number = k.sub(flipped, sign);
        let is_number = k.compare(CompareOp::Equal, x, x);
        k.select(is_number, number, greatest)
    } else if dtype.class() == Class::Unsigned && dtype.size() == signed.size() {
        let bits = k.bitcast(x, signed);
        k.binary(BinaryOp::Xor, bits, least)
    } else {
        k.cast(x, signed)
    };
    if descending { k.unary(UnaryOp::Not, key) } else { key }
}

#[derive(Clone, Copy)]
pub(super) struct Ranking {
    entries: Buffer,
    capacity: Dim,
    /// How many entries there are.
    count: Local,
}

impl Ranking {
    /// An empty list, with room for so many entries.
    pub fn new(k: &mut KernelBuilder, capacity: Dim) -> Ranking {
        let zero = k.index(Dim::ZERO);
        // An entry that is not wanted is still written, after the last.
        let entries = k.scratch(DType::I64, (capacity + 1) * 2);
        Ranking { entries, capacity, count: k.local(zero) }
    }

    pub fn len(self, k: &mut KernelBuilder) -> Dim {
        let count = k.read(self.count);
        k.position(count, self.capacity + 1)
    }

    pub fn set_len(self, k: &mut KernelBuilder, count: Dim) {
        let count = k.index(count);
        k.assign(self.count, count);
    }

    /// Writes the entry at a rank.
    pub fn set(self, k: &mut KernelBuilder, rank: Dim, position: Dim, key: Var) {
        let position = k.index(position);
        let key = k.cast(key, DType::I64);
        k.store(self.entries, rank * 2, position);
        k.store(self.entries, rank * 2 + 1, key);
    }

    pub fn position(self, k: &mut KernelBuilder, rank: Dim) -> Var {
        k.load(self.entries, rank * 2)
    }

    pub fn key(self, k: &mut KernelBuilder, rank: Dim) -> Var {
        k.load(self.entries, rank * 2 + 1)
    }

    /// Adds the entries of a vector of consecutive `positions` in the lanes that are `wanted`, and
    /// then runs `after`. If no lane is, it only tests for that.
    pub fn push_where(
        self,
        k: &mut KernelBuilder,
        wanted: Var,
        positions: Dim,
        keys: impl FnOnce(&mut KernelBuilder) -> Var,
        after: impl FnOnce(&mut KernelBuilder),
    ) {
        let lanes = k.lanes_of(positions);
        let lane = k.lane(lanes);
        let any = k.reduce_lanes(ReduceOp::Max, wanted);
        let push = |k: &mut KernelBuilder| {
            let keys = keys(k);
            let steps = k.cast(wanted, DType::I32);
            let [keys, steps] = [keys, steps].map(|vector| {
                let buffer = k.scratch(k.kind(vector).dtype, MAX_LANES.into());
                k.store(buffer, lane, vector);
                buffer
            });
            k.for_each(lanes.into(), |k, one| {
                let rank = self.len(k);
                let key = k.load(keys, one);
                self.set(k, rank, positions - lane + one, key);
                let step = k.load(steps, one);
                let step = k.cast(step, DType::I64);
                let step = k.position(step, 2.into());
                self.set_len(k, rank + step);
            });
            after(k);
        };
        k.if_else(any, push, |_| {});
    }

    /// Drops all but the first so many entries in the order of keys, and puts the last of those last.
    pub fn keep(self, k: &mut KernelBuilder, count: Dim) {
        self.call(k, count, Dim::ZERO);
        self.set_len(k, count);
    }

    /// Puts the first so many entries in the order of keys at the start, in that order.
    pub fn sort(self, k: &mut KernelBuilder, count: Dim) {
        self.call(k, count, count);
    }

    fn call(self, k: &mut KernelBuilder, selected: Dim, sorted: Dim) {
        let entries = Rows { buffer: self.entries, start: Dim::ZERO, stride: Dim::ZERO };
        Call::on(Tile::Sort, entries, [self.len(k), selected], sorted).write(k);
    }
}
