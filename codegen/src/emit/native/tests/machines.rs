//! Choosing a machine by name, and what an artifact then asks of the one that runs it.

use pdc_format::{Architecture, Cpu};

use target_lexicon::Triple;

use super::{Generator, Machine, machine};
use crate::Error;
use crate::emit::native::names;

on_each_generator! {
    the_code_needs_the_features_that_its_generator_uses,
    a_cpu_without_rounding_instructions_is_refused,
}

fn named_cpus(
    triple: Option<&str>,
    levels: Option<&str>,
) -> Result<Vec<(&'static str, Cpu)>, Error> {
    names::cpus(triple.map(names::triple).transpose()?.as_ref(), levels)
}

fn named_cpu(triple: Option<&str>, level: Option<&str>) -> Result<Cpu, Error> {
    Ok(named_cpus(triple, level)?.remove(0).1)
}

#[test]
fn several_levels_come_lowest_first() {
    let cases = [
        ("x86_64-linux-android", "x86-64-v4, x86-64-v2", "x86-64-v2 x86-64-v4"),
        ("aarch64-apple-ios", "all", "armv8-a armv8-a+dotprod"),
        (
            "x86_64-unknown-linux-musl",
            "all",
            "x86-64-v2 x86-64-v3 x86-64-v3+avxvnni x86-64-v4 x86-64-v4+avx512vnni",
        ),
    ];
    for (triple, levels, expected) in cases {
        let cpus = named_cpus(Some(triple), Some(levels)).unwrap();
        assert_eq!(Vec::from_iter(cpus.iter().map(|(name, _)| *name)).join(" "), expected);
    }
}

#[test]
fn triples_and_levels_name_cpus() {
    let cases = [
        (
            "x86_64-pc-windows-msvc",
            Some("x86-64-v2"),
            "x86_64 windows (sse3, ssse3, sse4.1, sse4.2)",
        ),
        ("aarch64-unknown-linux-gnu", Some("armv8-a"), "aarch64 linux"),
        ("aarch64-linux-gnu", Some("armv8-a"), "aarch64 linux"),
        ("arm64-apple-darwin", Some("armv8-a"), "aarch64 macos"),
        ("aarch64-linux-android", Some("armv8-a+dotprod"), "aarch64 android (dotprod)"),
        ("aarch64-apple-ios", None, "aarch64 ios"),
        ("aarch64-apple-ios-sim", None, "aarch64 ios"),
    ];
    for (triple, level, expected) in cases {
        assert_eq!(named_cpu(Some(triple), level).unwrap().to_string(), expected);
    }
    for level in [None, Some("native")] {
        assert_eq!(named_cpu(None, level).ok(), Cpu::host());
    }
    let foreign = if cfg!(windows) { "x86_64-apple-darwin" } else { "x86_64-pc-windows-gnu" };
    assert_eq!(named_cpu(Some(foreign), None).unwrap().features.last().unwrap(), "sse4.2");
    let sibling =
        if cfg!(target_env = "musl") { "x86_64-linux-gnu" } else { "x86_64-unknown-linux-musl" };
    assert_eq!(named_cpu(Some(sibling), None).unwrap().features.last().unwrap(), "sse4.2");
    assert_eq!(named_cpu(Some(&Triple::host().to_string()), None).ok(), Cpu::host());
}

#[test]
fn other_names_are_refused_with_the_choices() {
    let cases = [
        (None, Some("pentium"), "the choices are native, x86-64-v2, x86-64-v3, "),
        (None, Some("x86-64-v2,"), "the CPU \"\": the choices are"),
        (None, Some("x86-64-v2,armv8-a"), "both x86-64-v2 and armv8-a"),
        (Some("aarch64-apple-darwin"), Some("x86-64-v3"), "armv8-a"),
        (Some("arm"), None, "the targets are x86_64 and aarch64"),
        (Some("x86_64-unknown-linux-gnux32"), None, "the targets are x86_64 and aarch64"),
        (Some("x86_64-unknown-none"), None, "on Linux, Android, macOS, iOS and Windows"),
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
    let architecture = Architecture::X86_64;
    let features = vec!["sse3".into(), "ssse3".into()];
    let cpu = Cpu { architecture, os: "linux".into(), features };
    let error = Machine::new(generator, "old", Triple::host(), cpu);
    assert!(error.unwrap_err().to_string().ends_with("generated code needs SSE4.1"));
}
