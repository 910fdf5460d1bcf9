//! What a backward pass looks like. `INSTA_UPDATE=always` writes the snapshots again.

use pdc_compiler::autodiff::{Options, Request, differentiate};
use pdc_compiler::ir::text;

use crate::support::parse;

fn differentiated(statements: &str, wrt: &str) -> String {
    let request = Request { of: None, wrt: vec![wrt.into()] };
    text::print(&differentiate(&parse(statements), &request, &Options::default()).unwrap())
}

#[test]
fn dense_layer() {
    let layer = r#"
        %x = input "x" : f32[n, 4]
        %w = input "w" : f32[4, 3]
        %product = matmul %x, %w @ MatMul "dense"
        %y = tanh %product @ Tanh "activation"
        %loss = reduce %y, sum, axes=[0, 1] @ ReduceSum "total"
        output "loss", %loss"#;
    insta::assert_snapshot!(differentiated(layer, "w"));
}

#[test]
fn loop_with_tape() {
    let squaring = r#"
        %x = input "x" : f32[]
        %go = input "go" : bool[]
        %loss = while %go, %x {
          %a = parameter
          %square = mul %a, %a
          %limit = constant 100 : f32[]
          %again = less %square, %limit
          yield %again, %square
        }
        output "loss", %loss"#;
    insta::assert_snapshot!(differentiated(squaring, "x"));
}
