//! A GPU as a device: it gathers launches, and hands them to a stream when something must follow.

use std::collections::HashSet;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys::{CUdeviceptr, CUevent};
use pdc_format::abi::{COOPERATING_BLOCKS, MOST_GPU_SCRATCH_BYTES, MOST_GPU_TASKS};
use pdc_format::{PlanStep, Register};

use super::CudaError;
use super::context::{Allocation, Owned};
use super::driver::{self, call};
use super::graphs::Graphs;
use super::launches::Launches;
use super::module::Module;
use super::nccl::Nccl;
use super::stream::Stream;
use super::transfers::Transfers;
use crate::Error;
use crate::device::{Address, Device, KernelCall, Link, Timing, Work};
use crate::pool::Pool;
use crate::workers::Communicator;

/// The most launches to gather, so that the GPU starts on a long plan while the host walks on.
const MOST_GATHERED: usize = 1024;

/// Blocks that take several tasks each, to share scratch, are no more than keep a GPU busy.
const BLOCKS_PER_MULTIPROCESSOR: usize = 8;

/// What a kernel that does nothing adds to a graph, roughly.
const EMPTY_LAUNCH: Duration = Duration::from_micros(1);

/// How many such kernels are timed, to find what timing itself costs.
const TIMING_SAMPLES: usize = 15;

/// What the first check to fail leaves: its step and its fault's number, then two details.
type Status = [i64; 3];

/// The status, a spare word, and the counters of cooperating blocks.
const STATUS_BYTES: usize = 4 * size_of::<i64>() + COOPERATING_BLOCKS * size_of::<u32>();

pub(crate) struct Queue {
    /// Dropped first, which waits for the work that uses the other fields.
    stream: Stream,
    gathered: Launches,
    /// The copies that follow the gathered launches.
    transfers: Option<Transfers>,
    graphs: Graphs,
    status: Allocation,
    /// The two ends of a launch that is timed.
    events: [Owned<CUevent>; 2],
    /// What timing adds to a launch, once that has been measured.
    timing_overhead: Option<Duration>,
    /// Whether a kernel that has checks has been launched since the status was last read.
    may_have_failed: bool,
    /// The registers that hold random keys.
    keys: HashSet<Register>,
    module: Arc<Module>,
}

impl Queue {
    pub(super) fn new(module: Arc<Module>, pool: &Arc<Pool>) -> Result<Queue, Error> {
        let steps = || module.loaded.manifest.plan.steps.iter();
        let keys = steps().filter_map(|step| match step {
            PlanStep::RandomKey { to } => Some(*to),
            _ => None,
        });
        // SAFETY: these make and destroy an event.
        let event = || unsafe {
            Owned::new(&module.context, |to| call!(cuEventCreate(to, 0)), driver::cuEventDestroy_v2)
        };
        let mut queue = Queue {
            stream: Stream::new(&module.context)?.with_pool(pool),
            gathered: Launches::default(),
            transfers: Transfers::new(&module),
            graphs: Graphs::new(steps().filter(|step| matches!(step, PlanStep::Launch(_))).count()),
            status: Allocation::allocate(&module.context, STATUS_BYTES)?,
            events: [event()?, event()?],
            timing_overhead: None,
            may_have_failed: false,
            keys: keys.collect(),
            module,
        };
        queue.clear_status()?;
        Ok(queue)
    }

    fn gather_transfers(&mut self) {
        if let Some(transfers) = &mut self.transfers {
            transfers.finish(&mut self.gathered);
        }
    }

    /// The stream, once it has been given every launch and copy so far.
    fn flush(&mut self) -> Result<&mut Stream, CudaError> {
        self.gather_transfers();
        if self.gathered.len() > 0 {
            let outcome = self.stream.enter().and_then(|(stream, _current)| {
                // SAFETY: `launch` was promised the right parameters, and `free` flushes first.
                unsafe { self.graphs.submit(&self.gathered, &self.module, stream) }
            });
            self.gathered.clear();
            outcome.inspect_err(|_| self.stream.abandon_downloads())?;
        }
        Ok(&mut self.stream)
    }

