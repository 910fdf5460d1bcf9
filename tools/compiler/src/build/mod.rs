//! Compiling from a build script.
//!
//! ```no_run
//! # use pdc_driver as pdc_compiler;
//! // build.rs
//! fn main() -> pdc_compiler::Result<()> {
//!     pdc_compiler::build::embed("digits", "models/digits.pdir", &Default::default())
//! }
//! ```
//!
//! The crate then declares the model with [`include_model!`](pdc_runtime::include_model), and needs
//! no part of the compiler when it runs.

mod fields;
#[cfg(test)]
mod tests;
mod watch;
mod wrapper;

use std::env;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::error::replace;
use crate::{Backend, Error, ErrorKind, Options, Result, Source};

/// Compiles a model for the crate's target, as the module `name`: `include_model!(mod NAME)`.
///
/// Unless the options name [CPU levels](Options::with_cpu), the model gets all of them, so that the
/// executable does not depend on the machine that built it.
///
/// Cargo runs the script again when anything in the model's folder changes, so give it its own.
pub fn embed(name: &str, model: impl AsRef<Path>, options: &Options) -> Result<()> {
    if !fields::is_identifier(name) {
        let cause = format!("{name:?} cannot name a module: use a to z, digits and _");
        return Err(Error::new(ErrorKind::Usage, cause));
    }
    let model = model.as_ref();
    let out = PathBuf::from(from_cargo("OUT_DIR")?);
    let target = from_cargo("TARGET")?;
    let source = Source::load(model, &for_target(options, &target.to_string_lossy())?)?;

    let watched = watch::paths(model, from_cargo("CARGO_MANIFEST_DIR")?.as_ref(), &out);
    for path in watched.map_err(|cause| Error::reading(model, cause))? {
        println!("cargo::rerun-if-changed={}", path.display());
    }
    source.compile()?.save(out.join(format!("{name}.pdc")))?;
    let wrapper = wrapper::source(source.program());
    replace(&out.join(format!("{name}.rs")), |sink| sink.write_all(wrapper.as_bytes()))
}

fn from_cargo(variable: &str) -> Result<OsString> {
    let cause = || format!("{variable} is not set: call `embed` from a build script");
    env::var_os(variable).ok_or_else(|| Error::new(ErrorKind::Usage, cause()))
}

fn for_target(options: &Options, triple: &str) -> Result<Options> {
    if triple.contains("-apple-ios") {
        let cause = "iOS forbids loading code, so link the model: see `Compiled::save_object`";
        return Err(Error::new(ErrorKind::Usage, cause));
    }
    let mut options = options.clone();
    if options.backend != Backend::Cuda {
        options.target.get_or_insert_with(|| triple.into());
        options.cpu.get_or_insert_with(|| "all".into());
    }
    Ok(options)
}
