//! Writes the calls of the runtime's routines for Winograd's transforms.

use std::mem::offset_of;

use pdc_format::abi::{PANEL, Tile};
use pdc_format::routines::{MAX_WINOGRAD_CHANNELS, WinogradCall};
use pdc_ir::{DType, Dim};

use crate::kernel::{Buffer, KernelBuilder, Statement, TileField, Word};
use crate::schedule::cpu::routines::Rows;

pub(super) struct Routine {
    tile: Tile,
    matrix: Buffer,
    results: usize,
    points: usize,
    channels: Dim,
}

/// Evenly spaced lines of points.
pub(super) struct Lines {
    /// The first point of each.
    pub first: Rows,
    pub count: Dim,
    pub point_stride: Dim,
}

/// The operands of the call that reads the convolution's input.
pub(super) struct Reading {
    pub source: Buffer,
    pub offsets: Buffer,
    pub energies: Rows,
    pub cell_length: usize,
}

impl Routine {
    /// Stores a matrix for the routine, if that takes one of its size, and so many channels.
    pub fn new(
        k: &mut KernelBuilder,
        tile: Tile,
        rows: &[Vec<f64>],
        channels: Dim,
    ) -> Option<Self> {
        let points = rows[0].len();
        let fits = |count: usize| count.is_multiple_of(PANEL) && count <= MAX_WINOGRAD_CHANNELS;
        if !matches!(points, 4 | 6 | 8) || !channels.as_size().is_some_and(fits) {
            return None;
        }
        let matrix = k.scratch(DType::F32, (rows.len() * points).into());
        for (place, &weight) in rows.iter().flatten().enumerate() {
            let weight = k.constant(DType::F32, weight);
            k.store(matrix, place.into(), weight);
        }
        Some(Routine { tile, matrix, results: rows.len(), points, channels })
    }

    pub fn points(&self) -> usize {
        self.points
    }

    pub fn call(&self, k: &mut KernelBuilder, lines: Lines, reading: Option<Reading>) {
        let mut fields = Vec::new();
        macro_rules! set {
            ($field:ident = $word:expr) => {{
                let offset = offset_of!(WinogradCall, $field);
                fields.push(TileField { name: stringify!($field), offset, word: $word });
            }};
        }
        set!(tile = Word::Element(lines.first.buffer, k.index(lines.first.start)));
        set!(lines = Word::Number(k.index(lines.count)));
        set!(line_stride = Word::Number(k.index(lines.first.stride)));
        set!(points = Word::Number(k.index(self.points.into())));
        set!(point_stride = Word::Number(k.index(lines.point_stride)));
        set!(channels = Word::Number(k.index(self.channels)));
        set!(matrix = Word::Start(self.matrix));
        set!(results = Word::Number(k.index(self.results.into())));
        if let Some(Reading { source, offsets, energies, cell_length }) = reading {
            set!(source = Word::Start(source));
            set!(offsets = Word::Start(offsets));
            set!(energies = Word::Element(energies.buffer, k.index(energies.start)));
            set!(energy_stride = Word::Number(k.index(energies.stride)));
            set!(cell_length = Word::Number(k.index(cell_length.into())));
        }
        k.push(Statement::Routine { tile: self.tile, fields });
    }
}
