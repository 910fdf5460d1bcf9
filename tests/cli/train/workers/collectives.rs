//! The collectives themselves, in a program of the user's own.

#[path = "../../../support/collectives.rs"]
mod program;

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use pdc_compiler::Options;
use pdc_compiler::runtime::DType;
use pdc_compiler::runtime::workers::{Communicator, Exchange, replicas};

use crate::support::{Folder, assert_has, tensor};

const PATIENCE: Duration = Duration::from_secs(120);

#[test]
fn replicas_exchange_values() {
    for options in
        [Options::default(), Options::default().without_pass("plan-memory").without_pass("fuse")]
    {
        thread::scope(|scope| {
            for worker in replicas(3, PATIENCE) {
                scope.spawn(|| program::exchange_everything(worker, &options));
            }
        });
    }
}

/// It starts itself under `mpirun`.
#[test]
#[cfg(feature = "mpi")]
#[ignore = "needs mpirun"]
fn mpi_ranks_exchange_values() {
    if std::env::var_os("PMIX_RANK").is_some() {
        let mpi = Arc::new(pdc_compiler::train::Mpi::join(PATIENCE).unwrap());
        program::exchange_everything(mpi.clone(), &Options::default());
        return mpi.leave().unwrap();
    }
    let folder = Folder::new();
    let mut command = super::mpirun(&folder);
    command.args(["-n", "3"]).arg(std::env::current_exe().unwrap());
    command.args(["--ignored", "mpi_ranks_exchange_values"]);
    let (status, stdout, stderr) = super::outcome(command);
    assert_eq!((status, stdout.matches("1 passed").count()), (Some(0), 3), "{stdout}{stderr}");
}

#[test]
fn a_replica_that_is_out_of_step_gone_or_stalled_is_named() {
    let mut workers = replicas(3, Duration::from_millis(1));
    let sum = Exchange::AllReduce(DType::F32);
    let error = |worker: &Arc<dyn Communicator>, exchange: &Exchange| {
        worker.exchange(exchange, &[0; 4]).unwrap_err().to_string()
    };
    assert_eq!(error(&workers[0], &Exchange::Send { to: 3 }), "there is no worker 3 among 3");
    workers[1].start(&sum, &[0; 4]).unwrap();
    workers[2].start(&sum, &[0; 8]).unwrap();
    assert_has(
        &error(&workers[0], &sum),
        &["out of step: 0 started AllReduce(F32) of 4 bytes, but 2"],
    );

    workers[1].start(&sum, &[0; 4]).unwrap();
    assert_eq!(
        error(&workers[0], &sum),
        "worker 2 has stalled or died: the others have waited 1ms"
    );
    workers.pop();
    assert_eq!(error(&workers[0], &sum), "worker 2 has stopped");
}

#[test]
fn the_interpreter_is_one_worker_and_a_compiled_model_needs_to_be_told() {
    let folder = Folder::new();
    let alone = "pdir 1\n%x = input \"x\" : f32[2]\n%sum = all_reduce %x\nsend %sum, to=0\n\
                 %back = receive from=0 : f32[2]\n%first = broadcast_from %back, root=0\n\
                 %all = constant [2] : i64[1]\n%y = all_to_all %first, %all, %all : f32[2]\n\
                 output \"y\", %y\n";
    folder.write("alone.pdir", alone);
    folder.write("pair.pdir", alone.replace("root=0", "root=1"));
    let x = tensor(&[2], &[1.0_f32, 2.0]);
    folder.save("x.npz", [("x", x.clone())]);
    folder.succeed("run alone.pdir --inputs x.npz --backend interpreter --output y.npz");
    assert_eq!(folder.load("y.npz"), [("y".into(), x)]);
    folder.fail("run pair.pdir --inputs x.npz --backend interpreter", 1, &["needs other workers"]);
    folder.fail("run alone.pdir --inputs x.npz", 1, &["this session has no communicator"]);
}

#[test]
fn they_are_read_back_and_the_plan_waits_only_where_a_result_is_read() {
    let folder = Folder::new();
    folder.write("all.pdir", program::PROGRAM);
    folder.succeed("dump all.pdir -o again.pdir");
    assert_eq!(folder.succeed("dump again.pdir"), folder.succeed("dump all.pdir"));

    let plan = folder.succeed("dump all.pdir --after plan");
    let steps: Vec<Vec<&str>> =
        plan.lines().map(|line| line.split_whitespace().collect()).collect();
    let position =
        |words: &[&str]| steps.iter().position(|step| step[1..].starts_with(words)).unwrap();
    let sum = steps[position(&["start", "all-reduce"])][0];
    assert!(position(&["finish", sum]) > position(&["start", "all-to-all"]), "{plan}");
}
