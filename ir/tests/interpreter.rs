//! The interpreter against values that were worked out elsewhere.

mod common;

use common::{program, run, tensor};
use pdc_format::abi::Tile;
use pdc_ir::{Builder, Conv, DType, Dim, Interpreter, Op, Scalar, Tensor, Window};

fn is_close(actual: &Tensor, expected: &Tensor) -> bool {
    let close = |pair| match pair {
        (Scalar::Float(a), Scalar::Float(b)) if b.is_finite() => (a - b).abs() <= 2e-6 * b.abs(),
        (a, b) => a == b || a.to_f64().is_nan() && b.to_f64().is_nan(),
    };
    actual.ty() == expected.ty() && actual.scalars().zip(expected.scalars()).all(close)
}

#[test]
fn ops_give_the_reference_values() {
    let table = include_str!("programs/op_values.txt");
    let constants: Vec<&str> = table.lines().filter(|line| line.starts_with('%')).collect();
    let constants = constants.join("\n");
    let result_of = |op: &str| {
        run(&program(&format!("{constants}\n%result = {op}\noutput \"result\", %result")), &[])
    };
    let cases = table.lines().filter(|line| !line.starts_with("//"));
    for (op, expected) in cases.filter_map(|line| line.split_once(" => ")) {
        if let Some(message) = expected.strip_prefix("error: ") {
            assert_eq!(result_of(op).unwrap_err().to_string(), message);
        } else {
            let expected = tensor(expected);
            let actual = &result_of(&format!("{op} : {}", expected.ty())).unwrap()[0];
            assert!(is_close(actual, &expected), "{op} gives {actual:?}, not {expected:?}");
        }
    }
}

/// Small integers, whose sums are exact in any order.
fn pattern(dtype: DType, shape: &[usize]) -> Tensor {
    Tensor::from_fn(dtype, shape, |at| Scalar::Int((at * 7 % 13) as i128 - 6))
}

/// Checks that a program's two outputs are equal, with floats as they are and as `f64`.
fn assert_outputs_agree(b: Builder) {
    let program = b.finish();
    for mut interpreter in [Interpreter::new(&program), Interpreter::new(&program).in_f64()] {
        let outputs = interpreter.run::<&str>([]).unwrap();
        assert_eq!(outputs[0], outputs[1]);
    }
}

#[test]
fn panels_have_the_documented_layout() {
    let matrix = |dtype| Tensor::from_fn(dtype, &[2, 17], |at| Scalar::Int(at as i128 + 1));
    let packed = |dtype| {
        let mut b = Builder::new();
        let matrix = b.constant(matrix(dtype));
        let panels = b.pack(dtype, matrix).unwrap();
        b.output("panels", panels).unwrap();
        run(&b.finish(), &[]).unwrap().remove(0)
    };
    let element = |row: usize, column: usize| {
        Scalar::Int(if column < 17 { (row * 17 + column + 1) as i128 } else { 0 })
    };
    let by_rows = |at| element(at / 16 % 2, at / 32 * 16 + at % 16);
    assert_eq!(packed(DType::F32), Tensor::from_fn(DType::F32, &[2, 2, 16], by_rows));
    let by_pairs = |at| element(at % 2, at / 2);
    assert_eq!(packed(DType::I16), Tensor::from_fn(DType::I16, &[2, 1, 32], by_pairs));
}

#[test]
fn a_packed_product_equals_the_plain_one() {
    for dtype in [DType::F32, DType::I16] {
        for shape in [&[4, 1][..], &[4, 16], &[6, 35], &[0, 3], &[2, 0], &[2, 4, 17]] {
            let [.., depth, columns] = *shape else { unreachable!() };
            let mut b = Builder::new();
            let a = b.constant(pattern(dtype, &[2, 3, depth]));
            let weights = b.constant(pattern(dtype, shape));
            let plain = b.matmul(a, weights).unwrap();
            let panels = b.pack(dtype, weights).unwrap();
            let kernel = Tile::product(dtype, dtype).unwrap();
            let op = Op::PackedMatMul { columns: columns.into(), kernel };
            let packed = b.apply(op, &[a, panels]).unwrap();
            b.output("plain", plain).unwrap();
            b.output("packed", packed).unwrap();
            assert_outputs_agree(b);
        }
    }
}

