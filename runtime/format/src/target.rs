//! The machine that an artifact's code is for.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{CpuLevel, CudaImage};

/// What an artifact's code runs on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Target {
    /// The code is position-independent machine code for this CPU.
    Cpu(Cpu),
    /// The code is these images, each of which holds every kernel, for NVIDIA GPUs.
    Cuda(Vec<CudaImage>),
}

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Architecture {
    /// x86-64.
    X86_64,
    /// 64-bit Arm.
    Aarch64,
}

impl Architecture {
    pub(crate) fn host() -> Option<Architecture> {
        match std::env::consts::ARCH {
            // Both have variants with short pointers, and Arm has a big-endian one.
            _ if cfg!(not(all(target_pointer_width = "64", target_endian = "little"))) => None,
            "x86_64" => Some(Architecture::X86_64),
            "aarch64" => Some(Architecture::Aarch64),
            _ => None,
        }
    }
}

/// What machine code needs of the machine that runs it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cpu {
    /// The instruction set.
    pub architecture: Architecture,
    /// The operating system, as in [`std::env::consts::OS`]. It decides the calling convention.
    pub os: String,
    /// Extensions of the instruction set, under Rust's `target_feature` names.
    pub features: Vec<String>,
}

impl Cpu {
    /// This machine, with those of its features that generated code can use and that the
    /// [cap](CpuLevel::cap) allows, or `None` if pdc has no backend for its instruction set.
    pub fn host() -> Option<Cpu> {
        let mut features = host_features();
        features.retain(|name| CpuLevel::allows(name));
        Some(Cpu { architecture: Architecture::host()?, os: std::env::consts::OS.into(), features })
    }

    /// Whether it has the named feature.
    pub fn has(&self, feature: &str) -> bool {
        self.features.iter().any(|name| name == feature)
    }
}

#[cfg(target_arch = "x86_64")]
fn host_features() -> Vec<String> {
    macro_rules! detected {
        ($($name:tt)*) => { [$(is_x86_feature_detected!($name).then_some($name)),*] };
    }
    let names = detected!("sse3" "ssse3" "sse4.1" "sse4.2" "avx" "avx2" "fma" "bmi1" "bmi2"
        "f16c" "avx512f" "avx512bw" "avx512dq" "avx512vl" "avxvnni" "avx512vnni");
    names.into_iter().flatten().map(String::from).collect()
}

#[cfg(target_arch = "aarch64")]
fn host_features() -> Vec<String> {
    Vec::from_iter(std::arch::is_aarch64_feature_detected!("dotprod").then(|| "dotprod".into()))
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn host_features() -> Vec<String> {
    Vec::new()
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let architecture = match self.architecture {
            Architecture::X86_64 => "x86_64",
            Architecture::Aarch64 => "aarch64",
        };
        write!(f, "{architecture} {}", self.os)?;
        if !self.features.is_empty() {
            write!(f, " ({})", self.features.join(", "))?;
        }
        Ok(())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Target::Cpu(cpu) => cpu.fmt(f),
            Target::Cuda(images) => {
                let names: Vec<_> = images.iter().map(CudaImage::to_string).collect();
                write!(f, "cuda ({})", names.join(", "))
            }
        }
    }
}
