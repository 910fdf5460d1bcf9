//! Expressions in C, with no more parentheses, casts and calls than their meaning needs.

use pdc_ir::{BinaryOp, CompareOp, DType, UnaryOp};

use super::code::{Binding, Code};
use super::function::Function;
use crate::kernel::{Address, Buffer, Expr, GpuExpr, Kind, Storage, Var, literal};

fn constant(dtype: DType, bits: u64) -> Code {
    let digits = literal(dtype, bits);
    let is_finite = !digits.ends_with("inf") && digits != "NaN";
    let text = match dtype {
        DType::F16 | DType::BF16 => format!("{dtype}{{{bits:#x}}}"),
        DType::F32 if is_finite => format!("{digits}f"),
        DType::F32 if digits != "NaN" => digits.to_uppercase(),
        DType::F32 => format!("bitcast<f32>({bits:#x}u)"),
        DType::F64 if !is_finite => format!("bitcast<f64>({bits:#x}ull)"),
        DType::U64 => format!("{digits}ull"),
        DType::I64 if bits as i64 == i64::MIN => format!("i64({bits:#x}ull)"),
        DType::I64 if i32::try_from((bits as i64).abs()).is_err() => format!("{digits}ll"),
        DType::Bool | DType::F64 | DType::I64 => digits,
        _ => format!("{dtype}({digits})"),
    };
    let is_narrow = dtype == DType::I64 && text.parse::<i32>().is_ok();
    let binding = if text.starts_with('-') { Binding::Prefix } else { Binding::Atom };
    Code { is_narrow, ..Code::of(text, binding, &[]) }
}

/// The C library's name for a function of floats.
fn math(name: &str, dtype: DType, arguments: &[Code]) -> Code {
    Code::call(&format!("{name}{}", if dtype == DType::F32 { "f" } else { "" }), arguments)
}

/// C widens narrow integers before any operator.
fn narrowed(code: Code, dtype: DType) -> Code {
    if dtype.size() < 4 { code.converted(&format!("cast<{dtype}>")) } else { code }
}

fn unary(op: UnaryOp, dtype: DType, x: Code) -> Code {
    match op {
        UnaryOp::Not if dtype == DType::Bool => x.prefixed("!"),
        UnaryOp::Not => narrowed(x.prefixed("~"), dtype),
        _ if !dtype.is_float() => Code::call(&format!("wrapping_{}", op.name()), &[x]),
        UnaryOp::Neg => x.prefixed("-"),
        UnaryOp::Abs => math("fabs", dtype, &[x]),
        UnaryOp::Erf if dtype == DType::F32 => Code::call("erf_quick", &[x]),
        UnaryOp::Round => math("rint", dtype, &[x]),
        _ => math(op.name(), dtype, &[x]),
    }
}

fn operator(op: BinaryOp, dtype: DType) -> Option<&'static str> {
    Some(match (op, dtype) {
        (BinaryOp::And, DType::Bool) => "&&",
        (BinaryOp::Or, DType::Bool) => "||",
        (BinaryOp::Xor, DType::Bool) => "!=",
        (BinaryOp::Add, _) => "+",
        (BinaryOp::Sub, _) => "-",
        (BinaryOp::Mul, _) => "*",
        (BinaryOp::Div, _) => "/",
        (BinaryOp::Rem, _) if !dtype.is_float() => "%",
        (BinaryOp::And, _) => "&",
        (BinaryOp::Or, _) => "|",
        (BinaryOp::Xor, _) => "^",
        (BinaryOp::ShiftRight, _) => ">>",
        _ => return None,
    })
}

fn binary(op: BinaryOp, dtype: DType, [a, b]: [Code; 2]) -> Code {
    use BinaryOp::*;
    match (op, operator(op, dtype)) {
        (Min, _) => Code::call("minimum", &[a, b]),
        (Max, _) => Code::call("maximum", &[a, b]),
        (ShiftLeft | ShiftRight, _) => Code::call(op.name(), &[a, b]),
        (_, Some(symbol)) if dtype.is_float() || dtype == DType::Bool => Code::infix(a, symbol, b),
        (And | Or | Xor, Some(symbol)) => narrowed(Code::infix(a, symbol, b), dtype),
        (Pow, _) => math("pow", dtype, &[a, b]),
        (Rem, None) => math("fmod", dtype, &[a, b]),
        _ => Code::call(&format!("wrapping_{}", op.name()), &[a, b]),
    }
}

