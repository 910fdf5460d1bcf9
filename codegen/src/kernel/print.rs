//! The text form of a kernel, for people to read.
//!
//! Constants, parameters and splats appear at their uses. Variables are numbered in order of
//! appearance, so a change in one part of a kernel leaves the text before it alone.

use std::fmt::{self, Display, Formatter};

use pdc_ir::{BinaryOp, CompareOp, DType, Dim, Scalar, Tensor};

use super::{
    Address, Async, Buffer, Expr, GpuExpr, Kernel, Kind, Statement, Storage, TileField,
    TileProduct, Var, Word,
};

impl Kernel {
    /// The kernel as text, given the dims that a launch passes to it.
    pub fn display<'a>(&'a self, name: &'a str, parameters: &'a [Dim]) -> impl Display + 'a {
        fmt::from_fn(move |out| {
            let mut printer = Printer {
                out,
                kernel: self,
                parameters,
                live: self.live_vars(),
                names: vec![String::new(); self.vars.len()],
                values: 0,
                loops: 0,
                depth: 0,
            };
            let threads = self.threads.map(|count| format!(" on {count} threads"));
            printer.block(&format!("kernel {name}{}", threads.unwrap_or_default()), &self.body)?;
            printer.line("}")
        })
    }
}

impl Display for Kind {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.lanes {
            1 => write!(f, "{}", self.dtype),
            lanes => write!(f, "{}x{lanes}", self.dtype),
        }
    }
}

impl Display for Buffer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "b{}", self.0)
    }
}

struct Printer<'a, 'f> {
    out: &'a mut Formatter<'f>,
    kernel: &'a Kernel,
    parameters: &'a [Dim],
    live: Vec<bool>,
    /// The text for each variable that is defined so far.
    names: Vec<String>,
    values: usize,
    loops: usize,
    depth: usize,
}

impl Printer<'_, '_> {
    fn line(&mut self, text: &str) -> fmt::Result {
        writeln!(self.out, "{:indent$}{text}", "", indent = 2 * self.depth)
    }

    fn name(&self, var: Var) -> &str {
        &self.names[var.0 as usize]
    }

    /// Opens a block, and leaves it to the caller to close.
    fn block(&mut self, header: &str, body: &[Statement]) -> fmt::Result {
        self.line(&format!("{header} {{"))?;
        self.depth += 1;
        body.iter().try_for_each(|statement| self.statement(statement))?;
        self.depth -= 1;
        Ok(())
    }

    fn counted_loop(&mut self, index: Var, range: &str, body: &[Statement]) -> fmt::Result {
        self.names[index.0 as usize] = format!("i{}", self.loops);
        self.loops += 1;
        self.block(&format!("for {} in {range}", self.name(index)), body)
    }

    fn statement(&mut self, statement: &Statement) -> fmt::Result {
        let last_line = match *statement {
            Statement::Let(var, expr) => return self.define(var, expr),
            Statement::Buffer(buffer, storage) => {
                let place = match storage {
                    Storage::Argument(position) => format!("argument {position}"),
                    Storage::Scratch(offset) => format!("scratch at {}", self.name(offset)),
                    Storage::Exchange => "exchange".into(),
                    Storage::Shared { offset, count } => format!("{count} shared at {offset}"),
                    Storage::Elements { of, .. } => format!("elements of {of}"),
                    Storage::Registers { count, lanes } => format!("{count} registers of {lanes}"),
                };
                format!("{buffer}: [{}] = {place}", self.kernel.buffers[buffer.0 as usize])
            }
            Statement::Assign(local, value) => format!("m{} := {}", local.0, self.name(value)),
            Statement::Store(buffer, address, value) => {
                let lanes = self.kernel.kind(value).lanes;
                format!("{} := {}", self.elements(buffer, address, lanes), self.name(value))
            }
            Statement::Tasks { index, ref body } => {
                self.counted_loop(index, "tasks", body)?;
                "}".into()
            }
            Statement::For { index, start, end, ref body } => {
                let range = format!("{}..{}", self.name(start), self.name(end));
                self.counted_loop(index, &range, body)?;
                "}".into()
            }
            Statement::Unrolled { index, count, ref body } => {
                self.counted_loop(index, &format!("unrolled 0..{count}"), body)?;
                "}".into()
            }
            Statement::Barrier => "barrier".into(),
            Statement::Async(statement) => self.asynchronous(statement),
            Statement::While { proceed, ref body } => {
                self.block(&format!("while m{}", proceed.0), body)?;
                "}".into()
            }
            Statement::If { condition, ref then, ref otherwise } => {
                self.block(&format!("if {}", self.name(condition)), then)?;
                if !otherwise.is_empty() {
                    self.block("} else", otherwise)?;
                }
                "}".into()
            }
            Statement::Check { holds, fault, details } => {
                let [first, second] = details.map(|var| self.name(var));
                format!("check {} else fault {fault}({first}, {second})", self.name(holds))
            }
            Statement::Tile(ref product) => self.tile(product),
            Statement::Routine { tile, ref fields } => {
                format!("{}({})", tile.name(), Vec::from_iter(self.fields(fields)).join(", "))
            }
        };
        self.line(&last_line)
    }

