//! Compiling a program and running it in the runtime.

use std::ops::ControlFlow;

use pdc_codegen::{Generator, Machine};
use pdc_ir::{DType, Dim, Program, Result, Tensor, Type, Value};
use pdc_passes::MemoryPlan;
use pdc_runtime::Session;
use pdc_train::{Model, Network, Recipe, Step};

pub type Feed<'a> = [(&'a str, Tensor)];

pub fn floats(shape: &[usize], elements: &[f32]) -> Tensor {
    Tensor::new(shape, elements).unwrap()
}

pub fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor.scalars().map(|element| element.to_f64()).collect()
}

/// An input whose first axis is `batch`.
pub fn batched(net: &mut Network, name: &str, dtype: DType, rest: &[usize]) -> Result<Value> {
    let shape = std::iter::once(Dim::named("batch")).chain(rest.iter().map(|&size| size.into()));
    net.input(name, Type::new(dtype, shape))
}

/// A model whose one output is `y`.
pub fn model(define: impl Fn(&mut Network) -> Result<Value>) -> Model {
    let built = Model::build(7, |net| {
        let y = define(net)?;
        net.output("y", y)
    });
    built.unwrap_or_else(|error| panic!("{error}"))
}

pub fn step(model: &Model, recipe: &Recipe) -> Step {
    Step::new(model, recipe).unwrap_or_else(|error| panic!("{error}"))
}

#[track_caller]
pub fn assert_close(name: &str, found: &[f64], expected: &[f64]) {
    let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= 2e-5 * b.abs().max(1.0);
    let agree = found.len() == expected.len() && found.iter().zip(expected).all(is_close);
    assert!(agree, "{name}: found {found:?}, not {expected:?}");
}

/// The program after all passes, and its memory plan.
pub fn plan(program: &Program) -> (Program, MemoryPlan) {
    let options = pdc_passes::Options::default();
    let program = pdc_passes::run(program.clone(), &options, |_, _| ControlFlow::Continue(()));
    let program = program.unwrap_or_else(|error| panic!("{error}"));
    let plan = MemoryPlan::new(&program, true);
    (program, plan)
}

/// A session of the runtime, which has seen nothing but the bytes of an artifact.
pub struct Runner(Session);

impl Runner {
    pub fn new(program: &Program) -> Runner {
        let (program, plan) = plan(program);
        let module = pdc_codegen::lower(&program, &plan, pdc_passes::Processor::default()).unwrap();
        let mut artifact = Vec::new();
        let machine = Machine::named(Generator::Cranelift, None, None).unwrap().remove(0);
        module.emit(&machine).unwrap().write(&mut artifact).unwrap();
        // SAFETY: the artifact has just been compiled.
        Runner(unsafe { pdc_runtime::Model::from_bytes(&artifact) }.unwrap().session())
    }

    pub fn try_run(&mut self, feed: &Feed) -> Result<Vec<Vec<f64>>, pdc_runtime::Error> {
        let inputs: Vec<_> = feed.iter().map(|(name, x)| (*name, to_runtime(x))).collect();
        let outputs = self.0.run(inputs.iter().map(|(name, x)| (*name, x.view())))?;
        Ok(outputs.iter().map(|(_, x)| numbers(&from_runtime(x.view()))).collect())
    }

    pub fn profile(&mut self, feed: &Feed) -> pdc_runtime::Profile {
        let inputs: Vec<_> = feed.iter().map(|(name, x)| (*name, to_runtime(x))).collect();
        self.0.profile(inputs.iter().map(|(name, x)| (*name, x.view()))).unwrap()
    }

    pub fn run(&mut self, feed: &Feed) -> Vec<Vec<f64>> {
        self.try_run(feed).unwrap_or_else(|error| panic!("{error}"))
    }

    pub fn state(&self, name: &str) -> Option<Tensor> {
        self.0.state(name).ok().map(from_runtime)
    }

    pub fn numbers(&self, state: &str) -> Vec<f64> {
        numbers(&self.state(state).unwrap())
    }

    pub fn states(&self, step: &Step) -> Vec<Tensor> {
        step.program().states().iter().map(|state| self.state(&state.name).unwrap()).collect()
    }
}

fn to_runtime(x: &Tensor) -> pdc_runtime::Tensor {
    pdc_runtime::Tensor::from_bytes(x.dtype(), x.shape().to_vec(), x.bytes()).unwrap()
}

fn from_runtime(x: pdc_runtime::TensorView) -> Tensor {
    Tensor::from_bytes(x.dtype(), x.shape(), x.as_bytes().to_vec()).unwrap()
}
