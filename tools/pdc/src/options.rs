//! The choices of one compilation.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Error, ErrorKind, Result, Stage};

/// What turns kernels into machine code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// Cranelift, for the CPU that the compiler runs on.
    #[default]
    Cranelift,
}

/// How to compile. The default leaves dims symbolic and runs every pass.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// The symbolic dims of inputs that take one fixed size, by name.
    pub dims: BTreeMap<String, usize>,
    /// The [optional](Stage::optional) passes to leave out.
    pub disabled_passes: BTreeSet<String>,
    /// The code generator.
    pub backend: Backend,
}

impl Options {
    /// Pins a symbolic dim.
    #[must_use]
    pub fn with_dim(mut self, name: impl Into<String>, size: usize) -> Options {
        self.dims.insert(name.into(), size);
        self
    }

    /// Leaves out a pass that only optimises.
    #[must_use]
    pub fn without_pass(mut self, name: impl Into<String>) -> Options {
        self.disabled_passes.insert(name.into());
        self
    }

    pub(crate) fn validate(&self) -> Result<()> {
        for name in &self.disabled_passes {
            if !Stage::named(name)?.optional {
                let cause = format!("{name} cannot be disabled: the stages after it need its work");
                return Err(Error::new(ErrorKind::Usage, cause));
            }
        }
        Ok(())
    }
}
