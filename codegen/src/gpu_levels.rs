//! The levels of an artifact for NVIDIA GPUs, and how NVRTC's work on them is shared out.
//!
//! Architectures that look the same to the schedules share a level: one plan and one set of
//! kernels, with an image for each. The last level also has PTX, for any later GPU.

use std::collections::BTreeSet;
use std::ops::Range;
use std::slice;

use pdc_format::{ComputeCapability, CudaImage, CudaModule, ImageKind, KernelEntry, Target};
use pdc_ir::Program;
use pdc_passes::processor::GpuTarget;
use pdc_passes::{MemoryPlan, Processor};

use crate::emit::nvrtc::{Build, ImageForm, Job, Nvrtc, UsageTable};
use crate::executable::{CompiledLevel, Executable};
use crate::kernel::BuiltKernel;
use crate::module::entry;
use crate::plan::{NamedKernel, Weights};
use crate::{Error, Module};

/// A module takes kernels until it has this much CUDA C. Smaller ones spread better over the cores,
/// but NVRTC reads the headers again for each. It is no function of the cores, as an artifact's
/// bytes must not be.
const MODULE_SOURCE_BYTES: usize = 24 << 10;

/// GPUs that run the same kernels.
#[derive(Clone, Debug)]
pub struct GpuLevel {
    target: GpuTarget,
    /// Each cubin, lowest first, and then any PTX.
    images: Vec<ImageForm>,
}

impl GpuLevel {
    /// The levels for some architectures, best first.
    pub fn all(architectures: &BTreeSet<ComputeCapability>, tf32: bool) -> Vec<GpuLevel> {
        let mut levels = Vec::new();
        let mut portable = GpuLevel { target: GpuTarget::portable(tf32), images: vec![] };
        for &architecture in architectures {
            let target = GpuTarget::of(architecture, tf32);
            let is_exact = target != portable.target;
            let cubin = ImageForm { kind: ImageKind::Cubin, architecture, is_exact };
            if is_exact {
                levels.push(GpuLevel { target, images: vec![cubin] });
            } else {
                portable.images.push(cubin);
            }
        }
        if let Some(&architecture) = architectures.first() {
            portable.images.push(ImageForm { kind: ImageKind::Ptx, architecture, is_exact: false });
            levels.push(portable);
        }
        levels
    }

    /// What its kernels are scheduled for.
    pub fn processor(&self) -> Processor {
        Processor::Gpu(self.target)
    }

    /// Whether it has a cubin for just this architecture.
    pub fn is_for(&self, architecture: ComputeCapability) -> bool {
        self.cubins().any(|cubin| cubin.architecture == architecture)
    }

    fn cubins(&self) -> impl Iterator<Item = ImageForm> {
        self.images.iter().copied().filter(|form| form.kind == ImageKind::Cubin)
    }

    fn name(&self) -> String {
        let exact = self.images.iter().find(|form| form.is_exact);
        exact.map_or("cuda".into(), ImageForm::to_string)
    }

    /// What to have NVRTC make, for an image. PTX is also a by-product of a cubin.
    fn made_with(&self, image: ImageForm) -> ImageForm {
        let cubin = ImageForm { kind: ImageKind::Cubin, ..image };
        if self.images.contains(&cubin) { cubin } else { image }
    }
}

impl Executable {
    /// Compiles a program, as the passes have left it for a GPU, at each of the levels.
    pub fn for_gpus(
        program: &Program,
        memory: &MemoryPlan,
        levels: &[GpuLevel],
    ) -> Result<Executable, Error> {
        let nvrtc = Nvrtc::open()?;
        let (sources, weights) = LevelSource::all(nvrtc, program, memory, levels)?;
        // All the levels go to NVRTC together, so that they share the cores. No two levels have an
        // image of the same form, so each can then pick its own builds.
        let jobs =
            sources.iter().flat_map(|source| source.jobs(source.level.images.iter().copied()));
        let builds = nvrtc.compile(&Vec::from_iter(jobs))?;
        let finished = sources.iter().map(|source| source.finish(nvrtc, &builds)).collect();
        Ok(Executable { levels: finished, weights, triple: None, metadata: None })
    }

    /// The registers, shared memory and spills of each kernel, in each cubin that
    /// [`for_gpus`](Self::for_gpus) would make.
    pub fn cubin_text(
        program: &Program,
        memory: &MemoryPlan,
        levels: &[GpuLevel],
    ) -> Result<String, Error> {
        let nvrtc = Nvrtc::open()?;
        let mut table = UsageTable::default();
        for source in LevelSource::all(nvrtc, program, memory, levels)?.0 {
            for build in nvrtc.compile(&source.jobs(source.level.cubins()))? {
                table.add(&build, &source.module.0.catalogue.kernels);
            }
        }
        Ok(table.to_string())
    }
}

