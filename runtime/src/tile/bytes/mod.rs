//! The tile kernels for 8-bit models, as [`BytesCall`] specifies them.
//!
//! | Module | Job |
//! |---|---|
//! | `rows` | finds each tap of each row in A, and gathers rows where that pays |
//! | `methods` | the ways in which instruction sets multiply bytes |
//! | `product` | cuts a product into blocks of sums, and those into register tiles |
//! | `outliers` | clips rows to 7 bits, and makes up for what they lose |
//! | `tiles` | sums one register tile |
//! | `depthwise` | sums a depthwise convolution |
//! | `output` | turns sums into what C gets |
//! | `transpose` | turns a block of bytes |
//!
//! [`BytesCall`]: pdc_format::abi::BytesCall

mod depthwise;
mod methods;
mod outliers;
mod output;
mod product;
mod rows;
#[cfg(test)]
mod tests;
mod tiles;
mod transpose;

use pdc_format::abi::{Tile, TileFn};

use super::simd::Simd;
use methods::{Dot, Method, Pairs, Widening};

/// The version of one of these kernels that suits this CPU.
pub(super) fn kernel<S: Simd>(tile: Tile) -> Option<TileFn> {
    if const { S::ASSUMES_DOT } {
        by::<S, Dot<false>>(tile).filter(|_| S::has_dot())
    } else if const { S::PAIRS_BYTES } {
        if S::has_dot() { by::<S, Dot<false>>(tile) } else { by::<S, Pairs>(tile) }
    } else if const { S::DOT_I8 && !S::DOT_U8 } && S::has_dot() {
        by::<S, Dot<true>>(tile)
    } else {
        by::<S, Widening>(tile)
    }
}

fn by<S: Simd, M: Method>(tile: Tile) -> Option<TileFn> {
    Some(match tile {
        Tile::ProductBytes => product::run::<S, M, false>,
        Tile::ProductChainedBytes => product::run::<S, M, true>,
        Tile::DepthwiseBytes => depthwise::any_weights::<S, M>,
        Tile::DepthwiseSmallBytes => depthwise::small_weights::<S, M>,
        // Wider registers would leave more matrices too narrow for them. The fallback has to serve.
        Tile::TransposeBytes if const { S::LANES <= 8 || S::SUMS == 1 } => transpose::run::<S>,
        _ => return None,
    })
}
