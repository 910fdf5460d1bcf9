//! Matrix products, inverses, and the Fourier transforms that are computed as products.

mod einsum;
mod elimination;
mod long_transforms;
pub mod signal;

pub use einsum::einsum;
pub use elimination::{determinant, inverse};
