//! A product with one row or a few. It uses each weight so seldom that only the speed of memory
//! counts, so the weights go straight to registers, with many loads in flight.
//!
//! ```text
//! parallel for item in batch, column, a team of threads for each:
//!     for row:
//!         for round along the depth:
//!             load this thread's vectors of right[column]    at first, before the earlier launches end
//!             sum += left[row] . those vectors
//!         add up sum over the team, and run the epilogue
//! ```
//!
//! One round usually covers the depth, so the rows after the first find the weights in the cache.
//! Weights that are stored narrower than they are used give a load fewer bytes. A team then takes
//! several columns, which share its loads of the row.

use pdc_ir::{Dim, ReduceOp, Value};
use pdc_passes::processor::typical;

use super::{Product, inputs_of};
use crate::kernel::{KernelBuilder, Kind, Registers, Var};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::gpu::operand::{DEPTH, OUTER};
use crate::schedule::gpu::team::{Member, Teams};
use crate::schedule::gpu::tiling::least_size;
use crate::schedule::gpu::{COLUMNS, ROWS, coordinates, power_of_two};
use crate::schedule::loops::Fold;

/// With more rows than this, tiles are faster.
const MAX_ROWS: i64 = 4;

/// The most vectors that a thread loads in a round, from one column and from all of them. More
/// would leave no registers for the next launch to start early in.
const MAX_LOADS: i64 = 8;
const MAX_VECTORS: i64 = 16;

/// A team reads at least a whole line of the cache, and at most this many vectors, at a time.
const MIN_TEAM: i64 = 8;
const MAX_TEAM: i64 = 256;

/// Small blocks spread evenly over the multiprocessors.
const MIN_THREADS: i64 = 64;

pub(super) struct FewRows<'a> {
    product: &'a Product<'a>,
    /// The inputs that have an element for each one of the right operand.
    stored: Vec<Value>,
    /// The most rows that it should be run with.
    pub max_rows: i64,
    pub teams: Teams,
    lanes: usize,
    /// The depth, counted in vectors.
    vectors: Dim,
    /// How many columns a team takes.
    width: i64,
    /// How many vectors of each column a thread loads in a round.
    loads: i64,
}

impl<'a> FewRows<'a> {
    /// The schedule for a product, if that may have few rows and each column is contiguous.
    pub fn of(product: &'a Product<'a>) -> Option<FewRows<'a>> {
        let [left, right] = &product.operands;
        // An image of symbolic size may have one position, but too seldom to be worth a kernel.
        let is_image = product.is_conv()
            && left.sides[OUTER][1..].iter().any(|size| size.as_constant().is_none());
        if least_size(product.rows) > MAX_ROWS || is_image || right.contiguous_side != DEPTH {
            return None;
        }
        let lanes = right.lanes;
        let vectors = right.extent(DEPTH).floor_div(lanes);

        let body = product.body;
        let value = product.node.operands[COLUMNS];
        let mut stored = inputs_of(body, value);
        stored.retain(|&input| body.ty(input).count() == body.ty(value).count());
        let sizes = stored.iter().map(|&input| body.ty(input).dtype.size());
        let width = (right.dtype.size() / sizes.fold(right.dtype.size(), usize::min)) as i64;

