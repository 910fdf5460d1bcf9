//! Ragged tensors: a batch of uneven sequences as its rows and their offsets, with no padding.
//!
//! The graph has no ragged type. A [`Ragged`] is ordinary values, and its operations are gathers
//! and segment reductions, which are differentiated, fused and scheduled like any others.
//!
//! ```
//! use pdc_ir::ragged::{Pool, Ragged};
//! use pdc_ir::{Builder, DType, Dim, Interpreter, Tensor, Type};
//!
//! let mut b = Builder::new();
//! let rows = Type::new(DType::F32, [Dim::named("words")]);
//! let x = Ragged::input(&mut b, "x", rows, &[Dim::named("sentences")])?;
//! let squares = x.with_rows(b.mul(x.rows, x.rows)?);
//! squares.pool(&mut b, Pool::Sum)?.output(&mut b, "sums")?;
//!
//! let x = Tensor::vector(&[1.0f32, 2.0, 3.0]);
//! let offsets = Tensor::vector(&[0i64, 2, 2, 3]);
//! let outputs = Interpreter::new(&b.finish()).run([("x", x), ("x.lod0", offsets)])?;
//! assert_eq!(outputs[0].to_vec::<f32>(), Some(vec![5.0, 0.0, 9.0]));
//! # Ok::<(), pdc_ir::Error>(())
//! ```

mod attention;
mod beam;
mod beam_loss;
mod ctc;
mod history;
mod indices;
mod movement;
mod padding;
mod partition;
mod recurrence;
mod reduction;
mod route;
mod search;

pub(crate) use attention::definition as define_attention;
pub use beam::Beam;
pub use beam_loss::{Expansion, cross_entropy_over_beam};
pub use history::{History, Hypotheses};
pub use pdc_format::ragged::offsets_name;
pub use recurrence::{Direction, Recurrence, TimeStep};
pub use reduction::Pool;
pub use route::route;
pub use search::{BeamSearch, Prefixes};

use crate::formula::of;
use crate::{Builder, DType, Dim, Result, Type, Value};
use partition::Partition;

/// Rows, and the offsets that divide them into sequences.
///
/// Unless it says otherwise, an operation acts on the innermost sequences and keeps the other levels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ragged {
    /// The rows of all sequences, one after another along axis 0.
    pub rows: Value,
    /// An `i64` vector for each level, outermost first: where each sequence starts, and where the
    /// last ends. The last level counts rows, and any other counts sequences of the next.
    pub offsets: Vec<Value>,
}

/// A dense tensor has no levels.
impl From<Value> for Ragged {
    fn from(rows: Value) -> Ragged {
        Ragged { rows, offsets: Vec::new() }
    }
}

impl Ragged {
    /// Takes offsets that are known to be right, as those of an [`input`](Self::input) are.
    pub fn new(rows: Value, offsets: impl IntoIterator<Item = Value>) -> Ragged {
        Ragged { rows, offsets: offsets.into_iter().collect() }
    }

    /// Divides rows into sequences of these lengths, which the run checks.
    pub fn from_lengths(b: &mut Builder, rows: Value, lengths: Value) -> Result<Ragged> {
        let lengths = indices::vector(b, lengths, "lengths")?;
        let count = b.size(rows, 0)?;
        let fits = of(lengths).at_least(0.0) & of(lengths).at_most(count);
        b.require_all(fits, "sequence", "a length is negative, or above the number of rows")?;
        let level = Partition::from_lengths(b, lengths)?;
        b.require_equal(level.entries, count, "the lengths do not add up to the number of rows")?;
        Ok(Ragged::new(rows, [level.offsets]))
    }

    /// Adds the inputs `NAME`, `NAME.lod0` and so on, whose offsets each run checks. `counts` has
    /// the number of sequences at each level: a constant or a symbol.
    pub fn input(b: &mut Builder, name: &str, rows: Type, counts: &[Dim]) -> Result<Ragged> {
        if rows.rank() == 0 && !counts.is_empty() {
            return Err(b.error(format!("input {name:?} is {rows}, which has no rows")));
        }
        let mut x = Ragged::from(b.input(name, rows)?);
        for (depth, &count) in counts.iter().enumerate() {
            x.offsets
                .push(b.input(&offsets_name(name, depth), Type::new(DType::I64, [count + 1]))?);
        }
        Ok(x)
    }

