//! Bad models, artifacts and inputs: each gives status 1 and one message with its cause.

use std::fs;

use pdc_compiler::ir::{DType, Tensor};
use pdc_format::{Architecture, Artifact, Cpu, MAGIC, Target, WeightsLayout};

use crate::onnx;
use crate::support::{Folder, tensor};

/// Every command that takes a model of any format.
const COMMANDS: [&str; 4] = ["run", "bench", "dump", "inspect"];

fn folder_with_artifact() -> (Folder, Vec<u8>) {
    let folder = Folder::new();
    folder.succeed("compile lookup.pdir -o lookup.pdc");
    let artifact = folder.read("lookup.pdc");
    (folder, artifact)
}

#[test]
fn missing_truncated_and_foreign_models() {
    let (folder, artifact) = folder_with_artifact();
    let model = onnx::model(&["x"], &[("Relu", &["x"], "y")]);
    let note = "Remember to export the model";
    let files: [(&str, &[u8], &str); 9] = [
        ("cut.onnx", &model[..model.len() / 2], "cut short"),
        ("empty.onnx", b"", "not an ONNX model"),
        ("note.onnx", note.as_bytes(), "not an ONNX model"),
        ("cut.pdc", &artifact[..artifact.len() - 1], "the artifact is truncated"),
        ("head.pdc", &artifact[..5], "the artifact is truncated"),
        ("empty.pdc", b"", "not a pdc artifact"),
        ("note.pdc", note.as_bytes(), "not a pdc artifact"),
        ("cut.pdir", b"pdir 1\n%x = input \"x\" : f32[", "line 2"),
        ("note.pdir", note.as_bytes(), "line 1"),
    ];
    fs::create_dir(folder.path("folder")).unwrap();
    for command in COMMANDS {
        for (name, contents, cause) in files {
            folder.write(name, contents);
            folder.fail(&format!("{command} {name}"), 1, &[cause, name]);
        }
        for name in ["gone.onnx", "gone.pdir", "gone.pdc"] {
            folder.fail(&format!("{command} {name}"), 1, &[&format!("cannot read {name}: ")]);
        }
        folder.fail(&format!("{command} folder"), 1, &["holds no Paddle model", "in folder"]);
    }
    folder.fail("compile lookup.pdc -o again.pdc", 1, &["cannot be compiled again"]);
}

fn retargeted(artifact: &[u8], change: impl FnOnce(&mut Cpu)) -> Vec<u8> {
    let artifact = Artifact::parse(artifact).unwrap();
    let level = &artifact.levels()[0];
    let mut manifest = level.manifest().unwrap();
    let code = level.code().unwrap();
    let Target::Cpu(cpu) = &mut manifest.target else { unreachable!() };
    change(cpu);
    let mut layout = WeightsLayout::default();
    let mut bytes = Vec::new();
    layout.push(artifact.weights());
    pdc_format::write(&mut bytes, &[("other", &manifest, code)], &layout).unwrap();
    bytes
}

fn flipped(artifact: &[u8], position: usize) -> Vec<u8> {
    let mut bytes = artifact.to_vec();
    bytes[position] ^= 0x40;
    bytes
}

#[test]
fn artifacts_for_another_cpu_or_format_version() {
    let (folder, artifact) = folder_with_artifact();
    let other =
        if cfg!(target_arch = "x86_64") { Architecture::Aarch64 } else { Architecture::X86_64 };
    let cases = [
        (retargeted(&artifact, |target| target.architecture = other), "but this machine is"),
        (retargeted(&artifact, |target| target.features.push("avx1024".into())), "lacks (avx1024)"),
        (flipped(&artifact, MAGIC.len()), "the artifact has format version"),
        (flipped(&artifact, 200), "the plan fails its checksum"),
    ];
    for (bytes, cause) in cases {
        folder.write("other.pdc", bytes);
        folder.fail("run other.pdc --inputs in.npz", 1, &[cause, "\n  in other.pdc\n"]);
    }
}

#[test]
fn every_command_refuses_damaged_weights() {
    let (folder, artifact) = folder_with_artifact();
    folder.write("damaged.pdc", flipped(&artifact, artifact.len() - 1));
    for command in COMMANDS {
        folder.fail(&format!("{command} damaged.pdc"), 1, &["the weights fail their checksum"]);
    }
}

