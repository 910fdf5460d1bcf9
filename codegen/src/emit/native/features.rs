//! The features of a CPU that generated code can use.

use pdc_format::{Architecture, Cpu};

pub(crate) use pdc_format::X86_FEATURES;

pub(crate) fn has_fma(cpu: &Cpu) -> bool {
    cpu.architecture == Architecture::Aarch64 || (cpu.has("avx") && cpu.has("fma"))
}
