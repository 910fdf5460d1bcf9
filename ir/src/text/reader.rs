//! From statements to a program.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::attribute::{Attributes, BARE};
use super::element::elements;
use super::failure::{Failure, Parsed};
use super::ops::{read_op, untyped};
use super::statement::{Statement, end_of_line, statement};
use super::token::{accept, demand, joined, skip_gap, string};
use super::weights::{Reference, Weights};
use super::{header, migration};
use crate::labels::IN_REGION;
use crate::verify::{FaultSite, find_fault};
use crate::{
    Builder, Graph, MAX_NESTING, Op, Origin, Program, Region, Result, Tensor, Type, Value,
};

/// Reads a program, whose weights file is in `folder`.
pub(super) fn read(source: &str, folder: Option<&Path>) -> Result<Program> {
    let source = without_byte_order_mark(source);
    let mut reader = Reader { input: source, ..Reader::default() };
    reader.program(folder).map_err(|failure| failure.into_error(source))
}

/// Reads only what a text says of its weights file.
pub(super) fn weights_reference(source: &str) -> Result<Option<Reference>> {
    let source = without_byte_order_mark(source);
    let found = header::read(&mut &*source).map_err(|failure| failure.into_error(source))?;
    Ok(found.map(|(_, reference)| reference))
}

fn without_byte_order_mark(source: &str) -> &str {
    source.strip_prefix('\u{feff}').unwrap_or(source)
}

#[derive(Default)]
struct Reader<'s> {
    input: &'s str,
    weights: Option<Weights>,
    depth: usize,
    updated: HashSet<Value>,
    /// Where each input and each node is, for the verifier's errors.
    inputs: Vec<&'s str>,
    nodes: Vec<&'s str>,
    /// The names of the values in regions, with their source nodes.
    nested: Vec<(&'s str, Origin)>,
}

/// A graph being built, with the names of its values.
struct Scope<'s> {
    builder: Builder,
    values: HashMap<&'s str, Value>,
}

