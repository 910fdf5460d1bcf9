//! Native code from kernels, through Cranelift.
//!
//! Cranelift only selects instructions and allocates registers. Its optimiser stays off: kernels
//! arrive with invariants hoisted and nothing repeated, and it would reorder them and spill.

mod arithmetic;
mod bytes;
mod cast;
mod doubles;
mod emitter;
mod function;
mod isa;
mod memory;
mod values;

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use pdc_format::Cpu;
use pdc_format::abi::Tile;

use crate::Error;
use crate::kernel::Kernel;
use isa::Isa;
pub(crate) use isa::uses;

/// The code of one kernel, and after it its constants.
pub(crate) fn compile(kernel: &Kernel, imports: &[Tile], cpu: &Cpu) -> Result<Vec<u8>, Error> {
    let isa = &Isa::new(cpu)?;
    let mut context = Context::for_function(function::translate(kernel, imports, isa)?);
    let compiled =
        context.compile(&*isa.backend, &mut ControlPlane::default()).map_err(|error| {
            Error::Internal(format!("Cranelift refused a kernel: {:?}", error.inner))
        })?;
    match compiled.buffer.relocs() {
        [] => Ok(compiled.code_buffer().to_vec()),
        [first, ..] => Err(Error::Internal(format!("a kernel refers to {:?}", first.target))),
    }
}
