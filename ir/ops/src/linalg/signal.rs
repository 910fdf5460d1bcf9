//! Fourier transforms as matrix products, and the windows and filters that go with them.

use std::f64::consts::TAU;

use pdc_ir::formula::of;
use pdc_ir::{Builder, Condition, DType, Dim, Result, Span, Value};

use super::long_transforms::Direction;
use crate::tensor::{pick, positions, stack};

/// The longest transform that is done by one matrix. A longer one is made of shorter ones.
const MAX_UNSPLIT_LENGTH: usize = 512;

/// Complex numbers, as two tensors of one shape.
#[derive(Clone, Copy)]
pub struct Complex {
    /// The real parts.
    pub real: Value,
    /// `None` for real numbers.
    pub imaginary: Option<Value>,
}

impl Complex {
    /// The numbers in `x`, whose last axis has a real part and perhaps an imaginary one.
    pub fn unpack(b: &mut Builder, x: Value) -> Result<Complex> {
        let last = b.rank(x).max(1) - 1;
        let parts = b.size(x, last)?;
        let message = format!("the last axis of {} must have size 1 or 2", b.ty(x));
        b.require(Condition::equal((parts - 1) * (parts - 2), 0), message)?;
        let real = pick(b, x, last, 0)?;
        if parts == Dim::ONE {
            return Ok(Complex { real, imaginary: None });
        }
        let pairs = b.pad_axis(x, last, Dim::ZERO, Dim::from(2) - parts)?;
        Ok(Complex { real, imaginary: Some(pick(b, pairs, last, 1)?) })
    }

    /// Undoes [`unpack`](Self::unpack).
    pub fn pack(self, b: &mut Builder) -> Result<Value> {
        let parts: Vec<Value> = [self.real].into_iter().chain(self.imaginary).collect();
        stack(b, &parts, b.rank(self.real))
    }

    /// Applies a linear map with real coefficients.
    pub fn map(self, mut map: impl FnMut(Value) -> Result<Value>) -> Result<Complex> {
        Ok(Complex { real: map(self.real)?, imaginary: self.imaginary.map(map).transpose()? })
    }

    /// The real parts, and the imaginary ones even if those are zeros.
    pub(super) fn both_parts(self, b: &mut Builder) -> Result<[Value; 2]> {
        let ty = b.ty(self.real).clone();
        Ok([self.real, self.imaginary.map_or_else(|| b.full(&ty, 0), Ok)?])
    }

    /// The numbers with each part in the other's place.
    pub(super) fn swapped(self, b: &mut Builder) -> Result<Complex> {
        let [real, imaginary] = self.both_parts(b)?;
        Ok(Complex { real: imaginary, imaginary: Some(real) })
    }

    /// The complex product by `cos + i sin`, given the product of real tensors.
    pub(super) fn times(
        self,
        b: &mut Builder,
        [cos, sin]: [Value; 2],
        product: fn(&mut Builder, Value, Value) -> Result<Value>,
    ) -> Result<Complex> {
        let mut real = product(b, self.real, cos)?;
        let mut imaginary = product(b, self.real, sin)?;
        if let Some(own) = self.imaginary {
            real = (of(real) - product(b, own, sin)?).build(b)?;
            imaginary = (of(imaginary) + product(b, own, cos)?).build(b)?;
        }
        Ok(Complex { real, imaginary: Some(imaginary) })
    }
}

/// A discrete Fourier transform along the last axis, which is cut or padded to its length.
#[derive(Clone, Copy)]
pub struct Fourier {
    /// The number of samples in the signal.
    pub length: Dim,
    /// Whether it takes a spectrum to a signal.
    pub inverse: bool,
    /// Whether the signal is real, and its spectrum only the half that does not repeat.
    pub one_sided: bool,
}

impl Fourier {
    /// The spectrum of a signal or, if it is the inverse, the signal of a spectrum.
    pub fn apply(self, b: &mut Builder, x: Complex) -> Result<Complex> {
        let last = b.rank(x.real) - 1;
        let length = self.length;
        b.require(Condition::at_most(1, length), "a Fourier transform needs a positive length")?;
        let bins = if self.one_sided { length.floor_div(2) + 1 } else { length };
        let (taken, given) = if self.inverse { (bins, length) } else { (length, bins) };
        let taken = taken.min(b.shape(x.real)[last]);
        let mut x = x.map(|part| b.slice(part, last, Span::new(0, taken)))?;
        if !self.inverse {
            return self.sums(b, x, length, given);
        }
        let mut factor = 1.0 / of(length);
        if self.one_sided {
            // Each bin also stands for its mirror image, but for those that are their own.
            let bin = b.iota(&[taken], 0)?;
            factor = factor * (of(bin) * 2.0 % length).equal(0.0).select(1.0, 2.0);
        }
        let factor = factor.cast(b.dtype(x.real)).build(b)?;
        x = x.map(|part| b.mul(part, factor))?;
        let signal = self.sums(b, x, length, given)?;
        Ok(if self.one_sided { Complex { imaginary: None, ..signal } } else { signal })
    }

