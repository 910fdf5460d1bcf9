//! Checks that every index in a manifest refers to something.

use crate::{
    Axis, DType, Launch, Manifest, Operand, Pattern, Place, PlanStep, Register, Slot, Stacking,
    State, Target, Transfer,
};

type Verdict = Result<(), String>;

struct Verifier<'a> {
    manifest: &'a Manifest,
    weights_bytes: u64,
}

pub(crate) fn verify(manifest: &Manifest, code_bytes: u64, weights_bytes: u64) -> Verdict {
    let verifier = Verifier { manifest, weights_bytes };
    code(manifest, code_bytes)?;
    // A session allocates a table of slots, so their number must be bounded by the file's size.
    let slot_users = 2 * manifest.plan.steps.len() + manifest.outputs.len() + manifest.states.len();
    within("slot count", manifest.plan.slots, slot_users as u64 + 1)?;
    verifier.signature()?;
    manifest.plan.overwrites.iter().try_for_each(|&(_, slot)| verifier.slot(slot))?;
    verifier.registers(manifest.plan.reads.iter().map(|(_, register)| register))?;
    manifest.plan.stacking.iter().try_for_each(|stacking| verifier.stacking(stacking))?;
    manifest.plan.steps.iter().try_for_each(|step| verifier.step(step))
}

fn code(Manifest { target, kernels, transfer, .. }: &Manifest, bytes: u64) -> Verdict {
    match target {
        Target::Cpu(_) => kernels.iter().try_for_each(|k| within("code offset", k.offset, bytes)),
        Target::Cuda(images) => images.iter().try_for_each(|image| {
            let modules = image.modules.len() as u64;
            let mut all = kernels.iter().chain(transfer);
            all.try_for_each(|kernel| within("module", kernel.module, modules))?;
            image.modules.iter().try_for_each(|module| {
                within("end of a module", module.offset.saturating_add(module.bytes), bytes + 1)
            })
        }),
    }
}

fn within(what: &str, index: impl Into<u64>, count: u64) -> Verdict {
    let index = index.into();
    if index < count { Ok(()) } else { Err(format!("{what} {index} is out of range")) }
}

