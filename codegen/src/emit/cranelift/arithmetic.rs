//! Expressions that work lane by lane. Each is written once, for scalar and packed registers alike.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{I32, I32X4};
use cranelift_codegen::ir::{InstBuilder, Value};
use pdc_ir::{BinaryOp, CompareOp, DType, UnaryOp};

use super::emitter::Emitter;
use super::values::{is_packed, is_signed, registers_of};
use crate::Error;
use crate::kernel::{Expr, Kind, Var};

/// An operand, and its bits if it is a constant.
#[derive(Clone, Copy)]
struct Operand {
    value: Value,
    known: Option<u64>,
}

impl Operand {
    fn is_known_number(self, dtype: DType) -> bool {
        self.known.is_some_and(|bits| match dtype {
            DType::F32 => !f32::from_bits(bits as u32).is_nan(),
            _ => !f64::from_bits(bits).is_nan(),
        })
    }
}

fn unsupported(name: &str, dtype: DType) -> Error {
    Error::Internal(format!("no instruction computes {name} of {dtype}"))
}

impl Emitter<'_> {
    pub fn elementwise(&mut self, var: Var, expr: Expr) -> Result<Vec<Value>, Error> {
        let kind = self.kernel.kind(var);
        if let Some(registers) = self.across_widths(expr, kind)? {
            return Ok(registers);
        }
        let operands = expr.operands();
        let is_alike =
            |other: Kind| is_packed(other) && registers_of(other).1 == registers_of(kind).1;
        let stays_scalar = kind.dtype == DType::Bool
            && operands.iter().all(|operand| self.scalar_truths.contains_key(operand));
        let packed = is_packed(kind)
            && !stays_scalar
            && operands.iter().all(|&var| is_alike(self.kernel.kind(var)))
            && self.has_packed_form(expr);
        let mut split = |var| if packed { self.registers(var) } else { self.lanes(var) };
        let pieces: Vec<Vec<Value>> = operands.into_iter().map(&mut split).collect();

        let count = if packed { registers_of(kind).1 } else { kind.lanes };
        let mut results = Vec::with_capacity(count);
        for piece in 0..count {
            let operands: Vec<Value> = pieces.iter().map(|operand| operand[piece]).collect();
            results.push(self.operation(expr, kind.dtype, &operands)?);
        }
        if !packed && kind.dtype == DType::Bool && kind.lanes > 1 {
            self.scalar_truths.insert(var, results.clone());
        }
        Ok(if packed { results } else { self.pack(results, kind) })
    }

    fn has_packed_form(&self, expr: Expr) -> bool {
        match expr {
            Expr::Binary(BinaryOp::Div | BinaryOp::Rem, a, _) => {
                self.kernel.kind(a).dtype.is_float()
            }
            Expr::Binary(BinaryOp::ShiftLeft | BinaryOp::ShiftRight, _, count) => {
                self.constant_bits(count).is_some() || self.kernel.kind(count).dtype.size() < 4
            }
            _ => true,
        }
    }

    /// One register of `expr`, from the matching register of each operand.
    fn operation(&mut self, expr: Expr, dtype: DType, values: &[Value]) -> Result<Value, Error> {
        Ok(match (expr, values) {
            (Expr::Unary(op, _), &[x]) => self.unary(op, dtype, x)?,
            (Expr::Binary(op, left, right), &[a, b]) => {
                let a = Operand { value: a, known: self.constant_bits(left) };
                let b = Operand { value: b, known: self.constant_bits(right) };
                self.binary(op, dtype, a, b)?
            }
            (Expr::MulAdd(..), &[a, b, c]) if !dtype.is_half() => self.mul_add(a, b, c),
            (Expr::Compare(op, left, _), &[a, b]) => {
                self.compare(op, self.kernel.kind(left).dtype, a, b)?
            }
            (Expr::Select(test, then, otherwise), &[condition, a, b]) => {
                let is_float = self.type_of(a).lane_type().is_float();
                match self.definitions[test.0 as usize] {
                    Some(Expr::Compare(CompareOp::Less, left, right)) if is_float => {
                        if (left, right) == (then, otherwise) {
                            self.select_if_less((a, b), a, b)
                        } else if (left, right) == (otherwise, then) {
                            self.select_if_less((b, a), a, b)
                        } else {
                            self.select(condition, a, b)
                        }
                    }
                    _ => self.select(condition, a, b),
                }
            }
            (Expr::Cast(source), &[x]) => {
                let from = self.kernel.kind(source).dtype;
                if from.is_half() || dtype.is_half() {
                    return Err(unsupported(&format!("a cast to {dtype}"), from));
                }
                self.cast(x, from, dtype)
            }
            (Expr::Bitcast(source), &[x]) => {
                let bits = self.reinterpret(x, self.type_like(x, dtype));
                let is_extended = is_signed(self.kernel.kind(source).dtype) == is_signed(dtype);
                if is_extended { bits } else { self.normalize(bits, dtype) }
            }
            _ => return Err(unsupported(&format!("{expr:?}"), dtype)),
        })
    }

    /// Combines the lower half of the lanes with the upper half until one is left.
    pub fn reduce_lanes(&mut self, op: BinaryOp, x: Var) -> Result<Value, Error> {
        let dtype = self.kernel.kind(x).dtype;
        let registers = self.scalar_truths.get(&x).cloned().unwrap_or_else(|| self.registers(x));
        let mut register = self.fold_halves(op, dtype, registers)?;
        if self.type_of(register).is_vector() {
            let ty = self.type_of(register);
            for distance in [2, 1].into_iter().take(ty.lane_count().ilog2() as usize) {
                let rotated = [0, 1, 2, 3].map(|word| (word + distance) % 4);
                let upper = self.shuffle([register; 2], rotated, ty);
                register = self.fold_halves(op, dtype, vec![register, upper])?;
            }
        }
        Ok(self.unpack(register, dtype)[0])
    }

    fn fold_halves(
        &mut self,
        op: BinaryOp,
        dtype: DType,
        mut values: Vec<Value>,
    ) -> Result<Value, Error> {
        let unknown = |value| Operand { value, known: None };
        while values.len() > 1 {
            let upper = values.split_off(values.len() / 2);
            for (low, high) in values.iter_mut().zip(upper) {
                *low = self.binary(op, dtype, unknown(*low), unknown(high))?;
            }
        }
        Ok(values[0])
    }

    fn unary(&mut self, op: UnaryOp, dtype: DType, x: Value) -> Result<Value, Error> {
        let sign: u64 = 1 << (self.type_of(x).lane_bits() - 1);
        let packed = self.type_of(x).is_vector();
        if !dtype.is_float() {
            let result = match op {
                UnaryOp::Not if dtype == DType::Bool => {
                    let truth = self.constant_like(x, if packed { u64::MAX } else { 1 });
                    return Ok(self.builder.ins().bxor(x, truth));
                }
                UnaryOp::Not => self.builder.ins().bnot(x),
                UnaryOp::Neg => self.builder.ins().ineg(x),
                UnaryOp::Abs if is_signed(dtype) => self.builder.ins().iabs(x),
                UnaryOp::Abs => return Ok(x),
                _ => return Err(unsupported(op.name(), dtype)),
            };
            return Ok(self.normalize(result, dtype));
        }
        Ok(match op {
            _ if dtype.is_half() => return Err(unsupported(op.name(), dtype)),
            // Cranelift would compute these masks anew for each register.
            UnaryOp::Neg if packed && self.isa.is_x86 => {
                let sign = self.constant_like(x, sign);
                self.builder.ins().bxor(x, sign)
            }
            UnaryOp::Abs if packed && self.isa.is_x86 => {
                let magnitude = self.constant_like(x, !sign);
                self.builder.ins().band(x, magnitude)
            }
            UnaryOp::Neg => self.builder.ins().fneg(x),
            UnaryOp::Abs => self.builder.ins().fabs(x),
            UnaryOp::Floor => self.builder.ins().floor(x),
            UnaryOp::Ceil => self.builder.ins().ceil(x),
            UnaryOp::Round => self.builder.ins().nearest(x),
            UnaryOp::Sqrt => self.builder.ins().sqrt(x),
            _ => return Err(unsupported(op.name(), dtype)),
        })
    }

    fn binary(
        &mut self,
        op: BinaryOp,
        dtype: DType,
        a: Operand,
        b: Operand,
    ) -> Result<Value, Error> {
        let result = match dtype {
            DType::F16 | DType::BF16 => None,
            DType::F32 | DType::F64 => self.float_binary(op, dtype, a, b),
            _ => self.integer_binary(op, dtype, a, b),
        };
        result.ok_or_else(|| unsupported(op.name(), dtype))
    }

    fn float_binary(
        &mut self,
        op: BinaryOp,
        dtype: DType,
        a: Operand,
        b: Operand,
    ) -> Option<Value> {
        let x = a.value;
        let y = b.value;
        Some(match op {
            BinaryOp::Add => self.builder.ins().fadd(x, y),
            BinaryOp::Sub => self.builder.ins().fsub(x, y),
            BinaryOp::Mul => self.builder.ins().fmul(x, y),
            BinaryOp::Div => self.builder.ins().fdiv(x, y),
            BinaryOp::Min if !self.isa.is_x86 => self.builder.ins().fmin(x, y),
            BinaryOp::Max if !self.isa.is_x86 => self.builder.ins().fmax(x, y),
            BinaryOp::Min | BinaryOp::Max => {
                // x86's instruction passes on a NaN in `kept`, and drops one in `other`.
                let (kept, other) = if a.is_known_number(dtype) { (y, a) } else { (x, b) };
                let order =
                    if op == BinaryOp::Min { (other.value, kept) } else { (kept, other.value) };
                let result = self.select_if_less(order, other.value, kept);
                if other.is_known_number(dtype) { result } else { self.or_nan(result, other.value) }
            }
            _ => return None,
        })
    }

    /// `result`, or NaN where `x` is NaN.
    fn or_nan(&mut self, result: Value, x: Value) -> Value {
        let ty = self.type_of(x);
        let is_nan = self.builder.ins().fcmp(FloatCC::Unordered, x, x);
        if !ty.is_vector() {
            return self.builder.ins().select(is_nan, x, result);
        }
        // A lane of all ones is a NaN.
        let nan = self.reinterpret(is_nan, ty);
        self.builder.ins().bor(result, nan)
    }

    fn integer_binary(
        &mut self,
        op: BinaryOp,
        dtype: DType,
        a: Operand,
        b: Operand,
    ) -> Option<Value> {
        let x = a.value;
        let y = b.value;
        let result = match op {
            BinaryOp::Mul if a.known.is_some() => self.multiply(y, a),
            BinaryOp::Mul => self.multiply(x, b),
            BinaryOp::Div => self.divide(dtype, x, b),
            BinaryOp::Rem => {
                let quotient = self.divide(dtype, x, b);
                let multiple = self.multiply(quotient, b);
                self.builder.ins().isub(x, multiple)
            }
            BinaryOp::ShiftLeft | BinaryOp::ShiftRight => self.shift(op, dtype, x, b),
            _ => self.lanewise_integers(op, dtype, x, y)?,
        };
        let may_overflow = matches!(
            op,
            BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul | BinaryOp::Div | BinaryOp::ShiftLeft
        );
        Some(if may_overflow { self.normalize(result, dtype) } else { result })
    }

    /// The result of `op`, if that is one instruction for lanes of any width.
    pub fn lanewise_integers(
        &mut self,
        op: BinaryOp,
        dtype: DType,
        x: Value,
        y: Value,
    ) -> Option<Value> {
        let ins = self.builder.ins();
        Some(match op {
            BinaryOp::Add => ins.iadd(x, y),
            BinaryOp::Sub => ins.isub(x, y),
            BinaryOp::Min if is_signed(dtype) => ins.smin(x, y),
            BinaryOp::Min => ins.umin(x, y),
            BinaryOp::Max if is_signed(dtype) => ins.smax(x, y),
            BinaryOp::Max => ins.umax(x, y),
            BinaryOp::And => ins.band(x, y),
            BinaryOp::Or => ins.bor(x, y),
            BinaryOp::Xor => ins.bxor(x, y),
            _ => return None,
        })
    }

    fn multiply(&mut self, x: Value, factor: Operand) -> Value {
        match factor.known.filter(|bits| bits.is_power_of_two()) {
            Some(power) => {
                let count = self.constant(I32, power.ilog2().into());
                self.builder.ins().ishl(x, count)
            }
            None => self.builder.ins().imul(x, factor.value),
        }
    }

    /// The quotient of scalars, by instructions that cannot trap.
    fn divide(&mut self, dtype: DType, x: Value, divisor: Operand) -> Value {
        let y = divisor.value;
        let one = self.constant_like(x, 1);
        if !is_signed(dtype) {
            let is_safe = divisor.known.is_some_and(|bits| bits != 0);
            let y = if is_safe { y } else { self.builder.ins().umax(y, one) };
            return self.builder.ins().udiv(x, y);
        }
        match divisor.known.map(|bits| bits as i64) {
            Some(known @ 2..) if dtype == DType::I64 => self.divide_by_reciprocal(x, known as u64),
            Some(..-1 | 1..) => self.builder.ins().sdiv(x, y),
            _ => {
                // 0 traps and -1 can. Multiplying by either serves as well as dividing.
                let successor = self.builder.ins().iadd(y, one);
                let traps = self.builder.ins().icmp(IntCC::UnsignedLessThanOrEqual, successor, one);
                let safe = self.builder.ins().select(traps, one, y);
                let quotient = self.builder.ins().sdiv(x, safe);
                let product = self.builder.ins().imul(x, y);
                self.builder.ins().select(traps, product, quotient)
            }
        }
    }

    /// Divides an `i64` by at least 2, by the method of Granlund and Montgomery. Positions are
    /// divided by sizes in inner loops.
    fn divide_by_reciprocal(&mut self, x: Value, divisor: u64) -> Value {
        let shift = (divisor - 1).ilog2();
        // The reciprocal is above 2^63, so as an `i64` it is 2^64 too low. Adding `x` makes up.
        let reciprocal = (1u128 << (64 + shift)) / u128::from(divisor) + 1;
        let reciprocal = self.constant_like(x, reciprocal as u64);
        let high = self.builder.ins().smulhi(x, reciprocal);
        let high = self.builder.ins().iadd(high, x);
        let floor = self.builder.ins().sshr_imm_u(high, i64::from(shift));
        let is_negative = self.builder.ins().ushr_imm_u(x, 63);
        self.builder.ins().iadd(floor, is_negative)
    }

    fn shift(&mut self, op: BinaryOp, dtype: DType, x: Value, count: Operand) -> Value {
        let last = 8 * dtype.size() as u64 - 1;
        if count.known.is_none() && self.type_of(x).is_vector() {
            return self.shift_by_lanes(op, dtype, x, count.value);
        }
        let amount = match count.known {
            Some(known) => self.constant(I32, known.min(last)),
            None => {
                let last = self.constant_like(x, last);
                self.builder.ins().umin(count.value, last)
            }
        };
        let shifted = match op {
            BinaryOp::ShiftLeft => self.builder.ins().ishl(x, amount),
            // Shifting by one less than the width already leaves nothing but the sign.
            _ if is_signed(dtype) => return self.builder.ins().sshr(x, amount),
            _ => self.builder.ins().ushr(x, amount),
        };
        let zero = self.constant_like(x, 0);
        match count.known {
            Some(known) if known <= last => shifted,
            Some(_) => zero,
            None => {
                let in_range = self.builder.ins().icmp(IntCC::Equal, amount, count.value);
                self.builder.ins().select(in_range, shifted, zero)
            }
        }
    }

    /// Shifts each packed lane by its own count, one bit of that at a time.
    fn shift_by_lanes(&mut self, op: BinaryOp, dtype: DType, mut x: Value, counts: Value) -> Value {
        let width = 8 * dtype.size() as u64;
        let limit = self.constant_like(x, width);
        let counts = self.builder.ins().umin(counts, limit);
        for distance in (0..=width.ilog2()).map(|bit| 1 << bit) {
            let bit = self.constant_like(x, distance);
            let kept = self.builder.ins().band(counts, bit);
            let is_set = self.builder.ins().icmp(IntCC::Equal, kept, bit);
            let shifted = self.shift(op, dtype, x, Operand { value: bit, known: Some(distance) });
            x = self.select(is_set, shifted, x);
        }
        x
    }

    fn mul_add(&mut self, a: Value, b: Value, c: Value) -> Value {
        if self.isa.has_fma {
            return self.builder.ins().fma(a, b, c);
        }
        let product = self.builder.ins().fmul(a, b);
        self.builder.ins().fadd(product, c)
    }

    pub fn compare(
        &mut self,
        op: CompareOp,
        dtype: DType,
        a: Value,
        b: Value,
    ) -> Result<Value, Error> {
        let (float, signed) = match op {
            _ if dtype.is_half() => return Err(unsupported(op.name(), dtype)),
            CompareOp::Equal => (FloatCC::Equal, IntCC::Equal),
            CompareOp::Less => (FloatCC::LessThan, IntCC::SignedLessThan),
            CompareOp::LessEqual => (FloatCC::LessThanOrEqual, IntCC::SignedLessThanOrEqual),
            _ => return Err(unsupported(op.name(), dtype)),
        };
        let outcome = if dtype.is_float() {
            self.builder.ins().fcmp(float, a, b)
        } else {
            self.builder.ins().icmp(if is_signed(dtype) { signed } else { signed.unsigned() }, a, b)
        };
        Ok(self.truth(outcome))
    }

    /// The outcome of a comparison, as a `bool`.
    pub fn truth(&mut self, outcome: Value) -> Value {
        if self.type_of(outcome).is_vector() {
            outcome
        } else {
            self.builder.ins().uextend(I32, outcome)
        }
    }

    pub fn select(&mut self, condition: Value, then: Value, otherwise: Value) -> Value {
        let ty = self.type_of(then);
        if !ty.is_vector() {
            return self.builder.ins().select(condition, then, otherwise);
        }
        let [then, otherwise] = [then, otherwise].map(|value| self.reinterpret(value, I32X4));
        let chosen = if self.isa.is_x86 {
            self.builder.ins().blendv(condition, then, otherwise)
        } else {
            self.builder.ins().bitselect(condition, then, otherwise)
        };
        self.reinterpret(chosen, ty)
    }

    /// Chooses between two floats by their order, in the form that x86 has one instruction for.
    pub fn select_if_less(
        &mut self,
        (a, b): (Value, Value),
        then: Value,
        otherwise: Value,
    ) -> Value {
        let ty = self.type_of(a);
        let less = self.builder.ins().fcmp(FloatCC::LessThan, a, b);
        if !ty.is_vector() {
            return self.builder.ins().select(less, then, otherwise);
        }
        let mask = self.reinterpret(less, ty);
        self.builder.ins().bitselect(mask, then, otherwise)
    }
}
