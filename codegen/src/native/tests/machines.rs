//! Choosing a machine by name, and what an artifact then asks of the one that runs it.

use pdc_format::{Architecture, Cpu};

use super::{Generator, Machine, machine, named_cpu};

on_each_generator! {
    the_code_needs_the_features_that_its_generator_uses,
    a_cpu_without_rounding_instructions_is_refused,
}

#[test]
fn triples_and_levels_name_cpus() {
    let cases = [
        (
            "x86_64-pc-windows-msvc",
            Some("x86-64-v2"),
            "x86_64 windows (sse3, ssse3, sse4.1, sse4.2)",
        ),
        ("aarch64-unknown-linux-gnu", None, "aarch64 linux"),
        ("aarch64-linux-gnu", Some("armv8-a"), "aarch64 linux"),
        ("arm64-apple-darwin", None, "aarch64 macos"),
    ];
    for (triple, level, expected) in cases {
        assert_eq!(named_cpu(Some(triple), level).unwrap().to_string(), expected);
    }
    for level in [None, Some("native")] {
        assert_eq!(named_cpu(None, level).ok(), Cpu::host());
    }
    let foreign = if cfg!(windows) { "x86_64-apple-darwin" } else { "x86_64-pc-windows-gnu" };
    assert_eq!(named_cpu(Some(foreign), None).unwrap().features.last().unwrap(), "sse4.2");
}

#[test]
fn other_names_are_refused_with_the_choices() {
    let cases = [
        (None, Some("pentium"), "the choices are native, x86-64-v2, x86-64-v3, x86-64-v4, armv8-a"),
        (Some("aarch64-apple-darwin"), Some("x86-64-v3"), "armv8-a"),
        (Some("arm"), None, "the targets are x86_64 and aarch64"),
        (Some("x86_64-unknown-linux-gnux32"), None, "the targets are x86_64 and aarch64"),
        (Some("x86_64-unknown-none"), None, "on Linux, macOS and Windows"),
        (Some("my laptop"), None, "it is no triple"),
    ];
    for (triple, level, expected) in cases {
        let message = named_cpu(triple, level).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

fn the_code_needs_the_features_that_its_generator_uses(generator: Generator) {
    let is_wide = generator == Generator::Llvm;
    let [old, common, new] =
        ["x86-64-v2", "x86-64-v3", "x86-64-v4"].map(|name| machine(generator, None, Some(name)));
    assert_eq!([&old, &common, &new].map(|it| it.cpu.has("fma")), [false, true, true]);
    assert_eq!([&old, &common, &new].map(|it| it.cpu.has("avx512f")), [false, false, is_wide]);
    let widths = [&old, &common, &new].map(Machine::register_bytes);
    assert_eq!(widths, if is_wide { [16, 32, 64] } else { [16; 3] });
}

fn a_cpu_without_rounding_instructions_is_refused(generator: Generator) {
    let (architecture, features) = (Architecture::X86_64, vec!["sse3".into(), "ssse3".into()]);
    let error = Machine::new(generator, Cpu { architecture, os: "linux".into(), features });
    assert!(error.unwrap_err().to_string().ends_with("generated code needs SSE4.1"));
}
