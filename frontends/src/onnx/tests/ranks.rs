//! Ranks that depend on a size or a flag.

use pdc_ir::{Graph, Op};

use super::control::{choose, repeat};
use super::support::*;
use crate::onnx::proto::{FunctionProto, NodeProto};

/// What PyTorch writes for `y = x.squeeze(axis)`.
fn squeeze(x: &str, axis: i64, y: &str) -> Vec<NodeProto> {
    let named = |text: &str| text.replace('$', y).replace('#', x);
    let step = |operator, inputs, output| node(operator, &named(inputs), &named(output));
    let less = graph("", [step("Squeeze", "# $.axis", "$.less")], &named("$.less"));
    vec![
        constant(&named("$.axis"), list(&[axis])),
        constant(&named("$.one"), list(&[1])),
        step("Shape", "#", "$.shape"),
        step("Gather", "$.shape $.axis", "$.size"),
        step("Equal", "$.size $.one", "$.is_one"),
        choose(&named("$.is_one"), y, less, graph("", [], x)),
    ]
}

/// `y = x.unsqueeze(0) if flag else x`
fn unsqueeze_if(flag: &str, x: &str, y: &str) -> NodeProto {
    let more = [constant("first", list(&[0])), node("Unsqueeze", &format!("{x} first"), "more")];
    choose(flag, y, graph("", more, "more"), graph("", [], x))
}

/// `y = x.sum(0)` as a vector, whose length shows what the first axis of `x` was.
fn sum_of_rows(x: &str, y: &str) -> Vec<NodeProto> {
    let named = |text: &str| text.replace('$', y).replace('#', x);
    vec![
        constant(&named("$.first"), list(&[0])),
        constant(&named("$.all"), list(&[-1])),
        node("ReduceSum", &named("# $.first"), &named("$.sum")),
        node("Reshape", &named("$.sum $.all"), y),
    ]
}

fn declaring(mut case: Case, rank: usize) -> Case {
    let output = &mut case.main_graph().output[0];
    *output = typed(&output.name, DType::F32, &vec!["?"; rank]);
    case
}

fn count(graph: &Graph, test: &impl Fn(&Op) -> bool) -> usize {
    let within = |op: &Op| op.regions().iter().map(|region| count(region, test)).sum::<usize>();
    graph.nodes().iter().map(|node| usize::from(test(&node.op)) + within(&node.op)).sum()
}

fn built(case: &Case, test: impl Fn(&Op) -> bool) -> usize {
    count(case.import(Form::Symbolic).unwrap().graph(), &test)
}

