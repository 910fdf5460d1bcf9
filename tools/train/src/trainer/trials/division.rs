//! Ways to divide copies of a trial's examples between the probe's workers.

use std::time::Duration;
use std::{panic, thread};

use pdc_driver::{Error, ErrorKind, Result, tensors};
use pdc_runtime::workers::replicas;
use pdc_runtime::{Model, Outputs};

use crate::data::examples::Examples;
use crate::step::Probe;
use crate::trainer::prefetch::Feed;
use crate::trainer::session;
use crate::{Share, Worker};

/// Well above the rounding of long sums in `f64`, and below that of one `f32`.
const TOLERANCE: f64 = 1e-10;

pub(super) fn is_near(a: f64, b: f64) -> bool {
    // A sum that cancels keeps the rounding of its terms.
    let scale = a.abs().min(b.abs()).max(0.01);
    a == b || (a - b).abs() <= TOLERANCE * scale || (a.is_nan() && b.is_nan())
}

/// For each worker, the numbers of its examples in order.
pub(super) struct Division([Vec<usize>; Probe::WORKERS]);

impl Division {
    /// Each worker has so many `copies` of the example with its own number.
    pub fn apart(copies: usize) -> Division {
        Division(std::array::from_fn(|rank| vec![rank; copies]))
    }

    /// The same examples as one batch, with the other workers idle.
    pub fn on_first_worker(&self) -> Division {
        Division(std::array::from_fn(|rank| if rank == 0 { self.0.concat() } else { Vec::new() }))
    }

    /// The same examples, given to the workers in turn, so that each keeps its number of them.
    pub fn dealt(&self) -> Division {
        let hand = |rank| self.0.iter().flatten().skip(rank).step_by(Probe::WORKERS).copied();
        Division(std::array::from_fn(|rank| hand(rank).collect()))
    }

    pub fn reversed(&self) -> Division {
        Division(self.0.each_ref().map(|share| share.iter().rev().copied().collect()))
    }

    /// Each worker's outputs.
    pub fn run(&self, model: &Model, examples: &Examples) -> Result<Vec<Outputs>> {
        let whole = self.0.iter().map(Vec::len).sum();
        let work = |worker: Worker| -> Result<Outputs> {
            let own = &self.0[worker.rank()];
            let taken: &[usize] = if own.is_empty() { &[0] } else { own };
            let share = Share::new(examples.select(taken.iter().copied())?, own.len(), whole);
            let feed = Feed::new(share, worker.rank(), model.inputs())?;
            Ok(session(model, &worker).run(feed.views())?)
        };
        let outcomes: Vec<Result<Outputs>> = thread::scope(|scope| {
            let links = replicas(Probe::WORKERS, Duration::MAX).into_iter();
            let start =
                |link| thread::Builder::new().spawn_scoped(scope, || work(Worker::new(link)));
            let threads = Vec::from_iter(links.map(start));
            let outcomes = threads.into_iter().map(|thread| match thread {
                Ok(thread) => thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause)),
                Err(cause) => {
                    Err(Error::new(ErrorKind::Internal, format!("cannot start a trial: {cause}")))
                }
            });
            outcomes.collect()
        });
        // The cause is the error of a worker that did not merely miss another.
        let errors = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
        let cause = errors.min_by_key(|error| error.kind() == ErrorKind::Worker).cloned();
        cause.map_or_else(|| outcomes.into_iter().collect(), Err)
    }

    /// Whether an output that was `found` under this division is what the examples gave `alone`,
    /// each in so many `copies`. It must have theirs in order, or be one value that all share.
    pub fn agrees(&self, name: &str, found: &[Outputs], alone: &[Outputs], copies: usize) -> bool {
        let alone = Vec::from_iter(alone.iter().map(|outputs| elements(outputs, name)));
        let of_example = |&number: &usize| &alone[number][..alone[number].len() / copies];
        self.0.iter().zip(found).filter(|(own, _)| !own.is_empty()).all(|(own, outputs)| {
            let found = elements(outputs, name);
            let is_found = |expected: &Vec<f64>| {
                found.len() == expected.len()
                    && found.iter().zip(expected).all(|(&a, &b)| is_near(a, b))
            };
            is_found(&own.iter().flat_map(of_example).copied().collect())
                || alone.iter().all(is_found)
        })
    }
}

fn elements(outputs: &Outputs, name: &str) -> Vec<f64> {
    let output = outputs.tensor(name).expect("the probe asks about its own outputs");
    let output = tensors::from_runtime(output).expect("a tensor's bytes fit its shape");
    output.scalars().map(|element| element.to_f64()).collect()
}
