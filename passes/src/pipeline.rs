//! The order of the passes, and running them.

use std::ops::ControlFlow;

use pdc_ir::{DType, ErrorKind, Graph, Input, Program, Symbol, Type};

use crate::{Error, Processor, Result};

/// The name of the memory planner, which follows the graph passes and can be disabled like one.
pub const PLAN_MEMORY: &str = "plan-memory";

/// A transformation of a graph.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    /// The name by which it is dumped and disabled.
    pub name: &'static str,
    /// What it does, in one line.
    pub summary: &'static str,
    /// Whether it only optimises, and so may be disabled.
    pub optional: bool,
    transform: fn(&Graph, Context) -> pdc_ir::Result<Graph>,
}

/// What a pass may need to know beyond the graph.
#[derive(Clone, Copy)]
struct Context<'a> {
    options: &'a Options,
    /// How many of the graph's last inputs and outputs are states.
    states: usize,
}

impl Context<'_> {
    /// Applies a transformation that serves only a CPU, if the program is for a CPU.
    fn on_cpu(
        self,
        graph: &Graph,
        transform: impl FnOnce(&Graph) -> pdc_ir::Result<Graph>,
    ) -> pdc_ir::Result<Graph> {
        match self.options.processor {
            Processor::Cpu { .. } => transform(graph),
            Processor::Gpu { .. } => Ok(graph.clone()),
        }
    }
}

const INFER_SHAPES: Pass = Pass {
    name: "infer-shapes",
    summary: "pins dims, checks sizes, and uses each passed check as a fact",
    optional: false,
    transform: |graph, context| crate::canonical::infer_shapes::run(graph, &context.options.dims),
};
const SPECIALISE: Pass = Pass {
    name: "specialise",
    summary: "gives a graph without products a version for equal sizes of one name",
    optional: true,
    // A GPU would have to wait for the branch's condition.
    transform: |graph, context| {
        context.on_cpu(graph, |graph| crate::canonical::specialise::run(graph, context.states))
    },
};
const FOLD_SHAPES: Pass = Pass {
    name: "fold-shapes",
    summary: "replaces arithmetic on shapes by dims",
    optional: true,
    transform: |graph, _| crate::canonical::fold_shapes::run(graph),
};
const SIMPLIFY: Pass = Pass {
    name: "simplify",
    summary: "composes views and applies local identities",
    optional: true,
    transform: |graph, _| crate::canonical::simplify::run(graph),
};
const FOLD_CONSTANTS: Pass = Pass {
    name: "fold-constants",
    summary: "computes what depends on constants alone",
    optional: true,
    transform: |graph, _| crate::canonical::fold_constants::run(graph),
};
const CSE: Pass = Pass {
    name: "cse",
    summary: "merges nodes that compute the same value",
    optional: true,
    transform: |graph, _| crate::canonical::cse::run(graph),
};
const DCE: Pass = Pass {
    name: "dce",
    summary: "removes what no output or check needs",
    optional: true,
    transform: |graph, _| crate::canonical::dce::run(graph),
};
const RECOGNISE: Pass = Pass {
    name: "recognise",
    summary: "finds layer norm, softmax, GELU and attention in their formulas",
    optional: true,
    transform: |graph, _| crate::canonical::recognise::run(graph),
};
const ASSIGN_LAYOUT: Pass = Pass {
    name: "assign-layout",
    summary: "keeps the values between convolutions channels-last",
    optional: true,
    transform: |graph, _| crate::canonical::assign_layout::run(graph),
};
const FOLD_BATCH_NORM: Pass = Pass {
    name: "fold-batch-norm",
    summary: "moves constant scales of output channels into the weights",
    optional: true,
    transform: |graph, _| crate::canonical::fold_batch_norm::run(graph),
};
const WIDEN_HALVES: Pass = Pass {
    name: "widen-halves",
    summary: "does arithmetic on 16-bit floats in f32",
    optional: false,
    transform: |graph, context| {
        crate::canonical::widen_halves::run(graph, context.options.processor)
    },
};
const WINOGRAD: Pass = Pass {
    name: "winograd",
    summary: "gives convolutions fewer multiplications, where a cost model says that it pays",
    optional: true,
    transform: |graph, context| context.on_cpu(graph, crate::lower::cpu::winograd::run),
};
const MULTIPLY_BYTES: Pass = Pass {
    name: "multiply-bytes",
    summary: "keeps quantised products in 8 bits, if the CPU has a dot product for those",
    optional: true,
    transform: |graph, context| match context.options.dot_product {
        Some(left) => {
            context.on_cpu(graph, |graph| crate::lower::cpu::multiply_bytes::run(graph, left))
        }
        None => Ok(graph.clone()),
    },
};
const PACK_WEIGHTS: Pass = Pass {
    name: "pack-weights",
    summary: "lays the weights of products and convolutions out for a CPU's tile kernels",
    optional: true,
    transform: |graph, context| context.on_cpu(graph, crate::lower::cpu::pack_weights::run),
};
const DECOMPOSE: Pass = Pass {
    name: "decompose",
    summary: "replaces each op that has no schedule by its definition",
    optional: false,
    transform: |graph, context| crate::lower::decompose::run(graph, context.options.processor),
};
const SPLIT_REDUCTIONS: Pass = Pass {
    name: "split-reductions",
    summary: "takes long reductions in two steps, so that they fill a GPU",
    optional: true,
    transform: |graph, context| {
        crate::lower::gpu::split_reductions::run(graph, context.options.processor)
    },
};
const DROP_BARRIERS: Pass = Pass {
    name: "drop-barriers",
    summary: "removes the marks that kept recomputed values from being merged",
    optional: false,
    transform: |graph, _| crate::lower::decompose::drop_barriers(graph),
};
const FUSE: Pass = Pass {
    name: "fuse",
    summary: "merges elementwise chains, row reductions and epilogues into kernels",
    optional: true,
    transform: |graph, context| crate::fuse::fuse(graph, context.states, context.options.processor),
};
const ORDER_KERNELS: Pass = Pass {
    name: "order-kernels",
    summary: "runs a kernel early if it frees as much memory as it takes",
    optional: true,
    transform: |graph, context| crate::fuse::order_kernels::run(graph, context.states),
};
const OUTLINE: Pass = Pass {
    name: "outline",
    summary: "makes a kernel of each remaining op, and copies values that change hands",
    optional: false,
    transform: |graph, _| crate::fuse::outline::outline(graph),
};

