//! How variables lie in registers.
//!
//! Every lane has 32 or 64 bits. Narrower integers are extended by their signedness, and 16-bit
//! floats with zeros. A vector of 32-bit lanes is *packed* four to a register, one of `f64` two to a register,
//! and one of 64-bit integers, which mostly holds addresses, is a list of scalars. `true` is 1 in a scalar, and all ones in a packed lane. A vector of bytes has
//! [another form](super::bytes) as well.

use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::types::{F32, F64, I8X16, I32, I64};
use cranelift_codegen::ir::{Endianness, InstBuilder, MemFlagsData, Type, Value};
use pdc_ir::{Class, DType};

use super::emitter::Emitter;
use crate::kernel::{Expr, Kind, Var};

pub(super) const REGISTER_BYTES: usize = 16;

pub(super) fn is_packed(kind: Kind) -> bool {
    kind.lanes > 1 && lane_type(kind.dtype) != I64
}

pub(super) fn is_signed(dtype: DType) -> bool {
    dtype.class() == Class::Signed
}

pub(super) fn lane_type(dtype: DType) -> Type {
    match dtype {
        DType::F32 => F32,
        DType::F64 => F64,
        DType::I64 | DType::U64 => I64,
        _ => I32,
    }
}

/// The type and number of the registers that hold a variable.
pub(super) fn registers_of(kind: Kind) -> (Type, usize) {
    let lane = lane_type(kind.dtype);
    let per_register = REGISTER_BYTES / lane.bytes() as usize;
    match lane.by(per_register as u32) {
        Some(packed) if is_packed(kind) => (packed, kind.lanes / per_register),
        _ => (lane, kind.lanes),
    }
}

