//! Taking a program through the passes and code generation, or part of the way.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::ControlFlow;

use pdc_codegen::{Executable, Module};
use pdc_ir::Program;
use pdc_passes::{MemoryPlan, PASSES, PLAN_MEMORY, Processor};

use crate::stage::{CUBIN, CUDA, LOWER, PLAN, PTX};
use crate::{Backend, Compiled, Dump, Error, ErrorKind, Options, Result, Stage};

/// Sees the name and the result of each graph pass, and may make it the last.
pub(crate) type Observer<'a> = dyn FnMut(&'static str, &Program) -> ControlFlow<()> + 'a;

/// The name of each pass that will run, and then one for all that follows them.
pub(crate) fn sequence(options: &Options) -> impl Iterator<Item = &'static str> {
    let passes = PASSES.iter().map(|pass| pass.name);
    passes.filter(|&name| !options.disabled_passes.contains(name)).chain(["generating code"])
}

/// Runs the graph passes on a program whose dims are pinned already.
pub(crate) fn transform(
    program: &Program,
    options: &Options,
    observe: &mut Observer,
) -> Result<Program> {
    transform_for(options.processor_for_passes()?, program, options, observe)
}

fn transform_for(
    processor: Processor,
    program: &Program,
    options: &Options,
    observe: &mut Observer,
) -> Result<Program> {
    let disabled = options.disabled_passes.iter().cloned().collect();
    let options = pdc_passes::Options { disabled, processor, ..Default::default() };
    Ok(pdc_passes::run(program.clone(), &options, |pass, result| observe(pass.name, result))?)
}

/// Compiles a program for each machine that the options name.
pub(crate) fn compile(
    program: &Program,
    options: &Options,
    observe: &mut Observer,
) -> Result<Compiled> {
    if options.backend == Backend::Cuda {
        let transformed = transform(program, options, observe)?;
        let memory = plan_memory(&transformed, options);
        return Ok(Compiled(Executable::for_gpus(&transformed, &memory, &options.gpu_levels()?)?));
    }
    let mut forms = HashMap::new();
    let mut executable = None::<Executable>;
    for machine in options.machines()? {
        let (transformed, memory) = match forms.entry(machine.processor().for_passes()) {
            Entry::Occupied(form) => form.into_mut(),
            Entry::Vacant(form) => {
                let transformed = transform_for(*form.key(), program, options, observe)?;
                let memory = plan_memory(&transformed, options);
                form.insert((transformed, memory))
            }
        };
        match &mut executable {
            Some(executable) => executable.add_level(transformed, memory, &machine)?,
            None => {
                let module = pdc_codegen::lower(transformed, memory, machine.processor())?;
                executable = Some(module.emit(&machine)?);
            }
        }
    }
    Ok(Compiled(executable.expect("the options name a machine")))
}

pub(crate) fn plan_memory(transformed: &Program, options: &Options) -> MemoryPlan {
    MemoryPlan::new(transformed, !options.disabled_passes.contains(PLAN_MEMORY))
}

fn lower(transformed: &Program, options: &Options) -> Result<Module> {
    Ok(pdc_codegen::lower(transformed, &plan_memory(transformed, options), options.processor()?)?)
}

/// Generates the code, for one machine, of a program that [`transform`] has made.
pub(crate) fn emit(transformed: &Program, options: &Options) -> Result<Compiled> {
    Ok(Compiled(match options.backend {
        Backend::Cranelift | Backend::Llvm => {
            lower(transformed, options)?.emit(&options.machine()?)
        }
        Backend::Cuda => {
            let memory = plan_memory(transformed, options);
            Executable::for_gpus(transformed, &memory, &[options.gpu_level()?])
        }
    }?))
}

/// The name of a stage that has a result under these options, and its runs as a graph pass.
pub(crate) fn shown(name: &str, options: &Options) -> Result<(&'static str, usize)> {
    let name = Stage::named(name)?.name;
    if [CUDA, PTX, CUBIN].contains(&name) && options.backend != Backend::Cuda {
        let cause = format!("the stage {name} needs --backend cuda");
        return Err(Error::new(ErrorKind::Usage, cause));
    }
    let runs = PASSES.iter().filter(|pass| pass.name == name).count();
    if runs > 0 && options.disabled_passes.contains(name) {
        let cause = format!("{name} is disabled, so it has no result to show");
        return Err(Error::new(ErrorKind::Usage, cause));
    }
    Ok((name, runs))
}

pub(crate) fn dump_after(program: &Program, options: &Options, name: &str) -> Result<Dump> {
    let (name, mut runs_left) = shown(name, options)?;
    let program = transform(program, options, &mut |pass, _| {
        runs_left -= usize::from(pass == name);
        if pass == name && runs_left == 0 {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    })?;
    let lower = || lower(&program, options);
    Ok(match name {
        PLAN_MEMORY => Dump::Text(plan_memory(&program, options).to_string()),
        LOWER => Dump::Text(lower()?.kernels_text()),
        PLAN => Dump::Text(lower()?.plan_text()),
        CUDA => Dump::Text(lower()?.cuda_source()),
        PTX => Dump::Text(lower()?.ptx_text(&options.gpu_level()?)?),
        CUBIN => {
            let memory = plan_memory(&program, options);
            Dump::Text(Executable::cubin_text(&program, &memory, &options.gpu_levels()?)?)
        }
        _ => Dump::Graph(program),
    })
}
