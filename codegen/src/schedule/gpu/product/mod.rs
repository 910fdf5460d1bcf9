//! Matrix products and convolutions, both seen as a batch of products of
//! [operands](super::operand).
//!
//! Most are [`tiled`]. One with very few rows streams its right operand, as [`row`] shows.
//!
//! A batch of products with very few columns, such as a depthwise convolution, would leave the
//! tiles nearly empty. It is computed directly:
//!
//! ```text
//! parallel for item in batch, row, column, one to a thread:
//!     sum = left[item, row, :] . right[item, column, :]
//!     run the epilogue on sum
//! ```

mod epilogue;
mod pipeline;
mod row;
mod tiled;

use std::collections::BTreeSet;

use pdc_ir::{Dim, Graph, Node, Op, Value};
use pdc_passes::processor::gpu::MIN_TILED_COLUMNS;
use pdc_passes::processor::{GpuTarget, typical};

use super::accumulator::MathMode;
use super::collapsed::lanes_dividing;
use super::operand::{DEPTH, OUTER, Operand};
use super::tiling::{self, Choice};
use super::{THREADS, coordinates, launch, thread_per_position};
use crate::kernel::{KernelBuilder, Var};
use crate::schedule::evaluator::{Evaluator, Resident};
use crate::schedule::nest::Nest;
use crate::schedule::views::{ravel, reshape_index};
use crate::schedule::{Cost, Scheduled, element_work};
use row::FewRows;

/// The greatest typical depth of a direct product, where one thread computes a whole sum.
const MAX_DIRECT_DEPTH: i64 = 1 << 10;

struct Product<'a> {
    body: &'a Graph,
    node: &'a Node,
    operands: [Operand<'a>; 2],
    /// Whether each operand reads only weights, which no launch writes.
    are_constant: [bool; 2],
    /// The shape of the batch. For a convolution, it is the number of groups.
    batch: Vec<Dim>,
    /// The size of each result in the batch.
    rows: Dim,
    columns: Dim,
    mode: MathMode,
}

/// Returns a launch for each tiling that the product may need, or one direct launch. At any sizes,
/// only one of them has tasks.
pub(super) fn schedule(
    body: &Graph,
    weights: &[Value],
    node: &Node,
    target: GpuTarget,
) -> Vec<Scheduled> {
    let left = node.operands[0];
    let right = node.operands[1];
    let are_constant =
        [left, right].map(|operand| inputs_of(body, operand).iter().all(|it| weights.contains(it)));
    let result = body.ty(node.results[0]);
    let (operands, batch) = match &node.op {
        Op::Conv(conv) => {
            (Operand::of_conv(body, conv, [left, right], &result.shape), vec![conv.groups.into()])
        }
        _ => Operand::of_matmul(body, left, right),
    };
    let [left, right] = &operands;
    let count: Dim = batch.iter().product();
    let depth = left.extent(DEPTH);
    let rows = left.extent(OUTER);
    let columns = right.extent(OUTER);
    let mode = MathMode::new(left.dtype, result.dtype, target.tf32);
    let product = Product { body, node, operands, are_constant, batch, rows, columns, mode };
    let name = if product.is_conv() { "conv" } else { "matmul" };
    let is_direct = count != Dim::ONE
        && columns.range().1 < MIN_TILED_COLUMNS
        && typical::size(depth) <= MAX_DIRECT_DEPTH;
    // A launch whose flag is 0 has no tasks, which is how a run chooses among the tilings.
    let cost = |tasks: Dim, flag: Dim| {
        let elements = result.count() * flag;
        let cost = Cost::of_elements(body, tasks * flag, elements, depth + element_work(body));
        Cost { flops: elements * depth * 2, ..cost }
    };
    if is_direct {
        let direct = launch(name, body, THREADS, |k, evaluator| {
            cost(product.direct(k, evaluator), Dim::ONE)
        });
        return vec![direct];
    }
    let few_rows = FewRows::of(&product);
    let untiled_rows = few_rows.as_ref().map(|few_rows| few_rows.max_rows);
    let is_tiled = untiled_rows.map_or(Dim::ONE, |most| Dim::from(most).less_flag(rows));
    let streamed = |few_rows: FewRows| {
        launch(&format!("{name}_rows"), body, few_rows.teams.threads(), |k, evaluator| {
            cost(few_rows.write(k, evaluator), Dim::ONE - is_tiled)
        })
    };
    let tiled = |Choice { tiling, split, flag }| {
        launch(&format!("{name}_{tiling}"), body, tiling.threads(), |k, evaluator| {
            cost(product.tiled(k, evaluator, tiling, split), flag * is_tiled)
        })
    };
    let choices = match is_tiled {
        Dim::ZERO => Vec::new(),
        _ => tiling::choose(&product.problem(target, untiled_rows.unwrap_or(0))),
    };
    few_rows.map(streamed).into_iter().chain(choices.into_iter().map(tiled)).collect()
}

