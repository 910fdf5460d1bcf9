//! Passes that bring a graph to a canonical form, however its exporter spelled it: sizes are
//! checked, formulas become composite ops, images are channels-last, and constants are folded.
//!
//! `simplify`, `fold_constants`, `cse` and `dce` also clean up after the later passes.

pub(crate) mod assign_layout;
pub(crate) mod bounds;
pub(crate) mod cse;
pub(crate) mod dce;
pub(crate) mod fold_batch_norm;
pub(crate) mod fold_constants;
pub(crate) mod fold_positions;
pub(crate) mod fold_shapes;
pub(crate) mod hoist_slices;
pub(crate) mod infer_shapes;
pub(crate) mod recognise;
pub(crate) mod simplify;
pub(crate) mod sink;
pub(crate) mod specialise;
pub(crate) mod straight_through;
pub(crate) mod widen_halves;
