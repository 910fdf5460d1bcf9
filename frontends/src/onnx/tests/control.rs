use super::support::*;
use crate::onnx::proto::{GraphProto, NodeProto};

pub fn choose(
    condition: &str,
    outputs: &str,
    then: GraphProto,
    otherwise: GraphProto,
) -> NodeProto {
    node("If", condition, outputs).with("then_branch", then).with("else_branch", otherwise)
}

/// A body whose first inputs are `i` and `go`.
pub fn repeat<const N: usize>(
    inputs: &str,
    outputs: &str,
    body: (&str, [NodeProto; N], &str),
) -> NodeProto {
    node("Loop", inputs, outputs).with("body", graph(&format!("i go {}", body.0), body.1, body.2))
}

#[test]
fn branches_capture_and_may_differ_in_size() {
    let doubled = graph("", [node("Concat", "x x", "both").with("axis", 0)], "both");
    let nodes = [choose("c", "y", doubled, graph("", [], "x"))];
    for (side, expected) in [(true, &[0., 1., 0., 1.][..]), (false, &[0., 1.])] {
        let case = Case::graph(21, nodes.clone(), "y").given("x", counting(&[2]));
        case.given("c", tensor(&[1], &[side])).gives(&[f32s(&[expected.len()], expected)]);
    }
}

#[test]
fn a_choice_between_tables_needs_no_branch() {
    let long = graph("", [constant("long", counting(&[2048, 1]))], "long");
    let sevens = Tensor::from_fn(DType::F32, &[1024, 1], |_| 7.into());
    let short = graph("", [constant("short", sevens)], "short");
    let nodes = [choose("c", "table", long, short), node("Gather", "table rows", "y")];
    for (side, expected) in [(true, [1.0, 2047.0]), (false, [7.0; 2])] {
        let case = Case::graph(21, nodes.clone(), "y").given("c", scalar(side));
        let case = case.given("rows", list(&[1, -1]));
        case.gives(&[f32s(&[2, 1], &expected)]);
        let program = case.import(Form::Fixed).unwrap();
        assert!(program.graph().nodes().iter().all(|node| node.op.regions().is_empty()));
    }
}

#[test]
fn a_loop_gives_its_counter_and_its_condition_their_declared_ranks() {
    for sizes in [&[][..], &[1]] {
        let mut body = graph("", [], "go i go");
        body.input = vec![typed("i", DType::I64, sizes), typed("go", DType::Bool, sizes)];
        let nodes = [node("Loop", "n start", "counts flags").with("body", body)];
        let case = Case::graph(21, nodes, "counts flags").given("n", list(&[2]));
        let shape = [&[2], sizes].concat();
        case.given("start", scalar(true))
            .gives(&[i64s(&shape, &[0, 1]), tensor(&shape, &[true; 2])]);
    }
}

#[test]
fn loops_stop_at_the_limit_or_the_condition() {
    let body = [node("Add", "sum i", "next"), node("Less", "next cap", "more")];
    let nodes = [repeat("limit start zero", "total partial", ("sum", body, "more next next"))];
    let cases: [(i64, bool, &[i64]); 4] =
        [(3, true, &[0, 1, 3]), (i64::MAX, true, &[0, 1, 3, 6]), (3, false, &[]), (-1, true, &[])];
    for (limit, start, partial) in cases {
        let case = Case::graph(21, nodes.clone(), "total partial").given("zero", scalar(0i64));
        let case = case
            .given("limit", scalar(limit))
            .given("start", scalar(start))
            .given("cap", scalar(5i64));
        case.gives(&[scalar(partial.last().copied().unwrap_or(0)), list(partial)]);
    }
}

#[test]
fn nested_loops_grow_what_they_carry() {
    let append = [node("Concat", "inner x", "longer").with("axis", 0)];
    let inner = repeat("i _ outer", "grown", ("inner", append, "go longer"));
    let outer = repeat(
        "n _ x",
        "y sizes",
        ("outer", [inner, node("Size", "grown", "size")], "go grown size"),
    );
    let case =
        Case::graph(21, [outer], "y sizes").given("x", f32s(&[1], &[7.])).given("n", scalar(3i64));
    case.gives(&[f32s(&[4], &[7.; 4]), list(&[1, 2, 4])]);
}

#[test]
fn a_stacked_value_may_have_a_size_from_data_but_only_one() {
    let case = |bound: &str| {
        let body = [node("Range", &format!("zero {bound} one"), "row")];
        let nodes = [
            constant("zero", scalar(0i64)),
            constant("one", scalar(1i64)),
            repeat("n _", "y", ("", body, "go row")),
        ];
        Case::graph(21, nodes, "y").given("n", scalar(2i64))
    };
    case("n").gives(&[i64s(&[2, 2], &[0, 1, 0, 1])]);
    case("i").fails("changes its shape");
}

