//! Joins the wrapped graphs into one program:
//!
//! ```text
//! if the history is empty { encoder }             if there is one
//! if the history is empty { first run }           if that has a graph of its own
//! else { step }                                   in a loop, if it takes only one token
//! ```
//!
//! Each branch and loop owns the states that it is given, so none of them is copied.

use pdc_ir::{Builder, Condition, DType, Dim, Graph, Origin, Program, Result, Span, Type, Value};

use super::interface::{Interface, Role};
use super::splice::call;
use super::states::{HISTORY, State, cached_tokens, new_tokens};
use super::{Graphs, feeding};
use crate::rewrite::tie::{fewest_zeros, update};

pub(super) fn assemble(graphs: &Graphs, states: &[State]) -> Result<Program> {
    let count = if graphs.steps_by_chunks { new_tokens() } else { Dim::ONE };
    let step = feeding::step(&graphs.step, states, count)?;
    let first = graphs.first.as_ref().map(|it| feeding::first_run(it, states)).transpose()?;

    let mut b = Builder::trusting();
    [&step].into_iter().chain(&first).for_each(|graph| b.reserve_symbols(graph));
    let tokens = b.input("tokens", Type::new(DType::I64, [new_tokens()]))?;
    let mut before = Vec::new();
    for state in states {
        let ty = state.stored_type();
        before.push(b.state_of_type(&state.name, ty.clone(), fewest_zeros(&ty))?);
    }
    let mut current = before.clone();
    if let Some(encoder) = &graphs.encoder {
        encode(&mut b, encoder, states, &mut current)?;
    }

    // A step gives the logits, and then a value for each state.
    let values = [&[tokens], &current[..]].concat();
    let steps = |b: &mut Builder, values: &[Value]| match graphs.steps_by_chunks {
        true => call(b, &step, values),
        false => one_by_one(b, &step, states, values),
    };
    let results = match &first {
        Some(first) => {
            let is_first = is_first_run(&mut b)?;
            let first_run = |b: &mut Builder, values: &[Value]| {
                let encoded = values[1..].iter().zip(states).filter(|(_, it)| it.is_from_encoder());
                let arguments = [values[0]].into_iter().chain(encoded.map(|(&value, _)| value));
                let results = call(b, first, &Vec::from_iter(arguments))?;
                Ok(without_encoded(&results, states))
            };
            let later_run =
                |b: &mut Builder, values: &[Value]| Ok(without_encoded(&steps(b, values)?, states));
            b.if_else::<pdc_ir::Error>(is_first, &values, first_run, later_run)?
        }
        None => without_encoded(&steps(&mut b, &values)?, states),
    };

    b.output("logits", results[0])?;
    let mut decoded = results[1..].iter().copied();
    for ((state, before), current) in states.iter().zip(before).zip(current) {
        b.set_origin(Origin::new("state", &state.name));
        let next = if state.is_from_encoder() { Some(current) } else { decoded.next() };
        update(&mut b, before, next.expect("the decoder gives each other state"))?;
    }
    Ok(b.finish())
}

/// The logits, and the states that are the decoder's own.
fn without_encoded(results: &[Value], states: &[State]) -> Vec<Value> {
    let own = results[1..].iter().zip(states).filter(|(_, state)| !state.is_from_encoder());
    [results[0]].into_iter().chain(own.map(|(&value, _)| value)).collect()
}

fn is_first_run(b: &mut Builder) -> Result<Value> {
    b.set_origin(Origin::new("state", "history"));
    b.dim(DType::Bool, cached_tokens().equal_flag(0))
}

