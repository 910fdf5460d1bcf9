//! The host program: a list of steps that evaluate sizes, place buffers, launch and jump.

use serde::{Deserialize, Serialize};

use crate::custom::Operator;
use crate::{Cut, DType, Grid, Place, Register, Slot, Stacking, Transfer};

/// What the runtime walks, from the first step until it passes the last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The value of each register before inputs are bound.
    pub registers: Vec<i64>,
    /// How many slots there are.
    pub slots: u32,
    /// The program.
    pub steps: Vec<PlanStep>,
    /// Source nodes in order, each with the first step that computes its sizes or allocates for it.
    pub origins: Vec<(u32, String)>,
    /// The launches that change what a slot held, each as its step and that slot, in order. Any
    /// other launch writes only to bytes that [`PlanStep::Allocate`] has added.
    pub overwrites: Vec<(u32, Slot)>,
    /// The launches that compute a matrix product, a convolution or an attention, in order.
    pub products: Vec<Product>,
    /// The launches that have a [`Cut`], in order, each with the bytes for each of its threads.
    pub reads: Vec<(u32, Register)>,
    /// The launches that sessions which run together can do as one, if there are any.
    pub stacking: Option<Stacking>,
}

/// The arithmetic of one launch's product, for people.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Product {
    /// The position of the launch.
    pub step: u32,
    /// A clause that says why it multiplies floats, or `None` if it multiplies integers.
    pub why_floats: Option<String>,
}

impl Plan {
    /// The slots that the launch at this step updates in place.
    pub fn overwritten_by(&self, step: usize) -> impl Iterator<Item = Slot> {
        let first = self.overwrites.partition_point(|&(at, _)| (at as usize) < step);
        let own = self.overwrites[first..].iter().take_while(move |(at, _)| *at as usize == step);
        own.map(|&(_, slot)| slot)
    }

    /// The register with the bytes that each thread of the launch at this step reads, if that is known.
    pub fn read_by_each_thread(&self, step: usize) -> Option<Register> {
        let found = self.reads.binary_search_by_key(&step, |&(at, _)| at as usize);
        found.ok().map(|position| self.reads[position].1)
    }

    /// The source node to name if a step fails with these register values, or `""` if none is known.
    pub fn origin(&self, step: usize, registers: &[i64]) -> &str {
        let origin = match &self.steps[step] {
            PlanStep::Launch(launch) => launch.origins.first(),
            PlanStep::Custom(call) => Some(&call.origin),
            PlanStep::Reserve { buffers, .. } => (buffers.iter().rev())
                .max_by_key(|buffer| registers[buffer.bytes.0 as usize])
                .map(|largest| &largest.origin),
            _ => self.origins.iter().rfind(|(first, _)| *first as usize <= step).map(|at| &at.1),
        };
        origin.map_or("", String::as_str)
    }
}

/// One instruction of a plan. Artifacts store its position, so a new one goes last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant's text names its fields")]
pub enum PlanStep {
    /// Sets `to` to `op(left, right)`. An overflow ends the run with an error.
    Compute { op: Arithmetic, to: Register, left: Register, right: Register },
    /// Ends the run unless `left relation right`. The error gives `message`, the values of the
    /// named `symbols`, and the source node `origin`.
    Require {
        left: Register,
        relation: Relation,
        right: Register,
        message: String,
        symbols: Vec<(String, Register)>,
        origin: String,
    },
    /// Starts a segment: makes the arena at least `bytes` long. Nothing in it is kept.
    /// `buffers` serves only for profiles, and to name a node if memory runs out.
    Reserve { bytes: Register, buffers: Vec<ArenaBuffer> },
    /// Makes `slot` hold `bytes` bytes. With `keep`, its contents stay, and repeated growth takes
    /// amortised linear time.
    Allocate { slot: Slot, bytes: Register, keep: bool },
    /// Exchanges the buffers of two slots.
    Swap(Slot, Slot),
    /// Loads consecutive `i64` elements at `from` into the registers `to`.
    ReadSizes { from: Place, to: Vec<Register> },
    /// Loads the `bool` at `from` into `to`, as 0 or 1.
    ReadFlag { from: Place, to: Register },
    /// Sets `to` to the session's next [`random_key`].
    RandomKey { to: Register },
    /// Runs a kernel, after those before it.
    Launch(Launch),
    /// Goes on at step `to`.
    Jump { to: u32 },
    /// Goes on at step `to` if `flag` is zero.
    JumpUnless { flag: Register, to: u32 },
    /// Starts an exchange with other workers.
    Start(Transfer),
    /// Waits for the exchange that the step `start` began, and puts its result, if any, at `to`.
    Finish { start: u32, to: Option<Place> },
    /// Calls the embedder's function on the host, after the work before it.
    Custom(CustomCall),
    /// Decides how later launches are cut into tasks.
    Cut(Box<Cutting>),
}

