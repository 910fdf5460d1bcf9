//! The CPU to compile for, and what compiles for it.

use pdc_format::abi::Tile;
use pdc_format::{Architecture, Cpu};
use pdc_passes::processor::{CpuTarget, Processor};
use target_lexicon::Triple;

use super::features::X86_FEATURES;
use super::names;
use crate::Error;

/// The extensions that have a dot product of bytes, best first.
const DOT_PRODUCTS: &[&str] = &["avx512vnni", "avxvnni", "dotprod"];

/// The width of a register in AVX2.
const AVX2_BYTES: usize = 32;

/// What turns kernels into code for a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Generator {
    /// Cranelift, whose vectors have 128 bits.
    Cranelift,
    /// LLVM, which needs the `llvm` feature.
    Llvm,
}

/// A CPU, with a generator that can compile for it.
#[derive(Clone, Debug)]
pub struct Machine {
    /// The name of its level.
    pub(crate) name: &'static str,
    pub(crate) triple: Triple,
    pub(crate) generator: Generator,
    /// It has only the features that the generator uses, which are those that the code needs.
    pub(crate) cpu: Cpu,
    dot_product: Option<&'static str>,
    /// Whether the runtime has routines for it.
    has_routines: bool,
}

impl Machine {
    /// The machines, lowest first, that a target triple and some levels name. Commas separate the
    /// levels. There is at least one, and both default to this machine.
    pub fn named(
        generator: Generator,
        triple: Option<&str>,
        levels: Option<&str>,
    ) -> Result<Vec<Machine>, Error> {
        let triple = triple.map(names::triple).transpose()?;
        let cpus = names::cpus(triple.as_ref(), levels)?.into_iter();
        let triple = triple.unwrap_or_else(Triple::host);
        cpus.map(|(name, cpu)| Machine::new(generator, name, triple.clone(), cpu)).collect()
    }

    /// Checks that this build of pdc can compile for `cpu`.
    pub(super) fn new(
        generator: Generator,
        name: &'static str,
        triple: Triple,
        mut cpu: Cpu,
    ) -> Result<Machine, Error> {
        if generator == Generator::Llvm && !cfg!(feature = "llvm") {
            return Err(Error::NoLlvm);
        }
        let refuse =
            |cause: &str| Err(Error::Target { target: cpu.to_string(), cause: cause.into() });
        let known = match cpu.architecture {
            // Without it, rounding is a library call.
            Architecture::X86_64 if !X86_FEATURES[..3].iter().all(|name| cpu.has(name)) => {
                return refuse("generated code needs SSE4.1");
            }
            Architecture::X86_64 => X86_FEATURES,
            Architecture::Aarch64 => &[],
            _ => return refuse("there is no backend for its instruction set"),
        };
        let dot_product = DOT_PRODUCTS.iter().copied().find(|feature| cpu.has(feature));
        let has_routines = ["avx2", "fma", "f16c"].iter().all(|feature| cpu.has(feature));
        cpu.features.retain(|name| {
            known.contains(&name.as_str())
                && (generator == Generator::Llvm || crate::emit::cranelift::uses(name))
        });
        Ok(Machine { name, triple, generator, cpu, dot_product, has_routines })
    }

    /// Whether this process can run all that is compiled for it.
    pub fn runs_here(&self) -> bool {
        let needs = self.needs(Tile::ALL);
        Cpu::host().is_some_and(|host| {
            (host.architecture, &host.os) == (needs.architecture, &needs.os)
                && needs.features.iter().all(|name| host.has(name))
        })
    }

    /// What the passes and the schedules need to know of it.
    pub fn processor(&self) -> Processor {
        let has_dot_product = self.dot_product.is_some();
        let register_bytes = self.register_bytes();
        let has_wider_runtime = register_bytes < AVX2_BYTES && self.has_routines;
        Processor::Cpu(CpuTarget { register_bytes, has_wider_runtime, has_dot_product })
    }

    /// What an artifact with these tile kernels needs. Weights that were laid out for a dot
    /// product are slow without it.
    pub(crate) fn needs(&self, tiles: &[Tile]) -> Cpu {
        let mut cpu = self.cpu.clone();
        if tiles.contains(&Tile::ProductBytes) {
            cpu.features.extend(self.dot_product.map(Into::into));
        }
        cpu
    }

    /// The width of the vector registers that the code will use.
    pub(crate) fn register_bytes(&self) -> usize {
        match self.generator {
            Generator::Llvm if self.cpu.has("avx512f") => 64,
            Generator::Llvm if self.cpu.has("avx2") => AVX2_BYTES,
            _ => 16,
        }
    }
}
