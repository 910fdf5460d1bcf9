//! What the compiler and the runtime share: element types, the schema of a `.pdc` artifact, and
//! the calling conventions of the code inside one.
//!
//! Every later release must read what this one writes. postcard stores fields and variants by
//! position, so an enum gains variants only at its end, and a struct changes only with the format's
//! version. The old struct then moves to a module like `version_1`, which migrates it.

pub mod abi;
pub mod attention;
pub mod blocks;
mod container;
mod cpu_levels;
mod cuda;
pub mod custom;
mod cut;
mod dtype;
mod error;
pub mod functions;
mod manifest;
mod place;
mod plan;
pub mod ragged;
pub mod routines;
mod sections;
mod stacking;
mod target;
mod transfer;
mod verify;
mod version;
mod version_1;

pub use abi::COOPERATING_BLOCKS;
pub use container::{Artifact, Level, WeightsLayout, write, write_with_metadata};
pub use cpu_levels::{CpuLevel, UnknownCap, X86_FEATURES};
pub use cuda::{
    ComputeCapability, CudaImage, CudaModule, CudaVersion, ImageKind, UnknownArchitecture,
};
pub use cut::{Cut, Grid, Side, threads_worth_using};
pub use dtype::{Class, DType, Element};
pub use error::FormatError;
pub use half::{bf16, f16};
pub use manifest::{
    Axis, Import, Input, KernelEntry, Manifest, Output, State, Stored, VaryingAxis,
};
pub use place::{Place, Register, Slot};
pub use plan::{
    ArenaBuffer, Arithmetic, CustomCall, Cutting, Fault, FaultKind, Launch, Operand, Plan,
    PlanStep, Product, Relation, random_key,
};
pub use sections::{ALIGNMENT, MAGIC};
pub use stacking::{StackPart, StackedLaunch, Stacking};
pub use target::{Architecture, Cpu, Target};
pub use transfer::{Pattern, Transfer};
pub use version::FORMAT_VERSION;
