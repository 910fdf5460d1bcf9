//! Lays steps out as the operands of [`Op::Forest`].

use std::collections::BTreeSet;

use pdc_ir::{
    Builder, Condition, DType, Dim, Error, ErrorKind, Op, ReduceOp, Result, Tensor, Type, Value,
};

use super::steps::{Column, Step, Steps, Targets};
use crate::math::is_nan;

/// The most entries in a table. Those of leaves and of trees are padded, so they may be far larger
/// than the model.
const MAX_ENTRIES: usize = 1 << 28;

const MAX_TARGETS: usize = 1 << 20;

/// The votes of the leaves that each row of `x` reaches, combined, as `[rows, targets]`.
pub(super) fn walk(
    b: &mut Builder,
    x: Value,
    steps: &Steps,
    targets: usize,
    op: ReduceOp,
) -> Result<Value> {
    if targets > MAX_TARGETS {
        let message = format!("the trees have over {MAX_TARGETS} targets");
        return Err(Error::new(ErrorKind::Limit, message).at(b.origin()));
    }
    // A boosted tree feeds one target, so its leaves need not have room for the others.
    let has_wide_leaves = steps.trees.iter().any(|tree| tree.targets == Targets::Several);
    let (group_count, width) = if has_wide_leaves { (1, targets) } else { (targets, 1) };
    let mut groups = vec![Vec::new(); group_count];
    let (x, gathered) = read_columns(b, x, steps)?;
    let mut records = Records::new(steps, gathered.as_deref());
    for tree in &steps.trees {
        let group = match tree.targets {
            Targets::One(target) if !has_wide_leaves => target,
            _ => 0,
        };
        groups[group].push([records.add_tree(tree.first_step), tree.height as u32]);
    }

    let count = groups.iter().map(Vec::len).fold(0, usize::max);
    let mut trees = Vec::with_capacity(entries(b, group_count, count)?);
    let abstainer = [records.add_leaf(steps.leaves.len()), 0];
    for mut group in groups {
        group.resize(count, abstainer);
        trees.extend(group);
    }
    let nodes = entries(b, records.links.len().next_power_of_two(), 1)?;
    while records.links.len() < nodes {
        records.add_leaf(steps.leaves.len());
    }

    let dtype = b.dtype(x);
    let thresholds = b.constant(Tensor::vector(&records.thresholds).cast(dtype));
    let links = b.constant(Tensor::new(&[nodes, 2], records.links.as_flattened())?);
    let trees = b.constant(Tensor::new(&[group_count, count, 2], trees.as_flattened())?);
    let leaves = leaf_table(b, steps, width, op)?.cast(dtype);
    let leaves = b.constant(leaves);
    let combined = b.apply(Op::Forest(op), &[x, thresholds, links, trees, leaves])?;
    b.reshape(combined, &[b.shape(x)[0], targets.into()])
}

/// The size of a table, if it is within the limit.
fn entries(b: &Builder, rows: usize, columns: usize) -> Result<usize> {
    rows.checked_mul(columns).filter(|&count| count <= MAX_ENTRIES).ok_or_else(|| {
        let message = format!("the trees need a table of over {MAX_ENTRIES} entries");
        Error::new(ErrorKind::Limit, message).at(b.origin())
    })
}

