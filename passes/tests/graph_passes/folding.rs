//! `fold-shapes`, `fold-constants`, `cse`, `dce` and `fold-batch-norm`.

use pdc_ir::{BinaryOp, Conv, DType, Op, Scalar, Tensor, Window};

use crate::harness::{after, build, check, count, input, ops, parse, weights};

#[test]
fn shape_arithmetic_becomes_dims() {
    check(
        "fold-shapes dce",
        &[
            (
                r#"%x = input "x" : f32[n, m]; %s = dims [n, m] : i64[2]; %t = mul %s, %s
                %i = constant [1] : i64[1]; %y = gather %t, %i, axis=0"#,
                "dims",
            ),
            (r#"%x = input "x" : f32[n]; %s = dims [n] : i64[1]; %y = sub %s, %s"#, ""),
            (
                r#"%x = input "x" : f32[n, m]; %s = dims [n] : i64[]; %t = dims [m] : i64[]
                %y = less %s, %t"#,
                "dims cast",
            ),
            // The divisor may be 0, which must fail the run.
            (r#"%x = input "x" : f32[n]; %s = dims [n] : i64[1]; %y = div %s, %s"#, "dims div"),
        ],
    );
}

#[test]
fn constants_fold_unless_they_grow_or_fail() {
    check(
        "fold-constants",
        &[
            ("%c = constant [1.0, 2.0] : f32[2]; %d = exp %c; %y = mul %c, %d", ""),
            ("%c = constant [1.0] : f32[1]; %d = exp %c; %y = broadcast %d : f32[9]", "broadcast"),
            ("%i = iota axis=0 : i64[40, 40]; %y = mul %i, %i", "iota mul"),
            ("%i = iota axis=0 : i64[40, 40]; %y = reduce %i, sum, axes=[0]", ""),
            (
                r#"%x = input "x" : bool[]; %c = constant [0] : i32[1]
                %y = if %x, %c : i32[1] {; %a = parameter : i32[1]; %q = div %a, %a; yield %q
                } else {; %b = parameter : i32[1]; %r = not %b; yield %r; }"#,
                "if {div} {}",
            ),
            (r#"%s = state "s", initial=[1.0] : f32[1]; %y = exp %s; update %s, %y"#, "exp"),
            (r#"%x = input "x", default=[1.0] : f32[1]; %y = exp %x"#, "exp"),
        ],
    );
}

#[test]
fn a_huge_broadcast_is_never_computed() {
    let program = parse(
        "%c = constant [1.0] : f32[1, 1]; %b = broadcast %c : f32[1000000, 1000000]
        %y = reduce %b, sum, axes=[0, 1]",
    );
    let pass = pdc_passes::Pass::named("fold-constants").unwrap();
    assert_eq!(ops(pass.apply(&program, &Default::default()).unwrap().graph()), "broadcast reduce");
}

#[test]
fn quantised_weights_fold_to_the_interpreters_bits() {
    for dtype in [DType::I8, DType::U8, DType::F16] {
        let program = build(|b| {
            let element = |at: usize| Scalar::Int(at as i128 % 401 - 200);
            let table = b.constant(Tensor::from_fn(dtype, &[300, 220], element));
            let wide = b.cast(table, DType::F32)?;
            let scales = weights(b, &[220]);
            b.div(wide, scales)
        });
        let folded = pdc_passes::Pass::named("fold-constants").unwrap();
        let folded = folded.apply(&program, &Default::default()).unwrap();
        let expected = pdc_ir::Interpreter::new(&program).run::<&str>([]).unwrap();
        let graph = folded.graph();
        assert_eq!(
            (graph.nodes().len(), graph.constant(graph.outputs()[0])),
            (1, expected.first())
        );
    }
}

#[test]
fn twins_merge_but_effects_do_not() {
    check(
        "cse",
        &[
            (r#"%x = input "x" : f32[n]; %a = exp %x; %b = exp %x; %y = sub %a, %b"#, "exp sub"),
            ("%a = random_key; %b = random_key; %y = sub %a, %b", "random_key random_key sub"),
            (
                "%a = constant 0.0 : f32[]; %b = constant -0.0 : f32[]; %c = constant 1.0 : f32[]
                %p = div %c, %a; %q = div %c, %b; %y = sub %p, %q",
                "div div sub",
            ),
        ],
    );
}

#[test]
fn dead_code_goes_and_checks_stay() {
    check(
        "dce",
        &[
            (r#"%y = input "x" : f32[n]; %a = exp %y; require n <= 4, message="long""#, "require"),
            (r#"%y = input "x" : i64[1]; bind %y, [k{..}]"#, ""),
            (
                r#"%x = input "x" : i64[1]; bind %x, [k{..}]; %y = dims [k{..}] : i64[]"#,
                "bind dims",
            ),
            (
                r#"%c = input "c" : bool[]; %x = input "x" : f32[n]; %e = exp %x
                %y, %z = if %c, %x, %e : f32[n], f32[n] {
                  %a = parameter : f32[n]; %b = parameter : f32[n]; %s = sin %b; yield %a, %s
                } else {
                  %f = parameter : f32[n]; %g = parameter : f32[n]; %t = cos %f; yield %t, %g
                }"#,
                "if {} {cos}",
            ),
            // Only the size of the result is used.
            (
                r#"%c = input "c" : bool[]; %x = input "x" : f32[n]
                %z = if %c, %x : f32[k] {; %a = parameter : f32[n]; yield %a
                } else {; %b = parameter : f32[n]; %d = concat %b, %b, axis=0; yield %d; }
                %y = dims [k] : i64[]"#,
                "if {} {concat} dims",
            ),
            // The second value reaches the result one iteration later, and the third never does.
            (
                r#"%c = input "c" : bool[]; %x = input "x" : f32[2]; %e = exp %x
                %y, %u, %v, %w = while %c, %x, %x, %e, %c : f32[2], f32[2], f32[2], bool[] {
                  %p = parameter : f32[2]; %q = parameter : f32[2]; %r = parameter : f32[2]
                  %again = parameter : bool[]; %no = constant false : bool[]
                  %s = sin %q; %t = cos %r; yield %again, %q, %s, %t, %no
                }"#,
                "while {sin}",
            ),
        ],
    );
}

#[test]
fn scales_of_channels_move_into_weights() {
    use BinaryOp::{Add, Div, Max, Mul, Sub};
    type Steps = &'static [(BinaryOp, &'static [usize])];
    let cases: &[(Steps, &str)] = &[
        (&[(Sub, &[4]), (Div, &[4]), (Mul, &[4]), (Add, &[4])], "add"),
        (&[(Mul, &[]), (Add, &[])], "add"),
        (&[(Mul, &[4])], ""),
        (&[(Add, &[4]), (Max, &[]), (Mul, &[4])], "add max mul"),
        (&[(Mul, &[4, 1])], "mul"),
    ];
    let conv = Op::Conv(Conv { windows: vec![Window::DENSE], groups: 1 });
    for (op, filter) in [(Op::MatMul, &[3, 4][..]), (conv, &[1, 3, 4])] {
        for (steps, expected) in cases {
            let program = build(|b| {
                let x = input(b, "x", "n 4 3")?;
                let filter = weights(b, filter);
                let start = b.apply(op.clone(), &[x, filter])?;
                steps.iter().try_fold(start, |y, &(step, shape)| {
                    let numbers = weights(b, shape);
                    b.binary(step, y, numbers)
                })
            });
            let result = after("fold-constants fold-batch-norm dce fold-constants", &program);
            let found = ops(result.graph()).replace("broadcast ", "");
            assert_eq!(found.trim_start_matches(op.name()).trim(), *expected, "{steps:?}");
        }
    }
}

#[test]
fn a_scale_stays_if_it_is_infinite_or_the_product_has_another_user() {
    for (scale, is_shared) in [(f64::INFINITY, false), (2.0, true)] {
        let program = build(|b| {
            let x = input(b, "x", "n 3")?;
            let matrix = weights(b, &[3, 4]);
            let product = b.matmul(x, matrix)?;
            let scaled = b.mul_scalar(product, scale)?;
            if is_shared { b.sub(scaled, product) } else { Ok(scaled) }
        });
        let result = after("fold-constants fold-batch-norm dce fold-constants", &program);
        assert_eq!((count(&result, "matmul"), count(&result, "mul")), (1, 1));
    }
}
