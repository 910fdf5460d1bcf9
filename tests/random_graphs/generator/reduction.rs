//! Recipes that combine or order elements along axes.

use pdc_compiler::ir::{CompareOp, DType, Dim, Op, ReduceOp, UnaryOp, Value};

use super::{Bound, Item, Made, Scope, suits};

pub(super) fn reduce(s: &mut Scope) -> Made {
    let (x, _) = s.pick_axis()?;
    let axes = s.some_axes(s.b.rank(x.value));
    let total = s.reduced(x, &axes)?;
    if s.one_in(2) {
        Ok(total)
    } else {
        Ok(Item { value: s.b.squeeze(total.value, &axes)?, ..total })
    }
}

/// The least and the greatest element of a whole tensor, as dynamic quantising takes them.
pub(super) fn range(s: &mut Scope) -> Made {
    let (x, _) = s.pick_axis()?;
    let axes = Vec::from_iter(0..s.b.rank(x.value));
    let mut extreme = |op| {
        let value = s.b.reduce(op, x.value, &axes)?;
        s.with_finite_extremes(op, Item { value, ..x })
    };
    let least = extreme(ReduceOp::Min)?;
    let greatest = extreme(ReduceOp::Max)?;
    let range = s.blend(least, greatest)?;
    s.keep(range);
    s.blend(x, range)
}

/// Reductions that spread back over their rows, most often all along the same axes.
pub(super) fn rows(s: &mut Scope) -> Made {
    let (mut x, _) = s.pick_axis()?;
    let mut axes = s.some_axes(s.b.rank(x.value));
    for _ in 0..s.random.usize(1..4) {
        let source = if s.one_in(4) { s.operand(&s.ty(x))? } else { x };
        let mut total = s.reduced(source, &axes)?;
        if s.one_in(3) {
            let other = s.partner(&s.ty(total))?;
            total = s.blend(total, other)?;
        }
        x = s.blend(x, total)?;
        if s.one_in(5) {
            axes = s.some_axes(s.b.rank(x.value));
        }
    }
    Ok(x)
}

pub(super) fn softmax(s: &mut Scope) -> Made {
    let (x, axis) = s.pick_axis()?;
    let dtype = s.dtype(x);
    let count = s.greatest(s.shape(x)[axis])?;
    suits(dtype.is_float())?;
    let bound = x.bound.softmax(count, dtype);
    if s.one_in(4) {
        let value = s.b.apply(Op::LogSoftmax { axis }, &[x.value])?;
        let magnitude = 2.0 * x.bound.magnitude + (count.max(1) as f64).ln();
        return s.item(value, bound.mapped(magnitude, 2.0, dtype));
    }
    let value = s.softmax(x.value, axis)?;
    s.item(value, bound)
}

pub(super) fn layer_norm(s: &mut Scope) -> Made {
    let x = s.pick_where(|ty| ty.dtype.is_float() && ty.rank() > 0)?;
    let axes = s.some_axes(s.b.rank(x.value));
    let dtype = s.dtype(x);
    let count = s.row_length(x, &axes)?;
    let value = if dtype.is_half() || s.one_in(2) {
        s.b.apply(Op::LayerNorm { axes, epsilon: 1.0.into() }, &[x.value])?
    } else {
        let mean = s.b.mean(x.value, &axes)?;
        let centred = s.b.sub(x.value, mean)?;
        let squares = s.b.mul(centred, centred)?;
        let variance = s.b.mean(squares, &axes)?;
        let padded = s.b.add_scalar(variance, 1.0)?;
        let deviation = s.b.unary(UnaryOp::Sqrt, padded)?;
        s.b.div(centred, deviation)?
    };
    s.item(value, x.bound.standardised(count, dtype))
}

pub(super) fn scan(s: &mut Scope) -> Made {
    let (x, axis) = s.pick_axis()?;
    let (op, x) = s.reducible(x, &[axis])?;
    let value = s.b.apply(Op::Scan { op, axis }, &[x.value])?;
    s.item(value, x.bound)
}

