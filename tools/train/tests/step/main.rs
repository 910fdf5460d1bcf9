//! Layers, losses and optimisers as compiled steps, against formulas in plain Rust.

mod layers;
mod losses;
mod memory;
mod optimisers;
mod programs;
mod support;
