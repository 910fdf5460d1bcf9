//! Runs a program symbolically, which turns its variables into values.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use pdc_ir::formula::of;
use pdc_ir::ragged::Ragged;
use pdc_ir::{Builder, DType, Dim, ErrorKind, Origin, Result, Tensor, Type, Value};
use pdc_ops::tensor::{require_all, to_scalar};

use super::liveness::{exposed, prune, written};
use super::node::Node;
use super::program::{Action, Call, Control, Feed, ParsedProgram, Statement, Variable};
use super::{Options, invalid};
use crate::items::loops::{Iteration, Loop};
use crate::items::{Item, branch};

/// A loop's body is lowered again whenever something is learnt about it, and that multiplies when
/// loops nest. This bounds the statements that are lowered, for each variable of the program.
const MAX_REPEATS: usize = 64;

/// `weights` has a tensor for each of the program's stored variables.
pub fn import(
    mut program: ParsedProgram,
    weights: Vec<Tensor>,
    options: &Options,
) -> Result<pdc_ir::Program> {
    let weights: HashMap<Variable, Tensor> =
        program.stored.iter().map(|stored| stored.variable).zip(weights).collect();
    // A stored variable keeps what one run writes to it for the next.
    let inherited = exposed(&program.body).0;
    let overwritten = written(&program.body);
    let mut kept: Vec<Variable> = inherited.intersection(&overwritten).copied().collect();
    kept.retain(|variable| weights.contains_key(variable));
    let fetched = program.fetches.iter().map(|&(_, variable)| variable);
    prune(&mut program.body, &mut fetched.chain(kept.iter().copied()).collect());

    let statements_left = Cell::new((1 << 16) + MAX_REPEATS * program.names.len());
    let trainable = program.stored.iter().filter(|stored| stored.is_trainable);
    let trainable = trainable.map(|stored| stored.variable).collect();
    let shared = Shared { names: &program.names, weights, trainable, statements_left };
    let mut scope = Scope { shared: &shared, items: HashMap::new(), is_nested: false };
    let mut b = Builder::new();
    let mut sizes = Vec::new();
    for feed in &program.feeds {
        b.set_origin(Origin::new("input", &feed.name));
        let input = declare(&mut b, feed, options, &mut sizes).map_err(|it| it.at(b.origin()))?;
        scope.items.insert(feed.variable, input.into());
    }
    options.check_pins(sizes)?;
    let mut states = Vec::new();
    for &variable in &kept {
        states.push(b.state(&program.names[variable], shared.weights[&variable].clone())?);
        scope.items.insert(variable, states[states.len() - 1].into());
    }

    scope.run(&mut b, &program.body)?;
    for (variable, state) in kept.into_iter().zip(states) {
        b.set_origin(Origin::new("variable", &program.names[variable]));
        let next = scope.read(&mut b, variable).and_then(|item| item.ragged());
        next.and_then(|next| b.update(state, next.rows)).map_err(|error| error.at(b.origin()))?;
    }
    let mut seen = HashSet::new();
    for (name, variable) in program.fetches.iter().filter(|(name, _)| seen.insert(name)) {
        b.set_origin(Origin::new("output", name));
        let output = scope.read(&mut b, *variable).and_then(|item| item.ragged());
        output.and_then(|it| it.output(&mut b, name)).map_err(|error| error.at(b.origin()))?;
    }
    Ok(b.finish())
}

/// Paddle's unknown sizes have no names, so each is a symbol of its own. `sizes` collects those.
fn declare(
    b: &mut Builder,
    feed: &Feed,
    options: &Options,
    sizes: &mut Vec<String>,
) -> Result<Ragged> {
    let Feed { name, declared, levels, .. } = feed;
    let mut unknown = |name: String| {
        let size = options.size(&name);
        sizes.push(name);
        size
    };
    let shape = declared.dims.iter().enumerate().map(|(axis, &size)| match size {
        0.. => size.into(),
        _ => unknown(format!("{name}.{axis}")),
    });
    let rows = Type::new::<Dim>(declared.dtype, shape);
    let counts = Vec::from_iter((0..*levels).map(|level| unknown(format!("{name}.count{level}"))));
    Ragged::input(b, name, rows, &counts)
}

struct Shared<'a> {
    names: &'a [String],
    weights: HashMap<Variable, Tensor>,
    trainable: HashSet<Variable>,
    statements_left: Cell<usize>,
}

impl Shared<'_> {
    /// Most savers of ProgramDesc strip the flags, so a file in which nothing trains says nothing.
    fn origin(&self, weight: Variable) -> Origin {
        let kind = match self.trainable.contains(&weight) {
            true => Origin::PARAMETER,
            false if self.trainable.is_empty() => Origin::INITIALIZER,
            false => Origin::BUFFER,
        };
        Origin::new(kind, &self.names[weight])
    }
}

/// What each variable holds now, as values of one builder.
struct Scope<'a> {
    shared: &'a Shared<'a>,
    items: HashMap<Variable, Item>,
    is_nested: bool,
}

