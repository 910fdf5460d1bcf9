//! What the compiler and the runtime share: element types, the schema of a `.pdc` artifact, and
//! the calling conventions of the code inside one.
//!
//! Every later release must read what this one writes. postcard stores fields and variants by
//! position, so a struct of the schema never changes, and an enum gains variants only at its end.
//! Anything else that is new goes in a new kind of section.

pub mod abi;
mod container;
mod cuda;
pub mod custom;
mod dtype;
mod manifest;
mod plan;
pub mod ragged;
mod sections;
mod target;
mod transfer;
mod verify;

pub use abi::COOPERATING_BLOCKS;
pub use container::{Artifact, FormatError, Level, WeightsLayout, write};
pub use cuda::{ComputeCapability, CudaImage, CudaVersion, ImageKind, UnknownArchitecture};
pub use dtype::{Class, DType, Element};
pub use half::{bf16, f16};
pub use manifest::{
    Axis, Import, Input, KernelEntry, Manifest, Output, State, Stored, VaryingAxis,
};
pub use plan::{
    Arithmetic, CustomCall, Fault, FaultKind, Launch, Operand, Place, Plan, Register, Relation,
    Slot, Step, Tenant, random_key,
};
pub use sections::{ALIGNMENT, FORMAT_VERSION, MAGIC};
pub use target::{Architecture, Cpu, Target};
pub use transfer::{Pattern, Transfer};
