//! The checker itself must notice a wrong gradient, and only that.

use pdc_compiler::autodiff::{Comparison, check};
use pdc_compiler::ir::Tensor;

use crate::support::parse;

fn checked(statements: &str, x: &[f32], samples: usize) -> Comparison {
    let program = parse(&format!("%x = input \"x\" : f32[n]\n{statements}\noutput \"y\", %y"));
    check(&program, &[("x".into(), Tensor::vector(x))], samples).unwrap().remove(0)
}

#[test]
fn a_gradient_that_is_off_by_a_thousandth_is_found() {
    let statements = "%cut = stop_gradient %x
        %small = constant [0.001] : f32[1]
        %smalls = broadcast %small : f32[n]
        %hidden = mul %cut, %smalls
        %y = add %x, %hidden";
    let disagreement = checked(statements, &[1.0, 2.0], 8).disagreement.unwrap();
    assert_eq!(disagreement.position, 0);
    assert!((disagreement.measured / disagreement.computed - 1.001).abs() < 1e-6);
}

#[test]
fn kinks_are_skipped_but_their_neighbours_are_not() {
    let statements = "%negated = neg %x\n%size = abs %negated\n%y = max %size, %x";
    let comparison = checked(statements, &[0.0, 2e-6, -1.0], 8);
    assert_eq!((comparison.agreed, comparison.skipped), (2, 1), "{comparison:?}");
}

#[test]
fn jumps_are_skipped() {
    let statements = "%down = floor %x\n%up = ceil %x\n%y = add %down, %up";
    let comparison = checked(statements, &[1.0, 1.5], 8);
    assert_eq!((comparison.agreed, comparison.skipped), (1, 1), "{comparison:?}");
}

#[test]
fn a_slope_where_the_loss_is_flat_is_found() {
    let comparison = checked("%cut = stop_gradient %x\n%y = sub %x, %cut", &[0.3], 8);
    assert_eq!(comparison.disagreement.unwrap().measured, 0.0);
}

#[test]
fn an_output_that_is_not_finite_is_no_pass() {
    let program = parse("%x = input \"x\" : f32[2]\n%y = log %x\noutput \"y\", %y");
    let error = check(&program, &[("x".into(), Tensor::vector(&[1.0f32, -1.0]))], 8).unwrap_err();
    assert!(error.to_string().contains("not finite"), "{error}");
}

#[test]
fn of_many_elements_a_few_are_tried() {
    let comparison = checked("%y = sin %x", &[0.5; 1000], 8);
    assert_eq!((comparison.agreed, comparison.skipped), (8, 0));
}
