//! A plan as text.

use std::fmt::{self, Formatter};

use pdc_format::{Axis, CustomCall, Grid, Operand, Pattern, Place, PlanStep, Register, Transfer};

use super::Lowered;

pub(crate) struct PlanText<'a> {
    lowered: &'a Lowered,
    /// For each register, whether anything sets it. The others print as their value.
    is_variable: Vec<bool>,
}

impl<'a> PlanText<'a> {
    pub fn new(lowered: &'a Lowered) -> PlanText<'a> {
        let mut is_variable = vec![false; lowered.plan.registers.len()];
        let mut set = |register: &Register| is_variable[register.0 as usize] = true;
        for axis in lowered.inputs.iter().flat_map(|input| &input.shape) {
            if let Axis::Symbolic { register, .. } | Axis::OneMore { register, .. } = axis {
                set(register);
            }
        }
        for step in &lowered.plan.steps {
            match step {
                PlanStep::Compute { to, .. }
                | PlanStep::ReadFlag { to, .. }
                | PlanStep::RandomKey { to } => set(to),
                PlanStep::Cut(cutting) => cutting.to.into_array().iter().for_each(&mut set),
                PlanStep::ReadSizes { to, .. } => to.iter().for_each(&mut set),
                _ => {}
            }
        }
        PlanText { lowered, is_variable }
    }

    fn register(&self, &Register(index): &Register) -> String {
        match self.is_variable[index as usize] {
            true => format!("r{index}"),
            false => self.lowered.plan.registers[index as usize].to_string(),
        }
    }

    fn registers(&self, registers: &[Register]) -> String {
        registers.iter().map(|register| self.register(register)).collect::<Vec<_>>().join(", ")
    }

    fn place(&self, place: &Place) -> String {
        match place {
            Place::Input(index) => format!("input{index}"),
            Place::Weights(offset) => format!("weights+{offset}"),
            Place::Arena(offset) => format!("arena+{}", self.register(offset)),
            Place::Slot(slot) => format!("slot{}", slot.0),
        }
    }

    fn shape(&self, shape: &[Axis]) -> String {
        let axes = shape.iter().map(|axis| match axis {
            Axis::Fixed(size) => size.to_string(),
            Axis::Symbolic { register, .. } => self.register(register),
            Axis::OneMore { register, .. } => format!("{} + 1", self.register(register)),
        });
        axes.collect::<Vec<_>>().join(", ")
    }

    fn transfer(&self, Transfer { pattern, from, given, taken, origin }: &Transfer) -> String {
        let peers = match pattern {
            Pattern::AllReduce(dtype) => format!("as {dtype}"),
            Pattern::Broadcast { root: from } | Pattern::Receive { from } => {
                format!("from worker {}", self.register(from))
            }
            Pattern::Send { to } => format!("to worker {}", self.register(to)),
            Pattern::AllToAll { counts: [sent, received], .. } => {
                format!("by the counts at {} and {}", self.place(sent), self.place(received))
            }
        };
        let data = match from {
            Some(from) => format!("{} bytes at {}", self.register(given), self.place(from)),
            None => format!("{} bytes", self.register(taken)),
        };
        let origin = if origin.is_empty() { String::new() } else { format!(" @ {origin}") };
        format!("start {} of {data} {peers}{origin}", pattern.name())
    }

    fn operands(&self, operands: &[Operand]) -> String {
        let operands = operands.iter().map(|Operand { place, dtype, shape }| {
            format!("{}: {dtype}[{}]", self.place(place), self.registers(shape))
        });
        operands.collect::<Vec<_>>().join(", ")
    }

    fn step(&self, step: &PlanStep) -> String {
        let r = |register| self.register(register);
        match step {
            PlanStep::Compute { op, to, left, right } => {
                format!(
                    "{} = {}({}, {})",
                    r(to),
                    format!("{op:?}").to_lowercase(),
                    r(left),
                    r(right)
                )
            }
            PlanStep::Cut(cutting) => {
                let Grid { items, rows, columns, .. } = cutting.grid;
                let results = self.registers(&cutting.to.into_array());
                let sizes = self.registers(&[items, rows.size, columns.size]);
                format!("{results} = cut [{sizes}] for the threads")
            }
            PlanStep::Require { left, relation, right, message, .. } => {
                format!("require {} {} {} else {message:?}", r(left), relation.symbol(), r(right))
            }
            PlanStep::Reserve { bytes, .. } => format!("reserve {} bytes", r(bytes)),
            PlanStep::Allocate { slot, bytes, keep } => {
                format!(
                    "{} slot{} to {} bytes",
                    if *keep { "grow" } else { "size" },
                    slot.0,
                    r(bytes)
                )
            }
            PlanStep::Swap(first, second) => format!("swap slot{}, slot{}", first.0, second.0),
            PlanStep::ReadSizes { from, to } => {
                format!("{} = sizes at {}", self.registers(to), self.place(from))
            }
            PlanStep::ReadFlag { from, to } => format!("{} = flag at {}", r(to), self.place(from)),
            PlanStep::RandomKey { to } => format!("{} = random key", r(to)),
            PlanStep::Jump { to } => format!("jump to {to}"),
            PlanStep::JumpUnless { flag, to } => format!("jump to {to} unless {}", r(flag)),
            PlanStep::Start(transfer) => self.transfer(transfer),
            PlanStep::Finish { start, to: None } => format!("finish {start}"),
            PlanStep::Finish { start, to: Some(to) } => {
                format!("finish {start} into {}", self.place(to))
            }
            PlanStep::Custom(CustomCall { operator, inputs, outputs, origin }) => {
                let [inputs, outputs] = [inputs, outputs].map(|operands| self.operands(operands));
                let at = if origin.is_empty() { "" } else { " @ " };
                format!("{outputs} = call {:?}({inputs}){at}{origin}", operator.name)
            }
            PlanStep::Launch(launch) => {
                let name = &self.lowered.catalogue.kernels[launch.kernel as usize].name;
                let buffers = launch.buffers.iter().map(|place| self.place(place));
                let arguments: Vec<String> = buffers.chain(launch.dims.iter().map(r)).collect();
                let origin =
                    launch.origins.first().map_or(String::new(), |origin| format!(" @ {origin}"));
                let tasks = r(&launch.tasks);
                let noun = if tasks == "1" { "task" } else { "tasks" };
                format!("launch {name}({}) in {tasks} {noun}{origin}", arguments.join(", "))
            }
        }
    }
}

impl fmt::Display for PlanText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Lowered { inputs, outputs, states, plan, .. } = self.lowered;
        for (index, input) in inputs.iter().enumerate() {
            writeln!(
                f,
                "input{index} is {:?}: {}[{}]",
                input.name,
                input.dtype,
                self.shape(&input.shape)
            )?;
        }
        for state in states {
            writeln!(f, "slot{} is state {:?}", state.slot.0, state.name)?;
        }
        for (number, step) in plan.steps.iter().enumerate() {
            write!(f, "{number:4}  {}", self.step(step))?;
            if let Some(stacked) = plan.stacking.as_ref().and_then(|it| it.at(number)) {
                let kernel = &self.lowered.catalogue.kernels[stacked.launch.kernel as usize];
                write!(f, "; {} rows stack for {}", self.register(&stacked.rows), kernel.name)?;
            }
            writeln!(f)?;
        }
        outputs.iter().try_for_each(|output| {
            let shape = self.shape(&output.shape);
            writeln!(f, "slot{} is {:?}: {}[{shape}]", output.slot.0, output.name, output.dtype)
        })
    }
}