    /// The first `count` unscaled results of a transform of this `length`, of at most as many inputs.
    fn sums(self, b: &mut Builder, x: Complex, length: Dim, count: Dim) -> Result<Complex> {
        let last = b.rank(x.real) - 1;
        let dtype = b.dtype(x.real);
        let batch = b.shape(x.real)[..last].to_vec();
        let inputs = b.shape(x.real)[last];
        if length.range().1 <= MAX_UNSPLIT_LENGTH as i64 {
            let roots = self.roots(b, [inputs, count], length, dtype)?;
            return x.times(b, roots, Builder::matmul);
        }
        let lines: Dim = batch.iter().product();
        let x = x.map(|part| {
            let padded = b.pad_axis(part, last, Dim::ZERO, length - inputs)?;
            b.reshape(padded, &[lines, length])
        })?;
        let spectrum = match (factors(length), length.as_size()) {
            (Some(factors), _) => self.split(b, x, factors)?,
            (None, Some(fixed)) => {
                let size = fixed.checked_mul(2).and_then(usize::checked_next_power_of_two);
                let size = size.ok_or_else(|| b.error("the Fourier transform is too long"))?.into();
                self.direction().by_chirp(b, x, size, |b, x| self.sums(b, x, size, size))?
            }
            (None, None) => self.direction().of_any_length(b, x)?,
        };
        spectrum.map(|part| {
            let results = b.reshape(part, &[&batch[..], &[length]].concat())?;
            b.slice(results, last, Span::new(0, count))
        })
    }

    /// Cooley and Tukey's step, for `x[lines, rows * columns]`: transform the columns, turn each
    /// element, and transform the rows.
    fn split(self, b: &mut Builder, x: Complex, [rows, columns]: [Dim; 2]) -> Result<Complex> {
        let lines = b.shape(x.real)[0];
        let x = x.map(|part| {
            let matrices = b.reshape(part, &[lines, rows, columns])?;
            b.transpose(matrices, &[0, 2, 1])
        })?;
        let x = self.sums(b, x, rows, rows)?;
        let twiddles = self.roots(b, [columns, rows], rows * columns, b.dtype(x.real))?;
        let x = x.times(b, twiddles, Builder::mul)?.map(|part| b.transpose(part, &[0, 2, 1]))?;
        self.sums(b, x, columns, columns)?.map(|part| b.transpose(part, &[0, 2, 1]))
    }

    fn direction(self) -> Direction {
        Direction { sign: if self.inverse { 1.0 } else { -1.0 } }
    }

    /// The matrix whose element `(j, k)` is the power `j * k` of a root of unity, in two parts.
    fn roots(
        self,
        b: &mut Builder,
        shape: [Dim; 2],
        length: Dim,
        dtype: DType,
    ) -> Result<[Value; 2]> {
        let power = (of(b.iota(&shape, 0)?) * b.iota(&shape, 1)? % length).build(b)?;
        let power = b.reshape(power, &[shape[0] * shape[1]])?;
        let position = b.iota(&[length], 0)?;
        let [cos, sin] = self.direction().roots(b, of(position), length, dtype)?;
        let mut matrix = |table: Value| {
            let elements = b.gather(table, 0, power)?;
            b.reshape(elements, &shape)
        };
        Ok([matrix(cos)?, matrix(sin)?])
    }
}

/// Two factors of a length that is worth splitting, the first as large as one matrix should be.
fn factors(length: Dim) -> Option<[Dim; 2]> {
    let length = length.as_size().filter(|&length| length > MAX_UNSPLIT_LENGTH)?;
    let first =
        (2..=length.isqrt().min(MAX_UNSPLIT_LENGTH)).rfind(|factor| length % factor == 0)?;
    Some([first.into(), (length / first).into()])
}

/// The `f64` window `a[0] + a[1] cos(t) + a[2] cos(2t) + ...`, where `t` makes one turn from the
/// first element to the last or, if it is `periodic`, to one past the last.
pub fn cosine_window(
    b: &mut Builder,
    size: Dim,
    coefficients: &[f64],
    periodic: bool,
) -> Result<Value> {
    let period = if periodic { size } else { size - 1 };
    let angle = (of(b.iota(&[size], 0)?).cast(DType::F64) * TAU / period).build(b)?;
    let mut window = of(coefficients[0]);
    for (harmonic, &coefficient) in coefficients.iter().enumerate().skip(1) {
        window = window + (of(angle) * harmonic as f64).cos() * coefficient;
    }
    window.build(b)
}

/// The `f64` matrix `[length / 2 + 1, bands]` of triangular filters over a spectrum, spaced evenly
/// on the mel scale. The sample rate and the edges of the range are scalars in hertz.
pub fn mel_filters(
    b: &mut Builder,
    bands: Dim,
    length: Dim,
    [rate, low, high]: [Value; 3],
) -> Result<Value> {
    // The scale's constant factor cancels on the way back to hertz.
    const CORNER_HERTZ: f64 = 700.0;
    let mel = |hertz: Value| (of(hertz).cast(DType::F64) / CORNER_HERTZ).log1p();
    let spacing = (mel(high) - mel(low)) / (bands + 2);
    let band = positions(b, 2, 1, bands)?;
    let mut corner = |offset: f64| {
        let point = (of(band).cast(DType::F64) + offset) * spacing.clone() + mel(low);
        (point.expm1() * CORNER_HERTZ * (length + 1) / of(rate).cast(DType::F64)).floor().build(b)
    };
    let left = corner(0.0)?;
    let peak = corner(1.0)?;
    let right = corner(2.0)?;
    let bin = of(positions(b, 2, 0, length.floor_div(2) + 1)?).cast(DType::F64).build(b)?;
    let rising = (of(bin) - left) / (of(peak) - left).max(1.0);
    let falling = (of(right) - bin) / (of(right) - peak).max(1.0);
    let slopes = of(bin).less(peak).select(rising, falling).max(0.0);
    of(bin).equal(peak).select(1.0, slopes).build(b)
}
