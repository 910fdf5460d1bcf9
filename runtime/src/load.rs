//! The ways to load an artifact, and the choices that they share.

use std::path::Path;

use crate::image::Image;
use crate::loaded::LoadedLevel;
use crate::spans::span;
use crate::{Error, Linked, Model, pool};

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
}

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
    /// As for [`LoadedLevel::new`].
    unsafe fn load_image(self, image: Image) -> Result<Model, Error> {
        // SAFETY: passed on from the caller.
        let loaded = unsafe { LoadedLevel::new(image.into(), &|_| Ok(())) }?;
        let model = Model::new(loaded, self.threads.unwrap_or_else(pool::cpus))?;
        if self.checks_weights {
            model.verify_weights()?;
        }
        Ok(model)
    }
}
