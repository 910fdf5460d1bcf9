//! The constants that are a model's stored values. The kind of their origin says what the file knew
//! of them, and so survives the text form.

use crate::{Node, Op, Origin, Tensor};

impl Origin {
    /// The kind of a stored value of which the file does not say whether it trains.
    pub const INITIALIZER: &str = "initializer";
    /// The kind of a stored value that the file says is trained.
    pub const PARAMETER: &str = "parameter";
    /// The kind of a stored value that the file says is not trained.
    pub const BUFFER: &str = "buffer";
    /// The kind of a running statistic of a layer that is built in Rust.
    pub const STATISTIC: &str = "statistic";

    /// Whether it marks a constant as the stored value of its name.
    pub fn is_stored(&self) -> bool {
        [Self::INITIALIZER, Self::PARAMETER, Self::BUFFER, Self::STATISTIC].contains(&self.kind())
    }
}

impl Node {
    /// The name and the tensor of the stored value that it is, if it is one.
    pub fn stored(&self) -> Option<(&str, &Tensor)> {
        match &self.op {
            Op::Constant(tensor) if self.origin.is_stored() => Some((self.origin.name(), tensor)),
            _ => None,
        }
    }
}
