//! The CPU as a device: it does each piece of work as it is given.

mod code;
mod launch;
mod link;

use std::ptr;
use std::sync::Arc;
use std::time::Instant;

pub(crate) use launch::Order;
pub(crate) use link::{Kernels, check, resolve_imports};

use crate::buffer::Buffer;
use crate::device::{Address, Device, KernelCall, Link, Timing, Work, pointer};
use crate::host_link::HostLink;
use crate::loaded::LoadedLevel;
use crate::pool::Pool;
use crate::workers::Communicator;
use crate::{Error, TaskProfile};

/// About how fast one thread copies what another has just written.
const COPIED_BYTES_PER_CYCLE: usize = 4;

/// Some bytes to copy.
pub(crate) struct Move {
    pub from: Address,
    pub to: Address,
    pub bytes: usize,
}

pub(crate) struct Host {
    loaded: Arc<LoadedLevel>,
    kernels: Arc<Kernels>,
    pool: Arc<Pool>,
}

impl Host {
    pub fn new(loaded: &Arc<LoadedLevel>, kernels: &Arc<Kernels>, pool: &Arc<Pool>) -> Host {
        Host { loaded: loaded.clone(), kernels: kernels.clone(), pool: pool.clone() }
    }

    /// Whether two sessions can share their launches.
    pub fn is_same(&self, other: &Host) -> bool {
        Arc::ptr_eq(&self.loaded, &other.loaded) && Arc::ptr_eq(&self.pool, &other.pool)
    }

    pub fn loaded(&self) -> &LoadedLevel {
        &self.loaded
    }

    /// Makes copies, on several threads if they are large.
    ///
    /// # Safety
    ///
    /// All the ranges must be allocated, and no other may overlap one that is written.
    pub unsafe fn copy_all(&self, moves: &[Move]) {
        let cycles = moves.iter().map(|it| it.bytes / COPIED_BYTES_PER_CYCLE).sum();
        let work = Work { tasks: moves.len(), cycles, scratch_bytes: 0 };
        let team = self.pool.team(launch::threads_worth_using(work));
        launch::share_out(team, moves.len(), cycles, |_, own| {
            for &Move { from, to, bytes } in &moves[own] {
                // SAFETY: passed on from the caller.
                unsafe { ptr::copy_nonoverlapping(pointer(from), pointer(to), bytes) };
            }
        });
    }

    /// Runs the calls of several sessions, which all have the same workers and scratch.
    ///
    /// # Safety
    ///
    /// Each must be what [`Device::launch`] takes.
    pub unsafe fn launch_together(
        &self,
        calls: &[KernelCall],
        order: Order,
    ) -> Vec<Result<(), Error>> {
        // SAFETY: passed on from the caller, and no two sessions share memory that they write.
        unsafe {
            launch::run_together(&self.kernels, calls, order, self.pool.team(calls[0].workers))
        }
    }
}

impl Device for Host {
    fn is_host(&self) -> bool {
        true
    }

    fn weights(&self) -> Address {
        self.loaded.weights().as_ptr().expose_provenance()
    }

    fn allocate(&mut self, bytes: usize) -> Result<Address, Error> {
        Buffer::new(bytes).map(Buffer::into_address)
    }

    unsafe fn free(&mut self, start: Address, bytes: usize) -> Result<(), Error> {
        // SAFETY: `allocate` made it, with this capacity.
        drop(unsafe { Buffer::from_address(start, 0, bytes) });
        Ok(())
    }

    unsafe fn upload(&mut self, from: &[u8], to: Address) -> Result<(), Error> {
        // SAFETY: the caller vouches for the ranges.
        unsafe { self.copy(from.as_ptr().expose_provenance(), to, from.len()) }
    }

    unsafe fn download(&mut self, from: Address, to: *mut u8, bytes: usize) -> Result<(), Error> {
        // SAFETY: the caller vouches for the ranges.
        unsafe { self.copy(from, to.expose_provenance(), bytes) }
    }

    unsafe fn copy(&mut self, from: Address, to: Address, bytes: usize) -> Result<(), Error> {
        // SAFETY: the caller vouches for the ranges, and a raw copy may move uninitialised bytes.
        unsafe { ptr::copy_nonoverlapping(pointer(from), pointer(to), bytes) };
        Ok(())
    }

    unsafe fn zero(&mut self, to: Address, bytes: usize) -> Result<(), Error> {
        // SAFETY: the caller vouches for the range.
        unsafe { pointer(to).write_bytes(0, bytes) };
        Ok(())
    }

    fn workers(&self, work: Work) -> Result<usize, Error> {
        Ok(launch::threads_worth_using(work).clamp(1, self.pool.usable()))
    }

    fn threads(&self) -> usize {
        self.pool.usable()
    }

    unsafe fn launch(&mut self, call: &KernelCall) -> Result<(), Error> {
        // SAFETY: the caller vouches for the call, and a team has no more threads than it asks for.
        unsafe { launch::run(&self.kernels, call, self.pool.team(call.workers), None) }
    }

    unsafe fn time(
        &mut self,
        call: &KernelCall,
        tasks: Option<&mut Vec<TaskProfile>>,
    ) -> Result<Timing, Error> {
        let start = Instant::now();
        let team = self.pool.team(call.workers);
        let threads = team.as_ref().map_or(1, |team| team.threads);
        // SAFETY: as in `launch`.
        unsafe { launch::run(&self.kernels, call, team, tasks) }?;
        Ok(Timing { time: start.elapsed(), threads })
    }

    fn link(&mut self, peers: &Arc<dyn Communicator>) -> Result<Box<dyn Link>, Error> {
        Ok(Box::new(HostLink(peers.clone())))
    }

    fn wait(&mut self) -> Result<(), Error> {
        Ok(())
    }
}
