//! What workers exchange, and the interface of the transport that carries it.

use std::time::Duration;

use pdc_format::DType;

use super::sum;
use crate::Error;

/// What the workers do together. Sizes are in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text names its fields")]
pub enum Exchange {
    /// Each gets the sum of all contributions, whose elements are `f32`, `f64`, `i32` or `i64`.
    /// Every worker must get the same bits.
    AllReduce(DType),
    /// Each gets the contribution of `root`. The others' only have its size.
    Broadcast { root: usize },
    /// Each worker `w` in turn gets the next `sent[w]` of the contribution. The result joins the
    /// `received[w]` that come from each.
    AllToAll { sent: Vec<usize>, received: Vec<usize> },
    /// The contribution goes `to` one worker, and the result is empty.
    Send { to: usize },
    /// The result is the next so many `bytes` that are sent `from` one worker.
    Receive { from: usize, bytes: usize },
}

impl Exchange {
    /// The size of the result, for a contribution of so many bytes.
    pub fn result_bytes(&self, given: usize) -> usize {
        match self {
            Exchange::AllReduce(_) | Exchange::Broadcast { .. } => given,
            Exchange::AllToAll { received, .. } => received.iter().sum(),
            Exchange::Send { .. } => 0,
            Exchange::Receive { bytes, .. } => *bytes,
        }
    }

    pub(crate) fn bytes_sent(&self, given: usize, peers: &dyn Communicator) -> usize {
        let for_others = given - given / peers.workers();
        match self {
            Exchange::AllReduce(_) => 2 * for_others,
            Exchange::Broadcast { .. } => for_others,
            Exchange::AllToAll { sent, .. } => given - sent[peers.rank()],
            Exchange::Send { .. } | Exchange::Receive { .. } => given,
        }
    }

    /// Refuses an exchange that makes no sense for a contribution of so many bytes, and `workers`.
    pub fn check(&self, given: usize, workers: usize) -> Result<(), Error> {
        let problem = match *self {
            Exchange::AllReduce(dtype) if !sum::adds(dtype) => format!("cannot add up {dtype}"),
            Exchange::AllReduce(dtype) if !given.is_multiple_of(dtype.size()) => {
                format!("{given} bytes are no elements of {dtype}")
            }
            Exchange::Broadcast { root: peer }
            | Exchange::Send { to: peer }
            | Exchange::Receive { from: peer, .. }
                if peer >= workers =>
            {
                format!("there is no worker {peer} among {workers}")
            }
            Exchange::AllToAll { ref sent, ref received }
                if (sent.len(), received.len()) != (workers, workers) =>
            {
                format!("an exchange is for {} workers, but there are {workers}", sent.len())
            }
            Exchange::AllToAll { ref sent, .. } if total(sent) != Some(given) => {
                format!("the parts to send, {sent:?}, do not make up {given} bytes")
            }
            Exchange::AllToAll { ref received, .. } if total(received).is_none() => {
                return Err(Error::size_overflow());
            }
            _ => return Ok(()),
        };
        Err(Error::Exchange(problem))
    }
}

fn total(sizes: &[usize]) -> Option<usize> {
    sizes.iter().try_fold(0_usize, |sum, &size| sum.checked_add(size))
}

/// One worker's link to the others.
///
/// All workers start the same exchanges in the same order, a send and its receive aside, and may
/// finish them in any. After an error they are out of step, and the job should end.
pub trait Communicator: Send + Sync {
    /// This worker's number, from 0.
    fn rank(&self) -> usize;

    /// How many workers there are.
    fn workers(&self) -> usize;

    /// How long to wait for another worker before taking it for lost.
    fn patience(&self) -> Duration;

    /// Starts an exchange without waiting for any other worker, and returns its ticket.
    fn start(&self, exchange: &Exchange, contribution: &[u8]) -> Result<u64, Error>;

    /// Waits for an exchange, and gives `deliver` its result in consecutive pieces. If a worker has
    /// gone, or patience runs out, the error is [`Error::WorkerLost`].
    fn finish(&self, ticket: u64, deliver: &mut dyn FnMut(&[u8])) -> Result<(), Error>;

    /// Moves exchanges along. A run calls this after each kernel while any is unfinished.
    fn progress(&self) {}

    /// Starts an exchange, and waits for its result.
    fn exchange(&self, exchange: &Exchange, contribution: &[u8]) -> Result<Vec<u8>, Error> {
        let mut result = Vec::new();
        self.finish(self.start(exchange, contribution)?, &mut |it| result.extend_from_slice(it))?;
        Ok(result)
    }
}
