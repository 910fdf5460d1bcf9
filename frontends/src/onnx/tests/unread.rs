//! Attributes and inputs that a lowering does not read.

use super::support::*;
use crate::onnx::proto::FunctionProto;

fn leaky() -> Case {
    Case::op("LeakyRelu", 16).input(scalar(-2f32))
}

#[test]
fn an_unknown_attribute_is_refused_with_its_node_and_a_near_name() {
    let misspelt = leaky().with("alhpa", 0.5);
    misspelt.fails("attribute \"alhpa\" is not supported: is \"alpha\" meant?");
    misspelt.fails("LeakyRelu \"y0\"");
    leaky().with("gamma", 0.5).fails("attribute \"gamma\" is not supported\n");
    leaky().with("alpha", 0.5).with("alpha", 0.1).fails("attribute \"alpha\" is given twice");
}

#[test]
fn a_surplus_input_is_refused_unless_it_is_left_out() {
    leaky().input(scalar(0.5f32)).fails("input 1 is not supported");
    leaky().with("alpha", 0.5).skip().gives(&[scalar(-1f32)]);
    let both = Case::op("ReduceSum", 13).input(counting(&[2, 2])).input(list(&[0]));
    both.with("axes", [1]).fails("input 1 is not supported");
}

#[test]
fn an_attribute_of_an_earlier_opset_is_refused() {
    let add = |opset| {
        let case = Case::op("Add", opset).with("broadcast", 1).with("axis", 0);
        case.input(counting(&[2, 2])).input(f32s(&[2], &[10.0, 20.0]))
    };
    add(6).gives(&[f32s(&[2, 2], &[10.0, 11.0, 22.0, 23.0])]);
    add(7).fails("attribute \"broadcast\" is not supported");
}

#[test]
fn what_changes_nothing_is_let_through() {
    let x = counting(&[2]);
    let cases = [
        Case::op("Relu", 1).input(x.clone()).with("consumed_inputs", [0]),
        Case::op("Relu", 14).input(x.clone()).with("__source", "a tool's own"),
        Case::op("Cast", 19).input(x.clone()).with("to", DType::F32).with("saturate", 0),
        Case::op("Dropout", 13).input(x.clone()).input(scalar(0.5f32)).with("seed", 3),
        Case::op("Pad", 13)
            .input(x.clone())
            .input(list(&[0, 0]))
            .input(scalar(9f32))
            .with("mode", "edge"),
        (Case::op("Resize", 13)
            .input(x.clone())
            .input(counting(&[2]))
            .constant(f32s(&[1], &[1.0])))
        .with("mode", "linear")
        .with("nearest_mode", "floor")
        .with("extrapolation_value", 0.0),
    ];
    for case in cases {
        case.gives(std::slice::from_ref(&x));
    }
}

#[test]
fn an_option_that_is_not_supported_must_be_off() {
    let case = Case::op("MeanVarianceNormalization", 8).input(counting(&[2, 1, 1, 1]));
    case.clone().with("across_channels", 0).gives(&[f32s(&[2, 1, 1, 1], &[-1.0, 1.0])]);
    let refusal = "attribute \"across_channels\" is 1, but only 0 is supported";
    case.with("across_channels", 1).fails(refusal);
}

#[test]
fn a_call_may_give_only_the_attributes_that_its_function_knows() {
    let call = |attribute| {
        let mut case = Case::op("local.Same", 21).input(scalar(1f32)).with(attribute, 2.0);
        case.model.functions.push(FunctionProto {
            domain: "local".into(),
            name: "Same".into(),
            input: names("a"),
            output: names("b"),
            attribute: names("amount"),
            node: vec![node("Identity", "a", "b")],
            ..Default::default()
        });
        case
    };
    call("amount").gives(&[scalar(1f32)]);
    call("amuont").fails("attribute \"amuont\" is not supported: is \"amount\" meant?");
}
