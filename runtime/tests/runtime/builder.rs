//! Writes artifacts whose kernels are Rust functions.

use pdc_format::abi::KernelFn;
use pdc_format::*;
use pdc_runtime::Model;

pub struct Builder {
    pub manifest: Manifest,
    pub code: Vec<u8>,
    pub weights: WeightsLayout<Vec<u8>>,
}

pub fn symbolic(name: &str, register: Register) -> Axis {
    Axis::Symbolic { name: name.into(), register }
}

/// Machine code that jumps to the address in the eight bytes after it.
const TRAMPOLINE: &[u8] = if cfg!(target_arch = "aarch64") {
    // ldr x16, #8; br x16
    &[0x50, 0x00, 0x00, 0x58, 0x00, 0x02, 0x1f, 0xd6]
} else {
    // jmp [rip]
    &[0xff, 0x25, 0x00, 0x00, 0x00, 0x00]
};

impl Builder {
    pub fn new() -> Builder {
        let manifest = Manifest {
            target: Target::Cpu(Cpu::host().unwrap()),
            inputs: Vec::new(),
            outputs: Vec::new(),
            states: Vec::new(),
            plan: Plan::default(),
            kernels: Vec::new(),
            imports: Vec::new(),
            transfer: None,
        };
        Builder { manifest, code: Vec::new(), weights: WeightsLayout::default() }
    }

    pub fn register(&mut self, value: i64) -> Register {
        self.manifest.plan.registers.push(value);
        Register(self.manifest.plan.registers.len() as u32 - 1)
    }

    pub fn slot(&mut self) -> Slot {
        self.manifest.plan.slots += 1;
        Slot(self.manifest.plan.slots - 1)
    }

    pub fn store<T: Element>(&mut self, elements: &[T]) -> Stored {
        let offset = self.weights.push(bytemuck::cast_slice(elements).to_vec());
        Stored { shape: vec![elements.len() as u64], offset }
    }

    pub fn input(&mut self, name: &str, dtype: DType, shape: &[Axis]) -> Place {
        let input = Input { name: name.into(), dtype, shape: shape.to_vec(), default: None };
        self.manifest.inputs.push(input);
        Place::Input(self.manifest.inputs.len() as u32 - 1)
    }

    /// An `i64` input of any length, and the register with that length.
    pub fn vector_input(&mut self, name: &str) -> (Place, Register) {
        let n = self.register(0);
        (self.input(name, DType::I64, &[symbolic("n", n)]), n)
    }

    /// A register that is loaded from an `i64` input of rank 0.
    pub fn scalar_input(&mut self, name: &str) -> Register {
        let from = self.input(name, DType::I64, &[]);
        let value = self.register(0);
        self.push(PlanStep::ReadSizes { from, to: vec![value] });
        value
    }

    /// Declares a slot to be an `i64` output of length `n`.
    pub fn output(&mut self, name: &str, slot: Slot, n: Register) {
        let shape = vec![symbolic("n", n)];
        self.manifest.outputs.push(Output { name: name.into(), dtype: DType::I64, shape, slot });
    }

    /// Allocates an `i64` output of length `n`.
    pub fn new_output(&mut self, name: &str, n: Register) -> Place {
        let slot = self.slot();
        self.allocate(slot, n, false);
        self.output(name, slot, n);
        Place::Slot(slot)
    }

    /// Makes the values of some registers the output "values".
    pub fn report(&mut self, registers: &[Register]) {
        let n = self.register(registers.len() as i64);
        let to = self.new_output("values", n);
        self.launch(super::kernels::store_dims, &[to], n).dims = registers.to_vec();
    }

    pub fn state(&mut self, name: &str, initial: &[i64]) -> Slot {
        let shape = vec![initial.len() as u64];
        let slot = self.slot();
        let initial =
            initial.iter().any(|&element| element != 0).then(|| self.store(initial).offset);
        let state = State {
            name: name.into(),
            dtype: DType::I64,
            shape,
            varying: Vec::new(),
            initial,
            slot,
        };
        self.manifest.states.push(state);
        slot
    }

