//! Padding that repeats the tensor's own elements.

use pdc_ir::formula::of;
use pdc_ir::{Builder, Dim, Result, Span, Value};

/// Where the elements beyond the ends of an axis come from.
#[derive(Clone, Copy)]
pub enum Border {
    /// The nearest end.
    Edge,
    /// The mirror image about the end element.
    Reflect,
    /// The other end.
    Wrap,
}

/// Extends each axis by so many elements before and after. A negative amount cuts, before any
/// other is added.
pub fn extend(
    b: &mut Builder,
    mut x: Value,
    amounts: &[(Dim, Dim)],
    border: Border,
) -> Result<Value> {
    for (axis, &(low, high)) in amounts.iter().enumerate() {
        let length = b.size(x, axis)? + low.min(0) + high.min(0);
        x = b.slice(x, axis, Span::new(-low.min(0), length))?;
        let low = low.max(0);
        let high = high.max(0);
        if (low, high) == (Dim::ZERO, Dim::ZERO) {
            continue;
        }
        let position = of(b.iota(&[low + length + high], 0)?) - low;
        let source = match border {
            Border::Edge => position.clamp(0.0, length - 1),
            // A negative remainder counts from the end, as any index does.
            Border::Wrap => position % length.max(1),
            Border::Reflect => {
                let period = ((length - 1) * 2).max(1);
                let phase = (position.abs() % period).build(b)?;
                of(phase).min(of(period) - phase)
            }
        };
        let source = source.build(b)?;
        x = b.gather(x, axis, source)?;
    }
    Ok(x)
}
