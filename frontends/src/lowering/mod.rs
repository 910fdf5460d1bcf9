//! Operations that model formats share, written over the builder. Nothing here knows a format.

mod item;
mod lists;
mod reshape;
mod slice;

pub use item::Item;
pub use lists::{read_list, to_scalar};
pub use reshape::reshape_like_numpy;
pub use slice::slice_like_python;
