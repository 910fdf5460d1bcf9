//! Lowering for a GPU, where each launch has a price, and a kernel needs many blocks of threads to
//! keep the device busy.

pub(crate) mod lay_out_weights;
pub(crate) mod split_reductions;
