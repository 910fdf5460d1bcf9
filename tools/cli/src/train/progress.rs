//! What `pdc train` shows while it works.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use pdc_driver::Result;
use pdc_ir::DType;
use pdc_train::job::Reporter;
use pdc_train::{Event, History, Step};

use crate::{console, inputs};

const TEMPLATE: &str = "{prefix} [{bar:30}] {pos}/{len} steps, {eta} left, {msg}";

pub struct ConsoleReporter;

impl Reporter for ConsoleReporter {
    fn note(&self, text: &str) {
        console::remark("note", text);
    }

    fn note_rounding(&self, input: &str, dtype: DType) {
        inputs::note_rounding(input, dtype);
    }

    fn observer(&self, epochs: u64, batches: u64) -> impl FnMut(Event, &History) -> Result<()> {
        let progress = Progress::new(epochs, batches);
        move |event, history| progress.show(event, history)
    }
}

pub fn list_parameters(step: &Step) -> Result<()> {
    let mut rows = Vec::new();
    let mut values = 0;
    for parameter in step.parameters() {
        let remarks =
            [(parameter.is_sharded, "sharded"), (parameter.is_lazy, "only the rows looked up")];
        let remarks: Vec<_> = remarks.iter().filter(|it| it.0).map(|it| it.1).collect();
        rows.push([console::name(&parameter.name), parameter.ty.to_string(), remarks.join(", ")]);
        values += parameter.ty.count().as_size().unwrap_or_default();
    }
    let counts = [console::counted(rows.len(), "parameter"), console::counted(values, "value")];
    let table = console::indent(&console::table(&rows, 0));
    let workers = match step.recipe().workers {
        1 => String::new(),
        count => format!(" on {count} workers"),
    };
    console::print(format_args!("training {} of {}{workers}:\n{table}", counts[0], counts[1]))
}

/// A line for each epoch, and a bar if standard error is a terminal.
struct Progress {
    bar: ProgressBar,
    epochs: u64,
}

impl Progress {
    fn new(epochs: u64, batches: u64) -> Progress {
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is well formed");
        let bar = ProgressBar::new(epochs.saturating_mul(batches));
        let bar = bar.with_style(style.progress_chars("=> ")).with_finish(ProgressFinish::AndClear);
        Progress { bar, epochs }
    }

    fn show(&self, event: Event, history: &History) -> Result<()> {
        let Progress { bar, epochs } = self;
        let done = history.epochs().len();
        let steps = history.steps();
        let line = match event {
            Event::Resumed(path) => {
                // The steps of the earlier run must not count as this one's speed.
                bar.update(|state| state.set_pos(steps));
                bar.reset_eta();
                format!("resuming after step {steps}, from {}", path.display())
            }
            Event::Adjusted { setting, from, to } => {
                format!("the {setting} was {from}, and is now {to}")
            }
            Event::Finished(results) => format!("epoch {done}/{epochs}: {results}"),
            _ => {
                bar.set_prefix(format!("epoch {}/{epochs}", done + 1));
                bar.set_message(format!("loss {:.4}", history.loss()));
                bar.set_position(steps);
                return Ok(());
            }
        };
        bar.suspend(|| console::print(line))
    }
}
