//! Batches that are read and converted on a second thread, while the first computes.

use std::sync::mpsc;
use std::thread;

use pdc_driver::tensors::{self, Named};
use pdc_driver::{Error, ErrorKind, Result};
use pdc_runtime::{Tensor, TensorInfo, TensorView};

use crate::{Batches, Loss, Share, Step, Worker};

/// How many finished batches may wait.
const AHEAD: usize = 2;

/// A batch in the form that a compiled program takes.
pub(super) struct Feed {
    tensors: Vec<(String, Tensor)>,
    /// How many examples all workers have together.
    pub examples: usize,
    /// How many of those are this worker's.
    own: usize,
}

impl Feed {
    pub fn new(share: Share, rank: usize, inputs: &[TensorInfo]) -> Result<Feed> {
        let mut feed = Feed { tensors: Vec::new(), examples: share.whole, own: share.examples };
        for (name, number) in [(Step::RANK, rank), (Step::EXAMPLES, share.examples)] {
            if inputs.iter().any(|input| input.name == name) {
                feed.tensors.push((name.into(), Tensor::new([], [number as i64])?));
            }
        }
        for (name, mut tensor) in share.arrays {
            // It is the run that refuses an unknown name.
            if let Some(input) = inputs.iter().find(|input| input.name == name) {
                tensor = tensors::convert(&name, &tensor, input.dtype)?.tensor;
            }
            feed.tensors.push((name, tensors::to_runtime(&tensor)?));
        }
        Ok(feed)
    }

    pub fn views(&self) -> impl Iterator<Item = (&str, TensorView<'_>)> {
        self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor.view()))
    }

    /// A copy of the worker's examples.
    pub fn arrays(&self) -> Result<Named> {
        let is_data = |name: &str| ![Step::RANK, Step::EXAMPLES].contains(&name);
        let arrays = self.tensors.iter().filter(|(name, _)| is_data(name));
        arrays.map(|(name, tensor)| Ok((name.clone(), tensors::from_runtime(tensor)?))).collect()
    }

    /// How many terms of the batch's mean loss are this worker's. `labels` names the label and its
    /// offsets.
    pub fn terms(&self, loss: Loss, labels: &[String]) -> usize {
        let size = |name: &str| {
            let found = self.views().find(|it| it.0 == name);
            found.map_or(0, |(_, view)| view.shape().iter().product::<usize>())
        };
        match (loss, labels) {
            _ if self.own == 0 => 0,
            (_, []) => self.own,
            (Loss::Ctc { .. }, [.., offsets]) => size(offsets.as_str()).saturating_sub(1),
            (_, [label, ..]) => size(label.as_str()),
        }
    }
}

/// Lets `consume` have a worker's share of each batch of an epoch but the first `skipped`, until
/// either side fails.
pub(super) fn for_each_batch(
    data: &dyn Batches,
    (epoch, skipped): (u64, u64),
    worker: &Worker,
    inputs: &[TensorInfo],
    mut consume: impl FnMut(Feed) -> Result<()>,
) -> Result<()> {
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(AHEAD);
        let produce = move || {
            for share in data.shares(epoch, skipped, (worker.rank(), worker.workers())) {
                let feed = share.and_then(|share| Feed::new(share, worker.rank(), inputs));
                let has_failed = feed.is_err();
                if sender.send(feed).is_err() || has_failed {
                    break;
                }
            }
        };
        thread::Builder::new().name("pdc-prefetch".into()).spawn_scoped(scope, produce).map_err(
            |cause| Error::new(ErrorKind::Data, format!("cannot start to read batches: {cause}")),
        )?;
        // To drop the receiver is to stop the producer.
        receiver.into_iter().try_for_each(|feed| consume(feed?))
    })
}
