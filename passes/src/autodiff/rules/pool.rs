//! The rule of a pool: a reduction over the taps of sliding windows.
//!
//! Taken op by op, its gradient would be a tensor of all windows, scattered back. Here each input
//! position `step * stride + phase` sums over the few windows that cover it. Where windows do not
//! overlap there is one, and the rule is a choice between reshapes.

use std::collections::HashSet;

use pdc_ir::{
    BinaryOp, Builder, CompareOp, DType, Dim, Graph, Node, Op, ReduceOp, Result, Value, Window,
};

use super::{is_zero, only_where};

/// Offsets are held as `f32`, which compares in the same vectors as the data, if that is exact.
const EXACT_IN_F32: i64 = 1 << f32::MANTISSA_DIGITS;

pub(in crate::autodiff) struct Pool {
    pub input: Value,
    op: ReduceOp,
    /// In the order of their tap axes.
    slides: Vec<Slide>,
}

/// How the windows move along one axis.
struct Slide {
    axis: usize,
    taps: Dim,
    stride: usize,
    dilation: usize,
}

impl Slide {
    fn reach(&self) -> Dim {
        (self.taps - 1) * self.dilation + 1
    }

    /// The most windows that cover one position.
    fn covers(&self) -> Dim {
        self.reach().ceil_div(self.stride)
    }

    /// A bound on the offsets in those windows.
    fn extent(&self) -> Dim {
        self.covers() * self.stride
    }
}

impl Pool {
    /// The pool that a node completes, unless the gradient of its windows is among `wrt`.
    pub fn ending_in(graph: &Graph, node: &Node, wrt: &HashSet<Value>) -> Option<Pool> {
        let Op::Reduce { op, axes } = &node.op else { return None };
        let mut input = node.operands[0];
        let mut slides = Vec::<Slide>::new();
        let rank = graph.ty(input).rank() - axes.len();
        if *op == ReduceOp::Product || axes.first() != Some(&rank) {
            return None;
        }
        for _ in axes {
            let unfold = graph.producer(input).filter(|_| !wrt.contains(&input))?;
            let Op::Unfold { axis, taps, stride, dilation } = unfold.op else { return None };
            if axis >= rank || slides.iter().any(|slide| slide.axis == axis) {
                return None;
            }
            slides.insert(0, Slide { axis, taps, stride, dilation });
            input = unfold.operands[0];
        }
        Some(Pool { input, op: *op, slides })
    }

    /// For a pool of extremes, the offset in each window of the first tap that attains it.
    pub fn winners(&self, b: &mut Builder, windows: Value, pooled: Value) -> Result<Option<Value>> {
        let falls_short = match self.op {
            ReduceOp::Max => b.compare(CompareOp::Less, windows, pooled)?,
            ReduceOp::Min => b.compare(CompareOp::Less, pooled, windows)?,
            _ => return Ok(None),
        };
        let tap_axes: Vec<usize> = (b.rank(self.input)..b.rank(windows)).collect();
        let mut offsets = Vec::new();
        for (slide, &axis) in self.slides.iter().zip(&tap_axes) {
            let taps = counting(b, b.rank(windows), axis, slide.taps)?;
            offsets.push(b.mul_scalar(taps, slide.dilation as i64)?);
        }
        let offsets = self.as_one_number(b, &offsets)?;
        let never = b.scalar_like(offsets, ReduceOp::Min.identity(b.dtype(offsets)));
        let candidates = b.select(falls_short, never, offsets)?;
        b.reduce(ReduceOp::Min, candidates, &tap_axes).map(Some)
    }

