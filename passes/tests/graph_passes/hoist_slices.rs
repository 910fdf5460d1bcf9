//! Only the rows that a slice takes are computed.

use pdc_ir::Program;

use crate::harness::{after, ops, parse};

fn hoisted(statements: &str) -> Program {
    after("hoist-slices", &parse(statements))
}

#[test]
fn slices_move_up_while_rows_are_independent_and_unused() {
    let start = r#"%x = input "x" : f32[n, 3, 4]; %w = input "w" : f32[4, 4]; %a = tanh %x"#;
    let cases = [
        ("%b = matmul %a, %w", "slice tanh matmul"),
        (
            "%s = reduce %a, sum, axes=[2]; %t = broadcast %s : f32[n, 3, 4]; %b = sub %a, %t",
            "slice tanh reduce broadcast sub",
        ),
        (
            "%h = reshape %a : f32[n, 3, 2, 2]; %k = reshape %x : f32[n, 3, 2, 2]
            %m = attention %h, %k, %k, scale=0.5; %b = reshape %m : f32[n, 3, 4]",
            "slice tanh reshape reshape attention reshape",
        ),
        (
            "%g = gelu %a; %s = softmax %g, axis=2; %b = layer_norm %s, axes=[2], epsilon=1e-2",
            "slice tanh gelu softmax layer_norm",
        ),
        ("%b = softmax %a, axis=1", "tanh softmax slice"),
        (
            "%r = may_quantize %a, block=2; output \"r\", %r; %b = matmul %r, %w",
            "tanh may_quantize slice may_quantize matmul",
        ),
        ("%b = scan %a, sum, axis=1", "tanh scan slice"),
        ("output \"a\", %a; %b = matmul %a, %w", "tanh slice matmul"),
        (
            "%c = reshape %a : f32[3, n, 4]; %b = transpose %c, [1, 0, 2]",
            "tanh reshape slice transpose",
        ),
    ];
    for (statements, expected) in cases {
        let last = "%y = slice %b, start=[0, 2, 0] : f32[n, 1, 4]";
        let result = hoisted(&format!("{start}; {statements}; {last}"));
        assert_eq!(ops(result.graph()), expected);
    }
    // Only the run can tell that this slice is in range.
    let unchecked = format!("{start}; %y = slice %a, start=[1, 0, 0] : f32[1, 3, 4]");
    assert!(ops(hoisted(&unchecked).graph()).starts_with("tanh"));
}
