//! One file of a checkpoint: states in safetensors, and notes on the run that they are from.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use bytes::Bytes;
use pdc_driver::tensors::Named;
use pdc_driver::{Error, Result};
use pdc_files::safetensors::{self, Entry, Notes};
use pdc_ir::Tensor;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::fingerprint::Fingerprint;
use super::refusal;
use crate::digest::Digest;
use crate::{History, Recipe, Rules};

/// The versions have one layout, and differ in the rules that their runs follow.
const VERSIONS: [(&str, Rules); 2] = [("1", Rules::V1), ("2", Rules::V2)];
const VERSION_KEY: &str = "pdc_checkpoint";
const RUN_KEY: &str = "run";
const CHECKSUM_KEY: &str = "checksum";

/// What a run is, and how far it has come.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub fingerprint: Fingerprint,
    pub history: History,
    /// The checksum of each worker's shard, if there are sharded tables.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shards: Vec<String>,
}

/// Writes a main file or, with `()` as its `run`, a shard. Returns the checksum.
pub(crate) fn write(
    sink: impl Write,
    rules: Rules,
    run: &impl Serialize,
    states: Vec<Entry>,
) -> io::Result<String> {
    let run = serde_json::to_string(run)?;
    let checksum = checksum(rules, &run, states.iter().copied());
    let (version, _) = VERSIONS.into_iter().find(|it| it.1 == rules).expect("each has a version");
    let notes = [(VERSION_KEY, version.into()), (RUN_KEY, run), (CHECKSUM_KEY, checksum.clone())];
    safetensors::write(sink, states, &Notes::from(notes.map(|(key, text)| (key.into(), text))))?;
    Ok(checksum)
}

pub(crate) fn read(path: &Path) -> Result<(Run, Named)> {
    read_any(path, pdc_files::read).map(|(run, states, _)| (run, states))
}

/// Reads the shard for which the main file has this checksum. It is mapped, since a worker may want
/// little of it.
pub(crate) fn read_shard(path: &Path, expected: &str) -> Result<Named> {
    // SAFETY: a shard is never written to once it has its name, but only replaced or removed.
    let ((), states, found) = read_any(path, |path| unsafe { pdc_files::map(path) })?;
    if found != expected {
        return Err(damaged("this shard is of another run").in_file(path));
    }
    Ok(states)
}

fn read_any<T: DeserializeOwned>(
    path: &Path,
    load: fn(&Path) -> io::Result<Bytes>,
) -> Result<(T, Named, String)> {
    let file = load(path).map_err(|cause| Error::reading(path, cause))?;
    parse(file).map_err(|error| error.in_file(path))
}

fn parse<T: DeserializeOwned>(file: Bytes) -> Result<(T, Named, String)> {
    let (states, notes) = safetensors::read::<Tensor>(&file).map_err(damaged)?;
    let note = |key| notes.get(key).ok_or_else(|| damaged(format_args!("it lacks {key:?}")));
    let version = note(VERSION_KEY)?;
    let Some(rules) = rules_of(version) else {
        return Err(refusal(format_args!("has version {version:?}, but this pdc reads 1 and 2")));
    };
    let run = note(RUN_KEY)?;
    let checksum = checksum(rules, run, states.iter().map(Entry::of));
    if checksum != *note(CHECKSUM_KEY)? {
        return Err(damaged("its checksum does not match"));
    }
    Ok((serde_json::from_str(run).map_err(damaged)?, states, checksum))
}

fn rules_of(version: &str) -> Option<Rules> {
    VERSIONS.into_iter().find(|it| it.0 == version).map(|(_, rules)| rules)
}

/// From version 2 on it covers the version, which decides what the run computes.
fn checksum<'a>(rules: Rules, run: &str, states: impl Iterator<Item = Entry<'a>>) -> String {
    let start = if rules == Rules::V1 { Digest::default() } else { Digest::default().field("2") };
    start.field(run).tensors(states).finish()
}

/// The recipe with the rules of the run whose main file this is. It reads only the file's header.
pub(crate) fn adapt(path: &Path, recipe: &Recipe) -> Option<Recipe> {
    let mut notes = notes(path)?;
    let run: Run = serde_json::from_str(&notes.remove(RUN_KEY)?).ok()?;
    let mut recipe = recipe.clone();
    recipe.rules = rules_of(notes.get(VERSION_KEY)?)?;
    // Lazy updates were then the default.
    let was_lazy = recipe.rules == Rules::V1 && run.fingerprint.is_lazy();
    recipe.optimiser.lazy |= was_lazy && !recipe.optimiser.dense;
    Some(recipe)
}

fn notes(path: &Path) -> Option<Notes> {
    #[derive(Deserialize)]
    struct Header {
        #[serde(rename = "__metadata__")]
        notes: Notes,
    }
    let mut file = BufReader::new(File::open(path).ok()?);
    let mut length = [0; size_of::<u64>()];
    file.read_exact(&mut length).ok()?;
    let header: Header = serde_json::from_reader(file.take(u64::from_le_bytes(length))).ok()?;
    Some(header.notes)
}

fn damaged(cause: impl Display) -> Error {
    refusal(format_args!(
        "is damaged ({cause}): remove the files of its step to resume from the one before"
    ))
}

#[cfg(test)]
mod tests {
    use pdc_ir::DType;

    use super::*;
    use crate::Metrics;

    fn parse(file: Vec<u8>) -> Result<(Run, Named)> {
        super::parse(file.into()).map(|(run, states, _)| (run, states))
    }

    fn sample() -> (Run, Named, Vec<u8>) {
        let mut history = History::default();
        history.record_step(0.1 + 0.2, 4);
        history.record_epoch(Some(Metrics { loss: 1.0 / 3.0, accuracy: Some(0.5) }));
        history.record_step(0.25, 4);
        let run = Run { fingerprint: Fingerprint::default(), history, shards: vec!["0a".into()] };
        let states = vec![
            ("bias".into(), Tensor::vector(&[0.5_f32, -2.0, 1e-9])),
            ("step".into(), Tensor::scalar(DType::I64, 2)),
        ];
        let mut file = Vec::new();
        write(&mut file, Rules::V2, &run, states.iter().map(Entry::of).collect()).unwrap();
        (run, states, file)
    }

    #[test]
    fn what_is_written_is_read_exactly() {
        let (run, states, file) = sample();
        assert_eq!(parse(file).unwrap(), (run, states));
    }

    #[test]
    fn no_cut_and_no_flipped_bit_goes_unnoticed() {
        let (.., whole) = sample();
        for at in 0..whole.len() {
            assert!(parse(whole[..at].into()).unwrap_err().cause().contains("is damaged"));
            for bit in 0..8 {
                let mut file = whole.clone();
                file[at] ^= 1 << bit;
                assert!(parse(file).is_err(), "bit {bit} of byte {at}");
            }
        }
    }

    #[test]
    fn a_later_version_is_named() {
        let notes = Notes::from([(VERSION_KEY.into(), "3".into())]);
        let mut file = Vec::new();
        safetensors::write(&mut file, Vec::new(), &notes).unwrap();
        let error = parse(file).unwrap_err();
        assert_eq!(error.cause(), "the checkpoint has version \"3\", but this pdc reads 1 and 2");
    }
}
