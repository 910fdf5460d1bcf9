//! Recipes for sizes that depend on data, branches, loops and states.

use fastrand::Rng;
use pdc_compiler::ir::{Builder, CompareOp, DType, Dim, Op, Span, Type, UnaryOp, Value};

use super::{Bound, Failure, Item, Made, Scope, Sizes, suits};

const MAX_DEPTH: usize = 2;
const MAX_TRIPS: i64 = 4;

/// The most by which an iteration lengthens an axis of a carried value.
const GROWTH: i64 = 2;

/// Cuts an axis to a length that depends on data.
pub(super) fn bind(s: &mut Scope) -> Made {
    let (x, axis) = s.pick_axis()?;
    let length = s.shape(x)[axis];
    let count = s.below(length + 1)?;
    let count = s.b.unsqueeze(count, 0)?;
    let symbol = s.b.fresh_symbol("cut", 0, i64::MAX);
    s.b.push(Op::Bind(vec![symbol]), &[count])?;
    let limit = s.limit(length);
    s.world.limits.extend(limit.ok().map(|limit| (symbol.name(), limit)));
    Ok(Item { value: s.b.slice(x.value, axis, Span::new(0, symbol))?, ..x })
}

pub(super) fn state(s: &mut Scope) -> Made {
    let like = s.pick()?;
    let shape = s.ty(like).static_shape().filter(|_| s.depth == 0).ok_or(Failure::Unfit)?;
    let initial = s.tensor(s.dtype(like), &shape);
    let value = s.b.state(&format!("state{}", s.world.states.len()), initial)?;
    s.world.states.push(value);
    s.item(value, Bound::DATA)
}

pub(super) fn branch(s: &mut Scope) -> Made {
    suits(s.depth < MAX_DEPTH)?;
    let condition = s.operand(&Type::scalar(DType::Bool))?.value;
    let captured = s.captures()?;
    let values: Vec<Value> = captured.iter().map(|item| item.value).collect();

    // The first branch chooses the element types and ranks.
    let mut kinds: Vec<Type> = Vec::new();
    let mut graphs = Vec::new();
    let mut outcomes = Vec::new();
    for _ in 0..2 {
        let mut b = s.b.region()?;
        let seed = s.random.u64(..);
        let inputs: Vec<Value> = values.iter().map(|&x| b.parameter(s.b.ty(x).clone())).collect();
        let mut inner = s.inner(&mut b, seed, &captured, &inputs);
        let steps = inner.random.usize(..4);
        inner.grow(steps);
        let results = match &kinds[..] {
            [] => (0..inner.random.usize(1..4)).map(|_| inner.pick()).collect(),
            kinds => kinds.iter().map(|ty| inner.alike(ty)).collect::<Made<Vec<Item>>>(),
        }?;
        kinds = results.iter().map(|&result| inner.ty(result)).collect();
        let outputs: Vec<Value> = results.iter().map(|result| result.value).collect();
        graphs.push(b.finish_graph(&outputs));
        outcomes.push((results, kinds.clone()));
    }
    let results = s.b.choose(condition, &values, graphs.remove(0), graphs.remove(0))?;

    for (at, &result) in results.iter().enumerate() {
        let [then, otherwise] = [0, 1].map(|side| (outcomes[side].0[at], &outcomes[side].1[at]));
        for axis in 0..s.b.rank(result) {
            let sizes = [then.1.shape[axis], otherwise.1.shape[axis]];
            let limit = s.limit(sizes[0].max(sizes[1]))?;
            s.bound_size(s.b.shape(result)[axis], sizes[0], limit);
        }
        s.keep(Item { value: result, bound: then.0.bound.join(otherwise.0.bound) });
    }
    s.pick()
}

/// What an iteration does to a pair of carried values of one type.
#[derive(Clone, Copy, PartialEq)]
enum Change {
    Nothing,
    Update,
    Swap,
    Append,
    AppendAndSwap,
    Shorten,
}

