//! State, random keys and cancellation.

use std::collections::HashSet;
use std::thread;

use pdc_format::{Place, PlanStep, random_key};
use pdc_runtime::{Error, Model, Session, Tensor};

use crate::builder::Builder;
use crate::kernels;
use crate::models::{outcome, run, scalar, times_33, vector};

/// Adds `x` to the state "total", which starts at 100, and gives the sum.
///
/// It fails before touching the state if `x` is over 1,000, and while the state's slot holds a
/// buffer of the wrong size if `x` is over 50.
fn accumulator() -> Model {
    let mut builder = Builder::new();
    let value = builder.scalar_input("x");
    let total = builder.state("total", &[100]);
    let old = builder.slot();
    let one = builder.register(1);
    builder.require_at_most("x", value, 1000);
    builder.push(PlanStep::Swap(total, old));
    builder.require_at_most("x", value, 50);
    builder.allocate(total, one, false);
    builder.launch(kernels::add, &[Place::Slot(total), Place::Slot(old), Place::Input(0)], one);
    let y = builder.new_output("y", one);
    builder.launch(kernels::copy, &[y, Place::Slot(total)], one);
    builder.load()
}

fn feed(session: &mut Session, x: i64) -> Option<i64> {
    outcome(session.run([("x", scalar(x).view())])).ok().map(|y| y[0])
}

fn total(session: &Session) -> i64 {
    session.state("total").unwrap().as_slice::<i64>().unwrap()[0]
}

