//! A compiled model, ready to run.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pdc_format::custom::Functions;
use pdc_format::{Artifact, Target};

use crate::backend::Backend;
use crate::fork::PerProcess;
use crate::machine::{Controls, Keys};
use crate::pool::Pool;
use crate::program::Program;
use crate::{
    CancelHandle, Error, LevelInfo, Linked, LoadOptions, Outputs, Session, TensorInfo, TensorMut,
    TensorView, ThreadPool, checksum,
};

/// How many sessions [`Model::run`] keeps for later runs. It makes one for each run in progress.
const MAX_IDLE_SESSIONS: usize = 64;

/// A compiled model. Any number of threads may run it at once, and its clones share everything.
#[derive(Clone)]
pub struct Model {
    pub(crate) program: Arc<Program>,
    backend: Backend,
    pool: Arc<Pool>,
    memory_limit: usize,
    functions: Arc<Functions>,
    /// The sessions behind [`Model::run`], which all draw from `keys`.
    idle: Arc<PerProcess<Mutex<Vec<Session>>>>,
    keys: Keys,
}

impl Model {
    /// Maps a `.pdc` file, chooses its best level for this machine, and checks that level and the
    /// [weights](Self::verify_weights). It opens no GPU, so a level for one is chosen only when it
    /// is first needed. [`LoadOptions`] has the choices.
    ///
    /// # Safety
    ///
    /// An artifact is native code, which runs with all the rights of this process. Its checksums
    /// catch accidents, not tampering, so it must come from a pdc that you trust.
    ///
    /// The file must not change while the model, a clone or a session lives. Replace it by renaming
    /// a new file over it, as `pdc compile` does, and never by writing in place. If others may
    /// do that, read the file and use [`from_bytes`](Self::from_bytes).
    pub unsafe fn load(path: impl AsRef<Path>) -> Result<Model, Error> {
        // SAFETY: passed on from the caller.
        unsafe { LoadOptions::default().load(path) }
    }

    /// Like [`load`](Self::load), for an artifact in memory, which it copies.
    ///
    /// # Safety
    ///
    /// An artifact is native code, so it must come from a pdc that you trust.
    pub unsafe fn from_bytes(artifact: &[u8]) -> Result<Model, Error> {
        // SAFETY: passed on from the caller.
        unsafe { LoadOptions::default().load_bytes(artifact) }
    }

    /// Like [`from_bytes`](Self::from_bytes), but the weights stay where they are if the artifact
    /// starts at a multiple of 64 bytes. [`include_artifact!`](crate::include_artifact) sees to
    /// that, and `include_bytes!` does not.
    ///
    /// # Safety
    ///
    /// An artifact is native code, so it must come from a pdc that you trust.
    pub unsafe fn from_static(artifact: &'static [u8]) -> Result<Model, Error> {
        // SAFETY: passed on from the caller.
        unsafe { LoadOptions::default().load_static(artifact) }
    }

    /// The model in an object file from `pdc compile --emit object` that the program is linked with.
    /// Its code and weights are used where they are, so no page is made executable.
    ///
    /// ```ignore
    /// unsafe extern "C" {
    ///     static digits_pdc: pdc_runtime::Linked;
    /// }
    /// // SAFETY: the symbol is that of digits.o, which pdc wrote.
    /// let model = unsafe { pdc_runtime::Model::from_linked(&digits_pdc) }?;
    /// ```
    ///
    /// # Safety
    ///
    /// It must be the symbol of such a file, from a pdc that you trust.
    pub unsafe fn from_linked(symbol: &'static Linked) -> Result<Model, Error> {
        // SAFETY: passed on from the caller.
        unsafe { LoadOptions::default().load_linked(symbol) }
    }

    pub(crate) fn new(program: Program, threads: usize) -> Result<Model, Error> {
        Ok(Model {
            backend: Backend::new(&program)?,
            program: Arc::new(program),
            pool: Arc::new(Pool::new(threads)),
            memory_limit: usize::MAX,
            functions: Arc::default(),
            idle: Arc::default(),
            keys: Keys::default(),
        })
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn with_backend(self, backend: Backend) -> Model {
        Model { backend, idle: Arc::default(), ..self }
    }

    /// Sets how many threads may work on a run, counting the caller's, from 1 to 1024. With 1, no
    /// run starts a thread. The default is the number of CPUs that the process may use.
    ///
    /// Runs that overlap share the workers, and one that finds them busy goes on alone. Results do
    /// not depend on the number of threads.
    #[must_use]
    pub fn with_threads(self, threads: usize) -> Model {
        self.with_pool(&ThreadPool::new(threads))
    }

    /// Uses the threads of a pool that other models may share, in place of the model's own.
    #[must_use]
    pub fn with_pool(self, pool: &ThreadPool) -> Model {
        Model { pool: pool.0.clone(), idle: Arc::default(), ..self }
    }

    /// Gives each run and each new session a [memory limit](Session::set_memory_limit).
    #[must_use]
    pub fn with_memory_limit(self, bytes: usize) -> Model {
        Model { memory_limit: bytes, idle: Arc::default(), ..self }
    }

    /// Supplies the functions of the model's [custom operators](Self::custom_operators), or names
    /// a node whose operator is not among them. Without its functions, a model loads but cannot run.
    ///
    /// ```
    /// # let model = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/docs/doubling.rs"));
    /// let functions = pdc_runtime::custom::Functions::default().with("Reverse", 1, |call| {
    ///     let y = call.outputs[0].as_mut_slice::<f32>()?;
    ///     y.copy_from_slice(call.inputs[0].as_slice()?);
    ///     y.reverse();
    ///     Ok(())
    /// });
    /// let model = model.with_functions(&functions)?;
    /// # Ok::<(), pdc_runtime::Error>(())
    /// ```
    pub fn with_functions(self, functions: &Functions) -> Result<Model, Error> {
        self.program.check_functions(functions)?;
        Ok(Model { functions: Arc::new(functions.clone()), idle: Arc::default(), ..self })
    }

    /// Runs the model on inputs given by name, in any order.
    ///
    /// States start from their initial values every time; a [`Session`] keeps them. Random
    /// operators give new values on every run.
    ///
    /// ```
    /// # use pdc_runtime::TensorView;
    /// # let model = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/docs/doubling.rs"));
    /// let outputs = model.run([("x", TensorView::new(&[3], &[1_i64, 2, 3])?)])?;
    /// assert_eq!(outputs.get::<i64>("y")?, [2, 4, 6]);
    ///
    /// let error = model.run([("z", TensorView::new(&[1], &[1_i64])?)]).unwrap_err();
    /// assert_eq!(error.to_string(), r#"the model has no input "z": its input is "x""#);
    /// # Ok::<(), pdc_runtime::Error>(())
    /// ```
    pub fn run<'a>(
        &self,
        inputs: impl IntoIterator<Item = (&'a str, TensorView<'a>)>,
    ) -> Result<Outputs, Error> {
        self.in_idle_session(|session| session.run(inputs))
    }

