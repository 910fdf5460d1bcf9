//! The parts of an artifact: a manifest and code for each level, and the weights that they share.

use std::io::{self, Write};

use pdc_format::Manifest;
use pdc_ir::Program;
use pdc_passes::MemoryPlan;
use target_lexicon::Triple;

use crate::plan::Weights;
use crate::{Error, Machine, Module};

/// A compiled model.
pub struct Executable {
    /// Best first.
    pub(crate) levels: Vec<CompiledLevel>,
    pub(crate) weights: Weights,
    /// The platform, unless the code is for a GPU.
    pub(crate) triple: Option<Triple>,
}

/// The whole model, for one kind of machine.
pub(crate) struct CompiledLevel {
    pub name: String,
    pub manifest: Manifest,
    pub code: Vec<u8>,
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

    /// Writes the bytes of a `.pdc` file.
    pub fn write(&self, sink: impl Write) -> io::Result<()> {
        let levels =
            self.levels.iter().map(|level| (&*level.name, &level.manifest, &level.code[..]));
        pdc_format::write(sink, &Vec::from_iter(levels), &self.weights.layout)
    }

    /// The bytes of a `.pdc` file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write(&mut bytes).expect("writing to a vector cannot fail");
        bytes
    }
}
