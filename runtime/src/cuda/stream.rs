//! A CUDA stream, with the pinned memory that its copies to and from the host pass through.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::CUstream_flags::CU_STREAM_NON_BLOCKING;
use cudarc::driver::sys::{CUdeviceptr, CUstream};

use super::CudaError;
use super::context::{Context, Current, Owned};
use super::driver::{self, call};
use crate::Error;
use crate::device::Address;
use crate::pool::Pool;

/// The least and the most that a stream pins. Pinning is slow, and the memory cannot be swapped.
const PINNED_BYTES: [usize; 2] = [256 << 10, 32 << 20];

/// The most for one copy, so that the GPU takes a piece while the host stages the next.
const PIECE_BYTES: usize = 512 << 10;

/// One core copies more slowly than a GPU's link does, and this many keep up with it.
const COPYING_THREADS: usize = 4;

/// What a thread copies at a time.
const CHUNK_BYTES: usize = 64 << 10;

/// The shortest copy that is worth waking threads for.
const LEAST_SHARED_BYTES: usize = 1 << 20;

/// A copy out of pinned memory that is to be made once the stream has been waited for.
struct PendingDownload {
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
    downloads: Vec<PendingDownload>,
    /// The threads that may help with long copies to and from the pinned memory.
    pool: Option<Arc<Pool>>,
}

// SAFETY: a download's pointers are into memory that stays allocated, whichever thread makes it.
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
            downloads: Vec::new(),
            pool: None,
        })
    }

    pub fn with_pool(mut self, pool: &Arc<Pool>) -> Stream {
        self.pool = Some(pool.clone());
        self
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
        let all_bytes = self.downloads.iter().map(|download| download.bytes).sum();
        let downloads = self.downloads.drain(..);
        outcome?;
        for PendingDownload { from, to, bytes } in downloads {
            // SAFETY: the GPU has written `from`, and the caller of `download` has kept `to`.
            unsafe { copy_on_host(pool_for_copy(&self.pool, all_bytes), from, to, bytes) };
        }
        self.is_busy = false;
        self.staged = 0;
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
                copy_on_host(pool_for_copy(&self.pool, from.len()), piece.as_ptr(), staged, bytes);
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
            self.downloads.push(PendingDownload { from: staged, to: to.wrapping_add(done), bytes });
            Ok(())
        });
        outcome.inspect_err(|_| self.abandon_downloads())
    }

    /// Leaves the host's memory alone at the next wait, since the GPU may not have sent its part.
    pub fn abandon_downloads(&mut self) {
        self.downloads.clear();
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

    /// Copies bytes to the pinned memory, for a kernel to read before the next wait. It gives their
    /// address there, or `None` if there is no room just now.
    pub fn stage_upload(&mut self, from: &[u8]) -> Option<Address> {
        // The child of a fork may not have the pinned memory.
        driver::check_process().ok()?;
        let staged = self.claim(from.len())?;
        // SAFETY: the staged bytes are this copy's own until the next wait.
        unsafe { ptr::copy_nonoverlapping(from.as_ptr(), staged, from.len()) };
        Some(staged.expose_provenance())
    }

    /// Gives the address of pinned memory that the next wait copies to `to`, or `None` if there is
    /// no room just now.
    ///
    /// # Safety
    ///
    /// `to` must stay allocated until that wait, and the stream first be given a kernel that writes
    /// the bytes.
    pub unsafe fn stage_download(&mut self, to: *mut u8, bytes: usize) -> Option<Address> {
        let staged = self.claim(bytes)?;
        self.downloads.push(PendingDownload { from: staged, to, bytes });
        Some(staged.expose_provenance())
    }

    /// Takes some of the pinned memory until the next wait, if that much is left.
    fn claim(&mut self, bytes: usize) -> Option<*mut u8> {
        let pinned = self.pinned.as_ref().filter(|_| self.staged + bytes <= self.pinned_bytes)?;
        let piece = pinned.handle.cast::<u8>().wrapping_add(self.staged);
        self.staged += bytes.next_multiple_of(pdc_format::ALIGNMENT);
        Some(piece)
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
        Ok(self.claim(bytes).expect("a piece fits in memory that was pinned for it"))
    }

    /// Makes the pinned memory, of which none is in use, this large.
    fn pin(&mut self, bytes: usize) -> Result<(), Error> {
        if bytes == self.pinned_bytes {
            return Ok(());
        }
        self.pinned = None;
        self.pinned_bytes = 0;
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
        self.pinned = Some(pinned);
        self.pinned_bytes = bytes;
        Ok(())
    }
}

/// The pool, if it is worth using for a copy of this length.
fn pool_for_copy(pool: &Option<Arc<Pool>>, bytes: usize) -> Option<&Pool> {
    pool.as_deref().filter(|_| bytes >= LEAST_SHARED_BYTES)
}

/// # Safety
///
/// As for [`ptr::copy_nonoverlapping`].
unsafe fn copy_on_host(pool: Option<&Pool>, from: *const u8, to: *mut u8, bytes: usize) {
    let from = from.expose_provenance();
    let to = to.expose_provenance();
    let copy = |_, chunks: Range<usize>| {
        let start = chunks.start * CHUNK_BYTES;
        let end = bytes.min(chunks.end * CHUNK_BYTES);
        let source = ptr::with_exposed_provenance::<u8>(from + start);
        let target = ptr::with_exposed_provenance_mut(to + start);
        // SAFETY: the caller vouches for the ranges, and no two chunks share a byte.
        unsafe { ptr::copy_nonoverlapping(source, target, end - start) };
    };
    let chunks = bytes.div_ceil(CHUNK_BYTES);
    match pool.and_then(|pool| pool.team(COPYING_THREADS.min(chunks))) {
        Some(mut team) => team.run(chunks, chunks, &copy),
        None => copy(0, 0..chunks),
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.abandon_downloads();
        // If this fails, the context is broken and no work is left.
        let _ = self.wait();
    }
}
