//! The names of the stages between a program and its artifact.

use pdc_passes::{PASSES, PLAN_MEMORY};

use crate::{Error, ErrorKind, Result};

pub(crate) const LOWER: &str = "lower";
pub(crate) const PLAN: &str = "plan";
pub(crate) const CUDA: &str = "cuda";
pub(crate) const PTX: &str = "ptx";
pub(crate) const CUBIN: &str = "cubin";

/// A step of compilation whose result can be [dumped](crate::Source::dump_after).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stage {
    /// Its name.
    pub name: &'static str,
    /// What it does, in one line.
    pub summary: &'static str,
    /// Whether it only optimises, and so may be [disabled](crate::Options::without_pass).
    pub optional: bool,
}

impl Stage {
    /// Every stage, in the order of their first runs.
    pub fn all() -> Vec<Stage> {
        let passes = PASSES.iter().map(|pass| (pass.name, pass.summary, pass.optional));
        let later = [
            (PLAN_MEMORY, "lets tensors that are not live together share memory", true),
            (LOWER, "turns each group of ops into a kernel of loops", false),
            (PLAN, "writes the host program that sizes buffers and launches kernels", false),
            (CUDA, "prints the kernels as CUDA C", false),
            (PTX, "has NVRTC compile that to PTX", false),
            (CUBIN, "has NVRTC assemble that, and gives each kernel its registers", false),
        ];
        let mut stages = Vec::new();
        for (name, summary, optional) in passes.chain(later) {
            let stage = Stage { name, summary, optional };
            if !stages.contains(&stage) {
                stages.push(stage);
            }
        }
        stages
    }

    pub(crate) fn named(name: &str) -> Result<Stage> {
        let stages = Stage::all();
        stages.iter().copied().find(|stage| stage.name == name).ok_or_else(|| {
            let names: Vec<_> = stages.iter().map(|stage| stage.name).collect();
            let cause = format!("there is no pass {name:?}: the passes are {}", names.join(", "));
            Error::new(ErrorKind::Usage, cause)
        })
    }
}
