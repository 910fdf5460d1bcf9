//! What a model looks like part of the way through the compiler.

use std::io::Write;
use std::path::Path;
use std::{fmt, fs};

use pdc_format::{Artifact, FormatError, Manifest, PlanStep};
use pdc_ir::{Program, text};

use crate::error::replace;
use crate::{Error, ErrorKind, Result};

/// The result of a [`Stage`](crate::Stage). It prints as text, with large weights left out.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Dump {
    /// That of a graph pass.
    Graph(Program),
    /// Any other.
    Text(String),
}

impl Dump {
    /// All that an artifact shows of how it was made: the kernels that its plan launches.
    pub fn of_artifact(path: impl AsRef<Path>) -> Result<Dump> {
        let path = path.as_ref();
        let bytes = fs::read(path).map_err(|cause| Error::reading(path, cause))?;
        let text =
            levels(&bytes).map_err(|cause| Error::new(ErrorKind::Model, cause).in_file(path));
        text.map(Dump::Text)
    }

    /// Writes a file. A graph becomes a whole `.pdir` model, with its large weights beside it.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        match self {
            Dump::Graph(program) => Ok(text::save(program, path.as_ref())?),
            Dump::Text(text) => replace(path.as_ref(), |sink| sink.write_all(text.as_bytes())),
        }
    }
}

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Dump::Graph(program) => f.write_str(&text::print(program)),
            Dump::Text(text) => f.write_str(text),
        }
    }
}

fn levels(bytes: &[u8]) -> Result<String, FormatError> {
    let mut text = String::from(
        "// An artifact holds no graph. These are the kernels that its plan launches.\n\
         // To see any other stage, dump the source model.\n",
    );
    let artifact = Artifact::parse(bytes)?;
    artifact.verify_weights()?;
    for level in artifact.levels() {
        if artifact.levels().len() > 1 {
            text += &format!("\n// For {}:\n", level.name()?.escape_debug());
        }
        text += &launches(&level.manifest()?);
    }
    Ok(text)
}

fn launches(manifest: &Manifest) -> String {
    let line = |step: &PlanStep| {
        let (action, origins) = match step {
            PlanStep::Launch(launch) => {
                let kernel = &manifest.kernels[launch.kernel as usize].name;
                (format!("launch {kernel}"), launch.origins.join(", "))
            }
            PlanStep::Custom(call) => {
                (format!("call {:?}", call.operator.name), call.origin.clone())
            }
            _ => return None,
        };
        Some(format!("{action}{}{origins}\n", if origins.is_empty() { "" } else { " @ " }))
    };
    manifest.plan.steps.iter().filter_map(line).collect()
}
