//! Building kernels. Each pure expression is built once, in the outermost block that has its
//! operands, so code arrives at the emitter with loop invariants hoisted and nothing repeated.

use std::collections::HashMap;

use pdc_format::{ALIGNMENT, Cut, Grid};
use pdc_ir::{BinaryOp, CompareOp, DType, Dim, ReduceOp, Scalar, Tensor, UnaryOp};

use super::index::Indices;
use super::{Address, Async, Buffer, Expr, Kernel, Kind, Local, Statement, Storage, Var, contains};

#[derive(Default)]
struct Block {
    /// How many variables there were when it began.
    first_var: u32,
    statements: Vec<Statement>,
    /// The expressions to forget when it ends.
    defined: Vec<(Expr, Kind)>,
    /// Loads and checks may not leave it, since it may be what keeps them in bounds.
    guarded: bool,
}

pub(crate) struct KernelBuilder {
    pub(super) kernel: Kernel,
    /// The blocks that are open, outermost first.
    blocks: Vec<Block>,
    /// For each variable, its block and what defines it.
    definitions: Vec<(usize, Option<Expr>)>,
    available: HashMap<(Expr, Kind), Var>,
    read_only: Vec<bool>,
    scratch_bytes: Dim,
    pub(super) indices: Indices,
    pub cutting: Option<Cutting>,
}

/// A kernel, with what a launch must work out for it.
pub(crate) struct BuiltKernel {
    pub kernel: Kernel,
    pub parameters: Vec<Dim>,
    pub scratch_bytes: Dim,
    pub cutting: Option<Cutting>,
}

/// A grid, and how it is cut: in numbers, or in symbols to which each run gives their values.
#[derive(Clone, Copy)]
pub(crate) struct Cutting {
    pub grid: Grid<Dim>,
    pub cut: Cut<Dim>,
}

macro_rules! binary_methods {
    ($($method:ident $op:ident,)*) => {$(
        pub fn $method(&mut self, a: Var, b: Var) -> Var {
            self.binary(BinaryOp::$op, a, b)
        }
    )*};
}

impl KernelBuilder {
    pub fn new() -> KernelBuilder {
        KernelBuilder {
            kernel: Kernel::default(),
            blocks: vec![Block::default()],
            definitions: Vec::new(),
            available: HashMap::new(),
            read_only: Vec::new(),
            scratch_bytes: Dim::ZERO,
            indices: Indices::default(),
            cutting: None,
        }
    }

    pub fn finish(mut self) -> BuiltKernel {
        self.kernel.body = self.blocks.swap_remove(0).statements;
        let wait = Statement::Async(Async::AwaitPrevious);
        if self.is_for_gpu() && !contains(&self.kernel.body, |statement| *statement == wait) {
            self.kernel.body.insert(0, wait);
        }
        let parameters = self.indices.parameters;
        BuiltKernel {
            kernel: self.kernel,
            parameters,
            scratch_bytes: self.scratch_bytes,
            cutting: self.cutting,
        }
    }

    pub fn kind(&self, var: Var) -> Kind {
        self.kernel.kind(var)
    }

    /// How many blocks are around the one that defines a variable.
    pub fn depth(&self, var: Var) -> usize {
        self.definitions[var.0 as usize].0
    }

    /// Whether the block that defines a variable is still open.
    pub fn is_visible(&self, var: Var) -> bool {
        self.blocks.get(self.depth(var)).is_some_and(|block| block.first_var <= var.0)
    }

    /// The bits in each lane of a constant.
    pub fn constant_bits(&self, var: Var) -> Option<u64> {
        match self.definitions[var.0 as usize].1 {
            Some(Expr::Constant(bits)) => Some(bits),
            _ => None,
        }
    }

    /// The two terms of a sum.
    pub(super) fn terms(&self, var: Var) -> Option<[Var; 2]> {
        match self.definitions[var.0 as usize].1 {
            Some(Expr::Binary(BinaryOp::Add, a, b)) => Some([a, b]),
            _ => None,
        }
    }

