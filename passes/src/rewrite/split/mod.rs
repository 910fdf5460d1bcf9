//! Hands groups of nodes to an outside engine, and calls each through a custom operator.

mod group;
mod turns;

use pdc_ir::custom::{Custom, Failure, Operator};
use pdc_ir::{Graph, Node, Op, OpClass, Program, Rewriter};

use crate::{Error, Result};
use group::Group;
use turns::{Turn, turns};

/// Replaces each largest acyclic group of the nodes that `chosen` accepts by a custom operator.
///
/// `engine` gets the group as a program of its own, with copies of the constants that it reads, and
/// returns the operator. Constants, effects and control flow are never offered, but the nodes
/// inside control flow are. No group reaches past a node that binds a size.
pub fn split(
    program: &Program,
    chosen: impl FnMut(&Graph, &Node) -> bool,
    engine: impl FnMut(&Program) -> Result<Operator, Failure>,
) -> Result<Program> {
    pdc_ir::verify(program).map_err(Error::Model)?;
    let fault = |cause| Error::Fault { pass: "split", cause };
    let graph = Splitter { chosen, engine }.graph(program.graph()).map_err(Error::Model)?;
    let program = program.with_graph(graph).map_err(fault)?;
    pdc_ir::verify(&program).map_err(fault)?;
    Ok(program)
}

struct Splitter<Chosen, Engine> {
    chosen: Chosen,
    engine: Engine,
}

impl<Chosen, Engine> Splitter<Chosen, Engine>
where
    Chosen: FnMut(&Graph, &Node) -> bool,
    Engine: FnMut(&Program) -> Result<Operator, Failure>,
{
    fn graph(&mut self, graph: &Graph) -> pdc_ir::Result<Graph> {
        let mut rewriter = Rewriter::new(graph);
        let uses = graph.use_counts();
        let is_offered = |op: &Op| {
            !matches!(
                (op, op.class()),
                (Op::Constant(_), _) | (_, OpClass::Effect | OpClass::Nested)
            )
        };
        for Turn { own, handed } in
            turns(graph, |it| is_offered(&it.op) && (self.chosen)(graph, it))
        {
            for node in own {
                let mut node = node.clone();
                if !matches!(node.op, Op::Fused(_)) {
                    for region in node.op.regions_mut() {
                        *region = self.graph(region)?.into();
                    }
                }
                rewriter.copy(&node)?;
            }
            self.call(&mut rewriter, &Group::new(graph, handed, &uses))?;
        }
        Ok(rewriter.finish())
    }

    fn call(&mut self, rewriter: &mut Rewriter, group: &Group) -> pdc_ir::Result<()> {
        let graph = rewriter.source;
        // The engine may take it that sizes fit, as a kernel does.
        for node in &group.nodes {
            rewriter.builder.set_origin(node.origin.clone());
            let results = Vec::from_iter(graph.types(&node.results).into_iter().cloned());
            for check in node.op.requirements(&graph.types(&node.operands), &results) {
                rewriter.builder.require(check.condition, check.message)?;
            }
        }
        if group.outputs.is_empty() {
            return Ok(());
        }

        let mut operands = rewriter.values(&group.inputs);
        let b = &mut rewriter.builder;
        let mut origins = group.nodes.iter().map(|node| &node.origin);
        b.set_origin(origins.find(|origin| origin.is_known()).cloned().unwrap_or_default());
        let (program, sizes) = group.program()?;
        let operator = (self.engine)(&program)
            .map_err(|cause| b.error(format!("the engine refused a group of nodes: {cause}")))?;
        if !sizes.is_empty() {
            operands.push(b.dims(&sizes)?);
        }
        let types = graph.types(&group.outputs).into_iter().cloned().collect();
        let results = b.push(Op::Custom(Custom::new(operator, types)), &operands)?;
        rewriter.replace(&group.outputs, &results);
        Ok(())
    }
}
