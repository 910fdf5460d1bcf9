//! Calls a kernel on one thread or on many.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use super::link::Kernels;
use crate::Error;
use crate::device::{KernelCall, Work, pointer};
use crate::locks::lock;
use crate::pool::Team;

/// The least work for one thread: several times the cost of handing it over and moving its data.
const CYCLES_PER_THREAD: usize = 10_000;

/// The least work to claim at once: about fifty times the cost of a claim and a call.
const CYCLES_PER_CHUNK: usize = 4_000;

pub(super) fn threads_worth_using(work: Work) -> usize {
    work.tasks.min(work.cycles / CYCLES_PER_THREAD)
}

/// What a kernel reported.
struct KernelFault {
    first_task: usize,
    status: u32,
    details: [i64; 2],
}

/// Runs all the tasks. If several fail, the earliest is reported, however they were split.
///
/// # Safety
///
/// The arguments, and the scratch of every thread in the team, must be what the kernel needs.
pub(super) unsafe fn run(
    kernels: &Kernels,
    call: &KernelCall,
    team: Option<Team>,
) -> Result<(), Error> {
    let Work { tasks, cycles, scratch_bytes } = call.work;
    let kernel = kernels.entries[call.launch.kernel as usize];
    let run_range = |thread: usize, tasks: Range<usize>| {
        let arguments = call.arguments.as_ptr();
        let imports = kernels.imports.as_ptr();
        let scratch = pointer(call.scratch + thread * scratch_bytes);
        let begin = tasks.start as i64;
        let end = tasks.end as i64;
        let mut details = [0; 2];
        // SAFETY: the caller vouches for the arguments, and a team gives each thread its own index
        // and its own tasks.
        let status = unsafe { kernel(arguments, imports, scratch, begin, end, &mut details) };
        (status != 0).then_some(KernelFault { first_task: tasks.start, status, details })
    };
    let failure = match team {
        None => run_range(0, 0..tasks),
        Some(mut team) => {
            let earliest = Mutex::new(None::<KernelFault>);
            team.run(tasks, cycles / CYCLES_PER_CHUNK, &|thread, range| {
                if let Some(failure) = run_range(thread, range) {
                    let mut earliest = lock(&earliest);
                    if earliest.as_ref().is_none_or(|other| failure.first_task < other.first_task) {
                        *earliest = Some(failure);
                    }
                }
            });
            earliest.into_inner().unwrap_or_else(PoisonError::into_inner)
        }
    };
    match failure {
        None => Ok(()),
        Some(KernelFault { status, details, .. }) => {
            Err(Error::fault(call.launch, status, details))
        }
    }
}
