//! Calls a kernel on one thread or on many.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use super::link::Kernels;
use crate::device::{KernelCall, Work, pointer};
use crate::locks::lock;
use crate::pool::{Team, boundary};
use crate::{Error, TaskProfile};

/// The least work to claim at once: about fifty times the cost of a claim and a call.
const CYCLES_PER_CHUNK: usize = 4_000;

/// Calls that run together are each cut into at most so many slices, which is ample for any pool.
const MAX_SLICES: usize = 1 << 16;

pub(super) fn threads_worth_using(work: Work) -> usize {
    work.tasks.min(pdc_format::threads_worth_using(work.cycles))
}

/// What a kernel reported.
struct KernelFault {
    first_task: usize,
    status: u32,
    details: [i64; 2],
}

/// The fault of a call's earliest failing task, however its tasks were split.
#[derive(Default)]
struct EarliestFault(Mutex<Option<KernelFault>>);

impl EarliestFault {
    /// Runs some of a call's tasks, with one thread's scratch.
    ///
    /// # Safety
    ///
    /// The arguments and that scratch must be what the kernel needs, and no other thread may use the
    /// same index or tasks.
    unsafe fn run(&self, kernels: &Kernels, call: &KernelCall, thread: usize, tasks: Range<usize>) {
        let kernel = kernels.entries[call.launch.kernel as usize];
        let arguments = call.arguments.as_ptr();
        let imports = kernels.imports.as_ptr();
        let scratch = pointer(call.scratch + thread * call.work.scratch_bytes);
        let begin = tasks.start as i64;
        let end = tasks.end as i64;
        let mut details = [0; 2];
        // SAFETY: passed on from the caller.
        let status = unsafe { kernel(arguments, imports, scratch, begin, end, &mut details) };
        if status != 0 {
            let mut earliest = lock(&self.0);
            if earliest.as_ref().is_none_or(|other| tasks.start < other.first_task) {
                *earliest = Some(KernelFault { first_task: tasks.start, status, details });
            }
        }
    }

    fn outcome(self, call: &KernelCall) -> Result<(), Error> {
        let fault = self.0.into_inner().unwrap_or_else(PoisonError::into_inner);
        fault.map_or(Ok(()), |fault| Err(Error::fault(call.launch, fault.status, fault.details)))
    }
}

/// Calls `work` on ranges that cover `0..count`, which take so many cycles in all.
pub(super) fn share_out(
    team: Option<Team>,
    count: usize,
    cycles: usize,
    work: impl Fn(usize, Range<usize>) + Sync,
) {
    match team {
        None => work(0, 0..count),
        Some(mut team) => team.run(count, cycles / CYCLES_PER_CHUNK, &work),
    }
}

/// Runs all the tasks. If there is a `record`, it runs them one at a time, and adds each to that.
///
/// # Safety
///
/// The arguments, and the scratch of every thread in the team, must be what the kernel needs.
pub(super) unsafe fn run(
    kernels: &Kernels,
    call: &KernelCall,
    team: Option<Team>,
    record: Option<&mut Vec<TaskProfile>>,
) -> Result<(), Error> {
    let fault = EarliestFault::default();
    let record = record.map(Mutex::new);
    share_out(team, call.work.tasks, call.work.cycles, |thread, tasks| {
        // SAFETY: the caller vouches for the arguments, and a team gives each thread its own index
        // and its own tasks.
        let run = |tasks: Range<usize>| unsafe { fault.run(kernels, call, thread, tasks) };
        match &record {
            None => run(tasks),
            Some(record) => time_each(thread, tasks, &run, record),
        }
    });
    fault.outcome(call)
}

#[cold]
fn time_each(
    thread: usize,
    tasks: Range<usize>,
    run: &dyn Fn(Range<usize>),
    record: &Mutex<&mut Vec<TaskProfile>>,
) {
    for task in tasks {
        let start = Instant::now();
        run(task..task + 1);
        let time = start.elapsed();
        lock(record).push(TaskProfile { task, thread, start, time });
    }
}

/// The order in which threads take the tasks of several calls.
#[derive(Clone, Copy)]
pub(crate) enum Order {
    /// The same slice of each call in turn, so that the weights which it reads come from memory once.
    BySlice,
    /// One call after another, so that a thread keeps to the memory of a few sessions.
    ByCall,
}

/// Runs all the tasks of several calls of one kernel.
///
/// # Safety
///
/// As for [`run`], for each call. None may write what another uses, but for its scratch.
pub(super) unsafe fn run_together(
    kernels: &Kernels,
    calls: &[KernelCall],
    order: Order,
    team: Option<Team>,
) -> Vec<Result<(), Error>> {
    let worth = |call: &KernelCall| call.work.tasks.min(call.work.cycles / CYCLES_PER_CHUNK);
    let slices = calls.iter().map(worth).fold(1, usize::max).min(MAX_SLICES);
    let cycles = calls.iter().map(|call| call.work.cycles).fold(0, usize::saturating_add);
    let faults = Vec::from_iter(calls.iter().map(|_| EarliestFault::default()));
    share_out(team, slices * calls.len(), cycles, |thread, pieces| {
        for piece in pieces {
            let [index, slice] = match order {
                Order::BySlice => [piece % calls.len(), piece / calls.len()],
                Order::ByCall => [piece / slices, piece % slices],
            };
            let start = |slice: usize| boundary(calls[index].work.tasks, slices, slice);
            let tasks = start(slice)..start(slice + 1);
            if !tasks.is_empty() {
                // SAFETY: as in `run`, and each piece is other tasks.
                unsafe { faults[index].run(kernels, &calls[index], thread, tasks) }
            }
        }
    });
    faults.into_iter().zip(calls).map(|(fault, call)| fault.outcome(call)).collect()
}