#[test]
fn scans_have_axes_and_directions() {
    let body = || graph("sum row", [node("Add", "sum row", "next")], "next next");
    let scan =
        |opset| Case::op("Scan", opset).outputs(2).with("body", body()).with("num_scan_inputs", 1);
    let new = scan(16)
        .with("scan_input_axes", [-1])
        .with("scan_input_directions", [1])
        .with("scan_output_axes", [1]);
    let new = new.input(f32s(&[2], &[0., 0.])).input(counting(&[2, 2]));
    new.gives(&[f32s(&[2], &[1., 5.]), f32s(&[2, 2], &[1., 1., 3., 5.])]);

    let old = scan(8).input(list(&[1, 2])).input(f32s(&[2], &[1., 0.])).input(counting(&[2, 2]));
    old.gives(&[f32s(&[2], &[1., 5.]), f32s(&[2, 2], &[1., 0., 2., 5.])]);
}

fn joined(sequence: &str, output: &str) -> NodeProto {
    node("ConcatFromSequence", sequence, output).with("axis", -1)
}

#[test]
fn positions_in_a_sequence_may_be_data() {
    let nodes = [
        node("SequenceConstruct", "a b", "pair"),
        node("SequenceInsert", "pair c at", "three"),
        node("SequenceErase", "pair last", "one"),
        node("SequenceAt", "three last", "picked"),
        joined("three", "all"),
        joined("one", "rest"),
    ];
    let cases: [(i64, &[f32], &[f32]); 4] = [
        (0, &[9., 0., 1., 9., 2., 3.], &[]),
        (-2, &[9., 0., 1., 9., 2., 3.], &[]),
        (-1, &[0., 1., 9., 2., 3., 9.], &[]),
        (2, &[0., 1., 9., 2., 3., 9.], &[9., 9.]),
    ];
    let case = |at: i64| {
        let case = Case::graph(21, nodes.clone(), "all picked rest").given("a", counting(&[2, 2]));
        let case = case.given("b", counting(&[2, 0])).given("c", f32s(&[2, 1], &[9., 9.]));
        case.given("at", scalar(at)).given("last", scalar(-1i32))
    };
    for (at, all, last) in cases {
        case(at).gives(&[f32s(&[2, 3], all), f32s(&[2, last.len() / 2], last), counting(&[2, 2])]);
    }
    case(3).fails("index");
    case(-3).fails("index");
}

#[test]
fn loops_and_branches_carry_sequences() {
    let grown = graph(
        "",
        [node("Range", "zero i one", "row"), node("SequenceInsert", "rows row", "more")],
        "more",
    );
    let body = [node("Less", "one i", "c"), choose("c", "next", grown, graph("", [], "rows"))];
    let nodes = [
        constant("zero", scalar(0i64)),
        constant("one", scalar(1i64)),
        node("SequenceEmpty", "", "none").with("dtype", DType::I64),
        repeat("n _ none", "all", ("rows", body, "go next")),
        node("SequenceLength", "all", "length"),
        joined("all", "y"),
    ];
    let case = |n: i64| Case::graph(21, nodes.clone(), "y length").given("n", scalar(n));
    case(4).gives(&[list(&[0, 1, 0, 1, 2]), scalar(2i64)]);
    case(2).fails("empty");
}

#[test]
fn a_split_sequence_maps_and_joins_again() {
    let body = graph("part offset", [node("Add", "part offset", "moved")], "moved");
    for split in [None, Some(scalar(2i64)), Some(list(&[1, 0, 2])), Some(tensor(&[2], &[2i32, 1]))]
    {
        let nodes = [
            node("SplitToSequence", if split.is_some() { "x split" } else { "x" }, "parts")
                .with("axis", 1),
            node("SequenceMap", "parts ten", "mapped").with("body", body.clone()),
            joined("mapped", "y"),
        ];
        let case =
            Case::graph(21, nodes, "y").given("x", counting(&[2, 3])).given("ten", scalar(10f32));
        let case = split.into_iter().fold(case, |case, split| case.given("split", split));
        case.gives(&[f32s(&[2, 3], &[10., 11., 12., 13., 14., 15.])]);
    }
    let nodes = [
        node("SplitToSequence", "x", "rows").with("keepdims", 0),
        joined("rows", "y").with("new_axis", 1),
    ];
    Case::graph(21, nodes, "y")
        .given("x", counting(&[2, 2]))
        .gives(&[f32s(&[2, 2], &[0., 2., 1., 3.])]);
}

#[test]
fn an_optional_is_filled_at_run_time() {
    let wrap = |input| graph("", [node("Optional", input, "wrapped")], "wrapped");
    let nodes = [
        choose("c", "maybe", wrap("x"), wrap("")),
        node("OptionalHasElement", "maybe", "has"),
        node("OptionalGetElement", "maybe", "y"),
    ];
    let case = |outputs, c| {
        Case::graph(18, nodes.clone(), outputs).given("x", counting(&[2])).given("c", scalar(c))
    };
    case("has y", true).gives(&[scalar(true), counting(&[2])]);
    case("has", false).gives(&[scalar(false)]);
    case("y", false).fails("empty");
}

#[test]
fn nesting_has_a_limit() {
    let nest = |depth, outputs: &str, gives: &str| {
        let wrap = |inner, _| repeat("n _", outputs, ("", [inner], gives));
        let nested = (0..depth).fold(node("Identity", "n", "y"), wrap);
        Case::graph(21, [nested], "y").given("n", scalar(1i64))
    };
    nest(4, "y", "go y").gives(&[i64s(&[1; 4], &[1])]);
    nest(25, "y", "go y").fails("too many nested loops");
    nest(40, "y", "go y").fails("subgraphs nest over 30 deep");
}