impl Function<'_> {
    pub fn expression(&self, var: Var, expr: Expr) -> Code {
        let kind @ Kind { dtype, lanes } = self.kernel.kind(var);
        let operands = Vec::from_iter(expr.operands().into_iter().map(|var| self.exact(var)));
        match expr {
            Expr::Constant(bits) => constant(dtype, bits),
            Expr::Parameter(position) if self.ranges.is_narrow(var) => {
                Code { is_narrow: true, ..Code::atom(format!("int(n{position})")) }
            }
            Expr::Parameter(position) => Code::atom(format!("n{position}")),
            Expr::Ramp => Code { lanes, ..Code::atom(format!("ramp<{lanes}>()")) },
            Expr::Splat(x) => self.code(x).clone(),
            Expr::Unary(op, x) => unary(op, dtype, self.exact(x)),
            Expr::Binary(op, a, b) => match operator(op, dtype) {
                Some(symbol @ ("/" | "%"))
                    if self.ranges.is_defined(var) && self.ranges.get(a).0 >= 0 =>
                {
                    self.unsigned_division(var, a, symbol, b)
                }
                Some(symbol) if self.ranges.is_defined(var) => self.plain(var, a, symbol, b),
                None if matches!(op, BinaryOp::Min | BinaryOp::Max)
                    && [a, b].iter().all(|&it| self.code(it).is_narrow) =>
                {
                    Code {
                        is_narrow: true,
                        ..binary(op, dtype, [a, b].map(|var| self.code(var).clone()))
                    }
                }
                _ => binary(op, dtype, [a, b].map(|var| self.exact(var))),
            },
            Expr::MulAdd(..) => math("fma", dtype, &operands),
            Expr::Compare(op, a, b) => {
                let symbol = match op {
                    CompareOp::Equal => "==",
                    CompareOp::Less => "<",
                    _ => "<=",
                };
                Code::infix(self.code(a).clone(), symbol, self.code(b).clone())
            }
            Expr::Select(..) if operands.iter().any(|code| code.lanes > 1) => {
                Code::call("choose", &operands)
            }
            Expr::Select(..) => {
                let [test, a, b] = [0, 1, 2].map(|at| operands[at].bound(Binding::And));
                Code::of(format!("{test} ? {a} : {b}"), Binding::Loose, &operands)
            }
            Expr::Cast(_) => Code::call(&format!("cast<{dtype}>"), &operands),
            Expr::Bitcast(_) => Code::call(&format!("bitcast<{dtype}>"), &operands),
            Expr::ReduceLanes(op, x) => {
                Code { lanes, ..Code::call(&format!("{}_of_lanes", op.name()), &[self.whole(x)]) }
            }
            Expr::Load(buffer, address) => {
                Code { lanes, reads_state: true, ..Code::atom(self.load(buffer, address, kind)) }
            }
            Expr::Read(local) => Code { lanes, reads_state: true, ..Code::atom(self.local(local)) },
            Expr::Gpu(expr) => Code { lanes, ..self.gpu_expression(expr, lanes) },
        }
    }

    /// Arithmetic on `i64` that cannot go wrong, in `int` if that holds it.
    fn plain(&self, result: Var, a: Var, symbol: &str, b: Var) -> Code {
        let left = self.code(a).clone();
        let right = self.code(b).clone();
        let are_narrow = left.is_narrow && (right.is_narrow || symbol == ">>");
        let is_narrow = are_narrow && self.ranges.is_narrow(result);
        let left = if are_narrow && !is_narrow { self.exact(a) } else { left };
        Code { is_narrow, ..Code::tidy(left, symbol, right) }
    }

    /// The quotient or remainder of operands that are not negative. C's own operators spend several
    /// instructions on signs, and dozens on a divisor that has 64 bits.
    fn unsigned_division(&self, result: Var, a: Var, symbol: &str, b: Var) -> Code {
        let left = self.code(a).clone();
        let right = self.code(b).clone();
        let (least, greatest) = self.ranges.get(b);
        if least == greatest && least.count_ones() == 1 {
            let (symbol, number) =
                if symbol == "/" { (">>", least.ilog2().into()) } else { ("&", least - 1) };
            let number = constant(DType::I64, number as u64);
            let is_narrow = left.is_narrow && number.is_narrow;
            let left = if is_narrow { left } else { self.exact(a) };
            return Code { is_narrow, ..Code::infix(left, symbol, number) };
        }
        let is_narrow = left.is_narrow && right.lanes == 1 && self.ranges.is_narrow(result);
        let bound = |function: &str, code: Code, limit: &str| {
            Code::call(function, &[code, Code::atom(limit)])
        };
        let mut divisor = right.clone();
        if least == 0 {
            divisor = bound("maximum", self.exact(b), "1ll");
        }
        if !is_narrow {
            let [left, divisor] = [left, divisor].map(|code| code.converted("cast<u64>"));
            return Code::infix(left, symbol, divisor).converted("cast<i64>");
        }
        // Every divisor that is greater than the dividend gives the same result.
        if !right.is_narrow {
            divisor = bound("minimum", divisor, "1ll << 31");
        }
        if least != greatest || !right.is_narrow {
            divisor = divisor.converted("u32");
        }
        Code { is_narrow, ..Code::infix(left.converted("u32"), symbol, divisor).converted("int") }
    }

    fn gpu_expression(&self, expr: GpuExpr, lanes: usize) -> Code {
        match expr {
            GpuExpr::Thread => Code::atom("threadIdx.x"),
            GpuExpr::Lane(x, at) => Code::call("lane", &[self.exact(x), self.code(at).clone()]),
            GpuExpr::ReduceWarp(op, x, bits) => {
                Code::call(&format!("warp_{}<{bits:#b}>", op.name()), &[self.exact(x)])
            }
            GpuExpr::Fragment { tile, row, transposed } => {
                let flag = if transposed { ", true" } else { "" };
                Code::atom(format!("fragment<{lanes}{flag}>({})", self.place(tile, row, 1)))
            }
            GpuExpr::Exp2Quick(x) => Code::call("exp2_quick", &[self.whole(x)]),
            GpuExpr::Mma(a, b, c) => Code::call("mma", &[a, b, c].map(|var| self.whole(var))),
            GpuExpr::Descriptor { tile, first, panel_bytes } => {
                Code::atom(format!("descriptor({}, {panel_bytes})", self.place(tile, first, 1)))
            }
            GpuExpr::IsLastToArrive { counter, blocks } => {
                // The session's counters follow the four words of its status.
                let counter =
                    Code::infix(Code::atom("(u32*)(status + 4)"), "+", self.code(counter).clone());
                Code::call("is_last_to_arrive", &[counter, self.code(blocks).clone()])
            }
        }
    }

    fn load(&self, buffer: Buffer, address: Address, kind: Kind) -> String {
        match (address, self.is_global(buffer)) {
            (Address::Contiguous(offset), true) => {
                let function = match self.buffer(buffer).1 {
                    Storage::Exchange => "load_coherent",
                    _ if self.kernel.notes.streamed.contains(&buffer) => "load_once",
                    _ => "load",
                };
                format!("{function}({})", self.pointer(buffer, offset, kind, "const "))
            }
            (Address::Contiguous(offset), false) => self.place(buffer, offset, kind.lanes),
            (_, is_global) => {
                let function = if is_global { "load_each" } else { "read_each" };
                let name = self.buffer(buffer).0;
                let offsets = self.offsets(address, kind.lanes);
                format!("{function}({name}, {offsets})")
            }
        }
    }

    /// The address of a value in global memory.
    pub fn pointer(&self, buffer: Buffer, offset: Var, kind: Kind, qualifier: &str) -> String {
        // The terms of an offset are added to the pointer one by one, so that a loop's compiler can
        // hoist the pointer with those that do not change.
        let first = format!("{} + {}", self.buffer(buffer).0, self.code(offset).as_term());
        if kind.lanes == 1 { first } else { format!("({qualifier}{kind}*)({first})") }
    }

    /// A value in shared memory or in registers.
    pub fn place(&self, buffer: Buffer, offset: Var, lanes: usize) -> String {
        let (name, storage) = self.buffer(buffer);
        let element = format!("{name}[{}]", self.code(offset));
        match storage {
            Storage::Shared { .. } | Storage::Elements { .. } if lanes > 1 => {
                format!("lanes_from<{lanes}>({element})")
            }
            _ => element,
        }
    }

    /// The offset of each lane.
    pub fn offsets(&self, address: Address, lanes: usize) -> Code {
        let ramp = Code::atom(format!("ramp<{lanes}>()"));
        let (offset, steps) = match address {
            Address::Scattered(offsets) => return self.whole(offsets),
            Address::Strided { offset, stride } if self.ranges.get(stride) != (1, 1) => {
                (offset, Code::infix(ramp, "*", self.code(stride).clone()))
            }
            Address::Strided { offset, .. } | Address::Contiguous(offset) => (offset, ramp),
        };
        Code::infix(self.code(offset).clone(), "+", steps)
    }
}
