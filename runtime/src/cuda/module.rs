//! A model's kernels and weights on a GPU, which all its sessions share.

use std::ffi::CString;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
use cudarc::driver::sys::{CUfunction, CUmodule};
use pdc_format::{ComputeCapability, CudaImage, FormatError, KernelEntry, Place, PlanStep};

use super::context::{Allocation, Context, Owned};
use super::driver::{self, call};
use super::level;
use super::stream::Stream;
use crate::Error;
use crate::buffer::Buffer;
use crate::loaded::LoadedLevel;

/// Code for an earlier architecture cannot wait for the launch before it, whichever GPU runs it.
const FIRST_TO_OVERLAP: ComputeCapability = ComputeCapability { major: 9, minor: 0 };

#[derive(Clone, Copy)]
pub(super) struct GpuKernel {
    pub function: CUfunction,
    pub threads: u32,
    pub shared_bytes: u32,
    /// Whether it may start before the kernel before it has ended.
    pub starts_early: bool,
}

// SAFETY: a function may be launched from any number of threads at once.
unsafe impl Send for GpuKernel {}
// SAFETY: as above.
unsafe impl Sync for GpuKernel {}

pub(super) struct Module {
    pub context: Arc<Context>,
    /// The level that is loaded.
    pub loaded: Arc<LoadedLevel>,
    /// Kept for `kernels`.
    _code: Vec<Owned<CUmodule>>,
    /// The plan's, and then the one for transfers, if there is one.
    pub kernels: Vec<GpuKernel>,
    pub weights: Allocation,
}

impl Module {
    /// Loads the best level for a GPU of the artifact that `loaded` is a level of.
    pub fn load(loaded: &LoadedLevel, context: &Arc<Context>) -> Result<Module, Error> {
        let loaded = Arc::new(level::choose(loaded, &context.hardware)?);
        let mut code = Vec::new();
        let mut kernels = Vec::new();
        if let Some(image) = level::image(&loaded.manifest, &context.hardware)? {
            for module in &image.modules {
                let bytes = &loaded.code()[module.offset as usize..][..module.bytes as usize];
                code.push(load_image(bytes, context)?);
            }
            // The driver may load each function only now.
            let _entered = context.enter_quietly()?;
            for entry in loaded.manifest.kernels.iter().chain(&loaded.manifest.transfer) {
                kernels.push(find_kernel(entry, image, &code[entry.module as usize])?);
            }
        }
        let weights = upload_weights(&loaded, context)?;
        Ok(Module { context: context.clone(), loaded, _code: code, kernels, weights })
    }

    /// The index among `kernels` of the one for transfers.
    pub fn transfer_kernel(&self) -> Option<usize> {
        Some(self.loaded.manifest.kernels.len()).filter(|&index| index < self.kernels.len())
    }
}

/// The module's context must be current.
fn find_kernel(
    entry: &KernelEntry,
    image: &CudaImage,
    module: &Owned<CUmodule>,
) -> Result<GpuKernel, Error> {
    let KernelEntry { threads, shared_bytes, starts_early, .. } = *entry;
    let name = CString::new(entry.name.as_str())
        .map_err(|_| FormatError::Damaged("a kernel's name holds a NUL".into()))?;
    let mut function = ptr::null_mut();
    // SAFETY: the module is loaded, and the name is a C string.
    unsafe { call!(cuModuleGetFunction(&mut function, module.handle, name.as_ptr())) }?;
    if shared_bytes > 0 {
        // A launch may ask for only 48 KB unless this is raised.
        let limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is live.
        unsafe { call!(cuFuncSetAttribute(function, limit, shared_bytes as i32)) }?;
    }
    let starts_early = starts_early && image.architecture >= FIRST_TO_OVERLAP;
    Ok(GpuKernel { function, threads, shared_bytes, starts_early })
}

fn load_image(bytes: &[u8], context: &Arc<Context>) -> Result<Owned<CUmodule>, Error> {
    // The driver takes no length: PTX must end with a NUL, and a cubin be aligned as ELF files are.
    let image = Buffer::copy_of(&[bytes, &[0]].concat())?;
    let start = image.start().cast_const().cast();
    // SAFETY: the image is trusted, and the driver has copied what it needs once the call returns.
    // Each queue keeps the module until its work is done.
    Ok(unsafe {
        Owned::new(context, |to| call!(cuModuleLoadData(to, start)), driver::cuModuleUnload)
    }?)
}

fn upload_weights(loaded: &LoadedLevel, context: &Arc<Context>) -> Result<Allocation, Error> {
    let bytes = &loaded.weights()[..bytes_for_kernels(loaded)];
    let weights = Allocation::allocate(context, bytes.len());
    let weights = weights.map_err(|error| error.in_node("the model's weights"))?;
    let mut stream = Stream::new(context)?;
    // SAFETY: the allocation has the room, and outlives the stream.
    unsafe { stream.upload(bytes, weights.start()) }?;
    stream.wait()?;
    loaded.image.release(bytes);
    Ok(weights)
}

/// How much of the weights kernels may read. The initial values of states come last, and each
/// session has its own copy of those.
fn bytes_for_kernels(loaded: &LoadedLevel) -> usize {
    let places = loaded.manifest.plan.steps.iter().flat_map(|step| match step {
        PlanStep::Launch(launch) => launch.buffers.clone(),
        PlanStep::Custom(call) => call.inputs.iter().map(|input| input.place).collect(),
        _ => Vec::new(),
    });
    let constants = places.filter_map(|place| match place {
        Place::Weights(offset) => Some(offset as usize),
        _ => None,
    });
    let defaults = loaded.defaults.iter().flatten().filter_map(|default| default.offset);
    let last_read = constants.chain(defaults).max();
    let states = loaded.initial_states.iter().filter_map(|state| state.offset);
    states.filter(|&offset| Some(offset) > last_read).min().unwrap_or(loaded.weights().len())
}