#[track_caller]
fn is_refused(case: &Case, words: &str) {
    let message = case.run(Form::Symbolic).unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn what_follows_is_built_for_each_rank_until_they_agree() {
    let after = [node("Neg", "sums", "y"), node("Abs", "x", "apart"), node("Exp", "less", "late")];
    let nodes = [squeeze("x", 0, "less"), sum_of_rows("less", "sums"), after.into()].concat();
    let case = |shape| Case::graph(21, nodes.clone(), "y apart").given("x", counting(shape));
    case(&[1, 2, 2]).gives(&[f32s(&[2], &[-2., -4.]), counting(&[1, 2, 2])]);
    case(&[2, 1, 2]).gives(&[f32s(&[2], &[-2., -4.]), counting(&[2, 1, 2])]);
    case(&[2, 2, 1]).gives(&[f32s(&[2], &[-2., -4.]), counting(&[2, 2, 1])]);
    case(&[1, 1, 3]).gives(&[f32s(&[3], &[0., -1., -2.]), counting(&[1, 1, 3])]);
    assert_eq!(built(&case(&[1, 2, 2]), |op| matches!(op, Op::Reduce { .. })), 2);
    assert_eq!(built(&case(&[1, 2, 2]), |op| matches!(op, Op::Unary(_))), 2);
}

#[test]
fn an_output_has_the_declared_rank() {
    let direct = squeeze("x", 1, "y");
    let later = [squeeze("x", 1, "less"), vec![node("Abs", "less", "y")]].concat();
    for nodes in [direct, later] {
        let case = |shape| Case::graph(21, nodes.clone(), "y").given("x", counting(shape));
        declaring(case(&[2, 3]), 2).gives(&[counting(&[2, 3])]);
        declaring(case(&[2, 1]), 1).gives(&[counting(&[2])]);
        is_refused(&declaring(case(&[2, 1]), 2), "\"y\" must have rank 2");
        is_refused(&declaring(case(&[2, 3]), 1), "\"y\" must have rank 1");
        // With none declared, or one that it never has, the axis is taken to go.
        for case in [case(&[2, 1]), declaring(case(&[2, 1]), 4)] {
            case.gives(&[counting(&[2])]);
            assert!(built(&case, |op| matches!(op, Op::Unary(_))) <= 1);
        }
    }
}

#[test]
fn a_rank_that_a_node_cannot_take_fails_only_the_runs_that_have_it() {
    let turn = node("Transpose", "less", "y").with("perm", [1, 0]);
    let nodes = [squeeze("x", 0, "less"), vec![turn]].concat();
    let case = |shape| Case::graph(21, nodes.clone(), "y").given("x", counting(shape));
    case(&[1, 2, 2]).gives(&[f32s(&[2, 2], &[0., 2., 1., 3.])]);
    is_refused(&case(&[2, 2, 2]), "with the rank that these inputs give \"less\"");
    is_refused(&case(&[2, 2, 2]), "in Transpose \"y\"");
}

#[test]
fn a_squeeze_with_no_axes_removes_whichever_are_one() {
    let nodes = [node("Squeeze", "x", "less"), node("Shape", "less", "y")];
    for ones in 0..16 {
        let shape: Vec<usize> =
            (0..4).map(|axis| if ones >> axis & 1 == 1 { 1 } else { axis + 2 }).collect();
        let kept: Vec<usize> = shape.iter().copied().filter(|&size| size != 1).collect();
        let sizes: Vec<i64> = kept.iter().map(|&size| size as i64).collect();
        Case::graph(21, nodes.clone(), "y").given("x", counting(&shape)).gives(&[list(&sizes)]);
        let itself = Case::graph(21, nodes.clone(), "less").given("x", counting(&shape));
        declaring(itself.clone(), kept.len()).gives(&[counting(&kept)]);
        if ones > 0 {
            is_refused(&itself, "\"less\" must have rank 4");
        }
    }
}

#[test]
fn a_shape_stays_known_until_it_is_used() {
    let after = [
        node("Shape", "less", "shape"),
        node("Neg", "x", "negated"),
        node("Reshape", "negated shape", "same"),
    ];
    let nodes = [squeeze("x", 0, "less"), after.into(), sum_of_rows("same", "y")].concat();
    let case = |shape| Case::graph(21, nodes.clone(), "y").given("x", counting(shape));
    case(&[1, 3]).gives(&[f32s(&[1], &[-3.])]);
    case(&[2, 2]).gives(&[f32s(&[2], &[-2., -4.])]);
}

#[test]
fn a_flag_may_add_an_axis_and_take_it_away_again() {
    let less = [constant("zero", list(&[0])), node("Squeeze", "negated zero", "less")];
    let nodes = [
        unsqueeze_if("c", "x", "wide"),
        node("Neg", "wide", "negated"),
        choose("c", "y", graph("", less, "less"), graph("", [], "negated")),
    ];
    for c in [false, true] {
        let case = Case::graph(21, nodes.clone(), "y").given("x", f32s(&[2], &[1., 2.]));
        let case = case.given("c", tensor(&[1], &[c]));
        case.gives_in(&[Form::Fixed, Form::Constants], &[f32s(&[2], &[-1., -2.])]);
    }
}

#[test]
fn forks_that_follow_each_other_add_up() {
    // Each input is squeezed and added to the total, before or after all others are squeezed.
    let size = |inputs: usize, is_interleaved: bool| {
        let mut early = Vec::new();
        let mut late = Vec::new();
        for at in 0..inputs {
            early.extend(squeeze(&format!("x{at}"), 0, &format!("less{at}")));
            early.push(node("Abs", &format!("less{at}"), &format!("part{at}")));
            let sum = node("Add", &format!("sum{at} part{at}"), &format!("sum{}", at + 1));
            if is_interleaved { &mut early } else { &mut late }.push(sum);
        }
        let case = Case::graph(21, [early, late].concat(), &format!("sum{inputs}"));
        let case = (0..inputs).fold(case.given("sum0", counting(&[2, 1])), |case, at| {
            case.given(&format!("x{at}"), f32s(&[1 + at % 2, 1], &[1.; 2][..1 + at % 2]))
        });
        case.gives(&[f32s(&[2, 1], &[inputs as f32, inputs as f32 + 1.])]);
        built(&case, |_| true)
    };
    for is_interleaved in [true, false] {
        assert!(size(16, is_interleaved) <= 2 * size(8, is_interleaved) + 20);
    }
}

#[test]
fn many_flags_make_only_as_many_versions_as_there_are_ranks() {
    let add = |at| unsqueeze_if(&format!("c{at}"), &format!("x{at}"), &format!("x{}", at + 1));
    let nodes = (0..10).map(add).chain([node("Neg", "x10", "last"), node("Shape", "last", "y")]);
    let case = Case::graph(21, nodes, "y").given("x0", counting(&[3]));
    let case = (0..10).fold(case, |case, at| case.given(&format!("c{at}"), scalar(at % 3 == 0)));
    case.gives(&[list(&[1, 1, 1, 1, 3])]);
    assert_eq!(built(&case, |op| matches!(op, Op::Unary(_))), 11);
}

#[test]
fn the_versions_of_a_node_have_a_limit() {
    let case = |inputs: usize| {
        let add = |at| unsqueeze_if(&format!("c{at}"), "x", &format!("x{at}"));
        let all: String = (0..inputs).map(|at| format!("x{at} ")).collect();
        let after = [node("Sum", &all, "sum"), node("Shape", "sum", "y")];
        let case = Case::graph(21, (0..inputs).map(add).chain(after), "y");
        let case = case.given("x", counting(&[2]));
        (0..inputs).fold(case, |case, at| case.given(&format!("c{at}"), scalar(at == 1)))
    };
    case(6).gives(&[list(&[1, 2])]);
    case(7).fails("over 64 versions");
}

#[test]
fn a_rank_may_vary_out_of_a_function_or_a_branch() {
    let function = FunctionProto {
        name: "Less".into(),
        domain: "own".into(),
        input: names("a"),
        output: names("c"),
        node: [squeeze("a", 0, "b"), vec![node("Abs", "b", "c")]].concat(),
        ..Default::default()
    };
    let called = node("own.Less", "x", "inner");
    let branch = choose("c", "less", graph("", [called], "inner"), graph("", [], "x"));
    let nodes = [vec![branch], sum_of_rows("less", "y")].concat();
    let cases: [(&[usize], bool, &[f32]); 3] =
        [(&[1, 3], true, &[3.]), (&[1, 3], false, &[0., 1., 2.]), (&[2, 2], true, &[2., 4.])];
    for (shape, c, sums) in cases {
        let mut case = Case::graph(21, nodes.clone(), "y").given("x", counting(shape));
        case.model.functions.push(function.clone());
        case.given("c", scalar(c)).gives(&[Tensor::vector(sums)]);
    }
}

#[test]
fn a_loop_forks_inside_and_keeps_the_rank_of_what_it_carries() {
    let body = [node("Squeeze", "x", "less"), node("Add", "total less", "next")];
    let nodes = [repeat("n _ x", "y", ("total", body, "go next"))];
    let case = |nodes: &[NodeProto], shape| {
        Case::graph(21, nodes.to_vec(), "y").given("x", counting(shape)).given("n", scalar(2i64))
    };
    case(&nodes, &[1, 2]).gives(&[f32s(&[1, 2], &[0., 3.])]);
    case(&nodes, &[2, 2]).gives(&[f32s(&[2, 2], &[0., 3., 6., 9.])]);

    let nodes = [repeat("n _ x", "y", ("total", [node("Squeeze", "total", "less")], "go less"))];
    case(&nodes, &[2, 2]).gives(&[counting(&[2, 2])]);
    is_refused(&case(&nodes, &[1, 2]), "\"less\" must have rank 2");
}

#[test]
fn a_product_takes_a_squeezed_batch_of_one_for_a_row() {
    let nodes = [
        constant("w", f32s(&[2, 1], &[1.0, 10.0])),
        node("Squeeze", "x", "features"),
        node("Gemm", "features w", "y"),
    ];
    let mut main = graph("", nodes, "y");
    main.input.push(typed("x", DType::F32, &["n", "2", "1"]));
    let program = import(&model(21, main)).unwrap();
    for (batch, expected) in [(1, &[10.0][..]), (2, &[10.0, 32.0])] {
        let inputs = [("x".to_owned(), counting(&[batch, 2, 1]))];
        let outputs = pdc_ir::Interpreter::new(&program).run(inputs).unwrap();
        assert_eq!(outputs, [f32s(&[batch, 1], expected)]);
    }
}
