//! Examples, and the batches that they are cut into.

use std::collections::HashSet;
use std::sync::Mutex;

use pdc_format::random_key;
use pdc_ir::Tensor;

use super::digest::Digest;
use super::shuffle::Shuffle;
use crate::tensors::Named;
use crate::tensors::safetensors::Entry;
use crate::{Error, ErrorKind, Result};

/// Where batches come from. A batch has a tensor for each input of the step, with one example at
/// each index of its first axis.
///
/// [`Dataset`] gives batches of arrays. So does any function from the number of an epoch to an
/// iterator of `Result<Named>`. To resume a run exactly, an epoch must always give the same batches.
pub trait Batches: Sync {
    /// The batches of an epoch, counted from 0, without the first `skipped`. The trainer calls
    /// this, and advances the iterator, on a thread of its own.
    fn epoch(&self, epoch: u64, skipped: u64) -> Box<dyn Iterator<Item = Result<Named>> + '_>;

    /// How many batches an epoch has, if that is known.
    fn per_epoch(&self) -> Option<u64> {
        None
    }

    /// What decides the batches, as names and values. A run does not resume if one has changed.
    fn fingerprint(&self) -> Vec<(String, String)> {
        Vec::new()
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
/// Only a batch is ever copied, so [mapped](crate::tensors::map_array) arrays may exceed memory.
#[derive(Clone, Debug)]
pub struct Dataset {
    arrays: Named,
    examples: usize,
    batch_size: usize,
    seed: Option<u64>,
}

impl Dataset {
    /// Takes arrays with one example at each index of the first axis, and keeps their order.
    pub fn new<N: Into<String>>(
        arrays: impl IntoIterator<Item = (N, Tensor)>,
        batch_size: usize,
    ) -> Result<Dataset> {
        if batch_size == 0 {
            return Err(Error::new(ErrorKind::Usage, "a batch needs at least one example"));
        }
        let arrays: Named = arrays.into_iter().map(|(name, it)| (name.into(), it)).collect();
        let examples = count_examples(&arrays)?;
        Ok(Dataset { arrays, examples, batch_size, seed: None })
    }

    /// Gives each epoch an order of its own, which follows from `seed`.
    #[must_use]
    pub fn shuffled(self, seed: u64) -> Dataset {
        Dataset { seed: Some(seed), ..self }
    }

    /// How many examples there are.
    pub fn examples(&self) -> usize {
        self.examples
    }

    /// The arrays, whole.
    pub fn arrays(&self) -> &[(String, Tensor)] {
        &self.arrays
    }

    fn batch(&self, rows: &[usize]) -> Result<Named> {
        let mut batch = Named::new();
        for (name, array) in &self.arrays {
            let row_size = array.bytes().len() / self.examples;
            let parts: Vec<_> =
                rows.iter().map(|row| &array.bytes()[row * row_size..][..row_size]).collect();
            let shape = [&[rows.len()], &array.shape()[1..]].concat();
            batch.push((name.clone(), Tensor::from_bytes(array.dtype(), &shape, parts.concat())?));
        }
        Ok(batch)
    }
}

impl Batches for Dataset {
    fn epoch(&self, epoch: u64, skipped: u64) -> Box<dyn Iterator<Item = Result<Named>> + '_> {
        let order = self.seed.map(|it| Shuffle::new(self.examples, random_key(it, epoch) as u64));
        let starts = (0..self.examples).step_by(self.batch_size).skip(skipped as usize);
        Box::new(starts.map(move |start| {
            let positions = (start..self.examples).take(self.batch_size);
            let row = |position| order.as_ref().map_or(position, |order| order.get(position));
            self.batch(&positions.map(row).collect::<Vec<_>>())
        }))
    }

    fn per_epoch(&self) -> Option<u64> {
        Some(self.examples.div_ceil(self.batch_size) as u64)
    }

    fn fingerprint(&self) -> Vec<(String, String)> {
        let contents = Digest::default().tensors(self.arrays.iter().map(Entry::of)).finish();
        let order =
            self.seed.map_or("unshuffled".into(), |seed| format!("shuffled by seed {seed}"));
        vec![
            ("data".into(), format!("{} examples with checksum {contents}", self.examples)),
            ("batch size".into(), self.batch_size.to_string()),
            ("order".into(), order),
        ]
    }
}

/// The length that the arrays share, which is at least 1.
pub(super) fn count_examples(arrays: &[(String, Tensor)]) -> Result<usize> {
    let refuse = |cause: String| Err(Error::new(ErrorKind::Data, cause));
    let mut names = HashSet::new();
    let mut first = None;
    for (name, array) in arrays {
        if !names.insert(name) {
            return refuse(format!("two arrays are named {name:?}"));
        }
        let Some(&length) = array.shape().first() else {
            return refuse(format!("array {name:?} is a scalar, and has no axis of examples"));
        };
        let (first_name, expected) = *first.get_or_insert((name, length));
        if length != expected {
            return refuse(format!(
                "the arrays are of unequal length: {first_name:?} has {expected} examples, \
                 but {name:?} has {length}"
            ));
        }
    }
    match first {
        None => refuse("the data has no arrays".into()),
        Some((name, 0)) => refuse(format!("array {name:?} has no examples")),
        Some((_, length)) => Ok(length),
    }
}
