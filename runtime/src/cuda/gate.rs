//! Keeps this process's collectives apart from the driver calls that could deadlock with them.
//!
//! A collective's kernel stays on its GPU until every worker has launched its own. A call that
//! allocates, frees or loads may wait for all kernels on its GPU and on that one's peers, while it
//! keeps other threads out of the driver. So it would wait for ever if one of those threads had yet
//! to launch, or if a worker had died. Such calls wait here instead, outside the driver and with a
//! limit, and no collective is launched during one.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;

use crate::locks::lock;

/// A stream that collectives are launched on.
pub(super) trait Collectives: Send {
    /// Whether its collectives have left the GPU. It aborts those that have failed or are overdue.
    fn has_ended(&mut self) -> bool;
}

struct Gate {
    /// How many threads are launching a collective, and how many hold a [`Quiet`]. One count is 0.
    launching: usize,
    quiet: usize,
    /// Those whose collectives may not have ended.
    busy: Vec<Arc<Mutex<dyn Collectives>>>,
}

static GATE: Mutex<Gate> = Mutex::new(Gate { launching: 0, quiet: 0, busy: Vec::new() });
static QUIET_HAS_ENDED: Condvar = Condvar::new();

/// While it lives, no collective of this process is on a GPU.
pub(super) struct Quiet(());

impl Quiet {
    /// A thread that waits here holds up no launch, since that may be the one that it waits for.
    pub fn wait() -> Quiet {
        loop {
            let mut gate = lock(&GATE);
            if gate.launching == 0 {
                gate.busy.retain(|channel| !lock(channel).has_ended());
                if gate.busy.is_empty() {
                    gate.quiet += 1;
                    return Quiet(());
                }
            }
            drop(gate);
            thread::yield_now();
        }
    }
}

impl Drop for Quiet {
    fn drop(&mut self) {
        lock(&GATE).quiet -= 1;
        QUIET_HAS_ENDED.notify_all();
    }
}

/// While it lives, a collective may be launched. Threads do that side by side, since NCCL's calls
/// may wait for each other.
pub(super) struct Launching(());

impl Launching {
    pub fn on(channel: Arc<Mutex<dyn Collectives>>) -> Launching {
        let gate = QUIET_HAS_ENDED.wait_while(lock(&GATE), |gate| gate.quiet > 0);
        let mut gate = gate.unwrap_or_else(PoisonError::into_inner);
        gate.launching += 1;
        if !gate.busy.iter().any(|other| Arc::ptr_eq(other, &channel)) {
            gate.busy.push(channel);
        }
        Launching(())
    }
}

impl Drop for Launching {
    fn drop(&mut self) {
        lock(&GATE).launching -= 1;
    }
}