    // Memory.

    /// The launch's next buffer. One that is not `written` holds, until they are read, the same
    /// elements throughout the launch.
    pub fn argument(&mut self, dtype: DType, written: bool) -> Buffer {
        self.kernel.arguments += 1;
        self.buffer(dtype, Storage::Argument(self.kernel.arguments - 1), written)
    }

    /// Room for `count` elements in each thread. The count may not depend on a loop.
    pub fn scratch(&mut self, dtype: DType, count: Dim) -> Buffer {
        let offset = self.index(self.scratch_bytes);
        self.scratch_bytes =
            self.scratch_bytes + (count * dtype.size()).ceil_div(ALIGNMENT) * ALIGNMENT;
        self.buffer(dtype, Storage::Scratch(offset), true)
    }

    /// The [exchange](Storage::Exchange) of a GPU's launch, with `count` elements for each task. A
    /// kernel that has it has no other scratch, and at most `COOPERATING_BLOCKS` tasks unless the
    /// count is 0.
    pub fn exchange(&mut self, dtype: DType, count: Dim) -> Buffer {
        self.scratch_bytes = count * dtype.size();
        self.buffer(dtype, Storage::Exchange, true)
    }

    pub(super) fn buffer(&mut self, dtype: DType, storage: Storage, written: bool) -> Buffer {
        let buffer = Buffer(self.kernel.buffers.len() as u32);
        self.kernel.buffers.push(dtype);
        self.read_only.push(!written);
        let is_local = matches!(storage, Storage::Registers { .. } | Storage::Elements { .. });
        let depth = if is_local { self.blocks.len() - 1 } else { 0 };
        self.blocks[depth].statements.push(Statement::Buffer(buffer, storage));
        buffer
    }

    pub fn load_at(&mut self, buffer: Buffer, address: Address, lanes: usize) -> Var {
        let kind = Kind { dtype: self.kernel.buffers[buffer.0 as usize], lanes };
        let load = Expr::Load(buffer, address);
        if self.read_only[buffer.0 as usize] {
            self.hoisted(load, kind, self.innermost_guard())
        } else {
            self.in_place(load, kind)
        }
    }

    /// A mutable variable, set to `initial`.
    pub fn local(&mut self, initial: Var) -> Local {
        let local = self.unset_local(self.kind(initial));
        self.assign(local, initial);
        local
    }

    /// A mutable variable that the caller sets, in a block around all its uses.
    pub fn unset_local(&mut self, kind: Kind) -> Local {
        self.kernel.locals.push(kind);
        Local(self.kernel.locals.len() as u32 - 1)
    }

    pub fn assign(&mut self, local: Local, value: Var) {
        let value = self.splat(value, self.kernel.locals[local.0 as usize].lanes);
        self.push(Statement::Assign(local, value));
    }

    pub fn read(&mut self, local: Local) -> Var {
        let kind = self.kernel.locals[local.0 as usize];
        self.in_place(Expr::Read(local), kind)
    }

    // Control.

    pub fn push(&mut self, statement: Statement) {
        match &statement {
            Statement::Tile(product) => self.kernel.tiles.push(product.tile),
            Statement::Routine { tile, .. } => self.kernel.tiles.push(*tile),
            _ => {}
        }
        self.blocks.last_mut().expect("the top block stays").statements.push(statement);
    }

    /// The statements that `build` makes, other than those that it can hoist.
    pub(super) fn block(&mut self, guarded: bool, build: impl FnOnce(&mut Self)) -> Vec<Statement> {
        self.blocks.push(Block {
            first_var: self.kernel.vars.len() as u32,
            guarded,
            ..Block::default()
        });
        build(self);
        let block = self.blocks.pop().expect("it was just pushed");
        for key in &block.defined {
            self.available.remove(key);
        }
        block.statements
    }

