//! How the two items that the sides of a branch give for one result become one.

use std::collections::HashSet;

use pdc_ir::{Builder, Dim, Result, Symbol, Value};
use pdc_ops::tensor::flatten;

use super::any_rank::{AnyRank, Candidate};
use super::arm::Arm;
use super::item::{Item, Layout};

/// Which rank is the usual one of a result whose rank differs between the sides.
#[derive(Clone, Copy)]
pub enum Usual {
    /// As after PyTorch's `squeeze`, whose axis is mostly of size 1.
    Lower,
    /// That of the side on which the condition holds.
    Then,
}

/// A side of a branch whose outputs are being listed.
pub(super) struct Side {
    pub arm: Arm,
    /// The symbols that mean nothing outside it.
    pub local: HashSet<Symbol>,
    pub outputs: Vec<Value>,
}

/// How a result is made from the outputs of the branch.
pub(super) enum Merge {
    /// It is known at compile time, and needs none.
    Known(Item),
    /// It has this item's structure, with an output for each value.
    Like(Item),
    Ranks(Ranks),
}

/// A tensor whose rank depends on the side. Its outputs are its elements, and then a list of its
/// choice of shape and that shape's sizes.
pub(super) struct Ranks {
    /// The outer value that both sides only reshape, in which case the elements are no output.
    elements: Option<Value>,
    /// One for each rank, without the sizes that only the list has.
    shapes: Vec<Vec<Option<Dim>>>,
    /// Whether each side has one shape, so that the condition is the choice.
    follows_condition: bool,
    usual_rank: usize,
}

impl Merge {
    /// Adds the outputs that the result needs to each side.
    pub fn of(
        b: &mut Builder,
        sides: &mut [Side; 2],
        items: [&Item; 2],
        usual: Usual,
    ) -> Result<Merge> {
        let tensors = [0, 1].map(|side| match items[side] {
            &Item::Tensor(x) => Some(AnyRank::certain(&sides[side].arm.b, x)),
            Item::AnyRank(tensor) => Some(tensor.clone()),
            _ => None,
        });
        let [Some(otherwise), Some(then)] = tensors else { return Merge::like(sides, items) };
        let tensors = [otherwise, then];
        let candidates = [0, 1].map(|side| tensors[side].candidates(&sides[side].arm.b));
        let shapes = merged_shapes(sides, &candidates);
        if shapes.len() > 1 {
            return Ranks::of(sides, &tensors, &candidates, shapes, usual).map(Merge::Ranks);
        }

        let [otherwise, then] = [0, 1].map(|side| {
            sides[side].arm.b.reshape(tensors[side].elements, &candidates[side][0].shape)
        });
        let values = [otherwise?, then?];
        let [otherwise, then] = [0, 1].map(|side| {
            let inner = &sides[side].arm.b;
            inner.known_dims(values[side]).map(|dims| (dims, inner.ty(values[side])))
        });
        if then.is_some()
            && then == otherwise
            && let Some(copy) = b.import_known(&sides[1].arm.b, values[1])?
        {
            return Ok(Merge::Known(copy.into()));
        }
        Merge::like(sides, values.map(Item::from).each_ref())
    }

    fn like(sides: &mut [Side; 2], items: [&Item; 2]) -> Result<Merge> {
        let [otherwise, then] =
            [0, 1].map(|side| Layout::of(&sides[side].arm.b, items[side], &sides[side].local));
        let layout = then?.join(&otherwise?)?;
        let mut conformed = Item::Nothing;
        for (side, item) in sides.iter_mut().zip(items) {
            conformed = layout.conform(&mut side.arm.b, item)?;
            side.outputs.extend(Item::values(std::slice::from_ref(&conformed)));
        }
        Ok(Merge::Like(conformed))
    }

    /// The result, once the branch is in `b`. `next` gives the branch's results one by one.
    pub fn finish(
        self,
        b: &mut Builder,
        condition: Value,
        next: &mut impl FnMut() -> Value,
    ) -> Result<Item> {
        match self {
            Merge::Known(item) => Ok(item),
            Merge::Like(item) => Ok(item.map(&mut |_| next())),
            Merge::Ranks(ranks) => ranks.finish(b, condition, next).map(Item::AnyRank),
        }
    }
}

/// For each rank that a side may give, the sizes that hold outside, whichever side gives it.
fn merged_shapes(sides: &[Side; 2], candidates: &[Vec<Candidate>; 2]) -> Vec<Vec<Option<Dim>>> {
    let mut shapes: Vec<Vec<Option<Dim>>> = Vec::new();
    for (side, candidates) in sides.iter().zip(candidates) {
        for Candidate { shape, .. } in candidates {
            let outside = shape.iter().map(|&size| {
                let mut is_local = false;
                size.for_each_symbol(&mut |symbol| is_local |= side.local.contains(&symbol));
                (!is_local).then_some(size)
            });
            match shapes.iter_mut().find(|merged| merged.len() == shape.len()) {
                Some(merged) => {
                    for (size, own) in merged.iter_mut().zip(outside) {
                        *size = own.filter(|_| own == *size);
                    }
                }
                None => shapes.push(outside.collect()),
            }
        }
    }
    shapes
}

impl Ranks {
    fn of(
        sides: &mut [Side; 2],
        tensors: &[AnyRank; 2],
        candidates: &[Vec<Candidate>; 2],
        shapes: Vec<Vec<Option<Dim>>>,
        usual: Usual,
    ) -> Result<Ranks> {
        let sources = [0, 1].map(|side| sides[side].arm.source_of(tensors[side].elements));
        let elements = sources[0].filter(|_| sources[0] == sources[1]);
        let highest_rank = shapes.iter().map(Vec::len).fold(0, usize::max);
        for ((side, tensor), candidates) in sides.iter_mut().zip(tensors).zip(candidates) {
            if elements.is_none() {
                side.outputs.push(flatten(&mut side.arm.b, tensor.elements)?);
            }
            let mut list = vec![Dim::ZERO; 1 + highest_rank];
            for Candidate { flag, shape } in candidates {
                let flag = if candidates.len() == 1 { Dim::ONE } else { *flag };
                let choice = shapes.iter().take_while(|it| it.len() != shape.len()).count();
                for (sum, &entry) in list.iter_mut().zip([choice.into()].iter().chain(shape)) {
                    *sum = *sum + flag * entry;
                }
            }
            side.outputs.push(side.arm.b.dims(&list)?);
        }
        let usual_rank = match usual {
            Usual::Lower => tensors[0].usual_rank.min(tensors[1].usual_rank),
            Usual::Then => tensors[1].usual_rank,
        };
        let follows_condition = candidates.iter().all(|candidates| candidates.len() == 1);
        Ok(Ranks { elements, shapes, follows_condition, usual_rank })
    }

    fn finish(
        self,
        b: &mut Builder,
        condition: Value,
        next: &mut impl FnMut() -> Value,
    ) -> Result<AnyRank> {
        let elements = self.elements.unwrap_or_else(&mut *next);
        let list = next();
        let choice = match self.follows_condition {
            true => b.read_flag(condition)?,
            false => b.read_sizes(list)?[0],
        };
        let mut shapes = Vec::new();
        for merged in &self.shapes {
            let size = |(axis, size): (usize, &Option<Dim>)| match size {
                Some(size) => Ok(*size),
                None => Ok(b.read_sizes(list)?[1 + axis]),
            };
            shapes.push(merged.iter().enumerate().map(size).collect::<Result<_>>()?);
        }
        Ok(AnyRank { elements, shapes, choice, usual_rank: self.usual_rank })
    }
}
