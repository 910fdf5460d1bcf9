//! The invariants that every pass may rely on, and must keep.

use std::collections::{HashMap, HashSet};

use crate::error::ensure;
use crate::infer::{generalises, within_limits};
use crate::{
    Atom, Condition, Dim, Error, ErrorKind, Graph, MAX_NESTING, Node, Op, OpClass, Program,
    Relation, Result, Symbol, Term, Type, Value,
};

/// Checks a program in time linear in its size. Each error is [`ErrorKind::Malformed`].
///
/// - Values are defined before they are used, and have the types that their ops give them.
/// - A symbol is bound before it is used, and once. One bound in a region is unknown outside.
/// - A symbol's range is narrower than where it was bound only after a `Require` that says so.
/// - Input sizes are constants or [symbols](Dim::input_symbol), so are those of states, which keep
///   their constant ones, and names are unique.
/// - Control flow nests at most [`MAX_NESTING`] deep, and `Fused` holds no effects or regions.
///
/// It does not ask whether the [requirements](Op::requirements) of each op are checked.
pub fn verify(program: &Program) -> Result<()> {
    find_fault(program).map_err(|(_, error)| {
        let malformed = Error::new(ErrorKind::Malformed, error.message());
        error.origin().into_iter().fold(malformed, Error::at)
    })
}

/// Where a fault is.
#[derive(Clone, Copy, Default)]
pub(crate) enum FaultSite {
    #[default]
    Signature,
    Input(usize),
    /// Counted through the whole program, each node before those in its regions.
    Node(usize),
}

pub(crate) fn find_fault(program: &Program) -> Result<(), (FaultSite, Error)> {
    let mut verifier = Verifier::default();
    verifier.program(program).map_err(|error| (verifier.site, error))
}

#[derive(Default)]
struct Verifier {
    symbols: Symbols,
    depth: usize,
    nodes_seen: usize,
    site: FaultSite,
}

impl Verifier {
    fn program(&mut self, program: &Program) -> Result<()> {
        names_and_states(program)?;
        for (position, (input, ty)) in program.typed_inputs().enumerate() {
            self.site = FaultSite::Input(position);
            self.input(&input.name, ty)?;
            if let Some(default) = &input.default {
                let name = &input.name;
                let given = default.ty();
                let fits = may_be(ty, &given);
                ensure!(fits, Malformed, "input {name:?} is {ty}, but its default is {given}");
            }
        }
        self.site = FaultSite::Signature;
        program.typed_states().try_for_each(|(state, ty)| self.input(&state.name, ty))?;
        self.graph(program.graph())
    }

    /// The first axis that has a symbol binds it. Later ones are only compared with that.
    fn input(&mut self, name: &str, ty: &Type) -> Result<()> {
        within_limits(ty)?;
        for &size in &ty.shape {
            let symbol = size.input_symbol();
            let is_size = symbol.map_or(size.as_size().is_some(), |symbol| symbol.range().0 >= 0);
            ensure!(is_size, Malformed, "input {name:?} has size {size}: no constant or symbol");
            match symbol {
                Some(symbol) if !self.symbols.has(symbol) => self.symbols.bind(symbol)?,
                _ => self.symbols.check(size)?,
            }
        }
        Ok(())
    }

    fn graph(&mut self, graph: &Graph) -> Result<()> {
        let mut defined = vec![false; graph.value_count()];
        let is_defined = |defined: &[bool], values: &[Value]| {
            values.iter().all(|value| defined.get(value.index()) == Some(&true))
        };
        graph.inputs().iter().for_each(|input| defined[input.index()] = true);
        for node in graph.nodes() {
            self.site = FaultSite::Node(self.nodes_seen);
            self.nodes_seen += 1;
            let checked = if is_defined(&defined, &node.operands) {
                self.node(graph, node)
            } else {
                let message = format!("{} uses a value before it is defined", node.op.name());
                Err(Error::new(ErrorKind::Malformed, message))
            };
            checked.map_err(|error| error.at(&node.origin))?;
            node.results.iter().for_each(|result| defined[result.index()] = true);
        }
        ensure!(is_defined(&defined, graph.outputs()), Malformed, "an output is never defined");
        Ok(())
    }