    /// Adds code to the start and to the end of each of the `count` tasks, once those are written.
    pub fn around_tasks(
        &mut self,
        count: Dim,
        start: impl FnOnce(&mut Self),
        end: impl FnOnce(&mut Self, Dim),
    ) {
        let top = &mut self.blocks[0].statements;
        let position = top.iter().rposition(|it| matches!(it, Statement::Tasks { .. }));
        let Some(Statement::Tasks { index, body }) = position.map(|at| top.remove(at)) else {
            unreachable!("a kernel has tasks")
        };
        let start = self.block(false, start);
        let end = self.block(false, |k| {
            let task = k.position(index, count);
            end(k, task);
        });
        self.push(Statement::Tasks { index, body: [start, body, end].concat() });
    }

    /// The index of the loop whose block has just begun.
    pub(super) fn loop_index(&mut self) -> Var {
        self.define(None, Kind { dtype: DType::I64, lanes: 1 }, self.blocks.len() - 1)
    }

    /// Runs `body` while `proceed` is set.
    pub fn repeat_while(&mut self, proceed: Local, body: impl FnOnce(&mut Self)) {
        let body = self.block(true, body);
        self.push(Statement::While { proceed, body });
    }

    pub fn if_else(
        &mut self,
        condition: Var,
        then: impl FnOnce(&mut Self),
        otherwise: impl FnOnce(&mut Self),
    ) {
        let then = self.block(true, then);
        let otherwise = self.block(true, otherwise);
        self.push(Statement::If { condition, then, otherwise });
    }

    /// Fails with the launch's fault of this index unless a scalar condition holds. The check
    /// comes before any later load that depends on the same variables.
    pub fn check(&mut self, holds: Var, fault: usize, details: [Var; 2]) {
        let depths = [holds, details[0], details[1]].map(|var| self.depth(var));
        let depth = depths.into_iter().fold(self.innermost_guard(), usize::max);
        let check = Statement::Check { holds, fault, details };
        if !self.blocks[depth].statements.contains(&check) {
            self.blocks[depth].statements.push(check);
        }
    }

    /// Keeps later loads and checks from being hoisted out of the current block.
    pub(super) fn guard_rest_of_block(&mut self) {
        self.blocks.last_mut().expect("the top block stays").guarded = true;
    }

    fn innermost_guard(&self) -> usize {
        self.blocks.iter().rposition(|block| block.guarded).unwrap_or(0)
    }

    // Expressions. A scalar operand is repeated to match a vector one.

    /// A scalar holding `value` cast to `dtype`.
    pub fn constant(&mut self, dtype: DType, value: impl Into<Scalar>) -> Var {
        let tensor = Tensor::scalar(dtype, value);
        let bits = tensor.bytes().iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        self.pure(Expr::Constant(bits), Kind { dtype, lanes: 1 })
    }

    /// A scalar constant with the element type of `like`.
    pub fn constant_like(&mut self, like: Var, value: impl Into<Scalar>) -> Var {
        self.constant(self.kind(like).dtype, value)
    }

    /// The value with `lanes` lanes, if it has fewer.
    pub fn splat(&mut self, x: Var, lanes: usize) -> Var {
        if self.kind(x).lanes >= lanes {
            return x;
        }
        let expr = self.constant_bits(x).map_or(Expr::Splat(x), Expr::Constant);
        self.pure(expr, Kind { lanes, ..self.kind(x) })
    }

    fn widen<const N: usize>(&mut self, operands: [Var; N]) -> [Var; N] {
        let lanes = operands.iter().map(|&var| self.kind(var).lanes).fold(1, usize::max);
        operands.map(|var| self.splat(var, lanes))
    }

    pub fn unary(&mut self, op: UnaryOp, x: Var) -> Var {
        self.expand_unary(op, x).unwrap_or_else(|| self.pure(Expr::Unary(op, x), self.kind(x)))
    }

    pub fn binary(&mut self, op: BinaryOp, a: Var, b: Var) -> Var {
        let [a, b] = self.widen([a, b]);
        debug_assert_eq!(self.kind(a), self.kind(b));
        self.expand_binary(op, a, b)
            .unwrap_or_else(|| self.pure(Expr::Binary(op, a, b), self.kind(a)))
    }

