//! Generating text with tiny language models, through the library and the command.

mod batches;
mod command;
mod folders;
#[path = "../support/onnx.rs"]
mod onnx;
#[path = "../cli/support.rs"]
#[allow(dead_code, reason = "the tests of the other commands use the rest")]
mod support;

#[test]
fn the_readme_shows_the_example_that_cargo_builds() {
    let example = include_str!("../../tools/generate/examples/answers.rs");
    let (_, code) = example.split_once("\n\n").unwrap();
    assert!(include_str!("../../README.md").contains(&format!("```rust\n{code}```")));
    assert!(code.lines().count() < 15);
}
