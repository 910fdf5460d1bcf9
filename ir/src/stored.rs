//! The constants that are a model's stored values. The kind of their origin says what the file knew
//! of them, and so survives the text form.

use crate::{Builder, Node, Op, Origin, Result, Tensor, Value};

impl Origin {
    /// The kind of a stored value of which the file does not say whether it trains.
    pub const INITIALIZER: &str = "initializer";
    /// The kind of a stored value that the file says is trained.
    pub const PARAMETER: &str = "parameter";
    /// The kind of a stored value that the file says is not trained.
    pub const BUFFER: &str = "buffer";
    /// The kind of a running statistic of a layer that is built in Rust.
    pub const STATISTIC: &str = "statistic";
    /// The kind of a repeat of a stored value, for a use that an exporter has merged into it.
    pub const COPY: &str = "copy";
    /// The kind of an unused constant that names a parameter which an exporter has folded away.
    pub const LOST: &str = "lost";

    /// Whether it marks a constant as the stored value of its name.
    pub fn is_stored(&self) -> bool {
        let kinds = [Self::INITIALIZER, Self::PARAMETER, Self::BUFFER, Self::STATISTIC, Self::COPY];
        kinds.contains(&self.kind())
    }
}

impl Builder {
    /// Notes that a constant or an input is the stored value that `origin` names, or its transpose.
    /// A note is an unused `transpose` with that origin.
    pub fn note_stored(&mut self, value: Value, origin: Origin, is_transposed: bool) -> Result<()> {
        let mut axes = Vec::from_iter(0..self.rank(value));
        if is_transposed {
            axes.reverse();
        }
        let user = self.origin().clone();
        self.set_origin(origin);
        self.apply(Op::Transpose(axes), &[value])?;
        self.set_origin(user);
        Ok(())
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

    /// Whether it is a [note](Builder::note_stored) on its operand.
    pub fn is_note(&self) -> bool {
        matches!(self.op, Op::Transpose(_)) && self.origin.is_stored()
    }
}
