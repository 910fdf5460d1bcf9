//! All that decides the course of a run, so that a checkpoint resumes only its own.

use std::collections::BTreeMap;

use pdc_driver::Result;
use pdc_files::safetensors::Entry;
use pdc_ir::{Graph, Op, Origin, Tensor, text};
use serde::{Deserialize, Serialize};

use super::refusal;
use crate::digest::Digest;
use crate::{Batches, Optimiser, Recipe, Step, Worker};

const LAZY: &str = "lazy updating";

/// Settings such as `batch size`, with their values in words.
type Settings = BTreeMap<String, String>;

/// What identifies a run. It leaves out the settings that change the result of no step:
/// epochs, validation, workers and recomputation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    /// A checksum of the untrained model's initializers.
    weights: String,
    /// A checksum of its graph, which another `release` may import or print differently.
    graph: String,
    release: String,
    /// The settings that must stay, since the saved states or the position in the data depend on them.
    fixed: Settings,
    /// What a user may change on the way, as after a run has diverged.
    adjustable: Settings,
}

impl Fingerprint {
    /// All workers must call this together, since they share the work of reading sharded tables.
    pub fn new(step: &Step, data: &dyn Batches, worker: &Worker) -> Result<Fingerprint> {
        let Recipe { loss, optimiser, output, label, train, freeze, seed, .. } = step.recipe();
        let Optimiser { rule, schedule, warm_up, weight_decay, decoupled, .. } = optimiser;
        let of_output = output.as_ref().map_or(String::new(), |name| format!(" of {name:?}"));
        let mut fixed = settings([
            ("choice of parameters", format!("{train:?} but not {freeze:?}")),
            ("loss", format!("{loss:?}{of_output} against {label:?}")),
            ("seed", seed.to_string()),
            ("optimiser", format!("{rule:?}")),
            (LAZY, optimiser.lazy.to_string()),
            ("averaging", optimiser.average.map_or("off".into(), |it| format!("{it:?}"))),
        ]);
        fixed.extend(data.fingerprint());
        let adjustable = settings([
            ("learning rate", optimiser.rate.to_string()),
            ("schedule", format!("{schedule:?} after {warm_up} steps of warm-up")),
            ("weight decay", format!("{weight_decay} (decoupled: {decoupled})")),
            ("clipping", optimiser.clip.map_or("off".into(), |it| format!("{it:?}"))),
        ]);
        let (weights, graph) = checksums(step, worker)?;
        let release = env!("CARGO_PKG_VERSION").into();
        Ok(Fingerprint { weights, graph, release, fixed, adjustable })
    }

    pub fn is_lazy(&self) -> bool {
        self.fixed.get(LAZY).is_some_and(|it| it == "true")
    }

    /// All of it as names and values, the chief ones first.
    pub fn settings(&self) -> Vec<(String, String)> {
        let Fingerprint { weights, graph, release, fixed, adjustable } = self.clone();
        let chief = [
            ("release of pdc".into(), release),
            ("model".into(), format!("operations with checksum {graph}")),
            ("first weights".into(), format!("checksum {weights}")),
        ];
        chief.into_iter().chain(fixed).chain(adjustable).collect()
    }

    /// Names the chief difference, if this run cannot go on from a checkpoint of the `saved` one.
    pub fn check(&self, saved: &Fingerprint) -> Result<()> {
        if saved.weights != self.weights {
            return Err(refusal("is of another model: that one began with other weights"));
        }
        if let Some([name, from, to]) = differences(&saved.fixed, &self.fixed).next() {
            return Err(refusal(format_args!("is of another run: its {name} is {from}, not {to}")));
        }
        if saved.release == self.release && saved.graph != self.graph {
            return Err(refusal("is of another model: that one has other operations or sizes"));
        }
        Ok(())
    }

    /// The name, the saved value and the present value of each adjustable setting that has changed.
    pub fn adjustments<'a>(&'a self, saved: &'a Self) -> impl Iterator<Item = [&'a str; 3]> {
        differences(&saved.adjustable, &self.adjustable)
    }
}

fn settings<const N: usize>(pairs: [(&str, String); N]) -> Settings {
    pairs.map(|(name, value)| (name.to_owned(), value)).into()
}

/// A setting that only the present run has is one that a later release added.
fn differences<'a>(saved: &'a Settings, now: &'a Settings) -> impl Iterator<Item = [&'a str; 3]> {
    saved.iter().filter_map(|(name, from)| {
        let to = now.get(name).map_or("none", String::as_str);
        (from != to).then_some([name.as_str(), from, to])
    })
}

/// The checksums of the weights and of the graph of the untrained model.
fn checksums(step: &Step, worker: &Worker) -> Result<(String, String)> {
    let model = step.untrained();
    let mut weights = BTreeMap::new();
    let mut graph = Digest::default().field(text::print(model));
    for input in model.inputs() {
        weights.extend(input.default.as_ref().map(|default| (input.name.as_str(), default)));
    }
    for (origin, tensor) in constants(model.graph()) {
        if origin.is_stored() && origin.kind() != Origin::STATISTIC && tensor.dtype().is_float() {
            weights.insert(origin.name(), tensor);
        } else {
            graph = graph.field(tensor);
        }
    }
    let mut digest = Digest::default();
    for (name, tensor) in weights {
        let entry = Entry::new(name, tensor);
        digest = if step.tables().iter().any(|table| table.name == name) {
            digest.tensor_in_parts(entry, worker.read_in_parts(name, tensor)?)
        } else {
            digest.tensors([entry])
        };
    }
    Ok((digest.finish(), graph.finish()))
}

fn constants(graph: &Graph) -> Vec<(&Origin, &Tensor)> {
    let of_each = graph.nodes().iter().flat_map(|node| match &node.op {
        Op::Constant(tensor) => vec![(&node.origin, tensor)],
        op => op.regions().into_iter().flat_map(|region| constants(region)).collect(),
    });
    of_each.collect()
}
