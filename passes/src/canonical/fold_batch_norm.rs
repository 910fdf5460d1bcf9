//! Moves constant scales of each output channel into the weights of a convolution or a product.
//!
//! Batch normalisation arrives as a chain of such scales and shifts, and leaves as one shift.

use std::collections::HashMap;

use pdc_ir::{
    BinaryOp, Builder, DType, Dim, Graph, Node, Op, Result, Rewriter, Scalar, Tensor, Value,
};

use crate::exactness::{has_exact_column, sensitive_to_rounding};
use crate::rebuild::rebuild;

/// Adding a greater number and taking it away again is a way to round, so it must stay.
const MAX_SHIFT: f64 = 1e6;

/// A greater scale could make a weight overflow where no result does.
const MAX_SCALE: f64 = 1e9;

/// `contraction * scale + shift`, with one number of each for every output channel.
struct ScaledProduct<'a> {
    contraction: &'a Node,
    scale: Vec<f64>,
    shift: Vec<f64>,
    shifts: usize,
}

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    let chains = chains(graph);
    rebuild(graph, run, |rewriter, node, _| {
        let chain = chains.get(&node.results[0]).filter(|chain| chain.is_shorter());
        chain.map(|chain| chain.build(rewriter)).transpose()
    })
}

/// The longest chains, by their last value.
fn chains(graph: &Graph) -> HashMap<Value, ScaledProduct<'_>> {
    let uses = graph.use_counts();
    let sensitive = sensitive_to_rounding(graph);
    let mut chains: HashMap<Value, ScaledProduct> = HashMap::new();
    for node in graph.nodes() {
        let &[left, right] = &node.operands[..] else { continue };
        let chain = match node.op {
            // Weights that have another user would be stored twice.
            Op::Conv(_) | Op::MatMul if uses[right.index()] == 1 => {
                ScaledProduct::start(graph, node, sensitive[node.results[0].index()])
            }
            Op::Binary(op) => {
                let commutes = matches!(op, BinaryOp::Add | BinaryOp::Mul);
                let swapped = commutes && chains.contains_key(&right);
                let (last, other) = if swapped { (right, left) } else { (left, right) };
                let chain = chains.get(&last).filter(|_| uses[last.index()] == 1);
                let longer = chain.and_then(|chain| chain.then(graph, op, other));
                longer.inspect(|_| _ = chains.remove(&last))
            }
            _ => None,
        };
        chains.extend(chain.map(|chain| (node.results[0], chain)));
    }
    chains
}

impl<'a> ScaledProduct<'a> {
    fn start(
        graph: &Graph,
        contraction: &'a Node,
        is_sensitive: bool,
    ) -> Option<ScaledProduct<'a>> {
        let weights = graph.constant(contraction.operands[1])?;
        let channels = *weights.shape().last()?;
        let is_wide = matches!(weights.dtype(), DType::F32 | DType::F64);
        let must_stay_exact = is_sensitive && has_exact_column(weights);
        (is_wide && weights.count() > 0 && !must_stay_exact).then(|| ScaledProduct {
            contraction,
            scale: vec![1.0; channels],
            shift: vec![0.0; channels],
            shifts: 0,
        })
    }

    /// The chain with one more op, if its `other` operand is a moderate number for each channel.
    fn then(&self, graph: &Graph, op: BinaryOp, other: Value) -> Option<ScaledProduct<'a>> {
        let numbers = per_channel(graph, other)?;
        let mut scale = self.scale.clone();
        let mut shift = self.shift.clone();
        for (channel, (scale, shift)) in scale.iter_mut().zip(&mut shift).enumerate() {
            let number = numbers.get(channel % numbers.count()).to_f64();
            (*scale, *shift) = match op {
                BinaryOp::Add => (*scale, *shift + number),
                BinaryOp::Sub => (*scale, *shift - number),
                BinaryOp::Mul => (*scale * number, *shift * number),
                BinaryOp::Div => (*scale / number, *shift / number),
                _ => return None,
            };
        }
        let shifts = self.shifts + usize::from(matches!(op, BinaryOp::Add | BinaryOp::Sub));
        let is_moderate = scale.iter().all(|scale| scale.abs() < MAX_SCALE)
            && shift.iter().all(|shift| shift.abs() < MAX_SHIFT);
        is_moderate.then_some(ScaledProduct { contraction: self.contraction, scale, shift, shifts })
    }

    fn is_scaled(&self) -> bool {
        self.scale.iter().any(|&scale| scale != 1.0)
    }

    fn is_shorter(&self) -> bool {
        self.is_scaled() || self.shifts > 1
    }

    fn build(&self, rewriter: &mut Rewriter) -> Result<Value> {
        let mut operands = rewriter.enter(self.contraction);
        let b = &mut rewriter.builder;
        if self.is_scaled() {
            operands[1] = by_channel(b, BinaryOp::Mul, operands[1], &self.scale)?;
        }
        let result = b.apply(self.contraction.op.clone(), &operands)?;
        if self.shifts == 0 {
            Ok(result)
        } else {
            by_channel(b, BinaryOp::Add, result, &self.shift)
        }
    }
}

/// The constant behind a value that varies along its last axis at most.
pub(crate) fn per_channel(graph: &Graph, mut value: Value) -> Option<&Tensor> {
    if let Op::Broadcast(_) = graph.producer(value)?.op {
        value = graph.producer(value)?.operands[0];
    }
    let (_, others) = graph.shape(value).split_last()?;
    graph
        .constant(value)
        .filter(|numbers| numbers.count() > 0 && others.iter().all(|&size| size == Dim::ONE))
}

fn by_channel(b: &mut Builder, op: BinaryOp, x: Value, numbers: &[f64]) -> Result<Value> {
    let vector = Tensor::from_fn(b.dtype(x), &[numbers.len()], |at| Scalar::Float(numbers[at]));
    let vector = b.constant(vector);
    b.binary(op, x, vector)
}
