//! How the steps of a plan refer to integers and to buffers.

use serde::{Deserialize, Serialize};

/// An `i64` variable of the plan: a size, an offset or a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
