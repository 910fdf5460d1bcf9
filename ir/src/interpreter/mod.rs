//! The reference interpreter: slow, obvious, and the definition of every op.

mod collective;
mod custom;
mod elementwise;
mod movement;
mod reduction;

use std::collections::{HashMap, VecDeque};

use pdc_format::ragged::{Entries, check_offsets};

use crate::custom::Functions;
use crate::error::ensure;
use crate::{
    Builder, DType, Dim, Error, ErrorKind, Graph, Node, Op, OpClass, Program, Requirement, Result,
    Symbol, Tensor, Type, Value,
};

/// The largest tensor that the interpreter makes, in bytes.
const MAX_TENSOR_BYTES: usize = 1 << 33;

/// Runs a program op by op, keeping its states between runs.
///
/// Each op computes in `f64` or exact integers, and rounds once to its result's type.
pub struct Interpreter<'a> {
    program: &'a Program,
    states: Vec<Tensor>,
    environment: Environment,
}

impl<'a> Interpreter<'a> {
    /// An interpreter whose states have their initial values.
    pub fn new(program: &'a Program) -> Interpreter<'a> {
        let states = program.states().iter().map(|state| state.initial.clone()).collect();
        Interpreter { program, states, environment: Environment::default() }
    }

    /// Holds every float as `f64`, outputs included. Float inputs may then be `f64` too.
    pub fn in_f64(mut self) -> Self {
        self.environment.in_f64 = true;
        self
    }

    /// Sets the seed of random keys, which is 0 by default.
    pub fn with_seed(mut self, seed: u64) -> Self {
        self.environment.seed = seed;
        self
    }

    /// Supplies the functions of custom operators.
    pub fn with_functions(mut self, functions: &Functions) -> Self {
        self.environment.functions = functions.clone();
        self
    }

    /// Runs the program on named inputs, and returns its outputs in order.
    pub fn run<S: AsRef<str>>(
        &mut self,
        inputs: impl IntoIterator<Item = (S, Tensor)>,
    ) -> Result<Vec<Tensor>> {
        self.trace(inputs, |_, _| {})
    }

    /// Like [`run`](Self::run), and shows `observe` each top-level node with its results.
    pub fn trace<S: AsRef<str>>(
        &mut self,
        inputs: impl IntoIterator<Item = (S, Tensor)>,
        mut observe: impl FnMut(&Node, &[Tensor]),
    ) -> Result<Vec<Tensor>> {
        let mut arguments = self.bind(inputs)?;
        for ((state, ty), tensor) in self.program.typed_states().zip(&self.states) {
            let name = &state.name;
            let fits = self.environment.match_type(ty, tensor);
            let symbols = self.environment.describe(&ty.shape);
            ensure!(fits, Input, "state {name:?} is {}, not {ty:#}{symbols}", tensor.ty());
            arguments.push(tensor.clone());
        }
        let arguments = arguments.iter().map(|tensor| self.environment.widen(tensor)).collect();
        let mut outputs = self.environment.run(self.program.graph(), arguments, &mut observe)?;
        self.states = outputs.split_off(self.program.outputs().len());
        Ok(outputs)
    }

    fn bind<S: AsRef<str>>(
        &mut self,
        inputs: impl IntoIterator<Item = (S, Tensor)>,
    ) -> Result<Vec<Tensor>> {
        let declared = self.program.inputs();
        let mut given: HashMap<&str, Option<Tensor>> =
            declared.iter().map(|input| (input.name.as_str(), None)).collect();
        for (name, tensor) in inputs {
            let name = name.as_ref();
            let Some(place) = given.get_mut(name) else {
                let names: Vec<_> = declared.iter().map(|input| &input.name).collect();
                let message = format!("the model has no input {name:?}: its inputs are {names:?}");
                return Err(Error::new(ErrorKind::Input, message));
            };
            ensure!(place.replace(tensor).is_none(), Input, "input {name:?} is given twice");
        }

        self.environment.symbols.clear();
        let mut arguments = Vec::new();
        for (input, ty) in self.program.typed_inputs() {
            let name = input.name.as_str();
            let tensor = given.remove(name).flatten().or_else(|| input.default.clone());
            let missing = || Error::new(ErrorKind::Input, format!("input {name:?} is missing"));
            let tensor = tensor.ok_or_else(missing)?;
            let fits = self.environment.match_type(ty, &tensor);
            let symbols = self.environment.describe(&ty.shape);
            ensure!(fits, Input, "input {name:?} is {}, not {ty:#}{symbols}", tensor.ty());
            arguments.push(tensor);
        }
        for (rows, levels) in arguments.iter().zip(self.program.input_levels()) {
            let mut entries = Entries::Rows(rows.shape().first().copied().unwrap_or(0));
            for level in levels.into_iter().rev() {
                let name = &declared[level].name;
                let offsets = arguments[level].to_vec();
                entries = check_offsets(&offsets.expect("offsets are i64"), entries).map_err(
                    |cause| Error::new(ErrorKind::Input, format!("the offsets {name:?} {cause}")),
                )?;
            }
        }
        Ok(arguments)
    }
}

/// The result of an op that has no symbols, effects or regions.
pub fn evaluate(op: &Op, operands: &[Tensor]) -> Result<Tensor> {
    Environment::default().evaluate(op, operands)
}

/// What evaluating a node needs besides its operands.
#[derive(Default)]
struct Environment {
    symbols: HashMap<&'static str, i64>,
    in_f64: bool,
    seed: u64,
    keys_drawn: u64,
    /// What the program, as the only worker, has sent to itself.
    unread: VecDeque<Tensor>,
    functions: Functions,
}

impl Environment {
    fn run(
        &mut self,
        graph: &Graph,
        arguments: Vec<Tensor>,
        observe: &mut dyn FnMut(&Node, &[Tensor]),
    ) -> Result<Vec<Tensor>> {
        let mut live: HashMap<Value, Tensor> =
            graph.inputs().iter().copied().zip(arguments).collect();
        let mut uses = graph.use_counts();
        for node in graph.nodes() {
            let operands: Vec<Tensor> = node.operands.iter().map(|v| live[v].clone()).collect();
            for operand in &node.operands {
                uses[operand.index()] -= 1;
                if uses[operand.index()] == 0 {
                    live.remove(operand);
                }
            }
            let results =
                self.step(graph, node, operands).map_err(|error| error.at(&node.origin))?;
            observe(node, &results);
            live.extend(node.results.iter().copied().zip(results));
        }
        Ok(graph.outputs().iter().map(|output| live[output].clone()).collect())
    }

