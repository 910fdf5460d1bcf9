//! Each fused kernel: what it computes, why it ends, and what it costs.

use std::collections::{HashMap, HashSet};

use pdc_codegen::SourceMap;
use pdc_ir::{Graph, Op, OpClass, Program, Region, Value};
use pdc_passes::memory::{RegionPlan, Reuse};
use pdc_passes::{Boundary, MemoryPlan};
use serde::Serialize;

use crate::family::{Family, family};
use crate::sizes::Sizes;
use crate::timing::{Cost, Timing};
use crate::wording::{Origins, computes, listing, types};

/// The `Fused` nodes of a program and of its control flow, in order.
#[derive(Default)]
pub(crate) struct Kernels {
    all: Vec<Kernel>,
    positions: HashMap<Region, usize>,
}

#[derive(Serialize)]
struct Kernel {
    /// The source nodes that it computes, the one that names it first.
    origins: Vec<usize>,
    /// Those that it only reads through: views and small constants.
    views: Vec<usize>,
    family: Family,
    ty: String,
    ops: Vec<String>,
    /// Why its first result goes to memory.
    boundary: String,
    #[serde(skip)]
    body: Region,
    #[serde(skip)]
    reuse: Option<Reuse>,
}

#[derive(Serialize)]
pub(crate) struct KernelReport<'a> {
    #[serde(flatten)]
    kernel: &'a Kernel,
    /// The generated functions that it launches.
    listings: Vec<usize>,
    /// What one call must read and write.
    bytes: u64,
    cost: Option<Cost>,
}

impl KernelReport<'_> {
    /// Whether a measured run never launched it.
    pub fn was_skipped(&self) -> bool {
        self.cost.is_some_and(|cost| cost.calls == 0)
    }
}

type Boundaries = HashMap<Region, Boundary>;

impl Kernels {
    pub fn of(
        program: &Program,
        memory: &MemoryPlan,
        boundaries: &Boundaries,
        origins: &mut Origins,
    ) -> Kernels {
        let mut kernels = Kernels::default();
        kernels.add(program.graph(), &memory.main, boundaries, origins);
        kernels
    }

    fn add(
        &mut self,
        graph: &Graph,
        plan: &RegionPlan,
        boundaries: &Boundaries,
        origins: &mut Origins,
    ) {
        for (index, node) in graph.nodes().iter().enumerate() {
            let plans = plan.regions.get(&index).into_iter().flatten();
            for (region, plan) in node.op.regions().into_iter().zip(plans) {
                self.add(region, plan, boundaries, origins);
            }
            let Op::Fused(body) = &node.op else { continue };
            let (computing, viewing): (Vec<_>, Vec<_>) =
                body.nodes().iter().partition(|inner| computes(&inner.op));
            let mut seen = HashSet::new();
            let [computed, views] = [[vec![node], computing].concat(), viewing].map(|nodes| {
                let positions = nodes.into_iter().map(|node| origins.position(&node.origin));
                positions.filter(|&origin| seen.insert(origin)).collect()
            });
            self.positions.insert(body.clone(), self.all.len());
            self.all.push(Kernel {
                origins: computed,
                views,
                family: family(&node.op),
                ty: types(graph, &node.results).join(", "),
                ops: listing(body),
                boundary: match boundaries.get(body) {
                    Some(boundary) => boundary.to_string(),
                    None if body.nodes().is_empty() => {
                        "it copies a value that changes hands".into()
                    }
                    None => "fuse is disabled, or the source has it as a kernel already".into(),
                },
                body: body.clone(),
                reuse: plan.reuses.get(&index).copied(),
            });
        }
    }

    pub fn position(&self, body: &Region) -> usize {
        self.positions[body]
    }

    pub fn report(
        &self,
        sizes: &Sizes,
        source_map: &SourceMap,
        timing: Option<&Timing>,
    ) -> Vec<KernelReport<'_>> {
        let reports = self.all.iter().map(|kernel| {
            let launches = source_map.launches(&kernel.body);
            KernelReport {
                kernel,
                listings: launches.iter().map(|&(_, listing)| listing).collect(),
                bytes: kernel.traffic(sizes),
                cost: timing.map(|timing| timing.of_steps(launches.iter().map(|&(step, _)| step))),
            }
        });
        reports.collect()
    }
}

impl Kernel {
    /// The bytes of the elements that it needs and of those that it changes, each counted once.
    fn traffic(&self, sizes: &Sizes) -> u64 {
        let body = &self.body;
        let result = self.body.outputs()[0];
        let count = |value: Value| sizes.of(body.ty(value).count());
        let mut needed = vec![0_u64; body.value_count()];
        body.outputs().iter().for_each(|&output| needed[output.index()] = count(output));
        for node in body.nodes().iter().rev() {
            let wanted = needed[node.results[0].index()];
            let picks = matches!(node.op, Op::Gather { .. })
                || matches!(node.op.class(), OpClass::View | OpClass::Elementwise);
            for &operand in &node.operands {
                let more = if picks { wanted } else { u64::MAX };
                let total = needed[operand.index()].saturating_add(more);
                needed[operand.index()] = total.min(count(operand));
            }
        }

        // An update or an append in place leaves most of its buffer alone.
        let scatters = body.producer(result).is_some_and(|it| matches!(it.op, Op::Scatter { .. }));
        let spared = self.reuse.filter(|reuse| reuse.grows || scatters).map(|reuse| reuse.operand);
        let bytes =
            |value: Value| needed[value.index()].saturating_mul(body.ty(value).dtype.size() as u64);
        let inputs = body.inputs().iter().enumerate().filter(|&(at, _)| Some(at) != spared);
        let read = inputs.map(|(_, &input)| bytes(input)).fold(0, u64::saturating_add);
        let written = body.outputs().iter().map(|&output| bytes(output));
        read.saturating_add(if spared.is_some() {
            read
        } else {
            written.fold(0, u64::saturating_add)
        })
    }
}
