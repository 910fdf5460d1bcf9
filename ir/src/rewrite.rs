//! Rebuilding a graph node by node, which is how every pass works.

use crate::{Builder, Graph, Node, Op, Result, Value};

/// A graph being rebuilt, with the new value that stands for each old one.
pub struct Rewriter<'a> {
    /// The old graph.
    pub source: &'a Graph,
    /// The new graph.
    pub builder: Builder,
    replacements: Vec<Option<Value>>,
}

impl<'a> Rewriter<'a> {
    /// Starts a graph with the inputs of `source`, in a builder that [trusts](Builder::trusting).
    pub fn new(source: &'a Graph) -> Rewriter<'a> {
        let mut builder = Builder::trusting();
        builder.reserve_symbols(source);
        Rewriter::within(source, builder)
    }

    fn within(source: &'a Graph, mut builder: Builder) -> Rewriter<'a> {
        let types = source.types(source.inputs());
        let inputs: Vec<Value> =
            types.into_iter().map(|ty| builder.parameter(ty.clone())).collect();
        Rewriter::with_inputs(source, builder, &inputs)
    }

    /// Goes on in `builder`, where `inputs` stand for the inputs of `source`.
    pub fn with_inputs(source: &'a Graph, builder: Builder, inputs: &[Value]) -> Rewriter<'a> {
        let replacements = vec![None; source.value_count()];
        let mut rewriter = Rewriter { source, builder, replacements };
        rewriter.replace(source.inputs(), inputs);
        rewriter
    }

    /// Rebuilds `source` and, innermost first, the regions of its control flow. `rule` gets each
    /// old node with its new operands, and builds its results or returns `None` to have it copied.
    pub fn run(
        source: &Graph,
        rule: &mut impl FnMut(&mut Builder, &Node, &[Value]) -> Result<Option<Vec<Value>>>,
    ) -> Result<Graph> {
        Rewriter::new(source).apply(rule)
    }

    fn apply(
        mut self,
        rule: &mut impl FnMut(&mut Builder, &Node, &[Value]) -> Result<Option<Vec<Value>>>,
    ) -> Result<Graph> {
        for node in self.source.nodes() {
            let mut node = node.clone();
            if !matches!(node.op, Op::Fused(_)) {
                for region in node.op.regions_mut() {
                    *region = Rewriter::within(region, self.builder.region()?).apply(rule)?.into();
                }
            }
            let operands = self.enter(&node);
            match rule(&mut self.builder, &node, &operands)? {
                Some(results) => self.replace(&node.results, &results),
                None => self.copy(&node)?,
            }
        }
        Ok(self.finish())
    }

    /// Makes `node`'s origin that of new nodes, and returns its new operands.
    pub fn enter(&mut self, node: &Node) -> Vec<Value> {
        self.builder.set_origin(node.origin.clone());
        self.values(&node.operands)
    }

    /// Adds `node` as it is, on its new operands.
    pub fn copy(&mut self, node: &Node) -> Result<()> {
        let operands = self.enter(node);
        let results = self.builder.push(node.op.clone(), &operands)?;
        self.replace(&node.results, &results);
        Ok(())
    }

    /// Lets each of `new` stand for one of `old`.
    pub fn replace(&mut self, old: &[Value], new: &[Value]) {
        for (old, &new) in old.iter().zip(new) {
            self.replacements[old.index()] = Some(new);
        }
    }

    /// The new value that stands for an old one, if there is one yet.
    pub fn get(&self, old: Value) -> Option<Value> {
        self.replacements[old.index()]
    }

    /// The new values that stand for old ones. Panics if one has none yet.
    pub fn values(&self, old: &[Value]) -> Vec<Value> {
        old.iter().map(|&value| self.get(value).expect("operands are rebuilt first")).collect()
    }

    /// Ends the new graph with the values that stand for the old outputs.
    pub fn finish(self) -> Graph {
        let outputs = self.values(self.source.outputs());
        self.builder.finish_graph(&outputs)
    }
}
