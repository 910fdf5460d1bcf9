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

/// A module that the driver can load. It has a function for each of the manifest's kernels.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CudaImage {
    /// Its form.
    pub kind: ImageKind,
    /// What it was compiled for.
    pub architecture: ComputeCapability,
    /// The release of NVRTC that compiled it.
    pub compiler: CudaVersion,
    /// Its first byte, from the start of the code.
    pub offset: u64,
    /// Its length.
    pub bytes: u64,
}

impl CudaImage {
    /// Whether a GPU can run it: any later one for PTX, but only the same generation for a cubin.
    pub fn runs_on(&self, gpu: ComputeCapability) -> bool {
        let ours = self.architecture;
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
        match self.kind {
            ImageKind::Cubin => self.architecture.fmt(f),
            ImageKind::Ptx => write!(f, "PTX for {}", self.architecture),
        }
    }
}
