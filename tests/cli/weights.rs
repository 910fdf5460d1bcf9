//! Weights files that are damaged, or that change after they were loaded.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use pdc_compiler::ir::{Interpreter, Tensor};
use pdc_compiler::{Options, Source, tensors};

use crate::support::Folder;
use crate::{onnx, paddle};

/// Writes zeros over the end of a file, in place.
fn zero_end(folder: &Folder, name: &str, count: usize) {
    let file = File::options().write(true).open(folder.path(name)).unwrap();
    file.write_all_at(&vec![0; count], file.metadata().unwrap().len() - count as u64).unwrap();
}

#[test]
fn a_zeroed_sector_stops_every_command() {
    let folder = Folder::new();
    folder.succeed("dump digits.pdir -o m.pdir");
    folder.succeed("run m.pdir --input images=smudged.npy");
    zero_end(&folder, "m.pdir.safetensors", 512);
    for command in ["run", "bench", "inspect", "dump", "compile -o m.pdc", "grad -o g.pdir"] {
        let parts = ["m.pdir, line 2", r#""m.pdir.safetensors" fails its checksum"#];
        folder.fail(&format!("{command} m.pdir"), 1, &parts);
    }
}

fn output(source: &Source) -> Vec<Tensor> {
    Interpreter::new(source.program()).run([("x", Tensor::vector(&[3.0_f32]))]).unwrap()
}

/// A folder with a model from `x` in each format.
fn with_models() -> Folder {
    let folder = paddle::with_model();
    folder.write("external.onnx", onnx::with_external_scale());
    folder.write("scale.bin", 2.0_f32.to_le_bytes());
    let node = onnx::message().bytes(1, "x").bytes(1, "scale").bytes(2, "y").bytes(4, "Mul");
    let graph = onnx::message().bytes(1, node).bytes(5, onnx::vector("scale", &[2.0; 40]));
    let graph = graph.bytes(11, onnx::declaration("x", &["1"]));
    let graph = graph.bytes(12, onnx::declaration("y", &["40"]));
    folder.write("inline.onnx", onnx::with_header(graph));
    folder.succeed("dump inline.onnx -o m.pdir");
    folder
}

#[test]
fn what_was_loaded_does_not_change_with_its_files() {
    let folder = with_models();
    for (model, weights) in [
        ("external.onnx", "scale.bin"),
        ("inline.onnx", "inline.onnx"),
        ("net", "net/model.pdiparams"),
        ("m.pdir", "m.pdir.safetensors"),
    ] {
        let source = Source::load(folder.path(model), &Options::default()).unwrap();
        let expected = output(&source);
        zero_end(&folder, weights, folder.read(weights).len());
        assert_eq!(output(&source), expected, "{model}");
        // To touch a mapping now would end the process.
        folder.write(weights, "");
        assert_eq!(output(&source), expected, "{model}");
    }

    let array = Tensor::vector(&[1.0_f32, 2.0]);
    folder.save("a.npy", [("a", array.clone())]);
    folder.save("a.safetensors", [("a", array.clone())]);
    let lone = tensors::read_array(folder.path("a.npy")).unwrap();
    let named = tensors::read(folder.path("a.safetensors")).unwrap();
    ["a.npy", "a.safetensors"].into_iter().for_each(|name| zero_end(&folder, name, 8));
    assert_eq!([&lone, &named[0].1], [&array; 2]);
}

#[test]
#[cfg(target_os = "linux")]
fn weights_are_mapped_for_a_caller_who_asks() {
    let folder = with_models();
    for (model, weights) in [("external.onnx", "scale.bin"), ("net", "net/model.pdiparams")] {
        let weights = folder.path(weights).canonicalize().unwrap().display().to_string();
        let is_mapped = || fs::read_to_string("/proc/self/maps").unwrap().contains(&weights);
        let read = Source::load(folder.path(model), &Options::default()).unwrap();
        assert!(!is_mapped());
        // SAFETY: the folder is this test's own, and nothing writes to it from here on.
        let mapped = unsafe { Source::load_mapped(folder.path(model), &Options::default()) };
        assert!(is_mapped());
        assert_eq!(output(&mapped.unwrap()), output(&read));
    }
}
