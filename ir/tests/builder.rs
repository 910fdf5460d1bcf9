//! The builder's broadcasting, folding of sizes, control flow and errors.

mod common;

use common::{run, tensor};
use pdc_ir::{
    BinaryOp, Builder, CompareOp, Conv, DType, Dim, Error, ErrorKind, MAX_NESTING, Op, Origin,
    Program, ReduceOp, Result, Scalar, Span, Tensor, Type, UnaryOp, Value, Window,
};

/// The shape written as in `"n 3"`.
fn shape(sizes: &str) -> Vec<Dim> {
    let size = |word: &str| word.parse::<i64>().map_or_else(|_| Dim::named(word), Dim::from);
    sizes.split_whitespace().map(size).collect()
}

/// A builder with an `f32` input of each shape.
fn with_inputs<const N: usize>(shapes: [&str; N]) -> (Builder, [Value; N]) {
    let mut b = Builder::new();
    let inputs = std::array::from_fn(|at| {
        b.input(&format!("x{at}"), Type::new(DType::F32, shape(shapes[at]))).unwrap()
    });
    (b, inputs)
}

fn finish(mut b: Builder, result: Value) -> Program {
    b.output("result", result).unwrap();
    b.finish()
}

/// The tensor that holds 1, 2, 3 and so on.
fn counting(shape: &[usize]) -> Tensor {
    Tensor::from_fn(DType::F32, shape, |at| Scalar::Int(at as i128 + 1))
}

#[test]
fn broadcasting_gives_numpys_shapes() {
    let cases = [
        ("2 3", "3", "f32[2, 3]"),
        ("n 1", "1 m", "f32[n, m]"),
        ("", "n", "f32[n]"),
        ("n", "4", "f32[4]"),
        ("0", "1", "f32[0]"),
        ("n", "m", "f32[broadcast(m, n)]"),
    ];
    for (left, right, expected) in cases {
        let (mut b, [x, y]) = with_inputs([left, right]);
        let sum = b.add(x, y).unwrap();
        assert_eq!(b.ty(sum).to_string(), expected);
    }
}

#[test]
fn undecided_broadcasts_are_settled_by_the_run() {
    for (left, right) in [("n", "m"), ("n", "3"), ("3", "m"), ("n", "0")] {
        let (mut b, [x, y]) = with_inputs([left, right]);
        let sum = b.add(x, y).unwrap();
        let program = finish(b, sum);
        let sizes = |size: &str| size.parse().map_or(vec![0, 1, 2, 3], |size| vec![size]);
        let pairs = |n| sizes(right).into_iter().map(move |m| (n, m));
        for (n, m) in sizes(left).into_iter().flat_map(pairs) {
            let expected = (n == m || n == 1 || m == 1).then(|| {
                let element = |at: usize| Scalar::Int((at % n + at % m + 2) as i128);
                vec![Tensor::from_fn(DType::F32, &[if n == 1 { m } else { n }], element)]
            });
            assert_eq!(run(&program, &[counting(&[n]), counting(&[m])]).ok(), expected);
        }
    }
}

#[test]
fn matmul_follows_numpy() {
    let cases: [(&[usize], &[usize], &str); 5] = [
        (&[2], &[2], "5 : f32[]"),
        (&[2], &[2, 3], "[9, 12, 15] : f32[3]"),
        (&[3, 2], &[2], "[5, 11, 17] : f32[3]"),
        (&[1, 2], &[2, 2, 1], "[5, 11] : f32[2, 1, 1]"),
        (&[2, 1, 1, 2], &[2, 2, 1], "[5, 11, 11, 25] : f32[2, 2, 1, 1]"),
    ];
    for (left, right, expected) in cases {
        for symbolic in [false, true] {
            let written = |prefix: &str, shape: &[usize]| {
                let size = |(axis, size): (usize, &usize)| match symbolic {
                    true => format!("{prefix}{axis} "),
                    false => format!("{size} "),
                };
                shape.iter().enumerate().map(size).collect::<String>()
            };
            let (mut b, [x, y]) = with_inputs([&written("a", left), &written("b", right)]);
            let product = b.matmul(x, y).unwrap();
            let outputs = run(&finish(b, product), &[counting(left), counting(right)]);
            assert_eq!(outputs.unwrap(), [tensor(expected)]);
        }
    }
}

