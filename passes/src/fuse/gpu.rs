//! How fusion differs on a GPU. A launch costs as much there as a few million operations, and a
//! kernel is fastest when it has a bounds test rather than a second pass over memory. So more is
//! inlined than on a CPU, but not into the operands that a kernel copies to shared memory.

use pdc_ir::{DType, Graph, Node, Op, OpClass, Value};

use super::overwrites::Overwrites;
use crate::Processor;

/// The most ops of index arithmetic that each reader of a value works out again.
const MAX_INDEX_OPS: usize = 24;

/// What is known of each value before the sweep. For a CPU, nothing is set.
#[derive(Clone, Copy, Default)]
pub(super) struct GpuHints {
    /// A product or attention reads it through views alone. It then copies tiles of it straight to
    /// shared memory, which it could not do if it had to compute them.
    pub is_tiled: bool,
    /// It costs less to compute again in each reader than to store.
    pub is_cheap: bool,
    /// It follows two reductions of its rows, as a softmax or a layer norm does. Only a kernel that
    /// sweeps those rows can compute it without storing what lies between the two.
    pub needs_rows: bool,
}

/// The hints for each value. `spreads_rows` tells whether a value is a reduction that has been
/// broadcast back over its rows.
pub(super) fn hints(
    graph: &Graph,
    processor: Processor,
    overwrites: &Overwrites,
    spreads_rows: impl Fn(Value) -> bool,
) -> Vec<GpuHints> {
    if !processor.is_gpu() {
        return vec![GpuHints::default(); graph.value_count()];
    }
    let uses = graph.use_counts();
    let masks = masks(graph);
    let tiled = tiled(graph, &uses, &masks);
    let indexing = indexing(graph, processor);
    let in_tables = in_tables(graph, processor);
    let row_passes = row_passes(graph, &uses, spreads_rows);
    let mut hints = vec![GpuHints::default(); graph.value_count()];
    for node in graph.nodes() {
        let &[result] = &node.results[..] else { continue };
        let at = result.index();
        // Widening narrow weights beforehand would write and read several times their bytes.
        let is_narrow_weight = widens(graph, node) && shows_constant(graph, node);
        let is_tiled = tiled[at] && !is_narrow_weight && !masks[at];
        let is_light = widens(graph, node) || indexing[at] || masks[at] || in_tables[at];
        let is_cheap = is_light && !is_tiled && !overwrites.is_pending(node);
        // If the rows must be stored, they are stored before they are widened.
        let needs_rows = row_passes[at] > 1 && !widens(graph, node);
        hints[at] = GpuHints { is_tiled, is_cheap, needs_rows };
    }
    hints
}

/// Whether a node casts to a type that takes more memory.
fn widens(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Op::Cast(to) if to.size() > graph.ty(node.operands[0]).dtype.size())
}

/// Whether a node's operand is a constant, or a view of one.
fn shows_constant(graph: &Graph, node: &Node) -> bool {
    let producer = graph.producer(node.operands[0]);
    let view = producer.filter(|producer| producer.op.class() == OpClass::View);
    graph.constant(view.unwrap_or(node).operands[0]).is_some()
}

fn tiled(graph: &Graph, uses: &[usize], masks: &[bool]) -> Vec<bool> {
    // Whether a value could be computed in a product's epilogue, or is a view of one that could.
    let mut follows_product = vec![false; graph.value_count()];
    for node in graph.nodes() {
        let follows = |x: &Value| follows_product[x.index()] && uses[x.index()] == 1;
        let is_product = matches!(node.op, Op::MatMul | Op::Conv(_));
        let passes_on = matches!(node.op.class(), OpClass::Elementwise | OpClass::View);
        if is_product || (passes_on && node.operands.iter().any(follows)) {
            follows_product[node.results[0].index()] = true;
        }
    }

    let mut tiled = vec![false; graph.value_count()];
    for node in graph.nodes().iter().rev() {
        for (position, operand) in node.operands.iter().enumerate() {
            tiled[operand.index()] |= match &node.op {
                // Queries are read once, so they are computed there if that saves a launch.
                op if is_batched_attention(op) && position == 0 => follows_product[operand.index()],
                op if is_batched_attention(op) => true,
                Op::MatMul | Op::Conv(_) | Op::SegmentAttention { .. } => true,
                op => node.results.iter().any(|result| {
                    tiled[result.index()] && (op.class() == OpClass::View || masks[result.index()])
                }),
            };
        }
    }
    tiled
}

/// Whether it is an attention whose sequences lie along a batch axis, and which may have a bias.
pub(super) fn is_batched_attention(op: &Op) -> bool {
    matches!(op, Op::Attention(_))
}

