//! The CPU to compile for, and what compiles for it.

use pdc_format::abi::Tile;
use pdc_format::{Architecture, Cpu, DType};
use target_lexicon::{Environment, OperatingSystem, Triple};

use crate::Error;

/// The extensions of x86-64 that generated code can use, oldest first.
pub(crate) const X86_FEATURES: &[&str] = &[
    "sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma", "bmi1", "bmi2", "f16c", "avx512f",
    "avx512bw", "avx512dq", "avx512vl",
];

/// The levels of each instruction set, lowest first, with how many of those features they have.
const LEVELS: &[(&str, Architecture, usize)] = &[
    ("x86-64-v2", Architecture::X86_64, 4),
    ("x86-64-v3", Architecture::X86_64, 10),
    ("x86-64-v4", Architecture::X86_64, 14),
    ("armv8-a", Architecture::Aarch64, 0),
];

/// The extensions that have a dot product of bytes, each with the type that it multiplies by `i8`.
const DOT_PRODUCTS: &[(&str, DType)] =
    &[("avx512vnni", DType::U8), ("avxvnni", DType::U8), ("dotprod", DType::I8)];

const NATIVE: &str = "native";

/// What turns kernels into code for a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Generator {
    /// Cranelift, whose vectors have 128 bits.
    Cranelift,
    /// LLVM, which needs the `llvm` feature.
    Llvm,
}

/// A CPU, with a generator that can compile for it.
#[derive(Clone, Debug)]
pub struct Machine {
    pub(crate) generator: Generator,
    /// It has only the features that the generator uses, which are those that the code needs.
    pub(crate) cpu: Cpu,
    dot_product: Option<(&'static str, DType)>,
}

impl Machine {
    /// Checks that this build of pdc can compile for `cpu`.
    pub fn new(generator: Generator, mut cpu: Cpu) -> Result<Machine, Error> {
        if generator == Generator::Llvm && !cfg!(feature = "llvm") {
            return Err(Error::NoLlvm);
        }
        let refuse =
            |cause: &str| Err(Error::Target { target: cpu.to_string(), cause: cause.into() });
        let known = match cpu.architecture {
            // Without it, rounding is a library call.
            Architecture::X86_64 if !X86_FEATURES[..3].iter().all(|name| cpu.has(name)) => {
                return refuse("generated code needs SSE4.1");
            }
            Architecture::X86_64 => X86_FEATURES,
            Architecture::Aarch64 => &[],
            _ => return refuse("there is no backend for its instruction set"),
        };
        let dot_product = DOT_PRODUCTS.iter().copied().find(|(feature, _)| cpu.has(feature));
        cpu.features.retain(|name| {
            known.contains(&name.as_str())
                && (generator == Generator::Llvm || crate::cranelift::uses(name))
        });
        Ok(Machine { generator, cpu, dot_product })
    }

    /// The type that the CPU's dot product of bytes multiplies by `i8`, if it has one.
    pub fn dot_product(&self) -> Option<DType> {
        self.dot_product.map(|(_, left)| left)
    }

    /// What an artifact with these tile kernels needs. Those for bytes are slow without their extension.
    pub(crate) fn needs(&self, tiles: &[Tile]) -> Cpu {
        let mut cpu = self.cpu.clone();
        if let Some((feature, left)) = self.dot_product
            && Tile::product(left, DType::I8).is_some_and(|tile| tiles.contains(&tile))
        {
            cpu.features.push(feature.into());
        }
        cpu
    }

    /// The width of the vector registers that the code will use.
    pub fn register_bytes(&self) -> usize {
        match self.generator {
            Generator::Llvm if self.cpu.has("avx512f") => 64,
            Generator::Llvm if self.cpu.has("avx2") => 32,
            _ => 16,
        }
    }
}

pub(crate) fn has_fma(cpu: &Cpu) -> bool {
    cpu.architecture == Architecture::Aarch64 || (cpu.has("avx") && cpu.has("fma"))
}

/// The CPU that a target triple and a level of its instruction set name.
///
/// Without a triple, the system is this one. Without a level, the CPU is `native` if the triple is
/// this machine's, and otherwise the oldest that will do.
pub fn named_cpu(triple: Option<&str>, level: Option<&str>) -> Result<Cpu, Error> {
    let platform = triple.map(platform).transpose()?;
    let suits = |architecture| platform.is_none_or(|(wanted, _)| wanted == architecture);
    let os = platform.map_or(std::env::consts::OS, |(_, os)| os).to_string();

    let host = Cpu::host().filter(|host| suits(host.architecture));
    let host = host.filter(|host| level.is_some() || host.os == os);
    let native = host.map(|host| (NATIVE, host.architecture, host.features));
    let levels = LEVELS.iter().filter(|&&(_, architecture, _)| suits(architecture));
    let levels = levels.map(|&(name, architecture, count)| {
        (name, architecture, X86_FEATURES[..count].iter().map(|&name| name.into()).collect())
    });
    let choices = Vec::from_iter(native.into_iter().chain(levels));

    let names = Vec::from_iter(choices.iter().map(|&(name, ..)| name)).join(", ");
    let wanted = level.or(triple.is_none().then_some(NATIVE));
    let mut choices = choices.into_iter();
    match choices.find(|&(name, ..)| wanted.is_none_or(|wanted| wanted == name)) {
        Some((_, architecture, features)) => Ok(Cpu { architecture, os, features }),
        None => Err(Error::Target {
            target: format!("the CPU {:?}", wanted.unwrap_or(NATIVE)),
            cause: format!("the choices{} are {names}", triple.map_or("", |_| " for that target")),
        }),
    }
}

/// The instruction set and the system of a triple.
fn platform(name: &str) -> Result<(Architecture, &'static str), Error> {
    use target_lexicon::{Aarch64Architecture, Architecture as Named, PointerWidth};
    let refuse = |cause: &str| Error::Target { target: format!("{name:?}"), cause: cause.into() };
    let triple: Triple =
        name.parse().map_err(|_| refuse("it is no triple, such as aarch64-unknown-linux-gnu"))?;
    let architecture = match triple.architecture {
        _ if triple.pointer_width() != Ok(PointerWidth::U64) => None,
        Named::X86_64 => Some(Architecture::X86_64),
        Named::Aarch64(Aarch64Architecture::Aarch64) => Some(Architecture::Aarch64),
        _ => None,
    };
    let os = match triple.operating_system {
        _ if triple.environment == Environment::Android => None,
        OperatingSystem::Linux => Some("linux"),
        OperatingSystem::Darwin(_) | OperatingSystem::MacOSX(_) => Some("macos"),
        OperatingSystem::Windows => Some("windows"),
        _ => None,
    };
    architecture
        .zip(os)
        .ok_or_else(|| refuse("the targets are x86_64 and aarch64, on Linux, macOS and Windows"))
}
