//! Flags that follow from sizes, and what a path through the program knows of them.

use crate::{Builder, Condition, DType, Dim, Op, Result, Value};

impl Builder {
    /// Takes a dim that is 0 or 1 to have one value from here on, and in regions opened later. A
    /// branch or a check must see to that.
    pub fn assume(&mut self, flag: Dim, holds: bool) {
        self.assumed.extend([(flag, holds), (Dim::ONE - flag, !holds)]);
    }

    /// The value of a dim that is 0 or 1, if it is a constant or [assumed](Self::assume).
    pub fn decide(&self, flag: Dim) -> Option<bool> {
        let constant = flag.as_constant().map(|number| number != 0);
        constant.or_else(|| self.assumed.get(&flag).copied())
    }

    /// Fails the run with `message` unless a dim that is 0 or 1 has this value, and assumes so.
    pub fn require_flag(&mut self, flag: Dim, holds: bool, message: &str) -> Result<()> {
        self.require(Condition::equal(flag, i64::from(holds)), message)?;
        self.assume(flag, holds);
        Ok(())
    }

    /// A `bool` scalar as a dim that is 0 or 1. If it is data, the run binds a symbol, by which the
    /// value is known from here on.
    pub fn read_flag(&mut self, condition: Value) -> Result<Dim> {
        if let Some(dims) = self.known_dims(condition) {
            return Ok(dims[0]);
        }
        let symbol = self.fresh_symbol("flag", 0, 1);
        let number = self.cast(condition, DType::I64)?;
        let vector = self.reshape(number, &[Dim::ONE])?;
        self.push(Op::Bind(vec![symbol]), &[vector])?;
        for value in self.graph.aliases(condition) {
            self.learn_dims(value, &[symbol.into()]);
        }
        Ok(symbol.into())
    }
}
