//! Imports PaddlePaddle inference models, as ProgramDesc or as PIR.
//!
//! Each format has a reader that gives the same imperative program over mutable variables. That
//! is pruned, and then run symbolically: a variable holds whichever value was last written to it.

mod desc;
mod files;
mod import;
mod liveness;
mod node;
mod ops;
mod pir;
mod program;
mod proto;
mod structural;
mod table;
#[cfg(test)]
mod tests;
mod weights;

use std::path::{Path, PathBuf};

pub use bytes::Bytes;
pub use files::is_model;

pub use crate::Options;

use crate::Error;
use crate::files::{Reader, refuse_foreign};
use program::ParsedProgram;

/// Imports the model that a path names: its program file, its `.pdiparams` file, the prefix that
/// the two share, or the folder that they are in.
pub fn load(path: &Path, options: &Options) -> Result<pdc_ir::Program, Error> {
    load_with(Reader::COPYING, path, options)
}

/// Like [`load`], but it maps the files, so that the weights may be larger than memory.
///
/// # Safety
///
/// No file of the model may change while the program, or any tensor from it, is in use.
pub unsafe fn load_mapped(path: &Path, options: &Options) -> Result<pdc_ir::Program, Error> {
    // SAFETY: the caller promises that the files stay as they are.
    load_with(unsafe { Reader::mapping() }, path, options)
}

fn load_with(reader: Reader, path: &Path, options: &Options) -> Result<pdc_ir::Program, Error> {
    let (path, program) = open(path)?;
    let weights = files::weights(reader, &path, &program.stored)?;
    Ok(import::import(program, weights, options)?)
}

/// The file with a model's program, and all those that may hold its weights.
pub fn files_of(path: &Path) -> Result<Vec<PathBuf>, Error> {
    let (path, program) = open(path)?;
    let own = program.stored.iter().map(|variable| path.with_file_name(&variable.name));
    Ok(own.chain(files::combined_files(&path)).chain([path.clone()]).collect())
}

fn open(path: &Path) -> Result<(PathBuf, ParsedProgram), Error> {
    let path = files::program_file(path)?;
    let bytes = Reader::COPYING.whole(&path)?;
    let program = read(bytes, pdc_files::has_extension(&path, "json"))?;
    Ok((path, program))
}

/// Imports a model from the content of its `.pdmodel` or `.json` file, and of its `.pdiparams`
/// file. A model with no parameters has no such file, and takes no bytes for it.
pub fn from_bytes(
    program: impl Into<Bytes>,
    weights: impl Into<Bytes>,
    options: &Options,
) -> Result<pdc_ir::Program, Error> {
    let program = read(program.into(), false)?;
    let weights = weights::combined(weights.into(), &program.stored, "the weights")?;
    Ok(import::import(program, weights, options)?)
}

fn read(bytes: Bytes, is_json: bool) -> Result<ParsedProgram, Error> {
    refuse_lookalikes(&bytes)?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    // A ProgramDesc starts with a line feed and a length, which may be the code of a brace.
    if is_json || (text.trim_ascii_start().starts_with(b"{") && !desc::decodes(&bytes)) {
        pir::read(text)
    } else {
        desc::read(bytes)
    }
}

/// Names the files that people have in place of a program or its weights.
fn refuse_lookalikes(bytes: &[u8]) -> Result<(), Error> {
    refuse_foreign(bytes)?;
    match bytes {
        [0x80, 2..=5, ..] => Err(pickled()),
        _ => Ok(()),
    }
}

fn pickled() -> Error {
    unfit(
        "a Python pickle, as `paddle.save` writes to .pdparams, holds weights and no program: \
         export the model with `paddle.jit.save(layer, PREFIX, input_spec=[...])`, and give PREFIX",
    )
}

/// An error in how a model is put together. The caller may add the source node.
fn invalid(message: impl Into<String>) -> pdc_ir::Error {
    pdc_ir::Error::new(pdc_ir::ErrorKind::Type, message)
}

fn unfit(message: impl Into<String>) -> Error {
    invalid(message).into()
}
