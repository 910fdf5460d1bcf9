//! Trading time for memory.
//!
//! The forward pass is cut into segments, and only the values that cross a cut are kept. When the
//! backward pass reaches a segment, that is computed again from them. The last one never is.

use std::collections::HashMap;

use pdc_ir::{Builder, Graph, Node, Op, Result, Value};

use super::rules::Statistics;
use crate::rebuild::is_plain;

/// The forward values as the backward pass sees them.
pub(super) struct Recomputation<'a> {
    forward: &'a Graph,
    /// The first node of each segment, up to the one that the backward pass is in.
    starts: Vec<usize>,
    /// What stands for each value in that segment, unless it is the last.
    twins: Option<HashMap<Value, Value>>,
}

impl<'a> Recomputation<'a> {
    /// For segments that begin at these nodes. With just one, nothing is computed again.
    pub(super) fn new(forward: &'a Graph, starts: Vec<usize>) -> Recomputation<'a> {
        Recomputation { forward, starts, twins: None }
    }

    /// Computes the segment of a node again, if the backward pass has just entered that.
    pub(super) fn reach(&mut self, b: &mut Builder, index: usize) -> Result<()> {
        let segment = self.starts.partition_point(|&start| start <= index) - 1;
        if segment + 1 == self.starts.len() {
            return Ok(());
        }
        self.starts.truncate(segment + 1);
        self.twins = Some(HashMap::new());
        let nodes = &self.forward.nodes()[self.starts[segment]..=index];
        for node in nodes.iter().filter(|node| is_plain(&node.op)) {
            b.set_origin(node.origin.clone());
            let operands = self.values(b, &node.operands)?;
            let twin = match &node.op {
                Op::LayerNorm { axes, epsilon } => {
                    Statistics::of(b, node.operands[0], axes, epsilon.get())?
                        .normalise(b, operands[0])?
                }
                op => b.apply(op.clone(), &operands)?,
            };
            self.twins.get_or_insert_default().insert(node.results[0], twin);
        }
        Ok(())
    }

    /// The operands and the result that the rule of a node is to read. That of a norm reads only
    /// the statistics of its operand, which are small, and so are kept from the forward pass.
    pub(super) fn site(&mut self, b: &mut Builder, node: &Node) -> Result<(Vec<Value>, Value)> {
        let operands = match node.op {
            Op::LayerNorm { .. } => node.operands.clone(),
            _ => self.values(b, &node.operands)?,
        };
        Ok((operands, self.values(b, &node.results)?[0]))
    }

    /// What stands for forward values in the segment that the backward pass is in.
    fn values(&mut self, b: &mut Builder, values: &[Value]) -> Result<Vec<Value>> {
        let Some(twins) = &mut self.twins else { return Ok(values.to_vec()) };
        let mut found = Vec::new();
        for &value in values {
            let is_known = b.known_tensor(value).is_some() || b.known_splat(value).is_some();
            let twin = match twins.get(&value) {
                Some(&twin) => twin,
                None if is_known => value,
                None => b.apply(Op::Barrier, &[value])?,
            };
            twins.insert(value, twin);
            found.push(twin);
        }
        Ok(found)
    }
}