    binary_methods! {
        add Add,
        sub Sub,
        mul Mul,
        div Div,
        min Min,
        max Max,
        and And,
        or Or,
    }

    /// `a * b + c`
    pub fn mul_add(&mut self, a: Var, b: Var, c: Var) -> Var {
        if !self.kind(a).dtype.is_float() {
            let product = self.mul(a, b);
            return self.add(product, c);
        }
        let [a, b, c] = self.widen([a, b, c]);
        self.pure(Expr::MulAdd(a, b, c), self.kind(a))
    }

    pub fn compare(&mut self, op: CompareOp, a: Var, b: Var) -> Var {
        let [a, b] = self.widen([a, b]);
        self.pure(Expr::Compare(op, a, b), Kind { dtype: DType::Bool, ..self.kind(a) })
    }

    pub fn less(&mut self, a: Var, b: Var) -> Var {
        self.compare(CompareOp::Less, a, b)
    }

    pub fn select(&mut self, condition: Var, then: Var, otherwise: Var) -> Var {
        let [condition, then, otherwise] = self.widen([condition, then, otherwise]);
        self.pure(Expr::Select(condition, then, otherwise), self.kind(then))
    }

    pub fn cast(&mut self, x: Var, dtype: DType) -> Var {
        let from = self.kind(x);
        if from.dtype == dtype {
            return x;
        }
        // The positions of a vector's lanes are then narrowed once, outside the loop that moves them.
        if (from.dtype, dtype) == (DType::I64, DType::I32) && from.lanes > 1 && !self.is_for_gpu() {
            if let Some(terms) = self.terms(x) {
                let [a, b] = terms.map(|term| self.cast(term, dtype));
                return self.add(a, b);
            }
            if let Some(Expr::Splat(scalar)) = self.definitions[x.0 as usize].1 {
                let narrow = self.cast(scalar, dtype);
                return self.splat(narrow, from.lanes);
            }
        }
        self.expand_cast(x, dtype)
            .unwrap_or_else(|| self.pure(Expr::Cast(x), Kind { dtype, ..from }))
    }

    pub fn bitcast(&mut self, x: Var, dtype: DType) -> Var {
        let from = self.kind(x);
        if from.dtype == dtype { x } else { self.pure(Expr::Bitcast(x), Kind { dtype, ..from }) }
    }

    /// Combines the lanes of a value into a scalar.
    pub fn reduce_lanes(&mut self, op: ReduceOp, x: Var) -> Var {
        let from = self.kind(x);
        if from.lanes == 1 {
            x
        } else {
            self.pure(Expr::ReduceLanes(op, x), Kind { lanes: 1, ..from })
        }
    }

    pub(super) fn pure(&mut self, expr: Expr, kind: Kind) -> Var {
        self.hoisted(expr, kind, 0)
    }

    /// An expression whose value depends on when it runs.
    pub(super) fn in_place(&mut self, expr: Expr, kind: Kind) -> Var {
        self.define(Some(expr), kind, self.blocks.len() - 1)
    }

    fn hoisted(&mut self, expr: Expr, kind: Kind, outermost: usize) -> Var {
        if let Some(&var) = self.available.get(&(expr, kind)) {
            return var;
        }
        let depth =
            expr.operands().into_iter().map(|var| self.depth(var)).fold(outermost, usize::max);
        let var = self.define(Some(expr), kind, depth);
        self.available.insert((expr, kind), var);
        self.blocks[depth].defined.push((expr, kind));
        var
    }

    fn define(&mut self, expr: Option<Expr>, kind: Kind, depth: usize) -> Var {
        let var = Var(self.kernel.vars.len() as u32);
        self.kernel.vars.push(kind);
        self.definitions.push((depth, expr));
        self.blocks[depth].statements.extend(expr.map(|expr| Statement::Let(var, expr)));
        var
    }
}
