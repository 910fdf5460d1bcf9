//! MPI jobs of which one process dies or stalls.
#![cfg(target_os = "linux")]

use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, ptr, thread};

use super::super::models;
use super::{Launcher, PDC, TWO_HOSTS, like_mpirun, mpirun};
use crate::support::{Folder, assert_has};

const TRAIN: &str = "train model.pdir --data data.npz --loss cross-entropy --batch 5 --lr 0.001 \
                     --shard table* --threads 1";

/// Starts three workers on an endless run, and gives the process of the last once it has saved.
fn start(mut command: Command, folder: &Folder, flags: &str) -> (Child, libc::pid_t) {
    command.args([
        "-n",
        "3",
        "sh",
        "-c",
        "ulimit -c 0; echo $$ > pid.$PMIX_RANK; exec \"$0\" \"$@\"",
        PDC,
    ]);
    command.args(
        format!("{TRAIN} {flags} --epochs 1000000 --checkpoints run -o out.pdir")
            .split_whitespace(),
    );
    let mut job = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    while !folder.path("run").exists() || saved(folder).is_empty() {
        assert_eq!(job.try_wait().unwrap(), None);
        thread::sleep(Duration::from_millis(10));
    }
    (job, fs::read_to_string(folder.path("pid.2")).unwrap().trim().parse().unwrap())
}

/// The steps of the complete checkpoints.
fn saved(folder: &Folder) -> Vec<u64> {
    let steps =
        |name: &String| name.strip_prefix("step-")?.strip_suffix(".safetensors")?.parse().ok();
    folder.list("run").iter().filter_map(steps).collect()
}

fn signal(process: libc::pid_t, signal: libc::c_int) {
    // SAFETY: it takes no memory, and the process is one that this test has started.
    assert_eq!(unsafe { libc::kill(process, signal) }, 0);
}

/// Waits for a job to fail, and returns its standard error.
fn failure(job: Child) -> String {
    let output = job.wait_with_output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && !stderr.contains("time limit"), "{stderr}");
    stderr
}

fn assert_resumes_as_if_unbroken(folder: &Folder) {
    let last = saved(folder).pop().unwrap();
    let train = format!("{TRAIN} --epochs {}", last / 5 + 2);
    let report = Launcher::Mpi.succeed(
        folder,
        3,
        &format!("{train} --checkpoints run --resume -o out.pdir"),
    );
    assert_has(&report, &[&format!("resuming after step {last},")]);
    Launcher::Mpi.succeed(folder, 3, &format!("{train} -o unbroken.pdir"));
    assert_eq!(super::weights(folder, "out.pdir"), super::weights(folder, "unbroken.pdir"));
    assert_eq!(folder.list("run").len(), 4 * saved(folder).len(), "{:?}", folder.list("run"));
}

#[test]
#[ignore = "needs mpirun, and the feature `mpi`"]
fn an_mpi_rank_is_killed_between_saves() {
    let folder = models::embedding(37, 4);
    let (job, process) = start(mpirun(&folder), &folder, "--checkpoint-every 202");
    signal(process, libc::SIGKILL);
    assert_has(&failure(job), &["rank 2", "signal 9"]);
    assert_resumes_as_if_unbroken(&folder);
}

/// A limit on the size of files kills a process in the middle of a write.
#[test]
#[ignore = "needs mpirun, and the feature `mpi`"]
fn an_mpi_rank_is_killed_while_it_writes_its_shard() {
    let folder = models::embedding(37, 4);
    let (job, process) = start(mpirun(&folder), &folder, "--checkpoint-every 3 --keep 1");
    let limit = libc::rlimit { rlim_cur: 500, rlim_max: 500 };
    // SAFETY: it reads one limit, and the process is one that this test has started.
    assert_eq!(unsafe { libc::prlimit(process, libc::RLIMIT_FSIZE, &limit, ptr::null_mut()) }, 0);
    assert_has(&failure(job), &["rank 2", "signal 25"]);
    assert!(
        folder.list("run").iter().any(|name| name.contains("2-of-3") && name.ends_with(".draft"))
    );
    assert_resumes_as_if_unbroken(&folder);
}

#[test]
#[ignore = "needs mpirun, and the feature `mpi`"]
fn an_mpi_rank_that_stalls_is_named() {
    let folder = models::embedding(37, 4);
    let (job, process) = start(mpirun(&folder), &folder, "--checkpoint-every 3 --timeout 10");
    signal(process, libc::SIGSTOP);
    assert_has(&failure(job), &["worker 2 has stalled or died: the others have waited 10s"]);
    assert_resumes_as_if_unbroken(&folder);
}

#[test]
#[ignore = "needs mpirun, and the feature `mpi`"]
fn an_mpi_rank_that_never_joins_does_not_hang_the_job() {
    let folder = models::embedding(37, 4);
    let mut command = mpirun(&folder);
    command
        .args(["-n", "1", PDC])
        .args(format!("{TRAIN} --timeout 1 -o out.pdir").split_whitespace());
    let job = command.args([":", "-n", "1", "sleep", "1000"]).stderr(Stdio::piped()).spawn();
    assert_has(&failure(job.unwrap()), &["not all workers have joined the MPI job after 1s"]);
}

#[test]
#[ignore = "needs mpirun, the feature `mpi`, iproute2 and root"]
fn an_mpi_host_drops_off_the_network() {
    let folder = models::embedding(37, 4);
    let mut command = like_mpirun(TWO_HOSTS, &folder);
    for (setting, value) in [("time", "2"), ("intvl", "1"), ("probes", "3")] {
        command.args(["--mca", &format!("oob_tcp_keepalive_{setting}"), value]);
    }
    let (job, _) = start(command, &folder, "--checkpoint-every 3");
    let unplug = format!("-n pdc-{}-192.0.2.2 link set cable down", job.id());
    assert!(Command::new("ip").args(unplug.split(' ')).status().unwrap().success());
    assert_has(&failure(job), &["lost communication", "192.0.2.2"]);
    assert_resumes_as_if_unbroken(&folder);
}
