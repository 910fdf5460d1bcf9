//! Runs that go well.

use pdc_compiler::runtime;

use super::{CLASSIFY, FIT_LINE, assert_near, folder, points};
use crate::support::{assert_has, tensor};

/// The batch of 1 and 2 has loss 10 and gradient -10, which makes the slope 1. The batch of 3 then
/// has loss 9 and gradient -18.
const TWO_STEPS: &str = "--data line.npz --validation line.npz --lr 0.1 --batch 2";

#[test]
fn two_steps_are_as_worked_out() {
    let folder = folder();
    let report = folder.succeed(&format!("{FIT_LINE} {TWO_STEPS} -o out.pdir --curve loss.svg"));
    let expected = "training 1 parameter of 1 value:\n  slope  f32[1, 1]\n\
                    epoch 1/1: loss 9.6667, validation loss 2.9867\n";
    assert_eq!(report, expected);
    assert_near(&folder.weight("out.pdir", "slope"), &[2.8]);
    let curve = String::from_utf8(folder.read("loss.svg")).unwrap();
    assert_has(&curve, &[">line.pdir<", ">training<", ">validation<"]);
    assert_eq!(curve.matches("<circle").count(), 3);
}

#[test]
fn the_average_is_what_is_validated_and_written() {
    let folder = folder();
    let report = folder.succeed(&format!("{FIT_LINE} {TWO_STEPS} --average -o out.pdir"));
    assert_has(&report, &["loss 9.6667, validation loss 0.0467"]);
    assert_near(&folder.weight("out.pdir", "slope"), &[1.9]);
}

#[test]
fn a_classifier_learns_and_keeps_its_signature() {
    let folder = folder();
    let flags = "--data points.npz --validation points.npz --lr 0.1 --epochs 20 -o out.pdc";
    assert!(folder.succeed(&format!("{CLASSIFY} {flags}")).ends_with("accuracy 100.00%\n"));
    let [before, after] =
        ["classifier.pdir", "out.pdc"].map(|model| folder.json(&format!("inspect {model} --json")));
    assert!(["inputs", "outputs", "states"].iter().all(|&key| before[key] == after[key]));

    let [x, _] = points();
    folder.save("x.npz", [x]);
    folder.succeed("run out.pdc --inputs x.npz --output logits.npz");
    let logits = folder.load("logits.npz")[0].1.to_vec::<f32>().unwrap();
    for (point, row) in logits.chunks(3).enumerate() {
        assert!(row.iter().all(|&logit| logit <= row[point % 3]), "{logits:?}");
    }
}

#[test]
fn only_the_seed_changes_the_bits() {
    let folder = folder();
    for (name, array) in points() {
        folder.save(&format!("{name}.npy"), [(name, array)]);
    }
    let trained = |flags: &str| {
        folder.succeed(&format!("{CLASSIFY} --epochs 2 -o out.pdir {flags}"));
        folder.read("out.pdir")
    };
    let expected = trained("--data points.npz --threads 1");
    assert_eq!(trained("--data label=label.npy --data x=x.npy --threads 3"), expected);
    assert_ne!(trained("--data points.npz --seed 1"), expected);
}

#[test]
fn patterns_choose_what_trains() {
    let folder = folder();
    for flags in ["--freeze body.*", "--train head* --recompute"] {
        let report = folder.succeed(&format!("{CLASSIFY} --data points.npz -o out.pdir {flags}"));
        assert_has(&report, &["1 parameter of 6 values:\n  head.weight  f32[2, 3]\nepoch"]);
        let is_kept =
            |name| folder.weight("out.pdir", name) == folder.weight("classifier.pdir", name);
        assert!(is_kept("body.weight") && !is_kept("head.weight"));
    }
}

