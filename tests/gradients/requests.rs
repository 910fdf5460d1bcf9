//! What can be asked for by name, and what is refused.

use pdc_compiler::autodiff::{Options, Request, backward, differentiate};
use pdc_compiler::ir::{Builder, DType, Interpreter, Origin, Program, Tensor, Type};

use crate::support::parse;

/// `loss = x^3 * scale * total * inner`, where only a branch knows `inner`.
const MODEL: &str = r#"
%x = input "x" : f32[]
%flag = input "flag", default=true : bool[]
%total = state "total", initial=5 : f32[]
%scale = constant 3 : f32[] @ initializer "scale"
%square = mul %x, %x
%cube = mul %square, %x
%scaled = mul %cube, %total
%loss = if %flag, %scaled, %scale {
  %a = parameter
  %b = parameter
  %inner = constant 7 : f32[] @ initializer "inner"
  %product = mul %a, %b
  %all = mul %product, %inner
  yield %all
} else {
  %c = parameter
  %d = parameter
  yield %c
}
%vector = reshape %x : f32[1]
%pair = concat %vector, %vector, axis=0 @ Concat "/pair"
%bits = bitcast %x : i32[] @ Cast "/bits"
%same = bitcast %bits : f32[]
output "pair", %pair
output "same", %same
output "loss", %loss
update %total, %square
"#;

fn requested(program: &Program, of: Option<&str>, wrt: &[&str]) -> Result<Program, String> {
    let wrt = wrt.iter().map(|&name| name.into()).collect();
    let request = Request { of: of.map(String::from), wrt };
    differentiate(program, &request, &Options::default()).map_err(|error| error.to_string())
}

fn at_two(interpreter: &mut Interpreter) -> Vec<f64> {
    let outputs = interpreter.run([("x", Tensor::scalar(DType::F32, 2))]).unwrap();
    outputs.iter().map(|output| output.get(0).to_f64()).collect()
}

#[test]
fn initializers_and_states_have_gradients_too() {
    let wrt = ["inner", "scale", "total", "x", "x"];
    let program = requested(&parse(MODEL), None, &wrt).unwrap();
    assert_eq!(program.outputs(), ["loss", "inner@GRAD", "scale@GRAD", "total@GRAD", "x@GRAD"]);
    let mut interpreter = Interpreter::new(&program);
    assert_eq!(at_two(&mut interpreter), [840.0, 120.0, 280.0, 168.0, 1260.0]);
    assert_eq!(at_two(&mut interpreter)[0], 672.0, "the state is still updated");
}

#[test]
fn a_gradient_has_a_gradient() {
    let first = requested(&parse(MODEL), None, &[]).unwrap();
    let second = requested(&first, Some("x@GRAD"), &[]).unwrap();
    assert_eq!(second.outputs(), ["x@GRAD", "x@GRAD@GRAD"]);
    assert_eq!(at_two(&mut Interpreter::new(&second)), [1260.0, 1260.0]);
}

#[test]
fn each_refusal_names_its_cause() {
    let cases: &[(Option<&str>, &[&str], &str)] = &[
        (Some("pair"), &[], "output \"pair\" is f32[2], not a float scalar"),
        (Some("pair"), &[], "\n  in Concat \"/pair\""),
        (Some("cost"), &[], "no output \"cost\": the model has [\"pair\", \"same\", \"loss\"]"),
        (None, &["flag"], "\"flag\" is bool: only floats have gradients"),
        (
            None,
            &["w"],
            "nothing is named \"w\": the float inputs, states and initializers are [\"x\"",
        ),
        (Some("same"), &[], "bitcast has no gradient"),
        (Some("same"), &[], "\n  in Cast \"/bits\""),
    ];
    for (of, wrt, expected) in cases {
        let error = requested(&parse(MODEL), *of, wrt).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn bits_are_followed_into_and_out_of_control_flow() {
    let branch = |operand: &str, result: &str| {
        let region = |name| {
            format!("{{\n%{name} = parameter\n%{name}2 = {result} %{name}\nyield %{name}2\n}}")
        };
        format!("if %flag, {operand} {} else {}", region("a"), region("b"))
    };
    let through = format!("%bits = bitcast %x : i32[]\n%moved = {}", branch("%bits", "neg"));
    let made_inside = format!("%moved = {}", branch("%x", "bitcast"))
        .replace("bitcast %a", "bitcast %a : i32[]")
        .replace("bitcast %b", "bitcast %b : i32[]");
    for statements in [through, made_inside] {
        let inputs = "%x = input \"x\" : f32[]\n%flag = input \"flag\" : bool[]";
        let program =
            parse(&format!("{inputs}\n{statements}\n%y = cast %moved : f32[]\noutput \"y\", %y"));
        let error = requested(&program, None, &[]).unwrap_err();
        assert!(error.contains("bitcast has no gradient"), "{error}");
    }
}

#[test]
fn a_built_loss_must_be_a_scalar() {
    let mut b = Builder::new();
    let x = b.input("x", Type::new(DType::F32, [3])).unwrap();
    b.set_origin(Origin::new("Mul", "square"));
    let y = b.mul(x, x).unwrap();
    let error = backward(&mut b, y, &[x], &Options::default()).unwrap_err().to_string();
    assert_eq!(
        error,
        "the loss is f32[3], not a float scalar: sum or average it\n  in Mul \"square\""
    );
}
