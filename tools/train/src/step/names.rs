//! The names that a step adds to a model. [`Step`](super::Step) describes each.

pub(super) const LOSS: &str = "loss";
pub(super) const ACCURACY: &str = "accuracy";
pub(super) const TERMS: &str = "@terms";
pub(super) const COUNTER: &str = "@step";
pub(super) const RANK: &str = "@rank";
pub(super) const EXAMPLES: &str = "@examples";
