//! How a caller offers a job to one worker, and takes the offer back.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// How long a thread spins before it gives up its core: longer than the gaps between the parallel
/// launches of a run, since waking a thread takes about as long as a small launch.
const SPIN: Duration = Duration::from_micros(200);

/// The worker is watching the mailbox, or soon will be.
const IDLE: u8 = 0;
/// The worker is parked, or about to be.
const ASLEEP: u8 = 1;
/// There is a job, and the worker has not touched it.
const OFFERED: u8 = 2;
/// The worker is using the job.
const WORKING: u8 = 3;
/// The worker must exit.
const CLOSED: u8 = 4;

/// The state of one worker, on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Mailbox(AtomicU8);

impl Mailbox {
    /// Offers a job, and publishes all earlier writes with it. [`Self::withdraw`] must follow.
    pub fn offer(&self, worker: &Thread) {
        if self.0.swap(OFFERED, Release) == ASLEEP {
            worker.unpark();
        }
    }

    /// Takes the offer back, or, if the worker has accepted it, waits for it to finish.
    pub fn withdraw(&self) {
        if self.0.compare_exchange(OFFERED, IDLE, Acquire, Acquire) != Err(WORKING) {
            return;
        }
        let finished = || self.0.load(Acquire) != WORKING;
        if !spin_until(finished) {
            while !finished() {
                // The worker may be waiting for this very core.
                thread::yield_now();
            }
        }
    }

    pub fn close(&self, worker: &Thread) {
        self.0.store(CLOSED, Release);
        worker.unpark();
    }

    /// The worker's whole life: calls `work` for each offer that it accepts in time.
    pub fn serve(&self, work: impl Fn()) {
        loop {
            if !spin_until(|| self.0.load(Relaxed) != IDLE) {
                self.sleep();
            }
            match self.0.compare_exchange(OFFERED, WORKING, Acquire, Relaxed) {
                Ok(_) => {
                    work();
                    self.0.store(IDLE, Release);
                }
                Err(CLOSED) => return,
                Err(_) => {}
            }
        }
    }

    fn sleep(&self) {
        if self.0.compare_exchange(IDLE, ASLEEP, Relaxed, Relaxed).is_ok() {
            while self.0.load(Relaxed) == ASLEEP {
                thread::park();
            }
        }
    }
}

/// Whether `condition` came true within [`SPIN`].
fn spin_until(condition: impl Fn() -> bool) -> bool {
    const POLLS_PER_CLOCK_READ: usize = 32;
    let mut start = None;
    loop {
        for _ in 0..POLLS_PER_CLOCK_READ {
            if condition() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > SPIN {
            return false;
        }
    }
}
