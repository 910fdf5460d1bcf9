//! Operators for pdc graphs, written over the [`Builder`](pdc_ir::Builder).
//!
//! The IR has few ops. A batch norm, a pool or an LSTM is a function here, which adds several of
//! those to a graph. The importers and training's layers call these functions, and nothing here
//! knows a file format. An operator refuses operands that do not fit it with an error, or with a
//! check at run time if their sizes are symbolic.
//!
//! | Module | Operators |
//! |---|---|
//! | [`tensor`] | slices, reshapes, indexing, padding, ranges, reductions, searches and checks of shapes |
//! | [`math`] | elementwise functions and random numbers |
//! | [`linalg`] | einsum, determinants, inverses and Fourier transforms |
//! | [`loops`] | counted loops |
//! | [`nn`] | activations, normalisations and attention |
//! | [`spatial`] | convolutions and pools |
//! | [`vision`] | resizing, grid sampling, regions of interest and non-maximum suppression |
//! | [`recurrent`] | RNN, GRU and LSTM layers, and Viterbi decoding |
//! | [`classical`] | tree ensembles, linear models, support vector machines and their features |
//! | [`quantize`] | linear quantisation |
//! | [`training`] | losses, the formulas of optimisers, and changes to gradients |
//!
//! Operators on sequences of different lengths are in [`pdc_ir::ragged`].

pub mod classical;
pub mod linalg;
pub mod loops;
pub mod math;
pub mod nn;
pub mod quantize;
pub mod recurrent;
pub mod spatial;
pub mod tensor;
pub mod training;
pub mod vision;
