//! A lowered program, and the artifact that it compiles to.

use std::io::{self, Write};

use pdc_format::abi::Tile;
use pdc_format::{Cpu, Import, KernelEntry, Manifest, Target, WeightsLayout};
use pdc_ir::{Program, Tensor};
use pdc_passes::{MemoryPlan, Processor};

use crate::Error;
use crate::kernel::Kernel;
use crate::plan::{Lowered, PlanText};

/// A plan with its kernels and weights, for any machine with one kind of processor.
pub struct Module(Lowered);

/// The parts of an artifact.
pub struct Executable {
    manifest: Manifest,
    code: Vec<u8>,
    weights: WeightsLayout<Tensor>,
}

/// Lowers a program that has been through all the passes for a processor, with its memory plan.
pub fn lower(
    program: &Program,
    memory: &MemoryPlan,
    processor: Processor,
) -> Result<Module, Error> {
    crate::plan::lower(program, memory, processor).map(Module)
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
        crate::cuda::source(&self.0.catalogue.kernels)
    }

    /// The steps of the plan.
    pub fn plan_text(&self) -> String {
        PlanText::new(&self.0).to_string()
    }

    /// Generates machine code.
    pub fn emit(&self, cpu: &Cpu) -> Result<Executable, Error> {
        let Lowered { inputs, outputs, states, plan, catalogue } = &self.0;
        let kernels: Vec<Kernel> =
            catalogue.kernels.iter().map(|named| named.kernel.clone()).collect();
        let is_called = |tile: &Tile| kernels.iter().any(|kernel| kernel.tiles.contains(tile));
        let tiles: Vec<Tile> = Tile::ALL.iter().copied().filter(is_called).collect();
        let code = crate::cranelift::emit(&kernels, &tiles, cpu)?;

        let entries = catalogue.kernels.iter().zip(code.offsets);
        let import = |tile: &Tile| Import { name: tile.name().into(), version: tile.version() };
        let manifest = Manifest {
            target: Target::Cpu(cpu.clone()),
            inputs: inputs.clone(),
            outputs: outputs.clone(),
            states: states.clone(),
            plan: plan.clone(),
            kernels: entries
                .map(|(named, offset)| KernelEntry { name: named.name.clone(), offset, threads: 1 })
                .collect(),
            imports: tiles.iter().map(import).collect(),
        };
        Ok(Executable { manifest, code: code.bytes, weights: catalogue.weights.clone() })
    }
}

impl Executable {
    /// Writes the bytes of a `.pdc` file.
    pub fn write(&self, sink: impl Write) -> io::Result<()> {
        pdc_format::write(sink, &self.manifest, &self.code, &self.weights)
    }
}
