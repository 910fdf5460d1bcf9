//! The steps that mutations of decoded models are made of.

use fastrand::Rng;

const EXTREME_INTEGERS: &[i64] =
    &[1 << 20, 1 << 31, 1 << 40, 1 << 62, -(1 << 40), i64::MAX - 1, i64::MAX, i64::MIN];
pub const FLOATS: &[f32] = &[0.0, 0.5, 1.0, 2.0, -1.0, 1e-30, 1e12, 1e30, f32::INFINITY, f32::NAN];

/// Drops, blanks, repeats or swaps entries.
pub fn rearrange<T: Clone + Default>(list: &mut Vec<T>, rng: &mut Rng) -> Option<()> {
    let first = rng.choice(0..list.len())?;
    let second = rng.usize(..list.len());
    match rng.u8(..6) {
        0 => list.truncate(first),
        1 => drop(list.remove(first)),
        2 => list[first] = T::default(),
        3 => list[first] = list[second].clone(),
        4 => list.push(list[first].clone()),
        _ => list.swap(first, second),
    }
    Some(())
}

pub fn integer(rng: &mut Rng) -> i64 {
    match rng.u8(..4) {
        0 => EXTREME_INTEGERS[rng.usize(..EXTREME_INTEGERS.len())],
        1 => rng.i64(-4..9),
        _ => rng.i64(0..3),
    }
}

pub fn pick<'a, T>(list: &'a mut [T], rng: &mut Rng) -> Option<&'a mut T> {
    rng.choice(list)
}
