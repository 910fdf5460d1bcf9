//! Faults of the kind that random programs look for, each in its smallest form.

use crate::support::{assert_agrees, feed, parse};

/// Declares a test that runs some statements at each of several sizes of `n`.
macro_rules! regressions {
    ($($name:ident, $sizes:expr, $statements:literal;)*) => {$(
        #[test]
        fn $name() {
            let program = parse($statements);
            let feeds = $sizes.map(|size| feed(&program, &[("n", size)]));
            assert_agrees(stringify!($name), &program, &feeds);
        }
    )*};
}

regressions! {
    a_sum_of_no_quotients_divides_nothing, [0, 3], r#"
        %x = input "x" : i64[n]
        %size = dims [n] : i64[1]
        %sizes = broadcast %size : i64[n]
        %shares = div %x, %sizes
        %y = reduce %shares, sum, axes=[0]
        output "y", %y"#;

    a_sum_of_no_elements_loads_nothing, [0, 1], r#"
        %x = input "x" : f32[n{0..1}]
        %spread = broadcast %x : f32[40*n{0..1}]
        %y = reduce %spread, sum, axes=[0]
        output "y", %y"#;

    an_empty_scan_checks_no_index, [0, 3], r#"
        %x = input "x" : f32[n]
        %zero = constant [0] : i64[1]
        %zeros = broadcast %zero : i64[n]
        %firsts = gather %x, %zeros, axis=0
        %y = scan %firsts, sum, axis=0
        output "y", %y"#;
}
