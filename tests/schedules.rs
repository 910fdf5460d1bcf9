//! The schedules that only large tensors reach, at sizes around the edges of their blocks.

mod support;

use pdc_compiler::ir::{Interpreter, text};
use pdc_compiler::{Options, Source};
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

/// Like [`check`], for statements that must give a CPU a kernel of this name.
fn check_kernel(kernel: &str, statements: &str, sizes: &[[usize; 2]]) {
    let source = Source::new(parse(statements), &Options::default()).unwrap();
    let plan = source.dump_after("plan").unwrap().to_string();
    assert!(plan.contains(&format!("launch {kernel}_")), "{statements}\n{plan}");
    check(statements, sizes);
}

/// The statement that makes `%name` a constant of whole quarters, with no pattern along any axis.
fn weights(name: &str, shape: &[usize]) -> String {
    let mut random = fastrand::Rng::with_seed(shape.len() as u64);
    let elements = (0..shape.iter().product()).map(|_| f32::from(random.i8(-4..=4)) / 4.0);
    format!("%{name} = constant {:?} : f32{shape:?}", Vec::from_iter(elements))
}

#[test]
fn plain_transposes_take_narrow_matrices() {
    let statements = r#"%x = input "x" : i32[2, n, m]
        %y = transpose %x, [0, 2, 1]
        output "y", %y"#;
    check_kernel("transpose", statements, &[[0, 3], [1, 70], [3, 1500], [1400, 2], [66, 131]]);
}

#[test]
fn pools_slide_in_either_layout() {
    for (dtype, op, fill) in [("f32", "sum", "0.0"), ("f64", "max", "-inf"), ("u8", "min", "255")] {
        for (shape, axis, padding, [down, across]) in [
            ("1, 2, n, m", 2, "low=[0, 0, 1, 1], high=[0, 0, 1, 1]", ["3", "3"]),
            ("1, 1, n, m", 2, "low=[0, 0, 4, 20], high=[0, 0, 2, 22]", ["3, dilation=3", "43"]),
            ("1, n, m, 5", 1, "low=[0, 9, 2, 0], high=[0, 9, 3, 0]", ["19", "4, stride=3"]),
            (
                "1, m, n, 1",
                1,
                "low=[0, 3, 9, 0], high=[0, 0, 9, 0]",
                ["2, stride=2", "10, dilation=2"],
            ),
        ] {
            let next = axis + 1;
            let statements = format!(
                r#"%x = input "x" : {dtype}[{shape}]
                   %fill = constant {fill} : {dtype}[]
                   %padded = pad %x, %fill, {padding}
                   %lines = unfold %padded, axis={axis}, taps={down}
                   %windows = unfold %lines, axis={next}, taps={across}
                   %totals = reduce %windows, {op}, axes=[4, 5]
                   %y = add %totals, %totals
                   output "y", %y"#
            );
            check_kernel("pool", &statements, &[[1, 1], [2, 3], [5, 37]]);
        }
    }
}

#[test]
fn a_pool_crosses_the_edges_of_its_blocks() {
    let statements = r#"%x = input "x" : f32[n, m]
        %fill = constant -inf : f32[]
        %padded = pad %x, %fill, low=[1, 0], high=[1, 0]
        %windows = unfold %padded, axis=0, taps=3
        %y = reduce %windows, max, axes=[2]
        output "y", %y"#;
    check_kernel("pool", statements, &[[3, 0], [9000, 1], [40, 300]]);
}

#[test]
fn a_pool_that_overwrites_a_residual_adds_it_once() {
    let statements = r#"%x = input "x" : f32[n, m]
        %fill = constant 0.0 : f32[]
        %padded = pad %x, %fill, low=[0, 1], high=[0, 1]
        %windows = unfold %padded, axis=1, taps=3
        %sums = reduce %windows, sum, axes=[2]
        %flat = reshape %sums : f32[n, m]
        %residual = scan %x, sum, axis=1
        %y = add %flat, %residual
        output "y", %y"#;
    check(statements, &[[2, 7], [3, 37]]);
}

#[test]
fn planar_convolutions_take_any_window() {
    for (input, filter, windows) in [
        ("2, 3, n, m", &[3, 1, 5, 5][..], "low=[2, 2], high=[2, 2], groups=3"),
        (
            "1, 4, n, m",
            &[6, 2, 3, 2],
            "stride=[2, 3], dilation=[1, 2], low=[1, 4], high=[2, 0], groups=2",
        ),
        ("1, 2, n, m", &[7, 2, 1, 1], "stride=[2, 2]"),
        ("2, 5, n, m", &[55, 5, 1, 1], "groups=1"),
        ("n, 1, m", &[2, 1, 9], "stride=[2], low=[8], high=[1]"),
        ("1, 2, n, 3, m", &[1, 2, 2, 3, 2], "stride=[1, 2, 1], low=[1, 1, 0], high=[0, 1, 2]"),
    ] {
        let statements = format!(
            r#"%x = input "x" : f32[{input}]
               {}
               %sums = planar_conv %x, %w, {windows}
               %y = abs %sums
               output "y", %y"#,
            weights("w", filter)
        );
        check_kernel("planar", &statements, &[[1, 1], [2, 3], [23, 29], [2, 300]]);
    }
}

