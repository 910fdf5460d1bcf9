//! Gives a tied input the sizes of a state, which must have a value before the first run.

use std::collections::{HashMap, HashSet};

use pdc_ir::{Dim, Graph, Op, Program, Relation, Result, Symbol, Type};

use super::pairs::Pair;
use super::views::Views;
use crate::canonical::infer_shapes::with_sizes;

/// The sizes of the inputs that the caller still gives.
pub(super) fn fed_sizes(graph: &Graph, inputs: usize, pairs: &[Pair]) -> HashSet<Dim> {
    let fed = (0..inputs).filter(|&position| pairs.iter().all(|pair| pair.input != position));
    fed.flat_map(|position| graph.shape(graph.inputs()[position])).copied().collect()
}

/// Replaces the sizes that a file leaves open in a growing cache but that the graph requires to be
/// a number, like the width of a head, or the size of another input, like the batch.
pub(super) fn with_implied_sizes(program: &Program, pairs: &[Pair]) -> Result<Program> {
    let graph = program.graph();
    let fed = fed_sizes(graph, program.inputs().len(), pairs);
    let mut required = HashMap::new();
    gather_equalities(graph, &fed, &mut required);

    let growing = Views::of(graph).growing_axes();
    let mut implied = HashMap::new();
    for pair in pairs {
        let input = graph.inputs()[pair.input];
        let Some(&growing) = growing.get(&input) else { continue };
        for (axis, size) in graph.shape(input).iter().enumerate() {
            if axis != growing && !fed.contains(size) {
                implied.extend(required.get(size).map(|&value| (*size, value)));
            }
        }
    }
    if implied.is_empty() {
        return Ok(program.clone());
    }
    let size = |symbol: Symbol| Ok(implied.get(&symbol.into()).copied().unwrap_or(symbol.into()));
    program.with_graph(with_sizes(graph, &size)?)
}

/// Notes each symbol that a check equates with a number or with one of the `fed` sizes.
fn gather_equalities(graph: &Graph, fed: &HashSet<Dim>, required: &mut HashMap<Dim, Dim>) {
    for node in graph.nodes() {
        if let Op::Require(requirement) = &node.op
            && requirement.condition.relation == Relation::Equal
        {
            let sides = [requirement.condition.left, requirement.condition.right];
            for [size, value] in [sides, [sides[1], sides[0]]] {
                let is_given = value.as_size().is_some() || fed.contains(&value);
                if size.as_symbol().is_some() && is_given {
                    required.entry(size).or_insert(value);
                }
            }
        }
        for region in node.op.regions() {
            gather_equalities(region, fed, required);
        }
    }
}

/// How a tied input without a default gets its first value.
#[derive(Clone, Copy)]
pub(super) enum Start {
    /// It starts empty along this axis, and the runs add to it.
    Growing(usize),
    /// A branch makes it from nothing.
    Fresh,
    /// The first run reads it as it is.
    Read,
}

/// The type of the state for an input whose next value has the type `next`, or else the size that
/// has no first value.
///
/// A state that may start with no elements gets a symbol of its own for each size that it shares
/// with the `fed` inputs. It then takes those sizes from its first run.
pub(super) fn state_type(
    ty: &Type,
    next: &Type,
    start: Start,
    fed: &HashSet<Dim>,
) -> std::result::Result<Type, Dim> {
    let mut state = ty.clone();
    for (axis, (size, &next)) in state.shape.iter_mut().zip(&next.shape).enumerate() {
        let Some(symbol) = size.input_symbol() else { continue };
        let may_wait = match start {
            Start::Growing(growing) => axis != growing,
            Start::Fresh => true,
            Start::Read => false,
        };
        if fed.contains(size) && may_wait {
            *size = Dim::named(&format!("{}@state", symbol.name()));
        } else if fed.contains(size) || only_follows(*size, next) {
            return Err(*size);
        }
    }
    Ok(state)
}

/// Whether `next` is the size `now`, perhaps broadcast with others, and so would never leave 0.
fn only_follows(now: Dim, next: Dim) -> bool {
    const LARGE: i64 = 1 << 20;
    let name = now.input_symbol().map(Symbol::name);
    let when_empty = next.evaluate(&|symbol| Some(i64::from(name != Some(symbol.name()))));
    when_empty == Some(0) && next.evaluate(&|_| Some(LARGE)) == Some(LARGE)
}
