//! Workers on emulated GPUs, with a stand-in for NCCL.

#[path = "../support/collectives.rs"]
mod collectives;

use std::thread;
use std::time::Duration;

use pdc_compiler::ir::{Tensor, text};
use pdc_compiler::runtime::workers::replicas;

use crate::folder::Folder;
use crate::harness::{counting, cuda};

#[test]
#[ignore = "needs tools/cuda/emulate"]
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

#[test]
#[ignore = "needs tools/cuda/emulate"]
fn two_gpus_train_a_sharded_table_as_one_cpu_does() {
    let folder = Folder::new();
    folder.write("model.pdir", MODEL);
    let [ids, label] = [[0_i64, 2, 1, 2, 0], [1, 0, 0, 0, 1]].map(|it| Tensor::vector(&it));
    folder.save("data.npz", [("ids", ids), ("label", label)]);
    let train = "train model.pdir --data data.npz --loss cross-entropy --batch 4 --epochs 3 \
                 --optimizer momentum --lr 0.5 --shard table";
    folder.succeed(&format!("{train} -o cpu.pdir"));
    let on_gpus = format!("{train} --backend cuda --replicas 2 -o gpu.pdir");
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
