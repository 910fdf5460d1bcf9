//! A program on disk: its text, and its weights beside it.

use std::fmt::Display;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::{printer, reader};
use crate::{Error, ErrorKind, Program, Result};

/// Writes a program to `path`, and its large tensors to that name with `.safetensors` appended.
///
/// Both files are complete before either replaces an older one.
pub fn save(program: &Program, path: &Path) -> Result<()> {
    let (statements, keys) = printer::statements(program);
    let mut drafts = Vec::new();
    let mut weights_name = None;
    if !keys.is_empty() {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let name = weights_name.insert(format!("{name}.safetensors"));
        drafts.push(Draft::write(&folder_of(path).join(name), |file| keys.write(file))?);
    }
    let text = printer::header(weights_name.as_deref()) + &statements;
    drafts.push(Draft::write(path, |file| fs::write(file, text))?);
    drafts.into_iter().try_for_each(Draft::publish)
}

/// Reads and verifies the program at `path`, with the weights file that it names.
pub fn load(path: &Path) -> Result<Program> {
    let text = fs::read_to_string(path).map_err(|error| failure("read", path, error))?;
    reader::read(&text, Some(folder_of(path))).map_err(|error| {
        let located = Error::new(error.kind(), format!("{}, {}", path.display(), error.message()));
        error.origin().into_iter().fold(located, Error::at)
    })
}

/// A file under a temporary name, which is removed unless it is published.
struct Draft {
    file: NamedTempFile,
    target: PathBuf,
}

impl Draft {
    fn write<E: Display>(
        target: &Path,
        fill: impl FnOnce(&Path) -> Result<(), E>,
    ) -> Result<Draft> {
        if target.exists() && !target.is_file() {
            return Err(failure("write", target, "it is no regular file"));
        }
        // `tempfile` would make the file readable by its owner only.
        let file = tempfile::Builder::new()
            .make_in(folder_of(target), |path| File::create_new(path))
            .map_err(|error| failure("write", target, error.kind()))?;
        fill(file.path()).map_err(|error| failure("write", target, error))?;
        Ok(Draft { file, target: target.into() })
    }

    fn publish(self) -> Result<()> {
        let Draft { file, target } = self;
        file.persist(&target).map(drop).map_err(|error| failure("write", &target, error.error))
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn failure(action: &str, path: &Path, cause: impl Display) -> Error {
    Error::new(ErrorKind::Io, format!("cannot {action} {}: {cause}", path.display()))
}
