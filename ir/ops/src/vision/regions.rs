//! Pooling regions of interest in images `x[n, channels, height, width]` to a fixed size.
//!
//! Bins differ in how many samples they take. All take as many as the largest, and mask the rest.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, DType, Dim, Op, ReduceOp, Result, Value};

use super::interpolation::{Filter, Taps, weighted_neighbours};
use crate::math::widen;
use crate::tensor::{collapse, greatest_size, pick, positions, shaped, sizes};

/// Points are laid out as `[regions, rows of bins, columns of bins]`.
const BIN_RANK: usize = 3;

/// Rectangles in a batch of images, and the bins that each is cut into.
#[derive(Clone, Copy)]
pub struct Regions {
    /// `[regions, 4]`: left, top, right and bottom.
    pub boxes: Value,
    /// `[regions]`: which image each is in.
    pub images: Value,
    /// What takes the boxes' units to pixels.
    pub scale: f64,
    /// How many rows and columns of bins there are.
    pub bins: [Dim; 2],
}

/// How [`Regions::align`] samples a bin.
#[derive(Clone, Copy)]
pub struct Alignment {
    /// Whether box coordinates count from a pixel's edge, and not from its centre.
    pub half_pixel: bool,
    /// Samples along each side of a bin. By default there is about one for each pixel.
    pub samples: Option<usize>,
    /// Whether to take the greatest weighted neighbour of any sample, and not the samples' mean.
    pub greatest: bool,
}

impl Regions {
    /// Interpolated samples of each bin, pooled to `[regions, channels, rows, columns]`.
    pub fn align(self, b: &mut Builder, x: Value, alignment: Alignment) -> Result<Value> {
        let [_, _, height, width] = sizes(b, x, "the input")?;
        let wide = widen(b, x)?;
        let (image, edges) = self.unpack(b, wide)?;
        let mut taps = Vec::new();
        let mut taken = of(b.scalar(DType::Bool, true));
        let mut count = of(1.0);
        for (axis, length) in [height, width].into_iter().enumerate() {
            let samples = alignment.samples(b, edges[axis], axis, self.bins[axis])?;
            let reaches =
                of(samples.coordinate).at_least(-1.0) & of(samples.coordinate).at_most(length);
            let clamped = of(samples.coordinate).clamp(0.0, length - 1).build(b)?;
            taps.push(Taps::around(b, clamped, Filter::Linear)?.only(b, reaches & samples.taken)?);
            taken = taken & b.unsqueeze(samples.taken, BIN_RANK + 2)?;
            count = count * of(b.unsqueeze(samples.count, BIN_RANK)?).max(0.0);
        }
        let terms = weighted_neighbours(b, wide, image, &taps)?;
        let tap_and_sample_axes = [0, 1, 2, 3];
        let pooled = if alignment.greatest {
            let terms = taken.select(terms, f64::NEG_INFINITY).build(b)?;
            count.equal(0.0).select(0.0, collapse(b, ReduceOp::Max, terms, &tap_and_sample_axes)?)
        } else {
            of(collapse(b, ReduceOp::Sum, terms, &tap_and_sample_axes)?) / count.max(1.0)
        };
        let pooled = pooled.cast(b.dtype(x)).build(b)?;
        b.move_axis(pooled, BIN_RANK, 1)
    }

    /// The greatest pixel of each bin, with edges rounded to whole pixels, or 0 if it has none.
    pub fn max_pool(self, b: &mut Builder, x: Value) -> Result<Value> {
        let [_, _, height, width] = sizes(b, x, "the input")?;
        let wide = widen(b, x)?;
        let (image, edges) = self.unpack(b, wide)?;
        let mut taps = Vec::new();
        for (axis, length) in [height, width].into_iter().enumerate() {
            let [first, last] = edges[axis].map(round_half_away);
            let bin_size = (last - first.clone() + 1.0).max(1.0) / self.bins[axis];
            let bin = of(positions(b, BIN_RANK, 1 + axis, self.bins[axis])?).cast(b.dtype(wide));
            let start = (bin.clone() * bin_size.clone()).floor() + first.clone();
            let end = ((bin + 1.0) * bin_size).ceil() + first;
            let start = start.clamp(0.0, length).build(b)?;
            let end = end.clamp(0.0, length).build(b)?;

            let longest = greatest_size(b, (of(end) - start).max(1.0))?;
            let tap = of(positions(b, BIN_RANK + 1, 0, longest)?).cast(b.dtype(wide));
            let position = (tap + start).min(of(end) - 1.0).build(b)?;
            let weight = of(position).at_least(start).cast(b.dtype(wide)).build(b)?;
            taps.push(Taps { position, weight });
        }
        let pixels = weighted_neighbours(b, wide, image, &taps)?;
        let pooled = collapse(b, ReduceOp::Max, pixels, &[0, 1])?;
        let pooled = b.move_axis(pooled, BIN_RANK, 1)?;
        b.cast(pooled, b.dtype(x))
    }

