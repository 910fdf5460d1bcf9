//! Fourier transforms whose length has no small factors that are known when compiling. Each takes
//! `[lines, length]`, gives unscaled results, and costs `length * log(length)`.

use std::f64::consts::TAU;

use pdc_ir::formula::{Formula, of};
use pdc_ir::{Builder, DType, Dim, Error, ReduceOp, Result, Span, Tensor, Value};

use super::signal::Complex;
use crate::tensor::{collapse_all, greatest_size, pick, positions, stack};

/// The longest transform that a stage does by one matrix.
const MAX_RADIX: i64 = 32;

/// A transform whose exponents have the `sign` that it holds.
#[derive(Clone, Copy)]
pub(super) struct Direction {
    pub sign: f64,
}

impl Direction {
    /// The cosine and the sine of `numerator / denominator` of a turn.
    pub fn roots(
        self,
        b: &mut Builder,
        numerator: Formula,
        denominator: Dim,
        dtype: DType,
    ) -> Result<[Value; 2]> {
        let angle = (numerator.cast(DType::F64) * (self.sign * TAU) / denominator).build(b)?;
        Ok([of(angle).cos().cast(dtype).build(b)?, of(angle).sin().cast(dtype).build(b)?])
    }

    /// The transform for a length that only the run knows.
    pub fn of_any_length(self, b: &mut Builder, x: Complex) -> Result<Complex> {
        let length = b.shape(x.real)[1];
        let has_small_factors = is_smooth(b, length)?;
        let parts = x.both_parts(b)?;
        let complex = |parts: &[Value]| Complex { real: parts[0], imaginary: Some(parts[1]) };
        let results = b.if_else(
            has_small_factors,
            &parts,
            |b, parts| Ok::<_, Error>(self.in_stages(b, complex(parts))?.both_parts(b)?.to_vec()),
            |b, parts| {
                let powers = Vec::from_iter((0..i64::BITS - 1).map(|exponent| 1_i64 << exponent));
                let powers = b.constant(Tensor::vector(&powers));
                // The least power of two that holds the convolution is twice the last that does not.
                let too_short = of(powers).less(length * 2).select(powers, 1.0);
                let size = greatest_size(b, too_short)? * 2;
                let spectrum =
                    self.by_chirp(b, complex(parts), size, |b, x| self.in_stages(b, x))?;
                Ok(spectrum.both_parts(b)?.to_vec())
            },
        )?;
        Ok(complex(&results))
    }

    /// Bluestein's method. Since `2jk = j^2 + k^2 - (k - j)^2`, a transform is a convolution between two
    /// products by a *chirp*. `transform` does that convolution at a `size` that suits it, which is at
    /// least twice the length.
    pub fn by_chirp(
        self,
        b: &mut Builder,
        x: Complex,
        size: Dim,
        transform: impl Fn(&mut Builder, Complex) -> Result<Complex>,
    ) -> Result<Complex> {
        let length = b.shape(x.real)[1];
        let dtype = b.dtype(x.real);
        let position = b.iota(&[Dim::ONE, size], 1)?;
        let distance = of(position).min(of(size) - position).build(b)?;
        let [cos, sin] =
            self.roots(b, of(distance) * distance % (length * 2), length * 2, dtype)?;
        let first = Span::new(0, length);
        let chirp = [b.slice(cos, 1, first)?, b.slice(sin, 1, first)?];

        let scaled = |b: &mut Builder, part: Formula| {
            of(distance).less(length).select(part / size, 0.0).build(b)
        };
        let filter = Complex { real: scaled(b, of(cos))?, imaginary: Some(scaled(b, -of(sin))?) };
        let response = transform(b, filter)?.both_parts(b)?;
        let signal = x.times(b, chirp, Builder::mul)?;
        let signal = signal.map(|part| b.pad_axis(part, 1, Dim::ZERO, size - length))?;
        let filtered = transform(b, signal)?.times(b, response, Builder::mul)?;
        // With the two parts swapped before and after, a transform is its own inverse.
        let swapped = filtered.swapped(b)?;
        let convolved = transform(b, swapped)?.swapped(b)?;
        convolved.map(|part| b.slice(part, 1, first))?.times(b, chirp, Builder::mul)
    }

