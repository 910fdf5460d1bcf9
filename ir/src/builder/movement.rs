//! Views, and ops that move elements.

use crate::{
    Arithmetic, Atom, Builder, Condition, DType, Dim, Op, ReduceOp, Result, Span, Type, Value,
    Window,
};

impl Builder {
    /// The same elements in another shape.
    pub fn reshape(&mut self, x: Value, shape: &[Dim]) -> Result<Value> {
        if self.shape(x) == shape { Ok(x) } else { self.apply(Op::Reshape(shape.to_vec()), &[x]) }
    }

    /// Requires each size of `x` to equal that in `shape`, and restates its type in those terms.
    pub fn conform(&mut self, x: Value, shape: &[Dim], message: &str) -> Result<Value> {
        if self.rank(x) != shape.len() {
            return Err(self.error(message));
        }
        for (axis, &size) in shape.iter().enumerate() {
            self.require_equal(self.shape(x)[axis], size, message)?;
        }
        self.reshape(x, shape)
    }

    /// Requires two sizes to be equal, and returns the simpler.
    pub fn require_equal(&mut self, a: Dim, b: Dim, message: &str) -> Result<Dim> {
        let condition = match (cap_of(a, b), cap_of(b, a)) {
            (Some(cap), _) => Condition::at_most(a, cap),
            (_, Some(cap)) => Condition::at_most(b, cap),
            _ => Condition::equal(a, b),
        };
        self.require(condition, message)?;
        let cost = |dim: Dim| (dim.as_constant().is_none(), dim.complexity());
        Ok(if cost(b) < cost(a) { b } else { a })
    }

    /// Inserts an axis of size 1.
    pub fn unsqueeze(&mut self, x: Value, axis: usize) -> Result<Value> {
        let mut shape = self.shape(x).to_vec();
        if axis > shape.len() {
            return Err(self.error(format!("cannot insert axis {axis} into {}", self.ty(x))));
        }
        shape.insert(axis, Dim::ONE);
        self.reshape(x, &shape)
    }

    /// Removes axes, which must have size 1.
    pub fn squeeze(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        for &axis in axes {
            let message = format!("cannot remove axis {axis} of {}: its size is not 1", self.ty(x));
            self.require(Condition::equal(self.size(x, axis)?, 1), message)?;
        }
        let kept = (0..self.rank(x)).filter(|axis| !axes.contains(axis));
        let shape: Vec<Dim> = kept.map(|axis| self.shape(x)[axis]).collect();
        self.reshape(x, &shape)
    }

    /// Makes axis `permutation[i]` axis `i`.
    pub fn transpose(&mut self, x: Value, permutation: &[usize]) -> Result<Value> {
        if permutation.iter().copied().eq(0..self.rank(x)) {
            return Ok(x);
        }
        self.apply(Op::Transpose(permutation.to_vec()), &[x])
    }

    /// Moves one axis to another place, keeping the order of the rest.
    pub fn move_axis(&mut self, x: Value, from: usize, to: usize) -> Result<Value> {
        self.size(x, from.max(to))?;
        let mut permutation: Vec<usize> = (0..self.rank(x)).filter(|&axis| axis != from).collect();
        permutation.insert(to, from);
        self.transpose(x, &permutation)
    }

    /// Repeats `x` to a shape of the same or higher rank, aligning the last axes.
    pub fn broadcast(&mut self, x: Value, shape: &[Dim]) -> Result<Value> {
        let Some(added) = shape.len().checked_sub(self.rank(x)) else {
            let target = Type::new(self.dtype(x), shape.iter().copied());
            return Err(self.error(format!("cannot broadcast {} to {target}", self.ty(x))));
        };
        let mut aligned = [&vec![Dim::ONE; added], self.shape(x)].concat();
        for (size, &target) in aligned.iter_mut().zip(shape).filter(|(size, target)| size != target)
        {
            // A size that cannot be stretched must be equal, which spares a run-time stride.
            let capped = cap_of(target, *size).is_some_and(|cap| cap.range().0 > 1);
            if capped || (size.equals(1) == Some(false) && size.equals(target).is_none()) {
                let target_ty = Type::new(self.dtype(x), shape.iter().copied());
                let mut message = format!("cannot broadcast {} to {target_ty}", self.ty(x));
                if let Some(cap) = cap_of(target, *size) {
                    message += &format!(": {target} is above {cap}");
                }
                self.require_equal(*size, target, &message)?;
                *size = target;
            }
        }
        let x = self.reshape(x, &aligned)?;
        if aligned == shape { Ok(x) } else { self.apply(Op::Broadcast(shape.to_vec()), &[x]) }
    }

