//! What a name in a model can stand for while it is imported: a tensor, a sequence, an optional, or
//! a tensor whose rank depends on the run. A graph has only tensors of fixed rank, so the branches
//! and loops here take such items apart and put them together again.

mod any_rank;
mod arm;
mod branches;
mod item;
pub mod loops;
mod merge;
pub mod sequence;
mod squeeze;

pub use any_rank::wrong_rank;
pub use arm::Arm;
pub use branches::{branch, branch_of_any_rank, join};
pub use item::Item;
pub use merge::Usual;
pub use squeeze::squeeze_ones;
