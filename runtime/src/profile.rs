//! Where a run's time and memory go.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use pdc_format::{ArenaBuffer, Manifest, PlanStep, Transfer};

use crate::Outputs;

/// Bounds the memory that the timeline of a long loop takes.
const MAX_TIMELINE: usize = 1 << 16;

/// Likewise for the tasks of a traced run.
const MAX_TASKS: usize = 1 << 18;

/// The measurements of one run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// One entry for each launch in the plan that had work to do, in the plan's order.
    pub launches: Vec<LaunchProfile>,
    /// The first 65,536 calls of kernels, in order.
    pub timeline: Vec<CallProfile>,
    /// The tasks of the first calls on a CPU, up to 262,144, if the run was
    /// [traced](crate::Session::trace).
    pub tasks: Vec<TaskProfile>,
    /// The first 65,536 exchanges with other workers, in the order of their ends.
    pub exchanges: Vec<ExchangeProfile>,
    /// The memory that the run needed.
    pub memory: MemoryProfile,
    /// The plan's registers when the run ended, which hold every size that it found. Only the
    /// compiler knows their meaning.
    #[doc(hidden)]
    pub registers: Vec<i64>,
    /// What the run gave.
    pub outputs: Outputs,
}

/// The totals of one launch in a plan, which a loop may reach many times.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LaunchProfile {
    /// Its position among the steps of the plan.
    pub step: usize,
    /// The name of the kernel, or of the custom operator.
    pub kernel: String,
    /// The source nodes that it computes, the main one first.
    pub origins: Vec<String>,
    /// How many times it ran.
    pub calls: u64,
    /// The wall-clock time of all the calls.
    pub time: Duration,
    /// The arithmetic operations in all the calls.
    pub flops: u64,
    /// The most tasks that a call was cut into.
    pub tasks: usize,
    /// The most threads that a call was offered to. On a GPU they are its blocks.
    pub threads: usize,
}

/// One call of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallProfile {
    /// An index into [`Profile::launches`].
    pub launch: usize,
    /// When it began.
    pub start: Instant,
    /// How long it took.
    pub time: Duration,
    /// Its arithmetic operations.
    pub flops: u64,
    /// How many tasks it was cut into.
    pub tasks: usize,
    /// How many threads it was offered to.
    pub threads: usize,
    /// For a product, a convolution or an attention on a CPU: the most bytes of its operands that the
    /// tasks meant for one thread read.
    pub bytes_per_thread: Option<u64>,
    /// Where its tasks start in [`Profile::tasks`], if they are there.
    pub first_task: Option<usize>,
}

/// One task of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskProfile {
    /// Its number in the call.
    pub task: usize,
    /// The thread that ran it. The caller's is 0.
    pub thread: usize,
    /// When it began.
    pub start: Instant,
    /// How long it took.
    pub time: Duration,
}

impl CallProfile {
    /// A call by the launch at a step, which was one task for one thread.
    pub(crate) fn new(step: usize, start: Instant, time: Duration) -> CallProfile {
        CallProfile {
            launch: step,
            start,
            time,
            flops: 0,
            tasks: 1,
            threads: 1,
            bytes_per_thread: None,
            first_task: None,
        }
    }
}

/// One exchange with other workers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExchangeProfile {
    /// Its kind, such as `all-reduce`.
    pub name: &'static str,
    /// The source node.
    pub origin: String,
    /// What this worker sent to others. For an all-reduce or a broadcast, it is the mean over all
    /// workers of the least that they can.
    pub bytes_sent: usize,
    /// When it began.
    pub start: Instant,
    /// When the run stopped to wait for it.
    pub awaited: Instant,
    /// When its result was in place.
    pub end: Instant,
}

impl ExchangeProfile {
    /// One that begins now.
    pub(crate) fn new(transfer: &Transfer, bytes_sent: usize) -> ExchangeProfile {
        let name = transfer.pattern.name();
        let origin = transfer.origin.clone();
        let now = Instant::now();
        ExchangeProfile { name, origin, bytes_sent, start: now, awaited: now, end: now }
    }
}

/// The memory of one run, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryProfile {
    /// The largest size of the arena, which holds the intermediate tensors.
    pub arena_bytes: u64,
    /// The most of the arena's tensors that is live at once: the least that any arena could be.
    pub peak_live_bytes: u64,
    /// What the arena's tensors would take with no reuse.
    pub unshared_bytes: u64,
    /// The most that is held outside the arena at once: outputs, states and loop-carried values.
    pub slot_bytes: u64,
}

