//! The kernels and weights of a module, each kept once however often it is used.

use std::collections::HashMap;
use std::rc::Rc;

use pdc_format::WeightsLayout;
use pdc_ir::{Dim, Graph, Op, Tensor, Type, Value};
use pdc_passes::Processor;

use crate::Error;
use crate::kernel::Kernel;
use crate::schedule::{Scheduled, schedule};

/// What a fused region computes, with no regard to where it came from.
#[derive(PartialEq, Eq, Hash)]
struct RegionKey {
    inputs: Vec<(Value, Type)>,
    weights: Vec<Value>,
    outputs: Vec<Value>,
    nodes: Vec<(Op, Vec<Value>)>,
}

/// A kernel with its name, and with the dims of its first launch, by which its parameters print.
pub(crate) struct NamedKernel {
    pub name: String,
    pub kernel: Kernel,
    pub parameters: Vec<Dim>,
}

/// The launches of one region, each with the index of its kernel.
pub(super) type Launches = Rc<[(u32, Scheduled)]>;

/// The weights of an artifact, which all its levels share.
#[derive(Clone, Default)]
pub(crate) struct Weights {
    pub layout: WeightsLayout<Tensor>,
    offsets: HashMap<Tensor, u64>,
}

#[derive(Default)]
pub(crate) struct Catalogue {
    pub kernels: Vec<NamedKernel>,
    pub weights: Weights,
    kernel_indices: HashMap<Kernel, u32>,
    scheduled: HashMap<RegionKey, Launches>,
}

impl Catalogue {
    /// The offset of a tensor among the weights.
    pub(super) fn weight(&mut self, tensor: &Tensor) -> u64 {
        let Weights { layout, offsets } = &mut self.weights;
        let flat = tensor.reshape(&[tensor.count()]).unwrap_or_else(|_| tensor.clone());
        *offsets.entry(flat).or_insert_with(|| layout.push(tensor.clone()))
    }

    pub(super) fn launches(
        &mut self,
        body: &Graph,
        weights: &[Value],
        processor: Processor,
    ) -> Result<Launches, Error> {
        let structure = RegionKey {
            inputs: body.inputs().iter().map(|&input| (input, body.ty(input).clone())).collect(),
            weights: weights.to_vec(),
            outputs: body.outputs().to_vec(),
            nodes: body
                .nodes()
                .iter()
                .map(|node| (node.op.clone(), node.operands.clone()))
                .collect(),
        };
        if let Some(launches) = self.scheduled.get(&structure) {
            return Ok(Rc::clone(launches));
        }
        let launches: Launches = schedule(body, weights, processor)?
            .into_iter()
            .map(|launch| (self.kernel(&launch), launch))
            .collect();
        self.scheduled.insert(structure, Rc::clone(&launches));
        Ok(launches)
    }

    fn kernel(&mut self, Scheduled { name, built, .. }: &Scheduled) -> u32 {
        *self.kernel_indices.entry(built.kernel.clone()).or_insert_with(|| {
            let index = self.kernels.len();
            let kernel = built.kernel.clone();
            let parameters = built.parameters.clone();
            self.kernels.push(NamedKernel { name: format!("{name}_{index}"), kernel, parameters });
            index as u32
        })
    }
}
