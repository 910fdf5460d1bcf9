//! Sequences of tensors. The IR has no such type, so they are lists at compile time where their
//! length is fixed, and otherwise a pair of tensors.

use std::collections::HashSet;

use pdc_ir::formula::of;
use pdc_ir::{
    Builder, Condition, DType, Dim, Error, ErrorKind, Op, ReduceOp, Result, Span, Symbol, Type,
    Value,
};
use pdc_ops::tensor::indexing::wrapped;
use pdc_ops::tensor::{
    collapse, flatten, pick, positions, read_size, require_all, serial_numbers, stack, to_indices,
};

/// A list is copied by every change, so a longer one is packed.
pub const MAX_LIST_LENGTH: usize = 1024;

#[derive(Clone, Debug)]
pub enum Sequence {
    List(Vec<Value>),
    Packed(Packed),
}

/// Tensors of one element type and rank.
#[derive(Clone, Debug)]
pub struct Packed {
    /// The elements of each tensor, in any order and perhaps with gaps. It is only appended to.
    pub data: Value,
    /// For each tensor a row of `i64`: where it starts in the data, and then its shape.
    pub table: Value,
    /// The sizes that all the tensors are known to share.
    pub shape: Vec<Option<Dim>>,
}

/// What some tensors have in common.
#[derive(Clone, Debug, PartialEq)]
pub struct Element {
    pub dtype: DType,
    pub shape: Vec<Option<Dim>>,
}

impl Element {
    pub fn of(ty: &Type) -> Element {
        Element { dtype: ty.dtype, shape: ty.shape.iter().copied().map(Some).collect() }
    }

    pub fn join(&self, other: &Element) -> Result<Element> {
        let [(a, a_rank), (b, b_rank)] = [self, other].map(|one| (one.dtype, one.shape.len()));
        if (a, a_rank) != (b, b_rank) {
            let message = format!(
                "a sequence that changes at run time cannot hold both {a} of rank {a_rank} and {b} of rank {b_rank}"
            );
            return Err(Error::new(ErrorKind::Type, message));
        }
        let shared = self.shape.iter().zip(&other.shape).map(|(a, b)| a.filter(|_| a == b));
        Ok(Element { dtype: self.dtype, shape: shared.collect() })
    }

    /// Forgets the sizes that mention some symbols.
    pub fn without(mut self, symbols: &HashSet<Symbol>) -> Element {
        for size in &mut self.shape {
            let mut is_free = true;
            size.inspect(|size| {
                size.for_each_symbol(&mut |one| is_free &= !symbols.contains(&one))
            });
            *size = size.filter(|_| is_free);
        }
        self
    }
}

impl Sequence {
    pub fn length(&self, b: &Builder) -> Dim {
        match self {
            Sequence::List(values) => values.len().into(),
            Sequence::Packed(packed) => b.shape(packed.table)[0],
        }
    }

    /// What its tensors have in common, unless it is an empty list.
    pub fn element(&self, b: &Builder) -> Result<Option<Element>> {
        match self {
            Sequence::List(values) => {
                values.iter().try_fold(None, |all: Option<Element>, &value| {
                    let element = Element::of(b.ty(value));
                    all.as_ref().unwrap_or(&element).join(&element).map(Some)
                })
            }
            Sequence::Packed(Packed { data, shape, .. }) => {
                Ok(Some(Element { dtype: b.dtype(*data), shape: shape.clone() }))
            }
        }
    }

    /// Packs it. `element` must describe each of its tensors.
    pub fn pack(&self, b: &mut Builder, element: &Element) -> Result<Packed> {
        let shape = element.shape.clone();
        let values = match self {
            Sequence::Packed(packed) => return Ok(Packed { shape, ..*packed }),
            Sequence::List(values) => values,
        };
        let mut parts = vec![b.full(&Type::new(element.dtype, [0]), 0)?];
        let mut rows = Vec::new();
        let mut start = Dim::ZERO;
        for &value in values {
            parts.push(flatten(b, value)?);
            rows.push(start);
            rows.extend(b.shape(value));
            start = start + b.ty(value).count();
        }
        let table = b.dims_like(&Type::new(DType::I64, [values.len(), 1 + shape.len()]), &rows)?;
        Ok(Packed { data: b.concat(&parts, 0)?, table, shape })
    }

    fn packed(&self, b: &mut Builder) -> Result<Packed> {
        let element = self.element(b)?.ok_or_else(|| b.error("the sequence is empty"))?;
        self.pack(b, &element)
    }

    /// The list and a place in it, if both are known. `beyond` allows the place after the end.
    fn known_place(
        &self,
        b: &Builder,
        position: Value,
        beyond: bool,
    ) -> Option<(Vec<Value>, usize)> {
        let Sequence::List(values) = self else { return None };
        let position = b.known_dims(position)?[0].as_constant()?;
        let length = values.len() as i64;
        let place = if position < 0 { position + length } else { position };
        (0..length + i64::from(beyond)).contains(&place).then(|| (values.clone(), place as usize))
    }

