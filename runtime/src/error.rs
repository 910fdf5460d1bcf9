//! Everything that can go wrong in loading or running a model.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use pdc_format::ragged::OffsetsError;
use pdc_format::{DType, Fault, FaultKind, FormatError, Launch};

use crate::TensorInfo;

/// Why a model could not be loaded or run, or a tensor made or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message names its fields")]
pub enum Error {
    /// The artifact's file could not be opened or mapped.
    #[error("cannot read {}: {cause}", path.display())]
    #[non_exhaustive]
    Read { path: PathBuf, cause: io::Error },
    /// The bytes are not a usable artifact.
    #[error(transparent)]
    Format(#[from] FormatError),
    /// The artifact is for another instruction set or operating system.
    #[error(
        "the artifact is for {artifact}, but this machine is {host}: compile the model again here"
    )]
    #[non_exhaustive]
    OtherPlatform { artifact: String, host: String },
    /// The artifact is for a GPU, and this crate was built without its `cuda` feature.
    #[error(
        "the artifact is for a CUDA GPU: build pdc-runtime with its \"cuda\" feature, or compile \
         the model for the CPU"
    )]
    CudaDisabled,
    /// The GPU or its driver is missing, does not suit the artifact, or failed.
    #[cfg(feature = "cuda")]
    #[error(transparent)]
    Cuda(#[from] crate::cuda::CudaError),
    /// The artifact uses instructions that this CPU lacks.
    #[error(
        "the artifact needs CPU features that this machine lacks ({}): \
         compile the model again here, or with --cpu all",
        .0.join(", ")
    )]
    MissingFeatures(Vec<String>),
    /// The cap on the instruction set names no level.
    #[error(transparent)]
    UnknownCap(#[from] pdc_format::UnknownCap),
    /// The artifact calls a tile kernel that this release does not have.
    #[error(
        "the artifact needs version {version} of the tile kernel {name:?}, which this release \
         lacks: use a newer pdc, or compile the model again"
    )]
    #[non_exhaustive]
    UnknownImport { name: String, version: u32 },
    /// The source node `origin` is a custom operator whose function was not
    /// [supplied](crate::Model::with_functions).
    #[error("{message}{}", location(origin))]
    #[non_exhaustive]
    MissingFunction { message: String, origin: String },
    /// The system refused to map pages for the code.
    #[error("cannot make the model's code executable: {0}")]
    Executable(io::Error),

    /// The data for a tensor does not fill its shape.
    #[error("{found} bytes of data do not make a tensor of type {dtype}{shape:?}")]
    #[non_exhaustive]
    DataLength { dtype: DType, shape: Vec<usize>, found: usize },
    /// A byte of a `bool` tensor is neither 0 nor 1.
    #[error("element {index} of a bool tensor is {byte}, not 0 or 1")]
    #[non_exhaustive]
    InvalidBool { index: usize, byte: u8 },
    /// The bytes of a borrowed tensor do not start at a multiple of an element's size.
    #[error("the data of a tensor of {0} must start at a multiple of {size} bytes", size = .0.size())]
    Misaligned(DType),
    /// The elements of an array are not dense and in row-major order.
    #[error("the array is not contiguous in row-major order: copy it with `as_standard_layout`")]
    NotContiguous,
    /// A tensor was read as a type that it does not have.
    #[error("cannot read a tensor of {found} as {requested}")]
    #[non_exhaustive]
    ElementType { requested: DType, found: DType },

    /// The model has no input, output or state (the `role`) of this name.
    #[error("the model has no {role} {name:?}: {}", alternatives(role, known))]
    #[non_exhaustive]
    UnknownName { role: &'static str, name: String, known: Vec<String> },
    /// These inputs have no default and were not given.
    #[error("missing input{} {}", if .0.len() == 1 { "" } else { "s" }, quoted(.0))]
    MissingInputs(Vec<String>),
    /// An input was given more than once.
    #[error("input {0:?} is given twice")]
    RepeatedInput(String),
    /// An output was given more than one place to go.
    #[error("output {0:?} is given twice")]
    RepeatedOutput(String),
    /// An output does not fit in the memory that the caller gave for it.
    #[error("output {name:?} needs {needed} bytes, but its tensor has room for {capacity}")]
    #[non_exhaustive]
    OutputTooLarge { name: String, needed: usize, capacity: usize },
    /// An output was asked for with another element type or rank than it has.
    #[error("output {:?} is {expected}, not {requested}", expected.name)]
    #[non_exhaustive]
    OutputType { expected: TensorInfo, requested: String },
    /// An input has the wrong element type.
    #[error("input {:?} must be {expected}, but its elements are {found}", expected.name)]
    #[non_exhaustive]
    InputType { expected: TensorInfo, found: DType },
    /// An input has the wrong number of axes.
    #[error(
        "input {:?} must be {expected}, of rank {}, but its shape is {found:?}",
        expected.name, expected.shape.len()
    )]
    #[non_exhaustive]
    InputRank { expected: TensorInfo, found: Vec<usize> },
    /// An axis of an input has a size that the model does not take.
    #[error(
        "input {:?} must be {expected}, but its shape is {found:?}: axis {axis} does not fit",
        expected.name
    )]
    #[non_exhaustive]
    InputSize { expected: TensorInfo, axis: usize, found: Vec<usize> },
    /// Two axes that share a symbol differ. Each array has an entry for either axis.
    #[error(
        "{symbol} is {} on axis {} of input {:?}, but {} on axis {} of input {:?}",
        sizes[0], axes[0], inputs[0], sizes[1], axes[1], inputs[1]
    )]
    #[non_exhaustive]
    SizesDisagree { symbol: String, inputs: [String; 2], axes: [usize; 2], sizes: [usize; 2] },
    /// The input with this name does not divide a ragged tensor into sequences.
    #[error("the offsets {name:?} {cause}")]
    #[non_exhaustive]
    Offsets { name: String, cause: OffsetsError },
    /// The value given for a state has another element type or shape.
    #[error("state {:?} is {expected}, and cannot be set to {found}", expected.name)]
    #[non_exhaustive]
    StateType { expected: TensorInfo, found: String },
    /// A state cannot be cut to so many rows.
    #[error(
        "state {:?} is {expected}, now of shape {shape:?}, and cannot be truncated to {rows} rows: \
         its first axis must be dynamic, and at least that long",
        expected.name
    )]
    #[non_exhaustive]
    Truncation { expected: TensorInfo, shape: Vec<usize>, rows: usize },
    /// These states have no value, since a run failed after it had begun to write over them.
    #[error(
        "an earlier run failed while it was updating {}: reset the session, or set {}",
        quoted(.0), if .0.len() == 1 { "that state" } else { "each of those states" }
    )]
    StatesLost(Vec<String>),

    /// The sizes of this run do not suit the source node `origin`.
    #[error("{message}{}{}", bindings(symbols), location(origin))]
    #[non_exhaustive]
    Requirement { message: String, symbols: Vec<(String, i64)>, origin: String },
    /// The data of this run does not suit the source node `origin`.
    #[error("{}{}", kind.describe(*details), location(origin))]
    #[non_exhaustive]
    Fault { kind: FaultKind, details: [i64; 2], origin: String },
    /// The function of the custom operator in the source node `origin` failed, panicked, or did not
    /// give the outputs that its shape rule says.
    #[error("{message}{}", location(origin))]
    #[non_exhaustive]
    Function { message: String, origin: String },
    /// A size that follows from the inputs does not fit in 64 bits.
    #[error("a tensor is too large: its size overflows 64 bits{}", location(origin))]
    #[non_exhaustive]
    SizeOverflow { origin: String },
    /// A size that follows from the inputs is below zero.
    #[error("a tensor has a negative size ({size}){}", location(origin))]
    #[non_exhaustive]
    NegativeSize { size: i64, origin: String },
    /// The system refused an allocation.
    #[error("out of memory: cannot allocate {bytes} bytes{}", location(origin))]
    #[non_exhaustive]
    OutOfMemory { bytes: usize, origin: String },
    /// The GPU refused an allocation.
    #[error(
        "the GPU is out of memory: cannot allocate {bytes} bytes, with {free} of {total} free: \
         use smaller inputs, or stop other work on the GPU{}",
        location(origin)
    )]
    #[non_exhaustive]
    OutOfGpuMemory { bytes: usize, free: usize, total: usize, origin: String },
    /// A kernel would need more blocks than a launch on a GPU may have.
    #[error(
        "a kernel needs {blocks} blocks, but a GPU runs at most {}: use smaller inputs{}",
        pdc_format::abi::MOST_GPU_TASKS,
        location(origin)
    )]
    #[non_exhaustive]
    TooManyBlocks { blocks: usize, origin: String },
    /// The run needs more memory than its limit.
    #[error(
        "the run needs at least {needed} bytes of memory, but its limit is {limit}{}",
        location(origin)
    )]
    #[non_exhaustive]
    MemoryLimit { needed: usize, limit: usize, origin: String },
    /// A [`CancelHandle`](crate::CancelHandle) stopped the run.
    #[error("the run was cancelled")]
    Cancelled,
    /// The model has collectives, and the session no [`Communicator`](crate::workers::Communicator).
    #[error("the model exchanges values with other workers, but this session has no communicator")]
    NoCommunicator,
    /// An exchange makes no sense, does not match the other workers', or failed on its way.
    #[error("{0}")]
    Exchange(String),
    /// These `workers`, if any are known, have gone, or did not come while this one `waited`.
    #[error("{}", loss_of(workers, *waited))]
    WorkerLost { workers: Vec<usize>, waited: Option<Duration> },
    /// The plan broke its own rules, which is a fault in the compiler and not in the inputs.
    #[error("the artifact's plan is inconsistent: {0}")]
    InconsistentPlan(String),
}

