//! Gradients where finite differences cannot tell: at ties, zeros and infinite slopes.

use pdc_compiler::autodiff::{Options, Request, differentiate};
use pdc_compiler::ir::{Interpreter, Tensor};

use crate::support::{assert_agrees, parse};

const PRELUDE: &str = r#"
%x = input "x" : f32[4]
%zero = constant [0] : f32[1]
%zeros = broadcast %zero : f32[4]
%ramp = constant [0, 1, 2, 3] : f32[4]
%positive = less %zeros, %x
%twice = constant [0, 0, 2, 2] : i64[4]
"#;

/// Statements that define `%y`, an `x`, and the gradient there of the sum of `%y`.
#[rustfmt::skip]
const CASES: &[(&str, [f32; 4], [f32; 4])] = &[
    ("%y = max %x, %zeros", [-1., 0., 1., -0.], [0., 0., 1., 0.]),
    ("%y = min %zeros, %x", [-1., 0., 1., -2.], [1., 0., 0., 1.]),
    ("%y = max %x, %ramp", [1., 1., 1., 3.], [1., 0.5, 0., 0.5]),
    ("%y = max %x, %x", [1., 2., 3., 4.], [1., 1., 1., 1.]),
    ("%y = abs %x", [-1., 0., 1., 2.], [-1., 0., 1., 1.]),
    ("%y = reduce %x, max, axes=[0]", [2., 1., 2., 0.], [0.5, 0., 0.5, 0.]),
    ("%y = scan %x, max, axis=0", [2., 1., 2., 0.], [2., 0., 2., 0.]),
    ("%w = unfold %x, axis=0, taps=2, stride=2; %y = reduce %w, max, axes=[1]", [5., 5., 1., 2.], [1., 0., 0., 1.]),
    ("%w = unfold %x, axis=0, taps=3; %y = reduce %w, max, axes=[1]", [1., 7., 7., 7.], [0., 2., 0., 0.]),
    ("%y = reduce %x, product, axes=[0]", [2., 0., 3., 4.], [0., 24., 0., 0.]),
    ("%y = reduce %x, product, axes=[0]", [2., 0., 0., 4.], [0., 0., 0., 0.]),
    ("%y = scan %x, product, axis=0", [2., 0., 3., 0.], [1., 8., 0., 0.]),
    ("%y = scatter %ramp, %twice, %x, axis=0, combine=product", [5., 6., 0., 3.], [0., 0., 6., 0.]),
    ("%y = scatter %ramp, %twice, %x, axis=0, combine=max", [5., 5., 2., 1.], [0.5, 0.5, 0.5, 0.]),
    ("%y = scatter %ramp, %twice, %x, axis=0", [1., 2., 3., 4.], [0., 1., 0., 1.]),
    ("%y = pow %x, %ramp", [0., 0., 0., -2.], [0., 1., 0., 12.]),
    ("%y = pow %x, %zeros", [0., 1., -1., 2.], [0., 0., 0., 0.]),
    ("%y = pow %zeros, %x", [0., 1., 2., 3.], [0., 0., 0., 0.]),
    ("%r = sqrt %x; %y = select %positive, %r, %zeros", [-1., 0., 4., 1.], [0., 0., 0.25, 0.5]),
    ("%r = div %ramp, %x; %y = select %positive, %r, %x", [0., 0., 2., 1.], [1., 1., -0.5, -3.]),
    ("%l = log %x; %r = mul %x, %l; %y = select %positive, %r, %zeros", [-1., 0., 1., 1.], [0., 0., 1., 1.]),
    ("%e = exp %x; %y = select %positive, %x, %e", [1000., 0., 1., 2.], [1., 1., 1., 1.]),
    ("%c = stop_gradient %x; %y = mul %c, %x", [1., 2., 3., 4.], [1., 2., 3., 4.]),
    ("%i = cast %x : i32[4]; %y = cast %i : f32[4]", [1., 2., 3., 4.], [0., 0., 0., 0.]),
    ("%h = cast %x : f16[4]; %s = mul %h, %h; %y = cast %s : f32[4]", [1., 2., 3., 4.], [2., 4., 6., 8.]),
];

#[test]
fn each_convention_holds() {
    for (statements, x, expected) in CASES {
        let body = statements.replace("; ", "\n");
        let sum = "%loss = reduce %y, sum, axes=[0]\noutput \"loss\", %loss";
        let program = parse(&format!("{PRELUDE}{body}\n{sum}"));
        let feeds = [vec![("x".to_owned(), Tensor::vector(x))]];
        let [kept, recomputed] = [false, true].map(|recompute| {
            differentiate(&program, &Request::default(), &Options { recompute }).unwrap()
        });
        for program in [&kept, &recomputed] {
            let outputs = Interpreter::new(program).run(feeds[0].clone()).unwrap();
            assert_eq!(outputs[1].to_vec::<f32>().unwrap(), expected, "{statements}");
        }
        assert_agrees(statements, &kept, &feeds);
    }
}
