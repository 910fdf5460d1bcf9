//! Matrix products and convolutions. A block of threads computes a block of the result from tiles
//! of the operands, which a convolution cuts from its input's windows as it goes.

use pdc_ir::{Dim, Graph, Node, Op};
use pdc_passes::typical_size;

use super::accumulator::{Accumulator, Engine};
use super::operand::{DEPTH, OUTER, Operand};
use super::walk::dividing;
use super::{PROCESSORS, THREADS, launch, spread};
use crate::kernel::{KernelBuilder, Var};
use crate::schedule::evaluator::{Evaluator, Resident};
use crate::schedule::nest::Nest;
use crate::schedule::views::{ravel, reshape_index};
use crate::schedule::{Cost, Scheduled, element_work};

/// One way to cut a product up.
#[derive(Clone, Copy)]
struct Tiling {
    shape: [i64; 2],
    /// The depth of a tile on plain cores. Tensor cores take twice the bytes of that in `f32`.
    depth: i64,
    slices: i64,
    /// A guess at its share of the best speed, in percent. Small blocks load more for each product.
    efficiency: i64,
}

/// Largest first. Each fits the 48 KB of shared memory that a kernel may declare.
const TILINGS: [Tiling; 4] = [
    Tiling { shape: [128, 128], depth: 8, slices: 1, efficiency: 100 },
    Tiling { shape: [64, 64], depth: 16, slices: 1, efficiency: 75 },
    Tiling { shape: [128, 32], depth: 16, slices: 1, efficiency: 65 },
    Tiling { shape: [32, 32], depth: 32, slices: 4, efficiency: 35 },
];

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

pub(super) fn schedule(body: &Graph, node: &Node, tf32: bool) -> Scheduled {
    let (inputs, result) = ([node.operands[0], node.operands[1]], body.ty(node.results[0]));
    let (name, (operands, batch)) = match &node.op {
        Op::Conv(conv) => (
            "conv",
            (Operand::of_conv(body, conv, inputs, &result.shape), vec![conv.groups.into()]),
        ),
        _ => ("matmul", Operand::of_matmul(body, inputs[0], inputs[1])),
    };
    let (count, depth): (Dim, _) = (batch.iter().product(), operands[0].extent(DEPTH));
    let extents = [operands[0].extent(OUTER), operands[1].extent(OUTER)];
    let engine = Engine::new(operands[0].dtype, result.dtype, tf32);
    let product = Product { node, operands, batch, extents, engine };
    let is_direct = count != Dim::ONE
        && extents[1].range().1 < FEWEST_TILED_COLUMNS
        && typical_size(depth) <= MOST_DIRECT_DEPTH;
    launch(name, body, THREADS, |k, evaluator| {
        let tasks =
            if is_direct { product.direct(k, evaluator) } else { product.tiled(k, evaluator) };
        let cost = Cost::of_elements(body, tasks, result.count(), depth + element_work(body));
        Cost { flops: result.count() * depth * 2, ..cost }
    })
}

impl Product<'_> {
    /// The tiling whose busiest multiprocessor would finish first.
    fn tiling(&self) -> Tiling {
        let time = |&Tiling { shape: [rows, columns], efficiency, .. }: &Tiling| {
            let waves = typical_size(
                self.grid([rows, columns]).iter().product::<Dim>().ceil_div(PROCESSORS),
            );
            waves * rows * columns * 100 / efficiency
        };
        // The largest has no room for sums of 64 bits.
        let choices = TILINGS.into_iter().skip(usize::from(self.engine.sums.size() > 4));
        choices.min_by_key(time).expect("there are tilings")
    }

    fn grid(&self, [rows, columns]: [i64; 2]) -> [Dim; 3] {
        [
            self.batch.iter().product(),
            self.extents[0].ceil_div(rows),
            self.extents[1].ceil_div(columns),
        ]
    }

    fn tiled(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator) -> Dim {
        let (Tiling { shape, mut depth, slices, .. }, engine) = (self.tiling(), self.engine);
        if engine.has_tensor_cores {
            depth *= 8 / engine.operands.size() as i64;
        }
        let grid = self.grid(shape);
        let tasks = grid.iter().product();
        k.tasks(tasks, |k, task| {
            let cell = k.coordinates(
                task,
                &[("item", grid[0]), ("block_row", grid[1]), ("block_column", grid[2])],
            );
            let (item, block) = (k.unravel(cell[0], &self.batch), [cell[1], cell[2]]);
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
        let ([a, b], [rows, columns]) = (&self.operands, self.extents);
        let count: Dim = self.batch.iter().product();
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
            let (item, row) = (
                k.unravel(cell[0] * lanes + lane, &self.batch),
                k.unravel(cell[1], &a.sides[OUTER]),
            );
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
        let (body, result, [rows, columns]) = (evaluator.body, self.node.results[0], self.extents);
        let (item, count) = (ravel(item, &self.batch), self.batch.iter().product::<Dim>());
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
