//! The values of the symbols: those of a measured run, or else a guess.

use std::collections::{BTreeMap, HashSet};

use pdc_codegen::SourceMap;
use pdc_ir::{Dim, Program, Symbol};

/// The guess for a symbol that is the first size of an input, which is mostly a batch.
const LEADING_SIZE: i64 = 1;
const OTHER_SIZE: i64 = 64;

pub(crate) struct Sizes(BTreeMap<&'static str, i64>);

impl Sizes {
    pub fn new(program: &Program, source_map: &SourceMap, registers: Option<&[i64]>) -> Sizes {
        let shapes = program.typed_inputs().map(|(_, ty)| &ty.shape).filter(|it| it.len() > 1);
        let leading: HashSet<_> = shapes.filter_map(|it| Some(it[0].as_symbol()?.name())).collect();
        let guess = |symbol: Symbol| {
            let size = if leading.contains(symbol.name()) { LEADING_SIZE } else { OTHER_SIZE };
            size.max(symbol.range().0).min(symbol.range().1)
        };
        let mut values = BTreeMap::new();
        program.graph().for_each_symbol(&mut |symbol| {
            let found =
                registers.zip(source_map.register(symbol)).and_then(|(all, at)| all.get(at));
            values.entry(symbol.name()).or_insert(found.copied().unwrap_or_else(|| guess(symbol)));
        });
        Sizes(values)
    }

    /// A count or a number of bytes. One that overflows, or that a guess makes negative, is 0.
    pub fn of(&self, dim: Dim) -> u64 {
        let value = dim.evaluate(&|symbol| self.0.get(symbol.name()).copied());
        value.and_then(|value| value.try_into().ok()).unwrap_or(0)
    }

    pub fn listed(&self) -> Vec<(&'static str, i64)> {
        self.0.iter().map(|(&name, &value)| (name, value)).collect()
    }
}
