//! Matches an artifact's code with this CPU, and with the tile kernels that it imports.

use pdc_format::abi::{KernelFn, Tile, TileFn};
use pdc_format::{Cpu, CpuLevel, Import, Manifest};

use super::code::Code;
use crate::loaded::LoadedLevel;
use crate::{Error, tile};

pub(crate) struct Kernels {
    /// Kept for `entries`, which point into it.
    _code: Code,
    pub(super) entries: Vec<KernelFn>,
    pub(super) imports: Vec<TileFn>,
}

impl Kernels {
    pub fn link(loaded: &LoadedLevel) -> Result<Kernels, Error> {
        let manifest = &loaded.manifest;
        let imports = resolve_imports(manifest)?;
        let code = match loaded.image.executable(loaded.code.clone()) {
            Some(linked) => Code::Linked(linked),
            None => Code::load(loaded.code()).map_err(Error::Executable)?,
        };
        // SAFETY: a loaded level's manifest is trusted, and the code is kept beside the pointers.
        let entries = manifest.kernels.iter().map(|entry| unsafe { code.kernel(entry.offset) });
        Ok(Kernels { entries: entries.collect(), _code: code, imports })
    }
}

pub(crate) fn check(target: &Cpu) -> Result<(), Error> {
    use std::env::consts::{ARCH, OS};

    CpuLevel::cap()?;
    let same_platform =
        |host: &Cpu| host.architecture == target.architecture && host.os == target.os;
    let Some(host) = Cpu::host().filter(same_platform) else {
        let artifact = Cpu { features: Vec::new(), ..target.clone() }.to_string();
        return Err(Error::OtherPlatform { artifact, host: format!("{ARCH} {OS}") });
    };
    let missing: Vec<_> = target.features.iter().filter(|name| !host.has(name)).cloned().collect();
    if missing.is_empty() { Ok(()) } else { Err(Error::MissingFeatures(missing)) }
}

pub(crate) fn resolve_imports(manifest: &Manifest) -> Result<Vec<TileFn>, Error> {
    manifest.imports.iter().map(resolve).collect()
}

fn resolve(Import { name, version }: &Import) -> Result<TileFn, Error> {
    let known = Tile::ALL.iter().find(|tile| tile.name() == name && tile.version() == *version);
    known
        .and_then(|&tile| tile::for_host(tile))
        .ok_or_else(|| Error::UnknownImport { name: name.clone(), version: *version })
}
