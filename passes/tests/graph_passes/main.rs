//! Each graph pass gives the expected structure, and the interpreter's results stay the same.

mod assign_layout;
mod attention;
mod boundaries;
mod folding;
mod for_gpu;
mod harness;
mod hoist_slices;
mod infer_shapes;
mod inline_concats;
mod lowering;
mod order_kernels;
mod pipeline;
mod positions;
mod quantized;
mod random;
mod recognise;
mod simplify;
mod specialise;
mod split;
