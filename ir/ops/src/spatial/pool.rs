//! Pools over the spatial axes of `x[n, channels, spatial...]`.

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, Dim, ReduceOp, Result, Type, Value, Window};

use super::sliding::{Padding, Sliding, windows_over};
use crate::math::widen;
use crate::tensor::search::{attains, least_where};
use crate::tensor::{collapse, image_sizes, positions, serial_numbers, shaped};

/// The windows of a pool over one input.
pub struct Pool {
    x: Value,
    taps: Vec<Dim>,
    /// With the padding that the model states.
    stated: Vec<Window>,
    /// With more at the end, if a last window may hang over.
    windows: Vec<Window>,
}

impl Pool {
    /// With `round_up`, a last window that only partly fits counts, unless it starts in padding.
    pub fn new(
        b: &Builder,
        x: Value,
        taps: &[Dim],
        sliding: &[Sliding],
        round_up: bool,
    ) -> Result<Pool> {
        let stated = windows_over(b, x, taps, sliding)?;
        let mut windows = stated.clone();
        for ((window, sliding), &taps) in windows.iter_mut().zip(sliding).zip(taps) {
            if round_up && matches!(sliding.padding, Padding::Explicit(..)) {
                window.high = (window.high + window.stride - 1).min(sliding.reach(taps) - 1);
            }
        }
        Ok(Pool { x, taps: taps.to_vec(), stated, windows })
    }

    /// With `round_up`, a last window that only partly fits counts wherever it starts. A mean that
    /// counts padding takes that after an axis to be as long as that before it.
    pub fn overhanging(
        b: &Builder,
        x: Value,
        taps: &[Dim],
        sliding: &[Sliding],
        round_up: bool,
    ) -> Result<Pool> {
        let mut pool = Pool::new(b, x, taps, sliding, false)?;
        for (window, stated) in pool.windows.iter_mut().zip(&mut pool.stated) {
            window.high = window.high + if round_up { window.stride - 1 } else { 0 };
            stated.high = stated.low;
        }
        Ok(pool)
    }

    /// The greatest element of each window.
    pub fn max(&self, b: &mut Builder) -> Result<Value> {
        self.combine(b, ReduceOp::Max, self.x)
    }

    /// The sum of each window, in the type of the input.
    pub fn sum(&self, b: &mut Builder) -> Result<Value> {
        self.combine(b, ReduceOp::Sum, self.x)
    }

    /// The position in all of `x` of each window's first greatest element. With `column_major`,
    /// positions count the first spatial axis fastest.
    pub fn argmax(&self, b: &mut Builder, column_major: bool) -> Result<Value> {
        let shape = b.shape(self.x).to_vec();
        let rank = b.rank(self.x);
        let elements = self.unfold(b, ReduceOp::Max, self.x)?;
        let greatest = b.reduce(ReduceOp::Max, elements, &self.tap_axes())?;
        let numbers = serial_numbers(b, &shape)?;
        let numbers = self.unfold(b, ReduceOp::Min, numbers)?;
        let first = least_where(b, attains(elements, greatest), numbers, &self.tap_axes())?;
        if !column_major {
            return Ok(first);
        }
        let flipped: Vec<usize> = (0..2).chain((2..rank).rev()).collect();
        let numbers = serial_numbers(b, &Vec::from_iter(flipped.iter().map(|&axis| shape[axis])))?;
        let numbers = b.transpose(numbers, &flipped)?;
        let renumbering = b.reshape(numbers, &[shape.iter().product()])?;
        b.gather(renumbering, 0, first)
    }

    /// The mean of each window. Stated padding may count as zeros, but an overhang never does.
    pub fn mean(&self, b: &mut Builder, count_padding: bool) -> Result<Value> {
        let x = widen(b, self.x)?;
        let sums = self.combine(b, ReduceOp::Sum, x)?;
        let mut count = of(self.tap_count(b, sums, 0, count_padding)?);
        for axis in 1..self.taps.len() {
            count = count * self.tap_count(b, sums, axis, count_padding)?;
        }
        (of(sums) / count).cast(b.dtype(self.x)).build(b)
    }

    /// The `p`-norm of each window.
    pub fn norm(&self, b: &mut Builder, p: f64) -> Result<Value> {
        lp_norm(b, self.x, p, |b, powers| self.combine(b, ReduceOp::Sum, powers))
    }

    /// How many taps count in each window along one spatial axis, to broadcast against `sums`.
    fn tap_count(
        &self,
        b: &mut Builder,
        sums: Value,
        axis: usize,
        count_padding: bool,
    ) -> Result<Formula> {
        let Window { stride, dilation, low, high } = self.windows[axis];
        let (before, after) = match count_padding {
            true => (low, self.stated[axis].high),
            false => (Dim::ZERO, Dim::ZERO),
        };
        let taps = self.taps[axis];
        if before == low && high.at_most(after) == Some(true) {
            return Ok(of(taps));
        }
        let window = positions(b, b.rank(sums), axis + 2, b.shape(sums)[axis + 2])?;
        // Taps are evenly spaced, so how many lie below a position is a quotient.
        let taps_below = |position: Dim| {
            let distance = of(position + low + dilation - 1) - of(window) * Dim::from(stride);
            (distance / Dim::from(dilation)).clamp(0.0, taps)
        };
        let end = b.shape(self.x)[axis + 2] + after;
        Ok((taps_below(end) - taps_below(-before)).max(1.0).cast(b.dtype(sums)))
    }

    fn combine(&self, b: &mut Builder, op: ReduceOp, x: Value) -> Result<Value> {
        let elements = self.unfold(b, op, x)?;
        collapse(b, op, elements, &self.tap_axes())
    }

    /// The windows of `x`, with padding that `op` ignores.
    fn unfold(&self, b: &mut Builder, op: ReduceOp, x: Value) -> Result<Value> {
        let fill = b.scalar_like(x, op.identity(b.dtype(x)));
        b.windows(x, 2, &self.taps, &self.windows, fill)
    }

    fn tap_axes(&self) -> Vec<usize> {
        (self.taps.len() + 2..).take(self.taps.len()).collect()
    }
}

/// The `p`-norm of the elements of `x` that `sum` adds together.
pub fn lp_norm(
    b: &mut Builder,
    x: Value,
    p: f64,
    sum: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    if p <= 0.0 {
        return Err(b.error(format!("the order of a norm must be positive, not {p}")));
    }
    let wide = widen(b, x)?;
    let powers = match p {
        1.0 => of(wide).abs(),
        2.0 => of(wide) * wide,
        _ => of(wide).abs().pow(p),
    };
    let powers = powers.build(b)?;
    let total = of(sum(b, powers)?);
    let norm = match p {
        1.0 => total,
        2.0 => total.sqrt(),
        _ => total.pow(1.0 / p),
    };
    norm.cast(b.dtype(x)).build(b)
}

/// The axes that a global pool combines.
pub fn spatial_axes(b: &Builder, x: Value) -> Result<Vec<usize>> {
    image_sizes(b, x)?;
    Ok((2..b.rank(x)).collect())
}

/// Zeros of the given shape, with each element of `x` at the row-major position that `indices` has.
pub fn unpool(b: &mut Builder, x: Value, indices: Value, shape: &[Dim]) -> Result<Value> {
    let pooled = b.shape(x).to_vec();
    let indices = shaped(b, indices, &pooled, "the indices")?;
    let zeros = b.full(&Type::new(b.dtype(x), [shape.iter().product::<Dim>()]), 0)?;
    let flat = b.scatter(zeros, 0, indices, x, None)?;
    b.reshape(flat, shape)
}
