//! A kernel's statements, as a Cranelift function.

use std::collections::HashMap;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8X16, I32, I64};
use cranelift_codegen::ir::{
    AbiParam, Block, Function, InstBuilder, Signature, StackSlotData, StackSlotKind, UserFuncName,
    Value,
};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use pdc_format::abi::{Tile, TileCall};
use pdc_ir::DType;

use super::bytes::has_dense_form;
use super::emitter::{Emitter, Parameters};
use super::isa::Isa;
use super::memory::ACCESS;
use super::values::registers_of;
use crate::Error;
use crate::emit::native::tile_call::{Call, Word};
use crate::kernel::{Expr, Kernel, Local, Statement, Storage, Var};

pub(super) fn translate(kernel: &Kernel, imports: &[Tile], isa: &Isa) -> Result<Function, Error> {
    let mut signature = Signature::new(isa.backend.default_call_conv());
    signature.params = vec![AbiParam::new(I64); 6];
    signature.returns = vec![AbiParam::new(I32)];
    let mut function = Function::with_name_signature(UserFuncName::default(), signature);
    let mut context = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(&mut function, &mut context);

    let entry = builder.create_block();
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    builder.seal_block(entry);
    let parameters = match *builder.block_params(entry) {
        [arguments, imports, scratch, begin, end, details] => {
            Parameters { arguments, imports, scratch, begin, end, details }
        }
        _ => unreachable!("the signature has six parameters"),
    };
    let declare = |&kind| {
        let (ty, count) = if has_dense_form(kind) { (I8X16, 1) } else { registers_of(kind) };
        (0..count).map(|_| builder.declare_var(ty)).collect()
    };
    let locals = kernel.locals.iter().map(declare).collect();

    let mut emitter = Emitter {
        builder,
        kernel,
        isa,
        definitions: kernel.definitions(),
        values: vec![Vec::new(); kernel.vars.len()],
        dense_values: HashMap::new(),
        scalar_truths: HashMap::new(),
        constants: HashMap::new(),
        buffers: HashMap::new(),
        locals,
        live: kernel.live_vars(),
        imports,
        parameters,
    };
    emitter.statements(&kernel.body)?;
    emitter.finish_with(0);
    emitter.builder.finalize(isa.backend.frontend_config());
    Ok(function)
}