/// The graph passes in the order in which they run. Those that clean up occur several times.
pub const PASSES: &[Pass] = &[
    INFER_SHAPES,
    SPECIALISE,
    FOLD_SHAPES,
    SIMPLIFY,
    CSE,
    DCE,
    RECOGNISE,
    ASSIGN_LAYOUT,
    // Before any constant folds, so that a chain of constants rounds as any other does.
    WIDEN_HALVES,
    DCE,
    SIMPLIFY,
    FOLD_CONSTANTS,
    CSE,
    DCE,
    FOLD_BATCH_NORM,
    WINOGRAD,
    DCE,
    FOLD_CONSTANTS,
    MULTIPLY_BYTES,
    PACK_WEIGHTS,
    DECOMPOSE,
    SIMPLIFY,
    CSE,
    DCE,
    FOLD_CONSTANTS,
    CSE,
    DCE,
    SPLIT_REDUCTIONS,
    DROP_BARRIERS,
    FUSE,
    ORDER_KERNELS,
    OUTLINE,
];

/// What the user chooses.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The names of optional passes to leave out, wherever they occur.
    pub disabled: Vec<String>,
    /// Dims of the inputs, each with the one size that it will have.
    pub dims: Vec<(String, usize)>,
    /// What the program is to run on.
    pub processor: Processor,
    /// The type that a CPU's dot product of bytes multiplies by `i8`, if it has one.
    pub dot_product: Option<DType>,
}

/// Applies the passes with these names, with the default options.
pub(crate) fn apply_all(mut program: Program, passes: &[&str]) -> Result<Program> {
    for name in passes {
        let pass = Pass::named(name).expect("the pipeline has these passes");
        program = pass.apply(&program, &Options::default())?;
    }
    Ok(program)
}

