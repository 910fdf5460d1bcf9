//! Finding out who holds up an exchange: each worker that is waiting too says so when it is asked.
//!
//! The caller of each function holds the lock on MPI.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use mpi::ffi;
use mpi::point_to_point::Source;
use mpi::topology::{Communicator, SimpleCommunicator};

/// The tags of messages.
pub(super) const VALUES: c_int = 0;
const QUESTION: c_int = 1;
const ANSWER: c_int = 2;

const TIME_TO_ANSWER: Duration = Duration::from_secs(1);

/// The other workers that do not answer.
pub(super) fn absentees(rank: usize, workers: usize) -> Vec<usize> {
    let mut absent: BTreeSet<usize> = (0..workers).filter(|&other| other != rank).collect();
    absent.iter().for_each(|&other| signal(other, QUESTION));
    let start = Instant::now();
    while start.elapsed() < TIME_TO_ANSWER {
        answer();
        while let Some(present) = signaller(ANSWER) {
            absent.remove(&present);
        }
        thread::sleep(Duration::from_millis(1));
    }
    absent.into_iter().collect()
}

pub(super) fn answer() {
    while let Some(asker) = signaller(QUESTION) {
        signal(asker, ANSWER);
    }
}

/// Sends an empty message, and does not wait for a worker that may never take it.
fn signal(to: usize, tag: c_int) {
    // SAFETY: there is no buffer to keep, so the request may be freed while it is active.
    unsafe {
        let world = ffi::RSMPI_COMM_WORLD;
        let mut request = ffi::RSMPI_REQUEST_NULL;
        ffi::MPI_Isend(ptr::null(), 0, ffi::RSMPI_UINT8_T, to as c_int, tag, world, &mut request);
        ffi::MPI_Request_free(&mut request);
    }
}

/// Takes a message with this tag, if one has come, and says from whom.
fn signaller(tag: c_int) -> Option<usize> {
    let world = SimpleCommunicator::world();
    let (message, status) = world.any_process().immediate_matched_probe_with_tag(tag)?;
    message.matched_receive_into(&mut [0_u8; 0][..]);
    Some(status.source_rank() as usize)
}
