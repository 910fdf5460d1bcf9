//! Removing the axes of size 1, when sizes are known only at run time.

use pdc_ir::{Builder, Dim, Op, Result, Value};

use super::any_rank::AnyRank;
use super::item::Item;

/// Removes every axis of size 1. Usually the sizes that are known only at run time are not 1.
pub fn squeeze_ones(b: &mut Builder, x: Value) -> Result<Item> {
    let mut kept = b.shape(x).to_vec();
    kept.retain(|size| b.decide(size.equal_flag(1)) != Some(true));
    let is_open = |size: &Dim| b.decide(size.equal_flag(1)).is_none();
    let (Some(first), Some(last)) = (kept.iter().position(is_open), kept.iter().rposition(is_open))
    else {
        return b.reshape(x, &kept).map(Item::from);
    };
    // Only the sizes from the first that may go to the last can change places.
    let moving = &kept[first..=last];
    let (open, staying): (Vec<Dim>, Vec<Dim>) = moving.iter().copied().partition(is_open);
    let flag = |size: &Dim| if is_open(size) { size.equal_flag(1) } else { Dim::ZERO };
    let flags: Vec<Dim> = moving.iter().map(flag).collect();

    let with_middle = |middle: &[Dim]| [&kept[..first], middle, &kept[last + 1..]].concat();
    let mut shapes = vec![kept.clone()];
    if open.len() > 1 {
        let sizes = with_flagged_last(b, moving, &flags)?;
        shapes.extend((1..open.len()).map(|gone| with_middle(&sizes[..sizes.len() - gone])));
    }
    shapes.push(with_middle(&staying));
    let choice = flags.into_iter().sum();
    Ok(Item::AnyRank(AnyRank { elements: x, shapes, choice, usual_rank: kept.len() }))
}

/// The sizes whose flags are 0, in order, and then the others.
fn with_flagged_last(b: &mut Builder, sizes: &[Dim], flags: &[Dim]) -> Result<Vec<Dim>> {
    let flags = b.dims(flags)?;
    let order = b.apply(Op::ArgSort { axis: 0, descending: false }, &[flags])?;
    let sizes = b.dims(sizes)?;
    let sorted = b.gather(sizes, 0, order)?;
    b.read_sizes(sorted)
}
