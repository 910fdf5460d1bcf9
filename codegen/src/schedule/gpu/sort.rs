//! Sorting: a block for each line, which merges ever longer runs in its scratch memory.
//!
//! In a merge each element finds its own place, by a binary search of the other run.

use pdc_ir::{BinaryOp, CompareOp, DType, Dim, Graph, Node, UnaryOp};

use super::serial::{Lines, along};
use super::{THREADS, power_of_two, share_out};
use crate::kernel::{Buffer, KernelBuilder, Var, WARP};
use crate::schedule::{Scheduled, lines};

/// Two arrays of keys, and two of where they came from. A round reads one and writes the other.
struct Runs {
    keys: Buffer,
    order: Buffer,
    length: Dim,
    descending: bool,
}

pub(super) fn arg_sort(body: &Graph, root: &Node, axis: usize, descending: bool) -> Scheduled {
    let x = root.operands[0];
    let all = Lines::new(body, x, axis);
    let length = all.length;
    let threads = power_of_two(length.range().1.min(THREADS), WARP, THREADS);
    all.in_blocks("sort", threads, |k, evaluator, start| {
        let [keys, order] =
            [body.ty(x).dtype, DType::I64].map(|dtype| k.scratch(dtype, length * 2));
        share_out(k, length, |k, position| {
            let key = evaluator.at(k, x, &along(&start, axis, position));
            let serial = k.index(position);
            k.store(keys, position, key);
            k.store(order, position, serial);
        });
        k.barrier();
        let sorted = Runs { keys, order, length, descending }.sort(k);
        share_out(k, length, |k, position| {
            let source = k.load(order, sorted + position);
            evaluator.store(k, &along(&start, axis, position), source);
        });
        k.barrier();
    })
}

impl Runs {
    /// Sorts the first array, and returns where the result starts.
    fn sort(&self, k: &mut KernelBuilder) -> Dim {
        let length = self.length;
        let [zero, one, end] = [Dim::ZERO, Dim::ONE, length].map(|dim| k.index(dim));
        let unsorted = k.less(one, end);
        let [source, width, proceed] = [("source", zero), ("width", one), ("unsorted", unsorted)]
            .map(|(name, initial)| k.named_local(name, initial));
        k.repeat_while(proceed, |k| {
            let from = k.read(source);
            let run = k.read(width);
            let from = k.position(from, length + 1);
            share_out(k, length, |k, position| {
                let key = k.load(self.keys, from + position);
                let serial = k.load(self.order, from + position);
                let place = length - from + self.merged_place(k, from, run, position, key);
                k.store(self.keys, place, key);
                k.store(self.order, place, serial);
            });
            k.barrier();
            let other = k.index(length - from);
            let doubled = k.add(run, run);
            let unsorted = k.less(doubled, end);
            for (local, value) in [(source, other), (width, doubled), (proceed, unsorted)] {
                k.assign(local, value);
            }
        });
        let sorted = k.read(source);
        k.position(sorted, length + 1)
    }

    /// Where the key at `position` goes when its run, of a power of two, merges with its partner.
    fn merged_place(
        &self,
        k: &mut KernelBuilder,
        from: Dim,
        run: Var,
        position: Dim,
        key: Var,
    ) -> Dim {
        let [zero, one, at, end] =
            [Dim::ZERO, Dim::ONE, position, self.length].map(|dim| k.index(dim));
        let high_bits = k.unary(UnaryOp::Neg, run);
        let side = k.and(at, run);
        let is_left = k.compare(CompareOp::Equal, side, zero);
        let own_start = k.and(at, high_bits);
        let partner = k.binary(BinaryOp::Xor, own_start, run);
        let partner_end = k.add(partner, run);

        // The search passes the partner's keys that go first. Ties go to the left run.
        let limit = k.min(partner_end, end);
        let is_open = k.less(partner, limit);
        let [low, high, proceed] = [("low", partner), ("high", limit), ("is_open", is_open)]
            .map(|(name, initial)| k.named_local(name, initial));
        k.repeat_while(proceed, |k| {
            let first = k.read(low);
            let last = k.read(high);
            let sum = k.add(first, last);
            let middle = k.binary(BinaryOp::ShiftRight, sum, one);
            let probe = k.position(middle, self.length);
            let other = k.load(self.keys, from + probe);
            let leads = self.precedes(k, other, key);
            let trails = self.precedes(k, key, other);
            let at_least_ties = k.unary(UnaryOp::Not, trails);
            let goes_first = k.select(is_left, leads, at_least_ties);
            let next = k.add(middle, one);
            let first = k.select(goes_first, next, first);
            let last = k.select(goes_first, last, middle);
            let is_open = k.less(first, last);
            for (local, value) in [(low, first), (high, last), (proceed, is_open)] {
                k.assign(local, value);
            }
        });
        let found = k.read(low);
        let passed = k.sub(found, partner);
        let in_pair = k.sub(at, side);
        let place = k.add(in_pair, passed);
        k.position(place, self.length)
    }

    fn precedes(&self, k: &mut KernelBuilder, first: Var, second: Var) -> Var {
        let (lesser, greater) = if self.descending { (second, first) } else { (first, second) };
        lines::is_less(k, lesser, greater)
    }
}
