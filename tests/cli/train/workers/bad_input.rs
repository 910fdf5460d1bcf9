//! Jobs that cannot work end with their cause.

use pdc_compiler::ir::Tensor;

use super::super::{CLASSIFY, folder, models, points};
use super::{Launcher, PDC, mpirun, outcome};
use crate::support::assert_has;

with_each_launcher!(one_workers_bad_example_ends_the_job);

fn one_workers_bad_example_ends_the_job(launcher: Launcher) {
    let folder = folder();
    let [x, _] = points();
    folder.save("bad.npz", [x, ("label", Tensor::vector(&[0_i64, 0, 0, 0, 0, 0, 0, 9, 0, 0]))]);
    let flags = "--data bad.npz --no-shuffle --checkpoints run --checkpoint-every 1 -o out.pdir";
    let (status, _, stderr) = launcher.run(&folder, 3, &format!("{CLASSIFY} {flags}"));
    assert_eq!((status, stderr.matches("error: ").count()), (Some(1), 1), "{stderr}");
    assert_has(&stderr, &["error: worker 2: in batch 2 of epoch 1, a label is out of range"]);
    assert!(!folder.path("out.pdir").exists());
    assert_eq!(folder.list("run"), ["step-000000001.safetensors"]);
}

#[test]
#[ignore = "needs mpirun, and the feature `mpi`"]
fn mpi_ranks_with_different_models_or_flags_are_told_how() {
    let folder = folder();
    folder.write("other.pdir", super::super::CLASSIFIER.replace("tanh", "sigmoid"));
    let train = format!("{CLASSIFY} --data points.npz --epochs 2 -o out.pdir");
    let cases = [
        ("classifier.pdir", "other.pdir", "differ in their model: worker 0 has operations with"),
        (
            "--batch 4",
            "--batch 5",
            "differ in their batch size: worker 0 has 4, but worker 1 has 5",
        ),
        ("--epochs 2", "--epochs 3", "differ in their epochs"),
        ("--epochs 2", "--epochs 2 --lr 0.5", "differ in their learning rate"),
        ("--epochs 2", "--epochs 2 --validation points.npz", "differ in their validation"),
        ("points.npz", "absent.npz", "worker 1: cannot read absent.npz"),
        ("--epochs 2", "--epochs 2 --replicas 2", "--replicas does not go with mpirun"),
    ];
    for (old, new, cause) in cases {
        let mut command = mpirun(&folder);
        command.args(["-n", "1", PDC]).args(train.split_whitespace());
        command.args([":", "-n", "1", PDC]).args(train.replace(old, new).split_whitespace());
        let (status, _, stderr) = outcome(command);
        assert!(matches!(status, Some(1 | 2)) && !folder.path("out.pdir").exists(), "{stderr}");
        assert_has(&stderr, &[cause]);
    }
}

#[test]
fn ranks_that_cannot_meet_do_not_each_train_alone() {
    let folder = folder();
    let mut command = folder.command(&format!("{CLASSIFY} --data points.npz -o out.pdir"));
    command.envs([("PMI_RANK", "1"), ("PMI_SIZE", "2")]);
    let (status, _, stderr) = outcome(command);
    assert_eq!(status, Some(2), "{stderr}");
    let cause = if cfg!(feature = "mpi") { "MPI sees only this one" } else { "built without MPI" };
    assert_has(&stderr, &[cause]);
}

#[test]
fn what_cannot_be_divided_is_named() {
    let folder = models::embedding(37, 4);
    let train = "train model.pdir --data data.npz --loss cross-entropy --replicas 2";
    folder.refuse(
        &format!("{train} --shard tabel"),
        &["no parameter to shard that matches \"tabel\""],
    );
    let cause = "\"head.weight\" cannot be sharded, since matmul reads it";
    folder.refuse(&format!("{train} --shard head.weight"), &[cause, "\n  in linear \"head\""]);
    folder.refuse(
        &format!("{train} --dim batch=23 --batch 23"),
        &["for 2 workers do not suit input"],
    );

    let mut data = folder.load("data.npz");
    data.iter_mut().find(|it| it.0 == "other").unwrap().1 =
        Tensor::new(&[23, 1], &[37_i64; 23]).unwrap();
    folder.save("data.npz", data.iter().map(|(name, it)| (&**name, it.clone())));
    folder.refuse(
        &format!("{train} --shard table*"),
        &["index 37 is out of range for an axis of size 37"],
    );

    let folder = super::super::folder();
    let stateful = super::super::CLASSIFIER
        .replace("%body =", "%seen = state \"seen\", initial=[0] : i64[1]\n%body =");
    folder.write("classifier.pdir", stateful);
    let train = format!("{CLASSIFY} --data points.npz --replicas 2");
    folder.refuse(&train, &["each worker would have its own state \"seen\""]);
}

#[test]
#[cfg(unix)]
fn a_job_that_could_not_join_its_tables_takes_no_step() {
    let folder = super::super::models::embedding(37, 4);
    let train = "train model.pdir --data data.npz --loss cross-entropy --replicas 2 --shard table*";
    let mut command = folder.command(&format!("{train} -o out.pdir"));
    command.env("TMPDIR", "missing");
    let (status, report, error) = super::outcome(command);
    assert_eq!((status, report.contains("epoch")), (Some(1), false));
    assert!(error.contains("cannot write missing"), "{error}");
}
