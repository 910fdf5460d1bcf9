//! Integer tensors whose elements are a linear function of their position.

use pdc_ir::{Builder, DType, Dim, Result, Span, Tensor, Value};

/// The greatest coefficient, and the longest formula. Within these, no real size makes an element
/// wrap, which dims cannot do.
const MAX_COEFFICIENT: u64 = 1 << 20;
const MAX_COMPLEXITY: u32 = 32;

/// `offset + sum of digit * stride`, where the digits are those of the row-major position. They
/// need not be the tensor's axes, so a reshape changes nothing.
#[derive(Clone)]
pub(super) struct Affine {
    pub offset: Dim,
    /// Most significant first.
    pub digits: Vec<Digit>,
}

#[derive(Clone, Copy)]
pub(super) struct Digit {
    pub extent: Dim,
    pub stride: Dim,
}

impl Affine {
    /// The form with a stride for each axis of `shape`.
    pub fn new(offset: Dim, shape: &[Dim], strides: impl IntoIterator<Item = Dim>) -> Affine {
        let digits = shape.iter().zip(strides).map(|(&extent, stride)| Digit { extent, stride });
        Affine { offset, digits: digits.filter(|digit| digit.extent != Dim::ONE).collect() }
    }

    pub fn uniform(value: Dim, shape: &[Dim]) -> Affine {
        Affine::new(value, shape, std::iter::repeat(Dim::ZERO))
    }

    /// The form of a constant, if it has one. Exporters store ranges whose length is known.
    pub fn of_constant(tensor: &Tensor) -> Option<Affine> {
        let element = |at: usize| tensor.get(at).to_i128();
        let offset = (tensor.count() > 0).then(|| element(0))?;
        // For each axis that is longer than 1: its size, its step in memory, and its stride.
        let mut axes = Vec::new();
        let mut step = tensor.count();
        for &size in tensor.shape().iter().filter(|&&size| size > 1) {
            step /= size;
            axes.push((size, step, element(step) - offset));
        }
        let expected = |at: usize| {
            axes.iter()
                .map(|&(size, step, stride)| (at / step % size) as i128 * stride)
                .sum::<i128>()
        };
        (0..tensor.count()).all(|at| element(at) - offset == expected(at)).then_some(())?;
        let digit = |&(size, _, stride): &(usize, usize, i128)| {
            Some(Digit { extent: size.into(), stride: i64::try_from(stride).ok()?.into() })
        };
        let digits = axes.iter().map(digit).collect::<Option<_>>()?;
        Some(Affine { offset: (offset as i64).into(), digits })
    }

    /// The value of every element, if they are all the same.
    pub fn as_uniform(&self) -> Option<Dim> {
        self.digits.iter().all(|digit| digit.stride == Dim::ZERO).then_some(self.offset)
    }

    pub fn is_moderate(&self) -> bool {
        self.digits.iter().map(|digit| digit.stride).chain([self.offset]).all(|dim| {
            let is_short = !dim.overflowed() && dim.complexity() <= MAX_COMPLEXITY;
            is_short
                && dim.terms().iter().all(|it| it.coefficient.unsigned_abs() <= MAX_COEFFICIENT)
        })
    }

    /// The stride along each axis of `shape`, if each has one. It is 0 along an axis of size 1.
    pub fn strides(&self, shape: &[Dim]) -> Option<Vec<Dim>> {
        let mut digits: Vec<Digit> = Vec::new();
        for &inner in &self.digits {
            match digits.last_mut() {
                Some(outer) if outer.stride == inner.stride * inner.extent => {
                    *outer = Digit { extent: outer.extent * inner.extent, ..inner };
                }
                _ => digits.push(inner),
            }
        }
        let mut strides = vec![Dim::ZERO; shape.len()];
        for (axis, &size) in shape.iter().enumerate().rev().filter(|(_, size)| **size != Dim::ONE) {
            let Digit { extent, stride } = digits.pop().filter(|_| size != Dim::ZERO)?;
            strides[axis] = stride;
            let (rest, _) = extent.divide_terms(size);
            if extent != size {
                (rest * size == extent).then_some(())?;
                digits.push(Digit { extent: rest, stride: stride * size });
            }
        }
        Some(strides)
    }

