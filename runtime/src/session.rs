//! One caller's use of a model: its memory, its state and its random keys.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::{fmt, ptr, slice};

use crate::backend::Backend;
use crate::buffer::Buffer;
use crate::executor::{Controls, Executor, Keys, Request};
use crate::loaded::LoadedLevel;
use crate::locks::lock;
use crate::pool::Pool;
use crate::profile::Profiler;
use crate::tensor::dense_bytes;
use crate::workers::Communicator;
use crate::{CancelHandle, Error, Outputs, Profile, Size, TensorView};

/// Runs a model again and again, keeping its states and its working memory in between.
///
/// Once its buffers have grown to the sizes in use, a run allocates only its outputs.
///
/// ```
/// # use pdc_runtime::{Error, Tensor};
/// # let model = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/docs/doubling.rs"));
/// let mut session = model.session();
/// session.set_memory_limit(1 << 10);
/// let [small, large] = [10, 1000].map(|n| Tensor::new([n], vec![1_i64; n]).unwrap());
/// assert!(matches!(session.run([("x", large.view())]), Err(Error::MemoryLimit { .. })));
/// assert_eq!(session.run([("x", small.view())])?.get::<i64>("y")?, [2; 10]);
/// # Ok::<(), Error>(())
/// ```
pub struct Session {
    pub(crate) loaded: Arc<LoadedLevel>,
    pub(crate) backend: Backend,
    pub(crate) pool: Arc<Pool>,
    controls: Controls,
    /// Made when first needed, since opening a device can fail. Only reading a state locks it.
    executor: Mutex<Option<Executor>>,
    /// For each state that has been read and is nowhere else on the host, its value.
    copies: Vec<OnceLock<Buffer>>,
    /// For each state that has been read, its shape.
    shapes: Vec<OnceLock<Vec<usize>>>,
}

impl Session {
    pub(crate) fn new(
        loaded: Arc<LoadedLevel>,
        backend: Backend,
        pool: Arc<Pool>,
        controls: Controls,
    ) -> Session {
        let copies = loaded.manifest.states.iter().map(|_| OnceLock::new()).collect();
        let shapes = vec![OnceLock::new(); loaded.manifest.states.len()];
        Session { loaded, backend, pool, controls, executor: Mutex::default(), copies, shapes }
    }

    /// The executor and what it takes, for a call that may change the states.
    pub(crate) fn parts(&mut self) -> Result<(&mut Executor, &LoadedLevel, &Controls), Error> {
        self.forget_readings();
        let executor = match self.executor.get_mut().unwrap_or_else(PoisonError::into_inner) {
            Some(executor) => executor,
            none => {
                let device = self.backend.open(&self.loaded, &self.pool)?;
                if let Some(level) = self.backend.chosen_level() {
                    self.loaded = level.clone();
                }
                none.insert(Executor::new(&self.loaded, device))
            }
        };
        Ok((executor, &self.loaded, &self.controls))
    }

    fn forget_readings(&mut self) {
        self.copies.fill_with(OnceLock::new);
        self.shapes.fill_with(OnceLock::new);
    }

