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
    let mut added = Vec::new();
    for (axis, &(low, high)) in amounts.iter().enumerate() {
        let length = b.size(x, axis)? + low.min(0) + high.min(0);
        x = b.slice(x, axis, Span::new(-low.min(0), length))?;
        if (low.max(0), high.max(0)) != (Dim::ZERO, Dim::ZERO) {
            added.push((axis, low.max(0), length, high.max(0)));
        }
    }
    // Along the innermost axis, each element of a gather is a lookup. So there only the two margins
    // are gathered, and the rest is copied in runs.
    let Some((inner, low, length, high)) = added.pop() else { return Ok(x) };
    let before = border.read(b, x, inner, Span::new(-low, low))?;
    let after = border.read(b, x, inner, Span::new(length, high))?;
    let mut pieces = [before, x, after];
    for piece in &mut pieces {
        for &(axis, low, length, high) in &added {
            *piece = border.read(b, *piece, axis, Span::new(-low, low + length + high))?;
        }
    }
    b.concat(&pieces, inner)
}

impl Border {
    /// Some consecutive positions of an axis, which may lie beyond its ends.
    fn read(self, b: &mut Builder, x: Value, axis: usize, span: Span) -> Result<Value> {
        let length = b.shape(x)[axis];
        let position = of(b.iota(&[span.size], 0)?) + span.start;
        let source = match self {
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
        b.gather(x, axis, source)
    }
}
