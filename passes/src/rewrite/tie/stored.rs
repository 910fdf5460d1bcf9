//! Copies a graph so that it takes and gives its caches as a session stores them.
//!
//! ```text
//! %present = concat %past, %new, axis=2      =>     %rows    = transpose %new, [2, 0, 1, 3]
//!                                                   %stored  = concat %state, %rows, axis=0
//!                                                   %present = transpose %stored, [1, 2, 0, 3]
//! ```
//!
//! A stored cache is viewed in its old type only where a node reads it. So a branch that ignores a
//! cache asks nothing of its sizes, and a session's first run can start from an empty one.

use std::collections::HashMap;
use std::mem;

use pdc_ir::{
    Builder, Condition, Dim, Graph, Node, Op, Result, Rewriter, Type, Value, inverse_permutation,
};

use super::views::{FILLED_AXIS, View, Views, is_read, is_same_size};

/// An input of a graph, and the output that is its next value.
pub(crate) struct Cache {
    pub input: usize,
    pub output: usize,
    /// Axis `i` of the stored form is axis `order[i]` of the input.
    pub order: Vec<usize>,
}

/// The order in which a tensor of some rank is stored: with the axis that grows first, if one does.
pub(crate) fn stored_order(rank: usize, growing: Option<usize>) -> Vec<usize> {
    let mut order = Vec::from_iter(0..rank);
    if let Some(axis) = growing {
        order[..=axis].rotate_right(1);
    }
    order
}

/// A type with its axes in `order`.
pub(crate) fn stored_type(ty: &Type, order: &[usize]) -> Type {
    Type::new(ty.dtype, order.iter().map(|&axis| ty.shape[axis]))
}

/// Adds the nodes of a graph to `b`, and returns its outputs. The arguments and outputs that are
/// `caches` are in their stored form.
pub(crate) fn inline(
    b: &mut Builder,
    graph: &Graph,
    arguments: &[Value],
    caches: &[Cache],
) -> Result<Vec<Value>> {
    inline_with_outputs(b, graph, arguments, graph.outputs(), caches)
}

fn inline_with_outputs(
    b: &mut Builder,
    graph: &Graph,
    arguments: &[Value],
    outputs: &[Value],
    caches: &[Cache],
) -> Result<Vec<Value>> {
    let mut stored = HashMap::new();
    for Cache { input, order, .. } in caches {
        let value = arguments[*input];
        stored.insert(graph.inputs()[*input], Stored { value, order: order.clone() });
    }
    let mut rewriter = Rewriter::with_inputs(graph, mem::take(b), &[]);
    for (&input, &argument) in graph.inputs().iter().zip(arguments) {
        if !stored.contains_key(&input) {
            rewriter.replace(&[input], &[argument]);
        }
    }

    let mut copier = Copier { rewriter, views: Views::of(graph), stored, caches };
    graph.nodes().iter().try_for_each(|node| copier.node(node))?;
    let mut results = Vec::new();
    for (position, &output) in outputs.iter().enumerate() {
        results.push(match caches.iter().find(|cache| cache.output == position) {
            Some(cache) => copier.in_order(output, &cache.order)?,
            None => copier.as_before(output)?,
        });
    }
    *b = copier.rewriter.builder;
    Ok(results)
}

/// An old value as it is stored: axis `i` of the new `value` is its axis `order[i]`.
struct Stored {
    value: Value,
    order: Vec<usize>,
}

struct Copier<'a> {
    rewriter: Rewriter<'a>,
    views: Views<'a>,
    /// The old values that are caches, or have been made by adding to one.
    stored: HashMap<Value, Stored>,
    caches: &'a [Cache],
}

