use super::*;

const NAN: f32 = f32::NAN;

#[test]
fn scalers_take_a_number_for_each_feature_or_for_all() {
    let case = ml("Scaler", i64s(&[2, 2], &[1, 2, 3, 4])).with("offset", [1_f32, 2.]);
    case.clone().with("scale", [0.5_f32]).gives(&[f32s(&[2, 2], &[0., 0., 1., 1.])]);
    case.with("scale", [1_f32; 3]).fails("there are 3 scales for 2 columns");
}

#[test]
fn imputers_replace_nan_or_a_number() {
    let floats =
        ml("Imputer", f32s(&[2, 2], &[NAN, 0., 1., NAN])).with("imputed_value_floats", [7_f32, 8.]);
    floats.gives(&[f32s(&[2, 2], &[NAN, 8., 1., NAN])]);
    floats.with("replaced_value_float", NAN).gives(&[f32s(&[2, 2], &[7., 0., 1., 8.])]);
    ml("Imputer", list(&[i64::MAX, i64::MAX - 1]))
        .with("imputed_value_int64s", [5])
        .with("replaced_value_int64", i64::MAX)
        .gives(&[list(&[5, i64::MAX - 1])]);
}

#[test]
fn normalizers_leave_rows_of_zeros() {
    let case = ml("Normalizer", f32s(&[2, 2], &[3., -4., 0., 0.]));
    for (norm, size) in [("MAX", 3.), ("L1", 7.), ("L2", 5.)] {
        case.clone().with("norm", norm).gives(&[f32s(&[2, 2], &[3. / size, -4. / size, 0., 0.])]);
    }
}

#[test]
fn label_encoders_find_keys_that_are_close_or_far_apart() {
    for count in [0, 1, 2, 7, 500] {
        for spacing in [1, 3, 1000, 1 << 50] {
            let keys = Vec::from_iter((0..count).rev().map(|at| (at - 3) * spacing));
            let values = Vec::from_iter(0..count);
            let mut x = Vec::from_iter(keys.iter().flat_map(|key| [key - 1, *key, key + 1]));
            x.extend([i64::MIN, i64::MAX]);
            let value = |x| keys.iter().position(|key| key == x).map_or(-1, |at| at as i64);
            ml("LabelEncoder", list(&x))
                .with("keys_int64s", &keys[..])
                .with("values_int64s", &values[..])
                .gives(&[list(&Vec::from_iter(x.iter().map(value)))]);
        }
    }
}

#[test]
fn label_encoders_match_nan_and_take_the_last_of_equal_keys() {
    let case = ml("LabelEncoder", column(&[1., NAN, 0., 2.]))
        .with("keys_floats", [1., NAN, -0., 1.])
        .with("values_tensor", Tensor::vector(&[10_i16, 20, 30, 40]))
        .with("default_tensor", Tensor::vector(&[9_i16]));
    case.gives(&[tensor(&[4, 1], &[40_i16, 20, 30, 9])]);
    case.but("keys_floats", [1_f32]).fails("1 keys have 4 values");
}

#[test]
fn one_hot_encoders_mark_categories() {
    let case = |x| ml("OneHotEncoder", x).with("cats_int64s", [4, 0]);
    let marks = f32s(&[4, 1, 2], &[0., 1., 1., 0., 0., 0., 0., 0.]);
    case(column(&[0., 4.5, 2., NAN])).gives(&[marks]);
    case(list(&[4])).with("zeros", 0).gives(&[f32s(&[1, 2], &[1., 0.])]);
    case(list(&[4, 2])).with("zeros", 0).fails("an element is in no category");
}

#[test]
fn vectorizers_cut_and_pad_their_inputs() {
    let case = ml("FeatureVectorizer", counting(&[2, 3])).input(i64s(&[2, 1], &[7, 8]));
    let joined = f32s(&[2, 4], &[0., 1., 7., 0., 3., 4., 8., 0.]);
    case.clone().with("inputdimensions", [2, 2]).gives(&[joined]);
    case.with("inputdimensions", [2]).fails("2 inputs have 1 widths");
}
