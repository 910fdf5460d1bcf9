//! Exchanges with other workers through the memory of the host.

use std::sync::Arc;
use std::{ptr, slice};

use crate::Error;
use crate::device::{Address, Device, Link};
use crate::workers::{Communicator, Exchange};

/// The link of a device whose memory is the host's: the communicator itself.
pub(crate) struct HostLink(pub Arc<dyn Communicator>);

impl Link for HostLink {
    unsafe fn start(
        &mut self,
        _: &mut dyn Device,
        exchange: &Exchange,
        from: Address,
        bytes: usize,
    ) -> Result<u64, Error> {
        // SAFETY: the caller vouches for the range.
        let given = unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(from), bytes) };
        self.0.start(exchange, given)
    }

    unsafe fn finish(
        &mut self,
        device: &mut dyn Device,
        ticket: u64,
        to: Address,
        bytes: usize,
    ) -> Result<(), Error> {
        let mut delivered = 0_usize;
        let mut outcome = Ok(());
        self.0.finish(ticket, &mut |piece| {
            let offset = delivered;
            delivered = offset.saturating_add(piece.len());
            if outcome.is_ok() && delivered <= bytes {
                // SAFETY: the piece ends within the range that the caller vouches for.
                outcome = unsafe { device.upload(piece, to + offset) };
            }
        })?;
        if delivered != bytes {
            return Err(Error::Exchange(format!("{delivered} bytes came, and not {bytes}")));
        }
        outcome
    }
}
