//! Which names a graph reads, and the order in which its nodes can run.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use pdc_ir::{Origin, Result};

use super::invalid;
use super::proto::{GraphProto, NodeProto};

impl NodeProto {
    /// A node with no name is known by its first output.
    pub fn origin(&self) -> Origin {
        let mut names = [&self.name].into_iter().chain(&self.output);
        Origin::new(&self.op_type, names.find(|name| !name.is_empty()).unwrap_or(&self.name))
    }

    /// The graphs among its attributes.
    pub fn subgraphs(&self) -> impl Iterator<Item = &GraphProto> {
        self.attribute.iter().filter_map(|attribute| attribute.g.as_deref())
    }

    /// The names that it reads, as inputs or from inside its subgraphs.
    fn reads(&self) -> impl Iterator<Item = &str> {
        let inputs = self.input.iter().map(String::as_str).filter(|name| !name.is_empty());
        inputs.chain(self.subgraphs().flat_map(GraphProto::captures))
    }
}

impl GraphProto {
    /// The names that it reads and does not define, each once.
    pub fn captures(&self) -> Vec<&str> {
        let inputs = self.input.iter().map(|input| &input.name);
        let dense = self.initializer.iter().map(|tensor| &tensor.name);
        let sparse = self.sparse_initializer.iter().map(|tensor| &tensor.values.name);
        let results = self.node.iter().flat_map(|node| &node.output);
        let mut seen: HashSet<&str> =
            inputs.chain(dense).chain(sparse).chain(results).map(String::as_str).collect();
        let outputs = self.output.iter().map(|output| output.name.as_str());
        let reads = self.node.iter().flat_map(NodeProto::reads).chain(outputs);
        reads.filter(|name| seen.insert(name)).collect()
    }
}

/// The nodes that `outputs` depend on, each after those that it reads, and otherwise in the
/// file's order.
pub fn schedule<'a>(nodes: &'a [NodeProto], outputs: &[&str]) -> Result<Vec<&'a NodeProto>> {
    let producers = producers(nodes)?;
    let mut readers = vec![Vec::new(); nodes.len()];
    // For each node that is needed, those that it reads.
    let mut sources: Vec<Option<Vec<usize>>> = vec![None; nodes.len()];
    let mut pending: Vec<usize> =
        outputs.iter().filter_map(|name| producers.get(name).copied()).collect();
    while let Some(node) = pending.pop() {
        if sources[node].is_none() {
            let read: Vec<usize> =
                nodes[node].reads().filter_map(|name| producers.get(name).copied()).collect();
            read.iter().for_each(|&source| readers[source].push(node));
            pending.extend(&read);
            sources[node] = Some(read);
        }
    }

    let mut waiting: Vec<usize> =
        sources.iter().map(|read| read.as_ref().map_or(0, Vec::len)).collect();
    let is_ready = |&node: &usize| sources[node].is_some() && waiting[node] == 0;
    let mut ready: BinaryHeap<_> = (0..nodes.len()).filter(is_ready).map(Reverse).collect();
    let mut order = Vec::new();
    while let Some(Reverse(node)) = ready.pop() {
        order.push(&nodes[node]);
        for &reader in &readers[node] {
            waiting[reader] -= 1;
            if waiting[reader] == 0 {
                ready.push(Reverse(reader));
            }
        }
    }

    let is_stuck = |node: &usize| waiting[*node] > 0;
    let Some(mut stuck) = (0..nodes.len()).find(is_stuck) else { return Ok(order) };
    // A stuck node reads another, so walking back comes round to one on the cycle itself.
    let mut visited = HashSet::new();
    while visited.insert(stuck) {
        stuck = sources[stuck].iter().flatten().copied().find(is_stuck).unwrap_or(stuck);
    }
    Err(invalid("the graph has a cycle: a node depends on its own result")
        .at(&nodes[stuck].origin()))
}

fn producers(nodes: &[NodeProto]) -> Result<HashMap<&str, usize>> {
    let mut producers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            if producers.insert(name.as_str(), index).is_some() {
                return Err(invalid(format!("{name:?} is defined twice")).at(&node.origin()));
            }
        }
    }
    Ok(producers)
}
