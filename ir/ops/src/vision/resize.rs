//! Resampling a tensor to new sizes, one axis at a time.

use std::cmp::Reverse;

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, DType, Dim, ReduceOp, Result, Value};

use super::interpolation::{Filter, Taps};
use crate::math::widen;
use crate::tensor::{along, collapse, greatest_size, pick, require_all};

/// Up to so many taps are written out as one gather each, which layout assignment sees through.
const MAX_UNROLLED_TAPS: usize = 4;

/// A scale that is a multiple of one over this gives a size as a formula, with no rounding.
const EXACT_DENOMINATOR: i64 = 256;

/// A coordinate this near the middle of two elements is a tie that rounding has disturbed.
const TIE: f64 = 1e-6;

/// Which element a coordinate between two reads.
#[derive(Clone, Copy)]
pub enum Rounding {
    /// The nearer, or the earlier of two as near.
    HalfDown,
    /// The nearer, or the later of two as near.
    HalfUp,
    /// The earlier.
    Floor,
    /// The later.
    Ceil,
    /// `Ceil` on an axis that shrinks.
    FloorUnlessShrinking,
}

/// How a value is read at a coordinate.
#[derive(Clone, Copy)]
pub enum Method {
    /// It is one of the two elements around the coordinate.
    Nearest(Rounding),
    /// It is a weighted sum of the elements around the coordinate.
    Filtered {
        /// What gives the weights.
        filter: Filter,
        /// Widens the filter when shrinking, so that every element contributes.
        antialias: bool,
        /// Drops the taps outside the input, instead of repeating its edge for them.
        exclude_outside: bool,
    },
}

/// Where the positions of the result lie in the input.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "each variant's text names its fields")]
pub enum Mapping {
    /// The outer edges of the first elements meet.
    HalfPixel,
    /// The centres of the axes meet.
    HalfPixelSymmetric,
    /// As `HalfPixel`, but a result of size 1 reads the first element.
    HalfPixelOrFirst,
    /// As `Asymmetric`, from the centre of each element of the result.
    HalfPixelOfResult,
    /// The centres of the first elements meet.
    Asymmetric,
    /// The centres of the first elements meet, and so do those of the last.
    AlignCorners,
    /// As `Asymmetric`, by multiplying with an `f32` scalar, which rounds otherwise than dividing.
    Steps(Value),
    /// As `AlignCorners` within a part of the axis, given by `f32` scalars as fractions of it.
    /// Whatever lies outside the input is `fill`.
    Crop { start: Value, end: Value, fill: f64 },
}

/// The change to one axis.
#[derive(Clone, Copy)]
pub struct Resampling {
    /// Which axis changes.
    pub axis: usize,
    /// Its size in the result.
    pub size: Dim,
    /// An `f32` scalar. It is not quite the ratio of the sizes if `size` was rounded from it.
    pub scale: Value,
    /// Where each of its new positions reads the input.
    pub mapping: Mapping,
}

/// The `f32` scale that takes one size to another.
pub fn ratio(b: &mut Builder, size: Dim, length: Dim) -> Result<Value> {
    let scale = if size == length { of(1.0) } else { of(size) / length };
    scale.cast(DType::F32).build(b)
}

/// `floor(length * scale)`, where `scale` is a positive `f32` scalar.
pub fn scaled_size(b: &mut Builder, length: Dim, scale: Value) -> Result<Dim> {
    require_all(b, of(scale).greater(0.0), "a scale must be positive")?;
    let numerator = b.known_splat(scale).map(|scale| scale.to_f64() * EXACT_DENOMINATOR as f64);
    match numerator {
        Some(numerator) if numerator.fract() == 0.0 => {
            Ok((length * numerator as i64).floor_div(EXACT_DENOMINATOR))
        }
        _ => greatest_size(b, of(scale) * length),
    }
}

/// Resamples some axes of `x`.
pub fn resize(b: &mut Builder, x: Value, axes: &[Resampling], method: Method) -> Result<Value> {
    let mut axes: Vec<_> = axes.iter().filter(|axis| !axis.changes_nothing(b, x)).collect();
    // The last axis takes a lookup for each element, so it goes while there are fewest.
    if axes.iter().all(|axis| b.known_splat(axis.scale).is_some_and(|it| it.to_f64() > 1.0)) {
        axes.sort_by_key(|resampling| Reverse(resampling.axis));
    }
    let dtype = b.dtype(x);
    let interpolates = !axes.is_empty() && matches!(method, Method::Filtered { .. });
    let mut y = if interpolates { widen(b, x)? } else { x };
    let mut blanks = Vec::new();
    for resampling in axes {
        let Resampling { axis, mapping, .. } = *resampling;
        let length = b.size(y, axis)?;
        let coordinate = resampling.coordinates(b, length)?;
        y = resampling.read(b, y, coordinate, method)?;
        if let Mapping::Crop { fill, .. } = mapping {
            let coordinate = along(b, coordinate, y, axis)?;
            blanks.push((of(coordinate).less(0.0) | of(coordinate).greater(length - 1), fill));
        }
    }
    let mut y = blanks.into_iter().fold(of(y), |y, (outside, fill)| outside.select(fill, y));
    if interpolates && !dtype.is_float() {
        y = y.round();
    }
    y.cast(dtype).build(b)
}

