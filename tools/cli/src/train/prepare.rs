//! From the flags of `pdc train` to its job.

use pdc_driver::{Result, Source};
use pdc_train::job::Job;

use super::flags::Arguments;
use super::progress::{ConsoleReporter, list_parameters};
use crate::destinations::check_room;

/// Makes this process's job, of so many `workers` in all. `has_leader` tells if worker 0 is here.
pub fn prepare(arguments: &Arguments, workers: usize, has_leader: bool) -> Result<Job> {
    if has_leader {
        arguments.check_destinations()?;
    } else {
        // The other workers write shards.
        #[cfg(unix)]
        crate::interrupts::watch()?;
    }
    let options = arguments.compiling.options()?;
    let source = if arguments.distributing.has_shards() {
        // SAFETY: `--shard` is the user's promise that the model's files do not change.
        unsafe { Source::load_mapped(&arguments.model, &options) }?
    } else {
        Source::load(&arguments.model, &options)?
    };
    let recipe_for = |epochs, batches| arguments.recipe(workers, epochs, batches);
    let mut job = Job::new(arguments.settings(options), source.program(), recipe_for)?;
    if has_leader {
        job.lead(&ConsoleReporter)?;
        check_room(&arguments.output, source.program())?;
        list_parameters(job.step())?;
        if let Some(path) = &arguments.save_step {
            job.save_step(path)?;
        }
    }
    Ok(job)
}
