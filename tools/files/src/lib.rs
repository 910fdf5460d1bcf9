//! The files that pdc reads and writes, as bytes and tensors. It knows no graph and no model format.
//!
//! - [`read()`] and [`map`] bring a file into memory, and [`Foreign`] names one that is no model.
//! - [`replace()`] writes a file so that a crash leaves the old one or the new one. A [`draft`] does
//!   the same in separate steps.
//! - [`safetensors`], and `numpy` with the feature of that name, store any type of [`Array`].

mod array;
pub mod draft;
mod foreign;
#[cfg(feature = "numpy")]
pub mod numpy;
mod read;
mod replace;
pub mod safetensors;

pub use array::{Array, invalid};
pub use foreign::Foreign;
pub use read::{has_extension, map, open, read};
pub use replace::{Sink, replace, replace_regular};