    /// The least and the greatest element, if there are any.
    pub fn bounds(&self) -> Option<(Dim, Dim)> {
        self.digits.iter().try_fold((self.offset, self.offset), |(least, greatest), digit| {
            let reach = digit.stride * (digit.extent - 1);
            match digit.stride.range() {
                (0.., _) => Some((least, greatest + reach)),
                (_, ..=0) => Some((least + reach, greatest)),
                _ => None,
            }
        })
    }

    /// Whether each element is known to be a position on an axis of this size.
    pub fn is_within(&self, size: Dim) -> bool {
        self.bounds().is_some_and(|(least, greatest)| {
            Dim::ZERO.at_most(least) == Some(true) && greatest.at_most(size - 1) == Some(true)
        })
    }

    pub fn times(&self, factor: Dim) -> Affine {
        let scaled = |digit: &Digit| Digit { stride: digit.stride * factor, ..*digit };
        Affine { offset: self.offset * factor, digits: self.digits.iter().map(scaled).collect() }
    }

    pub fn plus(&self, other: &Affine, shape: &[Dim]) -> Option<Affine> {
        let pairs = self.strides(shape)?.into_iter().zip(other.strides(shape)?);
        Some(Affine::new(self.offset + other.offset, shape, pairs.map(|(a, b)| a + b)))
    }

    pub fn slice(&self, shape: &[Dim], spans: &[Span]) -> Option<Affine> {
        let pairs = Vec::from_iter(self.strides(shape)?.into_iter().zip(spans));
        let skipped: Dim = pairs.iter().map(|&(stride, span)| stride * span.start).sum();
        let sizes = Vec::from_iter(spans.iter().map(|span| span.size));
        let strides = pairs.iter().map(|&(stride, span)| stride * span.step);
        Some(Affine::new(self.offset + skipped, &sizes, strides))
    }

    /// The elements at row-major positions that are all in range. Unless this counts evenly, each
    /// digit of the `positions` must step one digit of it, as a flattened index does.
    pub fn pick(&self, positions: &Affine) -> Option<Affine> {
        let count = self.digits.iter().map(|digit| digit.extent).product();
        if let Some(strides) = self.strides(&[count]) {
            let scaled = positions.times(strides[0]);
            return Some(Affine { offset: self.offset + scaled.offset, ..scaled });
        }
        let place = |at: usize| self.digits[at + 1..].iter().map(|it| it.extent).product::<Dim>();
        let mut unused = Vec::from_iter(0..self.digits.len());
        let mut digits = positions.digits.clone();
        for digit in digits.iter_mut().filter(|digit| digit.stride != Dim::ZERO) {
            let steps =
                |&at: &usize| (self.digits[at].extent, place(at)) == (digit.extent, digit.stride);
            *digit = self.digits[unused.remove(unused.iter().position(steps)?)];
        }
        (positions.offset == Dim::ZERO).then_some(Affine { offset: self.offset, digits })
    }

    /// Builds it as an `i64` tensor, from an iota for each axis along which it changes.
    pub fn build(&self, b: &mut Builder, shape: &[Dim]) -> Result<Option<Value>> {
        let Some(strides) = self.strides(shape) else { return Ok(None) };
        let mut total = b.dim(DType::I64, self.offset)?;
        for (axis, &stride) in strides.iter().enumerate().filter(|(_, it)| **it != Dim::ZERO) {
            let mut line = vec![Dim::ONE; shape.len()];
            line[axis] = shape[axis];
            let positions = b.iota(&line, axis)?;
            let stride = b.dim(DType::I64, stride)?;
            let term = b.mul(positions, stride)?;
            total = b.add(total, term)?;
        }
        b.broadcast(total, shape).map(Some)
    }
}