type Recipe = fn(&mut Builder, Value) -> Result<Value>;

#[test]
fn movement_gives_numpys_values() {
    let cases: [(Recipe, &str); 7] = [
        (|b, x| b.reverse(x, 1), "[3, 2, 1, 6, 5, 4] : f32[2, 3]"),
        (|b, x| b.move_axis(x, 1, 0), "[1, 4, 2, 5, 3, 6] : f32[3, 2]"),
        (|b, x| b.pad_axis(x, 1, (-1).into(), Dim::ONE), "[2, 3, 0, 5, 6, 0] : f32[2, 3]"),
        (|b, x| b.pad_axis(x, 1, 2.into(), (-4).into()), "[0, 0] : f32[2, 1]"),
        (|b, x| b.mean(x, &[1, 0]), "[3.5] : f32[1, 1]"),
        (
            |b, x| {
                let indices = b.constant(tensor("[-1, 0] : i32[2, 1]"));
                b.gather(x, 1, indices)
            },
            "[3, 1, 6, 4] : f32[2, 2, 1]",
        ),
        (
            |b, x| {
                let index = b.scalar(DType::I64, 1);
                let updates = b.constant(counting(&[2]));
                b.scatter(x, 1, index, updates, Some(ReduceOp::Sum))
            },
            "[1, 3, 3, 4, 7, 6] : f32[2, 3]",
        ),
    ];
    for (recipe, expected) in cases {
        for sizes in ["2 3", "n m"] {
            let (mut b, [x]) = with_inputs([sizes]);
            let result = recipe(&mut b, x).unwrap();
            assert_eq!(run(&finish(b, result), &[counting(&[2, 3])]).unwrap(), [tensor(expected)]);
        }
    }
}

/// Each recipe starts from the vector `[n, m - 3, 4]`.
#[test]
fn arithmetic_on_sizes_folds_to_what_a_run_computes() {
    fn with(b: &mut Builder, op: BinaryOp, x: Value, constant: i32) -> Result<Value> {
        let constant = b.scalar_like(x, constant);
        b.binary(op, x, constant)
    }
    fn with_reversed(b: &mut Builder, op: CompareOp, x: Value) -> Result<Value> {
        let reversed = b.reverse(x, 0)?;
        b.compare(op, x, reversed)
    }
    let recipes: [Recipe; 14] = [
        |b, x| b.mul(x, x),
        |b, x| with(b, BinaryOp::Div, x, 2),
        |b, x| with(b, BinaryOp::Rem, x, 2),
        |b, x| with(b, BinaryOp::Min, x, 1),
        |b, x| b.unary(UnaryOp::Abs, x),
        |b, x| b.cast(x, DType::Bool),
        |b, x| b.reduce(ReduceOp::Product, x, &[0]),
        |b, x| with_reversed(b, CompareOp::Equal, x),
        |b, x| with_reversed(b, CompareOp::LessEqual, x),
        |b, x| b.pad_axis(x, 0, Dim::ONE, (-1).into()),
        |b, x| b.broadcast(x, &shape("2 3")),
        |b, x| b.concat(&[x, x], 0),
        |b, x| {
            let indices = b.constant(Tensor::vector(&[-2i64, 0]));
            b.gather(x, 0, indices)
        },
        |b, x| {
            let less = with_reversed(b, CompareOp::Less, x)?;
            let negated = b.unary(UnaryOp::Neg, x)?;
            b.select(less, x, negated)
        },
    ];
    for (position, recipe) in recipes.into_iter().enumerate() {
        let (mut b, _) = with_inputs(["n m"]);
        let sizes = b.dims(&[Dim::named("n"), Dim::named("m") - 3, 4.into()]).unwrap();
        let result = recipe(&mut b, sizes).unwrap();
        let known = b.known_dims(result).unwrap_or_else(|| panic!("recipe {position} is unknown"));
        let program = finish(b, result);
        for (n, m) in [(0, 0), (1, 2), (4, 3), (5, 8)] {
            let value_of = |symbol: pdc_ir::Symbol| Some(if symbol.name() == "n" { n } else { m });
            let folded = known.iter().map(|dim| Scalar::from(dim.evaluate(&value_of).unwrap()));
            let computed = &run(&program, &[counting(&[n as usize, m as usize])]).unwrap()[0];
            assert!(computed.scalars().eq(folded), "recipe {position} at {n}, {m}: {known:?}");
        }
    }
}

