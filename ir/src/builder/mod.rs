//! Building graphs.
//!
//! [`Builder::push`] adds one core op exactly as given. The other methods are what people and
//! frontends use: they broadcast, reconcile sizes, and skip ops that would change nothing.

mod arithmetic;
mod assumptions;
mod collective;
mod contraction;
mod control;
mod hosting;
mod known;
mod movement;
mod random;
mod ranges;
mod signature;
mod transposed;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use crate::error::ensure;
use crate::formula::{Formula, of};
use crate::labels::Label;
use crate::{
    Amendment, Condition, DType, Dim, Error, ErrorKind, Graph, Op, Origin, ReduceOp, Requirement,
    Result, Scalar, Symbol, Tensor, Type, Value,
};
pub(crate) use hosting::{Guest, hosting};
use known::Known;
use signature::Signature;
pub use transposed::Spread;

/// How deep regions may nest.
pub const MAX_NESTING: usize = 32;

/// What the builders of one program's regions share.
#[derive(Default)]
struct Shared {
    symbol_names: HashSet<&'static str>,
    symbols_made: usize,
    /// How often loop bodies were built again since the outermost loop began.
    loop_retries: usize,
    labels: Vec<Label>,
}

/// Adds typed nodes to a graph, and keeps track of which values are known at compile time.
///
/// A [`Value`] belongs to the builder that made it. Giving it to another is a bug, and may panic.
#[derive(Default)]
pub struct Builder {
    graph: Graph,
    known: Vec<Option<Known>>,
    /// The symbols that already hold the elements of a value.
    bound: HashMap<Value, Vec<Dim>>,
    /// The symbols that stand for long formulas.
    abbreviations: HashMap<Dim, Dim>,
    required: HashSet<Condition>,
    /// The value of each flag that this path has decided.
    assumed: HashMap<Dim, bool>,
    origin: Origin,
    signature: Signature,
    trusting: bool,
    depth: usize,
    shared: Rc<RefCell<Shared>>,
}

impl Builder {
    /// A builder that guards each op with the run-time checks that it needs.
    pub fn new() -> Builder {
        Builder::default()
    }

    /// A builder that adds no checks of its own, for rebuilding a graph that has them.
    pub fn trusting() -> Builder {
        Builder { trusting: true, ..Builder::default() }
    }

    /// A builder for a region of this graph.
    pub fn region(&self) -> Result<Builder> {
        ensure!(self.depth < MAX_NESTING, Limit, "control flow nests over {MAX_NESTING} deep");
        Ok(Builder {
            origin: self.origin.clone(),
            assumed: self.assumed.clone(),
            trusting: self.trusting,
            depth: self.depth + 1,
            shared: Rc::clone(&self.shared),
            ..Builder::default()
        })
    }

    pub(crate) fn is_region(&self) -> bool {
        self.depth > 0
    }

    pub(crate) fn add_label(&mut self, name: &str, value: Result<Value, &'static str>) {
        let label = Label { name: name.into(), origin: self.origin.clone(), value };
        self.shared.borrow_mut().labels.push(label);
    }

    /// The graph so far.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The type of a value.
    pub fn ty(&self, value: Value) -> &Type {
        self.graph.ty(value)
    }

    /// The element type of a value.
    pub fn dtype(&self, value: Value) -> DType {
        self.ty(value).dtype
    }

    /// The shape of a value.
    pub fn shape(&self, value: Value) -> &[Dim] {
        self.graph.shape(value)
    }

    /// The rank of a value.
    pub fn rank(&self, value: Value) -> usize {
        self.ty(value).rank()
    }

    /// The size of one axis of a value, or an error if it has no such axis.
    pub fn size(&self, value: Value, axis: usize) -> Result<Dim> {
        let missing = || self.error(format!("{} has no axis {axis}", self.ty(value)));
        self.shape(value).get(axis).copied().ok_or_else(missing)
    }

    /// Sets the source node of the nodes and errors that follow.
    pub fn set_origin(&mut self, origin: Origin) {
        self.origin = origin;
    }

