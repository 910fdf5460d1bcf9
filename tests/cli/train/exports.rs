//! Modules that PyTorch exported must train as they do there. `exports/write.py` wrote the files.

use std::fs;
use std::path::Path;

use pdc_compiler::train::{Checkpoints, Dataset, Fit, Loss, Optimiser, Recipe, Step, Trainer};
use pdc_compiler::{Options, Source};

use super::assert_near;
use crate::support::{Folder, assert_has};

const FLAGS: &str = "--loss cross-entropy --optimizer momentum --lr 0.1 --batch 4 --no-shuffle";

/// Has the exports, with one set of data as `data.npz`, and its input as `x.npy`.
fn folder(data: &str) -> Folder {
    let folder = Folder::new();
    let exports = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/train/exports");
    for entry in fs::read_dir(exports).unwrap().map(Result::unwrap) {
        folder.write(entry.file_name().to_str().unwrap(), fs::read(entry.path()).unwrap());
    }
    let mut arrays = folder.load(&format!("{data}.npz"));
    arrays.retain(|(name, _)| name != "expected");
    folder.save("data.npz", arrays.iter().map(|(name, array)| (name.as_str(), array.clone())));
    folder.save("x.npy", arrays.into_iter().filter(|it| it.0 == "x").map(|it| ("x", it.1)));
    folder
}

impl Folder {
    fn array(&self, file: &str, name: &str) -> Vec<f32> {
        self.load(file).into_iter().find(|it| it.0 == name).unwrap().1.to_vec().unwrap()
    }

    fn infer(&self, model: &str) -> Vec<f32> {
        self.succeed(&format!("run {model} --input x=x.npy --output y.npz"));
        self.load("y.npz")[0].1.to_vec().unwrap()
    }

    fn fine_tune(&self, model: &str, flags: &str) -> String {
        self.succeed(&format!("train {model} --data data.npz {FLAGS} {flags} -o out.pdir"))
    }

    #[track_caller]
    fn assert_trains_as_pytorch(&self, model: &str, data: &str, flags: &str) {
        let report = self.fine_tune(model, &format!("--epochs 2 {flags}"));
        println!("{model}: {report}");
        assert_near(&self.infer("out.pdir"), &self.array(&format!("{data}.npz"), "expected"));
    }
}

#[test]
fn parameters_train_and_nothing_else_does_whatever_the_exporter_merged_or_folded() {
    let folder = folder("tagger");
    for export in ["optimised", "plain", "torchscript", "inputs"] {
        folder.assert_trains_as_pytorch(&format!("tagger.{export}.onnx"), "tagger", "");
    }
}

#[test]
fn the_text_form_keeps_all_that_is_known() {
    for (model, data) in [("tagger.optimised", "tagger"), ("norm.torchscript", "norm")] {
        let folder = folder(data);
        folder.succeed(&format!("dump {model}.onnx -o model.pdir"));
        folder.assert_trains_as_pytorch("model.pdir", data, "");
    }
}

#[test]
fn a_result_trains_further_with_the_same_parameters() {
    let folder = folder("tagger");
    let first = folder.fine_tune("tagger.optimised.onnx", "--epochs 0");
    assert_has(&first, &["10 parameters", "second.weight", "key.weight", "temperature"]);
    fs::rename(folder.path("out.pdir"), folder.path("again.pdir")).unwrap();
    assert_eq!(folder.fine_tune("again.pdir", "--epochs 0"), first);
}

#[test]
fn patterns_override_what_the_file_says() {
    let folder = folder("tagger");
    let listed =
        |flags: &str| folder.fine_tune("tagger.plain.onnx", &format!("--epochs 0 {flags}"));
    assert_has(&listed("--train freq*"), &["1 parameter", "frequencies"]);
    assert_has(&listed("--train f*"), &["2 parameters", "first.weight", "first.bias"]);
    assert_has(&listed("--train * --freeze mask"), &["11 parameters", "frequencies"]);
    assert!(!listed("--freeze temperature").contains("temperature"));
}

#[test]
fn a_parameter_that_the_exporter_folded_away_must_be_frozen() {
    let folder = folder("tagger");
    let train = format!("train tagger.folded.onnx --data data.npz {FLAGS}");
    folder.refuse(&train, &["has folded \"temperature\" away", "optimize=False, or freeze it"]);
    // Equal layers on one input have become one layer.
    folder.refuse(&train.replace("folded", "twins"), &["optimize=False", "\"key.bias\""]);
    assert_has(&folder.fine_tune("tagger.folded.onnx", "--freeze temperature"), &["9 parameters"]);
}

#[test]
fn a_frozen_batch_norm_stays() {
    let folder = folder("frozen");
    for export in ["optimised", "torchscript", "unfolded"] {
        folder.assert_trains_as_pytorch(&format!("frozen.{export}.onnx"), "frozen", "");
    }
}

#[test]
fn a_batch_norm_in_training_mode_ends_with_running_statistics_on_any_number_of_workers() {
    let folder = folder("norm");
    for workers in ["", "--replicas 3 --threads 1"] {
        folder.assert_trains_as_pytorch("norm.torchscript.onnx", "norm", workers);
    }
}

