//! Makes 16-bit floats a storage type: only moved, and cast to and from `f32`. The exception is
//! an op that the processor has a schedule for as it is, such as a product on tensor cores.
//!
//! A result of arithmetic gets two forms: the `f32` that was computed, and its rounding. More
//! arithmetic reads the first. Whichever form nothing reads is dead code.

use std::collections::HashMap;

use pdc_ir::{Builder, DType, Graph, Op, OpClass, Result, Value};

use crate::Processor;
use crate::rebuild::{is_step, rebuild};

pub(crate) fn run(graph: &Graph, processor: Processor) -> Result<Graph> {
    let mut unrounded = Unrounded::default();
    let recurse = |region: &Graph| run(region, processor);
    rebuild(graph, recurse, |rewriter, node, operands| {
        let b = &mut rewriter.builder;
        let dtype = graph.ty(node.results[0]).dtype;
        let has_halves = dtype.is_half() || operands.iter().any(|&x| b.dtype(x).is_half());
        if !has_halves || processor.schedules(&node.op, graph.ty(node.results[0])) {
            return Ok(None);
        }
        unrounded.widen(b, &node.op, operands, dtype)
    })
}

/// For a 16-bit value of the new graph, the `f32` that it is the rounding of.
#[derive(Default)]
struct Unrounded(HashMap<Value, Value>);

impl Unrounded {
    fn widen(
        &mut self,
        b: &mut Builder,
        op: &Op,
        operands: &[Value],
        dtype: DType,
    ) -> Result<Option<Value>> {
        match op {
            Op::Constant(_) | Op::Bitcast(_) => return Ok(None),
            Op::Cast(_) => {
                let single = b.cast(operands[0], DType::F32)?;
                return b.cast(single, dtype).map(Some);
            }
            _ if only_moves(op) && !operands.iter().any(|x| self.0.contains_key(x)) => {
                return Ok(None);
            }
            _ => {}
        }
        let mut wide_operands = Vec::new();
        for &operand in operands {
            wide_operands.push(match self.0.get(&operand) {
                // A step must fall where the model's own 16 bits put it.
                Some(&wide) if !is_step(op) => wide,
                _ if b.dtype(operand).is_half() => b.cast(operand, DType::F32)?,
                _ => operand,
            });
        }
        let wide = b.apply(op.clone(), &wide_operands)?;
        let result = b.cast(wide, dtype)?;
        if dtype.is_half() {
            self.0.insert(result, wide);
        }
        Ok(Some(result))
    }
}

fn only_moves(op: &Op) -> bool {
    match op {
        Op::Scatter { combine, .. } => combine.is_none(),
        Op::Select | Op::Barrier => true,
        _ => matches!(op.class(), OpClass::View | OpClass::Movement),
    }
}
