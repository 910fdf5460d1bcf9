//! Which small values are known at compile time, as numbers or as dims.
//!
//! This is what turns a model's shape arithmetic into dims. The graph itself stays as written.

use crate::{
    BinaryOp, Builder, CompareOp, Condition, DType, Dim, Op, OpClass, ReduceOp, Result, Scalar,
    Tensor, Type, UnaryOp, Value, evaluate,
};

/// The most elements in a value that is computed while building.
const MAX_KNOWN_ELEMENTS: usize = 256;

/// A size whose formula has more parts than this gets a symbol, so that chains stay linear.
const MAX_SIZE_COMPLEXITY: u32 = 96;

#[derive(Clone)]
pub(super) enum Known {
    Tensor(Tensor),
    /// The elements of a `bool`, `i32` or `i64` tensor, not all constant.
    Dims(Vec<Dim>),
}

fn is_small(ty: &Type) -> bool {
    ty.static_shape().is_some() && ty.count().as_size().is_some_and(|n| n <= MAX_KNOWN_ELEMENTS)
}

fn holds_dims(dtype: DType) -> bool {
    matches!(dtype, DType::Bool | DType::I32 | DType::I64)
}

/// Whether an op makes new `i32` numbers. Those wrap, and dims do not.
fn may_wrap(op: &Op, ty: &Type) -> bool {
    let only_picks = matches!(op.class(), OpClass::View | OpClass::Movement)
        || matches!(op, Op::Select | Op::Binary(BinaryOp::Min | BinaryOp::Max));
    ty.dtype == DType::I32 && !only_picks
}

fn fits_i32(dim: Dim) -> [Condition; 2] {
    [Condition::at_most(i32::MIN, dim), Condition::at_most(dim, i32::MAX)]
}

impl Builder {
    /// The value's elements, if it is a constant or a small value computed from constants.
    pub fn known_tensor(&self, value: Value) -> Option<&Tensor> {
        match self.known[value.index()].as_ref()? {
            Known::Tensor(tensor) => Some(tensor),
            Known::Dims(_) => None,
        }
    }

    /// The elements of a small integer or `bool` value, if they follow from constants and sizes.
    pub fn known_dims(&self, value: Value) -> Option<Vec<Dim>> {
        match self.known[value.index()].as_ref()? {
            Known::Dims(dims) => Some(dims.clone()),
            Known::Tensor(tensor) if tensor.dtype().is_float() => None,
            Known::Tensor(tensor) if tensor.count() > MAX_KNOWN_ELEMENTS => None,
            Known::Tensor(tensor) => {
                tensor.scalars().map(|n| i64::try_from(n.to_i128()).ok().map(Dim::from)).collect()
            }
        }
    }

    /// The one number that fills a value, if it is a view of a known single element.
    pub fn known_splat(&self, mut value: Value) -> Option<Scalar> {
        // Simplified chains of views are short, and giving up is always safe.
        for _ in 0..8 {
            if let Some(tensor) = self.known_tensor(value).filter(|tensor| tensor.count() == 1) {
                return Some(tensor.get(0));
            }
            let node = self.graph.producer(value).filter(|n| n.op.class() == OpClass::View)?;
            value = node.operands[0];
        }
        None
    }

    /// Builds a copy of a value of another builder, if that knows its elements.
    pub fn import_known(&mut self, from: &Builder, value: Value) -> Result<Option<Value>> {
        match &from.known[value.index()] {
            Some(Known::Tensor(tensor)) => Ok(Some(self.constant(tensor.clone()))),
            Some(Known::Dims(dims)) => self.dims_like(from.ty(value), dims).map(Some),
            None => Ok(None),
        }
    }

    /// The tensor of a static integer or `bool` type that has `dims` as its elements.
    pub fn dims_like(&mut self, ty: &Type, dims: &[Dim]) -> Result<Value> {
        let shape =
            ty.static_shape().ok_or_else(|| self.error(format!("{ty} cannot hold dims")))?;
        let value = self.apply(Op::Dims { shape, dims: dims.to_vec() }, &[])?;
        let value = self.cast(value, ty.dtype)?;
        self.learn_dims(value, dims);
        Ok(value)
    }

    /// Records the elements of a value in this very form, unless they are known as numbers.
    pub(super) fn learn_dims(&mut self, value: Value, dims: &[Dim]) {
        if self.known_tensor(value).is_none() {
            self.known[value.index()] = Some(Known::Dims(dims.to_vec()));
        }
    }

