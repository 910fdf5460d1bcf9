//! The matrices of Winograd's minimal filtering, for one axis of a tile.
//!
//! A tile of results and a filter are both polynomials. Evaluated at enough points, they multiply
//! point by point, and the points of all channels sum as one matrix product for each point. The
//! pass applies the filter's transform, and the schedule applies the input's and the output's.

use pdc_ir::WinogradAxis;

/// A matrix, by rows.
pub type Matrix = Vec<Vec<f64>>;

/// From a tile's inputs to its points. Each row is the polynomial that is 0 at the other points.
pub fn input_transform(axis: WinogradAxis) -> Matrix {
    let with_roots = |roots: Vec<f64>| {
        let mut polynomial = vec![0.0; axis.points()];
        polynomial[0] = 1.0;
        for root in roots {
            polynomial.rotate_right(1);
            (1..polynomial.len()).for_each(|n| polynomial[n - 1] -= root * polynomial[n]);
        }
        polynomial
    };
    other_points(axis).map(with_roots).collect()
}

/// From the products at the points to the results.
pub fn output_transform(axis: WinogradAxis) -> Matrix {
    let evaluation = evaluation(axis, axis.results());
    (0..axis.results()).map(|n| evaluation.iter().map(|row| row[n]).collect()).collect()
}

/// From the taps to their points, along all the axes at once.
pub(super) fn filter_transform(axes: &[WinogradAxis]) -> Matrix {
    axes.iter().map(|&axis| filter_transform_along(axis)).fold(vec![vec![1.0]], kronecker)
}

/// It also holds the divisors of interpolation, so that a run never has to apply them.
fn filter_transform_along(axis: WinogradAxis) -> Matrix {
    let mut matrix = evaluation(axis, axis.taps());
    for ((row, point), others) in matrix.iter_mut().zip(finite_points(axis)).zip(other_points(axis))
    {
        let divisor: f64 = others.iter().map(|other| point - other).product();
        row.iter_mut().for_each(|entry| *entry /= divisor);
    }
    matrix
}

/// All points but the last, which is infinity. Of all pairs of sixteenths, these round least.
fn finite_points(axis: WinogradAxis) -> &'static [f64] {
    match axis.points() {
        1 => &[],
        4 => &[0.0, 1.0, -1.0],
        6 => &[0.0, 0.6875, -0.6875, 1.4375, -1.4375],
        _ => &[0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5],
    }
}

/// For each point, the other finite ones.
fn other_points(axis: WinogradAxis) -> impl Iterator<Item = Vec<f64>> {
    let finite = finite_points(axis);
    (0..axis.points()).map(move |point| {
        finite.iter().copied().filter(|other| finite.get(point) != Some(other)).collect()
    })
}

/// Evaluates a polynomial with so many coefficients at each point.
fn evaluation(axis: WinogradAxis, coefficients: usize) -> Matrix {
    let powers = |&point: &f64| (0..coefficients).map(|n| point.powi(n as i32)).collect();
    let leading = (1..=coefficients).map(|n| f64::from(n == coefficients)).collect();
    finite_points(axis).iter().map(powers).chain([leading]).collect()
}

/// The matrix that applies `outer` along one axis and `inner` along the next.
fn kronecker(outer: Matrix, inner: Matrix) -> Matrix {
    let row = |a: &[f64], b: &[f64]| a.iter().flat_map(|a| b.iter().map(move |b| a * b)).collect();
    outer.iter().flat_map(|a| inner.iter().map(move |b| row(a, b))).collect()
}
