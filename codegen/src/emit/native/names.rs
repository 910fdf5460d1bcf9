//! The names of machines: target triples, and levels of an instruction set.

use pdc_format::Architecture::{self, Aarch64, X86_64};
use pdc_format::{Cpu, CpuLevel};
use target_lexicon::{Aarch64Architecture, Environment, OperatingSystem, PointerWidth, Triple};

use crate::Error;

const NATIVE: &str = "native";
const ALL: &str = "all";

/// The CPUs, lowest first, that a target triple and some levels name. Commas separate the levels.
///
/// Without a triple, the system is this one. Without a level, the CPU is `native` if the triple is
/// this machine's, and otherwise the oldest that will do.
pub(super) fn cpus(
    triple: Option<&Triple>,
    levels: Option<&str>,
) -> Result<Vec<(&'static str, Cpu)>, Error> {
    let platform = triple.map(platform).transpose()?;
    let suits = |architecture| platform.is_none_or(|(wanted, _)| wanted == architecture);
    let os = platform.map_or(std::env::consts::OS, |(_, os)| os);

    if let Err(cause) = CpuLevel::cap() {
        return Err(Error::Target { target: "this machine".into(), cause: cause.to_string() });
    }
    let host = Cpu::host().filter(|host| suits(host.architecture));
    let host = host.filter(|_| levels.is_some() || triple.is_none_or(|it| *it == Triple::host()));
    let native = host.map(|host| (NATIVE, Cpu { os: os.into(), ..host }));
    let fixed = CpuLevel::ALL.iter().filter(|level| suits(level.architecture)).map(|level| {
        let features = level.features().map(Into::into).collect();
        (level.name, Cpu { architecture: level.architecture, os: os.into(), features })
    });
    let choices = Vec::from_iter(native.into_iter().chain(fixed));

    let (first, default) = &choices[0];
    let mut chosen = Vec::new();
    for wanted in
        levels.unwrap_or(if triple.is_some() { first } else { NATIVE }).split(',').map(str::trim)
    {
        let is_wanted = |(name, cpu): &&(&str, Cpu)| match wanted {
            ALL => *name != NATIVE && cpu.architecture == default.architecture,
            _ => *name == wanted,
        };
        if !choices.iter().any(|choice| is_wanted(&choice)) {
            let names = Vec::from_iter(choices.iter().map(|&(name, _)| name)).join(", ");
            let scope = triple.map_or("", |_| " for that target");
            let cause = format!("the choices{scope} are {names} and {ALL}");
            return Err(Error::Target { target: format!("the CPU {wanted:?}"), cause });
        }
        chosen.extend(choices.iter().filter(is_wanted).cloned());
    }
    if let Some((other, _)) = chosen.iter().find(|it| it.1.architecture != chosen[0].1.architecture)
    {
        let cause = "the levels of an artifact must have one instruction set".into();
        return Err(Error::Target { target: format!("both {} and {other}", chosen[0].0), cause });
    }
    chosen.sort_by_key(|(_, cpu)| cpu.features.len());
    Ok(chosen)
}

pub(super) fn triple(name: &str) -> Result<Triple, Error> {
    let cause = "it is no triple, such as aarch64-unknown-linux-gnu".into();
    name.parse().map_err(|_| Error::Target { target: format!("{name:?}"), cause })
}

/// The instruction set and the system of a triple.
fn platform(triple: &Triple) -> Result<(Architecture, &'static str), Error> {
    let architecture = match triple.architecture {
        _ if triple.pointer_width() != Ok(PointerWidth::U64) => None,
        target_lexicon::Architecture::X86_64 => Some(X86_64),
        target_lexicon::Architecture::Aarch64(Aarch64Architecture::Aarch64) => Some(Aarch64),
        _ => None,
    };
    let os = match triple.operating_system {
        OperatingSystem::Linux if triple.environment == Environment::Android => Some("android"),
        OperatingSystem::Linux => Some("linux"),
        OperatingSystem::Darwin(_) | OperatingSystem::MacOSX(_) => Some("macos"),
        OperatingSystem::IOS(_) => Some("ios"),
        OperatingSystem::Windows => Some("windows"),
        _ => None,
    };
    architecture.zip(os).ok_or_else(|| Error::Target {
        target: format!("\"{triple}\""),
        cause: "the targets are x86_64 and aarch64, on Linux, Android, macOS, iOS and Windows"
            .into(),
    })
}