    fn node(&mut self, graph: &Graph, node: &Node) -> Result<()> {
        // A region's outputs must be known to exist before its op's type rule looks at them.
        for region in node.op.regions() {
            let exists = region.outputs().iter().all(|value| value.index() < region.value_count());
            ensure!(exists, Malformed, "an output is never defined");
        }
        let results = graph.types(&node.results);
        let inferred = node.op.infer(&graph.types(&node.operands))?;
        let name = node.op.name();
        ensure!(inferred.iter().eq(results), Malformed, "{name} has the wrong result types");

        match &node.op {
            Op::If { then, otherwise, .. } => {
                self.control_region(then)?;
                self.control_region(otherwise)?;
                self.bind_varying(graph, node)?;
            }
            Op::While(body) => {
                self.bind_varying(graph, node)?;
                self.control_region(body)?;
            }
            Op::Fused(body) => {
                for inner in body.nodes() {
                    let is_plain = !matches!(inner.op.class(), OpClass::Effect | OpClass::Nested);
                    ensure!(is_plain, Malformed, "a fused region cannot hold {}", inner.op.name());
                }
                self.region(body)?;
            }
            Op::Bind(symbols) => symbols.iter().try_for_each(|&s| self.symbols.bind(s))?,
            op => op.dims().into_iter().try_for_each(|dim| self.symbols.check(dim))?,
        }
        if let Op::Require(requirement) = &node.op {
            self.symbols.assume(requirement.condition);
        }
        inferred.iter().flat_map(|ty| &ty.shape).try_for_each(|&size| self.symbols.check(size))
    }

    fn control_region(&mut self, region: &Graph) -> Result<()> {
        ensure!(self.depth < MAX_NESTING, Malformed, "control flow nests over {MAX_NESTING} deep");
        self.depth += 1;
        self.region(region)?;
        self.depth -= 1;
        Ok(())
    }

    fn region(&mut self, region: &Graph) -> Result<()> {
        let site = self.site;
        let changes = self.symbols.changes.len();
        self.graph(region)?;
        self.symbols.undo_to(changes);
        self.site = site;
        Ok(())
    }

    /// Nothing checks a varying size against its symbol's range, which must so hold all it can be.
    fn bind_varying(&mut self, graph: &Graph, node: &Node) -> Result<()> {
        for (result, axis, symbol) in graph.varying_axes(node) {
            let is_loop = matches!(node.op, Op::While(_));
            let first = is_loop.then(|| graph.shape(node.operands[1 + result])[axis]);
            let output = result + usize::from(is_loop);
            let regions = node.op.regions();
            let given = regions.iter().map(|region| region.shape(region.outputs()[output])[axis]);
            for size in given.chain(first) {
                let (least, greatest) = size.range();
                let (min, max) = symbol.range();
                let holds = min <= least.max(0) && greatest <= max;
                ensure!(holds, Malformed, "the size {size:#} may be outside {symbol:#}");
            }
            self.symbols.bind(symbol)?;
        }
        Ok(())
    }
}

fn names_and_states(program: &Program) -> Result<()> {
    let graph = program.graph();
    let states = program.states();
    let inputs = program.inputs().len();
    let outputs = program.outputs().len();
    let fits = graph.inputs().len() == inputs + states.len()
        && graph.outputs().len() == outputs + states.len()
        && graph.outputs().iter().all(|output| output.index() < graph.value_count());
    ensure!(fits, Malformed, "the graph does not have the program's inputs and outputs");

    let input_names = program.inputs().iter().map(|input| &input.name);
    unique("inputs", input_names.chain(states.iter().map(|state| &state.name)))?;
    unique("outputs", program.outputs().iter())?;
    for (position, state) in states.iter().enumerate() {
        let name = &state.name;
        let initial = state.initial.ty();
        let ty = graph.ty(graph.inputs()[inputs + position]);
        let next = graph.ty(graph.outputs()[outputs + position]);
        ensure!(may_be(ty, &initial), Malformed, "state {name:?} is {ty}, but starts as {initial}");
        ensure!(
            is_kept(ty) && generalises(ty, next),
            Malformed,
            "state {name:?} is {ty}, but becomes {next}"
        );
    }
    Ok(())
}