    /// Waits for whatever has reached the GPU, even if not all of the work did.
    fn drain(&mut self) -> Result<(), CudaError> {
        let flushed = self.flush().map(drop);
        flushed.and(self.stream.wait())
    }

    /// Clears the counters too, though a kernel that has started always leaves them clear.
    fn clear_status(&mut self) -> Result<(), Error> {
        // SAFETY: the status has this size, and outlives the stream.
        unsafe { self.zero(self.status.start(), STATUS_BYTES) }
    }

    fn explain(&self, [word, first, second]: Status) -> Error {
        match self.module.loaded.manifest.plan.steps.get((word >> 32) as usize) {
            Some(PlanStep::Launch(launch)) => Error::fault(launch, word as u32, [first, second]),
            _ => Error::InconsistentPlan(format!("a kernel gave the unknown status {word:#x}")),
        }
    }

    /// Gives the stream an event that marks when the work so far has ended.
    fn mark(&mut self, event: CUevent) -> Result<(), CudaError> {
        let (stream, _current) = self.flush()?.enter()?;
        // SAFETY: both are live, and an event that is destroyed early is freed once it is done.
        unsafe { call!(cuEventRecord(event, stream)) }
    }

    /// Runs what `gather` gathers to its end, and says how long that took on the GPU.
    fn stopwatch(
        &mut self,
        gather: impl FnOnce(&mut Queue) -> Result<(), Error>,
    ) -> Result<Duration, Error> {
        let [start, end] = self.events.each_ref().map(|event| event.handle);
        self.mark(start)?;
        gather(self)?;
        self.mark(end)?;
        self.drain()?;
        let _current = self.module.context.enter()?;
        // SAFETY: both events are live.
        let milliseconds = unsafe { driver::milliseconds_between(start, end) }?;
        Ok(Duration::from_nanos((f64::from(milliseconds) * 1e6) as u64))
    }

    /// A launch alone between two events takes several microseconds more than it does in a run,
    /// which is as long as many kernels are. A transfer of nothing shows how many.
    fn timing_overhead(&mut self) -> Result<Duration, Error> {
        if self.timing_overhead.is_none() && self.transfers.is_some() {
            let mut time_nothing = || {
                self.stopwatch(|queue| {
                    queue.transfers.iter_mut().for_each(|it| it.launch(&mut queue.gathered));
                    Ok(())
                })
            };
            let times = (0..TIMING_SAMPLES).map(|_| time_nothing());
            let mut times = times.collect::<Result<Vec<_>, _>>()?;
            times.sort_unstable();
            self.timing_overhead = Some(times[TIMING_SAMPLES / 2].saturating_sub(EMPTY_LAUNCH));
        }
        Ok(self.timing_overhead.unwrap_or_default())
    }
}

impl Device for Queue {
    fn is_host(&self) -> bool {
        false
    }

    fn weights(&self) -> Address {
        self.module.weights.start()
    }

    fn allocate(&mut self, bytes: usize) -> Result<Address, Error> {
        self.module.context.allocate(bytes)
    }

    unsafe fn free(&mut self, start: Address, _: usize) -> Result<(), Error> {
        let drained = self.drain();
        // Most of them use the buffer, and would only take up room.
        self.graphs.clear();
        let _entered = self.module.context.enter_quietly()?;
        // SAFETY: the caller owns the allocation, and no work is left that could use it.
        Ok(drained.and(unsafe { call!(cuMemFree_v2(start as CUdeviceptr)) })?)
    }

    unsafe fn upload(&mut self, from: &[u8], to: Address) -> Result<(), Error> {
        if let Some(transfers) = self.transfers.as_mut().filter(|it| it.takes(&[to], from.len()))
            && let Some(staged) = self.stream.stage_upload(from)
        {
            transfers.push(staged, to, from.len(), &mut self.gathered);
            return Ok(());
        }
        // SAFETY: the caller vouches for the range, and `free` waits.
        unsafe { self.flush()?.upload(from, to) }
    }