#[test]
fn each_loss_has_its_value() {
    let folder = folder();
    folder.write("scores.pdir", super::LINE.replace("[0] : f32[1, 1]", "[1, -2] : f32[1, 2]"));
    let pair = tensor(&[1, 2], &[1.0_f32, 1.0]);
    let one = tensor(&[1], &[1_i64]);
    // The scores are 1 and -2.
    let cases = [
        ("cross-entropy", &one, "3.0486"),
        ("sigmoid-cross-entropy", &pair, "1.2201"),
        ("squared-error", &pair, "4.5000"),
        ("huber --delta 2", &pair, "2.0000"),
        ("modified-huber", &pair, "4.0000"),
        ("margin-rank --margin 5", &one, "2.0000"),
    ];
    for (loss, label, value) in cases {
        folder.save("one.npz", [("x", tensor(&[1, 1], &[1.0_f32])), ("truth", label.clone())]);
        let train = format!("train scores.pdir --data one.npz --label truth --loss {loss}");
        assert_has(&folder.succeed(&format!("{train} -o out.pdir")), &[&format!("loss {value}\n")]);
    }
}

#[test]
fn a_model_may_compute_its_own_loss() {
    let folder = folder();
    let total = "%total = reduce %y, sum, axes=[0, 1]\noutput \"total\", %total\n";
    folder.write("line.pdir", super::LINE.to_owned() + total);
    let train = "train line.pdir --data line.npz --loss output --of total --optimizer sgd --lr 0.5";
    let (_, notes) = folder.run(&format!("{train} -o out.pdir"), 0);
    assert_eq!(notes, "note: array \"label\" of --data is not used\n");
    assert_near(&folder.weight("out.pdir", "slope"), &[-3.0]);
}

#[test]
fn the_example_can_be_trained_further() {
    let folder = folder();
    folder.save("label.npy", [("label", tensor(&[3], &[0_i32, 1, 3]))]);
    let train = "train digits.pdir --data images=smudged.npy --data label=label.npy --of scores";
    folder.succeed(&format!("{train} --loss cross-entropy --lr 0.05 --epochs 30 -o out.pdir"));
    assert!(folder.path("out.pdir.safetensors").exists());
    assert_has(&folder.succeed("run out.pdir --input images=smudged.npy"), &["[0, 1, 3]"]);
}

#[test]
fn the_runtime_alone_trains_a_saved_step() {
    let folder = folder();
    folder.succeed(&format!("{FIT_LINE} {TWO_STEPS} --epochs 0 --save-step step.pdc -o out.pdir"));
    // SAFETY: pdc has just written it.
    let mut session = unsafe { runtime::Model::load(folder.path("step.pdc")) }.unwrap().session();
    let [x, label] =
        [[1.0_f32, 2.0], [2.0, 4.0]].map(|it| runtime::Tensor::new([2, 1], it).unwrap());
    let outputs = session.run([("x", x.view()), ("label", label.view())]).unwrap();
    assert_near(outputs.get("loss").unwrap(), &[10.0]);
    assert_near(session.state("slope").unwrap().as_slice().unwrap(), &[1.0]);
}

/// Linux counts all writable memory toward the data limit, and no mapped file.
#[test]
#[cfg(target_os = "linux")]
fn a_mapped_array_may_exceed_memory() {
    const ROWS: usize = 128;
    const WIDTH: usize = 1 << 18;
    let folder = folder();
    let first_column = format!("%row = input \"x\" : f32[batch, {WIDTH}]\n%x = slice %row");
    folder.write("line.pdir", super::LINE.replace("%x = input \"x\"", &first_column));
    let header =
        format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {:?}}}", (ROWS, WIDTH));
    let header = [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:<117}\n").as_bytes()].concat();
    folder.write("x.npy", &header);
    let zeros = std::fs::File::options().write(true).open(folder.path("x.npy")).unwrap();
    zeros.set_len((header.len() + 4 * ROWS * WIDTH) as u64).unwrap();
    folder.save("label.npy", [("label", tensor(&[ROWS, 1], &[3.0_f32; ROWS]))]);

    let train = "train line.pdir --loss squared-error --batch 2 --threads 1 -o out.pdir";
    let arguments = format!("{train} --data x=x.npy --data label=label.npy");
    let output = folder.run_limited("ulimit -d 65536", &arguments);
    assert!(output.status.success() && output.stdout.ends_with(b"loss 9.0000\n"), "{output:?}");
}
