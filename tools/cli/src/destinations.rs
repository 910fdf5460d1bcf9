//! The files that a command will write, and whether it may and can.

use std::collections::HashSet;
use std::path::{self, Component, Path, PathBuf};

use pdc_driver::{Error, ModelFormat, Result};
use pdc_files::draft::{Draft, behind_links, folder_of};
use pdc_files::has_extension;
use pdc_frontends::{onnx, paddle};
use pdc_ir::{Op, Program, text};
use pdc_train::Checkpoints;

use crate::flags::usage;

/// Every command that writes lists its results here, and calls [`check`](Self::check) before it
/// starts on its work.
#[derive(Default)]
pub struct Destinations {
    files: Vec<PathBuf>,
    checkpoints: Option<PathBuf>,
}

impl Destinations {
    /// Adds results of one file each.
    pub fn files<'a>(mut self, paths: impl IntoIterator<Item = &'a PathBuf>) -> Destinations {
        self.files.extend(paths.into_iter().filter(|path| !is_stream(path)).cloned());
        self
    }

    /// Adds models in text form, each with the weights beside it.
    pub fn models<'a>(mut self, paths: impl IntoIterator<Item = &'a PathBuf>) -> Destinations {
        self.files.extend(paths.into_iter().flat_map(|path| text::files_saved(path)));
        self
    }

    /// Adds the folder of a run's checkpoints, which the command makes if need be.
    pub fn checkpoints(self, folder: Option<&Path>) -> Destinations {
        Destinations { checkpoints: folder.map(resolved), ..self }
    }

    /// Refuses a result that would replace a file of the model, an input or another result, or that
    /// cannot be written. From here on, an interrupt leaves no draft behind.
    pub fn check<'a>(
        &self,
        model: &Path,
        inputs: impl IntoIterator<Item = &'a PathBuf>,
    ) -> Result<()> {
        if self.files.is_empty() && self.checkpoints.is_none() {
            return Ok(());
        }
        #[cfg(unix)]
        crate::interrupts::watch()?;
        self.spare(model, &Vec::from_iter(inputs))?;
        let mut files = self.files.iter().filter(|file| !self.is_made_later(folder_of(file)));
        files.try_for_each(|file| rehearse(file, 0))
    }

    fn spare(&self, model: &Path, inputs: &[&PathBuf]) -> Result<()> {
        // To list a model's files takes reading it, and a new file cannot be one of them.
        let replaces_any = self.files.iter().any(|file| file.exists());
        let model_files = if replaces_any { files_of(model)? } else { Vec::new() };
        for (position, file) in self.files.iter().enumerate() {
            let shown = file.display();
            let is_it = |other: &&PathBuf| is_same_file(file, other);
            let replacing = |what, read: &Path| {
                let read = read.display();
                usage(format_args!("the output {shown} would replace {what}, {read}"))
            };
            if let Some(read) = model_files.iter().find(is_it) {
                return Err(replacing("the model's own file", read));
            }
            if let Some(read) = inputs.iter().copied().find(is_it) {
                return Err(replacing("an input", read));
            }
            if self.files[..position].iter().any(|it| is_it(&it)) || self.is_for_checkpoints(file) {
                return Err(usage(format_args!("two results would go to {shown}")));
            }
        }
        if let Some(input) = inputs.iter().find(|input| self.is_for_checkpoints(input)) {
            let input = input.display();
            return Err(usage(format_args!("the checkpoints would replace an input, {input}")));
        }
        Ok(())
    }

    /// Whether the checkpoints need this path, for one of their files or for a folder.
    fn is_for_checkpoints(&self, path: &Path) -> bool {
        let Some(folder) = &self.checkpoints else { return false };
        let path = resolved(path);
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        folder.starts_with(&path) || (folder_of(&path) == folder && Checkpoints::owns(&name))
    }

    fn is_made_later(&self, folder: &Path) -> bool {
        !folder.exists() && self.checkpoints.iter().any(|it| it.starts_with(resolved(folder)))
    }
}

/// Refuses a result for which there is no room, if it will hold weights as large as `model`'s.
pub fn check_room(path: &Path, model: &Program) -> Result<()> {
    let constants = model.graph().nodes().iter().filter_map(|node| match &node.op {
        Op::Constant(tensor) => Some(tensor),
        _ => None,
    });
    // Equal ones are stored once.
    let distinct: HashSet<_> = constants.collect();
    let bytes = distinct.iter().map(|tensor| tensor.bytes().len() as u64).sum();
    if is_stream(path) { Ok(()) } else { rehearse(path, bytes) }
}

fn rehearse(path: &Path, bytes: u64) -> Result<()> {
    Draft::rehearse(&behind_links(path), bytes).map_err(|cause| Error::writing(path, cause))
}

/// A device or a pipe is written in place, and holds nothing that could be lost.
fn is_stream(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir())
}

fn files_of(model: &Path) -> Result<Vec<PathBuf>> {
    let parts = match ModelFormat::of(model)? {
        ModelFormat::Onnx => onnx::files_of(model).ok(),
        ModelFormat::Paddle => paddle::files_of(model).ok(),
        ModelFormat::Text => text::files_of(model).ok(),
        ModelFormat::Folder => {
            let folders = [model.into(), model.join("onnx")];
            let entries = folders.iter().flat_map(|it| it.read_dir()).flatten().flatten();
            Some(entries.map(|it| it.path()).filter(|it| !has_extension(it, "pdc")).collect())
        }
        _ => None,
    };
    // If the model cannot be read, loading it will say why, before anything is written.
    Ok(parts.into_iter().flatten().chain([model.into()]).collect())
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    // Hard links and mounts give one file several paths. The comparison opens both, so no pipes.
    let is_linked = || a.is_file() && b.is_file() && same_file::is_same_file(a, b).unwrap_or(false);
    resolved(a) == resolved(b) || is_linked()
}

/// A path with no link, `.` or `..`, although its last parts may not exist yet.
fn resolved(path: &Path) -> PathBuf {
    let path = behind_links(path);
    let path = path::absolute(&path).unwrap_or(path);
    path.canonicalize().unwrap_or_else(|_| {
        let mut folder = path.parent().map(resolved).unwrap_or_default();
        match path.components().next_back() {
            Some(Component::ParentDir) => drop(folder.pop()),
            last => folder.extend(last),
        }
        folder
    })
}
