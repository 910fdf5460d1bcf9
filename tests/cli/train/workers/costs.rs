//! What workers hold and send, and when.

use serde_json::Value;

use super::super::models;
use super::Launcher;
use crate::support::{Folder, assert_has, tensor};

with_each_launcher!(a_bucket_sets_off_before_the_backward_pass_ends, memory_falls_with_the_workers);

const TRAIN: &str = "train model.pdir --data data.npz --loss cross-entropy --threads 1 -o out.pdir";

fn events(folder: &Folder) -> Vec<Value> {
    let trace: Value = serde_json::from_slice(&folder.read("trace.json")).unwrap();
    trace["traceEvents"].as_array().unwrap().clone()
}

fn starts(events: &[Value], name: &str, node: &str) -> Vec<f64> {
    let is_chosen = |event: &&Value| {
        event["name"].as_str().unwrap().contains(name)
            && event["args"]["nodes"].to_string().contains(node)
    };
    events.iter().filter(is_chosen).map(|event| event["ts"].as_f64().unwrap()).collect()
}

fn a_bucket_sets_off_before_the_backward_pass_ends(launcher: Launcher) {
    let folder = models::dense();
    launcher.succeed(
        &folder,
        2,
        &format!("{TRAIN} --bucket 512 --trace trace.json --save-step step.pdir"),
    );
    let events = events(&folder);
    let [buckets, products] = [("all-reduce", "bucket"), ("matmul", "first")]
        .map(|(name, node)| starts(&events, name, node));
    // The first layer's products begin the forward pass, and end the backward pass.
    assert!(
        products[0] < buckets[0] && buckets[0] < products[products.len() - 1],
        "{buckets:?} {products:?}"
    );
    assert!(
        starts(&events, "wait", "")
            .iter()
            .filter(|&&wait| wait < buckets[buckets.len() - 1])
            .count()
            <= 1
    );
    assert_has(
        &folder.succeed("dump step.pdir"),
        &["= all_reduce %", "@ bucket \"1\"", "input \"@examples\""],
    );
}

/// The table and its two slots take 12 MiB.
fn memory_falls_with_the_workers(launcher: Launcher) {
    let folder = models::embedding(1 << 14, 64);
    let train = |limit: &str| format!("{TRAIN} --shard table* --lazy --memory-limit {limit}");
    for (workers, too_little, enough) in [(1, "12M", "13M"), (2, "6M", "7M"), (4, "3M", "4M")] {
        assert_has(&launcher.run(&folder, workers, &train(too_little)).2, &["but its limit is"]);
        launcher.succeed(&folder, workers, &train(enough));
    }
}

#[test]
fn bytes_sent_follow_the_distinct_rows_touched_and_not_the_table() {
    const WIDTH: usize = 64;
    let sent = |rows: usize, id: fn(usize) -> usize| {
        let folder = models::embedding(rows, WIDTH);
        // Worker 0 looks up only rows of worker 1, and worker 1 only its own.
        let ids = Vec::from_iter((0..48).map(|at| (rows - 1 - id(at)) as i64));
        let [other, label] = [tensor(&[16, 1], &[-1_i64; 16]), tensor(&[16], &[0_i64; 16])];
        folder.save(
            "data.npz",
            [("ids", tensor(&[16, 3], &ids)), ("other", other), ("label", label)],
        );
        Launcher::Replicas.succeed(
            &folder,
            2,
            &format!("{TRAIN} --shard table* --no-shuffle --trace trace.json"),
        );
        let exchanges = events(&folder).into_iter().filter(|event| event["name"] == "all-to-all");
        exchanges.map(|event| event["args"]["bytes_sent"].as_u64().unwrap() as usize).sum::<usize>()
    };
    // Each of two lookups sends a count, and then an id and a gradient for each distinct row.
    let expected = |rows: usize| 2 * 8 + (rows + 1) * (8 + 4 * WIDTH);
    assert_eq!(sent(100, |at| at % 3), expected(3));
    assert_eq!(sent(100, |at| at), expected(24));
    assert_eq!(sent(10_000, |at| at), expected(24));
}
