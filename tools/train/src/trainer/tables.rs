//! The states of sharded tables: cutting a worker's block out, and joining the blocks again.

use std::collections::HashMap;
use std::io::{self, Seek, SeekFrom, Write};

use bytes::Bytes;
use memmap2::Mmap;
use pdc_driver::{Error, Result};
use pdc_files::draft::Draft;
use pdc_ir::{Program, Tensor};
use pdc_runtime::workers::Exchange;

use crate::data::examples::rows_of;
use crate::{Table, Trainer, Worker};

/// About the most that worker 0 receives at once while it gathers a table.
const ROUND_BYTES: usize = 16 << 20;

/// A tensor with the type of `like` that starts with these parts, and ends in zeros.
pub(super) fn padded<'a>(
    like: &Tensor,
    parts: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Tensor> {
    let mut bytes = Vec::with_capacity(like.bytes().len());
    parts.into_iter().for_each(|part| bytes.extend_from_slice(part));
    bytes.resize(like.bytes().len(), 0);
    Ok(Tensor::from_bytes(like.dtype(), like.shape(), bytes)?)
}

impl Trainer {
    /// Gives each table's state this worker's rows.
    pub(super) fn load_tables(&mut self) -> Result<()> {
        for state in self.step.program().states() {
            if let Some(table) = self.step.tables().iter().find(|table| table.name == state.name) {
                let own = rows_of(&table.initial, self.worker.block_of(table));
                let block = pdc_driver::tensors::to_runtime(&padded(&state.initial, [own])?)?;
                self.session.set_state(&state.name, block.view())?;
            }
        }
        Ok(())
    }

    /// Finds out now, and not after the run, whether [`gather`](Self::gather) has room.
    pub(super) fn rehearse_gathering(&self) -> Result<()> {
        let bytes: u64 = self.step.tables().iter().map(|it| it.initial.bytes().len() as u64).sum();
        if bytes == 0 || !self.worker.is_leader() {
            return Ok(());
        }
        let folder = std::env::temp_dir();
        Draft::rehearse(&folder.join("tables"), bytes)
            .map_err(|cause| Error::writing(&folder, cause))
    }

    /// Gives worker 0 the [trained](Self::trained) model, and the others nothing. All must call it.
    ///
    /// Each sharded table is joined in a mapped temporary file, so it need not fit in memory.
    pub fn gather(&self) -> Result<Option<Program>> {
        self.check_states()?;
        let mut weights = self.averages()?;
        let mut whole = HashMap::new();
        for table in self.step.tables() {
            let average = weights.remove(table.name.as_str());
            let state = self.session.state(&table.name)?;
            let block = average.as_ref().map_or(state.as_bytes(), Tensor::bytes);
            whole.extend(self.join(table, block)?.map(|joined| (table.name.as_str(), joined)));
        }
        weights.extend(whole);
        let weight = |name: &str| weights.get(name).cloned().or_else(|| self.state(name));
        Ok(self.worker.is_leader().then(|| self.step.inference(weight)).transpose()?)
    }

    /// All workers send a piece in each round, so that none has to wait long for its turn.
    fn join(&self, table: &Table, block: &[u8]) -> Result<Option<Tensor>> {
        let Worker { communicator, .. } = &self.worker;
        let workers = self.worker.workers();
        let failure = |cause| Error::writing(&std::env::temp_dir(), cause);
        let file = self.worker.is_leader().then(tempfile::tempfile).transpose().map_err(failure)?;
        let piece_bytes = ROUND_BYTES.div_ceil(workers);
        for (round, piece) in block.chunks(piece_bytes).enumerate() {
            let mut sent = vec![0; workers];
            sent[0] = piece.len();
            let received = vec![if file.is_some() { piece.len() } else { 0 }; workers];
            let pieces = communicator.exchange(&Exchange::AllToAll { sent, received }, piece)?;
            let Some(mut file) = file.as_ref() else { continue };
            let write = |(rank, piece): (usize, &[u8])| -> io::Result<()> {
                file.seek(SeekFrom::Start((rank * block.len() + round * piece_bytes) as u64))?;
                file.write_all(piece)
            };
            pieces.chunks(piece.len()).enumerate().try_for_each(write).map_err(failure)?;
        }
        let Some(file) = file else { return Ok(None) };
        // SAFETY: the file has no name, so nothing else can change it.
        let joined = Bytes::from_owner(unsafe { Mmap::map(&file) }.map_err(failure)?);
        let Table { initial, .. } = table;
        let unpadded = joined.slice(..initial.bytes().len());
        Ok(Some(Tensor::from_bytes(initial.dtype(), initial.shape(), unpadded)?))
    }
}
