//! Exchanges between GPUs, by NCCL on a stream of their own, so that kernels go on meanwhile.

mod channel;
mod library;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread;

use channel::{Channel, barrier};

use super::context::{Allocation, Context};
use super::gate::{Collectives, Launching};
use crate::Error;
use crate::device::{Address, Device, Link};
use crate::host_link::HostLink;
use crate::locks::lock;
use crate::workers::{Communicator, Exchange};

/// Memory that NCCL works in while the plan reuses its own.
struct Staging {
    allocation: Allocation,
    bytes: usize,
}

enum InFlight {
    /// The contribution and the result.
    OnGpu([Staging; 2]),
    /// A send of NCCL's holds up its stream until the receiver has got that far, which a ring of
    /// senders never does. So those go by the communicator, under this ticket.
    OnHost(u64),
}

pub(super) struct Nccl {
    context: Arc<Context>,
    channel: Arc<Mutex<Channel>>,
    peers: Arc<dyn Communicator>,
    tickets: u64,
    in_flight: HashMap<u64, InFlight>,
    spare: Vec<Staging>,
}

impl Nccl {
    pub fn new(context: &Arc<Context>, peers: &Arc<dyn Communicator>) -> Result<Nccl, Error> {
        Ok(Nccl {
            context: context.clone(),
            channel: Arc::new(Mutex::new(Channel::open(context, &**peers)?)),
            peers: peers.clone(),
            tickets: 0,
            in_flight: HashMap::new(),
            spare: Vec::new(),
        })
    }

    /// Sizes are rounded up to powers of two, so that those which vary soon stop allocating.
    fn staging(&mut self, bytes: usize) -> Result<Staging, Error> {
        let bytes = bytes.checked_next_power_of_two().ok_or_else(Error::size_overflow)?;
        match self.spare.iter().position(|spare| spare.bytes == bytes) {
            Some(position) => Ok(self.spare.swap_remove(position)),
            None => Ok(Staging { allocation: Allocation::allocate(&self.context, bytes)?, bytes }),
        }
    }

    fn wait(&self) -> Result<(), Error> {
        while !lock(&self.channel).has_ended() {
            thread::yield_now();
        }
        lock(&self.channel).comm().map(drop)
    }
}

impl Drop for Nccl {
    fn drop(&mut self) {
        // What a failed run has launched ends first, so that the other workers are not left in it.
        if let Ok(_entered) = self.context.enter_quietly() {
            lock(&self.channel).abort();
        }
    }
}

impl Link for Nccl {
    unsafe fn start(
        &mut self,
        device: &mut dyn Device,
        exchange: &Exchange,
        from: Address,
        bytes: usize,
    ) -> Result<u64, Error> {
        self.tickets += 1;
        if let Exchange::Send { .. } | Exchange::Receive { .. } = exchange {
            let mut given = vec![0; bytes];
            // SAFETY: the caller vouches for the range, and the vector outlives the wait.
            unsafe { device.download(from, given.as_mut_ptr(), bytes) }?;
            device.wait()?;
            let ticket = self.peers.start(exchange, &given)?;
            self.in_flight.insert(self.tickets, InFlight::OnHost(ticket));
            return Ok(self.tickets);
        }
        let buffers = [self.staging(bytes)?, self.staging(exchange.result_bytes(bytes))?];
        let [contribution, result] = buffers.each_ref().map(|staging| staging.allocation.start());
        self.in_flight.insert(self.tickets, InFlight::OnGpu(buffers));
        // SAFETY: the caller vouches for the range, and the staging has the room.
        unsafe { device.copy(from, contribution, bytes) }?;
        // This also ends any copy out of the staging that an earlier exchange left to the device.
        device.wait()?;
        barrier(&*self.peers)?;
        // From the barrier to the launch nothing may wait for quiet: the others may have launched.
        let _launching = Launching::on(self.channel.clone());
        // SAFETY: both have the room, and are freed only once all collectives have ended.
        unsafe { lock(&self.channel).launch(exchange, [contribution, result], bytes) }?;
        Ok(self.tickets)
    }

    unsafe fn finish(
        &mut self,
        device: &mut dyn Device,
        ticket: u64,
        to: Address,
        bytes: usize,
    ) -> Result<(), Error> {
        if let Some(InFlight::OnGpu(_)) = self.in_flight.get(&ticket) {
            self.wait()?;
        }
        match self.in_flight.remove(&ticket).expect("the executor finishes each exchange once") {
            InFlight::OnGpu(buffers) => {
                let [_, result] = buffers.each_ref().map(|staging| staging.allocation.start());
                self.spare.extend(buffers);
                // SAFETY: the caller vouches for the range, and each run ends with a wait.
                unsafe { device.copy(result, to, bytes) }
            }
            InFlight::OnHost(ticket) => {
                let mut link = HostLink(self.peers.clone());
                // SAFETY: passed on from the caller. Delivery only uploads, which any device can.
                unsafe { link.finish(device, ticket, to, bytes) }
            }
        }
    }
}