        let typical = vectors.as_constant().unwrap_or(typical::PRODUCT_DEPTH / lanes as i64).max(1);
        let max_loads = MAX_LOADS.min(MAX_VECTORS / width);
        let size = power_of_two((typical - 1) / max_loads + 1, MIN_TEAM, MAX_TEAM);
        let loads = ((typical - 1) / size + 1).min(max_loads);
        let teams = Teams { count: (MIN_THREADS / size).max(1), size, interleaved: false };
        Some(FewRows { max_rows: MAX_ROWS, product, stored, teams, lanes, vectors, width, loads })
    }

    /// Writes the nest, and returns the number of tasks.
    pub fn write(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator) -> Dim {
        let product = self.product;
        let [count, rows, columns] = product.sizes();
        let block_width = self.teams.count * self.width;
        let blocks = columns.ceil_div(block_width);
        // With no rows there are no tasks, so every block reaches its wait.
        let tasks = count * blocks * rows.min(1);
        let member = self.teams.join(k);
        for &input in &self.stored {
            let buffer = evaluator.input(k, input);
            k.load_once(buffer);
        }
        k.tasks(tasks, |k, task| {
            let [item, block] = coordinates(k, task, [("item", count), ("block", blocks)]);
            let item = k.unravel(item, &product.batch);
            let first = block * block_width + member.team * self.width;
            let own_columns = Vec::from_iter((0..self.width).map(|nth| first + nth));
            // A team past the edge repeats the last column, since it must join in the shuffles.
            let read_columns = Vec::from_iter(own_columns.iter().map(|&it| k.clamped(it, columns)));
            if !product.are_constant[COLUMNS] {
                k.await_previous();
            }
            k.for_range(Dim::ZERO, rows, rows, |k, row| {
                let row = k.named_position("row", row);
                let sums = self.sums(k, evaluator, member, &item, row, &read_columns);
                for (&column, sum) in own_columns.iter().zip(sums) {
                    k.within(&[(member.rank, Dim::ONE), (column, columns)], |k, checked| {
                        product.finish(k, evaluator, &item, [row, checked[1]], sum);
                    });
                }
            });
        });
        tasks
    }

    /// The sums of one row with a team's columns.
    fn sums(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        member: Member,
        item: &[Dim],
        row: Dim,
        columns: &[Dim],
    ) -> Vec<Var> {
        let Product { operands, are_constant, mode, .. } = self.product;
        let mut read = |k: &mut KernelBuilder, axis: usize, outer: Dim, position: Dim| {
            let operand = &operands[axis];
            let outer = operand.index(k, OUTER, outer, 1);
            let position = k.clamped(position, self.vectors);
            let mut inner = operand.index(k, DEPTH, position, self.lanes);
            let innermost = inner.last_mut().expect("a side has an axis");
            *innermost = *innermost + k.lane(self.lanes);
            operand.element(k, evaluator, item, [&outer, &inner])
        };
        let zero = k.constant(mode.sum_type, 0);
        let sums = Vec::from_iter(columns.iter().map(|_| k.named_local("sum", zero)));
        k.for_each(self.vectors.ceil_div(self.loads * self.teams.size), |k, round| {
            let position = |load: Dim| (round * self.loads + load) * self.teams.size + member.rank;
            let kind = Kind { dtype: operands[COLUMNS].dtype, lanes: self.lanes };
            let fetch = |&column: &Dim| {
                let weights = k.registers("weights", kind, self.loads);
                k.unrolled(self.loads, |k, load| {
                    let vector = read(k, COLUMNS, column, position(load));
                    weights.set(k, load, vector);
                });
                weights
            };
            let weights: Vec<Registers> = columns.iter().map(fetch).collect();
            if are_constant[COLUMNS] {
                k.await_previous();
            }
            k.unrolled(self.loads, |k, load| {
                let left = read(k, ROWS, row, position(load));
                for (&sum, weights) in sums.iter().zip(&weights) {
                    let right = weights.get(k, load);
                    let before = k.read(sum);
                    let after = add_products(k, before, [left, right]);
                    // Past the depth, the loads repeated the last vector. A branch would keep them
                    // from being in flight together.
                    let total = match k.is_within(&[(position(load), self.vectors)]) {
                        Some(is_inside) => k.select(is_inside, after, before),
                        None => after,
                    };
                    k.assign(sum, total);
                }
            });
        });
        if are_constant[COLUMNS] && self.vectors.range().0 < 1 {
            k.await_previous();
        }
        let fold = Fold { op: ReduceOp::Sum, dtype: mode.sum_type, outer_lanes: 1 };
        let total = |sum| {
            let partial = k.read(sum);
            member.all_reduce(k, fold, partial)
        };
        sums.into_iter().map(total).collect()
    }
}

/// `sum` plus the products of two vectors' lanes.
fn add_products(k: &mut KernelBuilder, sum: Var, vectors: [Var; 2]) -> Var {
    let dtype = k.kind(sum).dtype;
    let vectors = vectors.map(|vector| k.cast(vector, dtype));
    let lanes = vectors.iter().map(|&vector| k.kind(vector).lanes).fold(1, usize::max);
    (0..lanes).fold(sum, |sum, lane| {
        let [a, b] = vectors.map(|vector| k.lane_of(vector, lane.into()));
        k.mul_add(a, b, sum)
    })
}
