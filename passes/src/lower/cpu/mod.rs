//! Lowering for a CPU, where products and convolutions call the runtime's tile kernels.

mod codes;
pub(crate) mod inline_concats;
pub(crate) mod keep_halves;
pub(crate) mod multiply_blocks;
pub(crate) mod multiply_bytes;
pub(crate) mod pack_weights;
pub(crate) mod planar_convs;
pub(crate) mod quantize_early;
pub(crate) mod select_top;
pub(crate) mod share_tables;
pub(crate) mod slide_pools;
pub(crate) mod winograd;