#[test]
fn a_session_keeps_its_state_until_it_is_reset() {
    let model = accumulator();
    assert_eq!(model.states()[0].to_string(), "i64[1]");
    let mut first = model.session();
    let mut second = model.session();
    assert_eq!(total(&first), 100);
    assert_eq!([1, 2, 3].map(|x| feed(&mut first, x)), [101, 103, 106].map(Some));
    assert_eq!(feed(&mut second, 1), Some(101));
    assert_eq!(total(&first), 106);
    first.reset();
    assert_eq!(total(&first), 100);
    assert_eq!(feed(&mut first, 5), Some(105));
    let unknown = first.state("sum").unwrap_err().to_string();
    assert_eq!(unknown, r#"the model has no state "sum": its state is "total""#);
}

#[test]
fn a_state_can_be_set_to_a_value_of_its_type() {
    let mut session = accumulator().session();
    for value in [7_i64, 20] {
        session.set_state("total", Tensor::new([1], [value]).unwrap().view()).unwrap();
        assert_eq!(total(&session), value);
        assert_eq!(feed(&mut session, 1), Some(value + 1));
    }
    let refused = [
        ("total", Tensor::new([2], [1_i64, 2]), "is i64[1], and cannot be set to i64[2]"),
        ("total", Tensor::new([1], [1.0_f64]), "is i64[1], and cannot be set to f64[1]"),
        ("sum", Tensor::new([1], [1_i64]), "no state \"sum\""),
    ];
    for (name, value, cause) in refused {
        let error = session.set_state(name, value.unwrap().view()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert_eq!(total(&session), 21);
    }
}

#[test]
fn a_state_that_starts_as_zeros_needs_no_weights() {
    let mut builder = Builder::new();
    builder.scalar_input("x");
    let total = Place::Slot(builder.state("total", &[0]));
    let one = builder.register(1);
    builder.launch(kernels::add, &[total, total, Place::Input(0)], one);
    let y = builder.new_output("y", one);
    builder.launch(kernels::copy, &[y, total], one);
    let model = builder.load();
    assert_eq!(model.weight_bytes(), 0);

    let mut session = model.session();
    for _ in 0..2 {
        assert_eq!(self::total(&session), 0);
        assert_eq!([3, 4].map(|x| feed(&mut session, x)), [3, 7].map(Some));
        session.reset();
    }
}

#[test]
fn a_model_starts_every_run_from_the_initial_state() {
    let model = accumulator();
    for x in [1, 2, 3] {
        assert_eq!(run(&model, &scalar(x)), Ok(vec![100 + x]));
    }
}

#[test]
fn a_failure_puts_back_a_state_that_had_changed_slots() {
    let mut session = accumulator().session();
    assert_eq!(feed(&mut session, 1), Some(101));
    assert!(session.run([]).is_err());
    assert_eq!(feed(&mut session, 2000), None);
    assert_eq!(feed(&mut session, 1), Some(102));
    assert_eq!(feed(&mut session, 60), None);
    assert_eq!(total(&session), 102);
    assert_eq!(feed(&mut session, 1), Some(103));
}

#[test]
fn a_failure_puts_back_states_that_had_gone_round_in_a_ring() {
    let mut builder = Builder::new();
    let x = builder.scalar_input("x");
    let a = builder.state("a", &[1]);
    let b = builder.state("b", &[2]);
    let c = builder.state("c", &[3]);
    builder.push(PlanStep::Swap(a, b));
    builder.push(PlanStep::Swap(b, c));
    builder.require_at_most("x", x, 0);
    let mut session = builder.load().session();
    for (x, expected) in [(0, [2, 3, 1]), (1, [2, 3, 1]), (0, [3, 1, 2])] {
        assert_eq!(session.run([("x", scalar(x).view())]).is_ok(), x == 0);
        let read = |name| session.state(name).unwrap().as_slice::<i64>().unwrap()[0];
        assert_eq!(["a", "b", "c"].map(read), expected);
    }
}

#[test]
fn a_plan_that_loses_a_state_is_caught() {
    let mut builder = Builder::new();
    let state = builder.state("total", &[100]);
    let empty = builder.slot();
    builder.push(PlanStep::Swap(state, empty));
    let mut session = builder.load().session();
    assert!(matches!(session.run([]), Err(Error::InconsistentPlan(_))));
    assert_eq!(total(&session), 100);
}

fn two_keys() -> Model {
    let mut builder = Builder::new();
    let keys = [0, 0].map(|value| builder.register(value));
    keys.into_iter().for_each(|to| builder.push(PlanStep::RandomKey { to }));
    builder.report(&keys);
    builder.load()
}

#[test]
fn keys_follow_the_seed() {
    let keys = |seed, drawn| Ok(vec![random_key(seed, drawn), random_key(seed, drawn + 1)]);
    let model = two_keys();
    assert_eq!(outcome(model.run([])), keys(0, 0));
    assert_eq!(outcome(model.run([])), keys(0, 2));

    let mut session = model.session();
    assert_eq!(outcome(session.run([])), keys(0, 0));
    session.reset();
    assert_eq!(outcome(session.run([])), keys(0, 2));
    session.set_seed(7);
    assert_eq!(outcome(session.run([])), keys(7, 0));
}

#[test]
fn overlapping_runs_never_repeat_a_key() {
    let model = two_keys();
    let draw = || (0..500).flat_map(|_| outcome(model.run([])).unwrap()).collect::<Vec<_>>();
    let keys: HashSet<_> = thread::scope(|scope| {
        let threads = [(); 4].map(|()| scope.spawn(draw));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(keys.len(), 4 * 500 * 2);
}

#[test]
fn endless_loops_can_be_cancelled() {
    for conditional in [false, true] {
        let mut builder = Builder::new();
        let flag = builder.register(0);
        builder.push(if conditional {
            PlanStep::JumpUnless { flag, to: 0 }
        } else {
            PlanStep::Jump { to: 0 }
        });
        let mut session = builder.load().session();
        let handle = session.cancel_handle();
        let running = thread::spawn(move || outcome(session.run([])));
        handle.cancel();
        assert_eq!(running.join().unwrap(), Err("the run was cancelled".into()));
    }
}

#[test]
fn a_request_stops_one_run_unless_it_is_cleared() {
    let mut session = times_33().load().session();
    let handle = session.cancel_handle();
    let x = vector(&[1]);
    handle.cancel();
    assert!(matches!(session.run([("x", x.view())]), Err(Error::Cancelled)));
    assert_eq!(outcome(session.run([("x", x.view())])), Ok(vec![33]));
    handle.cancel();
    handle.clear();
    assert_eq!(outcome(session.run([("x", x.view())])), Ok(vec![33]));
}
