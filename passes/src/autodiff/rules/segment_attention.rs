//! The rule of attention within segments: that of attention, for one sequence after another.
//! Padding them to the longest would cost the square of its length for each.

use pdc_ir::formula::of;
use pdc_ir::{Attention, Builder, DType, Dim, ReduceOp, Result, Span, Value};

use super::attention::Rule;
use super::{Share, Site};

pub(super) fn shares(b: &mut Builder, scale: f64, site: &Site) -> Result<Vec<Option<Share>>> {
    let wanted = Vec::from_iter((0..3).filter(|&at| site.wanted[at]));
    let count = b.shape(site.operands[3])[0] - 1;
    let mut carried = vec![b.scalar(DType::I64, 0)];
    for &at in &wanted {
        carried.push(b.full(&b.ty(site.operands[at]).clone(), 0)?);
    }
    let captured = [site.operands, &[site.gradient]].concat();
    let proceed = of(carried[0]).less(count).build(b)?;
    let results = b.while_loop(proceed, &carried, &captured, |b, carried, captured| {
        let &[q, k, v, of_queries, of_keys, g] = captured else { unreachable!("it takes five") };
        let queries = span(b, of_queries, carried[0])?;
        let keys = span(b, of_keys, carried[0])?;
        let spans = [queries, keys, keys];
        let inputs =
            [alone(b, q, queries)?, alone(b, k, keys)?, alone(b, v, keys)?, alone(b, g, queries)?];
        let shares = Rule { op: Attention::new(scale), wanted: &wanted }.at_once(b, &inputs)?;

        let mut next = vec![b.add_scalar(carried[0], 1)?];
        for ((&at, share), &all) in wanted.iter().zip(shares).zip(&carried[1..]) {
            let rows = b.reshape(share, &b.ty(share).shape.clone()[1..])?;
            let places = (of(b.iota(&[spans[at].size], 0)?) + spans[at].start).build(b)?;
            next.push(b.scatter(all, 0, places, rows, Some(ReduceOp::Sum))?);
        }
        of(next[0]).less(count).build(b).map(|proceed| (proceed, next))
    })?;
    let share = |at| wanted.iter().position(|&it| it == at).map(|it| Share::Dense(results[1 + it]));
    Ok((0..site.operands.len()).map(share).collect())
}

/// The rows of the sequence with this number.
fn span(b: &mut Builder, offsets: Value, sequence: Value) -> Result<Span> {
    let both = (of(b.iota(&[Dim::from(2)], 0)?) + sequence).build(b)?;
    let bounds = b.gather(offsets, 0, both)?;
    let bounds = b.read_sizes(bounds)?;
    Ok(Span::new(bounds[0], bounds[1] - bounds[0]))
}

/// Some rows, as a batch of one sequence.
fn alone(b: &mut Builder, x: Value, rows: Span) -> Result<Value> {
    let rows = b.slice(x, 0, rows)?;
    b.unsqueeze(rows, 0)
}
