//! What each pass changed, by source node.
//!
//! A pass rebuilds the whole graph, so a diff of its text would show every line renumbered. This
//! compares the ops that stand for each source node instead, which also takes linear time.

use std::collections::{BTreeMap, HashMap};

use pdc_ir::{Graph, Op, Program};
use pdc_passes::Pass;
use serde::Serialize;

use crate::wording::{Origins, Table, summary};

/// An op, as the positions of its source node and of its summary.
type Entry = (usize, usize);

#[derive(Default, Serialize)]
pub(crate) struct PassHistory {
    lines: Table<String>,
    passes: Vec<PassRun>,
    #[serde(skip)]
    latest: Vec<Entry>,
}

#[derive(Serialize)]
struct PassRun {
    name: &'static str,
    summary: &'static str,
    /// How many ops there were.
    before: usize,
    after: usize,
    /// Whether it left the same ops in another order.
    reorders: bool,
    changes: Vec<Change>,
}

#[derive(Serialize)]
struct Change {
    origin: usize,
    removed: Vec<usize>,
    added: Vec<usize>,
}

impl PassHistory {
    pub fn starting_from(program: &Program, origins: &mut Origins) -> PassHistory {
        let mut history = PassHistory::default();
        history.latest = history.entries(program.graph(), origins);
        history
    }

    pub fn record(&mut self, name: &'static str, result: &Program, origins: &mut Origins) {
        let before = std::mem::take(&mut self.latest);
        let after = self.entries(result.graph(), origins);
        let mut changes = BTreeMap::new();
        let blank = |origin| Change { origin, removed: Vec::new(), added: Vec::new() };
        for (origin, line) in surplus(&before, &after) {
            changes.entry(origin).or_insert_with(|| blank(origin)).removed.push(line);
        }
        for (origin, line) in surplus(&after, &before) {
            changes.entry(origin).or_insert_with(|| blank(origin)).added.push(line);
        }
        self.passes.push(PassRun {
            name,
            summary: Pass::named(name).map_or("", |pass| pass.summary),
            before: before.len(),
            after: after.len(),
            reorders: changes.is_empty() && before != after,
            changes: changes.into_values().collect(),
        });
        self.latest = after;
    }

    /// The ops of a graph and of its control flow. A kernel counts as one.
    fn entries(&mut self, graph: &Graph, origins: &mut Origins) -> Vec<Entry> {
        let mut entries = Vec::new();
        for node in graph.nodes() {
            let line = self.lines.position(&summary(graph, node));
            entries.push((origins.position(&node.origin), line));
            if !matches!(node.op, Op::Fused(_)) {
                for region in node.op.regions() {
                    entries.extend(self.entries(region, origins));
                }
            }
        }
        entries
    }
}

/// Those of `these` that are left when each of `others` has cancelled one.
fn surplus(these: &[Entry], others: &[Entry]) -> Vec<Entry> {
    let mut credit = HashMap::<Entry, isize>::new();
    others.iter().for_each(|&entry| *credit.entry(entry).or_default() += 1);
    let is_left = |entry: &Entry| {
        let credit = credit.entry(*entry).or_default();
        *credit -= 1;
        *credit < 0
    };
    these.iter().copied().filter(is_left).collect()
}
