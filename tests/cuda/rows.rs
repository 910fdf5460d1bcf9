//! Products with one row or a few, which stream their right operand.

use pdc_compiler::ir::Program;
use pdc_compiler::{Source, WeightFormat};

use crate::harness::{check_with, cuda};
use crate::support::parse;

/// `y = max(x w, z)`, where `w` is stored with its depth contiguous. It is a weight if there is an
/// expression for it, and otherwise an input.
fn layer(dtype: &str, [rows, depth, columns]: [&str; 3], weights: Option<String>) -> Program {
    let weights = weights.unwrap_or_else(|| format!(r#"input "w" : {dtype}[{columns}, {depth}]"#));
    parse(&format!(
        r#"%x = input "x" : {dtype}[{rows}, {depth}]
        %z = input "z" : {dtype}[{rows}, {columns}]
        %w = {weights}
        %right = transpose %w, [1, 0]
        %product = matmul %x, %right
        %y = max %product, %z
        output "y", %y"#
    ))
}

/// A constant of -1, 0 and 1, which any format holds, and whose sums are exact in any order.
fn weights(dtype: &str, depth: usize, columns: usize) -> Option<String> {
    let elements = (0..depth * columns).map(|at| ((at * at + at / 7) % 3) as i64 - 1);
    let elements = Vec::from_iter(elements.map(|element| element.to_string()));
    Some(format!("constant [{}] : {dtype}[{columns}, {depth}]", elements.join(", ")))
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn few_rows_stream_weights_of_any_depth() {
    let sizes = [0, 1, 2, 4, 5].map(|rows| [rows, 0, 0]);
    // Teams of less than a warp, of several warps, and of a whole block that takes two rounds.
    for (dtype, depth) in [("f16", 200), ("bf16", 2568), ("f32", 2051)] {
        let program = layer(dtype, ["n", &depth.to_string(), "11"], weights(dtype, depth, 11));
        check_with(&cuda(), &program, &["matmul_rows", "load_once("], &sizes, 0.0);
    }
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn the_streamed_operand_may_be_an_input_of_any_size() {
    let sizes = [[1, 0, 3], [2, 1, 1], [3, 70, 0], [1, 2100, 5]];
    check_with(&cuda(), &layer("f32", ["n", "m", "j"], None), &["matmul_rows"], &sizes, 0.0);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn narrow_weights_are_read_as_they_are_stored() {
    let program = layer("f32", ["n", "1028", "7"], weights("f32", 1028, 7));
    for (format, load) in [
        (WeightFormat::Int8, "load_once((const i8x4*)"),
        (WeightFormat::F16, "load_once((const f16x4*)"),
    ] {
        check_with(&cuda().with_weights(format), &program, &[load], &[[1, 0, 0], [3, 0, 0]], 1e-4);
    }
}

#[test]
fn a_known_row_needs_no_tiles() {
    let program = layer("f16", ["1", "256", "96"], weights("f16", 256, 96));
    let lowered = Source::new(program, &cuda()).unwrap().dump_after("lower").unwrap().to_string();
    assert!(lowered.contains("matmul_rows") && !lowered.contains("tiles"), "{lowered}");
}
