//! A thread pool for launches that last tens of microseconds.
//!
//! The caller works too, and waits only for workers that have started on its job. So a worker that
//! is asleep or has no core costs nothing: the others steal its share.

mod mailbox;
mod share;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use mailbox::Mailbox;
use share::Share;

use crate::fork::PerProcess;

/// The largest thread budget.
const MAX_THREADS: usize = 1024;

/// With this many chunks each, threads finish within about 1% of one another.
const MAX_CHUNKS_PER_THREAD: usize = 128;

/// Takes the index of a thread and a range of tasks. It aborts the process if it panics.
type TaskFn<'a> = dyn Fn(usize, Range<usize>) + Sync + 'a;

/// Threads that several models share. Its clones are the same pool.
///
/// One kernel has the workers at a time, and a run that finds them busy goes on in its caller's
/// thread. They start when first needed, and end with the last model or session that uses them.
/// The child of a `fork` starts its own.
///
/// ```
/// # let model = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/docs/doubling.rs"));
/// # let encoder = model.clone();
/// # let decoder = model;
/// let pool = pdc_runtime::ThreadPool::new(4);
/// let encoder = encoder.with_pool(&pool);
/// let decoder = decoder.with_pool(&pool);
/// assert_eq!((encoder.threads(), decoder.threads()), (4, 4));
/// ```
#[derive(Clone)]
pub struct ThreadPool(pub(crate) Arc<Pool>);

impl ThreadPool {
    /// A pool of 1 to 1024 threads, counting the one that calls a run. With 1, it starts none.
    pub fn new(threads: usize) -> ThreadPool {
        ThreadPool(Arc::new(Pool::new(threads)))
    }
}

impl fmt::Debug for ThreadPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadPool").field("threads", &self.0.threads()).finish()
    }
}

pub(crate) struct Pool {
    threads: usize,
    workers: PerProcess<Workers>,
}

/// The workers of a pool in one process.
struct Workers {
    shared: Arc<Shared>,
    /// The workers started so far. Whoever holds the lock has the use of them.
    handles: Mutex<Vec<JoinHandle<()>>>,
}

/// What the caller and the workers both reach.
struct Shared {
    /// The current [`Job`], valid for a worker between accepting an offer and finishing.
    job: AtomicPtr<()>,
    /// One for each thread. The caller is thread 0.
    shares: Box<[Share]>,
    /// One for each worker. Worker `i` is thread `i + 1`.
    mailboxes: Box<[Mailbox]>,
}

/// The sole use of some of a pool's workers.
pub(crate) struct Team<'a> {
    shared: &'a Shared,
    workers: MutexGuard<'a, Vec<JoinHandle<()>>>,
    threads: usize,
}

struct Job<'a> {
    work: &'a TaskFn<'a>,
    tasks: usize,
    chunks: usize,
    shares: &'a [Share],
}

impl Pool {
    /// A pool of this many threads, counting the caller. None starts until it is needed.
    pub fn new(threads: usize) -> Pool {
        Pool { threads: threads.clamp(1, MAX_THREADS), workers: PerProcess::default() }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// A team of up to `wanted` threads, or `None` if the caller must work alone: because it wants
    /// or may have only one thread, or because another caller has the workers.
    pub fn team(&self, wanted: usize) -> Option<Team<'_>> {
        let wanted = wanted.min(self.threads);
        if wanted < 2 { None } else { self.workers().team(wanted) }
    }

    fn workers(&self) -> &Workers {
        self.workers.get_or_init(|| Workers::new(self.threads))
    }
}

impl Workers {
    fn new(threads: usize) -> Workers {
        let shared = Shared {
            job: AtomicPtr::default(),
            shares: (0..threads).map(|_| Share::default()).collect(),
            mailboxes: (1..threads).map(|_| Mailbox::default()).collect(),
        };
        Workers { shared: Arc::new(shared), handles: Mutex::default() }
    }

    fn team(&self, wanted: usize) -> Option<Team<'_>> {
        let mut workers = self.handles.try_lock().ok()?;
        while workers.len() + 1 < wanted {
            // A budget is an upper bound: if the system has no thread to give, fewer will do.
            let Ok(worker) = self.spawn(workers.len()) else { break };
            workers.push(worker);
        }
        let threads = wanted.min(workers.len() + 1);
        Some(Team { shared: &self.shared, workers, threads })
    }

    fn spawn(&self, worker: usize) -> std::io::Result<JoinHandle<()>> {
        let shared = self.shared.clone();
        thread::Builder::new().name(format!("pdc-worker-{worker}")).spawn(move || {
            shared.mailboxes[worker].serve(|| {
                // SAFETY: the offer published the job, and `Team::run` keeps it alive until every
                // worker that accepted has finished.
                let job = unsafe { &*shared.job.load(Relaxed).cast::<Job>() };
                job.take_part(worker + 1);
            });
        })
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        let workers = self.handles.get_mut().unwrap_or_else(PoisonError::into_inner);
        for (mailbox, worker) in self.shared.mailboxes.iter().zip(&*workers) {
            mailbox.close(worker.thread());
        }
        for worker in workers.drain(..) {
            // A worker cannot have panicked: see `take_part`.
            let _ = worker.join();
        }
    }
}

impl Team<'_> {
    /// Cuts `0..tasks` into about `chunks` ranges, and calls `work` once on each.
    pub fn run(&mut self, tasks: usize, chunks: usize, work: &TaskFn) {
        let threads = self.threads;
        let chunks = chunks.clamp(threads, threads * MAX_CHUNKS_PER_THREAD).min(tasks);
        let shares = &self.shared.shares[..threads];
        for (thread, share) in shares.iter().enumerate() {
            let Range { start, end } = part(chunks, threads, thread);
            share.set(start as u32..end as u32);
        }
        let job = Job { work, tasks, chunks, shares };
        self.shared.job.store((&raw const job).cast_mut().cast(), Relaxed);

        let mailboxes = &self.shared.mailboxes[..threads - 1];
        for (mailbox, worker) in mailboxes.iter().zip(&*self.workers) {
            mailbox.offer(worker.thread());
        }
        job.take_part(0);
        mailboxes.iter().for_each(Mailbox::withdraw);
    }
}

impl Job<'_> {
    /// Works until no share has anything left. It is `extern "C"` so that a panic aborts, where
    /// unwinding would free the job under the other threads.
    extern "C" fn take_part(&self, thread: usize) {
        let own = &self.shares[thread];
        loop {
            while let Some(chunks) = own.take_front() {
                let tasks = |chunk: u32| part(self.tasks, self.chunks, chunk as usize);
                (self.work)(thread, tasks(chunks.start).start..tasks(chunks.end - 1).end);
            }
            let mut others = self.shares[thread + 1..].iter().chain(&self.shares[..thread]);
            let Some(stolen) = others.find_map(Share::steal_half) else { return };
            own.set(stolen);
        }
    }
}

/// Part `index` of `0..total`, cut into `parts` whose lengths differ by at most one.
pub(crate) fn part(total: usize, parts: usize, index: usize) -> Range<usize> {
    let length = total / parts;
    let longer = total % parts;
    let start = |index: usize| index * length + index.min(longer);
    start(index)..start(index + 1)
}
