//! Chooses, among the levels of an artifact, the best that this machine can run.

use pdc_format::{Artifact, FormatError, Level, Manifest, Target};

use crate::{Error, cpu};

/// One of the kinds of machine that an artifact has code for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LevelInfo {
    /// Its name, such as `x86-64-v3`.
    pub name: String,
    /// What it needs, unless it is of a kind that only a later release can read.
    pub target: Option<Target>,
    /// Whether it is the one that runs here. Among levels for GPUs, that is taken to be the first
    /// until the model has been put on one, or has run.
    pub is_chosen: bool,
}

/// Refuses a level that does not suit some device.
pub(crate) type Check<'a> = &'a dyn Fn(&Manifest) -> Result<(), Error>;

/// The first level that suits the host and passes the `check`, with its manifest and its code.
pub(crate) fn choose<'a>(
    artifact: &Artifact<'a>,
    check: Check,
) -> Result<(Vec<LevelInfo>, Manifest, &'a [u8]), Error> {
    let mut chosen = None;
    let mut infos = Vec::new();
    for level in artifact.levels() {
        let target = match level.target() {
            Err(FormatError::Newer(_)) => None,
            target => Some(target?),
        };
        let mut is_chosen = false;
        if !matches!(chosen, Some(Ok(_))) {
            chosen = match open(level, check) {
                Err(Error::Format(damage @ FormatError::Damaged(_))) => return Err(damage.into()),
                // The last level asks for least, so its refusal says best what is lacking.
                outcome => Some(outcome.inspect(|_| is_chosen = true)),
            };
        }
        infos.push(LevelInfo { name: level.name()?, target, is_chosen });
    }
    let (manifest, code) = chosen.expect("an artifact has a level")?;
    Ok((infos, manifest, code))
}

fn open<'a>(level: &Level<'a>, check: Check) -> Result<(Manifest, &'a [u8]), Error> {
    if let Target::Cpu(needs) = level.target()? {
        cpu::check(&needs)?;
    }
    let manifest = level.manifest()?;
    cpu::resolve_imports(&manifest)?;
    check(&manifest)?;
    Ok((manifest, level.code()?))
}
