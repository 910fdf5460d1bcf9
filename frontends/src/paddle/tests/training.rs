//! What a file says of training, and the gradients that are not those of the formulas.

use pdc_ir::{Interpreter, Origin};
use pdc_passes::autodiff::{Options, Request, differentiate};

use super::support::*;

/// The gradient of the one output.
fn gradient(case: &Case, wrt: &str) -> Result<Vec<f32>, String> {
    let mut request = Request::default();
    request.wrt.push(wrt.into());
    let program = differentiate(&case.import(true).unwrap(), &request, &Options::default());
    let program = program.map_err(|error| error.to_string())?;
    Ok(Interpreter::new(&program).run(case.inputs()).unwrap()[1].to_vec().unwrap())
}

/// The kinds of the origins of the nodes with this name.
fn kinds(case: &Case, name: &str) -> Vec<String> {
    let program = case.import(false).unwrap();
    let origins = program.graph().nodes().iter().map(|node| &node.origin);
    origins.filter(|it| it.name() == name).map(|it| it.kind().to_owned()).collect()
}

#[test]
fn a_weight_is_a_parameter_or_a_buffer_as_its_flags_say() {
    for case in [pir("add w frozen -> y", "y"), desc("elementwise_add X=w Y=frozen -> Out=y", "y")]
    {
        let case = case.weight("w", floats(&[1.0])).weight("frozen", floats(&[2.0]));
        assert_eq!(kinds(&case, "w"), [Origin::PARAMETER]);
        assert_eq!(kinds(&case, "frozen"), [Origin::BUFFER]);
    }
    let silent = desc("relu X=frozen -> Out=y", "y").weight("frozen", floats(&[2.0]));
    assert_eq!(kinds(&silent, "frozen"), [Origin::INITIALIZER]);
}

#[test]
fn layers_in_training_mode_are_marked() {
    let script = "
        batch_norm X=x Mean=m Variance=v -> Y=normed ; is_test=false epsilon=0.0
        dropout X=normed -> Out=y ; is_test=false dropout_prob=0.0";
    let case = desc(script, "y").given("x", column(&[1f32, 5.0]));
    let case = case.weight("m", floats(&[0.0])).weight("v", floats(&[1.0]));
    case.gives(&[column(&[-1f32, 1.0])]);
    let count = |name, kind| kinds(&case, name).iter().filter(|it| *it == kind).count();
    assert_eq!(count("normed", Origin::MODE), 2);
    assert_eq!(count("normed", Origin::RUNNING), 2);
    assert_eq!(count("y", Origin::MODE), 1);
}

#[test]
fn a_python_layer_runs_but_has_no_gradient() {
    let script = "
        pylayer x -> squared {
            multiply x x -> inner
            2.yield inner
        }
        multiply squared w -> y";
    let case = pir(script, "y").given("x", scalar(3f32)).weight("w", scalar(2f32));
    case.gives(&[scalar(18f32)]);
    assert_eq!(gradient(&case, "w").unwrap(), [9.0]);
    let refusal = gradient(&case, "x").unwrap_err();
    assert!(refusal.contains("a PyLayer has no gradient"), "{refusal}");
}

#[test]
fn a_scaled_embedding_averages_the_gradients_of_a_row() {
    let script =
        "embedding_with_scaled_gradient ids w -> rows\n dot rows by -> each\n sum each -> y";
    let case = pir(script, "y").given("ids", list(&[0, 2, 0]));
    let case = case.given("by", column(&[1f32, 10.0, 3.0]));
    let finite = case.clone().weight("w", column(&[1f32, 2.0, 4.0]));
    finite.gives(&[scalar(44f32)]);
    assert_eq!(gradient(&finite, "w").unwrap(), [2.0, 0.0, 10.0]);
    case.weight("w", column(&[1.0, 2.0, f32::INFINITY])).gives(&[scalar(f32::INFINITY)]);
}

#[test]
fn norm_by_times_divides_the_gradient_of_each_sequence_by_its_steps() {
    let case = |by_times: bool| {
        let script = format!(
            "warpctc Logits=x Label=labels -> Loss=each ; norm_by_times={by_times}
             reduce_sum X=each -> Out=y ; reduce_all=true"
        );
        let case = desc(&script, "y").ragged("x", counting(&[3, 2]), &[&[0, 1, 3]]);
        case.ragged("labels", column(&[1_i32, 1]), &[&[0, 1, 2]])
    };
    case(true).gives(&case(false).run(false).unwrap());
    let plain = gradient(&case(false), "x").unwrap();
    assert!(plain.iter().all(|slope| slope.abs() > 0.01));
    let steps = [1.0, 1.0, 2.0, 2.0, 2.0, 2.0];
    let expected = Vec::from_iter(plain.iter().zip(steps).map(|(slope, steps)| slope / steps));
    assert_eq!(gradient(&case(true), "x").unwrap(), expected);
}

#[test]
fn no_gradient_passes_a_detached_or_a_flagged_value() {
    let flagged = "assign w -> same ; stop_gradient=true\n multiply same w -> y";
    let cases = [
        (desc("share_data X=w -> Out=same\n elementwise_mul X=same Y=w -> Out=y", "y"), 3.0),
        (pir("share_data_ w -> same\n multiply same w -> y", "y"), 3.0),
        (pir(&format!("{flagged}\n fetch y ; name=y stop_gradient=false"), ""), 3.0),
        // As an export under `no_grad` has it.
        (pir(&format!("{flagged}\n fetch y ; name=y stop_gradient=true"), ""), 6.0),
    ];
    for (case, slope) in cases {
        assert_eq!(gradient(&case.weight("w", scalar(3f32)), "w").unwrap(), [slope]);
    }
}

#[test]
fn a_detached_value_shares_the_memory_of_its_source() {
    for written in ["sum", "twin"] {
        let script = format!("add x x -> sum\n share_data_ sum -> twin\n add_ {written} x -> last");
        pir(&script, "sum twin").given("x", scalar(1f32)).gives(&[scalar(3f32), scalar(3f32)]);
    }
}
