//! `pdc grad`

use std::path::PathBuf;

use clap::Args;
use pdc_driver::{Dump, Error, Result};
use pdc_passes::autodiff::{self, Request};

use crate::destinations::Destinations;
use crate::flags::{Compiling, parse_dim, usage};

#[derive(Args)]
pub struct Arguments {
    /// An ONNX, Paddle or .pdir model
    model: PathBuf,
    /// The model to write, with its large weights beside it
    #[arg(short, long, value_name = "OUT.pdir")]
    output: PathBuf,
    /// The scalar output to differentiate [default: the only one, or else "loss"]
    #[arg(long, value_name = "NAME")]
    of: Option<String>,
    /// An input, state or initializer whose gradient is wanted [default: each float input]
    #[arg(long, value_name = "NAME")]
    wrt: Vec<String>,
    /// Save memory by computing most of the forward pass a second time
    #[arg(long)]
    recompute: bool,
    /// Pin a symbolic dim to one size
    #[arg(long = "dim", value_name = "NAME=N", value_parser = parse_dim)]
    dims: Vec<(String, usize)>,
}

impl Arguments {
    pub fn execute(self) -> Result<()> {
        if !pdc_files::has_extension(&self.output, "pdir") {
            return Err(usage("the output is a model in text form: its name must end in .pdir"));
        }
        Destinations::default().models([&self.output]).check(&self.model, [])?;
        let pins = Compiling { dims: self.dims, ..Compiling::default() };
        let source = pins.source(&self.model)?;
        let request = Request { of: self.of, wrt: self.wrt };
        let options = autodiff::Options { recompute: self.recompute };
        let program = autodiff::differentiate(source.program(), &request, &options)
            .map_err(|error| Error::from(error).in_file(&self.model))?;
        Dump::Graph(program).save(&self.output)
    }
}
