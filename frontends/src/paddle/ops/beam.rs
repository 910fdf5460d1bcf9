//! Searching for the best sequences: beam search and Viterbi decoding.

use pdc_ir::formula::of;
use pdc_ir::ragged::{Beam, History, Ragged};
use pdc_ir::{Builder, DType, Dim, Result, Span, Value};
use pdc_ops::loops::repeat;
use pdc_ops::math::log;
use pdc_ops::recurrent::viterbi::Chain;
use pdc_ops::tensor::indexing::take_along;
use pdc_ops::tensor::{flatten, greatest_size, parts, shaped, sizes};

use super::arrays::sequences;
use super::as_matrix;
use crate::items::Item;
use crate::paddle::node::Node;
use crate::paddle::table::{Operator, items, many, one};

pub const OPERATORS: &[Operator] = &[
    items(
        "/ beam_search",
        "pre_ids pre_scores ids scores -> selected_ids selected_scores parent_idx",
        advance,
    ),
    items("/ beam_search_decode", "ids scores -> sentence_ids sentence_scores", backtrack)
        .ignoring("beam_size"),
    one("gather_tree", "ids parents", gather_tree),
    many("viterbi_decode", "x|input transition length -> scores path", viterbi),
    one("crf_decoding", "x|emission transition label length -> viterbi_path", crf),
];

fn advance(b: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let tokens = n.ragged("pre_ids")?;
    let scores = n.ragged("scores")?;
    let levels = if scores.offsets.is_empty() { &tokens.offsets } else { &scores.offsets };
    let level = n.axis("level", 0, levels.len())?;
    // Where each source's prefixes start among the rows.
    let inner = &levels[level + 1..];
    let sources =
        inner.iter().try_fold(levels[level], |outer, &inner| b.gather(inner, 0, outer))?;
    let before = Beam::new(b, &Ragged::new(tokens.rows, [sources]), n.tensor("pre_scores")?)?;

    let mut scores = as_matrix(b, scores.rows, 1)?;
    if !n.flag("is_accumulated", true)? {
        scores = shaped(b, scores, &[b.shape(before.scores)[0], b.shape(scores)[1]], "the scores")?;
        scores = (log(scores) + b.unsqueeze(before.scores, 1)?).build(b)?;
    }
    let candidates = n.optional("ids")?.map(|ids| as_matrix(b, ids, 1)).transpose()?;
    let beam = before.advance(b, candidates, scores, n.count("beam_size")?, n.int("end_id", 0)?)?;
    let grouped = beam.by_parent(b, &before)?;
    let [tokens, scores] = [grouped.rows, beam.scores].map(|vector| b.unsqueeze(vector, 1));
    let parents = b.cast(beam.parents, DType::I32)?;
    Ok(vec![grouped.with_rows(tokens?).into(), grouped.with_rows(scores?).into(), parents.into()])
}

/// Each step's offsets say which prefixes of the step before belong to each source, and how many
/// children each of those has.
fn backtrack(b: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let [tokens, sources, children] = sequences(n, "ids")?[..] else {
        return Err(b.error("the ids of each step must have two levels of offsets"));
    };
    let [tokens, scores, children] = [tokens, sequences(n, "scores")?[0], children].map(|steps| {
        let all = if steps.rank(b)? > 0 { steps.concat(b, 0)? } else { steps.stack(b, 0)? };
        flatten(b, all)
    });
    let tokens = tokens?;
    let scores = scores?;
    let children = children?;
    let sources = sources.stack(b, 0)?;
    let [steps, bounds] = sizes(b, sources, "the offsets")?;
    let entries = b.shape(children)[0];

    let lengths = b.slice(sources, 1, Span::new(bounds - 1, 1))?;
    let lengths = (of(lengths) + 1.0).build(b)?;
    let by_step = Ragged::from_lengths(b, children, lengths)?;
    let firsts = b.slice(by_step.offsets[0], 0, Span::new(0, steps))?;
    let places = (of(b.unsqueeze(firsts, 1)?) + sources).build(b)?;
    let rows = b.gather(children, 0, places)?;
    let [starts, ends] = [0, 1].map(|first| b.slice(rows, 1, Span::new(first, bounds - 1)));
    let counts = b.sub(ends?, starts?)?;

    // Where one step's offsets end, the next one's start again from 0.
    let following = b.pad_axis(children, 0, -entries.min(1), entries.min(1))?;
    let following = b.reshape(following, &[entries])?;
    let broods = (of(following) - children).max(0.0).build(b)?;
    let families = Ragged::from_lengths(b, tokens, broods)?;
    let numbers = by_step.positions(b)?;
    let parents = Ragged::from(numbers).expand(b, &families, 0)?.rows;

    let found = History { tokens, scores, parents, counts }.backtrack(b, n.int("end_id", 0)?)?;
    Ok(vec![found.tokens.clone().into(), found.tokens.with_rows(found.scores).into()])
}