impl Module {
    /// The kernels as one file of PTX, for the lowest architecture of the level that they are of.
    pub fn ptx_text(&self, level: &GpuLevel) -> Result<String, Error> {
        let nvrtc = Nvrtc::open()?;
        let form = ImageForm { kind: ImageKind::Ptx, ..level.images[0] };
        nvrtc.check(form.architecture)?;
        let job = Job { source: &self.cuda_source(), form };
        Ok(nvrtc.compile(&[job])?.remove(0).ptx)
    }
}

/// A level that has been lowered and printed, but not compiled.
struct LevelSource<'a> {
    level: &'a GpuLevel,
    module: Module,
    /// The plan's kernels in each of an image's modules, and the module's CUDA C.
    parts: Vec<(Range<usize>, String)>,
    /// It has the last module to itself. A plan that launches nothing does without.
    transfer: Option<NamedKernel>,
}

impl<'a> LevelSource<'a> {
    /// One for each level, and the weights that they share.
    fn all(
        nvrtc: &Nvrtc,
        program: &Program,
        memory: &MemoryPlan,
        levels: &'a [GpuLevel],
    ) -> Result<(Vec<LevelSource<'a>>, Weights), Error> {
        let mut weights = Weights::default();
        let mut sources = Vec::new();
        for level in levels {
            level.images.iter().try_for_each(|form| nvrtc.check(form.architecture))?;
            let lowered = crate::plan::lower(program, memory, level.processor(), weights)?;
            weights = lowered.catalogue.weights.clone();
            let kernels = &lowered.catalogue.kernels;
            let print =
                |part: Range<usize>| (part.clone(), crate::emit::cuda::source(&kernels[part]));
            let mut parts: Vec<_> = split(kernels).into_iter().map(print).collect();
            let transfer = (!kernels.is_empty()).then(transfer_kernel);
            parts.extend(
                transfer.iter().map(|it| (0..0, crate::emit::cuda::source(slice::from_ref(it)))),
            );
            sources.push(LevelSource { level, module: Module(lowered), parts, transfer });
        }
        Ok((sources, weights))
    }

    /// What NVRTC must do for some of the images: for each in turn, a job for each module.
    fn jobs(&self, images: impl Iterator<Item = ImageForm>) -> Vec<Job<'_>> {
        let forms = images.filter(|&image| self.level.made_with(image) == image);
        let jobs = |form| self.parts.iter().map(move |(_, source)| Job { source, form });
        forms.flat_map(jobs).collect()
    }

    fn finish(&self, nvrtc: &Nvrtc, builds: &[Build]) -> CompiledLevel {
        let mut code = Vec::new();
        let mut images = Vec::new();
        for &image in &self.level.images {
            let ImageForm { kind, architecture, is_exact } = image;
            let mut modules = Vec::new();
            for build in builds.iter().filter(|build| build.form == self.level.made_with(image)) {
                let bytes = match kind {
                    ImageKind::Cubin => &build.cubin,
                    ImageKind::Ptx => build.ptx.as_bytes(),
                };
                modules.push(CudaModule { offset: code.len() as u64, bytes: bytes.len() as u64 });
                code.extend_from_slice(bytes);
            }
            let compiler = nvrtc.version;
            images.push(CudaImage { kind, architecture, is_exact, compiler, modules });
        }
        let mut manifest = self.module.manifest(Target::Cuda(images));
        for (module, (kernels, _)) in (0..).zip(&self.parts) {
            for kernel in &mut manifest.kernels[kernels.clone()] {
                kernel.module = module;
            }
        }
        let last = self.parts.len().saturating_sub(1) as u32;
        manifest.transfer =
            self.transfer.as_ref().map(|it| KernelEntry { module: last, ..entry(it) });
        CompiledLevel { name: self.level.name(), manifest, code }
    }
}

fn transfer_kernel() -> NamedKernel {
    let BuiltKernel { kernel, parameters, .. } = crate::schedule::transfer();
    NamedKernel { name: "transfer".into(), kernel, parameters }
}

/// Cuts the kernels into runs, each of which becomes a module.
fn split(kernels: &[NamedKernel]) -> Vec<Range<usize>> {
    let mut parts = Vec::new();
    let mut first = 0;
    let mut source_bytes = 0;
    for (end, kernel) in (1..).zip(kernels) {
        source_bytes += crate::emit::cuda::print_kernel(kernel).len();
        if source_bytes >= MODULE_SOURCE_BYTES || end == kernels.len() {
            parts.push(first..end);
            first = end;
            source_bytes = 0;
        }
    }
    parts
}
