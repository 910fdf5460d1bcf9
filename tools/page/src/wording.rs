//! Nodes as lines of text, and tables that hold each repeated thing once.

use std::collections::HashMap;
use std::hash::Hash;

use pdc_ir::{Graph, Node, Op, OpClass, Origin, Value, text};
use serde::{Serialize, Serializer};

/// Things that the page refers to by their positions.
pub(crate) struct Table<T> {
    entries: Vec<T>,
    positions: HashMap<T, usize>,
}

pub(crate) type Origins = Table<Origin>;

impl<T> Default for Table<T> {
    fn default() -> Table<T> {
        Table { entries: Vec::new(), positions: HashMap::new() }
    }
}

impl<T: Clone + Eq + Hash> Table<T> {
    pub fn position(&mut self, entry: &T) -> usize {
        self.positions.get(entry).copied().unwrap_or_else(|| {
            self.positions.insert(entry.clone(), self.entries.len());
            self.entries.push(entry.clone());
            self.entries.len() - 1
        })
    }
}

impl Serialize for Table<String> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(&self.entries)
    }
}

impl Serialize for Origins {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.entries.iter().map(|it| [it.kind(), it.name(), it.scope()]))
    }
}

/// Such as `%4 = reduce %3, sum, axes=[1] : f32[n, 1]`.
pub(crate) fn statement(graph: &Graph, node: &Node) -> String {
    let results = part("", &names(&node.results), " = ");
    results + &application(graph, node, names(&node.operands))
}

/// A statement without the numbers of values, which every pass changes.
pub(crate) fn summary(graph: &Graph, node: &Node) -> String {
    application(graph, node, Vec::new())
}

/// The statements of a region, from its parameters on.
pub(crate) fn listing(body: &Graph) -> Vec<String> {
    let parameter = |&input: &Value| format!("%{} = parameter : {}", input.index(), body.ty(input));
    let nodes = body.nodes().iter().map(|node| statement(body, node));
    let outputs = (body.outputs().len() > 1).then(|| part("yield ", &names(body.outputs()), ""));
    body.inputs().iter().map(parameter).chain(nodes).chain(outputs).collect()
}

/// Whether an op does more than make up elements or find them.
pub(crate) fn computes(op: &Op) -> bool {
    !matches!(op.class(), OpClass::Source | OpClass::View)
}

fn application(graph: &Graph, node: &Node, mut arguments: Vec<String>) -> String {
    arguments.extend(text::attributes(&node.op));
    let mut inside = Vec::new();
    if let Op::Fused(body) = &node.op {
        let ops = body.nodes().iter().map(|inner| &inner.op).filter(|op| computes(op));
        inside.extend(ops.map(|op| op.name().to_owned()));
    }
    let types = types(graph, &node.results);
    let parts = [part(" ", &arguments, ""), part(" {", &inside, "}"), part(" : ", &types, "")];
    node.op.name().to_owned() + &parts.concat()
}

pub(crate) fn types(graph: &Graph, values: &[Value]) -> Vec<String> {
    graph.types(values).iter().map(ToString::to_string).collect()
}

fn names(values: &[Value]) -> Vec<String> {
    values.iter().map(|value| format!("%{}", value.index())).collect()
}

fn part(before: &str, items: &[String], after: &str) -> String {
    if items.is_empty() { String::new() } else { format!("{before}{}{after}", items.join(", ")) }
}
