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
//! | closes the notice, reads `is_busy` | sets `is_busy`, reads the notice | no worker uses a job that has ended |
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

/// What is shared for one thread.
#[derive(Default)]
pub(super) struct Seat {
    pub share: Share,
    /// Whether it may be using the job.
    is_busy: Apart<AtomicBool>,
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
    /// The number of the latest job in the high half. In the low half, how many threads it is open to.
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

fn is_open_to(notice: u64, thread: usize) -> bool {
    notice as u32 as usize > thread
}

impl Board {
    pub fn new(threads: usize, is_crowded: bool) -> Board {
        let seats = (0..threads).map(|_| Seat::default()).collect();
        Board { posting: Apart::default(), seats, is_crowded }
    }

    /// Offers a job to so many threads, and publishes all earlier writes with it. Its `number` must
    /// differ from the last one's, and [`Self::close`] must follow.
    pub fn post(&self, job: *const (), number: u32, threads: usize) {
        self.posting.0.job.store(job.cast_mut(), Relaxed);
        self.posting.0.notice.store(u64::from(number) << 32 | threads as u64, SeqCst);
        self.wake_followers(0, threads);
    }

    /// Takes the offer back, and waits for the workers that have accepted it.
    pub fn close(&self, threads: usize) {
        self.posting.0.notice.store(0, SeqCst);
        let mut seats = &self.seats[1..threads];
        self.wait(CALLER_PATIENCE, Duration::MAX, || {
            let left = seats.iter().take_while(|seat| !seat.is_busy.0.load(SeqCst)).count();
            seats = &seats[left..];
            seats.is_empty()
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
                latest != served && is_open_to(latest, thread)
            };
            while !self.wait(WORKER_PATIENCE, WATCH, is_called) {
                seat.sleep_unless(is_called);
            }
            seat.is_busy.0.store(true, SeqCst);
            served = notice.load(SeqCst);
            if served == DISMISSAL {
                return;
            }
            if is_open_to(served, thread) {
                self.wake_followers(thread, served as u32 as usize);
                work(job.load(Relaxed));
            }
            seat.is_busy.0.store(false, Release);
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
