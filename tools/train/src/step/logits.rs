//! The logits behind an output that holds probabilities, so that no loss normalises twice.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{BinaryOp, Builder, Graph, Op, OpClass, ReduceOp, Result, UnaryOp, Value};
use pdc_ops::math::working_type;

use super::graphs::{behind, number, operands_of};
use crate::Loss;

/// How a loss takes logits to probabilities.
#[derive(Clone, Copy, PartialEq)]
enum Link {
    Softmax,
    Sigmoid,
}

/// What a loss is to be given of an output.
pub(super) fn for_loss(b: &mut Builder, loss: Loss, output: Value) -> Result<Value> {
    let link = match loss {
        Loss::CrossEntropy | Loss::Ctc { .. } => Link::Softmax,
        Loss::SigmoidCrossEntropy => Link::Sigmoid,
        _ => return Ok(output),
    };
    if link.gives(b.graph(), output, &|_| false) { link.undo(b, output) } else { Ok(output) }
}

/// How many of its first operands an op only moves or rounds the elements of.
fn moved(op: &Op, operands: &[Value]) -> usize {
    match op {
        Op::Concat { .. } => operands.len(),
        Op::Cast(dtype) => dtype.is_float().into(),
        Op::Gather { .. } => 1,
        op => (op.class() == OpClass::View).into(),
    }
}

impl Link {
    /// Whether a value holds this function's results. `input` tells that of a region's inputs.
    fn gives(self, graph: &Graph, value: Value, input: &dyn Fn(usize) -> bool) -> bool {
        let Some(node) = graph.producer(value) else {
            return graph.inputs().iter().position(|&it| it == value).is_some_and(input);
        };
        let gives = |&value: &Value| self.gives(graph, value, input);
        match (&node.op, &node.operands[..]) {
            (Op::Softmax { .. }, _) => self == Link::Softmax,
            (Op::Unary(UnaryOp::Sigmoid), _) => self == Link::Sigmoid,
            (Op::Binary(BinaryOp::Div), &[top, bottom]) => self.is_formula(graph, top, bottom),
            // Some frameworks keep probabilities away from 0 and 1.
            (Op::Binary(BinaryOp::Min | BinaryOp::Max), &[x, bound]) => {
                number(graph, bound).is_some() && gives(&x)
            }
            (Op::If { then, otherwise, .. }, [_, captured @ ..]) => {
                let result = node.results.iter().position(|&it| it == value).unwrap_or_default();
                let input = |position: usize| gives(&captured[position]);
                [then, otherwise].iter().all(|it| self.gives(it, it.outputs()[result], &input))
            }
            (op, operands) => {
                let sources = &operands[..moved(op, operands)];
                !sources.is_empty() && sources.iter().all(gives)
            }
        }
    }

    /// Whether a quotient is `exp(x) / sum(exp(x))`, or `1 / (1 + exp(x))`.
    fn is_formula(self, graph: &Graph, top: Value, bottom: Value) -> bool {
        let is_exp = |value| operands_of(graph, value, &Op::Unary(UnaryOp::Exp)).is_some();
        let is_one = |value| number(graph, value) == Some(1.0);
        let Some(total) = graph.producer(behind(graph, bottom)) else { return false };
        match (self, &total.op, &total.operands[..]) {
            (Link::Softmax, Op::Reduce { op: ReduceOp::Sum, .. }, &[terms]) => {
                is_exp(top) && behind(graph, terms) == behind(graph, top)
            }
            (Link::Sigmoid, Op::Binary(BinaryOp::Add), &[left, right]) => {
                is_one(top) && ((is_one(left) && is_exp(right)) || (is_exp(left) && is_one(right)))
            }
            _ => false,
        }
    }

    /// The logits of a value that it [gives](Self::gives). Where they are at hand it takes them,
    /// since a probability that has rounded to 0 has lost its gradient.
    fn undo(self, b: &mut Builder, probabilities: Value) -> Result<Value> {
        let node = b.graph().producer(probabilities).cloned();
        match node.map(|node| (node.op, node.operands)) {
            Some((Op::Softmax { axis }, operands)) => b.apply(Op::LogSoftmax { axis }, &operands),
            Some((Op::Unary(UnaryOp::Sigmoid), operands)) => Ok(operands[0]),
            Some((op, mut operands)) if moved(&op, &operands) > 0 => {
                for position in 0..moved(&op, &operands) {
                    operands[position] = self.undo(b, operands[position])?;
                }
                b.apply(op, &operands)
            }
            _ => {
                let dtype = b.dtype(probabilities);
                let p = of(probabilities).cast(working_type(dtype));
                let log = |x: Formula| {
                    Formula::Unary(UnaryOp::Log, x.max(f64::from(f32::MIN_POSITIVE)).into())
                };
                let logits = match self {
                    Link::Softmax => log(p),
                    Link::Sigmoid => log(p.clone()) - log(1.0 - p),
                };
                logits.cast(dtype).build(b)
            }
        }
    }
}