#[test]
fn what_may_fail_or_grow_is_left_to_the_run() {
    let (mut b, _) = with_inputs(["n"]);
    let n = b.dim(DType::I64, Dim::named("n")).unwrap();
    let quotient = b.div(n, n).unwrap();
    assert_eq!(b.known_dims(quotient), None);

    let one = b.constant(counting(&[1, 1, 1]));
    let far = Window { stride: 1 << 30, high: (1 << 30).into(), ..Window::DENSE };
    let sparse = b.apply(Op::Conv(Conv { windows: vec![far], groups: 1 }), &[one, one]).unwrap();
    assert_eq!(b.known_tensor(sparse), None);
}

#[test]
fn sizes_from_data_become_symbols() {
    let mut b = Builder::new();
    let sizes = b.input("sizes", Type::new(DType::I32, [2])).unwrap();
    let dims = b.read_sizes(sizes).unwrap();
    assert_eq!(b.read_sizes(sizes).unwrap(), dims);
    let columns = b.iota(&dims, 1).unwrap();
    let program = finish(b, columns);
    let result = |sizes: [i32; 2]| run(&program, &[Tensor::vector(&sizes)]);
    assert_eq!(result([2, 2]).unwrap(), [tensor("[0, 1, 0, 1] : i64[2, 2]")]);
    assert_eq!(result([2, -1]).unwrap_err().to_string(), "the size -1 is below 0");
}

#[test]
fn branches_may_differ_in_size_and_fail_only_when_taken() {
    let (mut b, [x]) = with_inputs(["3"]);
    let flags = b.input("flags", Type::new(DType::Bool, [2])).unwrap();
    let [first, second] = [0, 1].map(|at| {
        let index = b.scalar(DType::I64, at);
        b.gather(flags, 0, index).unwrap()
    });
    let keep = |_: &mut Builder, x: &[Value]| Ok(x.to_vec());
    let impossible = |b: &mut Builder, x: &[Value]| b.reshape(x[0], &shape("2")).map(|x| vec![x]);
    let double = |b: &mut Builder, x: &[Value]| b.concat(&[x[0], x[0]], 0).map(|x| vec![x]);
    let x = b.if_else(first, &[x], impossible, keep).unwrap();
    let x = b.if_else(second, &x, double, keep).unwrap()[0];
    let last = b.reverse(x, 0).unwrap();
    let program = finish(b, last);

    let result = |flags: [bool; 2]| run(&program, &[counting(&[3]), Tensor::vector(&flags)]);
    assert_eq!(result([false, false]).unwrap(), [tensor("[3, 2, 1] : f32[3]")]);
    assert_eq!(result([false, true]).unwrap(), [tensor("[3, 2, 1, 3, 2, 1] : f32[6]")]);
    assert_eq!(result([true, true]).unwrap_err().to_string(), "cannot reshape f32[3] to f32[2]");
}

