//! The [routines](pdc_format::routines): costly functions of rows, at the CPU's full width.

mod activations;
mod dots;
pub(super) mod floats;
mod halves;
mod norm;
mod quantize;
mod rows;
mod softmax;
#[cfg(test)]
pub(super) mod tests;
mod winograd;

use std::marker::PhantomData;

use pdc_format::abi::{Tile, TileCall, TileFn};
use pdc_format::routines::RoutineCall;

use super::simd::{Simd, Work};

/// The version for `S` of a tile kernel, if that is a routine. Only code for AVX2 calls routines, so
/// the instruction sets that are no wider than that code have none.
pub(super) fn kernel<S: Simd>(tile: Tile) -> Option<TileFn> {
    if const { !are_in::<S>() } {
        return None;
    }
    Some(match tile {
        Tile::Gelu => run::<S, activations::Gelu>,
        Tile::GeluTanh => run::<S, activations::GeluTanh>,
        Tile::Silu => run::<S, activations::Silu>,
        Tile::Sigmoid => run::<S, activations::Sigmoid>,
        Tile::Tanh => run::<S, activations::Tanh>,
        Tile::LayerNorm => run::<S, norm::Norm<true>>,
        Tile::RmsNorm => run::<S, norm::Norm<false>>,
        Tile::QuantizeU8 => run::<S, quantize::QuantizeU8>,
        Tile::Exp => run::<S, activations::Exp>,
        Tile::Erf => run::<S, activations::Erf>,
        Tile::WidenF16 => run::<S, halves::Widen>,
        Tile::NarrowF16 => run::<S, halves::Narrow>,
        Tile::Dots => run::<S, dots::Dots>,
        Tile::Softmax => softmax::run::<S, false>,
        Tile::LogSoftmax => softmax::run::<S, true>,
        Tile::WinogradPoints => winograd::to_points::<S>,
        Tile::WinogradResults => winograd::to_results::<S>,
        _ => return None,
    })
}

const fn are_in<S: Simd>() -> bool {
    S::LANES >= 8 && S::SUMS > 1
}

trait Routine {
    /// Must be `#[inline(always)]`, to be compiled for the instruction set.
    ///
    /// # Safety
    ///
    /// The CPU must have `S`, and the call must be valid.
    unsafe fn apply<S: Simd>(call: &RoutineCall);
}

/// # Safety
///
/// The CPU must have `S`, and `call` must point to a valid [`RoutineCall`].
unsafe extern "C" fn run<S: Simd, R: Routine>(call: *const TileCall) {
    // SAFETY: passed on from the caller.
    unsafe { S::run(&Calling::<R>(&*call.cast(), PhantomData)) }
}

struct Calling<'a, R>(&'a RoutineCall, PhantomData<R>);

impl<R: Routine> Work for Calling<'_, R> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        // SAFETY: passed on from the caller.
        unsafe { R::apply::<S>(self.0) }
    }
}
