//! Workers that are the processes of an MPI job.

mod request;
mod roll_call;

use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::num::NonZeroUsize;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use mpi::Threading;
use mpi::environment::Universe;
use mpi::topology::{Color, Communicator as _, SimpleCommunicator};
use pdc_driver::{Error, ErrorKind, Result};
use pdc_runtime::Error as RunError;
use pdc_runtime::workers::{Communicator, Exchange};

use request::{Request, Spares};

/// A wait that has lasted this long is for a worker and not for the network, so it may doze.
const LONG_WAIT: Duration = Duration::from_millis(200);
const DOZE: Duration = Duration::from_micros(100);

/// This process's place in an MPI job. End it with [`leave`](Self::leave) or [`abort`](Self::abort).
pub struct Mpi {
    rank: usize,
    workers: usize,
    local_rank: usize,
    /// How many workers may run on just the CPUs that this one may.
    workers_on_same_cpus: usize,
    patience: Duration,
    /// The lock lets one thread at a time call MPI. It holds nothing once the job has been left.
    /// Dropping it would wait for workers that may be lost, and free buffers that MPI still uses.
    open: Mutex<Option<ManuallyDrop<Connection>>>,
}

struct Connection {
    unfinished: HashMap<u64, Request>,
    tickets: u64,
    spares: Spares,
    universe: Universe,
}

impl Mpi {
    /// Initialises MPI, which waits for all workers, and can be done once in a process. After that,
    /// no wait outlasts `patience`.
    pub fn join(patience: Duration) -> Result<Mpi> {
        let refusal = |cause| Error::new(ErrorKind::Usage, cause);
        let (universe, threading) = mpi::initialize_with_threading(Threading::Serialized)
            .ok_or_else(|| refusal("MPI has been initialised already"))?;
        if threading < Threading::Serialized {
            return Err(refusal("this MPI does not allow threads"));
        }
        let world = universe.world();
        let rank = world.rank() as usize;
        let workers = world.size() as usize;
        let host = world.split_shared(world.rank());
        let local_rank = host.rank() as usize;
        let workers_on_same_cpus =
            host.split_by_color(binding()).map_or(1, |same| same.size() as usize);
        let open = Connection {
            unfinished: HashMap::new(),
            tickets: 0,
            spares: Spares::default(),
            universe,
        };
        let open = Some(ManuallyDrop::new(open)).into();
        Ok(Mpi { rank, workers, local_rank, workers_on_same_cpus, patience, open })
    }

    /// This worker's number among those on its host.
    pub fn local_rank(&self) -> usize {
        self.local_rank
    }

    /// This worker's share of the CPUs that the launcher lets it use, which is at least 1.
    pub fn threads(&self) -> usize {
        (thread::available_parallelism().map_or(1, NonZeroUsize::get) / self.workers_on_same_cpus)
            .max(1)
    }

    /// Waits for all workers, and finalises MPI. Call it on the thread that joined.
    pub fn leave(&self) -> Result<()> {
        self.exchange(&Exchange::AllReduce(pdc_ir::DType::I32), &0_i32.to_ne_bytes())?;
        let Some(open) = self.lock().take().map(ManuallyDrop::into_inner) else { return Ok(()) };
        drop(open.universe);
        Ok(())
    }

    /// Ends every process of the job, with this exit status.
    pub fn abort(&self, status: u8) -> ! {
        match *self.lock() {
            Some(_) => SimpleCommunicator::world().abort(status.into()),
            None => std::process::exit(status.into()),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Option<ManuallyDrop<Connection>>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with_open<T>(
        &self,
        act: impl FnOnce(&mut Connection) -> Result<T, RunError>,
    ) -> Result<T, RunError> {
        let left = || RunError::Exchange("this worker has left its MPI job".into());
        act(self.lock().as_mut().ok_or_else(left)?)
    }
}

/// A colour for the CPUs that this process is bound to. Only Linux says which they are.
fn binding() -> Color {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find(|line| line.starts_with("Cpus_allowed:")).unwrap_or_default();
    Color::with_value((crc32fast::hash(mask.as_bytes()) >> 1) as i32)
}

impl Communicator for Mpi {
    fn rank(&self) -> usize {
        self.rank
    }

    fn workers(&self) -> usize {
        self.workers
    }

    fn patience(&self) -> Duration {
        self.patience
    }

    fn start(&self, exchange: &Exchange, contribution: &[u8]) -> Result<u64, RunError> {
        exchange.check(contribution.len(), self.workers)?;
        self.with_open(|open| {
            let request = Request::start(exchange, contribution, &mut open.spares)?;
            open.tickets += 1;
            open.unfinished.insert(open.tickets, request);
            Ok(open.tickets)
        })
    }

    fn finish(&self, ticket: u64, deliver: &mut dyn FnMut(&[u8])) -> Result<(), RunError> {
        let unknown = || RunError::Exchange(format!("no exchange has the ticket {ticket}"));
        let start = Instant::now();
        self.with_open(|open| {
            let request = open.unfinished.get_mut(&ticket).ok_or_else(unknown)?;
            while !request.is_done() {
                if start.elapsed() > self.patience {
                    let workers = roll_call::absentees(self.rank, self.workers);
                    return Err(RunError::WorkerLost { workers, waited: Some(self.patience) });
                } else if start.elapsed() > LONG_WAIT {
                    roll_call::answer();
                    thread::sleep(DOZE);
                } else {
                    thread::yield_now();
                }
            }
            let request = open.unfinished.remove(&ticket).ok_or_else(unknown)?;
            request.deliver(deliver, &mut open.spares)
        })
    }

    /// MPI moves data only inside its calls, and a test of one request moves them all.
    fn progress(&self) {
        if let Some(open) = self.lock().as_mut() {
            open.unfinished.values_mut().all(Request::is_done);
        }
    }
}

impl fmt::Debug for Mpi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MPI rank {} of {}", self.rank, self.workers)
    }
}
