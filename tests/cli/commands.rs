//! Each command, on good input.

use std::process::Stdio;

use pdc_compiler::ir::{Builder, DType, Tensor, Type, text};
use pdc_compiler::{Options, Source, Stage, runtime, tensors};
use serde_json::json;

use crate::onnx;
use crate::support::{Folder, assert_has, tensor};

const SCALED: &str = "scaled  f32[2, 2]  [[5.0, 60.0], [-1.0, 1.0]]\n";

#[test]
fn the_example_reads_its_digits() {
    let summary = Folder::new().succeed("run digits.pdir --input images=smudged.npy");
    assert_has(&summary, &["digit       i64[3]      [4, 2, 7]\n", "f32[3]      [0.9999"]);
}

#[test]
fn every_way_to_run_gives_the_same_outputs() {
    let folder = Folder::new();
    assert_eq!(folder.succeed("compile lookup.pdir -o lookup.pdc --backend cranelift"), "");
    folder.write("renamed", folder.read("lookup.pdc"));
    let expected = tensor(&[2, 2], &[5.0_f32, 60.0, -1.0, 1.0]);
    let ways = [
        "lookup.pdc",
        "lookup.pdc --threads 1 --seed 7 --memory-limit 1M",
        "renamed",
        "lookup.pdir",
        "lookup.pdir --backend interpreter",
        "lookup.pdir --dim n=2 --disable-pass cse --disable-pass plan-memory",
    ];
    for (way, format) in ways.iter().zip(["npz", "safetensors"].iter().cycle()) {
        let run = format!("run {way} --inputs in.npz --output out.{format}");
        assert_eq!(folder.succeed(&run), SCALED);
        assert_eq!(folder.load(&format!("out.{format}")), [("scaled".into(), expected.clone())]);
    }
    folder.succeed("run lookup.pdc --inputs in.npz --output out.npy");
    assert_eq!(tensors::read_array(folder.path("out.npy")).unwrap(), expected);
}

#[test]
fn an_onnx_model_finds_its_external_data() {
    let folder = Folder::new();
    folder.write("deep/model.onnx", onnx::with_external_scale());
    folder.write("deep/scale.bin", 3.0_f32.to_le_bytes());
    folder.save("x.npz", [("x", Tensor::vector(&[1.0_f32, 2.0]))]);
    folder.fail("compile deep/model.onnx -o deep/scale.bin", 2, &["would replace the model"]);
    folder.succeed("compile deep/model.onnx -o model.pdc");
    assert_eq!(folder.succeed("run model.pdc --inputs x.npz"), "y  f32[2]  [3.0, 6.0]\n");
}

#[test]
fn the_library_takes_bytes_and_a_resolver() {
    let resolver = |location: &str| {
        assert_eq!(location, "scale.bin");
        Ok(4.0_f32.to_le_bytes().to_vec())
    };
    let options = Options::default().with_dim("n", 2);
    let source = Source::from_onnx(onnx::with_external_scale(), resolver, &options).unwrap();
    let model = source.compile().unwrap().model().unwrap();
    assert_eq!(model.inputs()[0].to_string(), "f32[2]");
    let x = runtime::Tensor::new([2], [1.0_f32, 2.0]).unwrap();
    assert_eq!(model.run([("x", x.view())]).unwrap().get::<f32>("y").unwrap(), [4.0, 8.0]);
}

#[test]
fn the_seed_decides_random_values() {
    let folder = Folder::new();
    folder.write("random.pdir", "pdir 1\n%key = random_key\noutput \"key\", %key\n");
    let run = |flags: &str| folder.succeed(&format!("run random.pdir {flags}"));
    assert_eq!(run("--seed 1"), run("--seed 1 --backend interpreter"));
    assert_ne!(run("--seed 1"), run("--seed 2"));
}

#[test]
fn bench_reports_whole_runs() {
    let folder = Folder::new();
    let report = folder.json("bench lookup.pdir --inputs in.npz --seconds 0 --threads 3 --json");
    assert_eq!((&report["runs"], &report["threads"]), (&json!(3), &json!(3)));
    assert!(report["min_ms"].as_f64().unwrap() <= report["median_ms"].as_f64().unwrap());
    assert!(report.get("profile").is_none());
}

#[test]
fn bench_makes_up_inputs_and_says_their_sizes() {
    let folder = Folder::new();
    folder.succeed("compile lookup.pdir -o lookup.pdc");
    let (headline, note) = folder.run("bench lookup.pdc --seconds 0 --threads 1", 0);
    assert_has(&headline, &["median ", " ms, 3 runs, 1 thread\n"]);
    assert_eq!(note, "note: made-up inputs have n=1: choose with --dim\n");
    for model in ["lookup.pdc", "lookup.pdir"] {
        let bench = format!("bench {model} --seconds 0 --memory-limit 64K --dim");
        folder.succeed(&format!("{bench} n=100"));
        folder.fail(&format!("{bench} n=100000"), 1, &["its limit is 65536"]);
        folder.fail(&format!("{bench} m=1"), 1, &["\"m\"", "[\"n\"]"]);
    }
    folder.fail("bench lookup.pdc --dim n=1000000000000", 1, &["too large to make up"]);
}

