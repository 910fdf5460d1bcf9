//! An artifact's machine code, on executable pages.

use std::io;

use memmap2::{Mmap, MmapMut};
use pdc_format::abi::KernelFn;

/// A private copy of the code, so that it runs even from a file system mounted `noexec`.
pub(crate) struct Code(Mmap);

impl Code {
    pub fn new(code: &[u8]) -> io::Result<Code> {
        let mut pages = MmapMut::map_anon(code.len().max(1))?;
        pages[..code.len()].copy_from_slice(code);
        let pages = pages.make_exec()?;
        #[cfg(target_arch = "aarch64")]
        flush_instruction_cache(&pages);
        Ok(Code(pages))
    }

    /// # Safety
    ///
    /// A kernel must start at `offset`, and must not be called once `self` is dropped.
    pub unsafe fn kernel(&self, offset: u64) -> KernelFn {
        let entry = self.0[offset as usize..].as_ptr();
        // SAFETY: the caller says that this is the first instruction of a kernel.
        unsafe { std::mem::transmute::<*const u8, KernelFn>(entry) }
    }
}

/// Arm does not keep its instruction cache coherent with writes to data.
#[cfg(all(target_arch = "aarch64", target_vendor = "apple"))]
fn flush_instruction_cache(code: &[u8]) {
    unsafe extern "C" {
        fn sys_icache_invalidate(start: *const u8, len: usize);
    }
    // SAFETY: the range is mapped.
    unsafe { sys_icache_invalidate(code.as_ptr(), code.len()) };
}

/// Arm does not keep its instruction cache coherent with writes to data.
#[cfg(all(target_arch = "aarch64", windows))]
fn flush_instruction_cache(code: &[u8]) {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetCurrentProcess() -> isize;
        fn FlushInstructionCache(process: isize, start: *const u8, len: usize) -> i32;
    }
    // SAFETY: the range is mapped.
    unsafe { FlushInstructionCache(GetCurrentProcess(), code.as_ptr(), code.len()) };
}

/// Arm does not keep its instruction cache coherent with writes to data.
#[cfg(all(target_arch = "aarch64", not(any(target_vendor = "apple", windows))))]
fn flush_instruction_cache(code: &[u8]) {
    use std::arch::asm;

    // SAFETY: user code may read the cache type register and maintain lines that it has mapped.
    unsafe {
        let cache_type: usize;
        asm!("mrs {}, ctr_el0", out(reg) cache_type, options(nomem, nostack, preserves_flags));
        // Each field is the log of the words in the smallest line. The code starts on a page.
        let lines = |field: u32| code.chunks(4 << ((cache_type >> field) & 0xf));
        for line in lines(16) {
            asm!("dc cvau, {}", in(reg) line.as_ptr(), options(nostack, preserves_flags));
        }
        asm!("dsb ish", options(nostack, preserves_flags));
        for line in lines(0) {
            asm!("ic ivau, {}", in(reg) line.as_ptr(), options(nostack, preserves_flags));
        }
        asm!("dsb ish", "isb", options(nostack, preserves_flags));
    }
}
