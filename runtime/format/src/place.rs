//! How the steps of a plan refer to integers and to buffers.

use serde::{Deserialize, Deserializer, Serialize};

/// An `i64` variable of the plan: a size, an offset or a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Register(pub u32);

/// A growable buffer outside the arena: an output, a state, or a value that outlives a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slot(pub u32);

/// Where a buffer starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Place {
    /// The input with this index. Never written. On a CPU, aligned only to its elements.
    Input(u32),
    /// This many bytes into the weights. Never written.
    Weights(u64),
    /// As many bytes into the arena as the register says.
    Arena(Register),
    /// The start of a slot.
    Slot(Slot),
}

impl<'de> Deserialize<'de> for Register {
    // Most fields of a plan are registers, and every program that loads a model has this code.
    #[inline(never)]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Register, D::Error> {
        u32::deserialize(deserializer).map(Register)
    }
}
