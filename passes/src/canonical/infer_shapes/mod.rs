//! Gives every op its run-time checks, and every size the simplest form that those checks allow.
//!
//! A passed check replaces a symbol: by a formula, or by itself with a narrower range. Each operand
//! is then restated in its old type with the same replacements, so types that agreed still do.

mod facts;
mod flatten;

use pdc_ir::{
    Builder, Condition, Dim, Error, ErrorKind, Graph, Node, Op, Origin, Requirement, Result,
    Rewriter, Symbol, Type, Value,
};

use crate::rebuild::{any_op, sink_known};
use facts::{Fact, Facts, is_short};
use flatten::{flatten, is_lowered};

pub(crate) fn run(graph: &Graph, pinned: &[(String, usize)]) -> Result<Graph> {
    with_sizes(graph, &|symbol| pin(symbol, pinned))
}

/// `size` gives what each symbol of the inputs stands for: itself, another of them, or a number.
pub(crate) fn with_sizes(graph: &Graph, size: &dyn Fn(Symbol) -> Result<Dim>) -> Result<Graph> {
    if any_op(graph, &is_lowered) {
        return with_sizes(&flatten(graph)?, size);
    }
    // The first round writes out every check, and the second moves them to the front.
    infer(&infer(graph, size)?, &|symbol| Ok(symbol.into()))
}

fn infer(graph: &Graph, size: &dyn Fn(Symbol) -> Result<Dim>) -> Result<Graph> {
    let mut inference = Inference { facts: Facts::default(), depth: 0 };
    let mut builder = Builder::trusting();
    builder.reserve_symbols(graph);
    let mut inputs = Vec::new();
    for ty in graph.types(graph.inputs()) {
        for symbol in ty.shape.iter().filter_map(|size| size.input_symbol()) {
            inference.facts.bind(symbol, size(symbol)?);
        }
        inputs.push(builder.parameter(inference.facts.ty(ty)));
    }
    let mut rewriter = Rewriter::with_inputs(graph, builder, &inputs);
    inference.hoist_checks(&mut rewriter)?;
    let outputs = inference.nodes(&mut rewriter)?;
    Ok(rewriter.builder.finish_graph(&outputs))
}

fn pin(symbol: Symbol, pinned: &[(String, usize)]) -> Result<Dim> {
    let Some(&(_, size)) = symbol.look_up(|name| pinned.iter().rfind(|pin| pin.0 == name)) else {
        return Ok(symbol.into());
    };
    let (min, max) = symbol.range();
    if !i64::try_from(size).is_ok_and(|size| (min..=max).contains(&size)) {
        let message = format!("cannot pin {symbol} to {size}: it lies in {min}..={max}");
        return Err(Error::new(ErrorKind::Input, message));
    }
    Ok(size.into())
}

struct Inference {
    facts: Facts,
    /// How many regions are around the node at hand. A check inside one may never run.
    depth: usize,
}

impl Inference {
    /// Puts first the checks that teach something about the inputs' sizes, so that all nodes gain.
    fn hoist_checks(&mut self, rewriter: &mut Rewriter) -> Result<()> {
        for node in rewriter.source.nodes() {
            if let Op::Require(requirement) = &node.op
                && self.facts.would_learn(requirement.condition)
            {
                self.node(rewriter, node)?;
            }
        }
        Ok(())
    }

    /// Rebuilds all nodes, and returns the outputs.
    fn nodes(&mut self, rewriter: &mut Rewriter) -> Result<Vec<Value>> {
        let source = rewriter.source;
        source.nodes().iter().try_for_each(|node| self.node(rewriter, node))?;
        self.restated(rewriter, source.outputs())
    }

    /// The new values for old ones, in the types that the facts so far give those.
    fn restated(&mut self, rewriter: &mut Rewriter, old: &[Value]) -> Result<Vec<Value>> {
        for &value in old {
            let shape = self.facts.ty(rewriter.source.ty(value)).shape;
            let new = rewriter.builder.reshape(rewriter.values(&[value])[0], &shape)?;
            rewriter.replace(&[value], &[new]);
        }
        Ok(rewriter.values(old))
    }

