//! The code of an artifact for NVIDIA GPUs, and which GPUs and drivers can run it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The architecture of an NVIDIA GPU. It prints and parses as in `sm_90`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ComputeCapability {
    /// The generation: 8 in `sm_86`, and 12 in `sm_120`.
    pub major: u32,
    /// The last digit.
    pub minor: u32,
}

/// Some text does not name a [`ComputeCapability`].
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a GPU architecture, such as sm_80 or sm_90")]
pub struct UnknownArchitecture(String);

/// A release of CUDA, or the newest that a driver supports. It prints as in `12.9`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CudaVersion {
    /// The number before the point.
    pub major: u32,
    /// The number after it.
    pub minor: u32,
}

/// The form of a [`CudaImage`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ImageKind {
    /// Machine code.
    Cubin,
    /// Assembly text, with no final NUL, which the driver compiles as it loads.
    Ptx,
}

/// All the kernels of a manifest, compiled for one architecture.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CudaImage {
    /// Its form.
    pub kind: ImageKind,
    /// What it was compiled for.
    pub architecture: ComputeCapability,
    /// Whether it has instructions that no later architecture has, as code for `sm_90a` may.
    pub is_exact: bool,
    /// The release of NVRTC that compiled it.
    pub compiler: CudaVersion,
    /// Its parts, which were compiled side by side. Each kernel [names](crate::KernelEntry) its own.
    pub modules: Vec<CudaModule>,
}

/// A part of a [`CudaImage`] that the driver can load, with a function for each of its kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CudaModule {
    /// Its first byte, from the start of the code.
    pub offset: u64,
    /// Its length.
    pub bytes: u64,
}

impl CudaImage {
    /// Whether a GPU can run it. Unless it is exact, that is any later one for PTX, and a later one
    /// of the same generation for a cubin.
    pub fn runs_on(&self, gpu: ComputeCapability) -> bool {
        let ours = self.architecture;
        if self.is_exact {
            return ours == gpu;
        }
        ours <= gpu && (self.kind == ImageKind::Ptx || ours.major == gpu.major)
    }

    /// The oldest driver that can load it. Cubins are compatible within a major release, but a
    /// driver cannot read PTX that is newer than itself.
    pub fn oldest_driver(&self) -> CudaVersion {
        match self.kind {
            ImageKind::Cubin => CudaVersion { minor: 0, ..self.compiler },
            ImageKind::Ptx => self.compiler,
        }
    }
}

impl FromStr for ComputeCapability {
    type Err = UnknownArchitecture;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.strip_prefix("sm_").and_then(|digits| digits.parse::<u32>().ok());
        number
            .map(|number| ComputeCapability { major: number / 10, minor: number % 10 })
            .filter(|parsed| parsed.major > 0 && parsed.to_string() == text)
            .ok_or_else(|| UnknownArchitecture(text.into()))
    }
}

impl fmt::Display for ComputeCapability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}{}", self.major, self.minor)
    }
}

impl fmt::Display for CudaVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

impl fmt::Display for CudaImage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let form = if self.kind == ImageKind::Ptx { "PTX for " } else { "" };
        let suffix = if self.is_exact { "a" } else { "" };
        write!(f, "{form}{}{suffix}", self.architecture)
    }
}