    /// The tensor at a scalar position, which counts from the end if it is negative.
    pub fn get(&self, b: &mut Builder, position: Value) -> Result<Value> {
        if let Some((values, place)) = self.known_place(b, position, false) {
            return Ok(values[place]);
        }
        let Packed { data, table, shape } = self.packed(b)?;
        let row = b.gather(table, 0, position)?;
        let shape = complete(b, &shape, |b| b.slice(row, 0, Span::new(1, shape.len())))?;
        let indices = (of(pick(b, row, 0, 0)?) + serial_numbers(b, &shape)?).build(b)?;
        b.gather(data, 0, indices)
    }

    /// With a tensor added at the end.
    pub fn push(&self, b: &mut Builder, x: Value) -> Result<Sequence> {
        if let Sequence::List(values) = self
            && values.len() < MAX_LIST_LENGTH
        {
            return Ok(Sequence::List([values, &[x][..]].concat()));
        }
        let (packed, data, row) = self.stow(b, x)?;
        let table = b.concat(&[packed.table, row], 0)?;
        Ok(Sequence::Packed(Packed { data, table, ..packed }))
    }

    /// With a tensor in place of that at a scalar position, or added if the position is the length.
    pub fn set(&self, b: &mut Builder, position: Value, x: Value) -> Result<Sequence> {
        let length = self.length(b);
        let position = to_indices(b, position)?;
        if b.known_dims(position) == Some(vec![length]) {
            return self.push(b, x);
        }
        if let Some((mut values, place)) = self.known_place(b, position, false) {
            values[place] = x;
            return Ok(Sequence::List(values));
        }
        let (packed, data, row) = self.stow(b, x)?;
        let added = (of(position) + 1.0 - length).max(0.0).build(b)?;
        let added = read_size(b, added)?;
        b.require(Condition::at_most(added, 1), "a write leaves a gap in the sequence")?;
        let rows = b.broadcast(row, &[added, b.shape(row)[1]])?;
        let table = b.concat(&[packed.table, rows], 0)?;
        let row = flatten(b, row)?;
        let table = b.scatter(table, 0, position, row, None)?;
        Ok(Sequence::Packed(Packed { data, table, ..packed }))
    }

    /// The packed form that can hold `x` too, its data with `x` added, and the table's row for `x`.
    fn stow(&self, b: &mut Builder, x: Value) -> Result<(Packed, Value, Value)> {
        let element = Element::of(b.ty(x));
        let element = self.element(b)?.as_ref().unwrap_or(&element).join(&element)?;
        let packed = self.pack(b, &element)?;
        let row = [b.shape(packed.data), b.shape(x)].concat();
        let row = b.dims_like(&Type::new(DType::I64, [1, row.len()]), &row)?;
        let flat = flatten(b, x)?;
        let data = b.concat(&[packed.data, flat], 0)?;
        Ok((packed, data, row))
    }

    /// With a tensor added before a position.
    pub fn insert(&self, b: &mut Builder, position: Value, x: Value) -> Result<Sequence> {
        if let Some((mut values, place)) = self.known_place(b, position, true)
            && values.len() < MAX_LIST_LENGTH
        {
            values.insert(place, x);
            return Ok(Sequence::List(values));
        }
        let length = self.length(b);
        let position = to_indices(b, position)?;
        // -1 is the last place but one among the `length + 1` that there are.
        let shifted = (of(position) - of(position).less(0.0).cast(DType::I64)).build(b)?;
        let place = wrapped(b, shifted, length + 1)?;
        let row = b.iota(&[length + 1], 0)?;
        let earlier = of(row) - of(place).less(row).cast(DType::I64);
        let rows = of(place).equal(row).select(length, earlier).build(b)?;
        self.push(b, x)?.reorder(b, rows)
    }

    /// Without the tensor at a position.
    pub fn erase(&self, b: &mut Builder, position: Value) -> Result<Sequence> {
        if let Some((mut values, place)) = self.known_place(b, position, false) {
            values.remove(place);
            return Ok(Sequence::List(values));
        }
        let length = self.length(b);
        let place = wrapped(b, position, length)?;
        let row = b.iota(&[length - 1], 0)?;
        let rows = (of(row) + of(place).at_most(row).cast(DType::I64)).build(b)?;
        self.reorder(b, rows)
    }

    /// The tensors at some positions.
    pub fn reorder(&self, b: &mut Builder, rows: Value) -> Result<Sequence> {
        let packed = self.packed(b)?;
        Ok(Sequence::Packed(Packed { table: b.gather(packed.table, 0, rows)?, ..packed }))
    }

