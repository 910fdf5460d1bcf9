//! The structs that were different in version 1 of the format, and what they mean today.

use serde::Deserialize;

use crate::{
    ComputeCapability, Cpu, CudaModule, CudaVersion, ImageKind, Import, Input, Launch, Output,
    Place, PlanStep, Slot, State,
};

#[derive(Deserialize)]
pub(crate) struct Manifest {
    target: Target,
    inputs: Vec<Input>,
    outputs: Vec<Output>,
    states: Vec<State>,
    plan: Plan,
    kernels: Vec<KernelEntry>,
    imports: Vec<Import>,
}

#[derive(Deserialize)]
pub(crate) enum Target {
    Cpu(Cpu),
    Cuda(Vec<CudaImage>),
}

/// An image was a single module.
#[derive(Deserialize)]
pub(crate) struct CudaImage {
    kind: ImageKind,
    architecture: ComputeCapability,
    compiler: CudaVersion,
    module: CudaModule,
}

#[derive(Deserialize)]
struct Plan {
    registers: Vec<i64>,
    slots: u32,
    steps: Vec<PlanStep>,
    origins: Vec<(u32, String)>,
}

/// Its shared memory was static, and it did not wait for the launch before it.
#[derive(Deserialize)]
struct KernelEntry {
    name: String,
    offset: u64,
    threads: u32,
}

impl Manifest {
    pub fn migrate(self) -> crate::Manifest {
        let Manifest { target, inputs, outputs, states, plan, kernels, imports } = self;
        let plan = plan.migrate(&kernels);
        let kernels = kernels.into_iter().map(KernelEntry::migrate).collect();
        let target = target.migrate();
        crate::Manifest { target, inputs, outputs, states, plan, kernels, imports, transfer: None }
    }
}

impl Target {
    pub fn migrate(self) -> crate::Target {
        match self {
            Target::Cpu(cpu) => crate::Target::Cpu(cpu),
            Target::Cuda(images) => {
                crate::Target::Cuda(images.into_iter().map(CudaImage::migrate).collect())
            }
        }
    }
}

impl CudaImage {
    fn migrate(self) -> crate::CudaImage {
        let CudaImage { kind, architecture, compiler, module } = self;
        crate::CudaImage { kind, architecture, is_exact: false, compiler, modules: vec![module] }
    }
}

impl KernelEntry {
    fn migrate(self) -> crate::KernelEntry {
        let KernelEntry { name, offset, threads } = self;
        crate::KernelEntry { name, offset, threads, ..Default::default() }
    }
}

impl Plan {
    fn migrate(self, kernels: &[KernelEntry]) -> crate::Plan {
        let Plan { registers, slots, steps, origins } = self;
        let mut overwrites = Vec::new();
        for (position, step) in (0..).zip(&steps) {
            if let PlanStep::Launch(launch) = step {
                let slots = maybe_overwritten(launch, kernels);
                overwrites.extend(slots.into_iter().map(|slot| (position, slot)));
            }
        }
        crate::Plan { registers, slots, steps, origins, overwrites, ..Default::default() }
    }
}

/// A plan did not say which slots a launch updates. But one that works in place has that buffer as
/// an operand too, and so takes it twice. The exception is a scatter, which reads no operand for the
/// elements that it leaves.
fn maybe_overwritten(launch: &Launch, kernels: &[KernelEntry]) -> Vec<Slot> {
    // The verifier has yet to check the index.
    let kernel = kernels.get(launch.kernel as usize);
    let is_scatter = kernel.is_some_and(|kernel| kernel.name.starts_with("scatter"));
    let is_repeated = |at: usize| launch.buffers[..at].contains(&launch.buffers[at]);
    let slots = launch.buffers.iter().enumerate().filter_map(|(at, place)| match *place {
        Place::Slot(slot) if is_scatter || is_repeated(at) => Some(slot),
        _ => None,
    });
    slots.collect()
}
