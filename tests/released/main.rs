//! What users stored with a release opens whole in this one.
//!
//! Each folder holds what that release wrote when `write_files.py` ran it. They never change.

mod artifacts;
mod checkpoints;
#[path = "../cli/support.rs"]
#[allow(dead_code, reason = "the command's own tests use the rest")]
mod cli;
#[path = "../support/mod.rs"]
mod support;
mod text;

use std::fs;
use std::path::{Path, PathBuf};

use cli::Folder;
use pdc_compiler::ir::Tensor;

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/0.1.0").join(name)
}

fn stored_names() -> Vec<String> {
    let entries = fs::read_dir(stored("")).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

/// A scratch folder with a copy of every stored file.
fn folder() -> Folder {
    let folder = Folder::new();
    for name in stored_names() {
        folder.write(&name, fs::read(stored(&name)).unwrap());
    }
    folder
}

/// The same names and, to rounding, the same tensors.
#[track_caller]
fn assert_same(found: &[(String, Tensor)], expected: &[(String, Tensor)]) {
    assert!(!expected.is_empty());
    assert_eq!(found.len(), expected.len());
    for (name, expected) in expected {
        let (_, found) = found.iter().find(|(other, _)| other == name).expect(name);
        assert_eq!(support::difference(found, expected, 2e-5), None, "{name}");
    }
}

/// Runs a stored model with the command, and compares its outputs with those of the release.
#[track_caller]
fn assert_runs(model: &str, inputs: &str, outputs: &str) {
    let folder = folder();
    folder.succeed(&format!("run {model} --inputs {inputs} --output found.npz"));
    assert_same(&folder.load("found.npz"), &folder.load(outputs));
}
