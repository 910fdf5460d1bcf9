//! The inputs, outputs and states of a manifest.

use pdc_format::{Axis, Input, Output, Slot, State, Stored, VaryingAxis};
use pdc_ir::{Dim, Origin, Program, Tensor, Type};
use pdc_passes::memory::RegionPlan;

use super::{Lowering, slot_of};

impl Lowering {
    pub(super) fn inputs(&mut self, program: &Program) -> Vec<Input> {
        let mut inputs = Vec::new();
        for (input, ty) in program.typed_inputs() {
            self.require_ranges(ty, &Origin::new("input", &input.name));
            let default = input.default.as_ref().map(|tensor| self.stored(tensor));
            inputs.push(Input {
                name: input.name.clone(),
                dtype: ty.dtype,
                shape: ty.shape.iter().map(|&size| self.input_axis(size)).collect(),
                default,
            });
        }
        for (state, ty) in program.typed_states() {
            self.require_ranges(ty, &Origin::new("state", &state.name));
        }
        inputs
    }

    fn require_ranges(&mut self, ty: &Type, origin: &Origin) {
        let symbols = ty.shape.iter().filter_map(|size| size.input_symbol());
        for symbol in symbols.filter(|symbol| symbol.range() != (0, i64::MAX)) {
            self.require_range(symbol, origin);
        }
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
            let shape = ty.shape.iter().map(|&size| self.axis(size)).collect();
            Output { name: name.clone(), dtype: ty.dtype, shape, slot }
        });
        let outputs = outputs.collect();
        let updates = graph.types(&graph.outputs()[program.outputs().len()..]);
        let states = program.typed_states().zip(updates).zip(state_slots);
        let states = states.map(|(((state, ty), next), slot)| {
            let varying = self.varying_axes(ty, next);
            let name = state.name.clone();
            let tensor = &state.initial;
            let is_stored = tensor.bytes().iter().any(|&byte| byte != 0);
            let initial = is_stored.then(|| self.catalogue.weight(tensor));
            State { name, dtype: tensor.dtype(), shape: sizes(tensor), varying, initial, slot }
        });
        (outputs, states.collect())
    }

    fn varying_axes(&mut self, ty: &Type, next: &Type) -> Vec<VaryingAxis> {
        let sizes = (0..).zip(ty.shape.iter().zip(&next.shape));
        let varying = sizes.filter(|(_, (size, _))| size.as_size().is_none());
        let describe = |(axis, (&size, &next)): (u32, (&Dim, &Dim))| {
            let before = self.writer.dim(size);
            let after = self.writer.dim(next);
            VaryingAxis { axis, name: size.to_string(), before, after }
        };
        varying.map(describe).collect()
    }

    fn axis(&mut self, size: Dim) -> Axis {
        match size.as_size() {
            Some(size) => Axis::Fixed(size as u64),
            None => Axis::Symbolic { name: size.to_string(), register: self.writer.dim(size) },
        }
    }

    fn input_axis(&mut self, size: Dim) -> Axis {
        match (size - 1).as_symbol() {
            Some(it) => Axis::OneMore { name: it.to_string(), register: self.writer.symbol(it) },
            None => self.axis(size),
        }
    }

    fn stored(&mut self, tensor: &Tensor) -> Stored {
        Stored { shape: sizes(tensor), offset: self.catalogue.weight(tensor) }
    }
}

fn sizes(tensor: &Tensor) -> Vec<u64> {
    tensor.shape().iter().map(|&size| size as u64).collect()
}
