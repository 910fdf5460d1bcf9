//! inkwell's builder, with one type for scalars and vectors alike.
//!
//! A variable is one value with the type of its kind: `bool` is `i1`, and a 16-bit float is `i16`.
//! No instruction carries a flag such as `nsw` or `fast`, so integers wrap and floats are exact.

use inkwell::basic_block::BasicBlock;
use inkwell::builder::{Builder, BuilderError};
use inkwell::context::Context;
use inkwell::intrinsics::Intrinsic;
use inkwell::module::Module;
use inkwell::types::{BasicTypeEnum, IntType, VectorType};
use inkwell::values::{
    BasicMetadataValueEnum, BasicValue, BasicValueEnum, FunctionValue, InstructionOpcode, IntValue,
    PointerValue,
};
use inkwell::{AddressSpace, FloatPredicate, IntPredicate};
use pdc_ir::DType;

use crate::kernel::Kind;

pub(super) type Value<'c> = BasicValueEnum<'c>;
pub(super) type Pointer<'c> = PointerValue<'c>;

pub(super) const INDEX: Kind = Kind { dtype: DType::I64, lanes: 1 };

/// Appends instructions to one function.
pub(super) struct Instructions<'a, 'c> {
    context: &'c Context,
    module: &'a Module<'c>,
    function: FunctionValue<'c>,
    builder: Builder<'c>,
    /// Stays in the first block, where variables must be if they are to live in registers.
    frame: Builder<'c>,
}

fn built<T>(result: Result<T, BuilderError>) -> T {
    result.expect("the builder is in a block")
}

impl<'a, 'c> Instructions<'a, 'c> {
    pub fn new(context: &'c Context, module: &'a Module<'c>, function: FunctionValue<'c>) -> Self {
        let [builder, frame] = [(); 2].map(|()| context.create_builder());
        let ins = Instructions { context, module, function, builder, frame };
        let [first, body] = ins.blocks();
        ins.frame.position_at_end(first);
        ins.frame.position_before(&built(ins.frame.build_unconditional_branch(body)));
        ins.enter(body);
        ins
    }

    // Types and constants.

