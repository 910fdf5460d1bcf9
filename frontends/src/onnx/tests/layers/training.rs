use super::*;

fn likelihood(labels: &[i64]) -> Case {
    let case = Case::op("NegativeLogLikelihoodLoss", 13).with("ignore_index", -100);
    case.input(f32s(&[3, 2], &[-1.0, -2.0, -INF, -INF, -5.0, -6.0])).input(list(labels))
}

#[test]
fn ignored_labels_count_for_nothing() {
    let cases =
        [("none", vector(&[6.0, 0.0, 5.0])), ("sum", scalar(11f32)), ("mean", scalar(2.75f32))];
    for (reduction, expected) in cases {
        likelihood(&[1, -100, 0])
            .input(vector(&[1.0, 3.0]))
            .with("reduction", reduction)
            .gives(&[expected]);
    }
    likelihood(&[1, -100, 0]).gives(&[scalar(3.5f32)]);
}

#[test]
fn a_label_must_be_a_class() {
    for label in [2, -1] {
        likelihood(&[label, 0, 0]).fails("label");
    }
}

#[test]
fn cross_entropy_normalises_the_second_axis() {
    let logs = |elements: [f32; 4]| f32s(&[1, 2, 2], &elements.map(f32::ln));
    let case = Case::op("SoftmaxCrossEntropyLoss", 13).with("reduction", "sum").outputs(2);
    let case = case.input(logs([1.0, 5.0, 3.0, 5.0])).input(i64s(&[1, 2], &[0, 1]));
    case.gives(&[scalar(8f32.ln()), logs([0.25, 0.5, 0.75, 0.5])]);
}

#[test]
fn dropout_changes_nothing_outside_training() {
    let x = vector(&[1.0, -2.0]);
    let all = tensor(&[2], &[true; 2]);
    let case = |opset| Case::op("Dropout", opset).outputs(2).input(x.clone());
    case(7).gives(&[x.clone(), filled(&[2], 1.0)]);
    case(13).gives(&[x.clone(), all.clone()]);
    case(13).input(scalar(0.9f32)).input(scalar(false)).gives(&[x, all]);
}

#[test]
fn dropout_in_training_keeps_the_mean() {
    let case = Case::op("Dropout", 13).outputs(2).input(filled(&[1000], 3.0));
    let outputs = case.input(scalar(0.25f32)).input(scalar(true)).run(Form::Fixed).unwrap();
    let mask = outputs[1].to_vec::<bool>().unwrap();
    let expected: Vec<f32> = mask.iter().map(|&kept| if kept { 4.0 } else { 0.0 }).collect();
    assert_eq!(elements(&outputs[0]), expected);
    let kept = mask.iter().filter(|&&kept| kept).count();
    assert!((700..800).contains(&kept), "{kept} of 1000 are kept");
}
