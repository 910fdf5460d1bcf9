//! Fusion: grouping ops into kernels, so that the values between them are never stored.
//!
//! A kernel is a `Fused` node, here with one result. Its region holds all the ops that the result is
//! computed from, back to values that are in memory, which become the region's parameters:
//!
//! ```text
//! %p = matmul %x, %w            %y = fused %x, %w, %bias {
//! %b = broadcast %bias     =>     %p = matmul, %b = broadcast, %s = add, %t = tanh
//! %s = add %p, %b                 yield %t
//! %y = tanh %s                  }
//! ```
//!
//! [`grouping`] decides which values are stored, and this file builds a kernel for each of them.
//! [`gpu`] has what differs there, [`overwrites`] keeps reads ahead of in-place updates, and
//! [`explain`] reports why each kernel ends. The passes [`order_kernels`], [`join`] and
//! [`outline`] then prepare the kernels for the memory planner. A joined kernel may have several
//! [`outputs`].

mod boundary;
mod explain;
mod gpu;
mod grouping;
pub(crate) mod join;
pub(crate) mod order_kernels;
pub(crate) mod outline;
mod outputs;
mod overwrites;
mod transposes;

use std::collections::{BTreeSet, HashMap};

use pdc_ir::{Builder, Graph, Node, Op, Result, Rewriter, Value};

use crate::Processor;
use crate::canonical::widen_halves;
pub use boundary::Boundary;
pub use explain::{add_joined_boundaries, fusion_boundaries};
use grouping::{Grouping, Role};
pub use join::chains::Chain;
pub use join::placing::is_placed;
pub use outputs::{Outputs, Total};

/// Merges ops into kernels. The last `states` inputs and outputs of the graph are states.
pub(crate) fn fuse(graph: &Graph, states: usize, processor: Processor) -> Result<Graph> {
    into_kernels(graph, states, processor, true)
}

/// Makes a kernel of each op that is in none yet.
fn one_kernel_each(graph: &Graph, processor: Processor) -> Result<Graph> {
    into_kernels(graph, 0, processor, false)
}

/// Rebuilds a graph, and the regions of its control flow, with each kernel in the place of its last
/// op. Without `merge`, each kernel has one op.
fn into_kernels(graph: &Graph, states: usize, processor: Processor, merge: bool) -> Result<Graph> {
    let grouping = Grouping::of(graph, states, processor, merge, |_, _| {});
    let mut rewriter = Rewriter::new(graph);
    for node in graph.nodes() {
        match grouping.role(node) {
            Role::Inlined => {}
            Role::Kernel => add_kernel(&mut rewriter, &grouping, node, processor)?,
            Role::Host => {
                let mut node = node.clone();
                if !matches!(node.op, Op::Fused(_)) {
                    for region in node.op.regions_mut() {
                        *region = into_kernels(region, 0, processor, merge)?.into();
                    }
                }
                rewriter.copy(&node)?;
            }
        }
    }
    Ok(rewriter.finish())
}

/// Adds the `Fused` node that computes the result of `root`.
fn add_kernel(
    rewriter: &mut Rewriter,
    grouping: &Grouping,
    root: &Node,
    processor: Processor,
) -> Result<()> {
    let graph = rewriter.source;
    let members = members(graph, grouping, root);

    let mut body = Builder::trusting();
    let mut inside: HashMap<Value, Value> = HashMap::new();
    let mut operands = Vec::new();
    let mut output = root.results[0];
    for node in &members {
        let mut arguments = Vec::new();
        for (position, &operand) in node.operands.iter().enumerate() {
            // The members are in order, so an operand that is not inside yet comes from memory. An
            // op that needs a buffer gets a parameter even if the kernel also computes that value.
            let is_new = !inside.contains_key(&operand);
            if is_new || grouping::reads_memory(&node.op, position) && grouping.is_inlined(operand)
            {
                let parameter = body.parameter(graph.ty(operand).clone());
                operands.push(operand);
                inside.entry(operand).or_insert(parameter);
                arguments.push(parameter);
            } else {
                arguments.push(inside[&operand]);
            }
        }
        body.set_origin(node.origin.clone());
        output = body.apply(node.op.clone(), &arguments)?;
        inside.insert(node.results[0], output);
    }

    let main = members.iter().max_by_key(|node| prominence(&node.op)).unwrap_or(&root);
    let operands = rewriter.values(&operands);
    rewriter.builder.set_origin(main.origin.clone());
    let body = widen_halves::within_kernel(body.finish_graph(&[output]), processor)?;
    let results = rewriter.builder.push(Op::Fused(body.into()), &operands)?;
    rewriter.replace(&root.results, &results);
    Ok(())
}

/// The nodes of the kernel that computes `root`, in the order of the graph: `root` itself, and all
/// that it reaches through inlined operands. A view or a source may be a member of several kernels.
fn members<'a>(graph: &'a Graph, grouping: &Grouping, root: &Node) -> Vec<&'a Node> {
    let mut values = BTreeSet::from([root.results[0]]);
    let mut pending = vec![root];
    while let Some(node) = pending.pop() {
        for (position, &operand) in node.operands.iter().enumerate() {
            let inlined =
                grouping.is_inlined(operand) && !grouping::reads_memory(&node.op, position);
            if inlined && values.insert(operand) {
                pending.extend(graph.producer(operand));
            }
        }
    }
    values.into_iter().filter_map(|value| graph.producer(value)).collect()
}

/// A kernel takes the origin of its most prominent op, so that a convolution with a bias and an
/// activation is reported under the convolution's name.
fn prominence(op: &Op) -> u8 {
    use pdc_ir::OpClass::*;
    match op.class() {
        Composite => 4,
        Reduction => 3,
        Movement => 2,
        Elementwise => 1,
        _ => 0,
    }
}
