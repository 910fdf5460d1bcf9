//! How an attention's bias depends on the positions of the query and the key.

use std::collections::HashSet;

use pdc_ir::{BinaryOp, CompareOp, DType, Dim, Graph, Op, OpClass, Scalar, Value};
use pdc_passes::processor::gpu::WARP;

use crate::kernel::{KernelBuilder, Var, stride_of};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::views::operand_index;

/// Sums with a greater constant could wrap round, which formulas of dims do not.
const MAX_CONSTANT: u64 = 1 << 40;

/// A comparison in a bias, such as `key <= query + past`, whose sides are linear in the positions.
pub(super) struct Comparison {
    value: Value,
    bias: Value,
    op: CompareOp,
    /// How much its left side gains on its right one with each query, and with each key.
    strides: [i64; 2],
}

/// A comparison within a rectangle of queries and keys.
pub(super) struct PlacedComparison<'a> {
    comparison: &'a Comparison,
    /// Its left side less its right one, at the first query and the first key.
    first: Dim,
}

/// Whether a `bias` is the same for every query, and its comparisons that depend on the key.
pub(super) fn analyse(body: &Graph, bias: Value) -> (bool, Vec<Comparison>) {
    let &[items, heads, queries, keys] = body.shape(bias) else { unreachable!("it has four axes") };
    let mut found = (false, Vec::new());
    // The builder puts each value in the outermost loop that it can, which shows what it depends
    // on.
    KernelBuilder::for_gpu(WARP).for_each_index(&[items, heads, keys, queries], &mut |k, index| {
        let &[item, head, key, query] = index else { unreachable!("there are four loops") };
        let is_outside = |k: &mut KernelBuilder, var: Var, position: Dim| {
            let counter = k.index(position);
            position == Dim::ZERO || k.depth(var) < k.depth(counter)
        };
        let index = [item, head, query, key];
        let element = Evaluator::new(body).at(k, bias, &index);
        found.0 = is_outside(k, element, query);

        let linear = |(value, op): (Value, CompareOp)| {
            let difference = difference(k, body, bias, value, index)?;
            let stride =
                |position: Dim| stride_of(difference, position.as_symbol()?)?.as_constant();
            let strides = [stride(query)?, stride(key).filter(|&stride| stride != 0)?];
            let rest = k.index(difference - query * strides[0] - key * strides[1]);
            is_outside(k, rest, key).then_some(Comparison { value, bias, op, strides })
        };
        let orderings = body.nodes().iter().filter_map(|node| match node.op {
            Op::Compare(op @ (CompareOp::Less | CompareOp::LessEqual)) => {
                Some((node.results[0], op))
            }
            _ => None,
        });
        found.1 = orderings.filter_map(linear).collect();
    });
    found
}

impl Comparison {
    /// The comparison in a rectangle of this `shape`, which starts at the index `corner` in the
    /// bias.
    pub fn place(
        &self,
        k: &mut KernelBuilder,
        body: &Graph,
        corner: [Dim; 4],
        shape: [i64; 2],
    ) -> PlacedComparison<'_> {
        let first = difference(k, body, self.bias, self.value, corner).expect("it was analysed");
        // A greater difference has the same outcomes as this one, which fits in 32 bits.
        let most = (0..2).map(|axis| self.strides[axis].abs() * shape[axis]).sum::<i64>();
        PlacedComparison { comparison: self, first: first.clamp(-most, most) }
    }
}

impl PlacedComparison<'_> {
    pub fn value(&self) -> Value {
        self.comparison.value
    }

    /// Whether it holds for the query and the key at a `position` in the rectangle.
    pub fn outcome(&self, k: &mut KernelBuilder, [query, key]: [Dim; 2]) -> Var {
        let Comparison { op, strides: [per_query, per_key], .. } = *self.comparison;
        let left = k.index(key * per_key);
        let right = k.index(query * -per_query - self.first);
        k.compare(op, left, right)
    }

    /// Its outcomes at the two extremes of a part of the rectangle, which has these `extents` from
    /// a `corner` on. If they agree, so do all the others there.
    pub fn extremes(&self, k: &mut KernelBuilder, corner: [Dim; 2], extents: [i64; 2]) -> [Var; 2] {
        [-1, 1].map(|sign| {
            let is_far = |axis: usize| self.comparison.strides[axis].signum() == sign;
            let position =
                [0, 1].map(|axis| corner[axis] + i64::from(is_far(axis)) * (extents[axis] - 1));
            self.outcome(k, position)
        })
    }
}

/// The left side of a `comparison` less its right side, where the `bias` at `index` reads it. There
/// is none unless the bias reads it at just one place, and both sides are sums of positions.
fn difference(
    k: &mut KernelBuilder,
    body: &Graph,
    bias: Value,
    comparison: Value,
    index: [Dim; 4],
) -> Option<Dim> {
    let mut pending = vec![(bias, index.to_vec())];
    let mut seen = HashSet::new();
    while let Some((value, index)) = pending.pop() {
        let is_new = seen.insert((value, index.clone()));
        let Some(node) = body.producer(value).filter(|_| is_new) else { continue };
        for &x in &node.operands {
            match node.op.class() {
                OpClass::Elementwise => pending.push((x, index.clone())),
                OpClass::View => {
                    pending.push((x, operand_index(k, &node.op, body.shape(x), &index)))
                }
                _ => return None,
            }
        }
    }
    let places = Vec::from_iter(seen.iter().filter(|(value, _)| *value == comparison));
    let [(_, index)] = places[..] else { return None };
    let sides = &body.producer(comparison)?.operands;
    Some(formula(k, body, sides[0], index)? - formula(k, body, sides[1], index)?)
}

/// The element of `value` at `index`, if it is a sum of positions, sizes and small numbers.
fn formula(k: &mut KernelBuilder, body: &Graph, value: Value, index: &[Dim]) -> Option<Dim> {
    let node = body.producer(value).filter(|_| body.ty(value).dtype == DType::I64)?;
    let dim = match (&node.op, &node.operands[..]) {
        (&Op::Iota { axis, .. }, _) => index[axis],
        (Op::Dims { dims, .. }, _) if dims.len() == 1 => dims[0],
        (Op::Constant(tensor), _) => match tensor.get(0) {
            Scalar::Int(number) => i64::try_from(number).ok()?.into(),
            _ => return None,
        },
        (&Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub)), &[a, b]) => {
            let a = formula(k, body, a, index)?;
            let b = formula(k, body, b, index)?;
            if op == BinaryOp::Add { a + b } else { a - b }
        }
        (view, &[x]) if view.class() == OpClass::View => {
            let inner = operand_index(k, view, body.shape(x), index);
            formula(k, body, x, &inner)?
        }
        _ => return None,
    };
    let is_small = dim.terms().iter().all(|term| term.coefficient.unsigned_abs() <= MAX_CONSTANT);
    (is_small && !dim.overflowed()).then_some(dim)
}