/// The rows in three segments, of which any may be empty.
pub(super) fn segments(s: &mut Scope) -> Made {
    let x = s.pick_where(|ty| ty.rank() > 0)?;
    let rows = s.shape(x)[0];
    let (op, x) = s.reducible(x, &[0])?;
    let first = rows.floor_div(s.random.i64(1..5));
    let offsets = s.b.dims(&[Dim::ZERO, first, (first + s.random.i64(0..3)).min(rows), rows])?;
    let value = s.b.apply(Op::SegmentReduce(op), &[x.value, offsets])?;
    s.with_finite_extremes(op, Item { value, ..x })
}

pub(super) fn sort(s: &mut Scope) -> Made {
    let (x, axis) = s.pick_axis()?;
    suits(x.bound.is_exact())?;
    let value = s.b.apply(Op::ArgSort { axis, descending: s.random.bool() }, &[x.value])?;
    s.item(value, Bound::UNIT)
}

impl Scope<'_> {
    /// As one op, or as exporters write it.
    pub(super) fn softmax(&mut self, x: Value, axis: usize) -> Made<Value> {
        if self.b.dtype(x).is_half() || self.one_in(2) {
            return Ok(self.b.apply(Op::Softmax { axis }, &[x])?);
        }
        let greatest = self.b.reduce(ReduceOp::Max, x, &[axis])?;
        let shifted = self.b.sub(x, greatest)?;
        let exponentials = self.b.unary(UnaryOp::Exp, shifted)?;
        let total = self.b.reduce(ReduceOp::Sum, exponentials, &[axis])?;
        Ok(self.b.div(exponentials, total)?)
    }

    pub(super) fn reduce_op(&mut self, dtype: DType) -> ReduceOp {
        match dtype {
            DType::Bool => self.one_of(&[ReduceOp::Min, ReduceOp::Max]),
            _ if self.one_in(2) => ReduceOp::Sum,
            _ => self.one_of(ReduceOp::ALL),
        }
    }

    fn row_length(&self, x: Item, axes: &[usize]) -> Made<usize> {
        self.greatest(axes.iter().map(|&axis| self.shape(x)[axis]).product())
    }

    /// An op, and an operand for it that has the bound of its result.
    fn reducible(&mut self, x: Item, axes: &[usize]) -> Made<(ReduceOp, Item)> {
        let dtype = self.dtype(x);
        let op = self.reduce_op(dtype);
        let operand = match op {
            ReduceOp::Sum => Item { bound: x.bound.summed(self.row_length(x, axes)?, dtype), ..x },
            // Signs neither overflow nor vanish, however many are multiplied.
            ReduceOp::Product => {
                suits(x.bound.is_exact())?;
                let [minus, plus] = [-1, 1].map(|sign| self.b.scalar(dtype, sign));
                let is_low = self.b.compare(CompareOp::Less, x.value, plus)?;
                Item { value: self.b.select(is_low, minus, plus)?, bound: Bound::UNIT }
            }
            _ => x,
        };
        Ok((op, operand))
    }

    pub(super) fn reduced(&mut self, x: Item, axes: &[usize]) -> Made {
        let (op, x) = self.reducible(x, axes)?;
        let value = self.b.reduce(op, x.value, axes)?;
        let length: Dim = axes.iter().map(|&axis| self.shape(x)[axis]).product();
        match length.range().0 {
            0 => self.with_finite_extremes(op, Item { value, ..x }),
            _ => self.item(value, x.bound),
        }
    }

    /// The extreme of nothing is infinite.
    fn with_finite_extremes(&mut self, op: ReduceOp, x: Item) -> Made {
        if matches!(op, ReduceOp::Min | ReduceOp::Max) && self.dtype(x).is_float() {
            let bound = Bound { magnitude: f64::INFINITY, ..x.bound };
            return self.clamped(Item { bound, ..x }, x.bound.magnitude.min(64.0).ceil());
        }
        self.item(x.value, x.bound)
    }
}
