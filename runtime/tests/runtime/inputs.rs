//! Binding tensors to a model's inputs.

use pdc_format::{Axis, DType};
use pdc_runtime::{Model, Size, Tensor, TensorView};

use crate::builder::{Builder, symbolic};
use crate::kernels;
use crate::models::{outcome, vector};

/// Takes `ids: i64[batch, 2]` and `mask: i64[batch]`, and reports `batch`.
fn batched() -> Model {
    let mut builder = Builder::new();
    let batch = builder.register(0);
    builder.input("ids", DType::I64, &[symbolic("batch", batch), Axis::Fixed(2)]);
    builder.input("mask", DType::I64, &[symbolic("batch", batch)]);
    builder.report(&[batch]);
    builder.load()
}

fn zeros(shape: &[usize]) -> Tensor {
    Tensor::new(shape, vec![0_i64; shape.iter().product()]).unwrap()
}

#[test]
fn each_mistake_has_one_clear_message() {
    let ids = ("ids", zeros(&[3, 2]));
    let mask = ("mask", zeros(&[3]));
    let cases = [
        (vec![], r#"missing inputs "ids", "mask""#),
        (vec![ids.clone()], r#"missing input "mask""#),
        (
            vec![ids.clone(), ("msak", zeros(&[3]))],
            r#"the model has no input "msak": its inputs are "ids", "mask""#,
        ),
        (vec![ids.clone(), ids.clone()], r#"input "ids" is given twice"#),
        (
            vec![("mask", Tensor::new([1], [1_i32]).unwrap())],
            r#"input "mask" must be i64[batch], but its elements are i32"#,
        ),
        (
            vec![("ids", zeros(&[6]))],
            r#"input "ids" must be i64[batch, 2], of rank 2, but its shape is [6]"#,
        ),
        (
            vec![("ids", zeros(&[2, 3]))],
            r#"input "ids" must be i64[batch, 2], but its shape is [2, 3]: axis 1 does not fit"#,
        ),
        (
            vec![ids.clone(), ("mask", zeros(&[4]))],
            r#"batch is 3 on axis 0 of input "ids", but 4 on axis 0 of input "mask""#,
        ),
    ];
    let mut session = batched().session();
    for (inputs, message) in cases {
        let inputs = inputs.iter().map(|(name, tensor)| (*name, tensor.view()));
        assert_eq!(outcome(session.run(inputs)), Err(message.into()));
        let reversed = [("mask", mask.1.view()), ("ids", ids.1.view())];
        assert_eq!(outcome(session.run(reversed)), Ok(vec![3]));
    }
}

#[test]
fn long_lists_of_names_are_cut_short() {
    let mut builder = Builder::new();
    for index in 0..40 {
        builder.input(&format!("x{index}"), DType::F32, &[]);
    }
    let message = outcome(builder.load().run([])).unwrap_err();
    assert!(message.ends_with(r#""x30", "x31" and 8 more"#), "{message}");
}

#[test]
fn an_empty_input_cannot_smuggle_in_a_negative_size() {
    let mut builder = Builder::new();
    let n = builder.register(0);
    builder.input("x", DType::I64, &[Axis::Fixed(0), symbolic("n", n)]);
    let x = Tensor::from_bytes(DType::I64, [0, usize::MAX], &[]).unwrap();
    let message = "a tensor is too large: its size overflows 64 bits";
    assert_eq!(outcome(builder.load().run([("x", x.view())])), Err(message.into()));
}

#[test]
fn a_default_stands_in_for_a_missing_input() {
    let mut builder = Builder::new();
    let (x, n) = builder.vector_input("x");
    builder.manifest.inputs[0].default = Some(builder.store(&[4_i64, 5]));
    let y = builder.new_output("y", n);
    builder.launch(kernels::copy, &[y, x], n);
    let model = builder.load();
    assert!(model.inputs()[0].optional);
    assert_eq!(outcome(model.run([("x", vector(&[9]).view())])), Ok(vec![9]));
    assert_eq!(outcome(model.run([])), Ok(vec![4, 5]));
}

#[test]
fn inputs_are_read_in_place_at_any_alignment() {
    let mut builder = Builder::new();
    let (x, n) = builder.vector_input("x");
    let y = builder.new_output("y", n);
    builder.launch(kernels::address, &[y, x], n);
    let model = builder.load();
    for element in [1_i64, 2].chunks(1) {
        let outputs = model.run([("x", TensorView::new(&[1], element).unwrap())]);
        assert_eq!(outcome(outputs), Ok(vec![element.as_ptr().addr() as i64]));
    }
}

#[test]
fn the_signature_is_readable() {
    let model = batched();
    let inputs: Vec<_> = model.inputs().iter().map(|x| format!("{}: {x}", x.name)).collect();
    assert_eq!(inputs, ["ids: i64[batch, 2]", "mask: i64[batch]"]);
    assert_eq!(model.inputs()[0].shape, [Size::Symbolic("batch".into()), Size::Fixed(2)]);
    assert!(!model.inputs()[0].optional);
    assert_eq!(model.outputs()[0].name, "values");
    assert!(model.states().is_empty());
}