#[test]
fn inputs_that_do_not_fit() {
    let (folder, _) = folder_with_artifact();
    let ids = ("ids", Tensor::vector(&[0_i64]));
    let ones = |shape: &[usize]| Tensor::from_fn(DType::F32, shape, |_| 1.0.into());
    let weights = ("weights", ones(&[1, 2]));
    let cases = [
        (vec![ids.clone()], r#"missing input "weights""#),
        (vec![], r#"missing inputs "ids", "weights""#),
        (
            vec![ids.clone(), ("wieghts", ones(&[1, 2]))],
            r#"the model has no input "wieghts": its inputs are "ids", "weights""#,
        ),
        (
            vec![("ids", Tensor::vector(&[0.5_f32])), weights.clone()],
            "input \"ids\" must hold i64, but holds f32, \
             and converting it would change the value 0.5",
        ),
        (
            vec![ids.clone(), ("weights", ones(&[2]))],
            r#"input "weights" must be f32[n, 2], of rank 2, but its shape is [2]"#,
        ),
        (
            vec![ids.clone(), ("weights", ones(&[1, 3]))],
            r#"input "weights" must be f32[n, 2], but its shape is [1, 3]: axis 1 does not fit"#,
        ),
        (
            vec![ids.clone(), ("weights", ones(&[4, 2]))],
            r#"n is 1 on axis 0 of input "ids", but 4 on axis 0 of input "weights""#,
        ),
    ];
    for (inputs, cause) in cases {
        folder.save("bad.npz", inputs);
        for command in ["run", "bench", "inspect"] {
            let (_, message) = folder.run(&format!("{command} lookup.pdc --inputs bad.npz"), 1);
            assert_eq!(message, format!("error: {cause}\n  in lookup.pdc\n"));
        }
        folder.fail("run lookup.pdir --inputs bad.npz --backend interpreter", 1, &["input"]);
    }
    folder.fail("run lookup.pdc --inputs in.npz --inputs in.npz", 1, &["given twice"]);
}

#[test]
fn an_index_out_of_range_names_its_node_and_writes_nothing() {
    let (folder, _) = folder_with_artifact();
    let weights = tensor(&[1, 2], &[1.0_f32, 1.0]);
    folder.save("bad.npz", [("ids", Tensor::vector(&[3_i64])), ("weights", weights)]);
    folder.write("out.npz", "precious");
    for (model, flags) in [("lookup.pdc", ""), ("lookup.pdir", "--backend interpreter")] {
        let (_, message) =
            folder.run(&format!("run {model} {flags} --inputs bad.npz -o out.npz"), 1);
        let cause = "index 3 is out of range for an axis of size 3";
        assert_eq!(message, format!("error: {cause}\n  in Gather \"/embed/Gather\" of {model}\n"));
    }
    assert_eq!(folder.read("out.npz"), b"precious");
}

#[test]
fn an_invalid_model_names_its_node() {
    let folder = Folder::new();
    let nodes: [onnx::Node; 2] = [("Shape", &["x"], "count"), ("MatMul", &["x", "count"], "/fc")];
    folder.write("model.onnx", onnx::model(&["x"], &nodes));
    folder.fail("compile model.onnx -o a.pdc", 1, &["\n  in MatMul \"/fc\" of model.onnx\n"]);
    folder.write("model.onnx", onnx::with_external_scale());
    folder.fail("compile model.onnx -o a.pdc", 1, &["scale.bin", "model.onnx"]);
}

#[test]
fn all_unsupported_operators_are_listed_and_the_old_artifact_stays() {
    let (folder, artifact) = folder_with_artifact();
    let nodes: [onnx::Node; 3] =
        [("Warp", &["x"], "first"), ("Relu", &["first"], "second"), ("Weft", &["second"], "third")];
    folder.write("model.onnx", onnx::model(&["x"], &nodes));
    let files = || fs::read_dir(folder.path("")).unwrap().count();
    let before = files();
    let listed = ["unsupported", "Warp", "\"first\"", "Weft", "\"third\"", "model.onnx"];
    folder.fail("compile model.onnx -o lookup.pdc", 1, &listed);
    assert_eq!((folder.read("lookup.pdc"), files()), (artifact, before));
}

#[test]
fn an_output_that_cannot_be_written() {
    let folder = Folder::new();
    for command in ["compile lookup.pdir", "dump lookup.pdir", "run lookup.pdir --inputs in.npz"] {
        folder.fail(&format!("{command} -o gone/a.npz"), 1, &["cannot write gone/a.npz: "]);
    }
}
