//! A compiled model, ready to run.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use pdc_format::custom::Functions;
use pdc_format::{Artifact, Target};

use crate::backend::Backend;
use crate::executor::{Controls, Keys};
use crate::fork::PerProcess;
use crate::loaded::LoadedLevel;
use crate::locks::lock;
use crate::pool::Pool;
use crate::{
    CancelHandle, Error, LevelInfo, Outputs, Session, TensorInfo, TensorMut, TensorView,
    ThreadPool, checksum,
};

/// How many sessions [`Model::run`] keeps for later runs. It makes one for each run in progress.
const MAX_IDLE_SESSIONS: usize = 64;

/// A compiled model. Any number of threads may run it at once, and its clones share everything.
#[derive(Clone)]
pub struct Model {
    pub(crate) loaded: Arc<LoadedLevel>,
    backend: Backend,
    pool: Arc<Pool>,
    memory_limit: usize,
    functions: Arc<Functions>,
    /// The sessions behind [`Model::run`], which all draw from `keys`.
    idle: Arc<PerProcess<Mutex<Vec<Session>>>>,
    keys: Keys,
}

impl Model {
    pub(crate) fn new(loaded: LoadedLevel, threads: usize) -> Result<Model, Error> {
        Ok(Model {
            backend: Backend::new(&loaded)?,
            loaded: Arc::new(loaded),
            pool: Arc::new(Pool::new(threads)),
            memory_limit: usize::MAX,
            functions: Arc::default(),
            idle: Arc::default(),
            keys: Keys::default(),
        })
    }

    /// Loads the weights of a CUDA artifact onto a GPU now, with the kernels of its best level for
    /// that GPU, and runs there from now on. Clones of the result share that one copy.
    #[cfg(feature = "cuda")]
    pub fn on_gpu(self, gpu: &crate::cuda::Gpu) -> Result<Model, Error> {
        let placement = crate::cuda::Placement::on(gpu, &self.loaded)?;
        Ok(Model { backend: Backend::Cuda(Arc::new(placement)), idle: Arc::default(), ..self })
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
        self.loaded.check_functions(functions)?;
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
        Session::new(self.loaded.clone(), self.backend.clone(), self.pool.clone(), controls)
    }

    /// The level that runs. All have the same signature and weights.
    fn level(&self) -> &LoadedLevel {
        self.backend.chosen_level().unwrap_or(&self.loaded)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Session>> {
        lock(self.idle.get_or_init(Mutex::default))
    }

    /// Compares the weights with their checksum, as loading does by default. Those of a file do not
    /// stay resident, unless it is a language model's. Large ones are shared between
    /// [threads](Self::threads) that end with the call.
    pub fn verify_weights(&self) -> Result<(), Error> {
        let image = &self.loaded.image;
        let artifact = Artifact::parse(image.bytes())?;
        // A language model's first step would only fault them all in again.
        let are_kept = artifact.has_metadata();
        let after_reading = |piece: &[u8]| {
            if !are_kept {
                image.release(piece);
            }
        };
        let crc32 = |weights: &[u8]| checksum::crc32(weights, self.threads(), after_reading);
        Ok(artifact.verify_weights_by(crc32)?)
    }

    /// What the artifact holds that no run needs. For a language model, that is the tokenizer and
    /// the settings, which `pdc-generate` reads.
    pub fn metadata(&self) -> Result<Option<&[u8]>, Error> {
        Ok(Artifact::parse(self.loaded.image.bytes())?.metadata()?)
    }

    /// What a run takes.
    ///
    /// ```
    /// # let model = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/docs/doubling.rs"));
    /// let x = &model.inputs()[0];
    /// assert_eq!(format!("{}: {x}", x.name), "x: i64[n]");
    /// ```
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.loaded.inputs.entries
    }

    /// What a run gives.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.loaded.outputs.entries
    }

    /// What a session keeps between runs.
    pub fn states(&self) -> &[TensorInfo] {
        &self.loaded.states.entries
    }

    /// The names of the generated kernels.
    pub fn kernels(&self) -> impl ExactSizeIterator<Item = &str> {
        self.level().manifest.kernels.iter().map(|kernel| kernel.name.as_str())
    }

    /// The products, in the order of the plan. An artifact from version 0.1 lists none.
    pub fn products(&self) -> impl Iterator<Item = crate::ProductInfo<'_>> {
        crate::products::of(&self.level().manifest)
    }

    /// The name and the version of each custom operator that the model calls.
    pub fn custom_operators(&self) -> impl ExactSizeIterator<Item = (&str, u32)> {
        let operators = self.loaded.custom_calls.iter().map(|call| &call.operator);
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
        self.loaded.weights().len()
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
