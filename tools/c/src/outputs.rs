//! A run, and its results.

use std::collections::HashMap;
use std::ffi::c_char;

use pdc_runtime::{Outputs, TensorView};

use crate::error::{Failure, PdcError, guarded};
use crate::pointers::{self, array, hand_out, reference, store, text};
use crate::tensor::{Input, PdcOffsets, PdcTensor, number_of};

/// The tensors that a run gave.
pub struct PdcOutputs {
    tensors: Outputs,
    /// For each tensor, its levels, which point into `tensors`.
    offsets: HashMap<String, Vec<PdcOffsets>>,
}

impl PdcOutputs {
    fn new(tensors: Outputs) -> Result<PdcOutputs, Failure> {
        let mut offsets = HashMap::new();
        for (name, _) in tensors.iter() {
            let levels = tensors.offsets(name)?.into_iter();
            let levels = levels.map(|it| PdcOffsets { data: it.as_ptr(), count: it.len() });
            offsets.insert(name.into(), levels.collect());
        }
        Ok(PdcOutputs { tensors, offsets })
    }
}

/// Checks the inputs, gives them to `runner`, and hands out what it returns.
///
/// # Safety
///
/// The pointers must keep the header's contract.
pub(crate) unsafe fn run(
    inputs: *const PdcTensor,
    count: usize,
    outputs: *mut *mut PdcOutputs,
    runner: impl FnOnce(Vec<(&str, TensorView)>) -> Result<Outputs, Failure>,
) -> *mut PdcError {
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        hand_out(outputs, "outputs", || {
            let inputs = array(inputs, count, "inputs")?.iter().map(|tensor| Input::new(tensor));
            let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
            PdcOutputs::new(runner(inputs.iter().map(Input::named).collect())?)
        })
    }
}

/// Describes the named output in `tensor`, whose name is then `name` itself. Its other pointers
/// live as long as `outputs`. Under another name, it can be the input of another run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pdc_outputs_get(
    outputs: *const PdcOutputs,
    name: *const c_char,
    tensor: *mut PdcTensor,
) -> *mut PdcError {
    guarded(|| {
        // SAFETY: the caller vouches for the pointer.
        let outputs = unsafe { reference(outputs, "outputs") }?;
        // SAFETY: as above.
        let key = unsafe { text(name, "name") }?;
        let found = outputs.tensors.tensor(key)?;
        let offsets = &outputs.offsets[key];
        let description = PdcTensor {
            name,
            dtype: number_of(found.dtype())?,
            rank: found.shape().len(),
            shape: found.shape().as_ptr(),
            data: found.as_bytes().as_ptr().cast(),
            bytes: found.as_bytes().len(),
            levels: offsets.len(),
            offsets: offsets.as_ptr(),
        };
        // SAFETY: and for this one.
        unsafe { store(tensor, description, "tensor") }
    })
}

/// Frees the outputs of a run. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pdc_outputs_free(outputs: *mut PdcOutputs) {
    // SAFETY: the caller gives up the handle.
    unsafe { pointers::free(outputs) }
}