    /// The elements of an integer value of static shape as dims: those that are known, or else
    /// new symbols that the run binds.
    pub fn read_dims(&mut self, value: Value) -> Result<Vec<Dim>> {
        self.read(value, i64::MIN)
    }

    /// Like [`read_dims`](Self::read_dims) for sizes: a new symbol that is negative fails the run.
    pub fn read_sizes(&mut self, value: Value) -> Result<Vec<Dim>> {
        self.read(value, 0)
    }

    fn read(&mut self, value: Value, least: i64) -> Result<Vec<Dim>> {
        if let Some(dims) = self.known_dims(value).or_else(|| self.bound.get(&value).cloned()) {
            return Ok(dims);
        }
        let ty = self.ty(value);
        let count = match ty.count().as_size() {
            Some(count @ ..=MAX_KNOWN_ELEMENTS) if !ty.dtype.is_float() => count,
            _ => {
                return Err(self.error(format!(
                    "{ty} is no fixed list of at most {MAX_KNOWN_ELEMENTS} integers"
                )));
            }
        };
        let symbols: Vec<_> = (0..count).map(|_| self.fresh_symbol("n", least, i64::MAX)).collect();
        let dims: Vec<Dim> = symbols.iter().map(|&symbol| symbol.into()).collect();
        if count > 0 {
            let wide = self.cast(value, DType::I64)?;
            let vector = self.reshape(wide, &[count.into()])?;
            self.push(Op::Bind(symbols), &[vector])?;
        }
        self.bound.insert(value, dims.clone());
        Ok(dims)
    }

    /// The size itself or, if its formula is long, a symbol that is bound to it.
    pub(super) fn abbreviate(&mut self, size: Dim) -> Result<Dim> {
        if self.trusting || size.complexity() <= MAX_SIZE_COMPLEXITY {
            return Ok(size);
        }
        if let Some(&symbol) = self.abbreviations.get(&size) {
            return Ok(symbol);
        }
        let symbol = self.fresh_symbol("n", 0, i64::MAX);
        let vector = self.dims(&[size])?;
        self.push(Op::Bind(vec![symbol]), &[vector])?;
        self.abbreviations.insert(size, symbol.into());
        Ok(symbol.into())
    }

    /// Makes the run check the sizes that an op puts in `i32` elements, so that they can stay dims.
    pub(super) fn require_sizes_fit(
        &mut self,
        op: &Op,
        operands: &[Value],
        results: &[Type],
    ) -> Result<()> {
        let [ty] = results else { return Ok(()) };
        if !may_wrap(op, ty) || !self.is_foldable(op, operands, ty) {
            return Ok(());
        }
        for dim in self.fold_dims(op, operands, ty).unwrap_or_default() {
            for condition in fits_i32(dim).into_iter().filter(|it| it.decide().is_none()) {
                self.require(condition, format!("the size {dim} does not fit in an i32"))?;
            }
        }
        Ok(())
    }

    fn is_foldable(&self, op: &Op, operands: &[Value], ty: &Type) -> bool {
        let is_known =
            |value: &Value| self.known[value.index()].is_some() && is_small(self.ty(*value));
        let is_pure = !matches!(op.class(), OpClass::Effect | OpClass::Nested);
        // Padding can make a convolution of small values as costly as any.
        let is_cheap = !matches!(op, Op::Conv(_)) && !op.is_packed();
        is_pure && is_cheap && operands.iter().all(is_known) && is_small(ty)
    }

    /// What is known of the result of a node that is about to be added.
    pub(super) fn fold(&self, op: &Op, operands: &[Value], ty: &Type) -> Option<Known> {
        if let Op::Constant(tensor) = op {
            return Some(Known::Tensor(tensor.clone()));
        }
        if !self.is_foldable(op, operands, ty) {
            return None;
        }
        let tensors: Option<Vec<Tensor>> =
            operands.iter().map(|&value| self.known_tensor(value).cloned()).collect();
        if let Some(tensors) = tensors.filter(|_| !matches!(op, Op::Dims { .. })) {
            return evaluate(op, &tensors).ok().map(Known::Tensor);
        }
        let dims = self.fold_dims(op, operands, ty).filter(|_| holds_dims(ty.dtype))?;
        let holds = |it: Condition| self.required.contains(&it) || it.decide() == Some(true);
        if may_wrap(op, ty) && !dims.iter().copied().flat_map(fits_i32).all(holds) {
            return None;
        }
        Some(match dims.iter().map(|dim| dim.as_constant()).collect::<Option<Vec<i64>>>() {
            Some(numbers) => {
                Known::Tensor(Tensor::new(&ty.static_shape()?, &numbers).ok()?.cast(ty.dtype))
            }
            None => Known::Dims(dims),
        })
    }

