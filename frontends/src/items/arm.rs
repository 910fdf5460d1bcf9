//! One side of a branch, while it is being built.

use std::collections::BTreeMap;

use pdc_ir::{Builder, Dim, Graph, Result, Value};

use super::item::Item;

/// One side of a branch that is being built. It takes outer values as it comes to need them.
#[derive(Default)]
pub struct Arm {
    pub b: Builder,
    /// The parameter for each value of the builder around it.
    parameters: BTreeMap<Value, Value>,
}

impl Arm {
    /// Starts the side on which a condition has the value `holds`. Its `flag` is the condition as a
    /// dim, if it is known as one.
    pub fn open(outer: &Builder, flag: Option<Dim>, holds: bool) -> Result<Arm> {
        let mut b = outer.region().map_err(|error| error.at(outer.origin()))?;
        if let Some(flag) = flag {
            b.assume(flag, holds);
        }
        Ok(Arm::from(b))
    }

    /// What stands for an item of `outer` in here.
    pub fn capture(&mut self, outer: &Builder, item: &Item) -> Item {
        item.map(&mut |value| self.parameter(outer, value))
    }

    fn parameter(&mut self, outer: &Builder, value: Value) -> Value {
        *self.parameters.entry(value).or_insert_with(|| self.b.parameter_for(outer, value))
    }

    /// The outer value that `value` is a reshape of, if there is one.
    pub(super) fn source_of(&self, value: Value) -> Option<Value> {
        let source = self.b.graph().aliases(value).pop()?;
        self.parameters.iter().find(|&(_, &inner)| inner == source).map(|(&outer, _)| outer)
    }

    /// The outer values that it has taken.
    pub(super) fn captured(&self) -> impl Iterator<Item = Value> {
        self.parameters.keys().copied()
    }

    pub(super) fn finish(
        mut self,
        outer: &Builder,
        captured: &[Value],
        outputs: &[Value],
    ) -> Graph {
        let inputs: Vec<Value> = captured.iter().map(|&it| self.parameter(outer, it)).collect();
        self.b.finish_region(&inputs, outputs)
    }
}

impl From<Builder> for Arm {
    fn from(b: Builder) -> Arm {
        Arm { b, parameters: BTreeMap::new() }
    }
}
