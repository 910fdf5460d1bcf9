//! The kernel IR of pdc, its schedules and its native code emitters.
//!
//! [`lower`] gives each fused region a schedule and writes the plan that launches them, and
//! [`Module::emit`] turns the kernels into machine code.

mod emit;
mod error;
mod executable;
mod gpu_levels;
mod kernel;
mod module;
mod object_file;
mod plan;
mod schedule;

pub use emit::native::{Generator, Machine};
pub use error::Error;
pub use executable::Executable;
pub use gpu_levels::GpuLevel;
pub use module::{Module, lower};
pub use plan::SourceMap;
