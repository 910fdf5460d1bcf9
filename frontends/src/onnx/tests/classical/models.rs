use super::*;

#[test]
fn linear_regressors_apply_each_transform() {
    let case = ml("LinearRegressor", f32s(&[1, 2], &[1., 2.]))
        .with("targets", 3)
        .with("coefficients", [0.5_f32, 0., 0., 0., 0.1, 0.2])
        .with("intercepts", [0.25_f32, 0., -0.3]);
    let expected = [
        ("NONE", [0.75, 0., 0.2]),
        ("LOGISTIC", [0.679_179, 0.5, 0.549_834]),
        ("SOFTMAX", [0.487_968, 0.230_5, 0.281_533]),
        ("SOFTMAX_ZERO", [0.634_136, 0., 0.365_864]),
        ("PROBIT", [0.674_574, f32::NEG_INFINITY, -0.841_756]),
    ];
    for (transform, scores) in expected {
        case.clone().with("post_transform", transform).gives(&[f32s(&[1, 3], &scores)]);
    }
    case.clone().but("targets", 4).fails("6 coefficients do not fill 4 rows");
    case.clone().but("targets", 2).fails("the input must have the shape [1, 3]");
    case.but("intercepts", [1_f32, 2.]).fails("there are 2 intercepts for 3 columns");
}

#[test]
fn linear_classifiers_pick_labels() {
    let case = ml("LinearClassifier", i64s(&[2, 1], &[-1, 1])).outputs(2);
    let three = case.clone().with("coefficients", [1_f32, -2., 1.]);
    let scores = f32s(&[2, 3], &[-1., 2., -1., 1., -2., 1.]);
    three.with("classlabels_ints", [4, 5, 6]).gives(&[list(&[5, 4]), scores]);

    let one = case.with("coefficients", [0.3_f32]).with("intercepts", [0.1_f32]);
    let two = one.clone().with("classlabels_ints", [5, 7]);
    two.gives(&[list(&[5, 7]), f32s(&[2, 2], &[1.2, -0.2, 0.6, 0.4])]);
    let probabilities = f32s(&[2, 2], &[0.549_834, 0.450_166, 0.401_312, 0.598_688]);
    two.with("post_transform", "LOGISTIC").gives(&[list(&[5, 7]), probabilities]);
    one.with("classlabels_ints", [5, 6, 7]).fails("there are 3 labels for 1 scores");
}

#[test]
fn support_vector_regressors_have_four_kernels() {
    // The products are 1 and -1, and the squared distances 4 and 9.
    let case = ml("SVMRegressor", f32s(&[1, 2], &[1., 2.]))
        .with("n_supports", 2)
        .with("support_vectors", [1_f32, 0., 1., -1.])
        .with("coefficients", [2_f32, 1.])
        .with("rho", [-0.5_f32])
        .with("kernel_params", [0.5_f32, 0.25, 3.]);
    let expected = [
        ("LINEAR", 0.5),
        ("POLY", 2. * 0.75_f32.powi(3) - 0.25_f32.powi(3) - 0.5),
        ("RBF", 2. * (-2_f32).exp() + (-4.5_f32).exp() - 0.5),
        ("SIGMOID", 2. * 0.75_f32.tanh() - 0.25_f32.tanh() - 0.5),
    ];
    for (kernel, score) in expected {
        let case = case.clone().with("kernel_type", kernel);
        case.gives(&[column(&[score])]);
        case.with("one_class", 1).gives(&[column(&[score.signum()])]);
    }
    case.clone().but("n_supports", 0).gives(&[column(&[3.5])]);
    case.but("n_supports", 3).fails("4 elements of support vectors do not fill 3 rows");
}

/// The pairs' decisions are `-x`, `1 - x` and `2 - x`.
fn three_classes() -> Case {
    ml("SVMClassifier", column(&[-1., 0.5, 3.]))
        .outputs(2)
        .with("classlabels_ints", [4, 5, 6])
        .with("vectors_per_class", [1, 2, 1])
        .with("support_vectors", [1_f32, 1., 2., -1.])
        .with("coefficients", [2_f32, -1., -1., 4., 3., 1., 2., 6.])
        .with("rho", [0_f32, 1., 2.])
}

#[test]
fn pairs_of_classes_vote() {
    let decisions = f32s(&[3, 3], &[1., 2., 3., -0.5, 0.5, 1.5, -3., -2., -1.]);
    three_classes().gives(&[list(&[4, 5, 6]), decisions]);
    three_classes().but("rho", [0_f32]).fails("1 intercepts do not fit the pairs of 3 classes");
    three_classes().but("coefficients", [1_f32, 2.]).fails("2 coefficients for each of 4 vectors");
    three_classes().with("prob_a", [1_f32; 3]).fails("there are 0 offsets for 3 columns");

    three_classes()
        .but("classlabels_ints", [4, 5])
        .but("vectors_per_class", [3, 1])
        .but("coefficients", [1_f32, 0., 0., 0.])
        .but("rho", [0_f32])
        .gives(&[list(&[5, 4, 4]), f32s(&[3, 2], &[1., -1., -0.5, 0.5, -3., 3.])]);
}

/// The values are ONNX Runtime's.
#[test]
fn pairwise_probabilities_are_coupled() {
    let case =
        three_classes().with("prob_a", [-1_f32, -2., -1.5]).with("prob_b", [0.1_f32, 0., -0.2]);
    let rows = [
        [0.705_204, 0.287_05, 0.007_746],
        [0.318_919, 0.602_553, 0.078_528],
        [0.011_918, 0.211_754, 0.776_328],
    ];
    case.gives(&[list(&[4, 5, 6]), f32s(&[3, 3], rows.as_flattened())]);
}

#[test]
fn a_zip_map_gives_its_tensor() {
    let x = f32s(&[1, 2], &[0.25, 0.75]);
    let zip_map = node("ai.onnx.ml.ZipMap", "x", "maps").with("classlabels_int64s", [3, 4]);
    let case = Case::graph(13, [zip_map, node("Identity", "maps", "y")], "y");
    case.given("x", x.clone()).gives(std::slice::from_ref(&x));
    ml("ZipMap", x).with("classlabels_int64s", [3]).fails("1 labels for 2 probabilities");
}

#[test]
fn strings_are_refused_with_a_way_out() {
    let attributes = [
        ("TreeEnsembleClassifier", "classlabels_strings"),
        ("LinearClassifier", "classlabels_strings"),
        ("SVMClassifier", "classlabels_strings"),
        ("ZipMap", "classlabels_strings"),
        ("LabelEncoder", "keys_strings"),
        ("OneHotEncoder", "cats_strings"),
    ];
    for (operator, name) in attributes {
        let words = format!("{name:?} holds strings: give labels and categories integer codes");
        ml(operator, column(&[0.])).with(name, ["cat", "dog"]).fails(&words);
    }
}
