//! Reads PIR. It looks like SSA, but an in-place operator changes its operand for all later
//! readers. So each value becomes a variable, and such an operator writes to its operand's.

mod gradients;
mod json;
mod widening;

use std::collections::HashMap;

use pdc_ir::{Origin, Result, Scalar};

use super::program::{
    Action, Argument, Call, Control, Declared, Draft, Feed, ParsedProgram, Statement, Stored,
    Variable,
};
use super::table::{self, Format};
use super::{invalid, structural, unfit};
use crate::Error;
use gradients::Gradients;
use json::{Block, Definition, File, Header, Op, Region};

const NEWEST_VERSION: i64 = 4;

pub fn read(text: &[u8]) -> Result<ParsedProgram, Error> {
    let foreign = |cause: String| Error::Format { expected: "a Paddle PIR program", cause };
    let malformed = |cause: serde_json::Error| foreign(cause.to_string());
    let Header { base_code } = serde_json::from_slice(text).map_err(malformed)?;
    if base_code["magic"] != "pir" {
        return Err(unfit("the file is JSON, but not PIR: its base_code.magic is not \"pir\""));
    }
    let version = &base_code["version"];
    if !version.as_i64().is_some_and(|version| (1..=NEWEST_VERSION).contains(&version)) {
        return Err(unfit(format!(
            "the program has PIR version {version}, and only 1 to {NEWEST_VERSION} are read"
        )));
    }
    let file: File = serde_json::from_slice(text).map_err(malformed)?;
    let block = only_block(&file.program.regions[0])?;
    let mut reader = Reader { gradients: Gradients::of(block), ..Reader::default() };
    let body = reader.block(block);
    reader.draft.finish(body.map(|(statements, _)| statements))
}

#[derive(Default)]
struct Reader<'a> {
    draft: Draft,
    values: HashMap<i64, Value<'a>>,
    parameters: HashMap<&'a str, Variable>,
    gradients: Gradients,
}

#[derive(Clone)]
struct Value<'a> {
    /// One, or as many as a list has.
    variables: Vec<Variable>,
    definition: &'a Definition,
    producer: Option<&'a Op>,
}

fn only_block(region: &Region) -> Result<&Block> {
    match &region.blocks[..] {
        [block] => Ok(block),
        _ => Err(invalid("a region must have one block")),
    }
}

/// An operator's name, and whether it works in place. Those that write to another operand than
/// their first are in the table by their whole name.
fn kind(op: &Op) -> (&str, bool) {
    let dialects = ["0.", "1.", "2."];
    let name = dialects.iter().find_map(|it| op.name.strip_prefix(it)).unwrap_or(&op.name);
    match name.strip_suffix('_').filter(|_| table::find(Format::Pir, name).is_none()) {
        Some(plain) => (plain, true),
        // The one that does so with no underscore to show it.
        None => (name, name == "array_pop"),
    }
}

/// An operator goes by the layer that it is in, and the id of its first result.
fn origin(op: &Op) -> Origin {
    let layer = op.text("struct_name").filter(|&layer| layer != "/").unwrap_or_default();
    let id = op.results().first().map(|result| format!("%{}", result.id));
    Origin::new(kind(op).0, format!("{layer}{}", id.unwrap_or_default()))
}

impl<'a> Reader<'a> {
    /// Its statements, and the ids that it yields.
    fn block(&mut self, block: &'a Block) -> Result<(Vec<Statement>, Vec<i64>)> {
        let mut statements = Vec::new();
        for op in &block.ops {
            if op.name == "2.yield" {
                return Ok((statements, op.operands.iter().map(|operand| operand.id).collect()));
            }
            let origin = origin(op);
            self.op(op, &origin, &mut statements).map_err(|error| error.at(&origin))?;
            statements.extend(self.gradients.after(op, &self.values).map(|it| it.at(&origin)));
        }
        Ok((statements, Vec::new()))
    }

