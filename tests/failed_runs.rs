//! What a run that fails leaves of a session's states: each is as it was, or is refused.

mod support;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use pdc_compiler::Backend;
use pdc_compiler::ir::Program;
use pdc_compiler::runtime::custom::Functions;
use pdc_compiler::runtime::workers::replicas;
use pdc_compiler::runtime::{CancelHandle, Error, Session, Tensor, TensorMut, TensorView};
use support::{base, compile, extremes, parse};

/// Ways to make `%next` of a state `%s` and an input `%x`. Every one changes an element.
const UPDATES: [(&str, &str); 7] = [
    ("in place", "%next = add %s, %x"),
    ("by a scatter", "%at = constant [1, 0] : i64[2]\n%next = scatter %s, %at, %x, axis=0"),
    ("in another buffer", "%sum = scan %s, sum, axis=0\n%next = add %sum, %x"),
    ("by appending", "%next = concat %s, %x, axis=0"),
    ("by appending and negating", "%longer = concat %s, %x, axis=0\n%next = neg %longer"),
    (
        "by appending and scattering",
        "%longer = concat %s, %x, axis=0
         %at = constant [1, 0] : i64[2]
         %next = scatter %longer, %at, %x, axis=0",
    ),
    (
        "in a loop",
        "%yes = constant true : bool[]
         %next = while %yes, %s, %x : i64[2] {
           %before = parameter : i64[2]
           %step = parameter : i64[2]
           %after = add %before, %step
           %no = constant false : bool[]
           yield %no, %after
         }",
    ),
];

/// Looks up `%early`, calls "Gate", updates the state, calls "Gate" again, and looks up `%late`. Each
/// step reads the one before, so nothing can change their order.
fn program(update: &str) -> Program {
    let size = if update.contains("concat") { "n" } else { "2" };
    let shape = if update.contains("concat") { ", shape=[2]" } else { "" };
    parse(&format!(
        r#"%early = input "early" : i64[2]
        %late = input "late" : i64[m]
        %s = state "s", initial=[1, 2]{shape} : i64[{size}]
        %looked_up = gather %s, %early, axis=0
        %twice = add %looked_up, %looked_up
        %x = custom %twice, "Gate", version=1 : i64[2]
        {update}
        update %s, %next
        %total = reduce %next, sum, axes=[0]
        %seen = custom %total, "Gate", version=1 : i64[1]
        %table = broadcast %seen : i64[2]
        %y = gather %table, %late, axis=0
        output "y", %y"#
    ))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    EarlyIndex,
    EarlyError,
    EarlyCancel,
    LateIndex,
    LateError,
    LatePanic,
    LateCancel,
    LateMemoryLimit,
    SmallOutput,
}
use Mishap::*;

const MISHAPS: [Mishap; 9] = [
    EarlyIndex,
    EarlyError,
    EarlyCancel,
    LateIndex,
    LateError,
    LatePanic,
    LateCancel,
    LateMemoryLimit,
    SmallOutput,
];

struct Subject {
    session: Session,
    /// One more than the position of the mishap that "Gate" is to cause, or 0.
    planned: Arc<AtomicUsize>,
}

impl Subject {
    fn new(model: &pdc_compiler::runtime::Model) -> Subject {
        let planned = Arc::new(AtomicUsize::new(0));
        let cancel = Arc::new(OnceLock::<CancelHandle>::new());
        let functions = Functions::default().with("Gate", 1, {
            let planned = planned.clone();
            let cancel = cancel.clone();
            move |call| {
                let is_late = call.inputs[0].shape() == [1];
                let mishap = planned.load(Relaxed).checked_sub(1).map(|at| MISHAPS[at]);
                match (mishap, is_late) {
                    (Some(EarlyError), false) | (Some(LateError), true) => Err("closed")?,
                    (Some(LatePanic), true) => panic!("closed"),
                    (Some(EarlyCancel), false) | (Some(LateCancel), true) => {
                        cancel.get().unwrap().cancel()
                    }
                    _ => {}
                }
                call.outputs[0].as_mut_slice::<i64>()?.copy_from_slice(call.inputs[0].as_slice()?);
                Ok(())
            }
        });
        let session = model.clone().with_functions(&functions).unwrap().session();
        cancel.set(session.cancel_handle()).unwrap();
        Subject { session, planned }
    }

    fn run(&mut self, mishap: Option<Mishap>) -> Result<i64, Error> {
        self.planned.store(mishap.map_or(0, |it| it as usize + 1), Relaxed);
        let is = |it| mishap == Some(it);
        let early = [0, if is(EarlyIndex) { 99 } else { 1 }];
        let length = if is(LateMemoryLimit) { 10_000 } else { 2 };
        let late = Tensor::new([length], vec![if is(LateIndex) { 99_i64 } else { 0 }; length])?;
        // A GPU also holds a copy of the input.
        let copied = if base().backend == Backend::Cuda { 8 * length } else { 0 };
        self.session.set_memory_limit(copied + 4096);
        let inputs = [("early", TensorView::new::<i64>(&[2], &early)?), ("late", late.view())];
        let mut room = [0_i64; 2];
        let mut y = TensorMut::new(&mut room[..if is(SmallOutput) { 1 } else { 2 }]);
        self.session.run_into(inputs, [("y", &mut y)])?;
        Ok(room[0])
    }

    fn state(&self) -> Result<Vec<i64>, Error> {
        Ok(self.session.state("s")?.as_slice()?.to_vec())
    }
}

