//! The walk from the last node to the first.

use std::collections::HashSet;

use pdc_ir::{Amendment, Builder, Graph, Node, Op, Result, Value};

use super::flow::{Flow, responds_to};
use super::recompute::Recomputation;
use super::rules::{self, Pool, Site};
use super::sum::{Share, Sum};
use super::{Options, control, segments};
use crate::rebuild::any_op;

/// Given the gradients of some values, as `(value, gradient)`, builds those of `wrt`.
pub(super) fn pull_back(
    b: &mut Builder,
    seeds: &[(Value, Value)],
    wrt: &[Value],
    options: &Options,
) -> Result<Vec<Sum>> {
    let forward = b.graph().clone();
    let sinks: Vec<Value> = seeds.iter().map(|&(value, _)| value).collect();
    refuse_bitcasts(&forward, wrt, &sinks)?;
    let active = Flow::of(&forward).between(wrt, &sinks);
    let starts = if options.recompute { segments::starts(b, &active) } else { vec![0] };
    let mut sweep = BackwardSweep {
        forward: &forward,
        recomputation: Recomputation::new(&forward, starts),
        active,
        wrt: wrt.iter().copied().collect(),
        sums: vec![Sum::default(); forward.value_count()],
        amendments: Vec::new(),
    };
    for &(value, gradient) in seeds {
        sweep.sums[value.index()].add(b, value, Share::Dense(gradient))?;
    }
    for (index, node) in forward.nodes().iter().enumerate().rev() {
        sweep.visit(b, index, node)?;
    }
    b.amend(&sweep.amendments);
    Ok(wrt.iter().map(|value| sweep.sums[value.index()].clone()).collect())
}

/// What is computed from the bits of a float may well be smooth, so zero would be a wrong answer.
fn refuse_bitcasts(graph: &Graph, wrt: &[Value], sinks: &[Value]) -> Result<()> {
    let is_bitcast = |op: &Op| matches!(op, Op::Bitcast(_));
    if !any_op(graph, &is_bitcast) {
        return Ok(());
    }
    let active = Flow::of_bits(graph).between(wrt, sinks);
    let is_refused = |node: &&Node| {
        let mut reached = node.results.iter().filter(|result| active[result.index()]);
        if is_bitcast(&node.op) {
            return active[node.operands[0].index()] && reached.next().is_some();
        }
        // Bits that stay within a region are found when that is differentiated.
        reached.any(|&result| !graph.ty(result).dtype.is_float())
            && node.op.regions().iter().any(|region| any_op(region, &is_bitcast))
    };
    let refused = graph.nodes().iter().find(is_refused);
    // An importer also passes a layer whose gradient the file lacks through a bitcast.
    refused.map_or(Ok(()), |node| {
        let name = if node.origin.kind() == "pylayer" { "a PyLayer" } else { "bitcast" };
        Err(rules::no_gradient(name).at(&node.origin))
    })
}

struct BackwardSweep<'a> {
    forward: &'a Graph,
    /// For each value, whether it depends on `wrt` and a seed depends on it.
    active: Vec<bool>,
    wrt: HashSet<Value>,
    sums: Vec<Sum>,
    recomputation: Recomputation<'a>,
    amendments: Vec<Amendment>,
}

impl BackwardSweep<'_> {
    fn visit(&mut self, b: &mut Builder, index: usize, node: &Node) -> Result<()> {
        let is_wanted = |(position, operand): (usize, &Value)| {
            self.active[operand.index()] && responds_to(&node.op, position)
        };
        let wanted: Vec<bool> = node.operands.iter().enumerate().map(is_wanted).collect();
        let is_reached = node.results.iter().any(|result| !self.sums[result.index()].is_empty());
        if !is_reached || !wanted.contains(&true) {
            return Ok(());
        }
        b.set_origin(node.origin.clone());
        let gradients: Vec<Option<Value>> =
            node.results.iter().map(|&result| self.total(b, result)).collect::<Result<_>>()?;
        self.recomputation.reach(b, index)?;
        b.set_origin(node.origin.clone());

        let shares = match (&node.op, &gradients[..]) {
            (Op::If { .. } | Op::While(_), _) => {
                let (shares, amendment) = control::shares(b, index, node, &wanted, &gradients)?;
                self.amendments.extend(amendment);
                shares
            }
            (Op::Custom(custom), _) => {
                return Err(rules::no_gradient(&custom.operator.to_string()).at(&node.origin));
            }
            (_, &[Some(gradient)]) => {
                if let Some(pool) = Pool::ending_in(self.forward, node, &self.wrt) {
                    return self.visit_pool(b, index, node, &pool, gradient);
                }
                let (operands, result) = self.recomputation.site(b, node)?;
                let site = Site { operands: &operands, wanted: &wanted, result, gradient };
                rules::shares(b, &node.op, &site)?
            }
            _ => unreachable!("only control flow has several results"),
        };
        for (&operand, share) in node.operands.iter().zip(shares) {
            share.map_or(Ok(()), |share| self.sums[operand.index()].add(b, operand, share))?;
        }
        Ok(())
    }

    fn visit_pool(
        &mut self,
        b: &mut Builder,
        index: usize,
        node: &Node,
        pool: &Pool,
        gradient: Value,
    ) -> Result<()> {
        // The winners are found in the forward pass, after which the pool's input may die.
        let first = b.graph().nodes().len();
        let winners = pool.winners(b, node.operands[0], node.results[0])?;
        let nodes = first..b.graph().nodes().len();
        self.amendments.push(Amendment { after: index, nodes, supersedes: false });
        let share = Share::Dense(pool.spread(b, gradient, winners)?);
        self.sums[pool.input.index()].add(b, pool.input, share)
    }

    /// The gradient of a value all of whose uses have been visited.
    fn total(&mut self, b: &mut Builder, value: Value) -> Result<Option<Value>> {
        let sum = &mut self.sums[value.index()];
        if sum.is_empty() {
            return Ok(None);
        }
        let total = std::mem::take(sum).total(b, value)?;
        // The value may be among `wrt` too.
        sum.add(b, value, Share::Dense(total))?;
        Ok(Some(total))
    }
}