    fn run_with<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (&'a str, TensorView<'a>)>,
        profiler: Option<&mut Profiler>,
    ) -> Result<Outputs, Error> {
        let (executor, loaded, controls) = self.parts()?;
        let inputs = &mut inputs.into_iter().map(|(name, view)| (name, view.into()));
        executor.run(Request { loaded, controls, inputs, profiler })
    }

    /// Runs the model on inputs given by name, in any order.
    ///
    /// A run that fails leaves each state as it was, unless it had begun to write over it. That
    /// state is then lost: runs, and reads of it, give [`Error::StatesLost`] until it is
    /// [set](Self::set_state) or the session is [reset](Self::reset). To append to a cache does not
    /// write over it.
    pub fn run<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (&'a str, TensorView<'a>)>,
    ) -> Result<Outputs, Error> {
        self.run_with(inputs, None)
    }

    /// Does one [`run`](Self::run), and measures it. A first run also pays for paging in the
    /// weights, so warm up before reading the times.
    pub fn profile<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (&'a str, TensorView<'a>)>,
    ) -> Result<Profile, Error> {
        self.measure(inputs, Profiler::new(false))
    }

    /// The same, but it also times each [task](Profile::tasks), which slows small ones.
    pub fn trace<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (&'a str, TensorView<'a>)>,
    ) -> Result<Profile, Error> {
        self.measure(inputs, Profiler::new(true))
    }

    fn measure<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (&'a str, TensorView<'a>)>,
        mut profiler: Profiler,
    ) -> Result<Profile, Error> {
        let outputs = self.run_with(inputs, Some(&mut profiler))?;
        Ok(profiler.finish(&self.loaded.manifest, outputs))
    }

    /// The value that the named state will have when the next run starts. One on a GPU is copied to
    /// the host, where the copy is kept until that run.
    pub fn state(&self, name: &str) -> Result<TensorView<'_>, Error> {
        let index = self.loaded.states.position(name)?;
        let initial = &self.loaded.initial_states[index];
        let shape = {
            let executor = lock(&self.executor);
            let own =
                executor.as_ref().map(|it| it.state_shape(&self.loaded, index)).transpose()?;
            self.shapes[index].get_or_init(|| own.flatten().unwrap_or(&initial.shape).to_vec())
        };
        let bytes = dense_bytes(initial.dtype, shape).ok_or_else(Error::size_overflow)?;
        TensorView::of_aligned(initial.dtype, shape, self.state_bytes(index, bytes)?)
    }

    /// The `bytes` of a state, on the host.
    fn state_bytes(&self, index: usize, bytes: usize) -> Result<&[u8], Error> {
        let initial = &self.loaded.initial_states[index];
        let copy = &self.copies[index];
        let slot = self.loaded.manifest.states[index].slot;
        let mut executor = lock(&self.executor);
        if let Some(copy) = copy.get() {
            // SAFETY: a copy is made whole, below.
            return Ok(unsafe { copy.bytes() });
        }
        let buffer = match executor.as_mut().filter(|executor| executor.has_states()) {
            Some(executor) => match executor.host_address(slot).map(ptr::with_exposed_provenance) {
                // SAFETY: a state that is in place was copied there whole, or written by a run
                // that ended, and only a method that takes `&mut self` can change or move it.
                Some(start) => return Ok(unsafe { slice::from_raw_parts(start, bytes) }),
                None => executor.read_slot(slot)?,
            },
            None => match self.loaded.contents(initial) {
                Some(stored) => return Ok(stored),
                None => Buffer::zeroed(initial.bytes)?,
            },
        };
        // SAFETY: either way, the whole buffer has been written.
        Ok(unsafe { copy.get_or_init(|| buffer).bytes() })
    }

    /// Copies `value`, which must have the state's type and its fixed sizes, into the named state.
    pub fn set_state(&mut self, name: &str, value: TensorView) -> Result<(), Error> {
        let index = self.loaded.states.position(name)?;
        let expected = &self.loaded.states.entries[index];
        let mut sizes = expected.shape.iter().zip(value.shape());
        let fits = (value.dtype(), value.shape().len()) == (expected.dtype, expected.shape.len())
            && sizes.all(|(size, &given)| !matches!(*size, Size::Fixed(size) if size != given));
        if !fits {
            return Err(Error::StateType {
                expected: expected.clone(),
                found: format!("{value:?}"),
            });
        }
        let (executor, loaded, controls) = self.parts()?;
        executor.write_state(loaded, controls, index, value)
    }

    /// Keeps only the first `rows` along the first axis of a state, which must be dynamic. Nothing
    /// is copied, so this is how to take tokens back from a decoder's cache.
    pub fn truncate_state(&mut self, name: &str, rows: usize) -> Result<(), Error> {
        let index = self.loaded.states.position(name)?;
        let (executor, loaded, controls) = self.parts()?;
        executor.truncate_state(loaded, controls, index, rows)
    }

    /// Puts the states back to their initial values. The random keys go on as before.
    pub fn reset(&mut self) {
        self.forget_readings();
        if let Some(executor) = self.executor.get_mut().unwrap_or_else(PoisonError::into_inner) {
            executor.reset();
        }
    }

    /// Restarts the random operators from a seed. That of a new session is 0.
    pub fn set_seed(&mut self, seed: u64) {
        self.controls.keys = Keys::new(seed);
    }

    /// Makes a run fail with [`Error::MemoryLimit`] rather than hold more than `bytes`.
    ///
    /// That counts intermediate tensors, states, the outputs being made and every thread's scratch.
    /// It does not count inputs, weights, or the old copy of a buffer for the moment that it moves.
    /// On a GPU it counts the device's memory, which also holds a copy of each input.
    pub fn set_memory_limit(&mut self, bytes: usize) {
        self.controls.memory_limit = bytes;
    }

    /// Makes this session one of several [workers](crate::workers), as a model with collectives needs.
    ///
    /// Once a run has failed after starting an exchange, the workers are out of step, and the session
    /// refuses to run until this is called again.
    pub fn set_communicator(&mut self, communicator: Arc<dyn Communicator>) {
        self.controls.communicator = Some(communicator);
        if let Some(executor) = self.executor.get_mut().unwrap_or_else(PoisonError::into_inner) {
            executor.rejoin();
        }
    }

    /// A way to stop this session's runs from another thread.
    pub fn cancel_handle(&self) -> CancelHandle {
        self.controls.cancel.clone()
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("states", &self.loaded.states.entries).finish()
    }
}