/// The inputs of a region that a value is computed from.
fn inputs_of(body: &Graph, value: Value) -> Vec<Value> {
    let mut needed = BTreeSet::from([value]);
    for node in body.nodes().iter().rev() {
        if needed.remove(&node.results[0]) {
            needed.extend(&node.operands);
        }
    }
    needed.into_iter().collect()
}

impl Product<'_> {
    /// How many products there are, and the rows and columns of each.
    fn sizes(&self) -> [Dim; 3] {
        [self.batch.iter().product(), self.rows, self.columns]
    }

    /// Writes the direct nest, and returns the number of tasks. In a depthwise convolution,
    /// neighbouring groups are neighbouring channels, so a thread takes a vector of them.
    fn direct(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator) -> Dim {
        let [a, b] = &self.operands;
        let [count, rows, columns] = self.sizes();
        let is_depthwise =
            self.is_conv() && columns == Dim::ONE && a.sides[DEPTH].last() == Some(&Dim::ONE);
        let lanes = lanes_dividing(count, if is_depthwise { 4 } else { 1 });
        // Threads follow the order of the result, in which a convolution's groups lie within a row.
        let item_axis = ("item", count.floor_div(lanes));
        let axes = match self.is_conv() {
            true => [("row", rows), item_axis, ("column", columns)],
            false => [item_axis, ("row", rows), ("column", columns)],
        };
        thread_per_position(k, axes.iter().map(|&(_, extent)| extent).product(), |k, position| {
            let [outer, middle, column] = coordinates(k, position, axes);
            let [item, row] = if self.is_conv() { [middle, outer] } else { [outer, middle] };
            let lane = k.lane(lanes);
            let item = k.unravel(item * lanes + lane, &self.batch);
            let row_index = k.unravel(row, &a.sides[OUTER]);
            let zero = k.constant(self.mode.sum_type, 0);
            let zeros = k.splat(zero, lanes);
            let sum = k.named_local("sum", zeros);
            let depth = &a.sides[DEPTH];
            let start = vec![Dim::ZERO; depth.len()];
            Nest::plain(depth.clone()).sweep(k, 1, &start, &mut |k, depth_index| {
                let [left, right] =
                    [(a, &row_index[..]), (b, &[column][..])].map(|(operand, outer)| {
                        let element = operand.element(k, evaluator, &item, [outer, depth_index]);
                        k.cast(element, self.mode.sum_type)
                    });
                let so_far = k.read(sum);
                let total = k.mul_add(left, right, so_far);
                k.assign(sum, total);
            });
            let total = k.read(sum);
            self.finish(k, evaluator, &item, [row, column], total);
        })
    }

    fn is_conv(&self) -> bool {
        matches!(self.node.op, Op::Conv(_))
    }

    /// Computes and stores the output for one vector of sums.
    fn finish(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        item: &[Dim],
        position: [Dim; 2],
        sum: Var,
    ) {
        let result = self.node.results[0];
        let rounded = k.cast(sum, self.body.ty(result).dtype);
        evaluator.residents.insert(result, Resident::Var(rounded));
        // Widening a 16-bit result again gives the sum as it was before it was rounded.
        let widening = Op::Cast(k.kind(sum).dtype);
        let nodes = self.body.nodes().iter();
        for cast in nodes.filter(|node| node.op == widening && node.operands == [result]) {
            evaluator.residents.insert(cast.results[0], Resident::Var(sum));
        }
        let output = self.body.outputs()[0];
        let index = self.index_in(k, output, item, position);
        let element = evaluator.at(k, output, &index);
        evaluator.store(k, &index, element);
    }

    /// The index in a value of the epilogue that goes with one row and column. Only reshapes and
    /// elementwise ops follow the product, so the two have the same row-major position.
    fn index_in(
        &self,
        k: &KernelBuilder,
        value: Value,
        item: &[Dim],
        [row, column]: [Dim; 2],
    ) -> Vec<Dim> {
        let item = ravel(item, &self.batch);
        let [count, rows, columns] = self.sizes();
        let (index, sizes) = match self.is_conv() {
            true => ([row, item * columns + column], [rows, count * columns]),
            false => ([item * rows + row, column], [count * rows, columns]),
        };
        reshape_index(k, &index, &sizes, self.body.shape(value))
    }
}
