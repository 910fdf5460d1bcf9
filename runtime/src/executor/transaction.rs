//! How a run ends: with all of its effects on the session, or with as few as can be.

use std::panic::{self, AssertUnwindSafe};

use super::{Executor, Request};
use crate::Error;
use crate::spans::span;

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
        self.states.check(loaded, 0..loaded.initial_states.len())?;
        self.exchanges.start_run()?;
        self.states.start_run(loaded);
        let had_states = self.states.are_placed();

        let outcome = panic::catch_unwind(AssertUnwindSafe(|| work(self, request)));
        let waited = self.wait();
        self.memory.end_loans();
        if let (Ok(Ok(())), Ok(())) = (&outcome, &waited) {
            self.states.commit();
            return Ok(());
        }

        self.exchanges.abandon_run();
        if let Ok(Err(error)) = &outcome {
            self.states.note_failure(error);
        }
        if had_states {
            self.roll_back_states(loaded);
        } else {
            // Their initial values are still among the weights.
            self.states.reset();
        }
        // What the device has to report happened before whatever stopped the host.
        waited.and(outcome.unwrap_or_else(|payload| panic::resume_unwind(payload)))
    }
}
