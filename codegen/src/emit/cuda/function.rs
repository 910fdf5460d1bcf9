//! One kernel as a function: its signature, statements and names.

use std::collections::HashMap;

use pdc_ir::{DType, Dim};

use super::code::Code;
use super::ranges::Ranges;
use super::usage::Usage;
use crate::kernel::{
    Address, Async, Buffer, Expr, GpuExpr, Kernel, Kind, Local, Named, Statement, Storage, Var,
    contains, visit,
};
use crate::plan::NamedKernel;

/// A longer expression gets a line of its own, even if it is used once.
const MAX_INLINE: usize = 56;

pub(super) struct Function<'a> {
    pub kernel: &'a Kernel,
    pub ranges: Ranges,
    usage: Usage,
    /// What stands for each variable that is defined so far.
    codes: HashMap<Var, Code>,
    buffers: HashMap<Buffer, (String, Storage)>,
    locals: HashMap<Local, String>,
    /// How many names in scope have each stem.
    stems: HashMap<&'static str, usize>,
    depth: usize,
    text: String,
}

pub(crate) fn print(NamedKernel { name, kernel, parameters }: &NamedKernel) -> String {
    let (codes, buffers, locals, stems, text) = Default::default();
    let ranges = Ranges::of(kernel);
    let usage = Usage::of(kernel);
    let mut function =
        Function { kernel, ranges, usage, codes, buffers, locals, stems, depth: 0, text };
    let threads = kernel.threads.expect("the kernel was scheduled for a GPU");
    // Unless it is told how many blocks are enough, ptxas spills registers to fit more of them.
    let bounds = format!("__launch_bounds__({threads}, {})", kernel.resident_blocks);
    function.line(&format!("extern \"C\" __global__ void {bounds} {name}("));
    function.signature(parameters);
    function.line("    release_next();");
    function.block(&kernel.body);
    function.line("}");
    function.text
}

/// A dim as it may stand in a comment. Its symbols are the user's, and could end one.
fn comment(dim: Dim) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || " +-*/%(),.".contains(c);
    dim.to_string().chars().map(|c| if is_plain(c) { c } else { '_' }).collect()
}

