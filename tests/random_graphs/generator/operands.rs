//! Choosing sizes, types and operands.

use pdc_compiler::ir::{
    BinaryOp, Builder, DType, Dim, Op, Scalar, Symbol, Tensor, Type, UnaryOp, Value,
};

use super::{Bound, Failure, Item, Made, RUNS, Scope, Sizes, suits};

/// Sizes at the edges of vectors, panels and blocks.
const SMALL: &[i64] = &[1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9];
const MEDIUM: &[i64] = &[6, 12, 15, 16, 17, 24, 25, 33];
const LARGE: &[i64] = &[63, 64, 65, 143, 144, 145];
const HUGE: &[i64] = &[289, 1030, 4096, 4097, 4111, 8200, 16_400];

/// An operand of a greater magnitude is clamped, so that bounds do not run away.
const MAX_MAGNITUDE: f64 = 256.0;

pub(super) fn fresh(s: &mut Scope) -> Made {
    let dtype = s.any_dtype();
    let rank = s.one_of(&[0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5]);
    let shape = (0..rank).map(|_| s.any_size()).collect();
    s.data(&Type { dtype, shape })
}

/// Arithmetic on sizes, as data.
pub(super) fn size(s: &mut Scope) -> Made {
    let x = s.pick()?;
    let sizes = s.b.dims(&s.shape(x))?;
    let other = s.any_size() + 1;
    let other = s.b.dim(DType::I64, other)?;
    let op = s.one_of(&[BinaryOp::Add, BinaryOp::Sub, BinaryOp::Div, BinaryOp::Rem, BinaryOp::Min]);
    let mut value = s.b.binary(op, sizes, other)?;
    if s.one_in(2) {
        let dtype = s.one_of(&[DType::Bool, DType::I32, DType::I32, DType::I8, DType::U64]);
        value = s.b.cast(value, dtype)?;
    }
    s.item(value, Bound::UNIT)
}

/// Combines a value with an input whose size has another name, so that a check equates the two.
pub(super) fn restate(s: &mut Scope) -> Made {
    let (x, axis) = s.pick_axis()?;
    let ty = s.ty(x);
    let sizes = s.sizes(ty.shape[axis]).filter(|_| s.depth == 0).ok_or(Failure::Unfit)?;
    let alias = s.new_symbol(sizes);
    let twin = s.data(&ty.with_dim(axis, alias))?;
    s.keep(twin);
    let value = s.b.conform(twin.value, &ty.shape, "the sizes differ")?;
    s.blend(x, Item { value, ..twin })
}

pub(super) fn random_bits(s: &mut Scope) -> Made {
    let key = s.b.apply(Op::RandomKey, &[])?;
    s.item(key, Bound::UNIT)
}

