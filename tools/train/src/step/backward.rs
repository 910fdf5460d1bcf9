//! Adding the backward pass and the update to a model and its loss.

use pdc_ir::{Builder, Graph, Origin, Program, Result, Value};
use pdc_passes::autodiff::{self, Gradient};

use super::names::{COUNTER, TERMS};
use super::parallel::{Share, add_up, share_rows};
use super::parameter::Parameter;
use super::recipe::Recipe;
use super::sharding::Table;
use super::splice::{self, Replacements, Spliced};
use super::weights::likewise;
use crate::optimiser::setting::refusal;
use crate::optimiser::{Trained, Update};

/// The first states of `forward` are the counter, and then the weights with these `names`. If there
/// are several workers, the others are running statistics.
pub(super) fn with_update(
    forward: &Program,
    recipe: &Recipe,
    names: &[&str],
    tables: &[Table],
) -> Result<(Program, Vec<Parameter>)> {
    let mut b = Builder::trusting();
    let inputs = splice::inputs(&mut b, forward, Some)?;
    let share =
        (recipe.workers > 1).then(|| Share::new(&mut b, forward, &inputs, recipe)).transpose()?;
    let Spliced { mut outputs, states, mut updates } =
        splice::program(&mut b, forward, &inputs, &Replacements::default())?;
    let counter = states[0];
    let (weights, statistics) = states[1..].split_at(names.len());
    let mut next_statistics = updates.split_off(1 + names.len());
    if let Some(share) = share {
        for mean in outputs.iter_mut().chain(&mut next_statistics) {
            *mean = share.weigh(&mut b, *mean)?;
        }
    }

    b.set_origin(Origin::new("update", COUNTER));
    let update = Update::new(&mut b, recipe.optimiser, counter)?;
    let options = autodiff::Options { recompute: recipe.recompute };
    refuse_obstacles(b.graph(), outputs[0], weights, names)?;
    let gradients = autodiff::backward(&mut b, outputs[0], weights, &options)?;

    let mut trained = Vec::new();
    let mut parameters = Vec::new();
    for ((&name, &state), gradient) in names.iter().zip(weights).zip(gradients) {
        if !matches!(gradient, Gradient::Zero) {
            let table = tables.iter().find(|table| table.name == name);
            let ty = table.map_or_else(|| b.ty(state).clone(), |table| table.initial.ty());
            let is_table = matches!(gradient, Gradient::Rows { .. });
            let is_lazy = is_table && recipe.updates_rows();
            let has_ages = is_table && recipe.may_update_rows();
            let is_sharded = table.is_some();
            parameters.push(Parameter { name: name.into(), ty, is_lazy, is_sharded, has_ages });
            trained.push(Trained { name, state, gradient, is_sharded, is_lazy, has_ages });
        }
    }
    if trained.is_empty() {
        return Err(refusal("there is nothing to train: the loss has a gradient for no parameter"));
    }
    if share.is_some() {
        let means = outputs.iter_mut().chain(&mut next_statistics).collect();
        combine(&mut b, &mut trained, means, recipe)?;
        statistics.iter().zip(next_statistics).try_for_each(|(&it, next)| b.update(it, next))?;
        // The gradients of the last layers set off first, and so are the first to come back.
        trained.reverse();
    }
    update.apply(&mut b, &trained)?;

    b.set_origin(Origin::new("update", COUNTER));
    let next = b.add_scalar(counter, 1)?;
    b.update(counter, next)?;
    forward.outputs().iter().zip(outputs).try_for_each(|(name, it)| b.output(name, it))?;
    share.map_or(Ok(()), |share| b.output(TERMS, share.total))?;
    Ok((b.finish(), parameters))
}

/// Replaces this worker's parts of the gradients, and of some `means`, by the whole batch's.
fn combine<'a>(
    b: &mut Builder,
    trained: &'a mut [Trained],
    mut means: Vec<&'a mut Value>,
    recipe: &Recipe,
) -> Result<()> {
    for Trained { name, state, gradient, .. } in trained.iter_mut().filter(|it| !it.is_sharded) {
        b.set_origin(Origin::new("gradient", *name));
        *gradient = match *gradient {
            Gradient::Rows { indices, rows } if !recipe.optimiser.dense => {
                let [indices, rows] = share_rows(b, [indices, rows], recipe.workers)?;
                Gradient::Rows { indices, rows }
            }
            gradient => Gradient::Dense(gradient.dense(b, *state)?),
        };
        if let Gradient::Dense(part) = gradient {
            means.push(part);
        }
    }
    add_up(b, means, recipe.bucket_bytes)
}

/// A weight that matters to the loss must not stay untrained in silence.
fn refuse_obstacles(graph: &Graph, loss: Value, states: &[Value], names: &[&str]) -> Result<()> {
    let found = names.iter().zip(autodiff::obstacles(graph, loss, states));
    let mut blocked = found.filter_map(|(name, node)| Some((name, node?)));
    let Some((name, node)) = blocked.next() else { return Ok(()) };
    let likewise = likewise(&Vec::from_iter(blocked.map(|(&name, _)| name)));
    let message =
        format!("the node has no gradient, so {name:?} cannot train: freeze it{likewise}");
    Err(refusal(message).at(&node.origin))
}
