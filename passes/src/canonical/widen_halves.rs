//! Makes 16-bit floats a storage type: only moved, and cast to and from `f32`. The exception is
//! an op that the processor has a schedule for as it is, such as a product on tensor cores.
//!
//! A result of arithmetic gets two forms: the `f32` that was computed, and its rounding. More
//! arithmetic reads the first. Whichever form nothing reads is dead code.
//!
//! Some operators, such as a mean, are imported with casts to `f32` and back. Those are no casts of
//! the model's, and do not break a chain: squares that overflow `f16` still have a mean and a root.
//!
//! On a GPU, where memory is the limit, a value between kernels keeps the model's 16 bits. So the
//! pass widens only the ops that sum or that stand for formulas, each by itself. Fusion then calls
//! [`within_kernel`] for the rest, and chains end where kernels do.

use std::collections::HashMap;

use pdc_ir::{BinaryOp, Builder, DType, Graph, Node, Op, OpClass, Result, UnaryOp, Value};

use crate::Processor;
use crate::canonical::dce;
use crate::exactness::is_step;
use crate::rebuild::{buffer, rebuild};

pub(crate) fn run(graph: &Graph, processor: Processor) -> Result<Graph> {
    if !processor.is_gpu() {
        return in_chains(graph, processor);
    }
    let recurse = |region: &Graph| run(region, processor);
    rebuild(graph, recurse, |rewriter, node, operands| {
        let result = graph.ty(node.results[0]);
        let waits = node.op.class() == OpClass::Elementwise || only_moves(&node.op);
        if waits || !has_halves(graph, node) || processor.schedules(&node.op, result) {
            return Ok(None);
        }
        Unrounded::default().widen(&mut rewriter.builder, &node.op, operands, result.dtype)
    })
}

/// Widens what is left in the region of a GPU's kernel.
pub(crate) fn within_kernel(body: Graph, processor: Processor) -> Result<Graph> {
    if processor.is_gpu() && body.nodes().iter().any(|node| has_halves(&body, node)) {
        return dce::run(&in_chains(&body, processor)?);
    }
    Ok(body)
}

fn has_halves(graph: &Graph, node: &Node) -> bool {
    node.operands.iter().chain(&node.results).any(|&value| graph.ty(value).dtype.is_half())
}

fn in_chains(graph: &Graph, processor: Processor) -> Result<Graph> {
    let mut unrounded = Unrounded::default();
    let uses = uses_within_source_nodes(graph);
    let recurse = |region: &Graph| in_chains(region, processor);
    rebuild(graph, recurse, |rewriter, node, operands| {
        let b = &mut rewriter.builder;
        let result = graph.ty(node.results[0]);
        // In a kernel, a join or a scatter must stay last if it is to work in place.
        let stays = processor.is_gpu() && node.op.class() == OpClass::Movement;
        if stays || !has_halves(graph, node) {
            return Ok(None);
        }
        if processor.schedules(&node.op, result) {
            let has_epilogue = processor.is_gpu() && node.results != graph.outputs();
            return has_epilogue.then(|| unrounded.sums(b, &node.op, operands)).transpose();
        }
        if is_working_cast(graph, node, &uses) {
            return unrounded.see_through(b, operands[0], result.dtype).map(Some);
        }
        if processor.is_gpu() {
            if let Some(signed) = unrounded.change_sign(b, &node.op, operands)? {
                return Ok(Some(signed));
            }
            unrounded.add_numbers(b, &node.op, operands)?;
        }
        unrounded.widen(b, &node.op, operands, result.dtype)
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

    /// A product on tensor cores. Its schedule gives the sums, as they are, to a cast that follows
    /// it at once. So a reader that needs them rounded gets a cast back.
    fn sums(&mut self, b: &mut Builder, product: &Op, operands: &[Value]) -> Result<Value> {
        let narrow = b.apply(product.clone(), operands)?;
        let sums = b.cast(narrow, DType::F32)?;
        self.see_through(b, sums, b.dtype(narrow))
    }

    /// `Abs` or `Neg` of a stored value, by its sign bit alone, as IEEE 754 defines them. A GPU
    /// that narrowed the result from `f32` would change the other bits of a NaN.
    fn change_sign(&self, b: &mut Builder, op: &Op, operands: &[Value]) -> Result<Option<Value>> {
        let (change, mask, x) = match (op, operands) {
            (Op::Unary(UnaryOp::Abs), &[x]) => (BinaryOp::And, 0x7fff, x),
            (Op::Unary(UnaryOp::Neg), &[x]) => (BinaryOp::Xor, 0x8000, x),
            _ => return Ok(None),
        };
        if self.0.contains_key(&x) {
            return Ok(None);
        }
        let bits = b.apply(Op::Bitcast(DType::U16), &[x])?;
        let mask = b.full(&b.ty(bits).clone(), mask)?;
        let changed = b.apply(Op::Binary(change), &[bits, mask])?;
        b.apply(Op::Bitcast(b.dtype(x)), &[changed]).map(Some)
    }

    /// Widens the operands of arithmetic that are one known number, since no later pass folds them.
    fn add_numbers(&mut self, b: &mut Builder, op: &Op, operands: &[Value]) -> Result<()> {
        for &operand in operands.iter().filter(|_| matches!(op, Op::Binary(_))) {
            if let Some(number) = b.known_splat(operand) {
                let wide = b.full(&b.ty(operand).with_dtype(DType::F32), number)?;
                self.0.insert(operand, wide);
            }
        }
        Ok(())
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
            // A cache keeps its 16 bits, or each step would convert and rewrite all of it.
            Op::Concat { axis: 0 }
                if b.graph().producer(buffer(b.graph(), operands[0])).is_none() =>
            {
                return Ok(None);
            }
            Op::Scatter { combine: None, .. } | Op::FillCache { .. }
                if !self.0.contains_key(&operands[0]) =>
            {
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
        Op::Select | Op::Barrier | Op::FillCache { .. } => true,
        _ => matches!(op.class(), OpClass::View | OpClass::Movement),
    }
}
