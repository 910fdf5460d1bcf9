//! Makes one product of *siblings*: products of one left operand by constant weights, such as the
//! queries, keys and values of attention. Their readers take slices of it, which are views.
//!
//! ```text
//! q = matmul(x, wq) + bq           all = matmul(x, [wq wk]) + [bq bk]
//! k = matmul(x, wk) + bk     =>    q = all[.., :n]
//!                                  k = all[.., n:]
//! ```
//!
//! A product whose result goes on into more elementwise ops stays apart, as the two of a gated
//! feed-forward block do. Those ops are its epilogue, and would need a kernel of their own. The
//! exception is ops whose result is rounded for another product, since that has its kernel anyway.
//!
//! On a CPU the siblings are products by weights in blocks. Other weights have been packed by now, and
//! are large enough to repay a launch each.

use std::collections::{BTreeMap, HashMap};

use pdc_format::abi::PANEL;
use pdc_ir::{
    BinaryOp, BlockWeights, Builder, Graph, Node, Op, OpClass, Result, Rewriter, Span, Tensor,
    Value,
};

use super::constant_operand::ConstantOperand;
use crate::canonical::dce;
use crate::canonical::fold_batch_norm::per_channel;
use crate::processor::gpu::VECTOR_BYTES;
use crate::rebuild::rebuild;

/// The ops by a constant for each column that may follow a sibling, in order: the scales of narrow
/// weights, a bias, and a scale. With each is the number that changes nothing.
const STEPS: [(BinaryOp, f64); 3] =
    [(BinaryOp::Mul, 1.0), (BinaryOp::Add, -0.0), (BinaryOp::Mul, 1.0)];

struct Sibling<'a> {
    product: &'a Node,
    /// The product's operands after the first: a matrix, or the arrays of weights in blocks.
    weights: Vec<ConstantOperand<'a>>,
    columns: usize,
    /// The constant of each of the [`STEPS`] that it has.
    constants: [Option<&'a Tensor>; STEPS.len()],
    /// The result of its last step.
    result: Value,
}

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    let families = families(graph);
    let mut places = HashMap::new();
    for (family, siblings) in families.iter().enumerate() {
        let mut start = 0;
        for sibling in siblings {
            places.insert(sibling.result, (family, Span::new(start, sibling.columns)));
            start += sibling.columns;
        }
    }
    let mut merged = vec![None; families.len()];
    let rebuilt = rebuild(graph, run, |rewriter, node, _| {
        let Some(&(family, span)) = places.get(&node.results[0]) else { return Ok(None) };
        let all = match merged[family] {
            Some(all) => all,
            None => *merged[family].insert(merge(rewriter, &families[family])?),
        };
        let b = &mut rewriter.builder;
        b.slice(all, b.rank(all) - 1, span).map(Some)
    })?;
    dce::run(&rebuilt)
}

/// The groups of two or more siblings.
fn families(graph: &Graph) -> Vec<Vec<Sibling<'_>>> {
    let readers = Readers::of(graph);
    let mut families: BTreeMap<_, Vec<Sibling>> = BTreeMap::new();
    for sibling in graph.nodes().iter().filter_map(|node| Sibling::of(graph, &readers, node)) {
        let dtypes = Vec::from_iter(sibling.weights.iter().map(|it| it.tensor.dtype().name()));
        let format = sibling.blocks().map(|blocks| (blocks.bits, blocks.block));
        let key = (sibling.product.operands[0], dtypes, format);
        families.entry(key).or_default().push(sibling);
    }
    families.into_values().filter(|siblings| siblings.len() > 1).collect()
}

/// How each value of a graph is read.
struct Readers<'a> {
    counts: Vec<usize>,
    first: Vec<Option<&'a Node>>,
    /// Whether some reader, perhaps after reshapes, cannot be part of a product's epilogue.
    is_stored_anyway: Vec<bool>,
    /// Whether it needs a buffer of its own, so that a slice would have to be copied.
    needs_buffer: Vec<bool>,
}

impl<'a> Readers<'a> {
    fn of(graph: &'a Graph) -> Readers<'a> {
        let mut first = vec![None; graph.value_count()];
        let mut is_stored_anyway = vec![false; graph.value_count()];
        let mut needs_buffer = vec![false; graph.value_count()];
        graph.outputs().iter().for_each(|output| needs_buffer[output.index()] = true);
        // Whether it reaches a rounding by way of elementwise ops.
        let mut is_rounded = vec![false; graph.value_count()];
        for node in graph.nodes().iter().rev() {
            let result = || node.results[0].index();
            let (stores, takes_buffer, rounds) = match (&node.op, node.op.class()) {
                (Op::Reshape(_), _) => {
                    (is_stored_anyway[result()], needs_buffer[result()], is_rounded[result()])
                }
                (Op::RoundGroups { .. }, _) => (true, false, true),
                (_, OpClass::Elementwise) => (is_rounded[result()], false, is_rounded[result()]),
                (_, class) => (true, matches!(class, OpClass::Effect | OpClass::Nested), false),
            };
            for operand in &node.operands {
                first[operand.index()] = Some(node);
                is_stored_anyway[operand.index()] |= stores;
                needs_buffer[operand.index()] |= takes_buffer;
                is_rounded[operand.index()] |= rounds;
            }
        }
        Readers { counts: graph.use_counts(), first, is_stored_anyway, needs_buffer }
    }

    fn only(&self, value: Value) -> Option<&'a Node> {
        self.first[value.index()].filter(|_| self.counts[value.index()] == 1)
    }
}

