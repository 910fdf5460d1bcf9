//! Kernels with several outputs, and products that stage their operands.

mod support;

use pdc_compiler::Source;
use pdc_compiler::ir::{Interpreter, Program, Scalar, Tensor};
use support::{assert_agrees, base, compile, difference, feed, parse, run};

/// Sizes with no elements, with one task, and with several tasks and ragged ends.
const SIZES: [[usize; 2]; 6] = [[0, 5], [3, 0], [1, 1], [2, 37], [7, 300], [150, 67]];

/// The range of `%y`, and a vector that is scaled by it.
const RANGE: &str = r#"
    %least = reduce %y, min, axes=[0, 1]
    %greatest = reduce %y, max, axes=[0, 1]
    %range = sub %greatest, %least
    %ranges = broadcast %range : f32[1, 21]
    %factors = input "factors" : f32[1, 21]
    %scales = mul %ranges, %factors
    output "least", %least
    output "range", %range
    output "scales", %scales"#;

fn kernels(program: &Program) -> usize {
    let source = Source::new(program.clone(), &Default::default()).unwrap();
    source.dump_after("outline").unwrap().to_string().matches("= fused").count()
}

/// Checks how many kernels some statements become, and their results at each of [`SIZES`].
fn check(statements: &str, expected_kernels: usize) {
    let program = parse(statements);
    assert_eq!(kernels(&program), expected_kernels, "{statements}");
    let feeds = SIZES.map(|[n, m]| feed(&program, &[("n", n), ("m", m)]));
    assert_agrees(statements, &program, &feeds);
}

/// A constant whose elements are small and uneven.
fn weights(shape: &[usize]) -> String {
    let elements = (0..shape.iter().product()).map(|at: usize| (at * 7 % 11) as f32 / 4.0 - 1.0);
    format!("constant {:?} : f32{shape:?}", Vec::from_iter(elements))
}

#[test]
fn the_kernel_that_writes_a_tensor_takes_its_range() {
    let product = format!(
        "%x = input \"x\" : f32[n, 5]\n%w = {}\n%p = matmul %x, %w\n%y = abs %p",
        weights(&[5, 70])
    );
    for writer in [
        "%x = input \"x\" : f32[n, m]\n%y = neg %x",
        "%x = input \"x\" : f32[n, m]\n%t = transpose %x, [1, 0]\n%y = abs %t",
        "%x = input \"x\" : f32[n, m]\n%y = softmax %x, axis=1",
        "%x = input \"x\" : f32[n, m, 3]\n%r = reduce %x, sum, axes=[2]\n%y = reshape %r : f32[n, m]",
        r#"%q = input "q" : f32[1, n, 2, 8]
           %k = input "k" : f32[1, n, 2, 8]
           %a = attention %q, %k, %k, scale=0.25
           %y = reshape %a : f32[n, 16]"#,
        &product,
    ] {
        check(&format!("{writer}\noutput \"y\", %y{RANGE}"), 1);
    }
}

#[test]
fn one_sweep_takes_the_range_of_what_no_kernel_can_host() {
    check(&format!("%y = input \"y\" : f32[n, m]{RANGE}"), 1);
    check(&format!("%x = input \"x\" : f32[n, m]\n%y = concat %x, %x, axis=1{RANGE}"), 2);
}

#[test]
fn a_nan_anywhere_reaches_the_range() {
    let program =
        parse(&format!("%x = input \"x\" : f32[n, m]\n%y = neg %x\noutput \"y\", %y{RANGE}"));
    let model = compile(&program, &base()).unwrap();
    for position in [0, 6, 9_999, 20_008, 20_010] {
        let mut feed = feed(&program, &[("n", 1), ("m", 20_011)]);
        let element = |at| Scalar::Float(if at == position { f64::NAN } else { at as f64 });
        feed[0].1 = Tensor::from_fn(feed[0].1.dtype(), &[1, 20_011], element);
        let expected = Interpreter::new(&program).run(feed.clone()).unwrap();
        for (found, expected) in run(&mut model.session(), &feed).unwrap().iter().zip(&expected) {
            assert_eq!(difference(found, expected, 0.0), None, "with a NaN at {position}");
        }
    }
}

