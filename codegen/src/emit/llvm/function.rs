//! A kernel's statements, as an LLVM function.

use std::collections::HashMap;

use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::values::{FunctionValue, InstructionOpcode};
use inkwell::{AddressSpace, IntPredicate};
use pdc_format::abi::Tile;
use pdc_format::{Architecture, Cpu};
use pdc_ir::DType;

use super::instructions::{INDEX, Instructions, Pointer, Value};
use super::machine;
use crate::Error;
use crate::emit::native::tile_call::{Call, Word};
use crate::kernel::{Buffer, Expr, Kernel, Local, Statement, Storage, Var};

/// The parameters of a [`KernelFn`](pdc_format::abi::KernelFn).
struct Parameters<'c> {
    arguments: Pointer<'c>,
    imports: Pointer<'c>,
    scratch: Pointer<'c>,
    begin: Value<'c>,
    end: Value<'c>,
    details: Pointer<'c>,
}

pub(super) struct Emitter<'a, 'c> {
    pub ins: Instructions<'a, 'c>,
    pub kernel: &'a Kernel,
    pub cpu: &'a Cpu,
    /// The address of each buffer.
    pub buffers: HashMap<Buffer, Pointer<'c>>,
    values: HashMap<Var, Value<'c>>,
    locals: Vec<Pointer<'c>>,
    live: Vec<bool>,
    imports: &'a [Tile],
    parameters: Parameters<'c>,
}

/// Adds the kernel to `module`.
pub(super) fn translate<'c>(
    kernel: &Kernel,
    imports: &[Tile],
    cpu: &Cpu,
    context: &'c Context,
    module: &Module<'c>,
) -> Result<(), Error> {
    let function = declare(cpu, context, module);
    let parameters = match function.get_params()[..] {
        [arguments, imports, scratch, begin, end, details] => {
            let [arguments, imports, scratch, details] =
                [arguments, imports, scratch, details].map(Value::into_pointer_value);
            Parameters { arguments, imports, scratch, begin, end, details }
        }
        _ => unreachable!("the signature has six parameters"),
    };
    let ins = Instructions::new(context, module, function);
    let mut emitter = Emitter {
        locals: kernel.locals.iter().map(|&kind| ins.variable(kind, 1)).collect(),
        ins,
        kernel,
        cpu,
        buffers: HashMap::new(),
        values: HashMap::new(),
        live: kernel.live_vars(),
        imports,
        parameters,
    };
    emitter.statements(&kernel.body)?;
    emitter.ins.finish_with(0);
    Ok(())
}

fn declare<'c>(cpu: &Cpu, context: &'c Context, module: &Module<'c>) -> FunctionValue<'c> {
    let pointer = context.ptr_type(AddressSpace::default()).into();
    let index = context.i64_type().into();
    let ty = context.i32_type().fn_type(&[pointer, pointer, pointer, index, index, pointer], false);
    let function = module.add_function("kernel", ty, None);
    function.set_call_conventions(machine::calling_convention(cpu));

    let add = |attribute| function.add_attribute(AttributeLoc::Function, attribute);
    add(context.create_enum_attribute(Attribute::get_named_enum_kind_id("nounwind"), 0));
    for (key, value) in machine::ATTRIBUTES {
        add(context.create_string_attribute(key, value));
    }
    // On Arm, macOS and Windows expect the frame pointer always to point at a frame.
    if cpu.architecture == Architecture::Aarch64 {
        add(context.create_string_attribute("frame-pointer", "all"));
    }
    function
}

