use std::sync::Barrier;
use std::time::Duration;

use super::*;

#[test]
fn every_task_runs_exactly_once() {
    for threads in [2, 3, 8, 64] {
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
    // The last of 23 threads is woken by a worker that another worker wakes.
    for threads in [4, 23] {
        let pool = Pool::new(threads);
        let barrier = Barrier::new(threads);
        for _ in 0..3 {
            let firsts = Mutex::new(vec![None; threads]);
            pool.team(threads).unwrap().run(10 * threads, 1000, &|thread, range| {
                if *firsts.lock().unwrap()[thread].get_or_insert(range.start) == range.start {
                    barrier.wait();
                }
            });
            let expected = Vec::from_iter((0..threads).map(|thread| Some(10 * thread)));
            assert_eq!(firsts.into_inner().unwrap(), expected);
            wait_until_all_sleep(&pool, threads);
        }
    }
}

fn wait_until_all_sleep(pool: &Pool, threads: usize) {
    while !pool.workers().board.seats[1..threads].iter().all(Seat::is_asleep) {
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_small_team_wakes_no_other_worker() {
    let pool = Pool::new(16);
    drop(pool.team(16));
    wait_until_all_sleep(&pool, 16);
    let barrier = Barrier::new(3);
    pool.team(3).unwrap().run(3, 3, &|_, _| {
        barrier.wait();
        assert!(pool.workers().board.seats[3..].iter().all(Seat::is_asleep));
    });
}

#[test]
fn no_task_is_lost_when_the_numbers_of_jobs_start_again() {
    let pool = Pool::new(4);
    let run = |threads| {
        let done = AtomicUsize::new(0);
        pool.team(threads)
            .unwrap()
            .run(40, 40, &|_, range| _ = done.fetch_add(range.len(), Relaxed));
        assert_eq!(done.into_inner(), 40);
    };
    run(4);
    pool.workers().crew.lock().unwrap().jobs = (1 << 32) - 2;
    run(2);
    run(4);
    assert_eq!(pool.workers().crew.lock().unwrap().jobs, (1 << 32) + 1);
}

#[test]
fn a_budget_far_above_the_cpus_is_not_used_in_full() {
    assert_eq!(Pool::new(64).usable(), 64);
    assert_eq!(Pool::new(1000).usable(), cpus().min(1000));
    assert_eq!(Pool::new(1000).threads(), 1000);
}

#[test]
fn the_caller_does_not_wait_for_a_worker_that_never_starts() {
    let pool = Pool::new(2);
    pool.workers().crew.lock().unwrap().handles.push(thread::spawn(|| {}));
    let order = Mutex::new(Vec::new());
    pool.team(2).unwrap().run(16, 16, &|_, range| order.lock().unwrap().extend(range));
    // Its own share, then each time the later half of what is left, always forwards.
    let expected = [0, 1, 2, 3, 4, 5, 6, 7, 12, 13, 14, 15, 10, 11, 9, 8];
    assert_eq!(order.into_inner().unwrap(), expected);
}

#[test]
fn workers_start_when_needed_and_serve_one_caller_at_a_time() {
    let pool = Pool::new(4);
    let started = || pool.workers().crew.lock().unwrap().handles.len();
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
    let shared = Arc::downgrade(&pool.workers().board);
    drop(pool);
    assert_eq!(shared.strong_count(), 0);
}
