//! Every rule against finite differences, against its decomposition's, and compiled.

use std::collections::BTreeSet;

use pdc_compiler::autodiff::{Options, backward, weighted_sum};
use pdc_compiler::ir::{
    BinaryOp, Builder, CompareOp, Graph, Interpreter, Op, OpClass, Program, Rewriter, UnaryOp, text,
};

use crate::support::{Feed, assert_agrees, difference, parse};
use crate::{assert_checks, generic_feed, gradients_of};

const SIZES: [&[(&str, usize)]; 3] = [
    &[("n", 2), ("m", 3), ("count", 5), ("either", 2), ("long", 7)],
    &[("n", 3), ("m", 1), ("count", 1), ("either", 1), ("long", 6)],
    &[("n", 0), ("m", 0), ("count", 0), ("either", 1), ("long", 5)],
];

/// The programs in `rules.txt`, each with its text.
fn cases() -> Vec<(String, Program)> {
    let mut paragraphs = include_str!("rules.txt").split("\n\n").map(|paragraph| {
        paragraph.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>()
    });
    let inputs = paragraphs.next().unwrap();
    let mut bodies = Vec::new();
    for lines in paragraphs {
        let Some(lines) = lines.strip_prefix(&["each"]) else {
            bodies.push(lines.join("\n"));
            continue;
        };
        let (results, shared): (Vec<&str>, Vec<&str>) =
            lines.iter().partition(|line| line.starts_with("%y "));
        bodies.extend(results.iter().map(|result| format!("{}\n{result}", shared.join("\n"))));
    }
    let program = |body: String| {
        let words: Vec<&str> = body.split([' ', ',', '\n']).collect();
        let is_used = |line: &&str| words.contains(&line.split(' ').next().unwrap());
        let used: Vec<&str> = inputs.iter().copied().filter(is_used).collect();
        let program = parse(&format!("{}\n{body}\noutput \"y\", %y", used.join("\n")));
        (body, program)
    };
    bodies.into_iter().map(program).collect()
}

fn feeds(program: &Program) -> Vec<Feed> {
    SIZES
        .iter()
        .zip([true, false, true])
        .map(|(sizes, flag)| generic_feed(program, sizes, flag))
        .collect()
}

#[test]
fn gradients_match_finite_differences() {
    for (name, program) in cases() {
        let compared =
            feeds(&program).into_iter().map(|feed| assert_checks(&name, &program, &feed));
        assert!(compared.sum::<usize>() > 0, "{name}");
    }
}

#[test]
fn second_derivatives_match_finite_differences() {
    for (name, program) in cases() {
        // Through a sine, the gradient that reaches the op depends on the inputs too.
        let mut rewriter = Rewriter::new(program.graph());
        program.graph().nodes().iter().for_each(|node| rewriter.copy(node).unwrap());
        let y = rewriter.values(program.graph().outputs())[0];
        let bent = rewriter.builder.unary(UnaryOp::Sin, y).unwrap();
        let bent = program.with_graph(rewriter.builder.finish_graph(&[bent])).unwrap();
        let first = gradients_of(&bent, &Options::default());
        assert!(assert_checks(&name, &first, &feeds(&program)[0]) > 0, "{name}");
    }
}

#[test]
fn compiled_gradients_match_the_interpreter() {
    for (name, program) in cases() {
        let gradients = gradients_of(&program, &Options::default());
        let reread =
            text::parse(&text::print(&gradients)).unwrap_or_else(|e| panic!("{name}\n{e}"));
        assert_agrees(&name, &reread, &feeds(&program));
    }
}

/// The gradients of the inputs, with no `prepare` to recognise composites again.
pub fn unprepared_gradients(program: &Program) -> Program {
    let sum = weighted_sum(program).unwrap();
    let mut b = Builder::new();
    let inputs: Vec<_> =
        sum.typed_inputs().map(|(input, ty)| b.input(&input.name, ty.clone()).unwrap()).collect();
    let mut rewriter = Rewriter::with_inputs(sum.graph(), b, &inputs);
    sum.graph().nodes().iter().for_each(|node| rewriter.copy(node).unwrap());
    let loss = rewriter.values(sum.graph().outputs())[0];
    let mut b = rewriter.builder;
    let gradients = backward(&mut b, loss, &inputs, &Options::default()).unwrap();
    for (gradient, input) in gradients.iter().zip(inputs) {
        let dense = gradient.dense(&mut b, input).unwrap();
        b.output(&input.index().to_string(), dense).unwrap();
    }
    b.finish()
}

#[test]
fn own_rules_match_those_of_the_decompositions() {
    let has_own_rule = |op: &Op| match op {
        Op::MatMul | Op::Conv(_) => true,
        _ => op.class() == OpClass::Composite && !op.is_packed(),
    };
    for (name, program) in cases() {
        if !program.graph().nodes().iter().any(|node| has_own_rule(&node.op)) {
            continue;
        }
        let decomposed = Rewriter::run(program.graph(), &mut |b, node, operands| {
            Ok(b.decompose(&node.op, operands)?.map(|result| vec![result]))
        });
        let decomposed = program.with_graph(decomposed.unwrap()).unwrap();
        let [own, derived] = [&program, &decomposed].map(|program| {
            let feed = feeds(program).remove(0);
            Interpreter::new(&unprepared_gradients(program)).in_f64().run(feed).unwrap()
        });
        for (own, derived) in own.iter().zip(&derived) {
            assert_eq!(difference(own, derived, 1e-6), None, "{name}");
        }
    }
}

fn collect_ops(graph: &Graph, names: &mut BTreeSet<&'static str>) {
    for node in graph.nodes() {
        names.insert(node.op.name());
        node.op.regions().into_iter().for_each(|region| collect_ops(region, names));
    }
}

#[test]
fn every_differentiable_op_has_a_case() {
    const NO_RULE: &str = "constant dims iota not floor ceil round and or xor shift_left \
        shift_right equal less less_equal bitcast wrap_index arg_sort stop_gradient require bind \
        random_key quantize unpack";
    let mut all = BTreeSet::new();
    let every_op = text::parse(include_str!("../../ir/tests/programs/every_op.pdir")).unwrap();
    collect_ops(every_op.graph(), &mut all);
    all.extend(UnaryOp::ALL.iter().map(|op| op.name()));
    all.extend(BinaryOp::ALL.iter().map(|op| op.name()));
    all.extend(CompareOp::ALL.iter().map(|op| op.name()));

    let mut covered: BTreeSet<&str> = NO_RULE.split(' ').collect();
    for (_, program) in cases() {
        collect_ops(program.graph(), &mut covered);
    }
    assert_eq!(Vec::from_iter(all.difference(&covered)), Vec::<&&str>::new());
}

#[test]
fn recomputation_changes_no_gradient() {
    for (name, program) in cases() {
        let [kept, recomputed] = [false, true].map(|recompute| {
            let gradients = gradients_of(&program, &Options { recompute });
            Interpreter::new(&gradients).run(feeds(&program).remove(0)).unwrap()
        });
        assert_eq!(kept, recomputed, "{name}");
    }
}
