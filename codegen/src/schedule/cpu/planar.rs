//! Convolutions with their channels first, so that a vector holds neighbouring positions.
//!
//! A task stages a *slab* of its group's input: some steps of the first spatial axis, with padding. A
//! strided axis is dealt out into one *phase* for each remainder by its stride. Each tap then reads a
//! contiguous run of the slab, even from one line of results to the next, and the convolution is a
//! product of the filter by those runs. Each line has a few surplus sums, which are dropped.
//!
//! ```text
//! parallel for image, some groups, slab, some outputs:
//!     for group:
//!         stage the slab, unless the input has that form already
//!         for block of outputs:
//!             sums = filter[outputs] . slab                   (tile kernel)
//!             for output, position:  output[..] = epilogue(sums[output, position])
//! ```

use pdc_format::abi::{PANEL, Tile};
use pdc_format::{Grid, Side};
use pdc_ir::{Conv, DType, Dim, Graph, Node, Value, Window};
use pdc_passes::processor::cpu::{L2_BYTES, MULTIPLY_ADDS_PER_CYCLE};

use super::Widths;
use super::calls::Call;
use super::contraction::ROW_MULTIPLE;
use super::patches::Patches;
use super::routines::Rows;
use crate::kernel::{Buffer, KernelBuilder};
use crate::schedule::evaluator::Evaluator;
use crate::schedule::loops::LoopRange;
use crate::schedule::views::ravel;
use crate::schedule::{Cost, Destination, Scheduled, WORK_PER_CYCLE, element_work, launch_into};

/// The elements that a slab aims for, which fill half of the second-level cache.
const SLAB_ELEMENTS: i64 = L2_BYTES / 8;

/// The sums that one call aims for, which fill the first-level cache.
const BLOCK_SUMS: i64 = 8 << 10;

/// The bounds on the positions that a slab aims for.
const MIN_POSITIONS: i64 = 256;
const MAX_POSITIONS: i64 = 4096;

/// A slab is cut only at steps of about so many positions.
const STEP_POSITIONS: i64 = 64;

/// The elements of a slab that are staged in a cycle.
const STAGED_PER_CYCLE: i64 = 2;

/// A task takes several groups until it has about this many sums.
const TASK_SUMS: i64 = 4096;

/// The fewest outputs for which a slab is staged again, unless threads would have no work.
const MIN_SHARED_OUTPUTS: i64 = 8 * ROW_MULTIPLE;

/// One spatial axis.
#[derive(Clone, Copy)]
struct Axis {
    window: Window,
    taps: Dim,
    /// The sizes of the input and of the result.
    length: Dim,
    count: Dim,
}

impl Axis {
    /// The distance from a window's first tap to its last.
    fn extent(self) -> Dim {
        self.window.reach(self.taps) - 1
    }

    /// How many phases its taps can fall in.
    fn phases(self) -> Dim {
        (self.extent() + 1).min(self.window.stride)
    }

    /// The steps of a phase that so many results read.
    fn reading(self, count: Dim) -> Dim {
        count + self.extent().floor_div(self.window.stride)
    }
}

struct Convolution {
    x: Value,
    filter: Value,
    sums: Value,
    axes: Vec<Axis>,
    batch: Dim,
    groups: Dim,
    /// The channels and the outputs of one group.
    channels: Dim,
    outputs: Dim,
    /// Whether the input is read where it is.
    is_in_place: bool,
    widths: Widths,
}

pub(super) fn schedule(
    body: &Graph,
    widths: Widths,
    node: &Node,
    conv: &Conv,
    destination: Option<Destination>,
) -> Scheduled {
    let [x, filter, sums] = [node.operands[0], node.operands[1], node.results[0]];
    let [from, weights, to] = [x, filter, sums].map(|value| body.shape(value));
    let axis = |(number, &window): (usize, &Window)| Axis {
        window,
        taps: weights[number],
        length: from[number],
        count: to[number],
    };
    let axes = Vec::from_iter((2..).zip(&conv.windows).map(axis));
    let convolution = Convolution {
        x,
        filter,
        sums,
        is_in_place: axes.iter().all(|axis| axis.window.stride == 1 && !axis.window.is_padded()),
        axes,
        batch: from[0],
        groups: conv.groups.into(),
        channels: weights[1],
        outputs: weights[0].floor_div(conv.groups),
        widths,
    };
    launch_into(destination, "planar", body, |k, evaluator| convolution.write(k, evaluator))
}

impl Convolution {
    /// The shape of one phase of one channel, in a slab for so many steps of the result.
    fn plane(&self, steps: Dim) -> Vec<Dim> {
        if self.is_in_place {
            return self.axes.iter().map(|axis| axis.length).collect();
        }
        let mut shape = Vec::from_iter(self.axes.iter().map(|axis| axis.reading(axis.count)));
        shape[0] = self.axes[0].reading(steps);
        if let [_, .., last] = self.axes[..] {
            // The zeros before a line also serve as those after the line before it, so there is one
            // more line of them at the end.
            let padded = last.length + last.window.low.max(last.window.high);
            shape[self.axes.len() - 1] = padded.ceil_div(last.window.stride).max(last.count);
            shape[0] = shape[0] + 1;
        }
        shape
    }

