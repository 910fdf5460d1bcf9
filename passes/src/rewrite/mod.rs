//! Rewrites that change a program's signature, its results, or the inputs that it accepts.
//!
//! A pass may do none of that, so these are not in the pipeline. The caller applies them first.

pub(crate) mod compare_offsets;
pub(crate) mod decoder;
pub(crate) mod narrow;
pub(crate) mod split;
pub(crate) mod tie;
pub(crate) mod unpad;
