use super::support::*;

#[test]
fn negative_indices_count_from_the_end_of_their_own_axis() {
    let on_grid = |name| Case::op(name, 18).input(counting(&[2, 3]));
    let points = i64s(&[2, 2], &[-1, -3, 0, -1]);
    on_grid("GatherElements")
        .with("axis", 1)
        .input(i64s(&[2, 1], &[-1, -3]))
        .gives(&[f32s(&[2, 1], &[2., 3.])]);
    on_grid("GatherND")
        .input(points.clone())
        .gives_in(&[Form::Fixed, Form::Constants], &[f32s(&[2], &[3., 2.])]);
    on_grid("ScatterND")
        .input(points)
        .input(f32s(&[2], &[8., 9.]))
        .gives(&[f32s(&[2, 3], &[0., 1., 9., 8., 4., 5.])]);
}

#[test]
fn an_index_cannot_spill_into_the_next_row() {
    let on_grid = |name| Case::op(name, 18).input(counting(&[2, 3]));
    on_grid("GatherElements").with("axis", 1).input(i64s(&[1, 1], &[3])).fails("index 3");
    on_grid("GatherND").input(list(&[0, 3])).fails("index 3");
    on_grid("GatherElements").input(i64s(&[1, 4], &[0; 4])).fails("do not fit");
}

#[test]
fn scatters_merge_repeated_indices() {
    for (reduction, merged) in [("add", -4), ("mul", 12), ("min", -4), ("max", 3), ("mean", -2)] {
        let case =
            Case::op("ScatterElements", 29).with("reduction", reduction).input(list(&[7, 3]));
        let case =
            case.input(list(&[1, -1])).input(list(&[-4, if reduction == "mul" { -1 } else { -3 }]));
        case.gives(&[list(&[7, merged])]);
    }
}

#[test]
fn reductions_take_axes_as_data() {
    let sum = |axes| Case::op("ReduceSum", 13).input(counting(&[2, 1, 3])).input(list(axes));
    sum(&[-1]).gives(&[f32s(&[2, 1, 1], &[3., 12.])]);
    sum(&[1, 0]).with("keepdims", 0).gives(&[f32s(&[3], &[3., 5., 7.])]);
    sum(&[]).with("keepdims", 0).gives(&[scalar(15f32)]);
    sum(&[]).with("noop_with_empty_axes", 1).gives(&[counting(&[2, 1, 3])]);
    sum(&[3]).fails("3");
}

#[test]
fn reductions_survive_extremes() {
    let x = f32s(&[3, 2], &[1000., 1000., f32::NEG_INFINITY, f32::NEG_INFINITY, f32::INFINITY, 0.]);
    let expected = f32s(&[3, 1], &[1000.693, f32::NEG_INFINITY, f32::INFINITY]);
    Case::op("ReduceLogSumExp", 18).input(x).input(list(&[1])).gives(&[expected]);
    let x = f32s(&[5], &[f32::NEG_INFINITY, f32::NEG_INFINITY, -500., -500., 500.]);
    let totals = f32s(&[5], &[f32::NEG_INFINITY, f32::NEG_INFINITY, -500., -499.307, 500.]);
    Case::op("LogCumSumExp", 29).input(x).gives(&[totals]);
    let halves = |x: f32| f32s(&[1], &[x]).cast(DType::F16);
    Case::op("ReduceL2", 18).input(halves(1000.)).gives(&[halves(1000.)]);
    Case::op("ReduceMean", 18)
        .input(tensor(&[2], &[i32::MAX; 2]))
        .gives(&[tensor(&[1], &[i32::MAX])]);
}

#[test]
fn running_totals_go_either_way() {
    let cases =
        [(0, 0, [0., 1., 3.]), (1, 0, [0., 0., 1.]), (0, 1, [3., 3., 2.]), (1, 1, [3., 2., 0.])];
    for (exclusive, reverse, totals) in cases {
        let case = Case::op("CumSum", 14).with("exclusive", exclusive).with("reverse", reverse);
        case.input(counting(&[1, 3, 1])).input(scalar(-2i32)).gives(&[f32s(&[1, 3, 1], &totals)]);
    }
}

