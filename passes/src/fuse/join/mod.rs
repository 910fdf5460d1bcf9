//! Joins whole kernels, on a CPU, where that saves a pass over memory or a launch.
//!
//! Fusion ends a kernel at each value that must be stored. This pass lets a kernel go on from
//! there, and so gives it several [outputs](super::outputs). It runs in three rounds:
//!
//! 1. [`neighbours`] moves a kernel into the next one, which reads it. If other kernels read it too,
//!    it is still stored. If its reader is a product, that may [stage](staging) it,
//!    or form a [chain](chains) with it.
//! 2. [`totals`] moves the minimum and maximum of a tensor into the kernel that writes the tensor,
//!    and with them the few numbers that are computed from those.
//! 3. [`placing`] moves convolutions and pools into the concat or the pad that reads them.
//!
//! Each round only chooses [`Group`]s of kernels, and this file builds them.

pub(crate) mod chains;
mod neighbours;
pub(crate) mod placing;
mod staging;
mod totals;

use std::collections::{HashMap, HashSet};

use pdc_ir::{Builder, Graph, Node, Op, Region, Result, Rewriter, Value};

use super::order_kernels::copy_with_aliases;
use super::prominence;
use crate::Processor;
use crate::rebuild::buffer;

/// Told of each new kernel, and of the old one that gave its first output.
pub(super) type Observer<'a> = &'a mut dyn FnMut(&Region, &Region);

/// The last `states` outputs of the graph are the next values of states.
pub(crate) fn run(graph: &Graph, states: usize, processor: Processor) -> Result<Graph> {
    observed(graph, states, processor, &mut |_, _| {})
}

pub(super) fn observed(
    graph: &Graph,
    states: usize,
    processor: Processor,
    observer: Observer,
) -> Result<Graph> {
    // A GPU's schedules have one output.
    if processor.is_gpu() {
        return Ok(graph.clone());
    }
    let mut rewriter = Rewriter::new(graph);
    for node in graph.nodes() {
        let mut node = node.clone();
        let carried = if matches!(node.op, Op::While(_)) { node.results.len() } else { 0 };
        if body_of(&node).is_none() {
            for region in node.op.regions_mut() {
                *region = observed(region, carried, processor, observer)?.into();
            }
        }
        rewriter.copy(&node)?;
    }
    let mut graph = rewriter.finish();
    for round in [neighbours::groups, totals::groups, placing::groups] {
        let kernels = Kernels::of(&graph, states, processor);
        graph = kernels.rebuild(round(&kernels)?, observer)?;
    }
    Ok(graph)
}

/// Kernels that become one.
#[derive(Clone)]
struct Group {
    /// The positions of their nodes, in order.
    members: Vec<usize>,
    /// Those of their results that are still stored.
    results: Vec<Value>,
    /// The member in whose place the group runs. Its first result is the group's.
    host: usize,
}

/// The region of a group.
struct Merged {
    body: Graph,
    /// What its parameters stand for.
    operands: Vec<Value>,
}

/// A graph of kernels, with what all rounds need to know of it.
struct Kernels<'a> {
    graph: &'a Graph,
    processor: Processor,
    /// For each buffer, the nodes that read it. An output is read by one past the last node.
    readers: Vec<Vec<usize>>,
    /// The buffers that are the next values of states or of a loop's variables.
    updates: HashSet<Value>,
}

fn body_of(node: &Node) -> Option<&Region> {
    match &node.op {
        Op::Fused(body) => Some(body),
        _ => None,
    }
}

impl Group {
    fn of_one(position: usize, node: &Node) -> Group {
        Group { members: vec![position], results: node.results.clone(), host: position }
    }
}