impl Options {
    /// Whether the pass with this name runs.
    pub fn is_enabled(&self, name: &str) -> bool {
        !self.disabled.iter().any(|disabled| disabled == name)
    }

    fn check_disabled(&self) -> Result<()> {
        let optional = PASSES.iter().filter(|pass| pass.optional).map(|pass| pass.name);
        let choices = distinct(optional.chain([PLAN_MEMORY]));
        match self.disabled.iter().find(|name| !choices.contains(&name.as_str())).cloned() {
            Some(name) if Pass::named(&name).is_some() => {
                Err(Error::MandatoryPass { name, choices })
            }
            Some(name) => Err(Error::UnknownPass { name, choices }),
            None => Ok(()),
        }
    }

    fn check_dims(&self, program: &Program) -> Result<()> {
        let sizes = program.typed_inputs().flat_map(|(_, ty)| &ty.shape);
        let choices = distinct(sizes.filter_map(|size| Some(size.input_symbol()?.name())));
        for (state, ty) in program.typed_states() {
            let mut symbols = ty.shape.iter().filter_map(|size| size.as_symbol());
            if let Some(symbol) = symbols.find(|it| self.dims.iter().any(|pin| pin.0 == it.name()))
            {
                let message =
                    format!("cannot pin {symbol}: it is a size of state {:?}", state.name);
                return Err(Error::Model(pdc_ir::Error::new(ErrorKind::Input, message)));
            }
        }
        match self.dims.iter().find(|(name, _)| !choices.contains(&name.as_str())) {
            Some((name, _)) => Err(Error::UnknownDim { name: name.clone(), choices }),
            None => {
                program.typed_inputs().try_for_each(|(input, ty)| self.check_default(input, ty))
            }
        }
    }

    fn check_default(&self, input: &Input, ty: &Type) -> Result<()> {
        let sizes = input.default.iter().flat_map(|default| ty.shape.iter().zip(default.shape()));
        for (declared, &given) in sizes {
            let name = declared.input_symbol().map(Symbol::name);
            let given = given.saturating_sub(usize::from(declared.as_symbol().is_none()));
            let pin = self.dims.iter().rfind(|(pinned, _)| Some(pinned.as_str()) == name);
            if let Some((name, size)) = pin.filter(|&&(_, size)| size != given) {
                let input = &input.name;
                let message =
                    format!("cannot pin {name} to {size}: the default of {input:?} has {given}");
                return Err(Error::Model(pdc_ir::Error::new(ErrorKind::Input, message)));
            }
        }
        Ok(())
    }
}

fn distinct(names: impl Iterator<Item = &'static str>) -> Vec<&'static str> {
    let mut names: Vec<_> = names.collect();
    names.sort_unstable();
    names.dedup();
    names
}

impl Pass {
    /// The pass with this name.
    pub fn named(name: &str) -> Option<&'static Pass> {
        PASSES.iter().find(|pass| pass.name == name)
    }

    /// Runs this pass alone, and verifies its result.
    pub fn apply(&self, program: &Program, options: &Options) -> Result<Program> {
        let fault = |cause| Error::Fault { pass: self.name, cause };
        let context = Context { options, states: program.states().len() };
        let graph =
            (self.transform)(program.graph(), context).map_err(|error| match error.kind() {
                ErrorKind::Input | ErrorKind::Limit => Error::Model(error),
                _ => fault(error),
            })?;
        let program = program.with_graph(graph).map_err(fault)?;
        pdc_ir::verify(&program).map_err(fault)?;
        Ok(program)
    }
}

/// Takes a program through the enabled [`PASSES`]. `observer` sees each pass with its result, and
/// may make that the last.
pub fn run(
    mut program: Program,
    options: &Options,
    mut observer: impl FnMut(&Pass, &Program) -> ControlFlow<()>,
) -> Result<Program> {
    options.check_disabled()?;
    options.check_dims(&program)?;
    pdc_ir::verify(&program).map_err(Error::Model)?;
    for pass in PASSES.iter().filter(|pass| options.is_enabled(pass.name)) {
        program = pass.apply(&program, options)?;
        if observer(pass, &program).is_break() {
            break;
        }
    }
    Ok(program)
}
