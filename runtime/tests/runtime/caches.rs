//! States that runs append to.

use std::panic::{self, AssertUnwindSafe};

use pdc_format::custom::Operator;
use pdc_format::{Arithmetic, CustomCall, Place, PlanStep, VaryingAxis};
use pdc_runtime::custom::Functions;
use pdc_runtime::{Error, Session};

use crate::builder::Builder;
use crate::kernels;
use crate::memory::usage_of;
use crate::models::scalar;

/// Each run appends `x` more squares to the state "squares".
fn squares() -> Builder {
    let mut builder = Builder::new();
    let count = builder.scalar_input("x");
    builder.state("fixed", &[1, 2]);
    let cache = builder.state("squares", &[]);
    let [before, one] = [0, 1].map(|value| builder.register(value));
    let after = builder.compute(Arithmetic::Add, before, count);
    builder.manifest.states[1].varying =
        vec![VaryingAxis { axis: 0, name: "n".into(), before, after }];
    builder.allocate(cache, after, true);
    builder.repeat(count, |builder, index| {
        let at = builder.compute(Arithmetic::Add, before, index);
        builder.launch(kernels::store_square, &[Place::Slot(cache)], one).dims = vec![at];
    });
    builder
}

fn append(session: &mut Session, count: i64) {
    session.run([("x", scalar(count).view())]).unwrap();
}

fn assert_holds(session: &Session, count: i64) {
    let cache = session.state("squares").unwrap();
    assert!(cache.as_slice::<i64>().unwrap().iter().copied().eq((0..count).map(|at| at * at)));
}

#[test]
fn a_cache_is_truncated_where_it_lies() {
    let mut session = squares().load().session();
    session.truncate_state("squares", 0).unwrap();
    append(&mut session, 10);
    let address = |session: &Session| session.state("squares").unwrap().as_bytes().as_ptr();
    let before = address(&session);
    session.truncate_state("squares", 4).unwrap();
    assert_holds(&session, 4);
    for (name, rows) in [("squares", 5), ("fixed", 1)] {
        assert!(matches!(session.truncate_state(name, rows), Err(Error::Truncation { .. })));
    }
    append(&mut session, 3);
    assert_holds(&session, 7);
    assert_eq!(address(&session), before);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux moves pages")]
fn a_large_cache_grows_without_a_second_buffer() {
    let mut session = squares().load().session();
    let usage = usage_of(|| (0..100).for_each(|_| append(&mut session, 1000)));
    assert!(usage.peak < 100_000, "{}", usage.peak);
    assert_holds(&session, 100_000);

    // A limit takes the spare room back.
    session.set_memory_limit(810_000);
    append(&mut session, 1000);
    assert!(matches!(session.run([("x", scalar(1000).view())]), Err(Error::MemoryLimit { .. })));
    assert_holds(&session, 101_000);
}

#[test]
fn a_panic_in_a_batch_takes_back_what_each_session_has_appended() {
    /// A function's panic is an error, unless dropping it panics too.
    struct Stubborn;

    impl Drop for Stubborn {
        fn drop(&mut self) {
            panic!("it will not be caught")
        }
    }

    let mut builder = squares();
    let end = builder.manifest.plan.steps.len() as u32 + 2;
    let flag = builder.manifest.states[1].varying[0].before;
    builder.push(PlanStep::JumpUnless { flag, to: end });
    let operator = Operator::new("Trouble", 1);
    let call = CustomCall { operator, inputs: vec![], outputs: vec![], origin: String::new() };
    builder.push(PlanStep::Custom(call));
    let functions = Functions::default().with("Trouble", 1, |_| panic::panic_any(Stubborn));
    let model = builder.load().with_functions(&functions).unwrap();

    let mut sessions = [model.session(), model.session()];
    sessions.iter_mut().for_each(|session| append(session, 3));
    let x = scalar(2);
    let runs = sessions.iter_mut().map(|session| (session, [("x", x.view())]));
    assert!(panic::catch_unwind(AssertUnwindSafe(|| Session::run_together(runs))).is_err());
    sessions.iter().for_each(|session| assert_holds(session, 3));
}
