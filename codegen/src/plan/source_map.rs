//! From a program to the plan that it became, so that a profile can be read in the program's terms.

use std::collections::HashMap;

use pdc_format::Register;
use pdc_ir::{Node, Op, Region, Symbol};

/// Where the kernels and the symbols of a program are in its plan.
#[derive(Clone, Debug, Default)]
pub struct SourceMap {
    launches: HashMap<Region, Vec<(usize, usize)>>,
    pub(super) symbols: HashMap<&'static str, Register>,
}

impl SourceMap {
    /// The launches that compute a fused region: each one's step, and the index of its kernel.
    pub fn launches(&self, body: &Region) -> &[(usize, usize)] {
        self.launches.get(body).map_or(&[], Vec::as_slice)
    }

    /// The register that holds a symbol, if the plan has a use for it.
    pub fn register(&self, symbol: Symbol) -> Option<usize> {
        self.symbols.get(symbol.name()).map(|register| register.0 as usize)
    }

    pub(super) fn add_launch(&mut self, node: &Node, step: u32, kernel: u32) {
        if let Op::Fused(body) = &node.op {
            self.launches.entry(body.clone()).or_default().push((step as usize, kernel as usize));
        }
    }
}