impl<'a> Kernels<'a> {
    fn of(graph: &'a Graph, states: usize, processor: Processor) -> Kernels<'a> {
        let mut readers = vec![Vec::new(); graph.value_count()];
        let reading = graph.nodes().iter().map(|node| match node.op {
            Op::Reshape(_) => &[],
            _ => &node.operands[..],
        });
        for (position, operands) in reading.chain([graph.outputs()]).enumerate() {
            operands.iter().for_each(|&x| readers[buffer(graph, x).index()].push(position));
        }
        let updates = graph.outputs().iter().rev().take(states);
        let updates = updates.map(|&next| buffer(graph, next)).collect();
        Kernels { graph, processor, readers, updates }
    }

    /// Whether a kernel is meant to overwrite a state. Only a kernel's first output can, and only
    /// if all its reads are in step, so such a kernel is left as it is.
    fn is_update(&self, node: &Node) -> bool {
        node.results.iter().any(|result| self.updates.contains(result))
    }

    fn is_read_outside(&self, result: Value, members: &[usize]) -> bool {
        self.readers[result.index()].iter().any(|reader| !members.contains(reader))
    }

    /// Puts the regions of some kernels one after another, and yields `results`.
    fn merge(&self, members: &[usize], results: &[Value]) -> Result<Merged> {
        let graph = self.graph;
        let mut builder = Builder::trusting();
        let mut inside: HashMap<Value, Value> = HashMap::new();
        let mut computed = HashSet::new();
        let mut operands = Vec::new();
        for node in members.iter().map(|&member| &graph.nodes()[member]) {
            builder.set_origin(node.origin.clone());
            let mut arguments = Vec::new();
            for &operand in &node.operands {
                let source = buffer(graph, operand);
                arguments.push(match inside.get(&operand) {
                    Some(&value) => value,
                    None if computed.contains(&source) => {
                        let reshape = Op::Reshape(graph.shape(operand).to_vec());
                        builder.apply(reshape, &[inside[&source]])?
                    }
                    None => {
                        operands.push(operand);
                        builder.parameter(graph.ty(operand).clone())
                    }
                });
                inside.insert(operand, arguments[arguments.len() - 1]);
            }
            let body = body_of(node).expect("a member is a kernel");
            let mut inliner = Rewriter::with_inputs(body, builder, &arguments);
            body.nodes().iter().try_for_each(|inner| inliner.copy(inner))?;
            inside.extend(node.results.iter().copied().zip(inliner.values(body.outputs())));
            computed.extend(node.results.iter().copied());
            builder = inliner.builder;
        }
        let outputs = Vec::from_iter(results.iter().map(|result| inside[result]));
        Ok(Merged { body: builder.finish_graph(&outputs), operands })
    }

    /// The graph with one kernel for each group.
    fn rebuild(&self, mut groups: Vec<Group>, observer: Observer) -> Result<Graph> {
        let graph = self.graph;
        groups.retain(|group| group.members.len() > 1);
        let mut group_of = HashMap::new();
        for group in &groups {
            group_of.extend(group.members.iter().map(|&member| (member, group)));
        }

        let mut rewriter = Rewriter::new(graph);
        for (position, node) in graph.nodes().iter().enumerate() {
            match group_of.get(&position) {
                Some(group) if group.host == position => {
                    self.add(&mut rewriter, group, observer)?
                }
                Some(_) => {}
                // What it reshapes has moved down or is gone. A reader will bring it along.
                None if matches!(node.op, Op::Reshape(_))
                    && rewriter.get(node.operands[0]).is_none() => {}
                None => copy_with_aliases(&mut rewriter, &node.operands, Some(node))?,
            }
        }
        copy_with_aliases(&mut rewriter, graph.outputs(), None)?;
        Ok(rewriter.finish())
    }

    fn add(&self, rewriter: &mut Rewriter, group: &Group, observer: Observer) -> Result<()> {
        let host = &self.graph.nodes()[group.host];
        let Merged { body, operands } = self.merge(&group.members, &group.results)?;
        copy_with_aliases(rewriter, &operands, None)?;
        let members = group.members.iter().filter(|&&member| member <= group.host);
        let members = members.map(|&member| &self.graph.nodes()[member]);
        let named = members.filter_map(|node| {
            let most = body_of(node)?.nodes().iter().map(|inner| prominence(&inner.op)).max();
            Some((most, &node.origin))
        });
        let origin = named.max_by_key(|&(most, _)| most).map_or(&host.origin, |(_, origin)| origin);
        rewriter.builder.set_origin(origin.clone());

        let body = Region::from(body);
        observer(&body, body_of(host).expect("a member is a kernel"));
        let operands = rewriter.values(&operands);
        let results = rewriter.builder.push(Op::Fused(body), &operands)?;
        rewriter.replace(&group.results, &results);
        Ok(())
    }
}