    fn fold_dims(&self, op: &Op, operands: &[Value], ty: &Type) -> Option<Vec<Dim>> {
        let lists: Vec<Vec<Dim>> =
            operands.iter().map(|&value| self.known_dims(value)).collect::<Option<_>>()?;
        let count = ty.count().as_size()?;
        let dims = match op {
            Op::Dims { dims, .. } => Some(dims.clone()),
            Op::Reduce { op: ReduceOp::Sum, .. } if count == 1 => {
                Some(vec![lists[0].iter().copied().sum()])
            }
            Op::Reduce { op: ReduceOp::Product, .. } if count == 1 => {
                Some(vec![lists[0].iter().product()])
            }
            Op::Scatter { combine: Some(_), .. } => None,
            _ if op.class() == OpClass::Elementwise => (0..count)
                .map(|at| {
                    let arguments: Vec<Dim> = lists.iter().map(|list| list[at]).collect();
                    on_dims(op, &arguments, ty.dtype)
                })
                .collect(),
            _ if matches!(op.class(), OpClass::View | OpClass::Movement) => {
                self.move_dims(op, operands, &lists)
            }
            _ => None,
        };
        let is_short = |dim: &Dim| !dim.overflowed() && dim.complexity() <= 8 * MAX_SIZE_COMPLEXITY;
        dims.filter(|dims| dims.iter().all(is_short))
    }

    /// Runs an op that only moves elements on their serial numbers, to see where each goes.
    fn move_dims(&self, op: &Op, operands: &[Value], lists: &[Vec<Dim>]) -> Option<Vec<Dim>> {
        let mut all = Vec::new();
        let mut tensors = Vec::new();
        for (position, (&operand, list)) in operands.iter().zip(lists).enumerate() {
            if position == 1 && matches!(op, Op::Gather { .. } | Op::Scatter { .. }) {
                tensors.push(self.known_tensor(operand)?.clone());
            } else {
                let shape = self.ty(operand).static_shape()?;
                let serial = |at: usize| Scalar::Int((all.len() + at) as i128);
                tensors.push(Tensor::from_fn(DType::I64, &shape, serial));
                all.extend(list);
            }
        }
        let moved = evaluate(op, &tensors).ok()?;
        Some(moved.scalars().map(|serial| all[serial.to_i128() as usize]).collect())
    }
}

/// An elementwise op on dims, giving `dtype`.
fn on_dims(op: &Op, arguments: &[Dim], dtype: DType) -> Option<Dim> {
    let is_bool = dtype == DType::Bool;
    Some(match (op, arguments) {
        (Op::Cast(DType::Bool), &[x]) => Dim::ONE - x.equal_flag(0),
        (Op::Cast(_), &[x]) => match x.as_constant() {
            Some(number) => Dim::from(Scalar::from(number).cast(dtype).to_i128() as i64),
            None => x,
        },
        (Op::Unary(UnaryOp::Neg), &[x]) => -x,
        (Op::Unary(UnaryOp::Abs), &[x]) => x.max(-x),
        (Op::Unary(UnaryOp::Not), &[x]) if is_bool => Dim::ONE - x,
        (Op::Binary(op), &[a, b]) => match op {
            BinaryOp::Add => a + b,
            BinaryOp::Sub => a - b,
            BinaryOp::Mul => a * b,
            BinaryOp::Div => truncating_div(a, b)?,
            BinaryOp::Rem => a - truncating_div(a, b)? * b,
            BinaryOp::Min => a.min(b),
            BinaryOp::Max => a.max(b),
            BinaryOp::And if is_bool => a.min(b),
            BinaryOp::Or if is_bool => a.max(b),
            _ => return None,
        },
        (Op::Compare(CompareOp::Equal), &[a, b]) => a.equal_flag(b),
        (Op::Compare(CompareOp::Less), &[a, b]) => a.less_flag(b),
        (Op::Compare(CompareOp::LessEqual), &[a, b]) => Dim::ONE - b.less_flag(a),
        (Op::Select, &[flag, then, otherwise]) => flag.select(then, otherwise),
        _ => return None,
    })
}

/// Only a divisor that is surely positive folds, so that division by zero still fails the run.
fn truncating_div(a: Dim, b: Dim) -> Option<Dim> {
    (b.range().0 > 0).then(|| a.max(0).floor_div(b) - (-a).max(0).floor_div(b))
}