fn is_refused<T>(outcome: Result<T, Error>) -> bool {
    let message =
        r#"an earlier run failed while it was updating "s": reset the session, or set that state"#;
    outcome.is_err_and(|error| error.to_string() == message)
}

#[test]
fn a_state_is_as_it_was_or_is_refused_until_it_is_set_or_reset() {
    for (way, update) in UPDATES {
        for options in extremes() {
            let model = compile(&program(update), &options).unwrap();
            let mut untroubled = Subject::new(&model);
            let expected = [(); 2].map(|()| untroubled.run(None).unwrap());
            assert_ne!(expected[0], expected[1]);

            let mut refusals = Vec::new();
            for mishap in MISHAPS {
                let context = format!("{mishap:?}, {way}, without {:?}", options.disabled_passes);
                let mut subject = Subject::new(&model);
                // The initial values are never lost.
                assert!(subject.run(Some(mishap)).is_err(), "{context}");
                assert_eq!(subject.run(None).unwrap(), expected[0], "{context}");

                let before = subject.state().unwrap();
                assert!(subject.run(Some(mishap)).is_err(), "{context}");
                if is_refused(subject.state()) {
                    refusals.push(mishap);
                    assert!(is_refused(subject.run(None)) && is_refused(subject.state()));
                    let value = Tensor::new([before.len()], before.clone()).unwrap();
                    subject.session.set_state("s", value.view()).unwrap();
                }
                assert_eq!(subject.state().unwrap(), before, "{context}");
                assert_eq!(subject.run(None).unwrap(), expected[1], "{context}");

                assert!(subject.run(Some(mishap)).is_err(), "{context}");
                subject.session.reset();
                assert_eq!(subject.run(None).unwrap(), expected[0], "{context}");
            }
            let is_early = |it: &Mishap| matches!(it, EarlyIndex | EarlyError | EarlyCancel);
            assert!(!refusals.iter().any(is_early), "{way}: {refusals:?}");
            assert!(way != "by appending" || refusals.is_empty(), "{refusals:?}");
            let is_in_place = way == "in place" && options.disabled_passes.is_empty();
            assert!(!is_in_place || refusals == MISHAPS[3..], "{refusals:?}");
        }
    }
}

/// A GPU goes on past a bad index, so here it updates what a CPU never reaches.
#[test]
fn a_bad_index_loses_no_cache_and_resets_nothing() {
    let program = parse(
        r#"%id = input "id" : i64[1]
        %table = constant [10, 20] : i64[2]
        %row = gather %table, %id, axis=0
        %x = scan %row, sum, axis=0
        %cache = state "cache", initial=[], shape=[0] : i64[n]
        %longer = concat %cache, %x, axis=0
        update %cache, %longer
        %sum = state "sum", initial=[0] : i64[1]
        %more = add %sum, %x
        update %sum, %more"#,
    );
    let mut session = compile(&program, &base()).unwrap().session();
    let run = |session: &mut Session, id: i64| session.run([("id", TensorView::new(&[1], &[id])?)]);
    let read = |session: &Session, name| session.state(name)?.as_slice::<i64>().map(<[_]>::to_vec);
    run(&mut session, 1).unwrap();
    assert!(matches!(run(&mut session, 2), Err(Error::Fault { .. })));
    assert_eq!(read(&session, "cache").unwrap(), [20]);
    if base().backend == Backend::Cuda {
        assert!(matches!(run(&mut session, 0), Err(Error::StatesLost(names)) if names == ["sum"]));
        session.set_state("sum", TensorView::new(&[1], &[20_i64]).unwrap()).unwrap();
    }
    run(&mut session, 0).unwrap();
    assert_eq!(
        ["cache", "sum"].map(|name| read(&session, name).unwrap()),
        [vec![20, 10], vec![30]]
    );
}

/// Worker 1 fails between two sums of one size. Its next first sum must not meet the other's second.
#[test]
fn a_worker_that_fails_between_exchanges_needs_a_new_communicator() {
    let program = parse(
        r#"%x = input "x" : i64[1]
        %first = all_reduce %x
        %passed = custom %first, %x, "Gate", version=1 : i64[1]
        %second = all_reduce %passed
        output "y", %second"#,
    );
    let functions = Functions::default().with("Gate", 1, |call| {
        if call.inputs[1].as_slice::<i64>()? == [-1] {
            Err("closed")?;
        }
        call.outputs[0].as_mut_slice::<i64>()?.copy_from_slice(call.inputs[0].as_slice()?);
        Ok(())
    });
    let model = compile(&program, &base()).unwrap().with_functions(&functions).unwrap();
    let [old, new] = [(); 2].map(|()| replicas(2, Duration::from_secs(300)));
    thread::scope(|scope| {
        for ((old, new), x) in old.into_iter().zip(new).zip([1_i64, -1]) {
            let mut session = model.session();
            scope.spawn(move || {
                let run =
                    |session: &mut Session, x| session.run([("x", TensorView::new(&[1], &[x])?)]);
                session.set_communicator(old);
                // This one fails before it has met anyone.
                assert!(matches!(session.run([]), Err(Error::MissingInputs(_))));
                assert!(run(&mut session, x).is_err());
                session.reset();
                let refusal = run(&mut session, 3).unwrap_err().to_string();
                assert!(refusal.contains("give each session a new communicator"), "{refusal}");
                session.set_communicator(new);
                assert_eq!(run(&mut session, 3).unwrap().get::<i64>("y").unwrap(), [12]);
            });
        }
    });
}
