//! Reshaping a value whose axes are kept in another order.
//!
//! A reshape splits and merges axes within groups of neighbours, and whole groups may lie in any
//! order. So upsampling, or flattening an image to a sequence, leaves the channels last.

use std::ops::Range;

use pdc_ir::{Builder, Dim, Result, inverse_permutation};

use super::{Permuted, permuted};

/// Axes before and after a reshape that hold the same elements.
struct AxisGroup {
    from: Range<usize>,
    to: Range<usize>,
}

pub(super) fn reshape(
    b: &mut Builder,
    kept: &Permuted,
    from: &[Dim],
    to: &[Dim],
) -> Result<Permuted> {
    let place = inverse_permutation(&kept.order);
    let is_long = |axis: &usize| from[*axis] != Dim::ONE;
    let mut groups = groups(from, to);
    groups.sort_by_key(|group| group.from.clone().find(is_long).map(|axis| place[axis]));

    let needed: Vec<usize> = groups.iter().flat_map(|group| group.from.clone()).collect();
    let is_in_place = needed.iter().copied().filter(is_long).map(|axis| place[axis]).is_sorted();
    let value = if is_in_place { kept.value } else { kept.reordered(b, &needed)? };
    let order: Vec<usize> = groups.into_iter().flat_map(|group| group.to).collect();
    Ok(Permuted { value: b.reshape(value, &permuted(to, &order))?, order })
}

/// The finest groups. An axis of size 1 goes with the axis before it.
fn groups(from: &[Dim], to: &[Dim]) -> Vec<AxisGroup> {
    let starts = |shape: &[Dim]| -> Vec<(usize, Dim)> {
        let long = (0..shape.len()).filter(|&axis| shape[axis] != Dim::ONE);
        long.map(|axis| (axis, shape[..axis].iter().product())).collect()
    };
    let targets = starts(to);
    let mut groups = Vec::new();
    let mut start = (0, 0);
    for (axis, before) in starts(from) {
        let mut later = targets.iter().filter(|&&(target, _)| target >= start.1);
        if let Some(&(target, _)) = later.find(|&&(_, product)| product == before) {
            groups.push(AxisGroup { from: start.0..axis, to: start.1..target });
            start = (axis, target);
        }
    }
    groups.push(AxisGroup { from: start.0..from.len(), to: start.1..to.len() });
    groups
}
