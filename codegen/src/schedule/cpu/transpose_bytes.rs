//! A transpose of bytes with nothing else in its kernel, as at both ends of a quantised network.
//!
//! ```text
//! parallel for matrix, block of rows, block of columns:
//!     output[matrix, columns, rows] = input[matrix, rows, columns]        (tile kernel)
//! ```

use pdc_format::abi::Tile;
use pdc_ir::{DType, Dim, Graph, Op, Value};

use super::parallel_for;
use crate::kernel::{Statement, TileProduct};
use crate::schedule::loops::LoopRange;
use crate::schedule::{Cost, Scheduled, launch};

/// The side of a block. Its rows and its columns are each a few cache lines long.
const BLOCK_SIDE: i64 = 256;

/// Shorter sides than this would leave the tile kernel one byte at a time too.
const MIN_SIDE: i64 = 16;

const BYTES_PER_CYCLE: i64 = 4;

/// A batch of matrices, each of which is transposed.
pub(super) struct Transpose {
    input: Value,
    batch: Dim,
    rows: Dim,
    columns: Dim,
}

impl Transpose {
    /// What a region does, if all of that is to swap two runs of the last axes of some bytes.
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
        let suits = swaps_runs
            && body.producer(input).is_none()
            && body.ty(input).dtype.size() == 1
            && rows.range().1.min(columns.range().1) >= MIN_SIDE;
        suits.then_some(Transpose { input, batch, rows, columns })
    }

    pub fn schedule(self, body: &Graph) -> Scheduled {
        let Transpose { input, batch, rows, columns } = self;
        launch("transpose", body, |k, evaluator| {
            let unused = k.scratch(DType::I64, Dim::ONE);
            let grid = [batch, rows.ceil_div(BLOCK_SIDE), columns.ceil_div(BLOCK_SIDE)];
            let tasks = parallel_for(k, grid, |k, [matrix, row_block, column_block]| {
                let block_rows = LoopRange::piece(rows, BLOCK_SIDE.into(), row_block);
                let block_columns = LoopRange::piece(columns, BLOCK_SIDE.into(), column_block);
                let from = (matrix * rows + block_rows.start) * columns + block_columns.start;
                let to = (matrix * columns + block_columns.start) * rows + block_rows.start;
                let call = TileProduct {
                    tile: Tile::TransposeBytes,
                    a: (evaluator.input(k, input), k.index(from)),
                    offsets: unused,
                    b: (unused, k.index(Dim::ZERO)),
                    c: (evaluator.output(k), k.index(to)),
                    c_stride: k.index(rows),
                    rows: k.index(block_rows.len()),
                    columns: k.index(block_columns.len()),
                    taps: k.index(Dim::ONE),
                    depth: k.index(columns),
                    upcoming: Vec::new(),
                    more: Vec::new(),
                };
                k.push(Statement::Tile(call.into()));
            });
            let cycles = (batch * rows * columns).floor_div(BYTES_PER_CYCLE);
            Cost { tasks, cycles, flops: Dim::ZERO }
        })
    }
}
