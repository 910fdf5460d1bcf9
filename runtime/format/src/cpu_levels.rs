//! The named levels of each instruction set, and the cap that holds a process to one of them.

use std::env;
use std::sync::LazyLock;

use crate::Architecture::{self, Aarch64, X86_64};

/// The environment variable that names the highest level whose features pdc may use.
const CAP_VARIABLE: &str = "PDC_MAX_CPU";

/// The extensions of x86-64 that generated code can use, oldest first.
pub const X86_FEATURES: &[&str] = &[
    "sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma", "bmi1", "bmi2", "f16c", "avx512f",
    "avx512bw", "avx512dq", "avx512vl",
];

/// A set of CPU features that has a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuLevel {
    /// Such as `x86-64-v3`. What follows a `+` is one more feature.
    pub name: &'static str,
    /// Its instruction set.
    pub architecture: Architecture,
    /// How many of [`X86_FEATURES`] it has.
    x86_features: usize,
}

/// `PDC_MAX_CPU` names no level of this machine's instruction set.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{CAP_VARIABLE} is {name:?}, but the levels of this machine are {}", .choices.join(", "))]
pub struct UnknownCap {
    name: String,
    choices: Vec<&'static str>,
}

impl CpuLevel {
    /// The levels of each instruction set, lowest first.
    pub const ALL: &[CpuLevel] = &[
        CpuLevel::new("x86-64-v2", X86_64, 4),
        CpuLevel::new("x86-64-v3", X86_64, 10),
        CpuLevel::new("x86-64-v3+avxvnni", X86_64, 10),
        CpuLevel::new("x86-64-v4", X86_64, 14),
        CpuLevel::new("x86-64-v4+avx512vnni", X86_64, 14),
        CpuLevel::new("armv8-a", Aarch64, 0),
        CpuLevel::new("armv8-a+dotprod", Aarch64, 0),
    ];

    const fn new(name: &'static str, architecture: Architecture, x86_features: usize) -> CpuLevel {
        CpuLevel { name, architecture, x86_features }
    }

    /// Its features, under Rust's `target_feature` names.
    pub fn features(self) -> impl Iterator<Item = &'static str> {
        X86_FEATURES[..self.x86_features].iter().copied().chain(self.name.split('+').skip(1))
    }

    /// The level that `PDC_MAX_CPU` names, unless it is unset or empty. It is read once.
    pub fn cap() -> Result<Option<CpuLevel>, UnknownCap> {
        static CAP: LazyLock<Result<Option<CpuLevel>, UnknownCap>> = LazyLock::new(|| {
            let name = env::var_os(CAP_VARIABLE).filter(|name| !name.is_empty());
            name.map(|name| CpuLevel::of_host(&name.to_string_lossy())).transpose()
        });
        CAP.clone()
    }

    /// Whether the cap lets this process use a feature, if the CPU has it. A cap that names no
    /// level is an error when a model is compiled or loaded, so it need not matter here.
    pub fn allows(feature: &str) -> bool {
        let cap = CpuLevel::cap().ok().flatten();
        cap.is_none_or(|cap| cap.features().any(|name| name == feature))
    }

    fn of_host(name: &str) -> Result<CpuLevel, UnknownCap> {
        let is_host = |level: &&CpuLevel| Some(level.architecture) == Architecture::host();
        let levels = || CpuLevel::ALL.iter().filter(is_host);
        levels().find(|level| level.name == name).copied().ok_or_else(|| UnknownCap {
            name: name.into(),
            choices: levels().map(|level| level.name).collect(),
        })
    }
}
