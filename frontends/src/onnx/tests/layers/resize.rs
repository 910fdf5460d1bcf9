use super::*;

fn by_scale(x: &[f32], scale: f32) -> Case {
    Case::op("Resize", 18).input(vector(x)).skip().input(vector(&[scale]))
}

fn by_size(x: &[f32], size: i64) -> Case {
    Case::op("Resize", 19).input(vector(x)).skip().skip().input(list(&[size]))
}

#[test]
fn nearest_uses_the_stated_scale_and_not_the_ratio_of_sizes() {
    // The coordinates are -1/6, 1/2, 7/6 and 11/6.
    let cases = [
        ("round_prefer_floor", [0.0, 0.0, 1.0, 2.0]),
        ("round_prefer_ceil", [0.0, 1.0, 1.0, 2.0]),
        ("floor", [0.0, 0.0, 1.0, 1.0]),
        ("ceil", [0.0, 1.0, 2.0, 2.0]),
    ];
    for (mode, expected) in cases {
        by_scale(&[0.0, 1.0, 2.0], 1.5).with("nearest_mode", mode).gives(&[vector(&expected)]);
    }
}

#[test]
fn ties_survive_an_inexact_scale() {
    let expected = vector(&[1.0, 5.0, 8.0, 11.0, 15.0, 18.0]);
    by_size(&elements(&counting(&[20])), 6)
        .with("nearest_mode", "round_prefer_ceil")
        .gives(&[expected]);
}

#[test]
fn each_mapping_places_its_coordinates() {
    let cases: [(&str, &[f32]); 6] = [
        ("half_pixel", &[0.5, 2.5]),
        ("half_pixel", &[1.5]),
        ("pytorch_half_pixel", &[0.0]),
        ("half_pixel_symmetric", &[0.5, 2.5]),
        ("asymmetric", &[0.0, 2.0]),
        ("align_corners", &[0.0, 1.5, 3.0]),
    ];
    for (mapping, expected) in cases {
        let case = by_size(&[0.0, 1.0, 2.0, 3.0], expected.len() as i64).with("mode", "linear");
        case.with("coordinate_transformation_mode", mapping).gives(&[vector(expected)]);
    }
}

#[test]
fn cropping_fills_what_is_outside() {
    let case = Case::op("Resize", 13).with("mode", "linear").with("extrapolation_value", 9.0);
    let case = case.with("coordinate_transformation_mode", "tf_crop_and_resize");
    let case = case.input(counting(&[3])).input(vector(&[0.25, 1.25])).skip().input(list(&[3]));
    case.gives(&[vector(&[0.5, 1.5, 9.0])]);
}

#[test]
fn filters_weigh_their_neighbours() {
    let impulse = [0.0, 0.0, 8.0, 0.0];
    by_scale(&impulse, 0.5).with("mode", "cubic").gives(&[vector(&[-0.75, 4.75])]);
    let smooth = by_scale(&impulse, 0.5).with("mode", "linear").with("antialias", 1);
    smooth.gives(&[vector(&[1.0, 3.0])]);
    smooth.with("exclude_outside", 1).gives(&[vector(&[8.0 / 7.0, 24.0 / 7.0])]);
}

#[test]
fn a_policy_keeps_the_aspect_ratio() {
    for (policy, shape) in [("not_larger", [1, 2]), ("not_smaller", [3, 6]), ("stretch", [3, 2])] {
        let case =
            Case::op("Resize", 18).with("keep_aspect_ratio_policy", policy).with("axes", [-1, 0]);
        let case = case.input(filled(&[2, 4], 7.0)).skip().skip().input(list(&[2, 3]));
        case.gives(&[filled(&shape, 7.0)]);
    }
}

#[test]
fn old_opsets_align_the_first_elements() {
    let upsample = Case::op("Upsample", 7).with("scales", [2.0]).with("mode", "linear");
    upsample.input(vector(&[0.0, 2.0])).gives(&[vector(&[0.0, 1.0, 2.0, 2.0])]);
    let resize = Case::op("Resize", 10).input(counting(&[2, 4])).input(vector(&[1.5, 0.6]));
    resize.gives(&[f32s(&[3, 2], &[0.0, 2.0, 0.0, 2.0, 4.0, 6.0])]);
}

#[test]
fn a_constant_scale_gives_a_formula_for_the_size() {
    let case = Case::op("Resize", 13).input(counting(&[2, 3])).skip().constant(vector(&[2.0, 0.5]));
    let program = case.import(Form::Symbolic).unwrap();
    let graph = program.graph();
    let given = graph.shape(graph.inputs()[0]);
    assert_eq!(graph.shape(graph.outputs()[0]), [given[0] * 2, given[1].floor_div(2)]);
}

#[test]
fn bad_targets_are_refused() {
    by_scale(&[1.0], -1.0).fails("positive");
    by_scale(&[1.0], 2.0).input(list(&[2])).fails("both scales and sizes");
    Case::op("Resize", 13).input(counting(&[2])).fails("neither");
    let aligned = Case::op("Resize", 19).with("coordinate_transformation_mode", "align_corners");
    aligned.input(counting(&[5])).skip().input(vector(&[0.5])).fails("disagree");
}

#[test]
fn center_crop_pad_puts_the_odd_element_last() {
    let case = Case::op("CenterCropPad", 18).input(counting(&[4, 1])).input(list(&[1, 4]));
    case.gives(&[f32s(&[1, 4], &[0.0, 1.0, 0.0, 0.0])]);
}
