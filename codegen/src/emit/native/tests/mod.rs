//! Kernels are compiled, mapped and called, and their results compared with the interpreter's.

/// Makes a test for each generator of each of these functions.
macro_rules! on_each_generator {
    ($($test:ident),* $(,)?) => {
        mod cranelift {$(
            #[test]
            fn $test() {
                super::$test(crate::Generator::Cranelift);
            }
        )*}
        mod llvm {$(
            #[test]
            #[cfg_attr(not(feature = "llvm"), ignore = "needs --features llvm")]
            fn $test() {
                super::$test(crate::Generator::Llvm);
            }
        )*}
    };
}

mod accuracy;
mod machines;
mod operations;
mod statements;

use memmap2::{Mmap, MmapMut};
use pdc_format::Cpu;
use pdc_format::abi::{KernelFn, Tile, TileFn};
use pdc_ir::{DType, Dim, Scalar, Tensor};

use super::{ENTRY_ALIGNMENT, Generator, Machine, emit};
use crate::kernel::{Kernel, KernelBuilder, Var};

const LANES: [usize; 4] = [1, 4, 8, 16];

fn machine(generator: Generator, triple: Option<&str>, level: Option<&str>) -> Machine {
    Machine::named(generator, triple, level).unwrap().remove(0)
}

fn host(generator: Generator) -> Machine {
    machine(generator, None, None)
}

/// A machine at each level of each instruction set, of those that this one can run or cannot.
fn levels(generator: Generator, runnable: bool) -> Vec<Machine> {
    let host = Cpu::host().expect("there is a backend for this machine");
    let runs = |cpu: &Cpu| {
        cpu.architecture == host.architecture && cpu.features.iter().all(|name| host.has(name))
    };
    let names = ["x86-64-v2", "x86-64-v3", "x86-64-v4", "armv8-a"];
    let mut machines = Vec::from(names.map(|name| machine(generator, None, Some(name))));
    machines.dedup_by(|a, b| a.cpu == b.cpu);
    machines.retain(|machine| runs(&machine.cpu) == runnable);
    machines
}

fn runnable_targets(generator: Generator) -> Vec<Machine> {
    levels(generator, true)
}

/// Code for other machines cannot run here, but it must compile and refer to no library.
fn assert_compiles_elsewhere(generator: Generator, kernel: &Kernel) {
    for machine in levels(generator, false) {
        emit(std::slice::from_ref(kernel), &[], &machine).unwrap();
    }
}

/// A tensor's bytes, aligned only to its elements, between margins that must stay as they are.
struct Memory {
    pages: MmapMut,
    like: Tensor,
}

impl Memory {
    const MARGIN: usize = 64;
    const FILL: u8 = 0xa5;

    fn new(tensor: &Tensor) -> Memory {
        let mut pages = MmapMut::map_anon(tensor.bytes().len() + 3 * Self::MARGIN).unwrap();
        pages.fill(Self::FILL);
        let mut memory = Memory { pages, like: tensor.clone() };
        let range = memory.range();
        memory.pages[range].copy_from_slice(tensor.bytes());
        memory
    }

    fn range(&self) -> std::ops::Range<usize> {
        let start = Self::MARGIN + self.like.dtype().size();
        start..start + self.like.bytes().len()
    }

    fn address(&mut self) -> i64 {
        let range = self.range();
        self.pages[range].as_mut_ptr() as i64
    }

    fn contents(&self) -> Tensor {
        let range = self.range();
        let dtype = self.like.dtype();
        let mut margins = self.pages[..range.start].iter().chain(&self.pages[range.end..]);
        assert!(margins.all(|&byte| byte == Self::FILL), "a store went out of bounds");
        let bytes = self.pages[range].to_vec();
        assert!(dtype != DType::Bool || bytes.iter().all(|&byte| byte <= 1));
        Tensor::from_bytes(dtype, self.like.shape(), bytes).unwrap()
    }
}

/// The fault of a run: the kernel's result and its details.
type Fault = (u32, [i64; 2]);

struct Loaded {
    code: Mmap,
    imports: Vec<TileFn>,
}

