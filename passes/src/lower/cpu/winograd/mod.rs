//! Chooses the convolutions that Winograd's method makes faster, and the size of their tiles.
//!
//! It saves multiplications, but the transforms cost time and the weights grow, so a small image
//! with many channels waits for memory instead. Many cores feel that first, since each needs all the
//! weights of its outputs however few tiles it has. The choice changes the results' last bits, so it
//! cannot depend on the threads of a run: a tiling is judged on one core and on
//! [many](MANY_CORES) alike.

pub mod transforms;

use pdc_format::abi::PANEL;
use pdc_format::{Grid, Side};
use pdc_ir::packed::{block_columns, points_type};
use pdc_ir::{Builder, Conv, DType, Dim, Graph, Op, Result, Tensor, Value, Window, WinogradAxis};

use super::pack_weights::stored_form;
use crate::canonical::fold_constants::MAX_PRODUCT_GROWTH;
use crate::exactness::learned_flag;
use crate::processor::cpu::{L2_BYTES, MULTIPLY_ADDS_PER_CYCLE, WEIGHTS_PER_CYCLE};
use crate::processor::typical;
use crate::rebuild::rebuild;

/// The cores of a typical server.
const MANY_CORES: usize = 16;
/// For one element along one axis.
const TRANSFORM_CYCLES: f64 = 0.3;
/// To start and store a sum, in multiply-adds.
const SUM_OVERHEAD: f64 = 8.0;
/// To transform and store a weight that is no constant.
const CHANGING_WEIGHT_CYCLES: f64 = 4.0;
/// The share of the direct cost below which the lost precision is worth it.
const WORTHWHILE: f64 = 0.8;
/// Rounding errors multiply across axes, so a tile has at most this many points in all.
const MAX_POINTS: usize = 36;
/// The schedule transforms only inputs below 2e19, so with such weights no point overflows.
const MAX_WEIGHT: f64 = 1e9;

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    let is_constant = constant_values(graph);
    rebuild(graph, run, |rewriter, node, operands| {
        let (Op::Conv(conv), &[x, filter]) = (&node.op, operands) else { return Ok(None) };
        let b = &mut rewriter.builder;
        let result = graph.shape(node.results[0]);
        if stored_form(b, filter).is_some() {
            // Whoever asks for small weights does not want them transformed into larger ones.
            return Ok(None);
        }
        let axes = tiling(b, conv, filter, result, is_constant[node.operands[1].index()]);
        let Some(axes) = axes else { return Ok(None) };
        // The method would make an exact count inexact, and NaN of an infinity.
        let Some(is_suitable) = learned_flag(b, filter, MAX_WEIGHT)? else { return Ok(None) };
        winograd_conv(b, x, filter, is_suitable, conv.clone(), axes).map(Some)
    })
}

/// The tiles for a convolution with a result of this shape, if any make it faster.
pub(super) fn tiling(
    b: &Builder,
    conv: &Conv,
    filter: Value,
    result: &[Dim],
    has_constant_weights: bool,
) -> Option<Vec<WinogradAxis>> {
    CostModel::of(b, conv, filter, result, has_constant_weights)?.best()
}

