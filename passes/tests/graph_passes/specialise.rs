use pdc_ir::{Builder, Op, Program, Symbol, UnaryOp};
use pdc_passes::Options;

use crate::harness::{Built, after, assert_same_results, build, compile, count, input, weights};

fn namesake(input: &str) -> String {
    format!("{} 3", Symbol::size("n").namesake(input, 0).name())
}

/// `a * a - abs(b)`, where both inputs have `n` rows by the file's word.
fn chain(b: &mut Builder) -> Built {
    let left = input(b, "a", "n 3")?;
    let right = input(b, "b", &namesake("b"))?;
    let square = b.mul(left, left)?;
    let magnitude = b.unary(UnaryOp::Abs, right)?;
    b.sub(square, magnitude)
}

/// How many kernels that compute something a run with equal sizes launches.
fn kernels_for_equal_sizes(program: &Program) -> usize {
    let compiled = compile(program, &Options::default()).unwrap();
    assert_same_results(program, &compiled);
    let mut ops = compiled.graph().nodes().iter().map(|node| &node.op);
    let Some(Op::If { then, .. }) = ops.next_back() else { panic!("there is one version") };
    then.nodes().iter().filter(|node| matches!(node.op, Op::Fused(_))).count()
}

#[test]
fn equal_sizes_of_one_name_take_one_kernel() {
    assert_eq!(kernels_for_equal_sizes(&build(chain)), 1);
}

#[test]
fn the_outputs_keep_their_sizes() {
    let program = after("infer-shapes", &build(chain));
    let specialised = after("specialise", &program);
    assert_eq!(count(&specialised, "if"), 1);
    let [old, new] = [program.graph(), specialised.graph()].map(|it| it.ty(it.outputs()[0]));
    assert_eq!(old, new);
}

#[test]
fn a_size_that_the_run_binds_may_reach_an_output() {
    let long_sum = build(|b| {
        let first = input(b, "x", "n 3")?;
        (0..120).map(|at| format!("x{at}")).try_fold(first, |sum, name| {
            let term = input(b, &name, &namesake(&name))?;
            b.add(sum, term)
        })
    });
    assert!(count(&long_sum, "bind") > 0);
    assert!(kernels_for_equal_sizes(&long_sum) <= 2);
}

#[test]
fn products_other_names_and_pinned_sizes_have_one_version() {
    let product = build(|b| {
        let x = chain(b)?;
        let matrix = weights(b, &[3, 2]);
        b.matmul(x, matrix)
    });
    let other_names = build(|b| {
        let left = input(b, "a", "n 3")?;
        let right = input(b, "b", "m 3")?;
        b.add(left, right)
    });
    for program in [product, other_names] {
        assert_eq!(count(&after("infer-shapes specialise", &program), "if"), 0);
    }
    let pinned = Options { dims: vec![("n".into(), 4)], ..Options::default() };
    assert_eq!(count(&compile(&build(chain), &pinned).unwrap(), "if"), 0);
}