    fn node(&mut self, rewriter: &mut Rewriter, node: &Node) -> Result<()> {
        rewriter.builder.set_origin(node.origin.clone());
        let results = match &node.op {
            Op::Require(requirement) => {
                self.require(&mut rewriter.builder, requirement)?;
                Vec::new()
            }
            Op::Bind(symbols) => {
                let sizes = self.restated(rewriter, &node.operands)?[0];
                self.bind(&mut rewriter.builder, symbols, sizes)?;
                Vec::new()
            }
            Op::If { then, otherwise, results } => {
                self.branch(rewriter, node, [then, otherwise], results)?
            }
            Op::While(body) => self.repeat(rewriter, node, body)?,
            Op::Collective(_) | Op::Custom(_) => {
                let op = node.op.map_dims(|dim| self.facts.dim(dim));
                let operands = self.restated(rewriter, &node.operands)?;
                rewriter.builder.push(op, &operands)?
            }
            _ => vec![self.plain(rewriter, node)?],
        };
        rewriter.replace(&node.results, &results);
        Ok(())
    }

    fn plain(&mut self, rewriter: &mut Rewriter, node: &Node) -> Result<Value> {
        let op = node.op.map_dims(|dim| self.facts.dim(dim));
        let operands = self.restated(rewriter, &node.operands)?;
        let b = &mut rewriter.builder;
        let types = b.graph().types(&operands);
        let results = op.infer(&types).map_err(|error| error.at(&node.origin))?;
        for requirement in op.requirements(&types, &results) {
            self.require(b, &requirement)?;
        }
        match op {
            Op::Reshape(shape) => b.reshape(operands[0], &shape),
            _ => b.apply(op, &operands),
        }
    }

    fn require(&mut self, b: &mut Builder, requirement: &Requirement) -> Result<()> {
        let condition = self.facts.condition(requirement.condition);
        let message = &requirement.message;
        if self.depth == 0 && condition.decide() == Some(false) {
            return Err(self.refusal(requirement, b.origin()));
        }
        let is_certain = self.depth == 0;
        let Some(fact) = is_certain.then(|| self.facts.consequence(condition)).flatten() else {
            return b.require(condition, message);
        };
        match fact {
            Fact::Equals(symbol, value) => {
                b.require(condition, message)?;
                self.facts.learn(fact);
                // What was known of the symbol goes to the one that takes its place.
                if value.as_symbol().is_some() {
                    for condition in bounds(value, symbol.range()) {
                        self.require(b, &Requirement { condition, message: message.clone() })?;
                    }
                }
                Ok(())
            }
            Fact::Within(symbol, range) => {
                // Plain bounds are what the verifier accepts as the reason for a narrower range.
                for bound in bounds(symbol.into(), range) {
                    b.require(bound, message)?;
                }
                self.facts.learn(fact);
                self.require(b, requirement)
            }
        }
    }

    /// The error for a check that no run can pass, with the sizes that are fixed.
    fn refusal(&mut self, requirement: &Requirement, origin: &Origin) -> Error {
        let mut fixed = Vec::new();
        for side in [requirement.condition.left, requirement.condition.right] {
            side.for_each_symbol(&mut |symbol| {
                let size = self.facts.dim(symbol.into()).as_constant();
                fixed.extend(size.map(|size| format!("{symbol} = {size}")));
            });
        }
        fixed.sort();
        fixed.dedup();
        let sizes =
            if fixed.is_empty() { String::new() } else { format!(" ({})", fixed.join(", ")) };
        Error::new(ErrorKind::Input, format!("{}{sizes}", requirement.message)).at(origin)
    }

    /// Gives symbols the elements of `sizes`: now, if they are known, or else in the run.
    fn bind(&mut self, b: &mut Builder, symbols: &[Symbol], sizes: Value) -> Result<()> {
        let Some(dims) = b.known_dims(sizes).filter(|dims| dims.iter().all(|&dim| is_short(dim)))
        else {
            let symbols = symbols.iter().map(|&symbol| self.introduce(b, symbol)).collect();
            return b.push(Op::Bind(symbols), &[sizes]).map(drop);
        };
        for (&symbol, dim) in symbols.iter().zip(dims) {
            self.facts.bind(symbol, dim);
            let (min, max) = symbol.range();
            let limits = [format!("below {min}"), format!("above {max}")];
            for (condition, limit) in bounds(dim, (min, max)).into_iter().zip(limits) {
                let message = format!("the size {dim} is {limit}");
                self.require(b, &Requirement { condition, message })?;
            }
        }
        Ok(())
    }

