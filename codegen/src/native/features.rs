//! The features of a CPU that generated code can use.

use pdc_format::{Architecture, Cpu};

/// The extensions of x86-64 that generated code can use, oldest first.
pub(crate) const X86_FEATURES: &[&str] = &[
    "sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma", "bmi1", "bmi2", "f16c", "avx512f",
    "avx512bw", "avx512dq", "avx512vl",
];

pub(crate) fn has_fma(cpu: &Cpu) -> bool {
    cpu.architecture == Architecture::Aarch64 || (cpu.has("avx") && cpu.has("fma"))
}
