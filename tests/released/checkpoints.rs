//! Checkpoints, version 1. A run goes on with its own parameters and its own rules, and so ends
//! where the release would have ended it.

use pdc_compiler::ir::{Op, text};
use pdc_compiler::tensors::Named;

use crate::cli::{Folder, assert_has};
use crate::{assert_same, folder, stored_names};

const DATA: &str = "--data tags.npz --loss cross-entropy --batch 4 --lr 0.05";

/// The model's four weights and its buffer.
fn weights(folder: &Folder, model: &str) -> Named {
    let names = ["table.weight", "head.weight", "head.bias", "temperature", "offsets"];
    let program = text::load(&folder.path(model)).unwrap();
    let find = |name: &str| {
        program.graph().nodes().iter().find_map(|node| match &node.op {
            Op::Constant(tensor) if node.origin.name() == name => Some(tensor.clone()),
            _ => None,
        })
    };
    names.map(|name| (name.to_owned(), find(name).expect(name))).into()
}

/// Resumes twice, so that the rules must also survive in a checkpoint of this release.
fn assert_resumes(run: &str, flags: &str) {
    let folder = folder();
    for name in stored_names() {
        if let Some(file) = name.strip_prefix(run).and_then(|it| it.strip_prefix(".step-")) {
            folder.write(&format!("run/step-{file}"), folder.read(&name));
        }
    }
    for (epochs, step) in [(2, 3), (3, 6)] {
        let resume = format!("--epochs {epochs} --checkpoints run --resume -o resumed.pdir");
        let (report, _) = folder.run(&format!("train {flags} {DATA} {resume}"), 0);
        assert_has(&report, &[&format!("resuming after step {step}")]);
    }
    let expected = weights(&folder, &format!("{run}.trained.pdir"));
    assert_same(&weights(&folder, "resumed.pdir"), &expected);
}

#[test]
fn adam_on_an_onnx_model_resumes() {
    assert_resumes("adam", "tagger.onnx");
}

#[test]
fn averaged_momentum_on_a_text_model_resumes() {
    let flags = "tagger.pdir --optimizer momentum --weight-decay 0.01 --average --average-min 2";
    assert_resumes("momentum", flags);
}

#[test]
fn a_sharded_table_resumes() {
    assert_resumes("sharded", "tagger.onnx --replicas 2 --shard table.weight");
}
