use super::support::*;

/// The positions that the specification's clamping rules pick.
fn picked(length: i64, start: i64, end: i64, step: i64) -> Vec<f32> {
    let wrap = |bound: i64| i128::from(if bound < 0 { bound + length } else { bound });
    let last = i128::from(length) - 1;
    let (mut at, end) = match step > 0 {
        true => (wrap(start).max(0), wrap(end).min(last + 1)),
        false => (wrap(start).max(0).min(last), wrap(end).max(-1)),
    };
    let mut positions = Vec::new();
    while (step > 0 && at < end) || (step < 0 && at > end) {
        positions.push(at as f32);
        at += i128::from(step);
    }
    positions
}

#[test]
fn slices_clamp_every_kind_of_bound() {
    let bounds = [i64::MIN, -6, -2, 0, 3, i32::MAX.into(), i64::MAX];
    let pairs = bounds.into_iter().flat_map(|start| bounds.map(|end| (start, end)));
    for (start, end) in pairs {
        for (length, step) in
            [(4, 1), (4, -1), (5, 2), (5, i64::MIN), (3, i64::MAX), (0, -2), (0, 1)]
        {
            let expected = [Tensor::vector(&picked(length, start, end, step))];
            let lists = [start, end, 0, step].map(|entry| list(&[entry]));
            let case = Case::op("Slice", 13).input(counting(&[length as usize]));
            lists.iter().cloned().fold(case.clone(), Case::constant).gives(&expected);
            lists.into_iter().fold(case, Case::input).gives_in(&[Form::Symbolic], &expected);
        }
    }
}

#[test]
fn a_step_of_zero_is_refused() {
    let lists = [0, 1, 0, 0].map(|entry| list(&[entry]));
    lists.into_iter().fold(Case::op("Slice", 13).input(counting(&[2])), Case::input).fails("step");
}

#[test]
fn a_slice_of_a_broadcast_sum_has_the_whole_bias() {
    let nodes = [
        node("Add", "x bias", "sum"),
        node("Slice", "sum", "y").with("starts", [1]).with("ends", [9]),
    ];
    let case = Case::graph(9, nodes, "y").given("x", counting(&[3, 1]));
    case.given("bias", f32s(&[1, 1], &[10.])).gives(&[f32s(&[2, 1], &[11., 12.])]);
}

#[test]
fn pad_has_every_mode() {
    let cases: [(&str, [i64; 2], &[f32]); 6] = [
        ("constant", [1, -1], &[0., 1., 2.]),
        ("edge", [2, 1], &[1., 1., 1., 2., 3., 3.]),
        ("reflect", [5, 1], &[2., 1., 2., 3., 2., 1., 2., 3., 2.]),
        ("reflect", [-2, 2], &[3., 3., 3.]),
        ("wrap", [4, 1], &[3., 1., 2., 3., 1., 2., 3., 1.]),
        ("wrap", [-1, 1], &[2., 3., 2.]),
    ];
    for (mode, pads, expected) in cases {
        let case = Case::op("Pad", 19).with("mode", mode).input(f32s(&[1, 3], &[1., 2., 3.]));
        case.input(list(&pads))
            .skip()
            .input(list(&[-1]))
            .gives(&[f32s(&[1, expected.len()], expected)]);
    }
    let old = Case::op("Pad", 2).with("pads", [1, 0]).with("value", 7.0).input(counting(&[1]));
    old.gives(&[f32s(&[2], &[7., 0.])]);
}

#[test]
fn split_follows_its_opset() {
    let split = |opset| Case::op("Split", opset).outputs(2).input(counting(&[3]));
    let parts = [f32s(&[2], &[0., 1.]), f32s(&[1], &[2.])];
    split(18).with("num_outputs", 2).gives(&parts);
    split(13).input(list(&[2, 1])).gives(&parts);
    split(11).with("split", [2, 1]).gives(&parts);
    split(13).fails("cannot cut");
    split(13).input(list(&[1, 1])).fails("cannot cut");
}
