//! One caller's use of a model: its memory, its state and its random keys.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::machine::{Keys, Machine};
use crate::memory::{Area, Memory};
use crate::pool::Pool;
use crate::profile::Profiler;
use crate::program::Program;
use crate::{Error, Outputs, Profile, TensorView};

/// Runs a model again and again, keeping its states and its working memory in between.
///
/// Once its buffers have grown to the sizes in use, a run allocates only its outputs.
pub struct Session {
    program: Arc<Program>,
    pool: Arc<Pool>,
    machine: Machine,
}

impl Session {
    pub(crate) fn new(program: Arc<Program>, pool: Arc<Pool>, limit: usize, keys: Keys) -> Session {
        let memory = Memory::new(&program.manifest, pool.threads(), limit);
        Session { machine: Machine::new(&program, memory, keys), program, pool }
    }

    /// Runs the model on inputs given by name, in any order.
    ///
    /// The session stays usable after an error. If the inputs were refused, its states are as they
    /// were. A run that fails later may leave them partly updated, or, if it had begun to replace
    /// their buffers, back at their initial values.
    pub fn run<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (&'a str, TensorView<'a>)>,
    ) -> Result<Outputs, Error> {
        self.machine.run(&self.program, &self.pool, &mut inputs.into_iter(), None)
    }

    /// Does one [`run`](Self::run), and measures it. A first run also pays for paging in the
    /// weights, so warm up before reading the times.
    pub fn profile<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (&'a str, TensorView<'a>)>,
    ) -> Result<Profile, Error> {
        let (inputs, mut profiler) = (&mut inputs.into_iter(), Profiler::default());
        let outputs = self.machine.run(&self.program, &self.pool, inputs, Some(&mut profiler))?;
        Ok(profiler.finish(&self.program.manifest, outputs))
    }

    /// The value that the named state will have when the next run starts.
    pub fn state(&self, name: &str) -> Result<TensorView<'_>, Error> {
        let index = self.program.states.position(name)?;
        let initial = self.program.view(&self.program.initial_states[index])?;
        if !self.machine.states_in_place {
            return Ok(initial);
        }
        let slot = Area::Slot(self.program.manifest.states[index].slot);
        // SAFETY: a state that is in place was copied there whole, or written by a run that ended.
        let bytes = unsafe { self.machine.memory.get(slot).bytes() };
        TensorView::of_aligned(initial.dtype(), initial.shape(), bytes)
    }

    /// Copies `value`, which must have the state's type and shape, into the named state.
    pub fn set_state(&mut self, name: &str, value: TensorView) -> Result<(), Error> {
        let index = self.program.states.position(name)?;
        let initial = self.program.view(&self.program.initial_states[index])?;
        if (value.dtype(), value.shape()) != (initial.dtype(), initial.shape()) {
            let expected = self.program.states.entries[index].clone();
            return Err(Error::StateType { expected, found: format!("{value:?}") });
        }
        if !self.machine.states_in_place {
            // What the last run left in other buffers must not count toward the memory limit.
            self.machine.memory.start_run(&[])?;
            self.machine.place_states(&self.program)?;
        }
        let slot = Area::Slot(self.program.manifest.states[index].slot);
        self.machine.memory.fill(slot, value.as_bytes())
    }

    /// Puts the states back to their initial values. The random keys go on as before.
    pub fn reset(&mut self) {
        self.machine.states_in_place = false;
    }

    /// Restarts the random operators from a seed. That of a new session is 0.
    pub fn set_seed(&mut self, seed: u64) {
        self.machine.keys = Keys::new(seed);
    }

    /// Makes a run fail with [`Error::MemoryLimit`] rather than hold more than `bytes`.
    ///
    /// That counts intermediate tensors, states, the outputs being made and every thread's scratch.
    /// It does not count inputs, weights, or the old copy of a buffer for the moment that it moves.
    pub fn set_memory_limit(&mut self, bytes: usize) {
        self.machine.memory.limit = bytes;
    }

    /// A way to stop this session's runs from another thread.
    pub fn cancel_handle(&self) -> CancelHandle {
        self.machine.cancel.clone()
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("states", &self.program.states.entries).finish()
    }
}

/// Stops the runs of one [`Session`], from any thread.
#[derive(Clone, Debug)]
pub struct CancelHandle(Arc<AtomicBool>);

impl CancelHandle {
    pub(crate) fn new() -> CancelHandle {
        CancelHandle(Arc::default())
    }

    /// Makes one run end with [`Error::Cancelled`] at its next kernel launch or branch: the run
    /// in progress, or else the next.
    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }

    /// Withdraws a request that has not yet stopped a run, such as a timeout that came too late.
    pub fn clear(&self) {
        self.0.store(false, Relaxed);
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.0.load(Relaxed) {
            self.clear();
            return Err(Error::Cancelled);
        }
        Ok(())
    }
}