impl Emitter<'_> {
    fn statements(&mut self, statements: &[Statement]) -> Result<(), Error> {
        statements.iter().try_for_each(|statement| self.statement(statement))
    }

    fn statement(&mut self, statement: &Statement) -> Result<(), Error> {
        self.constants.clear();
        match *statement {
            Statement::Let(var, _) if !self.live[var.0 as usize] => {}
            Statement::Let(_, Expr::Constant(_) | Expr::Ramp) => {}
            Statement::Let(var, expr) if has_dense_form(self.kernel.kind(var)) => {
                self.define_bytes(var, expr)?;
            }
            Statement::Let(var, expr) => self.values[var.0 as usize] = self.define(var, expr)?,
            Statement::Buffer(buffer, storage) => {
                let address = match storage {
                    Storage::Argument(position) => self.word(self.parameters.arguments, position),
                    Storage::Scratch(offset) => {
                        let offset = self.scalar(offset);
                        self.builder.ins().iadd(self.parameters.scratch, offset)
                    }
                    Storage::Exchange
                    | Storage::Shared { .. }
                    | Storage::Registers { .. }
                    | Storage::Elements { .. } => return Err(Error::for_gpu()),
                };
                self.buffers.insert(buffer, address);
            }
            Statement::Assign(local, var) => {
                let is_dense = has_dense_form(self.kernel.kind(var));
                let registers = if is_dense { vec![self.dense(var)] } else { self.registers(var) };
                for (&variable, register) in self.locals[local.0 as usize].iter().zip(registers) {
                    self.builder.def_var(variable, register);
                }
            }
            Statement::Store(buffer, address, var) => self.store(buffer, address, var),
            Statement::Tasks { index, ref body } => {
                let Parameters { begin, end, .. } = self.parameters;
                self.counted_loop(index, begin, |_| end, body)?;
            }
            Statement::For { index, start, end, ref body } => {
                let start = self.scalar(start);
                self.counted_loop(index, start, |emitter| emitter.scalar(end), body)?;
            }
            Statement::While { proceed, ref body } => self.while_loop(proceed, body)?,
            Statement::If { condition, ref then, ref otherwise } => {
                let [first, second, after] = self.blocks();
                let condition = self.scalar(condition);
                self.builder.ins().brif(condition, first, &[], second, &[]);
                for (block, body) in [(first, then), (second, otherwise)] {
                    self.enter(block);
                    self.statements(body)?;
                    self.builder.ins().jump(after, &[]);
                }
                self.enter(after);
            }
            Statement::Check { holds, fault, details } => self.check(holds, fault, details),
            Statement::Tile(ref product) => self.call_tile(&Call::of_product(product))?,
            Statement::Routine { tile, ref fields } => {
                self.call_tile(&Call::of_routine(tile, fields))?
            }
            Statement::Unrolled { .. } | Statement::Barrier | Statement::Async(_) => {
                return Err(Error::for_gpu());
            }
        }
        Ok(())
    }

    fn define(&mut self, var: Var, expr: Expr) -> Result<Vec<Value>, Error> {
        let kind = self.kernel.kind(var);
        Ok(match expr {
            Expr::Parameter(position) => {
                vec![self.word(self.parameters.arguments, self.kernel.arguments + position)]
            }
            Expr::Splat(x) => self.splat(x, kind),
            Expr::Load(buffer, address) => self.load(buffer, address, kind),
            Expr::Read(local) => self.read(local),
            Expr::ReduceLanes(op, x) => vec![self.reduce_lanes(op.binary(), x)?],
            _ => self.elementwise(var, expr)?,
        })
    }

    /// Defines a vector of bytes in both its forms.
    fn define_bytes(&mut self, var: Var, expr: Expr) -> Result<(), Error> {
        let kind = self.kernel.kind(var);
        let mut dense = self.define_dense(expr, kind)?;
        self.values[var.0 as usize] = match dense {
            Some(bytes) => self.widen_dense(bytes, kind),
            None => self.define(var, expr)?,
        };
        if dense.is_none() && kind.dtype != DType::Bool {
            dense = Some(self.make_dense(var, expr));
        }
        self.dense_values.extend(dense.map(|bytes| (var, bytes)));
        Ok(())
    }

    pub fn read(&mut self, local: Local) -> Vec<Value> {
        let variables = &self.locals[local.0 as usize];
        variables.iter().map(|&variable| self.builder.use_var(variable)).collect()
    }

    /// An entry of a table of 64-bit words.
    fn word(&mut self, table: Value, position: usize) -> Value {
        self.builder.ins().load(I64, ACCESS, table, 8 * position as i32)
    }

    pub fn blocks<const N: usize>(&mut self) -> [Block; N] {
        std::array::from_fn(|_| self.builder.create_block())
    }

    /// Continues in a block, all of whose predecessors are known.
    pub fn enter(&mut self, block: Block) {
        self.builder.switch_to_block(block);
        self.builder.seal_block(block);
        self.constants.clear();
    }

    fn finish_with(&mut self, status: u64) {
        let status = self.constant(I32, status);
        self.builder.ins().return_(&[status]);
    }

    /// A loop with its test at the bottom, and a copy of the test ahead of it.
    fn counted_loop(
        &mut self,
        index: Var,
        start: Value,
        end: impl Fn(&mut Self) -> Value,
        body: &[Statement],
    ) -> Result<(), Error> {
        let [top, after] = self.blocks();
        let test = |emitter: &mut Self, position: Value| {
            emitter.constants.clear();
            let end = end(emitter);
            let more = emitter.builder.ins().icmp(IntCC::SignedLessThan, position, end);
            emitter.builder.ins().brif(more, top, &[position.into()], after, &[]);
        };
        let position = self.builder.append_block_param(top, I64);
        self.values[index.0 as usize] = vec![position];
        test(self, start);
        self.builder.switch_to_block(top);
        self.statements(body)?;
        let next = self.builder.ins().iadd_imm_s(position, 1);
        test(self, next);
        self.builder.seal_block(top);
        self.enter(after);
        Ok(())
    }

    fn while_loop(&mut self, proceed: Local, body: &[Statement]) -> Result<(), Error> {
        let [top, after] = self.blocks();
        let test = |emitter: &mut Self| {
            let more = emitter.read(proceed)[0];
            emitter.builder.ins().brif(more, top, &[], after, &[]);
        };
        test(self);
        self.builder.switch_to_block(top);
        self.statements(body)?;
        test(self);
        self.builder.seal_block(top);
        self.enter(after);
        Ok(())
    }

    fn check(&mut self, holds: Var, fault: usize, details: [Var; 2]) {
        let [failed, after] = self.blocks();
        let holds = self.scalar(holds);
        self.builder.ins().brif(holds, after, &[], failed, &[]);
        self.builder.set_cold_block(failed);
        self.enter(failed);
        for (detail, offset) in details.into_iter().zip([0, 8]) {
            let value = self.scalar(detail);
            let value = self.cast(value, self.kernel.kind(detail).dtype, DType::I64);
            self.builder.ins().store(ACCESS, value, self.parameters.details, offset);
        }
        self.finish_with(fault as u64 + 1);
        self.enter(after);
    }

    fn call_tile(&mut self, operands: &Call) -> Result<(), Error> {
        let size = (operands.fields.len() * size_of::<i64>()) as u32;
        let alignment = align_of::<TileCall>().ilog2();
        let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, size, alignment as u8);
        let slot = self.builder.create_sized_stack_slot(slot);
        let call = self.builder.ins().stack_addr(I64, slot, 0);
        for &(offset, word) in &operands.fields {
            let value = match word {
                Word::Zero => self.constant(I64, 0),
                Word::Number(var) => self.scalar(var),
                Word::Start(buffer) => self.buffers[&buffer],
                Word::Element(buffer, offset) => self.element_address(buffer, offset),
            };
            self.builder.ins().store(ACCESS, value, call, offset as i32);
        }

        let mut signature = Signature::new(self.isa.backend.default_call_conv());
        signature.params.push(AbiParam::new(I64));
        let signature = self.builder.import_signature(signature);
        let callee = self.word(self.parameters.imports, operands.import(self.imports)?);
        self.builder.ins().call_indirect(signature, callee, &[call]);
        Ok(())
    }
}
