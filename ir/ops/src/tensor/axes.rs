//! Operators whose axes may be known only at run time.
//!
//! The axes of an op are constants. So where a tensor lists the axes, the operand is reshaped to
//! sizes that the run works out, and the op works on fixed axes of that shape.

use pdc_ir::formula::of;
use pdc_ir::{Builder, DType, Dim, Op, ReduceOp, Result, Span, Type, Value};

use super::lists::{read_lists, to_list};
use super::reduce::require_all;

/// A set of the axes of a tensor.
#[derive(Clone)]
pub enum Axes {
    /// Distinct axes, in the order that the model lists them.
    Fixed(Vec<usize>),
    /// An `i64` vector of so many axes, which count from the end if they are negative.
    Data(Value, usize),
}

impl Axes {
    /// The axes that a tensor of integers lists, out of `rank`.
    pub fn listed(b: &mut Builder, list: Value, rank: usize) -> Result<Axes> {
        let (list, count) = to_list(b, list)?;
        if count > rank {
            return Err(b.error(format!("a tensor of rank {rank} does not have {count} axes")));
        }
        let known = b.known_tensor(list).and_then(|tensor| tensor.to_vec::<i64>());
        match known {
            _ if count == 0 => Ok(Axes::Fixed(Vec::new())),
            Some(axes) => wrap_axes(&axes, rank).map(Axes::Fixed),
            None => Ok(Axes::Data(list, count)),
        }
    }

    /// The first `count` axes.
    pub fn first(count: usize) -> Axes {
        Axes::Fixed((0..count).collect())
    }

    /// How many axes there are.
    pub fn len(&self) -> usize {
        match self {
            Axes::Fixed(axes) => axes.len(),
            Axes::Data(_, count) => *count,
        }
    }

    /// Whether there are no axes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Extends lists that have an entry for each of these axes to all the axes of the tensor. Each
    /// list comes with the defaults that the other axes get.
    pub fn extend_lists<const N: usize>(
        &self,
        b: &mut Builder,
        lists: [(Value, Vec<Dim>); N],
    ) -> Result<[Vec<Dim>; N]> {
        let mut vectors = lists.each_ref().map(|(list, _)| *list);
        for (vector, (_, defaults)) in vectors.iter_mut().zip(&lists) {
            let (list, length) = to_list(b, *vector)?;
            if length != self.len() {
                return Err(b.error(format!("{length} entries do not fit {} axes", self.len())));
            }
            *vector = list;
            if let Axes::Data(axes, _) = *self {
                let defaults = b.dims(defaults)?;
                *vector = b.scatter(defaults, 0, axes, list, None)?;
            }
        }
        let entries = read_lists(b, vectors, i64::MIN)?;
        let Axes::Fixed(axes) = self else { return Ok(entries) };
        let mut extended = lists.map(|(_, defaults)| defaults);
        for (extended, entries) in extended.iter_mut().zip(entries) {
            for (&axis, entry) in axes.iter().zip(entries) {
                let rank = extended.len();
                *extended.get_mut(axis).ok_or_else(|| no_axis(axis as i64, rank))? = entry;
            }
        }
        Ok(extended)
    }
}

fn no_axis(axis: i64, rank: usize) -> pdc_ir::Error {
    let message = format!("a tensor of rank {rank} has no axis {axis}");
    pdc_ir::Error::new(pdc_ir::ErrorKind::Type, message)
}

/// One of `rank` axes, counting from the end if it is negative.
pub fn wrap_axis(axis: i64, rank: usize) -> Result<usize> {
    let count = rank as i64;
    let exists = (-count..count).contains(&axis);
    exists.then(|| axis.rem_euclid(count) as usize).ok_or_else(|| no_axis(axis, rank))
}

/// Distinct axes, each as for [`wrap_axis`], in the order given.
pub fn wrap_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut wrapped = Vec::new();
    for &axis in axes {
        let axis = wrap_axis(axis, rank)?;
        if wrapped.contains(&axis) {
            let message = format!("the axes {axes:?} repeat");
            return Err(pdc_ir::Error::new(pdc_ir::ErrorKind::Type, message));
        }
        wrapped.push(axis);
    }
    Ok(wrapped)
}

/// For each of `rank` axes, whether the list has it.
fn membership(b: &mut Builder, list: Value, rank: usize) -> Result<Value> {
    let zeros = b.full(&Type::new(DType::I64, [rank]), 0)?;
    let ones = b.full(&b.ty(list).clone(), 1)?;
    let counts = b.scatter(zeros, 0, list, ones, Some(ReduceOp::Sum))?;
    require_all(b, of(counts).at_most(1.0), "the axes repeat")?;
    b.cast(counts, DType::Bool)
}