fn unique<'a>(what: &str, names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = HashSet::new();
    for name in names {
        ensure!(seen.insert(name), Malformed, "two {what} are named {name:?}");
    }
    Ok(())
}

/// Whether a session can keep a state of this type.
pub(crate) fn is_kept(ty: &Type) -> bool {
    ty.shape.iter().all(|size| size.as_symbol() == size.input_symbol())
}

pub(crate) fn may_be(declared: &Type, given: &Type) -> bool {
    let mut sizes = declared.shape.iter().zip(&given.shape);
    (declared.dtype, declared.rank()) == (given.dtype, given.rank())
        && sizes.all(|(declared, &given)| declared.equals(given) != Some(false))
}

/// The symbols in scope, each with the range that it is known to be in.
#[derive(Default)]
struct Symbols {
    ranges: HashMap<&'static str, (i64, i64)>,
    /// What each change replaced, so that the end of a region can undo it.
    changes: Vec<(&'static str, Option<(i64, i64)>)>,
}

impl Symbols {
    fn has(&self, symbol: Symbol) -> bool {
        self.ranges.contains_key(symbol.name())
    }

    fn bind(&mut self, symbol: Symbol) -> Result<()> {
        ensure!(!self.has(symbol), Malformed, "the symbol {:?} is bound twice", symbol.name());
        self.set(symbol.name(), symbol.range());
        Ok(())
    }

    fn set(&mut self, name: &'static str, range: (i64, i64)) {
        self.changes.push((name, self.ranges.insert(name, range)));
    }

    fn undo_to(&mut self, changes: usize) {
        for (name, before) in self.changes.drain(changes..).rev() {
            match before {
                Some(range) => self.ranges.insert(name, range),
                None => self.ranges.remove(name),
            };
        }
    }

    fn check(&self, dim: Dim) -> Result<()> {
        let mut checked = Ok(());
        dim.for_each_symbol(&mut |symbol| {
            if checked.is_ok() {
                checked = self.check_symbol(symbol);
            }
        });
        checked
    }

    fn check_symbol(&self, symbol: Symbol) -> Result<()> {
        let name = symbol.name();
        let (min, max) = symbol.range();
        let unbound = || format!("the symbol {name:?} is not bound here");
        let &(least, greatest) =
            self.ranges.get(name).ok_or_else(|| Error::new(ErrorKind::Malformed, unbound()))?;
        ensure!(
            min <= least && greatest <= max,
            Malformed,
            "{symbol:#} claims more than is checked: here it is {:#}",
            Symbol::ranged(name, least, greatest)
        );
        Ok(())
    }

    /// Narrows the range of a symbol, if a condition that has passed is linear in it alone.
    fn assume(&mut self, Condition { left, relation, right }: Condition) {
        self.assume_not_negative(right - left);
        if relation == Relation::Equal {
            self.assume_not_negative(left - right);
        }
    }

    fn assume_not_negative(&mut self, dim: Dim) {
        let (offset, Term { factors, coefficient }) = match &dim.terms()[..] {
            [term] => (0, term.clone()),
            [constant, term] if constant.factors.is_empty() => (constant.coefficient, term.clone()),
            _ => return,
        };
        let [Atom::Symbol(symbol)] = factors[..] else { return };
        let Some(&(least, greatest)) = self.ranges.get(symbol.name()) else { return };
        // `coefficient * symbol + offset >= 0`
        let bound = i128::from(offset).div_euclid(i128::from(coefficient).abs()) as i64;
        let range = if coefficient > 0 {
            (least.max(bound.saturating_neg()), greatest)
        } else {
            (least, greatest.min(bound))
        };
        self.set(symbol.name(), range);
    }
}
