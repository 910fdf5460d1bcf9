//! What the end-to-end tests share: compiling, running, and comparing with the interpreter.

#![allow(dead_code, reason = "each test program uses its own part")]

pub mod allocator;
pub mod networks;
pub mod onnx;

use fastrand::Rng;
use pdc_compiler::ir::{DType, Interpreter, Program, Scalar, Tensor, text};
use pdc_compiler::runtime::{self, Model, Session, TensorView};
use pdc_compiler::tensors::{from_runtime, to_runtime};
use pdc_compiler::{Backend, Options, Source, Stage};

/// The inputs of one run, by name.
pub type Feed = Vec<(String, Tensor)>;

/// Parses statements of the text form.
pub fn parse(statements: &str) -> Program {
    text::parse(&format!("pdir 1\n{statements}")).unwrap_or_else(|error| panic!("{error}"))
}

pub fn compile(program: &Program, options: &Options) -> pdc_compiler::Result<Model> {
    Source::new(program.clone(), options)?.compile()?.model()
}

/// The default options, but for the backend that `PDC_TEST_BACKEND` names, if it is set.
pub fn base() -> Options {
    Options::default().with_backend(match std::env::var("PDC_TEST_BACKEND").as_deref() {
        Err(_) => Backend::default(),
        Ok("cuda") => Backend::Cuda,
        Ok(other) => panic!("PDC_TEST_BACKEND names no backend: {other:?}"),
    })
}

/// The options that leave out each optional stage for which `leave_out` says so.
pub fn without(mut leave_out: impl FnMut(&str) -> bool) -> Options {
    let stages = Stage::all().into_iter().filter(|stage| stage.optional && leave_out(stage.name));
    stages.fold(base(), |options, stage| options.without_pass(stage.name))
}

/// Every pass on, and every optional pass off.
pub fn extremes() -> [Options; 2] {
    [without(|_| false), without(|_| true)]
}

/// A feed in the form that a compiled model takes.
pub struct Arguments(Vec<(String, runtime::Tensor)>);

impl Arguments {
    pub fn new(feed: &Feed) -> Arguments {
        Arguments(feed.iter().map(|(name, x)| (name.clone(), to_runtime(x).unwrap())).collect())
    }

    pub fn views(&self) -> impl Iterator<Item = (&str, TensorView<'_>)> {
        self.0.iter().map(|(name, tensor)| (name.as_str(), tensor.view()))
    }
}

pub fn run(session: &mut Session, feed: &Feed) -> Result<Vec<Tensor>, runtime::Error> {
    let outputs = session.run(Arguments::new(feed).views())?;
    Ok(outputs.iter().map(|(_, tensor)| from_runtime(tensor).unwrap()).collect())
}

/// Inputs whose symbols have these sizes. Floats are quarters in `-2..=2`, and integers are 0 to 3.
pub fn feed(program: &Program, sizes: &[(&str, usize)]) -> Feed {
    let size_of = |name: &str| sizes.iter().find(|(other, _)| *other == name).map(|it| it.1 as i64);
    let mut random = Rng::with_seed(0);
    let mut feed = Feed::new();
    for (input, ty) in program.typed_inputs() {
        let sizes = ty.shape.iter().map(|dim| dim.evaluate(&|symbol| symbol.look_up(size_of)));
        let shape: Vec<usize> = sizes.map(|size| size.expect("it is given") as usize).collect();
        let tensor = Tensor::from_fn(ty.dtype, &shape, |_| match ty.dtype {
            DType::Bool => random.bool().into(),
            dtype if dtype.is_float() => (f64::from(random.i32(-8..=8)) / 4.0).into(),
            _ => random.i32(0..4).into(),
        });
        feed.push((input.name.clone(), tensor));
    }
    feed
}

/// How `found` differs from `expected`, if it does. Floats may be `tolerance` apart.
pub fn difference(found: &Tensor, expected: &Tensor, tolerance: f64) -> Option<String> {
    if found.ty() != expected.ty() {
        return Some(format!("it is {}, not {}", found.ty(), expected.ty()));
    }
    let agree = |pair| match pair {
        (Scalar::Float(a), Scalar::Float(b)) => {
            a == b || (a - b).abs() <= tolerance || (a.is_nan() && b.is_nan())
        }
        (a, b) => a == b,
    };
    let at = found.scalars().zip(expected.scalars()).position(|pair| !agree(pair))?;
    let ty = found.ty();
    let found = found.get(at);
    let expected = expected.get(at);
    Some(format!("element {at} of {ty} is {found:?}, not within {tolerance:e} of {expected:?}"))
}

/// Runs the feeds in turn, with every pass and with the fewest, and compares with the interpreter.
pub fn assert_agrees(name: &str, program: &Program, feeds: &[Feed]) {
    const TOLERANCE: f64 = 1e-4;
    for options in extremes() {
        let context = format!("{name}, without {:?}", options.disabled_passes);
        let model = compile(program, &options).unwrap_or_else(|error| panic!("{context}: {error}"));
        let mut session = model.session();
        let mut interpreter = Interpreter::new(program);
        for feed in feeds {
            let expected = interpreter.run(feed.iter().cloned()).unwrap();
            let found =
                run(&mut session, feed).unwrap_or_else(|error| panic!("{context}: {error}"));
            for (at, output) in program.outputs().iter().enumerate() {
                if let Some(difference) = difference(&found[at], &expected[at], TOLERANCE) {
                    panic!("{context}: output {output:?}: {difference}");
                }
            }
        }
    }
}
