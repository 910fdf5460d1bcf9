//! Reads ProgramDesc: blocks of operators with named slots, over variables that blocks declare.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use pdc_ir::{ErrorKind, MAX_NESTING, Origin, Result, Scalar};
use prost::Message;

use super::program::{
    Action, Argument, Call, Control, Declared, Draft, Feed, ParsedProgram, Statement, Stored,
    Variable,
};
use super::proto::{self, Attr, EarlyProgramDesc, OpDesc, ProgramDesc, ScalarDesc, Slot, VarDesc};
use super::table::{Format, Operator, is_spelled, letters};
use super::{invalid, structural, unfit};
use crate::Error;

const NEWEST_RELEASE: i64 = 3;
const MAX_LEVELS: usize = 8;

pub fn decodes(bytes: &[u8]) -> bool {
    ProgramDesc::decode(bytes).is_ok()
}

pub fn read(bytes: Bytes) -> Result<ParsedProgram, Error> {
    let foreign = |cause: String| Error::Format { expected: "a Paddle program", cause };
    let desc = ProgramDesc::decode(&bytes[..]).map_err(|cause| {
        let early = EarlyProgramDesc::decode(bytes.clone()).unwrap_or_default();
        match early.blocks.iter().flat_map(|block| &block.vars).any(|var| var.kind != 0) {
            true => unfit("the program has the layout of early 2018 or before, which is not read"),
            false => foreign(cause.to_string()),
        }
    })?;
    if desc.blocks.is_empty() {
        return Err(foreign("it has no block".into()));
    }
    let version = desc.version.as_ref().map_or(0, |it| it.version);
    if !(0..=NEWEST_RELEASE).contains(&(version / 1_000_000)) {
        return Err(unfit(format!(
            "the program has format version {version}, and only those of Paddle up to \
             {NEWEST_RELEASE}.x are read"
        )));
    }

    let mut reader = Reader { desc: &desc, state: State::default() };
    let body = reader.block(0);
    let State { mut draft, mut feeds, mut fetches, .. } = reader.state;
    feeds.sort_by_key(|(column, _)| *column);
    fetches.sort_by_key(|(column, _)| *column);
    draft.program.feeds = feeds.into_iter().map(|(_, feed)| feed).collect();
    draft.program.fetches = fetches.into_iter().map(|(_, fetch)| fetch).collect();
    draft.finish(body)
}

struct Reader<'a> {
    desc: &'a ProgramDesc,
    state: State<'a>,
}

#[derive(Default)]
struct State<'a> {
    draft: Draft,
    /// What each open block declares, outermost first.
    scopes: Vec<HashMap<&'a str, (Variable, &'a VarDesc)>>,
    entered: HashSet<i32>,
    /// A persistable variable is one and the same in all blocks that declare it.
    persistent: HashMap<&'a str, Variable>,
    feeds: Vec<(i32, Feed)>,
    fetches: Vec<(i32, (String, Variable))>,
}

/// Paddle writes if-else as a block under `p`, `logical_not(p)`, a block under that, `cast(p)`, and
/// a `select_input` for each result. As one branch, its results keep their sizes.
struct OpenBranch {
    position: usize,
    condition: Variable,
    negation: Option<Variable>,
    mask: Option<Variable>,
}

impl<'a> Reader<'a> {
    fn block(&mut self, index: i32) -> Result<Vec<Statement>> {
        let block = usize::try_from(index).ok().and_then(|index| self.desc.blocks.get(index));
        let block = block.ok_or_else(|| invalid(format!("there is no block {index}")))?;
        if !self.state.entered.insert(index) {
            return Err(invalid(format!("block {index} is entered from two places")));
        }
        if self.state.scopes.len() > MAX_NESTING {
            let message = format!("blocks nest over {MAX_NESTING} deep");
            return Err(pdc_ir::Error::new(ErrorKind::Limit, message));
        }
        let mut statements = Vec::new();
        let mut open = None;
        let declared = block.vars.iter().map(|var| {
            let variable = self.declare(var, &mut statements);
            let variable = variable.map_err(|error| error.at(&Origin::new("variable", &var.name)));
            Ok((var.name.as_str(), (variable?, var)))
        });
        let scope = declared.collect::<Result<_>>()?;
        self.state.scopes.push(scope);
        for op in &block.ops {
            let origin = origin(op);
            self.op(op, &origin, &mut statements, &mut open).map_err(|error| error.at(&origin))?;
        }
        self.state.scopes.pop();
        Ok(statements)
    }

