//! Checkpoints in shards.

use std::fs;

use super::super::models;
use super::{Launcher, PDC, assert_same_weights, mpirun, outcome, weights};
use crate::support::assert_has;

with_each_launcher!(a_run_resumes_on_any_number_of_workers);

const TRAIN: &str = "train model.pdir --data data.npz --loss cross-entropy --batch 5 --lr 0.02 \
                     --shard table* --average --average-min 2 --threads 1";

fn a_run_resumes_on_any_number_of_workers(launcher: Launcher) {
    let folder = models::embedding(37, 4);
    folder.succeed(&format!("{TRAIN} --epochs 4 -o unbroken.pdir"));
    for (epochs, workers) in (1..).zip([1, 3, 4, 1]) {
        let resume =
            format!("{TRAIN} --epochs {epochs} --checkpoints run --keep 2 --resume -o out.pdir");
        let report = launcher.succeed(&folder, workers, &resume);
        assert_eq!(report.matches("epoch ").count(), 1, "{report}");
    }
    assert_same_weights(&folder, "out.pdir", "unbroken.pdir");
    let shards = (0..4).map(|rank| format!("step-000000015.{rank}-of-4.safetensors"));
    let mains = [15, 20].map(|steps| format!("step-{steps:09}.safetensors"));
    assert_eq!(folder.list("run"), Vec::from_iter(shards.chain(mains)));
}

#[test]
fn a_checkpoint_counts_only_once_every_shard_is_complete() {
    let folder = models::embedding(37, 4);
    let train = format!("{TRAIN} --replicas 2 --epochs 2 --checkpoints run");
    folder.succeed(&format!("{train} -o unbroken.pdir"));
    let resume = format!("{train} --resume");
    let whole = folder.list("run");

    let shard = "run/step-000000010.1-of-2.safetensors";
    folder.write(shard, folder.read("run/step-000000005.1-of-2.safetensors"));
    folder.refuse(&resume, &["this shard is of another run", shard]);
    folder.write(shard, &folder.read(shard)[..900]);
    folder
        .refuse(&resume, &["worker 1: the checkpoint is damaged", "the files of its step", shard]);
    fs::remove_file(folder.path(shard)).unwrap();
    folder.refuse(&resume, &["cannot read", shard]);

    // This is what a worker that dies while it writes leaves behind.
    fs::remove_file(folder.path("run/step-000000010.safetensors")).unwrap();
    folder.write("run/.step-000000010.1-of-2.safetensors.x1y2z3.draft", "half");
    folder.write("run/step-000000010.2-of-3.safetensors", "of a run on three workers");
    assert_has(&folder.succeed(&format!("{resume} -o out.pdir")), &["resuming after step 5,"]);
    assert_eq!(weights(&folder, "out.pdir"), weights(&folder, "unbroken.pdir"));
    assert_eq!(folder.list("run"), whole);
}

#[test]
#[ignore = "needs mpirun, and the feature `mpi`"]
fn shards_that_mpi_ranks_leave_on_disks_of_their_own_are_no_checkpoint() {
    let folder = models::embedding(37, 4);
    fs::create_dir_all(folder.path("host/run")).unwrap();
    let train = format!("{TRAIN} --checkpoints run -o out.pdir");
    let mut command = mpirun(&folder);
    command.args(["-n", "1", PDC]).args(train.split_whitespace());
    command.args([":", "-n", "1", "--wdir"]).arg(folder.path("host"));
    let from_host = train.replace("model.", "../model.").replace("data.", "../data.");
    command.arg(PDC).args(from_host.split_whitespace());
    let (status, _, stderr) = outcome(command);
    assert_eq!(status, Some(1), "{stderr}");
    assert_has(&stderr, &["cannot see the shard that worker 1 wrote"]);
    assert_eq!(folder.list("run"), ["step-000000005.0-of-2.safetensors"]);
}
