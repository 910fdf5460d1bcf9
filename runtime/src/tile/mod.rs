//! The tile kernels that generated code imports, as [`Tile`] specifies them.
//!
//! Each is written once, over the [`Simd`] trait. `block` cuts a call into tiles that fit in
//! registers, `parts` cuts its depth, and `product`, `gathered` and `depthwise` sum one such tile. `factors` lists a product's types.
//! `bytes` has the kernels for 8-bit models, which also requantise their sums, and `attention`
//! those with a running softmax.

mod attention;
mod block;
mod blockwise;
mod bytes;
mod depthwise;
mod factors;
#[cfg(all(test, unix))]
mod fenced_tests;
mod finish;
mod gathered;
#[cfg(target_arch = "aarch64")]
mod neon;
mod parts;
mod portable;
mod product;
mod routines;
mod simd;
mod sort;
#[cfg(test)]
mod tests;
mod transpose;
#[cfg(target_arch = "x86_64")]
mod x86;

use pdc_format::abi::{Tile, TileFn};

use simd::Simd;

/// The fastest version of a tile kernel that this CPU can run.
pub(crate) fn for_host(tile: Tile) -> Option<TileFn> {
    let fastest_first = [
        #[cfg(target_arch = "x86_64")]
        kernel::<x86::Avx512>,
        #[cfg(target_arch = "x86_64")]
        kernel::<x86::Avx2>,
        #[cfg(target_arch = "aarch64")]
        kernel::<neon::Neon>,
        fallback,
    ];
    fastest_first.into_iter().find_map(|version| version(tile))
}

/// A tile kernel for a CPU with none of the instruction sets.
fn fallback(tile: Tile) -> Option<TileFn> {
    float_kernel::<portable::FallbackForFloats>(tile)
        .or_else(|| other_kernel::<portable::Fallback>(tile))
}

/// A tile kernel for one instruction set, if this CPU has that.
#[cfg_attr(
    not(any(target_arch = "x86_64", target_arch = "aarch64")),
    allow(dead_code, reason = "other CPUs have only the fallback")
)]
fn kernel<S: Simd>(tile: Tile) -> Option<TileFn> {
    let kernel = float_kernel::<S>(tile).or_else(|| other_kernel::<S>(tile));
    kernel.filter(|_| S::is_available())
}

/// The kernels that only add, multiply and move floats, which compilers can vectorise by themselves.
fn float_kernel<S: Simd>(tile: Tile) -> Option<TileFn> {
    Some(match tile {
        Tile::ProductF32 => product::run::<S, factors::F32>,
        Tile::DepthwiseF32 => depthwise::run::<S, false>,
        Tile::FinishedProductF32 => product::run_as::<S, factors::F32, true>,
        Tile::FinishedDepthwiseF32 => depthwise::run::<S, true>,
        Tile::TransposeWords => transpose::run::<S>,
        _ if const { S::SUMS > 1 } => attention::kernel::<S>(tile)?,
        _ => return None,
    })
}

fn other_kernel<S: Simd>(tile: Tile) -> Option<TileFn> {
    Some(match tile {
        Tile::ProductF32F16 => product::run::<S, factors::F32F16>,
        Tile::ProductF32I8 => product::run::<S, factors::F32I8>,
        Tile::ProductI16 if S::has_dot() => product::run::<S, factors::DotI16>,
        Tile::ProductI16 if const { !S::ASSUMES_DOT } => product::run::<S, factors::I16>,
        Tile::ProductU8I8 if const { S::DOT_U8 } && S::has_dot() => {
            product::run::<S, factors::DotBytes<false>>
        }
        Tile::ProductI8 if const { S::DOT_I8 } && S::has_dot() => {
            product::run::<S, factors::DotBytes<true>>
        }
        Tile::GatheredF32 => gathered::singles::<S>,
        Tile::GatheredF64 => gathered::doubles::<S>,
        Tile::Sort => sort::run,
        Tile::ProductF32Blocks => blockwise::multiply_floats::<S>,
        Tile::ProductRoundedBlocks if S::has_dot() => blockwise::multiply_rounded::<S, true>,
        Tile::ProductRoundedBlocks if const { !S::ASSUMES_DOT } => {
            blockwise::multiply_rounded::<S, false>
        }
        Tile::RoundGroups => blockwise::round_groups::<S>,
        _ => bytes::kernel::<S>(tile).or_else(|| routines::kernel::<S>(tile))?,
    })
}