#[test]
fn a_packed_convolution_equals_the_plain_one() {
    let window = Window { stride: 2, dilation: 1, low: Dim::ONE, high: Dim::ZERO };
    for dtype in [DType::F32, DType::I16] {
        for (groups, outputs) in [(1, 5), (2, 36), (4, 4), (4, 8)] {
            let conv = Conv { windows: vec![window, Window::DENSE], groups };
            let Some(kernel) = conv.kernel([dtype; 2], 4.into(), outputs.into()) else { continue };
            let mut b = Builder::new();
            let x = b.constant(pattern(dtype, &[2, 4, 3, 4]));
            let filter = b.constant(pattern(dtype, &[3, 2, 4 / groups, outputs]));
            let plain = b.apply(Op::Conv(conv.clone()), &[x, filter]).unwrap();
            let panels = b.pack_filter(dtype, filter, &conv).unwrap();
            let taps = vec![3.into(), 2.into()];
            let op = Op::PackedConv { conv, taps, outputs: outputs.into(), kernel };
            let packed = b.apply(op, &[x, panels]).unwrap();
            b.output("plain", plain).unwrap();
            b.output("packed", packed).unwrap();
            assert_outputs_agree(b);
        }
    }
}

#[test]
fn in_f64_keeps_the_digits_that_f32_loses() {
    let program = program(
        r#"%x = input "x" : f32[]
        %one = constant 1 : f32[]
        %sum = add %one, %x
        %back = sub %sum, %one
        %bits = bitcast %one : u32[]
        output "back", %back
        output "bits", %bits"#,
    );
    let bits = Tensor::scalar(DType::U32, 0x3f80_0000);
    let x = 0.5f64.powi(40);
    let narrow = run(&program, &[Tensor::scalar(DType::F32, x)]).unwrap();
    assert_eq!(narrow, [Tensor::scalar(DType::F32, 0), bits.clone()]);
    for dtype in [DType::F32, DType::F64] {
        let wide = Interpreter::new(&program).in_f64().run([("x", Tensor::scalar(dtype, x))]);
        assert_eq!(wide.unwrap(), [Tensor::scalar(DType::F64, x), bits.clone()]);
    }
}

#[test]
fn states_last_between_runs_and_survive_a_failed_one() {
    let program = program(
        r#"%total = state "total", initial=100 : i32[]
        %divisor = input "divisor", default=2 : i32[]
        %next = div %total, %divisor
        output "before", %total
        update %total, %next"#,
    );
    let mut interpreter = Interpreter::new(&program);
    let mut step = |divisor: Option<i32>| {
        let inputs = divisor.map(|divisor| ("divisor", Tensor::scalar(DType::I32, divisor)));
        interpreter.run(inputs).map(|outputs| outputs[0].get(0).to_i128()).ok()
    };
    let seen = [None, Some(5), Some(0), None].map(&mut step);
    assert_eq!(seen, [Some(100), Some(50), None, Some(10)]);
}

#[test]
fn random_keys_follow_the_seed_and_never_repeat() {
    let program = program("%a = random_key\n%b = random_key\noutput \"a\", %a\noutput \"b\", %b");
    let keys = |seed| {
        let mut interpreter = Interpreter::new(&program).with_seed(seed);
        [(); 2].map(|()| interpreter.run::<&str>([]).unwrap()).concat()
    };
    assert_eq!(keys(1), keys(1));
    let distinct: std::collections::HashSet<_> = [keys(1), keys(2)].into_iter().flatten().collect();
    assert_eq!(distinct.len(), 8);
}

#[test]
fn bad_inputs_are_named() {
    let program = program(
        r#"%a = input "a" : f32[n{1..3}]
        %b = input "b" : f32[n{1..3}]
        output "a", %a"#,
    );
    let floats = |count| pattern(DType::F32, &[count]);
    let cases = [
        (vec![("a", floats(2))], r#"input "b" is missing"#),
        (vec![("c", floats(2))], r#"the model has no input "c": its inputs are ["a", "b"]"#),
        (vec![("a", floats(2)), ("a", floats(2))], r#"input "a" is given twice"#),
        (
            vec![("a", floats(2)), ("b", floats(3))],
            r#"input "b" is f32[3], not f32[n{1..3}] (n = 2)"#,
        ),
        (vec![("a", floats(4))], r#"input "a" is f32[4], not f32[n{1..3}]"#),
        (vec![("a", pattern(DType::I32, &[2]))], r#"input "a" is i32[2], not f32[n{1..3}]"#),
    ];
    for (inputs, message) in cases {
        let error = Interpreter::new(&program).run(inputs).unwrap_err();
        assert_eq!(error.to_string(), message);
    }
}

#[test]
fn an_empty_tensor_with_long_axes_costs_nothing() {
    let program = program(
        r#"%x = constant [] : f32[1000000000000000, 0]
        %sum = reduce %x, sum, axes=[0, 1]
        output "sum", %sum"#,
    );
    assert_eq!(run(&program, &[]).unwrap(), [tensor("[0] : f32[1, 1]")]);
}
