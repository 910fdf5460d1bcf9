//! Ensembles of decision trees.
//!
//! [`Op::Forest`](pdc_ir::Op::Forest) knows one test, `x <= threshold`. So each test is restated
//! as the intervals in which it holds, each split as the steps that search those, and the steps
//! are laid out as the op's tables.

mod classifier;
mod intervals;
mod layout;
mod steps;

use pdc_ir::formula::of;
use pdc_ir::{Builder, ReduceOp, Result, Value};

use super::operands::{add_per_column, samples};
use crate::math::working_type;
use steps::Steps;

/// A test of one feature, against a number or a set.
#[allow(missing_docs, reason = "each variant is the comparison of its name")]
pub enum Test {
    AtMost(f64),
    Less(f64),
    AtLeast(f64),
    Greater(f64),
    Equal(f64),
    NotEqual(f64),
    Among(Vec<f64>),
}

/// A node that sends each row to one of two children.
pub struct Split {
    /// The feature that it tests.
    pub feature: usize,
    /// The test.
    pub test: Test,
    /// Whether NaN passes, whatever the test.
    pub missing_passes: bool,
    /// The positions in [`Ensemble::nodes`] of the children for rows that fail, and that pass. One
    /// that the model does not have is an error, if a tree reaches this node.
    pub children: [Option<usize>; 2],
}

/// What a leaf gives to one target.
#[derive(Clone, Copy)]
pub struct Vote {
    /// The column of the result.
    pub target: usize,
    /// The amount.
    pub weight: f64,
}

/// What a node does.
pub enum Role {
    /// It tests a feature.
    Split(Split),
    /// It ends the walk, with these votes.
    Leaf(Vec<Vote>),
}

/// A node of a tree.
pub struct Node {
    /// Its name in errors.
    pub id: i64,
    /// What it does.
    pub role: Role,
}

/// One tree of an ensemble.
pub struct Tree {
    /// Its name in errors.
    pub id: i64,
    /// The position of its root in [`Ensemble::nodes`].
    pub root: usize,
}

/// How the votes for a target are combined. With no votes, each gives 0.
#[derive(Clone, Copy)]
pub enum Aggregate {
    /// Their sum.
    Sum,
    /// Their sum, divided by the number of trees.
    Mean,
    /// The least.
    Min,
    /// The greatest.
    Max,
}

/// Trees, which may share nodes.
pub struct Ensemble {
    /// The nodes of all the trees.
    pub nodes: Vec<Node>,
    /// The trees, in the order in which their votes are combined.
    pub trees: Vec<Tree>,
}

impl Ensemble {
    /// The combined votes plus `base`, which has a number for each target, or none. The result is
    /// `[rows, targets]`, of `f64` if `x` is, and otherwise of `f32`.
    pub fn scores(
        &self,
        b: &mut Builder,
        x: Value,
        targets: usize,
        aggregate: Aggregate,
        base: &[f64],
    ) -> Result<Value> {
        let combined = self.combine_votes(b, x, targets, aggregate)?;
        add_per_column(b, combined, base, "base values")
    }

    fn combine_votes(
        &self,
        b: &mut Builder,
        x: Value,
        targets: usize,
        aggregate: Aggregate,
    ) -> Result<Value> {
        if self.trees.is_empty() || targets == 0 {
            return Err(b.error("an ensemble needs a tree and a target"));
        }
        let dtype = working_type(b.dtype(x));
        let x = samples(b, x, dtype)?;
        let steps = Steps::of(self, targets, dtype).map_err(|fault| b.error(fault))?;
        let op = match aggregate {
            Aggregate::Sum | Aggregate::Mean => ReduceOp::Sum,
            Aggregate::Min => ReduceOp::Min,
            Aggregate::Max => ReduceOp::Max,
        };
        let combined = layout::walk(b, x, &steps, targets, op)?;
        match aggregate {
            Aggregate::Sum => Ok(combined),
            Aggregate::Mean => (of(combined) / self.trees.len() as f64).build(b),
            Aggregate::Min | Aggregate::Max => {
                let no_vote = op.identity(dtype).to_f64();
                if self.votes().any(|vote| vote.weight == no_vote) {
                    return Err(b.error(format!("a leaf's weight must not be {no_vote}")));
                }
                of(combined).equal(no_vote).select(0.0, combined).build(b)
            }
        }
    }

    /// The votes of all leaves.
    fn votes(&self) -> impl Iterator<Item = &Vote> {
        self.nodes.iter().flat_map(|node| match &node.role {
            Role::Leaf(votes) => &votes[..],
            Role::Split(_) => &[],
        })
    }
}
