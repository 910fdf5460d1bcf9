//! Checkpoints on disk: the format of one file, the folder of a run, and what identifies that run.

pub(crate) mod file;
pub(crate) mod fingerprint;
pub(crate) mod folder;

use std::fmt::Display;

use pdc_driver::{Error, ErrorKind};

/// The error for a checkpoint that cannot be used. `predicate` follows "the checkpoint".
pub(crate) fn refusal(predicate: impl Display) -> Error {
    Error::new(ErrorKind::Data, format_args!("the checkpoint {predicate}"))
}
