//! Programs that invite an optimisation which would change their result.

mod support;

use pdc_compiler::ir::{Element, Tensor};

use support::{Feed, compile, difference, extremes, parse, run};

fn tensor<T: Element>(shape: &[usize], elements: &[T]) -> Tensor {
    Tensor::new(shape, elements).unwrap()
}

fn floats(shape: &[usize], elements: &[f32]) -> Tensor {
    tensor(shape, elements)
}

/// Checks the generated code's outputs, with every pass and with the fewest.
#[track_caller]
fn assert_gives(statements: &str, inputs: &[(&str, Tensor)], expected: &[Tensor]) {
    let feed: Feed = inputs.iter().map(|(name, x)| (name.to_string(), x.clone())).collect();
    for options in extremes() {
        let mut session = compile(&parse(statements), &options).unwrap().session();
        // A second run shows whether the first wrote over a constant.
        for _ in 0..2 {
            let found = run(&mut session, &feed).unwrap();
            assert_eq!(found.len(), expected.len());
            for (found, expected) in found.iter().zip(expected) {
                assert_eq!(difference(found, expected, 1e-6), None, "{options:?}");
            }
        }
    }
}

#[test]
fn two_casts_are_not_one() {
    let program = r#"%x = input "x" : f32[n]
        %whole = cast %x : i32[n]
        %flags = cast %whole : bool[n]
        %back = cast %whole : f32[n]
        output "flags", %flags
        output "back", %back"#;
    let expected = [tensor(&[3], &[false, false, true]), floats(&[3], &[0., 0., -2.])];
    assert_gives(program, &[("x", floats(&[3], &[0.9, -0.1, -2.5]))], &expected);
}

#[test]
fn a_sum_that_enlarges_a_product_is_not_its_bias() {
    let program = r#"%x = input "x" : f32[2, 2]
        %row = input "row" : f32[1, 3]
        %weights = constant [1, 10] : f32[2, 1]
        %column = matmul %x, %weights
        %columns = broadcast %column : f32[2, 3]
        %rows = broadcast %row : f32[2, 3]
        %y = add %columns, %rows
        output "y", %y"#;
    let inputs =
        [("x", floats(&[2, 2], &[1., 2., 3., 4.])), ("row", floats(&[1, 3], &[0., 1., 2.]))];
    assert_gives(program, &inputs, &[floats(&[2, 3], &[21., 22., 23., 43., 44., 45.])]);
}

#[test]
fn attention_keeps_the_guard_of_a_row_that_sees_nothing() {
    let program = r#"%query = input "query" : f32[1, 2, 1]
        %mask = input "mask" : f32[1, 2, 2]
        %keys = constant [1, 1] : f32[1, 1, 2]
        %values = constant [2, 4] : f32[1, 2, 1]
        %zeros = constant [0, 0, 0, 0] : f32[1, 2, 2]
        %scores = matmul %query, %keys
        %masked = add %scores, %mask
        %weights = softmax %masked, axis=2
        %is_number = equal %weights, %weights
        %guarded = select %is_number, %weights, %zeros
        %y = matmul %guarded, %values
        output "y", %y"#;
    let mask = floats(&[1, 2, 2], &[0., 0., f32::NEG_INFINITY, f32::NEG_INFINITY]);
    let inputs = [("query", floats(&[1, 2, 1], &[1., 2.])), ("mask", mask)];
    assert_gives(program, &inputs, &[floats(&[1, 2, 1], &[3., 0.])]);
}

#[test]
fn a_default_is_not_a_constant() {
    let program = r#"%gain = input "gain", default=[1, 1] : f32[2]
        %y = neg %gain
        output "y", %y"#;
    assert_gives(program, &[], &[floats(&[2], &[-1., -1.])]);
    assert_gives(program, &[("gain", floats(&[2], &[2., 3.]))], &[floats(&[2], &[-2., -3.])]);
}

#[test]
fn a_relu_keeps_nan_in_vectors_tails_and_epilogues() {
    let program = r#"%x = input "x" : f32[n, 1]
        %zero = constant [0] : f32[1, 1]
        %two = constant [2] : f32[1, 1]
        %zeros = broadcast %zero : f32[n, 1]
        %alone = max %x, %zeros
        %product = matmul %x, %two
        %fused = max %zeros, %product
        output "alone", %alone
        output "fused", %fused"#;
    let repeated = |pair: [f32; 2]| floats(&[38, 1], &pair.repeat(19));
    let expected = [repeated([0., f32::NAN]), repeated([0., f32::NAN])];
    assert_gives(program, &[("x", repeated([-1., f32::NAN]))], &expected);
}

#[test]
fn an_input_or_a_constant_that_is_an_output_is_not_written_over() {
    let program = r#"%x = input "x" : f32[]
        %seven = constant 7 : f32[]
        %total = add %x, %seven
        output "seven", %seven
        output "total", %total
        output "x", %x"#;
    assert_gives(program, &[("x", floats(&[], &[1.]))], &[7., 8., 1.].map(|x| floats(&[], &[x])));
}

#[test]
fn a_slice_of_a_sum_does_not_cut_what_was_broadcast() {
    let program = r#"%x = input "x" : f32[3, 2]
        %bias = constant [10, 20] : f32[1, 2]
        %biases = broadcast %bias : f32[3, 2]
        %total = add %x, %biases
        %tail = slice %total, start=[1, 0] : f32[2, 2]
        output "tail", %tail"#;
    let x = floats(&[3, 2], &[0., 1., 2., 3., 4., 5.]);
    assert_gives(program, &[("x", x)], &[floats(&[2, 2], &[12., 23., 14., 25.])]);
}

#[test]
fn merged_reshapes_keep_their_sizes_of_zero() {
    let program = r#"%x = input "x" : f32[0, 4, 3]
        %middle = reshape %x : f32[2, 6, 0]
        %y = reshape %middle : f32[5, 0, 0]
        output "y", %y"#;
    assert_gives(program, &[("x", floats(&[0, 4, 3], &[]))], &[floats(&[5, 0, 0], &[])]);
}