    /// Adds the outputs `NAME`, `NAME.lod0` and so on.
    pub fn output(&self, b: &mut Builder, name: &str) -> Result<()> {
        b.output(name, self.rows)?;
        let mut levels = self.offsets.iter().enumerate();
        levels.try_for_each(|(depth, &offsets)| b.output(&offsets_name(name, depth), offsets))
    }

    /// As many other rows in the same sequences: the result of any row-wise op.
    #[must_use]
    pub fn with_rows(&self, rows: Value) -> Ragged {
        Ragged { rows, offsets: self.offsets.clone() }
    }

    /// The rows of `other`, for row-wise ops with these. The run fails unless the two have the
    /// same offsets.
    pub fn align(&self, b: &mut Builder, other: &Ragged) -> Result<Value> {
        require_same(b, &self.offsets, &other.offsets)?;
        indices::with_count(b, other.rows, b.size(self.rows, 0)?, DISAGREEMENT)
    }

    /// How many sequences there are.
    pub fn count(&self, b: &Builder) -> Result<Dim> {
        Ok(self.innermost(b)?.count)
    }

    /// The length of each sequence.
    pub fn lengths(&self, b: &mut Builder) -> Result<Value> {
        self.innermost(b)?.lengths(b)
    }

    /// The greatest length, or 0 if there is no sequence.
    pub fn longest(&self, b: &mut Builder) -> Result<Dim> {
        let lengths = self.lengths(b)?;
        indices::greatest(b, lengths)
    }

    /// For each row, the number of its sequence.
    pub fn owners(&self, b: &mut Builder) -> Result<Value> {
        self.innermost(b)?.owners(b)
    }

    /// For each row, its position within its sequence.
    pub fn positions(&self, b: &mut Builder) -> Result<Value> {
        self.innermost(b)?.positions(b)
    }

    fn innermost(&self, b: &Builder) -> Result<Partition> {
        self.level(b, self.offsets.len().saturating_sub(1))
    }

    fn level(&self, b: &Builder, depth: usize) -> Result<Partition> {
        let missing = || b.error(format!("{} has no offsets at level {depth}", b.ty(self.rows)));
        let offsets = *self.offsets.get(depth).ok_or_else(missing)?;
        Ok(Partition {
            offsets,
            count: self.entries(b, depth)?,
            entries: self.entries(b, depth + 1)?,
        })
    }

    /// How many sequences a level has or, below the last, how many rows there are.
    fn entries(&self, b: &Builder, depth: usize) -> Result<Dim> {
        match self.offsets.get(depth).map(|&offsets| b.ty(offsets)) {
            None => b.size(self.rows, 0),
            Some(ty) if (ty.dtype, ty.rank()) == (DType::I64, 1) => Ok(ty.shape[0] - 1),
            Some(ty) => Err(b.error(format!("offsets must be a vector of i64, not {ty}"))),
        }
    }

    /// All levels but the innermost.
    fn outer(&self) -> &[Value] {
        &self.offsets[..self.offsets.len().saturating_sub(1)]
    }

    /// The rows that `picked` numbers, divided as it is, in place of the innermost sequences.
    fn picking(&self, b: &mut Builder, picked: &Ragged) -> Result<Ragged> {
        let rows = b.gather(self.rows, 0, picked.rows)?;
        Ok(Ragged::new(rows, [self.outer(), &picked.offsets].concat()))
    }
}

const DISAGREEMENT: &str = "the offsets of two ragged tensors disagree";

fn require_same(b: &mut Builder, first: &[Value], second: &[Value]) -> Result<()> {
    if first.len() != second.len() {
        let first = first.len();
        let second = second.len();
        return Err(b.error(format!("{DISAGREEMENT}: they have {first} and {second} levels")));
    }
    for (&first, &second) in first.iter().zip(second).filter(|(first, second)| first != second) {
        let message = format!("{DISAGREEMENT} on the number of sequences");
        let second = indices::with_count(b, second, b.size(first, 0)?, &message)?;
        b.require_all(of(first).equal(second), "offset", DISAGREEMENT)?;
    }
    Ok(())
}
