//! The far end of `emulated.py`: runs an artifact with only the runtime, which is quick to build.
//!
//! Tensor `i` is the file `i` beside the artifact, and three words: its name, type and shape. Those
//! of the inputs follow the artifact on the command line, and those of the outputs are printed.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use pdc_runtime::{DType, Model, Tensor};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(env::args());
    let artifact = Path::new(&arguments[1]);
    let file = |index: usize| artifact.with_file_name(index.to_string());
    let mut inputs = Vec::new();
    for (index, [name, dtype, shape]) in arguments[2..].as_chunks().0.iter().enumerate() {
        let dtype = DType::from_name(dtype).ok_or("no such type")?;
        let shape: Vec<usize> =
            shape.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
        inputs.push((name.as_str(), Tensor::from_bytes(dtype, shape, &fs::read(file(index))?)?));
    }

    // SAFETY: pdc has just written it.
    let model = unsafe { Model::load(artifact) }?;
    let outputs = model.run(inputs.iter().map(|(name, tensor)| (*name, tensor.view())))?;
    for (index, (name, tensor)) in outputs.iter().enumerate() {
        let shape = Vec::from_iter(tensor.shape().iter().map(usize::to_string)).join(" ");
        print!("{name}\0{}\0{shape}\0", tensor.dtype());
        fs::write(file(index), tensor.as_bytes())?;
    }
    Ok(())
}
