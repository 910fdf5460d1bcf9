//! A fused region as a function from an index to a value. This writes the code for one element,
//! or one vector of them, and the schedules write the loops around it.
//!
//! ```text
//! at(value, index) =
//!     an input:        load it at the index
//!     a view of x:     at(x, the index in x)
//!     elementwise op:  op(at(operand, index) for each operand)
//!     a gather from x: at(x, the index with a checked position on the gathered axis)
//!     a reduction:     a loop that combines at(x, ...) over the reduced axes
//! ```

use std::collections::HashMap;
use std::rc::Rc;

use pdc_format::FaultKind;
use pdc_ir::{BinaryOp, CompareOp, DType, Dim, Graph, Node, Op, OpClass, ReduceOp, UnaryOp, Value};
use pdc_passes::Outputs;

use super::loops::Fold;
use super::nest::Nest;
use super::outputs::Partial;
use super::probe::Probe;
use super::views::{operand_index, ravel};
use super::{Destination, Port};
use crate::kernel::{Buffer, KernelBuilder, Var};

/// A value that the schedule has already computed, such as a product's sum or a row's mean. Fusion
/// guarantees that it is read only at the current element, or in the current row.
#[derive(Clone)]
pub(super) enum Resident {
    /// A variable, which is returned for every index.
    Var(Var),
    /// Scratch memory, indexed by these axes alone.
    Row(Buffer, Vec<usize>),
    /// A reduction, as a buffer with so many partial results of its shape, which are yet to be combined.
    Parts(Buffer, Dim),
}

pub(super) struct Evaluator<'a> {
    pub body: &'a Graph,
    pub outputs: Rc<Outputs>,
    pub destination: Option<Destination<'a>>,
    /// The accumulators of the totals.
    pub partials: Vec<Partial>,
    pub residents: HashMap<Value, Resident>,
    /// The vector width of a reduction along its reduced axes. It is 1 if a loop around the
    /// reduction is vectorised instead.
    pub reduction_lanes: usize,
    /// The kernel's arguments, in the order of their first use.
    buffers: Vec<(Port, Buffer)>,
    /// The checks written so far. A failed check reports its position in this list.
    faults: Vec<(FaultKind, Value)>,
    /// The elements written so far. One is reused while the block that defines it is open.
    computed: HashMap<(Value, Vec<Dim>), Var>,
}