#[test]
fn a_depthwise_convolution_computes_its_wide_input() {
    for (channels, taps, windows, activation) in [
        (96, 3, "stride=[2, 2], low=[1, 1], high=[1, 1]", "abs"),
        (70, 3, "dilation=[2, 1], low=[5, 1], high=[2, 1]", "sigmoid"),
        (20, 1, "stride=[3, 1]", "neg"),
    ] {
        let statements = format!(
            r#"%x = input "x" : f32[2, n, m, 16]
               {}
               {}
               %sums = conv %x, %widening
               %wide = {activation} %sums
               %filtered = conv %wide, %filter, {windows}, groups={channels}
               %y = abs %filtered
               output "y", %y"#,
            weights("widening", &[1, 1, 16, channels]),
            weights("filter", &[taps, taps, 1, channels])
        );
        check_kernel("chain", &statements, &[[1, 1], [5, 3]]);
    }
}

#[test]
fn a_chain_crosses_the_edges_of_its_bands() {
    let statements = format!(
        r#"%x = input "x" : f32[1, n, m, 16]
           {}
           {}
           %wide = conv %x, %widening
           %y = conv %wide, %filter, low=[1, 0], high=[1, 0], groups=16
           output "y", %y"#,
        weights("widening", &[1, 1, 16, 16]),
        weights("filter", &[3, 1, 1, 16])
    );
    check_kernel("chain", &statements, &[[15, 1201]]);
}

#[test]
fn columns_are_reduced_a_row_at_a_time() {
    for (dtype, op) in [("f32", "sum"), ("i64", "max"), ("u8", "min")] {
        let statements = format!(
            r#"%x = input "x" : {dtype}[n, m]
               %totals = reduce %x, {op}, axes=[0]
               %y = add %totals, %totals
               output "y", %y"#
        );
        check_kernel("columns", &statements, &[[0, 3], [3, 0], [7, 1], [6, 2101], [4099, 5]]);
    }
}

#[test]
fn the_extremes_of_short_rows_overlap_their_vectors() {
    let statements = r#"%x = input "x" : f32[n, m]
        %y = reduce %x, max, axes=[1]
        output "y", %y"#;
    check(statements, &[0, 1, 3, 4, 5, 21, 47, 48, 49, 67].map(|length| [9, length]));
}

#[test]
fn products_of_new_operands_choose_their_loops_by_their_sizes() {
    for dtype in ["f32", "f64"] {
        let statements = format!(
            r#"%a = input "a" : {dtype}[n, 37]
               %b = input "b" : {dtype}[37, m]
               %v = input "v" : {dtype}[37, 1]
               %y = matmul %a, %b
               %z = matmul %a, %v
               output "y", %y
               output "z", %z"#
        );
        check(&statements, &[[0, 3], [2, 19], [3, 1], [48, 75], [49, 16], [49, 75], [300, 5]]);
    }
}

#[test]
fn a_planar_convolution_may_have_no_result() {
    let statements = format!(
        r#"%x = input "x" : f32[1, 1, 3, n, m]
           {}
           %y = planar_conv %x, %w
           output "y", %y"#,
        weights("w", &[1, 1, 3, 3, 3])
    );
    check_kernel("planar", &statements, &[[2, 5], [5, 2]]);
}

#[test]
fn convolutions_that_make_no_chain_run_apart() {
    for (width, total) in
        [("1", ""), ("5", "%most = reduce %y, max, axes=[0, 1, 2, 3]\noutput \"most\", %most")]
    {
        let statements = format!(
            r#"%x = input "x" : f32[1, 9, {width}, 16]
               %sizes = input "sizes" : f32[n, m]
               {}
               {}
               %wide = conv %x, %widening
               %y = conv %wide, %filter, low=[1, 0], high=[1, 0], groups=64
               output "y", %y
               {total}"#,
            weights("widening", &[1, 1, 16, 64]),
            weights("filter", &[3, 1, 1, 64])
        );
        check(&statements, &[[1, 1]]);
    }
}

