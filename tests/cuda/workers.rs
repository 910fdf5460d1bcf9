//! Workers on emulated GPUs, with a stand-in for NCCL.

#[path = "../support/collectives.rs"]
mod collectives;

use std::thread;
use std::time::Duration;

use pdc_compiler::ir::{Tensor, text};
use pdc_compiler::runtime::cuda::Gpu;
use pdc_compiler::runtime::workers::replicas;

use crate::folder::Folder;
use crate::harness::{counting, cuda};

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn collectives_go_by_nccl() {
    thread::scope(|scope| {
        for worker in replicas(3, Duration::from_secs(300)) {
            scope.spawn(|| {
                let names = [c"ncclCommInitRank", c"ncclAllReduce", c"ncclBroadcast", c"ncclSend"];
                let calls = counting(names, || collectives::exchange_everything(worker, &cuda()));
                assert_eq!(calls, [1, 4 * 2, 4, 4 * 2 * 3]);
            });
        }
    });
}

const MODEL: &str = r#"pdir 1
%ids = input "ids" : i64[batch]
%table = constant [0.1, 0.2, -0.3, 0.4, 0.5, -0.6] : f32[3, 2] @ initializer "table"
%rows = gather %table, %ids, axis=0
%head = constant [0.1, -0.2, 0.3, 0.2] : f32[2, 2] @ initializer "head"
%logits = matmul %rows, %head
output "logits", %logits
"#;

const TRAIN: &str = "train model.pdir --data data.npz --loss cross-entropy --batch 4 --epochs 3 \
                     --optimizer momentum --lr 0.5 --shard table";

fn training_folder() -> Folder {
    let folder = Folder::new();
    folder.write("model.pdir", MODEL);
    let [ids, label] = [[0_i64, 2, 1, 2, 0], [1, 0, 0, 0, 1]].map(|it| Tensor::vector(&it));
    folder.save("data.npz", [("ids", ids), ("label", label)]);
    folder
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn two_gpus_train_a_sharded_table_as_one_cpu_does() {
    let folder = training_folder();
    folder.succeed(&format!("{TRAIN} -o cpu.pdir"));
    let on_gpus = format!("{TRAIN} --backend cuda --replicas 2 -o gpu.pdir");
    folder.succeed_with(&[("PDC_EMULATE_DEVICES", "2")], &on_gpus);

    let [expected, found] = ["cpu.pdir", "gpu.pdir"].map(|name| {
        let program = text::load(&folder.path(name)).unwrap();
        let graph = program.graph();
        let weights = graph.nodes().iter().filter_map(|node| graph.constant(node.results[0]));
        weights.flat_map(|weight| weight.to_vec::<f32>().unwrap()).collect::<Vec<_>>()
    });
    assert!(found.len() == 10 && found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-5));
    folder.fail_with(&[], &on_gpus, &["worker 1: there is no GPU 1"]);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn another_thread_may_allocate_and_free_during_collectives() {
    let gpu = Gpu::open(0).unwrap();
    thread::scope(|scope| {
        let workers = replicas(3, Duration::from_secs(300))
            .into_iter()
            .map(|worker| scope.spawn(|| collectives::exchange_everything(worker, &cuda())));
        let workers = Vec::from_iter(workers);
        while !workers.iter().all(|worker| worker.is_finished()) {
            drop(gpu.allocate(64).unwrap());
            thread::sleep(Duration::from_millis(1));
        }
    });
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn a_collective_that_never_ends_is_an_error() {
    let folder = training_folder();
    let train =
        |seconds| format!("{TRAIN} --backend cuda --replicas 2 --timeout {seconds} -o gpu.pdir");
    let two = ("PDC_EMULATE_DEVICES", "2");
    // The first of these also builds the kernels, which the last then has no need to wait for.
    for messages in ["0", "7", "8"] {
        let variables = [two, ("PDC_EMULATE_NCCL_BREAK", messages)];
        let parts = ["NCCL failed in a collective", "network error"];
        folder.fail_with(&variables, &train(300), &parts);
    }
    folder.fail_with(&[two, ("PDC_EMULATE_NCCL_STALL", "8")], &train(5), &["stalled or died"]);
    assert!(!folder.path("gpu.pdir").exists());
}

/// Runtime packages and wheels have no `.so` without a version. Empty files hide any that there are.
#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs tests/cuda/emulate"]
fn libraries_are_found_by_their_versioned_names() {
    let folder = training_folder();
    let search_path = std::env::var("LD_LIBRARY_PATH").unwrap();
    let mut candidates = std::env::split_paths(&search_path).map(|it| it.join("libcuda.so.1"));
    let emulator = candidates.find(|path| path.exists()).unwrap();
    let train = format!("{TRAIN} --backend cuda --replicas 2 -o gpu.pdir");
    for nvrtc in ["libnvrtc.so.12", "libnvrtc.so.13"] {
        for hidden in ["libcuda.so", "libnccl.so", "libnvrtc.so"] {
            folder.write(&format!("{nvrtc}/{hidden}"), "");
        }
        for name in ["libcuda.so.1", "libnccl.so.2", nvrtc] {
            std::os::unix::fs::symlink(&emulator, folder.path(nvrtc).join(name)).unwrap();
        }
        folder.succeed_with(&[("PDC_EMULATE_DEVICES", "2"), ("LD_LIBRARY_PATH", nvrtc)], &train);
    }
}
