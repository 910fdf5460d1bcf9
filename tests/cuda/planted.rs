//! Bugs that are planted in generated code, to show that the emulation catches them.

use pdc_compiler::ir::{Interpreter, Tensor};

use crate::folder::Folder;
use crate::harness::folder_with;
use crate::support::{difference, feed, parse};

/// It has partial tiles, and several steps along its depth.
const PRODUCT: &str = r#"%a = input "a" : f32[70, 100]
    %b = input "b" : f32[100, 90]
    %y = matmul %a, %b
    output "y", %y"#;

/// It follows another kernel, and has too many blocks to be split, so it goes round its stages.
const HALF_PRODUCT: &str = r#"%x = input "x" : f16[70, 1024]
    %b = input "b" : f16[1024, 8448]
    %a = scan %x, max, axis=0
    %y = matmul %a, %b
    output "y", %y"#;

const SUM: &str = r#"%x = input "x" : f32[7000]
    %y = reduce %x, sum, axes=[0]
    output "y", %y"#;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Right,
    Wrong,
    OutOfBounds,
    Deadlock,
    /// The emulator reports some other undefined behaviour.
    Reported,
}

struct Subject {
    folder: Folder,
    expected: Tensor,
}

impl Subject {
    fn new(statements: &str) -> Subject {
        let program = parse(statements);
        let inputs = feed(&program, &[]);
        let folder = folder_with(&program, &inputs);
        let expected = Interpreter::new(&program).run(inputs).unwrap().remove(0);
        let subject = Subject { folder, expected };
        assert_eq!(subject.edited(""), [Verdict::Right; 2]);
        subject
    }

    /// The number of each line that has a barrier.
    fn barriers(&self) -> Vec<usize> {
        let source = self.folder.succeed("dump model.pdir --backend cuda --after cuda");
        let lines = source.lines().zip(1..).filter(|(line, _)| line.trim() == "__syncthreads();");
        lines.map(|(_, number)| number).collect()
    }

    /// What happens after a `sed` script, with threads in forward and in reverse order.
    fn edited(&self, script: &str) -> [Verdict; 2] {
        ["0", "1"].map(|reverse| {
            let variables = [("PDC_EMULATE_EDIT", script), ("PDC_EMULATE_REVERSE", reverse)];
            let run = "run model.pdir --inputs feed.npz --output y.npz --backend cuda";
            match self.folder.run_with(&variables, run) {
                (Some(0), _) => {
                    let found = &self.folder.load("y.npz")[0].1;
                    difference(found, &self.expected, 0.0)
                        .map_or(Verdict::Right, |_| Verdict::Wrong)
                }
                (_, report) if report.contains("is out of bounds") => Verdict::OutOfBounds,
                (_, report) if report.contains("deadlock") => Verdict::Deadlock,
                (_, report) if report.starts_with("CUDA emulation: ") => Verdict::Reported,
                (_, report) => panic!("{script}: {report}"),
            }
        })
    }
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn a_missing_barrier_is_caught() {
    // A product waits before it reads its tiles, and a sum for each warp's share.
    for statements in [PRODUCT, SUM] {
        let subject = Subject::new(statements);
        let line = subject.barriers()[0];
        let verdicts = subject.edited(&format!("{line}d"));
        assert!(verdicts.contains(&Verdict::Wrong), "line {line}: {verdicts:?}");
    }
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn a_missing_wait_is_caught() {
    let subject = Subject::new(HALF_PRODUCT);
    let waits =
        ["await_previous", "await_copies", "publish_tiles", "wgmma_wait<1>", "wgmma_wait<0>"];
    for wait in waits {
        let verdicts = subject.edited(&format!(r"/^ +{wait}[<0-9>]*\(\);$/d"));
        assert_ne!(verdicts, [Verdict::Right; 2], "{wait}");
    }
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn a_barrier_that_some_threads_miss_is_caught() {
    let subject = Subject::new(SUM);
    let script = format!("{}s/^/if (threadIdx.x > 0)/", subject.barriers()[0]);
    assert_eq!(subject.edited(&script), [Verdict::Deadlock; 2]);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn an_off_by_one_is_caught() {
    let subject = Subject::new(PRODUCT);
    assert_eq!(subject.edited(r"s/\(70 - /(71 - /"), [Verdict::OutOfBounds; 2]);
    assert_eq!(subject.edited(r"s/\(70 - /(69 - /"), [Verdict::Wrong; 2]);
}
