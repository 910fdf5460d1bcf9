//! `pdc train`

mod bad_input;
mod checkpoints;
mod defaults;
mod exports;
mod models;
mod ragged;
mod runs;
mod workers;

use std::fs;
use std::process::Output;

use pdc_compiler::ir::{DType, Op, Tensor, text};

use crate::support::{Folder, assert_has, tensor};

/// `y = slope * x`, from a slope of 0.
const LINE: &str = r#"pdir 1
%x = input "x" : f32[batch, 1]
%slope = constant [0] : f32[1, 1] @ initializer "slope"
%y = matmul %x, %slope @ MatMul "line"
output "y", %y
"#;

const CLASSIFIER: &str = r#"pdir 1
%x = input "x" : f32[batch, 2]
%body = constant [0.5, -0.25, 0.125, 0.75] : f32[2, 2] @ initializer "body.weight"
%sums = matmul %x, %body
%hidden = tanh %sums
%head = constant [0.1, -0.2, 0.3, 0.2, 0.1, -0.3] : f32[2, 3] @ initializer "head.weight"
%logits = matmul %hidden, %head
output "logits", %logits
"#;

const FIT_LINE: &str = "train line.pdir --loss squared-error --optimizer sgd --no-shuffle";
const CLASSIFY: &str = "train classifier.pdir --loss cross-entropy --batch 4";

/// Ten points in three directions, with the number of each one's direction.
fn points() -> [(&'static str, Tensor); 2] {
    let directions = [[1.0, 0.0], [-0.5, 1.0], [-0.5, -1.0]];
    let coordinate = |at: usize| directions[at / 2 % 3][at % 2] + at as f64 / 64.0;
    [
        ("x", Tensor::from_fn(DType::F32, &[10, 2], |at| coordinate(at).into())),
        ("label", Tensor::from_fn(DType::I64, &[10], |at| ((at % 3) as f64).into())),
    ]
}

/// Has `line.pdir` with `line.npz`, three points of slope 2, and `classifier.pdir` with `points.npz`.
fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("line.pdir", LINE);
    let [x, label] = [[1.0_f32, 2.0, 3.0], [2.0, 4.0, 6.0]].map(|it| tensor(&[3, 1], &it));
    folder.save("line.npz", [("x", x), ("label", label)]);
    folder.write("classifier.pdir", CLASSIFIER);
    folder.save("points.npz", points());
    folder
}

impl Folder {
    fn weight(&self, model: &str, name: &str) -> Vec<f32> {
        let program = text::load(&self.path(model)).unwrap();
        let node = program.graph().nodes().iter().find(|node| node.origin.name() == name);
        let Op::Constant(tensor) = &node.unwrap().op else { panic!("{name} is no constant") };
        tensor.to_vec().unwrap()
    }

    /// The files of a folder, in order, the lock aside.
    fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
        names.retain(|name| name != ".pdc-lock");
        names.sort();
        names
    }

    /// Expects status 1 with each of the `parts` in the error, and no model at `out.pdir`.
    #[track_caller]
    fn refuse(&self, arguments: &str, parts: &[&str]) {
        assert_has(&self.run(&format!("{arguments} -o out.pdir"), 1).1, parts);
        assert!(!self.path("out.pdir").exists());
    }

    /// Runs `pdc` from a shell, after `limits`.
    #[cfg(unix)]
    fn run_limited(&self, limits: &str, arguments: &str) -> Output {
        let mut shell = std::process::Command::new("sh");
        shell.current_dir(self.path(".")).arg("-c").arg(format!("{limits}; exec \"$0\" \"$@\""));
        shell.arg(env!("CARGO_BIN_EXE_pdc")).args(arguments.split_whitespace()).output().unwrap()
    }
}

#[track_caller]
fn assert_near(found: &[f32], expected: &[f32]) {
    let is_near = found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4);
    assert!(is_near && found.len() == expected.len(), "{found:?} is not {expected:?}");
}