#[test]
fn a_batch_norm_trains_in_the_mode_of_its_call_though_its_node_infers() {
    let folder = folder("moving");
    for workers in ["", "--replicas 3 --threads 1"] {
        folder.assert_trains_as_pytorch("moving.plain.onnx", "moving", workers);
    }
    folder.fine_tune("moving.plain.onnx", "--epochs 0");
    assert_near(&folder.infer("moving.plain.onnx"), &folder.infer("out.pdir"));
}

#[test]
fn workers_share_a_batch_norm_in_a_model_with_a_fixed_batch_size() {
    for (model, data) in [("norm.torchscript.onnx", "norm"), ("moving.plain.onnx", "moving")] {
        let folder = folder(data);
        let train = format!("train {model} --data data.npz {FLAGS}").replace("batch 4", "batch 10");
        folder.succeed(&format!("{train} --epochs 3 -o one.pdir"));
        folder.succeed(&format!("{train} --epochs 3 --dim batch=2 --replicas 5 -o five.pdir"));
        let x = folder.array("data.npz", "x");
        folder.save("x.npy", [("x", crate::support::tensor(&[2, 2, 4], &x[..16]))]);
        assert_near(&folder.infer("five.pdir"), &folder.infer("one.pdir"));

        let one_each = format!("{train} --dim batch=1 --replicas 10");
        folder.refuse(&one_each, &["reduces over the batch", "batch size of 1", "\n  in "]);
    }
}

#[test]
fn merged_statistics_move_apart() {
    folder("merged").assert_trains_as_pytorch("merged.optimised.onnx", "merged", "");
}

#[test]
fn a_folded_batch_norm_is_refused_if_its_statistics_move_or_its_shift_is_gone() {
    for model in ["moving.optimised.onnx", "unbiased.optimised.onnx"] {
        let folder = folder("moving");
        let train = format!("train {model} --data data.npz {FLAGS}");
        folder.refuse(&train, &["has folded \"1.weight\" away", "optimize=False"]);
        folder.fine_tune(model, "--freeze 1.*");
    }
}

#[test]
fn padding_and_detached_values_have_no_gradient() {
    folder("stopped").assert_trains_as_pytorch("stopped.plain.onnx", "stopped", "");
}

#[test]
fn dropout_is_in_the_steps_but_not_in_validation_or_the_result() {
    let folder = folder("norm");
    let labels: Vec<i64> =
        folder.load("data.npz").into_iter().find_map(|it| it.1.to_vec()).unwrap();
    for model in ["dropout.torchscript.onnx", "dropout.optimised.onnx"] {
        folder.fine_tune(model, "--seed 1");
        let other_seed = folder.infer("out.pdir");
        let report = folder.fine_tune(model, "--validation data.npz");
        let found = folder.infer("out.pdir");
        assert_ne!(found, other_seed);

        let losses = found.chunks(5).zip(&labels).map(|(row, &label)| -row[label as usize].ln());
        let reported = report.split("validation loss ").nth(1).unwrap().split(',').next().unwrap();
        assert_near(&[reported.parse().unwrap()], &[losses.sum::<f32>() / 10.0]);
        assert!(!String::from_utf8(folder.read("out.pdir")).unwrap().contains("random_key"));
    }
}

fn with_released_checkpoint(model: &str, data: &str) -> (Folder, Vec<f32>) {
    let folder = folder(data);
    let saved = folder.read(&format!("{model}.released.safetensors"));
    folder.write("run/step-000000003.safetensors", saved);
    let expected = folder.load(&format!("{model}.released.npz"))[0].1.to_vec().unwrap();
    (folder, expected)
}

/// Release 0.1.0 trained buffers and merged weights, took the softmax twice, updated tables lazily,
/// and kept dropout.
#[test]
fn a_run_of_the_first_release_keeps_its_rules() {
    for (model, data) in [
        ("tagger.optimised", "tagger"),
        ("tagger.torchscript", "tagger"),
        ("dropout.torchscript", "norm"),
    ] {
        let (folder, expected) = with_released_checkpoint(model, data);
        for epochs in [2, 3] {
            let flags = format!("--epochs {epochs} --checkpoints run --resume");
            assert_has(&folder.fine_tune(&format!("{model}.onnx"), &flags), &["resuming"]);
        }
        assert_near(&folder.infer("out.pdir"), &expected);
    }
}

#[test]
fn a_program_resumes_such_a_run_as_it_is() -> pdc_compiler::Result<()> {
    let (folder, expected) = with_released_checkpoint("tagger.optimised", "tagger");
    let options = Options::default();
    let model = Source::load(folder.path("tagger.optimised.onnx"), &options)?.program().clone();
    let recipe = Recipe::new(Loss::CrossEntropy, Optimiser::momentum(0.1, 0.9));
    let mut trainer = Trainer::new(Step::new(&model.into(), &recipe)?, &options)?;
    let data = Dataset::new(folder.load("data.npz"), 4)?;
    trainer.fit(Fit::new(&data, 3).saving(&Checkpoints::resume(folder.path("run"))?))?;
    Source::new(trainer.trained()?, &options)?.compile()?.save(folder.path("out.pdc"))?;
    assert_near(&folder.infer("out.pdc"), &expected);
    Ok(())
}
