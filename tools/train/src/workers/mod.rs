//! What the trainers of one job say to each other between steps.

#[cfg(feature = "mpi")]
pub(crate) mod mpi;
mod tables;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use pdc_driver::{Error, ErrorKind, Result};
use pdc_ir::DType;
use pdc_runtime::workers::{Communicator, Exchange, replicas};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// One of the workers that train a model together.
#[derive(Clone)]
pub struct Worker {
    pub(crate) communicator: Arc<dyn Communicator>,
    pub(crate) gpu: Option<usize>,
}

impl Worker {
    /// The worker at this end of a communicator.
    pub fn new(communicator: Arc<dyn Communicator>) -> Worker {
        Worker { communicator, gpu: None }
    }

    /// The only worker.
    pub fn alone() -> Worker {
        Worker::new(replicas(1, Duration::MAX).remove(0))
    }

    /// Runs a step that is compiled for CUDA on the GPU with this index, and not on the first.
    #[must_use]
    pub fn on_gpu(self, index: usize) -> Worker {
        Worker { gpu: Some(index), ..self }
    }

    /// Its number, from 0.
    pub fn rank(&self) -> usize {
        self.communicator.rank()
    }

    /// How many workers there are.
    pub fn workers(&self) -> usize {
        self.communicator.workers()
    }

    /// Whether it is worker 0, who writes what there is only one of.
    pub fn is_leader(&self) -> bool {
        self.rank() == 0
    }

    /// Gives every worker the value of each, in order of rank. It returns only once all have called it.
    pub(crate) fn all_gather<T: Serialize + DeserializeOwned>(&self, own: &T) -> Result<Vec<T>> {
        let garbled = |cause| {
            let cause = format!("the workers do not understand each other ({cause}): use one pdc");
            Error::new(ErrorKind::Data, cause)
        };
        let own = serde_json::to_vec(own).map_err(garbled)?;
        let workers = self.workers();
        let length = (own.len() as u64).to_le_bytes();
        let lengths = self.send_to_all(&length, vec![length.len(); workers])?;
        let lengths = lengths.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it) as usize);
        let all = self.send_to_all(&own, lengths.clone().collect())?;
        let mut rest = &all[..];
        let parts = lengths.map(|length| rest.split_off(..length).unwrap_or_default());
        parts.map(|part| serde_json::from_slice(part).map_err(garbled)).collect()
    }

    fn send_to_all(&self, own: &[u8], received: Vec<usize>) -> Result<Vec<u8>> {
        let exchange = Exchange::AllToAll { sent: vec![own.len(); self.workers()], received };
        Ok(self.communicator.exchange(&exchange, &own.repeat(self.workers()))?)
    }

    /// The sum of all workers' numbers.
    pub(crate) fn all_reduce(&self, own: f64) -> Result<f64> {
        let exchange = Exchange::AllReduce(DType::F64);
        let sum = self.communicator.exchange(&exchange, &own.to_ne_bytes())?;
        let garbled = |_| Error::new(ErrorKind::Data, "the workers' sum is not one number");
        <[u8; 8]>::try_from(sum).map(f64::from_ne_bytes).map_err(garbled)
    }

    /// Names the first setting in which a worker differs from worker 0.
    pub(crate) fn agree(&self, settings: Vec<(String, String)>) -> Result<()> {
        let all = self.all_gather(&settings)?;
        let value = |rank: usize, name: &str| {
            all[rank].iter().find(|it| it.0 == name).map_or("none", |(_, value)| value)
        };
        for (rank, theirs) in all.iter().enumerate().skip(1) {
            let mut names = all[0].iter().chain(theirs).map(|(name, _)| name);
            if let Some(name) = names.find(|name| value(0, name) != value(rank, name)) {
                let first = value(0, name);
                let other = value(rank, name);
                let cause = format!(
                    "the workers differ in their {name}: worker 0 has {first}, but worker {rank} \
                     has {other}"
                );
                return Err(Error::new(ErrorKind::Data, cause));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "worker {} of {}", self.rank(), self.workers())
    }
}