    /// The mean of each bin, or 0 if it has no pixel. Each bin has channels of its own in `x`, and
    /// the boxes are rounded before they are scaled.
    pub fn mean_by_position(self, b: &mut Builder, x: Value) -> Result<Value> {
        let [batch, channels, height, width] = sizes(b, x, "the input")?;
        let wide = widen(b, x)?;
        let [rows, columns] = self.bins;
        let (image, edges) = Regions { scale: 1.0, ..self }.unpack(b, wide)?;
        let count = b.shape(image)[0];
        let dtype = b.dtype(wide);
        let mut shares = Vec::new();
        for (axis, length) in [height, width].into_iter().enumerate() {
            let [first, last] = edges[axis].map(round_half_away);
            let first = first * self.scale;
            let last = (last + 1.0) * self.scale;
            let bin_size = (last - first.clone()).max(0.1) / self.bins[axis];
            let bin = of(positions(b, BIN_RANK, 1, self.bins[axis])?).cast(dtype);
            let start = (bin.clone() * bin_size.clone() + first.clone()).floor().clamp(0.0, length);
            let end = ((bin + 1.0) * bin_size + first).ceil().clamp(0.0, length);
            let pixel = of(positions(b, BIN_RANK, 2, length)?).cast(dtype);
            let is_inside = pixel.clone().at_least(start.clone()) & pixel.less(end.clone());
            let share = is_inside.select(1.0 / (end - start).max(1.0), 0.0).build(b)?;
            let mut shape = [count, Dim::ONE, Dim::ONE, Dim::ONE, Dim::ONE, Dim::ONE];
            (shape[2 + axis], shape[4 + axis]) = (self.bins[axis], length);
            shares.push(b.reshape(share, &shape)?);
        }
        let per_bin = channels.floor_div(rows * columns);
        let planes = b.reshape(wide, &[batch, per_bin, rows, columns, height, width])?;
        let planes = b.reshape(image, &[count]).and_then(|image| b.gather(planes, 0, image))?;
        let terms = (of(planes) * shares[0] * shares[1]).build(b)?;
        of(collapse(b, ReduceOp::Sum, terms, &[4, 5])?).cast(b.dtype(x)).build(b)
    }

    /// Each region's image, and its two edges in pixels on each axis, all as `[regions, 1, 1]`.
    fn unpack(self, b: &mut Builder, x: Value) -> Result<(Value, [[Value; 2]; 2])> {
        let [count] = sizes(b, self.images, "the image indices")?;
        let column = [count, Dim::ONE, Dim::ONE];
        let images = b.cast(self.images, DType::I64)?;
        let images = b.apply(Op::WrapIndex(b.shape(x)[0]), &[images])?;
        let boxes = shaped(b, self.boxes, &[count, 4.into()], "the regions")?;
        let boxes = (of(boxes).cast(b.dtype(x)) * self.scale).build(b)?;
        let mut edge = |side| pick(b, boxes, 1, side).and_then(|edge| b.reshape(edge, &column));
        let edges = [[edge(1)?, edge(3)?], [edge(0)?, edge(2)?]];
        Ok((b.reshape(images, &column)?, edges))
    }
}

fn round_half_away(x: Value) -> Formula {
    of(x).less(0.0).select((of(x) - 0.5).ceil(), (of(x) + 0.5).floor())
}

/// The samples along one axis, as `[row samples, column samples, regions, rows, columns]`.
struct Samples {
    coordinate: Value,
    /// Whether a sample is one that its region takes.
    taken: Value,
    /// `[regions, 1, 1]`: how many each bin of a region takes.
    count: Value,
}

impl Alignment {
    fn samples(
        self,
        b: &mut Builder,
        [first, last]: [Value; 2],
        axis: usize,
        bins: Dim,
    ) -> Result<Samples> {
        let dtype = b.dtype(first);
        let (start, extent) = match self.half_pixel {
            true => (of(first) - 0.5, (of(last) - 0.5) - (of(first) - 0.5)),
            false => (of(first), (of(last) - first).max(1.0)),
        };
        let bin_size = (extent / bins).build(b)?;
        let (count, most) = match self.samples {
            Some(count) => (b.full(&b.ty(first).clone(), count as f64)?, count.into()),
            None => {
                let count = of(bin_size).ceil().build(b)?;
                (count, greatest_size(b, of(count))?)
            }
        };
        let sample = of(positions(b, BIN_RANK + 2, axis, most)?).cast(dtype);
        let bin = of(positions(b, BIN_RANK, 1 + axis, bins)?).cast(dtype);
        let in_bin = (sample.clone() + 0.5) * bin_size / of(count).max(1.0);
        let coordinate = (start + bin * bin_size + in_bin).build(b)?;
        Ok(Samples { coordinate, taken: sample.less(count).build(b)?, count })
    }
}
