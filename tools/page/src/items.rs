//! A program as a flat list of the things that a drawing has boxes for.

use pdc_ir::{Graph, Node, Op, OpClass, Origin, Program, Value};
use serde::Serialize;

use crate::family::{Family, family};
use crate::kernels::Kernels;
use crate::wording::{Origins, statement};

/// Deeper scopes are not told apart.
const MAX_SCOPE_DEPTH: usize = 16;

/// What one item stands for.
#[derive(Clone, Copy)]
pub(crate) enum Unit<'a> {
    /// The consecutive ops that came from one source node.
    SourceNode,
    Op,
    /// An op of the final program, but for a reshape, which costs nothing there.
    Kernel(&'a Kernels),
}

/// One scope on the path from the whole graph to an item.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct PathSegment {
    pub name: String,
    /// Whether it enters a loop or a branch.
    pub is_region: bool,
}

#[derive(Serialize)]
pub(crate) struct Item {
    origin: usize,
    title: String,
    family: Family,
    /// The type of its last result.
    ty: String,
    ops: Vec<String>,
    kernel: Option<usize>,
    /// The earlier items that give its operands.
    pub reads: Vec<usize>,
    /// Constants, checks and arithmetic on shapes would bury the rest. A search still finds them.
    pub drawn: bool,
    #[serde(skip)]
    pub label: String,
    #[serde(skip)]
    pub path: Vec<PathSegment>,
}

pub(crate) fn collect(program: &Program, unit: Unit, origins: &mut Origins) -> Vec<Item> {
    let mut collector = Collector { unit, origins, items: Vec::new() };
    let graph = program.graph();
    let states = |role| program.states().iter().map(move |state| (role, &state.name));

    let names = program.inputs().iter().map(|input| ("input", &input.name)).chain(states("state"));
    let inputs: Vec<_> = (names.zip(graph.inputs()))
        .map(|((role, name), &value)| collector.terminal(role, name, graph, value))
        .collect();
    let sources = collector.graph(graph, &inputs, &[], "");
    let names = program.outputs().iter().map(|name| ("output", name)).chain(states("update"));
    for (((role, name), &value), source) in names.zip(graph.outputs()).zip(sources) {
        let item = collector.terminal(role, name, graph, value);
        collector.items[item].reads.push(source);
    }
    for (position, item) in collector.items.iter_mut().enumerate() {
        item.reads.retain(|&read| read != position);
        item.reads.sort_unstable();
        item.reads.dedup();
    }
    collector.items
}

struct Collector<'a> {
    unit: Unit<'a>,
    origins: &'a mut Origins,
    items: Vec<Item>,
}

