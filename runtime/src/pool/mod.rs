//! A thread pool for launches that last tens of microseconds.
//!
//! The caller works too, and waits only for workers that have started on its job. So a worker that
//! is asleep or has no core costs nothing: the others steal its share.

mod board;
mod share;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use board::{Board, Seat};
use share::Claims;

use crate::fork::PerProcess;

/// The largest thread budget.
const MAX_THREADS: usize = 1024;

/// Threads beyond the CPUs only take turns on them, so a larger budget than this stops at the CPUs.
const MAX_CROWDED_THREADS: usize = 64;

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
    /// A pool of 1 to 1024 threads, counting the one that calls a run. With 1, it starts none. With
    /// more than 64, it uses no more than the process has CPUs.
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
    /// How many of those it can use. This falls if the system has no more to give.
    usable: AtomicUsize,
    workers: PerProcess<Workers>,
}

/// The workers of a pool in one process.
struct Workers {
    board: Arc<Board>,
    /// Whoever holds the lock has the use of them.
    crew: Mutex<Crew>,
}

#[derive(Default)]
struct Crew {
    /// The workers started so far. Worker `i` is thread `i + 1`.
    handles: Vec<JoinHandle<()>>,
    /// The number of the latest job.
    jobs: u64,
}

/// The sole use of some of a pool's workers.
pub(crate) struct Team<'a> {
    board: &'a Board,
    crew: MutexGuard<'a, Crew>,
    pub threads: usize,
}

struct Job<'a> {
    work: &'a TaskFn<'a>,
    number: u32,
    tasks: usize,
    chunks: usize,
    seats: &'a [Seat],
}

/// How many CPUs the process may use.
pub(crate) fn cpus() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

impl Pool {
    /// A pool of this many threads, counting the caller. None starts until it is needed.
    pub fn new(threads: usize) -> Pool {
        let threads = threads.clamp(1, MAX_THREADS);
        let usable = match threads {
            ..=MAX_CROWDED_THREADS => threads,
            _ => cpus().min(threads),
        };
        Pool { threads, usable: usable.into(), workers: PerProcess::default() }
    }

    /// Its budget.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The most threads that a team will have.
    pub fn usable(&self) -> usize {
        self.usable.load(Relaxed)
    }

    /// A team of up to `wanted` threads, or `None` if the caller must work alone: because it wants
    /// or may have only one thread, or because another caller has the workers.
    pub fn team(&self, wanted: usize) -> Option<Team<'_>> {
        let wanted = wanted.min(self.usable());
        if wanted < 2 {
            return None;
        }
        let workers = self.workers();
        let mut crew = workers.crew.try_lock().ok()?;
        while crew.handles.len() + 1 < wanted {
            let thread = crew.handles.len() + 1;
            let Ok(handle) = workers.spawn(thread) else {
                // A budget is an upper bound, so fewer will do.
                self.usable.store(thread, Relaxed);
                break;
            };
            crew.handles.push(handle);
        }
        let threads = wanted.min(crew.handles.len() + 1);
        Some(Team { board: &workers.board, crew, threads })
    }

    fn workers(&self) -> &Workers {
        self.workers.get_or_init(|| {
            let threads = self.usable();
            Workers { board: Board::new(threads, threads > cpus()).into(), crew: Mutex::default() }
        })
    }
}

impl Workers {
    fn spawn(&self, thread: usize) -> std::io::Result<JoinHandle<()>> {
        let board = self.board.clone();
        thread::Builder::new().name(format!("pdc-worker-{}", thread - 1)).spawn(move || {
            _ = board.seats[thread].thread.set(thread::current());
            board.serve(thread, |job| {
                // SAFETY: the notice published the job, and `Team::run` keeps it alive until every
                // worker that accepted has finished.
                unsafe { &*job.cast::<Job>() }.take_part(thread);
            });
        })
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.board.dismiss();
        let crew = self.crew.get_mut().unwrap_or_else(PoisonError::into_inner);
        for worker in crew.handles.drain(..) {
            // A worker cannot have panicked: see `take_part`.
            let _ = worker.join();
        }
    }
}

impl Team<'_> {
    /// Cuts `0..tasks` into about `chunks` ranges, and calls `work` once on each.
    pub fn run(&mut self, tasks: usize, chunks: usize, work: &TaskFn) {
        let threads = self.threads;
        // With as many chunks for each thread, its share is the tasks that a cut meant for it.
        let most_each = MAX_CHUNKS_PER_THREAD.min(usize::from(u16::MAX) / threads);
        let chunks = (chunks.div_ceil(threads).clamp(1, most_each) * threads).min(tasks);
        self.crew.jobs += 1;
        if self.crew.jobs as u32 == 0 {
            // A share could take a new job for one of long ago.
            self.board.seats.iter().for_each(|seat| seat.share.forget());
            self.crew.jobs += 1;
        }
        let seats = &self.board.seats[..threads];
        let job = Job { work, number: self.crew.jobs as u32, tasks, chunks, seats };
        self.board.offer((&raw const job).cast(), self.crew.jobs, threads, || job.take_part(0));
    }
}

impl Job<'_> {
    /// Works until it finds nothing to steal. It is `extern "C"` so that a panic aborts, where
    /// unwinding would free the job under the other threads.
    extern "C" fn take_part(&self, thread: usize) {
        let own = self.claims(thread);
        loop {
            while let Some(chunks) = own.take_front() {
                let start = |chunk: u16| boundary(self.tasks, self.chunks, chunk.into());
                (self.work)(thread, start(chunks.start)..start(chunks.end));
            }
            let Some(stolen) = self.steal(thread) else { return };
            own.set(stolen);
        }
    }

    /// The caller looks at every share, so that none is left. A worker looks only 1, 2, 4 and so on
    /// seats ahead, or all of them would read all the shares at the end of each launch.
    fn steal(&self, thread: usize) -> Option<Range<u16>> {
        let threads = self.seats.len();
        let mut distance = 1;
        while distance < threads {
            let ahead = thread + distance;
            let victim = if ahead < threads { ahead } else { ahead - threads };
            if let Some(stolen) = self.claims(victim).steal_half() {
                return Some(stolen);
            }
            distance += if thread == 0 { 1 } else { distance };
        }
        None
    }

    fn claims(&self, thread: usize) -> Claims<'_> {
        let start = |thread: usize| (self.chunks * thread / self.seats.len()) as u16;
        let whole = start(thread)..start(thread + 1);
        Claims { share: &self.seats[thread].share, job: self.number, whole }
    }
}

/// Where part `index` of `0..total` starts, if that is cut into `parts` whose lengths differ by at most
/// one. The longer ones are spread evenly, so that any run of parts has its fair share.
pub(crate) fn boundary(total: usize, parts: usize, index: usize) -> usize {
    let extra = (total % parts) as u64 * index as u64 / parts as u64;
    total / parts * index + extra as usize
}
