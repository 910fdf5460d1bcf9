//! Lowers the nodes of one graph in order.
//!
//! A node that reads a tensor whose rank depends on the run [forks](fork) the walk in two *paths*,
//! which are the sides of a branch. A node on a path that reads nothing of that path's own is
//! lowered outside it, and so only once.

mod fork;

use std::collections::{HashMap, HashSet};

use fork::Exclusion;
use pdc_ir::{Builder, Dim, Error, ErrorKind, Op, Result};

use super::graph::Scope;
use super::order::schedule;
use super::proto::NodeProto;
use crate::items::{Arm, Item};

/// How often one node may be lowered, for all the ranks that values have there.
const MAX_VERSIONS: usize = 64;

/// The outputs of a graph that must have one rank, each with the rank that is declared for it.
pub type FixedRanks<'a> = HashMap<&'a str, Option<usize>>;

/// Lowers the nodes that `outputs` depend on into `b`, and returns the scope with their names.
pub fn lower<'a>(
    b: &mut Builder,
    scope: Scope<'a>,
    nodes: &'a [NodeProto],
    outputs: &[&'a str],
    fixed: &FixedRanks<'a>,
) -> Result<Scope<'a>> {
    let step =
        |node: &'a NodeProto| ScheduledNode { node, reads: node.reads().collect(), versions: 0 };
    let steps: Vec<ScheduledNode> = schedule(nodes, outputs)?.into_iter().map(step).collect();
    let mut last_read = HashMap::new();
    for (position, step) in steps.iter().enumerate() {
        last_read.extend(step.reads.iter().map(|&name| (name, position)));
    }
    let outputs = outputs.iter().copied().collect();
    let paths = vec![Path::new(std::mem::take(b).into(), scope, 0)];
    let mut walk = Walk { steps, last_read, outputs, fixed, paths };

    let mut outcome = Ok(());
    while outcome.is_ok() && walk.innermost().next < walk.steps.len() {
        outcome = walk.advance();
    }
    let Path { arm, scope, .. } = walk.paths.swap_remove(0);
    *b = arm.b;
    outcome.map(|()| scope)
}

/// A node in the order of lowering, with the names that it reads.
struct ScheduledNode<'a> {
    node: &'a NodeProto,
    reads: Vec<&'a str>,
    /// How often it has been lowered.
    versions: usize,
}

/// The graph itself, or one side of a fork.
struct Path<'a> {
    arm: Arm,
    scope: Scope<'a>,
    /// The names in its scope that only stand for those of the path around it.
    captured: HashSet<&'a str>,
    /// The position of the step that it takes next.
    next: usize,
    /// The steps that paths inside it have lowered here.
    hoisted: HashSet<usize>,
    /// The ranks that it has found impossible, each with the step at which it did.
    exclusions: Vec<(usize, Exclusion)>,
}

