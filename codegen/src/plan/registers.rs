//! The steps of a plan, and the registers that hold its sizes.

use std::collections::HashMap;

use pdc_format::{Arithmetic, Cut, Grid, Launch, Plan, PlanStep, Register, Slot};
use pdc_ir::{Atom, Dim, Origin, Symbol};

use super::describe;
use crate::kernel::Cutting;
use crate::schedule::Scheduled;

/// What a register has been made to hold.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum RegisterValue {
    Dim(Dim),
    Computed(Arithmetic, Register, Register),
    /// The first result of a cut. The others are in the registers after it.
    Cut(Grid<Register>),
}

/// Writes a plan, computing each size once in each region that needs it.
#[derive(Default)]
pub(super) struct PlanWriter {
    plan: Plan,
    constants: HashMap<i64, Register>,
    /// For each register, whether it keeps its initial value.
    is_constant: Vec<bool>,
    pub symbols: HashMap<&'static str, Register>,
    /// Those that the latest region's schedule made. Others reuse them, so no dim with one is remembered.
    region_symbols: HashMap<Symbol, Register>,
    available: HashMap<RegisterValue, Register>,
    /// The keys of `available`, oldest first.
    history: Vec<RegisterValue>,
    /// Whether a dim that was asked for had overflowed.
    pub overflowed: bool,
    /// The source node that the next steps work for.
    pub origin: Origin,
    /// The arithmetic that is being set aside, to be done before a loop.
    pub set_aside: Option<Vec<(PlanStep, Origin)>>,
    /// The last entry of the plan's origins.
    noted: Origin,
}

impl PlanWriter {
    pub fn finish(self, slots: usize) -> Plan {
        Plan { slots: slots as u32, ..self.plan }
    }

    /// Appends a step and returns its number.
    pub fn push(&mut self, step: PlanStep) -> u32 {
        if matches!(step, PlanStep::Compute { .. } | PlanStep::Allocate { .. })
            && self.origin != self.noted
        {
            self.plan.origins.push((self.here(), describe(&self.origin)));
            self.noted = self.origin.clone();
        }
        self.plan.steps.push(step);
        self.here() - 1
    }

    /// Records that the launch at `step` changes what a slot held.
    pub fn note_overwrite(&mut self, step: u32, slot: Slot) {
        self.plan.overwrites.push((step, slot));
    }

    pub fn note_product(&mut self, product: Option<pdc_format::Product>) {
        self.plan.products.extend(product);
    }

    /// The number of the next step.
    pub fn here(&self) -> u32 {
        self.plan.steps.len() as u32
    }

    /// Takes the steps from `first` on out of the plan.
    pub fn split_off(&mut self, first: u32) -> Vec<PlanStep> {
        self.plan.origins.retain(|&(step, _)| step < first);
        self.plan.steps.split_off(first as usize)
    }

    /// Records what each thread of the launch at `step` reads, if its cut says.
    pub fn note_reads(&mut self, step: u32, launch: &Scheduled) {
        if let Some(Cutting { grid, cut }) = launch.built.cutting
            // A cut that is known already says only what one item reads.
            && (grid.items == Dim::ONE || cut.bytes_per_thread.as_constant().is_none())
        {
            let bytes = self.dim(cut.bytes_per_thread);
            self.plan.reads.push((step, bytes));
        }
    }

