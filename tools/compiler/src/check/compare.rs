//! Whether two tensors are the same but for rounding.

use pdc_ir::{DType, Graph, Op, Program, Scalar, Tensor};

/// How far a float may be off, as a share of its own value.
const RELATIVE: f64 = 1e-3;
const ABSOLUTE: f64 = 1e-7;
/// Values from here up stand for infinity in masks, and do not set a tensor's scale.
const HUGE: f64 = 1e30;

/// A model with more weights than this has sums long enough for rounding errors to grow.
const MANY_WEIGHTS: usize = 100_000;

/// How much further any float may be off, as a share of its tensor's largest: a small result of a
/// long sum has the rounding errors of the large terms.
#[derive(Clone, Copy)]
pub struct Tolerance(f64);

impl Tolerance {
    pub const SMALL_MODEL: Tolerance = Tolerance(1e-5);
    pub const LARGE_MODEL: Tolerance = Tolerance(2e-4);

    pub fn of(program: &Program) -> Tolerance {
        let defaults = program.inputs().iter().flat_map(|input| &input.default);
        let weights = weight_count(program.graph()) + defaults.map(Tensor::count).sum::<usize>();
        if weights > MANY_WEIGHTS { Tolerance::LARGE_MODEL } else { Tolerance::SMALL_MODEL }
    }

    fn share_of_largest(self, dtype: DType) -> f64 {
        match dtype {
            DType::BF16 => 1.6e-2,
            DType::F16 => 2e-3,
            _ => self.0,
        }
    }
}

fn weight_count(graph: &Graph) -> usize {
    let counts = graph.nodes().iter().map(|node| match &node.op {
        Op::Constant(tensor) => tensor.count(),
        op => op.regions().into_iter().map(|region| weight_count(region)).sum(),
    });
    counts.sum()
}

/// How `found` differs from `expected`, in words that follow its name.
pub fn difference(found: &Tensor, expected: &Tensor, tolerance: Tolerance) -> Option<String> {
    if (found.dtype(), found.shape()) != (expected.dtype(), expected.shape()) {
        return Some(format!("is {}, not {}", found.ty(), expected.ty()));
    }
    let slack = slack(expected, tolerance);
    let is_off = |&at: &usize| !close(found.get(at), expected.get(at), slack);
    let mut off = (0..expected.count()).filter(is_off);
    let first = off.next()?;
    let show = |tensor: &Tensor| match tensor.get(first) {
        Scalar::Int(value) => value.to_string(),
        Scalar::Float(value) if tensor.dtype() == DType::F64 => format!("{value:?}"),
        Scalar::Float(value) => format!("{:?}", value as f32),
    };
    Some(format!(
        "at {:?} is {}, not {} ({} of {} values are off)",
        coordinates(first, expected.shape()),
        show(found),
        show(expected),
        1 + off.count(),
        expected.count(),
    ))
}

/// Whether `found` has the values of `expected`: in place if their shapes are equal, and otherwise
/// in any order, as after a change of layout.
pub fn same_values(found: &Tensor, expected: &Tensor, tolerance: Tolerance) -> bool {
    if found.shape() == expected.shape() {
        return difference(found, expected, tolerance).is_none();
    }
    let sorted = |tensor: &Tensor| {
        let mut values: Vec<Scalar> = tensor.scalars().collect();
        values.sort_unstable_by(|a, b| a.to_f64().total_cmp(&b.to_f64()));
        values
    };
    let slack = slack(expected, tolerance);
    found.count() == expected.count()
        && sorted(found).into_iter().zip(sorted(expected)).all(|(a, b)| close(a, b, slack))
}

fn slack(expected: &Tensor, tolerance: Tolerance) -> f64 {
    let sizes = expected.scalars().map(|value| value.to_f64().abs());
    let largest = sizes.filter(|&size| size < HUGE).fold(0.0, f64::max);
    ABSOLUTE + tolerance.share_of_largest(expected.dtype()) * largest
}

fn close(found: Scalar, expected: Scalar, slack: f64) -> bool {
    match (found, expected) {
        (Scalar::Float(found), Scalar::Float(expected)) if expected.is_nan() => found.is_nan(),
        (Scalar::Float(found), Scalar::Float(expected)) if expected.is_finite() => {
            (found - expected).abs() <= slack + RELATIVE * expected.abs()
        }
        _ => found == expected,
    }
}

fn coordinates(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut coordinates = vec![0; shape.len()];
    for (coordinate, size) in coordinates.iter_mut().zip(shape).rev() {
        (*coordinate, position) = (position % size, position / size);
    }
    coordinates
}
