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

    /// From the products at the points to the results.
    pub fn output_transform(self) -> Matrix {
        let evaluation = self.evaluation(self.results);
        (0..self.results).map(|n| evaluation.iter().map(|row| row[n]).collect()).collect()
    }
}

/// The type of the weights of an [`Op::WinogradConv`]: `[blocks, points, panels, channels, 16]`.
pub(crate) fn panels_type(axes: &[Winograd], channels: Dim, outputs: usize) -> Type {
    let blocks = outputs.div_ceil(PANEL * BLOCK_PANELS);
    let panels = outputs.div_ceil(PANEL * blocks.max(1));
    let points: Dim = axes.iter().map(|axis| Dim::from(axis.points())).product();
    Type::new(DType::F32, [blocks.into(), points, panels.into(), channels, PANEL.into()])
}

/// The transform of all axes at once.
fn kronecker(outer: Matrix, inner: Matrix) -> Matrix {
    let row = |a: &[f64], b: &[f64]| a.iter().flat_map(|a| b.iter().map(move |b| a * b)).collect();
    outer.iter().flat_map(|a| inner.iter().map(move |b| row(a, b))).collect()
}

impl Builder {
    /// [`Op::Conv`] of `f32` as an [`Op::WinogradConv`]. The filter's transform is ordinary ops.
    pub fn winograd_conv(
        &mut self,
        x: Value,
        filter: Value,
        conv: Conv,
        axes: Vec<Winograd>,
    ) -> Result<Value> {
        let (channels, outputs) =
            (self.size(filter, axes.len())?, self.size(filter, axes.len() + 1)?);
        let outputs = outputs.as_size().ok_or_else(|| self.error("the output channels vary"))?;
        let ty = panels_type(&axes, channels, outputs);
        let [blocks, points, panels] = [0, 1, 2].map(|axis| ty.shape[axis]);
        let taps: Dim = axes.iter().map(|axis| Dim::from(axis.taps)).product();

        let padding = blocks * panels * PANEL - outputs;
        let padded = self.pad_axis(filter, axes.len() + 1, Dim::ZERO, padding)?;
        let split = self.reshape(padded, &[taps, channels, blocks, panels, PANEL.into()])?;
        let by_block = self.transpose(split, &[2, 0, 3, 1, 4])?;
        let by_tap = self.reshape(by_block, &[blocks, taps, panels * channels * PANEL])?;
        let transforms = axes.iter().map(|axis| axis.filter_transform());
        let transform = self.matrix(transforms.fold(vec![vec![1.0]], kronecker));
        let transform = self.reshape(transform, &[Dim::ONE, points, taps])?;
        let by_point = self.matmul(transform, by_tap)?;
        let weights = self.reshape(by_point, &ty.shape)?;
        self.apply(Op::WinogradConv { conv, axes, outputs }, &[x, weights])
    }

    /// The definition of [`Op::WinogradConv`], whose result has this `shape`.
    pub(crate) fn winograd_formula(
        &mut self,
        [mut x, weights]: [Value; 2],
        windows: &[Window],
        axes: &[Winograd],
        shape: &[Dim],
    ) -> Result<Value> {
        let channel_axis = axes.len() + 1;
        for (axis, (tiling, window)) in (1..).zip(axes.iter().zip(windows)) {
            x = self.points_of_tiles(x, axis, *tiling, window, shape[axis])?;
        }
        let spread = self.ty(x).with_dim(channel_axis, shape[channel_axis]).shape;
        let tiles: Dim = spread[..channel_axis].iter().product();
        let [blocks, points, panels, channels] = [0, 1, 2, 3].map(|at| self.shape(weights)[at]);

        let left = self.reshape(x, &[tiles, channels, points])?;
        let left = self.move_axis(left, 2, 0)?;
        let right = self.transpose(weights, &[1, 3, 0, 2, 4])?;
        let right = self.reshape(right, &[points, channels, blocks * panels * PANEL])?;
        let right = self.slice(right, 2, Span::new(0, shape[channel_axis]))?;
        let products = self.apply(Op::MatMul, &[left, right])?;
        let products = self.move_axis(products, 0, 2)?;

        let mut y = self.reshape(products, &spread)?;
        for (axis, (tiling, window)) in (1..channel_axis).zip(axes.iter().zip(windows)).rev() {
            y = self.results_of_tiles(y, axis, *tiling, window)?;
            y = self.slice(y, axis, Span::new(0, shape[axis]))?;
        }
        Ok(y)
    }

    /// Makes `axis` count the tiles that cover `count` results, and a new last axis their points.
    fn points_of_tiles(
        &mut self,
        x: Value,
        axis: usize,
        tiling: Winograd,
        window: &Window,
        count: Dim,
    ) -> Result<Value> {
        let (tiles, dilation) = (tiling.tiles(count, window), Dim::from(window.dilation));
        let length = tiles * tiling.results + dilation * (tiling.taps - 1);
        let mut shape = self.shape(x).to_vec();
        let padded = self.pad_axis(x, axis, window.low, length - window.low - shape[axis])?;
        shape.splice(axis..=axis, [length.floor_div(dilation), dilation]);
        let split = self.reshape(padded, &shape)?;
        let (taps, stride) = (tiling.points().into(), tiling.results);
        let inputs = self.apply(Op::Unfold { axis, taps, stride, dilation: 1 }, &[split])?;
        shape.splice(axis..=axis + 1, [tiles]);
        let inputs = self.reshape(inputs, &[&shape[..], &[taps]].concat())?;
        self.transform(inputs, tiling.input_transform())
    }

    /// Turns the points on the last axis into results, and merges those with their tiles' `axis`.
    fn results_of_tiles(
        &mut self,
        points: Value,
        axis: usize,
        tiling: Winograd,
        window: &Window,
    ) -> Result<Value> {
        let results = self.transform(points, tiling.output_transform())?;
        let mut shape = self.shape(results).to_vec();
        let tiles = shape[axis];
        shape.splice(axis..=axis, [tiles.floor_div(window.dilation), window.dilation.into()]);
        let split = self.reshape(results, &shape)?;
        let ordered = self.move_axis(split, shape.len() - 1, axis + 1)?;
        shape.splice(axis..=axis + 1, [tiles * tiling.results]);
        self.reshape(ordered, &shape[..shape.len() - 1])
    }

    /// Applies a matrix to the last axis.
    fn transform(&mut self, x: Value, matrix: Matrix) -> Result<Value> {
        let matrix = self.matrix(matrix);
        let transposed = self.transpose(matrix, &[1, 0])?;
        self.matmul(x, transposed)
    }

    fn matrix(&mut self, rows: Matrix) -> Value {
        let (shape, entries) = ([rows.len(), rows[0].len()], rows.concat());
        self.constant(Tensor::from_fn(DType::F32, &shape, |at| entries[at].into()))
    }
}
