//! The NVIDIA driver's library.
//!
//! cudarc panics if the library or a function is missing. So the rest of this crate takes its
//! functions from here, and calls none before [`start`] has found them all.

use std::ffi::{CStr, c_char};
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cudarc::driver::sys::{self, CUevent, CUgraph, CUgraphEdgeData, CUgraphNode, CUresult};
use pdc_format::CudaVersion;

use super::CudaError;
use crate::fork;

const OLDEST: CudaVersion = CudaVersion { major: 12, minor: 0 };

macro_rules! functions {
    ($($name:ident)*) => {
        pub(super) use sys::{$($name),*};
        const FUNCTIONS: &[&str] = &[$(stringify!($name),)* ELAPSED_TIME];
    };
}

functions! {
    cuInit cuGetErrorName cuGetErrorString
    cuDeviceGetCount cuDeviceGet cuDeviceGetAttribute
    cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2 cuCtxPushCurrent_v2 cuCtxPopCurrent_v2
    cuModuleLoadData cuModuleUnload cuModuleGetFunction cuFuncSetAttribute
    cuMemAlloc_v2 cuMemFree_v2 cuMemGetInfo_v2 cuMemHostAlloc cuMemFreeHost
    cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuMemcpyDtoDAsync_v2 cuMemsetD8Async
    cuStreamCreate cuStreamDestroy_v2 cuStreamSynchronize cuStreamQuery cuLaunchKernelEx
    cuEventCreate cuEventRecord cuEventDestroy_v2
    cuGraphCreate cuGraphAddKernelNode_v2 cuGraphInstantiateWithFlags cuGraphLaunch
    cuGraphDestroy cuGraphExecDestroy
}

/// For CUDA 13, cudarc declares only the second version of this, which drivers before 12.8 lack.
const ELAPSED_TIME: &str = "cuEventElapsedTime";

/// The first driver whose graphs have edges that let two kernels overlap.
pub(super) const FIRST_WITH_EDGES: CudaVersion = CudaVersion { major: 12, minor: 3 };

/// Calls a function of the driver, and gives a `Result`.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::cuda::driver::check(stringify!($name), $crate::cuda::driver::$name($($argument),*))
    };
}
pub(super) use call;

/// The [generation](fork::generation) of the process that first started the driver.
static STARTED_BY: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Fails in the child of a process that had started the driver, which CUDA does not support.
pub(super) fn check_process() -> Result<(), CudaError> {
    if STARTED_BY.load(Relaxed) < fork::generation() { Err(CudaError::Forked) } else { Ok(()) }
}

/// Opens and initialises the driver, and gives the newest release of CUDA that it supports.
pub(super) fn start() -> Result<CudaVersion, CudaError> {
    check_process()?;
    // SAFETY: the driver's library is made to be opened at any time, from any thread.
    if !unsafe { sys::is_culib_present() } {
        return Err(CudaError::NoDriver);
    }
    let mut number = 0;
    find::<*const ()>("cuDriverGetVersion")?;
    // SAFETY: it writes one integer, and needs no `cuInit`.
    if unsafe { sys::cuDriverGetVersion(&mut number) } != CUresult::CUDA_SUCCESS {
        return Err(CudaError::NoDriver);
    }
    let found = CudaVersion { major: number as u32 / 1000, minor: number as u32 % 1000 / 10 };
    if found < OLDEST {
        return Err(CudaError::OldDriver { found, needed: OLDEST });
    }
    for name in FUNCTIONS {
        find::<*const ()>(name)?;
    }
    STARTED_BY.store(fork::generation(), Relaxed);
    // SAFETY: it may be called any number of times.
    unsafe { call!(cuInit(0)) }?;
    Ok(found)
}

/// The address of a function, as a `T`, in a library that is known to be present.
fn find<T: Copy>(name: &'static str) -> Result<T, CudaError> {
    // SAFETY: `T` is a pointer, and the library is never closed.
    let symbol = unsafe { sys::culib().get::<T>(name.as_bytes()) };
    symbol.map(|symbol| *symbol).map_err(|_| CudaError::MissingFunction(name))
}

/// # Safety
///
/// Both events must be live.
pub(super) unsafe fn milliseconds_between(start: CUevent, end: CUevent) -> Result<f32, CudaError> {
    let function: unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult =
        find(ELAPSED_TIME)?;
    let mut milliseconds = 0.0;
    // SAFETY: that is its signature in cuda.h, and the caller vouches for the events.
    check(ELAPSED_TIME, unsafe { function(&mut milliseconds, start, end) })?;
    Ok(milliseconds)
}

/// Lets the kernel of node `to` start once each block of the kernel of node `from` has allowed that.
/// It needs the driver of [`FIRST_WITH_EDGES`].
///
/// # Safety
///
/// Both nodes must be kernels of the graph, which must be live.
pub(super) unsafe fn add_overlapping_edge(
    graph: CUgraph,
    from: CUgraphNode,
    to: CUgraphNode,
) -> Result<(), CudaError> {
    const NAME: &str = "cuGraphAddDependencies_v2";
    /// `CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC`, and `CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC`.
    const PROGRAMMATIC: u8 = 1;
    find::<*const ()>(NAME)?;
    let edge = CUgraphEdgeData {
        from_port: PROGRAMMATIC,
        to_port: 0,
        type_: PROGRAMMATIC,
        reserved: [0; 5],
    };
    // SAFETY: the function is there, it reads one of each, and the caller vouches for the handles.
    check(NAME, unsafe { sys::cuGraphAddDependencies_v2(graph, &from, &to, &edge, 1) })
}

pub(super) fn check(function: &'static str, result: CUresult) -> Result<(), CudaError> {
    match result {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_STUB_LIBRARY => Err(CudaError::NoDriver),
        CUresult::CUDA_ERROR_NO_DEVICE => Err(CudaError::NoDevice),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(CudaError::Exhausted { function }),
        _ => {
            let [name, meaning] = [cuGetErrorName, cuGetErrorString].map(|get| text(get, result));
            let description = format!("{meaning} ({name})");
            Err(CudaError::Driver { function, code: result as u32, description })
        }
    }
}

fn text(get: unsafe fn(CUresult, *mut *const c_char) -> CUresult, result: CUresult) -> String {
    let mut text = ptr::null();
    // SAFETY: it gives a static string, or else null for a code that it does not know.
    unsafe {
        get(result, &mut text);
        if text.is_null() {
            return format!("error {}", result as u32);
        }
        CStr::from_ptr(text).to_string_lossy().into_owned()
    }
}
