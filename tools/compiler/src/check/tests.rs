//! Plants a fault in one stage of the real compiler, and expects to see it named.

use std::ops::ControlFlow;

use pdc_ir::{Builder, DType, Interpreter, Op, Origin, Program, Rewriter, Tensor, UnaryOp, text};

use super::cases::{DataSet, Expected};
use super::compare::{Tolerance, difference, same_values};
use super::diagnose::{Compiler, Culprit, Diagnosis, Pipeline, diagnose};
use crate::pipeline::Observer;
use crate::tensors::Named;
use crate::{Options, Result, Stage};

/// Each scan ends a kernel, so that a backend's fault can be placed between them.
const MODEL: &str = r#"pdir 1
    %x = input "x" : f32[n, 4]
    %a = tanh %x @ Tanh "a"
    %b = scan %a, sum, axis=1 @ CumSum "a"
    %c = sin %b @ Sin "b"
    %d = scan %c, sum, axis=1 @ CumSum "b"
    %e = erf %d @ Erf "c"
    output "y", %e"#;

fn model_and_data() -> (Program, DataSet) {
    let program = text::parse(MODEL).unwrap();
    let x = Tensor::from_fn(DType::F32, &[3, 4], |at| (at as f64 / 40.0).into());
    let inputs = vec![("x".to_owned(), x)];
    let tensor = Interpreter::new(&program).run(inputs.clone()).unwrap().remove(0);
    let expected = vec![Expected { name: "y".into(), output: 0, tensor }];
    (program, DataSet { inputs, expected, tolerance: Tolerance::SMALL_MODEL })
}

/// The program with a cosine for every use of `victim`.
fn spoil(program: &Program, victim: UnaryOp) -> Program {
    fn spoil_graph(graph: &pdc_ir::Graph, victim: UnaryOp) -> pdc_ir::Graph {
        let spoilt = Rewriter::run(graph, &mut |b, node, operands| match &node.op {
            Op::Unary(op) if *op == victim => b.push(Op::Unary(UnaryOp::Cos), operands).map(Some),
            Op::Fused(body) => {
                b.push(Op::Fused(spoil_graph(body, victim).into()), operands).map(Some)
            }
            _ => Ok(None),
        });
        spoilt.unwrap()
    }
    program.with_graph(spoil_graph(program.graph(), victim)).unwrap()
}

/// The real compiler, but `culprit` gets `victim` wrong.
struct Planted<'a> {
    real: Compiler<'a>,
    culprit: Culprit,
    victim: UnaryOp,
}

impl Pipeline for Planted<'_> {
    fn transform(&self, program: &Program, observe: &mut Observer) -> Result<Program> {
        let mut spoilt = false;
        self.real.transform(program, &mut |pass, result| -> ControlFlow<()> {
            spoilt |= self.culprit == Culprit::Pass(pass);
            observe(pass, &if spoilt { spoil(result, self.victim) } else { result.clone() })
        })
    }

    fn execute(&self, program: &Program, reuse: bool, inputs: &Named) -> Result<Vec<Tensor>> {
        let is_faulty = self.culprit == Culprit::Backend || reuse;
        let program = if is_faulty { spoil(program, self.victim) } else { program.clone() };
        self.real.execute(&program, reuse, inputs)
    }
}

fn diagnose_planted(culprit: Culprit, victim: UnaryOp) -> Diagnosis {
    let (program, data) = model_and_data();
    let real = Compiler { options: &Options::default(), configure: &|model| model };
    diagnose(&Planted { real, culprit, victim }, &program, &data).unwrap()
}

const VICTIMS: [(UnaryOp, &str); 3] =
    [(UnaryOp::Tanh, "a"), (UnaryOp::Sin, "b"), (UnaryOp::Erf, "c")];

#[test]
fn a_faulty_pass_is_named_with_its_node() {
    for pass in Stage::all().iter().filter(|stage| stage.optional) {
        for (victim, name) in VICTIMS {
            let Diagnosis { culprit, node } = diagnose_planted(Culprit::Pass(pass.name), victim);
            assert_eq!((culprit, node.name()), (Culprit::Pass(pass.name), name));
        }
    }
}

