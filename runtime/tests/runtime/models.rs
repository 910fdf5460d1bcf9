//! Small models, and ways to run them, that several files use.

use pdc_format::{Fault, FaultKind, Place};
use pdc_runtime::{Error, Model, Outputs, Tensor};

use crate::builder::Builder;
use crate::kernels;

pub fn vector(elements: &[i64]) -> Tensor {
    Tensor::new([elements.len()], elements).unwrap()
}

pub fn scalar(value: i64) -> Tensor {
    Tensor::new([], [value]).unwrap()
}

/// The first output, or the error's message.
pub fn outcome(result: Result<Outputs, Error>) -> Result<Vec<i64>, String> {
    let outputs = result.map_err(|error| error.to_string())?;
    Ok(outputs.into_tensors()[0].as_slice().unwrap().to_vec())
}

/// Runs a model whose one input is "x".
pub fn run(model: &Model, x: &Tensor) -> Result<Vec<i64>, String> {
    outcome(model.run([("x", x.view())]))
}

/// `y = 33 * x`, by way of the arena and the scratch.
pub fn times_33() -> Builder {
    let mut builder = Builder::new();
    let (x, n) = builder.vector_input("x");
    let temporary = builder.reserve(n);
    let scratch = builder.register(256);
    builder.launch(kernels::through_scratch, &[temporary, x], n).scratch = scratch;
    let y = builder.new_output("y", n);
    builder.launch(kernels::add, &[y, temporary, x], n);
    builder
}

/// `y = [10, 20, 30][x]`, with the table among the weights.
pub fn lookup() -> Builder {
    let mut builder = Builder::new();
    let (x, n) = builder.vector_input("x");
    builder.store(&[-1_i64]);
    let table = Place::Weights(builder.store(&[10_i64, 20, 30]).offset);
    let y = builder.new_output("y", n);
    let size = builder.register(3);
    let launch = builder.launch(kernels::gather, &[y, table, x], n);
    launch.dims = vec![size];
    let origin = r#"Gather "/embed/Gather""#.into();
    launch.faults = vec![Fault { kind: FaultKind::IndexOutOfRange, origin }];
    builder
}

/// `y = [0, 1, 4, ...]` with `x` elements, in a list that grows by one on each turn of a loop.
pub fn squares() -> Builder {
    let mut builder = Builder::new();
    let count = builder.scalar_input("x");
    let list = builder.slot();
    let one = builder.register(1);
    builder.repeat(count, |builder, index| {
        let length = builder.compute(pdc_format::Arithmetic::Add, index, one);
        builder.allocate(list, length, true);
        builder.launch(kernels::store_square, &[Place::Slot(list)], one).dims = vec![index];
    });
    builder.output("y", list, count);
    builder
}
