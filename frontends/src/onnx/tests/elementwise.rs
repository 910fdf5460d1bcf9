use super::support::*;

#[test]
fn composed_functions_are_accurate_everywhere() {
    type Function = fn(f64) -> f64;
    let functions: [(&str, Function); 8] = [
        ("Tan", f64::tan),
        ("Asin", f64::asin),
        ("Acos", f64::acos),
        ("Sinh", f64::sinh),
        ("Cosh", f64::cosh),
        ("Asinh", f64::asinh),
        ("Acosh", f64::acosh),
        ("Atanh", f64::atanh),
    ];
    let magnitudes =
        [0.0, 1e-20, 0.3, 0.9999, 1.0, 1.0001, 7.0, 89.0, 3e38, f32::INFINITY, f32::NAN];
    let xs: Vec<f32> = magnitudes.into_iter().flat_map(|x| [x, -x]).collect();
    for (name, function) in functions {
        let ys: Vec<f32> = xs.iter().map(|&x| function(x.into()) as f32).collect();
        Case::op(name, 22).input(Tensor::vector(&xs)).gives(&[Tensor::vector(&ys)]);
    }
}

#[test]
fn nan_passes_through() {
    let x = f32s(&[3], &[f32::NAN, -2., 3.]);
    Case::op("Relu", 14).input(x.clone()).gives(&[f32s(&[3], &[f32::NAN, 0., 3.])]);
    Case::op("Sign", 13).input(x.clone()).gives(&[f32s(&[3], &[f32::NAN, -1., 1.])]);
    Case::op("Max", 13).input(scalar(1f32)).input(x).gives(&[f32s(&[3], &[f32::NAN, 1., 3.])]);
}

#[test]
fn a_chain_of_casts_truncates() {
    let nodes = [
        node("Cast", "x", "whole").with("to", DType::I32),
        node("Cast", "whole", "y").with("to", DType::Bool),
    ];
    let case = Case::graph(21, nodes, "y").given("x", f32s(&[3], &[0.9, -0.9, 1.5]));
    case.gives(&[tensor(&[3], &[false, false, true])]);
}

#[test]
fn remainders_take_the_right_sign() {
    let case = Case::op("Mod", 13).input(list(&[-7, 7, -6])).input(list(&[3, -3, 3]));
    case.gives(&[list(&[2, -2, 0])]);
    case.with("fmod", 1).gives(&[list(&[-1, 1, 0])]);
    Case::op("Div", 14).input(list(&[1])).input(list(&[0])).fails("zero");
}

#[test]
fn a_power_has_the_type_of_its_base() {
    Case::op("Pow", 15)
        .input(tensor(&[1], &[9i32]))
        .input(scalar(0.5f32))
        .gives(&[tensor(&[1], &[3i32])]);
    Case::op("Pow", 15).input(f32s(&[1], &[-2.])).input(scalar(3i64)).gives(&[f32s(&[1], &[-8.])]);
}

#[test]
fn old_opsets_broadcast_from_an_axis() {
    let add = Case::op("Add", 6)
        .with("broadcast", 1)
        .input(counting(&[2, 2]))
        .input(f32s(&[2], &[10., 20.]));
    add.gives(&[f32s(&[2, 2], &[10., 21., 12., 23.])]);
    add.with("axis", 0).gives(&[f32s(&[2, 2], &[10., 11., 22., 23.])]);
}

#[test]
fn an_add_may_enlarge_a_product_but_a_gemm_bias_may_not() {
    let inputs =
        [("x", counting(&[2, 1])), ("w", f32s(&[1, 1], &[10.])), ("row", counting(&[1, 2]))];
    let feed = |case| inputs.iter().fold(case, |case: Case, (name, x)| case.given(name, x.clone()));
    let nodes = [node("MatMul", "x w", "column"), node("Add", "column row", "y")];
    feed(Case::graph(21, nodes, "y")).gives(&[f32s(&[2, 2], &[0., 1., 10., 11.])]);
    feed(Case::graph(21, [node("Gemm", "x w row", "y")], "y")).fails("cannot broadcast");
}

