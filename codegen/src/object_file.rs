//! An artifact as an object file, for programs that may not load code.
//!
//! The artifact is read-only data. Its code, which has no relocations, is repeated as text, and the
//! one symbol is a [`Linked`] that points to both.

use std::fmt::Display;
use std::mem::offset_of;

use object::write::{
    MachOBuildVersion, Object, Relocation, SectionId, StandardSection, Symbol, SymbolId,
    SymbolSection,
};
use object::{
    Architecture, BinaryFormat, Endianness, RelocationEncoding, RelocationFlags, RelocationKind,
    SectionKind, SymbolFlags, SymbolKind, SymbolScope, macho,
};
use pdc_format::abi::Linked;
use pdc_format::{ALIGNMENT, Artifact, Target};
use target_lexicon::{Environment, OperatingSystem, Triple};

use crate::{Error, Executable};

/// Compilers take all of a program to be within this distance of its code.
const MAX_BYTES: usize = 1 << 31;

const ADDRESS: RelocationFlags = RelocationFlags::Generic {
    kind: RelocationKind::Absolute,
    encoding: RelocationEncoding::Generic,
    size: 64,
};

fn refusal(cause: impl Display) -> Error {
    Error::Object(cause.to_string())
}

fn fault(cause: impl Display) -> Error {
    Error::Internal(format!("cannot write an object file: {cause}"))
}

const FOR_A_GPU: &str = "a GPU's code is loaded by its driver, so embed the artifact";

impl Executable {
    /// Gives those errors of [`object_file`](Self::object_file) that take no compiling to find.
    pub fn check_object_file(symbol: &str, is_for_gpu: bool) -> Result<(), Error> {
        if is_for_gpu {
            return Err(refusal(FOR_A_GPU));
        }
        if !is_identifier(symbol) {
            return Err(refusal(format_args!("the symbol {symbol:?} is no name in C")));
        }
        Ok(())
    }

    /// An object file in the target's format, whose only global symbol has this name.
    pub fn object_file(&self, symbol: &str) -> Result<Vec<u8>, Error> {
        let (Some(triple), Target::Cpu(cpu)) = (&self.triple, &self.levels[0].manifest.target)
        else {
            return Err(refusal(FOR_A_GPU));
        };
        Executable::check_object_file(symbol, false)?;
        let artifact = self.to_bytes();
        if artifact.len() >= MAX_BYTES {
            return Err(refusal("the model has 2 GiB or more, which is too much to link"));
        }
        let (code_offset, code) = all_code(&artifact)?;

        let mut record = [0; size_of::<Linked>()];
        for (field, value) in [
            (offset_of!(Linked, version), Linked::VERSION),
            (offset_of!(Linked, artifact_bytes), artifact.len() as u64),
            (offset_of!(Linked, code_offset), code_offset as u64),
        ] {
            record[field..][..size_of::<u64>()].copy_from_slice(&value.to_le_bytes());
        }

        let mut file = empty_object(triple, cpu.architecture);
        let (home, start, _) = define(&mut file, symbol, Part::Record, &record);
        for (field, suffix, part, bytes) in [
            (offset_of!(Linked, artifact), "artifact", Part::Data, &artifact[..]),
            (offset_of!(Linked, code), "code", Part::Text, code),
        ] {
            let (.., symbol) = define(&mut file, &format!("{symbol}.{suffix}"), part, bytes);
            let offset = start + field as u64;
            let address = Relocation { offset, symbol, addend: 0, flags: ADDRESS };
            file.add_relocation(home, address).map_err(fault)?;
        }
        file.write().map_err(fault)
    }
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

/// The part of an artifact that has the code of all its levels, and where that starts.
fn all_code(bytes: &[u8]) -> Result<(usize, &[u8]), Error> {
    let artifact = Artifact::parse(bytes).map_err(fault)?;
    let mut start = bytes.len();
    let mut end = 0;
    for level in artifact.levels() {
        let code = level.code().map_err(fault)?;
        let offset = code.as_ptr().addr() - bytes.as_ptr().addr();
        (start, end) = (start.min(offset), end.max(offset + code.len()));
    }
    Ok((start, &bytes[start..end]))
}

enum Part {
    Record,
    Data,
    Text,
}

/// Adds some bytes under a symbol, and says where they are. In COFF, data and record share a
/// section.
fn define(file: &mut Object, name: &str, part: Part, bytes: &[u8]) -> (SectionId, u64, SymbolId) {
    use {StandardSection as In, SymbolKind as Kind, SymbolScope as Scope};
    let (section, kind, scope) = match part {
        Part::Record => (In::ReadOnlyDataWithRel, Kind::Data, Scope::Dynamic),
        Part::Data => (In::ReadOnlyData, Kind::Data, Scope::Compilation),
        Part::Text => (In::Text, Kind::Text, Scope::Compilation),
    };
    let section = file.section_id(section);
    let start = file.append_section_data(section, bytes, ALIGNMENT as u64);
    let symbol = file.add_symbol(Symbol {
        name: name.into(),
        value: start,
        size: bytes.len() as u64,
        kind,
        scope,
        weak: false,
        section: SymbolSection::Section(section),
        flags: SymbolFlags::None,
    });
    (section, start, symbol)
}

fn empty_object<'a>(triple: &Triple, architecture: pdc_format::Architecture) -> Object<'a> {
    let architecture = match architecture {
        pdc_format::Architecture::X86_64 => Architecture::X86_64,
        _ => Architecture::Aarch64,
    };
    let format = match triple.binary_format {
        target_lexicon::BinaryFormat::Macho => BinaryFormat::MachO,
        target_lexicon::BinaryFormat::Coff => BinaryFormat::Coff,
        _ => BinaryFormat::Elf,
    };
    let mut file = Object::new(format, architecture, Endianness::Little);
    match format {
        BinaryFormat::MachO => file.set_macho_build_version(apple_platform(triple, architecture)),
        // Without this note, a linker makes the stack executable.
        BinaryFormat::Elf => {
            file.add_section(Vec::new(), ".note.GNU-stack".into(), SectionKind::Other);
        }
        _ => {}
    }
    file
}

/// Apple's linker refuses an object for another platform, and warns of one for a later version.
/// The code needs nothing of the system, so each version is the oldest that Rust supports.
fn apple_platform(triple: &Triple, architecture: Architecture) -> MachOBuildVersion {
    let (platform, major, minor) = match (triple.operating_system, triple.environment) {
        (OperatingSystem::IOS(_), Environment::Macabi) => (macho::PLATFORM_MACCATALYST, 13, 1),
        (OperatingSystem::IOS(_), environment)
            if environment == Environment::Sim || architecture == Architecture::X86_64 =>
        {
            (macho::PLATFORM_IOSSIMULATOR, 10, 0)
        }
        (OperatingSystem::IOS(_), _) => (macho::PLATFORM_IOS, 10, 0),
        _ => (macho::PLATFORM_MACOS, 10, 12),
    };
    let mut version = MachOBuildVersion::default();
    (version.platform, version.minos) = (platform, major << 16 | minor << 8);
    version
}
