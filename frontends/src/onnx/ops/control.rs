//! Branches and loops.

use std::iter::zip;

use pdc_ops::tensor::{read_size, to_indices, to_scalar};

use super::prelude::*;
use crate::items::loops::{Iteration, Loop};
use crate::items::{Item, branch_of_any_rank};
use crate::onnx::proto::GraphProto;
use crate::onnx::table::items;
use crate::onnx::walk::FixedRanks;

pub const OPERATORS: &[Operator] = &[
    items("If", 1, conditional),
    items("Loop", 1, general_loop).with_note("a carried value keeps its rank"),
    many("Scan", 8, scan),
];

fn flag(b: &mut Builder, value: Value) -> Result<Value> {
    if b.dtype(value) != DType::Bool {
        return Err(b.error(format!("a condition must be a bool, not {}", b.ty(value))));
    }
    to_scalar(b, value)
}

pub fn tensors(items: &[Item]) -> Result<Vec<Value>> {
    items.iter().map(Item::tensor).collect()
}

fn as_items(values: &[Value]) -> Vec<Item> {
    values.iter().copied().map(Item::from).collect()
}

fn conditional(b: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let condition = flag(b, n.input(0)?)?;
    let graphs: [&GraphProto; 2] = [n.required("else_branch")?, n.required("then_branch")?];
    if let Some(tables) = chosen_tables(b, n, condition, graphs)? {
        return Ok(tables);
    }
    let (names, captured) = n.scope.captures(&graphs);
    branch_of_any_rank(b, condition, &captured, |b, side, captured| {
        let graph = graphs[usize::from(side)];
        let captured = zip(names.clone(), captured);
        n.scope.subgraph_fixing(b, graph, captured, Vec::new(), &FixedRanks::new())
    })
}

/// The results of an `If` that only chooses between stored tables, as Phi does for its rotations.
/// Each is a view of both its tables, where a branch would copy one of them in every run.
fn chosen_tables<'a>(
    b: &mut Builder,
    n: &Node<'a>,
    condition: Value,
    graphs: [&'a GraphProto; 2],
) -> Result<Option<Vec<Item>>> {
    /// Copying fewer elements costs nothing to speak of.
    const MIN_ELEMENTS: usize = 1024;
    let mut nodes = graphs.iter().flat_map(|graph| &graph.node);
    let only_names_values = nodes.all(|node| matches!(&*node.op_type, "Constant" | "Identity"));
    if !only_names_values || b.known_tensor(condition).is_some() {
        return Ok(None);
    }
    let [otherwise, then] =
        graphs.map(|graph| n.scope.subgraph_fixing(b, graph, [], Vec::new(), &FixedRanks::new()));
    // The branch reports whatever is wrong with them.
    let [Ok(otherwise), Ok(then)] = [otherwise, then].map(|items| tensors(&items?)) else {
        return Ok(None);
    };
    let is_table = |&x: &Value| b.known_tensor(x).is_some_and(|it| it.count() >= MIN_ELEMENTS);
    let row = |&x: &Value| b.ty(x).with_dim(0, Dim::ONE);
    let are_tables = otherwise.iter().chain(&then).all(is_table);
    if !are_tables || !otherwise.iter().map(row).eq(then.iter().map(row)) {
        return Ok(None);
    }
    let holds = b.read_flag(condition)?;
    let chosen = |(first, second): (Value, Value)| {
        let [skipped, taken] = [first, second].map(|table| b.shape(table)[0]);
        let both = b.concat(&[first, second], 0)?;
        b.slice(both, 0, Span::new(holds * skipped, holds.select(taken, skipped))).map(Item::from)
    };
    zip(otherwise, then).map(chosen).collect::<Result<_>>().map(Some)
}

/// The ranks of a body's outputs from `first` on: those of the `carried` items, which they keep,
/// and then the declared ones.
fn body_ranks<'a>(
    b: &Builder,
    body: &'a GraphProto,
    first: usize,
    carried: &[Item],
) -> FixedRanks<'a> {
    let mut kept = carried.iter().map(|item| item.tensor().ok().map(|x| b.rank(x)));
    let outputs = body.output.iter().skip(first);
    outputs.map(|output| (output.name.as_str(), kept.next().unwrap_or(output.rank()))).collect()
}

