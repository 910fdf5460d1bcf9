//! Running a product's epilogue straight from the registers that hold its sums.
//!
//! ```text
//! for batch of this thread's vectors of sums:
//!     load what the epilogue reads for all of them      so that the loads are in flight together
//!     for vector in batch, if it lies within the result:
//!         compute the epilogue, and store it
//! ```
//!
//! The accumulator gives a thread only pairs of adjacent columns. But which column of the right
//! operand goes where in its tile is free to choose, so [`Epilogue::column_at`] puts them in an
//! order in which a thread's pairs join into vectors of 16 bytes.

use pdc_ir::{Dim, Graph, Op, OpClass, Value};
use pdc_passes::processor::gpu::VECTOR_BYTES;

use super::Product;
use crate::kernel::{KernelBuilder, Kind, Registers};
use crate::schedule::evaluator::{Evaluator, Resident};
use crate::schedule::gpu::accumulator::{Accumulator, UNIT};
use crate::schedule::gpu::collapsed::lanes_dividing;
use crate::schedule::gpu::tile::SharedTile;
use crate::schedule::gpu::tiling::Tiling;
use crate::schedule::gpu::{COLUMNS, ROWS, extent_in_tile};

/// The threads of a quad, which have the same rows.
const QUAD: i64 = 4;

/// The most lanes in a vector.
const MAX_LANES: usize = 8;

/// The most bytes that a thread loads for one batch.
const MAX_BATCH_BYTES: usize = 192;

/// A thread with at most this many sums has room to load a batch before it multiplies.
const MAX_SUMS_BESIDE_A_BATCH: i64 = 32;

pub(super) struct Epilogue<'a> {
    product: &'a Product<'a>,
    item: &'a [Dim],
    /// The block's first row and column in the result, and how many of each it has there. Columns
    /// are counted in vectors.
    corner: [Dim; 2],
    extents: [Dim; 2],
    lanes: usize,
    /// How many rows a thread has, and how many vectors in each.
    vectors: [i64; 2],
    /// How many vectors are in a batch.
    batch: i64,
    /// What the epilogue reads at the position of each sum.
    reads: Vec<Value>,
}

/// The values of [`Epilogue::reads`] for one batch.
pub(super) struct Loaded(Vec<Registers>);

impl<'a> Epilogue<'a> {
    /// The epilogue of one `block`, given the tile that will hold its `right` operand.
    pub fn new(
        product: &'a Product<'a>,
        tiling: Tiling,
        item: &'a [Dim],
        block: [Dim; 2],
        right: SharedTile,
    ) -> Epilogue<'a> {
        let body = product.body;
        let [warp_rows, warp_columns] =
            [ROWS, COLUMNS].map(|axis| tiling.shape[axis] / tiling.warps[axis]);
        let output_bytes = body.ty(body.outputs()[0]).dtype.size();
        // In a transposed tile, the columns are adjacent in memory and must keep their order.
        let widest =
            if right.is_transposed() { 2 } else { (VECTOR_BYTES / output_bytes).min(MAX_LANES) };
        let widest = lanes_dividing((warp_columns / QUAD).into(), widest);
        let lanes = lanes_dividing(product.columns, widest);
        let vectors = [warp_rows / UNIT[ROWS] * 2, warp_columns / QUAD / lanes as i64];

