//! Reading images `x[n, channels, spatial...]` at coordinates that come from data.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, Dim, ReduceOp, Result, Span, Type, Value, Window};

use super::interpolation::{Filter, Taps, weighted_neighbours};
use crate::math::widen;
use crate::spatial::sliding::{Sliding, windows_over};
use crate::tensor::{add_bias, collapse, image_sizes, pick, positions, shaped, stack};

/// What lies outside an image.
#[derive(Clone, Copy, PartialEq)]
pub enum Surround {
    /// Zeros.
    Zeros,
    /// The nearest edge.
    Border,
    /// Mirror images.
    Reflection,
}

/// How a grid is read.
#[derive(Clone, Copy)]
pub struct GridSampling {
    /// `None` reads the nearest pixel.
    pub filter: Option<Filter>,
    /// What a point outside the image reads.
    pub surround: Surround,
    /// Whether -1 and 1 are the centres of the first and last pixels, and not their outer edges.
    pub align_corners: bool,
}

impl GridSampling {
    /// Reads `x` at `grid[n, points..., coordinates]`, giving `[n, channels, points...]`. The
    /// coordinates run from -1 to 1, and that of the last axis comes first.
    pub fn sample(self, b: &mut Builder, x: Value, grid: Value) -> Result<Value> {
        let (batch, _, lengths) = image_sizes(b, x)?;
        let rank = lengths.len() + 1;
        if lengths.is_empty() || b.rank(grid) != rank + 1 {
            return Err(b.error(format!("{} is no grid over {}", b.ty(grid), b.ty(x))));
        }
        let shape = b.ty(grid).with_dim(0, batch).with_dim(rank, lengths.len().into()).shape;
        let grid = shaped(b, grid, &shape, "the grid")?;
        let wide = widen(b, x)?;
        let grid = b.cast(grid, b.dtype(wide))?;

        let mut taps = Vec::new();
        for (axis, &length) in lengths.iter().enumerate() {
            let relative = pick(b, grid, rank, lengths.len() - 1 - axis)?;
            taps.push(self.taps(b, relative, length)?);
        }
        let image = positions(b, rank, 0, batch)?;
        let samples = interpolate(b, wide, image, &taps)?;
        let samples = b.move_axis(samples, rank, 1)?;
        b.cast(samples, b.dtype(x))
    }

    fn taps(self, b: &mut Builder, relative: Value, length: Dim) -> Result<Taps> {
        let coordinate = match self.align_corners {
            true => (of(relative) + 1.0) / 2.0 * (length - 1),
            false => ((of(relative) + 1.0) * length - 1.0) / 2.0,
        };
        let coordinate = coordinate.build(b)?;
        let taps = match self.filter {
            Some(filter) => Taps::around(b, coordinate, filter)?,
            None => {
                let nearest = of(coordinate).round().build(b)?;
                Taps::at(b, nearest)?
            }
        };
        match self.surround {
            Surround::Zeros => taps.inside(b, length),
            Surround::Border => Ok(taps),
            Surround::Reflection => {
                Ok(Taps { position: self.reflect(taps.position, length).build(b)?, ..taps })
            }
        }
    }

    fn reflect(self, position: Value, length: Dim) -> Formula {
        let (mirror, width) = match self.align_corners {
            true => (0.0, (length - 1).max(1)),
            false => (-0.5, length),
        };
        let in_period = (of(position) - mirror).abs() % (width * 2);
        of(width) - (in_period - width).abs() + mirror
    }
}

/// The weighted sum of each point's neighbours, as `[points..., channels]`.
fn interpolate(b: &mut Builder, x: Value, image: Value, taps: &[Taps]) -> Result<Value> {
    let terms = weighted_neighbours(b, x, image, taps)?;
    collapse(b, ReduceOp::Sum, terms, &Vec::from_iter(0..taps.len()))
}

/// The grid over an image of the given spatial sizes that the affine maps
/// `theta[n, axes, axes + 1]` give, for [`GridSampling::sample`].
pub fn affine_grid(
    b: &mut Builder,
    theta: Value,
    batch: Dim,
    lengths: &[Dim],
    align_corners: bool,
) -> Result<Value> {
    let axes = Dim::from(lengths.len());
    let theta = shaped(b, theta, &[batch, axes, axes + 1], "theta")?;
    let maps = widen(b, theta)?;
    let dtype = b.dtype(maps);
    let relative = |b: &mut Builder, shape: &[Dim], axis: usize| {
        let position = of(b.iota(shape, axis)?).cast(dtype);
        let length = shape[axis];
        match align_corners {
            true => (position * 2.0 / (length - 1).max(1) - 1.0).build(b),
            false => ((position * 2.0 + 1.0) / length - 1.0).build(b),
        }
    };
    // Each line of the grid is a sum of a few rows that are as long as it, by its own coordinates.
    let (&width, outer) = lengths.split_last().ok_or_else(|| b.error("a grid needs an axis"))?;
    let mut coordinates = Vec::new();
    for axis in (0..outer.len()).rev() {
        coordinates.push(relative(b, outer, axis)?);
    }
    coordinates.push(b.full(&Type::new(dtype, outer.iter().copied()), 1)?);
    let lines = stack(b, &coordinates, outer.len())?;
    let lines = b.reshape(lines, &[outer.iter().product(), axes])?;

    let maps = b.transpose(maps, &[0, 2, 1])?;
    let maps = b.reshape(maps, &[batch, axes + 1, Dim::ONE, axes])?;
    let across = b.slice(maps, 1, Span::new(0, 1))?;
    let others = b.slice(maps, 1, Span::new(1, axes))?;
    let along_line = relative(b, &[width, Dim::ONE], 0)?;
    let is_last = of(positions(b, 4, 1, axes)?).equal(axes - 1);
    let rows = is_last.select(of(across) * along_line + others, others).build(b)?;
    let rows = b.reshape(rows, &[batch, axes, width * axes])?;
    let grid = b.matmul(lines, rows)?;
    let grid = b.reshape(grid, &[&[batch], lengths, &[axes]].concat())?;
    b.cast(grid, b.dtype(theta))
}

