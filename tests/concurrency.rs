//! One model under many threads. The allocator counts for the whole process, so this program has
//! one test.

mod support;

use std::sync::Barrier;
use std::thread;

use fastrand::Rng;
use pdc_compiler::Options;

use support::allocator::Counting;
use support::{Arguments, compile, feed, networks};

#[global_allocator]
static ALLOCATOR: Counting = Counting::new();

const THREADS: usize = 8;
const ROUNDS: usize = 10;
const RUNS_IN_ALL: usize = 10_000;

#[test]
fn threads_that_share_a_model_get_the_same_bits_in_bounded_memory() {
    let program = networks::transformer(1, 32);
    let model = compile(&program, &Options::default()).unwrap();
    let alone = model.clone().with_threads(1);
    let sizes = [(1, 1), (2, 7), (0, 3), (1, 16), (3, 17), (1, 0), (2, 25), (2, 65)];
    let cases = sizes.map(|(batch, seq)| {
        let arguments = Arguments::new(&feed(&program, &[("batch", batch), ("seq", seq)]));
        let expected = alone.run(arguments.views()).unwrap().into_tensors();
        (arguments, expected)
    });
    let shared = model.with_threads(3);

    // The model keeps a session for each run that overlaps, and how many do is up to the system.
    // So the bound is what one session for each thread holds once it has seen every size.
    let before = ALLOCATOR.held();
    let mut warm: Vec<_> = (0..THREADS).map(|_| shared.session()).collect();
    for session in &mut warm {
        cases.iter().for_each(|(arguments, _)| drop(session.run(arguments.views()).unwrap()));
    }
    // A buffer that grows may take up to twice what it needs.
    let bound = before + 2 * (ALLOCATOR.held() - before);
    drop(warm);

    let mut held = Vec::with_capacity(ROUNDS);
    for round in 0..ROUNDS {
        let start = Barrier::new(THREADS);
        thread::scope(|scope| {
            let spawn = |thread| {
                let mut random = Rng::with_seed((round * THREADS + thread) as u64);
                let start = &start;
                let cases = &cases;
                let shared = &shared;
                scope.spawn(move || {
                    start.wait();
                    for _ in 0..RUNS_IN_ALL / ROUNDS / THREADS {
                        let (arguments, expected) = &cases[random.usize(..cases.len())];
                        let found = shared.run(arguments.views()).unwrap().into_tensors();
                        assert!(found == *expected, "{found:?} has other bits");
                    }
                })
            };
            // Unlike the scope's end, a join also waits for a thread to free its own memory.
            for thread in Vec::from_iter((0..THREADS).map(spawn)) {
                thread.join().unwrap();
            }
        });
        held.push(ALLOCATOR.held());
    }
    assert!(held.iter().all(|&bytes| bytes <= bound), "{held:?} passes {bound}");

    // With no overlap, the same runs again leave not a byte more.
    let sweep = || {
        cases.iter().for_each(|(arguments, _)| drop(shared.run(arguments.views()).unwrap()));
        ALLOCATOR.held()
    };
    let settled = sweep();
    assert_eq!((0..50).map(|_| sweep()).max(), Some(settled));
}
