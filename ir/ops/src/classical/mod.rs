//! Classical machine learning: tree ensembles, linear models, support vector machines, and the
//! steps that prepare their features.
//!
//! A model reads `x[rows, features]`, or one row as a vector. Its parameters are plain numbers,
//! since they are laid out at compile time.

mod coupling;
pub mod linear;
mod lookup;
mod operands;
mod perfect_hash;
pub mod preprocessing;
mod scores;
pub mod svm;
pub mod trees;

pub use lookup::look_up;
pub use scores::{Classified, Transform};
