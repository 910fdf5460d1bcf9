//! Models in the child of a `fork`, where no thread but the caller's is left.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use pdc_runtime::Model;

use crate::builder::Builder;
use crate::child::succeeds_in_child;
use crate::kernels;
use crate::models::{outcome, run, times_33, vector};

/// Enough work for every thread.
fn check_a_large_run(model: &Model) {
    assert!(run(model, &vector(&[2; 1000])) == Ok(vec![66; 1000]));
}

#[test]
fn a_child_runs_and_drops_a_model_and_its_sessions() {
    let model = times_33().load().with_threads(4);
    check_a_large_run(&model);
    let mut inherited = Some((model.session(), model));
    assert!(succeeds_in_child(|| drop(inherited.take())));
    assert!(succeeds_in_child(|| {
        let (mut session, model) = inherited.take().unwrap();
        check_a_large_run(&model);
        let x = vector(&[1; 1000]);
        assert!(outcome(session.run([("x", x.view())])) == Ok(vec![33; 1000]));
        assert!(succeeds_in_child(|| check_a_large_run(&model)));
    }));
    check_a_large_run(&inherited.unwrap().1);
}

#[test]
fn a_child_starts_workers_of_its_own() {
    let mut builder = Builder::new();
    let (_, n) = builder.vector_input("x");
    let y = builder.new_output("y", n);
    builder.launch(kernels::on_worker, &[y], n);
    let model = builder.load().with_threads(2);
    let x = vector(&[0; 10_000]);
    let check = || assert!((0..100_000).any(|_| run(&model, &x).unwrap().contains(&1)));
    check();
    assert!(succeeds_in_child(check));
}

#[test]
fn a_child_runs_a_model_that_another_thread_was_running() {
    let model = times_33().load().with_threads(2);
    check_a_large_run(&model);
    let is_over = AtomicBool::new(false);
    let all_succeed = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                run(&model, &vector(&[])).unwrap();
            }
        });
        let all_succeed = (0..50).all(|_| succeeds_in_child(|| check_a_large_run(&model)));
        is_over.store(true, Relaxed);
        all_succeed
    });
    assert!(all_succeed);
}
