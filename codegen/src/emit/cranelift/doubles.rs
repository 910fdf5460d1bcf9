//! Expressions between vectors of `f64` and vectors of 32-bit lanes, which take half the registers.

use cranelift_codegen::ir::types::{F32X4, I32X4};
use cranelift_codegen::ir::{InstBuilder, Value};
use pdc_ir::DType;

use super::emitter::Emitter;
use crate::Error;
use crate::kernel::{Expr, Kind, Var};

impl Emitter<'_> {
    /// The registers of such an expression, if it is one that need not go lane by lane.
    pub fn across_widths(&mut self, expr: Expr, kind: Kind) -> Result<Option<Vec<Value>>, Error> {
        let kernel = self.kernel;
        let has = |var: Var, dtype: DType| kernel.kind(var).dtype == dtype;
        Ok(Some(match (expr, kind.dtype) {
            _ if kind.lanes == 1 => return Ok(None),
            (Expr::Cast(x), DType::F64) if has(x, DType::F32) => {
                let halves = self.spread(x, [[0, 1, 2, 3], [2, 3, 2, 3]]);
                halves.into_iter().map(|half| self.builder.ins().fvpromote_low(half)).collect()
            }
            (Expr::Cast(x), DType::F32) if has(x, DType::F64) => {
                let doubles = self.registers(x).into_iter();
                let halves = Vec::from_iter(doubles.map(|it| self.builder.ins().fvdemote(it)));
                let pairs = halves.as_chunks().0.iter();
                pairs.map(|&pair| self.shuffle(pair, [0, 1, 4, 5], F32X4)).collect()
            }
            (Expr::Compare(op, a, b), _) if has(a, DType::F64) => {
                let mut masks = Vec::new();
                for (a, b) in self.registers(a).into_iter().zip(self.registers(b)) {
                    masks.push(self.compare(op, DType::F64, a, b)?);
                }
                let pairs = masks.as_chunks().0.iter();
                pairs.map(|&pair| self.shuffle(pair, [0, 2, 4, 6], I32X4)).collect()
            }
            (Expr::Select(condition, then, otherwise), DType::F64) => {
                let masks = self.spread(condition, [[0, 0, 1, 1], [2, 2, 3, 3]]);
                let choices = self.registers(then).into_iter().zip(self.registers(otherwise));
                let each = masks.into_iter().zip(choices);
                each.map(|(mask, (then, otherwise))| self.select(mask, then, otherwise)).collect()
            }
            _ => return Ok(None),
        }))
    }

    /// Two registers for each of a variable's, with these of its words.
    fn spread(&mut self, var: Var, halves: [[u8; 4]; 2]) -> Vec<Value> {
        let mut spread = Vec::new();
        for register in self.registers(var) {
            let ty = self.type_of(register);
            spread.extend(halves.map(|words| match words {
                [0, 1, 2, 3] => register,
                _ => self.shuffle([register; 2], words, ty),
            }));
        }
        spread
    }
}
