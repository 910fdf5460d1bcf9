//! What the fuzz targets share.

pub mod mutation;

use std::ops::ControlFlow;

use pdc_ir::Program;

/// Runs the graph passes, which may refuse a verified program but never break it.
pub fn run_passes(program: Program) {
    let options = pdc_passes::Options::default();
    if let Err(error) = pdc_passes::run(program, &options, |_, _| ControlFlow::Continue(())) {
        assert!(!error.is_fault(), "{error}");
    }
}