/// Builds the op. The filter's transform is ordinary ops, so it folds if the filter is constant.
/// Unless the scalar `is_suitable` is set, a run computes every tile directly.
fn winograd_conv(
    b: &mut Builder,
    x: Value,
    filter: Value,
    is_suitable: Value,
    conv: Conv,
    axes: Vec<WinogradAxis>,
) -> Result<Value> {
    let channels = b.size(filter, axes.len())?;
    let outputs = b.size(filter, axes.len() + 1)?;
    let outputs = outputs.as_size().ok_or_else(|| b.error("the output channels vary"))?;
    let ty = points_type(&axes, channels, outputs);
    let [blocks, points, panels] = [0, 1, 2].map(|axis| ty.shape[axis]);
    let taps: Dim = axes.iter().map(|axis| Dim::from(axis.taps())).product();

    let padding = blocks * panels * PANEL - outputs;
    let padded = b.pad_axis(filter, axes.len() + 1, Dim::ZERO, padding)?;
    let split = b.reshape(padded, &[taps, channels, blocks, panels, PANEL.into()])?;
    let by_block = b.transpose(split, &[2, 0, 3, 1, 4])?;
    let by_tap = b.reshape(by_block, &[blocks, taps, panels * channels * PANEL])?;
    let rows = transforms::filter_transform(&axes);
    let entries = rows.concat();
    let transform =
        Tensor::from_fn(DType::F32, &[rows.len(), rows[0].len()], |at| entries[at].into());
    let transform = b.constant(transform);
    let transform = b.reshape(transform, &[Dim::ONE, points, taps])?;
    let by_point = b.matmul(transform, by_tap)?;
    let weights = b.reshape(by_point, &ty.shape)?;
    let packed = b.pack_filter(DType::F32, filter, &conv)?;
    b.apply(Op::WinogradConv { conv, axes, outputs }, &[x, packed, weights, is_suitable])
}

/// For each value, whether it depends on constants alone.
pub(super) fn constant_values(graph: &Graph) -> Vec<bool> {
    let mut is_constant = vec![false; graph.value_count()];
    for node in graph.nodes() {
        let is_closed = node.operands.iter().all(|operand| is_constant[operand.index()]);
        node.results.iter().for_each(|result| is_constant[result.index()] = is_closed);
    }
    is_constant
}

/// A convolution, as the cost model sees it.
struct CostModel<'a> {
    windows: &'a [Window],
    taps: Vec<usize>,
    /// The results along each spatial axis.
    counts: Vec<Dim>,
    batch: f64,
    channels: f64,
    outputs: f64,
    has_constant_weights: bool,
}

/// A size, with each of its symbols taken to be `symbol` whatever its range.
fn size_at(size: Dim, symbol: i64) -> f64 {
    size.evaluate(&|_| Some(symbol)).unwrap_or(symbol).max(1) as f64
}