impl<'c> Emitter<'_, 'c> {
    pub fn value(&self, var: Var) -> Value<'c> {
        self.values[&var]
    }

    fn statements(&mut self, statements: &[Statement]) -> Result<(), Error> {
        statements.iter().try_for_each(|statement| self.statement(statement))
    }

    fn statement(&mut self, statement: &Statement) -> Result<(), Error> {
        match *statement {
            Statement::Let(var, _) if !self.live[var.0 as usize] => {}
            Statement::Let(var, expr) => {
                self.values.insert(var, self.define(var, expr)?);
            }
            Statement::Buffer(buffer, storage) => {
                let Parameters { arguments, scratch, .. } = self.parameters;
                let address = match storage {
                    Storage::Argument(position) => self.address_in(arguments, position),
                    Storage::Scratch(at) => self.ins.advance(scratch, DType::U8, self.value(at)),
                    Storage::Exchange
                    | Storage::Shared { .. }
                    | Storage::Registers { .. }
                    | Storage::Elements { .. } => return Err(Error::for_gpu()),
                };
                self.buffers.insert(buffer, address);
            }
            Statement::Assign(local, var) => {
                self.ins.store(self.locals[local.0 as usize], self.value(var));
            }
            Statement::Store(buffer, address, var) => self.store(buffer, address, var),
            Statement::Tasks { index, ref body } => {
                self.counted_loop(index, self.parameters.begin, self.parameters.end, body)?;
            }
            Statement::For { index, start, end, ref body } => {
                self.counted_loop(index, self.value(start), self.value(end), body)?;
            }
            Statement::While { proceed, ref body } => {
                self.repeat(|emitter| emitter.read(proceed), |emitter| emitter.statements(body))?;
            }
            Statement::If { condition, ref then, ref otherwise } => {
                let [first, second, after] = self.ins.blocks();
                self.ins.branch(self.value(condition), first, second);
                for (block, body) in [(first, then), (second, otherwise)] {
                    self.ins.enter(block);
                    self.statements(body)?;
                    self.ins.jump(after);
                }
                self.ins.enter(after);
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

    fn define(&self, var: Var, expr: Expr) -> Result<Value<'c>, Error> {
        let ins = &self.ins;
        let kind = self.kernel.kind(var);
        Ok(match expr {
            Expr::Constant(bits) => ins.constant(kind, bits),
            Expr::Ramp => ins.literal(kind.dtype, 0..kind.lanes as u64),
            Expr::Parameter(position) => {
                let word = self.word(self.parameters.arguments, self.kernel.arguments + position);
                ins.load(ins.ty(INDEX), word)
            }
            Expr::Splat(x) => ins.shuffle(ins.pack(kind, [self.value(x)]), vec![0; kind.lanes]),
            Expr::Load(buffer, address) => self.load(buffer, address, kind),
            Expr::Read(local) => self.read(local),
            _ => self.compute(expr, kind)?,
        })
    }

    fn read(&self, local: Local) -> Value<'c> {
        let local = local.0 as usize;
        self.ins.load(self.ins.ty(self.kernel.locals[local]), self.locals[local])
    }

    /// Where an entry of a table of 64-bit words is.
    fn word(&self, table: Pointer<'c>, position: usize) -> Pointer<'c> {
        self.ins.advance(table, DType::I64, self.ins.constant(INDEX, position as u64))
    }

    fn address_in(&self, table: Pointer<'c>, position: usize) -> Pointer<'c> {
        self.ins.load(self.ins.pointer_type(), self.word(table, position)).into_pointer_value()
    }

    /// A loop with its test at the bottom, and a copy of the test ahead of it.
    fn repeat(
        &mut self,
        proceed: impl Fn(&Self) -> Value<'c>,
        body: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let [top, after] = self.ins.blocks();
        self.ins.branch(proceed(self), top, after);
        self.ins.enter(top);
        body(self)?;
        self.ins.branch(proceed(self), top, after);
        self.ins.enter(after);
        Ok(())
    }

    fn counted_loop(
        &mut self,
        index: Var,
        start: Value<'c>,
        end: Value<'c>,
        body: &[Statement],
    ) -> Result<(), Error> {
        let counter = self.ins.variable(INDEX, 1);
        self.ins.store(counter, start);
        let position = |emitter: &Self| emitter.ins.load(emitter.ins.ty(INDEX), counter);
        self.repeat(
            |emitter| emitter.ins.compare_integers(IntPredicate::SLT, position(emitter), end),
            |emitter| {
                emitter.values.insert(index, position(emitter));
                emitter.statements(body)?;
                let current = emitter.value(index);
                let one = emitter.ins.constant(INDEX, 1);
                emitter.ins.store(counter, emitter.ins.apply(InstructionOpcode::Add, current, one));
                Ok(())
            },
        )
    }

    fn check(&self, holds: Var, fault: usize, details: [Var; 2]) {
        let [failed, after] = self.ins.blocks();
        self.ins.branch(self.ins.likely(self.value(holds)), after, failed);
        self.ins.enter(failed);
        for (position, detail) in details.into_iter().enumerate() {
            let value = self.cast(self.value(detail), self.kernel.kind(detail), DType::I64);
            self.ins.store(self.word(self.parameters.details, position), value);
        }
        self.ins.finish_with(fault as u64 + 1);
        self.ins.enter(after);
    }

    fn call_tile(&self, operands: &Call) -> Result<(), Error> {
        const WORD: usize = size_of::<i64>();
        let call = self.ins.variable(INDEX, operands.fields.len());
        for &(offset, word) in &operands.fields {
            let value = match word {
                Word::Zero => self.ins.constant(INDEX, 0),
                Word::Number(var) => self.value(var),
                Word::Start(buffer) => self.buffers[&buffer].into(),
                Word::Element(buffer, offset) => self.element(buffer, self.value(offset)).into(),
            };
            self.ins.store(self.word(call, offset / WORD), value);
        }
        let position = operands.import(self.imports)?;
        self.ins.call(self.address_in(self.parameters.imports, position), call);
        Ok(())
    }
}
