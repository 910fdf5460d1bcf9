//! The memory plan as text: for each segment, its buffers in the arena, and then what each node
//! reads and writes.

use std::fmt::{self, Formatter};

use pdc_ir::{Graph, Op, Value};

use super::{Home, MemoryPlan, RegionPlan};

impl fmt::Display for MemoryPlan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        region(f, self.program.graph(), &self.main, "")
    }
}

fn region(f: &mut Formatter<'_>, graph: &Graph, plan: &RegionPlan, indent: &str) -> fmt::Result {
    let name = |&value: &Value| match plan.home(value) {
        Home::Borrowed(input) => format!("input{input}"),
        Home::Constant(_) => "weights".into(),
        Home::Arena => format!("b{}", plan.buffer_of(value)),
        Home::Slot(slot) => format!("slot{slot}"),
    };
    let names = |values: &[Value]| values.iter().map(name).collect::<Vec<_>>().join(", ");

    for segment in &plan.segments {
        writeln!(f, "{indent}segment")?;
        for placement in &segment.arena {
            let buffer = &plan.buffers[placement.buffer];
            let index = placement.buffer;
            let bytes = buffer.bytes;
            let born = buffer.born;
            let dies = buffer.dies;
            write!(f, "{indent}  b{index}: {bytes} bytes, live {born}..={dies}")?;
            for (position, below) in placement.above.iter().enumerate() {
                write!(f, ", {}b{below}", if position == 0 { "above " } else { "" })?;
            }
            writeln!(f)?;
        }
        for (index, node) in segment.nodes.clone().zip(&graph.nodes()[segment.nodes.clone()]) {
            if matches!(node.op, Op::Constant(_) | Op::Reshape(_) | Op::Require(_)) {
                continue;
            }
            write!(f, "{indent}  {index}: {}({})", node.op.name(), names(&node.operands))?;
            if !node.results.is_empty() {
                write!(f, " -> {}", names(&node.results))?;
            }
            if let Some(reuse) = plan.reuses.get(&index) {
                f.write_str(if reuse.grows { ", appending" } else { ", in place" })?;
            }
            if node.origin.is_known() {
                write!(f, " @ {}", node.origin)?;
            }
            writeln!(f)?;
            let plans = plan.regions.get(&index).into_iter().flatten();
            for (inner, inner_plan) in node.op.regions().into_iter().zip(plans) {
                region(f, inner, inner_plan, &format!("{indent}    "))?;
            }
        }
    }
    writeln!(f, "{indent}yield {}", names(graph.outputs()))
}
