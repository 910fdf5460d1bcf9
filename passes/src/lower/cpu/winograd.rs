//! Chooses the convolutions that Winograd's method makes faster, and the size of their tiles.
//!
//! It saves multiplications, but the transforms cost time and the weights grow, so a small image
//! with many channels waits for memory instead. Costs are in cycles of one core.

use pdc_format::abi::PANEL;
use pdc_ir::{Builder, Conv, DType, Dim, Graph, Op, Result, Tensor, Value, Window, Winograd};

use crate::canonical::fold_constants::MAX_PRODUCT_GROWTH;
use crate::exactness::{has_exact_column, is_learned_within};
use crate::rebuild::rebuild;
use crate::rewrite::narrow::stored_form;

const MULTIPLY_ADDS_PER_CYCLE: f64 = 16.0;
/// One core's share of the memory's bandwidth.
const WEIGHTS_PER_CYCLE: f64 = 0.7;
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

/// What sizes that are not known yet are taken for. Weights that change are being trained.
const TYPICAL_SIDE: i64 = 224;
/// Sequences are often short, and then gain nothing for the precision that they lose.
const TYPICAL_LENGTH: i64 = 32;
const TYPICAL_BATCH: i64 = 1;
const TYPICAL_TRAINING_BATCH: i64 = 16;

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
        let sizes = Sizes::of(b, conv, filter, result, is_constant[node.operands[1].index()]);
        let Some(axes) = sizes.and_then(|sizes| sizes.best()) else { return Ok(None) };
        let is_suitable = match b.graph().constant(filter) {
            Some(weights) if suits(weights) => b.constant(Tensor::scalar(DType::Bool, true)),
            Some(_) => return Ok(None),
            None => is_learned_within(b, filter, MAX_WEIGHT)?,
        };
        b.winograd_conv(x, filter, is_suitable, conv.clone(), axes).map(Some)
    })
}

/// Whether the method gives what a direct convolution by these weights does, to rounding. It would
/// make an exact count inexact, and NaN of an infinity.
fn suits(weights: &Tensor) -> bool {
    let is_moderate = |&bytes: &[u8; 4]| f32::from_le_bytes(bytes).abs() < MAX_WEIGHT as f32;
    weights.bytes().as_chunks().0.iter().all(is_moderate) && !has_exact_column(weights)
}

/// For each value, whether it depends on constants alone.
fn constant_values(graph: &Graph) -> Vec<bool> {
    let mut is_constant = vec![false; graph.value_count()];
    for node in graph.nodes() {
        let is_closed = node.operands.iter().all(|operand| is_constant[operand.index()]);
        node.results.iter().for_each(|result| is_constant[result.index()] = is_closed);
    }
    is_constant
}

/// A convolution, as the cost model sees it.
struct Sizes<'a> {
    windows: &'a [Window],
    taps: Vec<usize>,
    /// The results along each spatial axis.
    counts: Vec<Dim>,
    batch: f64,
    channels: f64,
    outputs: f64,
    has_constant_weights: bool,
}

fn typical(size: Dim, symbol: i64) -> f64 {
    size.evaluate(&|_| Some(symbol)).unwrap_or(symbol).max(1) as f64
}

impl<'a> Sizes<'a> {
    fn of(
        b: &Builder,
        conv: &'a Conv,
        filter: Value,
        result: &[Dim],
        has_constant_weights: bool,
    ) -> Option<Sizes<'a>> {
        let mut taps: Vec<usize> =
            b.shape(filter).iter().map(|size| size.as_size()).collect::<Option<_>>()?;
        let outputs = taps.pop()?;
        let channels = taps.pop()?;
        let batch = if has_constant_weights { TYPICAL_BATCH } else { TYPICAL_TRAINING_BATCH };
        (b.dtype(filter) == DType::F32 && conv.suits_winograd(&taps)).then(|| Sizes {
            windows: &conv.windows,
            counts: result[1..=taps.len()].to_vec(),
            taps,
            batch: typical(result[0], batch),
            channels: channels as f64,
            outputs: outputs.next_multiple_of(PANEL) as f64,
            has_constant_weights,
        })
    }

    /// The cheapest tiling, among those with as many points on each axis that has several taps.
    fn best(&self) -> Option<Vec<Winograd>> {
        let tiling = |points: usize| -> Option<Vec<Winograd>> {
            let results = |taps| if taps == 1 { Some(1) } else { (points + 1).checked_sub(taps) };
            self.taps.iter().map(|&taps| Winograd::new(results(taps)?, taps)).collect()
        };
        let taps: usize = self.taps.iter().product();
        let is_allowed = |axes: &Vec<Winograd>| {
            points_in(axes) <= MAX_POINTS.min(taps.saturating_mul(MAX_PRODUCT_GROWTH))
        };
        let candidates = [4, 6, 8].into_iter().filter_map(tiling).filter(is_allowed);
        let best = candidates.min_by(|a, b| self.cycles(a).total_cmp(&self.cycles(b)))?;

        let rows: f64 = self.counts.iter().map(|&count| self.along_axis(count)).product();
        let direct = self.product_cycles(self.batch * rows, taps as f64 * self.channels);
        (self.cycles(&best) < WORTHWHILE * direct).then_some(best)
    }

    fn along_axis(&self, size: Dim) -> f64 {
        typical(size, if self.taps.len() == 1 { TYPICAL_LENGTH } else { TYPICAL_SIDE })
    }

    fn product_cycles(&self, rows: f64, depth: f64) -> f64 {
        let arithmetic = rows * (depth + SUM_OVERHEAD) / MULTIPLY_ADDS_PER_CYCLE;
        arithmetic.max(depth / WEIGHTS_PER_CYCLE) * self.outputs
    }

    fn cycles(&self, axes: &[Winograd]) -> f64 {
        let along = axes.iter().zip(self.windows).zip(&self.counts);
        let tiles = along.map(|((axis, window), &count)| axis.tiles(count, window));
        let tiles = self.batch * tiles.map(|tiles| self.along_axis(tiles)).product::<f64>();
        let elements = tiles * (self.channels + self.outputs);
        let changing = if self.has_constant_weights { 0.0 } else { self.channels * self.outputs };
        let for_each_point = self.product_cycles(tiles, self.channels)
            + elements * axes.len() as f64 * TRANSFORM_CYCLES
            + changing * CHANGING_WEIGHT_CYCLES;
        points_in(axes) as f64 * for_each_point
    }
}

fn points_in(axes: &[Winograd]) -> usize {
    axes.iter().fold(1, |all, axis| all.saturating_mul(axis.points()))
}
