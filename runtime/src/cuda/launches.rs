//! Launches that have not yet gone to the driver.

use std::ffi::c_void;
use std::ptr;

use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUstream};

use super::CudaError;
use super::driver::call;
use super::module::Kernel;

/// Consecutive launches, with every address and size that they take: so equal ones do the same.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Launches {
    count: usize,
    /// For each, the index of its kernel, its blocks, and the number and values of its parameters.
    words: Vec<i64>,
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

    /// Describes each in turn as the driver wants it. A description is good only during its visit.
    pub fn visit(
        &self,
        kernels: &[Kernel],
        mut visit: impl FnMut(&CUDA_KERNEL_NODE_PARAMS) -> Result<(), CudaError>,
    ) -> Result<(), CudaError> {
        let mut pointers: Vec<*mut c_void> = Vec::new();
        let mut words = &self.words[..];
        while let [kernel, blocks, count, rest @ ..] = words {
            let parameters;
            (parameters, words) = rest.split_at(*count as usize);
            pointers.clear();
            pointers.extend(parameters.iter().map(|word| ptr::from_ref(word).cast_mut().cast()));
            let Kernel { function, threads } = kernels[*kernel as usize];
            visit(&CUDA_KERNEL_NODE_PARAMS {
                func: function,
                gridDimX: *blocks as u32,
                gridDimY: 1,
                gridDimZ: 1,
                blockDimX: threads,
                blockDimY: 1,
                blockDimZ: 1,
                sharedMemBytes: 0,
                kernelParams: pointers.as_mut_ptr(),
                extra: ptr::null_mut(),
                kern: ptr::null_mut(),
                ctx: ptr::null_mut(),
            })?;
        }
        Ok(())
    }

    /// Gives them to a stream one by one.
    ///
    /// # Safety
    ///
    /// The context must be current, and the parameters be what the kernels need until they end.
    pub unsafe fn submit(&self, kernels: &[Kernel], stream: CUstream) -> Result<(), CudaError> {
        self.visit(kernels, |launch| {
            let CUDA_KERNEL_NODE_PARAMS { func, gridDimX, blockDimX, kernelParams, extra, .. } =
                *launch;
            // SAFETY: the driver copies the parameters before it returns.
            unsafe {
                call!(cuLaunchKernel(
                    func,
                    gridDimX,
                    1,
                    1,
                    blockDimX,
                    1,
                    1,
                    0,
                    stream,
                    kernelParams,
                    extra
                ))
            }
        })
    }
}
