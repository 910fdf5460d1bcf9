//! Named arrays as a list of examples. That of a ragged array is one of its outermost sequences.

use std::collections::HashSet;
use std::ops::Range;

use pdc_driver::tensors::{Named, convert};
use pdc_driver::{Error, ErrorKind, Result};
use pdc_format::ragged::{self, Entries, offsets_name};
use pdc_ir::{DType, Tensor};

/// Arrays that are known to have the same number of examples, which is at least 1.
#[derive(Clone, Debug)]
pub(crate) struct Examples {
    pub arrays: Named,
    pub count: usize,
    /// For each array that is no offsets, its position and those of its offsets, outermost first.
    columns: Vec<(usize, Vec<usize>)>,
}

fn refusal(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Data, cause)
}

impl Examples {
    pub fn new(mut arrays: Named) -> Result<Examples> {
        let mut names = HashSet::new();
        if let Some((name, _)) = arrays.iter().find(|(name, _)| !names.insert(name.clone())) {
            return Err(refusal(format_args!("two arrays are named {name:?}")));
        }
        for (name, array) in arrays.iter_mut().filter(|(name, _)| is_offsets(name, &names)) {
            if array.shape().len() != 1 {
                return Err(refusal(format_args!(
                    "the offsets {name:?} are {}: no vector",
                    array.ty()
                )));
            }
            *array = convert(name, array, DType::I64)?.tensor;
        }
        let kinds = arrays.iter().map(|(name, it)| (name.as_str(), it.dtype(), it.shape().len()));
        let mut columns: Vec<_> = ragged::levels(kinds).into_iter().enumerate().collect();
        let offsets: HashSet<usize> = columns.iter().flat_map(|it| it.1.clone()).collect();
        columns.retain(|(position, _)| !offsets.contains(position));

        let mut first = None;
        for (position, levels) in &columns {
            let name = &arrays[*position].0;
            let count = count_of(&arrays, *position, levels)?;
            let (first_name, expected) = *first.get_or_insert((name, count));
            if count != expected {
                return Err(refusal(format_args!(
                    "the arrays are of unequal length: {first_name:?} has {expected} examples, \
                     but {name:?} has {count}"
                )));
            }
        }
        match first {
            None => Err(refusal("the data has no arrays")),
            Some((name, 0)) => Err(refusal(format_args!("array {name:?} has no examples"))),
            Some((_, count)) => Ok(Examples { arrays, count, columns }),
        }
    }

    /// The examples of some batches, which [can join](can_join), one after another.
    pub fn join(batches: &[&Named]) -> Result<Examples> {
        let names = batches[0].iter().map(|(name, _)| name.clone()).collect();
        let mut joined = Named::new();
        for (name, like) in batches[0] {
            let parts = batches.iter().filter_map(|batch| array_of(batch, name));
            let array = if is_offsets(name, &names) {
                let mut ends = vec![0_i64];
                for part in parts {
                    let start = ends[ends.len() - 1];
                    ends.extend(part.scalars().skip(1).map(|end| start + end.to_i128() as i64));
                }
                Tensor::vector(&ends)
            } else {
                let rows: usize = parts.clone().map(|part| part.shape()[0]).sum();
                let shape = [&[rows], &like.shape()[1..]].concat();
                let bytes = Vec::from_iter(parts.map(Tensor::bytes)).concat();
                Tensor::from_bytes(like.dtype(), &shape, bytes)?
            };
            joined.push((name.clone(), array));
        }
        Examples::new(joined)
    }

    /// How many entries an example has in each vector of offsets.
    pub fn lengths(&self, example: usize) -> Vec<usize> {
        let mut lengths = Vec::new();
        for (_, levels) in &self.columns {
            let mut span = example..example + 1;
            for &level in levels {
                span = entries_of(&self.arrays[level].1, span);
                lengths.push(span.len());
            }
        }
        lengths
    }

    /// For each dense array of integers, the length that an example may give there: its one
    /// element, or else how many are not zero, as in a mask.
    pub fn implied_lengths(&self, example: usize) -> Vec<usize> {
        let dense = self.columns.iter().filter(|(_, levels)| levels.is_empty());
        let arrays = dense.map(|&(position, _)| &self.arrays[position].1);
        let length = |array: &Tensor| {
            let row = rows_of(array, example..example + 1);
            let elements = row.chunks(array.dtype().size());
            match elements.len() {
                1 => array.get(example).to_i128() as usize,
                _ => elements.filter(|bytes| bytes.iter().any(|&byte| byte != 0)).count(),
            }
        };
        arrays.filter(|array| !array.dtype().is_float()).map(length).collect()
    }

