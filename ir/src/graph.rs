//! Nodes and values.

use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};
use std::sync::Arc;

use crate::{Dim, Op, Origin, Symbol, Tensor, Type};

/// A handle on a tensor in one graph. It is defined once, by an input or a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(u32);

impl Value {
    /// Its position in side tables, below [`Graph::value_count`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One application of an op.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// What it reads, all defined earlier.
    pub operands: Vec<Value>,
    /// What it defines. Only effects and control flow have other than one.
    pub results: Vec<Value>,
    /// Where it came from.
    pub origin: Origin,
}

/// Nodes that were added late, but belong right after an earlier one. They may read only what is
/// defined there.
#[derive(Clone, Debug)]
pub struct Amendment {
    /// The index of the earlier node, which no other amendment names.
    pub after: usize,
    /// The indices of the nodes that move.
    pub nodes: Range<usize>,
    /// Whether the last of them replaces the earlier node. It then gives up its first results and
    /// defines that node's, which have the same types.
    pub supersedes: bool,
}

#[derive(Clone, Debug)]
struct ValueData {
    ty: Type,
    /// The index of the node that defines it, or `None` for an input.
    producer: Option<u32>,
}

/// Nodes in the order in which they run. Only a [`Builder`](crate::Builder) makes one, so every
/// value has the type that its op gives it.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub(crate) inputs: Vec<Value>,
    pub(crate) outputs: Vec<Value>,
    nodes: Vec<Node>,
    values: Vec<ValueData>,
}

impl Graph {
    /// The values that it takes.
    pub fn inputs(&self) -> &[Value] {
        &self.inputs
    }

    /// The values that it gives, which may repeat or be inputs.
    pub fn outputs(&self) -> &[Value] {
        &self.outputs
    }

    /// Its nodes, in order.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// How many values it has.
    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    /// The type of a value.
    pub fn ty(&self, value: Value) -> &Type {
        &self.values[value.index()].ty
    }

    /// The types of some values.
    pub fn types(&self, values: &[Value]) -> Vec<&Type> {
        values.iter().map(|&value| self.ty(value)).collect()
    }

    /// The shape of a value.
    pub fn shape(&self, value: Value) -> &[Dim] {
        &self.ty(value).shape
    }

    /// The node that defines a value, unless it is an input.
    pub fn producer(&self, value: Value) -> Option<&Node> {
        self.values[value.index()].producer.map(|index| &self.nodes[index as usize])
    }

