//! Resampling images, and working with boxes in them.

pub mod interpolation;
pub mod regions;
pub mod resize;
pub mod suppression;
pub mod warp;
