//! Loading a model, and reading its signature.

use std::ffi::{c_char, c_void};

use pdc_runtime::{Linked, LoadOptions, Model};

use crate::error::{Failure, PdcError, guarded};
use crate::outputs::{PdcOutputs, run};
use crate::pointers::{self, array, hand_out, reference};
use crate::signature::{PdcTensorInfo, Signature};
use crate::tensor::PdcTensor;

/// A compiled model. Any number of threads may run it at once.
pub struct PdcModel {
    pub(crate) model: Model,
    inputs: Signature,
    outputs: Signature,
}

impl PdcModel {
    fn new(model: Model) -> Result<PdcModel, Failure> {
        let inputs = Signature::new(model.inputs())?;
        let outputs = Signature::new(model.outputs())?;
        Ok(PdcModel { model, inputs, outputs })
    }
}

/// A flag for loading: do not compare the weights with their checksum. They are then not read until
/// a run needs them, and damaged ones give wrong answers.
pub const PDC_LOAD_SKIP_WEIGHTS_CHECK: u32 = 1;

fn options(threads: usize, flags: u32) -> Result<LoadOptions, Failure> {
    if flags & !PDC_LOAD_SKIP_WEIGHTS_CHECK != 0 {
        return Err(Failure::argument(format_args!("{flags} is not made of PDC_LOAD_ constants")));
    }
    let options =
        LoadOptions::default().with_weights_check(flags & PDC_LOAD_SKIP_WEIGHTS_CHECK == 0);
    Ok(if threads == 0 { options } else { options.with_threads(threads) })
}

/// Maps a `.pdc` file, and checks it and its weights. That check and each run may use `threads`
/// threads, counting the caller's: 1 starts none, and 0 means one for each CPU.
///
/// An artifact is native code, so load only those that you trust. While it is loaded, replace the
/// file only by renaming another over it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pdc_model_load(
    path: *const c_char,
    threads: usize,
    model: *mut *mut PdcModel,
) -> *mut PdcError {
    // SAFETY: passed on from the caller.
    unsafe { pdc_model_load_with(path, threads, 0, model) }
}

/// Like `pdc_model_load`, with `PDC_LOAD_` flags.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pdc_model_load_with(
    path: *const c_char,
    threads: usize,
    flags: u32,
    model: *mut *mut PdcModel,
) -> *mut PdcError {
    // SAFETY: the caller vouches for the pointers and for the file.
    unsafe {
        hand_out(model, "model", || {
            #[cfg(unix)]
            let path: &std::ffi::OsStr = std::os::unix::ffi::OsStrExt::from_bytes(
                pointers::string(path, "path")?.to_bytes(),
            );
            #[cfg(not(unix))]
            let path = pointers::text(path, "path")?;
            PdcModel::new(options(threads, flags)?.load(path)?)
        })
    }
}

/// Like `pdc_model_load`, for an artifact in memory, which it copies.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pdc_model_from_bytes(
    artifact: *const c_void,
    bytes: usize,
    threads: usize,
    model: *mut *mut PdcModel,
) -> *mut PdcError {
    // SAFETY: passed on from the caller.
    unsafe { pdc_model_from_bytes_with(artifact, bytes, threads, 0, model) }
}

/// Like `pdc_model_from_bytes`, with `PDC_LOAD_` flags.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pdc_model_from_bytes_with(
    artifact: *const c_void,
    bytes: usize,
    threads: usize,
    flags: u32,
    model: *mut *mut PdcModel,
) -> *mut PdcError {
    // SAFETY: the caller vouches for the pointers and for the artifact.
    unsafe {
        hand_out(model, "model", || {
            let artifact = array(artifact.cast(), bytes, "artifact")?;
            PdcModel::new(options(threads, flags)?.load_bytes(artifact)?)
        })
    }
}

/// Like `pdc_model_load`, for the symbol of an object file from `pdc compile --emit object`, which
/// is declared as in `extern const char digits_pdc[];`. It makes no page executable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pdc_model_from_linked(
    symbol: *const c_void,
    threads: usize,
    model: *mut *mut PdcModel,
) -> *mut PdcError {
    // SAFETY: passed on from the caller.
    unsafe { pdc_model_from_linked_with(symbol, threads, 0, model) }
}

/// Like `pdc_model_from_linked`, with `PDC_LOAD_` flags.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pdc_model_from_linked_with(
    symbol: *const c_void,
    threads: usize,
    flags: u32,
    model: *mut *mut PdcModel,
) -> *mut PdcError {
    // SAFETY: the caller vouches for the pointers, and a symbol lives as long as the program.
    unsafe {
        hand_out(model, "model", || {
            let symbol = reference(symbol.cast::<Linked>(), "symbol")?;
            PdcModel::new(options(threads, flags)?.load_linked(symbol)?)
        })
    }
}

/// Lists what a run takes. The list lives as long as the model.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pdc_model_inputs(
    model: *const PdcModel,
    infos: *mut *const PdcTensorInfo,
    count: *mut usize,
) -> *mut PdcError {
    // SAFETY: the caller vouches for the pointers.
    guarded(|| unsafe { reference(model, "model")?.inputs.lend(infos, count) })
}

/// Lists what a run gives. The list lives as long as the model.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pdc_model_outputs(
    model: *const PdcModel,
    infos: *mut *const PdcTensorInfo,
    count: *mut usize,
) -> *mut PdcError {
    // SAFETY: the caller vouches for the pointers.
    guarded(|| unsafe { reference(model, "model")?.outputs.lend(infos, count) })
}

/// Runs the model on `count` inputs, in any order. Its states start from their initial values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pdc_model_run(
    model: *const PdcModel,
    inputs: *const PdcTensor,
    count: usize,
    outputs: *mut *mut PdcOutputs,
) -> *mut PdcError {
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        run(inputs, count, outputs, |inputs| Ok(reference(model, "model")?.model.run(inputs)?))
    }
}

/// Frees a model that no call is using. Its sessions and outputs stay usable. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pdc_model_free(model: *mut PdcModel) {
    // SAFETY: the caller gives up the handle.
    unsafe { pointers::free(model) }
}
