//! A GPU's primary context, and the things that the driver makes in it.

use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
};
use cudarc::driver::sys::{CUcontext, CUdevice, CUdeviceptr, CUresult};
use pdc_format::{ComputeCapability, CudaVersion};

use super::CudaError;
use super::driver::{self, call};
use super::gate::Quiet;
use crate::Error;
use crate::device::Address;

/// What can be learnt of a GPU without the cost of a context.
pub(super) struct Hardware {
    pub index: usize,
    /// How many GPUs the driver sees.
    pub count: usize,
    device: CUdevice,
    pub architecture: ComputeCapability,
    pub multiprocessors: usize,
    /// The most shared memory that a block can be given.
    pub shared_bytes: usize,
    pub driver: CudaVersion,
}

impl Hardware {
    pub fn find(index: usize) -> Result<Hardware, CudaError> {
        let driver = driver::start()?;
        let mut count = 0;
        let mut device = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(cuDeviceGetCount(&mut count)) }?;
        match count as usize {
            0 => return Err(CudaError::NoDevice),
            count if index >= count => return Err(CudaError::UnknownDevice { index, count }),
            // SAFETY: it writes one handle.
            _ => unsafe { call!(cuDeviceGet(&mut device, index as i32)) }?,
        }
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: it writes one integer.
            unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }?;
            Ok::<_, CudaError>(value as u32)
        };
        let architecture = ComputeCapability {
            major: attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            minor: attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        };
        let multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize;
        let shared_bytes =
            attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize;
        let count = count as usize;
        Ok(Hardware { index, count, device, architecture, multiprocessors, shared_bytes, driver })
    }
}

/// A share in a GPU's primary context.
pub(super) struct Context {
    pub hardware: Hardware,
    handle: CUcontext,
}

// SAFETY: a context may be current on any number of threads at once.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

/// While it lives, a context is the thread's current one. The embedder's own comes back after.
pub(super) struct Current(PhantomData<CUcontext>);

impl Context {
    pub fn retain(hardware: Hardware) -> Result<Context, CudaError> {
        let mut handle = ptr::null_mut();
        let _quiet = Quiet::wait();
        // SAFETY: it writes one handle.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut handle, hardware.device)) }?;
        Ok(Context { hardware, handle })
    }

    pub fn enter(&self) -> Result<Current, CudaError> {
        driver::check_process()?;
        // SAFETY: the context is retained.
        unsafe { call!(cuCtxPushCurrent_v2(self.handle)) }?;
        Ok(Current(PhantomData))
    }

    /// Like [`enter`](Self::enter), for a call that makes or destroys something, and so may wait for
    /// all the work on the GPU.
    pub fn enter_quietly(&self) -> Result<(Current, Quiet), CudaError> {
        Ok((self.enter()?, Quiet::wait()))
    }

    /// Allocates at least one byte, at a multiple of 256.
    pub fn allocate(&self, bytes: usize) -> Result<Address, Error> {
        let _entered = self.enter_quietly()?;
        let mut start = 0;
        let mut free = 0;
        let mut total = 0;
        // SAFETY: it writes one address.
        match unsafe { call!(cuMemAlloc_v2(&mut start, bytes)) } {
            Ok(()) => Ok(start as Address),
            Err(CudaError::Exhausted { .. }) => {
                // SAFETY: it writes two sizes.
                unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) }?;
                Err(Error::OutOfGpuMemory { bytes, free, total, origin: String::new() })
            }
            Err(error) => Err(error.into()),
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if driver::check_process().is_ok() {
            let _quiet = Quiet::wait();
            // SAFETY: it was retained once, and everything made in it has kept it alive until now.
            unsafe { driver::cuDevicePrimaryCtxRelease_v2(self.hardware.device) };
        }
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: this thread pushed a context, since the guard cannot be sent to another.
        unsafe { driver::cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
    }
}

/// A handle or an address from the driver, which is destroyed before its context is.
pub(super) struct Owned<T: Copy> {
    pub handle: T,
    destroy: unsafe fn(T) -> CUresult,
    context: Arc<Context>,
}

// SAFETY: the driver's objects belong to a context, and not to a thread.
unsafe impl<T: Copy> Send for Owned<T> {}
// SAFETY: sharing gives only the handle, and any use of that is unsafe.
unsafe impl<T: Copy> Sync for Owned<T> {}

impl<T> Owned<*mut T> {
    /// # Safety
    ///
    /// If `create` succeeds, it must have written a new handle that `destroy` takes. No work may
    /// still need the object when this is dropped.
    pub unsafe fn new(
        context: &Arc<Context>,
        create: impl FnOnce(&mut *mut T) -> Result<(), CudaError>,
        destroy: unsafe fn(*mut T) -> CUresult,
    ) -> Result<Self, CudaError> {
        let _entered = context.enter_quietly()?;
        let mut handle = ptr::null_mut();
        create(&mut handle)?;
        Ok(Owned { handle, destroy, context: context.clone() })
    }
}

/// Memory on a GPU. No work may still need it when it is dropped.
pub(super) type Allocation = Owned<CUdeviceptr>;

impl Allocation {
    pub fn allocate(context: &Arc<Context>, bytes: usize) -> Result<Allocation, Error> {
        let handle = context.allocate(bytes.max(1))? as CUdeviceptr;
        Ok(Owned { handle, destroy: driver::cuMemFree_v2, context: context.clone() })
    }

    pub fn start(&self) -> Address {
        self.handle as Address
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // Only a broken or inherited context fails here, and there is nobody left to tell.
        if let Ok(_entered) = self.context.enter_quietly() {
            // SAFETY: the function suits the handle, which is not used again.
            unsafe { (self.destroy)(self.handle) };
        }
    }
}
