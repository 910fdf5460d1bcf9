//! The kernel IR of pdc, its schedules and its native code emitters.
//!
//! [`lower`] gives each fused region a schedule and writes the plan that launches them, and
//! [`Module::emit`] turns the kernels into machine code.

mod cranelift;
mod cuda;
mod error;
mod kernel;
#[cfg(feature = "llvm")]
mod llvm;
mod module;
mod native;
mod nvrtc;
mod plan;
mod schedule;

pub use error::Error;
pub use module::{Executable, Module, lower};
pub use native::{Generator, Machine, named_cpu};
pub use plan::SourceMap;
