//! The meaning of each step of a plan.

use std::time::Instant;

use pdc_format::{ALIGNMENT, Arithmetic, Launch, Place, PlanStep, Register};

use super::{Controls, Executor};
use crate::Error;
use crate::bind::Location;
use crate::device::{Address, KernelCall, Timing, Work};
use crate::loaded::LoadedLevel;
use crate::memory::Area;
use crate::profile::{CallProfile, Profiler};
use crate::spans::span;

impl Executor {
    pub(super) fn walk(
        &mut self,
        loaded: &LoadedLevel,
        controls: &Controls,
        mut profiler: Option<&mut Profiler>,
    ) -> Result<(), Error> {
        let mut position = 0;
        while let Some(launch) =
            self.advance(loaded, controls, profiler.as_deref_mut(), &mut position)?
        {
            span!(TRACE, "kernel", step = position, nodes = ?launch.origins);
            self.launch(loaded, launch, position, profiler.as_deref_mut())
                .map_err(|error| self.blame(loaded, position, error))?;
            self.exchanges.progress();
            position += 1;
        }
        Ok(())
    }

    /// Names the source node of a step in its error.
    pub(super) fn blame(&self, loaded: &LoadedLevel, step: usize, error: Error) -> Error {
        error.in_node(loaded.manifest.plan.origin(step, &self.registers))
    }

