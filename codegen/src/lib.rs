//! The kernel IR of pdc, its schedules and its native code emitter.
//!
//! [`lower`] gives each fused region a schedule and writes the plan that launches them, and
//! [`Module::emit`] turns the kernels into machine code.

mod cranelift;
mod cuda;
mod error;
mod kernel;
mod module;
mod nvrtc;
mod plan;
mod schedule;

pub use error::Error;
pub use module::{Executable, Module, lower};