/// Both are `[steps, batch, beam]`.
fn gather_tree(b: &mut Builder, n: &Node) -> Result<Value> {
    let ids = n.tensor("ids")?;
    let shape @ [steps, batch, width] = sizes(b, ids, "the ids")?;
    let parents = shaped(b, n.tensor("parents")?, &shape, "the parents")?;
    let parents = b.cast(parents, DType::I64)?;
    let last = b.iota(&[batch, width], 1)?;
    let [_, paths] =
        repeat(b, steps, [last, ids], [ids, parents], |b, done, [places, paths], given| {
            let time = (of(steps - 1) - done).build(b)?;
            let [tokens, earlier] = given.map(|all| {
                let step = b.gather(all, 0, time)?;
                take_along(b, step, 1, places)
            });
            Ok([earlier?, b.scatter(paths, 0, time, tokens?, None)?])
        })?;
    Ok(paths)
}

/// With tags for the ends, the last row of the transitions scores a start, and the one before a stop.
fn viterbi(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let transitions = n.tensor("transition")?;
    let lengths = n.tensor("length")?;
    let tags = b.size(transitions, 0)?;
    let has_ends = n.flag("include_bos_eos_tag", true)?;
    let [start, stop] = [1, 2].map(|from_end| match has_ends {
        true => b.slice(transitions, 0, Span::new(tags - from_end, 1)),
        false => Ok(b.scalar_like(transitions, 0)),
    });
    let [scores, path] = Chain { transitions, ends: [start?, stop?] }.decode(b, n.x()?, lengths)?;
    let longest = greatest_size(b, of(lengths))?;
    Ok(vec![scores, b.slice(path, 1, Span::new(0, longest))?])
}

/// The first two rows of the transitions score a start and a stop. With labels, it says where the
/// path agrees with them.
fn crf(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.ragged("x")?;
    let all = n.tensor("transition")?;
    let [start, stop, transitions] = parts(b, all, 0, [Dim::ONE, Dim::ONE, b.size(all, 1)?])?;
    let chain = Chain { transitions, ends: [start, stop] };
    let (path, is_inside) = match n.optional("length")? {
        Some(lengths) => {
            let [_, path] = chain.decode(b, x.rows, lengths)?;
            let lengths = b.reshape(lengths, &[b.shape(path)[0], Dim::ONE])?;
            (path, of(b.iota(&[b.shape(path)[1]], 0)?).less(of(lengths).cast(DType::I64)))
        }
        None => {
            let zero = b.scalar_like(x.rows, 0);
            let padded = x.pad(b, None, zero)?;
            let lengths = x.lengths(b)?;
            let [_, path] = chain.decode(b, padded, lengths)?;
            let path = x.with_padded(b, path)?.rows;
            (b.unsqueeze(path, 1)?, of(b.scalar(DType::Bool, true)))
        }
    };
    let Some(labels) = n.optional("label")? else { return Ok(path) };
    let labels = b.reshape(labels, &b.ty(path).shape.clone())?;
    (of(path).equal(labels) & is_inside).cast(DType::I64).build(b)
}