impl<'a> Evaluator<'a> {
    pub fn new(body: &'a Graph) -> Evaluator<'a> {
        Evaluator {
            body,
            outputs: Outputs::of(body).into(),
            destination: None,
            partials: Vec::new(),
            residents: HashMap::new(),
            reduction_lanes: 1,
            buffers: Vec::new(),
            faults: Vec::new(),
            computed: HashMap::new(),
        }
    }

    /// The kernel's buffers and faults.
    pub fn finish(self) -> (Vec<Port>, Vec<(FaultKind, Value)>) {
        (self.buffers.into_iter().map(|(port, _)| port).collect(), self.faults)
    }

    /// The buffer of one of the region's inputs.
    pub fn input(&mut self, k: &mut KernelBuilder, input: Value) -> Buffer {
        let position = self.body.inputs().binary_search(&input).expect("the value is an input");
        self.buffer(k, Port::Operand(position), input)
    }

    /// The buffer of the region's first output.
    pub fn output(&mut self, k: &mut KernelBuilder) -> Buffer {
        self.result(k, self.body.outputs()[0])
    }

    /// The buffer of any of its outputs.
    pub fn result(&mut self, k: &mut KernelBuilder, output: Value) -> Buffer {
        let position = self.body.outputs().iter().position(|&other| other == output);
        self.buffer(k, Port::Result(position.expect("the value is an output")), output)
    }

    /// The buffer at a port, whose elements have the type of `value`'s.
    pub fn buffer(&mut self, k: &mut KernelBuilder, port: Port, value: Value) -> Buffer {
        if let Some(&(_, buffer)) = self.buffers.iter().find(|(other, _)| *other == port) {
            return buffer;
        }
        let buffer = k.argument(self.body.ty(value).dtype, !matches!(port, Port::Operand(_)));
        self.buffers.push((port, buffer));
        buffer
    }

    /// The element of `value` at `index`.
    pub fn at(&mut self, k: &mut KernelBuilder, value: Value, index: &[Dim]) -> Var {
        let shape = self.body.shape(value);
        match self.residents.get(&value) {
            Some(Resident::Var(var)) => return *var,
            Some(Resident::Row(buffer, axes)) => {
                return k.load(*buffer, within_row(index, shape, axes));
            }
            Some(&Resident::Parts(buffer, parts)) => {
                let node = self.body.producer(value).expect("it is a reduction");
                let count = self.body.ty(value).count();
                return self.fold(k, node, index).reduce_axis(k, parts, 1, &mut |k, part| {
                    k.load(buffer, part * count + ravel(index, shape))
                });
            }
            None => {}
        }
        let key = (value, index.to_vec());
        if let Some(&var) = self.computed.get(&key).filter(|&&var| k.is_visible(var)) {
            return var;
        }
        let var = match self.body.producer(value) {
            Some(node) => self.compute(k, node, index),
            None => {
                let buffer = self.input(k, value);
                k.load(buffer, ravel(index, shape))
            }
        };
        self.computed.insert(key, var);
        var
    }

    /// The buffer and the offset of an element, if `value` is an input or a view of one.
    pub fn locate(
        &mut self,
        k: &mut KernelBuilder,
        value: Value,
        index: &[Dim],
    ) -> Option<(Buffer, Dim)> {
        let body = self.body;
        let Some(node) = body.producer(value) else {
            return Some((self.input(k, value), ravel(index, body.shape(value))));
        };
        let &x = node.operands.first().filter(|_| node.op.class() == OpClass::View)?;
        let inner = operand_index(k, &node.op, body.shape(x), index);
        self.locate(k, x, &inner)
    }

    /// Records the element of `value` at `index`, which the schedule has fetched itself.
    pub fn provide(&mut self, value: Value, index: &[Dim], element: Var) {
        self.computed.insert((value, index.to_vec()), element);
    }

    fn compute(&mut self, k: &mut KernelBuilder, node: &Node, index: &[Dim]) -> Var {
        let body = self.body;
        let result = node.results[0];
        match (&node.op, &node.operands[..]) {
            (Op::Constant(tensor), _) => k.constant(tensor.dtype(), tensor.get(0)),
            (Op::Iota { axis, .. }, _) => k.index(index[*axis]),
            (Op::Dims { dims, .. }, _) => pick_dim(k, dims, ravel(index, body.shape(result))),
            (&Op::Gather { axis }, &[x, indices]) => {
                let mut inner = index.to_vec();
                let size = body.shape(x)[axis];
                inner[axis] = self.position(k, indices, index[axis], size, result);
                if !k.is_for_gpu() || size.range().0 > 0 {
                    return self.at(k, x, &inner);
                }
                // A GPU goes on after a failed check, and an empty axis has no element that it
                // could safely read.
                let zero = k.constant(body.ty(x).dtype, 0);
                let lanes = lanes_of(k, &inner);
                let zeros = k.splat(zero, lanes);
                k.within_or(&[(Dim::ZERO, size)], zeros, |k, _| self.at(k, x, &inner))
            }
            (Op::Pad(_) | Op::Concat { .. }, _) => self.join(k, node, index),
            (Op::Reduce { .. }, _) => self.reduce(k, node, index, |_, _, _| {}),
            (&Op::SegmentReduce(op), _) => self.segment_reduce(k, node, op, index),
            (view, &[x]) if view.class() == OpClass::View => {
                let inner = operand_index(k, view, body.shape(x), index);
                self.at(k, x, &inner)
            }
            (op, operands) => {
                let operands: Vec<Var> = operands.iter().map(|&x| self.at(k, x, index)).collect();
                self.elementwise(k, op, &operands, result)
            }
        }
    }

    fn elementwise(
        &mut self,
        k: &mut KernelBuilder,
        op: &Op,
        operands: &[Var],
        result: Value,
    ) -> Var {
        match (op, operands) {
            (&Op::Unary(op), &[x]) => k.unary(op, x),
            (&Op::Binary(op), &[a, b]) => {
                let divides =
                    matches!(op, BinaryOp::Div | BinaryOp::Rem) && k.kind(b).dtype.is_integer();
                if divides && k.constant_bits(b).is_none_or(|bits| bits == 0) {
                    let zero = k.constant_like(b, 0);
                    let is_zero = k.compare(CompareOp::Equal, b, zero);
                    let holds = k.unary(UnaryOp::Not, is_zero);
                    let no_detail = k.index(Dim::ZERO);
                    self.check(k, holds, (FaultKind::DivisionByZero, result), [no_detail; 2]);
                }
                k.binary(op, a, b)
            }
            (&Op::Compare(op), &[a, b]) => k.compare(op, a, b),
            (Op::Select, &[condition, then, otherwise]) => k.select(condition, then, otherwise),
            (&Op::Cast(dtype), &[x]) => k.cast(x, dtype),
            (&Op::Bitcast(dtype), &[x]) => k.bitcast(x, dtype),
            (&Op::WrapIndex(size), &[index]) => self.wrap_index(k, index, size, result),
            _ => unreachable!("{} has a schedule of its own", op.name()),
        }
    }

    /// The position that `indices[at]` picks along an axis of `size`. If it is out of range, the
    /// error names the node that gives `user`.
    pub fn position(
        &mut self,
        k: &mut KernelBuilder,
        indices: Value,
        at: Dim,
        size: Dim,
        user: Value,
    ) -> Dim {
        let index = self.at(k, indices, &[at]);
        let wrapped = self.wrap_index(k, index, size, user);
        k.position(wrapped, size)
    }

    /// Counts a negative index from the end of its axis, and checks that it is in range.
    fn wrap_index(&mut self, k: &mut KernelBuilder, index: Var, size: Dim, user: Value) -> Var {
        let zero = k.index(Dim::ZERO);
        let size = k.index(size);
        let is_negative = k.less(index, zero);
        let from_end = k.add(index, size);
        let wrapped = k.select(is_negative, from_end, index);
        // As an unsigned number a negative position is too large, so one comparison tests both
        // ends.
        let [position, limit] = [wrapped, size].map(|var| k.bitcast(var, DType::U64));
        let holds = k.less(position, limit);
        let culprit = self.culprit(k, holds, index);
        self.check(k, holds, (FaultKind::IndexOutOfRange, user), [culprit, size]);
        // A GPU goes on after a failed check, and must stay within its buffers.
        if k.is_for_gpu() { k.select(holds, wrapped, zero) } else { wrapped }
    }

    /// The scalar that an error reports for `number`: the greatest of the lanes that fail the
    /// check.
    pub(super) fn culprit(&self, k: &mut KernelBuilder, holds: Var, number: Var) -> Var {
        let least = k.constant(DType::I64, i64::MIN);
        let culprits =
            if k.kind(number).lanes == 1 { number } else { k.select(holds, least, number) };
        k.reduce_lanes(ReduceOp::Max, culprits)
    }

    /// Fails the launch with `fault` unless `holds` is true in every lane. The error message shows
    /// the `details`.
    pub(super) fn check(
        &mut self,
        k: &mut KernelBuilder,
        holds: Var,
        fault: (FaultKind, Value),
        details: [Var; 2],
    ) {
        let number = self.faults.iter().position(|&other| other == fault).unwrap_or_else(|| {
            self.faults.push(fault);
            self.faults.len() - 1
        });
        let all_hold = k.reduce_lanes(ReduceOp::Min, holds);
        k.check(all_hold, number, details);
    }

    /// The element of a `Reduce` at `index`. `visit` is called at each element that goes into it.
    pub fn reduce(
        &mut self,
        k: &mut KernelBuilder,
        node: &Node,
        index: &[Dim],
        visit: impl FnMut(&mut KernelBuilder, &mut Self, &[Dim]),
    ) -> Var {
        let Op::Reduce { axes, .. } = &node.op else { unreachable!("the node is a reduction") };
        let x = node.operands[0];
        let nest =
            Nest::over(&Probe::of(self.body, &[x], self.body.shape(x)), axes.iter().copied());
        self.reduce_over(k, node, &nest, index, visit)
    }

    /// The same for the elements that a `nest` visits.
    pub fn reduce_over(
        &mut self,
        k: &mut KernelBuilder,
        node: &Node,
        nest: &Nest,
        index: &[Dim],
        mut visit: impl FnMut(&mut KernelBuilder, &mut Self, &[Dim]),
    ) -> Var {
        let fold = self.fold(k, node, index);
        let lanes = if fold.outer_lanes == 1 { self.reduction_lanes } else { 1 };
        nest.fold(k, fold, lanes, index, &mut |k, index| {
            visit(k, self, index);
            self.at(k, node.operands[0], index)
        })
    }

    /// How the elements of a `Reduce` at `index` are combined.
    fn fold(&self, k: &KernelBuilder, node: &Node, index: &[Dim]) -> Fold {
        let Op::Reduce { op, .. } = node.op else { unreachable!("the node is a reduction") };
        Fold { op, dtype: self.body.ty(node.results[0]).dtype, outer_lanes: lanes_of(k, index) }
    }
}

/// How many lanes the element at an index has.
pub(super) fn lanes_of(k: &KernelBuilder, index: &[Dim]) -> usize {
    index.iter().map(|&position| k.lanes_of(position)).fold(1, usize::max)
}

/// The position of an element among those that differ from it only along `axes`.
pub(super) fn within_row(index: &[Dim], shape: &[Dim], axes: &[usize]) -> Dim {
    axes.iter().fold(Dim::ZERO, |outer, &axis| outer * shape[axis] + index[axis])
}

/// `dims[position]`, as a chain of selects unless the position is a constant.
fn pick_dim(k: &mut KernelBuilder, dims: &[Dim], position: Dim) -> Var {
    if let Some(&dim) = position.as_size().and_then(|position| dims.get(position)) {
        return k.index(dim);
    }
    let position = k.index(position);
    let mut picked = k.index(Dim::ZERO);
    for (candidate, &dim) in dims.iter().enumerate() {
        let candidate = k.index(candidate.into());
        let value = k.index(dim);
        let matches = k.compare(CompareOp::Equal, position, candidate);
        picked = k.select(matches, value, picked);
    }
    picked
}