#[test]
fn a_late_output_reads_an_operand_that_the_first_could_have_overwritten() {
    let statements = r#"%x = input "x" : f32[3, 7]
        %sums = scan %x, sum, axis=1
        %y = neg %sums
        %greatest = reduce %y, max, axes=[0, 1]
        %spread = broadcast %greatest : f32[3, 7]
        %less = sub %y, %spread
        %flipped = transpose %less, [1, 0]
        %other = transpose %sums, [1, 0]
        %z = mul %flipped, %other
        output "y", %y
        output "greatest", %greatest
        output "z", %z"#;
    check(statements, 2);
}

#[test]
fn a_norm_stores_the_sum_that_it_reads() {
    let statements = r#"%x = input "x" : f32[n, m]
        %residual = input "residual" : f32[n, m]
        %sum = add %x, %residual
        %y = layer_norm %sum, axes=[1], epsilon=0.5
        output "y", %y
        output "sum", %sum"#;
    check(statements, 1);
}

#[test]
fn rows_are_stored_with_their_scales() {
    for axis in [0, 1] {
        let statements = format!(
            r#"%x = input "x" : f32[n, m]
               %sizes = exp %x
               %scale = reduce %sizes, max, axes=[{axis}]
               %scales = broadcast %scale : f32[n, m]
               %y = div %x, %scales
               output "y", %y
               output "scale", %scale"#
        );
        check(&statements, 1);
    }
}

#[test]
fn rows_are_stored_with_both_ends_of_their_ranges() {
    let statements = r#"%x = input "x" : f32[n, m]
        %least = reduce %x, min, axes=[1]
        %greatest = reduce %x, max, axes=[1]
        %lows = broadcast %least : f32[n, m]
        %highs = broadcast %greatest : f32[n, m]
        %above = sub %x, %lows
        %y = mul %above, %highs
        output "y", %y
        output "least", %least
        output "greatest", %greatest"#;
    check(statements, 1);
}

#[test]
fn a_product_stages_its_operand_unless_its_tasks_would_repeat_that() {
    let operands = [
        "%g = input \"g\" : f32[m, 1, 20]\n%gates = broadcast %g : f32[m, n, 20]\n%left = mul %x, %gates",
        "%t = transpose %x, [1, 0, 2]\n%left = tanh %t",
        "%a = slice %x : f32[m, n, 13]\n%b = slice %x : f32[m, n, 7]\n%left = concat %a, %b, axis=2",
        "%a = slice %x : f32[m, n, 17]\n%one = constant 1.0 : f32[]\n%left = pad %a, %one, low=[0, 0, 2], high=[0, 0, 1]",
    ];
    for operand in operands {
        for (columns, expected_kernels) in [(19, 1), (300, 2)] {
            let statements = format!(
                "%x = input \"x\" : f32[m, n, 20]\n{operand}\n%w = {}\n%y = matmul %left, %w\noutput \"y\", %y",
                weights(&[20, columns])
            );
            let program = parse(&statements);
            assert_eq!(kernels(&program), expected_kernels, "{operand}");
            let feeds =
                [[0, 2], [1, 1], [35, 3]].map(|[n, m]| feed(&program, &[("n", n), ("m", m)]));
            assert_agrees(operand, &program, &feeds);
        }
    }
}

#[test]
fn a_right_operand_that_is_new_in_each_run_is_never_copied_whole() {
    for operands in [
        "%a = input \"a\" : f32[2, n, 19]\n%k = input \"k\" : f32[2, m, 19]\n%b = transpose %k, [0, 2, 1]",
        "%a = input \"a\" : f32[2, n, m]\n%b = input \"b\" : f32[2, m, 21]",
        "%q = input \"q\" : f32[n, 2, 6]\n%a = transpose %q, [1, 0, 2]\n%b = input \"b\" : f32[2, 6, m]",
        "%q = input \"q\" : f32[2, n, 1]\n%a = broadcast %q : f32[2, n, 5]\n%b = input \"b\" : f32[2, 5, m]",
        "%a = input \"a\" : f32[1, n]\n%b = input \"b\" : f32[n, m]",
    ] {
        check(&format!("{operands}\n%p = matmul %a, %b\n%y = abs %p\noutput \"y\", %y"), 1);
    }
}

#[test]
fn a_value_that_is_read_after_a_total_is_still_stored() {
    for op in ["min", "max", "sum"] {
        let statements = format!(
            r#"%a = input "a" : f32[1]
               %x = input "x" : f32[3]
               %stored = neg %a
               %total = reduce %x, {op}, axes=[0]
               %y = sub %total, %stored
               output "stored", %stored
               output "y", %y"#
        );
        let program = parse(&statements);
        assert_agrees(op, &program, &[feed(&program, &[])]);
    }
}
