//! Gathers concurrent requests into batches, behind a bounded queue.
//!
//! A batch is whatever arrived while the last one ran. So a lone request never waits for company,
//! and batches grow with the load.

use std::num::NonZero;
use std::sync::mpsc::{self, SyncSender, TrySendError};
use std::{iter, thread};

use tokio::sync::oneshot;

/// Why a request was not queued.
#[derive(Debug, PartialEq)]
pub enum Refusal {
    Full,
    /// The work panicked.
    Stopped,
}

pub struct Batcher<Request, Answer>(SyncSender<(Request, oneshot::Sender<Answer>)>);

impl<Request: Send + 'static, Answer: Send + 'static> Batcher<Request, Answer> {
    /// Starts a thread for `work`, which gives an answer to each request, in order.
    pub fn new(
        capacity: NonZero<usize>,
        max_batch: NonZero<usize>,
        mut work: impl FnMut(&[Request]) -> Vec<Answer> + Send + 'static,
    ) -> Self {
        let (sender, queue) = mpsc::sync_channel::<(_, oneshot::Sender<_>)>(capacity.get());
        thread::spawn(move || {
            while let Ok(first) = queue.recv() {
                let waiting = iter::once(first).chain(queue.try_iter());
                let wanted = waiting.filter(|(_, reply)| !reply.is_closed());
                let (requests, replies): (Vec<_>, Vec<_>) = wanted.take(max_batch.get()).unzip();
                if requests.is_empty() {
                    continue;
                }
                for (reply, answer) in replies.into_iter().zip(work(&requests)) {
                    // Its client may have left since.
                    let _ = reply.send(answer);
                }
            }
        });
        Batcher(sender)
    }

    /// Queues a request, without waiting for room. Dropping the receiver withdraws it.
    pub fn submit(&self, request: Request) -> Result<oneshot::Receiver<Answer>, Refusal> {
        let (reply, answer) = oneshot::channel();
        match self.0.try_send((request, reply)) {
            Ok(()) => Ok(answer),
            Err(TrySendError::Full(_)) => Err(Refusal::Full),
            Err(TrySendError::Disconnected(_)) => Err(Refusal::Stopped),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_that_wait_form_bounded_batches_and_a_full_queue_refuses() {
        let (started, batches) = mpsc::channel();
        let (release, gate) = mpsc::channel::<()>();
        let [capacity, max_batch] = [5, 3].map(|count| NonZero::new(count).unwrap());
        let batcher = Batcher::new(capacity, max_batch, move |numbers: &[i32]| {
            started.send(numbers.to_vec()).unwrap();
            let _ = gate.recv();
            numbers.iter().map(|number| number * 10).collect()
        });

        let mut answers = vec![batcher.submit(1).unwrap()];
        assert_eq!(batches.recv().unwrap(), [1]);
        answers.extend((2..=6).map(|number| batcher.submit(number).unwrap()));
        assert_eq!(batcher.submit(7).unwrap_err(), Refusal::Full);
        drop(answers.remove(2));
        drop(release);

        let answers = answers.into_iter().map(|answer| answer.blocking_recv().unwrap());
        assert_eq!(Vec::from_iter(answers), [10, 20, 40, 50, 60]);
        assert_eq!(Vec::from_iter(batches.try_iter()), [vec![2, 4, 5], vec![6]]);
    }
}
