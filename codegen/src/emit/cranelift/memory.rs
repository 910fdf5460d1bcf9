//! Loads and stores. None touches a byte outside the elements that it names, but for a load that
//! reads between them.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I8X16, I32, I32X4, I64X2};
use cranelift_codegen::ir::{BlockArg, InstBuilder, MemFlagsData, Type, Value};
use pdc_ir::DType;

use super::bytes::has_dense_form;
use super::emitter::Emitter;
use super::values::{REGISTER_BYTES, is_packed, is_signed, lane_type, registers_of};
use crate::kernel::{Address, Buffer, Kind, Var};

/// Accesses are in bounds, and aligned only to their element.
pub(super) const ACCESS: MemFlagsData = MemFlagsData::new().with_notrap();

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

/// The type whose first lane has so many bytes, if they are less than a register.
fn partial_register(bytes: usize) -> Option<Type> {
    match bytes {
        4 => Some(I32X4),
        8 => Some(I64X2),
        _ => None,
    }
}

impl Emitter<'_> {
    pub fn load(&mut self, buffer: Buffer, address: Address, kind: Kind) -> Vec<Value> {
        if let Address::Strided { offset, stride } = address
            && let Some(stride @ (2 | 3)) = self.constant_bits(stride)
            && kind.dtype.size() == size_of::<u32>()
            && is_packed(kind)
        {
            let start = self.element_address(buffer, offset);
            return self.load_every(start, stride as u8, kind);
        }
        let in_memory = Kind { dtype: stored(kind.dtype), ..kind };
        let registers = self.access(buffer, address, kind, |emitter, layout| match layout {
            Layout::Packed(start) => emitter.load_packed(start, kind),
            Layout::Lanes(places) => {
                let load = |place| emitter.load_scalar(place, in_memory.dtype);
                let lanes = places.into_iter().map(load).collect();
                emitter.pack(lanes, in_memory)
            }
        });
        registers.into_iter().map(|value| self.cast(value, in_memory.dtype, kind.dtype)).collect()
    }

    /// Loads a vector of bytes in its dense form.
    pub fn load_dense(&mut self, buffer: Buffer, address: Address, kind: Kind) -> Value {
        let registers = self.access(buffer, address, kind, |emitter, layout| {
            vec![match layout {
                Layout::Packed(start) => emitter.load_bytes(start, kind.lanes),
                Layout::Lanes(places) => emitter.gather_bytes(places),
            }]
        });
        registers[0]
    }

    pub fn store(&mut self, buffer: Buffer, address: Address, var: Var) {
        let kind = self.kernel.kind(var);
        self.access(buffer, address, kind, |emitter, layout| {
            match layout {
                Layout::Packed(start) => emitter.store_packed(start, var),
                Layout::Lanes(places) if has_dense_form(kind) && kind.dtype != DType::Bool => {
                    emitter.scatter_bytes(places, var);
                }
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
        let types: Vec<_> = results.iter().map(|&value| self.type_of(value)).collect();
        let merged = types.iter().map(|&ty| self.builder.append_block_param(after, ty)).collect();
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
        let (ty, count) = registers_of(kind);
        let load = |register: usize| {
            let ins = self.builder.ins();
            let offset = (register * ty.lane_count() as usize * size) as i32;
            match size {
                2 if is_signed(kind.dtype) => ins.sload16x4(ACCESS, start, offset),
                2 => ins.uload16x4(ACCESS, start, offset),
                _ => ins.load(ty, ACCESS, start, offset),
            }
        };
        (0..count).map(load).collect()
    }

    /// Loads every second or third word. Each register comes from one that starts with its first word
    /// and one that ends with its last.
    fn load_every(&mut self, start: Value, stride: u8, kind: Kind) -> Vec<Value> {
        let (ty, count) = registers_of(kind);
        let step = i32::from(stride);
        let load = |register: i32| {
            let first = 4 * step * register;
            let words = [first, first + 3 * step - 3];
            let pair = words.map(|word| self.builder.ins().load(ty, ACCESS, start, 4 * word));
            self.shuffle(pair, [0, stride, 7 - stride, 7], ty)
        };
        (0..count as i32).map(load).collect()
    }

    /// A register that starts with `count` adjacent bytes.
    fn load_bytes(&mut self, start: Value, count: usize) -> Value {
        let Some(words) = partial_register(count) else {
            return self.builder.ins().load(I8X16, ACCESS, start, 0);
        };
        let word = self.builder.ins().load(words.lane_type(), ACCESS, start, 0);
        let words = self.builder.ins().scalar_to_vector(words, word);
        self.reinterpret(words, I8X16)
    }

    /// A register that starts with the bytes from these places.
    fn gather_bytes(&mut self, places: Vec<Place>) -> Value {
        let mut bytes = self.constant(I8X16, 0);
        for (lane, (address, offset)) in (0..).zip(places) {
            let byte = self.builder.ins().load(I8, ACCESS, address, offset);
            bytes = self.builder.ins().insertlane(bytes, byte, lane);
        }
        bytes
    }

    fn scatter_bytes(&mut self, places: Vec<Place>, var: Var) {
        let bytes = self.dense(var);
        for (lane, (address, offset)) in (0..).zip(places) {
            let byte = self.builder.ins().extractlane(bytes, lane);
            self.builder.ins().store(ACCESS, byte, address, offset);
        }
    }

    fn store_packed(&mut self, start: Value, var: Var) {
        let kind @ Kind { dtype, lanes } = self.kernel.kind(var);
        let mut registers = if has_dense_form(kind) {
            let bytes = self.dense(var);
            vec![self.cast_dense(bytes, dtype, stored(dtype))]
        } else {
            let words = self.registers(var);
            // Each lane is in its type's range, so narrowing never saturates.
            self.narrow(words, dtype)
        };
        if let Some(words) = partial_register(lanes * dtype.size()) {
            let words = self.reinterpret(registers[0], words);
            registers = vec![self.builder.ins().extractlane(words, 0)];
        }
        for (part, register) in (0..).zip(registers) {
            self.builder.ins().store(ACCESS, register, start, part * REGISTER_BYTES as i32);
        }
    }
}