impl<'a> Scope<'a> {
    fn nested(&self, items: impl Iterator<Item = (Variable, Item)>) -> Scope<'a> {
        Scope { shared: self.shared, items: items.collect(), is_nested: true }
    }

    fn run(&mut self, b: &mut Builder, block: &[Statement]) -> Result<()> {
        let outer = b.origin().clone();
        for Statement { origin, action } in block {
            b.set_origin(origin.clone());
            self.lower(b, action).map_err(|error| error.at(origin))?;
        }
        b.set_origin(outer);
        Ok(())
    }

    fn lower(&mut self, b: &mut Builder, action: &Action) -> Result<()> {
        let left = self.shared.statements_left.get().checked_sub(1).ok_or_else(|| {
            pdc_ir::Error::new(ErrorKind::Limit, "loops nest too deeply to work out their shapes")
        })?;
        self.shared.statements_left.set(left);
        let (targets, items): (Vec<Variable>, Vec<Item>) = match action {
            Action::Call(call) => self.call(b, call)?,
            Action::Copy(pairs) => pairs.iter().map(|&(to, from)| (to, self.held(b, from))).unzip(),
            Action::Branch(control) => (control.writes.clone(), self.branch(b, control)?),
            Action::Loop(control) => (control.writes.clone(), self.repeat(b, control)?),
        };
        targets.into_iter().zip(items).for_each(|(target, item)| self.write(b, target, item));
        Ok(())
    }

    fn write(&mut self, b: &mut Builder, variable: Variable, item: Item) {
        let name = &self.shared.names[variable];
        match item.ragged() {
            _ if name.is_empty() => {}
            _ if self.is_nested => b.label_absent(name, "it exists only inside a loop or a branch"),
            Ok(tensor) => b.label(name, tensor.rows),
            Err(_) => b.label_absent(name, "it is a tensor array, or only some runs write it"),
        }
        self.items.insert(variable, item);
    }

    /// What a variable holds, which may be nothing. A weight is built where it is first needed.
    fn held(&mut self, b: &mut Builder, variable: Variable) -> Item {
        if let (None, Some(tensor)) =
            (self.items.get(&variable), self.shared.weights.get(&variable))
        {
            let user = b.origin().clone();
            b.set_origin(self.shared.origin(variable));
            let constant = b.constant(tensor.clone());
            self.write(b, variable, constant.into());
            b.set_origin(user);
        }
        self.items.get(&variable).cloned().unwrap_or(Item::Nothing)
    }

    fn read(&mut self, b: &mut Builder, variable: Variable) -> Result<Item> {
        let name = &self.shared.names[variable];
        match self.held(b, variable) {
            Item::Nothing => Err(invalid(format!(
                "{name:?} is read before it is written, or is a result that is not supported"
            ))),
            Item::Maybe(is_written, item) => {
                require_all(b, of(is_written), &format!("{name:?} is read before it is written"))?;
                self.items.insert(variable, Item::clone(&item));
                Ok(*item)
            }
            item => Ok(item),
        }
    }

    fn condition(&mut self, b: &mut Builder, variable: Variable) -> Result<Value> {
        let tensor = self.read(b, variable)?.ragged()?.rows;
        let scalar = to_scalar(b, tensor)?;
        b.cast(scalar, DType::Bool)
    }

    fn call(&mut self, b: &mut Builder, call: &Call) -> Result<(Vec<Variable>, Vec<Item>)> {
        let node = Node::new(b, call, |b, variable| self.read(b, variable))?;
        let mut results = call.operator.lower(b, &node)?.into_iter();
        let mut all = (Vec::new(), Vec::new());
        for variables in &call.results {
            let items = results.next().unwrap_or_else(|| vec![Item::Nothing; variables.len()]);
            if !variables.is_empty() && variables.len() != items.len() {
                let given = items.len();
                let needed = variables.len();
                return Err(invalid(format!("the operator gives {given} tensors, not {needed}")));
            }
            all.extend(variables.iter().copied().zip(items));
        }
        Ok(all)
    }

    /// Those of some variables that hold something. A region builds the weights that it needs.
    fn captures(&self, variables: &[Variable]) -> (Vec<Variable>, Vec<Item>) {
        variables.iter().filter_map(|it| Some((*it, self.items.get(it)?.clone()))).unzip()
    }

    fn all_held(&mut self, b: &mut Builder, variables: &[Variable]) -> Vec<Item> {
        variables.iter().map(|&variable| self.held(b, variable)).collect()
    }

    fn branch(&mut self, b: &mut Builder, control: &Control<2>) -> Result<Vec<Item>> {
        let condition = self.condition(b, control.condition)?;
        let (names, captured) = self.captures(&control.reads);
        branch(b, condition, &captured, |b, holds, captured| {
            let mut scope = self.nested(names.iter().copied().zip(captured));
            scope.run(b, &control.blocks[usize::from(!holds)])?;
            Ok(scope.all_held(b, &control.writes))
        })
    }

    fn repeat(&mut self, b: &mut Builder, control: &Control<1>) -> Result<Vec<Item>> {
        let condition = Some(self.condition(b, control.condition)?);
        let carried = self.all_held(b, &control.writes);
        let (names, captured) = self.captures(&control.reads);
        let frame = Loop { limit: None, condition, carried, captured };
        let (last, _) = frame.build(b, |b, _, current, captured| {
            let variables = control.writes.iter().chain(&names).copied();
            let mut scope = self.nested(variables.zip(current.iter().cloned().chain(captured)));
            scope.run(b, &control.blocks[0])?;
            let mut carried = scope.all_held(b, &control.writes);
            for (next, current) in carried.iter_mut().zip(&current) {
                keep_rank(b, next, current)?;
            }
            let proceed = Some(scope.condition(b, control.condition)?);
            Ok(Iteration { proceed, carried, emitted: Vec::new() })
        })?;
        Ok(last)
    }
}

/// Programs mix scalars and vectors of one element, and a loop's variable must have one rank.
fn keep_rank(b: &mut Builder, next: &mut Item, current: &Item) -> Result<()> {
    if let (Item::Tensor(next), &Item::Tensor(current)) = (next, current)
        && [*next, current].iter().all(|&value| b.ty(value).count() == Dim::ONE)
    {
        *next = b.reshape(*next, &b.ty(current).shape.clone())?;
    }
    Ok(())
}
