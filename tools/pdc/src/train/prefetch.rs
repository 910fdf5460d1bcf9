//! Batches that are read and converted on a second thread, while the first computes.

use std::sync::mpsc;
use std::thread;

use pdc_runtime::{Tensor, TensorInfo, TensorView};

use super::data::{Batches, count_examples};
use crate::tensors::{self, Named};
use crate::{Error, ErrorKind, Result};

/// How many finished batches may wait.
const AHEAD: usize = 2;

/// A batch in the form that a compiled program takes.
pub(super) struct Feed {
    tensors: Vec<(String, Tensor)>,
    pub examples: usize,
}

impl Feed {
    fn new(batch: Named, inputs: &[TensorInfo]) -> Result<Feed> {
        let examples = count_examples(&batch)?;
        let mut feed = Feed { tensors: Vec::new(), examples };
        for (name, mut tensor) in batch {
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
}

/// Lets `consume` have each batch of an epoch but the first `skipped`, until either side fails.
pub(super) fn for_each_batch(
    data: &dyn Batches,
    (epoch, skipped): (u64, u64),
    inputs: &[TensorInfo],
    mut consume: impl FnMut(Feed) -> Result<()>,
) -> Result<()> {
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(AHEAD);
        let produce = move || {
            for batch in data.epoch(epoch, skipped) {
                let feed = batch.and_then(|batch| Feed::new(batch, inputs));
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
