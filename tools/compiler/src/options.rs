//! The choices of one compilation.

use std::collections::{BTreeMap, BTreeSet};

use pdc_codegen::{Generator, GpuLevel, Machine};
use pdc_format::ComputeCapability;
use pdc_ir::Type;
use pdc_ir::custom::{Failure, ShapeRules, Site};
use pdc_passes::processor::GpuTarget;
use pdc_passes::{Processor, Tie, WeightFormat};

use crate::{Error, ErrorKind, Result, Stage};

/// What turns kernels into machine code. The default is the fastest for CPUs that is built in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// Cranelift, for CPUs. Its vectors have 128 bits.
    #[cfg_attr(not(feature = "llvm"), default)]
    Cranelift,
    /// LLVM, for CPUs at their full vector width. It needs the `llvm` feature.
    #[cfg_attr(feature = "llvm", default)]
    Llvm,
    /// CUDA C and NVRTC, for NVIDIA GPUs.
    Cuda,
}

/// How to compile. The default leaves dims symbolic and runs every pass.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// The symbolic dims of inputs that take one fixed size, by name.
    pub dims: BTreeMap<String, usize>,
    /// The [optional](Stage::optional) passes to leave out.
    pub disabled_passes: BTreeSet<String>,
    /// The source's names of values or nodes that become [outputs too](pdc_ir::Program::keeping).
    pub keep: Vec<String>,
    /// The code generator.
    pub backend: Backend,
    /// The [levels](Self::with_cpu) of the instruction set. The default is `native`, or the lowest
    /// if the target is not this machine.
    pub cpu: Option<String>,
    /// The triple of the machine that will run the code, by default this one.
    pub target: Option<String>,
    /// The GPUs that [`Backend::Cuda`] compiles for. If empty, this machine's first.
    pub architectures: BTreeSet<ComputeCapability>,
    /// Whether [`Backend::Cuda`] may cut the operands of `f32` products to 11 bits, so that they
    /// run on tensor cores.
    pub tf32: bool,
    /// The [custom operators](Self::with_operator) that a model may use.
    pub operators: ShapeRules,
    /// A smaller form to store the weights in, which changes the results.
    pub weights: Option<WeightFormat>,
    /// The outputs that a session keeps as the inputs of its next run.
    pub ties: Vec<Tie>,
    /// The input that masks an encoder's padding, which is then not computed, and comes out as zero.
    pub unpad: Option<String>,
    /// Which [form](Self::with_precision) to take, of a language model whose folder has several.
    pub precision: Option<String>,
}

impl Options {
    /// Pins a symbolic dim.
    #[must_use]
    pub fn with_dim(mut self, name: impl Into<String>, size: usize) -> Options {
        self.dims.insert(name.into(), size);
        self
    }

    /// Stores the weights in a smaller form. [`Source::narrowed_weights`](crate::Source::narrowed_weights)
    /// tells the error.
    #[must_use]
    pub fn with_weights(mut self, format: WeightFormat) -> Options {
        self.weights = Some(format);
        self
    }

    /// Keeps an output in the session, as an input of the next run. The names may have a [`*`](Tie).
    #[must_use]
    pub fn with_state(mut self, output: impl Into<String>, input: impl Into<String>) -> Options {
        self.ties.push(Tie { output: output.into(), input: input.into() });
        self
    }

    /// Computes only the positions at which this input, of shape `[batch, sequence]`, is 1.
    #[must_use]
    pub fn with_unpadding(mut self, mask: impl Into<String>) -> Options {
        self.unpad = Some(mask.into());
        self
    }

    /// Chooses among the ONNX files in a language model's folder, by a suffix such as `q4`, `fp32`
    /// for none, or a file's whole name without `.onnx`. The default is the most accurate.
    #[must_use]
    pub fn with_precision(mut self, name: impl Into<String>) -> Options {
        self.precision = Some(name.into());
        self
    }

    /// Leaves out a pass that only optimises.
    #[must_use]
    pub fn without_pass(mut self, name: impl Into<String>) -> Options {
        self.disabled_passes.insert(name.into());
        self
    }

    /// Chooses the code generator.
    #[must_use]
    pub fn with_backend(mut self, backend: Backend) -> Options {
        self.backend = backend;
        self
    }

    /// Chooses the level of the instruction set: `native`, `x86-64-v2` to `x86-64-v4`, `armv8-a`, and
    /// so on. Several with commas between, or `all`, give an artifact that picks one as it loads.
    #[must_use]
    pub fn with_cpu(mut self, levels: impl Into<String>) -> Options {
        self.cpu = Some(levels.into());
        self
    }

