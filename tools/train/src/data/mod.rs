//! Examples, and the batches that they are cut into.

pub(crate) mod examples;
mod shuffle;

use std::ops::Range;
use std::sync::Mutex;

use pdc_driver::tensors::Named;
use pdc_driver::{Error, ErrorKind, Result};
use pdc_files::safetensors::Entry;
use pdc_format::random_key;
use pdc_ir::Tensor;

use crate::digest::Digest;
use examples::Examples;
use shuffle::Shuffle;

/// Where batches come from. A batch has a tensor for each input of the step, with one example at
/// each index of its first axis or, if it is ragged, in each of its outermost sequences.
///
/// [`Dataset`] gives batches of arrays. So does any function from the number of an epoch to an
/// iterator of `Result<Named>`. To resume a run exactly, an epoch must always give the same batches.
pub trait Batches: Sync {
    /// The batches of an epoch, counted from 0, without the first `skipped`. The trainer calls
    /// this, and advances the iterator, on a thread of its own.
    fn epoch(&self, epoch: u64, skipped: u64) -> Box<dyn Iterator<Item = Result<Named>> + '_>;

    /// The parts of those batches that are for worker `rank` of so many `workers`. By default, each
    /// worker makes every whole batch, and cuts its own part out.
    fn shares(
        &self,
        epoch: u64,
        skipped: u64,
        (rank, workers): (usize, usize),
    ) -> Box<dyn Iterator<Item = Result<Share>> + '_> {
        Box::new(self.epoch(epoch, skipped).map(move |batch| {
            let batch = Examples::new(batch?)?;
            match workers {
                1 => Ok(Share::new(batch.arrays, batch.count, batch.count)),
                _ => Share::of(0..batch.count, (rank, workers), |own| batch.select(own)),
            }
        }))
    }

    /// How many batches an epoch has, if that is known.
    fn per_epoch(&self) -> Option<u64> {
        None
    }

    /// What decides the batches, as names and values. A run does not resume if one has changed.
    fn fingerprint(&self) -> Vec<(String, String)> {
        Vec::new()
    }
}

/// One worker's part of a batch.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Share {
    /// Its examples or, if it has none, any one of the batch, which then counts for nothing.
    pub arrays: Named,
    /// How many examples it has.
    pub examples: usize,
    /// How many the whole batch has.
    pub whole: usize,
}

impl Share {
    /// So many `examples` of the `whole` batch's, which `arrays` hold.
    pub fn new(arrays: Named, examples: usize, whole: usize) -> Share {
        Share { arrays, examples, whole }
    }

    /// Divides the positions of a `batch` into runs whose lengths differ by at most 1.
    fn of(
        batch: Range<usize>,
        (rank, workers): (usize, usize),
        select: impl FnOnce(Range<usize>) -> Result<Named>,
    ) -> Result<Share> {
        let bound = |rank: usize| batch.start + (batch.len() * rank).div_ceil(workers);
        let own = bound(rank)..bound(rank + 1);
        let taken = if own.is_empty() { batch.start..batch.start + 1 } else { own.clone() };
        Ok(Share::new(select(taken)?, own.len(), batch.len()))
    }
}

impl<F, I> Batches for F
where
    F: Fn(u64) -> I + Sync,
    I: IntoIterator<Item = Result<Named>>,
{
    fn epoch(&self, epoch: u64, skipped: u64) -> Box<dyn Iterator<Item = Result<Named>> + '_> {
        let numbered = (0..).zip(boxed(self, epoch));
        let wanted = numbered.filter(move |(at, batch)| *at >= skipped || batch.is_err());
        Box::new(wanted.map(|(_, batch)| batch))
    }
}

/// A function's iterator as an associated type. That is known to live as long as the function, so
/// it may borrow.
trait Epochs {
    type Iter: Iterator<Item = Result<Named>>;

    fn start(&self, epoch: u64) -> Self::Iter;
}

impl<F: Fn(u64) -> I, I: IntoIterator<Item = Result<Named>>> Epochs for F {
    type Iter = I::IntoIter;

    fn start(&self, epoch: u64) -> I::IntoIter {
        self(epoch).into_iter()
    }
}

fn boxed(epochs: &impl Epochs, epoch: u64) -> Box<dyn Iterator<Item = Result<Named>> + '_> {
    Box::new(epochs.start(epoch))
}

/// One epoch from an iterator that cannot start again, such as a stream.
pub fn single_pass(batches: impl IntoIterator<Item = Result<Named>> + Send) -> impl Batches {
    let unread = Mutex::new(Some(batches));
    move |_| unread.lock().expect("taking cannot panic").take().into_iter().flatten()
}

/// Named arrays of one length, in batches. The last batch of an epoch has what is left.
///
/// Only a batch is ever copied, so [mapped](pdc_driver::tensors::map_array) arrays may exceed memory.
#[derive(Clone, Debug)]
pub struct Dataset {
    examples: Examples,
    batch_size: usize,
    seed: Option<u64>,
}

impl Dataset {
    /// Takes arrays with one example at each index of the first axis, and keeps their order. A ragged
    /// `x` comes with its offsets `x.lod0`, `x.lod1` and so on, and its examples are its outermost
    /// sequences.
    pub fn new<N: Into<String>>(
        arrays: impl IntoIterator<Item = (N, Tensor)>,
        batch_size: usize,
    ) -> Result<Dataset> {
        if batch_size == 0 {
            return Err(Error::new(ErrorKind::Usage, "a batch needs at least one example"));
        }
        let arrays: Named = arrays.into_iter().map(|(name, it)| (name.into(), it)).collect();
        Ok(Dataset { examples: Examples::new(arrays)?, batch_size, seed: None })
    }

    /// Gives each epoch an order of its own, which follows from `seed`.
    #[must_use]
    pub fn shuffled(self, seed: u64) -> Dataset {
        Dataset { seed: Some(seed), ..self }
    }

    /// How many examples there are.
    pub fn examples(&self) -> usize {
        self.examples.count
    }

    /// The arrays, whole.
    pub fn arrays(&self) -> &[(String, Tensor)] {
        &self.examples.arrays
    }
}

impl Batches for Dataset {
    fn epoch(&self, epoch: u64, skipped: u64) -> Box<dyn Iterator<Item = Result<Named>> + '_> {
        Box::new(self.shares(epoch, skipped, (0, 1)).map(|share| Ok(share?.arrays)))
    }

    fn shares(
        &self,
        epoch: u64,
        skipped: u64,
        worker: (usize, usize),
    ) -> Box<dyn Iterator<Item = Result<Share>> + '_> {
        let count = self.examples();
        let order = self.seed.map(|seed| Shuffle::new(count, random_key(seed, epoch) as u64));
        let starts = (0..count).step_by(self.batch_size).skip(skipped as usize);
        Box::new(starts.map(move |start| {
            let example = |position| order.as_ref().map_or(position, |order| order.get(position));
            let batch = start..count.min(start.saturating_add(self.batch_size));
            Share::of(batch, worker, |own| self.examples.select(own.map(example)))
        }))
    }

    fn per_epoch(&self) -> Option<u64> {
        Some(self.examples().div_ceil(self.batch_size) as u64)
    }

    fn fingerprint(&self) -> Vec<(String, String)> {
        let contents = Digest::default().tensors(self.arrays().iter().map(Entry::of)).finish();
        let order =
            self.seed.map_or("unshuffled".into(), |seed| format!("shuffled by seed {seed}"));
        vec![
            ("data".into(), format!("{} examples with checksum {contents}", self.examples())),
            ("batch size".into(), self.batch_size.to_string()),
            ("order".into(), order),
        ]
    }
}