impl Resampling {
    fn changes_nothing(&self, b: &Builder, x: Value) -> bool {
        let is = |value, number| b.known_splat(value).is_some_and(|known| known.to_f64() == number);
        let is_whole = match self.mapping {
            Mapping::Crop { start, end, .. } => is(start, 0.0) && is(end, 1.0),
            _ => true,
        };
        is_whole && is(self.scale, 1.0) && b.shape(x).get(self.axis) == Some(&self.size)
    }

    /// The place in the input of each position of the result. Models were trained with these in
    /// `f32`, and which element is nearest can depend on that rounding.
    fn coordinates(&self, b: &mut Builder, length: Dim) -> Result<Value> {
        let Resampling { size, scale, .. } = *self;
        let position = of(b.iota(&[size], 0)?).cast(DType::F32);
        let half_pixel = (position.clone() + 0.5) / scale - 0.5;
        let has_ends = of(size).greater(1.0);
        let gaps = (size - 1).max(1);
        let coordinate = match self.mapping {
            Mapping::HalfPixel => half_pixel,
            Mapping::HalfPixelSymmetric => {
                half_pixel + of(length) / 2.0 * (1.0 - of(size) / (of(scale) * length))
            }
            Mapping::HalfPixelOrFirst => has_ends.select(half_pixel, 0.0),
            Mapping::HalfPixelOfResult => (position + 0.5) / scale,
            Mapping::Asymmetric => position / scale,
            Mapping::Steps(step) => position * step,
            Mapping::AlignCorners => position * (length - 1) / gaps,
            Mapping::Crop { start, end, .. } => {
                let spread =
                    of(start) * (length - 1) + position * (of(end) - start) * (length - 1) / gaps;
                has_ends.select(spread, (of(start) + end) * 0.5 * (length - 1))
            }
        };
        coordinate.build(b)
    }

    fn read(&self, b: &mut Builder, x: Value, coordinate: Value, method: Method) -> Result<Value> {
        let length = b.shape(x)[self.axis];
        let (filter, antialias, exclude_outside) = match method {
            Method::Filtered { filter, antialias, exclude_outside } => {
                (filter, antialias, exclude_outside)
            }
            Method::Nearest(rounding) => {
                let nearest = round(coordinate, rounding, self.scale).cast(DType::I64);
                let indices = nearest.clamp(0.0, length - 1).build(b)?;
                return b.gather(x, self.axis, indices);
            }
        };
        let mut taps = if antialias {
            let shrinking = of(self.scale).min(1.0);
            // An empty result has scale 0, and needs no taps.
            let radius = (filter.radius() as f64 / shrinking.clone()).ceil();
            let radius = greatest_size(b, of(self.scale).greater(0.0).select(radius, 1.0))?;
            Taps::stretched(b, coordinate, filter, radius, shrinking)?
        } else {
            Taps::around(b, coordinate, filter)?
        };
        if exclude_outside {
            taps = taps.inside(b, length)?;
        }
        if antialias || exclude_outside {
            taps = taps.normalised(b)?;
        }
        weighted_sum(b, x, self.axis, taps)
    }
}

fn round(coordinate: Value, rounding: Rounding, scale: Value) -> Formula {
    let below = || of(coordinate).floor();
    let fraction = of(coordinate) - below();
    match rounding {
        Rounding::HalfDown => fraction.at_most(0.5 + TIE).select(below(), below() + 1.0),
        Rounding::HalfUp => fraction.less(0.5 - TIE).select(below(), below() + 1.0),
        Rounding::Floor => below(),
        Rounding::Ceil => of(coordinate).ceil(),
        Rounding::FloorUnlessShrinking => {
            of(scale).less(1.0).select(of(coordinate).ceil(), below())
        }
    }
}

fn weighted_sum(b: &mut Builder, x: Value, axis: usize, taps: Taps) -> Result<Value> {
    let indices = taps.indices(b, b.shape(x)[axis])?;
    let weights = b.cast(taps.weight, b.dtype(x))?;
    let term = |b: &mut Builder, indices: Value, weights: Value| {
        let inner = vec![Dim::ONE; b.rank(x) - axis - 1];
        let weights = b.reshape(weights, &[b.shape(weights), &inner].concat())?;
        let neighbours = b.gather(x, axis, indices)?;
        b.mul(neighbours, weights)
    };
    let Some(count @ 1..=MAX_UNROLLED_TAPS) = b.shape(indices)[0].as_size() else {
        let terms = term(b, indices, weights)?;
        return collapse(b, ReduceOp::Sum, terms, &[axis]);
    };
    let mut terms = Vec::new();
    for tap in 0..count {
        let indices = pick(b, indices, 0, tap)?;
        let weights = pick(b, weights, 0, tap)?;
        terms.push(term(b, indices, weights)?);
    }
    terms[1..].iter().try_fold(terms[0], |sum, &term| b.add(sum, term))
}
