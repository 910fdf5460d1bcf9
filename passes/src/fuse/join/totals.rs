//! Takes the minimum and the maximum of a tensor while it is written, or else in one sweep.
//!
//! Dynamic quantising needs both, and then a little arithmetic on them:
//!
//! ```text
//! %y      = fused { matmul, gelu }            %y, %scale, %scales = fused {
//! %least  = fused { reduce %y, min }            matmul, gelu
//! %scale  = fused { reduce %y, max; .. }  =>    reduce min, reduce max
//! %scales = fused { mul %scale, %weights }      .., mul
//!                                             }
//! ```
//!
//! The first kernel is the *host*, and the *guests* move up to it.

use std::collections::HashMap;

use pdc_ir::{Dim, Graph, Node, Op, Result, Value};

use super::super::outputs::{Outputs, functions_of, is_extreme};
use super::{Group, Kernels, body_of};
use crate::processor::{FusionClass, Processor};
use crate::rebuild::buffer;

/// The most elements in a late output. One thread computes those, in about the time of one task.
const MAX_LATE_ELEMENTS: usize = 1 << 12;

/// The most kernels in a group, which bounds the time to compile it.
const MAX_MEMBERS: usize = 16;

/// The state of the sweep over the nodes.
struct Hosts<'a> {
    kernels: &'a Kernels<'a>,
    /// The groups, by their hosts.
    groups: HashMap<usize, Group>,
    /// For each buffer that a node writes, the position at which it will be written.
    written_at: HashMap<Value, usize>,
    /// For each buffer, the last host that takes a total of it.
    swept_at: HashMap<Value, usize>,
    /// The last node that checks or binds sizes.
    fence: usize,
}

pub(super) fn groups(kernels: &Kernels) -> Result<Vec<Group>> {
    let graph = kernels.graph;
    let mut hosts = Hosts {
        kernels,
        groups: HashMap::new(),
        written_at: HashMap::new(),
        swept_at: HashMap::new(),
        fence: 0,
    };
    for (position, node) in graph.nodes().iter().enumerate() {
        if matches!(node.op, Op::Require(_)) || !graph.bound_symbols(node).is_empty() {
            hosts.fence = position;
        }
        if !matches!(node.op, Op::Constant(_) | Op::Reshape(_)) {
            hosts.place(position, node)?;
        }
    }
    let mut groups = Vec::from_iter(hosts.groups.into_values());
    for Group { members, results, host } in &mut groups {
        // Guests may read the host's results from memory.
        let is_hosts = |result: &Value| graph.nodes()[*host].results.contains(result);
        results.retain(|result| is_hosts(result) || kernels.is_read_outside(*result, members));
    }
    Ok(groups)
}

impl Hosts<'_> {
    /// Makes a node the guest of an earlier kernel, or else leaves it where it is.
    fn place(&mut self, position: usize, node: &Node) -> Result<()> {
        let graph = self.kernels.graph;
        let reads = Vec::from_iter(node.operands.iter().map(|&x| buffer(graph, x)));
        let mut host = position;
        if let Some(body) = body_of(node) {
            let group = self.join_any(position, node, &reads)?;
            let group = group.unwrap_or_else(|| Group::of_one(position, node));
            host = group.host;
            self.groups.insert(host, group);
            if body.nodes().iter().any(|inner| is_extreme(body, inner)) {
                self.swept_at.extend(reads.iter().map(|&read| (read, host)));
            }
        }
        self.written_at.extend(node.results.iter().map(|&result| (result, host)));
        Ok(())
    }

    /// Tries the kernel that writes the last of the node's operands, and then those that sweep one.
    fn join_any(&self, position: usize, node: &Node, reads: &[Value]) -> Result<Option<Group>> {
        let graph = self.kernels.graph;
        let is_small = |&result: &Value| {
            graph.ty(result).count().as_size().is_some_and(|count| count <= MAX_LATE_ELEMENTS)
        };
        if !node.results.iter().all(is_small) || self.kernels.is_update(node) {
            return Ok(None);
        }
        let ready = reads.iter().filter_map(|read| self.written_at.get(read)).max();
        let sweeps = reads.iter().filter_map(|read| self.swept_at.get(read));
        let hosts = ready.into_iter().chain(sweeps.filter(|&host| Some(host) > ready));
        for group in hosts.filter_map(|host| self.groups.get(host)) {
            if group.members.len() == MAX_MEMBERS
                || (group.host < self.fence && !has_fixed_sizes(graph, node, reads))
            {
                continue;
            }
            let members = [&group.members[..], &[position]].concat();
            let results = [&group.results[..], &node.results].concat();
            let body = self.kernels.merge(&members, &results)?.body;
            if has_schedule(&body, node.results.len(), self.kernels.processor) {
                return Ok(Some(Group { members, results, host: group.host }));
            }
        }
        Ok(None)
    }
}

/// Whether a kernel relies on no check of a size, and on no size that is bound during a run.
fn has_fixed_sizes(graph: &Graph, node: &Node, reads: &[Value]) -> bool {
    let mut has_symbols = false;
    node.op.regions().iter().for_each(|body| body.for_each_symbol(&mut |_| has_symbols = true));
    !has_symbols && reads.iter().all(|&read| graph.ty(read).count().as_size().is_some())
}

/// Whether the last so many outputs of a region are late, and a schedule can compute them.
fn has_schedule(body: &Graph, added: usize, processor: Processor) -> bool {
    let outputs = Outputs::of(body);
    let is_total = |value: Value| outputs.totals.iter().any(|total| total.result == value);
    let is_plain = |node: &Node| {
        let result = node.results[0];
        outputs.leads_to_main(result) || is_total(result) || processor.is_by_element(node)
    };
    let are_late = body.outputs().iter().rev().take(added).all(|&output| outputs.is_late(output));
    // A chain's schedule has one output.
    let is_chain = body.nodes().iter().filter(|node| node.op.is_product()).count() > 1;
    if !are_late || is_chain || !body.nodes().iter().all(is_plain) {
        return false;
    }

    let mut elements = outputs.totals.iter().map(|total| total.elements);
    let Some(main) = outputs.main else {
        let shape = body.shape(outputs.totals[0].elements);
        return elements.all(|value| !outputs.is_late(value) && body.shape(value) == shape);
    };
    // These are the schedules that store each element once, in one loop nest.
    let is_host = body.producer(main).is_some_and(|root| {
        // A step of decoding splits its keys, which takes a launch and partial results of its own.
        let may_split = matches!(root.op, Op::Attention(_))
            && body.shape(root.operands[0])[1] != body.shape(root.operands[1])[1];
        processor.fusion_class(root) != Some(FusionClass::Root)
            || (root.op.is_attention() && !may_split)
    });
    let count = body.ty(main).count();
    let follows_main = functions_of(body, main);
    is_host
        && count != Dim::ZERO
        && elements.all(|value| follows_main[value.index()] && body.ty(value).count() == count)
}
