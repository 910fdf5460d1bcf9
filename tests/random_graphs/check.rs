//! What must hold of every program.

use std::ops::ControlFlow;
use std::panic::{self, AssertUnwindSafe};

use fastrand::Rng;
use pdc_compiler::ir::custom::{Argument, Attribute, Functions, Operator};
use pdc_compiler::ir::{Interpreter, Program, Tensor, text};
use pdc_compiler::runtime::Model;
use pdc_compiler::{Backend, Options, Source};
use pdc_passes::processor::GpuTarget;

use crate::generator::{Case, Sizes};
use crate::planted::check_planted;
use crate::support::{base, compile, difference, extremes, run, without};

/// The outputs of each run.
type Runs = Vec<Vec<Tensor>>;

pub fn check(case: &Case) -> Result<(), String> {
    let expected = interpret(case, &case.program)?;
    let mut random = Rng::with_seed(case.seed);
    for options in extremes().into_iter().chain([without(|_| random.u8(..3) == 0)]) {
        without_panic(|| check_compiled(case, &options, &expected)).map_err(|fault| {
            let culprit = without_panic(|| check_passes(case, &options, &expected)).err();
            let culprit = culprit.unwrap_or("every graph pass keeps the results".into());
            format!("{fault}\ndisabled: {:?}\n{culprit}", options.disabled_passes)
        })?;
    }
    without_panic(|| check_pinned(case, &mut random, &expected))?;
    without_panic(|| check_split(case, &mut random, &expected))?;
    without_panic(|| check_planted(case, &mut random))?;
    without_panic(|| check_text_form(&case.program))
}

/// What needs no emulator: a GPU's passes keep the results, and each kernel has a schedule.
pub fn check_for_gpu(case: &Case) -> Result<(), String> {
    without_panic(|| {
        let processor = pdc_passes::Processor::Gpu(GpuTarget::portable(false));
        let options = pdc_passes::Options { processor, ..Default::default() };
        let lowered =
            pdc_passes::run(case.program.clone(), &options, |_, _| ControlFlow::Continue(()));
        let found = interpret(case, &lowered.map_err(|error| error.to_string())?)?;
        compare(case, &found, &interpret(case, &case.program)?)?;
        let source = Source::new(case.program.clone(), &base().with_backend(Backend::Cuda));
        let kernels = source.and_then(|source| source.dump_after("cuda"));
        kernels.map(drop).map_err(|error| error.to_string())
    })
}

fn without_panic(check: impl FnOnce() -> Result<(), String>) -> Result<(), String> {
    panic::catch_unwind(AssertUnwindSafe(check)).unwrap_or(Err("the compiler panics".into()))
}

fn interpret(case: &Case, program: &Program) -> Result<Runs, String> {
    let mut interpreter = Interpreter::new(program);
    let runs = case.feeds.iter().map(|feed| interpreter.run(feed.iter().cloned()));
    runs.collect::<Result<_, _>>().map_err(|error| format!("the interpreter fails: {error}"))
}

fn execute(case: &Case, model: &Model) -> Result<Runs, String> {
    let mut session = model.session();
    let runs = case.feeds.iter().map(|feed| run(&mut session, feed));
    runs.collect::<Result<_, _>>().map_err(|error| format!("the run fails: {error}"))
}

fn compare(case: &Case, found: &Runs, expected: &Runs) -> Result<(), String> {
    for (run, (found, expected)) in found.iter().zip(expected).enumerate() {
        for (at, name) in case.program.outputs().iter().enumerate() {
            if let Some(difference) = difference(&found[at], &expected[at], case.tolerances[at]) {
                return Err(format!("in run {run}, output {name:?}: {difference}"));
            }
        }
    }
    Ok(())
}

fn check_compiled(case: &Case, options: &Options, expected: &Runs) -> Result<(), String> {
    let model = compile(&case.program, options).map_err(|error| error.to_string())?;
    let alone = execute(case, &model.clone().with_threads(1))?;
    compare(case, &alone, expected)?;
    if execute(case, &model.with_threads(3))? != alone {
        return Err("three threads give other bits than one".into());
    }
    Ok(())
}

