//! Operators that have no rule of their own, as the ONNX importer lowers them.

use std::io;

use pdc_compiler::autodiff::Options;
use pdc_compiler::ir::{Interpreter, Program, Tensor};
use pdc_compiler::train::{Loss, Optimiser, Recipe, Step};
use pdc_compiler::{Error, Source};

use crate::support::assert_agrees;
use crate::support::onnx::{Message, declaration, message, with_header};
use crate::{assert_checks, generic_feed, gradients_of};

const SIZES: [&[(&str, usize)]; 2] = [
    &[("n", 2), ("m", 3), ("either", 2), ("long", 7)],
    &[("n", 3), ("m", 1), ("either", 1), ("long", 6)],
];

fn numbers<T: std::str::FromStr>(list: &str) -> impl Iterator<Item = T> {
    list.split(',').map(|number| number.parse().unwrap_or_else(|_| panic!("{number} is no number")))
}

/// An `AttributeProto`. Field 20 says which other field holds the value.
fn attribute(name: &str, value: &str) -> Message {
    let named = message().bytes(1, name);
    if let Some(list) = value.strip_prefix('(') {
        return numbers(list.trim_end_matches(')')).fold(named.int(20, 7), |it, n| it.int(8, n));
    }
    match (value.parse(), value.parse()) {
        (Ok(integer), _) => named.int(20, 2).int(3, integer),
        (_, Ok(float)) => named.int(20, 1).float(2, float),
        _ => named.int(20, 3).bytes(4, value),
    }
}

/// A `TensorProto`, from such as `i64[2]` and `0,1`.
fn constant(name: &str, ty: &str, elements: &str) -> Message {
    let (dtype, sizes) = ty.trim_end_matches(']').split_once('[').unwrap();
    let (code, data): (i64, Vec<u8>) = match dtype {
        "f32" => (1, numbers(elements).flat_map(f32::to_le_bytes).collect()),
        "i32" => (6, numbers(elements).flat_map(i32::to_le_bytes).collect()),
        _ => (7, numbers(elements).flat_map(i64::to_le_bytes).collect()),
    };
    let shaped = numbers(sizes).fold(message(), |tensor, size| tensor.int(1, size));
    shaped.int(2, code).bytes(8, name).bytes(9, data)
}

/// The model for a line of `imported.txt`.
fn import(line: &str) -> Result<Program, Error> {
    let (words, outputs) = line.split_once(" ->").unwrap_or((line, "1"));
    let mut words = words.split(' ');
    let mut graph = message();
    let mut node = message().bytes(4, words.next().unwrap());
    for (position, word) in words.enumerate() {
        if let Some((name, value)) = word.split_once('=') {
            node = node.bytes(5, attribute(name, value));
            continue;
        }
        let name = if word == "_" { String::new() } else { format!("x{position}") };
        if let Some((ty, elements)) = word.split_once(':') {
            graph = graph.bytes(5, constant(&name, ty, elements));
        } else if word != "_" {
            let sizes = Vec::from_iter(word.trim_matches(['[', ']']).split(','));
            graph = graph.bytes(11, declaration(&name, &sizes));
        }
        node = node.bytes(1, name);
    }
    for name in (0..outputs.parse().unwrap()).map(|position: usize| format!("y{position}")) {
        node = node.bytes(2, &name);
        graph = graph.bytes(12, message().bytes(1, name));
    }
    let no_files = |_: &str| Err::<Vec<u8>, _>(io::ErrorKind::NotFound.into());
    let source =
        Source::from_onnx(with_header(graph.bytes(1, node)), no_files, &Default::default())?;
    Ok(source.program().clone())
}

fn cases() -> impl Iterator<Item = (&'static str, Program)> {
    let lines = include_str!("imported.txt").lines();
    let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| (line, import(line).unwrap_or_else(|error| panic!("{line}\n{error}"))))
}

#[test]
fn gradients_match_finite_differences() {
    for (name, program) in cases() {
        for sizes in SIZES {
            assert!(assert_checks(name, &program, &generic_feed(&program, sizes, true)) > 0);
        }
    }
}

#[test]
fn compiled_gradients_match_the_interpreter() {
    for (name, program) in cases() {
        let feeds = SIZES.map(|sizes| generic_feed(&program, sizes, true));
        assert_agrees(name, &gradients_of(&program, &Options::default()), &feeds);
    }
}

#[test]
fn formulas_with_two_sides_have_the_right_slope_at_zero() {
    let smooth = "Asinh Sinh Cosh Asin Acos Atanh Elu Celu Softplus Softsign Mish HardSwish";
    let zero = vec![("x0".to_owned(), Tensor::vector(&[0.0f32]))];
    for name in smooth.split(' ') {
        assert_eq!(assert_checks(name, &import(&format!("{name} [1]")).unwrap(), &zero), 1);
    }
    let sign = gradients_of(&import("Sign [1]").unwrap(), &Options::default());
    assert_eq!(Interpreter::new(&sign).run(zero).unwrap()[1].to_vec(), Some(vec![0.0f32]));
}

#[test]
fn settings_that_are_stored_as_initializers_do_not_train() {
    for line in [
        "Resize [n,2,3] _ f32[3]:1,1,2 mode=linear",
        "Resize [n,2,3] _ f32[3]:1,1,2 mode=nearest",
        "SoftmaxCrossEntropyLoss [3,2] i64[3]:1,0,1 f32[2]:1,2",
    ] {
        let recipe = Recipe::new(Loss::SquaredError, Optimiser::sgd(0.1));
        let error = Step::new(&import(line).unwrap().into(), &recipe).unwrap_err();
        assert!(error.message().starts_with("there is nothing to train"), "{line}\n{error}");
    }
}

#[test]
fn recurrent_layers_have_second_derivatives() {
    for (name, program) in cases().filter(|(name, _)| name.contains("hidden_size")) {
        let first = gradients_of(&program, &Options::default());
        assert!(assert_checks(name, &first, &generic_feed(&program, SIZES[0], true)) > 0);
    }
}
