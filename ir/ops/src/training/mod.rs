//! Losses, and the other operators that only training needs.

pub mod gradient;
pub mod loss;
pub mod optimiser;