/// Collects a [`Profile`]. Its launches and segments are indexed by position in the plan.
#[derive(Default)]
pub(crate) struct Profiler {
    launches: Vec<LaunchProfile>,
    /// Until the run ends, each call names its launch by its step.
    timeline: Vec<CallProfile>,
    tasks: Vec<TaskProfile>,
    is_tracing: bool,
    exchanges: Vec<ExchangeProfile>,
    /// The unshared size of each segment, at its largest.
    segments: Vec<u64>,
    memory: MemoryProfile,
    in_slots: u64,
    pub registers: Vec<i64>,
}

impl Profiler {
    pub fn new(is_tracing: bool) -> Profiler {
        Profiler { is_tracing, ..Profiler::default() }
    }

    /// The list to add so many tasks of the next call to, if they are wanted.
    pub fn tasks(&mut self, count: usize) -> Option<&mut Vec<TaskProfile>> {
        let has_room = count <= MAX_TASKS - self.tasks.len() && self.timeline.len() < MAX_TIMELINE;
        (self.is_tracing && has_room).then_some(&mut self.tasks)
    }

    pub fn launched(&mut self, call: CallProfile) {
        if self.timeline.len() < MAX_TIMELINE {
            self.timeline.push(call);
        }
        let launch = entry(&mut self.launches, call.launch);
        launch.calls += 1;
        launch.time += call.time;
        launch.flops = launch.flops.saturating_add(call.flops);
        launch.tasks = launch.tasks.max(call.tasks);
        launch.threads = launch.threads.max(call.threads);
    }

    pub fn exchanged(&mut self, exchange: ExchangeProfile) {
        if self.exchanges.len() < MAX_TIMELINE {
            self.exchanges.push(exchange);
        }
    }

    pub fn slot_resized(&mut self, from: usize, to: usize) {
        self.in_slots = (self.in_slots - from as u64).saturating_add(to as u64);
        self.memory.slot_bytes = self.memory.slot_bytes.max(self.in_slots);
    }

    pub fn reserved(
        &mut self,
        step: usize,
        bytes: usize,
        buffers: &[ArenaBuffer],
        registers: &[i64],
    ) {
        let mut unshared = 0_u64;
        // The change in live bytes at each tick of the segment's clock.
        let mut changes = BTreeMap::<u64, i128>::new();
        for buffer in buffers {
            let bytes = registers[buffer.bytes.0 as usize].max(0) as u64;
            unshared = unshared.saturating_add(bytes.saturating_mul(buffer.tensors.into()));
            *changes.entry(buffer.born.into()).or_default() += i128::from(bytes);
            *changes.entry(u64::from(buffer.dies) + 1).or_default() -= i128::from(bytes);
        }
        let mut live = 0;
        let mut peak = i128::from(self.memory.peak_live_bytes);
        for change in changes.into_values() {
            live += change;
            peak = peak.max(live);
        }

        self.memory.peak_live_bytes = peak.try_into().unwrap_or(u64::MAX);
        self.memory.arena_bytes = self.memory.arena_bytes.max(bytes as u64);
        let largest = entry(&mut self.segments, step);
        *largest = unshared.max(*largest);
    }

    pub fn finish(mut self, manifest: &Manifest, outputs: Outputs) -> Profile {
        for (step, record) in self.launches.iter_mut().enumerate() {
            record.step = step;
            (record.kernel, record.origins) = match &manifest.plan.steps[step] {
                PlanStep::Launch(launch) => {
                    (manifest.kernels[launch.kernel as usize].name.clone(), launch.origins.clone())
                }
                PlanStep::Custom(call) => (call.operator.name.clone(), vec![call.origin.clone()]),
                _ => continue,
            };
        }
        self.memory.unshared_bytes = self.segments.into_iter().fold(0, u64::saturating_add);
        self.launches.retain(|launch| launch.calls > 0);
        for call in &mut self.timeline {
            call.launch = self.launches.partition_point(|launch| launch.step < call.launch);
        }
        let Profiler { launches, timeline, tasks, exchanges, memory, registers, .. } = self;
        Profile { launches, timeline, tasks, exchanges, memory, registers, outputs }
    }
}

fn entry<T: Default>(by_step: &mut Vec<T>, step: usize) -> &mut T {
    if by_step.len() <= step {
        by_step.resize_with(step + 1, T::default);
    }
    &mut by_step[step]
}
