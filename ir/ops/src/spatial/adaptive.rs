//! Pools of `x[n, channels, spatial...]` to given sizes. Of `count` bins over an axis, bin `i` runs
//! from `floor(i * length / count)` to `ceil((i + 1) * length / count)`.

use pdc_ir::formula::of;
use pdc_ir::{Builder, Dim, ReduceOp, Result, Value};

use crate::math::widen;
use crate::tensor::search::{attains, least_where};
use crate::tensor::{collapse, image_sizes, serial_numbers};

/// The bins over one axis. All have as many taps as the longest, and repeat their last element.
struct Bins {
    /// `[bins, taps]`
    positions: Value,
    /// `[bins, taps]`: whether a tap is no repeat.
    is_own: Value,
    /// `[bins, 1]`
    lengths: Value,
}

impl Bins {
    fn new(b: &mut Builder, length: Dim, count: Dim) -> Result<Bins> {
        let taps = length.ceil_div(count) + length.modulo(count).min(1);
        let bin = b.iota(&[count, Dim::ONE], 0)?;
        let tap = b.iota(&[Dim::ONE, taps], 1)?;
        let start = (of(bin) * length / count).build(b)?;
        let end = ((of(bin) * length + (length + count - 1)) / count).build(b)?;
        Ok(Bins {
            positions: (of(start) + tap).min(of(end) - 1.0).build(b)?,
            is_own: (of(start) + tap).less(end).build(b)?,
            lengths: b.sub(end, start)?,
        })
    }
}

/// `x` with an axis of bins and an axis of taps in place of each spatial axis, and the bins unless
/// they divide that axis evenly.
fn spread(b: &mut Builder, mut x: Value, sizes: &[Dim]) -> Result<(Value, Vec<Option<Bins>>)> {
    let (_, _, lengths) = image_sizes(b, x)?;
    if lengths.len() != sizes.len() {
        return Err(b.error(format!("cannot pool {} to {sizes:?}", b.ty(x))));
    }
    let mut all = Vec::new();
    for (axis, (&length, &count)) in (2..).step_by(2).zip(lengths.iter().zip(sizes)) {
        let is_even = length.modulo(count) == Dim::ZERO;
        let bins = (!is_even).then(|| Bins::new(b, length, count)).transpose()?;
        x = match &bins {
            Some(bins) => b.gather(x, axis, bins.positions)?,
            None => {
                let mut shape = b.shape(x).to_vec();
                shape.splice(axis..=axis, [count, length.floor_div(count)]);
                b.reshape(x, &shape)?
            }
        };
        all.push(bins);
    }
    Ok((x, all))
}

fn tap_axes(sizes: &[Dim]) -> Vec<usize> {
    (3..).step_by(2).take(sizes.len()).collect()
}

/// The mean of each bin.
pub fn mean(b: &mut Builder, x: Value, sizes: &[Dim]) -> Result<Value> {
    let wide = widen(b, x)?;
    let axes = tap_axes(sizes);
    if b.rank(x) == sizes.len() + 2 && sizes.iter().all(|&size| size == Dim::ONE) {
        return b.mean(x, &Vec::from_iter(2..b.rank(x)));
    }
    let (mut terms, all) = spread(b, wide, sizes)?;
    let mut count = of(1.0).cast(b.dtype(wide));
    for (bins, &axis) in all.into_iter().zip(&axes) {
        let Some(Bins { is_own, lengths, .. }) = bins else {
            count = count * b.shape(terms)[axis];
            continue;
        };
        let inner = vec![Dim::ONE; b.rank(terms) - axis - 1];
        let [is_own, lengths] =
            [is_own, lengths].map(|it| b.reshape(it, &[b.shape(it), &inner].concat()));
        terms = of(is_own?).select(terms, 0.0).build(b)?;
        count = count * of(lengths?).cast(b.dtype(wide));
    }
    let means = (of(b.reduce(ReduceOp::Sum, terms, &axes)?) / count).cast(b.dtype(x)).build(b)?;
    b.squeeze(means, &axes)
}

/// The greatest element of each bin.
pub fn max(b: &mut Builder, x: Value, sizes: &[Dim]) -> Result<Value> {
    let (elements, _) = spread(b, x, sizes)?;
    collapse(b, ReduceOp::Max, elements, &tap_axes(sizes))
}

/// The position in all of `x` of each bin's first greatest element.
pub fn argmax(b: &mut Builder, x: Value, sizes: &[Dim]) -> Result<Value> {
    let numbers = serial_numbers(b, &b.ty(x).shape.clone())?;
    let (elements, _) = spread(b, x, sizes)?;
    let (numbers, _) = spread(b, numbers, sizes)?;
    let greatest = b.reduce(ReduceOp::Max, elements, &tap_axes(sizes))?;
    least_where(b, attains(elements, greatest), numbers, &tap_axes(sizes))
}
