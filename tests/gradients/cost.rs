//! What the backward pass computes and holds.

use pdc_compiler::autodiff::{Gradient, Options, backward};
use pdc_compiler::ir::{
    Builder, CompareOp, DType, Dim, Interpreter, Op, ReduceOp, Result, Tensor, Type, UnaryOp,
    Value, verify,
};

use crate::support;

fn sum(b: &mut Builder, x: Value) -> Result<Value> {
    b.reduce(ReduceOp::Sum, x, &Vec::from_iter(0..b.rank(x)))
}

/// Runs `body` on the number of the iteration and one carried value, four times.
fn four_times(
    b: &mut Builder,
    first: Value,
    captured: &[Value],
    body: impl Fn(&mut Builder, Value, Value, &[Value]) -> Result<Value>,
) -> Result<Value> {
    let yes = b.scalar(DType::Bool, true);
    let zero = b.scalar(DType::I64, 0);
    let results =
        b.while_loop(yes, &[zero, first], captured, |b, carried, captured| -> Result<_> {
            let next = body(b, carried[0], carried[1], captured)?;
            let count = b.add_scalar(carried[0], 1)?;
            let limit = b.scalar(DType::I64, 4);
            Ok((b.compare(CompareOp::Less, count, limit)?, vec![count, next]))
        })?;
    Ok(results[1])
}

#[test]
fn lookups_give_rows_with_no_work_on_the_table() -> Result<()> {
    let mut b = Builder::new();
    let table = b.input("table", Type::new(DType::F32, [Dim::named("words")]))?;
    let unused = b.input("unused", Type::scalar(DType::F32))?;
    let ids = b.constant(Tensor::vector(&[-1i64, 2]));
    let found = b.gather(table, 0, ids)?;
    let found = b.mul_scalar(found, 3)?;
    let total = sum(&mut b, found)?;
    let loss = four_times(&mut b, total, &[table], |b, turn, total, captured| {
        let row = b.gather(captured[0], 0, turn)?;
        b.add(total, row)
    })?;
    let gradients = backward(&mut b, loss, &[table, unused], &Options::default())?;
    let [Gradient::Rows { indices, rows }, Gradient::Zero] = gradients[..] else {
        panic!("{gradients:?}")
    };
    b.output("indices", indices)?;
    b.output("rows", rows)?;
    let program = b.finish();
    verify(&program)?;

    let feed = support::feed(&program, &[("words", 1000)]);
    let outputs = Interpreter::new(&program).trace(feed, |node, results| {
        assert!(results.iter().all(|result| result.count() < 1000), "{}", node.op.name());
    })?;
    let indices = outputs[0].to_vec::<i64>().unwrap();
    let rows = outputs[1].to_vec::<f32>().unwrap();
    let mut pairs: Vec<(i64, f32)> = indices.into_iter().zip(rows).collect();
    pairs.sort_by(|a, b| a.partial_cmp(b).unwrap());
    assert_eq!(pairs, [(0, 1.0), (1, 1.0), (2, 1.0), (2, 3.0), (3, 1.0), (999, 3.0)]);
    Ok(())
}

#[test]
fn a_sequence_that_is_only_filled_in_has_no_tape() -> Result<()> {
    let mut b = Builder::new();
    let x = b.input("x", Type::scalar(DType::F32))?;
    let blank = b.full(&Type::new(DType::F32, [100]), 0)?;
    let filled = four_times(&mut b, blank, &[x], |b, turn, sequence, captured| {
        let element = b.unary(UnaryOp::Sin, captured[0])?;
        b.scatter(sequence, 0, turn, element, None)
    })?;
    let loss = sum(&mut b, filled)?;
    let slope = backward(&mut b, loss, &[x], &Options::default())?[0].dense(&mut b, x)?;
    b.output("slope", slope)?;
    let program = b.finish();

    let x = Tensor::scalar(DType::F32, 0);
    let outputs = Interpreter::new(&program).trace([("x", x)], |_, results| {
        assert!(results.iter().all(|result| result.count() <= 100));
    })?;
    assert_eq!(outputs[0].to_vec::<f32>(), Some(vec![4.0]));
    let loops = program.graph().nodes().iter().filter(|node| matches!(node.op, Op::While(_)));
    assert_eq!(loops.count(), 2, "the forward loop runs once");
    Ok(())
}

#[test]
fn a_long_chain_grows_by_a_constant_factor_and_what_is_frozen_by_nothing() -> Result<()> {
    const LENGTH: usize = 3_000;
    for (recompute, is_frozen, most_added) in
        [(false, false, 8), (true, false, 11), (false, true, 0)]
    {
        let mut b = Builder::new();
        let x = b.input("x", Type::scalar(DType::F32))?;
        let w = b.input("w", Type::scalar(DType::F32))?;
        let mut y = x;
        for _ in 0..LENGTH {
            let sine = b.unary(UnaryOp::Sin, y)?;
            y = b.add(sine, y)?;
        }
        let loss = b.mul(y, w)?;
        backward(&mut b, loss, &[if is_frozen { w } else { x }], &Options { recompute })?;
        assert!(b.graph().nodes().len() < (2 + most_added) * LENGTH + 10);
    }
    Ok(())
}
