//! What a plan needs of the hardware that it runs on.

use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use pdc_format::Launch;

use crate::workers::{Communicator, Exchange};
use crate::{Error, TaskProfile};

/// A place in a device's memory. It is valid on the host only if the device [`is_host`].
///
/// [`is_host`]: Device::is_host
pub(crate) type Address = usize;

/// An address in the host's memory, as a pointer.
pub(crate) fn pointer(address: Address) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address)
}

/// One launch of a plan, with its registers read and its buffers found.
pub(crate) struct KernelCall<'a> {
    pub launch: &'a Launch,
    /// Its position in the plan.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub step: usize,
    /// The addresses of its buffers, then the values of its dims.
    pub arguments: &'a [i64],
    pub work: Work,
    /// What [`Device::workers`] gave.
    pub workers: usize,
    /// The scratch of each worker in turn.
    pub scratch: Address,
}

/// How much a launch has to do.
#[derive(Clone, Copy)]
pub(crate) struct Work {
    /// At least one.
    pub tasks: usize,
    /// Roughly how long all the tasks would take on one CPU.
    pub cycles: usize,
    /// What each worker needs: whole cache lines.
    pub scratch_bytes: usize,
}

/// How a launch went.
pub(crate) struct Timing {
    pub time: Duration,
    /// The threads of a CPU that it was offered to, or the blocks of a GPU.
    pub threads: usize,
}

impl Work {
    /// That of several launches whose workers each use one scratch for all.
    pub fn of_all(works: &[Work]) -> Work {
        let none = Work { tasks: 0, cycles: 0, scratch_bytes: 0 };
        works.iter().fold(none, |all, work| Work {
            tasks: all.tasks.saturating_add(work.tasks),
            cycles: all.cycles.saturating_add(work.cycles),
            scratch_bytes: all.scratch_bytes.max(work.scratch_bytes),
        })
    }
}

/// One session's queue of work. Work takes effect in order, but perhaps not until a [`wait`].
///
/// # Safety
///
/// Each unsafe method needs the ranges that it is given to be allocated, and not to overlap.
///
/// [`wait`]: Device::wait
pub(crate) trait Device: Send {
    /// Whether its memory is the host's, so that tensors need no copying in or out.
    fn is_host(&self) -> bool;

    /// Where its copy of the model's weights starts.
    fn weights(&self) -> Address;

    /// Allocates at least one byte, starting on a cache line.
    fn allocate(&mut self, bytes: usize) -> Result<Address, Error>;

    /// Frees an allocation of this size, after the work that may use it.
    unsafe fn free(&mut self, start: Address, bytes: usize) -> Result<(), Error>;

    /// Copies from the host.
    unsafe fn upload(&mut self, from: &[u8], to: Address) -> Result<(), Error>;

    /// Copies to the host. Unless this fails, `to` must stay allocated until the next `wait` ends.
    unsafe fn download(&mut self, from: Address, to: *mut u8, bytes: usize) -> Result<(), Error>;

    /// Copies within the device.
    unsafe fn copy(&mut self, from: Address, to: Address, bytes: usize) -> Result<(), Error>;

    /// Fills with zeros.
    unsafe fn zero(&mut self, to: Address, bytes: usize) -> Result<(), Error>;

    /// The most threads of a CPU, or blocks of a GPU, that it will share this work between.
    fn workers(&self, work: Work) -> Result<usize, Error>;

    /// The threads of a CPU that launches are cut for.
    fn threads(&self) -> usize {
        1
    }

    /// Runs a kernel, whose arguments and scratch must be what the plan says.
    unsafe fn launch(&mut self, call: &KernelCall) -> Result<(), Error>;

    /// Runs a kernel to its end, and says how long it took. A CPU adds each of its `tasks` to a list.
    unsafe fn time(
        &mut self,
        call: &KernelCall,
        tasks: Option<&mut Vec<TaskProfile>>,
    ) -> Result<Timing, Error>;

    /// Waits for all the work. After a failure, later kernels may have gone on with garbage.
    fn wait(&mut self) -> Result<(), Error>;

    /// Marks the start of a run.
    fn start_run(&mut self) {}

    /// Connects it with the devices of the other workers, which all do the same at this point.
    fn link(&mut self, peers: &Arc<dyn Communicator>) -> Result<Box<dyn Link>, Error>;
}

/// How the memory of a [`Device`] reaches that of other workers. Ranges are as for the device.
pub(crate) trait Link: Send {
    /// Starts an exchange after the work so far, and returns its ticket. Later work may reuse `from`.
    unsafe fn start(
        &mut self,
        device: &mut dyn Device,
        exchange: &Exchange,
        from: Address,
        bytes: usize,
    ) -> Result<u64, Error>;

    /// Waits for an exchange, and puts its result where later work finds it.
    unsafe fn finish(
        &mut self,
        device: &mut dyn Device,
        ticket: u64,
        to: Address,
        bytes: usize,
    ) -> Result<(), Error>;
}
