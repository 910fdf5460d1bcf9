//! Walks a plan.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use pdc_format::{Axis, Launch, Output, Place, Register, Slot, Step, random_key};

use crate::bind::Bindings;
use crate::launch::{Call, threads_worth_using};
use crate::memory::{Area, Memory};
use crate::pool::Pool;
use crate::profile::Profiler;
use crate::program::Program;
use crate::tensor::dense_bytes;
use crate::{CancelHandle, Error, Outputs, Tensor, TensorView};

/// A sequence of random keys. Its clones draw from the same one.
#[derive(Clone, Default)]
pub(crate) struct Keys {
    seed: u64,
    drawn: Arc<AtomicU64>,
}

impl Keys {
    pub fn new(seed: u64) -> Keys {
        Keys { seed, drawn: Arc::default() }
    }

    fn draw(&self) -> i64 {
        random_key(self.seed, self.drawn.fetch_add(1, Ordering::Relaxed))
    }
}

/// Everything that a run changes.
pub(crate) struct Machine {
    registers: Vec<i64>,
    /// The step in progress.
    position: usize,
    bindings: Bindings,
    /// The arguments of the current launch.
    arguments: Vec<i64>,
    pub memory: Memory,
    pub keys: Keys,
    pub cancel: CancelHandle,
    /// Whether the states' slots hold their values. If not, the next run starts from the initial
    /// ones. A plan may lend those slots out, so this is false from then until the run succeeds.
    pub states_in_place: bool,
}

impl Machine {
    pub fn new(program: &Program, memory: Memory, keys: Keys) -> Machine {
        Machine {
            registers: program.manifest.plan.registers.clone(),
            position: 0,
            bindings: Bindings::new(&program.manifest),
            arguments: Vec::new(),
            memory,
            keys,
            cancel: CancelHandle::new(),
            states_in_place: false,
        }
    }

    /// Runs `program`, which must be the one that the machine was made for.
    pub fn run(
        &mut self,
        program: &Program,
        pool: &Pool,
        inputs: &mut dyn Iterator<Item = (&str, TensorView)>,
        mut profiler: Option<&mut Profiler>,
    ) -> Result<Outputs, Error> {
        let manifest = &program.manifest;
        self.memory.start_run(if self.states_in_place { &program.holds_state } else { &[] })?;
        self.registers.copy_from_slice(&manifest.plan.registers);
        self.bindings.bind(program, inputs, &mut self.registers)?;
        self.place_states(program)?;
        if let Some(profiler) = &mut profiler {
            for state in &manifest.states {
                profiler.slot_resized(0, self.memory.get(Area::Slot(state.slot)).len());
            }
        }

        self.walk(program, pool, profiler)
            .map_err(|error| error.in_node(manifest.plan.origin(self.position, &self.registers)))?;

        for (state, initial) in manifest.states.iter().zip(&program.initial_states) {
            self.trim_result(state.slot, program.view(initial)?.as_bytes().len(), &state.name)?;
        }
        self.states_in_place = true;
        let mut tensors = Vec::with_capacity(manifest.outputs.len());
        for output in &manifest.outputs {
            tensors.push(self.take_output(output)?);
        }
        Ok(Outputs { directory: program.outputs.clone(), tensors })
    }

    /// Gives the states' slots their initial values, unless they hold values already.
    pub fn place_states(&mut self, program: &Program) -> Result<(), Error> {
        if !self.states_in_place {
            for (state, initial) in program.manifest.states.iter().zip(&program.initial_states) {
                self.memory.fill(Area::Slot(state.slot), program.view(initial)?.as_bytes())?;
            }
            self.states_in_place = true;
        }
        Ok(())
    }

    fn walk(
        &mut self,
        program: &Program,
        pool: &Pool,
        mut profiler: Option<&mut Profiler>,
    ) -> Result<(), Error> {
        let mut next = 0;
        while let Some(step) = program.manifest.plan.steps.get(next) {
            let position = next;
            self.position = position;
            next += 1;
            match step {
                Step::Compute { op, to, left, right } => {
                    let Some(value) = op.apply(self.get(*left), self.get(*right)) else {
                        return Err(Error::size_overflow());
                    };
                    self.set(*to, value);
                }
                Step::Require { left, relation, right, message, symbols, origin } => {
                    if !relation.holds(self.get(*left), self.get(*right)) {
                        let value = |(name, at): &(String, _)| (name.clone(), self.get(*at));
                        return Err(Error::Requirement {
                            message: message.clone(),
                            symbols: symbols.iter().map(value).collect(),
                            origin: origin.clone(),
                        });
                    }
                }
                Step::Reserve { bytes, tenants } => {
                    let bytes = self.size(*bytes)?;
                    self.memory.allocate(Area::Arena, bytes)?;
                    if let Some(profiler) = &mut profiler {
                        profiler.reserved(position, bytes, tenants, &self.registers);
                    }
                }
                Step::Allocate { slot, bytes, keep } => {
                    let (area, bytes) = (Area::Slot(*slot), self.size(*bytes)?);
                    if let Some(profiler) = &mut profiler {
                        profiler.slot_resized(self.memory.get(area).len(), bytes);
                    }
                    self.disturb(program, *slot);
                    if !keep {
                        self.memory.clear(area);
                    }
                    self.memory.resize(area, bytes)?;
                }
                Step::Swap(first, second) => {
                    self.disturb(program, *first);
                    self.disturb(program, *second);
                    self.memory.swap(*first, *second);
                }
                Step::ReadSizes { from, to } => {
                    let sizes = self.address(program, *from, 8 * to.len())?.cast::<i64>();
                    for (index, register) in to.iter().enumerate() {
                        // SAFETY: `address` checked the range, and a trusted plan has written it.
                        self.set(*register, unsafe { sizes.add(index).read_unaligned() });
                    }
                }
                Step::ReadFlag { from, to } => {
                    // SAFETY: `address` checked the range, and a trusted plan has written it.
                    let flag = unsafe { self.address(program, *from, 1)?.read() };
                    self.set(*to, i64::from(flag != 0));
                }
                Step::RandomKey { to } => self.set(*to, self.keys.draw()),
                Step::Launch(launch) => {
                    self.cancel.check()?;
                    if self.size(launch.tasks)? == 0 {
                        continue;
                    }
                    let timing = profiler.as_mut().map(|profiler| (profiler, Instant::now()));
                    self.launch(program, pool, launch)?;
                    if let Some((profiler, start)) = timing {
                        profiler.launched(position, start.elapsed(), self.get(launch.flops));
                    }
                }
                Step::Jump { to } => {
                    self.cancel.check()?;
                    next = *to as usize;
                }
                Step::JumpUnless { flag, to } => {
                    self.cancel.check()?;
                    if self.get(*flag) == 0 {
                        next = *to as usize;
                    }
                }
            }
        }
        Ok(())
    }

