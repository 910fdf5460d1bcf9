//! A worker's part of a sharded table.

use std::ops::Range;

use pdc_driver::{Error, ErrorKind, Result};
use pdc_ir::Tensor;

use super::Worker;
use crate::Table;
use crate::data::examples::rows_of;
use crate::digest::PartialChecksum;

impl Worker {
    /// The rows of a table that it keeps.
    pub(crate) fn block_of(&self, table: &Table) -> Range<usize> {
        Table::block(table.rows(), self.rank(), self.workers())
    }

    /// Lets all workers take the checksum of a table together, since none may have the time to read
    /// it all. Each also reads the next one's block, so that copies that differ show.
    pub(crate) fn read_in_parts(
        &self,
        name: &str,
        table: &Tensor,
    ) -> Result<impl Iterator<Item = PartialChecksum>> {
        let rank = self.rank();
        let workers = self.workers();
        let part = |rank| {
            PartialChecksum::of(rows_of(table, Table::block(table.shape()[0], rank, workers)))
        };
        let next = |rank: usize| (rank + 1) % workers;
        let parts = self.all_gather(&[part(rank), part(next(rank))])?;
        if let Some(odd) = (0..workers).find(|&it| parts[it][1] != parts[next(it)][0]) {
            let other = next(odd);
            let cause =
                format!("workers {odd} and {other} differ in their first weights: {name:?}");
            return Err(Error::new(ErrorKind::Data, cause));
        }
        Ok(parts.into_iter().map(|[own, _]| own))
    }
}
