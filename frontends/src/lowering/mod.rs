//! Operations that model formats share, written over the builder. Nothing here knows a format.

mod any_rank;
pub mod axes;
mod branches;
mod elimination;
pub mod gradient;
pub mod indexing;
mod item;
pub mod ledger;
mod lists;
pub mod loops;
pub mod math;
mod merge;
pub mod padding;
pub mod random;
mod range;
mod reshape;
pub mod search;
pub mod sequence;
mod slice;

pub use any_rank::{squeeze_ones, wrong_rank};
pub use branches::{Arm, Usual, branch, branch_of_any_rank, join};
pub use elimination::{determinant, inverse};
pub use item::Item;
pub use lists::{flatten, read_list, read_size, to_indices, to_list, to_scalar};
pub use range::range;
pub use reshape::reshape_like_numpy;
pub use slice::{slice_like_python, split};

// The layers of neural networks.
pub mod activation;
pub mod adaptive;
pub mod attention;
pub mod conv;
pub mod einsum;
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
pub mod running;
pub mod signal;
pub mod sliding;
pub mod suppression;
pub mod viterbi;
pub mod warp;

pub use pdc_ir::formula;