    /// The shape that numpy's rules give two shapes. Broadcasting to it checks that they agree.
    pub fn broadcast_shapes(a: &[Dim], b: &[Dim]) -> Vec<Dim> {
        let rank = a.len().max(b.len());
        let size = |shape: &[Dim], axis: usize| {
            (axis + shape.len()).checked_sub(rank).map_or(Dim::ONE, |axis| shape[axis])
        };
        let join = |a: Dim, b: Dim| match (cap_of(a, b), cap_of(b, a)) {
            (Some(cap), _) if cap.range().0 > 1 => a,
            (_, Some(cap)) if cap.range().0 > 1 => b,
            _ => a.broadcast(b),
        };
        (0..rank).map(|axis| join(size(a, axis), size(b, axis))).collect()
    }

    /// Like [`broadcast_shapes`](Self::broadcast_shapes), with a symbol for each new size whose
    /// formula is long. A chain of broadcasts would otherwise list all sizes so far at each step.
    pub fn joint_shape(&mut self, a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
        let mut shape = Builder::broadcast_shapes(a, b);
        for size in shape.iter_mut().filter(|size| !a.contains(size) && !b.contains(size)) {
            *size = self.abbreviate(*size)?;
        }
        Ok(shape)
    }

    /// Broadcasts values to one shape.
    pub fn broadcast_together(&mut self, values: &[Value]) -> Result<Vec<Value>> {
        let mut shape = Vec::new();
        for &value in values {
            let own = self.shape(value).to_vec();
            shape = self.joint_shape(&shape, &own)?;
        }
        values.iter().map(|&value| self.broadcast(value, &shape)).collect()
    }

    /// One span of one axis.
    pub fn slice(&mut self, x: Value, axis: usize, span: Span) -> Result<Value> {
        if span == Span::new(0, self.size(x, axis)?) {
            return Ok(x);
        }
        let mut spans: Vec<Span> = self.shape(x).iter().map(|&size| Span::new(0, size)).collect();
        spans[axis] = Span { size: self.abbreviate(span.size)?, ..span };
        self.apply(Op::Slice(spans), &[x])
    }

    /// Reverses one axis.
    pub fn reverse(&mut self, x: Value, axis: usize) -> Result<Value> {
        let size = self.size(x, axis)?;
        self.slice(x, axis, Span { start: size - 1, step: (-1).into(), size })
    }

    /// Adds copies of the scalar `fill` before and after each axis. A negative amount cuts.
    pub fn pad(&mut self, mut x: Value, amounts: &[(Dim, Dim)], fill: Value) -> Result<Value> {
        let added: Vec<_> = amounts.iter().map(|&(low, high)| (low.max(0), high.max(0))).collect();
        let shape = self.shape(x).to_vec();
        if added != vec![(Dim::ZERO, Dim::ZERO); shape.len()] {
            x = self.apply(Op::Pad(added.clone()), &[x, fill])?;
        }
        for (axis, &(low, high)) in amounts.iter().enumerate() {
            x = self.slice(x, axis, Span::new(added[axis].0 - low, shape[axis] + low + high))?;
        }
        Ok(x)
    }

    /// Pads one axis with zeros. A negative amount cuts.
    pub fn pad_axis(&mut self, x: Value, axis: usize, low: Dim, high: Dim) -> Result<Value> {
        self.size(x, axis)?;
        if (low, high) == (Dim::ZERO, Dim::ZERO) {
            return Ok(x);
        }
        let mut amounts = vec![(Dim::ZERO, Dim::ZERO); self.rank(x)];
        amounts[axis] = (low, high);
        let zero = self.scalar_like(x, 0);
        self.pad(x, &amounts, zero)
    }