impl Emitter<'_> {
    pub fn type_of(&self, value: Value) -> Type {
        self.builder.func.dfg.value_type(value)
    }

    /// The type for elements of `dtype` in as many lanes as `value` has.
    pub fn type_like(&self, value: Value, dtype: DType) -> Type {
        registers_of(Kind { dtype, lanes: self.type_of(value).lane_count() as usize }).0
    }

    /// A register with the low bits of `bits` in each lane.
    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        if let Some(&value) = self.constants.get(&(ty, bits)) {
            return value;
        }
        let value = match ty {
            I32 => self.builder.ins().iconst(ty, i64::from(bits as u32)),
            I64 => self.builder.ins().iconst(ty, bits as i64),
            F32 => self.builder.ins().f32const(Ieee32::with_bits(bits as u32)),
            F64 => self.builder.ins().f64const(Ieee64::with_bits(bits)),
            _ => {
                // Bytes are given four at a time.
                let width = ty.lane_type().bytes().max(I32.bytes()) as usize;
                let bytes = bits.to_le_bytes()[..width].repeat(REGISTER_BYTES / width);
                let pooled = self.builder.func.dfg.constants.insert(bytes.into());
                self.builder.ins().vconst(ty, pooled)
            }
        };
        self.constants.insert((ty, bits), value);
        value
    }

    pub fn constant_like(&mut self, value: Value, bits: u64) -> Value {
        self.constant(self.type_of(value), bits)
    }

    /// The bits of a constant, extended by its signedness.
    pub fn constant_bits(&self, var: Var) -> Option<u64> {
        let Some(Expr::Constant(bits)) = self.definitions[var.0 as usize] else { return None };
        let dtype = self.kernel.kind(var).dtype;
        let spare = if is_signed(dtype) { 64 - 8 * dtype.size() } else { 0 };
        Some(((bits << spare) as i64 >> spare) as u64)
    }

    pub fn registers(&mut self, var: Var) -> Vec<Value> {
        let kind = self.kernel.kind(var);
        let (ty, count) = registers_of(kind);
        match self.constant_bits(var) {
            Some(1) if kind.dtype == DType::Bool && is_packed(kind) => {
                vec![self.constant(ty, u64::MAX); count]
            }
            Some(bits) => vec![self.constant(ty, bits); count],
            None if self.definitions[var.0 as usize] == Some(Expr::Ramp) => {
                (0..count).map(|lane| self.constant(ty, lane as u64)).collect()
            }
            None => self.values[var.0 as usize].clone(),
        }
    }

    pub fn scalar(&mut self, var: Var) -> Value {
        self.registers(var)[0]
    }

    /// Each lane of a variable, as a scalar.
    pub fn lanes(&mut self, var: Var) -> Vec<Value> {
        let Kind { dtype, lanes } = self.kernel.kind(var);
        if let Some(bits) = self.constant_bits(var) {
            return vec![self.constant(lane_type(dtype), bits); lanes];
        }
        if let Some(lanes) = self.scalar_truths.get(&var) {
            return lanes.clone();
        }
        let registers = self.registers(var);
        registers.into_iter().flat_map(|register| self.unpack(register, dtype)).collect()
    }

    pub fn unpack(&mut self, mut register: Value, dtype: DType) -> Vec<Value> {
        if !self.type_of(register).is_vector() {
            return vec![register];
        }
        if dtype == DType::Bool {
            register = self.cast(register, DType::Bool, DType::U8);
        }
        let lanes = self.type_of(register).lane_count() as u8;
        (0..lanes).map(|lane| self.builder.ins().extractlane(register, lane)).collect()
    }

    /// The registers of a variable with these lanes.
    pub fn pack(&mut self, lanes: Vec<Value>, kind: Kind) -> Vec<Value> {
        if !is_packed(kind) {
            return lanes;
        }
        let (ty, _) = registers_of(kind);
        let pack = |lanes: &[Value]| {
            let mut register = self.builder.ins().scalar_to_vector(ty, lanes[0]);
            for (position, &lane) in lanes.iter().enumerate().skip(1) {
                register = self.builder.ins().insertlane(register, lane, position as u8);
            }
            self.spread_truth(register, kind.dtype)
        };
        lanes.chunks(ty.lane_count() as usize).map(pack).collect()
    }

    pub fn splat(&mut self, x: Var, kind: Kind) -> Vec<Value> {
        let (ty, count) = registers_of(kind);
        let mut register = self.scalar(x);
        if is_packed(kind) {
            register = self.builder.ins().splat(ty, register);
            register = self.spread_truth(register, kind.dtype);
        }
        vec![register; count]
    }

    /// Turns the ones of packed `bool` scalars into masks.
    fn spread_truth(&mut self, register: Value, dtype: DType) -> Value {
        if dtype == DType::Bool { self.builder.ins().ineg(register) } else { register }
    }

    /// A register of the type `ty`, with these 32-bit words of `a` and, from 4 on, of `b`.
    pub fn shuffle(&mut self, [a, b]: [Value; 2], words: [u8; 4], ty: Type) -> Value {
        let sources = Vec::from_iter((0..16).map(|byte| 4 * words[byte / 4] + byte as u8 % 4));
        let sources = self.builder.func.dfg.immediates.push(sources.into());
        let [a, b] = [a, b].map(|register| self.reinterpret(register, I8X16));
        let shuffled = self.builder.ins().shuffle(a, b, sources);
        self.reinterpret(shuffled, ty)
    }

    /// The same bits as another type.
    pub fn reinterpret(&mut self, value: Value, ty: Type) -> Value {
        if self.type_of(value) == ty {
            return value;
        }
        let flags = MemFlagsData::new().with_endianness(Endianness::Little);
        self.builder.ins().bitcast(ty, flags, value)
    }

    /// Extends the low bits of each lane, which hold an element of `dtype`.
    pub fn normalize(&mut self, value: Value, dtype: DType) -> Value {
        let bits = 8 * dtype.size() as u64;
        if bits >= 32 {
            value
        } else if is_signed(dtype) {
            let spare = self.constant(I32, 32 - bits);
            let raised = self.builder.ins().ishl(value, spare);
            self.builder.ins().sshr(raised, spare)
        } else {
            let mask = self.constant_like(value, (1 << bits) - 1);
            self.builder.ins().band(value, mask)
        }
    }
}