/// How the taps of a convolution are displaced at each position of its result.
#[derive(Clone, Copy)]
pub struct Deformation {
    /// `[n, groups * taps * axes, positions...]`
    pub offsets: Value,
    /// A factor for each tap: `[n, groups * taps, positions...]`.
    pub mask: Option<Value>,
    /// Into how many groups with their own offsets the channels split.
    pub groups: usize,
}

/// As [`conv`](crate::spatial::conv::conv), with each tap read by linear interpolation where it is moved to.
pub fn deform_conv(
    b: &mut Builder,
    [x, filter]: [Value; 2],
    bias: Option<Value>,
    sliding: &[Sliding],
    groups: usize,
    deformation: Deformation,
) -> Result<Value> {
    let (outputs, group_channels, taps) = image_sizes(b, filter)?;
    let windows = windows_over(b, x, &taps, sliding)?;
    let x = shaped(b, x, &b.ty(x).with_dim(1, group_channels * groups).shape, "the input")?;
    let (batch, _, lengths) = image_sizes(b, x)?;
    let counts: Vec<Dim> =
        (0..taps.len()).map(|axis| windows[axis].count(lengths[axis], taps[axis])).collect();

    let columns = deformation.read(b, x, &taps, &windows, &counts)?;
    let depth = group_channels * taps.iter().product::<Dim>();
    let columns = b.reshape(columns, &[batch, groups.into(), depth, counts.iter().product()])?;
    let matrices = b.reshape(filter, &[groups.into(), outputs.floor_div(groups), depth])?;
    let y = b.matmul(matrices, columns)?;
    let y = b.reshape(y, &[&[batch, outputs], &counts[..]].concat())?;
    add_bias(b, y, bias, 1)
}

impl Deformation {
    /// What the taps read, as `[n * groups, channels / groups, taps..., positions...]`.
    fn read(
        self,
        b: &mut Builder,
        x: Value,
        taps: &[Dim],
        windows: &[Window],
        counts: &[Dim],
    ) -> Result<Value> {
        let (batch, channels, lengths) = image_sizes(b, x)?;
        let spatial = taps.len();
        let images = batch * self.groups;
        let wide = widen(b, x)?;
        let dtype = b.dtype(wide);
        let grouped =
            b.reshape(wide, &[&[images, channels.floor_div(self.groups)], &lengths[..]].concat())?;
        let points = [&[images], taps, counts].concat();
        let per_tap = |components: usize| {
            let rows = taps.iter().product::<Dim>() * self.groups * components;
            [&[batch, rows], counts].concat()
        };
        let offsets = shaped(b, self.offsets, &per_tap(spatial), "the offsets")?;
        let offsets = b.reshape(offsets, &[&[images], taps, &[spatial.into()], counts].concat())?;

        let mut neighbours = Vec::new();
        for (axis, window) in windows.iter().enumerate() {
            let tap = of(b.iota(&points, 1 + axis)?) * Dim::from(window.dilation);
            let start = of(b.iota(&points, 1 + spatial + axis)?) * Dim::from(window.stride);
            let offset = of(pick(b, offsets, 1 + spatial, axis)?).cast(dtype);
            let coordinate = ((start + tap - window.low).cast(dtype) + offset).build(b)?;
            neighbours.push(Taps::around(b, coordinate, Filter::Linear)?.inside(b, lengths[axis])?);
        }
        let image = positions(b, points.len(), 0, images)?;
        let samples = interpolate(b, grouped, image, &neighbours)?;
        let samples = b.move_axis(samples, points.len(), 1)?;
        let samples = b.cast(samples, b.dtype(x))?;
        let Some(mask) = self.mask else { return Ok(samples) };
        let mask = shaped(b, mask, &per_tap(1), "the mask")?;
        let mask = b.reshape(mask, &[&[images, Dim::ONE], taps, counts].concat())?;
        b.mul(samples, mask)
    }
}
