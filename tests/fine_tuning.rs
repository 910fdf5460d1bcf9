//! An ONNX file trains as a saved step, with nothing but the runtime.

#[path = "support/onnx.rs"]
mod onnx;

use pdc_compiler::runtime::{self, TensorView};
use pdc_compiler::train::{Loss, Optimiser, Recipe, Step};
use pdc_compiler::{Options, Source};
use prost::encoding::bytes;

/// `y = (x - 1) / 2 * scale + shift`, from a scale of 1 and a shift of 0.
fn batch_norm(initializers_are_inputs: bool) -> Vec<u8> {
    let inputs = ["x", "scale", "shift", "mean", "variance"];
    let mut model = onnx::model(&["x"], &[("BatchNormalization", &inputs, "y")]);
    let mut graph = Vec::new();
    for (name, value) in inputs[1..].iter().zip([1.0, 0.0, 1.0, 4.0 - 1e-5]) {
        bytes::encode(5, &onnx::vector(name, &[value]), &mut graph);
        if initializers_are_inputs {
            bytes::encode(11, &onnx::declaration(name, &["1"]).as_ref().to_vec(), &mut graph);
        }
    }
    // A second graph field merges into the first.
    bytes::encode(7, &graph, &mut model);
    model
}

#[test]
fn a_batch_norm_trains_its_scale_and_shift_but_not_its_statistics() {
    assert_trains(batch_norm(false));
    assert_trains(batch_norm(true));
}

fn assert_trains(onnx: Vec<u8>) {
    let folder = tempfile::tempdir().unwrap();
    let options = Options::default();
    let file = folder.path().join("norm.onnx");
    let artifact = folder.path().join("step.pdc");
    std::fs::write(&file, onnx).unwrap();
    let model = Source::load(&file, &options).unwrap().program().clone().into();
    let recipe = Recipe::new(Loss::SquaredError, Optimiser::sgd(0.25));
    let step = Step::new(&model, &recipe).unwrap();
    assert_eq!(step.weights(), ["scale", "shift"]);
    let source = Source::new(step.program().clone(), &options).unwrap();
    source.compile().unwrap().save(&artifact).unwrap();

    // SAFETY: the artifact has just been compiled.
    let mut session = unsafe { runtime::Model::load(&artifact) }.unwrap().session();
    let batch = [("x", &[3.0f32, -1.0]), ("label", &[7.0, 1.0])];
    let batch = batch.map(|(name, elements)| (name, TensorView::new(&[2], elements).unwrap()));
    // The best scale is 3 and the best shift is 4. Each step halves the way to them.
    for expected in [20.0, 5.0, 1.25] {
        let loss = session.run(batch).unwrap().get::<f32>(Step::LOSS).unwrap()[0];
        assert!((loss - expected).abs() < 1e-4, "{loss} is not {expected}");
    }
}