    fn declare(&mut self, var: &'a VarDesc, statements: &mut Vec<Statement>) -> Result<Variable> {
        let State { draft, persistent, .. } = &mut self.state;
        if let Some(&variable) = persistent.get(var.name.as_str()).filter(|_| var.persistable) {
            return Ok(variable);
        }
        let name = var.name.clone();
        let variable = draft.variable(&var.name);
        match var.ty.kind {
            proto::DENSE_TENSOR if var.persistable => {
                let declared = Declared::of_desc(&var.ty.dense.tensor)?;
                let is_trainable = var.is_parameter && !var.stop_gradient;
                draft.program.stored.push(Stored { name, variable, declared, is_trainable });
                persistent.insert(&var.name, variable);
            }
            proto::SELECTED_ROWS if var.persistable => {
                return Err(invalid("weights that are saved as selected rows are not read"));
            }
            proto::TENSOR_ARRAY => {
                let origin = Origin::new("create_array", name);
                statements.extend(draft.operator(Format::Pir, &origin).map(|operator| {
                    let results = vec![vec![variable]];
                    Action::Call(Call { operator, arguments: Vec::new(), results }).at(&origin)
                }));
            }
            _ => {}
        }
        Ok(variable)
    }

    fn declaration(&self, name: &str) -> Result<(Variable, &'a VarDesc)> {
        let found = self.state.scopes.iter().rev().find_map(|scope| scope.get(name));
        found.copied().ok_or_else(|| invalid(format!("no block declares {name:?}")))
    }

    fn variables<'n>(&self, names: impl IntoIterator<Item = &'n String>) -> Result<Vec<Variable>> {
        names.into_iter().map(|name| Ok(self.declaration(name)?.0)).collect()
    }

    fn only(&self, slots: &[Slot], name: &str) -> Result<(Variable, &'a VarDesc)> {
        match slot(slots, name) {
            [only] => self.declaration(only),
            _ => Err(invalid(format!("the slot {name} must have one variable"))),
        }
    }

    fn sub_block(&mut self, op: &OpDesc) -> Result<Vec<Statement>> {
        let index = attribute(op, "sub_block").and_then(|attr| attr.block);
        self.block(index.ok_or_else(|| invalid("the attribute sub_block is missing"))?)
    }

    fn op(
        &mut self,
        op: &OpDesc,
        origin: &Origin,
        statements: &mut Vec<Statement>,
        open: &mut Option<OpenBranch>,
    ) -> Result<()> {
        let slots = op.inputs.iter().filter(|slot| !slot.variables.is_empty());
        let slots = slots.map(|slot| (&*slot.name, Argument::Variables(Vec::new())));
        let attributes = op.attrs.iter().map(|attr| (&*attr.name, literal(attr)));
        structural::audit(&op.kind, slots.chain(attributes))?;

        let column = attribute(op, "col").and_then(|attr| attr.i).unwrap_or_default();
        let before = open.take();
        let action = match op.kind.as_str() {
            "feed" => return self.feed(op, column),
            "fetch" => {
                let (source, var) = self.only(&op.inputs, "X")?;
                let copy = self.state.draft.variable(&var.name);
                self.state.fetches.push((column, (var.name.clone(), copy)));
                Action::Copy(vec![(copy, source)])
            }
            "while" => {
                let condition = self.only(&op.inputs, "Condition")?.0;
                Action::Loop(Control::new(condition, [self.sub_block(op)?]))
            }
            "conditional_block" | "conditional_block_infer" => {
                let block = self.sub_block(op)?;
                // Such a block is skipped if it has no rows to work on, which only saves time.
                if attribute(op, "is_scalar_condition").and_then(|attr| attr.b) != Some(true) {
                    statements.extend(block);
                    return Ok(());
                }
                let condition = self.only(&op.inputs, "Cond")?.0;
                let overwrites = super::liveness::written(&block).contains(&condition);
                if let Some(branch) = before.filter(|it| it.negation == Some(condition)) {
                    sides(statements, &branch)[1].extend(block);
                    *open = (!overwrites).then_some(OpenBranch { negation: None, ..branch });
                    return Ok(());
                }
                let position = statements.len();
                *open = Some(OpenBranch { position, condition, negation: None, mask: None });
                open.take_if(|_| overwrites);
                Action::Branch(Control::new(condition, [block, Vec::new()]))
            }
            "select_input" => {
                let mask = self.only(&op.inputs, "Mask")?.0;
                let out = self.only(&op.outputs, "Out")?.0;
                let &[otherwise, then] = &self.variables(slot(&op.inputs, "X"))?[..] else {
                    return Err(invalid("only a choice between two variables is supported"));
                };
                let copies = [then, otherwise].map(|it| Action::Copy(vec![(out, it)]).at(origin));
                if let Some(branch) = before.filter(|it| it.mask == Some(mask)) {
                    let sides = sides(statements, &branch).iter_mut();
                    sides.zip(copies).for_each(|(side, copy)| side.push(copy));
                    *open = Some(branch);
                    return Ok(());
                }
                Action::Branch(Control::new(mask, copies.map(|copy| vec![copy])))
            }
            kind => {
                let Some(operator) = self.state.draft.operator(Format::Desc, origin) else {
                    // Its block may have more that are unsupported.
                    return attribute(op, "sub_block")
                        .map_or(Ok(()), |_| self.sub_block(op).map(drop));
                };
                if let ("logical_not" | "cast", Some(branch)) = (kind, before)
                    && self.only(&op.inputs, "X")?.0 == branch.condition
                {
                    let result = Some(self.only(&op.outputs, "Out")?.0);
                    *open = Some(match kind {
                        "cast" => OpenBranch { mask: result, ..branch },
                        _ => OpenBranch { negation: result, ..branch },
                    });
                }
                Action::Call(self.call(op, operator)?)
            }
        };
        statements.push(action.at(origin));
        Ok(())
    }

    fn feed(&mut self, op: &OpDesc, column: i32) -> Result<()> {
        let (variable, var) = self.only(&op.outputs, "Out")?;
        let levels = var.ty.dense.lod_level.max(0) as usize;
        if var.ty.kind != proto::DENSE_TENSOR || levels > MAX_LEVELS {
            return Err(invalid(format!("an input must be a tensor of up to {MAX_LEVELS} levels")));
        }
        let declared = Declared::of_desc(&var.ty.dense.tensor)?;
        self.state
            .feeds
            .push((column, Feed { name: var.name.clone(), variable, declared, levels }));
        Ok(())
    }

    fn call(&self, op: &OpDesc, operator: &'static Operator) -> Result<Call> {
        let mut arguments = Vec::new();
        // The one operator that reads its output.
        if op.kind == "write_to_array" {
            let array = self.variables(slot(&op.outputs, "Out"))?;
            arguments.push(operator.named("array", Argument::Variables(array)));
        }
        for Slot { name, variables } in op.inputs.iter().filter(|it| !it.variables.is_empty()) {
            let plain: String = letters(name).collect();
            let stem = plain.trim_end_matches("list").trim_end_matches("tensor");
            let spelling = [name, stem].into_iter().find(|it| operator.key(it).is_some());
            let spelling = spelling.unwrap_or(name);
            if operator.key(spelling).is_none_or(|key| !key.is_empty()) {
                let variables = Argument::Variables(self.variables(variables)?);
                arguments.push(operator.named(spelling, variables));
            }
        }
        // Tensors come first, since they override attributes.
        let named = |attr: &&Attr| attr.variable.is_some() || !attr.variables.is_empty();
        for attr in op.attrs.iter().filter(named) {
            let variables = self.variables(attr.variable.iter().chain(&attr.variables))?;
            arguments.push(operator.named(&attr.name, Argument::Variables(variables)));
        }
        arguments.extend(op.attrs.iter().map(|it| operator.named(&it.name, literal(it))));
        let results = operator.results().map(|result| self.variables(slot(&op.outputs, result)));
        Ok(Call { operator, arguments, results: results.collect::<Result<_>>()? })
    }
}

