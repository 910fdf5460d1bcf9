//! Walks the plans of several sessions in step, on a CPU.
//!
//! Each session goes on until it comes to a launch. Those that wait at the earliest step then do
//! that launch together, so sessions that branch apart meet again where the branches join.
//! `launch` has the two ways to share one.

mod launch;

use std::mem;

use pdc_format::Launch;

use super::transaction::Transaction;
use super::{Controls, Executor};
use crate::bind::InputTensor;
use crate::cpu::Host;
use crate::loaded::LoadedLevel;
use crate::spans::span;
use crate::{Error, Outputs};

/// One session's part in a batch.
pub(crate) struct Member<'a> {
    pub executor: &'a mut Executor,
    pub controls: &'a Controls,
    pub inputs: &'a [(&'a str, InputTensor<'a>)],
}

/// A run in progress.
struct Run<'a> {
    loaded: &'a LoadedLevel,
    executor: &'a mut Executor,
    controls: &'a Controls,
    transaction: Option<Transaction>,
    position: usize,
    /// The launch at `position`, unless the run has ended or failed.
    waits_at: Option<&'a Launch>,
    outcome: Result<(), Error>,
}

/// Does a run of each member, all of whose executors must have been made for `loaded`, on a CPU.
pub(crate) fn run_together<'a>(
    loaded: &'a LoadedLevel,
    host: &Host,
    members: Vec<Member<'a>>,
) -> Vec<Result<Outputs, Error>> {
    span!(DEBUG, "run");
    let mut runs = Vec::from_iter(members.into_iter().map(|member| Run::start(loaded, member)));
    let waiting = |run: &Run<'a>| Some((run.position, run.waits_at?));
    while let Some((step, launch)) = runs.iter().filter_map(waiting).min_by_key(|&(step, _)| step) {
        span!(TRACE, "kernel", step, nodes = ?launch.origins);
        let is_here = |run: &&mut Run| run.waits_at.is_some() && run.position == step;
        let mut here = Vec::from_iter(runs.iter_mut().filter(is_here));
        launch::together(host, launch, &mut here);
        for run in here {
            run.executor.exchanges.progress();
            run.position += 1;
            run.advance();
        }
    }
    runs.into_iter().map(Run::finish).collect()
}

impl<'a> Run<'a> {
    fn start(loaded: &'a LoadedLevel, member: Member<'a>) -> Run<'a> {
        let Member { executor, controls, inputs } = member;
        let mut run = Run {
            loaded,
            executor,
            controls,
            transaction: None,
            position: 0,
            waits_at: None,
            outcome: Ok(()),
        };
        run.outcome = run.executor.begin(loaded).and_then(|transaction| {
            run.transaction = Some(transaction);
            run.executor.start(loaded, controls, &mut inputs.iter().copied())
        });
        run.advance();
        run
    }

    /// Goes on to the next launch, unless the run has failed.
    fn advance(&mut self) {
        self.waits_at = None;
        if self.outcome.is_ok() {
            match self.executor.advance(self.loaded, self.controls, None, &mut self.position) {
                Ok(launch) => self.waits_at = launch,
                Err(error) => self.outcome = Err(error),
            }
        }
    }

    /// Notes how the launch went.
    fn launched(&mut self, outcome: Result<(), Error>) {
        self.outcome =
            outcome.map_err(|error| self.executor.blame(self.loaded, self.position, error));
    }

    fn finish(mut self) -> Result<Outputs, Error> {
        let mut tensors = Vec::new();
        let mut outcome = mem::replace(&mut self.outcome, Ok(())).and_then(|()| {
            self.executor.measure_states(self.loaded)?;
            // SAFETY: the tensors are neither read nor dropped before the transaction's wait.
            unsafe { self.executor.fetch_outputs(self.loaded, &mut tensors) }
        });
        if let Some(transaction) = self.transaction.take() {
            outcome = self.executor.end(self.loaded, transaction, outcome);
        }
        outcome.map(|()| Outputs { table: self.loaded.outputs.clone(), tensors })
    }
}

impl Drop for Run<'_> {
    /// The embedder's code may panic during any member's step.
    fn drop(&mut self) {
        if let Some(transaction) = self.transaction.take() {
            self.executor.abandon(self.loaded, transaction);
        }
    }
}
