//! Short lists of integers, such as shapes, that a model holds in tensors.

use pdc_ir::{Builder, Condition, Dim, Op, Result, Value};

/// The one element of a tensor of any rank, as a scalar.
pub fn to_scalar(b: &mut Builder, x: Value) -> Result<Value> {
    b.require(Condition::equal(b.ty(x).count(), 1), format!("{} is not one element", b.ty(x)))?;
    b.reshape(x, &[])
}

/// The elements of a list that are known at compile time. A list that joins known parts and data
/// is known in part.
pub fn known_entries(b: &Builder, list: Value) -> Option<Vec<Option<Dim>>> {
    let parts = match b.graph().producer(list) {
        Some(node) if matches!(node.op, Op::Concat { .. }) && b.rank(list) == 1 => {
            &node.operands[..]
        }
        _ => &[list],
    };
    let mut entries = Vec::new();
    for &part in parts {
        match b.known_dims(part) {
            Some(dims) => entries.extend(dims.into_iter().map(Some)),
            None => {
                let count = b.ty(part).count().as_size().filter(|&count| count <= 256)?;
                entries.extend(vec![None; count]);
            }
        }
    }
    Some(entries)
}

/// The elements of a list as dims: those that are known, and new symbols for the others. With a
/// `least` of 0 they are sizes, and a negative one fails the run.
pub fn read_list(b: &mut Builder, list: Value, least: i64) -> Result<Vec<Dim>> {
    let read = if least == 0 { b.read_sizes(list)? } else { b.read_dims(list)? };
    let known = known_entries(b, list).unwrap_or_else(|| vec![None; read.len()]);
    Ok(known.into_iter().zip(read).map(|(known, read)| known.unwrap_or(read)).collect())
}
