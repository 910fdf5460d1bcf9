//! Native code from kernels, through LLVM.
//!
//! Each kernel is a module in a context of its own, so kernels compile in parallel. LLVM writes it
//! as an ELF object whatever the system, and [`link`] makes that a block of bytes.

mod arithmetic;
mod cast;
mod function;
mod instructions;
mod link;
mod machine;
mod memory;

use inkwell::context::Context;
use inkwell::passes::PassBuilderOptions;
use inkwell::support::LLVMString;
use inkwell::targets::FileType;
use pdc_format::Cpu;
use pdc_format::abi::Tile;

use crate::Error;
use crate::kernel::Kernel;

/// Kernels arrive vectorised, with invariants hoisted and nothing repeated, so little is left to
/// do. None of these passes turns a loop into a library call.
const PIPELINE: &str = "lower-expect,mem2reg,early-cse,instcombine<no-verify-fixpoint>,simplifycfg";

/// The code of one kernel, and after it its constants.
pub(crate) fn compile(kernel: &Kernel, imports: &[Tile], cpu: &Cpu) -> Result<Vec<u8>, Error> {
    let refused = |cause: LLVMString| Error::Internal(format!("LLVM refused a kernel: {cause}"));
    let context = Context::create();
    let machine = machine::for_cpu(cpu)?;
    let module = context.create_module("kernel");
    module.set_triple(&machine.get_triple());
    module.set_data_layout(&machine.get_target_data().get_data_layout());
    function::translate(kernel, imports, cpu, &context, &module)?;
    module.verify().map_err(refused)?;
    module.run_passes(PIPELINE, &machine, PassBuilderOptions::create()).map_err(refused)?;
    let object = machine.write_to_memory_buffer(&module, FileType::Object).map_err(refused)?;
    link::link(object.as_slice())
}
