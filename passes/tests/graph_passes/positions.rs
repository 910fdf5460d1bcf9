//! Arithmetic on positions, which `fold-positions` works out.

use pdc_ir::Program;

use crate::harness::{self, count, parse};

fn after(passes: &str, statements: &str) -> Program {
    harness::after(passes, &parse(statements))
}

#[test]
fn comparisons_of_positions_need_no_gathers_or_scans() {
    let start = r#"%x = input "x" : f32[m, n]; %i = iota axis=0 : i64[m, n]
        %j = iota axis=1 : i64[m, n]; %one = constant [1] : i64[1, 1]
        %ones = broadcast %one : i64[m, n]"#;
    let flat = "%size = dims [n] : i64[1, 1]; %sizes = broadcast %size : i64[m, n]
        %outer = mul %i, %sizes; %sum = add %outer, %j; %at = reshape %sum : i64[m*n]
        %all = reshape %j : i64[m*n]";
    let folded = [
        format!("{flat}; %p = gather %all, %at, axis=0; %q = reshape %p : i64[m, n]; %y = less %q, %i"),
        "%counts = scan %ones, sum, axis=1; %y = less_equal %counts, %j".into(),
        "%first = broadcast %one : i64[m, 1]; %before = sub %first, %first; %next = add %j, %ones
        %both = concat %before, %next, axis=1; %last = slice %both : i64[m, n]; %y = equal %last, %i"
            .into(),
    ];
    let kept = [
        format!("{flat}; %p = gather %all, %all, axis=0; %y = less %p, %at"),
        "%counts = scan %j, sum, axis=1; %y = less_equal %counts, %i".into(),
        "%first = broadcast %one : i64[m, 1]; %both = concat %first, %j, axis=1
        %last = slice %both : i64[m, n]; %y = equal %last, %i"
            .into(),
    ];
    for (cases, expected) in [(folded, 0), (kept, 1)] {
        for statements in cases {
            let result = after("fold-positions", &format!("{start}; {statements}"));
            let left: usize =
                ["gather", "scan", "concat"].map(|op| count(&result, op)).iter().sum();
            assert_eq!(left, expected, "{statements}");
        }
    }
}

#[test]
fn a_gather_of_consecutive_positions_is_a_slice() {
    for (columns, expected) in [("0, 1, 2", 0), ("0, 1, 1", 1), ("2, 1, 0", 1), ("1, 2, 3", 1)] {
        let statements = format!(
            "%x = input \"x\" : f32[n, 3]; %flat = reshape %x : f32[3*n]
            %rows = iota axis=0 : i64[n, 3]; %three = constant [3] : i64[1, 1]
            %threes = broadcast %three : i64[n, 3]; %starts = mul %rows, %threes
            %row = constant [{columns}] : i64[1, 3]; %columns = broadcast %row : i64[n, 3]
            %sums = add %starts, %columns; %at = reshape %sums : i64[3*n]
            %y = gather %flat, %at, axis=0"
        );
        assert_eq!(count(&after("fold-positions", &statements), "gather"), expected, "{columns}");
    }
}

#[test]
fn sums_of_ones_and_a_scatter_to_every_position_are_gone() {
    let start = r#"%x = input "x" : f32[n]; %at = iota axis=0 : i64[n]; %z = exp %x
        %one = constant [1] : i64[1]; %ones = broadcast %one : i64[n]"#;
    let cases = [
        ("%y = reduce %ones, sum, axes=[0]", "reduce", 0),
        ("%y = reduce %at, sum, axes=[0]", "reduce", 1),
        ("%y = scan %ones, sum, axis=0", "scan", 0),
        ("%y = scatter %x, %at, %z, axis=0", "scatter", 0),
        ("%first = sub %ones, %ones; %y = scatter %x, %first, %z, axis=0", "scatter", 1),
    ];
    for (statements, op, expected) in cases {
        let result = after("fold-positions", &format!("{start}; {statements}"));
        assert_eq!(count(&result, op), expected, "{statements}");
    }
}
