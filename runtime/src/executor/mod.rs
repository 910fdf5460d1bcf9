//! Runs a plan on a device.

mod batch;
mod custom;
mod cuts;
mod destinations;
mod exchanges;
mod offsets;
mod results;
mod states;
mod transaction;
mod walk;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) use batch::{Member, run_together};
use cuts::Cuts;
pub(crate) use destinations::OutputBuffer;
use exchanges::Exchanges;
use pdc_format::custom::Functions;
use pdc_format::{ALIGNMENT, Place, Register, Slot, random_key};
use states::States;

use crate::bind::{Bindings, InputTensor, Location};
use crate::device::{Address, Device};
use crate::loaded::LoadedLevel;
use crate::memory::{Area, Memory};
use crate::profile::Profiler;
use crate::workers::Communicator;
use crate::{CancelHandle, Error, Outputs};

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

/// What a session's owner may set between runs.
pub(crate) struct Controls {
    pub keys: Keys,
    pub cancel: CancelHandle,
    pub memory_limit: usize,
    pub communicator: Option<Arc<dyn Communicator>>,
    pub functions: Arc<Functions>,
}

/// What one run is asked to do.
pub(crate) struct Request<'a, 'input> {
    /// The level that the executor was made for.
    pub loaded: &'a LoadedLevel,
    pub controls: &'a Controls,
    pub inputs: &'a mut dyn Iterator<Item = (&'input str, InputTensor<'input>)>,
    pub profiler: Option<&'a mut Profiler>,
}

/// Runs the plan of one level for one session, and holds everything that a run changes.
pub(crate) struct Executor {
    registers: Vec<i64>,
    cuts: Cuts,
    bindings: Bindings,
    /// The arguments of the current launch, or the sizes being read.
    words: Vec<i64>,
    memory: Memory,
    exchanges: Exchanges,
    is_host: bool,
    weights: Address,
    states: States,
}

impl Executor {
    pub fn new(loaded: &LoadedLevel, device: Box<dyn Device>) -> Executor {
        Executor {
            registers: loaded.manifest.plan.registers.clone(),
            bindings: Bindings::new(&loaded.manifest),
            cuts: Cuts::default(),
            words: Vec::new(),
            is_host: device.is_host(),
            weights: device.weights(),
            memory: Memory::new(&loaded.manifest, device),
            exchanges: Exchanges::default(),
            states: States::new(loaded),
        }
    }

    /// Does a run, and brings its outputs to the host.
    pub fn run(&mut self, request: Request) -> Result<Outputs, Error> {
        let loaded = request.loaded;
        let mut tensors = Vec::new();
        self.transact(request, |executor, request| {
            executor.execute(request)?;
            // SAFETY: the tensors are neither read nor dropped before the transaction's wait.
            unsafe { executor.fetch_outputs(loaded, &mut tensors) }
        })?;
        Ok(Outputs { table: loaded.outputs.clone(), tensors })
    }

    /// Gives the device all the work of a run, which leaves each result in its slot.
    fn execute(&mut self, request: Request) -> Result<(), Error> {
        let Request { loaded, controls, inputs, mut profiler } = request;
        self.start(loaded, controls, inputs)?;
        if let Some(profiler) = &mut profiler {
            for state in &loaded.manifest.states {
                profiler.slot_resized(0, self.memory.get(Area::Slot(state.slot)).len);
            }
        }
        self.walk(loaded, controls, profiler.as_deref_mut())?;
        if let Some(profiler) = profiler {
            profiler.registers.clone_from(&self.registers);
        }
        self.measure_states(loaded)
    }

    /// Puts the inputs and the states in place, for the plan's first step.
    fn start<'input>(
        &mut self,
        loaded: &LoadedLevel,
        controls: &Controls,
        inputs: &mut dyn Iterator<Item = (&'input str, InputTensor<'input>)>,
    ) -> Result<(), Error> {
        loaded.check_functions(&controls.functions)?;
        self.memory.device.start_run();
        self.restart_memory(loaded, controls);
        self.memory.make_room(0)?;
        self.registers.copy_from_slice(&loaded.manifest.plan.registers);
        self.bindings.bind(loaded, inputs, &mut self.registers)?;
        self.check_offsets(loaded)?;
        self.copy_inputs(loaded)?;
        self.place_states(loaded)?;
        self.bindings.bind_states(loaded, &self.states.shapes, &mut self.registers)
    }

    fn restart_memory(&mut self, loaded: &LoadedLevel, controls: &Controls) {
        let kept = if self.states.are_placed() { &loaded.state_in_slot[..] } else { &[] };
        self.memory.restart(kept.iter().map(Option::is_some), controls.memory_limit);
    }

    fn wait(&mut self) -> Result<(), Error> {
        self.memory.device.wait().inspect_err(|error| self.states.note_failure(error))
    }

    fn swap(&mut self, first: Slot, second: Slot) {
        self.states.note_swap(first, second);
        self.memory.swap(first, second);
    }

    /// Where kernels can read an input without a copy, if anywhere.
    fn in_place(&self, location: Location) -> Option<Address> {
        match location {
            Location::Host(start) => self.is_host.then_some(start),
            Location::Weights(offset) => Some(self.weights + offset),
            Location::Device(start) => start.is_multiple_of(ALIGNMENT).then_some(start),
        }
    }

    fn copy_inputs(&mut self, loaded: &LoadedLevel) -> Result<(), Error> {
        for input in 0..loaded.manifest.inputs.len() {
            let (location, bytes) = self.bindings.get(input);
            if self.in_place(location).is_some() {
                continue;
            }
            let name = &loaded.manifest.inputs[input].name;
            let to = self.memory.allocate(Area::Input(input), bytes);
            let to = to.map_err(|error| error.within("input", name))?;
            // SAFETY: the caller's tensor outlives the run, and the copy has its size.
            unsafe {
                match location.on_host(loaded, bytes) {
                    Ok(contents) => self.memory.device.upload(contents, to),
                    Err(from) => self.memory.device.copy(from, to, bytes),
                }
            }?;
        }
        Ok(())
    }

    /// The address of a place on the device.
    fn address(&self, place: Place) -> Result<Address, Error> {
        Ok(match place {
            Place::Input(input) => {
                let in_place = self.in_place(self.bindings.get(input as usize).0);
                in_place.unwrap_or_else(|| self.memory.get(Area::Input(input as usize)).start)
            }
            Place::Weights(offset) => self.weights + offset as usize,
            Place::Arena(at) => self.memory.get(Area::Arena).start.wrapping_add(self.size(at)?),
            Place::Slot(slot) => self.memory.get(Area::Slot(slot)).start,
        })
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
}
