//! A model and its loss in a form whose result shows whether examples have met.
//!
//! A *probe* is the forward pass for a few workers, rewritten as the step's is. It has no noise: it
//! computes in `f64`, and all examples draw the same random numbers. So its loss changes with the
//! division of a batch only if the workers' results would.

mod draws;
mod wide;

use pdc_ir::{Builder, DType, Error, Op, Program, Result, Rewriter, Value};

use super::graphs::find_node;
use super::recipe::Recipe;
use super::whole_batch::{Cause, Unproven};
use super::{Step, for_workers, forward, parallel, splice, weights};
use crate::optimiser::setting::refusal;

/// One of the two forms of a model.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    Training,
    Inference,
}

pub(crate) struct Probe {
    /// Its outputs are those of one worker, before they are weighted by its share.
    program: Program,
    recipe: Recipe,
    /// The number of a worker's examples, if the model fixes it.
    pub fixed: Option<usize>,
}

impl Step {
    /// The probe of a model that is not proven to keep its examples apart.
    pub(crate) fn probe(&self, form: Form) -> Result<Option<Probe>> {
        let Some(Unproven { fixed }) = self.unproven else { return Ok(None) };
        let recipe = self.recipe.clone().with_workers(Probe::WORKERS);
        let model = self.model.resolved(recipe.rules)?;
        let trainable = weights::trainable(&model.training, &self.model.training, &recipe)?;
        let chosen = match form {
            Form::Training => &model.training,
            Form::Inference => &model.inference,
        };
        let objective = draws::alike(&forward(chosen, &recipe, &trainable)?, fixed)?;
        let (shared, _) = for_workers(&objective, &recipe, &[])?;
        if let Some(node) = find_node(&shared, |_, node| matches!(node.op, Op::Custom(_))) {
            let message = "workers must try whether this model keeps its examples apart, which \
                           they cannot with a custom operator: train on one";
            return Err(refusal(message).at(&node.origin));
        }
        Ok(Some(Probe { program: wide::in_f64(&shared)?, recipe, fixed }))
    }
}

impl Probe {
    /// How many workers run it.
    pub const WORKERS: usize = 3;

    /// The program that gives the [loss](Step::LOSS) of all workers' examples.
    pub fn for_loss(&self) -> Result<Program> {
        parallel::averaged_outputs(&self.program, &self.recipe)
    }

    /// The program that gives all the values that [`blame`](Self::blame) asks about.
    pub fn for_blame(&self) -> Result<Program> {
        let graph = self.program.graph();
        let mut b = Builder::trusting();
        let inputs =
            Vec::from_iter(splice::inputs(&mut b, &self.program, Some)?.into_iter().flatten());
        let mut rewriter = Rewriter::with_inputs(graph, b, &inputs);
        for node in graph.nodes() {
            rewriter.copy(node)?;
            for &result in node.results.iter().filter(|&&it| self.is_watched(it)) {
                let copy = rewriter.values(&[result])[0];
                rewriter.builder.output(&output_name(result), copy)?;
            }
        }
        Ok(rewriter.builder.finish())
    }

    /// Integers are left out, since positions rightly differ from worker to worker.
    fn is_watched(&self, value: Value) -> bool {
        let graph = self.program.graph();
        matches!(graph.ty(value).dtype, DType::F64 | DType::Bool)
            && graph.producer(value).is_some_and(|node| !matches!(node.op, Op::Constant(_)))
    }

    /// The refusal of a model whose loss has changed with the division of a batch. `differs` tells
    /// whether an output of [`for_blame`](Self::for_blame) has.
    ///
    /// It names the first node from which differences lead all the way to the loss. An RNN reorders
    /// its examples too, but it puts them back.
    pub fn blame(&self, differs: impl Fn(&str) -> bool) -> Error {
        let graph = self.program.graph();
        let mut is_suspect = vec![false; graph.value_count()];
        is_suspect[graph.outputs()[0].index()] = true;
        let mut first = None;
        for node in graph.nodes().iter().rev() {
            if node.results.iter().any(|result| is_suspect[result.index()]) {
                first = Some(node);
                for &operand in node.operands.iter().filter(|&&it| self.is_watched(it)) {
                    is_suspect[operand.index()] |= differs(&output_name(operand));
                }
            }
        }
        Cause::Differs.at(first.expect("a loss that differs is computed from the batch"))
    }
}

fn output_name(value: Value) -> String {
    value.index().to_string()
}