    fn call(&mut self, region: &Graph, arguments: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.run(region, arguments, &mut |_, _| {})
    }

    fn step(
        &mut self,
        graph: &Graph,
        node: &Node,
        mut operands: Vec<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let is_set = |flag: &Tensor| flag.get(0).to_i128() != 0;
        match &node.op {
            Op::Require(requirement) => self.check(requirement).map(|()| Vec::new()),
            Op::Bind(symbols) => {
                for (&symbol, value) in symbols.iter().zip(operands[0].scalars()) {
                    self.set(symbol, value.to_i128() as i64)?;
                }
                Ok(Vec::new())
            }
            Op::RandomKey => {
                let key = pdc_format::random_key(self.seed, self.keys_drawn);
                self.keys_drawn += 1;
                Ok(vec![Tensor::scalar(DType::I64, key)])
            }
            Op::If { then, otherwise, .. } => {
                let branch = if is_set(&operands.remove(0)) { then } else { otherwise };
                let results = self.call(branch, operands)?;
                self.bind_varying(graph, node, &results)?;
                Ok(results)
            }
            Op::While(body) => {
                let captured = operands.split_off(1 + node.results.len());
                loop {
                    let proceed = is_set(&operands.remove(0));
                    self.bind_varying(graph, node, &operands)?;
                    if !proceed {
                        return Ok(operands);
                    }
                    operands = self.call(body, [operands, captured.clone()].concat())?;
                }
            }
            Op::Custom(call) => {
                let narrow = operands.iter().zip(graph.types(&node.operands));
                let narrow = Vec::from_iter(narrow.map(|(operand, ty)| operand.cast(ty.dtype)));
                let sized = |ty: &Type| ty.map_dims(|dim| self.size(dim).map_or(dim, Dim::from));
                let types = Vec::from_iter(call.results.iter().map(sized));
                let results = custom::call(&self.functions, &call.operator, &narrow, &types)?;
                Ok(results.iter().map(|result| self.widen(result)).collect())
            }
            Op::Fused(body) => self.call(body, operands),
            Op::Bitcast(_) => {
                let narrow = operands[0].cast(graph.ty(node.operands[0]).dtype);
                Ok(vec![self.evaluate(&node.op, &[narrow])?])
            }
            op => match op.map_dims(|dim| self.size(dim).map_or(dim, Dim::from)) {
                Op::Collective(collective) => collective.alone(operands, &mut self.unread),
                op => Ok(vec![self.evaluate(&op, &operands)?]),
            },
        }
    }