impl Scope<'_> {
    pub(super) fn any_dtype(&mut self) -> DType {
        if self.one_in(2) { DType::F32 } else { self.one_of(DType::ALL) }
    }

    fn any_length(&mut self) -> i64 {
        match self.random.usize(..40) {
            0 => 0,
            1 => self.one_of(HUGE),
            2..6 => self.one_of(LARGE),
            6..14 => self.one_of(MEDIUM),
            _ => self.one_of(SMALL),
        }
    }

    /// A constant, or a symbol of the inputs.
    pub(super) fn any_size(&mut self) -> Dim {
        let inputs = self.world.symbols.clone();
        match self.random.usize(..10) {
            0..3 if !inputs.is_empty() => self.one_of(&inputs).into(),
            0..4 if self.depth == 0 && inputs.len() < 4 => {
                let sizes = [(); RUNS].map(|()| match self.one_in(self.world.degenerate_odds) {
                    true => self.random.i64(0..2),
                    false => self.any_length(),
                });
                self.new_symbol(sizes)
            }
            _ => self.any_length().into(),
        }
    }

    pub(super) fn small_size(&mut self) -> Dim {
        self.one_of(SMALL).into()
    }

    /// A symbol with these sizes. It comes with an input that binds it.
    pub(super) fn new_symbol(&mut self, sizes: Sizes) -> Dim {
        let name = format!("s{}", self.world.sizes.len());
        let symbol = if self.one_in(5) {
            let least = sizes.iter().min().unwrap();
            let greatest = sizes.iter().max().unwrap();
            Symbol::ranged(&name, *least, greatest + self.random.i64(0..2))
        } else {
            Symbol::size(&name)
        };
        self.world.symbols.push(symbol);
        self.world.sizes.insert(symbol.name(), sizes);
        let binder = self.input(&Type::new(DType::Bool, [symbol]));
        assert!(binder.is_ok(), "an input may have a new symbol");
        symbol.into()
    }

    /// Whether an input can have this size.
    fn is_declarable(&self, size: Dim) -> bool {
        let is_of_input = |symbol: Symbol| self.world.sizes.contains_key(symbol.name());
        size.as_constant().is_some() || size.as_symbol().is_some_and(is_of_input)
    }

    pub(super) fn tensor(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let any_bits = self.one_in(3);
        Tensor::from_fn(dtype, shape, |_| match dtype {
            DType::Bool => self.random.bool().into(),
            _ if dtype.is_float() => Scalar::Float(f64::from(self.random.i32(-4..=4)) / 2.0),
            _ if any_bits => self.random.i64(..).into(),
            _ => self.random.i64(-9..=9).into(),
        })
    }

    pub(super) fn input(&mut self, ty: &Type) -> Made {
        suits(self.depth == 0 && ty.shape.iter().all(|&size| self.is_declarable(size)))?;
        let name = format!("x{}", self.world.feeds[0].len());
        let sizes = ty.shape.iter().map(|&size| self.limit(size)).collect::<Made<Vec<_>>>()?;
        for run in 0..RUNS {
            let shape: Vec<usize> = sizes.iter().map(|sizes| sizes[run] as usize).collect();
            let tensor = self.tensor(ty.dtype, &shape);
            self.world.feeds[run].push((name.clone(), tensor));
        }
        let value = self.b.input(&name, ty.clone())?;
        self.item(value, Bound::DATA)
    }

    pub(super) fn constant(&mut self, ty: &Type) -> Made {
        self.has_room(&ty.shape)?;
        let tensor = self.tensor(ty.dtype, &ty.static_shape().ok_or(Failure::Unfit)?);
        let value = self.b.constant(tensor);
        self.item(value, Bound::DATA)
    }

    /// Elements that are computed from their positions, which suits any shape.
    fn pattern(&mut self, ty: &Type) -> Made {
        let positions = self.b.iota(&[ty.count()], 0)?;
        let scrambled = self.b.mul_scalar(positions, self.random.i64(2..11))?;
        let scrambled = self.modulo(scrambled, 11.into())?;
        let value = self.modulo(scrambled, if ty.dtype == DType::Bool { 2 } else { 3 }.into())?;
        let value = self.b.cast(value, ty.dtype)?;
        let value = self.b.reshape(value, &ty.shape)?;
        self.item(value, Bound::DATA)
    }

    /// The remainder of an integer by a size that is not zero.
    pub(super) fn modulo(&mut self, x: Value, size: Dim) -> Made<Value> {
        let divisor = self.b.dim(self.b.dtype(x), size)?;
        Ok(self.b.binary(BinaryOp::Rem, x, divisor)?)
    }

    /// A new input, constant or pattern.
    pub(super) fn data(&mut self, ty: &Type) -> Made {
        self.has_room(&ty.shape)?;
        let first = if self.one_in(4) { self.constant(ty) } else { self.input(ty) };
        let item = first.or_else(|_| self.constant(ty)).or_else(|_| self.pattern(ty))?;
        if self.one_in(6) {
            self.keep(item);
        }
        Ok(item)
    }

    /// One of the values that pass a test, most likely a recent one.
    fn find(&mut self, test: impl Fn(&Self, Item) -> bool) -> Option<Item> {
        let found: Vec<Item> = self.pool.iter().copied().filter(|&item| test(self, item)).collect();
        let last = *found.last()?;
        Some(if self.one_in(self.world.branching_odds) { self.one_of(&found) } else { last })
    }

    pub(super) fn pick(&mut self) -> Made {
        self.pick_where(|_| true)
    }

    pub(super) fn pick_where(&mut self, test: impl Fn(&Type) -> bool) -> Made {
        let item = match self.find(|scope, item| test(&scope.ty(item))) {
            Some(item) => item,
            None => fresh(self)?,
        };
        suits(test(&self.ty(item)))?;
        self.tamed(item)
    }

    /// A value and one of its axes.
    pub(super) fn pick_axis(&mut self) -> Made<(Item, usize)> {
        let x = self.pick_where(|ty| ty.rank() > 0)?;
        Ok((x, self.random.usize(..self.b.rank(x.value))))
    }

    /// A value of this type, made from an earlier one if there is one of its size.
    pub(super) fn operand(&mut self, ty: &Type) -> Made {
        let earlier = self.find(|scope, item| scope.ty(item).count() == ty.count());
        let Some(item) = earlier.filter(|_| !self.one_in(4)) else { return self.data(ty) };
        let item = self.tamed(item)?;
        let Ok(item) = self.converted(item, ty.dtype) else { return self.data(ty) };
        Ok(Item { value: self.b.reshape(item.value, &ty.shape)?, ..item })
    }

    /// A value that broadcasts to this type, perhaps in a way that only a run can decide.
    pub(super) fn partner(&mut self, ty: &Type) -> Made {
        if self.one_in(2) {
            return self.operand(ty);
        }
        let mut shape = ty.shape[self.random.usize(..=ty.rank())..].to_vec();
        for size in &mut shape {
            if self.one_in(3) {
                *size = Dim::ONE;
            } else if self.depth == 0 && self.is_declarable(*size) && self.one_in(4) {
                let sizes = self.limit(*size)?.map(|size| if self.one_in(2) { 1 } else { size });
                *size = self.new_symbol(sizes);
            }
        }
        self.has_room(&Builder::broadcast_shapes(&ty.shape, &shape))?;
        self.operand(&Type { dtype: ty.dtype, shape })
    }

    fn tamed(&mut self, x: Item) -> Made {
        if x.bound.magnitude > MAX_MAGNITUDE { self.clamped(x, 32.0) } else { Ok(x) }
    }

    /// A float within a whole number of zero.
    pub(super) fn clamped(&mut self, x: Item, magnitude: f64) -> Made {
        if x.bound.magnitude <= magnitude {
            return Ok(x);
        }
        let [low, high] = [-magnitude, magnitude].map(|end| self.b.scalar_like(x.value, end));
        let raised = self.b.max(x.value, low)?;
        Ok(Item { value: self.b.min(raised, high)?, bound: Bound { magnitude, ..x.bound } })
    }

    pub(super) fn converted(&mut self, x: Item, dtype: DType) -> Made {
        let from = self.dtype(x);
        let x = match (from.is_float(), dtype.is_float()) {
            (false, true) if from.size() == 1 => Item { bound: Bound::exact(256.0, 0), ..x },
            (false, true) => {
                Item { value: self.modulo(x.value, 9.into())?, bound: Bound::exact(8.0, 0) }
            }
            (true, false) => suits(x.bound.is_exact()).map(|()| x)?,
            _ => x,
        };
        let value = self.b.cast(x.value, dtype)?;
        self.item(value, x.bound)
    }

    /// A value within [`Bound::DATA`] that depends on `x`.
    pub(super) fn settled(&mut self, x: Item) -> Made {
        suits(x.bound.is_exact())?;
        let mut x = self.clamped(x, Bound::DATA.magnitude)?;
        if x.bound.fraction_bits > Bound::DATA.fraction_bits {
            x.value = self.b.unary(UnaryOp::Floor, x.value)?;
        }
        self.item(x.value, Bound::DATA)
    }

    /// Distinct axes in ascending order, at least one.
    pub(super) fn some_axes(&mut self, rank: usize) -> Vec<usize> {
        let sure = if self.one_in(2) { rank - 1 } else { self.random.usize(..rank) };
        (0..rank).filter(|&axis| axis == sure || self.one_in(3)).collect()
    }
}
