//! The emitters, which turn the kernel IR into code.
//!
//! [`native`] makes a CPU's machine code through Cranelift or LLVM. [`cuda`] prints CUDA C, which
//! [`nvrtc`] compiles.

mod cranelift;
pub(crate) mod cuda;
#[cfg(feature = "llvm")]
mod llvm;
pub(crate) mod native;
pub(crate) mod nvrtc;