impl Loaded {
    fn new(kernel: &Kernel, imports: &[(Tile, TileFn)], target: &Machine) -> Loaded {
        let (tiles, imports): (Vec<Tile>, _) = imports.iter().copied().unzip();
        let code = emit(std::slice::from_ref(kernel), &tiles, target).unwrap();
        // The code may count on no more alignment than this.
        let mut pages = MmapMut::map_anon(ENTRY_ALIGNMENT + code.bytes.len()).unwrap();
        pages[ENTRY_ALIGNMENT..].copy_from_slice(&code.bytes);
        Loaded { code: pages.make_exec().unwrap(), imports }
    }

    /// The contents of the buffers after the run.
    fn run(&self, buffers: &[Tensor], dims: &[i64], tasks: [i64; 2]) -> Result<Vec<Tensor>, Fault> {
        let mut memory: Vec<Memory> = buffers.iter().map(Memory::new).collect();
        let mut arguments: Vec<i64> = memory.iter_mut().map(Memory::address).collect();
        arguments.extend(dims);
        let mut scratch = MmapMut::map_anon(4096).unwrap();
        let mut details = [0; 2];
        let [begin, end] = tasks;
        // SAFETY: the pages hold a kernel for this machine, and each test passes the buffers
        // and dims that its kernel was built for.
        let status = unsafe {
            let kernel =
                std::mem::transmute::<*const u8, KernelFn>(self.code[ENTRY_ALIGNMENT..].as_ptr());
            let arguments = arguments.as_ptr();
            let imports = self.imports.as_ptr();
            kernel(arguments, imports, scratch.as_mut_ptr(), begin, end, &mut details)
        };
        match status {
            0 => Ok(memory.iter().map(Memory::contents).collect()),
            _ => Err((status, details)),
        }
    }
}

fn zeros(dtype: DType, count: usize) -> Tensor {
    Tensor::from_fn(dtype, &[count], |_| 0.into())
}

/// A kernel that stores each of the values that `compute` makes from the operands' elements.
struct Map {
    kernel: Kernel,
    operands: Vec<Tensor>,
}

impl Map {
    /// The operands have one length, which is a multiple of `lanes`.
    fn new(
        operands: &[Tensor],
        lanes: usize,
        compute: impl FnOnce(&mut KernelBuilder, &[Var]) -> Vec<Var>,
    ) -> Map {
        assert!(operands[0].count().is_multiple_of(lanes));
        let mut k = KernelBuilder::new();
        let inputs: Vec<_> = operands.iter().map(|x| k.argument(x.dtype(), false)).collect();
        k.for_each(Dim::from(operands[0].count() / lanes), |k, step| {
            let offset = step * lanes + k.lane(lanes);
            let values: Vec<Var> = inputs.iter().map(|&buffer| k.load(buffer, offset)).collect();
            for result in compute(k, &values) {
                let output = k.argument(k.kind(result).dtype, true);
                k.store(output, offset, result);
            }
        });
        Map { kernel: k.finish().kernel, operands: operands.to_vec() }
    }

    fn run(&self, target: &Machine) -> Vec<Tensor> {
        let mut buffers = self.operands.clone();
        let inputs = self.operands.len();
        let count = buffers[0].count();
        buffers.extend(self.kernel.buffers[inputs..].iter().map(|&dtype| zeros(dtype, count)));
        Loaded::new(&self.kernel, &[], target).run(&buffers, &[], [0, 1]).unwrap().split_off(inputs)
    }
}

/// The distance from `exact` to `found`, in units of the last place of `dtype`. It is infinite
/// unless the two agree on NaN, on infinities and on the sign of zero.
fn ulps(found: f64, exact: f64, dtype: DType) -> f64 {
    let (fraction_bits, least_exponent) = match dtype {
        DType::F16 => (10, -14),
        DType::BF16 => (7, -126),
        DType::F32 => (23, -126),
        _ => (52, -1022),
    };
    let rounded = Scalar::Float(exact).cast(dtype).to_f64();
    if found.to_bits() == rounded.to_bits() || (found.is_nan() && exact.is_nan()) {
        return 0.0;
    }
    if exact == 0.0 || !found.is_finite() || !rounded.is_finite() {
        return f64::INFINITY;
    }
    let unit = libm::scalbn(1.0, libm::ilogb(exact).max(least_exponent) - fraction_bits);
    (found - exact).abs() / unit
}
