use std::sync::Barrier;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use super::*;

#[test]
fn every_task_runs_exactly_once() {
    for threads in [2, 3, 8] {
        let pool = Pool::new(threads);
        for tasks in [0, 1, 2, 7, 64, 1001] {
            for chunks in [0, 5, 100, usize::MAX].repeat(10) {
                let counts: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
                pool.team(threads).unwrap().run(tasks, chunks, &|thread, range| {
                    assert!(thread < threads && !range.is_empty());
                    for count in &counts[range] {
                        count.fetch_add(1, Relaxed);
                    }
                });
                assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
            }
        }
    }
}

#[test]
fn the_most_tasks_do_not_overflow() {
    let tasks = i64::MAX as usize;
    let done = AtomicUsize::new(0);
    Pool::new(3).team(3).unwrap().run(tasks, usize::MAX, &|_, range| {
        done.fetch_add(range.len(), Relaxed);
    });
    assert_eq!(done.into_inner(), tasks);
}

#[test]
fn each_thread_starts_on_its_own_share_even_after_sleeping() {
    let pool = Pool::new(4);
    let barrier = Barrier::new(4);
    for _ in 0..3 {
        let firsts = Mutex::new([None; 4]);
        pool.team(4).unwrap().run(40, 40, &|thread, range| {
            if *firsts.lock().unwrap()[thread].get_or_insert(range.start) == range.start {
                barrier.wait();
            }
        });
        assert_eq!(firsts.into_inner().unwrap(), [0, 10, 20, 30].map(Some));
        thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn the_caller_does_not_wait_for_a_worker_that_never_starts() {
    let pool = Pool::new(2);
    pool.workers().handles.lock().unwrap().push(thread::spawn(|| {}));
    let order = Mutex::new(Vec::new());
    pool.team(2).unwrap().run(16, 16, &|_, range| order.lock().unwrap().extend(range));
    // Its own share, then each time the later half of what is left, always forwards.
    let expected = [0, 1, 2, 3, 4, 5, 6, 7, 12, 13, 14, 15, 10, 11, 9, 8];
    assert_eq!(order.into_inner().unwrap(), expected);
}

#[test]
fn workers_start_when_needed_and_serve_one_caller_at_a_time() {
    let pool = Pool::new(4);
    let started = || pool.workers().handles.lock().unwrap().len();
    assert!(pool.team(1).is_none());
    assert_eq!(started(), 0);

    let team = pool.team(2).unwrap();
    assert!(pool.team(2).is_none());
    drop(team);
    assert_eq!(started(), 1);
    assert_eq!(pool.team(100).unwrap().threads, 4);
    assert!(Pool::new(1).team(100).is_none());
}

#[test]
fn dropping_the_pool_ends_its_workers() {
    let pool = Pool::new(4);
    drop(pool.team(4));
    let shared = Arc::downgrade(&pool.workers().shared);
    drop(pool);
    assert_eq!(shared.strong_count(), 0);
}
