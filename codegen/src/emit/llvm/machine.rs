//! LLVM's settings for a CPU.

use std::sync::Once;

use inkwell::OptimizationLevel;
use inkwell::targets::{
    CodeModel, InitializationConfig, RelocMode, Target, TargetMachine, TargetTriple,
};
use pdc_format::{Architecture, Cpu};

use crate::Error;
use crate::emit::native::features::X86_FEATURES;

/// The attributes of every kernel.
pub(super) const ATTRIBUTES: &[(&str, &str)] = &[
    // There is no library to call, not even to touch each page of a large frame.
    ("no-builtins", ""),
    ("probe-stack", "inline-asm"),
    ("no-jump-tables", "true"),
];

/// A baseline processor with exactly the CPU's features, so that the artifact names all that its
/// code needs, and the code does not depend on the machine that compiled it.
pub(super) fn for_cpu(cpu: &Cpu) -> Result<TargetMachine, Error> {
    static REGISTER: Once = Once::new();
    REGISTER.call_once(|| {
        Target::initialize_x86(&InitializationConfig::default());
        Target::initialize_aarch64(&InitializationConfig::default());
    });
    let (triple, baseline, features) = match cpu.architecture {
        Architecture::X86_64 => ("x86_64-unknown-linux-gnu", "x86-64", x86_features(cpu)),
        // macOS and Windows keep that register for themselves.
        _ => ("aarch64-unknown-linux-gnu", "generic", "+reserve-x18".into()),
    };
    let triple = TargetTriple::create(triple);
    let level = OptimizationLevel::Default;
    let create = |target: Target| {
        let relocation = RelocMode::PIC;
        let size = CodeModel::Small;
        target.create_target_machine(&triple, baseline, &features, level, relocation, size)
    };
    Target::from_triple(&triple).ok().and_then(create).ok_or_else(|| Error::Target {
        target: cpu.to_string(),
        cause: "this build of LLVM lacks its instruction set".into(),
    })
}

/// Turning a feature on turns on those that it builds on, so the absent ones go off afterwards.
fn x86_features(cpu: &Cpu) -> String {
    let (present, absent): (Vec<&str>, _) = X86_FEATURES.iter().partition(|name| cpu.has(name));
    let switches = [('+', present), ('-', absent)].into_iter().flat_map(|(sign, names)| {
        names.into_iter().map(move |name| format!("{sign}{}", name.replace("bmi1", "bmi")))
    });
    switches.collect::<Vec<_>>().join(",")
}

/// LLVM's number for the convention of C functions.
pub(super) fn calling_convention(cpu: &Cpu) -> u32 {
    const DEFAULT: u32 = 0;
    const WIN64: u32 = 79;
    if cpu.architecture == Architecture::X86_64 && cpu.os == "windows" { WIN64 } else { DEFAULT }
}
