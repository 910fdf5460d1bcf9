//! Beam search, and the loss over a beam.

use pdc_compiler::ir::formula::of;
use pdc_compiler::ir::ragged::{BeamSearch, Expansion, cross_entropy_over_beam};
use pdc_compiler::ir::{Op, Span};

use crate::*;

const TOKENS: usize = 3;
const END: usize = 0;
const MAX_LENGTH: usize = 4;

/// A model whose state is its logits, to which each token adds a row of a table.
fn search(width: usize) -> Program {
    build(|b| {
        let first = b.input("first", floats("batch", TOKENS))?;
        let table = b.input("table", Type::new(DType::F32, [TOKENS, TOKENS]))?;
        let start = b.full(&Type::new(DType::I64, [Dim::named("batch")]), END as i64)?;
        let search = BeamSearch::new(width, END as i64, MAX_LENGTH);
        let found =
            search.starting(&[first]).capturing(&[table]).run(b, start, |b, prefixes| {
                let added = b.gather(prefixes.captured[0], 0, prefixes.tokens.rows)?;
                let logits = (of(prefixes.states[0]) * -0.7 + added).build(b)?;
                Ok((b.apply(Op::LogSoftmax { axis: 1 }, &[logits])?, vec![logits]))
            })?;
        found.tokens.output(b, "tokens")?;
        b.output("totals", found.totals)
    })
}

fn score(first: &Row, table: &[Row], tokens: &[usize]) -> f64 {
    let mut logits = first.clone();
    let mut last = END;
    let mut total = 0.0;
    for &token in tokens {
        logits =
            logits.iter().zip(&table[last]).map(|(logit, added)| added - 0.7 * logit).collect();
        (last, total) = (token, total + softmax(&logits)[token].ln());
    }
    total
}

/// Scores every extension from scratch. With no limit on the width, that is every sequence.
fn best(width: usize, score: impl Fn(&[usize]) -> f64) -> Vec<Vec<usize>> {
    let extend = |prefix: &Vec<usize>| match prefix.last() {
        Some(&END) => vec![prefix.clone()],
        _ => (0..TOKENS).map(|token| [&prefix[..], &[token]].concat()).collect(),
    };
    (0..MAX_LENGTH).fold(vec![Vec::new()], |beam, _| {
        let mut next: Vec<Vec<usize>> = beam.iter().flat_map(extend).collect();
        next.sort_by(|a, b| score(b).total_cmp(&score(a)));
        next.into_iter().take(width).collect()
    })
}

#[test]
fn the_search_finds_what_enumeration_does() {
    for width in [1, 2, 5, 1000] {
        let cases = [(0, 6), (1, 9), (2, 1), (3, 0)].map(|(seed, batch)| {
            let rng = &mut Rng::with_seed(seed);
            let first = rows(rng, batch, TOKENS);
            let table = rows(rng, TOKENS, TOKENS);
            let mut found = Vec::new();
            let mut totals = Row::new();
            for first in &first {
                found.push(best(width, |tokens| score(first, &table, tokens)));
                totals.extend(found.last().unwrap().iter().map(|it| score(first, &table, it)));
            }
            let tokens = found.concat().concat().iter().map(|&token| token as f64).collect();
            let feed = vec![matrix("first", &first, TOKENS), matrix("table", &table, TOKENS)];
            (feed, vec![tokens, offsets(&found), offsets(&found.concat()), totals])
        });
        assert_gives(&format!("width {width}"), &search(width), &cases);
    }
}

#[test]
fn the_loss_is_taken_where_the_right_path_is_dropped() {
    let program = build(|b| {
        let mut steps = Vec::new();
        for step in ["a", "b"] {
            let prefixes = Dim::named(&format!("{step}_prefixes"));
            let scores = Ragged::input(b, step, floats(&format!("{step}_rows"), 1), &[prefixes])?;
            let chosen = Type::new(DType::I64, [Dim::named(&format!("{step}_chosen"))]);
            let chosen = b.input(&format!("{step}_chosen"), chosen)?;
            let chosen = b.slice(chosen, 0, Span::new(0, prefixes * 2))?;
            let gold = Type::new(DType::I64, [Dim::named("batch")]);
            let gold = b.input(&format!("{step}_gold"), gold)?;
            steps.push(Expansion {
                scores,
                chosen: b.reshape(chosen, &[prefixes, 2.into()])?,
                gold,
            });
        }
        let losses = cross_entropy_over_beam(b, &steps)?;
        b.output("losses", losses)
    });
    // The first sample keeps its right path, the second drops it at once, and the third at the end.
    let a = sequences(0, &[3, 3, 2], 1);
    let b = sequences(1, &[2, 3, 1, 2, 3], 1);
    let numbers =
        |name, numbers: &[i32]| integers(name, &Row::from_iter(numbers.iter().map(|&n| n.into())));
    let choices = vec![
        numbers("a_chosen", &[2, 0, 0, 1, 1, -1]),
        numbers("a_gold", &[0, 2, 1]),
        numbers("b_chosen", &[1, -1, 2, 0, 0, -1, 1, 0, 0, 1]),
        numbers("b_gold", &[2, 99, 2]),
    ];
    let feed = [ragged_feed("a", &a, 1), ragged_feed("b", &b, 1), choices].concat();
    let a = |i: usize, j: usize| a[i][j][0];
    let b = |i: usize, j: usize| b[i][j][0];
    let right_one_first = [
        [a(0, 0) + b(1, 2), a(0, 0) + b(1, 0), a(0, 2) + b(0, 1)],
        [a(1, 2), a(1, 0), a(1, 1)],
        [a(2, 1) + b(4, 2), a(2, 1) + b(4, 0), a(2, 1) + b(4, 1)],
    ];
    let losses = right_one_first.map(|paths| -softmax(&paths)[0].ln()).to_vec();
    assert_gives_with_gradients("over the beam", &program, &[(feed, vec![losses])]);
}
