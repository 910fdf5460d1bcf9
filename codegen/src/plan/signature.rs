//! The inputs, outputs and states of a manifest.

use pdc_format::{Axis, Input, Output, Slot, State, Stored};
use pdc_ir::{Dim, Origin, Program, Tensor};
use pdc_passes::memory::RegionPlan;

use super::{Lowering, slot_of};

impl Lowering {
    pub(super) fn inputs(&mut self, program: &Program) -> Vec<Input> {
        let mut inputs = Vec::new();
        for (input, ty) in program.typed_inputs() {
            for symbol in ty
                .shape
                .iter()
                .filter_map(|size| size.as_symbol())
                .filter(|s| s.range() != (0, i64::MAX))
            {
                self.require_range(symbol, &Origin::new("input", &input.name));
            }
            let default = input.default.as_ref().map(|tensor| self.stored(tensor));
            inputs.push(Input {
                name: input.name.clone(),
                dtype: ty.dtype,
                shape: self.axes(&ty.shape),
                default,
            });
        }
        inputs
    }

    /// Ends the plan, with each state back in the slot where it began.
    pub(super) fn results(
        &mut self,
        program: &Program,
        plan: &RegionPlan,
    ) -> (Vec<Output>, Vec<State>) {
        let graph = program.graph();
        let mut slots: Vec<Slot> =
            graph.outputs().iter().map(|&value| slot_of(plan, value)).collect();
        let state_slots: Vec<Slot> = (0..program.states().len() as u32).map(Slot).collect();
        slots.rotate_right(state_slots.len());
        self.shuffle(&mut slots, &state_slots);

        let outputs =
            program.outputs().iter().zip(graph.outputs()).zip(&slots[state_slots.len()..]);
        let outputs = outputs.map(|((name, &value), &slot)| {
            let ty = graph.ty(value);
            Output { name: name.clone(), dtype: ty.dtype, shape: self.axes(&ty.shape), slot }
        });
        let outputs = outputs.collect();
        let states = program.states().iter().zip(state_slots).map(|(state, slot)| {
            let (name, tensor) = (state.name.clone(), &state.initial);
            let is_stored = tensor.bytes().iter().any(|&byte| byte != 0);
            let initial = is_stored.then(|| self.catalogue.weight(tensor));
            State { name, dtype: tensor.dtype(), shape: sizes(tensor), initial, slot }
        });
        (outputs, states.collect())
    }

    fn axes(&mut self, shape: &[Dim]) -> Vec<Axis> {
        let axis = |&size: &Dim| match size.as_size() {
            Some(size) => Axis::Fixed(size as u64),
            None => Axis::Symbolic { name: size.to_string(), register: self.writer.dim(size) },
        };
        shape.iter().map(axis).collect()
    }

    fn stored(&mut self, tensor: &Tensor) -> Stored {
        Stored { shape: sizes(tensor), offset: self.catalogue.weight(tensor) }
    }
}

fn sizes(tensor: &Tensor) -> Vec<u64> {
    tensor.shape().iter().map(|&size| size as u64).collect()
}