    unsafe fn download(&mut self, from: Address, to: *mut u8, bytes: usize) -> Result<(), Error> {
        if let Some(transfers) = self.transfers.as_mut().filter(|it| it.takes(&[from], bytes))
            // SAFETY: the caller keeps `to`, and every wait of the stream follows a flush.
            && let Some(staged) = unsafe { self.stream.stage_download(to, bytes) }
        {
            transfers.push(from, staged, bytes, &mut self.gathered);
            return Ok(());
        }
        // SAFETY: the caller vouches for the ranges, and `free` waits.
        unsafe { self.flush()?.download(from, to, bytes) }
    }

    unsafe fn copy(&mut self, from: Address, to: Address, bytes: usize) -> Result<(), Error> {
        if let Some(transfers) = self.transfers.as_mut().filter(|it| it.takes(&[from, to], bytes)) {
            transfers.push(from, to, bytes, &mut self.gathered);
            return Ok(());
        }
        // SAFETY: the caller vouches for the ranges, and `free` waits.
        unsafe { self.flush()?.copy(from, to, bytes) }
    }

    unsafe fn zero(&mut self, to: Address, bytes: usize) -> Result<(), Error> {
        // SAFETY: the caller vouches for the range, and `free` waits.
        unsafe { self.flush()?.zero(to, bytes) }
    }

    fn workers(&self, Work { tasks, scratch_bytes, .. }: Work) -> Result<usize, Error> {
        if tasks > MOST_GPU_TASKS {
            return Err(Error::TooManyBlocks { blocks: tasks, origin: String::new() });
        }
        let resident = BLOCKS_PER_MULTIPROCESSOR * self.module.context.hardware.multiprocessors;
        Ok(match MOST_GPU_SCRATCH_BYTES.checked_div(scratch_bytes) {
            Some(fitting) if tasks > fitting.min(COOPERATING_BLOCKS) => {
                tasks.min(resident).min(fitting).max(1)
            }
            _ => tasks,
        })
    }

    unsafe fn launch(&mut self, call: &KernelCall) -> Result<(), Error> {
        let KernelCall { launch, step, arguments, work, workers, scratch } = *call;
        // A launch that takes a key never recurs, so it goes alone, and its neighbours still do.
        let is_unique = launch.dims.iter().any(|dim| self.keys.contains(dim));
        if is_unique {
            self.flush()?;
        }
        // A kernel that needs no scratch should not differ by where the scratch is.
        let scratch = if work.scratch_bytes == 0 { 0 } else { scratch };
        let fixed = [work.tasks, scratch, work.scratch_bytes, self.status.start(), step];
        self.gather_transfers();
        self.gathered.push(launch.kernel, workers, [arguments, &fixed.map(|word| word as i64)]);
        self.may_have_failed |= !launch.faults.is_empty();
        if is_unique || self.gathered.len() >= MOST_GATHERED {
            self.flush()?;
        }
        Ok(())
    }

    unsafe fn time(
        &mut self,
        call: &KernelCall,
        _: Option<&mut Vec<crate::TaskProfile>>,
    ) -> Result<Timing, Error> {
        let overhead = self.timing_overhead()?;
        // SAFETY: passed on from the caller.
        let time = self.stopwatch(|queue| unsafe { queue.launch(call) })?;
        Ok(Timing { time: time.saturating_sub(overhead).max(EMPTY_LAUNCH), threads: call.workers })
    }

    fn wait(&mut self) -> Result<(), Error> {
        let mut status = Status::default();
        let bytes = if mem::take(&mut self.may_have_failed) { size_of::<Status>() } else { 0 };
        // SAFETY: both have the room, and `drain` ends the download.
        let asked =
            unsafe { self.download(self.status.start(), status.as_mut_ptr().cast(), bytes) };
        let drained = self.drain();
        if let Err(error) = asked.and(drained.map_err(Error::from)) {
            // The status may not have been read, and must not be left for the next run to find.
            let _ = self.clear_status();
            return Err(error);
        }
        if status[0] == 0 {
            return Ok(());
        }
        self.clear_status()?;
        Err(self.explain(status))
    }

    fn link(&mut self, peers: &Arc<dyn Communicator>) -> Result<Box<dyn Link>, Error> {
        Ok(Box::new(Nccl::new(&self.module.context, peers)?))
    }

    fn start_run(&mut self) {
        self.graphs.age();
    }
}
