//! The graph-to-graph passes and the memory planner of pdc.
//!
//! [`PASSES`] lists the passes in order, and [`run`] takes a program through them. No pass changes
//! a result by more than the rounding of floats.

mod assign_layout;
pub mod autodiff;
mod compare_offsets;
mod cse;
mod dce;
mod decompose;
mod error;
mod exactness;
mod fold_batch_norm;
mod fold_constants;
mod fold_shapes;
mod fuse;
mod infer_shapes;
pub mod memory;
mod multiply_bytes;
mod narrow;
mod order_kernels;
mod outline;
mod pack_weights;
mod pipeline;
mod processor;
mod rebuild;
mod recognise;
mod simplify;
mod specialise;
mod split;
mod split_reductions;
mod tie;
mod unpad;
mod widen_halves;
mod winograd;

pub use compare_offsets::compare_offsets;
pub use error::{Error, Result};
pub use fold_constants::MAX_FOLDED_BYTES;
pub use fuse::{Boundary, fusion_boundaries};
pub use memory::MemoryPlan;
pub use narrow::{NarrowedWeight, WeightFormat, narrow_weights};
pub use pipeline::{Options, PASSES, PLAN_MEMORY, Pass, run};
pub use processor::{Processor, typical_size};
pub use split::split;
pub use tie::{Tie, tie_states};
pub use unpad::unpad;
