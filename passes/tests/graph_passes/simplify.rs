use pdc_ir::{BinaryOp, Conv, DType, Dim, Interpreter, Op, Tensor, Type, UnaryOp, Window};

use crate::harness::{after, build, check, input, ops, shape, weights};

/// Checks programs whose first statement is an input `%x` of the given type.
fn check_on(ty: &str, cases: &[(&str, &str)]) {
    for (statements, expected) in cases {
        let statements = format!("%x = input \"x\" : {ty}\n{statements}");
        check("simplify dce", &[(&statements, expected)]);
    }
}

#[test]
fn views_compose_and_cancel() {
    check_on(
        "f32[n, 1, 6]",
        &[
            ("%a = reshape %x : f32[6*n]; %y = reshape %a : f32[n, 1, 6]", ""),
            ("%a = reshape %x : f32[6*n]; %y = reshape %a : f32[2, n, 3]", "reshape"),
            ("%a = transpose %x, [2, 0, 1]; %y = transpose %a, [1, 2, 0]", ""),
            ("%y = transpose %x, [1, 0, 2]", "reshape"),
            ("%y = transpose %x, [2, 1, 0]", "transpose"),
            (
                "%a = transpose %x, [2, 1, 0]; %b = reshape %a : f32[6, n]; %y = transpose %b, [1, 0]",
                "reshape",
            ),
            (
                "%a = transpose %x, [2, 1, 0]; %b = reshape %a : f32[n, 6]; %y = transpose %b, [1, 0]",
                "transpose reshape transpose",
            ),
            (
                "%a = slice %x, start=[0, 0, 5], step=[1, 1, -1] : f32[n, 1, 5]
                 %y = slice %a, start=[0, 0, 1], step=[1, 1, 2] : f32[n, 1, 2]",
                "slice",
            ),
            ("%y = slice %x : f32[n, 1, 6]", ""),
            ("%y = slice %x, start=[0, 0, 5], step=[1, 1, -1] : f32[n, 1, 6]", "slice"),
        ],
    );
}

#[test]
fn broadcasts_come_last() {
    check_on(
        "f32[n, 1]",
        &[
            ("%a = broadcast %x : f32[n, 4]; %y = exp %a", "exp broadcast"),
            ("%a = broadcast %x : f32[n, 4]; %y = transpose %a, [1, 0]", "reshape broadcast"),
            ("%a = broadcast %x : f32[n, 4]; %y = slice %a, start=[0, 2] : f32[n, 2]", "broadcast"),
            ("%a = broadcast %x : f32[n, 4]; %y = reshape %a : f32[1, n, 4]", "reshape broadcast"),
            ("%a = broadcast %x : f32[n, 4]; %y = reshape %a : f32[4, n]", "broadcast reshape"),
            // Only the run knows whether the first axis is repeated.
            (
                "%a = broadcast %x : f32[5, 1]; %y = slice %a, start=[2, 0] : f32[2, 1]",
                "broadcast slice",
            ),
            (
                "%r = reshape %x : f32[1, n]; %a = broadcast %x : f32[n, n]
                 %b = broadcast %r : f32[n, n]; %y = sub %a, %b",
                "reshape broadcast broadcast sub",
            ),
        ],
    );
    check_on(
        "i32[n]",
        &[(
            "%z = constant [0] : i32[1]; %a = broadcast %z : i32[n]; %y = div %a, %a",
            "broadcast div",
        )],
    );
}

#[test]
fn arithmetic_with_a_constant() {
    use BinaryOp::{Add, Div, Mul, Pow, Sub};
    use DType::{F32, I32};
    let cases = [
        (F32, Add, 0.0, ""),
        (F32, Sub, 0.0, ""),
        (F32, Mul, 1.0, ""),
        (I32, Div, 1.0, ""),
        (F32, Pow, 1.0, ""),
        (F32, Pow, 2.0, "mul"),
        (I32, Pow, 3.0, "mul mul"),
        (F32, Pow, 0.5, "sqrt"),
        (F32, Pow, -1.0, "broadcast div"),
        (F32, Div, 4.0, "broadcast mul"),
        (F32, Mul, 0.0, "broadcast mul"),
        (I32, Pow, -1.0, "broadcast pow"),
        (I32, Div, 4.0, "broadcast div"),
        (F32, Div, 0.0, "broadcast div"),
        (F32, Div, 2f64.powi(127), "broadcast div"),
        (F32, Div, 2f64.powi(-140), "broadcast div"),
    ];
    for (dtype, op, number, expected) in cases {
        let program = build(|b| {
            let x = b.input("x", Type::new(dtype, shape("n 8")))?;
            let number = b.scalar(dtype, number);
            b.binary(op, x, number)
        });
        let found = ops(after("simplify dce", &program).graph()).replace("reshape ", "");
        assert_eq!(found, expected, "{dtype} {op:?} {number}");
    }
}

