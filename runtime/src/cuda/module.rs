//! A model's kernels and weights on a GPU, which all its sessions share.

use std::ffi::CString;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{CUfunction, CUmodule};
use pdc_format::{CudaImage, FormatError, ImageKind, Place, Step, Target};

use super::CudaError;
use super::context::{Allocation, Context, Hardware, Owned};
use super::driver::{self, call};
use super::stream::Stream;
use crate::Error;
use crate::buffer::Buffer;
use crate::program::Program;

#[derive(Clone, Copy)]
pub(super) struct Kernel {
    pub function: CUfunction,
    pub threads: u32,
}

// SAFETY: a function may be launched from any number of threads at once.
unsafe impl Send for Kernel {}
// SAFETY: as above.
unsafe impl Sync for Kernel {}

pub(super) struct Module {
    pub context: Arc<Context>,
    /// Kept for `kernels`. A plan that has none needs no image.
    _code: Option<Owned<CUmodule>>,
    pub kernels: Vec<Kernel>,
    pub weights: Allocation,
}

impl Module {
    pub fn load(program: &Program, context: &Arc<Context>) -> Result<Module, Error> {
        let Target::Cuda(images) = &program.manifest.target else {
            return Err(CudaError::CpuArtifact.into());
        };
        let mut code = None;
        let mut kernels = Vec::new();
        if !program.manifest.kernels.is_empty() {
            let image = choose(images, &context.hardware)?;
            let bytes = &program.code()[image.offset as usize..][..image.bytes as usize];
            let module = code.insert(load_image(bytes, context)?).handle;
            // The driver may load each function only now.
            let _entered = context.enter_quietly()?;
            for entry in &program.manifest.kernels {
                let name = CString::new(entry.name.as_str())
                    .map_err(|_| FormatError::Damaged("a kernel's name holds a NUL".into()))?;
                let mut function = ptr::null_mut();
                // SAFETY: the module is loaded, and the name is a C string.
                unsafe { call!(cuModuleGetFunction(&mut function, module, name.as_ptr())) }?;
                kernels.push(Kernel { function, threads: entry.threads });
            }
        }
        let weights = upload_weights(program, context)?;
        Ok(Module { context: context.clone(), _code: code, kernels, weights })
    }
}

/// The closest cubin that the GPU and its driver can run, or else the closest PTX.
fn choose<'a>(images: &'a [CudaImage], hardware: &Hardware) -> Result<&'a CudaImage, CudaError> {
    let Hardware { architecture: gpu, driver, .. } = *hardware;
    let suitable = || images.iter().filter(|image| image.runs_on(gpu));
    let Some(needed) = suitable().map(CudaImage::oldest_driver).min() else {
        let names: Vec<_> = images.iter().map(CudaImage::to_string).collect();
        return Err(CudaError::OtherArchitecture { artifact: names.join(", "), gpu });
    };
    suitable()
        .filter(|image| image.oldest_driver() <= driver)
        .max_by_key(|image| (image.kind == ImageKind::Cubin, image.architecture))
        .ok_or(CudaError::OldDriver { found: driver, needed })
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

fn upload_weights(program: &Program, context: &Arc<Context>) -> Result<Allocation, Error> {
    let bytes = &program.weights()[..bytes_for_kernels(program)];
    let weights = Allocation::allocate(context, bytes.len());
    let weights = weights.map_err(|error| error.in_node("the model's weights"))?;
    let mut stream = Stream::new(context)?;
    // SAFETY: the allocation has the room, and outlives the stream.
    unsafe { stream.upload(bytes, weights.start()) }?;
    stream.wait()?;
    program.image.release(bytes);
    Ok(weights)
}

/// How much of the weights kernels may read. The initial values of states come last, and each
/// session has its own copy of those.
fn bytes_for_kernels(program: &Program) -> usize {
    let places = program.manifest.plan.steps.iter().flat_map(|step| match step {
        Step::Launch(launch) => launch.buffers.clone(),
        Step::Custom(call) => call.inputs.iter().map(|input| input.place).collect(),
        _ => Vec::new(),
    });
    let constants = places.filter_map(|place| match place {
        Place::Weights(offset) => Some(offset as usize),
        _ => None,
    });
    let defaults = program.defaults.iter().flatten().filter_map(|default| default.offset);
    let last_read = constants.chain(defaults).max();
    let states = program.initial_states.iter().filter_map(|state| state.offset);
    states.filter(|&offset| Some(offset) > last_read).min().unwrap_or(program.weights().len())
}