    /// Like [`run`](Self::run), but it writes the named outputs to the caller's memory, and drops
    /// the others. [`Session::run_into`] has the details.
    ///
    /// ```
    /// # use pdc_runtime::{TensorMut, TensorView};
    /// # let model = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/docs/doubling.rs"));
    /// let mut room = [0_i64; 4];
    /// let mut y = TensorMut::new(&mut room);
    /// model.run_into([("x", TensorView::new(&[3], &[1_i64, 2, 3])?)], [("y", &mut y)])?;
    /// assert_eq!(y.view().shape(), [3]);
    /// assert_eq!(room[..3], [2, 4, 6]);
    /// # Ok::<(), pdc_runtime::Error>(())
    /// ```
    pub fn run_into<'a, 'b: 'a>(
        &self,
        inputs: impl IntoIterator<Item = (&'a str, TensorView<'a>)>,
        outputs: impl IntoIterator<Item = (&'a str, &'a mut TensorMut<'b>)>,
    ) -> Result<(), Error> {
        self.in_idle_session(|session| session.run_into(inputs, outputs))
    }

    fn in_idle_session<T>(&self, run: impl FnOnce(&mut Session) -> T) -> T {
        let reused = self.idle().pop();
        let mut session = reused.unwrap_or_else(|| self.session_with(self.keys.clone()));
        session.reset();
        let outputs = run(&mut session);
        let mut idle = self.idle();
        if idle.len() < MAX_IDLE_SESSIONS {
            idle.push(session);
        }
        outputs
    }

    /// A new session, with initial states and the seed 0. It shares the model's threads.
    pub fn session(&self) -> Session {
        self.session_with(Keys::default())
    }

    fn session_with(&self, keys: Keys) -> Session {
        let controls = Controls {
            keys,
            cancel: CancelHandle::new(),
            memory_limit: self.memory_limit,
            communicator: None,
            functions: self.functions.clone(),
        };
        Session::new(self.program.clone(), self.backend.clone(), self.pool.clone(), controls)
    }

    /// The level that runs. All have the same signature and weights.
    fn level(&self) -> &Program {
        self.backend.chosen_level().unwrap_or(&self.program)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Session>> {
        self.idle.get_or_init(Mutex::default).lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Compares the weights with their checksum, as loading does by default. Those of a file do not
    /// stay resident. Large ones are shared between [threads](Self::threads) that end with the call.
    pub fn verify_weights(&self) -> Result<(), Error> {
        let image = &self.program.image;
        let crc32 = |weights: &[u8]| checksum::crc32(image, weights, self.threads());
        Ok(Artifact::parse(image.bytes())?.verify_weights_by(crc32)?)
    }

    /// What a run takes.
    ///
    /// ```
    /// # let model = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/docs/doubling.rs"));
    /// let x = &model.inputs()[0];
    /// assert_eq!(format!("{}: {x}", x.name), "x: i64[n]");
    /// ```
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.program.inputs.entries
    }

    /// What a run gives.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.program.outputs.entries
    }

    /// What a session keeps between runs.
    pub fn states(&self) -> &[TensorInfo] {
        &self.program.states.entries
    }

    /// The names of the generated kernels.
    pub fn kernels(&self) -> impl ExactSizeIterator<Item = &str> {
        self.level().manifest.kernels.iter().map(|kernel| kernel.name.as_str())
    }

    /// The name and the version of each custom operator that the model calls.
    pub fn custom_operators(&self) -> impl ExactSizeIterator<Item = (&str, u32)> {
        let operators = self.program.custom_calls.iter().map(|call| &call.operator);
        operators.map(|operator| (operator.name.as_str(), operator.version))
    }

    /// The kinds of machine that the artifact has code for, best first.
    pub fn levels(&self) -> &[LevelInfo] {
        &self.level().levels
    }

    /// The machine that the chosen level's code is for.
    pub fn target(&self) -> &Target {
        &self.level().manifest.target
    }

    /// The size of the weights.
    pub fn weight_bytes(&self) -> usize {
        self.program.weights().len()
    }

    /// The size of the chosen level's machine code.
    pub fn code_bytes(&self) -> usize {
        self.level().code().len()
    }

    /// The thread budget.
    pub fn threads(&self) -> usize {
        self.pool.threads()
    }

    /// The most bytes that a run may use. With no limit, it is `usize::MAX`.
    pub fn memory_limit(&self) -> usize {
        self.memory_limit
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .field("threads", &self.threads())
            .finish_non_exhaustive()
    }
}