fn sides<'s>(statements: &'s mut [Statement], branch: &OpenBranch) -> &'s mut [Vec<Statement>; 2] {
    match &mut statements[branch.position].action {
        Action::Branch(control) => &mut control.blocks,
        _ => unreachable!("statements are only appended"),
    }
}

/// An operator has no name, so it goes by that of its main result.
fn origin(op: &OpDesc) -> Origin {
    let main = slot(if op.kind == "fetch" { &op.inputs } else { &op.outputs }, "Out|Output|Y|X");
    let name = main.iter().chain(op.outputs.iter().flat_map(|slot| &slot.variables)).next();
    Origin::new(&op.kind, name.map_or("", String::as_str))
}

fn slot<'a>(slots: &'a [Slot], spellings: &str) -> &'a [String] {
    let found = slots.iter().find(|slot| is_spelled(spellings, &slot.name));
    found.map_or(&[], |slot| &slot.variables)
}

fn attribute<'a>(op: &'a OpDesc, name: &str) -> Option<&'a Attr> {
    op.attrs.iter().find(|attr| attr.name == name)
}

fn literal(attr: &Attr) -> Argument {
    if let Some(text) = &attr.s {
        return Argument::Text(String::from_utf8_lossy(text).into());
    }
    let flags = attr.b.iter().chain(&attr.bools).map(|&flag| i64::from(flag));
    let ints = attr.i.iter().chain(&attr.ints).map(|&int| i64::from(int));
    let integers = flags.chain(ints).chain(attr.long).chain(attr.longs.iter().copied());
    let floats = attr.f.iter().chain(&attr.floats).map(|&float| f64::from(float));
    let floats = floats.chain(attr.double).chain(attr.doubles.iter().copied());
    let scalars = attr.scalar.iter().chain(&attr.scalars).filter_map(|&ScalarDesc { b, i, r }| {
        b.map(Scalar::from).or(i.map(Scalar::from)).or(r.map(Scalar::from))
    });
    let numbers = integers.map(Scalar::from).chain(floats.map(Scalar::from)).chain(scalars);
    Argument::Numbers(numbers.collect())
}
