//! Finding the files of a model.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use pdc_files::has_extension;
use pdc_ir::Tensor;

use super::program::Stored;
use super::{pickled, unfit, weights};
use crate::Error;
use crate::files::Reader;

/// In order of preference, as Paddle 3 has it.
const PROGRAMS: [&str; 2] = ["json", "pdmodel"];
const WEIGHTS: &str = "pdiparams";
const PICKLES: [&str; 2] = ["pdparams", "pdopt"];

/// The names that Fluid's files have in their folder.
const FLUID_PROGRAMS: [&str; 2] = ["__model__", "model"];
const FLUID_WEIGHTS: [&str; 2] = ["__params__", "params"];

/// Whether a path is meant for [`load`](super::load): a folder, a file with one of Paddle's
/// names, or the prefix of such a file.
pub fn is_model(path: &Path) -> bool {
    let mut extensions = PROGRAMS.iter().chain(&PICKLES).chain(&[WEIGHTS]);
    match path.is_file() {
        true => is_fluid(path) || extensions.any(|it| has_extension(path, it)),
        false => path.is_dir() || extensions.any(|it| suffixed(path, it).is_file()),
    }
}

/// Any file may be called `model` or `params`, so those count only as a pair.
fn is_fluid(path: &Path) -> bool {
    let [marked, plain] = [0, 1].map(|at| [FLUID_PROGRAMS[at], FLUID_WEIGHTS[at]]);
    let is_pair = || plain.iter().all(|name| path.with_file_name(name).is_file());
    is_called(path, marked) || (is_called(path, plain) && is_pair())
}

fn is_called(path: &Path, names: [&str; 2]) -> bool {
    names.iter().any(|name| path.ends_with(name))
}

/// A prefix may have dots of its own.
fn suffixed(prefix: &Path, extension: &str) -> PathBuf {
    let mut name = prefix.as_os_str().to_owned();
    name.extend([".", extension].map(std::ffi::OsStr::new));
    name.into()
}

/// The file with the program of the model that a path names.
pub(super) fn program_file(path: &Path) -> Result<PathBuf, Error> {
    if !path.is_file() {
        return match with_prefix(path) {
            Err(_) if path.is_dir() => in_folder(path),
            found => found,
        };
    }
    match path {
        _ if has_extension(path, WEIGHTS) => with_prefix(&path.with_extension("")),
        _ if PICKLES.iter().any(|extension| has_extension(path, extension)) => Err(pickled()),
        _ if is_called(path, FLUID_WEIGHTS) => {
            let [marked, plain] = FLUID_PROGRAMS.map(|name| path.with_file_name(name));
            let missing = unfit(format!("the program is missing: there is no {marked:?}"));
            [marked, plain].into_iter().find(|it| it.is_file()).ok_or(missing)
        }
        _ => Ok(path.into()),
    }
}

fn with_prefix(prefix: &Path) -> Result<PathBuf, Error> {
    let [pir, desc] = PROGRAMS.map(|extension| suffixed(prefix, extension));
    match (pir.is_file(), desc.is_file()) {
        (true, has_desc) if !has_desc || starts_as_pir(&pir) => Ok(pir),
        (_, true) => Ok(desc),
        _ if suffixed(prefix, PICKLES[0]).is_file() => Err(pickled()),
        _ => Err(unfit(format!("the program is missing: there is no {pir:?} or {desc:?}"))),
    }
}

/// Models come with configuration files that are JSON too.
fn starts_as_pir(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(256).read_to_end(&mut start));
    read.is_ok() && String::from_utf8_lossy(&start).contains("\"base_code\"")
}

fn in_folder(folder: &Path) -> Result<PathBuf, Error> {
    let unreadable = |cause| Error::Read { path: folder.into(), cause };
    let mut prefixes = Vec::new();
    let mut has_pickle = false;
    for entry in fs::read_dir(folder).map_err(unreadable)? {
        let path = entry.map_err(unreadable)?.path();
        // macOS puts a hidden `._NAME` beside each file of an archive.
        if !path.is_file() || path.file_name().is_some_and(|it| it.as_encoded_bytes()[0] == b'.') {
            continue;
        }
        has_pickle |= has_extension(&path, PICKLES[0]);
        let is_pir = has_extension(&path, PROGRAMS[0]) && starts_as_pir(&path);
        if is_pir || has_extension(&path, PROGRAMS[1]) || has_extension(&path, WEIGHTS) {
            prefixes.push(path.with_extension(""));
        }
    }
    prefixes.sort();
    prefixes.dedup();
    let fluid = FLUID_PROGRAMS.map(|name| folder.join(name)).into_iter().find(|it| it.is_file());
    match (&prefixes[..], fluid) {
        ([prefix], _) => with_prefix(prefix),
        ([], Some(program)) => Ok(program),
        ([], None) if has_pickle => Err(pickled()),
        ([], None) => {
            Err(unfit("the folder holds no Paddle model: no .json, .pdmodel or __model__ file"))
        }
        _ => Err(unfit(format!("the folder holds several models, so name one: {prefixes:?}"))),
    }
}

/// The names that one file with all of a program's weights may have.
pub(super) fn combined_files(program: &Path) -> Vec<PathBuf> {
    match program.extension() {
        Some(_) => vec![program.with_extension(WEIGHTS)],
        None => FLUID_WEIGHTS.map(|name| program.with_file_name(name)).into(),
    }
}

/// Reads the stored variables from one file beside the program, or from a file each.
pub(super) fn weights(
    reader: Reader,
    program: &Path,
    stored: &[Stored],
) -> Result<Vec<Tensor>, Error> {
    let candidates = combined_files(program);
    if let Some(path) = candidates.iter().find(|path| path.exists()) {
        return weights::combined(reader.whole(path)?, stored, &format!("the weights in {path:?}"));
    }
    let own_file = |variable: &Stored| program.with_file_name(&variable.name);
    if !stored.is_empty() && !stored.iter().any(|variable| own_file(variable).is_file()) {
        let has_pickle = program.with_extension(PICKLES[0]).is_file();
        let advice = if has_pickle { format!(", and {}", pickled()) } else { String::new() };
        return Err(unfit(format!("the weights file {:?} is missing{advice}", candidates[0])));
    }
    let read = |variable: &Stored| {
        let path = own_file(variable);
        let bytes = reader.beside(program, &variable.name);
        let bytes = bytes.map_err(|cause| Error::Read { path: path.clone(), cause })?;
        let place = format!("the weights in {path:?}");
        Ok(weights::combined(bytes, std::slice::from_ref(variable), &place)?.remove(0))
    };
    stored.iter().map(read).collect()
}