    fn define(&mut self, var: Var, expr: Expr) -> fmt::Result {
        if !self.live[var.0 as usize] {
            return Ok(());
        }
        let kind = self.kernel.kind(var);
        let mut text = self.expression(expr, kind);
        if !matches!(expr, Expr::Constant(_) | Expr::Parameter(_) | Expr::Ramp | Expr::Splat(_)) {
            let name = format!("v{}", self.values);
            self.values += 1;
            self.line(&format!("{name}: {kind} = {text}"))?;
            text = name;
        }
        self.names[var.0 as usize] = text;
        Ok(())
    }

    fn expression(&self, expr: Expr, kind: Kind) -> String {
        let operands: Vec<&str> = expr.operands().into_iter().map(|var| self.name(var)).collect();
        let call = |function: &str| format!("{function}({})", operands.join(", "));
        let infix = |symbol: &str| operands.join(&format!(" {symbol} "));
        match expr {
            Expr::Constant(bits) => literal(kind.dtype, bits),
            Expr::Parameter(position) => match self.parameters.get(position) {
                Some(dim) => format!("{{{dim}}}"),
                None => format!("p{position}"),
            },
            Expr::Ramp => "lane".into(),
            Expr::Splat(x) => self.name(x).into(),
            Expr::Unary(op, _) => call(op.name()),
            Expr::Binary(op, ..) => match op {
                BinaryOp::Add => infix("+"),
                BinaryOp::Sub => infix("-"),
                BinaryOp::Mul => infix("*"),
                BinaryOp::Div => infix("/"),
                BinaryOp::Rem => infix("%"),
                BinaryOp::And => infix("&"),
                BinaryOp::Or => infix("|"),
                BinaryOp::Xor => infix("^"),
                BinaryOp::ShiftLeft => infix("<<"),
                BinaryOp::ShiftRight => infix(">>"),
                _ => call(op.name()),
            },
            Expr::MulAdd(..) => call("mul_add"),
            Expr::Compare(op, ..) => match op {
                CompareOp::Equal => infix("=="),
                CompareOp::Less => infix("<"),
                CompareOp::LessEqual => infix("<="),
                _ => call(op.name()),
            },
            Expr::Select(..) => call("select"),
            Expr::Cast(_) => call("cast"),
            Expr::Bitcast(_) => call("bitcast"),
            Expr::ReduceLanes(op, _) => call(&format!("{}_of_lanes", op.name())),
            Expr::Load(buffer, address) => self.elements(buffer, address, kind.lanes),
            Expr::Read(local) => format!("m{}", local.0),
            Expr::Gpu(GpuExpr::Thread) => "thread".into(),
            Expr::Gpu(GpuExpr::Lane(..)) => call("lane"),
            Expr::Gpu(GpuExpr::ReduceWarp(op, _, bits)) => {
                call(&format!("{}_of_warp<{bits:#b}>", op.name()))
            }
            Expr::Gpu(GpuExpr::Fragment { tile, row, transposed }) => {
                let function = if transposed { "transposed_fragment" } else { "fragment" };
                format!("{function}({tile}[{}..])", self.name(row))
            }
            Expr::Gpu(GpuExpr::Exp2Quick(_)) => call("exp2_quick"),
            Expr::Gpu(GpuExpr::Mma(..)) => call("mma"),
            Expr::Gpu(GpuExpr::Descriptor { tile, first, .. }) => {
                format!("descriptor({tile}[{}..])", self.name(first))
            }
            Expr::Gpu(GpuExpr::IsLastToArrive { .. }) => call("is_last_to_arrive"),
        }
    }

