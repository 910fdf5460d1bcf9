//! Convolution with fewer multiplications, by Winograd's minimal filtering.
//!
//! A tile of results and a filter are both polynomials. Evaluated at enough points, they multiply
//! point by point, and the points of all channels sum as one matrix product for each point.

use pdc_format::abi::PANEL;

use crate::{Builder, Conv, DType, Dim, Op, Result, Span, Tensor, Type, Value, Window};

/// The most panels in a block of output channels, whose weights are stored together.
const BLOCK_PANELS: usize = 4;

/// A matrix, by rows.
type Matrix = Vec<Vec<f64>>;

/// How one axis is tiled: `results` adjacent results of a filter of `taps` taps at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Winograd {
    results: usize,
    taps: usize,
}

impl Winograd {
    /// The tiling, if it takes 1, 4, 6 or 8 points. More would lose too much precision.
    pub fn new(results: usize, taps: usize) -> Option<Winograd> {
        let points = results.checked_sub(1)?.checked_add(taps)?;
        (taps > 0 && matches!(points, 1 | 4 | 6 | 8)).then_some(Winograd { results, taps })
    }

    /// The results in a tile.
    pub fn results(self) -> usize {
        self.results
    }

    /// The taps of the filter.
    pub fn taps(self) -> usize {
        self.taps
    }

    /// The inputs that a tile reads, and the multiplications that it takes.
    pub fn points(self) -> usize {
        self.results + self.taps - 1
    }

    /// How many tiles cover `count` results. With dilation, that many tiles interleave.
    pub fn tiles(self, count: Dim, window: &Window) -> Dim {
        count.ceil_div(self.results * window.dilation) * window.dilation
    }

    /// All points but the last, which is infinity. Of all pairs of sixteenths, these round least.
    fn finite_points(self) -> &'static [f64] {
        match self.points() {
            1 => &[],
            4 => &[0.0, 1.0, -1.0],
            6 => &[0.0, 0.6875, -0.6875, 1.4375, -1.4375],
            _ => &[0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5],
        }
    }

    /// For each point, the other finite ones.
    fn others(self) -> impl Iterator<Item = Vec<f64>> {
        let finite = self.finite_points();
        (0..self.points()).map(move |point| {
            finite.iter().copied().filter(|other| finite.get(point) != Some(other)).collect()
        })
    }

    /// Evaluates a polynomial with so many coefficients at each point.
    fn evaluation(self, coefficients: usize) -> Matrix {
        let powers = |&point: &f64| (0..coefficients).map(|n| point.powi(n as i32)).collect();
        let leading = (1..=coefficients).map(|n| f64::from(n == coefficients)).collect();
        self.finite_points().iter().map(powers).chain([leading]).collect()
    }

    /// From a tile's inputs to its points. Each row is the polynomial that is 0 at the others.
    pub fn input_transform(self) -> Matrix {
        let with_roots = |roots: Vec<f64>| {
            let mut polynomial = vec![0.0; self.points()];
            polynomial[0] = 1.0;
            for root in roots {
                polynomial.rotate_right(1);
                (1..polynomial.len()).for_each(|n| polynomial[n - 1] -= root * polynomial[n]);
            }
            polynomial
        };
        self.others().map(with_roots).collect()
    }

    /// From the taps to their points. It holds the divisors of interpolation.
    fn filter_transform(self) -> Matrix {
        let mut matrix = self.evaluation(self.taps);
        for ((row, point), others) in matrix.iter_mut().zip(self.finite_points()).zip(self.others())
        {
            let divisor: f64 = others.iter().map(|other| point - other).product();
            row.iter_mut().for_each(|entry| *entry /= divisor);
        }
        matrix
    }

    /// From the filter's points back to its taps. Tap `n` is the first result for an input that is
    /// 1 at `n` and 0 elsewhere.
    fn filter_recovery(self) -> Matrix {
        let inputs = self.input_transform();
        let first_result = &self.output_transform()[0];
        let tap = |n: usize| inputs.iter().zip(first_result).map(|(row, by)| row[n] * by).collect();
        (0..self.taps).map(tap).collect()
    }

    /// From the products at the points to the results.
    pub fn output_transform(self) -> Matrix {
        let evaluation = self.evaluation(self.results);
        (0..self.results).map(|n| evaluation.iter().map(|row| row[n]).collect()).collect()
    }
}

