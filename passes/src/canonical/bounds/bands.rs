//! Constants that are the same along each diagonal, as the triangles that exporters store are.

use pdc_ir::{Scalar, Tensor};

/// Enough for a window: before it, within it and after it.
const MAX_BANDS: usize = 3;

/// Adjacent diagonals with one value. It ends where the next one starts.
#[derive(Clone, Copy)]
pub(super) struct Band {
    /// The least `column - row`.
    pub start: i64,
    pub value: Scalar,
}

/// The few bands of a tensor whose matrices, along its last two axes, are all the same.
pub(super) fn of(tensor: &Tensor) -> Option<Vec<Band>> {
    let (&columns, outer) = tensor.shape().split_last().filter(|_| tensor.count() > 0)?;
    let rows = outer.last().copied().unwrap_or(1);
    let element_bytes = tensor.dtype().size();
    let row_bytes = columns * element_bytes;
    let matrix = &tensor.bytes()[..rows * row_bytes];
    let mut neighbours = matrix.chunks(row_bytes).zip(matrix.chunks(row_bytes).skip(1));
    let is_banded = neighbours.all(|(above, row)| above.starts_with(&row[element_bytes..]))
        && tensor.bytes().chunks(matrix.len()).all(|other| other == matrix);
    if !is_banded {
        return None;
    }

    let first_column = (1..rows).rev().map(|row| (-(row as i64), row * columns));
    let first_row = (0..columns).map(|column| (column as i64, column));
    let mut bands: Vec<Band> = Vec::new();
    for (start, at) in first_column.chain(first_row) {
        let value = tensor.get(at);
        if bands.last().is_none_or(|band| band.value != value) {
            bands.push(Band { start, value });
        }
        if bands.len() > MAX_BANDS {
            return None;
        }
    }
    Some(bands)
}
