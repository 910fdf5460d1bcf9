//! What a name in a model can stand for while it is imported: a tensor, a sequence, an optional, or
//! a tensor whose rank depends on the run. A graph has only tensors of fixed rank, so the branches
//! and loops here take such items apart and put them together again.

mod any_rank;
mod branches;
mod item;
pub mod loops;
mod merge;
pub mod sequence;

pub use any_rank::{squeeze_ones, wrong_rank};
pub use branches::{Arm, Usual, branch, branch_of_any_rank, join};
pub use item::Item;
