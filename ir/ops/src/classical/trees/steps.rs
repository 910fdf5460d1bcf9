//! An ensemble in which every test is `x <= threshold`. Making it finds the faults of the trees.

use pdc_ir::DType;

use super::intervals::Intervals;
use super::{Ensemble, Role, Split, Tree, Vote};

/// A feature as a step reads it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Column {
    pub feature: usize,
    /// Whether NaN is read as `-inf`.
    pub lowers_missing: bool,
}

pub(super) enum Step {
    /// Goes on to the second of the `next` steps if the column is at most the threshold, and
    /// otherwise to the first.
    Compare { column: Column, threshold: f64, next: [usize; 2] },
    /// Ends at this position in [`Steps::leaves`].
    Leaf(usize),
}

/// The targets that some leaves vote for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Targets {
    None,
    One(usize),
    Several,
}

impl Targets {
    fn union(self, other: Targets) -> Targets {
        match (self, other) {
            (Targets::None, targets) | (targets, Targets::None) => targets,
            _ if self == other => self,
            _ => Targets::Several,
        }
    }
}

/// A step, and what follows it.
#[derive(Clone, Copy)]
pub(super) struct Subtree {
    pub first_step: usize,
    /// The most comparisons on the way to a leaf.
    pub height: usize,
    pub targets: Targets,
}

#[derive(Clone, Copy)]
enum Visit {
    NotYet,
    /// It is on the path from the root to the node at hand.
    Open,
    Done(Subtree),
}

#[derive(Default)]
pub(super) struct Steps<'a> {
    pub steps: Vec<Step>,
    pub leaves: Vec<&'a [Vote]>,
    pub trees: Vec<Subtree>,
}

impl<'a> Steps<'a> {
    /// `dtype` is the type of the features. An error names the tree and the node.
    pub fn of(ensemble: &'a Ensemble, targets: usize, dtype: DType) -> Result<Steps<'a>, String> {
        let mut steps = Steps::default();
        let mut visits = vec![Visit::NotYet; ensemble.nodes.len()];
        for tree in &ensemble.trees {
            let whole = steps.add_tree(ensemble, tree, &mut visits, targets, dtype)?;
            steps.trees.push(whole);
        }
        Ok(steps)
    }

    /// Adds each node after its children, and only once. The path is a list, and not the call
    /// stack, since a tree may be as deep as it is large.
    fn add_tree(
        &mut self,
        ensemble: &'a Ensemble,
        tree: &Tree,
        visits: &mut [Visit],
        targets: usize,
        dtype: DType,
    ) -> Result<Subtree, String> {
        let mut path = match visits.get(tree.root) {
            None => return Err(format!("the root of tree {} is missing", tree.id)),
            Some(&Visit::Done(shared)) => return Ok(shared),
            Some(_) => vec![tree.root],
        };
        'descent: loop {
            let position = path[path.len() - 1];
            let node = &ensemble.nodes[position];
            let fault = |cause: &str| format!("node {} of tree {} {cause}", node.id, tree.id);
            visits[position] = Visit::Open;
            let subtree = match &node.role {
                Role::Leaf(votes) => {
                    if let Some(Vote { target, .. }) = votes.iter().find(|it| it.target >= targets)
                    {
                        return Err(fault(&format!("votes for target {target} of {targets}")));
                    }
                    self.add_leaf(votes)
                }
                Role::Split(split) => {
                    let mut children = Vec::with_capacity(2);
                    for child in split.children {
                        match child.and_then(|child| Some((child, *visits.get(child)?))) {
                            None => return Err(fault("has a child that is missing")),
                            Some((_, Visit::Open)) => return Err(fault("closes a cycle")),
                            Some((_, Visit::Done(subtree))) => children.push(subtree),
                            Some((child, Visit::NotYet)) => {
                                path.push(child);
                                continue 'descent;
                            }
                        }
                    }
                    self.add_split(split, &children, dtype)
                }
            };
            visits[position] = Visit::Done(subtree);
            path.pop();
            if path.is_empty() {
                return Ok(subtree);
            }
        }
    }

    fn add_leaf(&mut self, votes: &'a [Vote]) -> Subtree {
        let each = votes.iter().map(|vote| Targets::One(vote.target));
        let targets = each.fold(Targets::None, Targets::union);
        self.steps.push(Step::Leaf(self.leaves.len()));
        self.leaves.push(votes);
        Subtree { first_step: self.steps.len() - 1, height: 0, targets }
    }

    fn add_split(&mut self, split: &Split, children: &[Subtree], dtype: DType) -> Subtree {
        let intervals = Intervals::of(split, dtype);
        let column = Column { feature: split.feature, lowers_missing: intervals.lowers_missing };
        let child_of = |interval| children[usize::from(intervals.passes(interval))];
        let destinations = Vec::from_iter((0..=intervals.cuts.len()).map(child_of));
        self.add_search(column, &intervals.cuts, &destinations)
    }

    /// A binary search among the intervals that `cuts` separate, each of which has a destination.
    fn add_search(&mut self, column: Column, cuts: &[f64], destinations: &[Subtree]) -> Subtree {
        if cuts.is_empty() {
            return destinations[0];
        }
        let middle = cuts.len() / 2;
        let lower = self.add_search(column, &cuts[..middle], &destinations[..=middle]);
        let upper = self.add_search(column, &cuts[middle + 1..], &destinations[middle + 1..]);
        let next = [upper.first_step, lower.first_step];
        self.steps.push(Step::Compare { column, threshold: cuts[middle], next });
        Subtree {
            first_step: self.steps.len() - 1,
            height: 1 + lower.height.max(upper.height),
            targets: lower.targets.union(upper.targets),
        }
    }
}