    fn phases(&self) -> Vec<Dim> {
        self.axes.iter().map(|axis| axis.phases()).collect()
    }

    fn write(&self, k: &mut KernelBuilder, evaluator: &mut Evaluator) -> Cost {
        let Convolution { batch, groups, channels, outputs, .. } = *self;
        let all_steps = self.axes[0].count;
        let taps: Dim = self.axes.iter().map(|axis| axis.taps).product();
        let phases: Dim = self.phases().iter().product();
        let pitch: Dim = self.plane(Dim::ONE)[1..].iter().product();

        let fitting = Dim::from(SLAB_ELEMENTS).floor_div((channels * phases).max(1));
        let steps_of = |positions: Dim| positions.ceil_div(pitch.max(1)).max(1);
        // A slab has at least as many steps of its own as it shares with the next.
        let shared = if self.is_in_place { Dim::ZERO } else { self.axes[0].reading(Dim::ZERO) };
        let max_steps = steps_of(fitting.clamp(MIN_POSITIONS, MAX_POSITIONS)).max(shared);
        let most_sums = all_steps.min(max_steps) * pitch * outputs;
        let groups_per_task = Dim::from(TASK_SUMS).floor_div(most_sums.max(1)).max(1);
        let group_blocks = groups.ceil_div(groups_per_task);
        // An empty axis has no last position.
        let images = batch * self.axes.iter().map(|axis| axis.count.min(1)).product::<Dim>();

        let body = evaluator.body;
        let results = body.ty(self.sums).count();
        let multiply_adds = results * channels * taps;
        let work = results * element_work(body) + body.ty(self.x).count() * 2;
        let cycles =
            multiply_adds.floor_div(MULTIPLY_ADDS_PER_CYCLE) + work.floor_div(WORK_PER_CYCLE);
        let step_elements = groups.min(groups_per_task) * channels * phases * pitch;
        let staging =
            if self.is_in_place { Dim::ZERO } else { step_elements.floor_div(STAGED_PER_CYCLE) };
        let grid = Grid {
            items: images * group_blocks,
            cycles,
            rows: Side {
                size: all_steps,
                step: steps_of(STEP_POSITIONS.into()),
                bytes: step_elements * size_of::<f32>(),
                cycles: staging,
            },
            columns: Side {
                size: outputs,
                step: ROW_MULTIPLE.into(),
                bytes: channels * taps * size_of::<f32>(),
                // Each slab stages again the steps that it shares.
                cycles: (shared * staging).floor_div(outputs.max(1)),
            },
            max_rows: max_steps,
            min_rows: steps_of(MIN_POSITIONS.into()).max(shared),
            wide_step: MIN_SHARED_OUTPUTS.into(),
        };
        let patches = Patches::new(k, grid);
        let steps = patches.most_rows().min(all_steps).max(1);
        let width = (steps * pitch).ceil_div(PANEL).max(1) * PANEL;
        let block_outputs = (Dim::from(BLOCK_SUMS).floor_div(width * ROW_MULTIPLE).max(1)
            * ROW_MULTIPLE)
            .min(outputs)
            .max(1);

        let plane = self.plane(steps);
        let channel_stride = phases * plane.iter().product::<Dim>();
        let slab = (!self.is_in_place).then(|| k.scratch(DType::F32, channels * channel_stride));
        let offsets = k.scratch(DType::I64, block_outputs + 1 + taps);
        let sums = k.scratch(DType::F32, block_outputs * width);
        let tasks = patches.parallel_for(k, |k, task| {
            let [image, group_block] = k.digits(task.item, [batch, group_blocks]);
            let own_steps = task.rows;
            let own_outputs = task.columns.range();
            let counts = Vec::from_iter(self.axes.iter().map(|axis| axis.count));
            let counts = [&[own_steps.len()], &counts[1..]].concat();
            let last = Vec::from_iter(counts.iter().map(|&count| count - 1));
            // Every group leaves the same places for padding.
            if let Some(slab) = slab {
                let zero = k.constant(DType::F32, 0);
                let all = LoopRange::whole(channels * channel_stride);
                all.for_vectors(k, self.widths.fold, |k, at| k.store(slab, at, zero));
            }
            LoopRange::piece(groups, groups_per_task, group_block).for_each(k, |k, group| {
                let first_channel = (image * groups + group) * channels;
                let b = match slab {
                    Some(slab) => {
                        self.stage(k, evaluator, slab, &plane, first_channel, own_steps.start);
                        (slab, Dim::ZERO)
                    }
                    None => {
                        let start = first_channel * channel_stride + own_steps.start * pitch;
                        (evaluator.input(k, self.x), start)
                    }
                };
                let blocks = own_outputs.len().ceil_div(block_outputs);
                k.for_range(Dim::ZERO, blocks, outputs, |k, block| {
                    let first = own_outputs.start + block * block_outputs;
                    let rows = k.limited(own_outputs.end - first, block_outputs);
                    self.locate(k, offsets, rows, &plane);
                    let first = group * outputs + first;
                    let call = Call {
                        tile: Tile::GatheredF32,
                        a: (evaluator.input(k, self.filter), first * channels * taps),
                        offsets,
                        b,
                        c: Rows { buffer: sums, start: Dim::ZERO, stride: width },
                        rows,
                        columns: ravel(&last, &plane) + 1,
                        taps,
                        depth: channels,
                    };
                    call.write(k);
                    let (&line, lines) = counts.split_last().expect("it has a spatial axis");
                    let line = LoopRange::whole(line);
                    let once = evaluator.may_overwrite_other_than(self.x);
                    k.for_each_index(&[&[rows], lines].concat(), &mut |k, outer| {
                        let finish = |k: &mut KernelBuilder, column: Dim| {
                            let mut position = [&outer[1..], &[column]].concat();
                            let sum = k.load(sums, outer[0] * width + ravel(&position, &plane));
                            position[0] = position[0] + own_steps.start;
                            let index = [&[image, first + outer[0]], &position[..]].concat();
                            evaluator.finish_element(k, self.sums, &index, sum);
                        };
                        line.cover(k, self.widths.fold, once, finish);
                    });
                });
            });
        });
        Cost { tasks, cycles, flops: multiply_adds * 2 }
    }

