//! What can be wrong with a GPU or its driver.

use pdc_format::{ComputeCapability, CudaVersion};

/// Why a GPU could not be used. Its memory running out is
/// [`Error::OutOfGpuMemory`](crate::Error::OutOfGpuMemory).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message names its fields")]
pub enum CudaError {
    /// The driver's library is not installed, or is only the toolkit's stub.
    #[error(
        "there is no NVIDIA driver: install one (in a container, pass the GPU in), or compile the \
         model for the CPU"
    )]
    NoDriver,
    /// The driver is older than the runtime or the artifact needs.
    #[error(
        "the NVIDIA driver is too old: it supports CUDA {found}, but {needed} is needed: update it"
    )]
    OldDriver { found: CudaVersion, needed: CudaVersion },
    /// The driver's library lacks a function that every driver for CUDA 12 has.
    #[error("the NVIDIA driver is too old or damaged: it lacks {0}: update it")]
    MissingFunction(&'static str),
    /// The driver sees no GPU.
    #[error(
        "there is no CUDA device: check nvidia-smi and CUDA_VISIBLE_DEVICES, or compile the model \
         for the CPU"
    )]
    NoDevice,
    /// The driver sees `count` GPUs, and none has this index.
    #[error("there is no GPU {index}: choose one from 0 to {}", count - 1)]
    UnknownDevice { index: usize, count: usize },
    /// No image in the artifact runs on the GPU.
    #[error(
        "the artifact is for {artifact}, but the GPU is {gpu}: compile the model again with \
         --arch {gpu}"
    )]
    OtherArchitecture { artifact: String, gpu: ComputeCapability },
    /// A block of the kernel `kernel` needs more shared memory than the GPU gives one.
    #[error(
        "{kernel} needs {needed} bytes of shared memory, but the GPU ({gpu}) gives a block only \
         {limit}: use another GPU"
    )]
    SharedMemory { kernel: String, needed: usize, limit: usize, gpu: ComputeCapability },
    /// A GPU was asked of a model that was compiled for a CPU.
    #[error("the artifact is for a CPU: compile the model again with --backend cuda")]
    CpuArtifact,
    /// A tensor is not on the GPU that the model runs on.
    #[error("{name:?} is on GPU {found}, but the model runs on GPU {expected}: copy it there")]
    OtherDevice { name: String, found: usize, expected: usize },
    /// The driver had no memory for its own needs.
    #[error("the GPU is out of memory in {function}: stop other work on the GPU")]
    Exhausted { function: &'static str },
    /// This process was forked from one that had opened a GPU.
    #[error("a GPU cannot be used after a fork by a process that had opened one: fork first")]
    Forked,
    /// NCCL's library is not installed, or lacks a function that 2.7 and later have.
    #[error(
        "GPUs exchange values by NCCL 2.7 or later: install it, or `pip install nvidia-nccl-cu12`, \
         and put the folder that holds libnccl.so.2 in LD_LIBRARY_PATH"
    )]
    NoNccl,
    /// A function of NCCL failed.
    #[error("NCCL failed in {function}: {description} (NCCL_DEBUG=WARN shows more)")]
    Nccl { function: &'static str, description: String },
    /// A function of the driver failed in some other way.
    #[error("the NVIDIA driver failed in {function}: {description}")]
    Driver { function: &'static str, code: u32, description: String },
}
