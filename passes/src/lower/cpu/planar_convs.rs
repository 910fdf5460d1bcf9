//! Chooses the convolutions that are faster with their channels first.
//!
//! With the channels last, a vector holds the outputs of one group, so a group with few outputs leaves
//! most lanes empty. With them first, a vector holds neighbouring positions, and any number of
//! channels will do. Either form needs a transpose wherever its neighbours have the other. Costs are in
//! cycles of one core, for one position of the result.

use pdc_format::abi::PANEL;
use pdc_ir::{Builder, Conv, DType, Dim, Graph, Op, Result, Value};

use super::pack_weights::{has_few_channels, stored_form};
use super::winograd;
use crate::canonical::assign_layout::{self, Layout, ending_transposed};
use crate::processor::typical;
use crate::rebuild::{any_op, rebuild};

/// To move one element to the other layout.
const TRANSPOSE_CYCLES: f64 = 0.45;
/// To copy one element into a padded plane.
const STAGING_CYCLES: f64 = 0.5;
/// To find one run of the input, with the channels last. A cycle multiplies and adds one panel.
const RUN_CYCLES: f64 = 6.0;
/// To start a panel of sums, and to store it.
const SUM_CYCLES: f64 = 10.0;
/// How much slower a step is when it needs a load of its own: with the channels last, and first, where
/// most loads cross a cache line.
const DEPTHWISE_FACTORS: [f64; 2] = [1.0, 1.5];
/// The share of the usual cost below which the other layout is worth it.
const WORTHWHILE: f64 = 0.8;

pub(crate) fn run(graph: &Graph) -> Result<Graph> {
    let is_planar = |op: &Op| matches!(op, Op::PlanarConv(_));
    let chosen = choose(graph)?;
    if any_op(&chosen, &is_planar) {
        assign_layout::after(&chosen, Layout::Planar)
    } else {
        Ok(chosen)
    }
}

fn choose(graph: &Graph) -> Result<Graph> {
    let is_constant = winograd::constant_values(graph);
    let ends_transposed = ending_transposed(graph);
    rebuild(graph, choose, |rewriter, node, operands| {
        let (Op::Conv(conv), &[x, filter]) = (&node.op, operands) else { return Ok(None) };
        let b = &mut rewriter.builder;
        let result = node.results[0];
        let suits = is_constant[node.operands[1].index()]
            && b.dtype(filter) == DType::F32
            && stored_form(b, filter).is_none();
        let model = CostModel::of(b, conv, [x, filter], graph.shape(result)).filter(|_| suits);
        if !model.is_some_and(|model| model.prefers_planes(ends_transposed[result.index()])) {
            return Ok(None);
        }
        let last = b.rank(x) - 1;
        let planes = b.move_axis(x, last, 1)?;
        let by_output = Vec::from_iter([last, last - 1].into_iter().chain(0..last - 1));
        let filter = b.transpose(filter, &by_output)?;
        let sums = b.apply(Op::PlanarConv(conv.clone()), &[planes, filter])?;
        b.move_axis(sums, 1, last).map(Some)
    })
}

/// A convolution, as the cost model sees it.
struct CostModel {
    groups: f64,
    /// The channels and the outputs of one group.
    channels: f64,
    outputs: f64,
    taps: f64,
    /// The contiguous runs that a window has, with the channels last.
    runs: f64,
    /// The positions of the input for each of the result.
    stride: f64,
    /// The sums that a planar convolution takes for each that it keeps.
    surplus: f64,
    starts_transposed: bool,
}

impl CostModel {
    fn of(b: &Builder, conv: &Conv, [x, filter]: [Value; 2], result: &[Dim]) -> Option<CostModel> {
        let mut taps = b.ty(filter).static_shape().filter(|sizes| !sizes.contains(&0))?;
        let outputs = taps.pop()?;
        let channels = taps.pop()?;
        // Winograd's method saves more than any layout can, if it fills its vectors.
        let takes_winograd =
            outputs >= PANEL && winograd::tiling(b, conv, filter, result, true).is_some();
        let (&line_taps, line_window) = taps.last().zip(conv.windows.last())?;
        let count = taps.iter().map(|&taps| taps as f64).product();
        let has_long_runs = has_few_channels(b, conv, x) && line_window.dilation == 1;
        let size = |size: Dim| size.evaluate(&|_| Some(typical::IMAGE_SIDE)).unwrap_or(1).max(1);
        let width = size(result[taps.len()]) as f64;
        let gap = ((line_taps - 1) * line_window.dilation / 2 / line_window.stride) as f64;
        let positions: f64 = result[1..=taps.len()].iter().map(|&it| size(it) as f64).product();
        let computed = if taps.len() > 1 { positions * (width + gap) / width } else { positions };
        let producer = b.graph().producer(x).map(|node| &node.op);
        (!takes_winograd).then(|| CostModel {
            groups: conv.groups as f64,
            channels: channels as f64,
            outputs: (outputs / conv.groups) as f64,
            taps: count,
            runs: if has_long_runs { count / line_taps as f64 } else { count },
            stride: conv.windows.iter().map(|window| window.stride as f64).product(),
            surplus: panels(computed) * PANEL as f64 / positions,
            starts_transposed: matches!(producer, Some(Op::Transpose(_))),
        })
    }

    fn prefers_planes(&self, ends_transposed: bool) -> bool {
        let mut cycles = [self.channels_last(), self.channels_first()];
        let sides = [
            (self.groups * self.channels, self.stride, self.starts_transposed),
            (self.groups * self.outputs, 1.0, ends_transposed),
        ];
        // With one channel, the two layouts are the same.
        for (channels, positions, is_first) in sides.into_iter().filter(|side| side.0 > 1.0) {
            cycles[usize::from(!is_first)] += channels * positions * TRANSPOSE_CYCLES;
        }
        cycles[1] < WORTHWHILE * cycles[0]
    }

    fn channels_last(&self) -> f64 {
        if self.groups > 1.0 && self.channels * self.outputs == 1.0 {
            return panels(self.groups) * (self.taps * DEPTHWISE_FACTORS[0] + SUM_CYCLES);
        }
        let sum = self.taps * self.channels + self.runs * RUN_CYCLES + SUM_CYCLES;
        self.groups * panels(self.outputs) * sum
    }

    fn channels_first(&self) -> f64 {
        let factor = if self.outputs == 1.0 { DEPTHWISE_FACTORS[1] } else { 1.0 };
        let sum = self.taps * self.channels * factor + SUM_CYCLES;
        let staging = self.channels * self.stride * STAGING_CYCLES;
        self.groups * (self.outputs * sum * self.surplus / PANEL as f64 + staging)
    }
}

fn panels(count: f64) -> f64 {
    (count / PANEL as f64).ceil()
}
