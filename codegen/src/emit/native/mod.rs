//! Machine code for a CPU: what Cranelift and LLVM have in common.

pub(crate) mod features;
mod machine;
mod names;
#[cfg(test)]
mod tests;
pub(crate) mod tile_call;

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{panic, thread};

use pdc_format::abi::Tile;

use crate::Error;
use crate::kernel::Kernel;
pub use machine::{Generator, Machine};

/// Each kernel starts a cache line, which also aligns the constants that follow its code.
pub(crate) const ENTRY_ALIGNMENT: usize = 64;

/// Machine code that runs at any address that is a multiple of 64.
pub(crate) struct MachineCode {
    pub bytes: Vec<u8>,
    /// Where each kernel starts.
    pub offsets: Vec<u64>,
}

/// Compiles each kernel to a [`KernelFn`](pdc_format::abi::KernelFn) that finds its tile kernels
/// at their positions in `imports`.
pub(crate) fn emit(
    kernels: &[Kernel],
    imports: &[Tile],
    machine: &Machine,
) -> Result<MachineCode, Error> {
    let compile = match machine.generator {
        Generator::Cranelift => crate::emit::cranelift::compile,
        #[cfg(feature = "llvm")]
        Generator::Llvm => crate::emit::llvm::compile,
        #[cfg(not(feature = "llvm"))]
        Generator::Llvm => return Err(Error::NoLlvm),
    };
    let mut code = MachineCode { bytes: Vec::new(), offsets: Vec::new() };
    for function in map_in_parallel(kernels, |kernel| compile(kernel, imports, &machine.cpu)) {
        code.bytes.resize(code.bytes.len().next_multiple_of(ENTRY_ALIGNMENT), 0);
        code.offsets.push(code.bytes.len() as u64);
        code.bytes.extend(function?);
    }
    Ok(code)
}

/// The results of `work`, in the order of the items.
fn map_in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let drain = || {
        let mut results = Vec::new();
        loop {
            let position = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(position) else { return results };
            results.push((position, work(item)));
        }
    };
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(items.len());
    let mut results = thread::scope(|scope| {
        // A thread that cannot start leaves its share to the others.
        let helpers: Vec<_> =
            (1..threads).flat_map(|_| thread::Builder::new().spawn_scoped(scope, drain)).collect();
        let mut results = drain();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|cause| panic::resume_unwind(cause)));
        }
        results
    });
    results.sort_by_key(|&(position, _)| position);
    results.into_iter().map(|(_, result)| result).collect()
}