pub(super) fn repeat(s: &mut Scope) -> Made {
    use Change::*;
    suits(s.depth < MAX_DEPTH)?;
    let trips = s.below((MAX_TRIPS + 1).into())?;
    let zero = s.b.scalar(DType::I64, 0);
    let starts = s.b.compare(CompareOp::Less, zero, trips)?;
    let mut initial = vec![trips];
    let mut changes = Vec::new();
    for _ in 0..s.random.usize(1..3) {
        let (first, axis) = s.pick_axis()?;
        let axis = if s.one_in(2) { 0 } else { axis };
        let second = s.operand(&s.ty(first))?;
        let longest = s.shape(first)[axis] + GROWTH * MAX_TRIPS;
        s.has_room(&s.ty(first).with_dim(axis, longest).shape)?;
        initial.extend([s.settled(first)?.value, s.settled(second)?.value]);
        changes.push((s.one_of(&[Nothing, Update, Swap, Append, AppendAndSwap, Shorten]), axis));
    }
    let types: Vec<Type> = initial.iter().map(|&value| s.b.ty(value).clone()).collect();
    let captured = s.captures()?;
    let values: Vec<Value> = captured.iter().map(|item| item.value).collect();

    // The loop's builder is lent out while the body is built.
    let mut outer = std::mem::take(s.b);
    let seed = s.random.u64(..);
    let results = outer.while_loop(starts, &initial, &values, |b, carried, inputs| {
        let mut inner = s.inner(b, seed, &captured, inputs);
        inner.iteration(carried, &types, &changes)
    });
    *s.b = outer;
    for result in results? {
        let item = s.item(result, Bound::DATA)?;
        s.keep(item);
    }
    s.pick()
}

impl Scope<'_> {
    /// An `i64` scalar in `0..end`.
    fn below(&mut self, end: Dim) -> Made<Value> {
        let number = self.operand(&Type::scalar(DType::I64))?;
        let remainder = self.modulo(number.value, end)?;
        Ok(self.b.unary(UnaryOp::Abs, remainder)?)
    }

    fn captures(&mut self) -> Made<Vec<Item>> {
        (0..self.random.usize(1..4)).map(|_| self.pick()).collect()
    }

    fn inner<'s>(
        &'s mut self,
        b: &'s mut Builder,
        seed: u64,
        captured: &[Item],
        inputs: &[Value],
    ) -> Scope<'s> {
        let pool = captured.iter().zip(inputs).map(|(&item, &value)| Item { value, ..item });
        let random = Rng::with_seed(seed);
        let depth = self.depth + 1;
        Scope { b, world: self.world, random, pool: pool.collect(), depth }
    }

    /// A value with the element type and rank of `ty`, and perhaps with other sizes.
    fn alike(&mut self, ty: &Type) -> Made {
        let x = self.pick_where(|other| other.rank() == ty.rank())?;
        self.converted(x, ty.dtype)
    }

    /// Records the limit of `size`, if it is a new symbol in the place of `original`.
    fn bound_size(&mut self, size: Dim, original: Dim, limit: Sizes) {
        if let Some(symbol) = size.as_symbol().filter(|_| size != original) {
            self.world.limits.insert(symbol.name(), limit);
        }
    }

    /// The body of a loop that counts its first value down, and changes the others in pairs.
    fn iteration(
        &mut self,
        carried: &[Value],
        initial: &[Type],
        changes: &[(Change, usize)],
    ) -> Made<(Value, Vec<Value>)> {
        for (&value, initial) in carried.iter().zip(initial) {
            for (axis, &size) in initial.shape.iter().enumerate() {
                let limit = self.limit(size + GROWTH * MAX_TRIPS)?;
                self.bound_size(self.b.shape(value)[axis], size, limit);
            }
            let item = self.item(value, Bound::DATA)?;
            self.keep(item);
        }
        let steps = self.random.usize(..4);
        self.grow(steps);

        let left = self.b.add_scalar(carried[0], -1)?;
        let mut next = vec![left];
        for (pair, &(change, axis)) in carried[1..].chunks(2).zip(changes) {
            let changed = self.attempt(|scope| scope.changed(pair[0], change, axis));
            let changed = changed.ok_or(Failure::Unfit)?;
            let swaps = matches!(change, Change::Swap | Change::AppendAndSwap);
            next.extend(if swaps { [pair[1], changed] } else { [changed, pair[1]] });
        }
        let zero = self.b.scalar(DType::I64, 0);
        Ok((self.b.compare(CompareOp::Less, zero, left)?, next))
    }

    fn changed(&mut self, x: Value, change: Change, axis: usize) -> Made<Value> {
        let ty = self.b.ty(x).clone();
        let length = ty.shape[axis];
        match change {
            Change::Nothing => Ok(x),
            Change::Swap if self.one_in(2) => Ok(x),
            Change::Update | Change::Swap => self.successor(x, &ty),
            Change::Shorten => {
                let skipped = length.min(1);
                Ok(self.b.slice(x, axis, Span::new(skipped, length - skipped))?)
            }
            Change::Append | Change::AppendAndSwap => {
                let tail = if self.one_in(3) {
                    self.b.slice(x, axis, Span::new(0, length.min(GROWTH)))?
                } else {
                    let added = self.random.i64(1..=GROWTH).into();
                    let tail = self.operand(&ty.with_dim(axis, added))?;
                    self.settled(tail)?.value
                };
                Ok(self.b.concat(&[x, tail], axis)?)
            }
        }
    }
}
