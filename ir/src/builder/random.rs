//! Random tensors. Each element is a hash of its position, so threads do not change the result.

use crate::formula::of;
use crate::{BinaryOp, Builder, DType, Dim, Op, Result, Scalar, Type, Value};

/// The constants of SplitMix64: the step of its counter, and the shift and factor of each round.
const STEP: u64 = 0x9e37_79b9_7f4a_7c15;
const ROUNDS: [(i64, u64); 3] = [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)];

fn word(value: u64) -> Scalar {
    Scalar::Int(value.into())
}

impl Builder {
    /// Scrambles the bits of each `u64` element, one to one.
    pub fn hash(&mut self, mut state: Value) -> Result<Value> {
        for (shift, factor) in ROUNDS {
            let shift = self.scalar_like(state, shift);
            let high = self.binary(BinaryOp::ShiftRight, state, shift)?;
            let folded = self.binary(BinaryOp::Xor, state, high)?;
            state = self.mul_scalar(folded, word(factor))?;
        }
        Ok(state)
    }

    /// Floats that are spread evenly over `0..1`, which does not include 1. They follow from `seed`
    /// and a new [`Op::RandomKey`].
    pub fn uniform(&mut self, ty: &Type, seed: u64) -> Result<Value> {
        let (digits, working) = match ty.dtype {
            DType::BF16 => (8, DType::F32),
            DType::F16 => (11, DType::F32),
            DType::F32 => (24, DType::F32),
            DType::F64 => (53, DType::F64),
            other => return Err(self.error(format!("random numbers are floats, not {other}"))),
        };
        let bits = self.random_bits(&ty.shape, seed)?;
        let whole = of(bits).shift_right(f64::from(64 - digits)).cast(DType::I64);
        (whole.cast(working) * 0.5f64.powi(digits)).cast(ty.dtype).build(self)
    }

    fn random_bits(&mut self, shape: &[Dim], seed: u64) -> Result<Value> {
        let key = self.apply(Op::RandomKey, &[])?;
        let key = self.cast(key, DType::U64)?;
        let seeded = self.add_scalar(key, word(seed))?;
        let start = self.hash(seeded)?;
        let counter = self.iota(&[shape.iter().product()], 0)?;
        let counter = self.reshape(counter, shape)?;
        let counter = self.cast(counter, DType::U64)?;
        let distance = self.mul_scalar(counter, word(STEP))?;
        let state = self.add(start, distance)?;
        self.hash(state)
    }
}
