//! Runs a compiled model with nothing but `pdc-runtime`.
//!
//! ```sh
//! cargo run --release -- compile examples/digits.pdir -o digits.pdc
//! cargo run --release -p pdc-runtime --example embed -- digits.pdc
//! ```

use std::path::Path;
use std::process::ExitCode;

use pdc_runtime::{Error, Model, Tensor};

const DRAWING: [&str; 5] = [
    "###", //
    "..#", //
    ".##", //
    "..#", //
    "###",
];

fn read_digit(artifact: &Path) -> Result<(), Error> {
    // SAFETY: pdc wrote the artifact, and it is only ever replaced by a rename.
    let model = unsafe { Model::load(artifact) }?.with_threads(1);

    let ink: Vec<f32> = DRAWING.concat().chars().map(|pixel| f32::from(pixel == '#')).collect();
    let images = Tensor::new([1, 5, 3], ink)?;
    let outputs = model.run([("images", images.view())])?;

    let digit = outputs.get::<i64>("digit")?[0];
    let confidence = outputs.get::<f32>("confidence")?[0];
    println!("{}\nis a {digit}, with confidence {confidence:.2}", DRAWING.join("\n"));
    Ok(())
}

fn main() -> ExitCode {
    let Some(artifact) = std::env::args_os().nth(1) else {
        eprintln!("usage: embed digits.pdc");
        return ExitCode::from(2);
    };
    match read_digit(artifact.as_ref()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
