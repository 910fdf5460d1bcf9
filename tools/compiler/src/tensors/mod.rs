//! Converting tensors and, with the feature `tensor-files`, reading and writing them: numpy's `.npy`
//! and `.npz`, `.safetensors`, and ONNX's `.pb`.

mod convert;
#[cfg(feature = "tensor-files")]
mod files;

pub use convert::{Converted, convert, from_runtime, to_runtime};
#[cfg(feature = "tensor-files")]
pub use files::{Format, check_format, map_array, read, read_array, write};
use pdc_ir::Tensor;

/// Tensors with their names.
pub type Named = Vec<(String, Tensor)>;

/// Gives the array of `numpy.savez(FILE, array)`, which numpy calls `arr_0`, the name of a model's
/// only input. `inputs` has each input's name and whether it is optional. Optional ones do
/// not count beside others. Any other tensors, or those for any other model, stay as they are.
pub fn name_lone_array<'a>(given: &mut Named, inputs: impl IntoIterator<Item = (&'a str, bool)>) {
    const UNNAMED: &str = "arr_0";
    let [(name, _)] = &mut given[..] else { return };
    let mut inputs = Vec::from_iter(inputs);
    if name != UNNAMED || inputs.iter().any(|&(input, _)| input == UNNAMED) {
        return;
    }
    if inputs.len() > 1 {
        inputs.retain(|&(_, is_optional)| !is_optional);
    }
    if let [(only, _)] = inputs[..] {
        *name = only.into();
    }
}