    /// Stockham's method, for a length with no prime factor above [`MAX_RADIX`]. Each turn of a loop
    /// takes the greatest factor that one matrix may have, and leaves the results in order.
    fn in_stages(self, b: &mut Builder, x: Complex) -> Result<Complex> {
        let [lines, length] = [0, 1].map(|axis| b.shape(x.real)[axis]);
        let position = b.iota(&[length], 0)?;
        let roots = self.roots(b, of(position), length, b.dtype(x.real))?;
        // With the lines last, even the first stage has runs of several elements.
        let parts = x.map(|part| b.transpose(part, &[1, 0]))?.both_parts(b)?;
        let signal = stack(b, &parts, 0)?;
        let one = b.scalar(DType::I64, 1);
        let starts = of(one).less(length).build(b)?;
        let last = b.while_loop(starts, &[one, signal], &roots, |b, carried, roots| {
            let done = carried[0];
            let rest = (of(length) / done).build(b)?;
            let candidate = (of(b.iota(&[MAX_RADIX.into()], 0)?) + 1.0).build(b)?;
            let factors = (of(rest) % candidate).equal(0.0).select(candidate, 1.0).build(b)?;
            let radix = collapse_all(b, ReduceOp::Max, factors)?;
            let sizes = [radix, b.div(rest, radix)?, done];
            let sizes = stack(b, &sizes, 0)?;
            let sizes = b.read_sizes(sizes)?;
            let next = stage(b, carried[1], [roots[0], roots[1]], [sizes[0], sizes[1], sizes[2]])?;
            let next = b.reshape(next, &[2.into(), length, lines])?;
            let done = b.mul(done, radix)?;
            Ok::<_, Error>((of(done).less(length).build(b)?, vec![done, next]))
        })?;
        let parts =
            Complex { real: pick(b, last[1], 0, 0)?, imaginary: Some(pick(b, last[1], 0, 1)?) };
        parts.map(|part| b.transpose(part, &[1, 0]))
    }
}

/// One stage for `signal[2, radix * rest * done, lines]`, given all the roots of unity of that order.
fn stage(
    b: &mut Builder,
    signal: Value,
    roots: [Value; 2],
    [radix, rest, done]: [Dim; 3],
) -> Result<Value> {
    let run = done * b.shape(signal)[2];
    let look_up = |b: &mut Builder, power: Formula| -> Result<[Value; 2]> {
        let power = power.build(b)?;
        Ok([b.gather(roots[0], 0, power)?, b.gather(roots[1], 0, power)?])
    };
    let product = of(positions(b, 2, 0, radix)?) * positions(b, 2, 1, radix)?;
    let [cos, sin] = look_up(b, product % radix.max(1) * (rest * done))?;
    // A complex matrix, as a real one that takes the real parts and then the imaginary ones.
    let negated = (-of(sin)).build(b)?;
    let halves = [b.concat(&[cos, negated], 1)?, b.concat(&[sin, cos], 1)?];
    let matrix = b.concat(&halves, 0)?;
    let rows = b.reshape(signal, &[radix * 2, rest * run])?;
    let mixed = b.matmul(matrix, rows)?;

    let mixed = b.reshape(mixed, &[2.into(), radix, rest, run])?;
    let mixed = b.transpose(mixed, &[0, 2, 1, 3])?;
    let mixed = Complex { real: pick(b, mixed, 0, 0)?, imaginary: Some(pick(b, mixed, 0, 1)?) };
    let product = of(positions(b, 3, 0, rest)?) * positions(b, 3, 1, radix)?;
    let twiddles = look_up(b, product * done)?;
    let turned = mixed.times(b, twiddles, Builder::mul)?.both_parts(b)?;
    stack(b, &turned, 0)
}

/// Whether a length has no prime factor above [`MAX_RADIX`], as a scalar.
fn is_smooth(b: &mut Builder, length: Dim) -> Result<Value> {
    let primes = (2..=MAX_RADIX).filter(|&number| (2..number).all(|factor| number % factor != 0));
    let powers_of = |prime: i64| {
        let powers = std::iter::successors(Some(prime), move |power| power.checked_mul(prime));
        powers.map(move |power| (prime, power))
    };
    let (primes, powers): (Vec<i64>, Vec<i64>) = primes.flat_map(powers_of).unzip();
    let [primes, powers] = [primes, powers].map(|numbers| b.constant(Tensor::vector(&numbers)));
    let factors = (of(length) % powers).equal(0.0).select(primes, 1.0).build(b)?;
    let smooth_part = collapse_all(b, ReduceOp::Product, factors)?;
    of(smooth_part).equal(length).build(b)
}
