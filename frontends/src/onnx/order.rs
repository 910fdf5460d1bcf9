//! Which names a graph reads, and the order in which its nodes can run.

use std::collections::{HashMap, HashSet};

use pdc_ir::{Origin, Result};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, DfsPostOrder, VisitMap, Visitable, Walker};

use super::invalid;
use super::proto::{GraphProto, NodeProto};

impl NodeProto {
    /// A node with no name is known by its first output.
    pub fn origin(&self) -> Origin {
        let mut names = [&self.name].into_iter().chain(&self.output);
        let name = names.find(|name| !name.is_empty()).unwrap_or(&self.name);
        self.modules().into_iter().fold(Origin::new(&self.op_type, name), Origin::within)
    }

    /// PyTorch's exporter lists the modules that hold a node, and then the node itself:
    /// `: Net/layer1: Sequential/layer1.0: Block/relu_2: aten.relu` gives `layer1/0`.
    fn modules(&self) -> Option<String> {
        let entry = self.metadata_props.iter().find(|entry| entry.key == "namespace")?;
        let (modules, _node) = str::from_utf8(&entry.value).ok()?.rsplit_once('/')?;
        let mut outer = "";
        let names = modules.split('/').filter_map(|module| {
            let name = module.split(": ").next().filter(|name| !name.is_empty())?;
            let inner = name.strip_prefix(std::mem::replace(&mut outer, name));
            Some(inner.and_then(|inner| inner.strip_prefix('.')).unwrap_or(name))
        });
        Some(names.collect::<Vec<_>>().join("/"))
    }

    /// The graphs among its attributes.
    pub fn subgraphs(&self) -> impl Iterator<Item = &GraphProto> {
        self.attribute.iter().filter_map(|attribute| attribute.g.as_deref())
    }

    /// The names that it reads, as inputs or from inside its subgraphs.
    pub fn reads(&self) -> impl Iterator<Item = &str> {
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
    let producer = |name: &str| producers.get(name).copied().map(NodeIndex::new);
    // An edge leads from a node to one that it reads.
    let mut reads = DiGraph::<&NodeProto, ()>::new();
    let indices: Vec<_> = nodes.iter().map(|node| reads.add_node(node)).collect();
    for (node, &reader) in nodes.iter().zip(&indices) {
        for source in node.reads().filter_map(producer) {
            reads.add_edge(reader, source, ());
        }
    }

    let last = outputs.iter().copied().filter_map(producer).collect();
    let mut needed: Vec<_> = Dfs::from_parts(last, reads.visit_map()).iter(&reads).collect();
    needed.sort_unstable();

    let mut walk = DfsPostOrder::empty(&reads);
    let mut order = Vec::new();
    for start in needed {
        walk.move_to(start);
        while let Some(node) = walk.next(&reads) {
            // A source that is not finished yet is one that led here.
            let is_open = |source: &NodeIndex| *source == node || !walk.finished.is_visited(source);
            if let Some(source) = reads.neighbors(node).find(is_open) {
                let cycle = invalid("the graph has a cycle: a node depends on its own result");
                return Err(cycle.at(&reads[source].origin()));
            }
            order.push(reads[node]);
        }
    }
    Ok(order)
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
