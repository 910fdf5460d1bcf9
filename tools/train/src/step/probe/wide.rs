//! Copying a program with all its floats as `f64`, and with weights that hide nothing.

use std::collections::HashSet;

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, Graph, Node, Op, Program, Result, Rewriter, Tensor, Type, Value};

use crate::data::examples::rows_of;
use crate::step::splice::{self, name_outputs};

/// A table keeps only so many rows, since it may be larger than memory.
const TABLE_ROWS: usize = 1021;

/// The same inputs give the outputs as `f64`. States become constants, near their first values.
pub(super) fn in_f64(program: &Program) -> Result<Program> {
    let graph = program.graph();
    let mut b = Builder::trusting();
    let declared = splice::inputs(&mut b, program, Some)?.into_iter().flatten();
    let mut inputs: Vec<Value> = declared.map(|it| widened(&mut b, it)).collect::<Result<_>>()?;

    let whole = read_whole(graph);
    let mut random = fastrand::Rng::with_seed(0);
    for (state, value) in program.states().iter().zip(&graph.inputs()[program.inputs().len()..]) {
        let weight = wide_tensor(&state.initial, whole.contains(value))?;
        inputs.push(b.constant(perturbed(weight, &mut random)));
    }
    let outputs = copy(&mut b, graph, &inputs)?;
    name_outputs(b, program, &outputs)
}

/// Weights that start as zeros, or all equal, would hide what training later brings out. None
/// changes its sign, since the model may take its root.
fn perturbed(weight: Tensor, random: &mut fastrand::Rng) -> Tensor {
    if !weight.dtype().is_float() {
        return weight;
    }
    Tensor::from_fn(DType::F64, weight.shape(), |at| {
        let element = weight.get(at).to_f64();
        let change = 0.05 * random.f64();
        (if element == 0.0 { change } else { element * (1.0 - change) }).into()
    })
}

/// The values of which more is read than rows that are looked up. A state's update does not count.
fn read_whole(graph: &Graph) -> HashSet<Value> {
    let outputs = graph.outputs().iter().filter(|&&it| graph.producer(it).is_some());
    let operands = graph.nodes().iter().flat_map(|node| {
        let is_lookup = node.op == Op::Gather { axis: 0 };
        &node.operands[usize::from(is_lookup)..]
    });
    outputs.chain(operands).copied().collect()
}

fn wide_tensor(tensor: &Tensor, is_read_whole: bool) -> Result<Tensor> {
    match tensor.shape() {
        _ if !tensor.dtype().is_float() => Ok(tensor.clone()),
        [rows, row @ ..] if *rows > TABLE_ROWS && !is_read_whole => {
            let shape = [&[TABLE_ROWS], row].concat();
            let bytes = rows_of(tensor, 0..TABLE_ROWS).to_vec();
            Ok(Tensor::from_bytes(tensor.dtype(), &shape, bytes)?.cast(DType::F64))
        }
        _ => Ok(tensor.cast(DType::F64)),
    }
}

fn wide_type(ty: &Type) -> Type {
    ty.with_dtype(if ty.dtype.is_float() { DType::F64 } else { ty.dtype })
}

fn widened(b: &mut Builder, value: Value) -> Result<Value> {
    b.cast(value, wide_type(b.ty(value)).dtype)
}

fn copy(b: &mut Builder, graph: &Graph, inputs: &[Value]) -> Result<Vec<Value>> {
    let whole = read_whole(graph);
    let mut rewriter = Rewriter::with_inputs(graph, std::mem::take(b), inputs);
    for node in graph.nodes() {
        let operands = rewriter.enter(node);
        let b = &mut rewriter.builder;
        let results = match &node.op {
            Op::Constant(tensor) => {
                vec![b.constant(wide_tensor(tensor, whole.contains(&node.results[0]))?)]
            }
            Op::Cast(dtype) if dtype.is_float() => vec![b.cast(operands[0], DType::F64)?],
            Op::Gather { axis: 0 } if b.shape(operands[0]) != graph.shape(node.operands[0]) => {
                let rows = graph.shape(node.operands[0])[0];
                let ids = b.apply(Op::WrapIndex(rows), &[operands[1]])?;
                let ids = (of(ids) % TABLE_ROWS as f64).build(b)?;
                b.push(node.op.clone(), &[operands[0], ids])?
            }
            Op::Bitcast(_) | Op::Quantize(_) | Op::Dequantize(_) | Op::MayQuantize { .. } => {
                in_own_types(b, graph, node, &operands)?
            }
            op => {
                let op = with_wide_regions(b, op.clone())?;
                b.push(op, &operands)?
            }
        };
        rewriter.replace(&node.results, &results);
    }
    let outputs = rewriter.values(graph.outputs());
    *b = rewriter.builder;
    Ok(outputs)
}

/// Copies a node whose meaning depends on its element types.
fn in_own_types(
    b: &mut Builder,
    graph: &Graph,
    node: &Node,
    operands: &[Value],
) -> Result<Vec<Value>> {
    let typed = operands.iter().zip(graph.types(&node.operands));
    let narrow: Vec<Value> = typed.map(|(&it, ty)| b.cast(it, ty.dtype)).collect::<Result<_>>()?;
    b.push(node.op.clone(), &narrow)?.into_iter().map(|result| widened(b, result)).collect()
}

fn with_wide_regions(b: &Builder, mut op: Op) -> Result<Op> {
    if let Op::If { results, .. } = &mut op {
        results.iter_mut().for_each(|ty| *ty = wide_type(ty));
    }
    for region in op.regions_mut() {
        let mut inner = b.region()?;
        let types = region.types(region.inputs()).into_iter();
        let inputs = Vec::from_iter(types.map(|ty| inner.parameter(wide_type(ty))));
        let outputs = copy(&mut inner, region, &inputs)?;
        *region = inner.finish_graph(&outputs).into();
    }
    Ok(op)
}
