//! How a run ends: with all of its effects on the session, or with as few as can be.

use std::panic::{self, AssertUnwindSafe};

use super::{Executor, Request};
use crate::Error;
use crate::loaded::LoadedLevel;
use crate::spans::span;

/// A run that has begun, and must be ended.
#[must_use]
pub(super) struct Transaction {
    had_states: bool,
}

impl Executor {
    /// Calls `work`, which queues a whole run on the device, and waits for the device. The new
    /// states are committed if both succeed, and rolled back otherwise.
    ///
    /// The work calls the embedder's code, which may panic. Even then the device has finished, and
    /// the session has let go of the caller's memory, before this unwinds.
    pub(super) fn transact(
        &mut self,
        request: Request,
        work: impl FnOnce(&mut Executor, Request) -> Result<(), Error>,
    ) -> Result<(), Error> {
        span!(DEBUG, "run");
        let loaded = request.loaded;
        let transaction = self.begin(loaded)?;
        match panic::catch_unwind(AssertUnwindSafe(|| work(self, request))) {
            Ok(outcome) => self.end(loaded, transaction, outcome),
            Err(payload) => {
                self.abandon(loaded, transaction);
                panic::resume_unwind(payload)
            }
        }
    }

    pub(super) fn begin(&mut self, loaded: &LoadedLevel) -> Result<Transaction, Error> {
        self.states.check(loaded, 0..loaded.initial_states.len())?;
        self.exchanges.start_run()?;
        self.states.start_run(loaded);
        Ok(Transaction { had_states: self.states.are_placed() })
    }

    /// Ends a run that a panic has cut short.
    pub(super) fn abandon(&mut self, loaded: &LoadedLevel, transaction: Transaction) {
        let _ = self.end(loaded, transaction, Err(Error::Cancelled));
    }

    /// Waits for the device, and then commits the new states or rolls them back.
    pub(super) fn end(
        &mut self,
        loaded: &LoadedLevel,
        transaction: Transaction,
        outcome: Result<(), Error>,
    ) -> Result<(), Error> {
        let waited = self.wait();
        self.memory.end_loans();
        if outcome.is_ok() && waited.is_ok() {
            self.states.commit();
            return Ok(());
        }

        self.exchanges.abandon_run();
        if let Err(error) = &outcome {
            self.states.note_failure(error);
        }
        if transaction.had_states {
            self.roll_back_states(loaded);
        } else {
            // Their initial values are still among the weights.
            self.states.reset();
        }
        // What the device has to report happened before whatever stopped the host.
        waited.and(outcome)
    }
}
