//! Rotary position embeddings.
//!
//! Each element becomes `x * cos + partner * sign * sin`, where its partner is the other element of
//! its pair. The partners are picked and not concatenated, so the whole rotation fuses into whatever
//! reads it, such as attention or the append to a cache.

use pdc_ir::formula::of;
use pdc_ir::{Builder, Condition, Dim, Result, Tensor, Value};

use crate::math::widen;
use crate::tensor::sizes;

/// Turns pairs of the first elements of each head of `x[batch, length, heads, width]` by angles
/// whose `cos` and `sin` broadcast to `[batch, length, pairs]`. A pair is two neighbours if
/// `interleaved`, or else from the two halves.
pub fn rotate(
    b: &mut Builder,
    x: Value,
    [cos, sin]: [Value; 2],
    pairs: Dim,
    interleaved: bool,
) -> Result<Value> {
    let [batch, length, _, width] = sizes(b, x, "the input")?;
    let message = format!("the heads of {} do not hold {pairs} pairs", b.ty(x));
    b.require(Condition::at_most(0, pairs), &message)?;
    b.require(Condition::at_most(pairs * 2, width), message)?;
    let pairing = Pairing { pairs, width, interleaved };
    let wide = widen(b, x)?;
    let dtype = b.dtype(wide);

    let mut for_each_element = |table: Value| {
        let [.., given] = sizes::<3>(b, table, "a table of rotations")?;
        b.require_equal(given, pairs, &format!("{} does not turn {pairs} pairs", b.ty(table)))?;
        let table = b.cast(table, dtype)?;
        let table = b.broadcast(table, &[batch, length, pairs])?;
        let outer = [batch, length, Dim::ONE];
        let table = b.reshape(table, &[&outer[..], &pairing.axes(pairs, Dim::ONE)].concat())?;
        pairing.spread(b, table)
    };
    let cos = for_each_element(cos)?;
    let sin = for_each_element(sin)?;
    let signs = b.constant(Tensor::vector(&[-1_f32, 1.0]).cast(dtype));
    let signs = b.reshape(signs, &pairing.axes(Dim::ONE, 2.into()))?;
    let signs = pairing.spread(b, signs)?;

    let partners = pairing.partners(b, wide)?;
    let mut turned = of(wide) * cos + of(partners) * signs * sin;
    if !pairing.is_whole() {
        turned = of(b.iota(&[width], 0)?).less(pairs * 2).select(turned, wide);
    }
    turned.cast(b.dtype(x)).build(b)
}

/// How the first elements of a head make pairs.
#[derive(Clone, Copy)]
struct Pairing {
    pairs: Dim,
    width: Dim,
    interleaved: bool,
}

impl Pairing {
    fn is_whole(self) -> bool {
        self.pairs * 2 == self.width
    }

    /// Puts the axis that counts pairs, and that which counts their members, in their order.
    fn axes(self, pairs: Dim, members: Dim) -> [Dim; 2] {
        if self.interleaved { [pairs, members] } else { [members, pairs] }
    }

    /// Makes the last two [`axes`](Self::axes) of a table one as wide as a head.
    fn spread(self, b: &mut Builder, table: Value) -> Result<Value> {
        let outer = b.shape(table)[..b.rank(table) - 2].to_vec();
        let table = b.broadcast(table, &[&outer[..], &self.axes(self.pairs, 2.into())].concat())?;
        let table = b.reshape(table, &[&outer[..], &[self.pairs * 2]].concat())?;
        b.pad_axis(table, outer.len(), Dim::ZERO, self.width - self.pairs * 2)
    }

    /// The other member of each element's pair. An element of no pair gets any partner.
    fn partners(self, b: &mut Builder, x: Value) -> Result<Value> {
        let shape = b.shape(x).to_vec();
        let split = |inner: [Dim; 2]| [&shape[..3], &inner[..]].concat();
        if self.is_whole() || (self.interleaved && self.width.modulo(2) == Dim::ZERO) {
            let members = b.reshape(x, &split(self.axes(self.width.floor_div(2), 2.into())))?;
            let swapped = b.reverse(members, if self.interleaved { 4 } else { 3 })?;
            return b.reshape(swapped, &shape);
        }
        let run = self.run();
        let count = self.width.floor_div(run);
        let half = self.pairs.floor_div(run);
        let own = b.iota(&[count], 0)?;
        let other = match self.interleaved {
            true => of(own) + 1.0 - of(own) % 2.0 * 2.0,
            false => of(own).less(half).select(of(own) + half, of(own) - half),
        };
        let picks = of(own).less(half * 2).select(other, own).build(b)?;
        let runs = b.reshape(x, &split([count, run]))?;
        let picked = b.gather(runs, 3, picks)?;
        b.reshape(picked, &shape)
    }

    /// How many adjacent elements are sure to have adjacent partners, which one vector can load.
    fn run(self) -> Dim {
        match (self.pairs.as_size(), self.width.as_size()) {
            (Some(pairs @ 1..), Some(width)) if !self.interleaved => {
                (1_usize << (pairs | width).trailing_zeros()).into()
            }
            _ => Dim::ONE,
        }
    }
}