#[test]
fn a_profile_lists_kernels_under_their_source_nodes() {
    let folder = Folder::new();
    let bench = "bench digits.pdir --dim batch=50 --seconds 0 --profile";
    assert_has(&folder.succeed(bench), &["share", "GFLOP/s", "linear \"scores\""]);
    let report = folder.json(&format!("{bench} --json"));
    let kernels = report["profile"].as_array().unwrap();
    let total = |key: &str| kernels.iter().map(|it| it[key].as_f64().unwrap()).sum::<f64>();
    assert!((total("share") - 1.0).abs() < 1e-9);
    assert!(total("gflops") > 0.0);
    assert!(kernels.iter().any(|kernel| kernel["nodes"][0] == "linear \"scores\""));
}

#[test]
fn a_trace_has_each_kernel_inside_its_run() {
    let folder = Folder::new();
    folder.succeed("bench lookup.pdir --inputs in.npz --seconds 0 --trace trace.json");
    let trace: serde_json::Value = serde_json::from_slice(&folder.read("trace.json")).unwrap();
    let [model, thread, spans @ ..] = &trace["traceEvents"].as_array().unwrap()[..] else {
        panic!()
    };
    assert_eq!((&model["ph"], &model["args"]["name"]), (&json!("M"), &json!("model")));
    assert_eq!(thread["args"]["name"], "model thread 0");
    assert_eq!((spans.len(), &spans[0]["ts"]), (9, &json!(0.0)));
    let ends = |span: &serde_json::Value, track: &serde_json::Value| {
        assert_eq!((&span["ph"], &span["tid"]), (&json!("X"), &track["tid"]));
        let [start, time] = ["ts", "dur"].map(|key| span[key].as_f64().unwrap());
        [start, start + time]
    };
    for [run, kernel, task] in spans.as_chunks().0 {
        assert_eq!(run["name"], "run");
        assert_eq!(kernel["args"]["nodes"][0], r#"Gather "/embed/Gather""#);
        assert_eq!(kernel["args"]["longest_task_us"], task["dur"]);
        let nested = [ends(run, model), ends(kernel, model), ends(task, thread)];
        let starts = nested.iter().map(|[start, _]| start);
        assert!(starts.chain(nested.iter().rev().map(|[_, end]| end)).is_sorted());
    }
    folder.fail("bench lookup.pdir --trace lookup.pdir", 2, &["would replace the model"]);
}

#[test]
fn every_stage_can_be_dumped_and_every_graph_reads_back() {
    let folder = Folder::new();
    let run = |model: &str| folder.succeed(&format!("run {model} --inputs in.npz"));
    folder.write("printed.pdir", folder.succeed("dump lookup.pdir"));
    assert_eq!(run("printed.pdir"), SCALED);
    for Stage { name, .. } in Stage::all() {
        if ["cuda", "ptx", "cubin"].contains(&name) {
            folder.fail(&format!("dump lookup.pdir --after {name}"), 2, &["needs --backend cuda"]);
            continue;
        }
        let printed = folder.succeed(&format!("dump lookup.pdir --after {name}"));
        folder.succeed(&format!("dump lookup.pdir --after {name} -o saved.pdir"));
        assert_eq!(String::from_utf8(folder.read("saved.pdir")).unwrap().trim(), printed.trim());
        let is_graph = !["plan-memory", "lower", "plan"].contains(&name);
        assert_eq!(printed.starts_with("pdir 1"), is_graph, "{name}");
        if is_graph {
            assert_eq!(run("saved.pdir"), SCALED, "{name}");
        }
    }
    assert_has(&folder.succeed("dump lookup.pdir --format dot"), &["digraph", "gather"]);
    assert_has(&folder.succeed("dump lookup.pdir --dim n=7"), &["i64[7]"]);
}

#[test]
fn a_dump_keeps_large_weights_beside_it() {
    let folder = Folder::new();
    let mut b = Builder::new();
    let x = b.input("x", Type::scalar(DType::F32)).unwrap();
    let ramp = b.constant(Tensor::from_fn(DType::F32, &[10_001], |at| (at as f64).into()));
    let y = b.add(ramp, x).unwrap();
    b.output("y", y).unwrap();
    text::save(&b.finish(), &folder.path("ramp.pdir")).unwrap();
    folder.save("deep.npz", [("x", Tensor::scalar(DType::F32, 1.0))]);

    folder.write("copy/.keep", "");
    folder.succeed("dump ramp.pdir -o copy/ramp.pdir");
    assert!(folder.path("copy/ramp.pdir.safetensors").exists());
    let summary = folder.succeed("run copy/ramp.pdir --inputs deep.npz");
    assert_eq!(summary, "y  f32[10001]  min 1.0  max 10001.0  mean 5001.0\n");
}

#[test]
fn an_artifact_shows_only_its_plan() {
    let folder = Folder::new();
    folder.succeed("compile lookup.pdir -o lookup.pdc");
    assert_has(&folder.succeed("dump lookup.pdc"), &["holds no graph", "launch", "/embed/Mul"]);
    folder.fail("dump lookup.pdc --after cse", 2, &["already compiled", "dump the source model"]);
}

#[test]
fn inspect_gives_the_signature_and_with_inputs_the_memory() {
    let folder = Folder::new();
    folder.succeed("compile digits.pdir -o digits.pdc");
    let report = folder.json("inspect digits.pdc --json");
    let images =
        json!({"name": "images", "dtype": "f32", "shape": ["batch", 5, 3], "optional": false});
    assert_eq!(report["inputs"], json!([images]));
    assert_eq!(report["outputs"][1]["name"], "confidence");
    assert!(!report["kernels"].as_array().unwrap().is_empty());
    assert!(report.get("arena_bytes").is_none());

    let report = folder.json("inspect digits.pdc --input images=smudged.npy --json");
    let bytes = |key: &str| report[format!("{key}_bytes")].as_u64().unwrap();
    assert!(0 < bytes("peak_live") && bytes("peak_live") <= bytes("arena").min(bytes("unshared")));
    let text = folder.succeed("inspect digits.pdir --dim batch=3 --input images=smudged.npy");
    assert_has(&text, &[std::env::consts::ARCH, "images  f32[3, 5, 3]", "kernels:", "arena"]);
}

#[test]
fn wrong_usage_has_status_2() {
    let folder = Folder::new();
    folder.succeed("compile lookup.pdir -o lookup.pdc");
    let cases = [
        ("frobnicate", "unrecognized subcommand"),
        ("compile lookup.pdir", "--output"),
        ("compile lookup.pdir -o ./lookup.pdir", "would replace the model"),
        ("compile lookup.pdir -o a.pdc --backend interpreter", "possible values: cranelift, llvm"),
        ("compile lookup.pdir -o a.pdc --disable-pass infer-shapes", "fold-constants"),
        ("compile lookup.pdir -o a.pdc --dim n", "NAME=N"),
        ("compile lookup.pdir -o a.pdc --dim n=-1", "whole number"),
        ("compile lookup.pdir -o a.pdc --dim n=1 --dim n=2", "two sizes"),
        ("run lookup.pdir --backend gcc", "interpreter]"),
        ("run lookup.pdir --backend interpreter --disable-pass cse", "runs no passes"),
        ("run lookup.pdir --backend interpreter --memory-limit 1G", "--memory-limit"),
        ("run lookup.pdc --backend interpreter", "--backend needs a source model"),
        ("run lookup.pdc --dim n=2", "--dim needs a source model"),
        ("run lookup.pdc --disable-pass cse", "lookup.pdc is already compiled"),
        ("run lookup.pdc --threads 0", "1..=1024"),
        ("run lookup.pdc --memory-limit lots", "K, M or G"),
        ("run lookup.pdc --input smudged.npy", "NAME=FILE.npy"),
        ("run lookup.pdc --inputs in.npz --output out.txt", ".npz, .safetensors or .npy"),
        ("bench lookup.pdc --inputs in.npz --dim n=2", "--dim needs a source model"),
        ("bench lookup.pdc --seconds nan", "number of seconds"),
        ("dump lookup.pdir --after nothing", "plan-memory"),
        ("dump lookup.pdir --after cse --disable-pass cse", "cse is disabled"),
        ("dump lookup.pdir --after lower --format dot", "no graph"),
    ];
    for (arguments, cause) in cases {
        folder.fail(arguments, 2, &[cause]);
    }
}

#[test]
fn the_help_lists_the_passes() {
    let help = Folder::new().succeed("compile --help");
    let (_, passes) = help.split_once("--disable-pass").unwrap();
    for stage in Stage::all() {
        assert_eq!(passes.contains(&format!("- {}:", stage.name)), stage.optional, "{help}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let folder = Folder::new();
    for arguments in
        ["dump digits.pdir", "run lookup.pdir --inputs in.npz", "--help", "completions zsh"]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = folder.command(arguments);
        let done = command.stdout(Stdio::from(writer)).output().unwrap();
        assert_eq!((done.status.code(), done.stderr), (Some(0), Vec::new()), "{arguments}");
    }
}