    /// Fills `offsets` as the tile kernel takes it for so many rows of the filter.
    fn locate(&self, k: &mut KernelBuilder, offsets: Buffer, rows: Dim, plane: &[Dim]) {
        let taps = Vec::from_iter(self.axes.iter().map(|axis| axis.taps));
        let slab = [&self.phases(), plane].concat();
        k.for_each(rows, |k, row| {
            let offset = k.index(row * self.channels * taps.iter().product::<Dim>());
            k.store(offsets, row, offset);
        });
        let step = k.index(slab.iter().product());
        k.store(offsets, rows, step);
        k.for_each_index(&taps, &mut |k, tap| {
            let (shifts, phases): (Vec<Dim>, Vec<Dim>) = (tap.iter().zip(&self.axes))
                .map(|(&tap, axis)| k.split(tap * axis.window.dilation, axis.window.stride.into()))
                .unzip();
            let offset = k.index(ravel(&[phases, shifts].concat(), &slab));
            k.store(offsets, rows + 1 + ravel(tap, &taps), offset);
        });
    }

    /// Copies the input into a slab whose results start at `first_step`. `first_channel` counts the
    /// channels of all images.
    fn stage(
        &self,
        k: &mut KernelBuilder,
        evaluator: &mut Evaluator,
        slab: Buffer,
        plane: &[Dim],
        first_channel: Dim,
        first_step: Dim,
    ) {
        let x = evaluator.input(k, self.x);
        let lengths = Vec::from_iter(self.axes.iter().map(|axis| axis.length));
        let phases = self.phases();
        k.for_each_index(&phases, &mut |k, phase| {
            // Along each axis: the first step that is inside the input, its position there, and how
            // many steps are.
            let mut starts = Vec::new();
            let mut origins = Vec::new();
            let mut counts = Vec::new();
            for (number, axis) in self.axes.iter().enumerate() {
                let Window { stride, low, .. } = axis.window;
                let skipped = if number == 0 { first_step } else { Dim::ZERO };
                let origin = skipped * stride + phase[number] - low;
                let [start, end] = [Dim::ZERO, axis.length]
                    .map(|edge| k.limited((edge - origin).ceil_div(stride), plane[number]));
                starts.push(start);
                origins.push(origin + start * stride);
                counts.push(k.limited(end - start, plane[number]));
            }
            let line = LoopRange::whole(counts.pop().expect("it has a spatial axis"));
            k.for_each_index(&[&[self.channels], &counts[..]].concat(), &mut |k, outer| {
                line.for_overlapping_vectors(k, self.widths.fold, |k, column| {
                    let steps = [&outer[1..], &[column]].concat();
                    let each = || steps.iter().enumerate();
                    let from =
                        each().map(|(at, &step)| origins[at] + step * self.axes[at].window.stride);
                    let to = each().map(|(at, &step)| starts[at] + step);
                    let from = Vec::from_iter([first_channel + outer[0]].into_iter().chain(from));
                    let to = Vec::from_iter([outer[0]].into_iter().chain(phase.to_vec()).chain(to));
                    let element = k.load(x, ravel(&from, &[&[Dim::ONE], &lengths[..]].concat()));
                    k.store(slab, ravel(&to, &[&[Dim::ONE], &phases[..], plane].concat()), element);
                });
            });
        });
    }
}
