//! Tree ensembles, whose nodes and votes come as an attribute for each of their fields.

use std::collections::{HashMap, HashSet};

use pdc_ir::Scalar;
use pdc_ops::classical::Classified;
use pdc_ops::classical::trees::{self, Aggregate, Ensemble, Role, Split, Test, Tree, Vote};

use super::attributes::{TRANSFORMS, floats, labels, transform};
use crate::onnx::attribute::Attribute;
use crate::onnx::ops::prelude::*;

/// Makes a test from its threshold.
type Comparison = fn(f64) -> Test;

/// In the order of the numbers that `TreeEnsemble` gives them.
const COMPARISONS: [(&str, Comparison); 6] = [
    ("BRANCH_LEQ", Test::AtMost),
    ("BRANCH_LT", Test::Less),
    ("BRANCH_GTE", Test::AtLeast),
    ("BRANCH_GT", Test::Greater),
    ("BRANCH_EQ", Test::Equal),
    ("BRANCH_NEQ", Test::NotEqual),
];
const BRANCH_MEMBER: i128 = 6;

pub fn ensemble(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    if !b.dtype(x).is_float() {
        return Err(n.error(format!("the input must hold floats, but is {}", b.ty(x))));
    }
    let aggregates = [Aggregate::Mean, Aggregate::Sum, Aggregate::Min, Aggregate::Max];
    let aggregate = numbered(n, "aggregate_function", 1, &aggregates)?;
    let (_, transform) = numbered(n, "post_transform", 0, &TRANSFORMS)?;
    let scores = by_position(n)?.scores(b, x, n.required("n_targets")?, aggregate, &[])?;
    let scores = transform.apply(b, scores)?;
    b.cast(scores, b.dtype(x))
}

pub fn regressor(b: &mut Builder, n: &Node) -> Result<Value> {
    let aggregates = [
        ("SUM", Aggregate::Sum),
        ("AVERAGE", Aggregate::Mean),
        ("MIN", Aggregate::Min),
        ("MAX", Aggregate::Max),
    ];
    let aggregate = n.choice("aggregate_function", &aggregates)?;
    let targets = n.required("n_targets")?;
    let base = floats_or_tensor(n, "base_values")?;
    let scores = by_id(n, "target")?.scores(b, n.input(0)?, targets, aggregate, &base)?;
    let scores = transform(n)?.apply(b, scores)?;
    b.cast(scores, DType::F32)
}

pub fn classifier(b: &mut Builder, n: &Node) -> Result<Classified> {
    let labels = labels(n, "classlabels_int64s")?;
    let base = floats_or_tensor(n, "base_values")?;
    by_id(n, "class")?.classify(b, n.input(0)?, &labels, &base, transform(n)?)
}

/// The older form, in which nodes have ids within their trees, and the first of each is its root.
/// The attributes of the votes start with `prefix`.
fn by_id(n: &Node, prefix: &str) -> Result<Ensemble> {
    let tree_ids: Vec<i64> = n.required("nodes_treeids")?;
    let fields = Fields { n, count: tree_ids.len() };
    let ids: Vec<i64> = fields.list("nodes_nodeids")?;
    let modes: Vec<&str> = fields.list("nodes_modes")?;
    let features: Vec<i64> = fields.list("nodes_featureids")?;
    let thresholds = fields.floats_or_tensor("nodes_values")?;
    let if_false: Vec<i64> = fields.list("nodes_falsenodeids")?;
    let if_true: Vec<i64> = fields.list("nodes_truenodeids")?;
    let missing_passes = fields.missing_passes()?;

    let mut positions = HashMap::with_capacity(fields.count);
    for (position, (&tree, &id)) in tree_ids.iter().zip(&ids).enumerate() {
        if positions.insert((tree, id), position).is_some() {
            return Err(n.error(format!("node {id} of tree {tree} is listed twice")));
        }
    }
    let mut ensemble = Ensemble { nodes: Vec::with_capacity(fields.count), trees: Vec::new() };
    let mut seen = HashSet::new();
    for (at, (&tree, &id)) in tree_ids.iter().zip(&ids).enumerate() {
        let fault = |cause: String| n.error(format!("node {id} of tree {tree} {cause}"));
        let role = match COMPARISONS.iter().find(|(name, _)| *name == modes[at]) {
            Some((_, comparison)) => Role::Split(Split {
                feature: usize::try_from(features[at])
                    .map_err(|_| fault(format!("tests feature {}", features[at])))?,
                test: comparison(thresholds[at]),
                missing_passes: missing_passes[at],
                children: [if_false[at], if_true[at]].map(|id| positions.get(&(tree, id)).copied()),
            }),
            None if modes[at] == "LEAF" => Role::Leaf(Vec::new()),
            None => return Err(fault(format!("has the unknown mode {:?}", modes[at]))),
        };
        ensemble.nodes.push(trees::Node { id, role });
        if seen.insert(tree) {
            ensemble.trees.push(Tree { id: tree, root: at });
        }
    }
    add_votes(n, prefix, &positions, &mut ensemble)?;
    Ok(ensemble)
}