    /// The source node that is being built.
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// A type error in the source node that is being built.
    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Type, message).at(&self.origin)
    }

    /// Adds an unnamed input, as regions have.
    pub fn parameter(&mut self, ty: Type) -> Value {
        self.known.push(None);
        self.graph.add_input(ty)
    }

    /// Ends a graph that has no names, as regions are.
    pub fn finish_graph(mut self, outputs: &[Value]) -> Graph {
        self.graph.outputs = outputs.to_vec();
        self.graph
    }

    /// Adds a node and returns its results.
    pub fn push(&mut self, op: Op, operands: &[Value]) -> Result<Vec<Value>> {
        let operand_types = self.graph.types(operands);
        let types = op.infer(&operand_types).map_err(|error| error.at(&self.origin))?;
        if !self.trusting {
            for Requirement { condition, message } in op.requirements(&operand_types, &types) {
                self.require(condition, message)?;
            }
            self.require_sizes_fit(&op, operands, &types)?;
        }
        if let Op::Require(requirement) = &op {
            self.required.insert(requirement.condition);
        }
        Ok(self.add_node(op, operands, types))
    }

    /// Adds a node that has one result.
    pub fn apply(&mut self, op: Op, operands: &[Value]) -> Result<Value> {
        let name = op.name();
        match self.push(op, operands)?[..] {
            [result] => Ok(result),
            _ => Err(self.error(format!("{name} does not give one value"))),
        }
    }

    fn add_node(&mut self, op: Op, operands: &[Value], types: Vec<Type>) -> Vec<Value> {
        match &types[..] {
            [ty] => self.known.push(self.fold(&op, operands, ty)),
            _ => self.known.extend(types.iter().map(|_| None)),
        }
        self.graph.add_node(op, operands, types, self.origin.clone())
    }

    /// Moves nodes to earlier places, in one pass over the graph. Every handle stays valid but
    /// those on the results that an amendment gives up.
    pub fn amend(&mut self, amendments: &[Amendment]) {
        self.graph.amend(amendments);
    }

    /// Fails with `message`, now or at run time, unless the condition holds. Inside a region the
    /// failure is always left to the run, which may never get there.
    pub fn require(&mut self, condition: Condition, message: impl Into<String>) -> Result<()> {
        match condition.decide() {
            Some(true) => Ok(()),
            Some(false) if self.depth == 0 && !self.trusting => Err(self.error(message)),
            _ if self.required.contains(&condition) => Ok(()),
            _ => {
                let requirement = Requirement { condition, message: message.into() };
                self.push(Op::Require(requirement.into()), &[]).map(drop)
            }
        }
    }

    /// Fails the run with `message` unless every element of a `bool` tensor holds. The error gives
    /// the position of the first that does not, under the name `what`.
    pub fn require_all(
        &mut self,
        condition: impl Into<Formula>,
        what: &str,
        message: &str,
    ) -> Result<()> {
        let holds = of(condition).build(self)?;
        let count = self.ty(holds).count();
        let holds = self.reshape(holds, &[count])?;
        let positions = self.iota(&[count], 0)?;
        let failures = of(holds).select(count, positions).build(self)?;
        let first = self.reduce(ReduceOp::Min, failures, &[0])?;
        let first = of(first).less(count).select(first, -1.0).build(self)?;
        let symbol = self.fresh_symbol(what, i64::MIN, i64::MAX);
        self.push(Op::Bind(vec![symbol]), &[first])?;
        self.require(Condition::at_most(symbol, -1), message)
    }

    /// Adds a constant.
    pub fn constant(&mut self, tensor: Tensor) -> Value {
        let ty = tensor.ty();
        self.add_node(Op::Constant(tensor), &[], vec![ty])[0]
    }

    /// Adds a constant of rank 0.
    pub fn scalar(&mut self, dtype: DType, value: impl Into<Scalar>) -> Value {
        self.constant(Tensor::scalar(dtype, value))
    }

    /// Adds a constant of rank 0 with the element type of `like`.
    pub fn scalar_like(&mut self, like: Value, value: impl Into<Scalar>) -> Value {
        self.scalar(self.dtype(like), value)
    }

    /// A tensor of the given type with `value` everywhere.
    pub fn full(&mut self, ty: &Type, value: impl Into<Scalar>) -> Result<Value> {
        let scalar = self.scalar(ty.dtype, value);
        self.broadcast(scalar, &ty.shape)
    }

    /// The values of dims, as an `i64` vector.
    pub fn dims(&mut self, dims: &[Dim]) -> Result<Value> {
        self.apply(Op::Dims { shape: vec![dims.len()], dims: dims.to_vec() }, &[])
    }

    /// The value of a dim, as a scalar of the given type.
    pub fn dim(&mut self, dtype: DType, dim: Dim) -> Result<Value> {
        if let Some(value) = dim.as_constant() {
            return Ok(self.scalar(dtype, value));
        }
        let value = self.apply(Op::Dims { shape: Vec::new(), dims: vec![dim] }, &[])?;
        self.cast(value, dtype)
    }

    /// An `i64` tensor whose elements are their position along `axis`.
    pub fn iota(&mut self, shape: &[Dim], axis: usize) -> Result<Value> {
        self.apply(Op::Iota { shape: shape.to_vec(), axis }, &[])
    }

    /// A symbol in `min..=max` that the program does not have yet, named after `hint`.
    pub fn fresh_symbol(&mut self, hint: &str, min: i64, max: i64) -> Symbol {
        let mut shared = self.shared.borrow_mut();
        loop {
            shared.symbols_made += 1;
            let symbol = Symbol::ranged(&format!("{hint}.{}", shared.symbols_made), min, max);
            if shared.symbol_names.insert(symbol.name()) {
                return symbol;
            }
        }
    }

    /// Keeps [`fresh_symbol`](Self::fresh_symbol) from choosing a name that `graph` uses.
    pub fn reserve_symbols(&mut self, graph: &Graph) {
        graph.for_each_symbol(&mut |symbol| self.reserve_symbol(symbol));
    }

    /// Keeps [`fresh_symbol`](Self::fresh_symbol) from choosing this symbol's name.
    pub fn reserve_symbol(&mut self, symbol: Symbol) {
        self.shared.borrow_mut().symbol_names.insert(symbol.name());
    }
}
