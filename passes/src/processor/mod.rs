//! The one description of what a program is compiled for. Passes and schedules both read it.
//!
//! A [`Processor`] holds what differs from one machine to the next, and answers which ops have a
//! schedule and how they fuse. The constants of [`cpu`] and [`gpu`] are taken to hold for every
//! machine of their kind, and [`typical`] has the guesses at sizes that only a run will know.
//!
//! What a pass decides for a schedule is an attribute of the node: a packed product names its tile
//! kernel, and a Winograd convolution has the size of its tiles.

pub mod cpu;
pub mod gpu;
mod rules;
pub mod typical;

pub use cpu::CpuTarget;
pub use gpu::GpuTarget;
pub use rules::FusionClass;

/// What a program is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Processor {
    /// A few cores, with the runtime's tile kernels.
    Cpu(CpuTarget),
    /// Blocks of threads, with tensor cores.
    Gpu(GpuTarget),
}

impl Default for Processor {
    /// A CPU with only what every one has.
    fn default() -> Processor {
        Processor::Cpu(CpuTarget::baseline(false))
    }
}

impl Processor {
    /// The part of the description that passes see. Machines for which it is equal share one run
    /// of the passes, and differ only in their schedules.
    pub fn for_passes(self) -> Processor {
        match self {
            Processor::Cpu(cpu) => Processor::Cpu(CpuTarget::baseline(cpu.has_dot_product)),
            Processor::Gpu(gpu) => Processor::Gpu(GpuTarget::portable(gpu.tf32)),
        }
    }

    pub(crate) fn is_gpu(self) -> bool {
        matches!(self, Processor::Gpu(_))
    }
}