impl Error {
    pub(crate) fn size_overflow() -> Error {
        Error::SizeOverflow { origin: String::new() }
    }

    /// What a launch means by a status that is not 0.
    pub(crate) fn fault(launch: &Launch, status: u32, details: [i64; 2]) -> Error {
        match launch.faults.get(status.wrapping_sub(1) as usize) {
            Some(Fault { kind, origin }) => {
                Error::Fault { kind: *kind, details, origin: origin.clone() }
            }
            None => Error::InconsistentPlan(format!("a kernel gave the unknown status {status}")),
        }
    }

    pub(crate) fn is_out_of_memory(&self) -> bool {
        matches!(self, Error::OutOfMemory { .. } | Error::OutOfGpuMemory { .. })
    }

    /// Whether a device could not do the work that it was given, as against a check that failed.
    pub(crate) fn is_device_failure(&self) -> bool {
        #[cfg(feature = "cuda")]
        if let Error::Cuda(cause) = self {
            use crate::cuda::CudaError::{Driver, Exhausted};
            return matches!(cause, Driver { .. } | Exhausted { .. });
        }
        false
    }

    /// Names an input, output or state in place of a source node.
    pub(crate) fn within(self, role: &str, name: &str) -> Error {
        self.in_node(&format!("{role} {name:?}"))
    }