#[test]
fn a_division_stays_where_its_last_bit_decides_a_step() {
    let divided = |then: Op| {
        build(|b| {
            let x = input(b, "x", "1")?;
            let divisor = b.constant(Tensor::vector(&[41.0f32]));
            let quotient = b.div(x, divisor)?;
            b.apply(then, &[quotient])
        })
    };
    let floored = after("simplify dce", &divided(Op::Unary(UnaryOp::Floor)));
    let results = Interpreter::new(&floored).run([("x", Tensor::vector(&[41.0f32]))]).unwrap();
    assert_eq!(results[0].to_vec::<f32>(), Some(vec![1.0]));
    let smooth = after("simplify dce", &divided(Op::Gelu { tanh: false }));
    assert_eq!(ops(smooth.graph()), "reshape mul gelu");
}

#[test]
fn only_exact_casts_are_skipped() {
    let cases = [
        ("i32", "i64", "i32", ""),
        ("f16", "f32", "f16", ""),
        ("u8", "i32", "f32", "cast"),
        ("f32", "i32", "f32", "cast cast"),
        ("f32", "f16", "f32", "cast cast"),
        ("i64", "i8", "i64", "cast cast"),
        ("i8", "u32", "i64", "cast cast"),
        ("i16", "f32", "i8", "cast cast"),
        ("i32", "bool", "i32", "cast cast"),
        ("f16", "f32", "i32", "cast cast"),
    ];
    for (from, between, to, expected) in cases {
        let casts = format!("%a = cast %x : {between}[n]; %y = cast %a : {to}[n]");
        check_on(&format!("{from}[n]"), &[(&casts, expected)]);
    }
}

#[test]
fn movement_and_reduction() {
    check_on(
        "f32[n, 1, 6]",
        &[
            ("%i = constant [2, 3] : i64[2]; %y = gather %x, %i, axis=2", "slice"),
            ("%i = constant [-2, -1] : i64[2]; %y = gather %x, %i, axis=2", "slice"),
            ("%i = iota axis=0 : i64[n]; %y = gather %x, %i, axis=0", ""),
            ("%i = constant [-1, 0] : i64[2]; %y = gather %x, %i, axis=2", "gather"),
            ("%i = constant [1, 3] : i64[2]; %y = gather %x, %i, axis=2", "gather"),
            ("%i = constant [0] : i64[1]; %y = gather %x, %i, axis=0", "gather"),
            ("%e = slice %x : f32[n, 1, 0]; %y = concat %e, %x, %e, axis=2", ""),
            ("%e = slice %x : f32[n, 1, 0]; %y = concat %x, %e, %x, axis=2", "concat"),
            ("%z = constant 0.0 : f32[]; %y = pad %x, %z, low=[0, 0, 0], high=[0, 0, 0]", ""),
            ("%y = reduce %x, max, axes=[1]", ""),
            ("%y = scan %x, sum, axis=1", ""),
            ("%y = reduce %x, max, axes=[0, 1]", "reduce"),
            ("%c = less %x, %x; %y = select %c, %x, %x", ""),
        ],
    );
}

#[test]
fn zeros_around_spatial_axes_become_a_convolutions_padding() {
    for (fill, axis, expected) in [(0.0, 1, "conv"), (1.0, 1, "pad conv"), (0.0, 0, "pad conv")] {
        let program = build(|b| {
            let x = input(b, "x", "n 5 2")?;
            let mut amounts = [(Dim::ZERO, Dim::ZERO); 3];
            amounts[axis] = (1.into(), 2.into());
            let fill = b.scalar_like(x, fill);
            let padded = b.pad(x, &amounts, fill)?;
            let filter = weights(b, &[3, 2, 4]);
            let windows = vec![Window { low: Dim::ONE, ..Window::DENSE }];
            b.apply(Op::Conv(Conv { windows, groups: 1 }), &[padded, filter])
        });
        assert_eq!(ops(after("simplify dce", &program).graph()), expected);
    }
}
