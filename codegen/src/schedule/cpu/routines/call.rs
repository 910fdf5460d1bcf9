//! Writes the call of a routine.

use std::mem::offset_of;

use pdc_format::abi::Tile;
use pdc_format::routines::RoutineCall;
use pdc_ir::{DType, Dim};

use crate::kernel::{Buffer, KernelBuilder, Statement, TileField, Word};

/// Rows of adjacent elements in memory.
#[derive(Clone, Copy)]
pub struct Rows {
    pub buffer: Buffer,
    /// The offset of the first element of the first row.
    pub start: Dim,
    pub stride: Dim,
}

impl Rows {
    pub fn offset(self, row: Dim, column: Dim) -> Dim {
        self.start + row * self.stride + column
    }
}

/// The fields of a [`RoutineCall`].
pub struct Call {
    pub tile: Tile,
    pub source: Rows,
    pub addend: Option<Rows>,
    pub target: Rows,
    pub rows: Dim,
    pub columns: Dim,
    pub scale: Option<(Buffer, Dim)>,
    pub shift: Option<(Buffer, Dim)>,
    pub epsilon: Option<f32>,
    pub summary: Option<Buffer>,
}

impl Call {
    /// A call with none of the optional fields.
    pub fn new(tile: Tile, source: Rows, target: Rows, [rows, columns]: [Dim; 2]) -> Call {
        Call {
            tile,
            source,
            addend: None,
            target,
            rows,
            columns,
            scale: None,
            shift: None,
            epsilon: None,
            summary: None,
        }
    }

    pub fn write(self, k: &mut KernelBuilder) {
        let mut fields = Vec::new();
        macro_rules! set {
            ($field:ident = $word:expr) => {{
                let offset = offset_of!(RoutineCall, $field);
                fields.push(TileField { name: stringify!($field), offset, word: $word });
            }};
            ($field:ident, $stride:ident = $rows:expr) => {{
                set!($field = Word::Element($rows.buffer, k.index($rows.start)));
                set!($stride = Word::Number(k.index($rows.stride)));
            }};
        }
        set!(source, source_stride = self.source);
        if let Some(addend) = self.addend {
            set!(addend, addend_stride = addend);
        }
        set!(target, target_stride = self.target);
        set!(rows = Word::Number(k.index(self.rows)));
        set!(columns = Word::Number(k.index(self.columns)));
        if let Some((buffer, start)) = self.scale {
            set!(scale = Word::Element(buffer, k.index(start)));
        }
        if let Some((buffer, start)) = self.shift {
            set!(shift = Word::Element(buffer, k.index(start)));
        }
        if let Some(epsilon) = self.epsilon {
            set!(epsilon = Word::Number(k.constant(DType::I64, i64::from(epsilon.to_bits()))));
        }
        if let Some(summary) = self.summary {
            set!(summary = Word::Start(summary));
        }
        k.push(Statement::Routine { tile: self.tile, fields });
    }
}
