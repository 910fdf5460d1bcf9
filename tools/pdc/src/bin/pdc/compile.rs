//! `pdc compile`

use std::path::PathBuf;

use clap::Args;
use pdc_compiler::Result;

use crate::flags::{Compiling, spare_model};

#[derive(Args)]
pub struct Arguments {
    /// An .onnx or .pdir file
    model: PathBuf,
    /// The artifact to write. A failed compile leaves an existing one as it is
    #[arg(short, long, value_name = "OUT.pdc")]
    output: PathBuf,
    #[command(flatten)]
    compiling: Compiling,
}

impl Arguments {
    pub fn execute(self) -> Result<()> {
        spare_model(&self.model, &self.output)?;
        self.compiling.source(&self.model)?.compile()?.save(&self.output)
    }
}
