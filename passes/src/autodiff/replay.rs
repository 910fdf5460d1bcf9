//! Running a region a second time, with the same outcome.

use std::collections::HashMap;

use pdc_ir::{BinaryOp, Builder, DType, Dim, Graph, Node, Op, Result, Symbol, Type, Value};

use crate::rebuild::any_op;

/// Builds the nodes of a region on `inputs`, each by `build`, and returns its outputs.
pub(super) fn inline(
    b: &mut Builder,
    region: &Graph,
    inputs: &[Value],
    mut build: impl FnMut(&mut Builder, &Node, &[Value]) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    let origin = b.origin().clone();
    let mut copies: HashMap<Value, Value> =
        region.inputs().iter().copied().zip(inputs.iter().copied()).collect();
    for node in region.nodes() {
        b.set_origin(node.origin.clone());
        let operands: Vec<Value> = node.operands.iter().map(|operand| copies[operand]).collect();
        copies.extend(node.results.iter().copied().zip(build(b, node, &operands)?));
    }
    b.set_origin(origin);
    Ok(region.outputs().iter().map(|output| copies[output]).collect())
}

/// Builds a node as it is.
pub(super) fn copy(b: &mut Builder, node: &Node, operands: &[Value]) -> Result<Vec<Value>> {
    b.push(node.op.clone(), operands)
}

/// New names for the symbols that a replay binds, since each symbol is bound only once.
#[derive(Default)]
pub(super) struct Renaming(HashMap<&'static str, &'static str>);

impl Renaming {
    /// Gives a symbol a new name from here on.
    pub(super) fn rename(&mut self, b: &mut Builder, symbol: Symbol) -> Symbol {
        let (least, greatest) = symbol.range();
        let fresh = b.fresh_symbol("n", least, greatest);
        self.0.insert(symbol.name(), fresh.name());
        fresh
    }

    fn dim(&self, dim: Dim) -> Dim {
        dim.substitute(&|symbol| {
            let (least, greatest) = symbol.range();
            Some(Symbol::ranged(self.0.get(symbol.name())?, least, greatest).into())
        })
    }

    pub(super) fn ty(&self, ty: &Type) -> Type {
        ty.map_dims(|dim| self.dim(dim))
    }

    /// Builds a region that draws no keys on `inputs`, and returns its outputs.
    pub(super) fn replay(
        &mut self,
        b: &mut Builder,
        region: &Graph,
        inputs: &[Value],
    ) -> Result<Vec<Value>> {
        inline(b, region, inputs, |b, node, operands| {
            let bound = region.bound_symbols(node).into_iter();
            let bound: Vec<Symbol> = bound.map(|symbol| self.rename(b, symbol)).collect();
            let mut op = match node.op {
                Op::Bind(_) => Op::Bind(bound),
                _ => node.op.map_dims(|dim| self.dim(dim)),
            };
            for nested in op.regions_mut() {
                let mut inner = b.region()?;
                let types = nested.types(nested.inputs()).into_iter();
                let inputs: Vec<Value> = types.map(|ty| inner.parameter(self.ty(ty))).collect();
                let outputs = self.replay(&mut inner, nested, &inputs)?;
                *nested = inner.finish_graph(&outputs).into();
            }
            b.push(op, operands)
        })
    }
}

/// Whether control flow draws a random key anywhere inside.
pub(super) fn draws_keys(op: &Op) -> bool {
    op.regions().iter().any(|region| any_op(region, &|op| *op == Op::RandomKey))
}

/// Control flow that derives its keys from `seed` rather than drawing them, so that it can be
/// replayed. A branch captures the seed. A loop carries it, as one more result.
pub(super) fn seeded(
    b: &Builder,
    node: &Node,
    operands: &[Value],
    seed: Value,
) -> Result<(Op, Vec<Value>)> {
    let is_loop = matches!(node.op, Op::While(_));
    let position = if is_loop { node.results.len() } else { operands.len() - 1 };
    let mut op = node.op.clone();
    for region in op.regions_mut() {
        let mut types: Vec<&Type> = region.types(region.inputs());
        types.insert(position, b.ty(seed));
        let mut inner = b.region()?;
        let mut inputs: Vec<Value> = types.iter().map(|&ty| inner.parameter(ty.clone())).collect();
        let mut keys = Keys(inputs.remove(position));
        let mut outputs = inline(&mut inner, region, &inputs, |b, node, operands| {
            if node.op == Op::RandomKey {
                Ok(vec![keys.next(b)?])
            } else if draws_keys(&node.op) {
                let seed = keys.next(b)?;
                let (op, operands) = seeded(b, node, operands, seed)?;
                b.push(op, &operands)
            } else {
                copy(b, node, operands)
            }
        })?;
        outputs.extend(is_loop.then_some(keys.0));
        *region = inner.finish_graph(&outputs).into();
    }
    let mut operands = operands.to_vec();
    operands.insert(1 + position, seed);
    Ok((op, operands))
}

/// The state of a SplitMix64 generator.
struct Keys(Value);

impl Keys {
    const INCREMENT: i64 = 0x9e37_79b9_7f4a_7c15_u64 as i64;
    const ROUNDS: [(i64, u64); 3] =
        [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)];

    fn next(&mut self, b: &mut Builder) -> Result<Value> {
        self.0 = b.add_scalar(self.0, Keys::INCREMENT)?;
        let mut bits = b.cast(self.0, DType::U64)?;
        for (shift, factor) in Keys::ROUNDS {
            let shift = b.scalar_like(bits, shift);
            let high = b.binary(BinaryOp::ShiftRight, bits, shift)?;
            let mixed = b.binary(BinaryOp::Xor, bits, high)?;
            bits = b.mul_scalar(mixed, factor as i64)?;
        }
        b.cast(bits, DType::I64)
    }
}
