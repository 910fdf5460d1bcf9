//! Finds the inputs, outputs and states of a model by name.

use std::collections::HashMap;

use pdc_format::ragged;

use crate::{Error, TensorInfo};

/// The inputs, the outputs or the states of a model, in order and by name.
#[derive(Debug)]
pub(crate) struct TensorTable {
    role: &'static str,
    pub entries: Vec<TensorInfo>,
    /// For each entry, the positions of its offsets.
    pub levels: Vec<Vec<usize>>,
    positions: HashMap<String, usize>,
}

impl TensorTable {
    pub fn new(role: &'static str, entries: impl Iterator<Item = TensorInfo>) -> TensorTable {
        let mut entries: Vec<_> = entries.collect();
        let levels = ragged::levels(entries.iter().map(|it| (&*it.name, it.dtype, it.shape.len())));
        entries.iter_mut().zip(&levels).for_each(|(entry, levels)| entry.levels = levels.len());
        let positions = entries.iter().map(|entry| entry.name.clone()).zip(0..).collect();
        TensorTable { role, entries, levels, positions }
    }

    pub fn position(&self, name: &str) -> Result<usize, Error> {
        self.positions.get(name).copied().ok_or_else(|| Error::UnknownName {
            role: self.role,
            name: name.into(),
            known: self.entries.iter().map(|entry| entry.name.clone()).collect(),
        })
    }
}