#[test]
fn a_faulty_backend_is_named_with_its_node() {
    for (victim, name) in VICTIMS {
        let Diagnosis { culprit, node } = diagnose_planted(Culprit::Backend, victim);
        assert_eq!((culprit, node.name()), (Culprit::Backend, name));
    }
}

#[test]
fn a_faulty_importer_is_named() {
    let (program, data) = model_and_data();
    let real = Compiler { options: &Options::default(), configure: &|model| model };
    let diagnosis = diagnose(&real, &spoil(&program, UnaryOp::Sin), &data).unwrap();
    assert_eq!(diagnosis, Diagnosis { culprit: Culprit::Importer, node: Origin::new("Erf", "c") });
}

#[test]
fn a_change_that_is_made_up_for_is_not_blamed() {
    let before = r#"pdir 1
        %x = input "x" : f32[n, 4]
        %a = exp %x @ Exp "moved"
        %b = neg %a @ Neg "merged"
        %c = abs %b @ Abs "absorbed"
        %d = sin %c @ Sin "spoilt"
        %e = erf %d @ Erf "later"
        output "y", %e"#;
    // The first node has the wrong sign, the second does the third's work in another layout.
    let after = r#"pdir 1
        %x = input "x" : f32[n, 4]
        %a = exp %x @ Exp "moved"
        %b = neg %a @ Exp "moved"
        %t = transpose %b, [1, 0] @ Neg "merged"
        %c = abs %t @ Neg "merged"
        %d = cos %c @ Sin "spoilt"
        %e = erf %d @ Erf "later"
        %y = transpose %e, [1, 0] @ Erf "later"
        output "y", %y"#;
    let [before, after] = [before, after].map(|source| text::parse(source).unwrap());
    let node = super::locate::first_change(&before, &after, &model_and_data().1, 0);
    assert_eq!(node.unwrap(), Origin::new("Sin", "spoilt"));
}

#[test]
fn only_rounding_is_forgiven() {
    let floats = |values: &[f32]| Tensor::vector(values);
    let nan = f32::NAN;
    let inf = f32::INFINITY;
    let cases = [
        (floats(&[1000.5, 0.005, nan, inf]), floats(&[1000.0, 0.0, nan, inf]), None),
        (floats(&[1.0, 0.01]), floats(&[1.0, 0.0]), Some("at [1] is 0.01, not 0.0 (1 of 2")),
        (floats(&[-3e38, 0.5]), floats(&[-3e38, 0.0]), Some("at [1] is 0.5")),
        (floats(&[nan]), floats(&[1.0]), Some("is NaN, not 1.0")),
        (floats(&[1.0]), floats(&[nan]), Some("is 1.0, not NaN")),
        (floats(&[3e38]), floats(&[inf]), Some("not inf")),
        (Tensor::vector(&[100_001]), Tensor::vector(&[100_000]), Some("is 100001, not 100000")),
        (floats(&[1.0]), Tensor::vector(&[1.0_f64]), Some("is f32[1], not f64[1]")),
    ];
    for (found, expected, words) in cases {
        let said = difference(&found, &expected, Tolerance::SMALL_MODEL);
        assert_eq!(said.is_some(), words.is_some(), "{found:?} and {expected:?}");
        assert!(said.unwrap_or_default().contains(words.unwrap_or_default()), "{found:?}");
    }
    let column = Tensor::new(&[2, 1], &[2.0_f32, 1.0]).unwrap();
    assert!(same_values(&column, &floats(&[1.0, 2.0]), Tolerance::SMALL_MODEL));
    assert!(!same_values(&floats(&[2.0, 1.0]), &floats(&[1.0, 2.0]), Tolerance::SMALL_MODEL));
}

#[test]
fn only_a_large_model_gets_the_wider_tolerance() {
    let [found, expected] = [1e-4_f32, 0.0].map(|small| Tensor::vector(&[1.0, small]));
    for (weights, is_forgiven) in [(100_000, false), (100_001, true)] {
        let mut b = Builder::new();
        let constant = b.constant(Tensor::vector(&vec![1.0_f32; weights]));
        b.output("y", constant).unwrap();
        let tolerance = Tolerance::of(&b.finish());
        assert_eq!(difference(&found, &expected, tolerance).is_none(), is_forgiven);
    }
}