    fn value(&self, id: i64) -> Result<&Value<'a>> {
        self.values.get(&id).ok_or_else(|| invalid(format!("nothing defines %{id}")))
    }

    fn variable(&self, id: i64) -> Result<Variable> {
        match self.value(id)?.variables[..] {
            [variable] => Ok(variable),
            _ => Err(invalid(format!("%{id} is a list, and a tensor is needed"))),
        }
    }

    fn operand(&self, op: &Op, position: usize) -> Result<Variable> {
        let operand = op.operands.get(position);
        self.variable(operand.ok_or_else(|| invalid(format!("operand {position} is missing")))?.id)
    }

    fn alias(&mut self, definition: &'a Definition, variables: Vec<Variable>) {
        self.values.insert(definition.id, Value { variables, definition, producer: None });
    }

    fn define(&mut self, definition: &'a Definition, producer: Option<&'a Op>) -> Vec<Variable> {
        let id = definition.id;
        let variables: Vec<Variable> = match definition.members() {
            Some(count) => {
                (0..count).map(|at| self.draft.variable(format!("%{id}.{at}"))).collect()
            }
            None => vec![self.draft.variable(format!("%{id}"))],
        };
        self.values.insert(id, Value { variables: variables.clone(), definition, producer });
        variables
    }

    fn define_results(&mut self, op: &'a Op) -> Vec<Variable> {
        op.results().iter().flat_map(|result| self.define(result, None)).collect()
    }

    fn op(&mut self, op: &'a Op, origin: &Origin, statements: &mut Vec<Statement>) -> Result<()> {
        structural::audit(&op.name, op.named_attributes())?;
        let result = || op.results().first().ok_or_else(|| invalid("the result is missing"));
        let name = |key| op.text(key).ok_or_else(|| invalid("the name is missing"));
        match op.name.as_str() {
            "p" => {
                let name = op.attributes.get(3).and_then(|name| name.as_str());
                let name = name.ok_or_else(|| invalid("the name is missing"))?;
                self.parameter(op, name, result()?, op.flags.first().is_none_or(|flag| flag != 0))?;
            }
            "1.data" if op.is_persistable() => {
                self.parameter(op, name("name")?, result()?, true)?
            }
            "1.data" | "1.feed" => {
                let name = name("name")?.to_owned();
                let declared = result()?.declared()?;
                let variable = self.draft.variable(&name);
                self.alias(result()?, vec![variable]);
                self.draft.program.feeds.push(Feed { name, variable, declared, levels: 0 });
            }
            "1.fetch" | "0.shadow_output" => {
                let name = name("name").or(name("output_name"))?;
                let copy = self.draft.variable(name);
                let source = self.operand(op, 0)?;
                self.draft.program.fetches.push((name.into(), copy));
                op.results().iter().for_each(|result| self.alias(result, vec![copy]));
                statements.push(Action::Copy(vec![(copy, source)]).at(origin));
            }
            "0.combine" => {
                let members = op.operands.iter().map(|operand| self.variable(operand.id));
                self.alias(result()?, members.collect::<Result<_>>()?);
            }
            "0.split" | "0.slice" => {
                let list = self.value(op.operands.first().map_or(0, |it| it.id))?.variables.clone();
                let members = list.into_iter().skip(op.integer("index").unwrap_or(0) as usize);
                op.results().iter().zip(members).for_each(|(to, from)| self.alias(to, vec![from]));
            }
            "1.assign_out_" => {
                let source = self.operand(op, 0)?;
                let target = self.operand(op, 1)?;
                self.alias(result()?, vec![target]);
                statements.push(Action::Copy(vec![(target, source)]).at(origin));
            }
            "1.if" => statements.push(self.branch(op, origin)?),
            "1.pylayer" => {
                let region = op.regions.first().ok_or_else(|| invalid("the body is missing"))?;
                let (body, ids) = self.block(only_block(region)?)?;
                let targets = self.define_results(op);
                statements.extend(body);
                statements.extend(self.pass(&targets, &ids, &[], origin)?);
                let marks =
                    targets.iter().map(|&target| gradients::pass_on("pylayer", target, target));
                statements.extend(marks.map(|mark| mark.at(origin)));
            }
            "1.while" => self.repeat(op, origin, statements)?,
            _ => statements.extend(self.call(op, origin)?),
        }
        Ok(())
    }

    fn parameter(
        &mut self,
        op: &Op,
        name: &'a str,
        result: &'a Definition,
        is_saved: bool,
    ) -> Result<()> {
        if !self.parameters.contains_key(name) {
            let variable = self.draft.variable(name);
            self.parameters.insert(name, variable);
            if is_saved {
                let declared = result.declared()?;
                let is_trainable = op.stops_gradient() == [false];
                let stored = Stored { name: name.into(), variable, declared, is_trainable };
                self.draft.program.stored.push(stored);
            }
        }
        self.alias(result, vec![self.parameters[name]]);
        Ok(())
    }

    fn call(&mut self, op: &'a Op, origin: &Origin) -> Result<Option<Statement>> {
        let mut results: Vec<_> = op.results().iter().map(|it| self.define(it, Some(op))).collect();
        let Some(operator) = self.draft.operator(Format::Pir, origin) else {
            // Its regions may have more that are unsupported.
            for block in op.regions.iter().flat_map(|region| &region.blocks) {
                block.args.iter().for_each(|argument| _ = self.define(argument, None));
                self.block(block)?;
            }
            return Ok(None);
        };
        let mut keys = operator.operands();
        let mut arguments = Vec::new();
        for (position, operand) in op.operands.iter().enumerate() {
            let key = keys.next().unwrap_or_else(|| position.to_string());
            if operand.id != 0 && !key.is_empty() {
                let variables = self.value(operand.id)?.variables.clone();
                arguments.push(operator.named(&key, Argument::Variables(variables)));
            }
        }
        arguments.extend(op.named_attributes().map(|(name, it)| operator.named(name, it)));
        results.truncate(operator.results().count());
        if let (true, Some(first)) = (kind(op).1, results.first_mut()) {
            *first = vec![self.operand(op, 0)?];
            self.alias(&op.results()[0], first.clone());
            // It is no longer what its producer made.
            self.values.entry(op.operands[0].id).and_modify(|value| value.producer = None);
        }
        Ok(Some(Action::Call(Call { operator, arguments, results }).at(origin)))
    }

    fn branch(&mut self, op: &'a Op, origin: &Origin) -> Result<Statement> {
        let mut sides = [(); 2].map(|_| (Vec::new(), Vec::new()));
        for (side, region) in sides.iter_mut().zip(&op.regions) {
            if !region.blocks.is_empty() {
                *side = self.block(only_block(region)?)?;
            }
        }
        let targets = self.define_results(op);
        let [(mut then, then_ids), (mut otherwise, otherwise_ids)] = sides;
        then.extend(self.pass(&targets, &then_ids, &otherwise_ids, origin)?);
        otherwise.extend(self.pass(&targets, &otherwise_ids, &then_ids, origin)?);
        Ok(Action::Branch(Control::new(self.operand(op, 0)?, [then, otherwise])).at(origin))
    }

    fn repeat(&mut self, op: &'a Op, origin: &Origin, outer: &mut Vec<Statement>) -> Result<()> {
        let block = only_block(op.regions.first().ok_or_else(|| invalid("the body is missing"))?)?;
        let mut carried = vec![self.draft.variable("")];
        carried.extend(block.args.iter().flat_map(|argument| self.define(argument, None)));
        let (mut body, next) = self.block(block)?;
        let first: Vec<i64> = op.operands.iter().map(|operand| operand.id).collect();
        for (argument, (&start, &end)) in block.args.iter().zip(first.iter().zip(&next).skip(1)) {
            if let Some((wanted, _)) = self.mismatch(start, end) {
                widening::check(block, argument.id, &wanted)?;
            }
        }
        outer.extend(self.pass(&carried, &first, &next, origin)?);
        body.extend(self.pass(&carried, &next, &[], origin)?);
        outer.push(Action::Loop(Control::new(carried[0], [body])).at(origin));
        let results = self.define_results(op).into_iter();
        outer.push(Action::Copy(results.zip(carried[1..].iter().copied()).collect()).at(origin));
        Ok(())
    }

    /// Writes values to the variables where two paths meet. The `others` come by the other path.
    fn pass(
        &mut self,
        targets: &[Variable],
        ids: &[i64],
        others: &[i64],
        origin: &Origin,
    ) -> Result<Vec<Statement>> {
        if ids.len() != targets.len() {
            return Err(invalid(format!("{} values are given for {}", ids.len(), targets.len())));
        }
        let mut copies = Vec::new();
        let mut fills = Vec::new();
        for (at, (&target, &id)) in targets.iter().zip(ids).enumerate().filter(|it| *it.1.1 != 0) {
            match others.get(at).and_then(|&other| self.stand_in(id, other, target)) {
                Some(fill) => fills.push(Action::Call(fill).at(origin)),
                None => copies.push((target, self.variable(id)?)),
            }
        }
        Ok([Action::Copy(copies).at(origin)].into_iter().chain(fills).collect())
    }

    /// If a value is a scalar constant and the other is of another type, that type and the constant.
    fn mismatch(&self, id: i64, other: i64) -> Option<(Declared, &'a Op)> {
        let scalar = |id| {
            let full = self.values.get(&id)?.producer.filter(|op| op.name == "1.full")?;
            Some((full.filled().filter(|it| it.dims.iter().all(|&n| n == 1))?, full))
        };
        let (own, full) = scalar(id)?;
        let Declared { dtype, dims } = self.values.get(&other)?.definition.declared().ok()?;
        if scalar(other).is_some() || (own.dtype, own.dims.len()) == (dtype, dims.len()) {
            return None;
        }
        Some((Declared { dtype, dims }, full))
    }

    /// Paddle gives a Python variable that one path leaves unset, or sets to a number, a scalar
    /// constant. Types are static here, so that becomes one of the type that the other path has.
    fn stand_in(&self, id: i64, other: i64, target: Variable) -> Option<Call> {
        let (Declared { dtype, dims }, full) = self.mismatch(id, other)?;
        let shape =
            dims.iter().map(|&size| Scalar::from(if size < 0 { 1 } else { size })).collect();
        let operator = table::find(Format::Pir, "full")?;
        let replaced =
            [("shape", Argument::Numbers(shape)), ("dtype", Argument::Text(dtype.name().into()))];
        let all = replaced.into_iter().chain(full.named_attributes());
        let arguments = all.map(|(name, value)| operator.named(name, value)).collect();
        Some(Call { operator, arguments, results: vec![vec![target]] })
    }
}
