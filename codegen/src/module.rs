//! A lowered program, and the artifact that it compiles to.

use pdc_format::abi::Tile;
use pdc_format::{Import, KernelEntry, Manifest, Target};
use pdc_ir::Program;
use pdc_passes::{MemoryPlan, Processor};

use crate::executable::{CompiledLevel, Executable};
use crate::kernel::Kernel;
use crate::plan::{Lowered, NamedKernel, PlanText, Weights};
use crate::{Error, Machine, SourceMap};

/// A plan with its kernels and weights, for any machine with one kind of processor.
pub struct Module(pub(crate) Lowered);

/// Lowers a program that has been through all the passes for a processor, with its memory plan.
pub fn lower(
    program: &Program,
    memory: &MemoryPlan,
    processor: Processor,
) -> Result<Module, Error> {
    crate::plan::lower(program, memory, processor, Weights::default()).map(Module)
}

impl Module {
    /// The kernel IR of each kernel.
    pub fn kernels_text(&self) -> String {
        let kernels = self.0.catalogue.kernels.iter();
        let texts =
            kernels.map(|named| named.kernel.display(&named.name, &named.parameters).to_string());
        texts.collect::<Vec<_>>().join("\n")
    }

    /// The kernels as CUDA C. The module must have been lowered for a GPU.
    pub fn cuda_source(&self) -> String {
        crate::emit::cuda::source(&self.0.catalogue.kernels)
    }

    /// The name of each kernel, with its CUDA C if it is for a GPU, or else its kernel IR.
    pub fn listings(&self) -> impl Iterator<Item = (&str, String)> {
        self.0.catalogue.kernels.iter().map(|named| {
            let text = match named.kernel.threads {
                Some(_) => crate::emit::cuda::print_kernel(named),
                None => named.kernel.display(&named.name, &named.parameters).to_string(),
            };
            (named.name.as_str(), text)
        })
    }

    /// Where the parts of the program are in the plan.
    pub fn source_map(&self) -> &SourceMap {
        &self.0.source_map
    }

    /// The steps of the plan.
    pub fn plan_text(&self) -> String {
        PlanText::new(&self.0).to_string()
    }

    /// Generates machine code.
    pub fn emit(&self, machine: &Machine) -> Result<Executable, Error> {
        let kernels: Vec<Kernel> =
            self.0.catalogue.kernels.iter().map(|named| named.kernel.clone()).collect();
        let is_called = |tile: &Tile| kernels.iter().any(|kernel| kernel.tiles.contains(tile));
        let tiles: Vec<Tile> = Tile::ALL.iter().copied().filter(is_called).collect();
        let code = crate::emit::native::emit(&kernels, &tiles, machine)?;

        let import = |tile: &Tile| Import { name: tile.name().into(), version: tile.version() };
        let imports = tiles.iter().map(import).collect();
        let target = Target::Cpu(machine.needs(&tiles));
        let mut manifest = self.manifest(target);
        manifest.imports = imports;
        for (kernel, offset) in manifest.kernels.iter_mut().zip(code.offsets) {
            kernel.offset = offset;
        }
        let levels = vec![CompiledLevel { name: machine.name.into(), manifest, code: code.bytes }];
        let weights = self.0.catalogue.weights.clone();
        Ok(Executable { levels, weights, triple: Some(machine.triple.clone()), metadata: None })
    }

    /// The manifest, but for its imports and where each kernel's code is.
    pub(crate) fn manifest(&self, target: Target) -> Manifest {
        let Lowered { inputs, outputs, states, plan, catalogue, .. } = &self.0;
        Manifest {
            target,
            inputs: inputs.clone(),
            outputs: outputs.clone(),
            states: states.clone(),
            plan: plan.clone(),
            kernels: catalogue.kernels.iter().map(entry).collect(),
            imports: Vec::new(),
            transfer: None,
        }
    }
}

impl Executable {
    /// Compiles the same model, as the passes have left it, for a better machine than any so far.
    /// If that changes nothing, the lower level serves for both.
    pub fn add_level(
        &mut self,
        program: &Program,
        memory: &MemoryPlan,
        machine: &Machine,
    ) -> Result<(), Error> {
        let lowered =
            crate::plan::lower(program, memory, machine.processor(), self.weights.clone());
        let Executable { levels, weights, .. } = Module(lowered?).emit(machine)?;
        self.weights = weights;
        for new in levels {
            if !self.levels.iter().any(|old| old.code == new.code && old.manifest == new.manifest) {
                self.levels.insert(0, new);
            }
        }
        Ok(())
    }
}

/// What a manifest says of a kernel, but for where its code is.
pub(crate) fn entry(NamedKernel { name, kernel, .. }: &NamedKernel) -> KernelEntry {
    KernelEntry {
        name: name.clone(),
        threads: kernel.threads.map_or(1, |threads| threads as u32),
        shared_bytes: kernel.shared_bytes as u32,
        starts_early: kernel.threads.is_some() && !kernel.starts_late,
        ..KernelEntry::default()
    }
}
