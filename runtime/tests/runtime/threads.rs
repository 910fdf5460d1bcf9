//! Runs on many threads, and many runs at once.

use std::sync::Mutex;
use std::thread::{self, ThreadId};

use pdc_format::abi::TileFn;
use pdc_runtime::{CancelHandle, Error, Model, Outputs, Session, ThreadPool};

use crate::builder::Builder;
use crate::kernels;
use crate::models::{lookup, run, times_33, vector};

#[test]
fn the_public_types_cross_threads() {
    fn shared<T: Send + Sync>() {}
    shared::<(Model, Session, CancelHandle, Outputs, Error)>();
    let model = lookup().load();
    assert_eq!([0, 5, usize::MAX].map(|n| model.clone().with_threads(n).threads()), [1, 5, 1024]);
}

#[test]
fn eight_threads_share_a_model_over_changing_sizes() {
    let model = times_33().load().with_threads(4);
    let exercise = |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..1250 {
            let x: Vec<_> = (0..rng.usize(..200)).map(|_| rng.i64(-1000..1000)).collect();
            assert_eq!(run(&model, &vector(&x)), Ok(x.iter().map(|x| 33 * x).collect()));
        }
    };
    thread::scope(|scope| {
        for seed in 0..8 {
            scope.spawn(move || exercise(seed));
        }
    });
}

#[test]
fn the_first_fault_is_reported_at_any_thread_count() {
    let mut indices: Vec<i64> = (0..4000).collect();
    indices[..999].fill(1);
    let x = vector(&indices);
    let message = "index 999 is out of range for an axis of size 3\n  in Gather \"/embed/Gather\"";
    for threads in [1, 2, 4, 7] {
        let model = lookup().load().with_threads(threads);
        for _ in 0..20 {
            assert_eq!(run(&model, &x), Err(message.into()));
        }
    }
}

#[test]
fn workers_join_only_large_launches_within_the_budget() {
    let mut builder = Builder::new();
    let (_, n) = builder.vector_input("x");
    let y = builder.new_output("y", n);
    builder.launch(kernels::on_worker, &[y], n);
    let workers_joined = |threads, tasks, attempts| {
        let model = builder.load().with_threads(threads);
        let x = vector(&vec![0; tasks]);
        (0..attempts).any(|_| run(&model, &x).unwrap().contains(&1))
    };
    assert!(!workers_joined(1, 10_000, 20));
    assert!(!workers_joined(4, 19, 1000));
    // The caller does not wait for a worker, so on a busy machine it may finish alone many times.
    assert!(workers_joined(4, 10_000, 100_000));
}

#[test]
fn models_that_share_a_pool_share_its_worker() {
    unsafe extern "C" fn note_thread(
        _: *const i64,
        _: *const TileFn,
        _: *mut u8,
        _: i64,
        _: i64,
        _: *mut [i64; 2],
    ) -> u32 {
        SEEN.lock().unwrap().push(thread::current().id());
        0
    }
    static SEEN: Mutex<Vec<ThreadId>> = Mutex::new(Vec::new());

    let mut builder = Builder::new();
    let (_, n) = builder.vector_input("x");
    builder.launch(note_thread, &[], n);
    let pool = ThreadPool::new(2);
    let x = vector(&[0; 10_000]);
    let [first, second] = [builder.load(), builder.load()].map(|model| {
        let model = model.with_pool(&pool);
        (0..100_000).find_map(|_| {
            model.run([("x", x.view())]).unwrap();
            SEEN.lock().unwrap().drain(..).find(|&seen| seen != thread::current().id())
        })
    });
    assert!(first.is_some() && first == second, "{first:?} and {second:?}");
}
