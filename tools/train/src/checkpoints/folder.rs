//! The folder that holds the last few checkpoints of a run.

use std::fs::{self, File, TryLockError};
use std::io;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};

use pdc_driver::{Error, ErrorKind, Result};
use pdc_files::draft::Draft;
use pdc_files::safetensors::Entry;
use serde::Serialize;

use super::file::{self, Run};
use crate::{Recipe, Rules};

const PREFIX: &str = "step-";
const SUFFIX: &str = ".safetensors";
const LOCK: &str = ".pdc-lock";

/// Where and how often a run is saved. One run at a time holds the folder, through its worker 0.
#[derive(Debug)]
pub struct Checkpoints {
    folder: PathBuf,
    every: Option<NonZeroU64>,
    keep: NonZeroUsize,
    /// The system releases it however the process ends.
    _lock: File,
}

impl Checkpoints {
    /// How many checkpoints are kept, unless [`keep`](Self::keep) says otherwise.
    pub const DEFAULT_KEEP: NonZeroUsize = NonZeroUsize::new(3).unwrap();

    /// Takes a folder for a new run, and makes it if need be. It must hold no checkpoint.
    pub fn create(folder: impl AsRef<Path>) -> Result<Checkpoints> {
        let checkpoints = Checkpoints::resume(&folder)?;
        if checkpoints.latest()?.is_some() {
            let cause = "the folder has the checkpoints of an earlier run: \
                         resume that run, or choose another folder";
            return Err(Error::new(ErrorKind::Data, cause).in_file(folder));
        }
        Ok(checkpoints)
    }

    /// Takes a folder to go on from its latest checkpoint, or from the beginning if it has none.
    pub fn resume(folder: impl AsRef<Path>) -> Result<Checkpoints> {
        let folder = folder.as_ref();
        let lock = make_folder(folder).and_then(|()| lock(folder));
        let checkpoints = Checkpoints {
            folder: folder.into(),
            every: None,
            keep: Checkpoints::DEFAULT_KEEP,
            _lock: lock.map_err(|cause| Error::writing(folder, cause))?,
        };
        // With the lock held, a draft can only be that of a run that died.
        for name in names(folder)? {
            if Draft::target_of(&name).is_some_and(Checkpoints::owns) {
                remove(&folder.join(name))?;
            }
        }
        checkpoints.remove_orphans(u64::MAX)?;
        Ok(checkpoints)
    }

    /// Whether a run may write, read or remove a file of this name in its folder.
    pub fn owns(name: &str) -> bool {
        name == LOCK || steps_of(name).or_else(|| steps_of_shard(name)).is_some()
    }

    /// Saves every so many steps, and not after each epoch. The end of a run is always saved.
    #[must_use]
    pub fn every(self, steps: NonZeroU64) -> Checkpoints {
        Checkpoints { every: Some(steps), ..self }
    }

    /// Removes all but the latest `count` after each save.
    #[must_use]
    pub fn keep(self, count: NonZeroUsize) -> Checkpoints {
        Checkpoints { keep: count, ..self }
    }

    /// The checkpoint with the most steps.
    pub fn latest(&self) -> Result<Option<PathBuf>> {
        Ok(saved(&self.folder)?.pop())
    }

