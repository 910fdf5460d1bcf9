//! The kernel by which the runtime makes small copies. `pdc_format::abi::transfer` has its
//! contract.
//!
//! ```text
//! parallel for part, range:
//!     at = part * threads + thread
//!     if vector `at` is whole: to[range][vector at] = from[range][vector at]
//!     if byte `at` after the whole vectors exists: copy that
//! ```

use pdc_format::abi::transfer::{MOST_BYTES, RANGES, VECTOR_BYTES};
use pdc_ir::{BinaryOp, CompareOp, DType, Dim, Symbol};

use super::THREADS;
use crate::kernel::{Address, Buffer, BuiltKernel, KernelBuilder, Statement, Var};

pub(crate) fn transfer() -> BuiltKernel {
    let mut k = KernelBuilder::for_gpu(THREADS);
    // A source may be what the kernel before this one writes, so it is not declared read-only.
    let buffers = [(); RANGES].map(|()| [(); 2].map(|()| k.argument(DType::U8, true)));
    let length = |range| Symbol::ranged(&format!("bytes{range}"), 0, MOST_BYTES as i64);
    let lengths: [_; RANGES] = std::array::from_fn(|range| k.index(length(range).into()));
    let max_parts = (MOST_BYTES / VECTOR_BYTES) as i64 / THREADS;
    let thread = k.thread();
    k.tasks(Dim::from(max_parts) * RANGES, |k, task| {
        let own_range = k.index(task.modulo(RANGES));
        let at = k.named_position("at", task.floor_div(RANGES) * THREADS + thread);
        for (range, (buffers, length)) in (0_i64..).zip(buffers.into_iter().zip(lengths)) {
            let range = k.index(range.into());
            let is_own = k.compare(CompareOp::Equal, own_range, range);
            k.if_else(is_own, |k| copy_range(k, buffers, length, at), |_| {});
        }
    });
    k.finish()
}

fn copy_range(k: &mut KernelBuilder, buffers: [Buffer; 2], length: Var, at: Dim) {
    let whole_mask = k.index(Dim::from(-(VECTOR_BYTES as i64)));
    let whole_bytes = k.binary(BinaryOp::And, length, whole_mask);
    let vector = k.index(at * VECTOR_BYTES);
    copy_if_below(k, buffers, vector, whole_bytes, VECTOR_BYTES);
    // A thread for each byte that is left, since a read from the host takes a microsecond.
    let at = k.index(at);
    let byte = k.binary(BinaryOp::Add, whole_bytes, at);
    copy_if_below(k, buffers, byte, length, 1);
}

fn copy_if_below(
    k: &mut KernelBuilder,
    [from, to]: [Buffer; 2],
    offset: Var,
    end: Var,
    lanes: usize,
) {
    let is_inside = k.less(offset, end);
    let copy = |k: &mut KernelBuilder| {
        let address = Address::Contiguous(offset);
        let bytes = k.load_at(from, address, lanes);
        k.push(Statement::Store(to, address, bytes));
    };
    k.if_else(is_inside, copy, |_| {});
}
