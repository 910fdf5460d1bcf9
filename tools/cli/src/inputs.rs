//! The inputs of a run: read from files, or made up.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use clap::Args;
use pdc_driver::tensors::{self, Named};
use pdc_driver::{Error, ErrorKind, Result};
use pdc_format::ragged;
use pdc_ir::{DType, Scalar, Symbol, Tensor};
use pdc_runtime::{Model, Outputs, Size, TensorInfo, TensorView};

use crate::console;

#[derive(Args)]
#[command(next_help_heading = "Inputs")]
pub struct InputFiles {
    /// A .npz or .safetensors file of inputs, under the model's own names
    #[arg(long = "inputs", value_name = "FILE")]
    archives: Vec<PathBuf>,
    /// One input, from a .npy file, or an ONNX tensor in a .pb file
    #[arg(long = "input", value_name = "NAME=FILE", value_parser = parse_input)]
    arrays: Vec<(String, PathBuf)>,
}

fn parse_input(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (name, path) = text.split_once('=').ok_or("expected NAME=FILE.npy, or use --inputs")?;
    Ok((name.into(), path.into()))
}

impl InputFiles {
    pub fn is_empty(&self) -> bool {
        self.archives.is_empty() && self.arrays.is_empty()
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.archives.iter().chain(self.arrays.iter().map(|(_, path)| path))
    }

    /// Reads every file. Names, ranks and sizes are left for the run to check.
    pub fn read(&self) -> Result<Named> {
        let mut given = Named::new();
        for path in &self.archives {
            given.extend(tensors::read(path)?);
        }
        for (name, path) in &self.arrays {
            given.push((name.clone(), tensors::read_array(path)?));
        }
        Ok(given)
    }
}

/// Gives each tensor the element type that is needed under its name.
pub fn convert(mut given: Named, needed: &HashMap<&str, DType>) -> Result<Named> {
    for (name, tensor) in &mut given {
        let Some(&dtype) = needed.get(name.as_str()) else { continue };
        let converted = tensors::convert(name, tensor, dtype)?;
        if converted.rounded {
            note_rounding(name, dtype);
        }
        *tensor = converted.tensor;
    }
    Ok(given)
}

pub fn note_rounding(name: &str, dtype: DType) {
    console::remark("note", format_args!("input {name:?} is rounded from f64 to {dtype}"));
}

/// Inputs in the form that a compiled model takes.
pub struct Feed(Vec<(String, pdc_runtime::Tensor)>);

impl Feed {
    pub fn new(mut given: Named, model: &Model) -> Result<Feed> {
        let inputs = model.inputs().iter().map(|input| (input.name.as_str(), input.optional));
        tensors::name_lone_array(&mut given, inputs);
        let needed = model.inputs().iter().map(|input| (input.name.as_str(), input.dtype));
        let mut feed = Vec::new();
        for (name, tensor) in convert(given, &needed.collect())? {
            feed.push((name, tensors::to_runtime(&tensor)?));
        }
        Ok(Feed(feed))
    }

    pub fn views(&self) -> impl Iterator<Item = (&str, TensorView<'_>)> {
        self.0.iter().map(|(name, tensor)| (name.as_str(), tensor.view()))
    }
}

/// Copies the outputs of a run, with their names.
pub fn named_outputs(outputs: &Outputs) -> Result<Named> {
    outputs.iter().map(|(name, it)| Ok((name.into(), tensors::from_runtime(it)?))).collect()
}

/// The size of a symbolic dim that first appears on a first axis, which is mostly a batch.
const LEADING_SIZE: usize = 1;
/// That of any other: a short text, or an image that survives five halvings.
const OTHER_SIZE: usize = 64;
const MAX_MADE_UP_BYTES: usize = 1 << 32;

/// Makes up the inputs that have no default, with the `chosen` sizes for symbolic dims.
///
/// Floats lie in `0..1`. Integers are 1 and flags true, which suits both indices and masks.
pub fn make_up(model: &Model, chosen: &BTreeMap<String, usize>) -> Result<Named> {
    let required = || model.inputs().iter().filter(|input| !input.optional);
    let chosen_for = |symbol| Symbol::size(symbol).look_up(|name| chosen.get(name).copied());
    let mut sizes = BTreeMap::new();
    for input in required() {
        for (axis, size) in input.shape.iter().enumerate() {
            if let Size::Symbolic(symbol) | Size::OneMore(symbol) = size {
                let default = if axis + input.levels == 0 { LEADING_SIZE } else { OTHER_SIZE };
                sizes
                    .entry(symbol.as_str())
                    .or_insert(chosen_for(symbol.as_str()).unwrap_or(default));
            }
        }
    }
    if let Some(unknown) = chosen.keys().find(|name| !sizes.contains_key(name.as_str())) {
        let known: Vec<_> = sizes.keys().collect();
        let cause = format!("no input has the dim {unknown:?}: the symbolic dims are {known:?}");
        return Err(Error::new(ErrorKind::Data, cause));
    }
    let defaulted = sizes.iter().filter(|(symbol, _)| chosen_for(**symbol).is_none());
    let defaulted: Vec<_> = defaulted.map(|(symbol, size)| format!("{symbol}={size}")).collect();
    if !defaulted.is_empty() {
        let sizes = defaulted.join(", ");
        console::remark("note", format_args!("made-up inputs have {sizes}: choose with --dim"));
    }
    let made = required().map(|input| Ok((input.name.clone(), made_up(input, &sizes)?)));
    let mut made: Named = made.collect::<Result<_>>()?;
    divide_evenly(&mut made);
    Ok(made)
}

/// Gives the sequences of each ragged tensor lengths that are as equal as can be.
fn divide_evenly(tensors: &mut Named) {
    let kinds = tensors.iter().map(|(name, x)| (name.as_str(), x.dtype(), x.shape().len()));
    for (rows, levels) in ragged::levels(kinds).into_iter().enumerate() {
        let mut entries = tensors[rows].1.shape().first().copied().unwrap_or(0);
        for level in levels.into_iter().rev() {
            let length = tensors[level].1.count();
            let sequences = length.saturating_sub(1);
            let offset =
                |at: usize| Scalar::Int(at as i128 * entries as i128 / sequences.max(1) as i128);
            tensors[level].1 = Tensor::from_fn(DType::I64, &[length], offset);
            entries = sequences;
        }
    }
}

fn made_up(input: &TensorInfo, sizes: &BTreeMap<&str, usize>) -> Result<Tensor> {
    let size = |size: &Size| match size {
        Size::Fixed(size) => *size,
        Size::OneMore(symbol) => sizes[symbol.as_str()].saturating_add(1),
        symbolic => sizes[symbolic.to_string().as_str()],
    };
    let shape: Vec<usize> = input.shape.iter().map(size).collect();
    let TensorInfo { name, dtype, .. } = input;
    if shape.iter().fold(dtype.size(), |bytes, &size| bytes.saturating_mul(size))
        > MAX_MADE_UP_BYTES
    {
        let cause =
            format!("input {name:?} is too large to make up: {dtype}{shape:?} is over 4 GiB");
        return Err(Error::new(ErrorKind::Data, cause));
    }
    // The multiples of the golden ratio spread evenly, and never repeat.
    let spread = |position: usize| ((position + 1) as f64 * std::f64::consts::GOLDEN_RATIO).fract();
    let element = |at| if dtype.is_float() { Scalar::Float(spread(at)) } else { Scalar::Int(1) };
    Ok(Tensor::from_fn(*dtype, &shape, element))
}
