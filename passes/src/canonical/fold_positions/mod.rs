//! Works out arithmetic on positions, as in the masks of attention.
//!
//! Exporters spell a causal mask with ranges, gathers and running sums, all of which follow from
//! sizes alone. This pass tracks each such tensor as an [`Affine`] function of its position. A
//! comparison of two becomes a constant if their bounds decide it, and else a comparison of iotas,
//! which `recognise` can read. Sums of a mask of ones become sizes or iotas. A gather of consecutive
//! positions becomes a slice, and a scatter to all positions in turn becomes its updates.

mod affine;

use pdc_ir::{BinaryOp, Builder, CompareOp, DType, Dim, Graph, Node, Op, ReduceOp, Result, Span};
use pdc_ir::{UnaryOp, Value};

use crate::canonical::dce;
use crate::rebuild::rebuild;
use affine::Affine;

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    let mut forms = AffineForms { graph, forms: vec![None; graph.value_count()] };
    for node in graph.nodes().iter().filter(|node| node.results.len() == 1) {
        let result = node.results[0];
        if matches!(graph.ty(result).dtype, DType::I64 | DType::Bool) {
            forms.forms[result.index()] = forms.derive(node).filter(Affine::is_moderate);
        }
    }
    dce::run(&rebuild(graph, run, |rewriter, node, operands| match node.op {
        Op::Compare(_) => forms.build_comparison(&mut rewriter.builder, node),
        Op::Gather { axis } => {
            let span = forms.span(node.operands[1], graph.shape(node.operands[0])[axis]);
            span.map(|span| rewriter.builder.slice(operands[0], axis, span)).transpose()
        }
        Op::Scatter { axis, combine: None } => {
            let size = graph.shape(node.operands[0])[axis];
            let writes_all = forms.span(node.operands[1], size) == Some(Span::new(0, size));
            Ok(writes_all.then_some(operands[2]))
        }
        Op::Scan { .. } | Op::Reduce { .. } => {
            let result = graph.ty(node.results[0]);
            match forms.get(node.results[0]).filter(|_| result.dtype == DType::I64) {
                Some(form) => form.build(&mut rewriter.builder, &result.shape),
                None => Ok(None),
            }
        }
        _ => Ok(None),
    })?)
}

/// The form of each value that has one. A `bool` counts as 0 or 1.
struct AffineForms<'a> {
    graph: &'a Graph,
    forms: Vec<Option<Affine>>,
}

