use super::support::*;

#[test]
fn reshape_copies_zeros_and_infers_the_rest() {
    let cases: [(&[usize], &[i64], &[usize]); 4] = [
        (&[2, 3, 4], &[0, -1], &[2, 12]),
        (&[2, 3, 4], &[-1, 0, 2], &[4, 3, 2]),
        (&[2, 0, 4], &[-1, 4], &[0, 4]),
        (&[1, 1], &[], &[]),
    ];
    for (from, target, to) in cases {
        Case::op("Reshape", 14).input(counting(from)).input(list(target)).gives(&[counting(to)]);
    }
}

#[test]
fn reshape_keeps_zeros_when_told_to() {
    let nodes = [
        node("Reshape", "x first", "middle"),
        node("Reshape", "middle second", "y").with("allowzero", 1),
    ];
    let case = Case::graph(21, nodes, "y").given("x", counting(&[0, 4, 3]));
    let case = case.given("first", list(&[2, 6, -1])).given("second", list(&[5, 0, 0]));
    case.gives(&[counting(&[5, 0, 0])]);
}

#[test]
fn a_size_that_turns_out_to_be_zero_is_never_misread() {
    // With `like` empty, the 0 means "copy", which the formula does not say.
    let nodes = [node("Shape", "like", "shape"), node("Reshape", "x shape", "y")];
    let case =
        Case::graph(21, nodes, "y").given("x", counting(&[2, 0])).given("like", counting(&[0, 0]));
    case.gives_in(&[Form::Fixed], &[counting(&[2, 0])]);
    assert!(case.run(Form::Symbolic).unwrap_err().to_string().contains("ambiguous"));
}

#[test]
fn shape_arithmetic_folds_into_dims() {
    let nodes = [
        constant("zero", list(&[0])),
        constant("rest", list(&[-1])),
        constant("table", counting(&[512])),
        node("Shape", "x", "batch").with("end", 1),
        node("Shape", "x", "length").with("start", 1).with("end", 2),
        node("Concat", "batch rest", "target").with("axis", 0),
        node("Reshape", "x target", "flat"),
        node("Slice", "table zero length", "head"),
        constant("far", list(&[i64::MAX])),
        node("Slice", "x rest far zero", "last"),
        node("Equal", "target rest", "is_rest"),
        constant("one", list(&[1])),
        node("Where", "is_rest one target", "sizes"),
        node("Expand", "one sizes", "expanded"),
        node("Div", "length batch", "ratio"),
        node("ConstantOfShape", "ratio", "filled"),
    ];
    let case =
        Case::graph(21, nodes, "flat head last expanded filled").given("x", counting(&[2, 3, 4]));
    let program = case.import(Form::Symbolic).unwrap();
    let graph = program.graph();
    let types: Vec<String> = graph.types(graph.outputs()).iter().map(ToString::to_string).collect();
    let expected =
        ["f32[x_0, x_1*x_2]", "f32[min(x_1, 512)]", "f32[min(x_0, 1), x_1, x_2]", "i64[x_0, 1]"];
    assert_eq!(types[..4], expected);
    assert!(graph.nodes().iter().all(|node| node.op.name() != "bind"));
}

#[test]
fn axes_count_from_the_end_and_may_be_data() {
    type Shape = &'static [usize];
    let cases: [(&str, Shape, &[i64], Shape); 5] = [
        ("Unsqueeze", &[2, 3, 4], &[-1], &[2, 3, 4, 1]),
        ("Unsqueeze", &[2, 3, 4], &[-1, -4], &[2, 1, 3, 4, 1]),
        ("Unsqueeze", &[], &[1, 0], &[1, 1]),
        ("Squeeze", &[1, 3, 1, 0], &[-2, 0], &[3, 0]),
        ("Squeeze", &[1, 3], &[], &[1, 3]),
    ];
    for (operator, from, axes, to) in cases {
        Case::op(operator, 13).input(counting(from)).input(list(axes)).gives(&[counting(to)]);
    }
    Case::op("Unsqueeze", 13).input(counting(&[2])).input(list(&[0, -3])).fails("repeat");
    Case::op("Squeeze", 13).input(counting(&[2, 0])).input(list(&[0])).fails("size 1");
}

#[test]
fn a_shape_that_is_data_has_its_rank() {
    let nodes = [
        node("ConstantOfShape", "extent", "filled").with("value", f32s(&[1], &[1.5])),
        node("Shape", "filled", "measured"),
        node("Transpose", "filled", "y").with("perm", [2, 0, 1]),
    ];
    let case = Case::graph(21, nodes, "y measured").given("extent", list(&[1, 1, 2]));
    case.gives(&[f32s(&[2, 1, 1], &[1.5, 1.5]), list(&[1, 1, 2])]);
}

#[test]
fn expand_and_tile_repeat() {
    let expand = |shape, sizes| Case::op("Expand", 13).input(counting(shape)).input(list(sizes));
    expand(&[2, 1], &[1, 2]).gives(&[f32s(&[2, 2], &[0., 0., 1., 1.])]);
    expand(&[3], &[2]).fails("cannot");
    let tile = Case::op("Tile", 13).input(counting(&[1, 2])).input(list(&[1, 2]));
    tile.gives(&[f32s(&[1, 4], &[0., 1., 0., 1.])]);
}

#[test]
fn space_to_depth_undoes_depth_to_space() {
    let rows =
        [("DCR", [0., 2., 4., 6., 1., 3., 5., 7.]), ("CRD", [0., 1., 2., 3., 4., 5., 6., 7.])];
    for (mode, spread) in rows {
        let op = |name| Case::op(name, 28).with("blocksize", 2).with("mode", mode);
        let deep = counting(&[1, 8, 1, 1]);
        let wide = f32s(&[1, 2, 2, 2], &spread);
        op("DepthToSpace").input(deep.clone()).gives(std::slice::from_ref(&wide));
        op("SpaceToDepth").input(wide).gives(&[deep]);
    }
}

#[test]
fn a_shape_may_be_known_in_part() {
    let nodes = [
        constant("pair", list(&[2])),
        constant("last", list(&[4])),
        node("Reshape", "sizes pair", "first"),
        node("Concat", "first last", "target").with("axis", 0),
        node("Reshape", "x target", "y"),
    ];
    let case = Case::graph(21, nodes, "y").given("x", counting(&[24]));
    let case = case.given("sizes", i64s(&[1, 2], &[-1, 3]));
    case.gives(&[counting(&[2, 3, 4])]);
    let program = case.import(Form::Symbolic).unwrap();
    assert_eq!(program.graph().shape(program.graph().outputs()[0])[2], 4.into());
}