/// A scalar in the rank that a body declares for an input. Some give it the shape `[1]`.
fn as_declared(b: &mut Builder, body: &GraphProto, input: usize, scalar: Value) -> Result<Item> {
    let rank = body.input.get(input).and_then(|input| input.rank()).unwrap_or(0);
    b.reshape(scalar, &vec![Dim::ONE; rank]).map(Item::from)
}

/// Splits off what a body gives after its `count` carried values.
fn split_outputs(n: &Node, outputs: &mut Vec<Item>, count: usize) -> Result<Vec<Value>> {
    if outputs.len() < count {
        return Err(n.error(format!("the body must give at least {count} values")));
    }
    tensors(&outputs.split_off(count))
}

fn general_loop(b: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let body = n.required("body")?;
    let (names, captured) = n.scope.captures(&[body]);
    let limit = n
        .optional(0)?
        .map(|limit| to_scalar(b, limit).and_then(|limit| to_indices(b, limit)))
        .transpose()?;
    let condition = n.optional(1)?.map(|condition| flag(b, condition)).transpose()?;
    let carried = n.items_from(2)?;
    let count = carried.len();
    // The specification ignores the body's condition when the node has none. With no limit
    // either that could never end, so there the body still decides.
    let body_decides = condition.is_some() || limit.is_none();

    let (last, stacks) =
        Loop { limit, condition, carried, captured }.build(b, |b, index, carried, captured| {
            let ranks = body_ranks(b, body, 1, &carried);
            let is_going = b.scalar(DType::Bool, true);
            let mut inputs =
                vec![as_declared(b, body, 0, index)?, as_declared(b, body, 1, is_going)?];
            inputs.extend(carried);
            let captured = zip(names.clone(), captured);
            let mut carried = n.scope.subgraph_fixing(b, body, captured, inputs, &ranks)?;
            let emitted = split_outputs(n, &mut carried, 1 + count)?;
            let proceed = match carried.remove(0) {
                Item::AnyRank(condition) => flag(b, condition.elements)?,
                condition => flag(b, condition.tensor()?)?,
            };
            Ok(Iteration { proceed: body_decides.then_some(proceed), carried, emitted })
        })?;
    Ok([last, as_items(&stacks)].concat())
}

/// A list attribute with an entry for each of `count` tensors, 0 by default.
fn per_tensor(n: &Node, name: &str, count: usize) -> Result<Vec<i64>> {
    let entries: Vec<i64> = n.get(name)?.unwrap_or_else(|| vec![0; count]);
    if entries.len() != count {
        return Err(n.error(format!("attribute {name:?} must have {count} entries")));
    }
    Ok(entries)
}

/// Reverses the first axis of each tensor that an attribute says so of.
fn orient(b: &mut Builder, n: &Node, directions: &str, values: &mut [Value]) -> Result<()> {
    for (direction, value) in per_tensor(n, directions, values.len())?.into_iter().zip(values) {
        if direction != 0 {
            *value = b.reverse(*value, 0)?;
        }
    }
    Ok(())
}

/// The length that the first axes of some tensors must share.
fn common_length(b: &mut Builder, values: &[Value]) -> Result<Dim> {
    values[1..].iter().try_fold(b.size(values[0], 0)?, |length, &value| {
        b.require_equal(length, b.size(value, 0)?, "the inputs to scan differ in length")
    })
}

fn rows_at(b: &mut Builder, values: &[Item], index: Value) -> Result<Vec<Value>> {
    values.iter().map(|value| b.gather(value.tensor()?, 0, index)).collect()
}

/// A scan's body with the names that it captures.
struct ScanBody<'a> {
    graph: &'a GraphProto,
    names: Vec<&'a str>,
    state_count: usize,
}

