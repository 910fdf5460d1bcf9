//! Stores the constant weights of products and convolutions as tensor cores read them: with the
//! depth contiguous. The op then takes a transposed view, which fusion copies into its kernel.
//!
//! ```text
//! matmul x, w[depth, columns]      =>  matmul x, transpose(w[columns, depth])
//! conv x, w[taps.., in, out]       =>  conv x, transpose(w[out, taps.., in])
//! ```
//!
//! A kernel copies its operands in aligned runs of 4, 8 or 16 bytes. If the channels of a pixel do
//! not fill such runs, as the 3 of an image do not, both operands get more channels of zeros.
//!
//! This pass follows the last that folds constants, which would undo it.

use std::collections::{HashMap, HashSet};

use pdc_ir::{DType, Dim, Graph, Node, Op, Result, Tensor, Value};

use crate::canonical::{dce, fold_constants};
use crate::lower::constant_operand::ConstantOperand;
use crate::processor::gpu::{MIN_COPY_BYTES, MIN_TILED_COLUMNS, VECTOR_BYTES};
use crate::rebuild::rebuild;

pub(crate) fn run(graph: &Graph, tf32: bool) -> Result<Graph> {
    let mut tables = HashSet::new();
    find_tables(graph, &mut tables);
    dce::run(&lay_out(graph, &tables, tf32)?)
}

/// Finds the constants that stay as they are, since something other than a product reads them.
fn find_tables(graph: &Graph, tables: &mut HashSet<Tensor>) {
    for node in graph.nodes().iter().filter(|node| !matches!(node.op, Op::Barrier | Op::Cast(_))) {
        let is_laid_out = weights_of(graph, node).is_some();
        let others = if is_laid_out { &node.operands[..1] } else { &node.operands[..] };
        let constants = others.iter().filter_map(|&operand| ConstantOperand::of(graph, operand));
        tables.extend(constants.map(|weights| weights.tensor.clone()));
        node.op.regions().into_iter().for_each(|region| find_tables(region, tables));
    }
}

/// The right operand of a node, if it is one to lay out.
fn weights_of<'a>(graph: &'a Graph, node: &Node) -> Option<ConstantOperand<'a>> {
    let weights = ConstantOperand::of(graph, *node.operands.get(1)?)?;
    let suits = match (&node.op, weights.tensor.shape()) {
        (Op::MatMul, [_, _]) => true,
        (Op::Conv(conv), [.., outputs]) => {
            conv.groups == 1 || outputs / conv.groups >= MIN_TILED_COLUMNS as usize
        }
        _ => false,
    };
    suits.then_some(weights)
}

fn lay_out(graph: &Graph, tables: &HashSet<Tensor>, tf32: bool) -> Result<Graph> {
    // So that weights with several users are transposed once.
    let mut built: HashMap<(Value, usize), Value> = HashMap::new();
    let recurse = |region: &Graph| lay_out(region, tables, tf32);
    rebuild(graph, recurse, |rewriter, node, operands| {
        let Some(weights) = weights_of(graph, node).filter(|it| !tables.contains(it.tensor)) else {
            return Ok(None);
        };
        let b = &mut rewriter.builder;
        let rank = weights.tensor.shape().len();
        let added = added_channels(&node.op, weights);
        let stored = match built.get(&(weights.constant, added)) {
            Some(&stored) => stored,
            None => {
                let mut tensor = depth_last(weights.tensor, added)?;
                // Once transposed, a tied table of embeddings is these very elements. It stays
                // as it is, so that it is stored once.
                if tf32 && tensor.dtype() == DType::F32 && !tables.contains(&tensor) {
                    tensor = round_to_tf32(&tensor)?;
                }
                b.constant(tensor)
            }
        };
        built.insert((weights.constant, added), stored);
        let view = b.move_axis(stored, 0, rank - 1)?;
        let right = weights.widen(b, view)?;
        let left = b.pad_axis(operands[0], b.rank(operands[0]) - 1, Dim::ZERO, added.into())?;
        b.apply(node.op.clone(), &[left, right]).map(Some)
    })
}

/// How many channels of zeros make whole runs of a convolution's input channels.
fn added_channels(op: &Op, weights: ConstantOperand) -> usize {
    let (Op::Conv(conv), &[.., channels, _]) = (op, weights.tensor.shape()) else { return 0 };
    let bytes = channels * weights.dtype.size();
    let whole = match bytes {
        _ if conv.groups > 1 || !weights.dtype.is_float() => bytes,
        ..VECTOR_BYTES => bytes.next_power_of_two().max(MIN_COPY_BYTES),
        // Short runs cost less than another pass over so many channels.
        _ if bytes.is_multiple_of(MIN_COPY_BYTES) => bytes,
        _ => bytes.next_multiple_of(VECTOR_BYTES),
    };
    (whole - bytes) / weights.dtype.size()
}

/// Moves the last axis to the front, and adds zeros to the one that is then last.
fn depth_last(tensor: &Tensor, zeros: usize) -> Result<Tensor> {
    let last = tensor.shape().len() - 1;
    let columns_first = Op::Transpose([last].into_iter().chain(0..last).collect());
    let transposed = fold_constants::evaluate(&columns_first, std::slice::from_ref(tensor))?;
    let mut amounts = vec![(Dim::ZERO, Dim::ZERO); last];
    amounts.push((Dim::ZERO, zeros.into()));
    fold_constants::evaluate(&Op::Pad(amounts), &[transposed, Tensor::scalar(tensor.dtype(), 0)])
}

/// Tensor cores cut off the bits that tf32 lacks, which would shrink every weight. Rounding them
/// beforehand halves the error, and leaves it no bias.
fn round_to_tf32(tensor: &Tensor) -> Result<Tensor> {
    const CUT_BITS: u32 = 13;
    const CUT: u32 = (1 << CUT_BITS) - 1;
    let round = |bytes: &[u8; 4]| {
        let bits = u32::from_le_bytes(*bytes);
        // A NaN whose payload lies in the cut bits would become an infinity.
        if f32::from_bits(bits).is_nan() {
            return f32::NAN.to_le_bytes();
        }
        let to_even = (bits >> CUT_BITS) & 1;
        let rounded = bits.wrapping_add(CUT / 2 + to_even) & !CUT;
        let are_finite = [bits, rounded].iter().all(|&bits| f32::from_bits(bits).is_finite());
        if are_finite { rounded.to_le_bytes() } else { *bytes }
    };
    let elements: Vec<[u8; 4]> = tensor.bytes().as_chunks().0.iter().map(round).collect();
    Tensor::from_bytes(DType::F32, tensor.shape(), elements.into_flattened())
}
