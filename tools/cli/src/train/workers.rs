//! Who the workers of `pdc train` are: this process alone, its threads, or an MPI job.

use std::num::NonZeroUsize;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{env, thread};

use clap::{Args, value_parser};
use pdc_driver::{Backend, Error, ErrorKind, Result};
use pdc_runtime::workers::replicas;
use pdc_train::{Recipe, Worker};

use super::Arguments;
use super::job::{Job, Trained};
use crate::flags::{parse_bytes, usage};
use crate::{console, fault};

/// How long the other replicas get to stop once one has failed. One that has stalled never does.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Args)]
#[command(next_help_heading = "Workers")]
pub struct Distributing {
    /// Divide each batch between so many workers in this process, each with its own cores or GPU
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=1024))]
    replicas: u16,
    /// Divide the rows of the tables that match between the workers, where * is any text. The
    /// model's files are then mapped, and must not change during the run
    #[arg(long, value_name = "PATTERN")]
    shard: Vec<String>,
    /// Send gradients off whenever there are so many: 4096, 64K, 16M [default: 2M]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    bucket: Option<usize>,
    /// End the job if a worker keeps the others waiting this long
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = value_parser!(u32).range(1..))]
    timeout: u32,
}

impl Distributing {
    pub fn apply_to(&self, recipe: &mut Recipe) {
        recipe.shard.clone_from(&self.shard);
        recipe.bucket_bytes = self.bucket.unwrap_or(Recipe::BUCKET_BYTES);
    }

    pub fn shards(&self) -> bool {
        !self.shard.is_empty()
    }

    pub fn patience(&self) -> Duration {
        Duration::from_secs(self.timeout.into())
    }
}

pub fn launch(arguments: Arguments) -> Result<()> {
    let replicas = arguments.distributing.replicas.into();
    if is_one_of_many() {
        if replicas > 1 {
            return Err(usage(
                "--replicas does not go with mpirun: start a process for each worker",
            ));
        }
        #[cfg(feature = "mpi")]
        return super::over_mpi::train(arguments);
        #[cfg(not(feature = "mpi"))]
        return Err(usage("this pdc was built without MPI: install it with `--features mpi`"));
    }
    if launched() > Some(1) {
        console::remark("note", "each task trains alone: to train together, use srun --mpi=pmix");
    }
    let job = Arc::new(Job::new(arguments, replicas, true)?);
    let trained =
        if replicas == 1 { job.work(Worker::alone(), None) } else { replicate(&job, replicas) };
    job.finish(trained?)
}

/// Whether `mpirun`, or a launcher that speaks PMIx or PMI, started this process beside others.
fn is_one_of_many() -> bool {
    let has_rank = ["PMIX_RANK", "PMI_RANK"].iter().any(|name| env::var_os(name).is_some());
    has_rank && launched() != Some(1)
}

/// How many processes the launcher says that it started.
pub fn launched() -> Option<usize> {
    let names = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];
    names.iter().find_map(|name| env::var(name).ok()?.parse().ok())
}

/// Says whose error it is.
pub fn blame(rank: usize, error: &Error) -> Error {
    Error::new(error.kind(), format_args!("worker {rank}: {error}"))
}

/// Trains on a thread for each worker.
fn replicate(job: &Arc<Job>, count: usize) -> Result<Option<Trained>> {
    let threads = thread::available_parallelism().map_or(1, NonZeroUsize::get) / count;
    let (sender, outcomes) = mpsc::channel();
    for (rank, communicator) in
        replicas(count, job.arguments.distributing.patience()).into_iter().enumerate()
    {
        let mut worker = Worker::new(communicator);
        if job.options.backend == Backend::Cuda {
            worker = worker.on_gpu(rank);
        }
        let job = job.clone();
        let sender = sender.clone();
        let work = move || {
            let outcome = fault::catching(|| job.work(worker, Some(threads.max(1))));
            // If nobody listens, the job has ended already.
            let _ = sender.send((rank, outcome));
        };
        // As much as the main thread has, since compiling recurses.
        let builder = thread::Builder::new().name(format!("pdc-worker-{rank}")).stack_size(8 << 20);
        builder.spawn(work).map_err(|cause| {
            Error::new(ErrorKind::Data, format_args!("cannot start worker {rank}: {cause}"))
        })?;
    }
    drop(sender);

    let mut trained = None;
    let mut failures = Vec::new();
    let mut deadline = None::<Instant>;
    let wait =
        |until: Option<Instant>| until.map_or(Duration::MAX, |it| it - Instant::now().min(it));
    while let Ok((rank, outcome)) = outcomes.recv_timeout(wait(deadline)) {
        match outcome {
            Ok(own) => trained = trained.or(own),
            Err(error) => {
                failures.push((rank, error));
                deadline.get_or_insert(Instant::now() + GRACE);
            }
        }
    }
    // The cause is the error of a worker that did not merely miss another.
    match failures.iter().min_by_key(|(rank, error)| (error.kind() == ErrorKind::Worker, *rank)) {
        Some((rank, error)) => Err(blame(*rank, error)),
        None => Ok(trained),
    }
}
