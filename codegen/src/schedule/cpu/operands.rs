//! Stages the operands of a product: a task computes the part that it needs into scratch memory, in
//! the layout that a tile kernel takes, so the operand is never stored whole.
//!
//! [`Rows`] is a block of a left operand, and [`Panels`] a block of a right one.

use pdc_format::abi::PANEL;
use pdc_ir::{DType, Dim, Graph, Value};

use super::Widths;
use super::map::lanes_for;
use crate::kernel::{Buffer, KernelBuilder, Var};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::LoopRange;
use crate::schedule::nest::Nest;
use crate::schedule::parts::{Piece, pieces};
use crate::schedule::probe::Probe;

/// Scratch memory for some rows of a value, which is seen as a matrix whose columns are its last
/// axis.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub buffer: Buffer,
    value: Value,
}

impl Rows {
    /// Room for `count` rows.
    pub fn new(k: &mut KernelBuilder, body: &Graph, value: Value, count: Dim) -> Rows {
        let ty = body.ty(value);
        Rows { buffer: k.scratch(ty.dtype, count * ty.shape[ty.rank() - 1]), value }
    }

    /// Computes the `rows`, and fills `offsets` with where each starts in the buffer.
    pub fn stage(
        self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        widths: Widths,
        rows: LoopRange,
        offsets: Buffer,
    ) {
        let body = evaluator.body;
        let depth = *body.shape(self.value).last().expect("an operand is a matrix");
        rows.for_each(k, |k, row| {
            let offset = k.index((row - rows.start) * depth);
            k.store(offsets, row - rows.start, offset);
        });
        for piece in pieces(body, before_regrouping(body, self.value)) {
            let last = piece.shape.len() - 1;
            let first_column = piece.corner.get(last).copied().unwrap_or(Dim::ZERO);
            let (outer, lanes) = loops_of(body, &piece, widths);
            rows.for_each(k, |k, row| {
                let mut index = outer.index_at(k, &k.unravel(row, &outer.extents()));
                LoopRange::whole(piece.shape[last]).for_vectors(k, lanes, |k, column| {
                    index[last] = column;
                    let element = piece.element(k, evaluator, &index);
                    let offset = (row - rows.start) * depth + first_column + column;
                    k.store(self.buffer, offset, element);
                });
            });
        }
    }
}

/// A value before any reshapes that leave its rows as they are.
fn before_regrouping(body: &Graph, value: Value) -> Value {
    let has_same_rows = |&alias: &Value| body.shape(alias).last() == body.shape(value).last();
    body.aliases(value).into_iter().rfind(has_same_rows).unwrap_or(value)
}

/// The loops over the rows of a piece, and the lanes of the loop along each.
fn loops_of(body: &Graph, piece: &Piece, widths: Widths) -> (Nest, usize) {
    let last = piece.shape.len() - 1;
    let probe = Probe::of(body, piece.read(body).as_slice(), &piece.shape).with_array(&piece.shape);
    let lanes = lanes_for(body, &probe, &Nest::over(&probe, last..=last), widths.fold);
    (Nest::over(&probe, 0..last), lanes)
}

/// A matrix in scratch memory, packed as a tile kernel's right operand: `[panels, rows, PANEL]`.
/// In `f64` it is `[rows, step]`.
#[derive(Clone, Copy)]
pub(super) struct Panels {
    pub buffer: Buffer,
    pub rows: Dim,
    pub columns: Dim,
    dtype: DType,
    pub step: Option<Dim>,
}

/// Rounds a number of columns up to whole panels.
pub(super) fn padded(columns: Dim) -> Dim {
    columns.ceil_div(PANEL) * PANEL
}

impl Panels {
    pub fn new(k: &mut KernelBuilder, dtype: DType, rows: Dim, columns: Dim) -> Panels {
        let step = (dtype == DType::F64).then(|| padded(columns));
        Panels { buffer: k.scratch(dtype, rows * padded(columns)), rows, columns, dtype, step }
    }

    /// The first so many columns of the same memory.
    pub fn first(self, columns: Dim) -> Panels {
        Panels { columns, ..self }
    }

    pub fn store(self, k: &mut KernelBuilder, row: Dim, column: Dim, element: Var) {
        let in_panels = (column.floor_div(PANEL) * self.rows + row) * PANEL + column.modulo(PANEL);
        k.store(self.buffer, self.step.map_or(in_panels, |step| row * step + column), element);
    }

    /// Zeroes the last panel if the columns will not fill it.
    pub fn clear_padding(self, k: &mut KernelBuilder) {
        let zero = k.constant(self.dtype, 0);
        let panels = self.columns.ceil_div(PANEL);
        k.for_range(self.columns.floor_div(PANEL), panels, panels, |k, panel| {
            let lane = k.lane(PANEL);
            k.for_each(self.rows, |k, row| self.store(k, row, panel * PANEL + lane, zero));
        });
    }
}