/// For each value, whether it is a little elementwise work on positions that only goes into the
/// ranges or the bias of attention. The kernel works that out itself, which saves a launch.
fn masks(graph: &Graph) -> Vec<bool> {
    let mut masks = vec![false; graph.value_count()];
    for node in graph.nodes() {
        let passes_on = matches!(node.op.class(), OpClass::Elementwise | OpClass::View)
            && node.operands.iter().any(|operand| masks[operand.index()]);
        if passes_on || matches!(node.op, Op::Iota { .. }) {
            masks[node.results[0].index()] = true;
        }
    }
    let ops = count_ops(graph, |node| node.results.iter().any(|result| masks[result.index()]));
    graph.outputs().iter().for_each(|output| masks[output.index()] = false);
    // Whether a value is on the way to those operands. A run may find ranges by reducing a mask.
    let mut is_for_attention = vec![false; graph.value_count()];
    for node in graph.nodes().iter().rev() {
        node.results.iter().for_each(|it| masks[it.index()] &= ops[it.index()] <= MAX_INDEX_OPS);
        let passes_on = node.results.iter().any(|result| masks[result.index()]);
        let reduces = matches!(node.op, Op::Reduce { .. });
        let leads_on = (reduces || matches!(node.op.class(), OpClass::Elementwise | OpClass::View))
            && is_for_attention[node.results[0].index()];
        for (position, operand) in node.operands.iter().enumerate() {
            let is_read = is_batched_attention(&node.op) && position >= 3;
            is_for_attention[operand.index()] |= is_read || leads_on;
            masks[operand.index()] &= passes_on || is_read || leads_on;
        }
    }
    masks
}

/// For each value, whether it is a step on the way to a small table, and to nothing else. A table
/// follows from positions and constants by a few ops, as the sines of a rotary embedding do.
fn in_tables(graph: &Graph, processor: Processor) -> Vec<bool> {
    let mut is_table = vec![false; graph.value_count()];
    graph.inputs().iter().for_each(|&it| is_table[it.index()] = graph.ty(it).dtype == DType::I64);
    for node in graph.nodes() {
        let is_pick = matches!(node.op, Op::Gather { .. });
        if processor.is_by_element(node) && !is_pick {
            is_table[node.results[0].index()] = node.operands.iter().all(|x| is_table[x.index()]);
        }
    }
    let ops = count_ops(graph, |node| node.results.iter().any(|result| is_table[result.index()]));
    is_table.iter_mut().zip(ops).for_each(|(is_table, ops)| *is_table &= ops <= MAX_INDEX_OPS);

    let mut in_tables = is_table.clone();
    graph.outputs().iter().for_each(|output| in_tables[output.index()] = false);
    for node in graph.nodes().iter().rev() {
        let of_result = if node.op.class() == OpClass::View { &in_tables } else { &is_table };
        let passes_on = node.results.iter().any(|result| of_result[result.index()]);
        node.operands.iter().for_each(|operand| in_tables[operand.index()] &= passes_on);
    }
    in_tables
}

/// For each value, how many of the nodes that `counts` it takes to compute it. A node counts once
/// for each path to it, so this bounds the copies that inlining makes.
fn count_ops(graph: &Graph, counts: impl Fn(&Node) -> bool) -> Vec<usize> {
    let mut ops = vec![0usize; graph.value_count()];
    for node in graph.nodes().iter().filter(|node| counts(node)) {
        let own = usize::from(!matches!(node.op.class(), OpClass::View | OpClass::Source));
        let all = node.operands.iter().map(|x| ops[x.index()]).fold(own, usize::saturating_add);
        ops[node.results[0].index()] = all;
    }
    ops
}

/// For each value, whether it is a little arithmetic on integers and flags that only goes into the
/// indices of gathers, or into choices between two numbers, as an attention mask does.
fn indexing(graph: &Graph, processor: Processor) -> Vec<bool> {
    let is_arithmetic = |node: &Node| {
        processor.is_by_element(node)
            && matches!(graph.ty(node.results[0]).dtype, DType::I64 | DType::Bool)
            && node.operands.iter().all(|&operand| !graph.ty(operand).dtype.is_float())
    };
    let ops = count_ops(graph, is_arithmetic);
    let is_number = |&value: &Value| {
        graph.producer(value).is_some_and(|node| {
            matches!(node.op, Op::Broadcast(_)) && graph.ty(node.operands[0]).count() == 1.into()
        })
    };
    let mut indexing = vec![true; graph.value_count()];
    graph.outputs().iter().for_each(|output| indexing[output.index()] = false);
    for node in graph.nodes().iter().rev() {
        for result in &node.results {
            indexing[result.index()] &= is_arithmetic(node) && ops[result.index()] <= MAX_INDEX_OPS;
        }
        let passes_on = node.results.first().is_some_and(|result| indexing[result.index()]);
        for (position, operand) in node.operands.iter().enumerate() {
            indexing[operand.index()] &= match (&node.op, position) {
                (Op::Gather { .. }, 1) => true,
                (Op::Select, 0) if node.operands[1..].iter().all(is_number) => true,
                _ => passes_on,
            };
        }
    }
    indexing
}

/// For each value, how many reductions of its rows it follows through elementwise ops, up to 2. A
/// value with several readers may be stored, so it passes its count on only to the next reduction.
fn row_passes(graph: &Graph, uses: &[usize], spreads_rows: impl Fn(Value) -> bool) -> Vec<u8> {
    let mut passes = vec![0; graph.value_count()];
    for node in graph.nodes().iter().filter(|node| node.op.class() == OpClass::Elementwise) {
        let adds_one = node.operands.iter().any(|&operand| spreads_rows(operand));
        let counted = node.operands.iter().filter(|x| adds_one || uses[x.index()] == 1);
        let before = counted.map(|x| passes[x.index()]).max().unwrap_or(0);
        passes[node.results[0].index()] = (before + u8::from(adds_one)).min(2);
    }
    passes
}
