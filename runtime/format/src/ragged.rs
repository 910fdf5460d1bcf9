//! How a ragged tensor travels: as its rows `x`, and the `i64` vectors `x.lod0`, `x.lod1` and so on.
//!
//! Each vector has the start of each of its sequences, and then the end of the last. It counts the
//! sequences of the next level or, if it is the last, the rows.

use std::collections::HashMap;

use crate::DType;

/// The name of the offsets of a tensor at one level. Level 0 is the outermost.
pub fn offsets_name(name: &str, level: usize) -> String {
    format!("{name}.lod{level}")
}

/// For each of some tensors, given by name, element type and rank, the positions of its offsets
/// among them, outermost first. A dense tensor has none.
pub fn levels<'a>(tensors: impl IntoIterator<Item = (&'a str, DType, usize)>) -> Vec<Vec<usize>> {
    let tensors: Vec<_> = tensors.into_iter().collect();
    let vectors: HashMap<&str, usize> = (tensors.iter().zip(0..))
        .filter(|&(&(_, dtype, rank), _)| (dtype, rank) == (DType::I64, 1))
        .map(|(&(name, ..), position)| (name, position))
        .collect();
    let offsets_of = |&(name, _, rank): &(&str, DType, usize)| {
        let find = |level| vectors.get(offsets_name(name, level).as_str()).filter(|_| rank > 0);
        (0..).map_while(find).copied().collect()
    };
    tensors.iter().map(offsets_of).collect()
}

/// What one level of offsets divides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Entries {
    /// So many rows.
    #[error("there are {0} rows")]
    Rows(usize),
    /// So many sequences of the next level.
    #[error("the next level has {0} sequences")]
    Sequences(usize),
}

/// What is wrong with some offsets. It reads on from "the offsets".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message names its fields")]
pub enum OffsetsError {
    #[error("are empty: with no sequence they are [0]")]
    Empty,
    #[error("start at {0}, not at 0")]
    Start(i64),
    #[error("decrease from {from} to {to} at position {position}")]
    Decrease { position: usize, from: i64, to: i64 },
    #[error("end at {end}, but {entries}")]
    End { end: i64, entries: Entries },
}

/// Checks that `offsets` divide all the `entries` in order. They are then what the level before
/// divides, which this returns.
pub fn check_offsets(offsets: &[i64], entries: Entries) -> Result<Entries, OffsetsError> {
    let (Entries::Rows(count) | Entries::Sequences(count)) = entries;
    let (&start, &end) = offsets.first().zip(offsets.last()).ok_or(OffsetsError::Empty)?;
    if start != 0 {
        return Err(OffsetsError::Start(start));
    }
    if let Some(at) = offsets.windows(2).position(|pair| pair[1] < pair[0]) {
        let from = offsets[at];
        let to = offsets[at + 1];
        return Err(OffsetsError::Decrease { position: at + 1, from, to });
    }
    if usize::try_from(end) != Ok(count) {
        return Err(OffsetsError::End { end, entries });
    }
    Ok(Entries::Sequences(offsets.len() - 1))
}