#[test]
fn ties_go_to_the_first_unless_told_otherwise() {
    let x = f32s(&[4], &[1., 5., 5., 1.]);
    let arg_max = Case::op("ArgMax", 13).input(x.clone());
    arg_max.gives(&[list(&[1])]);
    arg_max.with("select_last_index", 1).gives(&[list(&[2])]);
    let top = |k| Case::op("TopK", 11).outputs(2).input(x.clone()).input(list(&[k]));
    top(3).gives(&[f32s(&[3], &[5., 5., 1.]), list(&[1, 2, 0])]);
    top(5).fails("does not have");
    Case::op("ArgMin", 13).input(counting(&[0])).fails("no element");
}

#[test]
fn data_decides_how_many_are_found() {
    Case::op("NonZero", 13)
        .input(f32s(&[2, 2], &[0., -1., f32::NAN, 0.]))
        .gives(&[i64s(&[2, 2], &[0, 1, 1, 0])]);
    Case::op("NonZero", 13).input(counting(&[3, 0])).gives(&[i64s(&[2, 0], &[])]);
    let compress = Case::op("Compress", 11).input(counting(&[2, 2]));
    compress.input(tensor(&[3], &[false, true, true])).gives(&[f32s(&[2], &[1., 2.])]);
}

#[test]
fn one_mask_gives_one_size() {
    let nodes = [node("NonZero", "mask", "a"), node("NonZero", "mask", "b")];
    let program =
        Case::graph(13, nodes, "a b").given("mask", counting(&[3])).import(Form::Fixed).unwrap();
    let types = program.graph().types(program.graph().outputs());
    assert_eq!(types[0], types[1]);
}

#[test]
fn unique_orders_whole_rows() {
    let case = Case::op("Unique", 11)
        .outputs(4)
        .with("axis", 0)
        .input(i64s(&[4, 2], &[2, 0, 1, 9, 2, 0, 1, 3]));
    case.gives(&[
        i64s(&[3, 2], &[1, 3, 1, 9, 2, 0]),
        list(&[3, 1, 0]),
        list(&[2, 1, 2, 0]),
        list(&[1, 1, 2]),
    ]);
    let unsorted = [
        i64s(&[3, 2], &[2, 0, 1, 9, 1, 3]),
        list(&[0, 1, 3]),
        list(&[0, 1, 0, 2]),
        list(&[2, 1, 1]),
    ];
    case.with("sorted", 0).gives(&unsorted);
    Case::op("Unique", 11).input(list(&[])).gives(&[list(&[])]);
}

#[test]
fn determinants_pivot() {
    let matrices = [0., 2., 0., 0., 0., 3., 4., 1., 1., 1., 2., 3., 2., 4., 6., 0., 0., 1.];
    Case::op("Det", 22).input(f32s(&[2, 3, 3], &matrices)).gives(&[f32s(&[2], &[24., 0.])]);
}

#[test]
fn positions_make_patterns() {
    let square = || counting(&[2, 2]);
    Case::op("Trilu", 14)
        .input(square())
        .input(scalar(1i64))
        .gives(&[f32s(&[2, 2], &[0., 1., 0., 0.])]);
    Case::op("EyeLike", 9).with("k", -1).input(square()).gives(&[f32s(&[2, 2], &[0., 0., 1., 0.])]);
    Case::op("ReverseSequence", 10)
        .input(square())
        .input(list(&[2, 1]))
        .gives(&[f32s(&[2, 2], &[2., 1., 0., 3.])]);
    for (opset, last) in [(9, 5), (11, 7)] {
        let case = Case::op("OneHot", opset)
            .input(list(&[0, -1]))
            .input(scalar(2f32))
            .input(list(&[5, 7]));
        case.gives(&[i64s(&[2, 2], &[7, 5, 5, last])]);
    }
}

#[test]
fn n_grams_are_counted_with_skips() {
    let case = Case::op("TfIdfVectorizer", 9).with("mode", "TF").input(list(&[1, 2, 1, 3]));
    let case = case.with("min_gram_length", 1).with("max_gram_length", 2).with("max_skip_count", 1);
    let case = case
        .with("pool_int64s", [1, 2, 3])
        .with("ngram_counts", [0, 1])
        .with("ngram_indexes", [2, 0]);
    case.gives(&[f32s(&[3], &[1., 0., 2.])]);
}
