//! The flags that change what a model computes or takes, and the report of what that costs.

use clap::{Args, ValueEnum};
use pdc_driver::Options;
use pdc_driver::tensors::Named;
use pdc_ir::Tensor;
use pdc_passes::{NarrowedWeight, Tie, WeightFormat};

use crate::console::{self, counted};

#[derive(Clone, Copy, ValueEnum)]
enum WeightFormatName {
    /// Half the size
    F16,
    /// A quarter of the size, with a scale for each output channel
    Int8,
    /// A seventh of the size, with a scale for each 32 weights
    Int4,
}

#[derive(Args, Default)]
pub struct Rewriting {
    /// Store the weights smaller, and report the error
    #[arg(long, value_name = "FORMAT")]
    weights: Option<WeightFormatName>,
    /// Keep an output in the model, as an input of the next run. A * matches the same text in both
    #[arg(long = "state", value_name = "OUTPUT=INPUT", value_parser = parse_tie)]
    ties: Vec<Tie>,
    /// Compute only the tokens of an encoder: the positions at which this input is 1
    #[arg(long, value_name = "MASK_INPUT")]
    unpad: Option<String>,
}

fn parse_tie(text: &str) -> Result<Tie, &'static str> {
    let (output, input) = text
        .split_once('=')
        .ok_or("expected OUTPUT=INPUT, such as 'present.*=past_key_values.*'")?;
    Ok(Tie { output: output.into(), input: input.into() })
}

impl Rewriting {
    /// One of the flags that were given.
    pub fn flag(&self) -> Option<&'static str> {
        let weights = self.weights.map(|_| "--weights");
        let state = self.ties.first().map(|_| "--state");
        weights.or(state).or(self.unpad.as_ref().map(|_| "--unpad"))
    }

    pub fn apply_to(&self, options: &mut Options) {
        options.ties.clone_from(&self.ties);
        options.unpad.clone_from(&self.unpad);
        options.weights = self.weights.map(|name| match name {
            WeightFormatName::F16 => WeightFormat::F16,
            WeightFormatName::Int8 => WeightFormat::Int8,
            WeightFormatName::Int4 => WeightFormat::Int4,
        });
    }
}

/// Tells how much smaller the weights are, and how far the worst is off.
pub fn report_weights(weights: &[NarrowedWeight]) {
    for NarrowedWeight { node, .. } in weights.iter().filter(|weight| weight.error.is_none()) {
        let text =
            format!("the weights of {node} stay as they are: they have a value out of range");
        console::remark("note", text);
    }
    let errors = || weights.iter().filter_map(|weight| Some((weight.error?, weight)));
    let Some((error, worst)) = errors().max_by(|a, b| a.0.total_cmp(&b.0)) else {
        return console::remark("note", "the model has no weights that --weights can shrink");
    };
    let megabytes = |bytes: fn(&NarrowedWeight) -> usize| {
        errors().map(|(_, weight)| bytes(weight)).sum::<usize>() as f64 / 1e6
    };
    let text = format!(
        "{} went from {:.2} MB to {:.2} MB. The largest error is {}, in {}",
        counted(errors().count(), "weight"),
        megabytes(|weight| weight.bytes_before),
        megabytes(|weight| weight.bytes_after),
        percent(error),
        worst.node,
    );
    console::remark("note", text);
}

/// A table of how far each output is from its exact value.
pub fn output_errors(found: &Named, exact: &Named) -> String {
    let mut rows = vec![["output", "error", "largest difference"].map(String::from)];
    for ((name, found), (_, exact)) in found.iter().zip(exact) {
        let [error, largest] = match found.shape() == exact.shape() {
            true => distance(found, exact),
            false => [format!("it is {}, not {}", found.ty(), exact.ty()), String::new()],
        };
        rows.push([console::name(name), error, largest]);
    }
    console::table(&rows, 0)
}

fn distance(found: &Tensor, exact: &Tensor) -> [String; 2] {
    let mut values = 0.0;
    let mut changes = 0.0;
    let mut largest = 0.0;
    for (found, exact) in found.scalars().zip(exact.scalars()) {
        let found = found.to_f64();
        let exact = exact.to_f64();
        let is_same = found == exact || (found.is_nan() && exact.is_nan());
        let change = if is_same { 0.0 } else { (found - exact).abs() };
        values += if exact.is_finite() { exact * exact } else { 0.0 };
        changes += change * change;
        largest = std::cmp::max_by(largest, change, f64::total_cmp);
    }
    let error = if changes == 0.0 { 0.0 } else { f64::sqrt(changes / values) };
    [percent(error), format!("{largest:.2e}")]
}

fn percent(share: f64) -> String {
    format!("{:.3}%", 100.0 * share)
}