/// `(a, b)` becomes `(b, a ++ b)`, so the size of `a` varies only once that of `b` does.
#[test]
fn loops_find_every_size_that_varies() {
    let (mut b, [x, y]) = with_inputs(["1", "1"]);
    let limit = b.input("limit", Type::scalar(DType::I64)).unwrap();
    let is_short = |b: &mut Builder, x: Value, limit: Value| {
        let length = b.dim(DType::I64, b.shape(x)[0])?;
        b.compare(CompareOp::Less, length, limit)
    };
    let start = is_short(&mut b, y, limit).unwrap();
    let results = b.while_loop(start, &[x, y], &[limit], |b, carried, captured| {
        let joined = b.concat(carried, 0)?;
        Ok::<_, Error>((is_short(b, joined, captured[0])?, vec![carried[1], joined]))
    });
    let reversed = b.reverse(results.unwrap()[0], 0).unwrap();
    let program = finish(b, reversed);
    for (limit, expected) in [(0, "[1] : f32[1]"), (2, "[2] : f32[1]"), (5, "[2, 1, 2] : f32[3]")] {
        let inputs = [counting(&[1]), tensor("[2] : f32[1]"), Tensor::scalar(DType::I64, limit)];
        assert_eq!(run(&program, &inputs).unwrap(), [tensor(expected)]);
    }
}

#[test]
fn nesting_has_a_limit() {
    fn nest(b: &mut Builder, flag: Value, depth: usize) -> Result<Vec<Value>> {
        if depth == 0 {
            return Ok(vec![flag]);
        }
        b.if_else(flag, &[flag], |b, x| nest(b, x[0], depth - 1), |_, x| Ok(x.to_vec()))
    }
    let mut b = Builder::new();
    let flag = b.input("flag", Type::scalar(DType::Bool)).unwrap();
    assert_eq!(nest(&mut b, flag, MAX_NESTING + 1).unwrap_err().kind(), ErrorKind::Limit);
    let deepest = nest(&mut b, flag, MAX_NESTING).unwrap()[0];
    let yes = [Tensor::scalar(DType::Bool, true)];
    assert_eq!(run(&finish(b, deepest), &yes).unwrap(), yes);
}

#[test]
fn errors_name_the_cause_and_the_source_node() {
    let cases: [(Recipe, &str); 10] = [
        (|b, x| b.size(x, 2).map(|_| x), "f32[n, 3] has no axis 2"),
        (|b, x| b.reduce(ReduceOp::Sum, x, &[5]), "f32[n, 3] has no axis 5"),
        (|b, x| b.squeeze(x, &[1]), "cannot remove axis 1 of f32[n, 3]: its size is not 1"),
        (|b, x| b.transpose(x, &[0, 0]), "[0, 0] is no permutation of the axes of f32[n, 3]"),
        (|b, x| b.broadcast(x, &shape("n 4")), "cannot broadcast f32[n, 3] to f32[n, 4]"),
        (|b, x| b.slice(x, 1, Span::new(2, 2)), "cannot slice f32[n, 3]: it needs 4 <= 3"),
        (|b, x| b.and(x, x), "and does not take f32 elements"),
        (|b, x| b.gather(x, 0, x), "indices must be integers, not f32[n, 3]"),
        (|b, x| b.reshape(x, &[Dim::ONE; 33]), "rank 33 is above the limit of 32"),
        (
            |b, x| {
                let weights = b.constant(counting(&[4, 2]));
                b.matmul(x, weights)
            },
            "cannot multiply f32[n, 3] by f32[4, 2]: the inner sizes differ",
        ),
    ];
    for (recipe, message) in cases {
        let (mut b, [x]) = with_inputs(["n 3"]);
        b.set_origin(Origin::new("Op", "/a"));
        assert_eq!(
            recipe(&mut b, x).unwrap_err().to_string(),
            format!("{message}\n  in Op \"/a\"")
        );
    }
}

#[test]
fn a_check_that_fails_at_run_time_gives_the_sizes() {
    let (mut b, [x, y]) = with_inputs(["2 k", "3 2"]);
    b.set_origin(Origin::new("MatMul", "/fc"));
    let product = b.matmul(x, y).unwrap();
    let error = run(&finish(b, product), &[counting(&[2, 4]), counting(&[3, 2])]).unwrap_err();
    let cause = "cannot multiply f32[2, k] by f32[3, 2]: the inner sizes differ (k = 4)";
    assert_eq!(error.to_string(), format!("{cause}\n  in MatMul \"/fc\""));
}
