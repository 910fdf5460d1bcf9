//! Taking a trainer's states to a checkpoint and back, with any number of workers at either end.
//!
//! Each worker writes its blocks of the sharded tables to a file of its own. Once all have, worker 0
//! writes the main file, which lists them. Without that there is no checkpoint.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use pdc_driver::tensors::{self, Named};
use pdc_driver::{Error, Result};
use pdc_files::draft::Draft;
use pdc_files::safetensors::Entry;
use pdc_ir::{State, Tensor};

use super::tables::padded;
use crate::checkpoints::file::{self, Run};
use crate::checkpoints::fingerprint::Fingerprint;
use crate::checkpoints::folder::{publish, shard_path};
use crate::checkpoints::refusal;
use crate::data::examples::rows_of;
use crate::{Checkpoints, Table, Trainer};

impl Trainer {
    /// Finds out whether this worker could write its part of a checkpoint in a `folder`.
    pub(super) fn rehearse_saving(&self, folder: &Path) -> Result<()> {
        let is_own =
            |it: &&State| self.worker.is_leader() || self.step.table_of(&it.name).is_some();
        let states = self.step.program().states().iter().filter(is_own);
        let bytes: u64 = states.map(|state| state.initial.bytes().len() as u64).sum();
        if bytes == 0 {
            return Ok(());
        }
        // What a kill leaves of a draft with such a name, the next run removes.
        let path = shard_path(folder, 0, self.worker.rank(), self.worker.workers());
        Draft::rehearse(&path, bytes).map_err(|cause| Error::writing(folder, cause))
    }

    /// Saves the run in a `folder`. Only worker 0 has its `checkpoints`.
    pub(super) fn save(
        &self,
        folder: &Path,
        checkpoints: Option<&Checkpoints>,
        fingerprint: &Fingerprint,
    ) -> Result<()> {
        self.check_states()?;
        let mut common = Vec::new();
        let mut blocks = Vec::new();
        for State { name, .. } in self.step.program().states() {
            let view = self.session.state(name)?;
            let entry =
                Entry { name, dtype: view.dtype(), shape: view.shape(), bytes: view.as_bytes() };
            match self.step.table_of(name) {
                Some(table) => {
                    let rows = self.worker.block_of(table).len();
                    blocks.push((entry, [&[rows], &entry.shape[1..]].concat()));
                }
                None => common.push(entry),
            }
        }

        let rank = self.worker.rank();
        let workers = self.worker.workers();
        let steps = self.history.steps();
        let rules = self.step.recipe().rules;
        let mut checksum = None;
        if !blocks.is_empty() {
            let unpadded = blocks.iter().map(|(entry, shape)| {
                let bytes = &entry.bytes[..shape.iter().product::<usize>() * entry.dtype.size()];
                Entry { shape, bytes, ..*entry }
            });
            let path = shard_path(folder, steps, rank, workers);
            checksum = Some(publish(&path, rules, &(), unpadded.collect())?);
        }
        // A worker that gets this far has also found its states finite.
        let shards = self.worker.all_gather(&checksum)?.into_iter().flatten().collect();
        let run = Run { fingerprint: fingerprint.clone(), history: self.history.clone(), shards };
        checkpoints.map_or(Ok(()), |checkpoints| checkpoints.save(rules, &run, common))
    }

    /// Takes up a `run`, whose main file is at `path` and has these states.
    pub(super) fn restore(&mut self, path: &Path, run: Run, common: Named) -> Result<()> {
        let mut common: HashMap<_, _> = common.into_iter().collect();
        let mut shards = Shards { path, run: &run, opened: HashMap::new() };
        self.is_spoiled = true;
        for State { name, initial, .. } in self.step.program().states() {
            let block = self.step.table_of(name).map(|it| (it.rows(), self.worker.block_of(it)));
            let value = match (common.remove(name), block) {
                (Some(whole), None) => whole,
                (Some(whole), Some((rows, own))) => {
                    check_type(name, &whole, initial, rows)?;
                    padded(initial, [rows_of(&whole, own)])?
                }
                (None, block) => {
                    let rows = initial.shape().first().copied().unwrap_or(0);
                    shards.read(name, initial, block.unwrap_or((rows, 0..rows)))?
                }
            };
            self.session.set_state(name, tensors::to_runtime(&value)?.view())?;
        }
        self.history = run.history;
        self.is_spoiled = false;
        Ok(())
    }
}

/// The shards of a checkpoint, of which a worker opens only those that have some of its rows.
struct Shards<'a> {
    /// The main file.
    path: &'a Path,
    run: &'a Run,
    opened: HashMap<usize, Named>,
}

impl Shards<'_> {
    /// The `wanted` among so many `rows` of a state, padded to the type of `like`.
    fn read(
        &mut self,
        name: &str,
        like: &Tensor,
        (rows, wanted): (usize, Range<usize>),
    ) -> Result<Tensor> {
        let lacks = || refusal(format_args!("lacks the state {name:?}"));
        let workers = self.run.shards.len();
        if workers == 0 || rows == 0 {
            return Err(lacks());
        }
        let mut parts = Vec::new();
        for rank in 0..workers {
            let held = Table::block(rows, rank, workers);
            let start = wanted.start.max(held.start);
            let end = wanted.end.min(held.end);
            if start < end {
                let (_, block) =
                    self.open(rank)?.iter().find(|it| it.0 == name).ok_or_else(lacks)?;
                check_type(name, block, like, held.len())?;
                parts.push((block.clone(), start - held.start..end - held.start));
            }
        }
        padded(like, parts.iter().map(|(block, rows)| rows_of(block, rows.clone())))
    }

    fn open(&mut self, rank: usize) -> Result<&Named> {
        if !self.opened.contains_key(&rank) {
            let Run { history, shards, .. } = self.run;
            let folder = self.path.parent().unwrap_or(Path::new(""));
            let path = shard_path(folder, history.steps(), rank, shards.len());
            let read = file::read_shard(&path, &shards[rank]);
            self.opened.insert(rank, read?);
        }
        Ok(&self.opened[&rank])
    }
}

/// Refuses a saved tensor unless it has so many `rows` of the kind that `like` has.
fn check_type(name: &str, saved: &Tensor, like: &Tensor, rows: usize) -> Result<()> {
    let found = saved.ty();
    let needed = like.ty().with_dim(0, rows.into());
    if found != needed {
        return Err(refusal(format_args!("has {found} of the state {name:?}, and not {needed}")));
    }
    Ok(())
}
