//! Saving a run, and going on with it.

use std::fs;

use pdc_compiler::train::{Checkpoints, Dataset, Fit, Loss, Optimiser, Recipe, Step, Trainer};
use pdc_compiler::{Options, Source};

use super::{CLASSIFIER, CLASSIFY, FIT_LINE, assert_near, folder, points};
use crate::support::{assert_has, tensor};

/// A recipe with states of every kind.
const RECIPE: &str = "--data points.npz --validation points.npz --seed 7 --optimizer adamw \
                      --lr 0.05 --schedule exponential --decay-factor 0.9 --warm-up 2 \
                      --clip-norm 1 --average --average-min 2";

fn name(steps: u64) -> String {
    format!("step-{steps:09}.safetensors")
}

#[test]
fn a_run_resumes_from_any_step_to_the_same_bits() {
    let folder = folder();
    let noise = "%key = random_key\n%number = cast %key : f32[]\n%wave = cos %number\n\
                 %one = reshape %wave : f32[1, 1]\n%noise = broadcast %one : f32[batch, 2]\n\
                 %hidden = add %sums, %noise";
    folder.write("classifier.pdir", CLASSIFIER.replace("%hidden = tanh %sums", noise));
    let train = format!("{CLASSIFY} {RECIPE} --epochs 2 -o out.pdir --curve loss.svg");
    let results = || [folder.read("out.pdir"), folder.read("loss.svg")];
    folder.succeed(&format!("{train} --checkpoints all --checkpoint-every 1 --keep 6"));
    let expected = results();

    for steps in 1..=6 {
        let saved = folder.read(&format!("all/{}", name(steps)));
        folder.write(&format!("from{steps}/{}", name(steps)), saved);
        let report = folder.succeed(&format!("{train} --checkpoints from{steps} --resume"));
        assert_has(&report, &[&format!("resuming after step {steps},")]);
        assert_eq!(results(), expected, "from step {steps}");
        let last = |run: &str| folder.read(&format!("{run}/{}", name(6)));
        assert_eq!(last(&format!("from{steps}")), last("all"));
    }
}

#[test]
fn the_last_few_are_kept_and_no_other_file_is_touched() {
    let folder = folder();
    folder.write("run/step-1.safetensors", "the user's");
    let train = format!("{CLASSIFY} --data points.npz -o out.pdir --checkpoints run");
    let (_, note) = folder.run(&format!("{train} --epochs 4 --resume"), 0);
    assert_has(&note, &["run has no checkpoint: starting from the beginning"]);
    assert_eq!(folder.list("run"), [name(6), name(9), name(12), "step-1.safetensors".into()]);
    folder.succeed(&format!("{train} --epochs 6 --resume --checkpoint-every 4 --keep 2"));
    assert_eq!(folder.list("run"), [name(16), name(18), "step-1.safetensors".into()]);
}

/// Every release must resume this file, and so it must never be made anew. It is step 4 of
/// [`RECIPE`] in format 1, marked as the work of an earlier release that saw another graph.
#[test]
fn a_checkpoint_of_format_1_still_resumes() {
    let folder = folder();
    folder.write(&format!("run/{}", name(4)), include_bytes!("format-1.safetensors"));
    let train = format!("{CLASSIFY} {RECIPE} --epochs 3");
    let report = folder.succeed(&format!("{train} -o resumed.pdir --checkpoints run --resume"));
    assert_has(&report, &["resuming after step 4, from run/step-000000004.safetensors\nepoch 2/3"]);
    folder.succeed(&format!("{train} -o unbroken.pdir"));
    for name in ["body.weight", "head.weight"] {
        assert_near(&folder.weight("resumed.pdir", name), &folder.weight("unbroken.pdir", name));
    }
}

#[test]
fn a_checkpoint_of_another_model_or_run_is_refused() {
    let folder = folder();
    folder.succeed(&format!("{CLASSIFY} --data points.npz --epochs 2 --checkpoints run -o a.pdc"));
    folder.write("weights.pdir", CLASSIFIER.replace("0.75", "0.76"));
    folder.write("graph.pdir", CLASSIFIER.replace("tanh", "sigmoid"));
    let [x, _] = points();
    folder.save("other.npz", [x, ("label", tensor(&[10], &[0_i64; 10]))]);

    let resume = format!("{CLASSIFY} --data points.npz --epochs 3 --checkpoints run --resume");
    let cases = [
        ("classifier.pdir", "weights.pdir", "another model: that one began with other weights"),
        ("classifier.pdir", "graph.pdir", "another model: that one has other operations"),
        ("points.npz", "other.npz", "another run: its data is 10 examples with checksum"),
        ("--batch 4", "--batch 5", "another run: its batch size is 4, not 5"),
        (
            "--resume",
            "--resume --seed 1",
            "its order is shuffled by seed 0, not shuffled by seed 1",
        ),
        ("--resume", "--resume --optimizer sgd", "another run: its optimiser is Adam"),
        ("--resume", "--resume --freeze body*", "another run: its choice of parameters"),
        ("--epochs 3", "--epochs 1", "is of epoch 2, but the run is to end with 1"),
    ];
    for (old, new, cause) in cases {
        folder.refuse(&resume.replace(old, new), &[cause, "\n  in run/step-000000006.safetensors"]);
    }
    folder.refuse(&resume.replace("--resume", ""), &["has the checkpoints of an earlier run"]);
    let held = Checkpoints::resume(folder.path("run")).unwrap();
    folder.refuse(&resume, &["another run is using the folder"]);
    drop(held);
    assert_eq!(folder.list("run"), [name(3), name(6)]);
}

