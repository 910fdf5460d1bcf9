//! The neighbours and weights with which a signal is read between its samples.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, DType, Dim, ReduceOp, Result, Value};

use crate::tensor::{image_sizes, positions};

/// How a neighbour's weight falls with its distance.
#[derive(Clone, Copy)]
pub enum Filter {
    /// From 1 at distance 0 to 0 at distance 1.
    Linear,
    /// Keys' cubic, with this slope at distance 1.
    Cubic(f64),
}

impl Filter {
    /// The distance at which weights reach 0.
    pub(super) fn radius(self) -> usize {
        match self {
            Filter::Linear => 1,
            Filter::Cubic(_) => 2,
        }
    }

    fn weight(self, distance: Value) -> Formula {
        let d = || of(distance);
        match self {
            Filter::Linear => (1.0 - d()).max(0.0),
            Filter::Cubic(a) => {
                let near = (d() * (a + 2.0) - (a + 3.0)) * d() * d() + 1.0;
                let far = (d() - 1.0) * (d() - 2.0) * (d() - 2.0) * a;
                d().at_most(1.0).select(near, d().at_least(2.0).select(0.0, far))
            }
        }
    }
}

/// For each point, some positions on one axis and their weights, as floats `[taps, points...]`.
#[derive(Clone, Copy)]
pub(super) struct Taps {
    /// Whole numbers, which may lie outside the axis.
    pub position: Value,
    /// The factor for the element at each position.
    pub weight: Value,
}

impl Taps {
    /// One tap of weight 1 at each of some whole positions.
    pub fn at(b: &mut Builder, position: Value) -> Result<Taps> {
        let position = b.unsqueeze(position, 0)?;
        Ok(Taps { position, weight: b.full(&b.ty(position).clone(), 1)? })
    }

    /// The neighbours of each coordinate.
    pub fn around(b: &mut Builder, coordinate: Value, filter: Filter) -> Result<Taps> {
        Taps::stretched(b, coordinate, filter, filter.radius().into(), of(1.0))
    }

    /// The `radius` neighbours on either side, with their distances multiplied by `scale`.
    pub fn stretched(
        b: &mut Builder,
        coordinate: Value,
        filter: Filter,
        radius: Dim,
        scale: Formula,
    ) -> Result<Taps> {
        let tap = positions(b, b.rank(coordinate) + 1, 0, radius * 2)?;
        let offset = (of(tap) - (radius - 1)).cast(b.dtype(coordinate));
        let position = (of(coordinate).floor() + offset).build(b)?;
        // Signed by side, not by `abs`, whose derivative would vanish at whole coordinates.
        let ahead = of(position) - coordinate;
        let distance = (of(tap).less(radius).select(-ahead.clone(), ahead) * scale).build(b)?;
        Ok(Taps { position, weight: filter.weight(distance).build(b)? })
    }

    /// Keeps the weights only where a condition holds.
    pub fn only(self, b: &mut Builder, condition: Formula) -> Result<Taps> {
        Ok(Taps { weight: condition.select(self.weight, 0.0).build(b)?, ..self })
    }

    /// Takes the weight from taps outside an axis of this length.
    pub fn inside(self, b: &mut Builder, length: Dim) -> Result<Taps> {
        self.only(b, of(self.position).at_least(0.0) & of(self.position).less(length))
    }

    /// Makes each point's weights sum to 1.
    pub fn normalised(self, b: &mut Builder) -> Result<Taps> {
        let total = b.reduce(ReduceOp::Sum, self.weight, &[0])?;
        Ok(Taps { weight: b.div(self.weight, total)?, ..self })
    }

    /// The positions as indices. One outside the axis reads its nearest end.
    pub fn indices(self, b: &mut Builder, length: Dim) -> Result<Value> {
        of(self.position).cast(DType::I64).clamp(0.0, length - 1).build(b)
    }
}

/// Each neighbour of each point times its weight, as `[taps of each axis..., points..., channels]`.
///
/// `image` says which of `x[n, channels, spatial...]` a point is in. It and the points of all
/// `taps` have one rank, and broadcast together.
pub(super) fn weighted_neighbours(
    b: &mut Builder,
    x: Value,
    image: Value,
    taps: &[Taps],
) -> Result<Value> {
    let (batch, channels, lengths) = image_sizes(b, x)?;
    let pixels = b.move_axis(x, 1, lengths.len() + 1)?;
    let pixels = b.reshape(pixels, &[batch * lengths.iter().product::<Dim>(), channels])?;

    let mut pixel = of(image);
    let mut weight = of(1.0).cast(b.dtype(x));
    for (axis, (taps, &length)) in taps.iter().zip(&lengths).enumerate() {
        let mut axis_taps = [taps.indices(b, length)?, taps.weight];
        for value in &mut axis_taps {
            for _ in axis + 1..lengths.len() {
                *value = b.unsqueeze(*value, 1)?;
            }
        }
        pixel = pixel * length + axis_taps[0];
        weight = weight * axis_taps[1];
    }
    let pixel = pixel.build(b)?;
    let weight = weight.build(b)?;
    let neighbours = b.gather(pixels, 0, pixel)?;
    let weight = b.unsqueeze(weight, b.rank(weight))?;
    // A tap with no weight stands for no pixel, so an infinity that it reads must not show.
    let is_void = of(weight).equal(0.0) & !(of(neighbours) * 0.0).equal(0.0);
    (is_void.select(0.0, neighbours) * weight).build(b)
}