    fn asynchronous(&self, statement: Async) -> String {
        match statement {
            Async::AwaitPrevious => "await previous launches".into(),
            Async::Copy { to, from, further, fixed, lanes, inside } => {
                let [to, from] = [to, from]
                    .map(|(buffer, at)| self.elements(buffer, Address::Contiguous(at), lanes));
                let fixed = if fixed == 0 { String::new() } else { format!(" + {fixed}") };
                format!(
                    "copy {to} := {from} from {}{fixed} on if {}",
                    self.name(further),
                    self.name(inside)
                )
            }
            Async::CommitCopies => "commit copies".into(),
            Async::AwaitCopies { pending } => format!("await copies but {pending}"),
            Async::PublishTiles => "publish tiles".into(),
            Async::WgmmaFence => "wgmma fence".into(),
            Async::Wgmma { sums, left, right, transposed: [a, b], .. } => {
                let [a, b] = [a, b].map(|is_transposed| if is_transposed { "'" } else { "" });
                format!("wgmma {sums} += {}{a} . {}{b}", self.name(left), self.name(right))
            }
            Async::CommitWgmmas => "commit wgmmas".into(),
            Async::AwaitWgmmas { pending } => format!("await wgmmas but {pending}"),
            Async::Pin(sums) => format!("pin {sums}"),
        }
    }

    fn elements(&self, buffer: Buffer, address: Address, lanes: usize) -> String {
        match address {
            Address::Contiguous(offset) if lanes > 1 => {
                format!("{buffer}[{} + lane]", self.name(offset))
            }
            Address::Contiguous(offset) | Address::Scattered(offset) => {
                format!("{buffer}[{}]", self.name(offset))
            }
            Address::Strided { offset, stride } => {
                format!("{buffer}[{} + lane * {}]", self.name(offset), self.name(stride))
            }
        }
    }

    fn fields(&self, fields: &[TileField]) -> impl Iterator<Item = String> {
        fields.iter().filter_map(|TileField { name, word, .. }| match *word {
            Word::Zero => None,
            Word::Number(var) => Some(format!("{name}: {}", self.name(var))),
            Word::Start(buffer) => Some(format!("{name}: {buffer}")),
            Word::Element(buffer, at) => Some(format!("{name}: {buffer}[{}..]", self.name(at))),
        })
    }

    fn tile(&self, product: &TileProduct) -> String {
        let TileProduct { tile, a, offsets, b, c, c_stride, rows, columns, taps, depth, .. } =
            *product;
        let tail = |(buffer, offset): (Buffer, Var)| format!("{buffer}[{}..]", self.name(offset));
        let [a, b, c] = [a, b, c].map(tail);
        let upcoming: String = product
            .upcoming
            .iter()
            .map(|block| format!(", prefetch: {}", tail(block.start)))
            .collect();
        let more: String = self.fields(&product.more).map(|field| format!(", {field}")).collect();
        let [c_stride, rows, columns, taps, depth] =
            [c_stride, rows, columns, taps, depth].map(|var| self.name(var));
        format!(
            "{}(a: {a}, offsets: {offsets}, b: {b}, c: {c}, c_stride: {c_stride}, \
             rows: {rows}, columns: {columns}, taps: {taps}, depth: {depth}{upcoming}{more})",
            tile.name()
        )
    }
}

/// The shortest text that tells a constant from others of its type.
pub(crate) fn literal(dtype: DType, bits: u64) -> String {
    let bytes = bits.to_le_bytes()[..dtype.size()].to_vec();
    let element = Tensor::from_bytes(dtype, &[], bytes).expect("a scalar is one element").get(0);
    match element {
        Scalar::Int(value) if dtype == DType::Bool => (value != 0).to_string(),
        Scalar::Int(value) => value.to_string(),
        Scalar::Float(value) if dtype == DType::F64 => format!("{value:?}"),
        Scalar::Float(value) => format!("{:?}", value as f32),
    }
}