    /// Starts the life of a symbol that the run binds. Separate regions may have used one name, and
    /// inlining ends their separation, so a name that has been seen is changed.
    fn introduce(&mut self, b: &mut Builder, old: Symbol) -> Symbol {
        let (min, max) = old.range();
        let new = if self.facts.is_bound(old) { b.fresh_symbol(old.name(), min, max) } else { old };
        self.facts.bind(old, new.into());
        self.facts.bind(new, new.into());
        new
    }

    /// Binds the symbols of control flow that is gone to the sizes of the values in its place.
    fn settle(&mut self, rewriter: &mut Rewriter, node: &Node, results: &[Value]) -> Result<()> {
        let b = &mut rewriter.builder;
        b.set_origin(node.origin.clone());
        for (result, axis, symbol) in rewriter.source.varying_axes(node) {
            let size = b.shape(results[result])[axis];
            let sizes = b.dims(&[size])?;
            self.bind(b, &[symbol], sizes)?;
        }
        Ok(())
    }

    fn branch(
        &mut self,
        rewriter: &mut Rewriter,
        node: &Node,
        [then, otherwise]: [&Graph; 2],
        results: &[Type],
    ) -> Result<Vec<Value>> {
        let operands = self.restated(rewriter, &node.operands)?;
        if let Some(holds) = known_flag(&rewriter.builder, operands[0]) {
            let taken = if holds { then } else { otherwise };
            let builder = std::mem::take(&mut rewriter.builder);
            let mut inner = Rewriter::with_inputs(taken, builder, &operands[1..]);
            let results = self.nodes(&mut inner)?;
            rewriter.builder = inner.builder;
            self.settle(rewriter, node, &results)?;
            return Ok(results);
        }
        let then = self.region(&rewriter.builder, then, &operands[1..])?;
        let otherwise = self.region(&rewriter.builder, otherwise, &operands[1..])?;
        for (result, axis, symbol) in rewriter.source.varying_axes(node) {
            let [first, second] = [&then, &otherwise].map(|g| g.shape(g.outputs()[result])[axis]);
            if first == second {
                self.facts.bind(symbol, first);
            } else {
                self.introduce(&mut rewriter.builder, Symbol::size(symbol.name()));
            }
        }
        let results = results.iter().map(|ty| self.facts.ty(ty)).collect();
        let op = Op::If { then: then.into(), otherwise: otherwise.into(), results };
        rewriter.builder.push(op, &operands)
    }

    fn repeat(&mut self, rewriter: &mut Rewriter, node: &Node, body: &Graph) -> Result<Vec<Value>> {
        let operands = self.restated(rewriter, &node.operands)?;
        let (carried, captured) = operands[1..].split_at(node.results.len());
        if known_flag(&rewriter.builder, operands[0]) == Some(false) {
            self.settle(rewriter, node, carried)?;
            return Ok(carried.to_vec());
        }
        for symbol in rewriter.source.bound_symbols(node) {
            self.introduce(&mut rewriter.builder, Symbol::size(symbol.name()));
        }
        let body = self.region(&rewriter.builder, body, captured)?;
        rewriter.builder.push(Op::While(body.into()), &operands)
    }

    fn region(&mut self, outer: &Builder, region: &Graph, captured: &[Value]) -> Result<Graph> {
        let mut builder = outer.region()?;
        let types = region.types(region.inputs()).into_iter().map(|ty| self.facts.ty(ty));
        let inputs: Vec<Value> = types.map(|ty| builder.parameter(ty)).collect();
        let mut inner = Rewriter::with_inputs(region, builder, &inputs);
        sink_known(&mut inner, outer, captured)?;
        self.depth += 1;
        let outputs = self.nodes(&mut inner)?;
        self.depth -= 1;
        Ok(inner.builder.finish_graph(&outputs))
    }
}

fn bounds(dim: Dim, (min, max): (i64, i64)) -> [Condition; 2] {
    [Condition::at_most(min, dim), Condition::at_most(dim, max)]
}

fn known_flag(b: &Builder, flag: Value) -> Option<bool> {
    Some(b.known_tensor(flag)?.get(0).to_i128() != 0)
}
