//! Recipes for quantised values.
//!
//! Most scales are powers of two. Everything is then exact, ties included, so no code may differ.
//! Only a value that rounding has made inexact may fall on the next step.

use pdc_compiler::ir::formula::of;
use pdc_compiler::ir::{
    Code, DType, Dim, Granularity, Op, Quantization, ReduceOp, Scalar, Tensor, Type, UnaryOp, Value,
};
use pdc_ops::quantize::rounded_to_bytes;

use super::{Bound, Failure, Item, Made, Scope, contraction, suits};

const BYTES: &[Code] = &[Code::U8, Code::U8, Code::I8];
const WEIGHTS: &[Code] = &[Code::I8, Code::I8, Code::U8, Code::U4, Code::U4, Code::I4];
const RARE_WEIGHTS: &[Code] = &[Code::U2, Code::I2, Code::I16, Code::F4E2M1, Code::Nf4];

/// A quantisation with constant parameters.
#[derive(Clone, Copy)]
struct Form {
    quantization: Quantization,
    scale: Value,
    zero: Value,
    /// That of the scales.
    step: Bound,
}

/// A product or a convolution of quantised operands, which is most often quantised again.
pub(super) fn product(s: &mut Scope) -> Made {
    s.world.quantizes_factors = true;
    let y = if s.one_in(2) { contraction::matmul(s) } else { contraction::conv(s) };
    s.world.quantizes_factors = false;
    if s.one_in(4) { y } else { s.through_bytes(y?) }
}

/// To any code and back.
pub(super) fn round_trip(s: &mut Scope) -> Made {
    let x = s.pick_where(|ty| ty.dtype.is_float())?;
    let code = s.one_of(Code::ALL);
    suits(code.can_round() && code != Code::I32)?;
    let granularity = s.granularity(&s.ty(x));
    let form = s.form(&s.ty(x), Quantization { code, granularity })?;
    s.through(x, form)
}

/// A sum, a product or a join of two tensors of bytes.
pub(super) fn pair(s: &mut Scope) -> Made {
    let (x, axis) = s.pick_axis()?;
    let x = s.converted(x, DType::F32)?;
    let y = s.operand(&s.ty(x))?;
    let x = s.through_bytes(x)?;
    let y = s.through_bytes(y)?;
    let both = if s.one_in(3) {
        Item { value: s.b.concat(&[x.value, y.value], axis)?, bound: x.bound.join(y.bound) }
    } else {
        s.blend(x, y)?
    };
    s.through_bytes(both)
}

/// The greatest or the mean of each window of bytes, perhaps with the same scale after as before.
pub(super) fn pool(s: &mut Scope) -> Made {
    let (x, axis) = s.pick_axis()?;
    let x = s.converted(x, DType::F32)?;
    let form = s.byte_form()?;
    let x = s.through(x, form)?;
    let taps = s.one_of(&[2, 2, 3, 4]);
    let window = s.window(s.shape(x)[axis], taps);
    let is_max = s.one_in(2);
    let fill = s.b.scalar(DType::F32, if is_max { f64::NEG_INFINITY } else { 0.0 });
    let windows = s.b.windows(x.value, axis, &[taps.into()], &[window], fill)?;
    s.has_room(s.b.shape(windows))?;
    let last = s.b.rank(x.value);
    let (value, bound) = if is_max {
        (s.b.reduce(ReduceOp::Max, windows, &[last])?, x.bound)
    } else {
        let share = Bound::exact(1.0 / taps as f64, 2);
        let mean = x.bound.summed(taps, DType::F32).times(share);
        (s.b.mean(windows, &[last])?, if taps == 3 { mean.inexact(2.0, DType::F32) } else { mean })
    };
    // A window may hold only padding, whose infinity only the exact way back to bytes bounds.
    suits(bound.is_exact() || !is_max)?;
    let after = if s.one_in(2) { form } else { s.byte_form()? };
    let bound = Bound { magnitude: if is_max { f64::MAX } else { bound.magnitude }, ..bound };
    let pooled = Item { value: s.b.squeeze(value, &[last])?, bound };
    s.through(pooled, after)
}

