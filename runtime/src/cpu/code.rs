//! An artifact's machine code, on executable pages.

use std::io;

use memmap2::{Mmap, MmapMut};
use pdc_format::abi::KernelFn;

/// Whether the system lets a program run code that it was not signed with.
const MAY_LOAD_CODE: bool = cfg!(any(not(target_vendor = "apple"), target_os = "macos"));

pub(crate) enum Code {
    /// A private copy, so that it runs even from a file system mounted `noexec`.
    Loaded(Mmap),
    /// A part of the program's own code.
    Linked(&'static [u8]),
}

impl Code {
    /// The pages are never writable and executable at once. They do not use macOS's `MAP_JIT`,
    /// which only a hardened program needs, and which that may use for just one region.
    pub fn load(code: &[u8]) -> io::Result<Code> {
        if !MAY_LOAD_CODE {
            // The system would let the pages be made, and end the process when they run.
            let advice = "this system forbids it, so link the model: pdc compile --emit object";
            return Err(io::Error::new(io::ErrorKind::Unsupported, advice));
        }
        let mut pages = MmapMut::map_anon(code.len().max(1))?;
        pages[..code.len()].copy_from_slice(code);
        let pages = pages.make_exec()?;
        #[cfg(target_arch = "aarch64")]
        flush_instruction_cache(&pages);
        Ok(Code::Loaded(pages))
    }

    /// # Safety
    ///
    /// A kernel must start at `offset`, and must not be called once `self` is dropped.
    pub unsafe fn kernel(&self, offset: u64) -> KernelFn {
        let code = match self {
            Code::Loaded(pages) => pages,
            Code::Linked(code) => *code,
        };
        let entry = code[offset as usize..].as_ptr();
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