        let reads = reads(body, product.node.results[0]);
        let bytes: usize = reads.iter().map(|&read| body.ty(read).dtype.size() * lanes).sum();
        let count = vectors[ROWS] * vectors[COLUMNS];
        let fits = |&batch: &i64| count % batch == 0 && batch as usize * bytes <= MAX_BATCH_BYTES;
        let batch = (1..=count).rfind(fits).unwrap_or(1);
        let shape = [tiling.shape[ROWS], tiling.shape[COLUMNS] / lanes as i64];
        let result = [product.rows, product.columns.floor_div(lanes)];
        let corner = [ROWS, COLUMNS].map(|axis| block[axis] * shape[axis]);
        let extents =
            [ROWS, COLUMNS].map(|axis| extent_in_tile(result[axis], block[axis], shape[axis]));
        Epilogue { product, item, corner, extents, lanes, vectors, batch, reads }
    }

    /// The column of the block that belongs at a position in the right operand's tile.
    pub fn column_at(&self, k: &mut KernelBuilder, position: Dim) -> Dim {
        if self.lanes <= 2 {
            return position;
        }
        // A quad's vectors cover a span of several units. Its threads have a pair in each unit.
        let (span, in_span) = k.split(position, (QUAD * self.lanes as i64).into());
        let axes = [("", self.lanes as i64 / 2), ("", QUAD), ("", 2)];
        let [unit, in_quad, in_pair] = k.fixed_coordinates(in_span, axes);
        (span * QUAD + in_quad) * self.lanes + unit * 2 + in_pair
    }

    /// Starts the loads now if there is one batch and there are registers to spare. A small product
    /// would otherwise wait for them about as long as it multiplies.
    pub fn load_early(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        sums: &Accumulator,
    ) -> Option<Loaded> {
        let is_small = self.batch * self.lanes as i64 <= MAX_SUMS_BESIDE_A_BATCH;
        (self.batches() == 1 && is_small).then(|| self.load(k, evaluator, sums, Dim::ZERO))
    }

    /// Computes and stores the block's outputs.
    pub fn run(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        sums: &Accumulator,
        early: Option<Loaded>,
    ) {
        k.unrolled(self.batches(), |k, batch| {
            let Loaded(loaded) = early.unwrap_or_else(|| self.load(k, evaluator, sums, batch));
            k.unrolled(self.batch, |k, slot| {
                let vector = self.vector(batch, slot);
                let lane = k.lane(self.lanes);
                let in_registers = [vector[ROWS], vector[COLUMNS] * self.lanes + lane];
                k.within(&self.bounds(sums, vector), |k, checked| {
                    for (&read, registers) in self.reads.iter().zip(&loaded) {
                        evaluator.residents.insert(read, Resident::Var(registers.get(k, slot)));
                    }
                    let sum = k.load(sums.elements, sums.element(in_registers));
                    let position = self.position(k, [checked[ROWS], checked[COLUMNS]]);
                    self.product.finish(k, evaluator, self.item, position, sum);
                });
            });
        });
    }

    fn batches(&self) -> i64 {
        self.vectors[ROWS] * self.vectors[COLUMNS] / self.batch
    }

    /// Which of the thread's rows, and which vector in it, is in a `slot` of a `batch`. The rows
    /// change fastest, so that a batch loads fewer values that depend on the column alone.
    fn vector(&self, batch: Dim, slot: Dim) -> [Dim; 2] {
        let number = batch * self.batch + slot;
        [number.modulo(self.vectors[ROWS]), number.floor_div(self.vectors[ROWS])]
    }

    /// The `(position, extent)` in the block of a vector's row, and of its column in vectors.
    fn bounds(&self, sums: &Accumulator, vector: [Dim; 2]) -> [(Dim, Dim); 2] {
        let column = match self.lanes {
            1 => sums.column(vector[COLUMNS]),
            lanes => sums.corner[COLUMNS].floor_div(lanes) + vector[COLUMNS] * QUAD + sums.in_quad,
        };
        [(sums.row(vector[ROWS]), self.extents[ROWS]), (column, self.extents[COLUMNS])]
    }

    /// The row and the columns in the result of the vector at a position in the block.
    fn position(&self, k: &mut KernelBuilder, in_block: [Dim; 2]) -> [Dim; 2] {
        let [row, column] = [ROWS, COLUMNS].map(|axis| self.corner[axis] + in_block[axis]);
        [row, column * self.lanes + k.lane(self.lanes)]
    }

    fn load(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        sums: &Accumulator,
        batch: Dim,
    ) -> Loaded {
        let body = self.product.body;
        let kind = |read: Value| Kind { dtype: body.ty(read).dtype, lanes: self.lanes };
        let loaded =
            Vec::from_iter(self.reads.iter().map(|&it| k.registers("read", kind(it), self.batch)));
        if loaded.is_empty() {
            return Loaded(loaded);
        }
        k.unrolled(self.batch, |k, slot| {
            let bounds = self.bounds(sums, self.vector(batch, slot));
            let in_block = bounds.map(|(position, extent)| k.clamped(position, extent));
            let position = self.position(k, in_block);
            for (&read, registers) in self.reads.iter().zip(&loaded) {
                let index = self.product.index_in(k, read, self.item, position);
                let value = evaluator.at(k, read, &index);
                registers.set(k, slot, value);
            }
        });
        Loaded(loaded)
    }
}

/// The values that the elementwise ops and reshapes after a product take, other than its `sums`,
/// their own results and constants. Loading these does none of the epilogue's checks, which matters
/// past the result's edge: a thread there may read what another has overwritten in place.
fn reads(body: &Graph, sums: Value) -> Vec<Value> {
    let mut is_needed = vec![false; body.value_count()];
    is_needed[body.outputs()[0].index()] = true;
    let mut reads = Vec::new();
    for node in body.nodes().iter().rev() {
        let result = node.results[0];
        if !is_needed[result.index()] || result == sums {
            continue;
        }
        if node.op.class() == OpClass::Elementwise || matches!(node.op, Op::Reshape(_)) {
            node.operands.iter().for_each(|operand| is_needed[operand.index()] = true);
        } else if !super::inputs_of(body, result).is_empty() {
            reads.push(result);
        }
    }
    reads.extend(body.inputs().iter().filter(|input| is_needed[input.index()]));
    reads
}