    /// The tensor, if a `Constant` node defines the value.
    pub fn constant(&self, value: Value) -> Option<&Tensor> {
        match &self.producer(value)?.op {
            Op::Constant(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// A value and those that it is a reshape of, ending with the one that has the buffer.
    pub fn aliases(&self, value: Value) -> Vec<Value> {
        let reshaped = |&value: &Value| {
            let node = self.producer(value).filter(|node| matches!(node.op, Op::Reshape(_)));
            node.map(|node| node.operands[0])
        };
        std::iter::successors(Some(value), reshaped).collect()
    }

    /// For each value, whether `last` is computed from it, or is that value.
    pub fn ancestors(&self, last: Value) -> Vec<bool> {
        let mut is_ancestor = vec![false; self.value_count()];
        is_ancestor[last.index()] = true;
        for node in self.nodes().iter().rev() {
            if node.results.iter().any(|result| is_ancestor[result.index()]) {
                node.operands.iter().for_each(|operand| is_ancestor[operand.index()] = true);
            }
        }
        is_ancestor
    }

    /// For each value, how often it is an operand or an output.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.values.len()];
        let operands = self.nodes.iter().flat_map(|node| &node.operands);
        operands.chain(&self.outputs).for_each(|value| counts[value.index()] += 1);
        counts
    }

    /// The symbols that a node binds for the nodes after it.
    pub fn bound_symbols(&self, node: &Node) -> Vec<Symbol> {
        match &node.op {
            Op::Bind(symbols) => symbols.clone(),
            _ => self.varying_axes(node).into_iter().map(|(_, _, symbol)| symbol).collect(),
        }
    }

    /// The result, axis and symbol of each size that an `If` or a `While` binds.
    pub fn varying_axes(&self, node: &Node) -> Vec<(usize, usize, Symbol)> {
        let sources = |result: usize| match &node.op {
            Op::If { then, otherwise, .. } => {
                [then, otherwise].map(|branch| branch.shape(branch.outputs[result])).to_vec()
            }
            Op::While(_) => vec![self.shape(node.operands[1 + result])],
            _ => Vec::new(),
        };
        let mut varying = Vec::new();
        for (result, &value) in node.results.iter().enumerate() {
            let sources = sources(result);
            for (axis, dim) in self.shape(value).iter().enumerate() {
                if sources.iter().any(|shape| shape[axis] != *dim) {
                    varying.extend(dim.as_symbol().map(|symbol| (result, axis, symbol)));
                }
            }
        }
        varying
    }

    /// Calls `visit` on each occurrence of a symbol in the graph and its regions.
    pub fn for_each_symbol(&self, visit: &mut impl FnMut(Symbol)) {
        let sizes = self.values.iter().flat_map(|value| &value.ty.shape);
        sizes.for_each(|dim| dim.for_each_symbol(visit));
        for node in &self.nodes {
            if let Op::Bind(symbols) = &node.op {
                symbols.iter().copied().for_each(&mut *visit);
            }
            node.op.dims().into_iter().for_each(|dim| dim.for_each_symbol(visit));
            node.op.regions().into_iter().for_each(|region| region.for_each_symbol(visit));
        }
    }

    pub(crate) fn add_input(&mut self, ty: Type) -> Value {
        let value = self.add_value(ty, None);
        self.inputs.push(value);
        value
    }

    pub(crate) fn add_node(
        &mut self,
        op: Op,
        operands: &[Value],
        types: Vec<Type>,
        origin: Origin,
    ) -> Vec<Value> {
        let producer = Some(self.nodes.len() as u32);
        let results: Vec<Value> =
            types.into_iter().map(|ty| self.add_value(ty, producer)).collect();
        self.nodes.push(Node { op, operands: operands.to_vec(), results: results.clone(), origin });
        results
    }

    pub(crate) fn amend(&mut self, amendments: &[Amendment]) {
        let mut amendment_at = vec![None; self.nodes.len()];
        amendments.iter().for_each(|amendment| amendment_at[amendment.after] = Some(amendment));
        let mut unplaced: Vec<Option<Node>> = self.nodes.drain(..).map(Some).collect();
        for (index, amendment) in amendment_at.into_iter().enumerate() {
            let Some(node) = unplaced[index].take() else { continue };
            let moved = amendment.map_or(0..0, |amendment| amendment.nodes.clone());
            let mut moved: Vec<Node> =
                unplaced[moved].iter_mut().filter_map(Option::take).collect();
            match moved.last_mut().filter(|_| amendment.is_some_and(|a| a.supersedes)) {
                Some(heir) => {
                    for (result, &kept) in heir.results.iter_mut().zip(&node.results) {
                        self.values[result.index()].producer = None;
                        *result = kept;
                    }
                }
                None => self.nodes.push(node),
            }
            self.nodes.extend(moved);
        }
        for (index, node) in self.nodes.iter().enumerate() {
            for result in &node.results {
                self.values[result.index()].producer = Some(index as u32);
            }
        }
    }

    fn add_value(&mut self, ty: Type, producer: Option<u32>) -> Value {
        self.values.push(ValueData { ty, producer });
        Value(self.values.len() as u32 - 1)
    }
}

/// A graph inside a node. It sees the symbols around it, but no values except its inputs.
///
/// Two regions are equal only if one is a clone of the other.
#[derive(Clone, Debug)]
pub struct Region(Arc<Graph>);

impl From<Graph> for Region {
    fn from(graph: Graph) -> Region {
        Region(Arc::new(graph))
    }
}

impl Deref for Region {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.0
    }
}

impl PartialEq for Region {
    fn eq(&self, other: &Region) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Region {}

impl Hash for Region {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}