#[test]
fn a_damaged_checkpoint_is_named_and_the_one_before_serves() {
    let folder = folder();
    let train = format!("{CLASSIFY} --data points.npz --epochs 2 --checkpoints run");
    folder.succeed(&format!("{train} -o whole.pdir"));
    let latest = format!("run/{}", name(6));
    let mut bytes = folder.read(&latest);
    *bytes.last_mut().unwrap() ^= 1;
    folder.write(&latest, bytes);
    folder.refuse(&format!("{train} --resume"), &["is damaged", "remove the files", &latest]);

    fs::remove_file(folder.path(&latest)).unwrap();
    folder.succeed(&format!("{train} --resume -o out.pdir"));
    assert_eq!(folder.read("out.pdir"), folder.read("whole.pdir"));
}

#[test]
fn a_loss_of_nan_stops_the_run_and_keeps_the_last_good_checkpoint() {
    let folder = folder();
    let [x, label] = [[1.0, 2.0, f32::NAN], [2.0, 4.0, 6.0]].map(|it| tensor(&[3, 1], &it));
    folder.save("nan.npz", [("x", x), ("label", label)]);
    let flags = "--data nan.npz --lr 0.1 --batch 2 --checkpoints run --checkpoint-every 1";
    let last = "the last checkpoint is run/step-000000001.safetensors";
    let cause = "in batch 2 of epoch 1, the loss is NaN";
    folder.refuse(&format!("{FIT_LINE} {flags} --curve loss.svg"), &[cause, last]);
    assert_eq!(folder.list("run"), [name(1)]);
    let states = folder.load(&format!("run/{}", name(1)));
    assert!(states.contains(&("slope".into(), tensor(&[1, 1], &[1.0_f32]))), "{states:?}");
    assert!(folder.path("loss.svg").exists());
}

#[test]
fn an_update_that_overflows_is_not_saved_and_a_lower_rate_goes_on() {
    let folder = folder();
    let train = format!("{FIT_LINE} --data line.npz --checkpoints run");
    folder.succeed(&format!("{train} --lr 0.01 -o first.pdir"));
    let resume = format!("{train} --resume --epochs 9");
    folder.refuse(&format!("{resume} --lr 1e38"), &["\"slope\" is not finite after step 2"]);
    assert_eq!(folder.list("run"), [name(1)]);

    let report = folder.succeed(&format!("{resume} --lr 0.1 -o out.pdir"));
    assert_has(&report, &["the learning rate was 0.01, and is now 0.1\n"]);
    assert_near(&folder.weight("out.pdir", "slope"), &[2.0]);
}

/// A limit on the size of files fails a write part of the way, as a full disk does. Unless its
/// signal is ignored, it kills the process there.
#[test]
#[cfg(unix)]
fn a_full_disk_or_a_kill_during_a_save_loses_nothing() {
    let folder = folder();
    let train = format!("{CLASSIFY} {RECIPE} -o out.pdir");
    folder.succeed(&format!("{train} --epochs 2"));
    let expected = folder.read("out.pdir");
    folder.succeed(&format!("{train} --epochs 1 --checkpoints run --keep 1"));
    let saved = || [folder.read(&format!("run/{}", name(3))), folder.read("out.pdir")];
    let before = saved();

    let resume = format!("{train} --epochs 2 --checkpoints run --keep 1 --resume");
    let full = folder.run_limited("trap '' XFSZ; ulimit -f 1", &resume);
    assert_eq!(full.status.code(), Some(1));
    let error = String::from_utf8(full.stderr).unwrap();
    assert_has(&error, &["cannot write run/step-000000006.safetensors: "]);
    assert_eq!((folder.list("run"), saved()), (vec![name(3)], before.clone()));

    let killed = folder.run_limited("ulimit -c 0; ulimit -f 1", &resume);
    assert_eq!(killed.status.code(), None);
    assert!(matches!(&folder.list("run")[..], [draft, _] if draft.ends_with(".draft")));
    assert_eq!(saved(), before);

    folder.succeed(&resume);
    assert_eq!((folder.list("run"), folder.read("out.pdir")), (vec![name(6)], expected));
}

#[test]
#[cfg(unix)]
fn a_run_that_could_not_save_takes_no_step() -> pdc_compiler::Result<()> {
    let folder = folder();
    let options = Options::default();
    let model = Source::load(folder.path("classifier.pdir"), &options)?.program().clone();
    let step = Step::new(&model.into(), &Recipe::new(Loss::CrossEntropy, Optimiser::sgd(0.1)))?;
    let mut trainer = Trainer::new(step, &options)?;
    // Not even root can make a file in a folder whose path leaves no room for the file's name.
    let mut run = folder.path("run");
    let longest = if cfg!(target_os = "linux") { 4096 } else { 1024 };
    while run.as_os_str().len() < longest - 24 {
        run.push("deeper");
    }
    let checkpoints = Checkpoints::create(run)?;
    let data = Dataset::new(points(), 4)?;
    let error = trainer.fit(Fit::new(&data, 1).saving(&checkpoints)).unwrap_err();
    assert_has(error.cause(), &["cannot write"]);
    assert_eq!(trainer.history().steps(), 0);
    Ok(())
}
