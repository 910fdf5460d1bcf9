//! Does the same launch of several runs as one.
//!
//! A product by weights is [stacked](pdc_format::Stacking). Of any other launch the threads share
//! out the tasks of all the runs. Either way the first run lends its scratch memory. If it has no
//! room, or anything else is amiss, each run launches alone, and so meets the errors that are its own.

use pdc_format::{ALIGNMENT, Launch, Place, PlanStep, StackPart, StackedLaunch, Stacking};

use super::Run;
use crate::Error;
use crate::cpu::{Host, Move, Order};
use crate::device::{Device, KernelCall, Work};

/// A session with more rows than this keeps the tile kernels busy by itself, and would only pay for
/// the copies.
const MAX_STACKED_ROWS: usize = 32;

/// Does the launch at which all these runs wait.
pub(super) fn together(host: &Host, launch: &Launch, runs: &mut [&mut Run]) {
    let Run { loaded, position: step, .. } = *runs[0];
    let stacking = loaded.manifest.plan.stacking.as_ref();
    let stack = stacking.and_then(|stacking| Some((stacking, stacking.at(step)?)));
    let joins = |run: &Run| match stack {
        Some((_, stacked)) => matches!(run.executor.size(stacked.rows), Ok(1..=MAX_STACKED_ROWS)),
        None => matches!(run.executor.work(launch), Ok(Some(_))),
    };
    let (mut joined, mut alone): (Vec<&mut Run>, Vec<&mut Run>) =
        runs.iter_mut().map(|run| &mut **run).partition(|run| joins(run));

    let is_shared = joined.len() > 1
        && match stack {
            Some((stacking, stacked)) => {
                on_stacked_rows(host, stacking, stacked, &mut joined).is_ok()
            }
            None => with_shared_threads(host, launch, &mut joined).is_ok(),
        };
    if !is_shared {
        alone.append(&mut joined);
    }
    for run in alone {
        let outcome = run.executor.launch(loaded, launch, step, None);
        run.launched(outcome);
    }
}

/// Runs each one's own tasks, in one parallel launch. An error means that none has run.
fn with_shared_threads(host: &Host, launch: &Launch, runs: &mut [&mut Run]) -> Result<(), Error> {
    let Run { loaded, position: step, .. } = *runs[0];
    let mut works = Vec::with_capacity(runs.len());
    for run in runs.iter() {
        works.extend(run.executor.work(launch)?);
    }
    let all = Work::of_all(&works);
    let workers = host.workers(all)?;
    let scratch = runs[0].executor.scratch(all.scratch_bytes.saturating_mul(workers))?;
    // Attention reads far more of a session's own cache than of any weights.
    let states = &runs[0].executor.states;
    let is_state = |place: &Place| matches!(*place, Place::Slot(slot) if states.is_in(slot));
    let order = if launch.buffers.iter().any(is_state) { Order::ByCall } else { Order::BySlice };
    runs.iter_mut().try_for_each(|run| run.executor.gather_arguments(launch))?;
    runs.iter_mut().for_each(|run| run.executor.note_overwrites(loaded, step));

    let calls = Vec::from_iter(runs.iter().zip(works).map(|(run, work)| {
        let work = Work { scratch_bytes: all.scratch_bytes, ..work };
        KernelCall { launch, step, arguments: &run.executor.words, work, workers, scratch }
    }));
    // SAFETY: each call has the buffers and sizes that the trusted plan asks for, and each worker
    // has as much scratch as any of them needs.
    let outcomes = unsafe { host.launch_together(&calls, order) };
    runs.iter_mut().zip(outcomes).for_each(|(run, outcome)| run.launched(outcome));
    Ok(())
}

/// Runs the kernel once, on the rows of all. An error means that no run's memory has changed.
fn on_stacked_rows(
    host: &Host,
    stacking: &Stacking,
    StackedLaunch { rows, launch, parts, .. }: &StackedLaunch,
    runs: &mut [&mut Run],
) -> Result<(), Error> {
    let Run { loaded, position: step, .. } = *runs[0];
    let rows_of = |run: &Run| run.executor.get(*rows) as usize;
    let all_rows: usize = runs.iter().map(|run| rows_of(run)).sum();
    let stack_bytes = |part: &StackPart| match *part {
        StackPart::Weights => 0,
        StackPart::Read(row) | StackPart::Written(row) => {
            (all_rows * row as usize).next_multiple_of(ALIGNMENT)
        }
    };

    let first = &mut *runs[0].executor;
    first.set(stacking.rows, all_rows as i64);
    for size in &stacking.sizes {
        match size {
            &PlanStep::Compute { op, to, left, right } => first.compute(op, to, left, right)?,
            PlanStep::Cut(cutting) => first.cut(cutting),
            _ => unreachable!("the verifier allows no other step here"),
        }
    }
    let Some(work) = first.work(launch)? else { return Ok(()) };
    let workers = first.memory.device.workers(work)?;
    let scratch_bytes = work.scratch_bytes.saturating_mul(workers);
    let scratch =
        first.scratch(parts.iter().map(stack_bytes).fold(scratch_bytes, usize::saturating_add))?;
    first.gather_arguments(launch)?;

    let mut gathers = Vec::new();
    let mut scatters = Vec::new();
    let mut stack = scratch + scratch_bytes;
    for (buffer, (place, part)) in launch.buffers.iter().zip(parts).enumerate() {
        let (StackPart::Read(row) | StackPart::Written(row)) = *part else { continue };
        runs[0].executor.words[buffer] = stack as i64;
        let mut in_stack = stack;
        for run in runs.iter() {
            let own = run.executor.address(*place)?;
            let bytes = rows_of(run) * row as usize;
            match part {
                StackPart::Read(_) => gathers.push(Move { from: own, to: in_stack, bytes }),
                _ => scatters.push(Move { from: in_stack, to: own, bytes }),
            }
            in_stack += bytes;
        }
        stack += stack_bytes(part);
    }

    let first = &mut *runs[0].executor;
    let call = KernelCall { launch, step, arguments: &first.words, work, workers, scratch };
    // SAFETY: the trusted plan says that each run has so many rows there, and the stacks, which lie
    // after the workers' scratch, have room for those of all.
    unsafe {
        host.copy_all(&gathers);
        first.memory.device.launch(&call)?;
        host.copy_all(&scatters);
    }
    runs.iter_mut().for_each(|run| run.executor.note_overwrites(loaded, step));
    Ok(())
}
