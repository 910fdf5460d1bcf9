//! Each GPU schedule, at sizes around the edges of its blocks.
//!
//! A schedule is chosen for typical sizes, so a shape with many symbols gets one that is meant for
//! large tensors, and can then run on small ones. Each case says by what its schedule shows.

use pdc_compiler::ir::{Interpreter, Program};
use pdc_compiler::{Options, Source};

use crate::harness::{cuda, folder_with};
use crate::support::{compile, difference, feed, parse, run};

/// Compares a program with the interpreter, at each triple of sizes for `n`, `m` and `j`.
fn check_with(
    options: &Options,
    program: &Program,
    signs: &[&str],
    sizes: &[[usize; 3]],
    tolerance: f64,
) {
    let source =
        Source::new(program.clone(), options).unwrap().dump_after("cuda").unwrap().to_string();
    let (_, kernels) = source.split_once("// The kernels.").unwrap();
    for sign in signs {
        assert!(kernels.contains(sign), "no {sign:?} in {kernels}");
    }
    let model = compile(program, options).unwrap_or_else(|error| panic!("{error}"));
    for &[n, m, j] in sizes {
        let inputs = feed(program, &[("n", n), ("m", m), ("j", j)]);
        let expected = Interpreter::new(program).run(inputs.clone()).unwrap();
        let found = run(&mut model.session(), &inputs).unwrap();
        for ((name, found), expected) in program.outputs().iter().zip(found).zip(expected) {
            assert_eq!(difference(&found, &expected, tolerance), None, "{name:?} at {n}, {m}, {j}");
        }
    }
}

fn check(statements: &str, signs: &[&str], sizes: &[[usize; 3]]) {
    check_with(&cuda(), &parse(statements), signs, sizes, 1e-4);
}

/// Statements that give `op` inputs of these types, and make its result an output.
fn case(name: &str, op: &str, types: &[&str], attributes: &str) -> String {
    let operands = Vec::from_iter((0..types.len()).map(|at| format!("%{name}{at}")));
    let input = |(operand, ty): (&String, _)| format!("{operand} = input \"{operand}\" : {ty}\n");
    let inputs = String::from_iter(operands.iter().zip(types).map(input));
    format!(
        "{inputs}%{name} = {op} {}{attributes}\noutput \"{name}\", %{name}\n",
        operands.join(", ")
    )
}

#[test]
#[ignore = "needs tools/cuda/emulate"]
fn elementwise_kernels_have_vectors_tails_and_tiles() {
    let statements = [
        case("flat", "mul", &["f32[n, m]"; 2], ""),
        case("half", "add", &["f16[n, m]"; 2], ""),
        case("flipped", "transpose", &["f32[n, m]"], ", [1, 0]"),
        case("wide", "transpose", &["i64[n, 2, 9]"], ", [2, 1, 0]"),
        case("joined", "concat", &["u8[n, 3]", "u8[n, 16]"], ", axis=1"),
        case("picked", "gather", &["f32[j, 12]", "i64[n]"], ", axis=0"),
    ];
    let signs = ["f32x4*", "f16x8*", "__shared__"];
    check(
        &statements.concat(),
        &signs,
        &[[0, 5, 0], [1, 1, 4], [32, 32, 4], [33, 63, 5], [3, 343, 4]],
    );
}

#[test]
#[ignore = "needs tools/cuda/emulate"]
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
#[ignore = "needs tools/cuda/emulate"]
fn a_lone_row_of_unknown_length_gets_the_largest_team() {
    let sum = case("y", "reduce", &["f32[n]"], ", sum, axes=[0]");
    check(&sum, &["__launch_bounds__(512"], &[[0, 0, 0], [3, 0, 0], [1500, 0, 0]]);
}

#[test]
#[ignore = "needs tools/cuda/emulate"]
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

/// Products that take each tiling, with their operands in each order.
fn products(dtype: &str) -> Program {
    let statements = [
        case("large", "matmul", &["T[n, m, j, 24]", "T[24, 248]"], ""),
        case("medium", "matmul", &["T[n, m, 70]", "T[70, 440]"], ""),
        case("narrow", "matmul", &["T[n, m, j, 5]", "T[5, 19]"], ""),
        case("small", "matmul", &["T[j, 33, m]", "T[j, m, n]"], ""),
        case("deep", "matmul", &["T[n, 264]", "T[264, 8]"], ""),
        r#"%a = input "a" : T[m, 40]
           %b = input "b" : T[n, m]
           %left = transpose %a, [1, 0]
           %right = transpose %b, [1, 0]
           %z = input "z" : T[40, n]
           %product = matmul %left, %right
           %y = max %product, %z
           output "transposed", %y"#
            .into(),
    ];
    parse(&statements.concat().replace("T[", &format!("{dtype}[")))
}

const PRODUCT_SIZES: [[usize; 3]; 4] = [[0, 2, 1], [2, 0, 1], [1, 1, 1], [3, 45, 1]];

#[test]
#[ignore = "needs tools/cuda/emulate"]
fn products_fill_and_overhang_each_tiling() {
    let signs = ["sums[16];", "sums[4];", "slice"];
    check_with(&cuda(), &products("f32"), &signs, &PRODUCT_SIZES, 0.0);
    let others = [
        case("bytes", "matmul", &["i8[n, m, 24]", "i8[24, 40]"], ""),
        case("doubles", "matmul", &["f64[n, m, j, 6]", "f64[6, 130]"], ""),
        case("longs", "matmul", &["i64[n, m]", "i64[m, 9]"], ""),
        case("tiny", "matmul", &["f32[m, n, 3]", "f32[m, 3, 2]"], ""),
    ];
    check(&others.concat(), &["i32x4 sums", "f64x4 sums"], &PRODUCT_SIZES);
}

