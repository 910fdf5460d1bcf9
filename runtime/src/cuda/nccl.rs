//! Exchanges between GPUs, by NCCL on a stream of their own, so that kernels go on meanwhile.

use std::collections::HashMap;
use std::ffi::{CStr, c_void};
use std::sync::Arc;
use std::time::Instant;
use std::{ptr, thread};

use cudarc::driver::sys::CUresult;
use cudarc::nccl::sys::{self, ncclComm_t, ncclDataType_t, ncclRedOp_t, ncclResult_t};
use pdc_format::DType;

use super::context::{Allocation, Context};
use super::stream::Stream;
use super::{CudaError, driver};
use crate::Error;
use crate::device::{Address, Device, Link};
use crate::workers::{Communicator, Exchange};

/// cudarc panics if a function is missing, so all are looked up first.
const FUNCTIONS: &str = "ncclGetUniqueId ncclCommInitRank ncclCommAbort ncclGetErrorString \
                         ncclAllReduce ncclBroadcast ncclSend ncclRecv ncclGroupStart ncclGroupEnd";

const BYTES: ncclDataType_t = ncclDataType_t::ncclUint8;

macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        check(stringify!($name), sys::$name($($argument),*))
    };
}

fn check(function: &'static str, result: ncclResult_t) -> Result<(), CudaError> {
    if result == ncclResult_t::ncclSuccess {
        return Ok(());
    }
    // SAFETY: it gives a static string for any code.
    let description = unsafe { CStr::from_ptr(sys::ncclGetErrorString(result)) };
    Err(CudaError::Nccl { function, description: description.to_string_lossy().into() })
}

fn is_installed() -> bool {
    // SAFETY: the library is made to be opened at any time, and no function is called.
    let has = |name: &str| unsafe { sys::culib().get::<*const ()>(name.as_bytes()) }.is_ok();
    // SAFETY: as above.
    unsafe { sys::is_culib_present() && FUNCTIONS.split_whitespace().all(has) }
}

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

struct Handle(ncclComm_t);

// SAFETY: any one thread at a time may use a communicator.
unsafe impl Send for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: it is live. Unlike destroying it, this waits for no other worker.
        unsafe { sys::ncclCommAbort(self.0) };
    }
}

pub(super) struct Nccl {
    /// Dropped first, which ends the work that the stream then waits for.
    handle: Handle,
    stream: Stream,
    peers: Arc<dyn Communicator>,
    tickets: u64,
    unfinished: HashMap<u64, Unfinished>,
    spare: Vec<Staging>,
}

impl Nccl {
    pub fn new(context: &Arc<Context>, peers: &Arc<dyn Communicator>) -> Result<Nccl, Error> {
        if !is_installed() {
            return Err(CudaError::NoNccl.into());
        }
        let _current = context.enter()?;
        let mut id = sys::ncclUniqueId { internal: [0; _] };
        if peers.rank() == 0 {
            // SAFETY: it writes one id.
            unsafe { call!(ncclGetUniqueId(&mut id)) }?;
        }
        let shared =
            peers.exchange(&Exchange::Broadcast { root: 0 }, bytemuck::bytes_of(&id.internal))?;
        id.internal = bytemuck::try_pod_read_unaligned(&shared)
            .map_err(|_| Error::Exchange("NCCL's id came cut short".into()))?;
        call_the_roll(&**peers)?;

        let (mut handle, workers, rank) = (ptr::null_mut(), peers.workers(), peers.rank());
        // SAFETY: it writes one handle, for the GPU whose context is current.
        unsafe { call!(ncclCommInitRank(&mut handle, workers as i32, id, rank as i32)) }?;
        Ok(Nccl {
            handle: Handle(handle),
            stream: Stream::new(context)?,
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
            None => Ok(Staging {
                allocation: Allocation::allocate(&self.stream.context, bytes)?,
                bytes,
            }),
        }
    }

    /// # Safety
    ///
    /// `from` must hold so many `bytes`, and `to` have room for the result, until the stream is idle.
    unsafe fn enqueue(
        &mut self,
        exchange: &Exchange,
        [from, to]: [Address; 2],
        bytes: usize,
    ) -> Result<(), CudaError> {
        let (stream, _current) = self.stream.enter()?;
        let (nccl, stream) = (self.handle.0, stream.cast());
        let [mut from, mut to] = [from, to].map(ptr::without_provenance_mut::<c_void>);
        // SAFETY: the caller vouches for the ranges, and the parts of an all-to-all add up to them.
        unsafe {
            match exchange {
                &Exchange::AllReduce(dtype) => {
                    let (count, sum) = (bytes / dtype.size(), ncclRedOp_t::ncclSum);
                    call!(ncclAllReduce(from, to, count, element_type(dtype), sum, nccl, stream))
                }
                &Exchange::Broadcast { root } => {
                    call!(ncclBroadcast(from, to, bytes, BYTES, root as i32, nccl, stream))
                }
                Exchange::AllToAll { sent, received } => {
                    call!(ncclGroupStart())?;
                    let mut parts = (0..).zip(sent.iter().zip(received));
                    let posted = parts.try_for_each(|(peer, (&sent, &received))| {
                        call!(ncclSend(from, sent, BYTES, peer, nccl, stream))?;
                        call!(ncclRecv(to, received, BYTES, peer, nccl, stream))?;
                        (from, to) = (from.wrapping_byte_add(sent), to.wrapping_byte_add(received));
                        Ok(())
                    });
                    posted.and(call!(ncclGroupEnd()))
                }
                Exchange::Send { .. } | Exchange::Receive { .. } => {
                    unreachable!("those go by the host")
                }
            }
        }
    }

    fn wait(&mut self) -> Result<(), Error> {
        let (start, patience) = (Instant::now(), self.peers.patience());
        let (stream, _current) = self.stream.enter()?;
        loop {
            // SAFETY: the stream is live.
            match unsafe { driver::cuStreamQuery(stream) } {
                CUresult::CUDA_ERROR_NOT_READY if start.elapsed() < patience => thread::yield_now(),
                CUresult::CUDA_ERROR_NOT_READY => {
                    return Err(Error::WorkerLost { workers: Vec::new(), waited: Some(patience) });
                }
                result => return Ok(driver::check("cuStreamQuery", result)?),
            }
        }
    }
}

fn element_type(dtype: DType) -> ncclDataType_t {
    match dtype {
        DType::F32 => ncclDataType_t::ncclFloat32,
        DType::F64 => ncclDataType_t::ncclFloat64,
        DType::I32 => ncclDataType_t::ncclInt32,
        _ => ncclDataType_t::ncclInt64,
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
        // SAFETY: both have the room, and stay allocated until the stream has been waited for.
        unsafe { self.enqueue(exchange, places, bytes) }?;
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
