//! Launches that have not yet gone to the driver.

use std::ffi::c_void;
use std::hash::{Hash, Hasher};
use std::ptr;

use cudarc::driver::sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
use cudarc::driver::sys::{
    CUDA_KERNEL_NODE_PARAMS, CUlaunchAttribute, CUlaunchAttributeValue, CUlaunchConfig, CUstream,
};

use super::CudaError;
use super::driver::call;
use super::module::GpuKernel;

/// Consecutive launches, with every address and size that they take: so equal ones do the same.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Launches {
    count: usize,
    /// For each, the index of its kernel, its blocks, and the number and values of its parameters.
    words: Vec<i64>,
}

impl Hash for Launches {
    /// A run hashes thousands of words while the GPU waits, so a quick checksum stands in for them.
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(crc32fast::hash(bytemuck::cast_slice(&self.words)));
    }
}

impl Launches {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn clear(&mut self) {
        self.count = 0;
        self.words.clear();
    }

    pub fn push(&mut self, kernel: u32, blocks: usize, parameters: [&[i64]; 2]) {
        let [first, rest] = parameters;
        self.count += 1;
        self.words.extend([kernel.into(), blocks as i64, (first.len() + rest.len()) as i64]);
        self.words.extend(first.iter().chain(rest));
    }

    /// Describes each in turn as the driver wants it, and says whether it may overlap the one before.
    /// The first may not, since a copy may be what precedes it. A description is good only during its
    /// visit.
    pub fn visit(
        &self,
        kernels: &[GpuKernel],
        mut visit: impl FnMut(&CUDA_KERNEL_NODE_PARAMS, bool) -> Result<(), CudaError>,
    ) -> Result<(), CudaError> {
        let mut pointers: Vec<*mut c_void> = Vec::new();
        let mut words = &self.words[..];
        while let [kernel, blocks, count, rest @ ..] = words {
            let is_first = words.len() == self.words.len();
            let parameters;
            (parameters, words) = rest.split_at(*count as usize);
            pointers.clear();
            pointers.extend(parameters.iter().map(|word| ptr::from_ref(word).cast_mut().cast()));
            let GpuKernel { function, threads, shared_bytes, starts_early } =
                kernels[*kernel as usize];
            let launch = CUDA_KERNEL_NODE_PARAMS {
                func: function,
                gridDimX: *blocks as u32,
                gridDimY: 1,
                gridDimZ: 1,
                blockDimX: threads,
                blockDimY: 1,
                blockDimZ: 1,
                sharedMemBytes: shared_bytes,
                kernelParams: pointers.as_mut_ptr(),
                extra: ptr::null_mut(),
                kern: ptr::null_mut(),
                ctx: ptr::null_mut(),
            };
            visit(&launch, starts_early && !is_first)?;
        }
        Ok(())
    }

    /// Gives them to a stream one by one.
    ///
    /// # Safety
    ///
    /// The context must be current, and the parameters be what the kernels need until they end.
    pub unsafe fn submit(&self, kernels: &[GpuKernel], stream: CUstream) -> Result<(), CudaError> {
        let mut value = CUlaunchAttributeValue { pad: [0; 64] };
        value.programmaticStreamSerializationAllowed = 1;
        let id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        let mut overlap = CUlaunchAttribute { id, pad: [0; 4], value };
        self.visit(kernels, |launch, starts_early| {
            let config = CUlaunchConfig {
                gridDimX: launch.gridDimX,
                gridDimY: 1,
                gridDimZ: 1,
                blockDimX: launch.blockDimX,
                blockDimY: 1,
                blockDimZ: 1,
                sharedMemBytes: launch.sharedMemBytes,
                hStream: stream,
                attrs: &mut overlap,
                numAttrs: starts_early.into(),
            };
            // SAFETY: the driver copies the parameters before it returns.
            unsafe {
                call!(cuLaunchKernelEx(&config, launch.func, launch.kernelParams, launch.extra))
            }
        })
    }
}