/// Pins some dims to their sizes in the first run.
fn check_pinned(case: &Case, random: &mut Rng, expected: &Runs) -> Result<(), String> {
    let pins = case.sizes.iter().filter(|_| random.u8(..4) > 0);
    let pin = |options: Options, (name, sizes): (&&str, &Sizes)| {
        options.with_dim(*name, sizes[0] as usize)
    };
    let options = pins.fold(base(), pin);
    if options.dims.is_empty() {
        return Ok(());
    }
    let check = || {
        let model = compile(&case.program, &options).map_err(|error| error.to_string())?;
        let found = run(&mut model.session(), &case.feeds[0]).map_err(|error| error.to_string())?;
        compare(case, &vec![found], expected)
    };
    check().map_err(|fault| format!("{fault}\npinned: {:?}", options.dims))
}

/// Hands about half of the nodes to an engine, which is the interpreter.
fn check_split(case: &Case, random: &mut Rng, expected: &Runs) -> Result<(), String> {
    let mut groups = Vec::new();
    let engine = |group: &Program| {
        pdc_compiler::ir::verify(group)?;
        groups.push(group.clone());
        Ok(Operator::new("engine", 1).with("group", Attribute::Int(groups.len() as i64 - 1)))
    };
    let source = Source::new(case.program.clone(), &base());
    let split = source.and_then(|source| source.split(|_, _| random.bool(), engine));
    let functions = Functions::default().with("engine", 1, move |call| {
        let group = &groups[call.operator.int("group")? as usize];
        let copy =
            |it: &Argument| Tensor::from_bytes(it.dtype(), it.shape(), it.as_bytes().to_vec());
        let inputs = call.inputs.iter().map(copy).collect::<Result<Vec<_>, _>>()?;
        let names = group.inputs().iter().map(|input| &input.name);
        let mut pairs =
            call.outputs.iter_mut().zip(Interpreter::new(group).run(names.zip(inputs))?);
        pairs.try_for_each(|(to, from)| to.set(from.dtype(), from.shape(), from.bytes()))
    });
    let check = || {
        let model =
            split.and_then(|split| Ok(split.compile()?.model()?.with_functions(&functions)?));
        compare(case, &execute(case, &model.map_err(|error| error.to_string())?)?, expected)
    };
    check().map_err(|fault| format!("{fault}\nwith some nodes handed to an engine"))
}

/// Calls `check` on the result of each graph pass, until it fails.
fn after_each_pass(
    program: &Program,
    options: &Options,
    mut check: impl FnMut(&Program) -> Result<(), String>,
) -> Result<(), String> {
    let disabled = options.disabled_passes.iter().cloned().collect();
    let options = pdc_passes::Options { disabled, ..Default::default() };
    let mut outcome = Ok(());
    let last = pdc_passes::run(program.clone(), &options, |pass, result| {
        outcome = check(result).map_err(|fault| format!("after {}: {fault}", pass.name));
        if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    last.map_err(|error| error.to_string()).and(outcome)
}

fn check_passes(case: &Case, options: &Options, expected: &Runs) -> Result<(), String> {
    after_each_pass(&case.program, options, |result| {
        compare(case, &interpret(case, result)?, expected)
    })
}

fn check_text_form(program: &Program) -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("program.pdir");
    let mut checked = String::new();
    let mut round_trip = |program: &Program| {
        let printed = text::print(program);
        if printed == checked {
            return Ok(());
        }
        let loaded = text::save(program, &path).and_then(|()| text::load(&path));
        let loaded = loaded.map_err(|error| format!("the text does not load: {error}"))?;
        if text::print(&loaded) != printed {
            return Err(format!("the text form changes this program:\n{printed}"));
        }
        checked = printed;
        Ok(())
    };
    round_trip(program)?;
    after_each_pass(program, &Options::default(), round_trip)
}
