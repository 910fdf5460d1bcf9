//! What a name in a model can stand for.

use pdc_ir::{Result, Value};

/// A tensor, or a structure that is made of tensors.
#[derive(Clone, Debug)]
pub enum Item {
    Tensor(Value),
}

impl Item {
    /// The tensor, if it is one.
    pub fn tensor(&self) -> Result<Value> {
        match self {
            Item::Tensor(value) => Ok(*value),
        }
    }
}

impl From<Value> for Item {
    fn from(value: Value) -> Item {
        Item::Tensor(value)
    }
}