impl<'a> Sibling<'a> {
    fn of(graph: &'a Graph, readers: &Readers<'a>, product: &'a Node) -> Option<Sibling<'a>> {
        let column_multiple = match product.op {
            Op::MatMul if graph.ty(product.operands[1]).rank() == 2 => {
                VECTOR_BYTES / graph.ty(product.operands[1]).dtype.size()
            }
            Op::BlockMatMul(_) => PANEL,
            _ => return None,
        };
        let ty = graph.ty(product.results[0]);
        let columns = ty.shape.last()?.as_size().filter(|_| ty.dtype.is_float())?;
        let constant = |&operand: &Value| {
            let weights = ConstantOperand::of(graph, operand)?;
            // Weights that have another user would be stored twice.
            readers.only(operand).and(readers.only(weights.constant)).and(Some(weights))
        };
        let weights = product.operands[1..].iter().map(constant).collect::<Option<_>>()?;

        let mut result = product.results[0];
        let constants = STEPS.map(|(op, _)| {
            let step = readers.only(result).filter(|step| step.op == Op::Binary(op))?;
            let other = step.operands.iter().find(|&&operand| operand != result)?;
            per_channel(graph, *other).inspect(|_| result = step.results[0])
        });
        let suits = readers.is_stored_anyway[result.index()]
            && !readers.needs_buffer[result.index()]
            && columns.is_multiple_of(column_multiple);
        suits.then_some(Sibling { product, weights, columns, constants, result })
    }

    fn blocks(&self) -> Option<BlockWeights> {
        match self.product.op {
            Op::BlockMatMul(blocks) => Some(blocks),
            _ => None,
        }
    }
}

/// Builds the results of all the siblings, side by side.
fn merge(rewriter: &mut Rewriter, siblings: &[Sibling]) -> Result<Value> {
    let eldest = &siblings[0];
    let left = rewriter.values(&eldest.product.operands[..1])[0];
    let b = &mut rewriter.builder;
    b.set_origin(eldest.product.origin.clone());
    let mut operands = vec![left];
    let op = if let Some(blocks) = eldest.blocks() {
        let blocks = BlockWeights { columns: siblings.iter().map(|it| it.columns).sum(), ..blocks };
        for array in 0..eldest.weights.len() {
            operands.push(b.constant(joined_panels(siblings, array, blocks)?));
        }
        Op::BlockMatMul(blocks)
    } else {
        let stored = joined(b, siblings.iter().map(|it| it.weights[0].tensor.clone()).collect())?;
        operands.push(eldest.weights[0].widen(b, stored)?);
        Op::MatMul
    };
    let mut all = b.apply(op, &operands)?;
    let dtype = b.dtype(all);
    for (step, (op, neutral)) in STEPS.into_iter().enumerate() {
        if siblings.iter().all(|sibling| sibling.constants[step].is_none()) {
            continue;
        }
        let row = |sibling: &Sibling| {
            let constant = sibling.constants[step];
            Tensor::from_fn(dtype, &[1, sibling.columns], |column| {
                constant.map_or(neutral.into(), |numbers| numbers.get(column % numbers.count()))
            })
        };
        let numbers = joined(b, siblings.iter().map(row).collect())?;
        all = b.binary(op, all, numbers)?;
    }
    Ok(all)
}

/// A constant of matrices side by side.
fn joined(b: &mut Builder, matrices: Vec<Tensor>) -> Result<Value> {
    Ok(b.constant(pdc_ir::evaluate(&Op::Concat { axis: 1 }, &matrices)?))
}

/// One of the arrays of the `merged` weights in blocks, from the panels of each sibling's.
fn joined_panels(siblings: &[Sibling], array: usize, merged: BlockWeights) -> Result<Tensor> {
    let eldest = siblings[0].weights[array].tensor;
    let panel_bytes = eldest.bytes().len() / eldest.shape()[0];
    let panels = siblings.iter().flat_map(|sibling| {
        let order = BlockWeights { columns: sibling.columns, ..merged }.order();
        let stored = sibling.weights[array].tensor.bytes();
        (0..sibling.columns / PANEL)
            .map(move |panel| &stored[order.position(panel) * panel_bytes..])
    });
    let mut bytes = vec![0; merged.order().panels() * panel_bytes];
    for (panel, from) in panels.enumerate() {
        let to = &mut bytes[merged.order().position(panel) * panel_bytes..];
        to[..panel_bytes].copy_from_slice(&from[..panel_bytes]);
    }
    let shape = [&[merged.order().panels()], &eldest.shape()[1..]].concat();
    Tensor::from_bytes(eldest.dtype(), &shape, bytes)
}
