//! A group of nodes, as a program of its own.

use std::collections::{BTreeMap, HashMap};

use pdc_ir::{
    Builder, Condition, DType, Dim, Graph, Node, Op, Program, Result, Symbol, Type, Value,
};

pub(super) struct Group<'a> {
    graph: &'a Graph,
    pub nodes: Vec<&'a Node>,
    /// What it reads of the rest of the graph, constants aside.
    pub inputs: Vec<Value>,
    /// What the rest of the graph reads of it.
    pub outputs: Vec<Value>,
    constants: Vec<&'a Node>,
}

impl<'a> Group<'a> {
    /// `uses` has the graph's [use counts](Graph::use_counts).
    pub fn new(graph: &'a Graph, nodes: Vec<&'a Node>, uses: &[usize]) -> Group<'a> {
        let mut reads = BTreeMap::<Value, usize>::new();
        for &operand in nodes.iter().flat_map(|node| &node.operands) {
            *reads.entry(operand).or_default() += 1;
        }
        let results = nodes.iter().flat_map(|node| &node.results).copied();
        let outputs =
            results.filter(|it| reads.remove(it).unwrap_or(0) < uses[it.index()]).collect();
        let (constants, inputs): (Vec<Value>, _) =
            reads.into_keys().partition(|&value| graph.constant(value).is_some());
        let constants = constants.into_iter().filter_map(|value| graph.producer(value)).collect();
        Group { graph, nodes, inputs, outputs, constants }
    }

    /// The program, and the values of its last input, `sizes`, if it has that.
    ///
    /// An input's size can only be a symbol, so one that is a formula gets a new symbol and a
    /// reshape. `sizes` then has each symbol that the group needs and no input's shape gives.
    pub fn program(&self) -> Result<(Program, Vec<Dim>)> {
        let graph = self.graph;
        let mut b = Builder::trusting();
        let symbols = self.symbols();
        symbols.values().for_each(|forms| b.reserve_symbol(forms.widest));
        let mut unbound = symbols.clone();
        let mut inside = HashMap::new();
        for (position, &input) in self.inputs.iter().enumerate() {
            let mut ty = graph.ty(input).clone();
            for size in ty.shape.iter_mut().filter(|size| size.as_size().is_none()) {
                match size.input_symbol() {
                    Some(it) if it == symbols[it.name()].widest && it.range().0 >= 0 => {
                        unbound.remove(it.name());
                    }
                    _ => *size = b.fresh_symbol("size", 0, i64::MAX).into(),
                }
            }
            inside.insert(input, b.input(&format!("input{position}"), ty)?);
        }
        if !unbound.is_empty() {
            let sizes = b.input("sizes", Type::new(DType::I64, [Dim::from(unbound.len())]))?;
            b.push(Op::Bind(unbound.values().map(|forms| forms.widest).collect()), &[sizes])?;
        }
        for &SymbolVersions { widest, narrowest } in symbols.values() {
            let (min, max) = narrowest.range();
            let message = format!("a size is not {narrowest:#}");
            if min > widest.range().0 {
                b.require(Condition::at_most(min, widest), &message)?;
            }
            if max < widest.range().1 {
                b.require(Condition::at_most(widest, max), &message)?;
            }
        }
        for &input in &self.inputs {
            inside.insert(input, b.reshape(inside[&input], graph.shape(input))?);
        }

        for node in self.constants.iter().chain(&self.nodes) {
            b.set_origin(node.origin.clone());
            let operands = Vec::from_iter(node.operands.iter().map(|operand| inside[operand]));
            inside.insert(node.results[0], b.apply(node.op.clone(), &operands)?);
        }
        for (position, output) in self.outputs.iter().enumerate() {
            b.output(&format!("output{position}"), inside[output])?;
        }
        Ok((b.finish(), unbound.values().map(|forms| forms.widest.into()).collect()))
    }

    /// The symbols that it mentions, by name.
    fn symbols(&self) -> BTreeMap<&'static str, SymbolVersions> {
        let mut symbols = BTreeMap::<_, SymbolVersions>::new();
        for node in &self.nodes {
            let values = node.operands.iter().chain(&node.results);
            let sizes = values.flat_map(|&value| self.graph.shape(value)).copied();
            for size in sizes.chain(node.op.dims()) {
                size.for_each_symbol(&mut |it| {
                    symbols
                        .entry(it.name())
                        .or_insert(SymbolVersions { widest: it, narrowest: it })
                        .add(it);
                });
            }
        }
        symbols
    }
}

/// Each passed check may narrow a symbol's range, so a group may have it with several.
#[derive(Clone, Copy)]
struct SymbolVersions {
    widest: Symbol,
    narrowest: Symbol,
}

impl SymbolVersions {
    fn add(&mut self, form: Symbol) {
        let name = form.name();
        let (min, max) = form.range();
        let wide = self.widest.range();
        let narrow = self.narrowest.range();
        self.widest = Symbol::ranged(name, wide.0.min(min), wide.1.max(max));
        self.narrowest = Symbol::ranged(name, narrow.0.max(min), narrow.1.min(max));
    }
}
