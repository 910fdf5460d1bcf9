//! The gradient of attention over long sequences, which takes a block of queries at a time.

use pdc_compiler::autodiff::Options;
use pdc_compiler::ir::{Interpreter, Program, Rewriter, Tensor};

use crate::support::{self, Arguments, assert_agrees, difference, parse};
use crate::{assert_checks, generic_feed, gradients_of};

/// Two heads share their keys. Each query sees a window that ends before it, so the first sees none.
/// The bias has so many rows: one for each query, or one for all.
fn windowed(length: &str, rows: &str) -> Program {
    parse(
        &r#"%q = input "q" : f32[1, LENGTH, 2, 1]
        %k = input "k" : f32[1, LENGTH, 1, 1]
        %v = input "v" : f32[1, LENGTH, 1, 2]
        %sinks = input "sinks" : f32[2]
        %end = iota axis=1 : i64[1, LENGTH]
        %reach = constant 9 : i64[1, 1]
        %reaches = broadcast %reach : i64[1, LENGTH]
        %first = sub %end, %reaches
        %query = iota axis=2 : i64[1, 1, ROWS, LENGTH]
        %key = iota axis=3 : i64[1, 1, ROWS, LENGTH]
        %age = sub %query, %key
        %real = cast %age : f32[1, 1, ROWS, LENGTH]
        %wave = sin %real
        %bias = broadcast %wave : f32[1, 2, LENGTH, LENGTH]
        %y = attention %q, %k, %v, %bias, %first, %end, %sinks, scale=0.8, cap=2.0, ranges=true, sinks=true
        output "y", %y"#
            .replace("LENGTH", length)
.replace("ROWS", rows),
    )
}

fn plain() -> Program {
    parse(
        r#"%q = input "q" : f32[1, n, 1, 2]
        %y = attention %q, %q, %q, scale=0.5
        output "y", %y"#,
    )
}

/// Just too long to be done at once, with a last block that is not full.
const LONG: usize = 515;

#[test]
fn blocks_give_the_gradients_of_the_definition() {
    for program in [windowed("n", "n"), windowed(&LONG.to_string(), "1"), plain()] {
        let definition = Rewriter::run(program.graph(), &mut |b, node, operands| {
            Ok(b.decompose(&node.op, operands)?.map(|result| vec![result]))
        });
        let definition = program.with_graph(definition.unwrap()).unwrap();
        let feed = generic_feed(&program, &[("n", LONG)], true);
        let [own, derived] = [&program, &definition].map(|program| {
            let gradients = crate::rules::unprepared_gradients(program);
            let model = support::compile(&gradients, &Default::default()).unwrap();
            support::run(&mut model.session(), &feed).unwrap()
        });
        for (own, derived) in own.iter().zip(&derived) {
            assert_eq!(difference(own, derived, 1e-4), None);
        }
    }
}

#[test]
fn blocks_can_be_differentiated_again() {
    let program = windowed("n", "1");
    let first = gradients_of(&program, &Options::default());
    let second = gradients_of(&first, &Options::default());
    let feed = generic_feed(&program, &[("n", LONG)], true);
    assert_agrees("second derivatives", &second, &[feed]);
    assert!(assert_checks("short", &first, &generic_feed(&program, &[("n", 12)], true)) > 0);
}

#[test]
fn keys_that_no_query_sees_do_not_reach_the_gradients() {
    let program = windowed("n", "1");
    let mut feed = generic_feed(&program, &[("n", 4)], true);
    for (_, tensor) in &mut feed[1..3] {
        let last_row = tensor.count() / 4 * 3;
        let spoil = |at| if at < last_row { tensor.get(at) } else { f64::NAN.into() };
        *tensor = Tensor::from_fn(tensor.dtype(), tensor.shape(), spoil);
    }
    let gradients = gradients_of(&program, &Options::default());
    for gradient in Interpreter::new(&gradients).run(feed).unwrap() {
        assert!(gradient.scalars().all(|it| it.to_f64().is_finite()), "{gradient:?}");
    }
}

#[test]
fn memory_is_linear_in_the_length() {
    for program in [windowed("n", "1"), plain()] {
        for recompute in [false, true] {
            let gradients = gradients_of(&program, &Options { recompute });
            let model = support::compile(&gradients, &Default::default()).unwrap();
            let [short, long] = [520, 2080].map(|length| {
                let feed = Arguments::new(&generic_feed(&program, &[("n", length)], true));
                let memory = model.session().profile(feed.views()).unwrap().memory;
                memory.arena_bytes + memory.slot_bytes
            });
            assert!(long <= 5 * short, "{short} bytes, and {long} for four times the length");
        }
    }
}
