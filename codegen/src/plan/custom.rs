//! Calls of custom operators.

use pdc_format::custom::Operator;
use pdc_format::{CustomCall, Operand, Place, PlanStep};
use pdc_ir::{Node, Value};

use super::{Frame, Lowering, describe};

impl Lowering {
    pub(super) fn call(&mut self, frame: &Frame, node: &Node, operator: &Operator) {
        let [inputs, outputs] = [&node.operands, &node.results]
            .map(|values| Vec::from_iter(values.iter().map(|&value| self.operand(frame, value))));
        for (output, &result) in outputs.iter().zip(&node.results) {
            if let Place::Slot(slot) = output.place {
                let bytes = self.writer.dim(frame.graph.ty(result).bytes());
                self.writer.push(PlanStep::Allocate { slot, bytes, keep: false });
            }
        }
        let operator = operator.clone();
        let origin = describe(&node.origin);
        self.writer.push(PlanStep::Custom(CustomCall { operator, inputs, outputs, origin }));
    }

    fn operand(&mut self, frame: &Frame, value: Value) -> Operand {
        let ty = frame.graph.ty(value);
        let shape = ty.shape.iter().map(|&size| self.writer.dim(size)).collect();
        Operand { place: self.place(frame, value), dtype: ty.dtype, shape }
    }
}