/// The operands and the results of [`Grid::cut`]. The run gives the number of threads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cutting {
    /// The work.
    pub grid: Grid<Register>,
    /// Where the results go.
    pub to: Cut<Register>,
}

/// An operation on two registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Arithmetic {
    /// The sum.
    Add,
    /// The product.
    Mul,
    /// The quotient, rounded down. A size divided by zero is zero: empty tensors do that.
    FloorDiv,
    /// The lesser.
    Min,
    /// The greater.
    Max,
    /// The right if the left is 1, or else the left: the size that two sizes broadcast to.
    Broadcast,
}

impl Arithmetic {
    /// The result, or `None` if it overflows.
    #[inline]
    pub fn apply(self, left: i64, right: i64) -> Option<i64> {
        match self {
            Arithmetic::Add => left.checked_add(right),
            Arithmetic::Mul => left.checked_mul(right),
            Arithmetic::FloorDiv if right == 0 => Some(0),
            Arithmetic::FloorDiv => {
                let truncated = left.checked_div(right)?;
                Some(truncated - i64::from(left % right != 0 && (left < 0) != (right < 0)))
            }
            Arithmetic::Min => Some(left.min(right)),
            Arithmetic::Max => Some(left.max(right)),
            Arithmetic::Broadcast => Some(if left == 1 { right } else { left }),
        }
    }
}

/// How two sizes must compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Relation {
    /// `==`
    Equal,
    /// `<=`
    AtMost,
}

impl Relation {
    /// Whether `left` stands in this relation to `right`.
    #[inline]
    pub fn holds(self, left: i64, right: i64) -> bool {
        match self {
            Relation::Equal => left == right,
            Relation::AtMost => left <= right,
        }
    }

    /// The operator, as people write it.
    pub fn symbol(self) -> &'static str {
        match self {
            Relation::Equal => "==",
            Relation::AtMost => "<=",
        }
    }
}

/// A buffer in the arena.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ArenaBuffer {
    /// Its size.
    pub bytes: Register,
    /// How many tensors use it in turn, each written in place over the one before.
    pub tensors: u32,
    /// The position in the graph of the node that first writes it.
    pub born: u32,
    /// The position of the node that last reads it.
    pub dies: u32,
    /// The source node that first writes it.
    pub origin: String,
}

/// One call of a kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// An index into the manifest's kernels.
    pub kernel: u32,
    /// The buffers that it takes.
    pub buffers: Vec<Place>,
    /// The sizes that it takes.
    pub dims: Vec<Register>,
    /// How many tasks there are. With none, the kernel is not called.
    pub tasks: Register,
    /// Scratch bytes for each thread of a CPU, or each block of a GPU.
    pub scratch: Register,
    /// Roughly how many CPU cycles all the tasks take, which says whether threads will pay.
    pub cycles: Register,
    /// Arithmetic operations in all the tasks, for profiles.
    pub flops: Register,
    /// The source nodes that it computes, the main one first.
    pub origins: Vec<String>,
    /// The ways in which it can fail.
    pub faults: Vec<Fault>,
}

/// One call of a custom operator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CustomCall {
    /// What the artifact imports, with the node's attributes.
    pub operator: Operator,
    /// What it reads.
    pub inputs: Vec<Operand>,
    /// What it writes, each in a buffer of its own.
    pub outputs: Vec<Operand>,
    /// The source node.
    pub origin: String,
}

/// A dense tensor that a step reads or writes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operand {
    /// Where it starts.
    pub place: Place,
    /// Its element type.
    pub dtype: DType,
    /// Its sizes.
    pub shape: Vec<Register>,
}

/// A check on data inside a kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    /// What went wrong.
    pub kind: FaultKind,
    /// The source node that it went wrong in.
    pub origin: String,
}

/// What a kernel can find wrong with its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum FaultKind {
    /// The details are the index and the size of its axis.
    IndexOutOfRange,
    /// An integer division or remainder by zero.
    DivisionByZero,
    /// The details are where a sequence starts and ends.
    BadOffsets,
}

impl FaultKind {
    /// The cause in words, given the two numbers that the kernel reported.
    pub fn describe(self, [index, size]: [i64; 2]) -> String {
        match self {
            FaultKind::IndexOutOfRange => {
                format!("index {index} is out of range for an axis of size {size}")
            }
            FaultKind::DivisionByZero => "integer division by zero".into(),
            FaultKind::BadOffsets => format!(
                "the offsets {index} and {size} bound no sequence: offsets start at 0, never \
                 decrease, and end at the number of rows"
            ),
        }
    }
}

/// The key that a session with this seed hands out after `drawn` others: SplitMix64's output.
pub fn random_key(seed: u64, drawn: u64) -> i64 {
    let state = seed.wrapping_add(drawn.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let mixed = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    (mixed ^ (mixed >> 31)) as i64
}