/// The type of the transformed weights of an [`Op::WinogradConv`]: `[blocks, points, panels, channels, 16]`.
pub(crate) fn points_type(axes: &[Winograd], channels: Dim, outputs: usize) -> Type {
    let blocks = outputs.div_ceil(PANEL * BLOCK_PANELS);
    let panels = outputs.div_ceil(PANEL * blocks.max(1));
    let points: Dim = axes.iter().map(|axis| Dim::from(axis.points())).product();
    Type::new(DType::F32, [blocks.into(), points, panels.into(), channels, PANEL.into()])
}

/// The op that an [`Op::WinogradConv`] is a faster form of.
pub(crate) fn direct_form(conv: &Conv, axes: &[Winograd], outputs: usize) -> Op {
    let taps = axes.iter().map(|axis| axis.taps.into()).collect();
    Op::PackedConv { conv: conv.clone(), taps, outputs: outputs.into() }
}

/// The transform of all axes at once.
fn kronecker(outer: Matrix, inner: Matrix) -> Matrix {
    let row = |a: &[f64], b: &[f64]| a.iter().flat_map(|a| b.iter().map(move |b| a * b)).collect();
    outer.iter().flat_map(|a| inner.iter().map(move |b| row(a, b))).collect()
}

impl Builder {
    /// [`Op::Conv`] of `f32` as an [`Op::WinogradConv`]. The filter's transform is ordinary ops.
    /// Unless the scalar `is_suitable` is set, a run computes every tile directly.
    pub fn winograd_conv(
        &mut self,
        x: Value,
        filter: Value,
        is_suitable: Value,
        conv: Conv,
        axes: Vec<Winograd>,
    ) -> Result<Value> {
        let channels = self.size(filter, axes.len())?;
        let outputs = self.size(filter, axes.len() + 1)?;
        let outputs = outputs.as_size().ok_or_else(|| self.error("the output channels vary"))?;
        let ty = points_type(&axes, channels, outputs);
        let [blocks, points, panels] = [0, 1, 2].map(|axis| ty.shape[axis]);
        let taps: Dim = axes.iter().map(|axis| Dim::from(axis.taps)).product();

        let padding = blocks * panels * PANEL - outputs;
        let padded = self.pad_axis(filter, axes.len() + 1, Dim::ZERO, padding)?;
        let split = self.reshape(padded, &[taps, channels, blocks, panels, PANEL.into()])?;
        let by_block = self.transpose(split, &[2, 0, 3, 1, 4])?;
        let by_tap = self.reshape(by_block, &[blocks, taps, panels * channels * PANEL])?;
        let transforms = axes.iter().map(|axis| axis.filter_transform());
        let transform = self.along_all_axes(DType::F32, transforms);
        let transform = self.reshape(transform, &[Dim::ONE, points, taps])?;
        let by_point = self.matmul(transform, by_tap)?;
        let weights = self.reshape(by_point, &ty.shape)?;
        let packed = self.pack_filter(DType::F32, filter, &conv)?;
        self.apply(Op::WinogradConv { conv, axes, outputs }, &[x, packed, weights, is_suitable])
    }

    /// The filter `[taps..., channels, outputs]` that has these transformed weights, to rounding.
    pub(crate) fn filter_of_points(
        &mut self,
        weights: Value,
        axes: &[Winograd],
        outputs: usize,
    ) -> Result<Value> {
        let channels = self.size(weights, 3)?;
        let ty = points_type(axes, channels, outputs);
        if *self.ty(weights) != ty {
            return Err(self.error(format!("the weights are {}, not {ty}", self.ty(weights))));
        }
        let [blocks, points, panels] = [0, 1, 2].map(|axis| ty.shape[axis]);
        let by_point = self.transpose(weights, &[1, 3, 0, 2, 4])?;
        let by_point = self.reshape(by_point, &[points, channels * blocks * panels * PANEL])?;
        let by_point = self.cast(by_point, DType::F64)?;
        let inverse = self.along_all_axes(DType::F64, axes.iter().map(|it| it.filter_recovery()));
        let by_tap = self.matmul(inverse, by_point)?;
        let by_tap = self.cast(by_tap, DType::F32)?;
        let taps = axes.iter().map(|axis| Dim::from(axis.taps));
        let shape = Vec::from_iter(taps.chain([channels, blocks * panels * PANEL]));
        let padded = self.reshape(by_tap, &shape)?;
        self.slice(padded, axes.len() + 1, Span::new(0, outputs))
    }

    /// One matrix that applies one to each axis.
    fn along_all_axes(&mut self, dtype: DType, matrices: impl Iterator<Item = Matrix>) -> Value {
        let rows = matrices.fold(vec![vec![1.0]], kronecker);
        let entries = rows.concat();
        self.constant(Tensor::from_fn(dtype, &[rows.len(), rows[0].len()], |at| entries[at].into()))
    }
}
