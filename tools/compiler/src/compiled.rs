//! A model in native code, on its way to a file or to the runtime.

use std::fmt;
use std::io::Write;
use std::path::Path;

use pdc_codegen::Executable;
use pdc_runtime::{LoadOptions, Model};

use crate::error::replace;
use crate::{Backend, Options, Result};

/// The result of [`Source::compile`](crate::Source::compile).
pub struct Compiled(pub(crate) Executable);

impl Compiled {
    /// Writes the artifact to a new file and renames that to `path`. On an error an existing file
    /// stays as it was, and a process that has loaded the old one is never disturbed.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        replace(path.as_ref(), |sink| self.0.write(sink))
    }

    /// The contents of the `.pdc` file.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.to_bytes()
    }

    /// Like [`save`](Self::save), but it writes an object file for the target's linker. That has
    /// one global `symbol`, which [`Model::from_linked`] takes.
    pub fn save_object(&self, path: impl AsRef<Path>, symbol: &str) -> Result<()> {
        let bytes = self.0.object_file(symbol)?;
        replace(path.as_ref(), |sink| sink.write_all(&bytes))
    }

    /// Finds out before compiling whether [`save_object`](Self::save_object) would refuse this
    /// `symbol`, or a model with these options.
    pub fn check_object(options: &Options, symbol: &str) -> Result<()> {
        Ok(Executable::check_object_file(symbol, options.backend == Backend::Cuda)?)
    }

    /// Loads the artifact into this process, with no file.
    pub fn model(&self) -> Result<Model> {
        // The bytes never leave this process, so nothing can have damaged them.
        let unchecked = LoadOptions::default().with_weights_check(false);
        // SAFETY: this compiler has just made the artifact.
        Ok(unsafe { unchecked.load_bytes(&self.to_bytes()) }?)
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compiled").finish_non_exhaustive()
    }
}