/// Rows or columns of a quantised table.
pub(super) fn lookup(s: &mut Scope) -> Made {
    let shape = [s.small_size(), s.any_size()];
    let table = s.quantized_weights(&Type::new(DType::F32, shape))?;
    let axis = usize::from(s.one_in(4));
    suits(shape[axis] != Dim::ZERO)?;
    let count = s.any_size();
    s.has_room(&s.ty(table).with_dim(axis, count).shape)?;
    let numbers = s.data(&Type::new(DType::I64, [count]))?;
    let indices = s.modulo(numbers.value, shape[axis])?;
    Ok(Item { value: s.b.gather(table.value, axis, indices)?, ..table })
}

impl Scope<'_> {
    /// The left operand of a quantised product.
    pub(super) fn quantized_factor(&mut self, x: Item) -> Made {
        let ty = self.ty(x);
        match self.random.usize(..8) {
            0 => Ok(x),
            1 => {
                let block = self.one_of(&[16, 32]);
                let value = self.b.apply(Op::MayQuantize { block }, &[x.value])?;
                let error = x.bound.error + x.bound.magnitude / 127.0;
                Ok(Item { value, bound: Bound { error, ..x.bound } })
            }
            2 | 3 if x.bound.is_exact() => {
                // A planted NaN or infinity would become the scale. An integer sum times that is NaN
                // even in a window of padding, whose floats are zeros.
                let is_tame = of(x.value).abs().at_most(x.bound.magnitude);
                let tame = is_tame.select(x.value, 0.0).build(self.b)?;
                let value = rounded_to_bytes(self.b, tame)?;
                let magnitude = 2.0 * x.bound.magnitude;
                self.item(value, Bound { magnitude, ..x.bound }.inexact(2.0, DType::F32))
            }
            // New bytes have all their bits in use, which reaches the extremes of a kernel.
            4 | 5 => {
                let form = self.byte_form()?;
                let codes = self.data(&ty.with_dtype(form.quantization.code.dtype()))?;
                self.dequantized(codes.value, form)
            }
            _ => self.through_bytes(x),
        }
    }

    /// Constant codes, packed if they are short, as the floats of this type.
    pub(super) fn quantized_weights(&mut self, ty: &Type) -> Made {
        self.has_room(&ty.shape)?;
        let shape = ty.static_shape().ok_or(Failure::Unfit)?;
        let choices = if self.one_in(8) { RARE_WEIGHTS } else { WEIGHTS };
        let code = self.one_of(choices);
        let codes = self.codes(code, &shape);
        let codes = if code.bits() < 8 {
            let bytes = self.b.constant(code.pack(&codes)?);
            self.b.unpack_codes(bytes, code, shape[shape.len() - 1])?
        } else {
            self.b.constant(codes)
        };
        let granularity = self.granularity(ty);
        let form = self.form(ty, Quantization { code, granularity })?;
        self.dequantized(codes, form)
    }

    /// Any codes, or only the two extremes.
    fn codes(&mut self, code: Code, shape: &[usize]) -> Tensor {
        let (least, greatest) = code.range().unwrap_or((0, 15));
        let are_extreme = self.one_in(6);
        Tensor::from_fn(code.dtype(), shape, |_| match are_extreme {
            true => self.one_of(&[least, greatest]).into(),
            false => self.random.i32(least..=greatest).into(),
        })
    }

    fn granularity(&mut self, ty: &Type) -> Granularity {
        let Some(last) = ty.rank().checked_sub(1) else { return Granularity::Tensor };
        let any = self.random.usize(..=last);
        let axis = self.one_of(&[0, last, any]);
        let size = self.one_of(&[1, 3, 16, 16, 32, 32]);
        let choices = [Granularity::Axis(axis), Granularity::Blocks { axis, size }];
        let granularity = self.one_of(&[Granularity::Tensor, choices[0], choices[0], choices[1]]);
        let shape = granularity.parameter_shape(ty).unwrap();
        let is_static = shape.iter().all(|size| size.as_size().is_some());
        if is_static { granularity } else { Granularity::Tensor }
    }

    fn byte_form(&mut self) -> Made<Form> {
        let code = self.one_of(BYTES);
        self.form(&Type::scalar(DType::F32), Quantization::per_tensor(code))
    }

    fn form(&mut self, ty: &Type, quantization: Quantization) -> Made<Form> {
        let code = quantization.code;
        let shape = quantization.granularity.parameter_shape(ty)?;
        let shape = Type { dtype: ty.dtype, shape }.static_shape().ok_or(Failure::Unfit)?;
        let fraction_bits = code.bits() as i32 / 2 + self.random.i32(0..2);
        let least = 0.5_f64.powi(fraction_bits);
        let is_exact = ty.dtype != DType::F32 || !self.one_in(4);
        let sign = if self.one_in(12) { -1.0 } else { 1.0 };
        let scale = Tensor::from_fn(ty.dtype, &shape, |_| {
            let factor = if is_exact { self.one_of(&[1.0, 2.0]) } else { 1.0 + self.random.f64() };
            Scalar::Float(sign * factor * least)
        });
        let step = Bound::exact(2.0 * least, fraction_bits);
        let step = if is_exact { step } else { Bound { error: step.magnitude * 4e-7, ..step } };

        let zero = match code.range() {
            None => Tensor::from_fn(ty.dtype, &shape, |_| 0.into()),
            Some((least, greatest)) if self.one_in(2) => {
                Tensor::from_fn(code.dtype(), &shape, |_| ((least + greatest + 1) / 2).into())
            }
            Some(_) => self.codes(code, &shape),
        };
        Ok(Form { quantization, scale: self.b.constant(scale), zero: self.b.constant(zero), step })
    }

    fn dequantized(&mut self, codes: Value, form: Form) -> Made {
        let code = form.quantization.code;
        let steps = match code.range() {
            Some((least, greatest)) => Bound::exact(f64::from(greatest - least), 0),
            None if code == Code::F4E2M1 => Bound::exact(6.0, 1),
            None => Bound::UNIT.inexact(1.0, DType::F32),
        };
        let value = self.b.dequantize(codes, form.scale, form.zero, form.quantization)?;
        self.item(value, steps.times(form.step))
    }

    fn through_bytes(&mut self, x: Item) -> Made {
        let form = self.byte_form()?;
        self.through(x, form)
    }

    /// Quantises and dequantises.
    fn through(&mut self, x: Item, form: Form) -> Made {
        let Form { quantization, scale, zero, step } = form;
        let codes = self.b.quantize(x.value, scale, zero, quantization)?;
        let mut y = self.dequantized(codes, form)?;
        if quantization.code.range().is_none() {
            // A small float is no finer than what it is rounded from.
            suits(x.bound.is_exact() && step.is_exact())?;
            let bound = x.bound.join(step);
            return self.item(y.value, Bound { magnitude: 2.0 * bound.magnitude, ..bound });
        }
        y.bound.magnitude = y.bound.magnitude.min(x.bound.magnitude + step.magnitude);
        if x.bound.is_exact() {
            if self.depth == 0 && self.one_in(4) {
                self.world.outputs.push(Item { value: codes, bound: Bound::UNIT });
            }
            return Ok(y);
        }
        if self.depth == 0 && self.one_in(2) {
            // The distance to the step that was chosen does not jump at a tie. So it shows a wrong
            // step wherever the noise in `x` is too small to be the cause.
            let difference = self.b.sub(y.value, x.value)?;
            let distance = self.b.unary(UnaryOp::Abs, difference)?;
            let bound = x.bound.plus(y.bound).inexact(4.0, self.dtype(x));
            let distance = self.item(distance, bound)?;
            self.world.outputs.push(distance);
        }
        y.bound.error += x.bound.error + step.magnitude / 2.0;
        Ok(y)
    }
}
