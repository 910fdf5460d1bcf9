//! Lowering for a CPU, where products and convolutions call the runtime's tile kernels.

pub(crate) mod multiply_bytes;
pub(crate) mod pack_weights;
pub(crate) mod winograd;
