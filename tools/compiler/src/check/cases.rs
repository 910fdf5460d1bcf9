//! Finding and reading ONNX test data.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use pdc_ir::{Program, Tensor};

use super::compare::{Tolerance, difference};
use crate::tensors::Named;
use crate::{Error, ErrorKind, Result};

const MODELS: [&str; 3] = ["model.onnx", "model.json", "model.pdmodel"];
const DATA_SET: &str = "test_data_set_";

/// A model with its test data.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Case {
    /// The `model.onnx` file, or Paddle's `model.json` or `model.pdmodel`.
    pub model: PathBuf,
    /// The `test_data_set_*` folders beside it, of which there is at least one.
    pub data_sets: Vec<PathBuf>,
}

/// Every case at or below `root`, in the order of their names. It is an error if there is none.
pub fn find(root: impl AsRef<Path>) -> Result<Vec<Case>> {
    let root = root.as_ref();
    let mut cases = Vec::new();
    let mut pending = vec![root.to_owned()];
    let mut seen = HashSet::new();
    while let Some(folder) = pending.pop() {
        let unreadable = |cause| Error::reading(&folder, cause);
        // Links may lead back to a folder.
        if !seen.insert(fs::canonicalize(&folder).map_err(unreadable)?) {
            continue;
        }
        let (data_sets, others): (Vec<_>, Vec<_>) = subfolders(&folder)
            .map_err(unreadable)?
            .into_iter()
            .partition(|path| is_data_set(path));
        pending.extend(others.into_iter().rev());
        let model = MODELS.map(|name| folder.join(name)).into_iter().find(|path| path.exists());
        if let Some(model) = model.filter(|_| !data_sets.is_empty()) {
            cases.push(Case { model, data_sets });
        }
    }
    if cases.is_empty() {
        let cause = format!("found no {} with {DATA_SET}* folders beside it", MODELS.join(" or "));
        return Err(Error::new(ErrorKind::Data, cause).in_file(root));
    }
    Ok(cases)
}

fn subfolders(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.is_dir());
    paths.sort();
    Ok(paths)
}

fn is_data_set(folder: &Path) -> bool {
    folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with(DATA_SET))
}

/// Inputs, and what a program must make of them.
pub(super) struct DataSet {
    pub inputs: Named,
    pub expected: Vec<Expected>,
    pub tolerance: Tolerance,
}

pub(super) struct Expected {
    pub name: String,
    /// Its position among the program's outputs.
    pub output: usize,
    pub tensor: Tensor,
}

/// The first output that is not as expected.
pub(super) struct Mismatch {
    pub output: usize,
    pub description: String,
}

impl DataSet {
    pub fn read(folder: &Path, program: &Program) -> Result<DataSet> {
        let inputs = read_inputs(folder, program)?;
        let outputs = read_side(folder, "output", program.outputs())?;
        if outputs.is_empty() {
            let cause = "there is no output_0.pb to compare with";
            return Err(Error::new(ErrorKind::Data, cause).in_file(folder));
        }
        let expected = outputs.into_iter().map(|(output, tensor)| {
            let name = program.outputs()[output].clone();
            Expected { name, output, tensor }
        });
        Ok(DataSet { inputs, expected: expected.collect(), tolerance: Tolerance::of(program) })
    }

    /// Compares all of a program's outputs with those that are expected.
    pub fn mismatch(&self, outputs: &[Tensor]) -> Option<Mismatch> {
        self.expected.iter().find_map(|Expected { name, output, tensor }| {
            let difference = difference(&outputs[*output], tensor, self.tolerance)?;
            Some(Mismatch { output: *output, description: format!("output {name:?} {difference}") })
        })
    }
}

pub(super) fn read_inputs(folder: &Path, program: &Program) -> Result<Named> {
    // By position, the inputs that have a default come last.
    let mut declared: Vec<_> = program.inputs().iter().collect();
    declared.sort_by_key(|input| input.default.is_some());
    let input_names: Vec<_> = declared.iter().map(|input| input.name.clone()).collect();
    let inputs = read_side(folder, "input", &input_names)?;
    Ok(inputs.into_iter().map(|(at, tensor)| (input_names[at].clone(), tensor)).collect())
}

/// Reads `SIDE_0.pb`, `SIDE_1.pb` and so on, each with its position in `names`. The tensors go by
/// name if each has one of those, and otherwise by their number.
fn read_side(folder: &Path, side: &str, names: &[String]) -> Result<Vec<(usize, Tensor)>> {
    let paths = (0..).map(|number| folder.join(format!("{side}_{number}.pb")));
    let stored = paths.take_while(|path| path.exists()).map(|path| read_tensor(&path));
    let (stored_names, tensors): (Vec<_>, Vec<_>) = stored.collect::<Result<_>>()?;
    if tensors.len() > names.len() {
        let found = tensors.len();
        let most = names.len();
        let cause = format!("there are {found} {side} files, but the model has {most}");
        return Err(Error::new(ErrorKind::Data, cause).in_file(folder));
    }
    let position = |stored| names.iter().position(|name| name == stored);
    let by_name: Option<Vec<usize>> = stored_names.iter().map(position).collect();
    let positions = by_name.unwrap_or_else(|| (0..tensors.len()).collect());
    Ok(positions.into_iter().zip(tensors).collect())
}

fn read_tensor(path: &Path) -> Result<(String, Tensor)> {
    let bytes = fs::read(path).map_err(|cause| Error::reading(path, cause))?;
    pdc_frontends::onnx::read_tensor(bytes)
        .map_err(|cause| Error::new(ErrorKind::Data, cause).in_file(path))
}