    pub fn push(&mut self, step: PlanStep) {
        self.manifest.plan.steps.push(step);
    }

    pub fn compute(&mut self, op: Arithmetic, left: Register, right: Register) -> Register {
        let to = self.register(0);
        self.push(PlanStep::Compute { op, to, left, right });
        to
    }

    /// The size of `n` elements of `i64`.
    pub fn bytes(&mut self, n: Register) -> Register {
        let eight = self.register(8);
        self.compute(Arithmetic::Mul, n, eight)
    }

    /// Makes room in a slot for `n` elements of `i64`.
    pub fn allocate(&mut self, slot: Slot, n: Register, keep: bool) {
        let bytes = self.bytes(n);
        self.push(PlanStep::Allocate { slot, bytes, keep });
    }

    /// Starts a segment with room for `n` elements of `i64`, and returns where they are.
    pub fn reserve(&mut self, n: Register) -> Place {
        let bytes = self.bytes(n);
        self.push(PlanStep::Reserve { bytes, buffers: Vec::new() });
        Place::Arena(self.register(0))
    }

    pub fn require_at_most(&mut self, name: &str, left: Register, most: i64) {
        let right = self.register(most);
        self.push(PlanStep::Require {
            left,
            relation: Relation::AtMost,
            right,
            message: format!("{name} must be at most {most}"),
            symbols: vec![(name.into(), left)],
            origin: r#"Slice "/positions""#.into(),
        });
    }

    /// Runs `body` as many times as `count` says, with a register that counts from 0.
    pub fn repeat(&mut self, count: Register, body: impl FnOnce(&mut Builder, Register)) {
        let [index, one, minus_one] = [0, 1, -1].map(|value| self.register(value));
        let head = self.manifest.plan.steps.len() as u32;
        let negated = self.compute(Arithmetic::Mul, index, minus_one);
        let flag = self.compute(Arithmetic::Add, count, negated);
        let exit = self.manifest.plan.steps.len();
        self.push(PlanStep::Jump { to: 0 });
        body(self, index);
        self.push(PlanStep::Compute { op: Arithmetic::Add, to: index, left: index, right: one });
        self.push(PlanStep::Jump { to: head });
        let to = self.manifest.plan.steps.len() as u32;
        self.manifest.plan.steps[exit] = PlanStep::JumpUnless { flag, to };
    }

    /// Adds a launch whose only dim is its number of tasks. Each task claims to take 1,000 cycles.
    pub fn launch(&mut self, kernel: KernelFn, buffers: &[Place], tasks: Register) -> &mut Launch {
        let index = self.manifest.kernels.len() as u32;
        let offset = self.code.len() as u64;
        let entry =
            KernelEntry { name: format!("k{index}"), offset, threads: 1, ..Default::default() };
        self.manifest.kernels.push(entry);
        self.code.extend(TRAMPOLINE);
        self.code.extend((kernel as usize).to_le_bytes());

        let [zero, thousand] = [0, 1000].map(|value| self.register(value));
        let cycles = self.compute(Arithmetic::Mul, tasks, thousand);
        self.push(PlanStep::Launch(Launch {
            kernel: index,
            buffers: buffers.to_vec(),
            dims: vec![tasks],
            tasks,
            scratch: zero,
            cycles,
            flops: tasks,
            origins: vec![format!("Node {index}")],
            faults: Vec::new(),
        }));
        match self.manifest.plan.steps.last_mut() {
            Some(PlanStep::Launch(launch)) => launch,
            _ => unreachable!(),
        }
    }

    pub fn artifact(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        write(&mut bytes, &[("native", &self.manifest, &self.code)], &self.weights).unwrap();
        bytes
    }

    pub fn try_load(&self) -> Result<Model, pdc_runtime::Error> {
        // SAFETY: the kernels are this crate's own, and the tests give them the right buffers.
        unsafe { Model::from_bytes(&self.artifact()) }
    }

    pub fn load(&self) -> Model {
        self.try_load().unwrap().with_threads(1)
    }
}
