//! Why the pipeline stopped.

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Wrong options, a wrong model, or a fault in a pass.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name among the disabled passes is no pass's.
    #[error("there is no pass {name:?}: those that can be disabled are {}", .choices.join(", "))]
    UnknownPass {
        /// The name as given.
        name: String,
        /// The optional passes.
        choices: Vec<&'static str>,
    },
    /// A disabled pass is one that code generation needs.
    #[error("the pass {name:?} must run: those that can be disabled are {}", .choices.join(", "))]
    MandatoryPass {
        /// The name as given.
        name: String,
        /// The optional passes.
        choices: Vec<&'static str>,
    },
    /// A pinned dim is in no input's shape.
    #[error("the model has no dim {name:?} to pin: its dims are {choices:?}")]
    UnknownDim {
        /// The name as given.
        name: String,
        /// The dims of the model's inputs.
        choices: Vec<&'static str>,
    },
    /// An output cannot be tied to an input.
    #[error("cannot keep {output:?} as {input:?}: {cause}")]
    Tie {
        /// The output's name or pattern.
        output: String,
        /// The input's.
        input: String,
        /// Why not.
        cause: String,
    },
    /// The graphs are not those of a language model that can be run.
    #[error("cannot generate with this model: {0}")]
    Decoder(String),
    /// The model can never run, or passes a limit.
    #[error(transparent)]
    Model(pdc_ir::Error),
    /// A pass made a wrong graph from a right one, which is a bug in pdc.
    #[error("the pass {pass} made a malformed graph: {cause}")]
    Fault {
        /// The name of the pass.
        pass: &'static str,
        /// What is wrong with its result.
        cause: pdc_ir::Error,
    },
}

impl Error {
    /// Whether pdc is at fault, rather than the model or the options.
    pub fn is_fault(&self) -> bool {
        matches!(self, Error::Fault { .. })
    }
}
