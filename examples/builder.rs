//! Builds a program in Rust, compiles it in memory and runs it: a network that computes XOR.
//!
//! ```sh
//! cargo run --release --example builder
//! ```

use pdc_compiler::ir::{self, Builder, DType, Dim, Program, Type};
use pdc_compiler::runtime::Tensor;
use pdc_compiler::{Options, Result, Source};

/// `relu(a + b) - 2 relu(a + b - 1)`, for any number of pairs `(a, b)`.
fn xor() -> ir::Result<Program> {
    let mut b = Builder::new();
    let pairs = b.input("pairs", Type::new(DType::F32, [Dim::named("batch"), 2.into()]))?;

    let weights = b.constant(ir::Tensor::new(&[2, 2], &[1.0_f32; 4])?);
    let bias = b.constant(ir::Tensor::vector(&[0.0_f32, -1.0]));
    let sums = b.matmul(pairs, weights)?;
    let shifted = b.add(sums, bias)?;
    let hidden = b.relu(shifted)?;

    let weights = b.constant(ir::Tensor::new(&[2, 1], &[1.0_f32, -2.0])?);
    let result = b.matmul(hidden, weights)?;
    b.output("xor", result)?;
    Ok(b.finish())
}

fn main() -> Result<()> {
    let source = Source::new(xor()?, &Options::default())?;
    println!("{}", ir::text::print(source.program()));
    let model = source.compile()?.model()?;

    let pairs = [[0.0_f32, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]];
    let input = Tensor::new([pairs.len(), 2], pairs.as_flattened())?;
    let outputs = model.run([("pairs", input.view())])?;
    for ([a, b], result) in pairs.iter().zip(outputs.get::<f32>("xor")?) {
        println!("{a} xor {b} = {result}");
    }
    Ok(())
}