impl<'s> Scope<'s> {
    fn new() -> Scope<'s> {
        Scope { builder: Builder::trusting(), values: HashMap::new() }
    }

    fn operands(&self, statement: &Statement<'s>) -> Parsed<'s, Vec<Value>> {
        let value = |&name: &&'s str| {
            let cause = || format!("{name} is not defined earlier in this region");
            self.values.get(name).copied().ok_or_else(|| Failure::new(name, cause()))
        };
        statement.operands.iter().map(value).collect()
    }

    fn exact_operands<const N: usize>(&self, statement: &Statement<'s>) -> Parsed<'s, [Value; N]> {
        let op = statement.op;
        <[Value; N]>::try_from(self.operands(statement)?).map_err(|given| {
            Failure::new(op, format!("{op} does not take {} operands", given.len()))
        })
    }

    /// Ends a statement that gave these values: checks what it says of them, and names them.
    fn define(&mut self, statement: &Statement<'s>, values: &[Value]) -> Parsed<'s, ()> {
        let Statement { results, op, types, attributes, .. } = statement;
        attributes.finish()?;
        if results.len() != values.len() {
            let cause = format!("{op} gives {} values, not {}", values.len(), results.len());
            return Err(Failure::new(op, cause));
        }
        let actual = self.builder.graph().types(values);
        if !types.is_empty() && !types.iter().eq(actual.iter().copied()) {
            let actual = joined(actual.iter().map(|ty| format!("{ty:#}")));
            let actual = if values.is_empty() { "nothing" } else { &actual };
            let claimed = joined(types.iter().map(|ty| format!("{ty:#}")));
            return Err(Failure::new(op, format!("{op} gives {actual}, not {claimed}")));
        }
        for (&name, &value) in results.iter().zip(values) {
            if self.values.insert(name, value).is_some() {
                return Err(Failure::new(name, format!("{name} is defined twice")));
            }
        }
        Ok(())
    }
}

impl<'s> Reader<'s> {
    fn program(&mut self, folder: Option<&Path>) -> Parsed<'s, Program> {
        self.header(folder)?;
        let mut scope = Scope::new();
        while let Some(mut statement) = self.next_statement()? {
            let values = match statement.op {
                "input" | "state" => vec![self.input_or_state(&mut scope, &mut statement)?],
                "output" => self.output(&mut scope, &mut statement).map(|()| Vec::new())?,
                "update" => self.update(&mut scope, &statement).map(|()| Vec::new())?,
                op @ ("parameter" | "yield") => {
                    return Err(Failure::new(op, format!("{op} belongs inside a region")));
                }
                _ => self.node(&mut scope, &mut statement)?,
            };
            end_of_line(&mut self.input)?;
            scope.define(&statement, &values)?;
            scope.builder.set_origin(statement.origin.clone());
            statement
                .results
                .iter()
                .zip(values)
                .for_each(|(name, it)| scope.builder.label(name, it));
        }
        for (name, origin) in self.nested.drain(..) {
            scope.builder.set_origin(origin);
            scope.builder.label_absent(name, IN_REGION);
        }
        let program = scope.builder.finish();
        if program.graph().outputs().is_empty() {
            return Err(Failure::expected(self.input, "an `output`"));
        }
        find_fault(&program).map_err(|(site, error)| {
            let at = match site {
                FaultSite::Input(position) => self.inputs[position],
                FaultSite::Node(position) => self.nodes[position],
                FaultSite::Signature => self.input,
            };
            Failure::refusal(at, &error)
        })?;
        Ok(program)
    }

    fn header(&mut self, folder: Option<&Path>) -> Parsed<'s, ()> {
        let Some((start, reference)) = header::read(&mut self.input)? else { return Ok(()) };
        let folder = folder
            .ok_or_else(|| Failure::new(start, "text with weights must be loaded from a file"))?;
        let weights = Weights::open(folder, &reference).map_err(|e| Failure::refusal(start, &e))?;
        self.weights = Some(weights);
        Ok(())
    }

    fn next_statement(&mut self) -> Parsed<'s, Option<Statement<'s>>> {
        skip_gap(&mut self.input);
        if self.input.is_empty() { Ok(None) } else { statement(&mut self.input).map(Some) }
    }

    fn input_or_state(
        &mut self,
        scope: &mut Scope<'s>,
        statement: &mut Statement<'s>,
    ) -> Parsed<'s, Value> {
        scope.exact_operands::<0>(statement)?;
        let Statement { op, attributes, types, .. } = statement;
        let name: String = attributes.bare("a name in quotes")?;
        let ty = types.first().ok_or_else(|| untyped(op))?;
        let shape: Option<Vec<usize>> = attributes.optional("shape")?;
        let given_ty = shape.map_or_else(|| ty.clone(), |shape| Type::new(ty.dtype, shape));
        let added = if *op == "state" {
            let initial = self.tensor(attributes, "initial", &given_ty)?;
            let initial = initial.ok_or_else(|| attributes.missing("`initial=`"))?;
            scope.builder.state_of_type(&name, ty.clone(), initial)
        } else {
            self.inputs.push(op);
            match self.tensor(attributes, "default", &given_ty)? {
                Some(default) => scope.builder.optional_input(&name, ty.clone(), default),
                None => scope.builder.input(&name, ty.clone()),
            }
        };
        added.map_err(|error| Failure::new(op, error.message()))
    }

    fn output(&self, scope: &mut Scope<'s>, statement: &mut Statement<'s>) -> Parsed<'s, ()> {
        let name: String = statement.attributes.bare("a name in quotes")?;
        let [value] = scope.exact_operands(statement)?;
        let added = scope.builder.output(&name, value);
        added.map_err(|error| Failure::new(statement.op, error.message()))
    }

    fn update(&mut self, scope: &mut Scope<'s>, statement: &Statement<'s>) -> Parsed<'s, ()> {
        let [state, next] = scope.exact_operands(statement)?;
        let name = statement.operands[0];
        if !self.updated.insert(state) {
            return Err(Failure::new(name, format!("{name} is updated twice")));
        }
        scope.builder.update(state, next).map_err(|error| Failure::new(name, error.message()))
    }

    fn node(
        &mut self,
        scope: &mut Scope<'s>,
        statement: &mut Statement<'s>,
    ) -> Parsed<'s, Vec<Value>> {
        let operands = scope.operands(statement)?;
        let operand_types = scope.builder.graph().types(&operands);
        let after_condition = operand_types.get(1..).unwrap_or_default();
        let Statement { op: name, attributes, types, origin, .. } = statement;
        self.nodes.push(name);
        let op = match *name {
            "constant" => {
                let ty = types.first().ok_or_else(|| untyped(name))?;
                let tensor = self.tensor(attributes, BARE, ty)?;
                Op::Constant(tensor.ok_or_else(|| attributes.missing("its elements"))?)
            }
            "if" => self.branches(name, after_condition, types)?,
            "while" => Op::While(self.region(after_condition)?),
            "fused" => Op::Fused(self.region(&operand_types)?),
            _ => read_op(attributes, &operand_types, types)?,
        };
        // A misspelt key is the likelier cause of whatever the op would object to.
        attributes.finish()?;
        scope.builder.set_origin(origin.clone());
        migration::push(&mut scope.builder, op, &operands)
            .map_err(|error| Failure::refusal(name, &error))
    }

    fn branches(&mut self, at: &'s str, captured: &[&Type], types: &[Type]) -> Parsed<'s, Op> {
        let then = self.region(captured)?;
        demand(&mut self.input, "else")?;
        let otherwise = self.region(captured)?;
        let results = if types.is_empty() {
            let results = then.types(then.outputs());
            if results != otherwise.types(otherwise.outputs()) {
                return Err(Failure::new(at, "the branches' types differ, so `if` needs its own"));
            }
            results.into_iter().cloned().collect()
        } else {
            types.to_vec()
        };
        Ok(Op::If { then, otherwise, results })
    }

    /// A region in braces, whose parameters have the types of `arguments` unless they give theirs.
    fn region(&mut self, arguments: &[&Type]) -> Parsed<'s, Region> {
        demand(&mut self.input, "{")?;
        // A fused region may lie inside the deepest control flow.
        if self.depth > MAX_NESTING {
            let cause = format!("control flow nests over {MAX_NESTING} deep");
            return Err(Failure::new(self.input, cause));
        }
        end_of_line(&mut self.input)?;
        self.depth += 1;
        let graph = self.body(arguments)?;
        self.depth -= 1;
        demand(&mut self.input, "}")?;
        Ok(graph.into())
    }

    fn body(&mut self, arguments: &[&Type]) -> Parsed<'s, Graph> {
        let mut scope = Scope::new();
        let mut arguments = arguments.iter().copied();
        loop {
            skip_gap(&mut self.input);
            if self.input.is_empty() || accept(&mut &*self.input, "}") {
                return Err(Failure::expected(self.input, "`yield` to end the region"));
            }
            let mut statement = statement(&mut self.input)?;
            let values = match statement.op {
                op @ "parameter" => {
                    scope.exact_operands::<0>(&statement)?;
                    let extra = || Failure::new(op, "no operand is left for this parameter");
                    let argument = arguments.next().ok_or_else(extra)?;
                    let ty = statement.types.first().unwrap_or(argument);
                    vec![scope.builder.parameter(ty.clone())]
                }
                "yield" => {
                    scope.define(&statement, &[])?;
                    let outputs = scope.operands(&statement)?;
                    return Ok(scope.builder.finish_graph(&outputs));
                }
                op @ ("input" | "state" | "output" | "update") => {
                    return Err(Failure::new(op, format!("{op} belongs outside all regions")));
                }
                _ => self.node(&mut scope, &mut statement)?,
            };
            end_of_line(&mut self.input)?;
            scope.define(&statement, &values)?;
            self.nested.extend(statement.results.iter().map(|&it| (it, statement.origin.clone())));
        }
    }

    /// The tensor of type `ty` whose elements, or key in the weights file, an attribute gives.
    fn tensor(
        &self,
        attributes: &mut Attributes<'s>,
        key: &str,
        ty: &Type,
    ) -> Parsed<'s, Option<Tensor>> {
        attributes.optional_with(key, |input| {
            let start = *input;
            let unfixed = || Failure::new(start, format!("elements need a fixed shape, not {ty}"));
            let shape = ty.static_shape().ok_or_else(unfixed)?;
            if !input.starts_with('"') {
                return elements(input, ty.dtype, &shape);
            }
            let key = string(input)?;
            let Some(weights) = &self.weights else {
                let cause = format!("the tensor {key:?} is left out, and no weights file is named");
                return Err(Failure::new(start, cause));
            };
            weights.tensor(&key, ty.dtype, &shape).map_err(|error| Failure::refusal(start, &error))
        })
    }
}