    /// The recipe with the [rules](Rules) of the run in a folder, if it has one. A trainer that
    /// resumes sees to this itself, but must then build and compile its step a second time.
    pub fn adapt(folder: impl AsRef<Path>, recipe: Recipe) -> Recipe {
        // It is resuming that reports what is wrong with the folder or the file.
        let latest = saved(folder.as_ref()).ok().and_then(|mut paths| paths.pop());
        latest.and_then(|path| file::adapt(&path, &recipe)).unwrap_or(recipe)
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn interval(&self) -> Option<NonZeroU64> {
        self.every
    }

    /// No older checkpoint goes before the new one is on the disk.
    pub(crate) fn save(&self, rules: Rules, run: &Run, states: Vec<Entry>) -> Result<()> {
        let steps = run.history.steps();
        let workers = run.shards.len();
        let shard = |rank| shard_path(&self.folder, steps, rank, workers);
        if let Some(rank) = (0..workers).find(|&rank| !shard(rank).is_file()) {
            let cause = format_args!(
                "worker 0 cannot see the shard that worker {rank} wrote: \
                 all hosts must share the checkpoint folder"
            );
            return Err(Error::new(ErrorKind::File, cause).in_file(shard(rank)));
        }
        publish(&self.folder.join(file_name(steps)), rules, run, states)?;
        saved(&self.folder)?.iter().rev().skip(self.keep.get()).try_for_each(|old| remove(old))?;
        // Other workers may be on their way to a later checkpoint.
        self.remove_orphans(steps)
    }

    /// Removes the shards from before a step that have no main file.
    fn remove_orphans(&self, before: u64) -> Result<()> {
        let names = names(&self.folder)?;
        let complete: Vec<u64> = names.iter().filter_map(|name| steps_of(name)).collect();
        let is_orphan = |steps| steps < before && !complete.contains(&steps);
        let mut orphans = names.iter().filter(|name| steps_of_shard(name).is_some_and(is_orphan));
        orphans.try_for_each(|name| remove(&self.folder.join(name)))
    }
}

/// The checkpoints in a folder, oldest first.
fn saved(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut steps: Vec<u64> = names(folder)?.iter().filter_map(|name| steps_of(name)).collect();
    steps.sort_unstable();
    Ok(steps.into_iter().map(|steps| folder.join(file_name(steps))).collect())
}

fn names(folder: &Path) -> Result<Vec<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().display().to_string());
    let names = fs::read_dir(folder).and_then(|entries| entries.map(name).collect());
    names.map_err(|cause| Error::reading(folder, cause))
}

/// Puts one file of a checkpoint on the disk, and returns its checksum.
pub(crate) fn publish(
    path: &Path,
    rules: Rules,
    run: &impl Serialize,
    states: Vec<Entry>,
) -> Result<String> {
    pdc_files::replace_regular(path, |sink| file::write(sink, rules, run, states))
        .map_err(|cause| Error::writing(path, cause))
}

pub(crate) fn shard_path(folder: &Path, steps: u64, rank: usize, workers: usize) -> PathBuf {
    folder.join(shard_name(steps, rank, workers))
}

fn shard_name(steps: u64, rank: usize, workers: usize) -> String {
    format!("{PREFIX}{steps:09}.{rank}-of-{workers}{SUFFIX}")
}

/// Only a name that [`shard_name`] gives counts.
fn steps_of_shard(name: &str) -> Option<u64> {
    let (steps, shard) = name.strip_prefix(PREFIX)?.strip_suffix(SUFFIX)?.split_once('.')?;
    let steps = steps.parse().ok()?;
    let (rank, workers) = shard.split_once("-of-")?;
    (shard_name(steps, rank.parse().ok()?, workers.parse().ok()?) == name).then_some(steps)
}

fn file_name(steps: u64) -> String {
    format!("{PREFIX}{steps:09}{SUFFIX}")
}

/// Only a name that [`file_name`] gives counts, so no file of the user's is ever removed.
fn steps_of(name: &str) -> Option<u64> {
    let steps = name.strip_prefix(PREFIX)?.strip_suffix(SUFFIX)?.parse().ok()?;
    (file_name(steps) == name).then_some(steps)
}

/// Makes a folder whose own name, too, would survive a power cut.
fn make_folder(folder: &Path) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let new: Vec<_> = folder.ancestors().take_while(|it| !it.exists()).collect();
    fs::create_dir_all(&folder)?;
    new.iter().filter_map(|it| it.parent()).try_for_each(|parent| File::open(parent)?.sync_all())
}

fn lock(folder: &Path) -> io::Result<File> {
    let file = File::create(folder.join(LOCK))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(io::Error::other("another run is using the folder")),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}

fn remove(path: &Path) -> Result<()> {
    fs::remove_file(path).map_err(|cause| {
        Error::new(ErrorKind::File, format_args!("cannot remove {}: {cause}", path.display()))
    })
}