    fn bits_type(&self, dtype: DType) -> IntType<'c> {
        match dtype.size() {
            _ if dtype == DType::Bool => self.context.bool_type(),
            1 => self.context.i8_type(),
            2 => self.context.i16_type(),
            4 => self.context.i32_type(),
            _ => self.context.i64_type(),
        }
    }

    pub fn ty(&self, Kind { dtype, lanes }: Kind) -> BasicTypeEnum<'c> {
        let float = match dtype {
            DType::F32 => self.context.f32_type(),
            DType::F64 => self.context.f64_type(),
            _ if lanes == 1 => return self.bits_type(dtype).into(),
            _ => return self.bits_type(dtype).vec_type(lanes as u32).into(),
        };
        if lanes == 1 { float.into() } else { float.vec_type(lanes as u32).into() }
    }

    /// A value whose lanes hold the low bits of these numbers.
    pub fn literal(&self, dtype: DType, lanes: impl IntoIterator<Item = u64>) -> Value<'c> {
        let ty = self.bits_type(dtype);
        let mask = u64::MAX >> (64 - ty.get_bit_width());
        let lanes = Vec::from_iter(lanes.into_iter().map(|bits| ty.const_int(bits & mask, false)));
        let bits = match lanes[..] {
            [only] => only.into(),
            _ => VectorType::const_vector(&lanes).into(),
        };
        self.convert(InstructionOpcode::BitCast, bits, Kind { dtype, lanes: lanes.len() })
    }

    pub fn constant(&self, kind: Kind, bits: u64) -> Value<'c> {
        self.literal(kind.dtype, std::iter::repeat_n(bits, kind.lanes))
    }

    // Arithmetic.

    pub fn apply(&self, op: InstructionOpcode, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        built(self.builder.build_binop(op, a, b, ""))
    }

    pub fn convert(&self, op: InstructionOpcode, x: Value<'c>, to: Kind) -> Value<'c> {
        built(self.builder.build_cast(op, x, self.ty(to), ""))
    }

    pub fn negate_float(&self, x: Value<'c>) -> Value<'c> {
        match x {
            Value::VectorValue(x) => built(self.builder.build_float_neg(x, "")).into(),
            _ => built(self.builder.build_float_neg(x.into_float_value(), "")).into(),
        }
    }

    pub fn compare_integers(&self, op: IntPredicate, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        if let (Value::VectorValue(a), Value::VectorValue(b)) = (a, b) {
            return built(self.builder.build_int_compare(op, a, b, "")).into();
        }
        built(self.builder.build_int_compare(op, a.into_int_value(), b.into_int_value(), "")).into()
    }

    pub fn compare_floats(&self, op: FloatPredicate, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        if let (Value::VectorValue(a), Value::VectorValue(b)) = (a, b) {
            return built(self.builder.build_float_compare(op, a, b, "")).into();
        }
        let [a, b] = [a, b].map(Value::into_float_value);
        built(self.builder.build_float_compare(op, a, b, "")).into()
    }

    pub fn select(&self, condition: Value<'c>, then: Value<'c>, otherwise: Value<'c>) -> Value<'c> {
        built(match condition {
            Value::VectorValue(mask) => self.builder.build_select(mask, then, otherwise, ""),
            _ => self.builder.build_select(condition.into_int_value(), then, otherwise, ""),
        })
    }

    /// Calls `llvm.NAME`, whose operands and result have one type.
    pub fn intrinsic(&self, name: &str, operands: &[Value<'c>]) -> Value<'c> {
        let function = Intrinsic::find(&format!("llvm.{name}"))
            .and_then(|it| it.get_declaration(self.module, &[operands[0].get_type()]))
            .expect("LLVM has this intrinsic");
        let operands = Vec::from_iter(operands.iter().map(|&x| BasicMetadataValueEnum::from(x)));
        built(self.builder.build_call(function, &operands, "")).try_as_basic_value().unwrap_basic()
    }

    // Lanes.

    fn lane_number(&self, lane: usize) -> IntValue<'c> {
        self.context.i32_type().const_int(lane as u64, false)
    }

    pub fn extract(&self, x: Value<'c>, lane: usize) -> Value<'c> {
        match x {
            Value::VectorValue(x) => {
                built(self.builder.build_extract_element(x, self.lane_number(lane), ""))
            }
            scalar => scalar,
        }
    }

    /// A vector whose first lanes are these.
    pub fn pack(&self, kind: Kind, lanes: impl IntoIterator<Item = Value<'c>>) -> Value<'c> {
        let mut vector = self.ty(kind).into_vector_type().get_poison();
        for (lane, x) in lanes.into_iter().enumerate() {
            vector =
                built(self.builder.build_insert_element(vector, x, self.lane_number(lane), ""));
        }
        vector.into()
    }

    /// Those lanes of a vector, which are a scalar if there is one.
    pub fn shuffle(&self, x: Value<'c>, lanes: impl IntoIterator<Item = usize>) -> Value<'c> {
        let lanes = Vec::from_iter(lanes);
        if let [only] = lanes[..] {
            return self.extract(x, only);
        }
        let order = self.literal(DType::I32, lanes.into_iter().map(|lane| lane as u64));
        let [x, order] = [x, order].map(Value::into_vector_value);
        built(self.builder.build_shuffle_vector(x, x, order, "")).into()
    }

    // Memory.

    pub fn pointer_type(&self) -> BasicTypeEnum<'c> {
        self.context.ptr_type(AddressSpace::default()).into()
    }

    /// Room in the frame for `count` values.
    pub fn variable(&self, kind: Kind, count: usize) -> Pointer<'c> {
        built(self.frame.build_array_alloca(self.ty(kind), self.lane_number(count), ""))
    }

    /// An address, moved by so many elements. It may leave its buffer.
    pub fn advance(&self, address: Pointer<'c>, dtype: DType, elements: Value<'c>) -> Pointer<'c> {
        let element = self.ty(Kind { dtype, lanes: 1 });
        // SAFETY: any type may be indexed by one integer.
        built(unsafe { self.builder.build_gep(element, address, &[elements.into_int_value()], "") })
    }

    pub fn load(&self, ty: BasicTypeEnum<'c>, address: Pointer<'c>) -> Value<'c> {
        let value = built(self.builder.build_load(ty, address, ""));
        let load = value.as_instruction_value().expect("a load is an instruction");
        load.set_alignment(1).expect("a load has an alignment");
        value
    }

    pub fn store(&self, address: Pointer<'c>, value: Value<'c>) {
        let store = built(self.builder.build_store(address, value));
        store.set_alignment(1).expect("a store has an alignment");
    }

    // Control.

    pub fn blocks<const N: usize>(&self) -> [BasicBlock<'c>; N] {
        std::array::from_fn(|_| self.context.append_basic_block(self.function, ""))
    }

    pub fn enter(&self, block: BasicBlock<'c>) {
        self.builder.position_at_end(block);
    }

    pub fn jump(&self, block: BasicBlock<'c>) {
        built(self.builder.build_unconditional_branch(block));
    }

    pub fn branch(&self, condition: Value<'c>, then: BasicBlock<'c>, otherwise: BasicBlock<'c>) {
        built(self.builder.build_conditional_branch(condition.into_int_value(), then, otherwise));
    }

    /// A condition that nearly always holds.
    pub fn likely(&self, condition: Value<'c>) -> Value<'c> {
        self.intrinsic("expect", &[condition, self.literal(DType::Bool, [1])])
    }

    /// Calls a function of one pointer, by the convention of the function that is being built.
    pub fn call(&self, callee: Pointer<'c>, argument: Pointer<'c>) {
        let ty = self.context.void_type().fn_type(&[self.pointer_type().into()], false);
        let call = built(self.builder.build_indirect_call(ty, callee, &[argument.into()], ""));
        call.set_call_convention(self.function.get_call_conventions());
    }

    pub fn finish_with(&self, status: u64) {
        built(self.builder.build_return(Some(&self.literal(DType::U32, [status]))));
    }
}
