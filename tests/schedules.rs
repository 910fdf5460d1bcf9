//! The schedules that only large tensors reach, at sizes around the edges of their blocks.

mod support;

use support::{assert_agrees, feed, parse};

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
