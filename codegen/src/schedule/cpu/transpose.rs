//! A transpose of bytes or of 32-bit words with nothing else in its kernel, as at both ends of a
//! convolutional network.
//!
//! ```text
//! parallel for matrix, block of rows, block of columns:
//!     output[matrix, columns, rows] = input[matrix, rows, columns]        (tile kernel)
//! ```

use pdc_format::abi::Tile;
use pdc_ir::{Dim, Graph, Op, Value};

use super::calls::Call;
use super::parallel_for;
use super::routines::Rows;
use crate::schedule::loops::LoopRange;
use crate::schedule::{Cost, Scheduled, launch};

/// The side of a square block. Its rows and its columns are each a few cache lines long.
const BLOCK_SIDE_BYTES: usize = 256;

/// Shorter sides than this would leave the tile kernel for bytes one at a time too.
const MIN_BYTES: i64 = 16;

const ELEMENTS_PER_CYCLE: i64 = 2;

/// A batch of matrices, each of which is transposed.
pub(super) struct Transpose {
    tile: Tile,
    input: Value,
    batch: Dim,
    rows: Dim,
    columns: Dim,
}

impl Transpose {
    /// What a region does, if all of that is to swap two runs of the last axes of its input.
    pub fn of(body: &Graph) -> Option<Transpose> {
        let &[output] = body.outputs() else { return None };
        let node = body.producer(body.aliases(output).pop()?)?;
        let Op::Transpose(permutation) = &node.op else { return None };
        let input = body.aliases(node.operands[0]).pop()?;
        let shape = body.shape(node.operands[0]);
        let kept = permutation.iter().enumerate().take_while(|&(to, &from)| to == from).count();
        let split = *permutation.get(kept)?;
        let swaps_runs =
            permutation[kept..].iter().copied().eq((split..shape.len()).chain(kept..split));
        let [batch, rows, columns]: [Dim; 3] =
            [&shape[..kept], &shape[kept..split], &shape[split..]]
                .map(|sizes| sizes.iter().product());
        let tile = match body.ty(input).dtype.size() {
            1 if rows.range().1.min(columns.range().1) >= MIN_BYTES => Tile::TransposeBytes,
            4 => Tile::TransposeWords,
            _ => return None,
        };
        let suits = swaps_runs && body.producer(input).is_none();
        suits.then_some(Transpose { tile, input, batch, rows, columns })
    }

    pub fn schedule(self, body: &Graph) -> Scheduled {
        let Transpose { tile, input, batch, rows, columns } = self;
        let side = Dim::from(BLOCK_SIDE_BYTES / body.ty(input).dtype.size());
        // The blocks of a narrow matrix are longer, and have about as many elements.
        let length = |across: Dim| side * side.floor_div(across.max(1)).max(1);
        let height = length(columns);
        let width = length(rows);
        launch("transpose", body, |k, evaluator| {
            let grid = [batch, rows.ceil_div(height), columns.ceil_div(width)];
            let tasks = parallel_for(k, grid, |k, [matrix, row_block, column_block]| {
                let block_rows = LoopRange::piece(rows, height, row_block);
                let block_columns = LoopRange::piece(columns, width, column_block);
                let from = (matrix * rows + block_rows.start) * columns + block_columns.start;
                let to = (matrix * columns + block_columns.start) * rows + block_rows.start;
                let a = Rows { buffer: evaluator.input(k, input), start: from, stride: columns };
                let c = Rows { buffer: evaluator.output(k), start: to, stride: rows };
                Call::transpose(tile, a, c, [block_rows.len(), block_columns.len()]).write(k);
            });
            let cycles = (batch * rows * columns).floor_div(ELEMENTS_PER_CYCLE);
            Cost { tasks, cycles, flops: Dim::ZERO }
        })
    }
}
