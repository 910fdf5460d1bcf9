//! Lowering for a GPU, where a kernel needs many blocks of threads to keep the device busy.

pub(crate) mod split_reductions;
