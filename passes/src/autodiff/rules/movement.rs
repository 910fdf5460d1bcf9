//! The rules of views, and of ops that move elements. `g` is the gradient of the result.

use pdc_ir::{Builder, DType, Dim, Op, ReduceOp, Result, Span, Value};

use super::{Site, only_where};
use crate::autodiff::sum::{Picked, Run, Share, Sum};

/// An axis that only the run decides to stretch is viewed as `(kept, repeats)`, one of them 1.
pub(super) fn broadcast(b: &mut Builder, x: Value, g: Value) -> Result<Value> {
    let mut split = Vec::new();
    let mut repeated = Vec::new();
    for (&from, &to) in b.shape(x).iter().zip(b.shape(g)) {
        if from == to || from != Dim::ONE {
            split.push(from);
        }
        if from != to {
            repeated.push(split.len());
            split.push(from.equal_flag(1).select(to, 1));
        }
    }
    let g = b.reshape(g, &split)?;
    b.reduce(ReduceOp::Sum, g, &repeated)
}

/// Restores one axis after another. The last stays a share, which is often the only one.
pub(super) fn slice(b: &mut Builder, x: Value, spans: &[Span], g: Value) -> Result<Share> {
    let shape = b.shape(x).to_vec();
    let mut share = Share::Dense(g);
    let mut restored = b.ty(g).clone();
    for (axis, &span) in spans.iter().enumerate().rev() {
        if span == Span::new(0, shape[axis]) {
            continue;
        }
        let mut sum = Sum::default();
        let like = b.full(&restored, 0)?;
        sum.add(b, like, share)?;
        let slices = sum.total(b, like)?;
        share = along_span(b, slices, axis, span)?;
        restored.shape[axis] = shape[axis];
    }
    Ok(share)
}

fn along_span(b: &mut Builder, slices: Value, axis: usize, span: Span) -> Result<Share> {
    let Span { start, step, size } = span;
    Ok(match step.as_constant() {
        Some(1) => Share::Run(Run { axis, start, slices }),
        Some(-1) => {
            Share::Run(Run { axis, start: start - size + 1, slices: b.reverse(slices, axis)? })
        }
        _ => {
            let start = b.dim(DType::I64, start)?;
            let step = b.dim(DType::I64, step)?;
            let counts = b.iota(&[size], 0)?;
            let distances = b.mul(counts, step)?;
            Share::Picked(Picked { axis, indices: b.add(distances, start)?, slices })
        }
    })
}

/// The same view of the positions along the axis says where each tap came from.
pub(super) fn unfold(b: &mut Builder, op: &Op, x: Value, axis: usize, g: Value) -> Result<Share> {
    let &Op::Unfold { taps, stride, dilation, .. } = op else { unreachable!("it is an unfold") };
    let count = b.shape(g)[axis] * taps;
    let adjacent = b.move_axis(g, b.rank(x), axis + 1)?;
    let slices = b.reshape(adjacent, &b.ty(x).with_dim(axis, count).shape)?;
    if dilation == 1 && taps == stride.into() {
        return Ok(Share::Run(Run { axis, start: Dim::ZERO, slices }));
    }
    let positions = b.iota(&[b.shape(x)[axis]], 0)?;
    let sources = b.apply(Op::Unfold { axis: 0, taps, stride, dilation }, &[positions])?;
    Ok(Share::Picked(Picked { axis, indices: b.reshape(sources, &[count])?, slices }))
}

pub(super) fn pad_interior(
    b: &mut Builder,
    x: Value,
    amounts: &[(Dim, Dim)],
    g: Value,
) -> Result<Value> {
    let spans = amounts.iter().zip(b.shape(x)).map(|(&(low, _), &size)| Span::new(low, size));
    b.apply(Op::Slice(spans.collect()), &[g])
}

pub(super) fn pad_fill(b: &mut Builder, pad: &Op, x: Value, g: Value) -> Result<Value> {
    let interior = b.full(&b.ty(x).with_dtype(DType::Bool), false)?;
    let border = b.scalar(DType::Bool, true);
    let is_fill = b.apply(pad.clone(), &[interior, border])?;
    let on_fill = only_where(b, is_fill, g)?;
    b.reduce(ReduceOp::Sum, on_fill, &Vec::from_iter(0..b.rank(g)))
}

pub(super) fn concat(b: &mut Builder, site: &Site, axis: usize) -> Result<Vec<Option<Share>>> {
    let mut start = Dim::ZERO;
    let mut shares = Vec::new();
    for (&part, &wanted) in site.operands.iter().zip(site.wanted) {
        let span = Span::new(start, b.shape(part)[axis]);
        let slices = wanted.then(|| b.slice(site.gradient, axis, span)).transpose()?;
        shares.push(slices.map(Share::Dense));
        start = start + span.size;
    }
    Ok(shares)
}