impl AffineForms<'_> {
    fn get(&self, value: Value) -> Option<&Affine> {
        self.forms[value.index()].as_ref()
    }

    /// The positions that a vector of indices picks, if they are consecutive and in range.
    fn span(&self, indices: Value, size: Dim) -> Option<Span> {
        let shape = self.graph.shape(indices);
        let form = self.get(indices).filter(|form| form.is_within(size))?;
        (form.strides(shape)? == [Dim::ONE]).then(|| Span::new(form.offset, shape[0]))
    }

    fn build_comparison(&self, b: &mut Builder, node: &Node) -> Result<Option<Value>> {
        let result = self.graph.ty(node.results[0]);
        if let Some(holds) = self.get(node.results[0]).and_then(|form| form.offset.as_constant()) {
            return b.full(result, holds).map(Some);
        }
        let mut sides = Vec::new();
        for form in node.operands.iter().filter_map(|&operand| self.get(operand)) {
            sides.extend(form.build(b, &result.shape)?);
        }
        (sides.len() == 2).then(|| b.apply(node.op.clone(), &sides)).transpose()
    }

    fn derive(&self, node: &Node) -> Option<Affine> {
        let shape = self.graph.shape(node.results[0]);
        let is_integer = self.graph.ty(node.results[0]).dtype == DType::I64;
        let operand = |position: usize| self.get(node.operands[position]);
        let from = node.operands.first().map_or(shape, |&first| self.graph.shape(first));
        let along = |axis: usize, stride: Dim| {
            (0..shape.len()).map(move |other| if other == axis { stride } else { Dim::ZERO })
        };
        Some(match &node.op {
            Op::Constant(tensor) => Affine::of_constant(tensor)?,
            Op::Dims { dims, .. } if dims.len() == 1 => Affine::uniform(dims[0], shape),
            &Op::Iota { axis, .. } => Affine::new(Dim::ZERO, shape, along(axis, Dim::ONE)),
            Op::Reshape(_) | Op::Cast(DType::I64) => operand(0)?.clone(),
            Op::Transpose(permutation) => {
                let strides = operand(0)?.strides(from)?;
                Affine::new(operand(0)?.offset, shape, permutation.iter().map(|&at| strides[at]))
            }
            Op::Broadcast(_) => {
                let strides = operand(0)?.strides(from)?;
                let is_known = |at: usize| from[at] == shape[at] || strides[at] == Dim::ZERO;
                (0..shape.len()).all(is_known).then_some(())?;
                Affine::new(operand(0)?.offset, shape, strides)
            }
            Op::Slice(spans) => self.slice(node.operands[0], spans)?,
            &Op::Concat { axis } => self.concat(&node.operands, axis, shape)?,
            Op::Gather { .. } if shape.len() == 1 => {
                operand(0)?.pick(operand(1).filter(|indices| indices.is_within(from[0]))?)?
            }
            &Op::WrapIndex(size) => operand(0).filter(|indices| indices.is_within(size))?.clone(),
            &Op::Scan { op: ReduceOp::Sum, axis } => {
                let step = operand(0)?.as_uniform()?;
                Affine::new(step, shape, along(axis, step))
            }
            Op::Reduce { op: ReduceOp::Sum, axes } if is_integer => {
                let count: Dim = axes.iter().map(|&axis| from[axis]).product();
                Affine::uniform(operand(0)?.as_uniform()? * count, shape)
            }
            Op::Unary(UnaryOp::Not) if !is_integer => {
                Affine::uniform(Dim::ONE - operand(0)?.as_uniform()?, shape)
            }
            Op::Binary(BinaryOp::Add) => operand(0)?.plus(operand(1)?, shape)?,
            Op::Binary(BinaryOp::Sub) => difference(operand(0)?, operand(1)?, shape)?,
            Op::Binary(BinaryOp::Mul) => match operand(0)?.as_uniform() {
                Some(factor) => operand(1)?.times(factor),
                None => operand(0)?.times(operand(1)?.as_uniform()?),
            },
            &Op::Compare(op) => {
                let holds = decide(op, &difference(operand(0)?, operand(1)?, shape)?)?;
                Affine::uniform(i64::from(holds).into(), shape)
            }
            _ => return None,
        })
    }

    /// A slice may take one operand of a concat whose whole has no form, such as one coordinate.
    fn slice(&self, x: Value, spans: &[Span]) -> Option<Affine> {
        if let Some(form) = self.get(x) {
            return form.slice(self.graph.shape(x), spans);
        }
        let concat = self.graph.producer(x)?;
        let Op::Concat { axis } = concat.op else { return None };
        let mut start = Dim::ZERO;
        for &part in &concat.operands {
            let shape = self.graph.shape(part);
            if spans[axis] == Span::new(start, shape[axis]) {
                let mut spans = spans.to_vec();
                spans[axis].start = Dim::ZERO;
                return self.get(part)?.slice(shape, &spans);
            }
            start = start + shape[axis];
        }
        None
    }

    /// The form of the first part that is longer than 1, if the others continue it.
    fn concat(&self, parts: &[Value], axis: usize, shape: &[Dim]) -> Option<Affine> {
        let &long = parts.iter().find(|&&part| self.graph.shape(part)[axis] != Dim::ONE)?;
        let strides = self.get(long)?.strides(self.graph.shape(long))?;
        let offset = self.get(parts[0])?.offset;
        let mut start = offset;
        for &part in parts {
            let sizes = self.graph.shape(part);
            let expected = Affine::new(start, sizes, strides.iter().copied());
            let error = difference(self.get(part)?, &expected, sizes)?;
            (error.as_uniform()? == Dim::ZERO).then_some(())?;
            start = start + strides[axis] * sizes[axis];
        }
        Some(Affine::new(offset, shape, strides))
    }
}

fn difference(left: &Affine, right: &Affine, shape: &[Dim]) -> Option<Affine> {
    left.plus(&right.times((-1).into()), shape)
}

/// The result of comparing each element of `difference` with 0, if it is the same for all.
fn decide(op: CompareOp, difference: &Affine) -> Option<bool> {
    let (least, greatest) = difference.bounds()?;
    let all_at_most = |limit: i64| greatest.at_most(limit) == Some(true);
    let all_at_least = |limit: i64| Dim::from(limit).at_most(least) == Some(true);
    let (always, never) = match op {
        CompareOp::Less => (all_at_most(-1), all_at_least(0)),
        CompareOp::LessEqual => (all_at_most(0), all_at_least(1)),
        CompareOp::Equal => (all_at_most(0) && all_at_least(0), all_at_most(-1) || all_at_least(1)),
        _ => return None,
    };
    (always || never).then_some(always)
}
