//! What each stage makes of small programs.
//!
//! `snapshots/STAGE/CASE.pdir` is a case, and the `.snap` file beside it is its dump after that
//! stage. `INSTA_UPDATE=always cargo test --test snapshots` writes the dumps again.

mod support;

use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use pdc_compiler::ir::{Program, text};
use pdc_compiler::{Backend, Options, Source, Stage};
use pdc_passes::processor::{CpuTarget, GpuTarget, Processor};

use support::{assert_agrees, feed};

/// The sizes at which every case runs. Cases name their symbols `n` and `m`.
const SIZES: [[(&str, usize); 2]; 3] =
    [[("n", 3), ("m", 3)], [("n", 21), ("m", 21)], [("n", 1), ("m", 1)]];

/// The stages whose results are NVRTC's, and change with its release. `tests/cuda` covers them.
const FOREIGN: [&str; 2] = ["ptx", "cubin"];

/// The passes that change a graph only for a GPU.
const FOR_GPU: [&str; 3] = ["merge-products", "lay-out-weights", "split-reductions"];

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/snapshots")
}

/// The cases of a stage, by name.
fn cases(stage: &str) -> Vec<(String, Program)> {
    let mut paths = entries(&root().join(stage));
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "pdir"));
    let load = |path: PathBuf| {
        let program = text::load(&path).unwrap_or_else(|error| panic!("{error}"));
        (path.file_stem().unwrap().to_string_lossy().into_owned(), program)
    };
    paths.into_iter().map(load).collect()
}

/// The program before and after the first run of a graph pass.
fn around_pass(program: &Program, name: &str) -> [String; 2] {
    let mut before = program.clone();
    let cpu = CpuTarget::baseline(true);
    let mut options = pdc_passes::Options { processor: Processor::Cpu(cpu), ..Default::default() };
    if FOR_GPU.contains(&name) {
        options.processor = Processor::Gpu(GpuTarget::portable(false));
    }
    let after = pdc_passes::run(program.clone(), &options, |pass, result| {
        if pass.name == name {
            return ControlFlow::Break(());
        }
        before = result.clone();
        ControlFlow::Continue(())
    });
    [before, after.unwrap()].map(|program| text::print(&program))
}

fn dump(program: &Program, stage: &str) -> String {
    if pdc_passes::Pass::named(stage).is_none() {
        let backend = if stage == "cuda" { Backend::Cuda } else { Backend::Cranelift };
        let mut options = Options::default().with_backend(backend);
        // With none named, the kernels would depend on this machine.
        if backend == Backend::Cuda {
            options = options.with_architecture("sm_80".parse().unwrap());
        } else {
            options = options.with_target("x86_64-unknown-linux-gnu").with_cpu("x86-64-v3");
        }
        let source = Source::new(program.clone(), &options).unwrap();
        let text = source.dump_after(stage).unwrap().to_string();
        // CUDA C starts with headers that are the same for every program.
        return text[text.find("// The kernels.").unwrap_or(0)..].into();
    }
    let [before, after] = around_pass(program, stage);
    assert!(before != after, "{stage} leaves one of its cases as it is:\n{before}");
    after
}

#[test]
fn every_stage_has_a_case_and_every_case_a_stage() {
    let stages = Stage::all();
    for stage in stages.iter().filter(|stage| !FOREIGN.contains(&stage.name)) {
        assert!(!cases(stage.name).is_empty(), "tests/snapshots/{} has no case", stage.name);
    }
    for folder in entries(&root()) {
        let is_stage = stages.iter().any(|stage| folder.ends_with(stage.name));
        assert!(is_stage, "{} is named after no stage", folder.display());
    }
}

#[test]
fn dumps_match_their_snapshots() {
    for stage in Stage::all() {
        let mut settings = insta::Settings::clone_current();
        settings.set_snapshot_path(root().join(stage.name));
        settings.set_prepend_module_to_snapshot(false);
        settings.set_omit_expression(true);
        for (name, program) in cases(stage.name) {
            settings.bind(|| insta::assert_snapshot!(name, dump(&program, stage.name)));
        }
    }
}

#[test]
fn compiled_cases_agree_with_the_interpreter() {
    for stage in Stage::all() {
        for (name, program) in cases(stage.name) {
            let feeds = SIZES.map(|sizes| feed(&program, &sizes));
            assert_agrees(&format!("{}/{name}", stage.name), &program, &feeds);
        }
    }
}
