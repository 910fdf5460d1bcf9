//! The order of kernels, and which states it leaves in place.

use pdc_ir::{Builder, Conv, Op, Program, ReduceOp, Tensor, UnaryOp, Value, Window};
use pdc_passes::{MemoryPlan, Options};

use crate::harness::{Built, after, build, check, compile, input, weights};

#[test]
fn hoists_only_kernels_that_free_what_they_take() {
    let hoisted = build(|b| {
        let x = input(b, "x", "n")?;
        let first = b.unary(UnaryOp::Exp, x)?;
        let second = b.unary(UnaryOp::Sin, x)?;
        let grows = b.unary(UnaryOp::Cos, x)?;
        let shrinks = b.unary(UnaryOp::Neg, first)?;
        let sum = b.add(grows, shrinks)?;
        b.mul(sum, second)
    });
    let names = crate::harness::ops(after("order-kernels", &hoisted).graph());
    assert_eq!(names, "exp neg sin cos add mul");
}

#[test]
fn nothing_moves_above_a_check() {
    let program = r#"%x = input "x" : f32[n]; %a = exp %x; require n <= 100; %y = neg %a"#;
    check("order-kernels", &[(program, "exp require neg")]);
}

fn state(b: &mut Builder, name: &str) -> Built {
    b.state(name, Tensor::new(&[4, 2], &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0])?)
}

fn assert_in_place(name: &str, program: &Program) {
    after("fuse order-kernels", program);
    let compiled = compile(program, &Options::default()).unwrap();
    let plan = MemoryPlan::new(&compiled, true);
    let graph = compiled.graph();
    let last = |values: &[Value]| {
        let states = values.iter().rev().take(program.states().len());
        Vec::from_iter(states.map(|&value| plan.main.buffer_of(value)))
    };
    assert_eq!(last(graph.inputs()), last(graph.outputs()), "{name}:\n{plan}");
}

#[test]
fn states_are_read_before_they_are_replaced() {
    let rows = build(|b| {
        let table = state(b, "table")?;
        let ids = b.constant(Tensor::vector(&[3i64, 0]));
        let rows = b.gather(table, 0, ids)?;
        let doubled = b.mul_scalar(rows, 2)?;
        let next = b.scatter(table, 0, ids, doubled, None)?;
        b.update(table, next)?;
        b.reduce(ReduceOp::Sum, next, &[0])
    });
    assert_in_place("rows", &rows);

    let crossed = build(|b| {
        let x = input(b, "x", "4 2")?;
        let p = state(b, "p")?;
        let q = state(b, "q")?;
        for (state, change) in [(p, b.mul(x, q)?), (q, b.mul(x, p)?)] {
            let next = b.sub(state, change)?;
            b.update(state, next)?;
        }
        Ok(x)
    });
    assert_in_place("crossed", &crossed);
}

#[test]
fn an_update_takes_the_buffer_of_its_state() {
    let dying_operand = build(|b| {
        let x = input(b, "x", "4 2")?;
        let p = state(b, "p")?;
        let change = b.apply(Op::Scan { op: ReduceOp::Sum, axis: 0 }, &[x])?;
        let next = b.sub(change, p)?;
        b.update(p, next)?;
        Ok(x)
    });
    assert_in_place("a dying operand", &dying_operand);

    let convolved = build(|b| {
        let x = input(b, "x", "1 2 4")?;
        let filter = weights(b, &[4, 2, 3]);
        let change = b.conv(x, filter, Conv { windows: vec![Window::DENSE], groups: 1 })?;
        let p = b.state("p", Tensor::new(&[1, 4, 2], &[0.5f32; 8])?)?;
        let decayed = b.mul_scalar(p, 0.9)?;
        let next = b.sub(decayed, change)?;
        b.update(p, next)?;
        Ok(x)
    });
    assert_in_place("a convolution's result", &convolved);
}