    fn launch(&mut self, program: &Program, pool: &Pool, launch: &Launch) -> Result<(), Error> {
        let tasks = self.size(launch.tasks)?;
        let cycles = usize::try_from(self.get(launch.cycles)).unwrap_or(0);
        let team = pool.team(threads_worth_using(tasks, cycles));
        let threads = team.as_ref().map_or(1, |team| team.threads());

        // Scratch comes first: making room for it may move the other buffers.
        let scratch = self.size(launch.scratch)?;
        for thread in 0..threads {
            self.memory.allocate(Area::Scratch(thread), scratch)?;
        }
        self.arguments.clear();
        for place in &launch.buffers {
            let address = self.address(program, *place, 0)?;
            self.arguments.push(address.expose_provenance() as i64);
        }
        self.arguments.extend(launch.dims.iter().map(|dim| self.registers[dim.0 as usize]));

        let call = Call {
            kernel: program.kernels[launch.kernel as usize],
            arguments: &self.arguments,
            imports: &program.imports,
            memory: &self.memory,
        };
        // SAFETY: these are the buffers, sizes and scratch that the trusted plan asks for.
        let outcome = unsafe { call.run(team, tasks, cycles) };
        (0..threads).for_each(|thread| self.memory.clear(Area::Scratch(thread)));
        outcome.map_err(|failure| failure.explain(launch))
    }

    fn get(&self, register: Register) -> i64 {
        self.registers[register.0 as usize]
    }

    fn set(&mut self, register: Register, value: i64) {
        self.registers[register.0 as usize] = value;
    }

    fn size(&self, register: Register) -> Result<usize, Error> {
        let size = self.get(register);
        usize::try_from(size).map_err(|_| Error::NegativeSize { size, origin: String::new() })
    }

    /// Notes that a slot's buffer is about to be replaced.
    fn disturb(&mut self, program: &Program, slot: Slot) {
        self.states_in_place &= !program.holds_state[slot.0 as usize];
    }

    /// The address of a place, which must have `bytes` bytes after it.
    fn address(&self, program: &Program, place: Place, bytes: usize) -> Result<*const u8, Error> {
        let owned = |area| {
            let buffer = self.memory.get(area);
            (buffer.start().cast_const(), buffer.len())
        };
        let weights = program.weights();
        let ((start, len), offset) = match place {
            Place::Input(input) => (self.bindings.region(input as usize), 0),
            Place::Weights(offset) => ((weights.as_ptr(), weights.len()), offset as usize),
            Place::Arena(offset) => (owned(Area::Arena), self.size(offset)?),
            Place::Slot(slot) => (owned(Area::Slot(slot)), 0),
        };
        // An empty buffer may be anywhere.
        if bytes > len.saturating_sub(offset) {
            return Err(Error::InconsistentPlan(format!("it reads past the end of {place:?}")));
        }
        Ok(start.wrapping_add(offset))
    }

    /// Cuts the slot of an output or a state down to the tensor in it.
    fn trim_result(&mut self, slot: Slot, bytes: usize, name: &str) -> Result<(), Error> {
        let found = self.memory.get(Area::Slot(slot)).len();
        if found < bytes {
            let problem = format!("it leaves {found} bytes for {name:?}, which has {bytes}");
            return Err(Error::InconsistentPlan(problem));
        }
        self.memory.resize(Area::Slot(slot), bytes)
    }

    fn take_output(&mut self, output: &Output) -> Result<Tensor, Error> {
        let mut shape = Vec::with_capacity(output.shape.len());
        for axis in &output.shape {
            shape.push(match axis {
                Axis::Fixed(size) => *size as usize,
                Axis::Symbolic { register, .. } => self.size(*register)?,
            });
        }
        let bytes = dense_bytes(output.dtype, &shape).ok_or_else(Error::size_overflow)?;
        self.trim_result(output.slot, bytes, &output.name)?;
        // SAFETY: the buffer has just been cut to size, and a trusted plan writes its outputs.
        Ok(unsafe { Tensor::from_buffer(output.dtype, shape, self.memory.take(output.slot)) })
    }
}
