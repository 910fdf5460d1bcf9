use super::*;

fn batch_norm(opset: i64) -> Case {
    let case = Case::op("BatchNormalization", opset).with("epsilon", 0.0).with("momentum", 0.5);
    let case = case.input(f32s(&[2, 2], &[1.0, 10.0, 3.0, 30.0]));
    let parameters = [[2.0, 1.0], [0.0, 5.0], [1.0, 10.0], [4.0, 25.0]];
    parameters.iter().fold(case, |case, parameter| case.input(vector(parameter)))
}

#[test]
fn batch_norm_uses_stored_or_measured_moments() {
    let stored = [f32s(&[2, 2], &[0.0, 5.0, 2.0, 9.0])];
    batch_norm(15).gives(&stored);
    batch_norm(9).gives(&stored);
    batch_norm(6).with("is_test", 1).gives(&stored);
    let measured =
        [f32s(&[2, 2], &[-2.0, 4.0, 2.0, 6.0]), vector(&[1.5, 15.0]), vector(&[2.5, 62.5])];
    batch_norm(15).with("training_mode", 1).outputs(3).gives(&measured);
    batch_norm(9).outputs(3).gives(&measured);
}

#[test]
fn layer_norms_centre_and_scale() {
    let case = |operator| {
        let x = f32s(&[2, 2], &[1.0, 7.0, -5.0, 5.0]);
        Case::op(operator, 23).with("epsilon", 0.0).input(x).input(vector(&[1.0, 2.0]))
    };
    case("LayerNormalization").input(vector(&[10.0, 20.0])).outputs(3).gives(&[
        f32s(&[2, 2], &[9.0, 22.0, 9.0, 22.0]),
        f32s(&[2, 1], &[4.0, 0.0]),
        f32s(&[2, 1], &[1.0 / 3.0, 0.2]),
    ]);
    case("RMSNormalization").gives(&[f32s(&[2, 2], &[0.2, 2.8, -1.0, 2.0])]);
}

#[test]
fn half_precision_does_not_overflow_in_the_variance() {
    let half = |elements: &[f32]| vector(elements).cast(DType::F16);
    let case = Case::op("LayerNormalization", 17).input(half(&[-900.0, 900.0]));
    case.input(half(&[1.0, 1.0])).gives(&[half(&[-1.0, 1.0])]);
}

#[test]
fn groups_and_instances_are_normalised_apart() {
    let x = f32s(&[1, 4, 1], &[1.0, 3.0, 50.0, 10.0]);
    let group =
        |opset| Case::op("GroupNormalization", opset).with("num_groups", 2).input(x.clone());
    let per_group = group(18).input(vector(&[1.0, 2.0])).input(vector(&[0.0, 10.0]));
    per_group.gives(&[f32s(&[1, 4, 1], &[-1.0, 1.0, 12.0, 8.0])]);
    let per_channel = group(21).input(counting(&[4])).input(filled(&[4], 5.0));
    per_channel.gives(&[f32s(&[1, 4, 1], &[5.0, 6.0, 7.0, 2.0])]);
    let instance = Case::op("InstanceNormalization", 6).input(x.reshape(&[1, 2, 2]).unwrap());
    let instance = instance.input(vector(&[1.0, 2.0])).input(vector(&[0.0, 10.0]));
    instance.gives(&[f32s(&[1, 2, 2], &[-1.0, 1.0, 12.0, 8.0])]);
}

#[test]
fn norms_without_parameters() {
    let x = f32s(&[2, 2], &[3.0, -4.0, 0.0, 0.0]);
    Case::op("LpNormalization", 22)
        .input(x.clone())
        .gives(&[f32s(&[2, 2], &[0.6, -0.8, 0.0, 0.0])]);
    let standardise = Case::op("MeanVarianceNormalization", 13).with("axes", [-1]).input(x);
    standardise.gives(&[f32s(&[2, 2], &[1.0, -1.0, 0.0, 0.0])]);
    let local = Case::op("LRN", 13).with("size", 2).with("alpha", 2.0).with("beta", 1.0);
    local.input(f32s(&[1, 2, 1], &[1.0, 2.0])).gives(&[f32s(&[1, 2, 1], &[1.0 / 6.0, 0.4])]);
}