fn scan(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let graph = n.required("body")?;
    let (names, captured) = n.scope.captures(&[graph]);
    let mut inputs = tensors(&n.items_from(usize::from(n.opset < 9))?)?;
    let scanned_count: usize = n.required("num_scan_inputs")?;
    if !(1..=inputs.len()).contains(&scanned_count) {
        return Err(n.error(format!("cannot scan {scanned_count} of {} inputs", inputs.len())));
    }
    let state_count = inputs.len() - scanned_count;
    let body = ScanBody { graph, names, state_count };
    if n.opset < 9 {
        return scan_each_of_batch(b, n, &body, &inputs, captured);
    }

    let scanned = &mut inputs[state_count..];
    for (axis, x) in per_tensor(n, "scan_input_axes", scanned_count)?.into_iter().zip(&mut *scanned)
    {
        *x = b.move_axis(*x, wrap_axis(axis, b.rank(*x))?, 0)?;
    }
    orient(b, n, "scan_input_directions", scanned)?;
    let mut results = scan_rows(b, n, &body, &inputs, captured)?;
    let stacks = &mut results[state_count..];
    orient(b, n, "scan_output_directions", stacks)?;
    for (axis, x) in per_tensor(n, "scan_output_axes", stacks.len())?.into_iter().zip(stacks) {
        *x = b.move_axis(*x, 0, wrap_axis(axis, b.rank(*x))?)?;
    }
    Ok(results)
}

/// Scans forward along the first axes, and returns the last states and then the stacks.
fn scan_rows(
    b: &mut Builder,
    n: &Node,
    body: &ScanBody,
    inputs: &[Value],
    captured: Vec<Item>,
) -> Result<Vec<Value>> {
    let (states, scanned) = inputs.split_at(body.state_count);
    let length = common_length(b, scanned)?;
    let captured = [captured, as_items(scanned)].concat();
    let steps = Loop { carried: as_items(states), captured, ..Loop::counted(b, length)? };
    let (last, stacks) = steps.build(b, |b, index, states, mut captured| {
        let rows = rows_at(b, &captured.split_off(body.names.len()), index)?;
        let inputs = [states.clone(), as_items(&rows)].concat();
        let ranks = body_ranks(b, body.graph, 0, &states);
        let captured = zip(body.names.clone(), captured);
        let mut carried = n.scope.subgraph_fixing(b, body.graph, captured, inputs, &ranks)?;
        let emitted = split_outputs(n, &mut carried, body.state_count)?;
        for (next, state) in carried.iter_mut().zip(&states) {
            let shape = b.shape(state.tensor()?).to_vec();
            *next =
                b.conform(next.tensor()?, &shape, "a state of the scan changes its shape")?.into();
        }
        Ok(Iteration { proceed: None, carried, emitted })
    })?;
    Ok([tensors(&last)?, stacks].concat())
}

/// In opset 8 every tensor has a batch axis first, and each sequence may stop early.
fn scan_each_of_batch(
    b: &mut Builder,
    n: &Node,
    body: &ScanBody,
    inputs: &[Value],
    captured: Vec<Item>,
) -> Result<Vec<Value>> {
    let batched = [inputs, n.optional(0)?.as_slice()].concat();
    let batch = common_length(b, &batched)?;
    let longest = b.size(inputs[body.state_count], 1)?;
    let each =
        Loop { captured: [captured, as_items(&batched)].concat(), ..Loop::counted(b, batch)? };
    let (_, stacks) = each.build(b, |b, index, _, mut captured| {
        let mut rows = rows_at(b, &captured.split_off(body.names.len()), index)?;
        let length = match rows.split_off(inputs.len()).first() {
            Some(&length) => read_size(b, length)?,
            None => longest,
        };
        for x in &mut rows[body.state_count..] {
            *x = b.slice(*x, 0, Span::new(0, length))?;
        }
        orient(b, n, "directions", &mut rows[body.state_count..])?;
        let mut emitted = scan_rows(b, n, body, &rows, captured)?;
        for x in &mut emitted[body.state_count..] {
            *x = b.pad_axis(*x, 0, Dim::ZERO, longest - b.shape(*x)[0])?;
        }
        Ok(Iteration { emitted, ..Iteration::default() })
    })?;
    Ok(stacks)
}
