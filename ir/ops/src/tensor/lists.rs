//! Short lists of integers, such as shapes and axes, that a model holds in tensors.

use pdc_ir::{Builder, Condition, DType, Dim, Node, Op, Result, Value};

/// No list of sizes or axes is longer.
const MAX_LENGTH: usize = 256;

/// The one element of a tensor of any rank, as a scalar.
pub fn to_scalar(b: &mut Builder, x: Value) -> Result<Value> {
    if b.rank(x) > 0 {
        b.require(Condition::equal(b.ty(x).count(), 1), format!("{} is not one element", b.ty(x)))?;
    }
    b.reshape(x, &[])
}

/// All elements in row-major order, as a vector.
pub fn flatten(b: &mut Builder, x: Value) -> Result<Value> {
    b.reshape(x, &[b.ty(x).count()])
}

/// Integers of any type as `i64`.
pub fn to_indices(b: &mut Builder, x: Value) -> Result<Value> {
    if !b.dtype(x).is_integer() {
        return Err(b.error(format!("integers are needed, not {}", b.ty(x))));
    }
    b.cast(x, DType::I64)
}

/// The integers of a list as an `i64` vector, and how many there are, which must be fixed.
pub fn to_list(b: &mut Builder, x: Value) -> Result<(Value, usize)> {
    let length = b.ty(x).count().as_size().filter(|&length| length <= MAX_LENGTH);
    let unfit =
        || b.error(format!("{} is no fixed list of at most {MAX_LENGTH} integers", b.ty(x)));
    let length = length.ok_or_else(unfit)?;
    let indices = to_indices(b, x)?;
    Ok((flatten(b, indices)?, length))
}

/// For each element of a list of fixed length, its value if that is known at compile time. A list
/// that joins known parts and data is known in part.
pub(super) fn known_entries(b: &Builder, list: Value) -> Vec<Option<Dim>> {
    let length = |value| b.ty(value).count().as_size().unwrap_or(0);
    let mut entries = Vec::new();
    let mut pending = vec![list];
    // Giving up is always safe, and keeps the work bounded on a long chain of joins.
    let mut steps_left = 64;
    while let Some(part) = pending.pop() {
        let source = b.graph().producer(part).filter(|node| steps_left > 0 && passes_on(b, node));
        match (b.known_dims(part), source) {
            (Some(dims), _) => entries.extend(dims.into_iter().map(Some)),
            (None, Some(node)) => {
                steps_left -= 1;
                pending.extend(node.operands.iter().rev());
            }
            _ => entries.extend(vec![None; length(part)]),
        }
    }
    entries
}

/// Whether a node's elements are those of its operands in order, and each has a fixed number.
fn passes_on(b: &Builder, node: &Node) -> bool {
    let keeps_order = match node.op {
        Op::Concat { axis: 0 } | Op::Reshape(_) => true,
        Op::Cast(DType::I64) => b.dtype(node.operands[0]).is_integer(),
        _ => false,
    };
    let given: Dim = node.operands.iter().map(|&operand| b.ty(operand).count()).sum();
    keeps_order && given == b.ty(node.results[0]).count()
}

/// The elements of a list as dims: those that are known, and new symbols for the others. With a
/// `least` of 0 they are sizes, and a negative one fails the run.
pub fn read_list(b: &mut Builder, list: Value, least: i64) -> Result<Vec<Dim>> {
    let read = if least == 0 { b.read_sizes(list)? } else { b.read_dims(list)? };
    let known = known_entries(b, list);
    Ok(read
        .into_iter()
        .enumerate()
        .map(|(at, read)| known.get(at).copied().flatten().unwrap_or(read))
        .collect())
}

/// Like [`read_list`] for `i64` vectors of one length, in one step of the run.
pub(super) fn read_lists<const N: usize>(
    b: &mut Builder,
    lists: [Value; N],
    least: i64,
) -> Result<[Vec<Dim>; N]> {
    if lists.iter().all(|&list| b.known_dims(list).is_some()) {
        return Ok(lists.map(|list| b.known_dims(list).unwrap_or_default()));
    }
    let joined = b.concat(&lists, 0)?;
    let dims = read_list(b, joined, least)?;
    let length = dims.len() / N;
    Ok(std::array::from_fn(|list| dims[list * length..][..length].to_vec()))
}

/// The one element of a tensor as a size.
pub fn read_size(b: &mut Builder, x: Value) -> Result<Dim> {
    let scalar = to_scalar(b, x)?;
    Ok(b.read_sizes(scalar)?[0])
}