impl Function<'_> {
    pub fn code(&self, var: Var) -> &Code {
        &self.codes[&var]
    }

    pub fn buffer(&self, buffer: Buffer) -> (&str, Storage) {
        let (name, storage) = &self.buffers[&buffer];
        (name, *storage)
    }

    pub fn local(&self, local: Local) -> &str {
        &self.locals[&local]
    }

    fn line(&mut self, text: &str) {
        self.text.extend([&"    ".repeat(self.depth), text, "\n"]);
    }

    /// A name that nothing in scope has: the schedule's, or else `stem` with a number.
    fn name(&mut self, named: Named, stem: &'static str) -> String {
        let given = self.kernel.notes.names.get(&named).copied();
        let count = self.stems.entry(given.unwrap_or(stem)).or_default();
        *count += 1;
        match (given, *count) {
            (Some(name), 1) => name.into(),
            (Some(name), count) => format!("{name}{count}"),
            (None, count) => format!("{stem}{}", count - 1),
        }
    }

    fn signature(&mut self, parameters: &[Dim]) {
        let mut written = Vec::new();
        visit(&self.kernel.body, &mut |statement| {
            if let Statement::Store(buffer, ..) = *statement {
                written.push(buffer);
            }
        });
        let mut pointers = Vec::new();
        let mut has_output = false;
        for statement in &self.kernel.body {
            if let Statement::Buffer(buffer, storage @ Storage::Argument(_)) = *statement {
                let (qualifier, name) = match written.contains(&buffer) {
                    true if std::mem::replace(&mut has_output, true) => {
                        ("", self.name(Named::Buffer(buffer), "out"))
                    }
                    true => ("", "out".into()),
                    false => ("const ", self.name(Named::Buffer(buffer), "in")),
                };
                let dtype = self.kernel.buffers[buffer.0 as usize];
                pointers.push(format!("{qualifier}{dtype}* {name},"));
                self.buffers.insert(buffer, (name, storage));
            }
        }
        for some in pointers.chunks(4) {
            self.line(&format!("    {}", some.join(" ")));
        }
        for (position, &dim) in parameters.iter().enumerate() {
            self.line(&format!("    i64 n{position},  // {}", comment(dim)));
        }
        self.line("    i64 tasks, char* scratch, i64 scratch_bytes, i64* status, i64 launch)");
        self.line("{");
    }

    fn block(&mut self, body: &[Statement]) {
        let outer = self.stems.clone();
        self.depth += 1;
        body.iter().for_each(|statement| self.statement(statement));
        self.depth -= 1;
        self.stems = outer;
    }

    fn nested(&mut self, header: &str, body: &[Statement]) {
        self.line(&format!("{header} {{"));
        self.block(body);
        self.line("}");
    }

    fn counted_loop(&mut self, index: Var, [start, end]: [&str; 2], body: &[Statement]) {
        let outer = self.stems.clone();
        let name = self.name(Named::Var(index), "j");
        let ty = self.declare(index, &name, 1);
        self.nested(&format!("for ({ty} {name} = {start}; {name} < {end}; {name}++)"), body);
        self.stems = outer;
    }

    /// Makes a name stand for a variable, and gives the type to declare it with.
    fn declare(&mut self, var: Var, name: &str, lanes: usize) -> String {
        let is_narrow = lanes == 1 && self.ranges.is_narrow(var);
        self.codes.insert(var, Code { is_narrow, lanes, ..Code::atom(name) });
        if is_narrow { "int".into() } else { Kind { lanes, ..self.kernel.kind(var) }.to_string() }
    }

    fn statement(&mut self, statement: &Statement) {
        match *statement {
            Statement::Let(var, expr) if self.usage.is_live(var) => self.define(var, expr),
            Statement::Let(..) => {}
            Statement::Buffer(buffer, storage) => self.locate(buffer, storage),
            Statement::Assign(local, value) => {
                let value = self.whole(value);
                if !self.locals.contains_key(&local) {
                    let kind = self.kernel.locals[local.0 as usize];
                    let name = self.name(Named::Local(local), "m");
                    self.line(&format!("{kind} {name} = {value};"));
                    self.locals.insert(local, name);
                } else {
                    self.line(&format!("{} = {value};", self.local(local)));
                }
            }
            Statement::Store(buffer, address, value) => self.store(buffer, address, value),
            Statement::Tasks { index, ref body } => {
                let ty = self.declare(index, "task", 1);
                // Only blocks that have scratch memory of their own may be fewer than the tasks.
                let is_scratch =
                    |it: &Statement| matches!(it, Statement::Buffer(_, Storage::Scratch(_)));
                if contains(&self.kernel.body, is_scratch) {
                    let header =
                        format!("for ({ty} task = blockIdx.x; task < tasks; task += gridDim.x)");
                    self.nested(&header, body);
                } else {
                    self.line(&format!("const {ty} task = blockIdx.x;"));
                    body.iter().for_each(|statement| self.statement(statement));
                }
            }
            Statement::For { index, start, end, ref body } => {
                // Unrolling such a loop would overlap nothing more, and only take time to compile.
                let is_staged =
                    |it: &Statement| matches!(it, Statement::Barrier | Statement::Async(_));
                if contains(body, is_staged) || self.kernel.notes.rolled.contains(&index) {
                    self.line("#pragma unroll 1");
                }
                let [start, end] = [start, end].map(|bound| self.code(bound).as_term());
                self.counted_loop(index, [&start, &end], body);
            }
            Statement::Unrolled { index, count, ref body } => {
                self.line("#pragma unroll");
                self.counted_loop(index, ["0", &count.to_string()], body);
            }
            Statement::While { proceed, ref body } => {
                self.nested(&format!("while ({})", self.local(proceed)), body);
            }
            Statement::If { condition, ref then, ref otherwise } => {
                self.line(&format!("if ({}) {{", self.code(condition)));
                self.block(then);
                if otherwise.is_empty() { self.line("}") } else { self.nested("} else", otherwise) }
            }
            Statement::Check { holds, fault, details } => {
                let fails = self.code(holds).prefixed("!");
                let [first, second] = details.map(|var| self.code(var));
                self.line(&format!(
                    "if ({fails}) report(status, launch, {fault}, {first}, {second});"
                ));
            }
            Statement::Barrier => self.line("__syncthreads();"),
            Statement::Async(statement) => self.line(&format!("{};", self.asynchronous(statement))),
            Statement::Tile(_) | Statement::Routine { .. } => {
                unreachable!("only a CPU has tile kernels")
            }
        }
    }

    fn locate(&mut self, buffer: Buffer, storage: Storage) {
        if self.buffers.contains_key(&buffer) {
            return;
        }
        let dtype = self.kernel.buffers[buffer.0 as usize];
        let name = self.name(Named::Buffer(buffer), "buffer");
        self.line(&match storage {
            Storage::Argument(_) => unreachable!("it is in the signature"),
            Storage::Scratch(offset) => {
                let start = format!("blockIdx.x * scratch_bytes + {}", self.code(offset).as_term());
                format!("{dtype}* {name} = ({dtype}*)(scratch + {start});")
            }
            Storage::Exchange => format!("{dtype}* {name} = ({dtype}*)scratch;"),
            Storage::Shared { offset, count } => {
                format!("auto& {name} = shared_array<{dtype}, {count}, {offset}>();")
            }
            Storage::Elements { of, count } => {
                format!("auto& {name} = ({dtype} (&)[{count}]){};", self.buffer(of).0)
            }
            Storage::Registers { count, lanes } => {
                format!("{} {name}[{count}];", Kind { dtype, lanes })
            }
        });
        self.buffers.insert(buffer, (name, storage));
    }

    fn asynchronous(&self, statement: Async) -> String {
        match statement {
            Async::AwaitPrevious => "await_previous()".into(),
            Async::Copy { to, from, further, fixed, lanes, inside } => {
                let dtype = self.kernel.buffers[to.0.0 as usize];
                let bytes = lanes * dtype.size();
                let to = self.place(to.0, to.1, 1);
                let from = self.pointer(from.0, from.1, Kind { dtype, lanes: 1 }, "");
                let fixed = if fixed == 0 { String::new() } else { format!(" + {fixed}") };
                let from = format!("advance({from}, {}){fixed}", self.code(further));
                format!("copy_async<{bytes}>(&{to}, {from}, {})", self.code(inside))
            }
            Async::CommitCopies => "commit_copies()".into(),
            Async::AwaitCopies { pending } => format!("await_copies<{pending}>()"),
            Async::PublishTiles => "publish_tiles()".into(),
            Async::WgmmaFence => "wgmma_fence()".into(),
            Async::Wgmma { sums, dtype, left, right, transposed: [a, b] } => {
                let is_in_registers = self.kernel.kind(left).lanes > 1;
                let flags = if is_in_registers { b.to_string() } else { format!("{a}, {b}") };
                let sums = self.buffer(sums).0;
                let [left, right] = [left, right].map(|var| self.whole(var));
                format!("wgmma<{dtype}, {flags}>({sums}, {left}, {right})")
            }
            Async::CommitWgmmas => "wgmma_commit()".into(),
            Async::AwaitWgmmas { pending } => format!("wgmma_wait<{pending}>()"),
            Async::Pin(sums) => format!("pin({})", self.buffer(sums).0),
        }
    }

    fn define(&mut self, var: Var, expr: Expr) {
        let code = self.expression(var, expr);
        let may_move = !code.reads_state || self.usage.is_used_at_once(var);
        let is_named = self.kernel.notes.names.contains_key(&Named::Var(var));
        let is_inline = match expr {
            Expr::Constant(_) | Expr::Parameter(_) | Expr::Ramp => true,
            Expr::Splat(_) if code.is_word() && !code.reads_state => true,
            Expr::Load(..) | Expr::Gpu(GpuExpr::Fragment { .. } | GpuExpr::ReduceWarp(..))
                if self.usage.is_only_copied(var) =>
            {
                true
            }
            Expr::Load(buffer, _) if self.is_global(buffer) => false,
            // In the arm of a `?:`, only some threads of the warp would run these.
            Expr::Gpu(
                GpuExpr::ReduceWarp(..) | GpuExpr::Fragment { .. } | GpuExpr::IsLastToArrive { .. },
            ) => false,
            Expr::Gpu(GpuExpr::Thread) => {
                self.line(&format!("const int thread = {code};"));
                self.declare(var, "thread", 1);
                return;
            }
            _ => self.usage.is_used_once(var) && may_move && !is_named && code.len() <= MAX_INLINE,
        };
        if is_inline {
            self.codes.insert(var, code);
        } else {
            let name = self.name(Named::Var(var), "v");
            let ty = self.declare(var, &name, code.lanes);
            self.line(&format!("{ty} {name} = {code};"));
        }
    }

    pub fn is_global(&self, buffer: Buffer) -> bool {
        matches!(
            self.buffer(buffer).1,
            Storage::Argument(_) | Storage::Scratch(_) | Storage::Exchange
        )
    }

    fn store(&mut self, buffer: Buffer, address: Address, value: Var) {
        let kind = self.kernel.kind(value);
        let value = self.whole(value);
        let name = self.buffer(buffer).0;
        let text = match (address, self.is_global(buffer)) {
            (Address::Contiguous(offset), true) => {
                format!("store({}, {value});", self.pointer(buffer, offset, kind, ""))
            }
            (Address::Contiguous(offset), false) => {
                format!("{} = {value};", self.place(buffer, offset, kind.lanes))
            }
            (_, is_global) => {
                let function = if is_global { "store_each" } else { "write_each" };
                format!("{function}({name}, {}, {value});", self.offsets(address, kind.lanes))
            }
        };
        self.line(&text);
    }

    /// A variable in its own element type, though it may be one scalar for all its lanes.
    pub fn exact(&self, var: Var) -> Code {
        let code = self.code(var);
        if code.is_narrow { code.converted(DType::I64.name()) } else { code.clone() }
    }

    /// A variable in its own element type and lanes.
    pub fn whole(&self, var: Var) -> Code {
        let code = self.exact(var);
        let lanes = self.kernel.kind(var).lanes;
        if code.lanes == lanes {
            return code;
        }
        Code { lanes, ..Code::call(&format!("splat<{lanes}>"), &[code]) }
    }
}
