//! Making cheap values again inside a region, where capturing them would store them whole.

use std::collections::{HashMap, HashSet};

use pdc_ir::{Builder, Graph, Node, Result, Value};

/// Longer chains of cheap nodes are rare, and capturing a value in their middle is still right.
const MAX_DEPTH: usize = 16;

/// Some values, as the nodes that compute them from others.
#[derive(Default)]
pub(super) struct Recipe {
    /// What a region must capture.
    pub sources: Vec<Value>,
    steps: Vec<Node>,
    results: Vec<Value>,
    known: HashSet<Value>,
}

impl Recipe {
    /// Traces `results` back through the nodes for which `is_step` holds, which have one result.
    pub(super) fn of(graph: &Graph, results: &[Value], is_step: &dyn Fn(&Node) -> bool) -> Recipe {
        let mut recipe = Recipe { results: results.to_vec(), ..Recipe::default() };
        results.iter().for_each(|&result| recipe.add(graph, result, is_step, 0));
        recipe
    }

    fn add(&mut self, graph: &Graph, value: Value, is_step: &dyn Fn(&Node) -> bool, depth: usize) {
        if !self.known.insert(value) {
            return;
        }
        match graph.producer(value).filter(|node| depth < MAX_DEPTH && is_step(node)) {
            Some(node) => {
                node.operands.iter().for_each(|&it| self.add(graph, it, is_step, depth + 1));
                self.steps.push(node.clone());
            }
            None => self.sources.push(value),
        }
    }

    /// Builds the results from what stands for the sources.
    pub(super) fn follow(&self, b: &mut Builder, sources: &[Value]) -> Result<Vec<Value>> {
        let mut copies: HashMap<Value, Value> =
            self.sources.iter().copied().zip(sources.iter().copied()).collect();
        for node in &self.steps {
            let operands: Vec<Value> = node.operands.iter().map(|it| copies[it]).collect();
            copies.insert(node.results[0], b.apply(node.op.clone(), &operands)?);
        }
        Ok(self.results.iter().map(|result| copies[result]).collect())
    }
}
