//! The buffers of the arena, on a clock that counts kernels. Segments take turns in the arena, so
//! one picture holds them all.

use std::collections::HashMap;

use pdc_format::ALIGNMENT;
use pdc_ir::{Dim, Graph, Op, Program};
use pdc_passes::MemoryPlan;
use pdc_passes::memory::RegionPlan;
use serde::Serialize;

use crate::kernels::Kernels;
use crate::sizes::Sizes;

/// Each buffer comes after those that lie below it.
pub(crate) struct Arena(Vec<Buffer>);

#[derive(Serialize)]
struct Buffer {
    /// The first kernel that writes it, and the last that needs it.
    born: usize,
    dies: usize,
    /// How many tensors take turns in it.
    tensors: usize,
    #[serde(skip)]
    bytes: Dim,
    #[serde(skip)]
    above: Vec<usize>,
}

#[derive(Serialize)]
pub(crate) struct BufferReport<'a> {
    #[serde(flatten)]
    buffer: &'a Buffer,
    offset: u64,
    bytes: u64,
}

impl Arena {
    pub fn of(program: &Program, memory: &MemoryPlan, kernels: &Kernels) -> Arena {
        let mut arena = Arena(Vec::new());
        arena.add(program.graph(), &memory.main, kernels, &mut 0);
        arena
    }

    /// `clock` is the latest kernel before the graph, and becomes the latest in it.
    fn add(&mut self, graph: &Graph, plan: &RegionPlan, kernels: &Kernels, clock: &mut usize) {
        let mut times = Vec::new();
        for (index, node) in graph.nodes().iter().enumerate() {
            let plans = plan.regions.get(&index).into_iter().flatten();
            for (region, plan) in node.op.regions().into_iter().zip(plans) {
                self.add(region, plan, kernels, clock);
            }
            if let Op::Fused(body) = &node.op {
                *clock = kernels.position(body);
            }
            times.push(*clock);
        }
        let mut positions = HashMap::new();
        for placement in plan.segments.iter().flat_map(|segment| &segment.arena) {
            let buffer = &plan.buffers[placement.buffer];
            positions.insert(placement.buffer, self.0.len());
            self.0.push(Buffer {
                born: times[buffer.born],
                dies: times[buffer.dies],
                tensors: buffer.tensors,
                bytes: buffer.bytes,
                above: placement.above.iter().map(|below| positions[below]).collect(),
            });
        }
    }

    /// The buffers that hold anything, at the offsets that a run gives them.
    pub fn report(&self, sizes: &Sizes, runs: impl Fn(usize) -> bool) -> Vec<BufferReport<'_>> {
        let mut ends = Vec::<u64>::new();
        let mut reports = Vec::new();
        for buffer in &self.0 {
            let offset = buffer.above.iter().map(|&below| ends[below]).max().unwrap_or(0);
            let bytes = sizes.of(buffer.bytes);
            ends.push(offset.saturating_add(bytes.next_multiple_of(ALIGNMENT as u64)));
            if bytes > 0 && (buffer.born..=buffer.dies).any(&runs) {
                reports.push(BufferReport { buffer, offset, bytes });
            }
        }
        reports
    }
}