    /// The gradient of the input, given that of the result.
    pub fn spread(&self, b: &mut Builder, g: Value, winners: Option<Value>) -> Result<Value> {
        let mut terms = self.covering(b, g)?;
        let rank = b.rank(terms);
        let cover_axes: Vec<usize> = (rank - self.slides.len()..rank).collect();
        let mut offsets = Vec::new();
        for (slide, &cover_axis) in self.slides.iter().zip(&cover_axes) {
            // The earliest window comes first, and has the position at its greatest offset.
            let later = counting(b, rank, cover_axis, slide.covers())?;
            let last = b.dim(DType::I64, slide.covers() - 1)?;
            let steps = b.sub(last, later)?;
            let whole_steps = b.mul_scalar(steps, slide.stride as i64)?;
            let phases = counting(b, rank, self.phase_axis(slide), slide.stride.into())?;
            offsets.push(b.add(whole_steps, phases)?);
        }
        if let Some(winners) = winners {
            let winners = self.covering(b, winners)?;
            let offsets = self.as_one_number(b, &offsets)?;
            let wins = b.compare(CompareOp::Equal, winners, offsets)?;
            terms = only_where(b, wins, terms)?;
        } else {
            for (slide, offsets) in self.slides.iter().zip(offsets) {
                terms = only_on_taps(b, slide, offsets, terms)?;
            }
        }
        let sums = b.reduce(ReduceOp::Sum, terms, &cover_axes)?;

        let mut shape = b.shape(self.input).to_vec();
        let mut missing = vec![(Dim::ZERO, Dim::ZERO); shape.len()];
        for slide in &self.slides {
            let covered = b.shape(sums)[self.phase_axis(slide) - 1] * slide.stride;
            missing[slide.axis].1 = shape[slide.axis] - covered;
            shape[slide.axis] = covered;
        }
        let merged = b.reshape(sums, &shape)?;
        let zero = b.scalar_like(g, 0);
        b.pad(merged, &missing, zero)
    }

    /// Views a tensor with one element for each window by input position: each sliding axis is
    /// split in steps and phases, and a last axis for each lists the windows that cover the
    /// position.
    fn covering(&self, b: &mut Builder, per_window: Value) -> Result<Value> {
        let rank = b.rank(self.input);
        let windows = b.shape(per_window)[..rank].to_vec();
        let mut view = b.reshape(per_window, &windows)?;
        let mut amounts = vec![(Dim::ZERO, Dim::ZERO); rank];
        for slide in &self.slides {
            amounts[slide.axis] = (slide.covers() - 1, slide.covers() - 1);
        }
        let zero = b.scalar_like(view, 0);
        view = b.pad(view, &amounts, zero)?;
        let Window { stride, dilation, .. } = Window::DENSE;
        for slide in &self.slides {
            view = b.apply(
                Op::Unfold { axis: slide.axis, taps: slide.covers(), stride, dilation },
                &[view],
            )?;
        }
        let mut spaced = Vec::new();
        let mut shape = Vec::new();
        for (axis, &size) in b.shape(view).iter().enumerate() {
            let slide = self.slides.iter().find(|slide| slide.axis == axis);
            spaced.extend([size].into_iter().chain(slide.map(|_| Dim::ONE)));
            shape.extend([size].into_iter().chain(slide.map(|slide| slide.stride.into())));
        }
        view = b.reshape(view, &spaced)?;
        b.broadcast(view, &shape)
    }

    /// Where [`covering`](Self::covering) puts the phases of an axis.
    fn phase_axis(&self, slide: &Slide) -> usize {
        slide.axis + self.slides.iter().filter(|other| other.axis <= slide.axis).count()
    }

    /// Joins the offsets along each axis into one that counts in row-major order.
    fn as_one_number(&self, b: &mut Builder, offsets: &[Value]) -> Result<Value> {
        let mut number = b.scalar(DType::I64, 0);
        for (slide, &offsets) in self.slides.iter().zip(offsets) {
            let extent = b.dim(DType::I64, slide.extent())?;
            let shifted = b.mul(number, extent)?;
            number = b.add(shifted, offsets)?;
        }
        let count: Dim = self.slides.iter().map(Slide::extent).product();
        b.cast(number, if count.range().1 <= EXACT_IN_F32 { DType::F32 } else { DType::I64 })
    }
}

/// `0..count` along one axis, with size 1 on the others.
fn counting(b: &mut Builder, rank: usize, axis: usize, count: Dim) -> Result<Value> {
    let mut shape = vec![Dim::ONE; rank];
    shape[axis] = count;
    b.iota(&shape, axis)
}

/// Zeroes the terms whose offsets lie between a window's taps, or beyond them.
fn only_on_taps(b: &mut Builder, slide: &Slide, offsets: Value, terms: Value) -> Result<Value> {
    if slide.taps == slide.extent() {
        return Ok(terms);
    }
    let reach = b.dim(DType::I64, slide.reach())?;
    let dilation = b.dim(DType::I64, slide.dilation.into())?;
    let gaps = b.binary(BinaryOp::Rem, offsets, dilation)?;
    let is_aligned = is_zero(b, gaps)?;
    let is_inside = b.compare(CompareOp::Less, offsets, reach)?;
    let is_tap = b.and(is_aligned, is_inside)?;
    only_where(b, is_tap, terms)
}
