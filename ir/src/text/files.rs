//! A program on disk: its text, and its weights beside it.
//!
//! The two files change as one, although only one can be renamed at a time. New weights first go
//! under a *pending* name, which has their checksum in it. Renaming the text, which states that
//! checksum, is the moment of change. The weights then take their proper name, and until they have
//! it a reader finds them under the pending one.

use std::fmt::Display;
use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use pdc_files::Foreign;
use pdc_files::draft::{self, Draft, Drafts, behind_links, folder_of};

use super::weights::{Checksum, Keys, Reference};
use super::{header, printer, reader};
use crate::{Error, ErrorKind, Program, Result};

/// Writes a program to `path`, and its large tensors to that name with `.safetensors` appended. A
/// symbolic link stands for the file that it leads to.
///
/// Wherever an error, a kill or a power cut stops it, `path` holds the old program or the new one.
pub fn save(program: &Program, path: &Path) -> Result<()> {
    // As after a shell's `>>`. A model replaces its file, so what is there would be lost.
    if draft::is_descriptor(path) && fs::metadata(path).is_ok_and(|file| file.len() > 0) {
        return Err(failure("write", path)("a model cannot be appended to a file"));
    }
    save_in_steps(program, &behind_links(path), || {})
}

/// Calls `after_step` in each state that the folder passes through.
fn save_in_steps(program: &Program, path: &Path, mut after_step: impl FnMut()) -> Result<()> {
    let (statements, keys) = printer::statements(program);
    let text_draft = |weights: Option<&Reference>| {
        let draft = Draft::new(path)?;
        draft.file().write_all((header::spell(weights) + &statements).as_bytes())?;
        Ok(draft)
    };
    if keys.is_empty() {
        return text_draft(None).and_then(Draft::publish).map_err(failure("write", path));
    }

    let target = weights_beside(path);
    let (weights, checksum) = weights_draft(&keys, &target).map_err(failure("write", &target))?;
    let name = target.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let text = text_draft(Some(&Reference { name, checksum: Some(checksum) }));
    let text = text.and_then(Draft::flush).map_err(failure("write", path))?;
    let pending = checksum.pending(&target);
    after_step();

    let mut drafts = Drafts::lock();
    drafts.rename(&weights, &pending).map_err(failure("write", &pending))?;
    after_step();
    drafts.rename(&text, path).map_err(failure("write", path))?;
    after_step();
    draft::rename(&pending, &target).map_err(failure("write", &target))?;
    after_step();
    remove_pending(&target);
    Ok(())
}

fn weights_draft(keys: &Keys, target: &Path) -> io::Result<(draft::Flushed, Checksum)> {
    let draft = Draft::new(target)?;
    let checksum = keys.write(draft.file())?;
    Ok((draft.flush()?, checksum))
}

/// Removes what earlier saves left when they were killed. It only takes up room, so may also stay.
fn remove_pending(weights: &Path) {
    for entry in fs::read_dir(folder_of(weights)).into_iter().flatten().flatten() {
        let path = weights.with_file_name(entry.file_name());
        if Checksum::in_pending(&path).is_some_and(|it| it.pending(weights) == path) {
            let _ = fs::remove_file(path);
        }
    }
}

/// The text must be able to name the file, so this name is UTF-8 even if that of the text is not.
fn weights_beside(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    path.with_file_name(format!("{name}.safetensors"))
}

/// The files that [`save`] may write for this path. The last stands for the name that new weights
/// have for a moment, and is as long.
pub fn files_saved(path: &Path) -> [PathBuf; 3] {
    let weights = weights_beside(&behind_links(path));
    let pending = Checksum::default().pending(&weights);
    [path.into(), weights, pending]
}

/// Reads and verifies the program at `path`, with the weights file that it names.
pub fn load(path: &Path) -> Result<Program> {
    reader::read(&read_text(path)?, Some(folder_of(&behind_links(path)))).map_err(|error| {
        let located = Error::new(error.kind(), format!("{}, {}", path.display(), error.message()));
        error.origin().into_iter().fold(located, Error::at)
    })
}

