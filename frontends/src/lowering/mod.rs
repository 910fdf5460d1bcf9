//! Operations that model formats share, written over the builder. Nothing here knows a format.

mod item;
mod lists;
mod reshape;
mod slice;

pub use item::Item;
pub use lists::{read_list, to_scalar};
pub use reshape::reshape_like_numpy;
pub use slice::slice_like_python;

// The layers of neural networks.
pub mod activation;
pub mod attention;
pub mod conv;
pub mod einsum;
pub mod formula;
pub mod interpolation;
pub mod layer;
pub mod linear_attention;
pub mod loss;
pub mod norm;
pub mod pool;
pub mod quantize;
pub mod recurrence;
pub mod regions;
pub mod resize;
pub mod rnn;
pub mod signal;
pub mod sliding;
pub mod suppression;
pub mod warp;