/// `positions` has the position of each node, by its tree and its id.
fn add_votes(
    n: &Node,
    prefix: &str,
    positions: &HashMap<(i64, i64), usize>,
    ensemble: &mut Ensemble,
) -> Result<()> {
    let tree_ids: Vec<i64> = n.required(&format!("{prefix}_treeids"))?;
    let fields = Fields { n, count: tree_ids.len() };
    let ids: Vec<i64> = fields.list(&format!("{prefix}_nodeids"))?;
    let targets: Vec<usize> = fields.list(&format!("{prefix}_ids"))?;
    let weights = fields.floats_or_tensor(&format!("{prefix}_weights"))?;
    for (at, (tree, id)) in tree_ids.into_iter().zip(ids).enumerate() {
        let missing = || n.error(format!("node {id} of tree {tree} has a weight, but is missing"));
        let &position = positions.get(&(tree, id)).ok_or_else(missing)?;
        // Old exporters also give weights to splits, at which no walk ends.
        if let Role::Leaf(votes) = &mut ensemble.nodes[position].role {
            votes.push(Vote { target: targets[at], weight: weights[at] });
        }
    }
    Ok(())
}

/// The newer form, which has a list of splits and one of leaves. The leaves go after the splits.
fn by_position(n: &Node) -> Result<Ensemble> {
    let features: Vec<usize> = n.required("nodes_featureids")?;
    let splits = Fields { n, count: features.len() };
    let targets: Vec<usize> = n.required("leaf_targetids")?;
    let leaves = Fields { n, count: targets.len() };
    let weights = leaves.check("leaf_weights", numbers(&n.required("leaf_weights")?))?;
    let missing_passes = splits.missing_passes()?;
    let if_false = children(&splits, &leaves, "false")?;
    let if_true = children(&splits, &leaves, "true")?;

    let mut roles = Vec::with_capacity(splits.count + leaves.count);
    for (at, test) in tests(&splits)?.into_iter().enumerate() {
        let children = [if_false[at], if_true[at]];
        let split =
            Split { feature: features[at], test, missing_passes: missing_passes[at], children };
        roles.push((at, Role::Split(split)));
    }
    let votes = targets.into_iter().zip(weights).map(|(target, weight)| Vote { target, weight });
    roles.extend(votes.map(|vote| Role::Leaf(vec![vote])).enumerate());
    let nodes = roles.into_iter().map(|(at, role)| trees::Node { id: at as i64, role }).collect();

    let mut trees = Vec::new();
    for (id, root) in (0..).zip(n.required::<Vec<i64>>("tree_roots")?) {
        let missing = || n.error(format!("node {root} of tree {id} is its root, but is missing"));
        trees.push(Tree { id, root: splits.position(root).ok_or_else(missing)? });
    }
    Ok(Ensemble { nodes, trees })
}

