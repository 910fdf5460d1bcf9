//! Local identities.
//!
//! Each node is built through [`build`], which tries the rules on operands that are simplified
//! already. A rule builds what it needs the same way, so one sweep reaches a normal form.

mod arithmetic;
mod lookups;
mod movement;
mod views;

use pdc_ir::{Builder, Graph, Op, Result, Value};

use crate::exactness::sensitive_to_rounding;
use crate::rebuild::rebuild;
pub(crate) use arithmetic::may_fail;

/// Builds something simpler than an op on its operands, or returns `None`.
type Rule = fn(&mut Builder, &Op, &[Value]) -> Result<Option<Value>>;

const RULES: &[Rule] = &[
    views::unchanged,
    views::of_single_element,
    views::compose,
    views::before_broadcast,
    views::transpose_as_reshape,
    views::transposes_around_reshape,
    arithmetic::neutral_operand,
    arithmetic::small_power,
    arithmetic::decided_select,
    arithmetic::exact_cast,
    arithmetic::before_broadcast,
    arithmetic::along_unit_axes,
    lookups::before_dequantize,
    lookups::before_unpack,
    movement::gather_as_slice,
    movement::empty_parts,
    movement::empty_padding,
    movement::padding_into_conv,
];

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    let sensitive = sensitive_to_rounding(graph);
    rebuild(graph, run, |rewriter, node, operands| {
        let b = &mut rewriter.builder;
        let may_round = !sensitive[node.results[0].index()];
        match arithmetic::times_reciprocal(b, &node.op, operands, may_round)? {
            Some(product) => Ok(Some(product)),
            None => build(b, node.op.clone(), operands).map(Some),
        }
    })
}

fn build(b: &mut Builder, op: Op, operands: &[Value]) -> Result<Value> {
    for rule in RULES {
        if let Some(simpler) = rule(b, &op, operands)? {
            return Ok(simpler);
        }
    }
    b.apply(op, operands)
}

/// The op that gives a value, with its first operand.
fn source(b: &Builder, value: Value) -> Option<(&Op, Value)> {
    let node = b.graph().producer(value)?;
    Some((&node.op, *node.operands.first()?))
}

/// Whether every element of a value is known to be `number`.
fn is_all(b: &Builder, value: Value, number: f64) -> bool {
    b.known_splat(value).is_some_and(|splat| splat.to_f64() == number)
}
