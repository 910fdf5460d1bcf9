//! Keeps the listings of `docs/architecture.md`, and the model that they follow, up to date.

#[path = "support/onnx.rs"]
mod onnx;

use std::path::Path;
use std::{env, fs};

use iced_x86::{Decoder, DecoderOptions, Formatter, Instruction, IntelFormatter};
use pdc_compiler::ir::text;
use pdc_compiler::{Backend, Options, Source};
use pdc_format::Artifact;

use onnx::declaration;

const UPDATE: &str = "UPDATE_DOCS=1 cargo test --test architecture";
const MODEL: &str = "docs/classifier.onnx";
const PAGE: &str = "docs/architecture.md";

/// The batch size of the listings that would be hard to read with a symbol, or with a cut.
const BATCH: usize = 48;

const NODES: [onnx::Node; 5] = [
    ("MatMul", &["x", "w1"], "fc1"),
    ("Add", &["fc1", "b1"], "biased"),
    ("Relu", &["biased"], "hidden"),
    ("MatMul", &["hidden", "w2"], "logits"),
    ("Softmax", &["logits"], "y"),
];
const WEIGHTS: [(&str, &[usize]); 3] = [("w1", &[32, 64]), ("b1", &[64]), ("w2", &[64, 16])];

fn classifier() -> Vec<u8> {
    let mut graph = onnx::untyped_graph(&NODES).bytes(2, "classifier");
    for (name, shape) in WEIGHTS {
        let count = shape.iter().product();
        let elements: Vec<f32> = (0..count).map(|i| ((i % 7) as f32 - 3.0) / 10.0).collect();
        graph = graph.bytes(5, onnx::tensor(name, shape, &elements));
    }
    let graph = graph.bytes(11, declaration("x", &["batch", "32"]));
    onnx::with_header(graph.bytes(12, declaration("y", &["batch", "16"])))
}

/// A Markdown block with a `pdc dump` command and what it prints.
fn listing(arguments: &str, output: &str) -> String {
    format!("```console\n$ pdc dump {MODEL}{arguments}\n{}\n```\n", output.trim_end())
}

/// The first loop that ends in the code, which lists the rows of the first kernel.
fn first_loop(source: &Source) -> String {
    let bytes = source.compile().unwrap().to_bytes();
    let artifact = Artifact::parse(&bytes).unwrap();
    let code = artifact.levels()[0].code().unwrap();
    let instructions: Vec<Instruction> =
        Decoder::new(64, code, DecoderOptions::NONE).into_iter().collect();
    // The target of anything but a jump is given as 0.
    let jumps_back = |it: &&Instruction| (1..it.ip()).contains(&it.near_branch_target());
    let jump = instructions.iter().find(jumps_back).unwrap();
    let addresses = jump.near_branch_target()..=jump.ip();

    let mut formatter = IntelFormatter::new();
    formatter.options_mut().set_space_after_operand_separator(true);
    formatter.options_mut().set_branch_leading_zeros(false);
    let mut lines = String::new();
    for instruction in instructions.iter().filter(|it| addresses.contains(&it.ip())) {
        lines += &format!("{:X}h  ", instruction.ip());
        formatter.format(instruction, &mut lines);
        lines.push('\n');
    }
    format!("```asm\n{lines}```\n")
}

/// Each listing, with the name in the two markers that it stands between.
fn listings(model: &Path) -> Vec<(&'static str, String)> {
    let options = Options::default()
        .with_backend(Backend::Cranelift)
        .with_target("x86_64-unknown-linux-gnu")
        .with_cpu("x86-64-v3");
    let symbolic = Source::load(model, &options).unwrap();
    let pinned = Source::load(model, &options.with_dim("batch", BATCH)).unwrap();
    let dump = |source: &Source, stage: &str| source.dump_after(stage).unwrap().to_string();
    let after = |stage: &str| listing(&format!(" --after {stage}"), &dump(&symbolic, stage));

    let kernels = dump(&pinned, "lower");
    let first_kernel = kernels.split("\n\n").next().unwrap();
    let plan = dump(&symbolic, "plan");
    let plan_start: String = plan.split_inclusive('\n').take(3).collect();
    let pin = format!(" --dim batch={BATCH}");
    vec![
        ("imported", listing("", &text::print(symbolic.program()))),
        ("simplified", after("fold-batch-norm")),
        ("lowered", after("drop-barriers")),
        ("fused", after("outline")),
        ("memory", after("plan-memory")),
        ("kernel", listing(&format!("{pin} --after lower | sed '/^}}/q'"), first_kernel)),
        ("plan", listing(&format!("{pin} --after plan"), &dump(&pinned, "plan"))),
        ("symbolic plan", listing(" --after plan | head -n 3", &plan_start)),
        ("machine code", first_loop(&pinned)),
    ]
}

/// Checks, or rewrites, a file.
fn assert_current(path: &Path, contents: &[u8]) {
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, contents).unwrap();
    }
    assert!(
        fs::read(path).unwrap() == contents,
        "{} is stale: run `{UPDATE}`, and check that the prose still fits the listings",
        path.display()
    );
}

#[test]
fn the_page_shows_what_the_compiler_makes() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    assert_current(&root.join(MODEL), &classifier());

    let mut page = fs::read_to_string(root.join(PAGE)).unwrap();
    for (name, listing) in listings(&root.join(MODEL)) {
        let marker = format!("<!-- {name} -->\n");
        let [before, _, after] = Vec::from_iter(page.split(&marker)).try_into().unwrap();
        page = [before, &listing, after].join(&marker);
    }
    assert_current(&root.join(PAGE), page.as_bytes());
}
