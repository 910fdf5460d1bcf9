//! Dead-code elimination, which also drops the unused captures and results of control flow.

use std::collections::HashSet;

use pdc_ir::{Builder, Dim, Graph, Node, Op, Result, Rewriter, Symbol, Value};

use crate::rebuild::any_op;

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    Live::find(graph, graph.outputs())?.build(graph.inputs())
}

/// The part of a graph that some of its outputs need.
struct Live<'a> {
    graph: &'a Graph,
    outputs: Vec<Value>,
    values: Vec<bool>,
    symbols: HashSet<&'static str>,
    /// Last first. Control flow is here with only its live operands and results.
    nodes: Vec<Node>,
}

impl<'a> Live<'a> {
    fn find(graph: &'a Graph, outputs: &[Value]) -> Result<Live<'a>> {
        let mut live = Live {
            graph,
            outputs: outputs.to_vec(),
            values: vec![false; graph.value_count()],
            symbols: HashSet::new(),
            nodes: Vec::new(),
        };
        live.mark_values(outputs);
        for node in graph.nodes().iter().rev() {
            if live.needs(node) {
                let node = live.trim(node)?;
                live.mark_values(&node.operands);
                live.mark_dims(&node.op.dims());
                for region in node.op.regions() {
                    region.for_each_symbol(&mut |symbol| live.mark_symbol(symbol));
                }
                live.nodes.push(node);
            }
        }
        Ok(live)
    }

    fn build(&self, inputs: &[Value]) -> Result<Graph> {
        let mut rewriter = Rewriter::with_inputs(self.graph, Builder::trusting(), &[]);
        for &input in inputs {
            let parameter = rewriter.builder.parameter(self.graph.ty(input).clone());
            rewriter.replace(&[input], &[parameter]);
        }
        self.nodes.iter().rev().try_for_each(|node| rewriter.copy(node))?;
        let outputs = rewriter.values(&self.outputs);
        Ok(rewriter.builder.finish_graph(&outputs))
    }

    fn mark_values(&mut self, values: &[Value]) {
        for &value in values {
            if !std::mem::replace(&mut self.values[value.index()], true) {
                self.mark_dims(self.graph.shape(value));
            }
        }
    }

    fn mark_dims(&mut self, dims: &[Dim]) {
        dims.iter().for_each(|dim| dim.for_each_symbol(&mut |symbol| self.mark_symbol(symbol)));
    }

    fn mark_symbol(&mut self, symbol: Symbol) {
        self.symbols.insert(symbol.name());
    }

    fn has(&self, value: Value) -> bool {
        self.values[value.index()]
    }

    fn needs(&self, node: &Node) -> bool {
        let is_used = |symbol: &Symbol| self.symbols.contains(symbol.name());
        node.results.iter().any(|&result| self.has(result))
            || self.graph.bound_symbols(node).iter().any(is_used)
            || has_effect(&node.op)
    }

    /// The node without the results and captures that are dead.
    fn trim(&self, node: &Node) -> Result<Node> {
        let mut trimmed = node.clone();
        let mut kept: Vec<bool> = node.results.iter().map(|&result| self.has(result)).collect();
        for (result, _, symbol) in self.graph.varying_axes(node) {
            // A loop's body may use the symbol too.
            kept[result] |= self.symbols.contains(symbol.name()) || matches!(node.op, Op::While(_));
        }
        let taken = match &mut trimmed.op {
            Op::If { then, otherwise, results } => {
                let first = Live::find(then, &pick(then.outputs(), &kept))?;
                let second = Live::find(otherwise, &pick(otherwise.outputs(), &kept))?;
                let inputs = then.inputs().iter().zip(otherwise.inputs());
                let taken: Vec<bool> =
                    inputs.map(|(&a, &b)| first.has(a) || second.has(b)).collect();
                let first = first.build(&pick(then.inputs(), &taken))?;
                let second = second.build(&pick(otherwise.inputs(), &taken))?;
                (*then, *otherwise, *results) = (first.into(), second.into(), pick(results, &kept));
                taken
            }
            Op::While(body) => {
                keep_feeding(body, &mut kept);
                let outputs = pick(body.outputs(), &[&[true], &kept[..]].concat());
                let live = Live::find(body, &outputs)?;
                let captured = body.inputs()[kept.len()..].iter().map(|&input| live.has(input));
                let taken: Vec<bool> = kept.iter().copied().chain(captured).collect();
                *body = live.build(&pick(body.inputs(), &taken))?.into();
                taken
            }
            _ => return Ok(trimmed),
        };
        trimmed.operands = pick(&node.operands, &[&[true], &taken[..]].concat());
        trimmed.results = pick(&node.results, &kept);
        Ok(trimmed)
    }
}

/// Even an unused key stays, since each key depends on how many were drawn before it. So does an
/// unused exchange, which other workers wait for.
fn has_effect(op: &Op) -> bool {
    let is_effect = |op: &Op| matches!(op, Op::Require(_) | Op::RandomKey | Op::Collective(_));
    is_effect(op) || op.regions().iter().any(|region| any_op(region, &is_effect))
}

/// Keeps each carried value that, in any number of iterations, may reach one that is kept, the
/// condition, a check or a size.
fn keep_feeding(body: &Graph, kept: &mut [bool]) {
    let mut pending = pick(body.outputs(), &[&[true], &kept[..]].concat());
    for node in body.nodes() {
        if has_effect(&node.op) || !body.bound_symbols(node).is_empty() {
            pending.extend(&node.operands);
        }
    }
    let mut carried_at = vec![None; body.value_count()];
    for (position, input) in body.inputs()[..kept.len()].iter().enumerate() {
        carried_at[input.index()] = Some(position);
    }
    let mut seen = vec![false; body.value_count()];
    while let Some(value) = pending.pop() {
        if seen[value.index()] {
            continue;
        }
        seen[value.index()] = true;
        if let Some(node) = body.producer(value) {
            node.results.iter().for_each(|result| seen[result.index()] = true);
            pending.extend(&node.operands);
        } else if let Some(position) = carried_at[value.index()] {
            kept[position] = true;
            pending.push(body.outputs()[1 + position]);
        }
    }
}

fn pick<T: Clone>(items: &[T], kept: &[bool]) -> Vec<T> {
    items.iter().zip(kept).filter(|(_, kept)| **kept).map(|(item, _)| item.clone()).collect()
}