#[test]
fn a_softmax_takes_rows_of_any_length() {
    for op in ["softmax", "log_softmax"] {
        let statements = format!(
            r#"%x = input "x" : f32[n, m]
               %scores = abs %x
               %shares = {op} %scores, axis=1
               %y = neg %shares
               output "y", %y"#
        );
        check_kernel("rows", &statements, &[[3, 0], [0, 3], [5, 1], [70, 50], [2, 9001]]);
    }
}

#[test]
fn bytes_and_truth_values_stay_dense() {
    for dtype in ["u8", "i8", "i16", "i64"] {
        let statements = format!(
            r#"%x = input "x" : {dtype}[n, m]
               %y = input "y" : {dtype}[n, m]
               %given = input "given" : bool[n, m]
               %less = less %x, %y
               %other = not %given
               %both = and %less, %other
               %either = xor %both, %given
               %left = shift_left %x, %y
               %right = shift_right %x, %y
               %chosen = select %either, %left, %right
               %number = cast %both : {dtype}[n, m]
               %sum = add %chosen, %number
               %nonzero = cast %sum : bool[n, m]
               %all = reduce %nonzero, min, axes=[1]
               output "sum", %sum
               output "either", %either
               output "all", %all"#
        );
        check(&statements, &[[3, 1], [2, 45]]);
    }
}

#[test]
fn each_gate_of_a_cell_has_a_routine() {
    let statements = r#"%x = input "x" : f32[n, m]
        %y = input "y" : f32[n, m]
        %kept = sigmoid %x
        %new = tanh %y
        %state = mul %kept, %new
        %squashed = tanh %state
        %z = add %squashed, %kept
        output "z", %z"#;
    check(statements, &[[1, 1], [3, 40], [2, 4000]]);
}

#[test]
fn convolutions_and_pools_write_into_their_concat_or_pad() {
    let joins = [
        "%y = concat %plain, %x, %pooled, %tiled, %gated, axis=3",
        "%y = concat %plain, %tiled, %pooled, axis=1",
        "%sum = add %pooled, %x\n%square = mul %sum, %sum\n%y = concat %square, %plain, axis=0",
        "%fill = constant 7.0 : f32[]\n%y = pad %gated, %fill, low=[0, 1, 2, 3], high=[1, 0, 1, 0]",
        "%fill = constant 7.0 : f32[]\n%y = pad %plain, %fill, low=[0, 0, 0, 3]",
    ];
    for join in joins {
        let statements = format!(
            r#"%x = input "x" : f32[2, n, m, 32]
               {}
               {}
               {}
               %plain = conv %x, %first
               %angles = atan %second
               %sums = conv %x, %angles, low=[1, 1], high=[1, 1]
               %tiled = atan %sums
               %pooled = pool %x, max, taps=[3, 3], low=[1, 1], high=[1, 1]
               %scores = conv %x, %third
               %gated = sigmoid %scores
               {join}
               output "y", %y"#,
            weights("first", &[1, 1, 32, 32]),
            weights("second", &[3, 3, 32, 32]),
            weights("third", &[1, 1, 32, 20])
        );
        let source = Source::new(parse(&statements), &Options::default()).unwrap();
        let kernels = source.dump_after("join-kernels").unwrap().to_string();
        assert_eq!(kernels.matches("= fused").count(), 1, "{kernels}");
        check(&statements, &[[1, 1], [9, 6]]);
    }
}

#[test]
fn a_total_may_take_an_activation_of_a_conversion() {
    let statements = r#"%x = input "x" : f32[n, m]
        %y = cast %x : f16[n, m]
        %wide = cast %y : f32[n, m]
        %shares = sigmoid %wide
        %most = reduce %shares, max, axes=[0, 1]
        output "y", %y
        output "most", %most"#;
    check(statements, &[[8, 64]]);
    check(
        &statements
            .replace("n, m", "8, 64")
            .replace("output \"y\"", "%z = input \"z\" : f32[n, m]\noutput \"y\""),
        &[[1, 1]],
    );
}

#[test]
fn a_piece_of_a_concat_takes_one_anchor_that_is_its_own() {
    for join in [
        "%sum = add %plain, %pooled\n%y = concat %sum, %x, axis=3",
        "%size = abs %plain\n%y = concat %size, %plain, %pooled, %pooled, axis=3",
        "%turned = transpose %plain, [0, 2, 1, 3]\n%y = concat %turned, %turned, axis=0",
    ] {
        let statements = format!(
            r#"%x = input "x" : f32[2, n, m, 32]
               {}
               %plain = conv %x, %w
               %pooled = pool %x, max, taps=[3, 3], low=[1, 1], high=[1, 1]
               {join}
               output "y", %y"#,
            weights("w", &[1, 1, 32, 32])
        );
        check(&statements, &[[5, 3]]);
    }
}
