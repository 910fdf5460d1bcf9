//! The kernel IR of pdc, its schedules and its native code emitter.

mod cranelift;
mod error;
mod kernel;

pub use error::Error;
