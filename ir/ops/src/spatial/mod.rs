//! Convolutions and pools, over tensors of the shape `[n, channels, spatial...]`.

pub mod adaptive;
pub mod conv;
pub mod pool;
pub mod sliding;
