//! The exchanges between workers that a plan may start.

use serde::{Deserialize, Serialize};

use crate::{DType, Place, Register};

/// The start of an exchange. It has read its buffer by the time that the next step runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    /// Who sends what to whom.
    pub pattern: Pattern,
    /// This worker's contribution, if it makes one.
    pub from: Option<Place>,
    /// The bytes in that.
    pub given: Register,
    /// The bytes in the result.
    pub taken: Register,
    /// The source node.
    pub origin: String,
}

/// Who sends what to whom. Workers are numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant's text names its fields")]
pub enum Pattern {
    /// Each gets the sum of all contributions, whose elements have this type.
    AllReduce(DType),
    /// Each gets the contribution of `root`.
    Broadcast { root: Register },
    /// Each sends rows of `row_bytes` to each. The `counts` are an `i64` for each of the `workers`:
    /// the rows that go there, and the rows that come from there.
    AllToAll { counts: [Place; 2], workers: u32, row_bytes: Register },
    /// The contribution goes `to` one worker.
    Send { to: Register },
    /// The result comes `from` one worker.
    Receive { from: Register },
}

impl Pattern {
    /// Its name in dumps and profiles.
    pub fn name(self) -> &'static str {
        match self {
            Pattern::AllReduce(_) => "all-reduce",
            Pattern::Broadcast { .. } => "broadcast",
            Pattern::AllToAll { .. } => "all-to-all",
            Pattern::Send { .. } => "send",
            Pattern::Receive { .. } => "receive",
        }
    }
}