/// The position among all nodes of each split's child on one side, if there is such a node.
fn children(splits: &Fields, leaves: &Fields, side: &str) -> Result<Vec<Option<usize>>> {
    let indices: Vec<i64> = splits.list(&format!("nodes_{side}nodeids"))?;
    let is_leaf: Vec<i64> = splits.list(&format!("nodes_{side}leafs"))?;
    let position = |(index, is_leaf)| match is_leaf {
        0 => splits.position(index),
        _ => Some(splits.count + leaves.position(index)?),
    };
    Ok(indices.into_iter().zip(is_leaf).map(position).collect())
}

fn tests(splits: &Fields) -> Result<Vec<Test>> {
    let n = splits.n;
    let modes: Tensor = n.required("nodes_modes")?;
    let modes = splits.check("nodes_modes", modes.scalars().map(Scalar::to_i128).collect())?;
    let thresholds = splits.check("nodes_splits", numbers(&n.required("nodes_splits")?))?;
    let members = n.get("membership_values")?.as_ref().map(numbers).unwrap_or_default();
    // A NaN ends each set.
    let mut sets = members.split_inclusive(|member| member.is_nan());
    let test = |(at, (mode, threshold))| {
        if mode == BRANCH_MEMBER {
            let set =
                sets.next().ok_or_else(|| n.error(format!("node {at} has no set of members")))?;
            return Ok(Test::Among(set.to_vec()));
        }
        let comparison = usize::try_from(mode).ok().and_then(|mode| COMPARISONS.get(mode));
        let unknown = || n.error(format!("node {at} has the unknown mode {mode}"));
        comparison.map(|(_, comparison)| comparison(threshold)).ok_or_else(unknown)
    };
    modes.into_iter().zip(thresholds).enumerate().map(test).collect()
}

/// Attributes that each have an element for each of `count` nodes or votes.
struct Fields<'n, 'a> {
    n: &'n Node<'a>,
    count: usize,
}

impl<'a> Fields<'_, 'a> {
    fn check<T>(&self, name: &str, list: Vec<T>) -> Result<Vec<T>> {
        let found = list.len();
        if found != self.count {
            let message = format!("attribute {name:?} has {found} elements, not {}", self.count);
            return Err(self.n.error(message));
        }
        Ok(list)
    }

    fn list<T>(&self, name: &str) -> Result<Vec<T>>
    where
        Vec<T>: Attribute<'a>,
    {
        self.check(name, self.n.required(name)?)
    }

    fn floats_or_tensor(&self, name: &str) -> Result<Vec<f64>> {
        self.check(name, floats_or_tensor(self.n, name)?)
    }

    fn missing_passes(&self) -> Result<Vec<bool>> {
        let name = "nodes_missing_value_tracks_true";
        let flags: Vec<i64> = self.n.get(name)?.unwrap_or_default();
        if flags.is_empty() {
            return Ok(vec![false; self.count]);
        }
        self.check(name, flags.into_iter().map(|flag| flag != 0).collect())
    }

    /// An index, if it is that of an element.
    fn position(&self, index: i64) -> Option<usize> {
        usize::try_from(index).ok().filter(|&index| index < self.count)
    }
}

/// A list of floats, which may be left out, or given as a tensor for more precision.
fn floats_or_tensor(n: &Node, name: &str) -> Result<Vec<f64>> {
    let list = floats(n, name)?;
    match n.get(&format!("{name}_as_tensor"))? {
        None => Ok(list),
        Some(tensor) if list.is_empty() => Ok(numbers(&tensor)),
        Some(_) => Err(n.error(format!("attribute {name:?} is also given as a tensor"))),
    }
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor.scalars().map(Scalar::to_f64).collect()
}

/// The choice at the position that an integer attribute gives.
fn numbered<T: Copy>(n: &Node, name: &str, default: usize, choices: &[T]) -> Result<T> {
    let position = n.get(name)?.unwrap_or(default);
    let unknown = || n.error(format!("attribute {name:?} must be below {}", choices.len()));
    choices.get(position).copied().ok_or_else(unknown)
}