#[test]
fn a_guard_sees_the_nan_of_a_masked_row() {
    let nodes = [
        constant("zero", scalar(0f32)),
        node("Softmax", "scores", "weights"),
        node("IsNaN", "weights", "undefined"),
        node("Where", "undefined zero weights", "y"),
    ];
    let scores = f32s(&[2, 2], &[f32::NEG_INFINITY, f32::NEG_INFINITY, 1., 1.]);
    Case::graph(21, nodes, "y")
        .given("scores", scores)
        .gives(&[f32s(&[2, 2], &[0., 0., 0.5, 0.5])]);
}

#[test]
fn ranges_count_either_way() {
    let range = |bounds: [Tensor; 3]| bounds.into_iter().fold(Case::op("Range", 11), Case::input);
    range([10i64, 4, -4].map(scalar)).gives(&[list(&[10, 6])]);
    range([3i64, 2, 5].map(scalar)).gives(&[list(&[])]);
    range([0.5f32, 1.6, 0.5].map(scalar)).gives(&[f32s(&[3], &[0.5, 1., 1.5])]);
    range([3i64, 3, -1].map(scalar)).gives(&[list(&[])]);
    range([i64::MIN, i64::MAX, i64::MAX].map(scalar)).gives(&[list(&[i64::MIN, -1, i64::MAX - 1])]);
    range([5, i64::MIN, i64::MIN].map(scalar)).gives(&[list(&[5, i64::MIN + 5])]);
    range([0i64, 1, 0].map(scalar)).fails("zero");
}

#[test]
fn random_tensors_have_the_right_moments() {
    let n = 4000;
    let shaped = |name| Case::op(name, 22).with("shape", [n as i64]);
    let odds = Tensor::vector(&vec![0.25f32; n]);
    let logits = f32s(&[1, 3], &[0., f32::NEG_INFINITY, 0.]);
    let cases = [
        (shaped("RandomUniform").with("low", 1.0).with("high", 3.0), 2.0, 1.0 / 3.0),
        (shaped("RandomNormal").with("mean", -1.0).with("scale", 0.5), -1.0, 0.25),
        (Case::op("Bernoulli", 22).input(odds), 0.25, 0.1875),
        (Case::op("Multinomial", 22).with("sample_size", n as i64).input(logits), 1.0, 1.0),
    ];
    for (case, mean, variance) in cases {
        let draws = case.run(Form::Fixed).unwrap().remove(0);
        let average =
            |f: &dyn Fn(f64) -> f64| draws.scalars().map(|x| f(x.to_f64())).sum::<f64>() / n as f64;
        assert!((average(&|x| x) - mean).abs() < 0.05, "{draws:?}");
        assert!((average(&|x| (x - mean).powi(2)) - variance).abs() < 0.03, "{draws:?}");
        assert_ne!(case.with("seed", 1.0).run(Form::Fixed).unwrap()[0], draws);
    }
}

#[test]
fn optimisers_take_one_step() {
    let step = |name: &str, statistics: usize| {
        let case =
            Case::op(&format!("ai.onnx.preview.training.{name}"), 21).outputs(1 + statistics);
        let case =
            case.input(scalar(0.5f32)).input(scalar(0i64)).input(scalar(1f32)).input(scalar(2f32));
        (0..statistics).fold(case, |case, _| case.input(scalar(0f32)))
    };
    step("Momentum", 1).with("alpha", 0.5).with("beta", 0.1).gives(&[0f32, 2.].map(scalar));
    step("Adagrad", 1).gives(&[0.5f32, 4.].map(scalar));
    step("Adam", 2).with("alpha", 0.5).with("beta", 0.75).gives(&[0.5f32, 1., 1.].map(scalar));
}