#[test]
#[ignore = "needs tools/cuda/emulate"]
fn a_deep_product_takes_the_tiling_that_suits_the_sizes_of_each_run() {
    let program = parse(&case("y", "matmul", &["f32[3, 132]", "f32[132, n]"], ""));
    // Blocks have 32 columns until those are more than a wave, and then 64.
    for (n, blocks) in [(100, "4"), (4096, "128"), (4097, "65")] {
        let inputs = feed(&program, &[("n", n)]);
        let folder = folder_with(&program, &inputs);
        let arguments = "run model.pdir --inputs feed.npz --output y.npz --backend cuda";
        folder.succeed_with(&[("PDC_EMULATE_LOG", "log")], arguments);
        let log = String::from_utf8(folder.read("log")).unwrap();
        let launched = Vec::from_iter(log.lines().map(|line| line.split(' ').nth(2).unwrap()));
        assert_eq!(launched, [blocks], "{log}");
        let expected = Interpreter::new(&program).run(inputs).unwrap();
        assert_eq!(difference(&folder.load("y.npz")[0].1, &expected[0], 0.0), None, "at {n}");
    }
}

#[test]
#[ignore = "needs tools/cuda/emulate"]
fn tensor_cores_take_operands_in_either_order() {
    let signs =
        ["fragment<8>", "fragment<8, true>", "fragment<4>", "fragment<4, true>", "sums[16];"];
    check_with(&cuda(), &products("f16"), &signs, &PRODUCT_SIZES, 0.0);
    let brain = parse(&case("y", "matmul", &["bf16[n, m]", "bf16[m, 24]"], ""));
    check_with(&cuda(), &brain, &["mma("], &PRODUCT_SIZES, 0.0);
    // Quarters lose nothing by rounding.
    let mut options = cuda();
    options.tf32 = true;
    check_with(&options, &products("f32"), &["mma(", "sums[16];"], &PRODUCT_SIZES, 0.0);
}

#[test]
#[ignore = "needs tools/cuda/emulate"]
fn convolutions_read_their_windows_in_place() {
    let padded = ", low=[1, 1], high=[1, 1]";
    let statements = [
        case("plain", "conv", &["f32[j, n, m, 8]", "f32[3, 3, 8, 12]"], padded),
        case(
            "first",
            "conv",
            &["f32[1, n, m, 3]", "f32[2, 3, 3, 5]"],
            ", stride=[2, 3], dilation=[2, 1], low=[2, 0], high=[1, 2]",
        ),
        case("grouped", "conv", &["f32[n, m, 8]", "f32[2, 4, 18]"], ", high=[1], groups=2"),
        case(
            "depthwise",
            "conv",
            &["f32[j, n, m, 8]", "f32[3, 3, 1, 8]"],
            &format!("{padded}, groups=8"),
        ),
        case("doubling", "conv", &["f32[n, m, 6]", "f32[2, 2, 6]"], ", low=[1], groups=3"),
        case("half", "conv", &["f16[j, n, m, 8]", "f16[3, 3, 8, 8]"], padded),
    ];
    check(
        &statements.concat(),
        &["a_tile[", "f32x4 sum =", "mma("],
        &[[1, 1, 0], [1, 1, 1], [7, 10, 2]],
    );
}

#[test]
#[ignore = "needs tools/cuda/emulate"]
fn attention_goes_past_its_keys_a_tile_at_a_time() {
    let sizes = [[1, 1, 1], [2, 0, 3], [33, 70, 5]];
    let statements = [
        case(
            "plain",
            "attention",
            &["f32[2, n, 2, 8]", "f32[2, m, 2, 8]", "f32[2, m, 2, j]"],
            ", scale=0.5",
        ),
        case(
            "wide",
            "attention",
            &["f32[1, n, 1, 35]", "f32[1, m, 1, 35]", "f32[1, m, 1, 68]"],
            ", scale=0.1",
        ),
        // The first tile of keys, and more, is masked out.
        r#"%q = input "q" : f32[1, n, 1, 4]
           %k = input "k" : f32[1, 45, 1, 4]
           %open = input "open" : f32[1, 1, n, 6]
           %never = constant -inf : f32[]
           %bias = pad %open, %never, low=[0, 0, 0, 39], high=[0, 0, 0, 0]
           %y = attention %q, %k, %k, %bias, scale=1.0
           output "masked", %y"#
            .into(),
    ];
    check(&statements.concat(), &["scores[1152];"], &sizes);
    let half = case(
        "y",
        "attention",
        &["f16[1, n, 2, 16]", "f16[1, m, 2, 16]", "f16[1, m, 2, 40]"],
        ", scale=0.25",
    );
    check_with(&cuda(), &parse(&half), &["mma("], &sizes, 1e-2);
}

mod nvrtc {
    use super::*;

    #[test]
    #[ignore = "needs NVRTC"]
    fn no_tiling_spills_even_when_its_operands_have_no_vectors() {
        for (dtype, tf32) in [("f32", false), ("f32", true), ("f16", false), ("f64", false)] {
            let architectures = ["sm_80", "sm_90"].map(|name| name.parse().unwrap());
            let mut options = architectures.into_iter().fold(cuda(), Options::with_architecture);
            options.tf32 = tf32;
            let source = Source::new(products(dtype), &options).unwrap();
            let table = source.dump_after("cubin").unwrap().to_string();
            println!("{dtype}, tf32={tf32}\n{table}");
            let spilled = Vec::from_iter(table.lines().map(|row| row.split_whitespace().nth(4)));
            assert_eq!(spilled[0], Some("spilled"));
            assert!(
                spilled.len() > 12 && spilled[1..].iter().all(|&it| it == Some("0")),
                "{table}"
            );
        }
    }
}