/// The files that [`load`] may read for this path.
pub fn files_of(path: &Path) -> Result<Vec<PathBuf>> {
    let mut files = vec![path.into()];
    if let Some(weights) = reader::weights_reference(&read_text(path)?)? {
        files.extend(weights.places(folder_of(&behind_links(path))));
    }
    Ok(files)
}

fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = pdc_files::open(path).and_then(|mut file| file.read_to_end(&mut bytes));
    read.map_err(failure("read", path))?;
    if let Some(foreign) = Foreign::of(&bytes) {
        return Err(Error::new(ErrorKind::Text, format!("{}: {foreign}", path.display())));
    }
    String::from_utf8(bytes)
        .map_err(|_| failure("read", path)("it is not valid UTF-8: save it in that encoding"))
}

fn failure<E: Display>(action: &str, path: &Path) -> impl Fn(E) -> Error {
    move |cause| Error::new(ErrorKind::Io, format!("cannot {action} {}: {cause}", path.display()))
}

#[cfg(test)]
mod tests {
    use tempfile::{TempDir, tempdir};

    use super::*;
    use crate::{Builder, Op, Tensor};

    /// Programs that differ in both of their files, and whose keys and types agree.
    fn program(version: u8) -> Program {
        let mut b = Builder::new();
        let weight = b.constant(Tensor::vector(&[version; 40]));
        b.output(&version.to_string(), weight).unwrap();
        b.finish()
    }

    /// Which of those a folder holds.
    fn version_in(folder: &TempDir) -> u8 {
        let loaded = load(&folder.path().join("m.pdir")).unwrap();
        let version = loaded.outputs()[0].parse().unwrap();
        let weight = Op::Constant(Tensor::vector(&[version; 40]));
        assert_eq!(loaded.graph().nodes()[0].op, weight);
        version
    }

    fn names(folder: &TempDir) -> Vec<String> {
        let name = |entry: io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string();
        let mut names: Vec<_> = fs::read_dir(folder).unwrap().flat_map(name).collect();
        names.sort();
        names
    }

    /// Saves a version, and returns what `cp m.pdir*` would take after a kill at each step.
    fn stopped_saves(folder: &TempDir, version: u8) -> Vec<TempDir> {
        let mut copies = Vec::new();
        let copy = || {
            let copy = tempdir().unwrap();
            for name in names(folder).iter().filter(|name| name.starts_with("m.pdir")) {
                fs::copy(folder.path().join(name), copy.path().join(name)).unwrap();
            }
            copies.push(copy);
        };
        save_in_steps(&program(version), &folder.path().join("m.pdir"), copy).unwrap();
        assert_eq!(names(folder), ["m.pdir", "m.pdir.safetensors"]);
        assert_eq!(version_in(folder), version);
        copies
    }

    #[test]
    fn a_save_that_stops_at_any_step_leaves_the_old_program_or_the_new() {
        // The second save after a kill has other weights, or the very same.
        for (old_has_checksum, last) in [(true, 3), (true, 2), (false, 3)] {
            let folder = tempdir().unwrap();
            let path = folder.path().join("m.pdir");
            save(&program(1), &path).unwrap();
            if !old_has_checksum {
                let text = fs::read_to_string(&path).unwrap();
                fs::write(&path, text.replace(", crc32=", " // ")).unwrap();
            }
            let stopped = stopped_saves(&folder, 2);
            assert_eq!(Vec::from_iter(stopped.iter().map(version_in)), [1, 1, 2, 2]);

            for folder in stopped {
                let before = version_in(&folder);
                let versions = Vec::from_iter(stopped_saves(&folder, last).iter().map(version_in));
                assert_eq!(versions, [before, before, last, last]);
            }
        }
    }
}