impl Collector<'_> {
    /// Adds a graph that is at `path`, inside a node of the scope `outer`, given the items behind
    /// its inputs. Returns those behind its outputs.
    fn graph(
        &mut self,
        graph: &Graph,
        inputs: &[usize],
        path: &[PathSegment],
        outer: &str,
    ) -> Vec<usize> {
        let mut sources = vec![0; graph.value_count()];
        graph.inputs().iter().zip(inputs).for_each(|(input, &item)| sources[input.index()] = item);
        let mut open: Option<(&Origin, usize)> = None;
        for (node, is_needed) in graph.nodes().iter().zip(needed(graph)) {
            let mut reads: Vec<_> = node.operands.iter().map(|it| sources[it.index()]).collect();
            if matches!((self.unit, &node.op), (Unit::Kernel(_), Op::Reshape(_))) {
                sources[node.results[0].index()] = reads[0];
                continue;
            }
            let path = [path, &path_segments(node.origin.scope(), outer)].concat();
            if matches!(node.op, Op::If { .. } | Op::While(_)) {
                reads = self.regions(node, &reads, &path);
            }
            let merges = matches!(self.unit, Unit::SourceNode)
                && node.origin.is_known()
                && node.op.class() != OpClass::Nested;
            let position = match open {
                Some((origin, item)) if merges && *origin == node.origin => item,
                _ => self.add(
                    &node.origin,
                    if merges { node.origin.kind() } else { node.op.name() },
                    path,
                ),
            };
            open = merges.then_some((&node.origin, position));
            node.results.iter().for_each(|result| sources[result.index()] = position);

            let item = &mut self.items[position];
            item.reads.extend(reads);
            item.ops.push(statement(graph, node));
            if let Some(&result) = node.results.first().filter(|_| is_needed || !item.drawn) {
                item.ty = graph.ty(result).to_string();
            }
            if is_needed && !matches!(node.op, Op::Constant(_) | Op::Require(_)) {
                (item.drawn, item.family) = (true, item.family.max(family(&node.op)));
            }
            if let (Unit::Kernel(kernels), Op::Fused(body)) = (self.unit, &node.op) {
                item.kernel = Some(kernels.position(body));
            }
        }
        graph.outputs().iter().map(|output| sources[output.index()]).collect()
    }

    /// Adds the regions of a loop or a branch, and returns what the node itself then reads: its
    /// condition, and what they yield.
    fn regions(&mut self, node: &Node, operands: &[usize], path: &[PathSegment]) -> Vec<usize> {
        let titles: &[_] = if let Op::If { .. } = node.op { &["then", "else"] } else { &["body"] };
        let mut reads = vec![operands[0]];
        for (region, title) in node.op.regions().into_iter().zip(titles) {
            let name = format!("{} {title}", last_part(node.origin.name()));
            let path = [path, &[PathSegment { name, is_region: true }]].concat();
            reads.extend(self.graph(region, &operands[1..], &path, node.origin.scope()));
        }
        reads
    }

    fn terminal(&mut self, role: &str, name: &str, graph: &Graph, value: Value) -> usize {
        let path = vec![PathSegment { name: format!("{role}s"), is_region: false }];
        let position = self.add(&Origin::new(role, name), role, path);
        let item = &mut self.items[position];
        (item.drawn, item.family, item.ty) = (true, Family::Signature, graph.ty(value).to_string());
        position
    }

    fn add(&mut self, origin: &Origin, title: &str, path: Vec<PathSegment>) -> usize {
        self.items.push(Item {
            origin: self.origins.position(origin),
            title: title.into(),
            family: Family::Movement,
            ty: String::new(),
            ops: Vec::new(),
            kernel: None,
            reads: Vec::new(),
            drawn: false,
            label: last_part(origin.name()).into(),
            path,
        });
        self.items.len() - 1
    }
}

impl Item {
    pub fn is_terminal(&self) -> bool {
        self.family == Family::Signature
    }
}

/// For each node, whether an output or an effect depends on it.
fn needed(graph: &Graph) -> Vec<bool> {
    let mut is_read = vec![false; graph.value_count()];
    graph.outputs().iter().for_each(|output| is_read[output.index()] = true);
    let mut needed = vec![false; graph.nodes().len()];
    for (node, needed) in graph.nodes().iter().zip(&mut needed).rev() {
        *needed = node.op.class() == OpClass::Effect
            || node.results.iter().any(|result| is_read[result.index()]);
        node.operands.iter().for_each(|operand| is_read[operand.index()] |= *needed);
    }
    needed
}

/// The parts of a scope, after those that it shares with `outer`.
fn path_segments(scope: &str, outer: &str) -> Vec<PathSegment> {
    let shared = parts(scope).zip(parts(outer)).take_while(|(a, b)| a == b).count();
    let own = parts(scope).skip(shared).take(MAX_SCOPE_DEPTH);
    own.map(|name| PathSegment { name: name.into(), is_region: false }).collect()
}

fn parts(scope: &str) -> impl DoubleEndedIterator<Item = &str> {
    scope.split('/').filter(|part| !part.is_empty())
}

fn last_part(name: &str) -> &str {
    parts(name).next_back().unwrap_or_default()
}