    /// Gives values to the symbols that the schedule of one region has made for its launches.
    pub fn enter<'a>(&mut self, launches: impl IntoIterator<Item = &'a Scheduled>) {
        self.region_symbols.clear();
        for launch in launches {
            for &(symbol, formula) in &launch.definitions {
                let register = self.dim(formula);
                self.region_symbols.insert(symbol, register);
            }
            if let Some(cutting) = launch.built.cutting {
                self.cut(cutting);
            }
        }
    }

    fn cut(&mut self, Cutting { grid, cut }: Cutting) {
        let symbols = cut.into_array().map(Dim::as_symbol);
        if symbols.iter().all(Option::is_none) {
            return;
        }
        let grid = grid.map(|dim| self.dim(dim));
        let first = self.remembered(RegisterValue::Cut(grid), |writer| {
            let to: Cut<Register> = cut.map(|_| writer.fresh());
            writer.derive(PlanStep::Cut(pdc_format::Cutting { grid, to }.into()));
            to.row_parts
        });
        for (symbol, register) in symbols.into_iter().zip((first.0..).map(Register)) {
            self.region_symbols.extend(symbol.map(|symbol| (symbol, register)));
        }
    }

    /// Computes the sizes of a launch, and returns it without buffers, origins or faults.
    pub fn launch(&mut self, kernel: u32, Scheduled { built, cost, .. }: &Scheduled) -> Launch {
        Launch {
            kernel,
            buffers: Vec::new(),
            dims: built.parameters.iter().map(|&dim| self.dim(dim)).collect(),
            tasks: self.dim(cost.tasks),
            scratch: self.dim(built.scratch_bytes),
            cycles: self.dim(cost.cycles),
            flops: self.dim(cost.flops),
            origins: Vec::new(),
            faults: Vec::new(),
        }
    }

    /// Makes an earlier jump lead to the next step.
    pub fn land(&mut self, jump: u32) {
        let here = self.here();
        if let PlanStep::Jump { to } | PlanStep::JumpUnless { to, .. } =
            &mut self.plan.steps[jump as usize]
        {
            *to = here;
        }
    }

    /// Marks the start of steps that may not run, for [`forget_since`](Self::forget_since).
    pub fn mark(&self) -> usize {
        self.history.len()
    }

    pub fn forget_since(&mut self, mark: usize) {
        for content in self.history.drain(mark..) {
            self.available.remove(&content);
        }
    }

    pub fn fresh(&mut self) -> Register {
        self.plan.registers.push(0);
        self.is_constant.push(false);
        Register(self.plan.registers.len() as u32 - 1)
    }

    pub fn constant(&mut self, value: i64) -> Register {
        if let Some(&register) = self.constants.get(&value) {
            return register;
        }
        let register = self.fresh();
        self.plan.registers[register.0 as usize] = value;
        self.is_constant[register.0 as usize] = true;
        self.constants.insert(value, register);
        register
    }

    fn value(&self, register: Register) -> Option<i64> {
        self.is_constant[register.0 as usize].then(|| self.plan.registers[register.0 as usize])
    }

    pub fn symbol(&mut self, symbol: Symbol) -> Register {
        if let Some(&register) = self.symbols.get(symbol.name()) {
            return register;
        }
        let register = self.fresh();
        self.symbols.insert(symbol.name(), register);
        register
    }

    pub fn dim(&mut self, dim: Dim) -> Register {
        self.overflowed |= dim.overflowed();
        if let Some(value) = dim.as_constant() {
            return self.constant(value);
        }
        let sum_terms = |writer: &mut PlanWriter| {
            let mut sum = writer.constant(0);
            for term in dim.terms() {
                let mut product = writer.constant(term.coefficient);
                for atom in term.factors {
                    let factor = writer.atom(atom);
                    product = writer.compute(Arithmetic::Mul, product, factor);
                }
                sum = writer.compute(Arithmetic::Add, sum, product);
            }
            sum
        };
        let key = RegisterValue::Dim(dim);
        if !self.available.contains_key(&key) && self.has_region_symbol(dim) {
            return sum_terms(self);
        }
        self.remembered(key, sum_terms)
    }

    fn has_region_symbol(&self, dim: Dim) -> bool {
        self.region_symbols.keys().any(|&symbol| dim.mentions(symbol))
    }

    fn atom(&mut self, atom: Atom) -> Register {
        match atom {
            Atom::Symbol(symbol) if let Some(&register) = self.region_symbols.get(&symbol) => {
                register
            }
            Atom::Symbol(symbol) => self.symbol(symbol),
            Atom::Apply(op, left, right) => {
                let left = self.dim(left);
                let right = self.dim(right);
                self.compute(op, left, right)
            }
        }
    }

    pub fn compute(&mut self, op: Arithmetic, left: Register, right: Register) -> Register {
        match (op, self.value(left), self.value(right)) {
            (Arithmetic::Add, Some(0), _) | (Arithmetic::Mul, Some(1), _) => return right,
            (_, Some(left), Some(right)) if let Some(value) = op.apply(left, right) => {
                return self.constant(value);
            }
            _ => {}
        }
        self.remembered(RegisterValue::Computed(op, left, right), |writer| {
            let to = writer.fresh();
            writer.derive(PlanStep::Compute { op, to, left, right });
            to
        })
    }

    /// Adds a step whose results follow from other registers alone, so that it can be set aside.
    fn derive(&mut self, step: PlanStep) {
        match &mut self.set_aside {
            Some(steps) => steps.push((step, self.origin.clone())),
            None => _ = self.push(step),
        }
    }

    /// Gives symbols new values all at once, so that each value may mention any of them.
    pub fn bind(&mut self, bindings: &[(Symbol, Dim)]) {
        let staged: Vec<Register> = (bindings.iter())
            .map(|&(_, value)| {
                let from = self.dim(value);
                let to = self.fresh();
                self.copy(from, to);
                to
            })
            .collect();
        for (&(symbol, _), from) in bindings.iter().zip(staged) {
            let to = self.symbol(symbol);
            self.copy(from, to);
        }
    }

    fn copy(&mut self, from: Register, to: Register) {
        self.push(PlanStep::Compute { op: Arithmetic::Max, to, left: from, right: from });
    }

    fn remembered(
        &mut self,
        content: RegisterValue,
        make: impl FnOnce(&mut Self) -> Register,
    ) -> Register {
        if let Some(&register) = self.available.get(&content) {
            return register;
        }
        let register = make(self);
        self.available.insert(content, register);
        self.history.push(content);
        register
    }
}
