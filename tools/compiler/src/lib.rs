//! The driver of pdc's compiler. A [`Source`] imports a model, runs the passes on it and generates
//! its code, as the [`Options`] say.
//!
//! Use it through the `pdc-compiler` crate, which has all these names, and the trainer's too.

pub mod build;
pub mod check;
mod compiled;
mod dump;
mod error;
mod folder;
mod options;
#[cfg(feature = "page")]
mod page;
mod pipeline;
mod source;
mod stage;
pub mod tensors;
mod trace;

pub use compiled::Compiled;
pub use dump::Dump;
pub use error::{Error, ErrorKind, Result};
pub use options::{Backend, Options};
#[cfg(feature = "page")]
pub use page::Page;
pub use source::{ModelFormat, Source};
pub use stage::Stage;
pub use trace::Trace;
