//! Matrix products and convolutions. A block of threads computes a block of the result from tiles
//! of the operands, which a convolution cuts from its input's windows as it goes.

use pdc_ir::{Dim, Graph, Node, Op};
use pdc_passes::typical_size;

use super::accumulator::{Accumulator, Engine};
use super::operand::{DEPTH, OUTER, Operand};
use super::tiling::{self, Tiling};
use super::walk::dividing;
use super::{THREADS, launch, spread};
use crate::kernel::{KernelBuilder, Var};
use crate::schedule::evaluator::{Evaluator, Resident};
use crate::schedule::nest::Nest;
use crate::schedule::views::{ravel, reshape_index};
use crate::schedule::{Cost, Scheduled, element_work};

/// A batch of products with less to reuse than this would leave tiles nearly empty.
const FEWEST_TILED_COLUMNS: i64 = 8;

/// The longest sum that one thread does alone.
const MOST_DIRECT_DEPTH: i64 = 1 << 10;

struct Product<'a> {
    node: &'a Node,
    operands: [Operand<'a>; 2],
    batch: Vec<Dim>,
    /// The rows and columns of each product in the batch.
    extents: [Dim; 2],
    engine: Engine,
}

/// A launch for each way to compute it. At any sizes, only one of them has tasks.
pub(super) fn schedule(body: &Graph, node: &Node, tf32: bool) -> Vec<Scheduled> {
    let inputs = [node.operands[0], node.operands[1]];
    let result = body.ty(node.results[0]);
    let (name, (operands, batch)) = match &node.op {
        Op::Conv(conv) => (
            "conv",
            (Operand::of_conv(body, conv, inputs, &result.shape), vec![conv.groups.into()]),
        ),
        _ => ("matmul", Operand::of_matmul(body, inputs[0], inputs[1])),
    };
    let count: Dim = batch.iter().product();
    let depth = operands[0].extent(DEPTH);
    let extents = [operands[0].extent(OUTER), operands[1].extent(OUTER)];
    let engine = Engine::new(operands[0].dtype, result.dtype, tf32);
    let product = Product { node, operands, batch, extents, engine };
    let is_direct = count != Dim::ONE
        && extents[1].range().1 < FEWEST_TILED_COLUMNS
        && typical_size(depth) <= MOST_DIRECT_DEPTH;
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
    let tiled = |(tiling, flag)| {
        launch(name, body, THREADS, |k, evaluator| cost(product.tiled(k, evaluator, tiling), flag))
    };
    tiling::choose(product.sizes(), depth, engine.sums).into_iter().map(tiled).collect()
}

impl Product<'_> {
    /// How many products there are, and the rows and columns of each.
    fn sizes(&self) -> [Dim; 3] {
        [self.batch.iter().product(), self.extents[0], self.extents[1]]
    }

    fn tiled(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator, tiling: Tiling) -> Dim {
        let Tiling { shape, mut depth, slices, .. } = tiling;
        let engine = self.engine;
        if engine.has_tensor_cores {
            depth *= 8 / engine.operands.size() as i64;
        }
        let grid = tiling.grid(self.sizes());
        let tasks = grid.iter().product();
        k.tasks(tasks, |k, task| {
            let cell = k.coordinates(
                task,
                &[("item", grid[0]), ("block_row", grid[1]), ("block_column", grid[2])],
            );
            let item = k.unravel(cell[0], &self.batch);
            let block = [cell[1], cell[2]];
            let sums = Accumulator::new(k, "sums", engine, shape, slices);
            sums.add_product(k, evaluator, &self.operands, &item, block, depth);
            sums.drain(k, block, self.extents, |k, place, sum| {
                self.finish(k, evaluator, &item, place, sum)
            });
        });
        tasks
    }

    /// A thread for each element. In a depthwise convolution it has a vector of channels.
    fn direct(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator) -> Dim {
        let [a, b] = &self.operands;
        let [count, rows, columns] = self.sizes();
        let is_depthwise =
            self.is_conv() && columns == Dim::ONE && a.sides[DEPTH].last() == Some(&Dim::ONE);
        let lanes = dividing(count, if is_depthwise { 4 } else { 1 });
        let mut axes = [("item", count.floor_div(lanes)), ("row", rows), ("column", columns)];
        let order = usize::from(self.is_conv());
        axes.swap(0, order);
        spread(k, axes.iter().map(|&(_, extent)| extent).product(), |k, position| {
            let mut cell = k.coordinates(position, &axes);
            cell.swap(0, order);
            let lane = k.lane(lanes);
            let item = k.unravel(cell[0] * lanes + lane, &self.batch);
            let row = k.unravel(cell[1], &a.sides[OUTER]);
            let zero = k.constant(self.engine.sums, 0);
            let zeros = k.splat(zero, lanes);
            let sum = k.named_local("sum", zeros);
            let depth = &a.sides[DEPTH];
            Nest::plain(depth.clone()).sweep(k, 1, &vec![Dim::ZERO; depth.len()], &mut |k, at| {
                let [left, right] = [(a, &row[..]), (b, &cell[2..])].map(|(operand, outer)| {
                    let element = operand.element(k, evaluator, &item, [outer, at]);
                    k.cast(element, self.engine.sums)
                });
                let so_far = k.read(sum);
                let total = k.mul_add(left, right, so_far);
                k.assign(sum, total);
            });
            let total = k.read(sum);
            self.finish(k, evaluator, &item, [cell[1], cell[2]], total);
        })
    }

    fn is_conv(&self) -> bool {
        matches!(self.node.op, Op::Conv(_))
    }

    /// Computes the output from one sum. Only reshapes and elementwise ops lie between them.
    fn finish(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        item: &[Dim],
        [row, column]: [Dim; 2],
        sum: Var,
    ) {
        let body = evaluator.body;
        let result = self.node.results[0];
        let item = ravel(item, &self.batch);
        let [count, rows, columns] = self.sizes();
        let (index, sizes) = match self.is_conv() {
            true => ([row, item * columns + column], [rows, count * columns]),
            false => ([item * rows + row, column], [count * rows, columns]),
        };
        let rounded = k.cast(sum, body.ty(result).dtype);
        evaluator.residents.insert(result, Resident::Var(rounded));
        let output = body.outputs()[0];
        let index = reshape_index(k, &index, &sizes, body.shape(output));
        let element = evaluator.at(k, output, &index);
        evaluator.store(k, &index, element);
    }
}
