//! Elementwise functions, linear algebra, Fourier transforms and random numbers.

mod einsum;
mod elementwise;
mod elimination;
mod precision;
pub mod random;
pub mod signal;

pub use einsum::einsum;
pub use elementwise::{
    acos, acosh, asin, asinh, atan, atanh, cosh, floor_div, floor_mod, is_nan, log, power, sign,
    sinh, tan,
};
pub use elimination::{determinant, inverse};
pub use precision::{in_floats, widen, working_type};
