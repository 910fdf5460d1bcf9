//! The graph-to-graph passes and the memory planner of pdc.
//!
//! [`PASSES`] lists the passes in order, and [`run`] takes a program through them. No pass changes
//! a result by more than the rounding of floats.
//!
//! The source is grouped by phase, in the order in which a model meets them:
//!
//! | Folder | Job |
//! |---|---|
//! | `rewrite`, `autodiff` | change a program's signature or meaning, before the passes |
//! | `canonical` | checks sizes, simplifies, and chooses layouts |
//! | `lower` | turns ops into the forms that a CPU or a GPU has schedules for |
//! | `fuse` | groups ops into kernels, and orders the kernels |
//! | `memory` | gives each value a buffer, and each buffer a place |
//!
//! [`processor`] describes the target, for the passes and for the schedules that follow them.

pub mod autodiff;
mod canonical;
mod error;
mod exactness;
mod fuse;
mod lower;
pub mod memory;
mod pipeline;
pub mod processor;
mod rebuild;
mod rewrite;

pub use error::{Error, Result};
pub use fuse::{
    Boundary, Chain, Outputs, Total, add_joined_boundaries, fusion_boundaries, is_placed,
};
pub use lower::cpu::winograd::transforms as winograd;
pub use memory::MemoryPlan;
pub use pipeline::{Options, PASSES, PLAN_MEMORY, Pass, run};
pub use processor::Processor;
pub use rewrite::compare_offsets::compare_offsets;
pub use rewrite::decoder::{Decoder, DecoderGraphs, decoder};
pub use rewrite::narrow::{NarrowedWeight, WeightFormat, narrow_weights};
pub use rewrite::split::split;
pub use rewrite::tie::{Tie, tie_states};
pub use rewrite::unpad::unpad;
