//! `pdc inspect`

use std::path::PathBuf;

use clap::Args;
use pdc_driver::Result;
use pdc_runtime::{LevelInfo, MemoryProfile, Model, Size, Target, TensorInfo};
use serde_json::{Value, json};

use crate::flags::{Compiling, Running};
use crate::inputs::{Feed, InputFiles};
use crate::mapped::unless_rewritten;
use crate::{console, products};

#[derive(Args)]
pub struct Arguments {
    /// An ONNX, Paddle, .pdir or .pdc model. With inputs, it runs once to measure its memory
    model: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    inputs: InputFiles,
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    compiling: Compiling,
}

impl Arguments {
    pub fn execute(self) -> Result<()> {
        let report = unless_rewritten(&self.model, || self.examine());
        let report = report.map_err(|error| error.in_file(&self.model))?;
        if self.json { console::print_json(&report.json()) } else { console::print(report.text()) }
    }

    fn examine(&self) -> Result<Description> {
        let given = self.inputs.read()?;
        let model = self.running.resources.configure(self.compiling.model(&self.model)?);
        let mut memory = None;
        if !self.inputs.is_empty() {
            let feed = Feed::new(given, &model)?;
            memory = Some(self.running.session(&model).profile(feed.views())?.memory);
        }
        Ok(Description { model, memory })
    }
}

struct Description {
    model: Model,
    memory: Option<MemoryProfile>,
}

impl Description {
    fn signature(&self) -> [(&'static str, &[TensorInfo]); 3] {
        let model = &self.model;
        [("inputs", model.inputs()), ("outputs", model.outputs()), ("states", model.states())]
    }

    /// Each size in bytes, with its key and its meaning.
    fn sizes(&self) -> Vec<(&'static str, u64, &'static str)> {
        let mut sizes = vec![
            ("code_bytes", self.model.code_bytes() as u64, "machine code"),
            (
                "weight_bytes",
                self.model.weight_bytes() as u64,
                "weights, which match their checksum",
            ),
        ];
        if let Some(memory) = self.memory {
            sizes.extend([
                ("arena_bytes", memory.arena_bytes, "the arena of intermediate tensors"),
                (
                    "peak_live_bytes",
                    memory.peak_live_bytes,
                    "the most of them that is live at once",
                ),
                ("unshared_bytes", memory.unshared_bytes, "all of them, with no reuse"),
                ("slot_bytes", memory.slot_bytes, "outputs, states and loop-carried values"),
            ]);
        }
        sizes
    }

    fn custom_operators(&self) -> Vec<[String; 2]> {
        let row = |(name, version)| [console::name(name), format!("version {version}")];
        self.model.custom_operators().map(row).collect()
    }

    fn json(&self) -> Value {
        let level = |level: &LevelInfo| json!({"name": level.name, "chosen": level.is_chosen});
        let operator = |(name, version)| json!({"name": name, "version": version});
        let mut report = json!({
            "target": self.model.target().to_string(),
            "levels": self.model.levels().iter().map(level).collect::<Value>(),
            "custom_operators": self.model.custom_operators().map(operator).collect::<Value>(),
            "products": products::list(&self.model),
            "kernels": self.model.kernels().collect::<Vec<_>>(),
        });
        for (key, tensors) in self.signature() {
            report[key] = tensors.iter().map(tensor_json).collect();
        }
        for (key, bytes, _) in self.sizes() {
            report[key] = bytes.into();
        }
        report
    }

    fn text(&self) -> String {
        let mut sections = vec![("target", self.model.target().to_string())];
        if self.model.levels().len() > 1 {
            let rows: Vec<_> = self.model.levels().iter().map(level_row).collect();
            sections.push(("levels", console::table(&rows, 0)));
        }
        for (title, tensors) in self.signature() {
            let rows: Vec<_> = tensors.iter().map(tensor_row).collect();
            sections.push((title, console::table(&rows, 0)));
        }
        let sizes = self.sizes().into_iter();
        let sizes: Vec<_> =
            sizes.map(|(_, bytes, what)| [bytes.to_string(), what.into()]).collect();
        sections.push(("bytes", console::table(&sizes, 1)));
        sections.push(("custom operators", console::table(&self.custom_operators(), 0)));
        sections.push(("products", products::text(&self.model)));
        sections.push(("kernels", self.model.kernels().collect::<Vec<_>>().join("\n")));

        let filled = sections.iter().filter(|(_, body)| !body.is_empty());
        filled.map(|(title, body)| format!("{title}:\n{}\n", console::indent(body))).collect()
    }
}

fn level_row(level: &LevelInfo) -> [String; 2] {
    // Only a run opens a GPU, so the level for this machine's may not be known.
    let remark = match level.target {
        _ if !level.is_chosen => "",
        Some(Target::Cuda(_)) => "shown here",
        _ => "runs here",
    };
    [console::name(&level.name), remark.into()]
}

fn tensor_row(tensor: &TensorInfo) -> [String; 3] {
    let remark = if tensor.optional { "optional" } else { "" };
    [console::name(&tensor.name), tensor.to_string(), remark.into()]
}

fn tensor_json(tensor: &TensorInfo) -> Value {
    let size = |size: &Size| match size {
        Size::Fixed(size) => json!(size),
        symbolic => json!(symbolic.to_string()),
    };
    json!({
        "name": tensor.name,
        "dtype": tensor.dtype.name(),
        "shape": tensor.shape.iter().map(size).collect::<Value>(),
        "optional": tensor.optional,
    })
}
