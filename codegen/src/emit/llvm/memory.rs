//! Loads and stores. None touches a byte outside the elements that it names.

use inkwell::IntPredicate;
use inkwell::values::InstructionOpcode;
use pdc_ir::DType;

use super::function::Emitter;
use super::instructions::{INDEX, Pointer, Value};
use crate::kernel::{Address, Buffer, Kind, Var};

/// Where the lanes of an access are.
enum Layout<'c> {
    /// Adjacent from this address on.
    Packed(Pointer<'c>),
    /// Each at its own address.
    Lanes(Vec<Pointer<'c>>),
}

/// The type whose bytes stand for `dtype` in memory.
fn stored(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::U8 } else { dtype }
}

impl<'c> Emitter<'_, 'c> {
    pub fn load(&self, buffer: Buffer, address: Address, kind: Kind) -> Value<'c> {
        let ins = &self.ins;
        let in_memory = Kind { dtype: stored(kind.dtype), ..kind };
        let whole = ins.ty(in_memory);
        let lane = ins.ty(Kind { lanes: 1, ..in_memory });
        let result = ins.variable(in_memory, 1);
        self.access(buffer, address, kind.lanes, |layout| {
            let value = match layout {
                Layout::Packed(start) => ins.load(whole, start),
                Layout::Lanes(places) => {
                    ins.pack(in_memory, places.into_iter().map(|place| ins.load(lane, place)))
                }
            };
            ins.store(result, value);
        });
        self.cast(ins.load(whole, result), in_memory, kind.dtype)
    }

    pub fn store(&self, buffer: Buffer, address: Address, var: Var) {
        let ins = &self.ins;
        let kind = self.kernel.kind(var);
        let value = self.cast(self.value(var), kind, stored(kind.dtype));
        self.access(buffer, address, kind.lanes, |layout| match layout {
            Layout::Packed(start) => ins.store(start, value),
            Layout::Lanes(places) => {
                for (lane, place) in places.into_iter().enumerate() {
                    ins.store(place, ins.extract(value, lane));
                }
            }
        });
    }

    /// The address of the element at an offset.
    pub fn element(&self, buffer: Buffer, offset: Value<'c>) -> Pointer<'c> {
        let dtype = stored(self.kernel.buffers[buffer.0 as usize]);
        self.ins.advance(self.buffers[&buffer], dtype, offset)
    }

    /// Emits `transfer` for each layout that the address may have.
    fn access(
        &self,
        buffer: Buffer,
        address: Address,
        lanes: usize,
        transfer: impl Fn(Layout<'c>),
    ) {
        let ins = &self.ins;
        let packed = |offset| Layout::Packed(self.element(buffer, self.value(offset)));
        let apart = |offset_of: &dyn Fn(usize) -> Value<'c>| {
            Layout::Lanes((0..lanes).map(|lane| self.element(buffer, offset_of(lane))).collect())
        };
        match address {
            Address::Contiguous(offset) => transfer(packed(offset)),
            Address::Scattered(offsets) => {
                transfer(apart(&|lane| ins.extract(self.value(offsets), lane)));
            }
            // Of a constant stride's two branches, LLVM keeps one.
            Address::Strided { offset, stride } => {
                let stride = self.value(stride);
                let one = ins.constant(INDEX, 1);
                let [adjacent, strided, after] = ins.blocks();
                let is_adjacent = ins.compare_integers(IntPredicate::EQ, stride, one);
                ins.branch(is_adjacent, adjacent, strided);
                ins.enter(adjacent);
                transfer(packed(offset));
                ins.jump(after);
                ins.enter(strided);
                transfer(apart(&|lane| {
                    let lane = ins.constant(INDEX, lane as u64);
                    let distance = ins.apply(InstructionOpcode::Mul, stride, lane);
                    ins.apply(InstructionOpcode::Add, self.value(offset), distance)
                }));
                ins.jump(after);
                ins.enter(after);
            }
        }
    }
}
