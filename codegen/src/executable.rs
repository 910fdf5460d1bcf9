//! The parts of an artifact: a manifest and code for each level, and the weights that they share.

use std::io::{self, Write};

use pdc_format::Manifest;
use target_lexicon::Triple;

use crate::plan::Weights;

/// A compiled model.
pub struct Executable {
    /// Best first.
    pub(crate) levels: Vec<CompiledLevel>,
    pub(crate) weights: Weights,
    /// The platform, unless the code is for a GPU.
    pub(crate) triple: Option<Triple>,
    /// What the artifact is to hold that no run needs.
    pub metadata: Option<Vec<u8>>,
}

/// The whole model, for one kind of machine.
pub(crate) struct CompiledLevel {
    pub name: String,
    pub manifest: Manifest,
    pub code: Vec<u8>,
}

impl Executable {
    /// Writes the bytes of a `.pdc` file.
    pub fn write(&self, sink: impl Write) -> io::Result<()> {
        let levels =
            self.levels.iter().map(|level| (&*level.name, &level.manifest, &level.code[..]));
        let metadata = self.metadata.as_deref();
        pdc_format::write_with_metadata(
            sink,
            &Vec::from_iter(levels),
            &self.weights.layout,
            metadata,
        )
    }

    /// The bytes of a `.pdc` file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write(&mut bytes).expect("writing to a vector cannot fail");
        bytes
    }
}
