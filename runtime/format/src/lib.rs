//! What the compiler and the runtime share: element types, the schema of a `.pdc` artifact, and
//! the calling conventions of the code inside one.

pub mod abi;
mod container;
mod cuda;
mod dtype;
mod manifest;
mod plan;
pub mod ragged;
mod target;
mod transfer;
mod verify;

pub use container::{
    ALIGNMENT, Artifact, FORMAT_VERSION, FormatError, MAGIC, WeightsLayout, write,
};
pub use cuda::{ComputeCapability, CudaImage, CudaVersion, ImageKind, UnknownArchitecture};
pub use dtype::{Class, DType, Element};
pub use half::{bf16, f16};
pub use manifest::{
    Axis, Import, Input, KernelEntry, Manifest, Output, State, Stored, VaryingAxis,
};
pub use plan::{
    Arithmetic, Fault, FaultKind, Launch, Place, Plan, Register, Relation, Slot, Step, Tenant,
    random_key,
};
pub use target::{Architecture, Cpu, Target};
pub use transfer::{Pattern, Transfer};