    fn evaluate(&mut self, op: &Op, operands: &[Tensor]) -> Result<Tensor> {
        let is_closed = op.dims().iter().all(|dim| dim.as_constant().is_some());
        ensure!(is_closed, Limit, "a size in {} overflows or has no value", op.name());
        let types: Vec<Type> = operands.iter().map(|x| self.operand_type(op, x)).collect();
        let types: Vec<&Type> = types.iter().collect();
        let results = op.infer(&types)?;
        op.requirements(&types, &results).iter().try_for_each(|needed| self.check(needed))?;
        let unfit =
            || Error::new(ErrorKind::Type, format!("{} is no plain computation", op.name()));
        let ty = results.first().ok_or_else(unfit)?;
        let shape = ty.static_shape().ok_or_else(unfit)?;
        let fits = ty.bytes().as_size().is_some_and(|bytes| bytes <= MAX_TENSOR_BYTES);
        ensure!(fits, Limit, "{ty} is too large for the interpreter");

        let dtype = self.widened(ty.dtype);
        match (op, op.class()) {
            (Op::Constant(tensor), _) => Ok(self.widen(tensor)),
            (Op::Bitcast(to), _) => Ok(self.widen(&operands[0].bitcast(*to)?)),
            _ if shape.contains(&0) => Tensor::from_bytes(dtype, &shape, Vec::new()),
            (Op::Conv(_), _) | (_, OpClass::Composite) => self.decompose(op, operands, dtype),
            (_, OpClass::Elementwise) => elementwise::evaluate(op, operands, dtype),
            (_, OpClass::Source | OpClass::View | OpClass::Movement) => {
                movement::evaluate(op, operands, &shape)
            }
            (_, OpClass::Reduction) => reduction::evaluate(op, operands, dtype, &shape),
            (_, OpClass::Effect | OpClass::Nested) => Err(unfit()),
        }
    }

    fn decompose(&mut self, op: &Op, operands: &[Tensor], dtype: DType) -> Result<Tensor> {
        let mut b = Builder::trusting();
        let operands: Vec<Tensor> = (operands.iter())
            .map(|x| if x.dtype().is_half() { x.cast(DType::F32) } else { x.clone() })
            .collect();
        let inputs: Vec<Value> =
            operands.iter().map(|x| b.parameter(self.operand_type(op, x))).collect();
        let result = b.decompose(op, &inputs)?.expect("composites and convolutions decompose");
        // A definition may bind symbols of its own.
        let mut inner = Environment { in_f64: self.in_f64, ..Environment::default() };
        Ok(inner.call(&b.finish_graph(&[result]), operands)?[0].cast(dtype))
    }

    /// Packed ops have no `f64` form, so widened operands keep the type that they stand for.
    fn operand_type(&self, op: &Op, operand: &Tensor) -> Type {
        let is_widened = op.is_packed() && self.in_f64 && operand.dtype().is_float();
        operand.ty().with_dtype(if is_widened { DType::F32 } else { operand.dtype() })
    }

    fn widened(&self, dtype: DType) -> DType {
        if self.in_f64 && dtype.is_float() { DType::F64 } else { dtype }
    }

    fn widen(&self, tensor: &Tensor) -> Tensor {
        tensor.cast(self.widened(tensor.dtype()))
    }

    fn size(&self, dim: Dim) -> Option<i64> {
        dim.evaluate(&|symbol| self.symbols.get(symbol.name()).copied())
    }

    fn set(&mut self, symbol: Symbol, value: i64) -> Result<()> {
        let (min, max) = symbol.range();
        ensure!(value >= min, Input, "the size {value} is below {min}");
        ensure!(value <= max, Input, "the size {value} is above {max}");
        self.symbols.insert(symbol.name(), value);
        Ok(())
    }

    fn bind_varying(&mut self, graph: &Graph, node: &Node, results: &[Tensor]) -> Result<()> {
        (graph.varying_axes(node).into_iter()).try_for_each(|(result, axis, symbol)| {
            self.set(symbol, results[result].shape()[axis] as i64)
        })
    }

    /// Whether the tensor has the type, once the symbols that have no value yet are given one.
    fn match_type(&mut self, ty: &Type, tensor: &Tensor) -> bool {
        if self.widened(ty.dtype) != self.widened(tensor.dtype())
            || ty.rank() != tensor.shape().len()
        {
            return false;
        }
        ty.shape.iter().zip(tensor.shape()).all(|(&dim, &size)| {
            match (self.size(dim), dim.input_symbol()) {
                (None, Some(symbol)) => {
                    self.set(symbol, size as i64 - i64::from(dim != symbol.into())).is_ok()
                }
                (known, _) => known == Some(size as i64),
            }
        })
    }

    fn check(&self, Requirement { condition, message }: &Requirement) -> Result<()> {
        let holds = match (self.size(condition.left), self.size(condition.right)) {
            (Some(left), Some(right)) => condition.relation.holds(left, right),
            _ => false,
        };
        ensure!(holds, Input, "{message}{}", self.describe(&[condition.left, condition.right]));
        Ok(())
    }

    /// The values of the symbols in some dims, such as ` (seq = 600)`, or nothing.
    fn describe(&self, dims: &[Dim]) -> String {
        let mut parts = Vec::new();
        for dim in dims {
            dim.for_each_symbol(&mut |symbol| {
                parts.extend(self.size(symbol.into()).map(|value| format!("{symbol} = {value}")));
            });
        }
        parts.sort();
        parts.dedup();
        if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(", ")) }
    }
}