    /// Names the source node in the errors that arise where it is not known.
    pub(crate) fn in_node(mut self, node: &str) -> Error {
        if let Error::SizeOverflow { origin }
        | Error::NegativeSize { origin, .. }
        | Error::OutOfMemory { origin, .. }
        | Error::OutOfGpuMemory { origin, .. }
        | Error::TooManyBlocks { origin, .. }
        | Error::MemoryLimit { origin, .. } = &mut self
        {
            node.clone_into(origin);
        }
        self
    }
}

/// How many names a message lists before it gives a count of the rest.
const LISTED_NAMES: usize = 32;

fn quoted(names: &[String]) -> String {
    let (listed, rest) = names.split_at(names.len().min(LISTED_NAMES));
    let listed: Vec<_> = listed.iter().map(|name| format!("{name:?}")).collect();
    match rest.len() {
        0 => listed.join(", "),
        more => format!("{} and {more} more", listed.join(", ")),
    }
}

fn alternatives(role: &str, known: &[String]) -> String {
    match known.len() {
        0 => format!("it has no {role}s"),
        1 => format!("its {role} is {}", quoted(known)),
        _ => format!("its {role}s are {}", quoted(known)),
    }
}

fn loss_of(workers: &[usize], waited: Option<Duration>) -> String {
    let numbers: Vec<_> = workers.iter().take(LISTED_NAMES).map(usize::to_string).collect();
    let who = match workers.len() {
        0 => "some worker has".into(),
        1 => format!("worker {} has", numbers[0]),
        2..=LISTED_NAMES => format!("workers {} have", numbers.join(", ")),
        count => format!("{count} workers have"),
    };
    match waited {
        Some(time) => format!("{who} stalled or died: the others have waited {time:?}"),
        None => format!("{who} stopped"),
    }
}

fn bindings(symbols: &[(String, i64)]) -> String {
    let pairs: Vec<_> = symbols.iter().map(|(name, value)| format!("{name} = {value}")).collect();
    if pairs.is_empty() { String::new() } else { format!(" ({})", pairs.join(", ")) }
}

fn location(origin: &str) -> String {
    if origin.is_empty() { String::new() } else { format!("\n  in {origin}") }
}
