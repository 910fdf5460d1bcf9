//! Calls a kernel on one thread or on many.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use pdc_format::abi::{KernelFn, TileFn};
use pdc_format::{Fault, Launch};

use crate::Error;
use crate::memory::{Area, Memory};
use crate::pool::Team;

/// The least work for one thread: several times the cost of handing it over and moving its data.
const CYCLES_PER_THREAD: usize = 10_000;

/// The least work to claim at once: about fifty times the cost of a claim and a call.
const CYCLES_PER_CHUNK: usize = 4_000;

pub(crate) fn threads_worth_using(tasks: usize, cycles: usize) -> usize {
    tasks.min(cycles / CYCLES_PER_THREAD)
}

/// A kernel with everything it takes but a range of tasks.
pub(crate) struct Call<'a> {
    pub kernel: KernelFn,
    pub arguments: &'a [i64],
    pub imports: &'a [TileFn],
    /// Where each thread finds its scratch.
    pub memory: &'a Memory,
}

/// What a kernel reported.
pub(crate) struct Failure {
    first_task: usize,
    status: u32,
    details: [i64; 2],
}

impl Call<'_> {
    /// Runs all the tasks. If several fail, the earliest is reported, however they were split.
    ///
    /// # Safety
    ///
    /// The arguments, and the scratch of every thread in the team, must be what the kernel needs.
    pub unsafe fn run(
        &self,
        team: Option<Team>,
        tasks: usize,
        cycles: usize,
    ) -> Result<(), Failure> {
        let Some(mut team) = team else {
            // SAFETY: the caller vouches for the arguments and the scratch.
            return unsafe { self.run_range(0, 0..tasks) };
        };
        let earliest = Mutex::new(None::<Failure>);
        team.run(tasks, cycles / CYCLES_PER_CHUNK, &|thread, range| {
            // SAFETY: as above; and a team gives each thread its own index and its own tasks.
            if let Err(failure) = unsafe { self.run_range(thread, range) } {
                let mut earliest = earliest.lock().unwrap_or_else(PoisonError::into_inner);
                if earliest.as_ref().is_none_or(|other| failure.first_task < other.first_task) {
                    *earliest = Some(failure);
                }
            }
        });
        earliest.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), Err)
    }

    unsafe fn run_range(&self, thread: usize, tasks: Range<usize>) -> Result<(), Failure> {
        let (arguments, imports) = (self.arguments.as_ptr(), self.imports.as_ptr());
        let scratch = self.memory.get(Area::Scratch(thread)).start();
        let (begin, end) = (tasks.start as i64, tasks.end as i64);
        let mut details = [0; 2];
        // SAFETY: the caller vouches for the arguments, and has this thread's scratch to itself.
        match unsafe { (self.kernel)(arguments, imports, scratch, begin, end, &mut details) } {
            0 => Ok(()),
            status => Err(Failure { first_task: tasks.start, status, details }),
        }
    }
}

impl Failure {
    pub fn explain(self, launch: &Launch) -> Error {
        let Failure { status, details, .. } = self;
        match launch.faults.get(status as usize - 1) {
            Some(Fault { kind, origin }) => {
                Error::Fault { kind: *kind, details, origin: origin.clone() }
            }
            None => Error::InconsistentPlan(format!("a kernel gave the unknown status {status}")),
        }
    }
}