impl Copier<'_> {
    fn node(&mut self, node: &Node) -> Result<()> {
        self.rewriter.builder.set_origin(node.origin.clone());
        let order = node.operands.first().and_then(|&first| self.stored(first)).map(|it| it.order);
        match (&node.op, order) {
            (Op::If { .. }, _) => self.branch(node),
            // A view of a cache waits for its first reader.
            (_, Some(_)) if node.results.iter().any(|&it| self.stored(it).is_some()) => Ok(()),
            (&Op::Concat { axis }, Some(order)) if order[0] == axis => {
                self.append(node, &node.operands, order)
            }
            (&Op::FillCache { added }, Some(order)) if order[3] == 3 => {
                self.fill(node, added, order)
            }
            _ => self.copy(node),
        }
    }

    fn copy(&mut self, node: &Node) -> Result<()> {
        for &operand in &node.operands {
            self.as_before(operand)?;
        }
        self.rewriter.copy(node)
    }

    fn stored(&self, old: Value) -> Option<Stored> {
        let Stored { value, order } = self.stored.get(&self.views.root(old))?;
        let View { axes, .. } = self.views.get(old);
        let place = inverse_permutation(&axes);
        Some(Stored { value: *value, order: order.iter().map(|&axis| place[axis]).collect() })
    }

    /// The new value with the type of an old one.
    fn as_before(&mut self, old: Value) -> Result<Value> {
        if let Some(new) = self.rewriter.get(old) {
            return Ok(new);
        }
        let Stored { order, .. } = self.stored(old).expect("only caches wait to be built");
        let stored = self.in_order(old, &order)?;
        let new = self.rewriter.builder.transpose(stored, &inverse_permutation(&order))?;
        self.rewriter.replace(&[old], &[new]);
        Ok(new)
    }

    /// The same, with its axes in `order`.
    fn in_order(&mut self, old: Value, order: &[usize]) -> Result<Value> {
        let Some(stored) = self.stored(old).filter(|stored| stored.order == order) else {
            let new = self.as_before(old)?;
            return self.rewriter.builder.transpose(new, order);
        };
        let wanted = stored_type(self.rewriter.source.ty(old), order);
        restate(&mut self.rewriter.builder, stored.value, &wanted)
    }

    /// Makes the result of `node` by joining `parts` along the first axis of `order`.
    fn append(&mut self, node: &Node, parts: &[Value], order: Vec<usize>) -> Result<()> {
        let parts: Vec<Value> =
            parts.iter().map(|&part| self.in_order(part, &order)).collect::<Result<_>>()?;
        let value = self.rewriter.builder.apply(Op::Concat { axis: 0 }, &parts)?;
        self.stored.insert(node.results[0], Stored { value, order });
        Ok(())
    }

    /// Writes only the new positions. Those after a sequence's end, which no query sees, are not
    /// cleared.
    fn fill(&mut self, node: &Node, added: Dim, order: Vec<usize>) -> Result<()> {
        let &[cache, new, starts] = &node.operands[..] else {
            unreachable!("it has three operands")
        };
        let length = |value| self.rewriter.source.shape(value)[FILLED_AXIS];
        let capacity = length(cache);
        let count = length(new);
        let starts = self.as_before(starts)?;
        let known_starts = self.rewriter.builder.known_dims(starts);
        let are_at_end =
            known_starts.is_some_and(|all| all.iter().all(|&it| is_same_size(it, capacity)));
        if order[0] == FILLED_AXIS && are_at_end && is_same_size(added, count) {
            return self.append(node, &[cache, new], order);
        }

        let cache = self.in_order(cache, &order)?;
        let new = self.as_before(new)?;
        let b = &mut self.rewriter.builder;
        let axis = inverse_permutation(&order)[FILLED_AXIS];
        let room = b.full(&b.ty(cache).with_dim(axis, added), 0)?;
        let grown = b.apply(Op::Concat { axis }, &[cache, room])?;
        let value = b.write_positions(grown, [order[0], order[1], order[2]], new, starts)?;
        self.stored.insert(node.results[0], Stored { value, order });
        Ok(())
    }

    /// Hands the caches that an `If` takes and gives to its branches as they are stored.
    fn branch(&mut self, node: &Node) -> Result<()> {
        let inside = |cache: &Cache| {
            let (input, output) = self.views.inside(node, cache.input, cache.output)?;
            Some(Cache { input, output, order: cache.order.clone() })
        };
        let caches = Vec::from_iter(self.caches.iter().filter_map(inside));
        if caches.is_empty() {
            return self.copy(node);
        }
        let mut operands = vec![self.as_before(node.operands[0])?];
        for (position, &old) in node.operands[1..].iter().enumerate() {
            let is_cache = caches.iter().any(|cache| cache.input == position);
            operands.push(match self.stored(old).filter(|_| is_cache) {
                Some(stored) => stored.value,
                None => self.as_before(old)?,
            });
        }

        let b = &mut self.rewriter.builder;
        let mut op = node.op.clone();
        for branch in op.regions_mut() {
            let mut inner = b.region()?;
            let types = b.graph().types(&operands[1..]);
            let inputs = Vec::from_iter(types.into_iter().map(|ty| inner.parameter(ty.clone())));
            let outputs = without_placeholders(branch, &caches);
            let outputs = inline_with_outputs(&mut inner, branch, &inputs, &outputs, &caches)?;
            *branch = inner.finish_graph(&outputs).into();
        }
        if let Op::If { results, .. } = &mut op {
            for cache in &caches {
                results[cache.output] = stored_type(&results[cache.output], &cache.order);
            }
        }
        let results = b.push(op, &operands)?;
        for (position, (&old, value)) in node.results.iter().zip(results).enumerate() {
            match caches.iter().find(|cache| cache.output == position) {
                Some(cache) => {
                    self.stored.insert(old, Stored { value, order: cache.order.clone() });
                }
                None => self.rewriter.replace(&[old], &[value]),
            }
        }
        Ok(())
    }
}

/// Views a stored cache in the type that its reader expects. An empty one suits any other sizes.
fn restate(b: &mut Builder, stored: Value, wanted: &Type) -> Result<Value> {
    let ty = b.ty(stored).clone();
    let sizes = ty.shape.iter().copied().zip(wanted.shape.iter().copied());
    let differing = Vec::from_iter(sizes.filter(|&(own, other)| !is_same_size(own, other)));
    let message =
        "the inputs need a cache of other sizes than the one that is kept: reset it first";
    if let [_, others @ ..] = &differing[..] {
        b.require(Condition::equal(ty.count(), wanted.count()), message)?;
        for &(own, other) in others {
            b.require(Condition::equal(ty.count() * own, ty.count() * other), message)?;
        }
    }
    b.reshape(stored, &wanted.shape)
}

/// The outputs of a branch, with each cache itself where the branch gives a placeholder for it.
fn without_placeholders(branch: &Graph, caches: &[Cache]) -> Vec<Value> {
    let mut outputs = branch.outputs().to_vec();
    for cache in caches {
        let input = branch.inputs()[cache.input];
        if is_placeholder(branch, outputs[cache.output]) && is_read(branch, input) {
            outputs[cache.output] = input;
        }
    }
    outputs
}

/// Whether a value is a constant with a batch of 0. Optimum's merged decoders give that for the
/// caches of cross-attention after their first run, and expect the caller to keep the old ones.
pub(crate) fn is_placeholder(graph: &Graph, value: Value) -> bool {
    graph.constant(value).is_some_and(|tensor| matches!(tensor.shape(), [0, _, _, ..]))
}
