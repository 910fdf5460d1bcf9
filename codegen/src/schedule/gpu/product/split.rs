//! Joining the sums of blocks that have each taken a part of one product's depth.
//!
//! ```text
//! exchange[block, part] = sums
//! if this is the last of the block's parts to arrive:
//!     sums = exchange[block, 0] + exchange[block, 1] + ...
//! ```
//!
//! The order of that sum does not depend on which part came last, so the bits never vary.

use pdc_ir::{DType, Dim};

use crate::kernel::{KernelBuilder, Named, Var};
use crate::schedule::gpu::accumulator::{Accumulator, LANES};

/// Joins one `part` of a `block`'s sums with the others, if there are several `parts`. Returns
/// whether this block now has the whole sums.
pub(super) fn join(
    k: &mut KernelBuilder,
    sums: &Accumulator,
    [block, part]: [Dim; 2],
    parts: Dim,
) -> Var {
    let threads = k.threads();
    let is_split = Dim::ONE.less_flag(parts);
    let exchange = k.exchange(sums.dtype, is_split * (sums.len() * threads) * LANES);
    k.name(Named::Buffer(exchange), "parts");
    let thread = k.thread();
    let lane = k.lane(LANES);
    let offset = |part: Dim, slot: Dim| {
        (((block * parts + part) * sums.len() + slot) * threads + thread) * LANES + lane
    };

    let yes = k.constant(DType::Bool, 1);
    let is_whole = k.named_local("is_whole", yes);
    k.unless_empty(is_split, |k| {
        k.unrolled(sums.len(), |k, slot| {
            let own = sums.sums.get(k, slot);
            k.store(exchange, offset(part, slot), own);
        });
        let is_last = k.is_last_to_arrive(block, parts);
        k.assign(is_whole, is_last);
        let add_parts = |k: &mut KernelBuilder| {
            sums.clear(k);
            k.for_range(Dim::ZERO, parts, parts, |k, part| {
                k.unrolled(sums.len(), |k, slot| {
                    let so_far = sums.sums.get(k, slot);
                    let next = k.load(exchange, offset(part, slot));
                    let total = k.add(so_far, next);
                    sums.sums.set(k, slot, total);
                });
            });
        };
        k.if_else(is_last, add_parts, |_| {});
    });
    k.read(is_whole)
}