    /// Takes the steps from `position` on. It stops at the next launch, if there is one, and leaves
    /// that to the caller.
    pub(super) fn advance<'a>(
        &mut self,
        loaded: &'a LoadedLevel,
        controls: &Controls,
        profiler: Option<&mut Profiler>,
        position: &mut usize,
    ) -> Result<Option<&'a Launch>, Error> {
        self.take_steps(loaded, controls, profiler, position)
            .map_err(|error| self.blame(loaded, *position, error))
    }

    /// The same, but an error names no node. It leaves `position` at the step that fails.
    fn take_steps<'a>(
        &mut self,
        loaded: &'a LoadedLevel,
        controls: &Controls,
        mut profiler: Option<&mut Profiler>,
        position: &mut usize,
    ) -> Result<Option<&'a Launch>, Error> {
        let mut next = *position;
        while let Some(step) = loaded.manifest.plan.steps.get(next) {
            *position = next;
            next += 1;
            match step {
                PlanStep::Compute { op, to, left, right } => {
                    self.compute(*op, *to, *left, *right)?
                }
                PlanStep::Cut(cutting) => self.cut(cutting),
                PlanStep::Require { left, relation, right, message, symbols, origin } => {
                    if !relation.holds(self.get(*left), self.get(*right)) {
                        let value = |(name, at): &(String, _)| (name.clone(), self.get(*at));
                        return Err(Error::Requirement {
                            message: message.clone(),
                            symbols: symbols.iter().map(value).collect(),
                            origin: origin.clone(),
                        });
                    }
                }
                PlanStep::Reserve { bytes, buffers } => {
                    let bytes = self.size(*bytes)?;
                    self.memory.allocate(Area::Arena, bytes)?;
                    if let Some(profiler) = &mut profiler {
                        profiler.reserved(*position, bytes, buffers, &self.registers);
                    }
                }
                PlanStep::Allocate { slot, bytes, keep } => {
                    let area = Area::Slot(*slot);
                    let bytes = self.size(*bytes)?;
                    if let Some(profiler) = &mut profiler {
                        profiler.slot_resized(self.memory.get(area).len, bytes);
                    }
                    // A state that is only appended to still has its old value if the run fails.
                    if !keep || bytes < self.memory.get(area).len {
                        self.states.note_overwrite(*slot);
                    }
                    if *keep {
                        self.memory.extend(area, bytes)?;
                    } else {
                        self.memory.allocate(area, bytes)?;
                    }
                }
                PlanStep::Swap(first, second) => self.swap(*first, *second),
                PlanStep::ReadSizes { from, to } => {
                    self.read(loaded, *from, size_of::<i64>() * to.len())?;
                    for (index, register) in to.iter().enumerate() {
                        self.set(*register, self.words[index]);
                    }
                }
                PlanStep::ReadFlag { from, to } => {
                    self.read(loaded, *from, size_of::<bool>())?;
                    self.set(*to, i64::from(self.words[0] != 0));
                }
                PlanStep::RandomKey { to } => self.set(*to, controls.keys.draw()),
                PlanStep::Launch(launch) => return controls.cancel.check().map(|()| Some(launch)),
                PlanStep::Start(transfer) => {
                    self.start_exchange(loaded, controls, *position, transfer, profiler.is_some())?;
                }
                PlanStep::Finish { start, to } => {
                    self.finish_exchange(*start as usize, *to, profiler.as_deref_mut())?;
                }
                PlanStep::Custom(call) => {
                    controls.cancel.check()?;
                    span!(TRACE, "kernel", step = *position, nodes = ?[&call.origin]);
                    let start = Instant::now();
                    self.call_custom(loaded, &controls.functions, call)?;
                    if let Some(profiler) = &mut profiler {
                        profiler.launched(CallProfile::new(*position, start, start.elapsed()));
                    }
                }
                PlanStep::Jump { to } => {
                    controls.cancel.check()?;
                    next = *to as usize;
                }
                PlanStep::JumpUnless { flag, to } => {
                    controls.cancel.check()?;
                    if self.get(*flag) == 0 {
                        next = *to as usize;
                    }
                }
            }
        }
        Ok(None)
    }

    #[inline]
    pub(super) fn compute(
        &mut self,
        op: Arithmetic,
        to: Register,
        left: Register,
        right: Register,
    ) -> Result<(), Error> {
        let value = op.apply(self.get(left), self.get(right)).ok_or_else(Error::size_overflow)?;
        self.set(to, value);
        Ok(())
    }

    /// How much a launch has to do, if anything.
    pub(super) fn work(&self, launch: &Launch) -> Result<Option<Work>, Error> {
        let tasks = self.size(launch.tasks)?;
        if tasks == 0 {
            return Ok(None);
        }
        let cycles = usize::try_from(self.get(launch.cycles)).unwrap_or(0);
        let scratch_bytes = self.size(launch.scratch)?.next_multiple_of(ALIGNMENT);
        Ok(Some(Work { tasks, cycles, scratch_bytes }))
    }

    /// Finds room for one launch to use. That may move the other buffers, so it comes first.
    pub(super) fn scratch(&mut self, bytes: usize) -> Result<Address, Error> {
        let start = self.memory.allocate(Area::Scratch, bytes)?;
        self.memory.clear(Area::Scratch);
        Ok(start)
    }

    /// Sets `words` to the arguments of a launch.
    pub(super) fn gather_arguments(&mut self, launch: &Launch) -> Result<(), Error> {
        self.words.clear();
        for place in &launch.buffers {
            self.words.push(self.address(*place)? as i64);
        }
        self.words.extend(launch.dims.iter().map(|dim| self.registers[dim.0 as usize]));
        Ok(())
    }

    /// Notes that the launch at a step is about to run.
    pub(super) fn note_overwrites(&mut self, loaded: &LoadedLevel, step: usize) {
        if loaded.initial_states.is_empty() {
            return;
        }
        for slot in loaded.manifest.plan.overwritten_by(step) {
            self.states.note_overwrite(slot);
        }
    }

    pub(super) fn launch(
        &mut self,
        loaded: &LoadedLevel,
        launch: &Launch,
        step: usize,
        profiler: Option<&mut Profiler>,
    ) -> Result<(), Error> {
        let Some(work) = self.work(launch)? else { return Ok(()) };
        let workers = self.memory.device.workers(work)?;
        let scratch = self.scratch(work.scratch_bytes.saturating_mul(workers))?;
        self.gather_arguments(launch)?;
        self.note_overwrites(loaded, step);
        let call = KernelCall { launch, step, arguments: &self.words, work, workers, scratch };
        let Some(profiler) = profiler else {
            // SAFETY: these are the buffers, sizes and scratch that the trusted plan asks for.
            return unsafe { self.memory.device.launch(&call) };
        };
        let tasks = profiler.tasks(work.tasks).filter(|_| self.is_host);
        let first_task = tasks.as_ref().map(|earlier| earlier.len());
        let start = Instant::now();
        // SAFETY: as above.
        let Timing { time, threads } = unsafe { self.memory.device.time(&call, tasks) }?;
        let count = |register: Register| self.get(register).max(0) as u64;
        profiler.launched(CallProfile {
            flops: count(launch.flops),
            tasks: work.tasks,
            threads,
            bytes_per_thread: loaded.manifest.plan.read_by_each_thread(step).map(count),
            first_task,
            ..CallProfile::new(step, start, time)
        });
        Ok(())
    }

    /// Where a place is, if it holds so many bytes.
    pub(super) fn locate(
        &self,
        loaded: &LoadedLevel,
        place: Place,
        bytes: usize,
    ) -> Result<Location, Error> {
        let on_device = |area, offset| {
            let block = self.memory.get(area);
            (Location::Device(block.start.wrapping_add(offset)), block.len.saturating_sub(offset))
        };
        let (location, len) = match place {
            Place::Input(input) => self.bindings.get(input as usize),
            Place::Weights(offset) => {
                (Location::Weights(offset as usize), loaded.weights().len() - offset as usize)
            }
            Place::Arena(offset) => on_device(Area::Arena, self.size(offset)?),
            Place::Slot(slot) => on_device(Area::Slot(slot), 0),
        };
        if bytes > len {
            return Err(Error::InconsistentPlan(format!("it reads past the end of {place:?}")));
        }
        Ok(location)
    }

    /// Sets `words` to the first `bytes` bytes at a place, then zeros. It waits for the device only
    /// if the host has no copy.
    pub(super) fn read(
        &mut self,
        loaded: &LoadedLevel,
        place: Place,
        bytes: usize,
    ) -> Result<(), Error> {
        let location = self.locate(loaded, place, bytes)?;
        self.words.clear();
        self.words.resize(bytes.div_ceil(size_of::<i64>()), 0);
        let to: &mut [u8] = &mut bytemuck::cast_slice_mut(&mut self.words)[..bytes];
        // SAFETY: the location has the bytes, and a caller's tensor outlives the run.
        match unsafe { location.on_host(loaded, bytes) } {
            Ok(contents) => to.copy_from_slice(contents),
            Err(from) => {
                // SAFETY: a trusted plan has written the bytes, and `words` outlives the wait.
                unsafe { self.memory.device.download(from, to.as_mut_ptr(), bytes) }?;
                self.wait()?;
            }
        }
        Ok(())
    }
}
