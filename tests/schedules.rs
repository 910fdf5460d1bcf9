//! The schedules that only large tensors reach, at sizes around the edges of their blocks.

mod support;

use pdc_compiler::ir::{Interpreter, text};
use pdc_passes::Pass;
use support::{assert_agrees, difference, feed, parse};

/// Runs some statements at each pair of sizes for `n` and `m`.
fn check(statements: &str, sizes: &[[usize; 2]]) {
    let program = parse(statements);
    let feeds = sizes.iter().map(|&[n, m]| feed(&program, &[("n", n), ("m", m)]));
    assert_agrees(statements, &program, &Vec::from_iter(feeds));
}

#[test]
fn transposes_cross_the_edges_of_tiles() {
    let sizes = [[0, 5], [1, 1], [64, 64], [65, 63], [3, 130]];
    for statements in [
        r#"%x = input "x" : f32[n, m]
           %z = input "z" : f32[m, n]
           %flipped = transpose %x, [1, 0]
           %y = sub %flipped, %z
           output "y", %y"#,
        r#"%x = input "x" : i64[n, 2, 9]
           %y = transpose %x, [2, 1, 0]
           output "y", %y"#,
        r#"%x = input "x" : u8[9, 2, m]
           %flipped = transpose %x, [2, 1, 0]
           %y = concat %flipped, %flipped, axis=2
           output "y", %y"#,
    ] {
        check(statements, &sizes);
    }
}

#[test]
fn the_planes_of_an_image_are_interleaved() {
    for dtype in ["f32", "u8", "i64"] {
        let statements = format!(
            r#"%x = input "x" : f32[2, 3, n, m]
               %pixels = transpose %x, [0, 2, 3, 1]
               %y = cast %pixels : {dtype}[2, n, m, 3]
               %one = constant 1 : {dtype}[]
               %padded = pad %y, %one, low=[0, 1, 1, 0], high=[0, 0, 2, 1]
               output "y", %padded"#
        );
        check(&statements, &[[0, 5], [1, 1], [3, 16], [70, 39]]);
    }
}

#[test]
fn winograd_and_its_definition_agree_with_the_convolution() {
    for (input, filter, windows, tile, sizes) in [
        ("2, n, m, 18", "3, 3, 18, 20", "low=[1, 1], high=[1, 1]", "[4, 4]", [[0, 3], [9, 6]]),
        (
            "1, n, m, 16",
            "3, 3, 16, 17",
            "dilation=[2, 1], high=[2, 0]",
            "[4, 4]",
            [[3, 3], [27, 27]],
        ),
        ("1, n, m, 32", "5, 5, 32, 16", "low=[2, 2], high=[2, 2]", "[2, 2]", [[1, 1], [3, 4]]),
        ("1, n, m, 96", "1, 7, 96, 96", "low=[0, 3], high=[0, 3]", "[1, 2]", [[1, 1], [2, 3]]),
        ("m, n, 64", "5, 64, 70", "dilation=[3], low=[6], high=[6]", "[4]", [[1, 0], [14, 2]]),
    ] {
        // Weights that are whole quarters, as those fed are, would be multiplied directly.
        let program = parse(&format!(
            r#"%x = input "x" : f32[{input}]
               %w = input "w" : f32[{filter}]
               %angles = atan %w
               %sums = conv %x, %angles, {windows}
               %y = atan %sums
               output "y", %y"#
        ));
        let tiled = Pass::named("winograd").unwrap().apply(&program, &Default::default()).unwrap();
        let printed = text::print(&tiled);
        assert!(printed.contains(&format!("tile={tile}")), "{filter}:\n{printed}");

        let feeds = sizes.map(|[n, m]| feed(&program, &[("n", n), ("m", m)]));
        assert_agrees(filter, &program, &feeds);
        for feed in feeds {
            let [expected, found] = [&program, &tiled]
                .map(|program| Interpreter::new(program).run(feed.clone()).unwrap());
            assert_eq!(difference(&found[0], &expected[0], 1e-4), None, "{filter}");
        }
    }
}

#[test]
fn convolutions_cross_the_ends_of_lines_and_blocks() {
    let sizes = [[1, 1], [3, 2], [2, 150], [31, 5]];
    for (input, filter, windows) in [
        ("2, n, m, 3", "2, 2, 3, 5", "high=[1, 1]"),
        ("1, n, m, 16", "3, 2, 16, 2", "stride=[2, 3], dilation=[1, 2], low=[1, 2], high=[1, 0]"),
        ("2, n, m, 3", "3, 3, 1, 3", "low=[1, 1], high=[1, 1], groups=3"),
        ("1, n, m, 70", "1, 2, 1, 70", "stride=[2, 3], dilation=[1, 4], low=[2, 9], groups=70"),
        ("n, m, 1, 2", "5, 1, 1, 2", "stride=[2, 1], low=[2, 0], high=[2, 0], groups=2"),
        ("m, 1, n, 2", "1, 1, 1, 2", "groups=2"),
    ] {
        let statements = format!(
            r#"%x = input "x" : f32[{input}]
               %w = input "w" : f32[{filter}]
               %y = conv %x, %w, {windows}
               output "y", %y"#
        );
        check(&statements, &sizes);
    }
}
