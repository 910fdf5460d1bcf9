//! Makes 16-bit floats a storage type: only moved, and cast to and from `f32`. The exception is
//! an op that the processor has a schedule for as it is, such as a product on tensor cores.
//!
//! A result of arithmetic gets two forms: the `f32` that was computed, and its rounding. More
//! arithmetic reads the first. Whichever form nothing reads is dead code.
//!
//! Some operators, such as a mean, are imported with casts to `f32` and back. Those are no casts of
//! the model's, and do not break a chain: squares that overflow `f16` still have a mean and a root.

use std::collections::HashMap;

use pdc_ir::{Builder, DType, Graph, Node, Op, OpClass, Result, Value};

use crate::Processor;
use crate::exactness::is_step;
use crate::rebuild::rebuild;

pub(crate) fn run(graph: &Graph, processor: Processor) -> Result<Graph> {
    let mut unrounded = Unrounded::default();
    let uses = uses_within_source_nodes(graph);
    let recurse = |region: &Graph| run(region, processor);
    rebuild(graph, recurse, |rewriter, node, operands| {
        let b = &mut rewriter.builder;
        let dtype = graph.ty(node.results[0]).dtype;
        let has_halves = dtype.is_half() || operands.iter().any(|&x| b.dtype(x).is_half());
        if !has_halves || processor.schedules(&node.op, graph.ty(node.results[0])) {
            return Ok(None);
        }
        if is_working_cast(graph, node, &uses) {
            return unrounded.see_through(b, operands[0], dtype).map(Some);
        }
        unrounded.widen(b, &node.op, operands, dtype)
    })
}

/// The most that the source node of a value goes on to do with it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    Nothing,
    Arithmetic,
    Step,
}

fn uses_within_source_nodes(graph: &Graph) -> Vec<Use> {
    let mut uses = vec![Use::Nothing; graph.value_count()];
    for node in graph.nodes().iter().rev() {
        let own = match &node.op {
            // No rounding decides this, and what has only overflowed 16 bits is no infinity.
            Op::Compare(_) if node.operands.iter().any(|&x| is_infinity(graph, x)) => {
                Use::Arithmetic
            }
            op if is_step(op) => Use::Step,
            op if op.class() == OpClass::View => Use::Nothing,
            _ => Use::Arithmetic,
        };
        let all = node.results.iter().map(|result| uses[result.index()]).fold(own, Use::max);
        for &operand in node.operands.iter().filter(|&&operand| is_own(graph, node, operand)) {
            uses[operand.index()] = uses[operand.index()].max(all);
        }
    }
    uses
}

fn is_infinity(graph: &Graph, value: Value) -> bool {
    match graph.producer(value) {
        Some(Node { op: Op::Constant(it), .. }) => {
            it.count() == 1 && it.get(0).to_f64().is_infinite()
        }
        Some(node) if node.op.class() == OpClass::View => is_infinity(graph, node.operands[0]),
        _ => false,
    }
}

/// Whether a value comes from the same source node as `node`.
fn is_own(graph: &Graph, node: &Node, value: Value) -> bool {
    graph.producer(value).is_some_and(|producer| producer.origin == node.origin)
}

/// Whether a node is the cast with which an operator begins or ends its work in `f32`.
fn is_working_cast(graph: &Graph, node: &Node, uses: &[Use]) -> bool {
    let (&Op::Cast(to), &[x]) = (&node.op, &node.operands[..]) else { return false };
    let usage = uses[node.results[0].index()];
    match (graph.ty(x).dtype, to) {
        (_, DType::F32) => usage == Use::Arithmetic && !is_own(graph, node, x),
        (DType::F32, _) => usage == Use::Nothing && is_own(graph, node, x),
        _ => false,
    }
}

/// For a 16-bit value of the new graph, the `f32` that it is the rounding of.
#[derive(Default)]
struct Unrounded(HashMap<Value, Value>);

impl Unrounded {
    /// A cast between `f32` and 16 bits, across which the `f32` form goes on.
    fn see_through(&mut self, b: &mut Builder, x: Value, dtype: DType) -> Result<Value> {
        let source = self.0.get(&x).copied().unwrap_or(x);
        let result = b.cast(source, dtype)?;
        if dtype.is_half() {
            self.0.insert(result, source);
        }
        Ok(result)
    }

    fn widen(
        &mut self,
        b: &mut Builder,
        op: &Op,
        operands: &[Value],
        dtype: DType,
    ) -> Result<Option<Value>> {
        match op {
            Op::Constant(_) | Op::Bitcast(_) => return Ok(None),
            Op::Cast(_) => {
                let single = b.cast(operands[0], DType::F32)?;
                return b.cast(single, dtype).map(Some);
            }
            _ if only_moves(op) && !operands.iter().any(|x| self.0.contains_key(x)) => {
                return Ok(None);
            }
            _ => {}
        }
        let mut wide_operands = Vec::new();
        for &operand in operands {
            wide_operands.push(match self.0.get(&operand) {
                // A step must fall where the model's own 16 bits put it.
                Some(&wide) if !is_step(op) => wide,
                _ if b.dtype(operand).is_half() => b.cast(operand, DType::F32)?,
                _ => operand,
            });
        }
        let wide = b.apply(op.clone(), &wide_operands)?;
        let result = b.cast(wide, dtype)?;
        if dtype.is_half() {
            self.0.insert(result, wide);
        }
        Ok(Some(result))
    }
}

fn only_moves(op: &Op) -> bool {
    match op {
        Op::Scatter { combine, .. } => combine.is_none(),
        Op::Select | Op::Barrier => true,
        _ => matches!(op.class(), OpClass::View | OpClass::Movement),
    }
}