/// A matrix whose width is a power of two, with all the columns that the steps read. If those had
/// to be gathered, it also returns them, in their order, which is ascending.
fn read_columns(b: &mut Builder, x: Value, steps: &Steps) -> Result<(Value, Option<Vec<Column>>)> {
    let read = steps.steps.iter().filter_map(|step| match *step {
        Step::Compare { column, .. } => Some(column),
        Step::Leaf(_) => None,
    });
    let used = BTreeSet::from_iter(read);
    let Some(&last) = used.last() else {
        let unread = Type::new(b.dtype(x), [b.shape(x)[0], Dim::ONE]);
        return Ok((b.full(&unread, 0)?, None));
    };
    let features = b.shape(x)[1];
    let message = format!("a tree tests feature {}, but the input is {}", last.feature, b.ty(x));
    b.require(Condition::at_most(last.feature, features - 1), message)?;
    let lowers_any = used.iter().any(|column| column.lowers_missing);
    if !lowers_any && features.as_size().is_some_and(usize::is_power_of_two) {
        return Ok((x, None));
    }

    let used = Vec::from_iter(used);
    let mut padded = used.clone();
    padded.resize(used.len().next_power_of_two(), last);
    let indices = Vec::from_iter(padded.iter().map(|column| column.feature as i64));
    let indices = b.constant(Tensor::vector(&indices));
    let mut matrix = b.gather(x, 1, indices)?;
    if lowers_any {
        let missing = |it: &Column| if it.lowers_missing { f64::NEG_INFINITY } else { f64::NAN };
        let missing = Tensor::vector(&Vec::from_iter(padded.iter().map(missing)));
        let missing = b.constant(missing.cast(b.dtype(x)));
        matrix = is_nan(matrix).select(missing, matrix).build(b)?;
    }
    Ok((matrix, Some(used)))
}

/// A row for each leaf, and a last one with no votes.
fn leaf_table(b: &Builder, steps: &Steps, width: usize, op: ReduceOp) -> Result<Tensor> {
    let rows = steps.leaves.len() + 1;
    let mut table = vec![op.identity(DType::F64).to_f64(); entries(b, rows, width)?];
    for (row, votes) in table.chunks_mut(width).zip(&steps.leaves) {
        for vote in *votes {
            let entry = &mut row[if width == 1 { 0 } else { vote.target }];
            *entry = match op {
                ReduceOp::Min => entry.min(vote.weight),
                ReduceOp::Max => entry.max(vote.weight),
                _ => *entry + vote.weight,
            };
        }
    }
    Tensor::new(&[rows, width], &table)
}

/// The op's nodes. A step has a record for each step that leads to it, since siblings are adjacent,
/// but all its records share one pair of children.
struct Records<'a> {
    steps: &'a [Step],
    /// The columns that were gathered, if they are not simply the features.
    gathered: Option<&'a [Column]>,
    /// For each step, its first child's record, once it has one.
    first_children: Vec<Option<u32>>,
    thresholds: Vec<f64>,
    links: Vec<[u32; 2]>,
}

impl<'a> Records<'a> {
    fn new(steps: &'a Steps, gathered: Option<&'a [Column]>) -> Records<'a> {
        let first_children = vec![None; steps.steps.len()];
        let (thresholds, links) = Default::default();
        Records { steps: &steps.steps, gathered, first_children, thresholds, links }
    }

    /// Adds a tree breadth first, and returns its root's record.
    fn add_tree(&mut self, first_step: usize) -> u32 {
        let root = self.links.len();
        // The step of each record from the root on, including those that are still to be written.
        let mut queue = vec![first_step];
        while let Some(&step) = queue.get(self.links.len() - root) {
            match self.steps[step] {
                Step::Leaf(row) => {
                    self.add_leaf(row);
                }
                Step::Compare { column, threshold, next } => {
                    let first_child = *self.first_children[step].get_or_insert_with(|| {
                        let record = root + queue.len();
                        queue.extend(next);
                        record as u32
                    });
                    self.thresholds.push(threshold);
                    self.links.push([self.position(column) as u32, first_child]);
                }
            }
        }
        root as u32
    }

    /// Adds a leaf that has this row of the table of leaves, and returns its record.
    fn add_leaf(&mut self, row: usize) -> u32 {
        let record = self.links.len() as u32;
        self.thresholds.push(f64::NAN);
        self.links.push([row as u32, record]);
        record
    }

    fn position(&self, column: Column) -> usize {
        self.gathered.map_or(column.feature, |all| all.partition_point(|&other| other < column))
    }
}