impl<'a> Path<'a> {
    fn new(arm: Arm, scope: Scope<'a>, next: usize) -> Path<'a> {
        let (captured, hoisted, exclusions) = Default::default();
        Path { arm, scope, captured, next, hoisted, exclusions }
    }

    fn defines(&self, name: &str) -> bool {
        self.scope.item(name).is_some() && !self.captured.contains(name)
    }

    fn define(&mut self, name: &'a str, item: Item) {
        self.captured.remove(name);
        self.scope.define(&mut self.arm.b, name, item);
    }

    /// Gives a name its one rank, if it has a choice.
    fn settle(&mut self, name: &'a str, declared: Option<usize>) -> Result<()> {
        if let Some(Item::AnyRank(tensor)) = self.scope.item(name) {
            let value = tensor.settle(&mut self.arm.b, name, declared)?;
            self.define(name, value.into());
        }
        Ok(())
    }
}

struct Walk<'a, 'w> {
    steps: Vec<ScheduledNode<'a>>,
    /// The position of the last step that reads each name.
    last_read: HashMap<&'a str, usize>,
    outputs: HashSet<&'a str>,
    fixed: &'w FixedRanks<'a>,
    /// The graph itself, and then each path inside the one before.
    paths: Vec<Path<'a>>,
}

impl<'a> Walk<'a, '_> {
    fn innermost(&mut self) -> &mut Path<'a> {
        self.paths.last_mut().expect("the graph's own path stays to the end")
    }

    /// Takes the innermost path on by a step or more, or rules out a rank.
    fn advance(&mut self) -> Result<()> {
        let position = self.innermost().next;
        if !self.is_hoisted(position) {
            if let Some((name, flag)) = self.undecided_read(position) {
                return self.fork(name, flag);
            }
            self.lower(position)?;
        }
        self.innermost().next += 1;
        Ok(())
    }

    fn is_hoisted(&self, position: usize) -> bool {
        self.paths.iter().any(|path| path.hoisted.contains(&position))
    }

    /// The depth of the path that defines a name.
    fn home(&self, name: &str) -> usize {
        self.paths.iter().rposition(|path| path.defines(name)).unwrap_or(0)
    }

    fn item(&self, name: &str) -> Option<&Item> {
        self.paths[self.home(name)].scope.item(name)
    }

    /// A name that a step reads, whose rank the innermost path leaves open, and a flag to fork on.
    fn undecided_read(&self, position: usize) -> Option<(&'a str, Dim)> {
        let b = &self.paths.last()?.arm.b;
        self.steps[position].reads.iter().find_map(|&name| match self.item(name)? {
            Item::AnyRank(tensor) => Some((name, tensor.undecided_flag(b)?)),
            _ => None,
        })
    }

    /// Brings a name into the scope of the path at `depth`, from the paths around it.
    fn capture(&mut self, depth: usize, name: &'a str) -> Result<()> {
        for inner in self.home(name) + 1..=depth {
            let (outside, inside) = self.paths.split_at_mut(inner);
            let outer = &mut outside[inner - 1];
            let path = &mut inside[0];
            if path.captured.insert(name) {
                let item = outer.scope.lookup(&mut outer.arm.b, name)?;
                let item = item.map(|item| path.arm.capture(&outer.arm.b, &item));
                path.scope.receive(name, item);
            }
        }
        Ok(())
    }

    /// Lowers a step whose ranks are all decided, on the outermost path that has what it reads.
    fn lower(&mut self, position: usize) -> Result<()> {
        let ScheduledNode { node, ref reads, .. } = self.steps[position];
        let innermost = self.paths.len() - 1;
        let needed_depth = |name: &&str| match self.item(name) {
            Some(Item::AnyRank(_)) => innermost,
            _ => self.home(name),
        };
        let depth = reads.iter().map(needed_depth).max().unwrap_or(0);
        let origin = self.paths[depth].scope.origin_of(node);
        let first_new = self.paths[depth].arm.b.graph().nodes().len();

        self.paths[depth].arm.b.set_origin(origin.clone());
        self.lower_at(depth, position).map_err(|error| error.at(&origin))?;
        if depth < innermost {
            self.paths[depth].hoisted.insert(position);
        }
        // A region leaves even a certain failure to the run, but a fork has a better use for it.
        if depth > 0 {
            refuse_certain_failure(&self.paths[depth].arm.b, first_new)?;
        }

        self.steps[position].versions += 1;
        if self.steps[position].versions > MAX_VERSIONS {
            let message = format!(
                "ranks that depend on the run call for over {MAX_VERSIONS} versions of this node: \
                 pin the sizes that they depend on"
            );
            return Err(Error::new(ErrorKind::Limit, message).at(&origin));
        }
        Ok(())
    }

    fn lower_at(&mut self, depth: usize, position: usize) -> Result<()> {
        let ScheduledNode { node, ref reads, .. } = self.steps[position];
        for name in reads.clone() {
            self.capture(depth, name)?;
            self.paths[depth].settle(name, None)?;
        }
        let Path { arm, scope, .. } = &mut self.paths[depth];
        scope.lower(&mut arm.b, node)?;
        node.output.iter().try_for_each(|name| self.fix_rank(depth, name))
    }

    /// Settles a new name, if it is an output that must have one rank.
    fn fix_rank(&mut self, depth: usize, name: &'a str) -> Result<()> {
        match self.fixed.get(name) {
            Some(&declared) => self.paths[depth].settle(name, declared),
            None => Ok(()),
        }
    }
}

/// The error of the first check, from the node at `first` on, that no run can pass.
fn refuse_certain_failure(b: &Builder, first: usize) -> Result<()> {
    for node in &b.graph().nodes()[first..] {
        if let Op::Require(requirement) = &node.op
            && requirement.condition.decide() == Some(false)
        {
            return Err(Error::new(ErrorKind::Type, &requirement.message).at(&node.origin));
        }
    }
    Ok(())
}
