//! An NCCL communicator, with the stream that its collectives run on.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::sys::CUresult;
use pdc_format::DType;

use super::library::{BYTES, Comm, Library, SUM, UniqueId, call, element_type};
use crate::Error;
use crate::cuda::context::Context;
use crate::cuda::driver;
use crate::cuda::gate::Collectives;
use crate::cuda::stream::Stream;
use crate::device::Address;
use crate::workers::{Communicator, Exchange};

/// Waits until every worker has got here. NCCL would wait for ever for one that has died, while the
/// communicator has a time limit.
pub(super) fn barrier(peers: &dyn Communicator) -> Result<(), Error> {
    peers.exchange(&Exchange::AllReduce(DType::I32), &0_i32.to_ne_bytes()).map(drop)
}

/// Its owner must [`abort`](Self::abort) it in the end.
pub(super) struct Channel {
    library: &'static Library,
    /// Absent once it has been aborted.
    comm: Option<Comm>,
    /// Why it was, until that has been reported.
    failure: Option<Error>,
    stream: Stream,
    last_launch: Instant,
    patience: Duration,
}

// SAFETY: any one thread at a time may use a communicator.
unsafe impl Send for Channel {}

impl Channel {
    pub fn open(context: &Arc<Context>, peers: &dyn Communicator) -> Result<Channel, Error> {
        let library = Library::get()?;
        let stream = Stream::new(context)?;
        let _current = context.enter()?;
        let mut id = UniqueId([0; _]);
        if peers.rank() == 0 {
            // SAFETY: it writes one id.
            unsafe { call!(library.ncclGetUniqueId(&mut id)) }?;
        }
        let shared = peers.exchange(&Exchange::Broadcast { root: 0 }, &id.0)?;
        id.0 = shared.try_into().map_err(|_| Error::Exchange("NCCL's id came cut short".into()))?;
        barrier(peers)?;

        let mut comm = ptr::null_mut();
        let workers = peers.workers() as i32;
        // SAFETY: it writes one handle, for the GPU whose context is current.
        unsafe { call!(library.ncclCommInitRank(&mut comm, workers, id, peers.rank() as i32)) }?;
        Ok(Channel {
            library,
            comm: Some(comm),
            failure: None,
            stream,
            last_launch: Instant::now(),
            patience: peers.patience(),
        })
    }

    /// The communicator, or why it was aborted.
    pub fn comm(&mut self) -> Result<Comm, Error> {
        let lost = Error::WorkerLost { workers: Vec::new(), waited: None };
        self.comm.ok_or_else(|| self.failure.take().unwrap_or(lost))
    }

    /// # Safety
    ///
    /// `from` must hold so many `bytes`, and `to` have room for the result, until it has ended.
    pub unsafe fn launch(
        &mut self,
        exchange: &Exchange,
        [from, to]: [Address; 2],
        bytes: usize,
    ) -> Result<(), Error> {
        let comm = self.comm()?;
        let library = self.library;
        let (stream, _current) = self.stream.enter()?;
        let [mut from, mut to] = [from, to].map(ptr::without_provenance_mut::<c_void>);
        // SAFETY: the caller vouches for the ranges, and the parts of an all-to-all add up to them.
        let launched = unsafe {
            match exchange {
                &Exchange::AllReduce(dtype) => {
                    let count = bytes / dtype.size();
                    let dtype = element_type(dtype);
                    call!(library.ncclAllReduce(from, to, count, dtype, SUM, comm, stream))
                }
                &Exchange::Broadcast { root } => {
                    call!(library.ncclBroadcast(from, to, bytes, BYTES, root as i32, comm, stream))
                }
                Exchange::AllToAll { sent, received } => {
                    call!(library.ncclGroupStart())?;
                    let mut parts = (0..).zip(sent.iter().zip(received));
                    let posted = parts.try_for_each(|(peer, (&sent, &received))| {
                        call!(library.ncclSend(from, sent, BYTES, peer, comm, stream))?;
                        call!(library.ncclRecv(to, received, BYTES, peer, comm, stream))?;
                        from = from.wrapping_byte_add(sent);
                        to = to.wrapping_byte_add(received);
                        Ok(())
                    });
                    posted.and(call!(library.ncclGroupEnd()))
                }
                Exchange::Send { .. } | Exchange::Receive { .. } => {
                    unreachable!("those go by the host")
                }
            }
        };
        // The first launch also connects the workers, which may take long.
        self.last_launch = Instant::now();
        Ok(launched?)
    }

    fn poll(&mut self, comm: Comm) -> Result<bool, Error> {
        let library = self.library;
        let (stream, _current) = self.stream.enter()?;
        // SAFETY: the stream is live.
        let result = unsafe { driver::cuStreamQuery(stream) };
        if result != CUresult::CUDA_ERROR_NOT_READY {
            driver::check("cuStreamQuery", result)?;
            return Ok(true);
        }
        let mut code = 0;
        // SAFETY: the communicator is live, and it writes one code.
        unsafe { call!(library.ncclCommGetAsyncError(comm, &mut code)) }?;
        library.check("a collective", code)?;
        if self.last_launch.elapsed() > self.patience {
            return Err(Error::WorkerLost { workers: Vec::new(), waited: Some(self.patience) });
        }
        Ok(false)
    }

    /// Ends its collectives and frees the communicator. Unlike destroying it, this waits for nobody.
    pub fn abort(&mut self) {
        if let Some(comm) = self.comm.take() {
            // SAFETY: it was live, and is not used again.
            unsafe { (self.library.ncclCommAbort)(comm) };
        }
    }
}

impl Collectives for Channel {
    fn has_ended(&mut self) -> bool {
        let Some(comm) = self.comm else { return true };
        self.poll(comm).unwrap_or_else(|failure| {
            self.failure = Some(failure);
            self.abort();
            true
        })
    }
}
