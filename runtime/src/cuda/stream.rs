//! A CUDA stream, with the pinned memory that its copies to and from the host pass through.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::CUstream_flags::CU_STREAM_NON_BLOCKING;
use cudarc::driver::sys::{CUdeviceptr, CUstream};

use super::CudaError;
use super::context::{Context, Current, Owned};
use super::driver::{self, call};
use crate::Error;
use crate::device::Address;

/// The least and the most that a stream pins. Pinning is slow, and the memory cannot be swapped.
const PINNED_BYTES: [usize; 2] = [256 << 10, 32 << 20];

/// The most for one copy, so that the GPU takes a piece while the host stages the next.
const PIECE_BYTES: usize = 2 << 20;

/// A copy out of pinned memory that is to be made once the stream has been waited for.
struct Delivery {
    from: *const u8,
    to: *mut u8,
    bytes: usize,
}

pub(super) struct Stream {
    pub context: Arc<Context>,
    handle: Owned<CUstream>,
    /// Whether any work has been given since the last wait.
    is_busy: bool,
    pinned: Option<Owned<*mut c_void>>,
    pinned_bytes: usize,
    /// How much of the pinned memory that work uses.
    staged: usize,
    deliveries: Vec<Delivery>,
}

// SAFETY: a delivery's pointers are into memory that stays allocated, whichever thread makes it.
unsafe impl Send for Stream {}

impl Stream {
    pub fn new(context: &Arc<Context>) -> Result<Stream, CudaError> {
        // SAFETY: these make and destroy a stream. It does not wait for the embedder's default one.
        let handle = unsafe {
            let flags = CU_STREAM_NON_BLOCKING as u32;
            Owned::new(context, |to| call!(cuStreamCreate(to, flags)), driver::cuStreamDestroy_v2)
        }?;
        Ok(Stream {
            context: context.clone(),
            handle,
            is_busy: false,
            pinned: None,
            pinned_bytes: 0,
            staged: 0,
            deliveries: Vec::new(),
        })
    }

    /// The handle to give work to, for as long as the context is current.
    pub fn enter(&mut self) -> Result<(CUstream, Current), CudaError> {
        self.is_busy = true;
        Ok((self.handle.handle, self.context.enter()?))
    }

    /// Waits for all the work, and completes the downloads or, on failure, abandons them.
    pub fn wait(&mut self) -> Result<(), CudaError> {
        if !self.is_busy {
            return Ok(());
        }
        // SAFETY: the stream is live.
        let outcome = self
            .enter()
            .and_then(|(stream, _current)| unsafe { call!(cuStreamSynchronize(stream)) });
        let deliveries = self.deliveries.drain(..);
        outcome?;
        for Delivery { from, to, bytes } in deliveries {
            // SAFETY: the GPU has written `from`, and the caller of `download` has kept `to`.
            unsafe { ptr::copy_nonoverlapping(from, to, bytes) };
        }
        (self.is_busy, self.staged) = (false, 0);
        Ok(())
    }

    /// # Safety
    ///
    /// `to` must have the room, until the copy is done.
    pub unsafe fn upload(&mut self, from: &[u8], to: Address) -> Result<(), Error> {
        for (piece, done) in from.chunks(PIECE_BYTES).zip((0..).step_by(PIECE_BYTES)) {
            let staged = self.stage(piece.len())?;
            let bytes = piece.len();
            let (stream, _current) = self.enter()?;
            // SAFETY: the staged bytes are this copy's own until the next wait.
            unsafe {
                ptr::copy_nonoverlapping(piece.as_ptr(), staged, bytes);
                call!(cuMemcpyHtoDAsync_v2(
                    (to + done) as CUdeviceptr,
                    staged.cast(),
                    bytes,
                    stream
                ))
            }?;
        }
        Ok(())
    }

    /// # Safety
    ///
    /// Both ranges must stay allocated until the next wait, or until this fails.
    pub unsafe fn download(
        &mut self,
        from: Address,
        to: *mut u8,
        bytes: usize,
    ) -> Result<(), Error> {
        let outcome = (0..bytes).step_by(PIECE_BYTES).try_for_each(|done| {
            let from = (from + done) as CUdeviceptr;
            let bytes = PIECE_BYTES.min(bytes - done);
            let staged = self.stage(bytes)?;
            let (stream, _current) = self.enter()?;
            // SAFETY: the staged bytes are this copy's own until the next wait.
            unsafe { call!(cuMemcpyDtoHAsync_v2(staged.cast(), from, bytes, stream)) }?;
            self.deliveries.push(Delivery { from: staged, to: to.wrapping_add(done), bytes });
            Ok(())
        });
        outcome.inspect_err(|_| self.deliveries.clear())
    }

    /// # Safety
    ///
    /// Both ranges must stay allocated until the copy is done, and must not overlap.
    pub unsafe fn copy(&mut self, from: Address, to: Address, bytes: usize) -> Result<(), Error> {
        if bytes > 0 {
            let (stream, _current) = self.enter()?;
            let from = from as CUdeviceptr;
            let to = to as CUdeviceptr;
            // SAFETY: the caller vouches for the ranges.
            unsafe { call!(cuMemcpyDtoDAsync_v2(to, from, bytes, stream)) }?;
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The range must stay allocated until it has been filled.
    pub unsafe fn zero(&mut self, to: Address, bytes: usize) -> Result<(), Error> {
        if bytes > 0 {
            let (stream, _current) = self.enter()?;
            // SAFETY: the caller vouches for the range.
            unsafe { call!(cuMemsetD8Async(to as CUdeviceptr, 0, bytes, stream)) }?;
        }
        Ok(())
    }

    /// Finds pinned memory for a piece. If there is none left it waits, and pins more for next time.
    fn stage(&mut self, bytes: usize) -> Result<*mut u8, Error> {
        let [least, most] = PINNED_BYTES;
        let needed = self.staged + bytes;
        if needed > self.pinned_bytes {
            if self.staged > 0 {
                self.wait()?;
            }
            self.pin(needed.next_power_of_two().clamp(least, most))?;
        }
        let start = self.pinned.as_ref().map_or(ptr::null_mut(), |pinned| pinned.handle);
        let piece = start.cast::<u8>().wrapping_add(self.staged);
        self.staged += bytes.next_multiple_of(pdc_format::ALIGNMENT);
        Ok(piece)
    }

    /// Makes the pinned memory, of which none is in use, this large.
    fn pin(&mut self, bytes: usize) -> Result<(), Error> {
        if bytes == self.pinned_bytes {
            return Ok(());
        }
        (self.pinned, self.pinned_bytes) = (None, 0);
        // SAFETY: these make and free pinned memory, and the stream waits before it drops any.
        let pinned = unsafe {
            Owned::new(
                &self.context,
                |to| call!(cuMemHostAlloc(to, bytes, 0)),
                driver::cuMemFreeHost,
            )
        };
        let pinned = pinned.map_err(|error| match error {
            CudaError::Exhausted { .. } => Error::OutOfMemory { bytes, origin: String::new() },
            other => other.into(),
        })?;
        (self.pinned, self.pinned_bytes) = (Some(pinned), bytes);
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.deliveries.clear();
        // If this fails, the context is broken and no work is left.
        let _ = self.wait();
    }
}
