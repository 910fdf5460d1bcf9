use std::ops::ControlFlow;

use pdc_ir::{Program, UnaryOp};
use pdc_passes::{Error, Options, PASSES};

use crate::assign_layout::conv;
use crate::harness::{assert_same_results, build, compile, count, input, parse, weights};

fn network() -> Program {
    build(|b| {
        let x = input(b, "x", "n 2 h 3")?;
        let y = conv(b, x, 4)?;
        let y = b.mul_scalar(y, 0.3)?;
        let matrix = weights(b, &[3, 2]);
        b.matmul(y, matrix)
    })
}

fn without(name: &str) -> Options {
    Options { disabled: vec![name.into()], ..Options::default() }
}

#[test]
fn wrong_options_list_the_choices() {
    let unknown = compile(&network(), &without("simplfy")).unwrap_err();
    assert!(
        matches!(&unknown, Error::UnknownPass { choices, .. } if choices.contains(&"simplify"))
    );
    let mandatory = compile(&network(), &without("decompose")).unwrap_err();
    assert!(matches!(mandatory, Error::MandatoryPass { .. }));
    let options = Options { dims: vec![("w".into(), 3)], ..Options::default() };
    let missing = compile(&network(), &options).unwrap_err();
    assert_eq!(missing.to_string(), r#"the model has no dim "w" to pin: its dims are ["h", "n"]"#);
}

#[test]
fn a_pin_must_agree_with_a_default() {
    let program = parse(r#"%y = input "x", default=[1.0, 2.0], shape=[2] : f32[n]"#);
    let pinned = |size| Options { dims: vec![("n".into(), size)], ..Options::default() };
    assert!(compile(&program, &pinned(2)).is_ok());
    assert!(matches!(compile(&program, &pinned(3)), Err(Error::Model(_))));
}

#[test]
fn any_optional_pass_can_be_left_out() {
    for pass in PASSES.iter().filter(|pass| pass.optional) {
        let mut ran = Vec::new();
        let result = pdc_passes::run(network(), &without(pass.name), |pass, _| {
            ran.push(pass.name);
            ControlFlow::Continue(())
        });
        assert!(!ran.contains(&pass.name));
        assert_same_results(&network(), &result.unwrap());
    }
}

#[test]
fn the_result_of_any_pass_compiles_again() {
    for stop in 1..=PASSES.len() {
        let mut seen = 0;
        let partial = pdc_passes::run(network(), &Options::default(), |_, _| {
            seen += 1;
            if seen == stop { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        assert_eq!(seen, stop);
        let again = compile(&partial.unwrap(), &Options::default()).unwrap();
        assert_eq!((count(&again, "planar_conv"), count(&again, "packed_matmul")), (1, 1));
        assert_same_results(&network(), &again);
    }
}

#[test]
fn a_long_chain_needs_no_deep_stack() {
    let program = build(|b| {
        let x = input(b, "x", "n 2")?;
        (0..5000).try_fold(x, |y, _| {
            let y = b.transpose(y, &[1, 0])?;
            b.unary(UnaryOp::Sin, y)
        })
    });
    assert_eq!(count(&compile(&program, &Options::default()).unwrap(), "sin"), 5000);
}
