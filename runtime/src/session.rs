//! One caller's use of a model: its memory, its state and its random keys.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::{fmt, ptr, slice};

use crate::backend::Backend;
use crate::buffer::Buffer;
use crate::machine::{Controls, Keys, Machine, Request};
use crate::pool::Pool;
use crate::profile::Profiler;
use crate::program::Program;
use crate::tensor::dense_bytes;
use crate::workers::Communicator;
use crate::{Error, Outputs, Profile, Size, TensorView};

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
    pub(crate) program: Arc<Program>,
    pub(crate) backend: Backend,
    pool: Arc<Pool>,
    controls: Controls,
    /// Made when first needed, since opening a device can fail. Only reading a state locks it.
    machine: Mutex<Option<Machine>>,
    /// For each state that has been read and is nowhere else on the host, its value.
    copies: Vec<OnceLock<Buffer>>,
    /// For each state that has been read, its shape.
    shapes: Vec<OnceLock<Vec<usize>>>,
}

impl Session {
    pub(crate) fn new(
        program: Arc<Program>,
        backend: Backend,
        pool: Arc<Pool>,
        controls: Controls,
    ) -> Session {
        let copies = program.manifest.states.iter().map(|_| OnceLock::new()).collect();
        let shapes = vec![OnceLock::new(); program.manifest.states.len()];
        Session { program, backend, pool, controls, machine: Mutex::default(), copies, shapes }
    }

    /// The machine and what it works from, for something that may change the states.
    pub(crate) fn parts(&mut self) -> Result<(&mut Machine, &Program, &Controls), Error> {
        self.forget_readings();
        let machine = match self.machine.get_mut().unwrap_or_else(PoisonError::into_inner) {
            Some(machine) => machine,
            none => {
                let device = self.backend.open(&self.program, &self.pool)?;
                if let Some(level) = self.backend.chosen_level() {
                    self.program = level.clone();
                }
                none.insert(Machine::new(&self.program, device))
            }
        };
        Ok((machine, &self.program, &self.controls))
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
        let (machine, program, controls) = self.parts()?;
        let inputs = &mut inputs.into_iter().map(|(name, view)| (name, view.into()));
        machine.run(Request { program, controls, inputs, profiler })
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
        let mut profiler = Profiler::default();
        let outputs = self.run_with(inputs, Some(&mut profiler))?;
        Ok(profiler.finish(&self.program.manifest, outputs))
    }

    /// The value that the named state will have when the next run starts. One on a GPU is copied to
    /// the host, where the copy is kept until that run.
    pub fn state(&self, name: &str) -> Result<TensorView<'_>, Error> {
        let index = self.program.states.position(name)?;
        let initial = &self.program.initial_states[index];
        let shape = {
            let machine = self.machine.lock().unwrap_or_else(PoisonError::into_inner);
            let own =
                machine.as_ref().map(|it| it.state_shape(&self.program, index)).transpose()?;
            self.shapes[index].get_or_init(|| own.flatten().unwrap_or(&initial.shape).to_vec())
        };
        let bytes = dense_bytes(initial.dtype, shape).ok_or_else(Error::size_overflow)?;
        TensorView::of_aligned(initial.dtype, shape, self.state_bytes(index, bytes)?)
    }

    /// The `bytes` of a state, on the host.
    fn state_bytes(&self, index: usize, bytes: usize) -> Result<&[u8], Error> {
        let initial = &self.program.initial_states[index];
        let copy = &self.copies[index];
        let slot = self.program.manifest.states[index].slot;
        let mut machine = self.machine.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(copy) = copy.get() {
            // SAFETY: a copy is made whole, below.
            return Ok(unsafe { copy.bytes() });
        }
        let buffer = match machine.as_mut().filter(|machine| machine.has_states()) {
            Some(machine) => match machine.host_address(slot).map(ptr::with_exposed_provenance) {
                // SAFETY: a state that is in place was copied there whole, or written by a run
                // that ended, and only a method that takes `&mut self` can change or move it.
                Some(start) => return Ok(unsafe { slice::from_raw_parts(start, bytes) }),
                None => machine.read_slot(slot)?,
            },
            None => match self.program.contents(initial) {
                Some(stored) => return Ok(stored),
                None => Buffer::zeroed(initial.bytes)?,
            },
        };
        // SAFETY: either way, the whole buffer has been written.
        Ok(unsafe { copy.get_or_init(|| buffer).bytes() })
    }

    /// Copies `value`, which must have the state's type and its fixed sizes, into the named state.
    pub fn set_state(&mut self, name: &str, value: TensorView) -> Result<(), Error> {
        let index = self.program.states.position(name)?;
        let expected = &self.program.states.entries[index];
        let mut sizes = expected.shape.iter().zip(value.shape());
        let fits = (value.dtype(), value.shape().len()) == (expected.dtype, expected.shape.len())
            && sizes.all(|(size, &given)| !matches!(*size, Size::Fixed(size) if size != given));
        if !fits {
            return Err(Error::StateType {
                expected: expected.clone(),
                found: format!("{value:?}"),
            });
        }
        let (machine, program, controls) = self.parts()?;
        machine.write_state(program, controls, index, value)
    }

    /// Puts the states back to their initial values. The random keys go on as before.
    pub fn reset(&mut self) {
        self.forget_readings();
        if let Some(machine) = self.machine.get_mut().unwrap_or_else(PoisonError::into_inner) {
            machine.reset();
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
        if let Some(machine) = self.machine.get_mut().unwrap_or_else(PoisonError::into_inner) {
            machine.rejoin();
        }
    }

    /// A way to stop this session's runs from another thread.
    pub fn cancel_handle(&self) -> CancelHandle {
        self.controls.cancel.clone()
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("states", &self.program.states.entries).finish()
    }
}

/// Stops the runs of one [`Session`], from any thread.
///
/// ```
/// # use pdc_runtime::{Error, TensorView};
/// # let model = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/docs/doubling.rs"));
/// let mut session = model.session();
/// let handle = session.cancel_handle();
/// std::thread::spawn(move || handle.cancel()).join().unwrap();
///
/// let inputs = [("x", TensorView::new(&[1], &[21_i64])?)];
/// assert!(matches!(session.run(inputs), Err(Error::Cancelled)));
/// assert_eq!(session.run(inputs)?.get::<i64>("y")?, [42]);
/// # Ok::<(), Error>(())
/// ```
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
