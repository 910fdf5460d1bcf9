//! `pdc train`, whose work is in `pdc_train::job`.

mod flags;
#[cfg(feature = "mpi")]
mod over_mpi;
mod prepare;
mod progress;
mod recipe;

use std::sync::Arc;

pub use flags::Arguments;
use pdc_driver::Result;
use pdc_train::{Worker, job};

use crate::flags::usage;
use crate::{console, fault};
use prepare::prepare;
use progress::ConsoleReporter;

impl Arguments {
    /// Trains as one process of an MPI job, alone, or on a thread for each replica.
    pub fn execute(self) -> Result<()> {
        let replicas = self.distributing.replicas.into();
        if job::is_one_of_many() {
            if replicas > 1 {
                return Err(usage(
                    "--replicas does not go with mpirun: start a process for each worker",
                ));
            }
            #[cfg(feature = "mpi")]
            return over_mpi::train(&self);
            #[cfg(not(feature = "mpi"))]
            return Err(usage("this pdc was built without MPI: install it with `--features mpi`"));
        }
        if job::launched_processes() > Some(1) {
            console::remark(
                "note",
                "each task trains alone: to train together, use srun --mpi=pmix",
            );
        }

        let job = Arc::new(prepare(&self, replicas, true)?);
        let resources = self.resources;
        let trained = if replicas == 1 {
            job.work(Worker::alone(), |model| resources.configure(model), &ConsoleReporter)
        } else {
            let shared = job.clone();
            let work = move |worker, threads| {
                let configure = |model| resources.configure_with_default(model, threads);
                fault::catching(|| shared.work(worker, configure, &ConsoleReporter))
            };
            job::replicate(replicas, self.distributing.patience(), job.is_for_gpus(), work)
        };
        job.finish(trained?)
    }
}
