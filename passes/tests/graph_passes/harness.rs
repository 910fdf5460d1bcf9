//! Running passes on small programs, and comparing those before and after.

use std::collections::HashMap;
use std::ops::ControlFlow;

use pdc_ir::text::print;
use pdc_ir::{Builder, DType, Dim, Graph, Interpreter, Program, Scalar, Tensor, Type, Value};
use pdc_passes::{Options, Pass};

pub type Built = pdc_ir::Result<Value>;

/// The sizes that a program's symbols take in turn, one list for each run.
const SIZES: &[&[usize]] = &[&[0], &[1], &[2], &[5], &[3, 1], &[1, 4, 0], &[2, 6, 7], &[9, 4]];

/// A program from statements, separated by `;` or line ends, whose output is `%y`.
pub fn parse(statements: &str) -> Program {
    let text = format!("pdir 1\n{}\noutput \"y\", %y\n", statements.replace("; ", "\n"));
    pdc_ir::text::parse(&text).unwrap_or_else(|error| panic!("{error}\nin\n{text}"))
}

/// A program with one output.
pub fn build(body: impl FnOnce(&mut Builder) -> Built) -> Program {
    let mut b = Builder::new();
    let y = body(&mut b).unwrap();
    b.output("y", y).unwrap();
    b.finish()
}

/// Sizes from numbers and names, such as `"n 4"`.
pub fn shape(sizes: &str) -> Vec<Dim> {
    let size = |size: &str| size.parse::<i64>().map_or_else(|_| Dim::named(size), Dim::from);
    sizes.split_whitespace().map(size).collect()
}

/// An `f32` input.
pub fn input(b: &mut Builder, name: &str, sizes: &str) -> Built {
    b.input(name, Type::new(DType::F32, shape(sizes)))
}

/// An `f32` constant with no two neighbours alike.
pub fn weights(b: &mut Builder, shape: &[usize]) -> Value {
    let element = |at: usize| Scalar::Float((at * 7 % 11) as f64 / 8.0 - 0.7);
    b.constant(Tensor::from_fn(DType::F32, shape, element))
}

/// The result of some passes, such as `"simplify dce"`, each checked against the interpreter.
pub fn after(passes: &str, program: &Program) -> Program {
    after_with(&Options::default(), passes, program)
}

/// The same with other options.
pub fn after_with(options: &Options, passes: &str, program: &Program) -> Program {
    passes.split_whitespace().fold(program.clone(), |before, name| {
        let after = Pass::named(name).unwrap().apply(&before, options);
        let after = after.unwrap_or_else(|error| panic!("{error}\nin\n{}", print(&before)));
        assert_same_results(&before, &after);
        after
    })
}

/// The result of the whole pipeline.
pub fn compile(program: &Program, options: &Options) -> pdc_passes::Result<Program> {
    pdc_passes::run(program.clone(), options, |_, _| ControlFlow::Continue(()))
}

/// The names of the ops other than constants, with regions in braces.
pub fn ops(graph: &Graph) -> String {
    let mut names = Vec::new();
    for node in graph.nodes().iter().filter(|node| node.op.name() != "constant") {
        names.push(node.op.name().to_owned());
        names.extend(node.op.regions().iter().map(|region| format!("{{{}}}", ops(region))));
    }
    names.join(" ")
}

/// How often an op occurs, in regions too.
pub fn count(program: &Program, name: &str) -> usize {
    ops(program.graph()).split([' ', '{', '}']).filter(|&op| op == name).count()
}

/// Checks the [`ops`] that the passes leave of each program.
pub fn check(passes: &str, cases: &[(&str, &str)]) {
    for (statements, expected) in cases {
        let result = after(passes, &parse(statements));
        assert_eq!(ops(result.graph()), *expected, "from\n{statements}\nto\n{}", print(&result));
    }
}

/// At each of [`SIZES`], with tame and with extreme elements, both fail or both give the same.
pub fn assert_same_results(before: &Program, after: &Program) {
    assert_same_on(before, after, &[false, true]);
}

/// The same with tame elements only, for a rewrite that may drop a NaN.
pub fn assert_same_tame_results(before: &Program, after: &Program) {
    assert_same_on(before, after, &[false]);
}

fn assert_same_on(before: &Program, after: &Program, extremes: &[bool]) {
    let mut successes = 0;
    for (seed, sizes) in SIZES.iter().enumerate() {
        for &extreme in extremes {
            let inputs = inputs(before, sizes, seed as u64, extreme);
            let [old, new] = [before, after].map(|p| Interpreter::new(p).run(inputs.clone()));
            let agree = match (&old, &new) {
                (Ok(old), Ok(new)) => old.iter().zip(new).all(|(old, new)| is_close(old, new)),
                _ => old.is_err() && new.is_err(),
            };
            assert!(
                agree,
                "{}gives {old:?}\n{}gives {new:?}\non {inputs:?}",
                print(before),
                print(after)
            );
            successes += usize::from(old.is_ok());
        }
    }
    assert!(successes > 0, "no run of this succeeds:\n{}", print(before));
}

pub fn inputs(
    program: &Program,
    sizes: &[usize],
    seed: u64,
    extreme: bool,
) -> Vec<(String, Tensor)> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut symbols = HashMap::new();
    let mut inputs = Vec::new();
    for (input, ty) in program.typed_inputs() {
        let size = |dim: &Dim| {
            let next = sizes[symbols.len() % sizes.len()];
            dim.as_size().unwrap_or_else(|| *symbols.entry(*dim).or_insert(next))
        };
        let shape: Vec<usize> = ty.shape.iter().map(size).collect();
        let element = |_| match ty.dtype {
            DType::Bool => random.bool().into(),
            dtype if !dtype.is_float() => {
                Scalar::from(if extreme { random.i64(..) } else { random.i64(0..4) })
            }
            _ if extreme && random.usize(..16) == 0 => {
                Scalar::Float([f64::NAN, f64::INFINITY][random.usize(..2)])
            }
            _ => Scalar::Float(random.f64() * 4.0 - 2.0),
        };
        inputs.push((input.name.clone(), Tensor::from_fn(ty.dtype, &shape, element)));
    }
    inputs
}

fn is_close(old: &Tensor, new: &Tensor) -> bool {
    let tolerance = if old.dtype().is_half() { 3e-2 } else { 2e-4 };
    let is_near = |pair: (Scalar, Scalar)| match pair {
        (Scalar::Float(a), Scalar::Float(b)) if a.is_nan() => b.is_nan(),
        (Scalar::Float(a), Scalar::Float(b)) if a.is_finite() => {
            (a - b).abs() <= tolerance * a.abs().max(1.0)
        }
        (a, b) => a == b,
    };
    old.ty() == new.ty() && old.scalars().zip(new.scalars()).all(is_near)
}
