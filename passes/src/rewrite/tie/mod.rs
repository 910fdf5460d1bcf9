//! Makes a state of an input and of the output that callers would feed back into it.
//!
//! A cache that each run appends to is stored with that axis first. What is new then goes at the
//! end of its buffer, and the memory plan lets the buffer grow where it is.

mod pairs;
mod sizes;
pub(crate) mod stored;
mod views;

use pdc_ir::{Builder, Dim, Op, Origin, Program, Result, Tensor, Type, Value, evaluate};

use crate::Error;
pub use pairs::Tie;
use pairs::{Pair, refusal};
use sizes::Start;
use stored::{Cache, stored_order, stored_type};
use views::Views;

/// The program without the tied inputs and outputs, and with a state in the name of each such
/// input.
///
/// A state starts as its input's default, or else as zeros, with no length where its size is a
/// symbol.
pub fn tie_states(program: &Program, ties: &[Tie]) -> crate::Result<Program> {
    pdc_ir::verify(program).map_err(Error::Model)?;
    let pairs = pairs::resolve(program, ties)?;
    let program = sizes::with_implied_sizes(program, &pairs).map_err(Error::Model)?;
    let (caches, types) = lay_out(&program, &pairs)?;
    rebuild(&program, &caches, &types).map_err(Error::Model)
}

/// The order of each pair's axes in its state, and the type of that.
fn lay_out(program: &Program, pairs: &[Pair]) -> crate::Result<(Vec<Cache>, Vec<Type>)> {
    let graph = program.graph();
    let views = Views::of(graph);
    let growing_axes = views.growing_axes();
    let fed = sizes::fed_sizes(graph, program.inputs().len(), pairs);
    let mut caches = Vec::new();
    let mut types = Vec::new();
    for &Pair { input, output } in pairs {
        let growing = growing_axes.get(&graph.inputs()[input]).copied();
        let start = match growing {
            Some(axis) => Start::Growing(axis),
            None if views.has_fresh_start(input, output) => Start::Fresh,
            None => Start::Read,
        };
        let mut ty = graph.ty(graph.inputs()[input]).clone();
        if program.inputs()[input].default.is_none() {
            let next = graph.ty(graph.outputs()[output]);
            ty = sizes::state_type(&ty, next, start, &fed).map_err(|size| {
                let cause = format!("its first value needs a size for {size}, so pin that dim");
                refusal(&program.outputs()[output], &program.inputs()[input].name, cause)
            })?;
        }
        let order = stored_order(ty.rank(), growing);
        types.push(stored_type(&ty, &order));
        caches.push(Cache { input, output, order });
    }
    Ok((caches, types))
}

fn rebuild(program: &Program, caches: &[Cache], types: &[Type]) -> Result<Program> {
    let mut b = Builder::new();
    b.reserve_symbols(program.graph());
    let mut parameters = Vec::new();
    for (position, (input, ty)) in program.typed_inputs().enumerate() {
        let tied = caches.iter().zip(types).find(|(cache, _)| cache.input == position);
        parameters.push(match (tied, input.default.clone()) {
            (Some((cache, stored)), Some(default)) => {
                let initial = evaluate(&Op::Transpose(cache.order.clone()), &[default])?;
                b.state_of_type(&input.name, stored.clone(), initial)?
            }
            (Some((_, stored)), None) => {
                b.state_of_type(&input.name, stored.clone(), fewest_zeros(stored))?
            }
            (None, Some(default)) => b.optional_input(&input.name, ty.clone(), default)?,
            (None, None) => b.input(&input.name, ty.clone())?,
        });
    }
    for (state, ty) in program.typed_states() {
        parameters.push(b.state_of_type(&state.name, ty.clone(), state.initial.clone())?);
    }

    let results = stored::inline(&mut b, program.graph(), &parameters, caches)?;
    for (position, name) in program.outputs().iter().enumerate() {
        if caches.iter().all(|cache| cache.output != position) {
            b.output(name, results[position])?;
        }
    }
    for cache in caches {
        b.set_origin(Origin::new("state", &program.inputs()[cache.input].name));
        update(&mut b, parameters[cache.input], results[cache.output])?;
    }
    let old_states = parameters.iter().rev().zip(results.iter().rev());
    for (&state, &next) in old_states.take(program.states().len()) {
        b.update(state, next)?;
    }
    Ok(b.finish())
}

/// Zeros of a type, with no length where its size is a symbol.
pub(crate) fn fewest_zeros(ty: &Type) -> Tensor {
    let shape = Vec::from_iter(ty.shape.iter().map(|size| size.as_size().unwrap_or(0)));
    Tensor::from_fn(ty.dtype, &shape, |_| 0.into())
}

/// Updates a state, and checks the sizes that are fixed in it.
pub(crate) fn update(b: &mut Builder, state: Value, next: Value) -> Result<()> {
    let sizes = b.shape(state).iter().zip(b.shape(next));
    let shape: Vec<Dim> =
        sizes.map(|(&now, &next)| if now.as_size().is_some() { now } else { next }).collect();
    let message = format!("a state of type {} cannot become {}", b.ty(state), b.ty(next));
    let next = b.conform(next, &shape, &message)?;
    b.update(state, next)
}