    /// Sliding windows over the axes from `first_axis` on, padded with the scalar `fill`. Those
    /// axes then count windows, and one new axis at the end for each counts its taps.
    pub fn windows(
        &mut self,
        x: Value,
        first_axis: usize,
        taps: &[Dim],
        windows: &[Window],
        fill: Value,
    ) -> Result<Value> {
        if taps.len() != windows.len() || first_axis + windows.len() > self.rank(x) {
            return Err(self.error(format!("a window of {taps:?} does not fit {}", self.ty(x))));
        }
        let mut amounts = vec![(Dim::ZERO, Dim::ZERO); self.rank(x)];
        for (amount, window) in amounts[first_axis..].iter_mut().zip(windows) {
            *amount = (window.low, window.high);
        }
        let mut x = self.pad(x, &amounts, fill)?;
        for (axis, (&taps, window)) in (first_axis..).zip(taps.iter().zip(windows)) {
            let Window { stride, dilation, .. } = *window;
            x = self.apply(Op::Unfold { axis, taps, stride, dilation }, &[x])?;
        }
        Ok(x)
    }

    /// Joins values along an axis.
    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        let &first = parts.first().ok_or_else(|| self.error("there is nothing to join"))?;
        self.size(first, axis)?;
        let mut shape = self.shape(first).to_vec();
        for &part in &parts[1..] {
            let others_agree = self.rank(part) == shape.len()
                && (0..shape.len())
                    .all(|other| other == axis || self.shape(part)[other] == shape[other]);
            if others_agree {
                continue;
            }
            let a = self.ty(first);
            let b = self.ty(part);
            let message = format!("cannot join {a} and {b} along axis {axis}");
            if b.rank() != shape.len() {
                return Err(self.error(message));
            }
            for other in (0..shape.len()).filter(|&other| other != axis) {
                shape[other] =
                    self.require_equal(shape[other], self.shape(part)[other], &message)?;
            }
        }
        let mut conformed = Vec::new();
        for &part in parts {
            shape[axis] = self.shape(part)[axis];
            conformed.push(self.reshape(part, &shape)?);
        }
        if parts.len() == 1 { Ok(first) } else { self.apply(Op::Concat { axis }, &conformed) }
    }

    /// Replaces `axis` by the axes of integer `indices`, which pick from it as numpy's `take` does.
    pub fn gather(&mut self, x: Value, axis: usize, indices: Value) -> Result<Value> {
        let (vector, shape) = self.index_vector(x, axis, indices)?;
        let picked = self.apply(Op::Gather { axis }, &[x, vector])?;
        self.reshape(picked, &shape)
    }

    /// Writes or combines `updates`, which has the shape that [`gather`](Self::gather) would give,
    /// into the places of `x` that it would read.
    pub fn scatter(
        &mut self,
        x: Value,
        axis: usize,
        indices: Value,
        updates: Value,
        combine: Option<ReduceOp>,
    ) -> Result<Value> {
        let (vector, shape) = self.index_vector(x, axis, indices)?;
        let needed = Type { dtype: self.dtype(x), shape };
        let message = format!("the updates are {}, not {needed}", self.ty(updates));
        let updates = self.conform(updates, &needed.shape, &message)?;
        let flat = self.ty(x).with_dim(axis, self.shape(vector)[0]);
        let updates = self.reshape(updates, &flat.shape)?;
        self.apply(Op::Scatter { axis, combine }, &[x, vector, updates])
    }

    /// The indices as an `i64` vector, and the shape of what they pick.
    fn index_vector(&mut self, x: Value, axis: usize, indices: Value) -> Result<(Value, Vec<Dim>)> {
        self.size(x, axis)?;
        if !self.dtype(indices).is_integer() {
            return Err(self.error(format!("indices must be integers, not {}", self.ty(indices))));
        }
        let before = &self.shape(x)[..axis];
        let after = &self.shape(x)[axis + 1..];
        let shape = [before, self.shape(indices), after].concat();
        let wide = self.cast(indices, DType::I64)?;
        Ok((self.reshape(wide, &[self.ty(wide).count()])?, shape))
    }
}

/// `cap`, if `capped` is `min(size, cap)`: a slice of a table, such as positions, by a length.
fn cap_of(size: Dim, capped: Dim) -> Option<Dim> {
    match capped.as_atom()? {
        Atom::Apply(Arithmetic::Min, a, cap) | Atom::Apply(Arithmetic::Min, cap, a)
            if a == size =>
        {
            Some(cap)
        }
        _ => None,
    }
}
