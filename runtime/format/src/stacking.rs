//! How sessions that run together multiply by the same weights only once.
//!
//! Each row of such a product depends on that row alone. So the runtime copies the rows of all the
//! sessions into one *stack*, launches a kernel that takes any number of rows, and copies each
//! session's results back.

use serde::{Deserialize, Serialize};

use crate::{Launch, PlanStep, Register};

/// The launches of a plan that several sessions can do as one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stacking {
    /// The register to set to the rows of all the sessions.
    pub rows: Register,
    /// The [`PlanStep::Compute`] and [`PlanStep::Cut`] steps that derive the launches' sizes from that.
    pub sizes: Vec<PlanStep>,
    /// In the order of their steps.
    pub launches: Vec<StackedLaunch>,
}

/// What stands in for one launch of each of several sessions. It has no faults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StackedLaunch {
    /// The position in the plan of the launch that it stands in for.
    pub step: u32,
    /// How many rows one session has there.
    pub rows: Register,
    /// Its buffers are where one session has its own rows.
    pub launch: Launch,
    /// One for each of those buffers.
    pub parts: Vec<StackPart>,
}

/// What a buffer of a [`StackedLaunch`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StackPart {
    /// Weights, which all the sessions share.
    Weights,
    /// Rows of so many bytes, which the kernel reads.
    Read(u32),
    /// Rows of so many bytes, which it writes.
    Written(u32),
}

impl Stacking {
    /// What can stand in for the launch at a step.
    pub fn at(&self, step: usize) -> Option<&StackedLaunch> {
        let found = self.launches.binary_search_by_key(&step, |it| it.step as usize);
        found.ok().map(|position| &self.launches[position])
    }
}
