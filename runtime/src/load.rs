//! The ways to load an artifact, and the choices that they share.

use std::path::Path;
use std::thread;

use crate::image::Image;
use crate::program::Program;
use crate::spans::span;
use crate::{Error, Linked, Model};

/// Choices that must be made before a model is loaded. [`Model::load`] and its kin take the defaults.
///
/// ```no_run
/// let options = pdc_runtime::LoadOptions::default().with_weights_check(false);
/// // SAFETY: pdc wrote the file, and nothing changes it while it is loaded.
/// let model = unsafe { options.load("minilm.pdc") }?;
/// # Ok::<(), pdc_runtime::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct LoadOptions {
    checks_weights: bool,
    threads: Option<usize>,
}

impl Default for LoadOptions {
    fn default() -> LoadOptions {
        LoadOptions { checks_weights: true, threads: None }
    }
}

impl LoadOptions {
    /// Whether loading compares the weights with their checksum, as it does by default. If not,
    /// they are not read until a run needs them, and damaged ones give wrong answers.
    #[must_use]
    pub fn with_weights_check(self, checks_weights: bool) -> LoadOptions {
        LoadOptions { checks_weights, ..self }
    }

    /// Like [`Model::with_threads`], but it holds for the check of the weights too.
    #[must_use]
    pub fn with_threads(self, threads: usize) -> LoadOptions {
        LoadOptions { threads: Some(threads), ..self }
    }

    /// Loads a file.
    ///
    /// # Safety
    ///
    /// As for [`Model::load`].
    pub unsafe fn load(self, path: impl AsRef<Path>) -> Result<Model, Error> {
        let path = path.as_ref();
        span!(INFO, "load", path = %path.display());
        // SAFETY: the caller keeps the file unchanged.
        let image = unsafe { Image::map(path) };
        let image = image.map_err(|cause| Error::Read { path: path.into(), cause })?;
        // SAFETY: the caller trusts the artifact.
        unsafe { self.load_image(image) }
    }

    /// Loads a copy of an artifact in memory.
    ///
    /// # Safety
    ///
    /// As for [`Model::from_bytes`].
    pub unsafe fn load_bytes(self, artifact: &[u8]) -> Result<Model, Error> {
        span!(INFO, "load", bytes = artifact.len());
        // SAFETY: the caller trusts the artifact.
        unsafe { self.load_image(Image::copy(artifact)?) }
    }

    /// Loads an artifact that is in the executable.
    ///
    /// # Safety
    ///
    /// As for [`Model::from_static`].
    pub unsafe fn load_static(self, artifact: &'static [u8]) -> Result<Model, Error> {
        span!(INFO, "load", bytes = artifact.len());
        // SAFETY: the caller trusts the artifact.
        unsafe { self.load_image(Image::of_static(artifact)?) }
    }

    /// Loads the model of an object file that the program is linked with.
    ///
    /// # Safety
    ///
    /// As for [`Model::from_linked`].
    pub unsafe fn load_linked(self, symbol: &'static Linked) -> Result<Model, Error> {
        span!(INFO, "load", bytes = symbol.artifact_bytes);
        // SAFETY: the caller vouches for the symbol, and trusts the artifact.
        unsafe { self.load_image(Image::of_linked(symbol)?) }
    }

    /// # Safety
    ///
    /// As for [`Program::new`].
    unsafe fn load_image(self, image: Image) -> Result<Model, Error> {
        let cpus = || thread::available_parallelism().map_or(1, usize::from);
        // SAFETY: passed on from the caller.
        let program = unsafe { Program::new(image.into(), &|_| Ok(())) }?;
        let model = Model::new(program, self.threads.unwrap_or_else(cpus))?;
        if self.checks_weights {
            model.verify_weights()?;
        }
        Ok(model)
    }
}
