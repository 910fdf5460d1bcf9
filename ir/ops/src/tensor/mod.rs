//! Operators that move, pick and count elements, and the checks of shapes that all others use.

pub mod axes;
pub mod indexing;
mod lists;
pub mod padding;
mod range;
mod rearrange;
mod reduce;
mod reshape;
pub mod search;
mod shape;
mod slice;

pub use lists::{flatten, read_list, read_size, to_indices, to_list, to_scalar};
pub use range::range;
pub use rearrange::{
    BlockOrder, depth_to_space, shuffle_channels, space_to_depth, tile, to_matrix,
    transpose_matrices,
};
pub use reduce::{
    Accumulation, collapse, collapse_all, greatest_size, log_sum_exp, require_all, sum_of_squares,
};
pub use reshape::reshape_like_numpy;
pub use shape::{
    add_bias, along, broadcast_like, columns_and_diagonal, image_sizes, line, narrow_positions,
    positions, serial_numbers, shaped, sizes,
};
pub use slice::{parts, pick, slice_like_python, split, stack};