impl Verifier<'_> {
    fn signature(&self) -> Verdict {
        let Manifest { inputs, outputs, states, .. } = self.manifest;
        for input in inputs {
            self.shape(&input.shape)?;
            input
                .default
                .iter()
                .try_for_each(|stored| self.stored(input.dtype, &stored.shape, stored.offset))?;
        }
        outputs.iter().try_for_each(|output| self.shape(&output.shape))?;
        for State { dtype, shape, varying, initial, .. } in states {
            for axis in varying {
                within("axis of a state", axis.axis, shape.len() as u64)?;
                self.registers([&axis.before, &axis.after])?;
            }
            match initial {
                Some(offset) => self.stored(*dtype, shape, *offset)?,
                None => within("size of a state", dense_bytes(*dtype, shape), isize::MAX as u64)?,
            }
        }
        let mut taken = vec![false; self.manifest.plan.slots as usize];
        for slot in outputs.iter().map(|output| output.slot).chain(states.iter().map(|s| s.slot)) {
            self.slot(slot)?;
            if std::mem::replace(&mut taken[slot.0 as usize], true) {
                return Err(format!("slot {} holds two results", slot.0));
            }
        }
        Ok(())
    }

    fn step(&self, step: &PlanStep) -> Verdict {
        let target = |to: u32| within("jump to", to, self.manifest.plan.steps.len() as u64 + 1);
        match step {
            PlanStep::Compute { to, left, right, .. } => self.registers([to, left, right]),
            PlanStep::Cut(cutting) => {
                let mut all = cutting.to.into_array().to_vec();
                cutting.grid.map(|register| all.push(register));
                self.registers(&all)
            }
            PlanStep::Require { left, right, symbols, .. } => {
                self.registers(symbols.iter().map(|(_, register)| register).chain([left, right]))
            }
            PlanStep::Reserve { bytes, buffers } => {
                self.registers(buffers.iter().map(|buffer| &buffer.bytes).chain([bytes]))
            }
            PlanStep::Allocate { slot, bytes, .. } => self.slot(*slot).and(self.registers([bytes])),
            PlanStep::Swap(first, second) => self.slot(*first).and(self.slot(*second)),
            PlanStep::ReadSizes { from, to } => self.place(from).and(self.registers(to)),
            PlanStep::ReadFlag { from, to } => self.place(from).and(self.registers([to])),
            PlanStep::RandomKey { to } => self.registers([to]),
            PlanStep::Launch(launch) => self.launch(launch),
            PlanStep::Custom(call) => {
                let is_owned = |it: &Operand| matches!(it.place, Place::Arena(_) | Place::Slot(_));
                if !call.outputs.iter().all(is_owned) {
                    return Err("a custom operator writes to an input or a weight".into());
                }
                let mut operands = call.inputs.iter().chain(&call.outputs);
                operands.try_for_each(|it| self.place(&it.place).and(self.registers(&it.shape)))
            }
            PlanStep::Jump { to } => target(*to),
            PlanStep::JumpUnless { flag, to } => target(*to).and(self.registers([flag])),
            PlanStep::Start(transfer) => self.transfer(transfer),
            PlanStep::Finish { start, to } => match self.manifest.plan.steps.get(*start as usize) {
                Some(PlanStep::Start(_)) => to.iter().try_for_each(|place| self.place(place)),
                _ => Err(format!("step {start} starts no exchange")),
            },
        }
    }

    fn launch(&self, launch: &Launch) -> Verdict {
        within("kernel", launch.kernel, self.manifest.kernels.len() as u64)?;
        launch.buffers.iter().try_for_each(|place| self.place(place))?;
        self.registers(&launch.dims)?;
        self.registers([&launch.tasks, &launch.scratch, &launch.cycles, &launch.flops])
    }

    fn stacking(&self, Stacking { rows, sizes, launches }: &Stacking) -> Verdict {
        let only_computes =
            sizes.iter().all(|step| matches!(step, PlanStep::Compute { .. } | PlanStep::Cut(_)));
        if !only_computes || !launches.is_sorted_by_key(|stacked| stacked.step) {
            return Err("the stacked launches or their sizes are malformed".into());
        }
        sizes.iter().try_for_each(|step| self.step(step))?;
        launches.iter().try_for_each(|stacked| {
            if stacked.parts.len() != stacked.launch.buffers.len() {
                return Err(format!("the stack for step {} does not fit its launch", stacked.step));
            }
            self.registers([rows, &stacked.rows]).and(self.launch(&stacked.launch))
        })
    }

    fn transfer(&self, Transfer { pattern, from, given, taken, .. }: &Transfer) -> Verdict {
        from.iter().try_for_each(|place| self.place(place))?;
        self.registers([given, taken])?;
        match pattern {
            Pattern::AllReduce(_) => Ok(()),
            Pattern::Broadcast { root: peer }
            | Pattern::Send { to: peer }
            | Pattern::Receive { from: peer } => self.registers([peer]),
            Pattern::AllToAll { counts: [sent, received], row_bytes, .. } => {
                self.place(sent).and(self.place(received)).and(self.registers([row_bytes]))
            }
        }
    }

    fn registers<'r>(&self, registers: impl IntoIterator<Item = &'r Register>) -> Verdict {
        let count = self.manifest.plan.registers.len() as u64;
        registers.into_iter().try_for_each(|register| within("register", register.0, count))
    }

    fn slot(&self, slot: Slot) -> Verdict {
        within("slot", slot.0, self.manifest.plan.slots.into())
    }

    fn place(&self, place: &Place) -> Verdict {
        match place {
            Place::Input(index) => within("input", *index, self.manifest.inputs.len() as u64),
            Place::Weights(offset) => within("weights offset", *offset, self.weights_bytes + 1),
            Place::Arena(offset) => self.registers([offset]),
            Place::Slot(slot) => self.slot(*slot),
        }
    }

    fn shape(&self, shape: &[Axis]) -> Verdict {
        self.registers(shape.iter().filter_map(|axis| match axis {
            Axis::Fixed(_) => None,
            Axis::Symbolic { register, .. } | Axis::OneMore { register, .. } => Some(register),
        }))
    }

    fn stored(&self, dtype: DType, shape: &[u64], offset: u64) -> Verdict {
        if !offset.is_multiple_of(dtype.size() as u64) {
            return Err(format!("the weight at {offset} is misaligned"));
        }
        let end = offset.saturating_add(dense_bytes(dtype, shape));
        within("end of a weight", end, self.weights_bytes + 1)
    }
}

fn dense_bytes(dtype: DType, shape: &[u64]) -> u64 {
    shape.iter().fold(dtype.size() as u64, |bytes, &size| bytes.saturating_mul(size))
}
