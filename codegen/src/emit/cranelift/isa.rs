//! Cranelift's settings for a target.

use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use pdc_format::{Architecture, Cpu};

use crate::Error;
use crate::emit::native::features::has_fma;

const SETTINGS: &[(&str, &str)] = &[
    ("opt_level", "none"),
    ("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }),
    ("unwind_info", "false"),
    // A large frame must touch each page of the stack, and there is no library to do it.
    ("enable_probestack", "true"),
    ("probestack_strategy", "inline"),
];

/// Each feature of x86-64, with Cranelift's flags for it.
const X86_FEATURES: &[(&str, &[&str])] = &[
    ("sse3", &["has_sse3"]),
    ("ssse3", &["has_ssse3"]),
    ("sse4.1", &["has_sse41"]),
    ("sse4.2", &["has_sse42"]),
    ("avx", &["has_avx"]),
    ("avx2", &["has_avx2"]),
    ("fma", &["has_fma"]),
    ("bmi1", &["has_bmi1"]),
    ("bmi2", &["has_bmi2"]),
];

pub(crate) fn uses(feature: &str) -> bool {
    X86_FEATURES.iter().any(|&(name, _)| name == feature)
}

/// The instruction set to compile for.
pub(super) struct Isa {
    pub backend: OwnedTargetIsa,
    pub is_x86: bool,
    pub has_fma: bool,
}

impl Isa {
    pub fn new(target: &Cpu) -> Result<Isa, Error> {
        let refuse = |cause: String| Error::Target { target: target.to_string(), cause };
        let (architecture, features) = match target.architecture {
            Architecture::X86_64 => ("x86_64", X86_FEATURES),
            _ => ("aarch64", &[][..]),
        };
        // Only the calling convention depends on this.
        let system = match target.os.as_str() {
            "windows" => "pc-windows-msvc",
            "macos" | "ios" => "apple-darwin",
            _ => "unknown-linux-gnu",
        };
        let mut isa = isa::lookup_by_name(&format!("{architecture}-{system}"))
            .map_err(|error| refuse(error.to_string()))?;

        let rejected = |error: settings::SetError| Error::Internal(error.to_string());
        for (_, flags) in features.iter().filter(|(feature, _)| target.has(feature)) {
            flags.iter().try_for_each(|flag| isa.enable(flag)).map_err(rejected)?;
        }
        let mut shared = settings::builder();
        for (name, value) in SETTINGS {
            shared.set(name, value).map_err(rejected)?;
        }
        let isa =
            isa.finish(settings::Flags::new(shared)).map_err(|error| refuse(error.to_string()))?;

        let is_x86 = target.architecture == Architecture::X86_64;
        Ok(Isa { backend: isa, is_x86, has_fma: has_fma(target) })
    }
}