impl<'a> CostModel<'a> {
    fn of(
        b: &Builder,
        conv: &'a Conv,
        filter: Value,
        result: &[Dim],
        has_constant_weights: bool,
    ) -> Option<CostModel<'a>> {
        let mut taps: Vec<usize> =
            b.shape(filter).iter().map(|size| size.as_size()).collect::<Option<_>>()?;
        let outputs = taps.pop()?;
        let channels = taps.pop()?;
        // Weights that change are being trained.
        let batch = if has_constant_weights { typical::BATCH } else { typical::TRAINING_BATCH };
        (b.dtype(filter) == DType::F32 && conv.suits_winograd(&taps)).then(|| CostModel {
            windows: &conv.windows,
            counts: result[1..=taps.len()].to_vec(),
            taps,
            batch: size_at(result[0], batch),
            channels: channels as f64,
            outputs: outputs.next_multiple_of(PANEL) as f64,
            has_constant_weights,
        })
    }

    /// The cheapest tiling, among those with as many points on each axis that has several taps.
    fn best(&self) -> Option<Vec<WinogradAxis>> {
        let tiling = |points: usize| -> Option<Vec<WinogradAxis>> {
            let results = |taps| if taps == 1 { Some(1) } else { (points + 1).checked_sub(taps) };
            self.taps.iter().map(|&taps| WinogradAxis::new(results(taps)?, taps)).collect()
        };
        let taps: usize = self.taps.iter().product();
        let is_allowed = |axes: &Vec<WinogradAxis>| {
            points_in(axes) <= MAX_POINTS.min(taps.saturating_mul(MAX_PRODUCT_GROWTH))
        };
        let candidates = [4, 6, 8].into_iter().filter_map(tiling).filter(is_allowed);
        let cost = |axes: &[WinogradAxis]| self.cycles(axes).geometric_mean();
        let best = candidates.min_by(|a, b| cost(a).total_cmp(&cost(b)))?;

        let rows: f64 = self.counts.iter().map(|&count| self.along_axis(count)).product();
        let direct = self.direct_cycles(self.batch * rows, taps as f64 * self.channels);
        let tiled = self.cycles(&best);
        // Weights that fit in a core's own cache cost many cores no more than they cost one.
        let bytes =
            points_in(&best) as f64 * self.channels * self.outputs * size_of::<f32>() as f64;
        let suits_many = bytes <= L2_BYTES as f64 || tiled.on_many <= direct.on_many;
        (suits_many && tiled.on_one < WORTHWHILE * direct.on_one).then_some(best)
    }

    fn along_axis(&self, size: Dim) -> f64 {
        let is_sequence = self.taps.len() == 1;
        size_at(size, if is_sequence { typical::SEQUENCE_LENGTH } else { typical::IMAGE_SIDE })
    }

    fn product_cycles(&self, rows: f64, depth: f64) -> f64 {
        let arithmetic = rows * (depth + SUM_OVERHEAD) / MULTIPLY_ADDS_PER_CYCLE as f64;
        arithmetic.max(depth / WEIGHTS_PER_CYCLE) * self.outputs
    }

    fn direct_cycles(&self, rows: f64, depth: f64) -> Cycles {
        let rows = side(rows, 1, self.channels, 0.0);
        let columns = side(self.outputs, PANEL, depth, 0.0);
        Cycles::of(self.product_cycles(rows.size as f64, depth), rows, columns)
    }

    fn cycles(&self, axes: &[WinogradAxis]) -> Cycles {
        let along = axes.iter().zip(self.windows).zip(&self.counts);
        let tiles = along.map(|((axis, window), &count)| axis.tiles(count, window));
        let tiles = self.batch * tiles.map(|tiles| self.along_axis(tiles)).product::<f64>();
        let points = points_in(axes) as f64;
        let transform = points * axes.len() as f64 * TRANSFORM_CYCLES;
        let changing = if self.has_constant_weights { 0.0 } else { self.channels * self.outputs };
        let on_one = points * self.product_cycles(tiles, self.channels)
            + tiles * (self.channels + self.outputs) * transform
            + points * changing * CHANGING_WEIGHT_CYCLES;

        let results: usize = axes.iter().map(|axis| axis.results()).product();
        let rows = side(tiles, 1, results as f64 * self.channels, self.channels * transform);
        let block = block_columns(self.outputs as usize);
        Cycles::of(on_one, rows, side(self.outputs, block, points * self.channels, 0.0))
    }
}

/// So many rows or columns, for each of which a task reads some elements and spends some cycles.
fn side(size: f64, step: usize, elements: f64, cycles: f64) -> Side<usize> {
    let bytes = elements * size_of::<f32>() as f64;
    Side { size: size as usize, step, bytes: bytes as usize, cycles: cycles as usize }
}

struct Cycles {
    on_one: f64,
    on_many: f64,
}

impl Cycles {
    /// Those of a product that takes so many on one core.
    fn of(on_one: f64, rows: Side<usize>, columns: Side<usize>) -> Cycles {
        let grid = Grid {
            items: 1,
            // The grid adds what each row costs by itself.
            cycles: (on_one - rows.size as f64 * rows.cycles as f64) as usize,
            rows,
            columns,
            max_rows: rows.size,
            min_rows: rows.size,
            wide_step: columns.step,
        };
        Cycles { on_one, on_many: grid.cycles_on(MANY_CORES) }
    }

    fn geometric_mean(&self) -> f64 {
        (self.on_one * self.on_many).sqrt()
    }
}

fn points_in(axes: &[WinogradAxis]) -> usize {
    axes.iter().fold(1, |all, axis| all.saturating_mul(axis.points()))
}
