//! Loads and stores. None touches a byte outside the elements that it names.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8X16, I32, I32X4, I64X2};
use cranelift_codegen::ir::{BlockArg, InstBuilder, MemFlagsData, Value};
use pdc_ir::DType;

use super::emitter::Emitter;
use super::values::{is_packed, is_signed, lane_type, registers_of};
use crate::kernel::{Address, Buffer, Kind, Var};

/// Accesses are in bounds, and aligned only to their element.
pub(super) const ACCESS: MemFlagsData = MemFlagsData::new().with_notrap();

const REGISTER_BYTES: i32 = 16;

/// An address and a displacement from it, in bytes.
type Place = (Value, i32);

/// Where the lanes of an access are.
enum Layout {
    /// Adjacent from this address on, and packed in registers.
    Packed(Value),
    /// Each at its own place.
    Lanes(Vec<Place>),
}

/// The type whose bytes stand for `dtype` in memory.
fn stored(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::U8 } else { dtype }
}

impl Emitter<'_> {
    pub fn load(&mut self, buffer: Buffer, address: Address, kind: Kind) -> Vec<Value> {
        let in_memory = Kind { dtype: stored(kind.dtype), ..kind };
        let registers = self.access(buffer, address, kind, |emitter, layout| match layout {
            Layout::Packed(start) => emitter.load_packed(start, in_memory),
            Layout::Lanes(places) => {
                let load = |place| emitter.load_scalar(place, in_memory.dtype);
                let lanes = places.into_iter().map(load).collect();
                emitter.pack(lanes, in_memory)
            }
        });
        registers.into_iter().map(|value| self.cast(value, in_memory.dtype, kind.dtype)).collect()
    }

    pub fn store(&mut self, buffer: Buffer, address: Address, var: Var) {
        let kind = self.kernel.kind(var);
        self.access(buffer, address, kind, |emitter, layout| {
            match layout {
                Layout::Packed(start) => emitter.store_packed(start, var),
                Layout::Lanes(places) => {
                    for (place, lane) in places.into_iter().zip(emitter.lanes(var)) {
                        emitter.store_scalar(place, kind.dtype, lane);
                    }
                }
            }
            Vec::new()
        });
    }

    pub fn element_address(&mut self, buffer: Buffer, offset: Var) -> Value {
        let offset = self.scalar(offset);
        self.advance(self.buffers[&buffer], buffer, offset)
    }

    /// An address in `buffer`, moved by so many elements.
    fn advance(&mut self, address: Value, buffer: Buffer, elements: Value) -> Value {
        let bytes = match self.kernel.buffers[buffer.0 as usize].size().ilog2() {
            0 => elements,
            shift => self.builder.ins().ishl_imm_u(elements, i64::from(shift)),
        };
        self.builder.ins().iadd(address, bytes)
    }

    /// Emits `transfer` for each layout that the address may have, and merges its results.
    fn access(
        &mut self,
        buffer: Buffer,
        address: Address,
        kind: Kind,
        transfer: impl Fn(&mut Self, Layout) -> Vec<Value>,
    ) -> Vec<Value> {
        let (offset, stride) = match address {
            Address::Strided { offset, stride }
                if is_packed(kind) && self.constant_bits(stride).is_none() =>
            {
                (offset, self.scalar(stride))
            }
            _ => {
                let layout = self.layout(buffer, address, kind);
                return transfer(self, layout);
            }
        };
        let [adjacent, apart, after] = self.blocks();
        let is_adjacent = self.builder.ins().icmp_imm_s(IntCC::Equal, stride, 1);
        self.builder.ins().brif(is_adjacent, adjacent, &[], apart, &[]);
        self.builder.set_cold_block(apart);
        let mut results = Vec::new();
        for (block, address) in [(adjacent, Address::Contiguous(offset)), (apart, address)] {
            self.enter(block);
            let layout = self.layout(buffer, address, kind);
            results = transfer(self, layout);
            let arguments: Vec<BlockArg> = results.iter().map(|&value| value.into()).collect();
            self.builder.ins().jump(after, &arguments);
        }
        let (ty, _) = registers_of(kind);
        let merged = results.iter().map(|_| self.builder.append_block_param(after, ty)).collect();
        self.enter(after);
        merged
    }

    fn layout(&mut self, buffer: Buffer, address: Address, kind: Kind) -> Layout {
        let evenly = |start: Value, step: i16| {
            if step == 1 && is_packed(kind) {
                return Layout::Packed(start);
            }
            let bytes = i32::from(step) * kind.dtype.size() as i32;
            Layout::Lanes((0..kind.lanes as i32).map(|lane| (start, lane * bytes)).collect())
        };
        match address {
            Address::Contiguous(offset) => evenly(self.element_address(buffer, offset), 1),
            Address::Strided { offset, stride } => {
                let mut address = self.element_address(buffer, offset);
                let known = self.constant_bits(stride).map(|bits| i16::try_from(bits as i64));
                if let Some(Ok(step)) = known {
                    return evenly(address, step);
                }
                let stride = self.scalar(stride);
                let mut places = vec![(address, 0)];
                for _ in 1..kind.lanes {
                    address = self.advance(address, buffer, stride);
                    places.push((address, 0));
                }
                Layout::Lanes(places)
            }
            Address::Scattered(offsets) => {
                let base = self.buffers[&buffer];
                let offsets = self.lanes(offsets);
                let place = |offset| (self.advance(base, buffer, offset), 0);
                Layout::Lanes(offsets.into_iter().map(place).collect())
            }
        }
    }

    fn load_scalar(&mut self, (address, offset): Place, dtype: DType) -> Value {
        let ins = self.builder.ins();
        match (dtype.size(), is_signed(dtype)) {
            (1, true) => ins.sload8(I32, ACCESS, address, offset),
            (1, false) => ins.uload8(I32, ACCESS, address, offset),
            (2, true) => ins.sload16(I32, ACCESS, address, offset),
            (2, false) => ins.uload16(I32, ACCESS, address, offset),
            _ => ins.load(lane_type(dtype), ACCESS, address, offset),
        }
    }

    fn store_scalar(&mut self, (address, offset): Place, dtype: DType, value: Value) {
        let ins = self.builder.ins();
        match dtype.size() {
            1 => ins.istore8(ACCESS, value, address, offset),
            2 => ins.istore16(ACCESS, value, address, offset),
            _ => ins.store(ACCESS, value, address, offset),
        };
    }

    fn load_packed(&mut self, start: Value, kind: Kind) -> Vec<Value> {
        let size = kind.dtype.size();
        let signed = is_signed(kind.dtype);
        let bytes = (kind.lanes * size) as i32;
        // A widening load reads half a register, and doubles the width of its lanes.
        let step = if size == 4 { REGISTER_BYTES } else { REGISTER_BYTES / 2 };
        let mut registers = Vec::new();
        for offset in (0..bytes).step_by(step as usize) {
            let ins = self.builder.ins();
            match size {
                4 => registers.push(ins.load(registers_of(kind).0, ACCESS, start, offset)),
                2 if signed => registers.push(ins.sload16x4(ACCESS, start, offset)),
                2 => registers.push(ins.uload16x4(ACCESS, start, offset)),
                _ if bytes < step => {
                    let word = ins.load(I32, ACCESS, start, offset);
                    let lanes = self.builder.ins().scalar_to_vector(I32X4, word);
                    let lanes = self.reinterpret(lanes, I8X16);
                    let [lanes, _] = self.widen(lanes, signed);
                    registers.push(self.widen(lanes, signed)[0]);
                }
                _ => {
                    let lanes = if signed {
                        ins.sload8x8(ACCESS, start, offset)
                    } else {
                        ins.uload8x8(ACCESS, start, offset)
                    };
                    registers.extend(self.widen(lanes, signed));
                }
            }
        }
        registers
    }

    /// The lower and the upper lanes, at twice their width.
    fn widen(&mut self, x: Value, signed: bool) -> [Value; 2] {
        if signed {
            [self.builder.ins().swiden_low(x), self.builder.ins().swiden_high(x)]
        } else {
            [self.builder.ins().uwiden_low(x), self.builder.ins().uwiden_high(x)]
        }
    }

    fn store_packed(&mut self, start: Value, var: Var) {
        let Kind { dtype, lanes } = self.kernel.kind(var);
        let registers = self.registers(var);
        let mut registers: Vec<Value> =
            registers.into_iter().map(|value| self.cast(value, dtype, stored(dtype))).collect();

        // Each lane is in its type's range, so narrowing never saturates.
        while self.type_of(registers[0]).lane_bits() as usize > 8 * dtype.size() {
            let narrow = |pair: &[Value]| {
                let ins = self.builder.ins();
                let low = pair[0];
                let high = pair[pair.len() - 1];
                if is_signed(dtype) { ins.snarrow(low, high) } else { ins.unarrow(low, high) }
            };
            registers = registers.chunks(2).map(narrow).collect();
        }
        let partial = match lanes * dtype.size() {
            4 => Some(I32X4),
            8 => Some(I64X2),
            _ => None,
        };
        if let Some(words) = partial {
            let words = self.reinterpret(registers[0], words);
            registers = vec![self.builder.ins().extractlane(words, 0)];
        }
        for (part, register) in (0..).zip(registers) {
            self.builder.ins().store(ACCESS, register, start, part * REGISTER_BYTES);
        }
    }
}
