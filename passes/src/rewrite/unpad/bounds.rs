//! What is certain of one element of a value, given some elements of the mask.
//!
//! The element's index is made of symbols, and is followed back through the graph. Integers that
//! are computed from it stay exact, so a mask is recognised however an exporter has indexed it.

use std::collections::HashMap;

use pdc_ir::{
    Atom, BinaryOp, CompareOp, DType, Dim, Graph, Node, Op, OpClass, Symbol, UnaryOp, Value,
};

use super::interval::Known;
use super::layout::Layout;

/// How many elements one question may look at.
const MAX_STEPS: usize = 512;

pub(super) struct Bounds<'a> {
    graph: &'a Graph,
    mask: Value,
    /// The mask's sizes, whose symbols stand for all of the same name.
    sizes: [Dim; 2],
    /// The size of the axis along which each symbol for an index lies.
    limits: HashMap<Symbol, Dim>,
    assumed: Vec<([Dim; 2], bool)>,
    found: HashMap<(Value, Vec<Dim>), Known>,
    steps_left: usize,
}

impl<'a> Bounds<'a> {
    pub fn new(graph: &'a Graph, mask: Value, sizes: [Dim; 2]) -> Bounds<'a> {
        let (limits, assumed, found, steps_left) = Default::default();
        Bounds { graph, mask, sizes, limits, assumed, found, steps_left }
    }

    /// An index along an axis of this size, of which nothing else is known.
    pub fn any(&mut self, size: Dim) -> Dim {
        if size == Dim::ONE {
            return Dim::ZERO;
        }
        let last = size.range().1.max(1) - 1;
        let symbol = Symbol::ranged(&format!("\0index {}", self.limits.len()), 0, last);
        self.limits.insert(symbol, size);
        symbol.into()
    }

    /// The index of any element that belongs to one position.
    pub fn any_element(&mut self, layout: Layout, shape: &[Dim], position: [Dim; 2]) -> Vec<Dim> {
        let axes = layout.factors(shape).expect("the digits fit");
        let mut index = vec![Dim::ZERO; shape.len()];
        for (at, factors) in index.iter_mut().zip(axes) {
            for factor in factors {
                let part = factor.digit.map_or_else(|| self.any(factor.size), |it| position[it]);
                *at = *at * factor.size + part;
            }
        }
        index
    }

    /// Says for some positions whether they are tokens.
    pub fn assume(&mut self, positions: impl IntoIterator<Item = ([Dim; 2], bool)>) {
        self.assumed = positions.into_iter().collect();
        self.found.clear();
    }

    /// The least and the greatest that an element can be.
    pub fn of(&mut self, value: Value, index: &[Dim]) -> (f64, f64) {
        self.steps_left = MAX_STEPS;
        self.element(value, index).range()
    }

    /// An element that is an integer, if it is certain.
    pub fn exactly(&mut self, value: Value, index: &[Dim]) -> Option<Dim> {
        self.steps_left = MAX_STEPS;
        match self.element(value, index) {
            Known::Exact(dim) => Some(dim),
            Known::Between(..) => None,
        }
    }

    fn element(&mut self, value: Value, index: &[Dim]) -> Known {
        let key = (value, index.to_vec());
        let dtype = self.graph.ty(value).dtype;
        if let Some(&known) = self.found.get(&key) {
            return known;
        }
        self.steps_left = self.steps_left.saturating_sub(1);
        let known = match self.graph.producer(value) {
            Some(node) if self.steps_left > 0 => self.result(node, index),
            None if value == self.mask => {
                let assumed = self.assumed.iter().find(|(position, _)| position == index);
                Some(assumed.map_or(Known::Between(0.0, 1.0), |&(_, is_token)| is_token.into()))
            }
            _ => None,
        };
        let known = known.and_then(|known| known.as_type(dtype)).unwrap_or(Known::any(dtype));
        self.found.insert(key, known);
        known
    }

    fn result(&mut self, node: &Node, index: &[Dim]) -> Option<Known> {
        let mut index = index.to_vec();
        match (&node.op, &node.operands[..]) {
            (Op::Constant(tensor), _) => {
                return match self.flat(node.results[0], &index).as_size() {
                    Some(at) if at < tensor.count() => Known::among([tensor.get(at)]),
                    _ => Known::among(tensor.scalars()),
                };
            }
            (Op::Dims { dims, .. }, _) => {
                let dim = *dims.get(self.flat(node.results[0], &index).as_size()?)?;
                return Some(Known::Exact(self.current(dim)));
            }
            (&Op::Iota { axis, .. }, _) => return Some(Known::Exact(index[axis])),
            (&Op::WrapIndex(size), &[x]) => {
                let x = self.element(x, &index);
                return match x.range() {
                    (0.0.., _) => Some(x),
                    (_, ..0.0) => x.apply(BinaryOp::Add, Known::Exact(self.current(size))),
                    _ => None,
                };
            }
            (op, operands) if op.class() == OpClass::Elementwise => {
                let operands = Vec::from_iter(operands.iter().map(|&x| self.element(x, &index)));
                return elementwise(op, &operands, self.graph.ty(node.results[0]).dtype);
            }
            (&Op::Concat { axis }, parts) => return self.among_parts(parts, axis, index),

            (Op::Reshape(_), &[x]) => index = self.unravel(x, self.flat(node.results[0], &index)),
            (Op::Transpose(order), _) => {
                order.iter().zip(index.clone()).for_each(|(&axis, at)| index[axis] = at);
            }
            (Op::Broadcast(to), &[x]) => {
                for axis in (0..to.len()).filter(|&axis| self.graph.shape(x)[axis] != to[axis]) {
                    index[axis] = self.any(self.graph.shape(x)[axis]);
                }
            }
            (Op::Slice(spans), _) => {
                for (at, span) in index.iter_mut().zip(spans) {
                    *at = self.current(span.start + span.step * *at);
                }
            }
            (&Op::Gather { axis }, &[x, indices]) => {
                index[axis] = match self.element(indices, &[index[axis]]) {
                    Known::Exact(at) if at.range().0 >= 0 => at,
                    _ => self.any(self.graph.shape(x)[axis]),
                };
            }
            _ => return None,
        }
        Some(self.element(node.operands[0], &index))
    }

    fn among_parts(&mut self, parts: &[Value], axis: usize, mut index: Vec<Dim>) -> Option<Known> {
        let mut at = index[axis];
        let mut all = None::<Known>;
        for &part in parts {
            let size = self.current(self.graph.shape(part)[axis]);
            if at.range().1 >= 0 && size.at_most(at) != Some(true) {
                index[axis] = if self.is_below(at, size) { at } else { self.any(size) };
                let known = self.element(part, &index);
                all = Some(all.map_or(known, |all| all.or(known)));
            }
            at = at - size;
        }
        all
    }

    fn current(&self, dim: Dim) -> Dim {
        dim.substitute(&|symbol| {
            let is_it = |size: &Dim| size.as_symbol().is_some_and(|it| it.name() == symbol.name());
            self.sizes.into_iter().find(is_it)
        })
    }

    fn flat(&self, value: Value, index: &[Dim]) -> Dim {
        let axes = self.graph.shape(value).iter().zip(index);
        axes.fold(Dim::ZERO, |flat, (&size, &at)| flat * self.current(size) + at)
    }

    fn unravel(&mut self, value: Value, mut flat: Dim) -> Vec<Dim> {
        let mut index = self.graph.shape(value).to_vec();
        for (axis, at) in index.iter_mut().enumerate().rev() {
            let size = self.current(*at);
            (flat, *at) = match flat.divide_terms(size) {
                _ if axis == 0 => (Dim::ZERO, flat),
                (outer, rest) if self.is_below(rest, size) => (outer, rest),
                _ => (flat.floor_div(size), flat.modulo(size)),
            };
        }
        index
    }

    /// Whether an index is surely in `0..size`. A sum of products is greatest where each index is.
    fn is_below(&self, at: Dim, size: Dim) -> bool {
        let is_size = |atom: &Atom| matches!(atom, Atom::Symbol(symbol) if symbol.range().0 >= 0);
        let grows =
            at.terms().iter().all(|it| it.coefficient > 0 && it.factors.iter().all(is_size));
        let greatest = at.substitute(&|symbol| Some(self.current(*self.limits.get(&symbol)?) - 1));
        at == Dim::ZERO || grows && greatest.at_most(size - 1) == Some(true)
    }
}

fn elementwise(op: &Op, operands: &[Known], dtype: DType) -> Option<Known> {
    let zero = Known::Exact(Dim::ZERO);
    let not = |x: Known| Known::from(true).apply(BinaryOp::Sub, x);
    match (op, operands) {
        (Op::Cast(DType::Bool), &[x]) => not(x.compare(CompareOp::Equal, zero)?),
        (Op::Cast(_), &[x]) => Some(x),
        (Op::Unary(UnaryOp::Log), &[x]) => {
            Known::among(<[f64; 2]>::from(x.range()).map(|bound| bound.ln().into()))
        }
        (Op::Unary(UnaryOp::Not), &[x]) if dtype == DType::Bool => not(x),
        (Op::Unary(UnaryOp::Neg), &[x]) => zero.apply(BinaryOp::Sub, x),
        (Op::Unary(UnaryOp::Abs), &[x]) => {
            // The two ranges alone do not show that one of the numbers is not negative.
            x.apply(BinaryOp::Max, zero.apply(BinaryOp::Sub, x)?)?.apply(BinaryOp::Max, zero)
        }
        (Op::Binary(BinaryOp::And), &[a, b]) if dtype == DType::Bool => a.apply(BinaryOp::Min, b),
        (Op::Binary(BinaryOp::Or), &[a, b]) if dtype == DType::Bool => a.apply(BinaryOp::Max, b),
        (&Op::Binary(op), &[a, b]) => a.apply(op, b),
        (&Op::Compare(op), &[a, b]) => a.compare(op, b),
        (Op::Select, &[condition, then, otherwise]) => Some(match condition.range() {
            (1.0, _) => then,
            (_, 0.0) => otherwise,
            _ => then.or(otherwise),
        }),
        _ => None,
    }
}
