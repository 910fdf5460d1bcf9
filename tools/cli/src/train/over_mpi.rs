//! `pdc train` as one process of an MPI job, which any worker's failure ends.

use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{process, thread};

use pdc_driver::Result;
use pdc_runtime::cuda;
use pdc_train::job::{blame, launched_processes};
use pdc_train::{Mpi, Worker};

use super::flags::Arguments;
use super::prepare::prepare;
use super::progress::ConsoleReporter;
use crate::flags::usage;
use crate::status::Status;
use crate::{console, fault};

/// How long the others leave worker 0 to report an error, so that one that all have shows once.
const LEADER_HEAD_START: Duration = Duration::from_millis(500);

pub fn train(arguments: &Arguments) -> Result<()> {
    let patience = arguments.distributing.patience();
    let mpi = Arc::new(within(patience, "joined", || Mpi::join(patience))?);
    let mut worker = Worker::new(mpi.clone());
    let rank = worker.rank();
    let outcome = fault::catching(|| {
        // An MPI that does not speak the launcher's protocol takes each process for a whole job.
        if worker.workers() == 1 && launched_processes() > Some(1) {
            let cause = "the launcher started several processes, but MPI sees only this one: use \
                         the mpirun that pdc was built for, or srun --mpi=pmix";
            return Err(usage(cause));
        }
        let job = prepare(arguments, worker.workers(), worker.is_leader())?;
        if job.is_for_gpus() {
            // A launcher may show each process all of its host's GPUs, or only one.
            worker = worker.on_gpu(mpi.local_rank() % cuda::count()?);
        }
        let configure = |model| arguments.resources.configure_with_default(model, mpi.threads());
        let trained = job.work(worker, configure, &ConsoleReporter)?;
        // Writing a large model may take longer than the others would wait.
        within(2 * patience + Duration::from_secs(2), "left", || mpi.leave())?;
        Ok((job, trained))
    });
    match outcome {
        Ok((job, trained)) => job.finish(trained),
        Err(error) => {
            if rank > 0 {
                thread::sleep(LEADER_HEAD_START);
            }
            console::remark("error", blame(rank, &error));
            mpi.abort(Status::from(error.kind()) as u8)
        }
    }
}

/// MPI waits for ever for all workers to join, and to leave. So this ends the process in time.
fn within<T>(limit: Duration, done: &str, call: impl FnOnce() -> T) -> T {
    let (_finished, finish) = mpsc::channel::<()>();
    let cause = format!("not all workers have {done} the MPI job after {limit:?}");
    thread::spawn(move || {
        if finish.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout) {
            console::remark("error", cause);
            process::exit(Status::BadInput as i32);
        }
    });
    call()
}
