//! Products by weights in [blocks](pdc_format::blocks).
//!
//! ```text
//! for some panels:
//!     for chunk of their depth:
//!         unpack the chunk's codes, if there are many rows
//!         for tile of rows:                          (prefetches its share of the next chunk)
//!             for group in chunk:
//!                 sums = activations[rows, group] . codes[group, panels]
//!                 totals += sums * scales[the group's block, panels]
//! ```
//!
//! Every element of C gets the same operations in the same order on each path, so a row has the
//! same bits however many others go with it. This file chooses the path. `sweep` has the outer
//! loops, `tile` has the loop over groups, and `floats` and `integers` sum one group.

mod floats;
mod integers;
mod rounding;
mod sweep;
#[cfg(test)]
mod tests;
mod tile;

use pdc_format::abi::TileCall;
use pdc_format::blocks::BlockCall;

use super::simd::Simd;
use floats::Floats;
use integers::{FullBytes, SmallCodes};
pub(super) use rounding::round_groups;
use sweep::Method;

/// With up to this many rows, shifting and masking the codes in each tile costs less than storing
/// them unpacked. That takes more work for floats than for integers.
const FEW_FLOAT_ROWS: i64 = 2;
const FEW_ROUNDED_ROWS: i64 = 8;

/// # Safety
///
/// The CPU must have `S`, and the call must be a valid [`BlockCall`].
pub(super) unsafe extern "C" fn multiply_floats<S: Simd>(call: *const TileCall) {
    // SAFETY: passed on from the caller.
    let call = unsafe { &*call.cast::<BlockCall>() };
    let method = match (call.format.bits, call.tile.rows <= FEW_FLOAT_ROWS) {
        (2, _) => Method::unpacking::<S, Floats<2>>(),
        (4, true) => Method::streaming::<S, Floats<4>>(),
        (4, false) => Method::unpacking::<S, Floats<4>>(),
        (_, true) => Method::streaming::<S, Floats<8>>(),
        (_, false) => Method::unpacking::<S, Floats<8>>(),
    };
    // SAFETY: the method suits the call's format.
    unsafe { method.sweep(call) }
}

/// # Safety
///
/// The same, and the CPU must have its dot product if `DOT` is set.
pub(super) unsafe extern "C" fn multiply_rounded<S: Simd, const DOT: bool>(call: *const TileCall) {
    // SAFETY: passed on from the caller.
    let call = unsafe { &*call.cast::<BlockCall>() };
    let method = match (call.format.bits, call.tile.rows <= FEW_ROUNDED_ROWS) {
        (2, _) => Method::unpacking::<S, SmallCodes<2, DOT>>(),
        (4, true) => Method::streaming::<S, SmallCodes<4, DOT>>(),
        (4, false) => Method::unpacking::<S, SmallCodes<4, DOT>>(),
        // A dot product that takes unsigned bytes does not need them to be small.
        _ if const { DOT && S::DOT_U8 } => Method::streaming::<S, SmallCodes<8, DOT>>(),
        _ => Method::streaming::<S, FullBytes>(),
    };
    // SAFETY: the method suits the call's format.
    unsafe { method.sweep(call) }
}
