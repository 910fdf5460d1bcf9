//! A program on disk: its text, and its weights beside it.

use std::fmt::Display;
use std::fs;
use std::io::Write;
use std::path::Path;

use super::{printer, reader};
use crate::draft::{Draft, behind_links, folder_of};
use crate::{Error, ErrorKind, Program, Result};

/// Writes a program to `path`, and its large tensors to that name with `.safetensors` appended. A
/// symbolic link stands for the file that it leads to.
///
/// Both files are complete before either replaces an older one.
pub fn save(program: &Program, path: &Path) -> Result<()> {
    let path = behind_links(path);
    let (statements, keys) = printer::statements(program);
    let mut drafts = Vec::new();
    let mut weights_name = None;
    if !keys.is_empty() {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let target = path.with_file_name(weights_name.insert(format!("{name}.safetensors")));
        drafts.push((filled(&target, |draft| keys.write(draft.path()))?, target));
    }
    let text = printer::header(weights_name.as_deref()) + &statements;
    drafts.push((filled(&path, |draft| draft.file().write_all(text.as_bytes()))?, path));
    for (draft, target) in drafts {
        draft.publish().map_err(|error| failure("write", &target, error))?;
    }
    Ok(())
}

/// Reads and verifies the program at `path`, with the weights file that it names.
pub fn load(path: &Path) -> Result<Program> {
    let text = fs::read_to_string(path).map_err(|error| failure("read", path, error))?;
    reader::read(&text, Some(folder_of(&behind_links(path)))).map_err(|error| {
        let located = Error::new(error.kind(), format!("{}, {}", path.display(), error.message()));
        error.origin().into_iter().fold(located, Error::at)
    })
}

fn filled<E: Display>(target: &Path, fill: impl FnOnce(&Draft) -> Result<(), E>) -> Result<Draft> {
    let draft = Draft::new(target).map_err(|error| failure("write", target, error))?;
    fill(&draft).map_err(|error| failure("write", target, error))?;
    Ok(draft)
}

fn failure(action: &str, path: &Path, cause: impl Display) -> Error {
    Error::new(ErrorKind::Io, format!("cannot {action} {}: {cause}", path.display()))
}