/// Adds the inputs of an encoder, and has a first run replace the `current` value of each state that
/// it makes.
fn encode(
    b: &mut Builder,
    encoder: &Interface,
    states: &[State],
    current: &mut [Value],
) -> Result<()> {
    let mut names = Vec::new();
    let mut inputs = Vec::new();
    let mut types = Vec::new();
    for (input, ty) in encoder.typed_inputs().filter(|(input, _)| feeding::is_given(input)) {
        // An input that is left out has no elements, even if the file fixes all its sizes.
        let (name, optional, one) = if input.role == Role::Tokens {
            let length = Dim::named("encoder_tokens");
            let one = Type::new(DType::I64, [Dim::ONE, length]);
            ("encoder_tokens", Type::new(DType::I64, [length]), one)
        } else {
            let given = Dim::named(&format!("given@{}", input.name));
            (input.name.as_str(), ty.with_dim(0, given), ty.with_dim(0, Dim::ONE))
        };
        inputs.push(b.optional_input(name, optional.clone(), fewest_zeros(&optional))?);
        names.push(name);
        types.push(one);
    }
    let graph = feeding::encode(encoder, states, &types)?;
    b.reserve_symbols(&graph);

    let made = Vec::from_iter((0..states.len()).filter(|&at| states[at].is_from_encoder()));
    let captured = Vec::from_iter(inputs.iter().copied().chain(made.iter().map(|&at| current[at])));
    let run = |b: &mut Builder, captured: &[Value]| {
        let mut arguments = Vec::new();
        for ((name, ty), &value) in names.iter().zip(&types).zip(captured) {
            b.set_origin(Origin::new("input", *name));
            let message = format!("a sequence's first run needs {name:?}, for one sequence");
            b.require(Condition::at_most(1, b.ty(value).count()), &message)?;
            b.require(Condition::equal(b.ty(value).count(), ty.count()), message)?;
            arguments.push(b.reshape(value, &ty.shape)?);
        }
        call(b, &graph, &arguments)
    };
    let keep = |_: &mut Builder, captured: &[Value]| Ok(captured[inputs.len()..].to_vec());
    let is_first = is_first_run(b)?;
    let results = b.if_else::<pdc_ir::Error>(is_first, &captured, run, keep)?;
    made.into_iter().zip(results).for_each(|(at, value)| current[at] = value);
    Ok(())
}

/// Calls `step`, which takes one token, for each of the tokens that come first among `values`.
fn one_by_one(
    b: &mut Builder,
    step: &Graph,
    states: &[State],
    values: &[Value],
) -> Result<Vec<Value>> {
    // The logits take the place of the tokens. The loop only reads the states that are fixed.
    let is_carried = |at: &usize| *at == 0 || !states[at - 1].is_fixed();
    let carried_at = Vec::from_iter((0..values.len()).filter(is_carried));
    let captured_at = Vec::from_iter((0..values.len()).filter(|at| *at == 0 || !is_carried(at)));
    let pick =
        |values: &[Value], places: &[usize]| Vec::from_iter(places.iter().map(|&at| values[at]));
    let put = |values: &mut [Value], places: &[usize], new: &[Value]| {
        places.iter().zip(new).for_each(|(&at, &value)| values[at] = value);
    };

    let body = |b: &mut Builder, carried: &[Value], captured: &[Value]| {
        let mut arguments = values.to_vec();
        put(&mut arguments, &carried_at, carried);
        put(&mut arguments, &captured_at, captured);
        let done = b.shape(arguments[1 + HISTORY])[0] - cached_tokens();
        arguments[0] = b.slice(arguments[0], 0, Span::new(done, 1))?;
        let results = call(b, step, &arguments)?;
        let has_more = b.dim(DType::Bool, (done + 1).less_flag(new_tokens()))?;
        Ok((has_more, pick(&results, &carried_at)))
    };
    let mut results = values.to_vec();
    results[0] = b.full(step.ty(step.outputs()[0]), 0)?;
    let carried = pick(&results, &carried_at);
    let has_token = b.scalar(DType::Bool, 1);
    let last =
        b.while_loop::<pdc_ir::Error>(has_token, &carried, &pick(values, &captured_at), body)?;
    put(&mut results, &carried_at, &last);
    Ok(results)
}
