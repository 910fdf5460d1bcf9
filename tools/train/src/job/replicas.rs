//! Replicas: the workers of a job as threads of one process.

use std::num::NonZeroUsize;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use pdc_driver::{Error, ErrorKind, Result};
use pdc_runtime::workers::replicas;

use crate::Worker;

/// How long the other replicas get to stop once one has failed. One that has stalled never does.
const GRACE: Duration = Duration::from_secs(5);

/// Says whose error it is.
pub fn blame(rank: usize, error: &Error) -> Error {
    Error::new(error.kind(), format_args!("worker {rank}: {error}"))
}

/// Calls `work` on a new thread for each of `count` workers, with the worker and the number of
/// threads that it may compute on. With `on_gpus`, each has the GPU of its own number.
///
/// It returns the one result that a worker gives, or the error that ended the job. No worker waits
/// for another longer than `patience`.
pub fn replicate<T: Send + 'static>(
    count: usize,
    patience: Duration,
    on_gpus: bool,
    work: impl Fn(Worker, usize) -> Result<Option<T>> + Send + Sync + 'static,
) -> Result<Option<T>> {
    let work = Arc::new(work);
    let threads = thread::available_parallelism().map_or(1, NonZeroUsize::get) / count;
    let (sender, outcomes) = mpsc::channel();
    for (rank, communicator) in replicas(count, patience).into_iter().enumerate() {
        let mut worker = Worker::new(communicator);
        if on_gpus {
            worker = worker.on_gpu(rank);
        }
        let work = work.clone();
        let sender = sender.clone();
        let run = move || {
            let outcome = work(worker, threads.max(1));
            // If nobody listens, the job has ended already.
            let _ = sender.send((rank, outcome));
        };
        // As much as the main thread has, since compiling recurses.
        let builder = thread::Builder::new().name(format!("pdc-worker-{rank}")).stack_size(8 << 20);
        builder.spawn(run).map_err(|cause| {
            Error::new(ErrorKind::Data, format_args!("cannot start worker {rank}: {cause}"))
        })?;
    }
    drop(sender);

    let mut result = None;
    let mut failures = Vec::new();
    let mut deadline = None::<Instant>;
    let wait =
        |until: Option<Instant>| until.map_or(Duration::MAX, |it| it - Instant::now().min(it));
    while let Ok((rank, outcome)) = outcomes.recv_timeout(wait(deadline)) {
        match outcome {
            Ok(own) => result = result.or(own),
            Err(error) => {
                failures.push((rank, error));
                deadline.get_or_insert(Instant::now() + GRACE);
            }
        }
    }
    // The cause is the error of a worker that did not merely miss another.
    match failures.iter().min_by_key(|(rank, error)| (error.kind() == ErrorKind::Worker, *rank)) {
        Some((rank, error)) => Err(blame(*rank, error)),
        None => Ok(result),
    }
}
