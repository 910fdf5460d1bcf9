//! Trying whether a model keeps its examples apart, where the analysis of its graph cannot prove it.
//!
//! A *trial* runs the model's [`Probe`] on a few examples, apart and then together, and refuses the
//! model if the losses differ. Each worker holds its own trials, on the examples that it is about to
//! use: its first ones, and then any with a length of a new kind. So their number is bounded.

mod division;
mod novelty;

use pdc_driver::tensors::Named;
use pdc_driver::{Error, ErrorKind, Options, Result};
use pdc_ir::{Program, Tensor};
use pdc_runtime::Model;

use super::prefetch::Feed;
use super::{compile, scalar};
use crate::data::examples::{Examples, can_join};
use crate::step::{Form, Probe};
use crate::{Step, Worker};
use division::{Division, is_near};
use novelty::Novelty;

/// A trial repeats short examples, to reach the size of a batch or about so many rows.
const ROWS: usize = 512;

/// So many bytes of an example count as a row.
const ROW_BYTES: usize = 1024;

/// A loss that is not finite shows nothing. So many in a row are no accident of the examples.
const MAX_BLIND: usize = 3;

pub(super) struct Trials {
    probe: Probe,
    model: Model,
    novelty: Novelty,
    /// The example that the next ones are tried with: the last one tried, or another worker's.
    companion: Option<Named>,
    /// How many of the latest trials have shown nothing.
    blind: usize,
}

/// Calls `run` on a batch, unless a trial of its examples refuses the model.
pub(super) fn guarded<T>(
    trials: Option<&mut Trials>,
    feed: &Feed,
    worker: &Worker,
    run: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let Some(trials) = trials else { return run() };
    let share = Examples::new(feed.arrays()?)?;
    let Err(error) = trials.try_new(&share, feed.examples, worker) else { return run() };
    trials.novelty = Novelty::default();
    if error.kind() != ErrorKind::Data {
        return Err(error);
    }
    // If an example is at fault, the run says so, with its true position.
    run()?;
    let cause = format!(
        "workers cannot share a model that fails on some of a batch's examples without the others, \
         so train on one: {error}"
    );
    Err(Error::new(ErrorKind::Model, cause))
}

impl Trials {
    /// The trials of one form of a step's model, if it needs any.
    pub fn new(step: &Step, form: Form, threads: usize) -> Result<Option<Trials>> {
        let Some(probe) = step.probe(form)? else { return Ok(None) };
        let model = for_cpu(probe.for_loss()?, threads)?;
        Ok(Some(Trials { probe, model, novelty: Novelty::default(), companion: None, blind: 0 }))
    }

    /// Tries the new examples in a worker's `share` of so large a `batch`.
    fn try_new(&mut self, share: &Examples, batch: usize, worker: &Worker) -> Result<()> {
        let example = |at: usize| share.select([at % share.count].into_iter());
        let companion = match &mut self.companion {
            Some(companion) => companion,
            // A worker's own examples may be all alike, or just one.
            none => none.insert(neighbours_example(worker, &example(0)?)?),
        };
        let lengths = |at: usize| [share.lengths(at), share.implied_lengths(at)].concat();
        let new = (0..share.count).filter(|&at| self.novelty.admits(&lengths(at)));
        for pair in Vec::from_iter(new).chunks(2) {
            let first = example(pair[0])?;
            let second = example(pair[pair.len() - 1])?;
            // A dense input may be padded to another size in each batch.
            if !can_join(companion, &first) {
                *companion = example(pair[0] + 2)?;
            }
            let examples = Examples::join(&[companion, &first, &second])?;
            let loss = hold(&self.probe, &self.model, &examples, batch)?;
            self.blind = if loss.is_finite() { 0 } else { self.blind + 1 };
            if self.blind >= MAX_BLIND {
                return Err(Error::new(ErrorKind::Data, format_args!("their loss is {loss}")));
            }
            *companion = second;
        }
        Ok(())
    }
}

/// Holds one trial, of an example for each of the probe's workers, in a run with `batch` examples.
/// Gives their loss.
fn hold(probe: &Probe, model: &Model, examples: &Examples, batch: usize) -> Result<f64> {
    let rows: usize = (0..examples.count).flat_map(|at| examples.lengths(at)).sum();
    let bytes: usize = examples.arrays.iter().map(|(_, array)| array.bytes().len()).sum();
    let affordable = ROWS / (examples.count + rows + bytes / ROW_BYTES);
    let copies = probe.fixed.unwrap_or(batch.div_ceil(examples.count).min(affordable).max(1));

    let loss = |division: &Division| scalar(&division.run(model, examples)?[0], Step::LOSS);
    let apart = Division::apart(copies);
    let expected = loss(&apart)?;
    let mixed = if probe.fixed.is_some() { apart.dealt() } else { apart.on_first_worker() };
    // One order could happen to be the one that a sort gives.
    for together in [mixed.reversed(), mixed] {
        if !is_near(loss(&together)?, expected) {
            let watching = for_cpu(probe.for_blame()?, model.threads())?;
            let alone = apart.run(&watching, examples)?;
            let found = together.run(&watching, examples)?;
            return Err(probe.blame(|name| !together.agrees(name, &found, &alone, copies)).into());
        }
    }
    Ok(expected)
}

fn for_cpu(program: Program, threads: usize) -> Result<Model> {
    Ok(compile(program, &Options::default(), &Worker::alone())?.with_threads(threads))
}

/// Each worker gives an example, and takes that of the next.
fn neighbours_example(worker: &Worker, own: &Named) -> Result<Named> {
    let parts =
        own.iter().map(|(name, it)| (name.clone(), it.shape().to_vec(), it.bytes().to_vec()));
    let mut all = worker.all_gather(&Vec::from_iter(parts))?;
    let parts = all.swap_remove((worker.rank() + 1) % worker.workers());
    let mut example = Named::new();
    for (name, shape, bytes) in parts {
        if let Some((_, like)) = own.iter().find(|it| it.0 == name) {
            example.push((name, Tensor::from_bytes(like.dtype(), &shape, bytes)?));
        }
    }
    Ok(example)
}