    /// The rank of its first tensor.
    pub fn rank(&self, b: &Builder) -> Result<usize> {
        match self {
            Sequence::Packed(packed) => Ok(packed.shape.len()),
            Sequence::List(values) => values
                .first()
                .map(|&first| b.rank(first))
                .ok_or_else(|| b.error("the sequence is empty")),
        }
    }

    /// Its tensors joined along a new axis.
    pub fn stack(&self, b: &mut Builder, axis: usize) -> Result<Value> {
        let packed = match self {
            Sequence::List(values) => return stack(b, values, axis),
            Sequence::Packed(packed) => packed,
        };
        let shape = packed.common_shape(b, &packed.shape)?;
        let starts = pick(b, packed.table, 1, 0)?;
        let starts =
            b.reshape(starts, &[vec![self.length(b)], vec![Dim::ONE; shape.len()]].concat())?;
        let indices = (of(starts) + serial_numbers(b, &shape)?).build(b)?;
        let stacked = b.gather(packed.data, 0, indices)?;
        b.move_axis(stacked, 0, axis)
    }

    /// Its tensors joined along one of their axes.
    pub fn concat(&self, b: &mut Builder, axis: usize) -> Result<Value> {
        match self {
            Sequence::List(values) => b.concat(values, axis),
            Sequence::Packed(packed) if packed.shape[axis].is_none() => {
                packed.concat_ragged(b, axis)
            }
            Sequence::Packed(_) => {
                let stacked = self.stack(b, axis)?;
                let mut shape = b.shape(stacked).to_vec();
                let count = shape.remove(axis);
                shape[axis] = shape[axis] * count;
                b.reshape(stacked, &shape)
            }
        }
    }
}

/// A shape whose unknown sizes are read from a vector, which is built only if there are any.
fn complete(
    b: &mut Builder,
    shape: &[Option<Dim>],
    sizes: impl FnOnce(&mut Builder) -> Result<Value>,
) -> Result<Vec<Dim>> {
    if let Some(shape) = shape.iter().copied().collect() {
        return Ok(shape);
    }
    let sizes = sizes(b)?;
    let read = b.read_sizes(sizes)?;
    Ok(shape.iter().zip(read).map(|(known, read)| known.unwrap_or(read)).collect())
}

impl Packed {
    /// Completes `shape`. All tensors must agree on the sizes that it lacks.
    fn common_shape(&self, b: &mut Builder, shape: &[Option<Dim>]) -> Result<Vec<Dim>> {
        b.require(Condition::at_most(1, b.shape(self.table)[0]), "the sequence is empty")?;
        complete(b, shape, |b| {
            let shapes = b.slice(self.table, 1, Span::new(1, shape.len()))?;
            let first = pick(b, shapes, 0, 0)?;
            let is_known: Vec<bool> = shape.iter().map(Option::is_some).collect();
            let is_known = b.constant(pdc_ir::Tensor::vector(&is_known));
            require_all(
                b,
                of(shapes).equal(first) | is_known,
                "the tensors to join differ in shape",
            )?;
            Ok(first)
        })
    }

    fn concat_ragged(&self, b: &mut Builder, axis: usize) -> Result<Value> {
        let starts = pick(b, self.table, 1, 0)?;
        let lengths = pick(b, self.table, 1, 1 + axis)?;
        let total = collapse(b, ReduceOp::Sum, lengths, &[0])?;
        let total = read_size(b, total)?;
        let mut shape = self.shape.clone();
        shape[axis] = Some(total);
        let shape = self.common_shape(b, &shape)?;
        let outer: Dim = shape[..axis].iter().product();
        let inner: Dim = shape[axis + 1..].iter().product();

        // The tensor that a place on the axis comes from is the number that end at or before it.
        let running_sum = Op::Scan { op: ReduceOp::Sum, axis: 0 };
        let ends = b.apply(running_sum.clone(), &[lengths])?;
        let zeros = b.full(&Type::new(DType::I64, [total + 1]), 0)?;
        let ones = b.full(&b.ty(ends).clone(), 1)?;
        let marks = b.scatter(zeros, 0, ends, ones, Some(ReduceOp::Sum))?;
        let marks = b.slice(marks, 0, Span::new(0, total))?;
        let owners = b.apply(running_sum, &[marks])?;
        let owners = b.unsqueeze(owners, 1)?;

        let [start, length, end] =
            [starts, lengths, ends].map(|column| b.gather(column, 0, owners));
        let start = start?;
        let length = length?;
        let end = end?;
        let within = of(positions(b, 3, 1, total)?) - end + length;
        let line = of(positions(b, 3, 0, outer)?) * length + within;
        let indices = (line * inner + positions(b, 3, 2, inner)? + start).build(b)?;
        let joined = b.gather(self.data, 0, indices)?;
        b.reshape(joined, &shape)
    }
}
