//! Limits on gradients.

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, Result, Value};
use pdc_ops::nn::norm::clipping_factor;
use pdc_ops::tensor::sum_of_squares;

use super::setting;

/// A limit on gradients. It applies before weight decay.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Clip {
    /// Keeps each element between minus and plus this bound.
    Value(f64),
    /// Scales all gradients alike, so that the length of them all together is at most this. Every
    /// gradient is then in memory at once.
    GlobalNorm(f64),
}

impl Clip {
    pub(super) fn check(self) -> Result<()> {
        let (Clip::Value(bound) | Clip::GlobalNorm(bound)) = self;
        setting::positive("the limit on gradients", bound)
    }

    /// `is_sharded` says whether other workers have the rest of the gradient at a position.
    pub(super) fn apply(
        self,
        b: &mut Builder,
        gradients: &[Value],
        is_sharded: impl Fn(usize) -> bool,
    ) -> Result<Vec<Value>> {
        match self {
            Clip::Value(bound) => {
                gradients.iter().map(|&it| of(it).clamp(-bound, bound).build(b)).collect()
            }
            Clip::GlobalNorm(bound) => {
                let scale =
                    clipping_factor(global_norm(b, gradients, is_sharded)?, bound).build(b)?;
                gradients.iter().map(|&it| (of(scale).cast(b.dtype(it)) * it).build(b)).collect()
            }
        }
    }
}

/// The length of all gradients together, as an `f64`.
fn global_norm(
    b: &mut Builder,
    gradients: &[Value],
    is_sharded: impl Fn(usize) -> bool,
) -> Result<Value> {
    let mut total = b.scalar(DType::F64, 0);
    for (position, &gradient) in gradients.iter().enumerate() {
        let sum = sum_of_squares(b, gradient)?;
        let sum = if is_sharded(position) { b.all_reduce(sum)? } else { sum };
        total = (of(sum).cast(DType::F64) + total).build(b)?;
    }
    of(total).sqrt().build(b)
}
