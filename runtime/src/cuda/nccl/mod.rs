//! Exchanges between GPUs, by NCCL on a stream of their own, so that kernels go on meanwhile.

mod channel;
mod gate;
mod library;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread;

use channel::Channel;
pub(super) use gate::Quiet;
use gate::{Launching, lock};
use pdc_format::DType;

use super::context::{Allocation, Context};
use crate::Error;
use crate::device::{Address, Device, Link};
use crate::workers::{Communicator, Exchange};

/// NCCL waits for ever for a worker that does not come. The communicator knows when to give up.
fn call_the_roll(peers: &dyn Communicator) -> Result<(), Error> {
    peers.exchange(&Exchange::AllReduce(DType::I32), &0_i32.to_ne_bytes()).map(drop)
}

/// Memory that NCCL works in while the plan reuses its own.
struct Staging {
    allocation: Allocation,
    bytes: usize,
}

enum Unfinished {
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
    unfinished: HashMap<u64, Unfinished>,
    spare: Vec<Staging>,
}

impl Nccl {
    pub fn new(context: &Arc<Context>, peers: &Arc<dyn Communicator>) -> Result<Nccl, Error> {
        Ok(Nccl {
            context: context.clone(),
            channel: Arc::new(Mutex::new(Channel::open(context, &**peers)?)),
            peers: peers.clone(),
            tickets: 0,
            unfinished: HashMap::new(),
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
            self.unfinished.insert(self.tickets, Unfinished::OnHost(ticket));
            return Ok(self.tickets);
        }
        let buffers = [self.staging(bytes)?, self.staging(exchange.result_bytes(bytes))?];
        let places = buffers.each_ref().map(|staging| staging.allocation.start());
        self.unfinished.insert(self.tickets, Unfinished::OnGpu(buffers));
        // SAFETY: the caller vouches for the range, and the staging has the room.
        unsafe { device.copy(from, places[0], bytes) }?;
        // This also ends any copy out of the staging that an earlier exchange left to the device.
        device.wait()?;
        call_the_roll(&*self.peers)?;
        // From the roll to the launch nothing may wait for quiet: the others may have launched.
        let _launching = Launching::on(&self.channel);
        // SAFETY: both have the room, and are freed only once all collectives have ended.
        unsafe { lock(&self.channel).launch(exchange, places, bytes) }?;
        Ok(self.tickets)
    }

    unsafe fn finish(
        &mut self,
        device: &mut dyn Device,
        ticket: u64,
        to: Address,
        bytes: usize,
    ) -> Result<(), Error> {
        if let Some(Unfinished::OnGpu(_)) = self.unfinished.get(&ticket) {
            self.wait()?;
        }
        match self.unfinished.remove(&ticket).expect("the machine finishes each exchange once") {
            Unfinished::OnGpu(buffers) => {
                let result = buffers[1].allocation.start();
                self.spare.extend(buffers);
                // SAFETY: the caller vouches for the range, and each run ends with a wait.
                unsafe { device.copy(result, to, bytes) }
            }
            Unfinished::OnHost(ticket) => {
                let mut link = crate::machine::HostLink(self.peers.clone());
                // SAFETY: passed on from the caller. Delivery only uploads, which any device can.
                unsafe { link.finish(device, ticket, to, bytes) }
            }
        }
    }
}
