//! Training on several workers. Most tests run with both `--replicas` and `mpirun`, and the latter
//! only by `cargo test --features mpi --test cli -- --ignored mpi`.

/// Makes a test of a function for each launcher.
macro_rules! with_each_launcher {
    ($($name:ident),* $(,)?) => {
        mod replicas {
            $(#[test]
            fn $name() {
                super::$name(super::Launcher::Replicas);
            })*
        }

        mod mpi {
            $(#[test]
            #[ignore = "needs mpirun, and the feature `mpi`"]
            fn $name() {
                super::$name(super::Launcher::Mpi);
            })*
        }
    };
}

mod agreement;
mod bad_input;
mod checkpoints;
mod collectives;
mod costs;
mod fluid;
mod lost;
mod sequences;
mod trials;

use std::collections::BTreeMap;
use std::process::{Command, Output};

use pdc_compiler::ir::text;

use crate::support::Folder;

const PDC: &str = env!("CARGO_BIN_EXE_pdc");
const TWO_HOSTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/two-hosts");

/// 23 examples in batches of 5: the last of an epoch has 3, which is fewer than four workers.
const FIFTY_STEPS: &str = "--batch 5 --epochs 10 --optimizer momentum --lr 0.05 --threads 1";

#[derive(Clone, Copy, Debug)]
enum Launcher {
    Replicas,
    Mpi,
    /// `mpirun` on two network namespaces. The file `sent` gets the bytes that left each.
    TwoHosts,
}

impl Launcher {
    /// Runs `pdc` on so many workers, and gives its exit status, standard output and error.
    fn run(
        self,
        folder: &Folder,
        workers: usize,
        arguments: &str,
    ) -> (Option<i32>, String, String) {
        let mut command = match self {
            Launcher::Replicas => {
                return outcome(folder.command(&format!("{arguments} --replicas {workers}")));
            }
            Launcher::Mpi => mpirun(folder),
            Launcher::TwoHosts => like_mpirun(TWO_HOSTS, folder),
        };
        command.args(["-n", &workers.to_string(), PDC]).args(arguments.split_whitespace());
        command.env("LINK_BYTES", "sent");
        outcome(command)
    }

    #[track_caller]
    fn succeed(self, folder: &Folder, workers: usize, arguments: &str) -> String {
        let (status, stdout, stderr) = self.run(folder, workers, arguments);
        assert_eq!(status, Some(0), "{workers} workers: {arguments}\n{stdout}{stderr}");
        stdout
    }
}

fn mpirun(folder: &Folder) -> Command {
    like_mpirun("mpirun", folder)
}

/// It takes any number of processes, and ends even if the job hangs.
fn like_mpirun(program: &str, folder: &Folder) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder.path("."));
    command.args(["--allow-run-as-root", "--oversubscribe", "--timeout", "300"]);
    command
}

fn outcome(mut command: Command) -> (Option<i32>, String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

fn weights(folder: &Folder, model: &str) -> BTreeMap<String, Vec<f32>> {
    let program = text::load(&folder.path(model)).unwrap();
    let mut graphs = vec![program.graph()];
    let mut weights = BTreeMap::new();
    while let Some(graph) = graphs.pop() {
        for node in graph.nodes() {
            graphs.extend(node.op.regions().into_iter().map(|region| &**region));
            if let Some((name, tensor)) = node.stored() {
                weights.insert(name.into(), tensor.to_vec().unwrap());
            }
        }
    }
    weights
}

/// For each weight, its distance from that of the `expected` model, as a share of that one's norm.
fn distances(folder: &Folder, found: &str, expected: &str) -> BTreeMap<String, f32> {
    let found = weights(folder, found);
    let distance = |(name, expected): (String, Vec<f32>)| {
        let errors = expected.iter().zip(&found[&name]).map(|(a, b)| (a - b).powi(2));
        let squares = expected.iter().map(|a| a * a);
        (name, (errors.sum::<f32>() / squares.sum::<f32>()).sqrt())
    };
    weights(folder, expected).into_iter().map(distance).collect()
}

#[track_caller]
fn assert_same_weights(folder: &Folder, found: &str, expected: &str) {
    let distances = distances(folder, found, expected);
    assert!(
        !distances.is_empty() && distances.values().all(|&it| it < 1e-4),
        "{found}: {distances:?}"
    );
}
