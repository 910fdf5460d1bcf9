//! Computes at compile time what depends on constants alone.

mod quick;
mod worth;

use pdc_ir::{Graph, Node, Op, OpClass, Result, Rewriter, Tensor, Value};

use crate::rebuild::copy;
pub(crate) use quick::evaluate;
pub(crate) use worth::MAX_PRODUCT_GROWTH;
use worth::{Worth, assess};

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    let worths = assess(graph);
    let demands = demands(graph, &worths);
    let mut folder = Folder {
        rewriter: Rewriter::new(graph),
        tensors: vec![None; graph.value_count()],
        uses_left: graph.use_counts(),
    };
    for node in graph.nodes() {
        match node.results[..] {
            [result] if worths[result.index()] != Worth::Unknown => {
                folder.fold(node, worths[result.index()], demands[result.index()])?;
            }
            _ => folder.keep(node)?,
        }
        folder.release(&node.operands);
    }
    Ok(folder.rewriter.finish())
}

/// The elements of a value that is a constant, or is a view, a cast or an unpacking of one.
pub(crate) fn viewed_constant(graph: &Graph, value: Value) -> Option<Tensor> {
    let node = graph.producer(value)?;
    match &node.op {
        Op::Constant(tensor) => Some(tensor.clone()),
        op if op.class() == OpClass::View || matches!(op, Op::Unpack { .. } | Op::Cast(_)) => {
            evaluate(op, &[viewed_constant(graph, node.operands[0])?]).ok()
        }
        _ => None,
    }
}

/// When a value is needed.
#[derive(Clone, Copy, Default)]
struct Needed {
    at_run_time: bool,
    now: bool,
}

fn demands(graph: &Graph, worths: &[Worth]) -> Vec<Needed> {
    let mut demands = vec![Needed::default(); graph.value_count()];
    graph.outputs().iter().for_each(|output| demands[output.index()].at_run_time = true);
    for node in graph.nodes().iter().rev() {
        let of_operands = match node.results.first().map(|x| (worths[x.index()], x.index())) {
            Some((Worth::Storing, result)) => {
                demands[result].now |= demands[result].at_run_time;
                Needed { at_run_time: false, now: demands[result].now }
            }
            Some((Worth::Computing, result)) => demands[result],
            _ => Needed { at_run_time: true, now: false },
        };
        for operand in &node.operands {
            demands[operand.index()].at_run_time |= of_operands.at_run_time;
            demands[operand.index()].now |= of_operands.now;
        }
    }
    demands
}

struct Folder<'a> {
    rewriter: Rewriter<'a>,
    /// The computed values that some later node still reads.
    tensors: Vec<Option<Tensor>>,
    uses_left: Vec<usize>,
}

impl Folder<'_> {
    fn fold(&mut self, node: &Node, worth: Worth, demand: Needed) -> Result<()> {
        let result = node.results[0];
        if demand.now {
            let operands: Option<Vec<Tensor>> =
                node.operands.iter().map(|operand| self.tensors[operand.index()].clone()).collect();
            // What fails here is left to fail the run, which may never get this far.
            match operands.and_then(|operands| evaluate(&node.op, &operands).ok()) {
                Some(tensor) => self.tensors[result.index()] = Some(tensor),
                None => return self.keep(node),
            }
        }
        match (demand.at_run_time, worth) {
            (false, _) => {}
            (true, Worth::Storing) => self.store(result),
            (true, _) => self.keep(node)?,
        }
        Ok(())
    }

    fn keep(&mut self, node: &Node) -> Result<()> {
        node.operands.iter().for_each(|&operand| self.store(operand));
        copy(&mut self.rewriter, node, run)
    }

    /// Adds a computed value to the new graph, unless it is there.
    fn store(&mut self, value: Value) {
        if let (None, Some(tensor)) = (self.rewriter.get(value), &self.tensors[value.index()]) {
            let producer = self.rewriter.source.producer(value).expect("inputs are not computed");
            self.rewriter.builder.set_origin(producer.origin.clone());
            let constant = self.rewriter.builder.constant(tensor.clone());
            self.rewriter.replace(&[value], &[constant]);
        }
    }

    fn release(&mut self, operands: &[Value]) {
        for operand in operands {
            self.uses_left[operand.index()] -= 1;
            if self.uses_left[operand.index()] == 0 {
                self.tensors[operand.index()] = None;
            }
        }
    }
}
