//! The attention op with all that it can carry, against the interpreter.

mod support;

use pdc_compiler::ir::{DType, Program, Scalar, Tensor};
use support::{Feed, assert_agrees, base, compile, feed, parse, run};

/// Queries `n` and keys `m`: empty, steps whose keys are whole and split, and prompts of one and of
/// several blocks.
const SIZES: [[usize; 2]; 7] = [[0, 5], [2, 0], [1, 1], [1, 300], [3, 129], [9, 40], [52, 135]];

/// Six heads in two groups. `more` has the statements that define any further operands.
fn attention([key_width, value_width]: [usize; 2], more: &str, arguments: &str) -> Program {
    parse(&format!(
        r#"%q = input "q" : f32[2, n, 6, {key_width}]
           %k = input "k" : f32[2, m, 2, {key_width}]
           %v = input "v" : f32[2, m, 2, {value_width}]
           {more}
           %y = attention %q, %k, %v, {arguments}
           output "y", %y"#
    ))
}

const RANGES: &str = r#"%first = input "first" : i64[2, n]
                        %end = input "end" : i64[2, n]"#;

fn set(feed: &mut Feed, name: &str, element: impl Fn(usize, Scalar) -> Scalar) {
    let (_, tensor) = feed.iter_mut().find(|(other, _)| other == name).unwrap();
    *tensor = Tensor::from_fn(tensor.dtype(), tensor.shape(), |at| element(at, tensor.get(at)));
}

/// The first sequence is causal. The second has a window of 20, and ends 2 keys early.
fn feed_of(program: &Program, [n, m]: [usize; 2]) -> Feed {
    let mut feed = feed(program, &[("n", n), ("m", m)]);
    if program.inputs().iter().any(|input| input.name == "first") {
        let end = |at: usize| (at % n + m + 1) as i64 - (n + at / n * 2) as i64;
        set(&mut feed, "first", |at, _| if at < n { -3 } else { end(at) - 20 }.into());
        set(&mut feed, "end", |at, _| end(at).into());
    }
    feed
}

fn check(name: &str, program: &Program) {
    assert_agrees(name, program, &SIZES.map(|sizes| feed_of(program, sizes)));
}

#[test]
fn heads_share_their_groups_keys_at_any_width() {
    for widths in [[4, 16], [7, 5]] {
        check("groups", &attention(widths, "", "scale=0.25"));
    }
}

#[test]
fn ranges_a_cap_sinks_and_a_bias_go_together() {
    let more = format!(
        r#"{RANGES}
           %bias = input "bias" : f32[2, 6, n, m]
           %sinks = input "sinks" : f32[6]"#
    );
    let arguments = "%bias, %first, %end, %sinks, scale=0.5, cap=1.5, ranges=true, sinks=true";
    check("everything", &attention([4, 16], &more, arguments));
}

#[test]
fn a_bias_may_be_any_view() {
    for (stored, bias) in [
        ("1, 1, 1, m", "%bias = broadcast %mask : f32[2, 6, n, m]"),
        ("2, 6, n, 1", "%bias = broadcast %mask : f32[2, 6, n, m]"),
        ("2, 6, m, n", "%bias = transpose %mask, [0, 1, 3, 2]"),
    ] {
        let more = format!("%mask = input \"mask\" : f32[{stored}]\n{bias}");
        check(stored, &attention([4, 3], &more, "%bias, scale=0.5"));
    }
}

#[test]
fn what_no_query_sees_may_be_nan() {
    let program = attention([4, 16], RANGES, "%first, %end, scale=0.5, ranges=true");
    let feeds = SIZES.map(|[n, m]| {
        let mut feed = feed_of(&program, [n, m]);
        // The last two tokens of the second sequence.
        for (name, per_token) in [("k", 8), ("v", 32)] {
            let is_unused = |at: usize| at / per_token >= m && at / per_token + 2 >= 2 * m;
            set(&mut feed, name, |at, x| if is_unused(at) { f64::NAN.into() } else { x });
        }
        // Only the last query of the first sequence sees its last key.
        set(&mut feed, "k", |at, x| if at / 8 + 1 == m { f64::NAN.into() } else { x });
        feed
    });
    assert_agrees("hidden NaN", &program, &feeds);
}

#[test]
fn a_row_without_weights_is_nan_unless_it_is_guarded() {
    for guard in ["", ", guarded=true"] {
        let more = r#"%bias = input "bias" : f32[2, 6, n, m]"#;
        let program = attention([4, 16], more, &format!("%bias, scale=0.5{guard}"));
        let feeds = [[1, 200], [7, 200]].map(|sizes| {
            let mut feed = feed_of(&program, sizes);
            set(&mut feed, "bias", |at, x| match (at / 200, at % 200) {
                (0 | 4, _) | (1, ..190) => f64::NEG_INFINITY.into(),
                (2, _) => f64::from(f32::MIN).into(),
                (3, 150) => f64::INFINITY.into(),
                _ => x,
            });
            set(&mut feed, "v", |at, x| if at == 17 { f64::NAN.into() } else { x });
            feed
        });
        assert_agrees("no weights", &program, &feeds);
    }
}

#[test]
fn a_cache_of_halves_is_read_with_its_heads_first() {
    let program = parse(
        r#"%q = input "q" : f32[2, n, 4, 16]
           %cache = input "cache" : f16[2, 2, m, 16]
           %wide = cast %cache : f32[2, 2, m, 16]
           %k = transpose %wide, [0, 2, 1, 3]
           %stored = input "v" : f32[2, 2, m, 16]
           %v = transpose %stored, [0, 2, 1, 3]
           %y = attention %q, %k, %v, scale=0.125
           output "y", %y"#,
    );
    check("halves", &program);
}

#[test]
fn a_long_prompt_takes_memory_in_proportion_to_its_length() {
    let program = attention([4, 16], "", "scale=0.5");
    let options = base().with_backend(Default::default());
    let mut session = compile(&program, &options).unwrap().session();
    // The output takes 768 KB, the scores would take 96 MB, and a mixture for each run 14 MB.
    session.set_memory_limit(4 << 20);
    assert!(run(&mut session, &feed_of(&program, [1000, 2000])).is_ok());
}

/// A GPU makes no such promise, since it picks its blocks by the sizes.
#[test]
fn on_a_cpu_a_query_has_the_same_bits_in_a_prompt_and_in_a_step() {
    const TOKENS: usize = 300;
    let program = attention([8, 16], RANGES, "%first, %end, scale=0.3, ranges=true");
    let options = base().with_backend(Default::default());
    let mut session = compile(&program, &options).unwrap().session();
    let prompt = feed_of(&program, [TOKENS, TOKENS]);
    let whole = run(&mut session, &prompt).unwrap().remove(0);

    let one_query = |x: &Tensor, query: usize| {
        let width = x.count() / (2 * TOKENS);
        let shape = [&[2, 1], &x.shape()[2..]].concat();
        let element = |at: usize| x.get((at / width * TOKENS + query) * width + at % width);
        Tensor::from_fn(x.dtype(), &shape, element)
    };
    for query in [0, 127, 128, 299] {
        let step = Vec::from_iter(prompt.iter().map(|(name, x)| {
            let is_per_query = name == "q" || x.dtype() == DType::I64;
            (name.clone(), if is_per_query { one_query(x, query) } else { x.clone() })
        }));
        assert_eq!(run(&mut session, &step).unwrap()[0], one_query(&whole, query));
    }
}