/// The positions of the first `count` flags that are not set.
fn unset(b: &mut Builder, flags: Value, count: usize) -> Result<Value> {
    let keys = b.cast(flags, DType::I32)?;
    let order = b.apply(Op::ArgSort { axis: 0, descending: false }, &[keys])?;
    b.slice(order, 0, Span::new(0, count))
}

fn reshape_to_data(b: &mut Builder, x: Value, sizes: Value) -> Result<Value> {
    let shape = b.read_sizes(sizes)?;
    b.reshape(x, &shape)
}

/// Removes axes, which must have size 1.
pub fn squeeze(b: &mut Builder, x: Value, axes: &Axes) -> Result<Value> {
    let (list, count) = match axes {
        Axes::Fixed(axes) => return b.squeeze(x, axes),
        &Axes::Data(list, count) => (list, count),
    };
    let shape = b.shape(x).to_vec();
    let sizes = b.dims(&shape)?;
    let removed = b.gather(sizes, 0, list)?;
    require_all(b, of(removed).equal(1.0), "an axis to remove does not have size 1")?;
    let is_removed = membership(b, list, shape.len())?;
    let kept = unset(b, is_removed, shape.len() - count)?;
    let sizes = b.gather(sizes, 0, kept)?;
    reshape_to_data(b, x, sizes)
}

/// Inserts axes of size 1, which `axes` name by their place in the result.
pub fn unsqueeze(b: &mut Builder, x: Value, axes: &Axes) -> Result<Value> {
    let mut shape = b.shape(x).to_vec();
    let rank = shape.len() + axes.len();
    match axes {
        Axes::Fixed(axes) => {
            let inserted = (0..rank).filter(|axis| axes.contains(axis));
            inserted.for_each(|axis| shape.insert(axis, Dim::ONE));
            b.reshape(x, &shape)
        }
        &Axes::Data(list, _) => {
            let is_new = membership(b, list, rank)?;
            let places = unset(b, is_new, shape.len())?;
            let ones = b.dims(&vec![Dim::ONE; rank])?;
            let sizes = b.dims(&shape)?;
            let sizes = b.scatter(ones, 0, places, sizes, None)?;
            reshape_to_data(b, x, sizes)
        }
    }
}

/// Applies a reduction that takes fixed axes and keeps them with size 1.
///
/// For axes that are data, each axis is split in two, kept and reduced, of which one has size 1.
pub fn reduce_along(
    b: &mut Builder,
    x: Value,
    axes: &Axes,
    reduce: impl FnOnce(&mut Builder, Value, &[usize]) -> Result<Value>,
) -> Result<Value> {
    let list = match axes {
        Axes::Fixed(axes) => return reduce(b, x, axes),
        &Axes::Data(list, _) => list,
    };
    let shape = b.shape(x).to_vec();
    let sizes = b.dims(&shape)?;
    let is_reduced = membership(b, list, shape.len())?;
    let kept = of(is_reduced).select(1.0, sizes).build(b)?;
    let reduced = of(is_reduced).select(sizes, 1.0).build(b)?;
    let [kept, reduced] = read_lists(b, [kept, reduced], 0)?;
    let pairs: Vec<Dim> = kept.iter().zip(reduced).flat_map(|(&kept, gone)| [kept, gone]).collect();
    let split = b.reshape(x, &pairs)?;
    let result = reduce(b, split, &Vec::from_iter((1..pairs.len()).step_by(2)))?;
    b.reshape(result, &kept)
}

/// Applies a function that keeps the shape, along the one axis that `axis` holds.
///
/// For an axis that is data, the tensor is viewed as what is before it, itself, and what is after.
pub fn map_along(
    b: &mut Builder,
    x: Value,
    axis: Value,
    map: impl FnOnce(&mut Builder, Value, usize) -> Result<Value>,
) -> Result<Value> {
    let shape = b.shape(x).to_vec();
    let axis = match Axes::listed(b, axis, shape.len())? {
        Axes::Fixed(axes) if axes.len() == 1 => return map(b, x, axes[0]),
        Axes::Data(axis, 1) => b.apply(Op::WrapIndex(shape.len().into()), &[axis])?,
        _ => return Err(b.error("there must be exactly one axis")),
    };
    let sizes = b.dims(&shape)?;
    let position = b.iota(&[shape.len().into()], 0)?;
    let mut parts = Vec::new();
    for belongs in [of(position).less(axis), of(position).equal(axis), of(axis).less(position)] {
        let factors = belongs.select(sizes, 1.0).build(b)?;
        parts.push(b.reduce(ReduceOp::Product, factors, &[0])?);
    }
    let sizes = b.concat(&parts, 0)?;
    let view = reshape_to_data(b, x, sizes)?;
    let result = map(b, view, 1)?;
    b.reshape(result, &shape)
}
