//! Everything in an artifact but its code and weights.

use serde::{Deserialize, Serialize};

use crate::{DType, Plan, Register, Slot, Target};

/// The description of one level of a compiled model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// The machine that the code is for. It comes first, so that it can be read alone.
    pub target: Target,
    /// What a run takes.
    pub inputs: Vec<Input>,
    /// What a run gives.
    pub outputs: Vec<Output>,
    /// What a session keeps between runs.
    pub states: Vec<State>,
    /// The host program.
    pub plan: Plan,
    /// The generated kernels.
    pub kernels: Vec<KernelEntry>,
    /// The tile kernels that they call.
    pub imports: Vec<Import>,
    /// On a GPU, the kernel by which the runtime makes [small copies](crate::abi::transfer).
    pub transfer: Option<KernelEntry>,
}

/// One input of a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    /// Its name in the source model.
    pub name: String,
    /// Its element type.
    pub dtype: DType,
    /// Its axes. A symbolic one sets its register; axes that share a register must agree.
    pub shape: Vec<Axis>,
    /// The value that stands in when a run does not give the input.
    pub default: Option<Stored>,
}

/// One output of a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    /// Its name in the source model.
    pub name: String,
    /// Its element type.
    pub dtype: DType,
    /// Its axes, whose registers are read when the plan ends.
    pub shape: Vec<Axis>,
    /// The slot, shared with no other output or state, that holds it when the plan ends.
    pub slot: Slot,
}

/// A tensor that lives in a session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// Its name in the source model.
    pub name: String,
    /// Its element type.
    pub dtype: DType,
    /// Its sizes in a new session.
    pub shape: Vec<u64>,
    /// The axes whose sizes a run may change.
    pub varying: Vec<VaryingAxis>,
    /// Where its value in a new session is among the weights, unless every byte of that is zero.
    pub initial: Option<u64>,
    /// The slot that holds it when the plan starts and when it ends.
    pub slot: Slot,
}

/// An axis of a state whose size is a symbol.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VaryingAxis {
    /// Its position.
    pub axis: u32,
    /// The symbol, for people.
    pub name: String,
    /// The register that its size sets before the plan starts, as an input's does.
    pub before: Register,
    /// The register that has its new size when the plan ends.
    pub after: Register,
}

/// The size of one axis in a signature.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Axis {
    /// The same in every run.
    Fixed(u64),
    /// Known at run time.
    Symbolic {
        /// The symbol or formula, for people.
        name: String,
        /// Where the plan keeps the size.
        register: Register,
    },
    /// One more than a symbol, as the length of offsets is. Only inputs have it.
    OneMore {
        /// The symbol, for people.
        name: String,
        /// Where the plan keeps the symbol's value.
        register: Register,
    },
}

/// A dense tensor among the weights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    /// Its sizes.
    pub shape: Vec<u64>,
    /// Its first byte, from the start of the weights.
    pub offset: u64,
}

/// A generated function, which follows the [calling convention](crate::abi) of the target.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelEntry {
    /// Its name in dumps and profiles, and its symbol in a CUDA image.
    pub name: String,
    /// On a CPU, its first instruction, from the start of the code. On a GPU, 0.
    pub offset: u64,
    /// How many threads work together on a task: a block on a GPU, and 1 on a CPU.
    pub threads: u32,
    /// On a GPU, which of an image's [modules](crate::CudaImage::modules) holds it.
    pub module: u32,
    /// On a GPU, the dynamic shared memory that each block must be given.
    pub shared_bytes: u32,
    /// On a GPU, whether it may start before the launch before it has ended. It then waits for that
    /// by itself, which it can do only in an image for `sm_90` or later.
    pub starts_early: bool,
}

/// A [`Tile`](crate::abi::Tile) that the runtime must supply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Import {
    /// The kernel's name.
    pub name: String,
    /// The version of its contract.
    pub version: u32,
}