    /// Compiles for the platform with this triple, such as `aarch64-linux-android`.
    #[must_use]
    pub fn with_target(mut self, triple: impl Into<String>) -> Options {
        self.target = Some(triple.into());
        self
    }

    /// Declares a custom operator, with the rule that gives the types of its outputs. Its function
    /// goes to [`Model::with_functions`](pdc_runtime::Model::with_functions), under the same
    /// name and version.
    #[must_use]
    pub fn with_operator(
        mut self,
        name: impl Into<String>,
        version: u32,
        rule: impl Fn(&Site) -> Result<Vec<Type>, Failure> + Send + Sync + 'static,
    ) -> Options {
        self.operators = self.operators.with(name, version, rule);
        self
    }

    /// Adds a GPU for [`Backend::Cuda`] to compile for.
    #[must_use]
    pub fn with_architecture(mut self, architecture: ComputeCapability) -> Options {
        self.architectures.insert(architecture);
        self
    }

    /// What the graph passes run for, whose result all the levels of an artifact for GPUs share.
    pub(crate) fn processor_for_passes(&self) -> Result<Processor> {
        Ok(match self.backend {
            Backend::Cuda => Processor::Gpu(GpuTarget::portable(self.tf32)),
            _ => self.machine()?.processor(),
        })
    }

    /// That of the one level to show or check. Kernels can be shown with no GPU named or present.
    pub(crate) fn processor(&self) -> Result<Processor> {
        if self.backend == Backend::Cuda
            && let Ok(level) = self.gpu_level()
        {
            return Ok(level.processor());
        }
        self.processor_for_passes()
    }

    /// The one CPU to show or check: the best that runs here, or else the lowest.
    pub(crate) fn machine(&self) -> Result<Machine> {
        let mut machines = self.machines()?;
        Ok(machines.swap_remove(machines.iter().rposition(Machine::runs_here).unwrap_or(0)))
    }

    /// The CPUs to compile for, lowest first, with their code generator.
    pub(crate) fn machines(&self) -> Result<Vec<Machine>> {
        let generator = match self.backend {
            Backend::Llvm => Generator::Llvm,
            _ => Generator::Cranelift,
        };
        Machine::named(generator, self.target.as_deref(), self.cpu.as_deref())
            .map_err(|cause| Error::new(ErrorKind::Usage, cause))
    }

    /// The one level for GPUs to show or check: that of this machine's first if it is among those to
    /// compile for, or else that of the lowest.
    pub(crate) fn gpu_level(&self) -> Result<GpuLevel> {
        let mut gpus = self.gpus()?;
        let levels = GpuLevel::all(&gpus, self.tf32);
        if gpus.len() > 1
            && let Ok(own) = pdc_runtime::cuda::architecture(0)
            && gpus.contains(&own)
        {
            gpus = [own].into();
        }
        let shown = gpus.first().and_then(|&gpu| levels.into_iter().find(|it| it.is_for(gpu)));
        Ok(shown.expect("there is an architecture, and each has a level"))
    }

    /// The levels for GPUs to compile, best first.
    pub(crate) fn gpu_levels(&self) -> Result<Vec<GpuLevel>> {
        Ok(GpuLevel::all(&self.gpus()?, self.tf32))
    }

    /// The architectures to compile for. Only if none is named does this need a GPU.
    fn gpus(&self) -> Result<BTreeSet<ComputeCapability>> {
        if !self.architectures.is_empty() {
            return Ok(self.architectures.clone());
        }
        let own = pdc_runtime::cuda::architecture(0).map_err(|error| {
            let advice = "to compile without a GPU, name an architecture, as in --arch sm_90";
            Error::new(ErrorKind::Model, format_args!("{error}\n{advice}"))
        })?;
        Ok([own].into())
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.backend != Backend::Cuda && (self.tf32 || !self.architectures.is_empty()) {
            let flag = if self.tf32 { "--tf32" } else { "--arch" };
            return Err(Error::new(ErrorKind::Usage, format_args!("{flag} needs --backend cuda")));
        }
        let names_cpu = self.cpu.is_some() || self.target.is_some();
        if names_cpu && self.backend == Backend::Cuda {
            let cause = "--cpu and --target are for CPUs: --arch names a GPU";
            return Err(Error::new(ErrorKind::Usage, cause));
        }
        if names_cpu || self.backend == Backend::Llvm {
            self.machine()?;
        }
        for name in &self.disabled_passes {
            if !Stage::named(name)?.optional {
                let cause = format!("{name} cannot be disabled: the stages after it need its work");
                return Err(Error::new(ErrorKind::Usage, cause));
            }
        }
        Ok(())
    }
}