    /// The arrays of some examples, in the order given.
    pub fn select(&self, examples: impl Iterator<Item = usize>) -> Result<Named> {
        let examples: Vec<Range<usize>> = examples.map(|at| at..at + 1).collect();
        let mut selected = Named::new();
        for (position, levels) in &self.columns {
            // The entries of each level that the examples have, and in the end their rows.
            let mut spans = examples.clone();
            for (name, offsets) in levels.iter().map(|&level| &self.arrays[level]) {
                let mut ends = vec![0_i64];
                for sequence in spans.iter().cloned().flatten() {
                    let length = entries_of(offsets, sequence..sequence + 1).len();
                    ends.push(ends[ends.len() - 1] + length as i64);
                }
                selected.push((name.clone(), Tensor::vector(&ends)));
                spans.iter_mut().for_each(|span| *span = entries_of(offsets, span.clone()));
            }
            let (name, array) = &self.arrays[*position];
            let parts: Vec<&[u8]> = spans.iter().map(|span| rows_of(array, span.clone())).collect();
            let shape = [&[spans.iter().map(Range::len).sum()], &array.shape()[1..]].concat();
            selected
                .push((name.clone(), Tensor::from_bytes(array.dtype(), &shape, parts.concat())?));
        }
        Ok(selected)
    }
}

/// Whether two batches have the same arrays, apart from their first axes.
pub(crate) fn can_join(first: &Named, second: &Named) -> bool {
    let has_match = |(name, array): &(String, Tensor)| {
        array_of(second, name).is_some_and(|other| {
            array.dtype() == other.dtype() && array.shape().get(1..) == other.shape().get(1..)
        })
    };
    first.len() == second.len() && first.iter().all(has_match)
}

fn array_of<'a>(batch: &'a Named, name: &str) -> Option<&'a Tensor> {
    batch.iter().find(|it| it.0 == name).map(|(_, array)| array)
}

/// The entries that some consecutive sequences hold.
fn entries_of(offsets: &Tensor, sequences: Range<usize>) -> Range<usize> {
    let offset = |at: usize| offsets.get(at).to_i128() as usize;
    offset(sequences.start)..offset(sequences.end)
}

/// The bytes of some slices of axis 0.
pub(crate) fn rows_of(array: &Tensor, rows: Range<usize>) -> &[u8] {
    let row_bytes = array.shape()[1..].iter().product::<usize>() * array.dtype().size();
    &array.bytes()[rows.start * row_bytes..rows.end * row_bytes]
}

/// Whether a name is that of some level of another array.
fn is_offsets(name: &str, names: &HashSet<String>) -> bool {
    name.rsplit_once(".lod").is_some_and(|(rows, level)| {
        names.contains(rows) && level.parse().is_ok_and(|level| offsets_name(rows, level) == name)
    })
}

/// How many examples an array has, if its offsets are right.
fn count_of(arrays: &Named, position: usize, levels: &[usize]) -> Result<usize> {
    let (name, array) = &arrays[position];
    let Some(&rows) = array.shape().first() else {
        return Err(refusal(format_args!(
            "array {name:?} is a scalar, and has no axis of examples"
        )));
    };
    let mut entries = Entries::Rows(rows);
    for (name, offsets) in levels.iter().rev().map(|&level| &arrays[level]) {
        let offsets = offsets.to_vec().expect("offsets have been converted");
        entries = ragged::check_offsets(&offsets, entries)
            .map_err(|problem| refusal(format_args!("the offsets {name:?} {problem}")))?;
    }
    Ok(levels.first().map_or(rows, |&outermost| arrays[outermost].1.count() - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(arrays: &[(&str, &[i64])]) -> Named {
        arrays.iter().map(|&(name, elements)| (name.into(), Tensor::vector(elements))).collect()
    }

    #[test]
    fn an_example_is_an_outermost_sequence_with_all_that_it_holds() {
        let examples = Examples::new(named(&[
            ("x", &[10, 11, 12, 13, 14]),
            ("x.lod0", &[0, 2, 2, 3]),
            ("x.lod1", &[0, 2, 2, 5]),
            ("y", &[7, 8, 9]),
        ]));
        let expected = named(&[
            ("x.lod0", &[0, 1, 1, 3]),
            ("x.lod1", &[0, 3, 5, 5]),
            ("x", &[12, 13, 14, 10, 11]),
            ("y", &[9, 8, 7]),
        ]);
        assert_eq!(examples.unwrap().select([2, 1, 0].into_iter()).unwrap(), expected);
    }
}
