//! Branches whose results may be sequences and optionals, or differ in rank.

use std::collections::{BTreeSet, HashSet};

use pdc_ir::{Builder, Result, Symbol, Value};

use super::arm::Arm;
use super::item::{Item, local_symbols, same_count};
use super::merge::{Merge, Side, Usual};

/// Ends a branch on a `bool` scalar, and gives the items of the side that it chooses. Each side
/// comes with its items, and the one for `false` is first.
pub fn join(
    b: &mut Builder,
    condition: Value,
    sides: [(Arm, Vec<Item>); 2],
    usual: Usual,
) -> Result<Vec<Item>> {
    let [(otherwise, otherwise_items), (then, then_items)] = sides;
    same_count(then_items.len(), otherwise_items.len())?;
    let mut sides = [otherwise, then].map(|arm| {
        let local: HashSet<Symbol> = local_symbols(&arm.b);
        Side { arm, local, outputs: Vec::new() }
    });
    let mut merges = Vec::new();
    for items in otherwise_items.iter().zip(&then_items) {
        merges.push(Merge::of(b, &mut sides, items.into(), usual)?);
    }

    let captured = sides.iter().flat_map(|side| side.arm.captured());
    let captured = Vec::from_iter(BTreeSet::from_iter(captured));
    let [otherwise, then] = sides.map(|side| side.arm.finish(b, &captured, &side.outputs));
    let mut results = b.choose(condition, &captured, then, otherwise)?.into_iter();
    let mut next = || results.next().expect("a branch has a result for each output of its sides");
    merges.into_iter().map(|merge| merge.finish(b, condition, &mut next)).collect()
}

/// Gives the items of `build(builder, side, captured)` for the side that a `bool` scalar chooses.
/// A tensor whose rank differs between the sides comes as an [`Item::AnyRank`].
pub fn branch_of_any_rank(
    b: &mut Builder,
    condition: Value,
    captured: &[Item],
    build: impl Fn(&mut Builder, bool, Vec<Item>) -> Result<Vec<Item>>,
) -> Result<Vec<Item>> {
    let flag = b.known_dims(condition).map(|dims| dims[0]);
    if let Some(side) = flag.and_then(|flag| b.decide(flag)) {
        return build(b, side, captured.to_vec());
    }
    let side = |holds| -> Result<_> {
        let mut arm = Arm::open(b, flag, holds)?;
        let captured = captured.iter().map(|item| arm.capture(b, item)).collect();
        let items = build(&mut arm.b, holds, captured)?;
        Ok((arm, items))
    };
    let then = side(true)?;
    let otherwise = side(false)?;
    join(b, condition, [otherwise, then], Usual::Lower)
}

/// Like [`branch_of_any_rank`], for a program that needs each result in one rank. Where ranks
/// differ, sizes alone must choose the side, and a run that would give the higher rank fails.
pub fn branch(
    b: &mut Builder,
    condition: Value,
    captured: &[Item],
    build: impl Fn(&mut Builder, bool, Vec<Item>) -> Result<Vec<Item>>,
) -> Result<Vec<Item>> {
    let is_data = b.known_dims(condition).is_none();
    let items = branch_of_any_rank(b, condition, captured, build)?;
    let settle = |item| match item {
        Item::AnyRank(_) if is_data => Err(b.error("a value has another rank on each path")),
        Item::AnyRank(tensor) => tensor.settle(b, "a result", None).map(Item::from),
        item => Ok(item),
    };
    items.into_iter().map(settle).collect()
}
