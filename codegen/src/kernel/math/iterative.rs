//! Exact operations whose number of steps depends on their operands.

use pdc_ir::{BinaryOp, CompareOp, DType, ReduceOp, UnaryOp};

use super::formula::Operand;
use crate::kernel::{KernelBuilder, Var};

impl KernelBuilder {
    /// Runs `step` until it gives `false` in every lane. A step may not change a finished lane.
    fn repeat_while_any(&mut self, step: impl FnOnce(&mut Self) -> Var) {
        let start = self.constant(DType::Bool, true);
        let proceed = self.local(start);
        self.repeat_while(proceed, |k| {
            let unfinished = step(k);
            let any = k.reduce_lanes(ReduceOp::Max, unfinished);
            k.assign(proceed, any);
        });
    }

    /// Squares and multiplies, once for each bit of the exponent.
    pub(super) fn integer_power(&mut self, base: Var, exponent: Var) -> Var {
        // A negative power of 1 or -1 depends only on its parity. Of anything else it is 0.
        let first = self.formula([base, exponent], |[base, exponent]| {
            1.like(base).except(exponent.below(0) & !base.abs().equals(1), 0)
        });
        let bits = self.formula([exponent], |[bits]| bits.except(bits.below(0), bits & 1));
        let [product, square, bits] = [first, base, bits].map(|initial| self.local(initial));
        self.repeat_while_any(|k| {
            let state = [product, square, bits].map(|local| k.read(local));
            let next_product = k.formula(state, |[product, square, bits]| {
                product.except((bits & 1).equals(1), product * square)
            });
            let next_square = k.mul(state[1], state[1]);
            let one = k.constant_like(base, 1);
            let next_bits = k.binary(BinaryOp::ShiftRight, state[2], one);
            k.assign(product, next_product);
            k.assign(square, next_square);
            k.assign(bits, next_bits);
            k.cast(next_bits, DType::Bool)
        });
        self.read(product)
    }

    /// Long division in binary. Each subtraction is of numbers within a factor of two, so is exact.
    pub(super) fn float_remainder(&mut self, a: Var, b: Var) -> Var {
        let divisor = self.unary(UnaryOp::Abs, b);
        // A lane with no answer holds NaN, which ends both loops.
        let dividend = self.formula([a, divisor], |[a, divisor]| {
            a.abs().except(!(a.abs().below(f64::INFINITY) & divisor.above(0.0)), f64::NAN)
        });

        let multiple = self.local(divisor);
        self.repeat_while_any(|k| {
            let current = k.read(multiple);
            let doubled = k.add(current, current);
            let fits = k.compare(CompareOp::LessEqual, doubled, dividend);
            let next = k.select(fits, doubled, current);
            k.assign(multiple, next);
            fits
        });

        let rest = self.local(dividend);
        self.repeat_while_any(|k| {
            let state = [k.read(rest), k.read(multiple), divisor];
            let next_rest = k.formula(state, |[rest, multiple, _]| {
                (rest - multiple).except(rest.below(multiple), rest)
            });
            let halved = k.formula(state, |[_, multiple, divisor]| (multiple * 0.5).max(divisor));
            k.assign(rest, next_rest);
            k.assign(multiple, halved);
            k.compare(CompareOp::LessEqual, divisor, next_rest)
        });
        let rest = self.read(rest);
        self.formula([rest, a], |[rest, a]| rest.times_sign_of(a))
    }
}
