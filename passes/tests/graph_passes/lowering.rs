//! `widen-halves`, `pack-weights` and `decompose`.

use pdc_ir::{Conv, DType, Dim, Interpreter, Op, Tensor, Type, Window};

use crate::harness::{after, build, check, count, input, ops, parse, shape, weights};

#[test]
fn halves_are_only_stored_and_moved() {
    let cases = [
        ("%a = mul %x, %x; %y = add %a, %a", "cast cast mul add cast"),
        ("%a = exp %x; %b = transpose %a, [1, 0]; %y = sin %b", "cast exp transpose sin cast"),
        ("%a = transpose %x, [1, 0]; %y = concat %a, %a, axis=0", "transpose concat"),
        ("%a = exp %x; %y = floor %a", "cast exp cast cast floor cast"),
        ("%y = cast %x : i32[n, 2]", "cast cast"),
        ("%a = cast %x : bf16[n, 2]; %y = bitcast %a : u16[n, 2]", "cast cast bitcast"),
        ("%y = softmax %x, axis=1", "cast softmax cast"),
    ];
    for (statements, expected) in cases {
        let statements = format!("%x = input \"x\" : f16[n, 2]\n{statements}");
        check("widen-halves dce", &[(&statements, expected)]);
    }
}

#[test]
fn an_explicit_cast_to_a_half_still_rounds() {
    let program = parse(
        r#"%x = input "x" : f32[1]; %h = cast %x : f16[1]; %one = constant [1.0] : f16[1]
        %d = sub %h, %one; %y = cast %d : f32[1]"#,
    );
    let result = after("widen-halves simplify", &program);
    let outputs = Interpreter::new(&result).run([("x", Tensor::vector(&[1.0001f32]))]).unwrap();
    assert_eq!(outputs[0].to_vec::<f32>(), Some(vec![0.0]));
}

#[test]
fn products_are_packed_or_decomposed() {
    use DType::{F32, F64, I8, I16, I32, U8};
    for (dtype, packed) in [(F32, 1), (I8, 1), (U8, 1), (I16, 1), (I32, 0), (F64, 1)] {
        for (left, right) in [("n 3", "3 17"), ("2 n k", "k m"), ("n 2 4", "n 4 m")] {
            let program = build(|b| {
                let left = b.input("a", Type::new(dtype, shape(left)))?;
                let right = b.input("b", Type::new(dtype, shape(right)))?;
                b.matmul(left, right)
            });
            let result = after("pack-weights decompose simplify dce", &program);
            // Floats that are new in each run are packed as they are multiplied.
            let whole = usize::from(dtype.is_float());
            assert_eq!(count(&result, "matmul"), whole);
            assert_eq!(count(&result, "packed_matmul"), packed - whole);
            assert_eq!(count(&after("infer-shapes", &result), "matmul"), packed);
        }
    }
}

#[test]
fn a_constant_is_packed_on_either_side() {
    for (is_left, expected) in
        [(false, "packed_matmul"), (true, "transpose packed_matmul transpose")]
    {
        let program = build(|b| {
            let x = input(b, "x", "3 3")?;
            let matrix = weights(b, &[3, 3]);
            if is_left { b.matmul(matrix, x) } else { b.matmul(x, matrix) }
        });
        assert_eq!(ops(after("pack-weights fold-constants", &program).graph()), expected);
    }
}

#[test]
fn convolutions_are_packed_or_decomposed() {
    use DType::{F32, F64, I8};
    // The element type, channels, groups and outputs, and how many packed convolutions and pads.
    let cases = [
        (F32, 3, 1, 4, (1, 1)),
        (F32, 16, 1, 1, (1, 0)),
        (F32, 4, 2, 6, (1, 0)),
        (F32, 3, 3, 3, (1, 0)),
        (I8, 4, 2, 2, (1, 0)),
        (I8, 6, 2, 2, (1, 1)),
        (I8, 3, 3, 6, (1, 1)),
        (I8, 3, 1, 2, (1, 2)),
        (I8, 3, 3, 3, (0, 1)),
        (F64, 2, 1, 2, (0, 1)),
    ];
    for (dtype, channels, groups, outputs, expected) in cases {
        let program = build(|b| {
            let x = b.input("x", Type::new(dtype, shape(&format!("n w {channels}"))))?;
            let filter = weights(b, &[3, channels / groups, outputs]);
            let filter = b.mul_scalar(filter, 8.0)?;
            let filter = b.cast(filter, dtype)?;
            let window = Window { stride: 2, low: Dim::ONE, high: 2.into(), dilation: 1 };
            b.apply(Op::Conv(Conv { windows: vec![window], groups }), &[x, filter])
        });
        let result = after("pack-weights decompose fold-constants", &program);
        let found = (count(&result, "packed_conv"), count(&result, "pad"));
        assert_eq!(found, expected, "{dtype} {channels} {groups}: {}", ops(result.graph()));
        assert_eq!(count(&result, "conv"), 0);
        assert_eq!(count(&result, "matmul"), usize::from(dtype == F64));
        assert_eq!(count(&after("infer-shapes", &result), "packed_conv"), 0);
    }
}

#[test]
fn only_attention_in_f32_stays_whole() {
    for (dtype, expected) in [("f32", 1), ("f64", 0)] {
        let program = parse(&format!(
            "%x = input \"x\" : {dtype}[n, s, 2, 2]; %a = attention %x, %x, %x, scale=0.5
            %b = gelu %a; %y = log_softmax %b, axis=1"
        ));
        let result = after("decompose", &program);
        assert_eq!(count(&result, "attention"), expected);
        assert_eq!(count(&result, "matmul"), 2 * (1 - expected));
        for composite in ["gelu", "softmax", "log_softmax"] {
            assert_eq!(count(&result, composite), 0);
        }
    }
}
