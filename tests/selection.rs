//! Sorts, top k, the choice among boxes and forests, against their definitions.

mod support;

use fastrand::Rng;
use pdc_compiler::ir::{DType, Interpreter, Tensor};
use support::{Feed, assert_agrees, feed, parse};

/// Replaces a share of an input's elements by the least and the greatest values of its type, by NaN
/// and by the zeros.
fn with_extremes(mut feed: Feed, input: usize) -> Feed {
    const EXTREMES: [f64; 5] = [f64::NEG_INFINITY, f64::INFINITY, f64::NAN, -0.0, 0.0];
    let mut random = Rng::with_seed(1);
    let plain = feed[input].1.clone();
    feed[input].1 = Tensor::from_fn(plain.dtype(), plain.shape(), |at| {
        let extreme = EXTREMES.get(random.usize(..40));
        extreme.map_or(plain.get(at), |&number| number.into())
    });
    feed
}

#[test]
fn the_first_positions_of_a_sort_keep_ties_in_order() {
    for (dtype, count) in [
        ("f32", "1"),
        ("f32", "5"),
        ("f32", "min(m, 9)"),
        ("f16", "3"),
        ("f64", "2"),
        ("i64", "m"),
        ("u64", "5"),
        ("u32", "4"),
        ("i8", "m - 5"),
        ("bool", "5"),
    ] {
        let statements = format!(
            r#"%x = input "x" : {dtype}[n, m]
               %up = arg_sort %x, axis=1
               %least = slice %up : i64[n, {count}]
               %flipped = transpose %x, [1, 0]
               %down = arg_sort %flipped, axis=0, descending=true
               %greatest = slice %down : i64[{count}, n]
               output "least", %least
               output "greatest", %greatest"#
        );
        let program = parse(&statements);
        let feeds = [[0, 5], [1, 5], [7, 41], [5, 256], [2, 1003]]
            .map(|[n, m]| with_extremes(feed(&program, &[("n", n), ("m", m)]), 0));
        assert_agrees(&statements, &program, &feeds);
    }
}

#[test]
fn a_line_that_only_gets_better_fills_the_list_again_and_again() {
    let program = parse(
        r#"%x = input "x" : f32[n]
           %order = arg_sort %x, axis=0, descending=true
           %y = slice %order : i64[20]
           output "y", %y"#,
    );
    let x = Tensor::from_fn(DType::F32, &[999], |at| ((at / 3) as f64).into());
    assert_agrees("rising", &program, &[vec![("x".into(), x)]]);
}

#[test]
fn boxes_are_suppressed_as_one_round_after_another_would() {
    for (dtype, form) in [("f32", ""), ("f32", ", pixels=true"), ("f64", "")] {
        let statements = format!(
            r#"%corners = input "corners" : {dtype}[2, n, 4]
               %scores = input "scores" : f32[2, 2, n]
               %overlap = input "overlap" : {dtype}[]
               %rounds = input "rounds" : bool[m]
               %y = suppress %corners, %scores, %overlap{form} : i32[2, 2, m]
               output "y", %y"#
        );
        let program = parse(&statements);
        let mut random = Rng::with_seed(3);
        let sizes = [(0, 0, 0.5), (9, 0, 0.5), (3, 5, 0.0), (40, 9, -1.0), (300, 60, 0.25)];
        let feeds = sizes.map(|(n, m, overlap)| {
            let mut feed = with_extremes(feed(&program, &[("n", n), ("m", m)]), 1);
            let dtype = feed[0].1.dtype();
            let mut sides = [0.0; 4];
            feed[0].1 = Tensor::from_fn(dtype, &[2, n, 4], |at| {
                sides[at % 4] = match at % 4 {
                    0 => f64::from(random.u8(..100)),
                    1 => f64::from(random.u8(..4)),
                    side => sides[side - 2] + f64::from(random.i8(-1..9)),
                };
                if at % 301 == 77 { f64::NAN.into() } else { sides[at % 4].into() }
            });
            feed[2].1 = Tensor::scalar(dtype, overlap);
            feed
        });
        assert_agrees(&statements, &program, &feeds);
    }
}

fn forest(combine: &str, dtype: &str, width: usize) -> String {
    format!(
        r#"%x = input "x" : {dtype}[n, 4]
           %thresholds = input "thresholds" : {dtype}[32]
           %links = input "links" : u32[32, 2]
           %trees = input "trees" : u32[2, m, 2]
           %leaves = input "leaves" : f32[3, {width}]
           %y = forest %x, %thresholds, %links, %trees, %leaves, {combine}
           output "y", %y"#
    )
}

#[test]
fn a_walk_takes_the_second_child_at_or_below_the_threshold() {
    let program = parse(&forest("sum", "f32", 1));
    let mut feed = feed(&program, &[("n", 3), ("m", 1)]);
    let rows = [[9.0, 1.0, 9.0, 9.0], [0.0, 1.5, 0.0, 0.0], [0.0, f32::NAN, 0.0, 0.0]];
    let mut thresholds = [f32::NAN; 32];
    thresholds[0] = 1.0;
    let mut links = [[0_u32; 2]; 32];
    links[..3].copy_from_slice(&[[1, 1], [0, 1], [2, 2]]);
    feed[0].1 = Tensor::new(&[3, 4], rows.as_flattened()).unwrap();
    feed[1].1 = Tensor::vector(&thresholds);
    feed[2].1 = Tensor::new(&[32, 2], links.as_flattened()).unwrap();
    feed[3].1 = Tensor::new(&[2, 1, 2], &[0_u32, 1, 2, 0]).unwrap();
    feed[4].1 = Tensor::new(&[3, 1], &[10.0_f32, 20.0, 30.0]).unwrap();
    let outputs = Interpreter::new(&program).run(feed.clone()).unwrap();
    assert_eq!(outputs[0].to_vec::<f32>().unwrap(), [30.0, 30.0, 10.0, 30.0, 10.0, 30.0]);
    assert_agrees("one split", &program, &[feed]);
}

#[test]
fn walks_stay_within_the_forest_whatever_its_links_are() {
    for (combine, dtype, width) in [("sum", "f32", 1), ("max", "f64", 13)] {
        let statements = forest(combine, dtype, width);
        let program = parse(&statements);
        let mut random = Rng::with_seed(4);
        let feeds = [[0, 2], [3, 0], [1, 5], [2, 75], [75, 6]].map(|[n, m]| {
            let mut feed =
                with_extremes(with_extremes(feed(&program, &[("n", n), ("m", m)]), 0), 1);
            feed[2].1 = Tensor::from_fn(DType::U32, &[32, 2], |at| match at % 6 {
                0 => random.i32(0..3).into(),
                1 => (at as i64 / 2).into(),
                _ => i64::from(random.u32(..)).into(),
            });
            feed[3].1 = Tensor::from_fn(DType::U32, &[2, m, 2], |at| {
                random.i32(0..if at % 2 == 0 { 1000 } else { 20 }).into()
            });
            feed
        });
        assert_agrees(&statements, &program, &feeds);
    }
}
