//! Matrix products and convolutions, on each engine and at sizes around the edges of their blocks.
//! The inputs are quarters, whose sums are exact in any order and in tf32.

use pdc_compiler::ir::Program;
use pdc_compiler::{Options, Source};

use crate::harness::{case, check, check_with, cuda, cuda_for};
use crate::support::{compile, feed, parse, run};

/// An architecture of each level, and the instruction that its tensor cores take.
const ENGINES: [(&str, &str); 2] = [("sm_80", " mma("), ("sm_90", "wgmma<")];

const SIZES: [[usize; 3]; 4] = [[0, 2, 1], [2, 0, 1], [1, 1, 1], [3, 45, 1]];

fn typed(statements: &[String], dtype: &str) -> Program {
    parse(&statements.concat().replace("T[", &format!("{dtype}[")))
}

/// Products whose operands reach their tiles in each way.
fn products(dtype: &str) -> Program {
    let statements = [
        // Copies of 16, 8 and 4 bytes, and for 16-bit floats single elements.
        case("whole", "matmul", &["T[n, m, j, 200]", "T[200, 72]"], ""),
        case("halves", "matmul", &["T[n, m, 68]", "T[68, 12]"], ""),
        case("pairs", "matmul", &["T[n, m, 70]", "T[70, 66]"], ""),
        case("odd", "matmul", &["T[n, m, j, 5]", "T[5, 19]"], ""),
        case("batched", "matmul", &["T[j, 33, m]", "T[j, m, n]"], ""),
        r#"%a = input "a" : T[m, 40]
           %b = input "b" : T[n, m]
           %left = transpose %a, [1, 0]
           %right = transpose %b, [1, 0]
           %z = input "z" : T[40, n]
           %product = matmul %left, %right
           %y = max %product, %z
           output "transposed", %y
        "#
        .into(),
        // Nothing is ever fetched for a depth of 0.
        r#"%f = input "f" : T[40, 0]
           %g = input "g" : T[2, 20]
           %none = slice %g, start=[2, 1] : T[0, 12]
           %zeros = matmul %f, %none
           output "shallow", %zeros
        "#
        .into(),
        // The columns are stored with their depth contiguous, as weights are, but start at an
        // element that is not aligned on the left.
        r#"%c = input "c" : T[m, 81]
           %d = input "d" : T[96, 80]
           %shifted = slice %c, start=[0, 1] : T[m, 80]
           %columns = transpose %d, [1, 0]
           %e = input "e" : T[m, 96]
           %sums = matmul %shifted, %columns
           %w = add %sums, %e
           output "misaligned", %w
        "#
        .into(),
    ];
    typed(&statements, dtype)
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn plain_products_fill_and_overhang_their_blocks() {
    check_with(&cuda(), &products("f32"), &["copy_async<16>", "copy_async<4>"], &SIZES, 0.0);
    let others = [
        case("bytes", "matmul", &["i8[n, m, 24]", "i8[24, 40]"], ""),
        case("doubles", "matmul", &["f64[n, m, j, 6]", "f64[6, 130]"], ""),
        case("longs", "matmul", &["i64[n, m]", "i64[m, 9]"], ""),
        case("tiny", "matmul", &["f32[m, n, 3]", "f32[m, 3, 2]"], ""),
    ];
    check(&others.concat(), &["i32x4 sums", "f64x4 sums"], &SIZES);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn tensor_cores_take_operands_in_either_order() {
    for (architecture, engine) in ENGINES {
        let mut options = cuda_for(architecture);
        let signs = [engine, "copy_async<16>", "copy_async<8>", "copy_async<4>", "fetched["];
        check_with(&options, &products("f16"), &signs, &SIZES, 0.0);
        let brain = parse(&case("y", "matmul", &["bf16[n, m]", "bf16[m, 24]"], ""));
        check_with(&options, &brain, &[engine], &SIZES, 0.0);
        options.tf32 = true;
        check_with(&options, &products("f32"), &[engine], &SIZES, 0.0);
    }
}

/// `y = max(x w + bias, z)`, where `w` is stored with its depth contiguous.
fn layer(dtype: &str, rows: &str, depth: usize, columns: usize) -> Program {
    parse(&format!(
        r#"%x = input "x" : {dtype}[{rows}, {depth}]
        %w = input "w" : {dtype}[{columns}, {depth}]
        %bias = input "bias" : {dtype}[1, {columns}]
        %z = input "z" : {dtype}[{rows}, {columns}]
        %right = transpose %w, [1, 0]
        %product = matmul %x, %right
        %biases = broadcast %bias : {dtype}[{rows}, {columns}]
        %sum = add %product, %biases
        %y = max %sum, %z
        output "y", %y"#
    ))
}

/// Compares with the CPU, where the interpreter would take minutes. Each size runs twice in one
/// session, which must leave its counters as it found them.
fn check_beside_cpu(options: &Options, program: &Program, signs: &[&str], rows: &[usize]) {
    check_with(options, program, signs, &[], 0.0);
    let [on_gpu, on_cpu] = [options, &Options::default()].map(|it| compile(program, it).unwrap());
    let mut session = on_gpu.session();
    for &n in rows {
        let inputs = feed(program, &[("n", n)]);
        let expected = run(&mut on_cpu.session(), &inputs).unwrap();
        for _ in 0..2 {
            assert!(run(&mut session, &inputs).unwrap() == expected, "at {n} rows");
        }
    }
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn many_rows_take_large_blocks() {
    for (architecture, engine) in ENGINES {
        let program = layer("f16", "n", 328, 392);
        check_beside_cpu(&cuda_for(architecture), &program, &[engine], &[5, 130, 4100]);
    }
    check_beside_cpu(&cuda(), &layer("f32", "n", 132, 392), &["fma"], &[130, 2100]);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn blocks_share_a_right_operand_that_no_cache_holds() {
    let program = layer("f16", "n", 1280, 8200);
    check_beside_cpu(&cuda(), &program, &["block_column = int(u32(task) /"], &[130]);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn a_deep_product_with_few_blocks_is_split() {
    let signs = ["is_last_to_arrive"];
    for (architecture, _) in ENGINES {
        let program = layer("f16", "n", 4104, 40);
        check_beside_cpu(&cuda_for(architecture), &program, &signs, &[9, 70]);
    }
    check_beside_cpu(&cuda(), &layer("f32", "40", 2052, 36), &signs, &[0]);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn threads_past_the_edge_fail_no_check() {
    // Their sums belong to no element, and may be 0 or have been overwritten in place.
    let statements = r#"%a = input "a" : i32[n, 3]
        %b = input "b" : i32[3, 12]
        %z = input "z" : i32[n, 12]
        %one = constant 1 : i32[1, 1]
        %ones = broadcast %one : i32[n, 12]
        %product = matmul %a, %b
        %square = mul %product, %product
        %divisor = add %square, %ones
        %y = div %z, %divisor
        output "y", %y"#;
    check(statements, &["report("], &[[5, 0, 0]]);
}

fn convolutions(dtype: &str) -> Program {
    let padded = ", low=[1, 1], high=[1, 1]";
    let uneven = ", stride=[2, 3], dilation=[2, 1], low=[2, 0], high=[1, 2]";
    let depthwise = format!("{padded}, groups=8");
    let statements = [
        case("plain", "conv", &["T[j, n, m, 24]", "T[3, 3, 24, 16]"], padded),
        case("first", "conv", &["T[1, n, m, 3]", "T[2, 3, 3, 5]"], uneven),
        case("grouped", "conv", &["T[n, m, 8]", "T[2, 4, 18]"], ", high=[1], groups=2"),
        case("depthwise", "conv", &["T[j, n, m, 8]", "T[3, 3, 1, 8]"], &depthwise),
        case("doubling", "conv", &["T[n, m, 6]", "T[2, 2, 6]"], ", low=[1], groups=3"),
    ];
    typed(&statements, dtype)
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn convolutions_read_their_windows_in_place() {
    let sizes = [[1, 1, 0], [1, 1, 1], [7, 10, 2]];
    check_with(&cuda(), &convolutions("f32"), &["copy_async<16>", "f32x4 sum ="], &sizes, 0.0);
    for (architecture, engine) in ENGINES {
        check_with(&cuda_for(architecture), &convolutions("f16"), &[engine], &sizes, 0.0);
    }
}

mod nvrtc {
    use super::*;

    #[test]
    #[ignore = "needs NVRTC"]
    fn no_tiling_spills_even_when_its_operands_have_no_vectors() {
        for (dtype, tf32) in [("f32", false), ("f32", true), ("f16", false), ("f64", false)] {
            let mut options = cuda_for("sm_80").with_architecture("sm_90".parse().unwrap());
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
