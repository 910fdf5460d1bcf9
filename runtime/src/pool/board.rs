//! How a caller offers a job to its workers, and learns that they have left it.
//!
//! The caller writes one *notice*, which all workers watch, and at the end reads each worker's
//! [`Seat`]. A core overlaps reads where it cannot overlap atomic updates, so neither step takes much
//! longer for many workers than for one. No word is written by more than a few threads.
//!
//! Twice, one thread writes a word and then reads another, while a second thread does the reverse.
//! Sequential consistency makes at least one of them see the other's write:
//!
//! | One thread | The other | So |
//! |---|---|---|
//! | closes the notice, reads a worker's `state` | marks that busy, reads the notice | no worker uses a job that has ended |
//! | posts a notice, reads `is_asleep` | sets `is_asleep`, reads the notice | no worker sleeps through its waking |

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::share::Share;

/// How long a worker watches the notice before it sleeps: longer than the gaps between the parallel
/// launches of a run, since waking a thread takes about as long as a small launch.
const WATCH: Duration = Duration::from_micros(200);

/// After so long with nothing to do, a worker lets any other thread have its core between looks.
const WORKER_PATIENCE: Duration = Duration::from_micros(20);

/// The same for a caller that waits for a worker. If it gave way to another program, the whole run
/// would wait for that.
const CALLER_PATIENCE: Duration = Duration::from_micros(200);

/// How many sleepers each thread wakes. A waking is a system call, so no one thread makes them all.
const FOLLOWERS: usize = 4;

/// The notice that ends all workers.
const DISMISSAL: u64 = u64::MAX;

/// The state of a worker that may be using the job.
const BUSY: u64 = u64::MAX;

/// The low bits of a notice, which say how many threads it is open to. The others number its job.
const THREAD_BITS: u32 = 11;

/// What is shared for one thread.
#[derive(Default)]
pub(super) struct Seat {
    pub share: Share,
    /// [`BUSY`], or else the last notice that it has dealt with.
    state: AtomicU64,
    /// Its leader reads this in every launch, so it is kept from the words that change as often.
    is_asleep: Apart<AtomicBool>,
    pub thread: OnceLock<Thread>,
}

/// A value on two cache lines of its own, since CPUs fetch them in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

#[derive(Default)]
struct Posting {
    notice: AtomicU64,
    job: AtomicPtr<()>,
}

pub(super) struct Board {
    posting: Apart<Posting>,
    /// One for each thread. The caller is thread 0.
    pub seats: Box<[Seat]>,
    /// Whether there are more threads than CPUs, so that none should keep a core only to wait.
    is_crowded: bool,
}

/// How many threads a notice is open to.
fn threads_of(notice: u64) -> usize {
    (notice % (1 << THREAD_BITS)) as usize
}

impl Board {
    pub fn new(threads: usize, is_crowded: bool) -> Board {
        let seats = (0..threads).map(|_| Seat::default()).collect();
        Board { posting: Apart::default(), seats, is_crowded }
    }

    /// Offers a job to so many threads while the caller does its `own` part, and publishes all earlier
    /// writes with it. No worker uses it afterwards. Its `number` must be new, and not 0.
    pub fn offer(&self, job: *const (), number: u64, threads: usize, own: impl FnOnce()) {
        let notice = number << THREAD_BITS | threads as u64;
        self.posting.0.job.store(job.cast_mut(), Relaxed);
        self.posting.0.notice.store(notice, SeqCst);
        self.wake_followers(0, threads);
        own();

        // A worker takes no job twice, so the notice is closed only if one of them is late.
        let mut is_closed = false;
        let mut seats = &self.seats[1..threads];
        self.wait(CALLER_PATIENCE, Duration::MAX, || {
            while let [seat, rest @ ..] = seats {
                match seat.state.load(SeqCst) {
                    BUSY => return false,
                    last if last == notice || is_closed => seats = rest,
                    _ => {
                        self.posting.0.notice.store(0, SeqCst);
                        is_closed = true;
                    }
                }
            }
            true
        });
    }

    pub fn dismiss(&self) {
        self.posting.0.notice.store(DISMISSAL, SeqCst);
        self.seats.iter().for_each(Seat::wake);
    }

    /// A worker's whole life: calls `work` with each job that it accepts in time.
    pub fn serve(&self, thread: usize, work: impl Fn(*const ())) {
        let Posting { notice, job } = &self.posting.0;
        let seat = &self.seats[thread];
        let mut served = 0;
        loop {
            let is_called = || {
                let latest = notice.load(SeqCst);
                latest != served && thread < threads_of(latest)
            };
            while !self.wait(WORKER_PATIENCE, WATCH, is_called) {
                seat.sleep_unless(is_called);
            }
            seat.state.store(BUSY, SeqCst);
            served = notice.load(SeqCst);
            if served == DISMISSAL {
                return;
            }
            if thread < threads_of(served) {
                self.wake_followers(thread, threads_of(served));
                work(job.load(Relaxed));
            }
            seat.state.store(served, Release);
        }
    }

    /// The threads form a tree, in which each wakes those below it that the job is open to.
    fn wake_followers(&self, thread: usize, threads: usize) {
        let followers = self.seats[..threads].iter().skip(thread * FOLLOWERS + 1);
        followers.take(FOLLOWERS).for_each(Seat::wake);
    }

    /// Whether `condition` came true within a `limit`. After its `patience`, the thread yields.
    fn wait(
        &self,
        patience: Duration,
        limit: Duration,
        mut condition: impl FnMut() -> bool,
    ) -> bool {
        const POLLS_PER_CLOCK_READ: usize = 32;
        let mut start = None;
        loop {
            for _ in 0..POLLS_PER_CLOCK_READ {
                if condition() {
                    return true;
                }
                std::hint::spin_loop();
            }
            let waited = start.get_or_insert_with(Instant::now).elapsed();
            if waited > limit {
                return false;
            }
            if self.is_crowded || waited > patience {
                thread::yield_now();
            }
        }
    }
}

impl Seat {
    pub fn is_asleep(&self) -> bool {
        self.is_asleep.0.load(SeqCst)
    }

    fn sleep_unless(&self, is_called: impl Fn() -> bool) {
        self.is_asleep.0.store(true, SeqCst);
        if is_called() {
            self.is_asleep.0.store(false, SeqCst);
        }
        while self.is_asleep() {
            thread::park();
        }
    }

    fn wake(&self) {
        if self.is_asleep()
            && self.is_asleep.0.swap(false, SeqCst)
            && let Some(thread) = self.thread.get()
        {
            thread.unpark();
        }
    }
}
