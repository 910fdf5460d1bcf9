//! A stable merge sort, with a block for each line along the sorted axis.
//!
//! ```text
//! parallel for line:
//!     copy the keys and their positions to scratch memory
//!     for width in 1, 2, 4, ... below the length:
//!         for element in line, divided among the threads:
//!             binary search for it in the run that its own run merges with
//!             write it to its merged position in the other half of the scratch memory
//!         barrier
//!     output = the positions
//! ```
//!
//! A run is `width` consecutive elements that are already sorted. Each element finds its merged
//! position alone, so threads wait for each other only between rounds.

use pdc_ir::{BinaryOp, CompareOp, DType, Dim, Graph, Node, UnaryOp};
use pdc_passes::processor::gpu::WARP;

use super::serial::{Lines, with_position};
use super::{THREADS, block_stride_loop, power_of_two};
use crate::kernel::{Buffer, KernelBuilder, Var};
use crate::schedule::{Scheduled, lines};

/// The scratch memory of one sort. Each buffer has two halves of `length` elements, and a round of
/// merging reads one half and writes the other.
struct Runs {
    keys: Buffer,
    /// The position that each key had in the input.
    order: Buffer,
    length: Dim,
    descending: bool,
}

pub(super) fn arg_sort(body: &Graph, root: &Node, axis: usize, descending: bool) -> Scheduled {
    let x = root.operands[0];
    let all_lines = Lines::new(body, x, axis);
    let length = all_lines.length;
    let threads = power_of_two(length.range().1.min(THREADS), WARP, THREADS);
    all_lines.block_per_line("sort", threads, |k, evaluator, start| {
        let keys = k.scratch(body.ty(x).dtype, length * 2);
        let order = k.scratch(DType::I64, length * 2);
        block_stride_loop(k, length, |k, position| {
            let key = evaluator.at(k, x, &with_position(&start, axis, position));
            let origin = k.index(position);
            k.store(keys, position, key);
            k.store(order, position, origin);
        });
        k.barrier();
        let sorted_offset = Runs { keys, order, length, descending }.sort(k);
        block_stride_loop(k, length, |k, position| {
            let source = k.load(order, sorted_offset + position);
            evaluator.store(k, &with_position(&start, axis, position), source);
        });
        // The block's next line reuses the scratch memory.
        k.barrier();
    })
}

impl Runs {
    /// Sorts the keys in the first half, and returns the offset of the half that has the result.
    fn sort(&self, k: &mut KernelBuilder) -> Dim {
        let length = self.length;
        let [zero, one, end] = [Dim::ZERO, Dim::ONE, length].map(|dim| k.index(dim));
        let unsorted = k.less(one, end);
        // The offset of the half to read, which is 0 or `length`.
        let source = k.named_local("source", zero);
        let width = k.named_local("width", one);
        let proceed = k.named_local("unsorted", unsorted);
        k.repeat_while(proceed, |k| {
            let source_offset = k.read(source);
            let run_width = k.read(width);
            let source_offset = k.position(source_offset, length + 1);
            block_stride_loop(k, length, |k, position| {
                let key = k.load(self.keys, source_offset + position);
                let origin = k.load(self.order, source_offset + position);
                let destination = length - source_offset
                    + self.merged_position(k, source_offset, run_width, position, key);
                k.store(self.keys, destination, key);
                k.store(self.order, destination, origin);
            });
            // The next round reads what this one wrote, and overwrites what it read.
            k.barrier();
            let other_half = k.index(length - source_offset);
            let doubled = k.add(run_width, run_width);
            let unsorted = k.less(doubled, end);
            k.assign(source, other_half);
            k.assign(width, doubled);
            k.assign(proceed, unsorted);
        });
        let sorted_offset = k.read(source);
        k.position(sorted_offset, length + 1)
    }

    /// Where the key at `position` goes when its run merges with its partner, the other run of its
    /// pair. The keys are in the half at `source_offset`.
    fn merged_position(
        &self,
        k: &mut KernelBuilder,
        source_offset: Dim,
        run_width: Var,
        position: Dim,
        key: Var,
    ) -> Dim {
        let [zero, one, at, end] =
            [Dim::ZERO, Dim::ONE, position, self.length].map(|dim| k.index(dim));
        // The width is a power of two, so that bit of a position tells the right run of a pair from
        // the left, and the bits from there up give the run's start.
        let high_bits = k.unary(UnaryOp::Neg, run_width);
        let offset_in_pair = k.and(at, run_width);
        let is_left = k.compare(CompareOp::Equal, offset_in_pair, zero);
        let own_start = k.and(at, high_bits);
        let partner_start = k.binary(BinaryOp::Xor, own_start, run_width);
        let partner_end = k.add(partner_start, run_width);

        // Count the partner's keys that go before this one. Of equal keys, those of the left run go
        // first, which makes the sort stable.
        let limit = k.min(partner_end, end);
        let is_open = k.less(partner_start, limit);
        let low = k.named_local("low", partner_start);
        let high = k.named_local("high", limit);
        let proceed = k.named_local("is_open", is_open);
        k.repeat_while(proceed, |k| {
            let first = k.read(low);
            let last = k.read(high);
            let sum = k.add(first, last);
            let middle = k.binary(BinaryOp::ShiftRight, sum, one);
            let middle_position = k.position(middle, self.length);
            let other = k.load(self.keys, source_offset + middle_position);
            let is_before = self.precedes(k, other, key);
            let is_after = self.precedes(k, key, other);
            let is_not_after = k.unary(UnaryOp::Not, is_after);
            let goes_first = k.select(is_left, is_before, is_not_after);
            let next = k.add(middle, one);
            let first = k.select(goes_first, next, first);
            let last = k.select(goes_first, last, middle);
            let is_open = k.less(first, last);
            k.assign(low, first);
            k.assign(high, last);
            k.assign(proceed, is_open);
        });
        let found = k.read(low);
        let partner_keys_before = k.sub(found, partner_start);
        // The start of the pair, plus the keys before this one in its own run.
        let unmerged = k.sub(at, offset_in_pair);
        let destination = k.add(unmerged, partner_keys_before);
        k.position(destination, self.length)
    }

    /// Whether `first` sorts strictly before `second`.
    fn precedes(&self, k: &mut KernelBuilder, first: Var, second: Var) -> Var {
        let (lesser, greater) = if self.descending { (second, first) } else { (first, second) };
        lines::is_less(k, lesser, greater)
    }
}
