//! Elementwise functions, random numbers, and the float types in which operators compute.

mod elementwise;
mod precision;
pub mod random;

pub use elementwise::{
    acos, acosh, asin, asinh, atan, atanh, cosh, erf, floor_div, floor_mod, is_nan, log,
    moving_mean, power, scaled, sign, sinh, tan,
};
pub use precision::{in_floats, widen, working_type};
