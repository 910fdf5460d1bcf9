//! The GPU schedules other than products and attention, at sizes around the edges of its blocks.
//!
//! A schedule is chosen for typical sizes, so a shape with many symbols gets one that is meant for
//! large tensors, and can then run on small ones. Each case says by what its schedule shows.

use crate::harness::{case, check};

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn elementwise_kernels_have_vectors_tails_and_tiles() {
    let statements = [
        case("flat", "mul", &["f32[n, m]"; 2], ""),
        case("half", "add", &["f16[n, m]"; 2], ""),
        case("flipped", "transpose", &["f32[n, m]"], ", [1, 0]"),
        case("wide", "transpose", &["i64[n, 2, 9]"], ", [2, 1, 0]"),
        case("joined", "concat", &["u8[n, 3]", "u8[n, 16]"], ", axis=1"),
        case("picked", "gather", &["f32[j, 12]", "i64[n]"], ", axis=0"),
    ];
    let signs = ["f32x4*", "f16x8*", "shared_array"];
    check(
        &statements.concat(),
        &signs,
        &[[0, 5, 0], [1, 1, 4], [32, 32, 4], [33, 63, 5], [3, 343, 4]],
    );
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn teams_reduce_along_rows_and_across_them() {
    let statements = [
        case("rows", "reduce", &["f32[n, m]"], ", sum, axes=[1]"),
        case("columns", "reduce", &["f32[m, n]"], ", max, axes=[0]"),
        case("all", "reduce", &["i8[n, m]"], ", sum, axes=[0, 1]"),
        case("any", "reduce", &["bool[n, 20]"], ", min, axes=[1]"),
        case("apart", "reduce", &["f64[j, n, 8]"], ", sum, axes=[0, 2]"),
        case("split", "reduce", &["f32[j, 1100, 3]"], ", sum, axes=[0, 1]"),
        case("window", "reduce", &["f32[n, 3, 8]"], ", min, axes=[1]"),
        case("soft", "softmax", &["f32[n, m]"], ", axis=1"),
        case("strided", "softmax", &["f32[j, 70, n]"], ", axis=1"),
        case("normed", "layer_norm", &["f32[n, 520]"], ", axes=[1], epsilon=1e-5"),
    ];
    let signs = ["warp_sum<0b11111>", "board["];
    check(
        &statements.concat(),
        &signs,
        &[[0, 3, 1], [2, 0, 0], [1, 1, 1], [9, 33, 2], [3, 530, 1]],
    );
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn a_lone_row_of_unknown_length_gets_the_largest_team() {
    let sum = case("y", "reduce", &["f32[n]"], ", sum, axes=[0]");
    check(&sum, &["__launch_bounds__(512"], &[[0, 0, 0], [3, 0, 0], [1500, 0, 0]]);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn scans_scatters_and_sorts_cross_their_chunks() {
    let statements = [
        case("long", "scan", &["f32[n, m]"], ", sum, axis=1"),
        case("short", "scan", &["i32[5, m]"], ", max, axis=0"),
        case("last", "scatter", &["f32[j, n]", "i64[m]", "f32[m, n]"], ", axis=0"),
        case("summed", "scatter", &["f32[n, j]", "i64[m]", "f32[n, m]"], ", axis=1, combine=sum"),
        case("few", "scatter", &["i32[4, m]", "i64[6]", "i32[6, m]"], ", axis=0, combine=max"),
        case("up", "arg_sort", &["f32[n, m]"], ", axis=1"),
        case("down", "arg_sort", &["u8[m, n]"], ", axis=0, descending=true"),
    ];
    let sizes = [[2, 0, 0], [1, 1, 4], [3, 5, 4], [1, 256, 5], [2, 531, 4]];
    check(&statements.concat(), &["board[", "targets[", "while (is_open)"], &sizes);
}
