//! What only a GPU fuses, and the schedules for norms and means.

use pdc_compiler::Source;
use pdc_compiler::ir::{Interpreter, Tensor, f16};

use crate::folder::tensor;
use crate::harness::{case, check, check_with, cuda, on_gpu};
use crate::support::{difference, parse, run};

/// The CUDA C of a program, without its headers.
fn kernels(statements: &str) -> String {
    let source = Source::new(parse(statements), &cuda()).unwrap();
    let code = source.dump_after("cuda").unwrap().to_string();
    code.split_once("// The kernels.").unwrap().1.into()
}

/// Joins of whole vectors, of vectors that straddle an end, and of parts that may be empty.
const JOINS: [&str; 5] = [
    r#"%a = input "a" : f16[n, 16]; %b = slice %a : f16[n, 8]; %c = slice %a, start=[0, 8] : f16[n, 8]
    %d = neg %c; %e = concat %d, %b, axis=1; %rotated = add %e, %a; output "rotated", %rotated"#,
    r#"%f = input "f" : u8[n, m, 3]; %g = cast %f : f16[n, m, 3]; %zero = constant [0.0] : f16[]
    %pixels = pad %g, %zero, high=[0, 0, 1] : f16[n, m, 4]; output "pixels", %pixels"#,
    r#"%h = input "h" : f32[n, m]; %fill = input "fill" : f32[]
    %framed = pad %h, %fill, low=[1, 0], high=[2, 4] : f32[n + 3, m + 4]; output "framed", %framed"#,
    r#"%i = input "i" : i32[j, n]; %k = input "k" : i32[j, 5]; %l = input "l" : i32[j, 3]
    %three = concat %k, %i, %l, axis=1; %even = concat %l, %k, axis=1
    %parts = concat %three, %even, axis=1; output "parts", %parts"#,
    r#"%o = input "o" : f16[n, j, 8]; %low = constant [-inf] : f16[]
    %p = pad %o, %low, low=[0, 2, 0], high=[0, 1, 0] : f16[n, j + 3, 8]
    %q = unfold %p, axis=1, taps=3 : f16[n, j + 1, 8, 3]
    %pooled = reduce %q, max, axes=[3]; output "pooled", %pooled"#,
];

#[test]
fn a_pad_or_a_concat_is_one_kernel_with_its_neighbours() {
    for statements in JOINS {
        let code = kernels(&statements.replace("; ", "\n"));
        assert_eq!(code.matches("__global__").count(), 1, "{statements}");
    }
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn joins_are_read_in_place() {
    let sizes = [[0, 2, 1], [1, 0, 0], [1, 1, 1], [3, 4, 2], [35, 9, 5]];
    check(&JOINS.join("\n").replace("; ", "\n"), &["f16x8*", "f16x4*"], &sizes);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn rows_are_held_by_teams_of_each_size() {
    let mut statements = String::new();
    for length in [2, 5, 24, 52, 197, 384, 776, 2048] {
        let ty = format!("f32[n, {length}]");
        statements += &case(&format!("soft{length}"), "softmax", &[&ty], ", axis=1");
    }
    statements +=
        &case("normed", "layer_norm", &["f32[n, m, 3, 28]"], ", axes=[2, 3], epsilon=1e-5");
    // The second norm writes over its operand.
    statements += r#"%x = input "x" : f32[n, 40]
        %first = softmax %x, axis=1
        %scanned = scan %first, sum, axis=0
        %second = layer_norm %scanned, axes=[1], epsilon=1e-2
        output "second", %second"#;
    check(
        &statements,
        &["warp_sum<0b1>", "warp_sum<0b11111>"],
        &[[0, 1, 0], [1, 1, 0], [35, 2, 0]],
    );

    let halves = case("y", "layer_norm", &["f16[n, 768]"], ", axes=[1], epsilon=1e-5");
    check_with(&cuda(), &parse(&halves), &["f16x8*", "1.0f / "], &[[3, 0, 0]], 4e-3);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn threads_past_the_last_row_do_not_check_what_overwrites_it() {
    // The results are zeros, and they take the place of the divisors.
    let program = parse(
        r#"%x = input "x" : i32[n, 4]
        %divisors = scan %x, max, axis=0
        %ones = div %divisors, %divisors
        %greatest = reduce %ones, max, axes=[1]
        %spread = broadcast %greatest : i32[n, 4]
        %y = sub %ones, %spread
        output "y", %y"#,
    );
    let inputs = vec![("x".to_owned(), Tensor::new(&[3, 4], &[2; 12]).unwrap())];
    let found = run(&mut on_gpu(&program).session(), &inputs).unwrap();
    assert_eq!(found[0].to_vec(), Some(vec![0; 12]));
}

#[test]
fn a_row_of_a_product_is_one_kernel_at_any_width() {
    for columns in [10, 64] {
        let code = kernels(&format!(
            "%x = input \"x\" : f32[5, 8]
            %w = input \"w\" : f32[8, {columns}]
            %p = matmul %x, %w
            %y = slice %p, start=[4, 0] : f32[1, {columns}]
            output \"y\", %y"
        ));
        assert_eq!(code.matches("__global__").count(), 1, "{code}");
    }
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn dividing_a_row_by_a_root_gives_the_bits_of_a_division() {
    let statements = r#"%x = input "x" : f32[n, 4]
        %scales = input "scales" : f32[n, 4]
        %greatest = reduce %scales, max, axes=[1]
        %root = sqrt %greatest
        %roots = broadcast %root : f32[n, 4]
        %y = div %x, %roots
        output "y", %y"#;
    assert!(kernels(statements).contains("1.0f / "));
    let squares = (0..300).map(|at| at as f32).chain([1681.0, 1e-40, 3e38, f32::INFINITY]);
    let rows = squares.flat_map(|it| {
        [[41.0, -0.0, 0.3, it], [f32::INFINITY, 3e38, -7.0, 1e-9]].map(|x| (x, [it; 4]))
    });
    let (x, scales): (Vec<_>, Vec<_>) = rows.unzip();
    let tensor = |rows: Vec<[f32; 4]>| Tensor::new(&[rows.len(), 4], rows.as_flattened()).unwrap();
    let inputs = vec![("x".to_owned(), tensor(x)), ("scales".to_owned(), tensor(scales))];
    let program = parse(statements);
    let found = run(&mut on_gpu(&program).session(), &inputs).unwrap();
    let expected = Interpreter::new(&program).run(inputs).unwrap();
    assert_eq!(difference(&found[0], &expected[0], 0.0), None);
}

#[test]
fn a_norm_reads_only_its_weights_before_it_waits() {
    let kernel = kernels(
        r#"%x = input "x" : f32[n, 4]
        %scale = constant [1.0, 2.0, 3.0, 4.0] : f32[1, 4]
        %scales = broadcast %scale : f32[n, 4]
        %normed = layer_norm %x, axes=[1], epsilon=1e-5
        %y = mul %normed, %scales
        output "y", %y"#,
    );
    let (before, after) = kernel.split_once("await_previous").unwrap();
    assert_eq!([before, after].map(|code| code.matches("load(").count()), [1, 1], "{kernel}");
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn columns_are_reduced_in_vectors() {
    let statements = [
        case("tokens", "reduce", &["f32[n, m, 36]"], ", sum, axes=[1]"),
        case("pixels", "reduce", &["f16[n, 7, 7, 72]"], ", max, axes=[1, 2]"),
        case("bytes", "reduce", &["i8[m, j, 8]"], ", sum, axes=[0]"),
    ];
    let sizes = [[0, 3, 1], [2, 0, 1], [1, 1, 1], [3, 33, 2], [1, 300, 9]];
    check(&statements.concat(), &["partials["], &sizes);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn sums_reach_an_epilogue_unrounded_but_a_step_rounded() {
    // The sums are 2049, which is 2048 in `f16`.
    let product = |epilogue: &str| {
        parse(&format!(
            "%x = input \"x\" : f16[2, 2]
            %w = constant [1.0, 1.0, 1.0, 1.0] : f16[2, 2]
            %limit = constant [2048.0, 2048.0, 2048.0, 2048.0] : f16[2, 2]
            %p = matmul %x, %w
            %y = {epilogue}
            output \"y\", %y"
        ))
    };
    let x = Tensor::new(&[2, 2], &[2048.0, 1.0, 1.0, 2048.0].map(f16::from_f32)).unwrap();
    let inputs = vec![("x".to_owned(), x)];
    let excess = run(&mut on_gpu(&product("sub %p, %limit")).session(), &inputs).unwrap();
    assert_eq!(excess[0].to_vec(), Some(vec![f16::ONE; 4]));

    let step = product("less %limit, %p");
    let found = run(&mut on_gpu(&step).session(), &inputs).unwrap();
    assert_eq!(found, Interpreter::new(&step).run(inputs).unwrap());
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn a_change_of_sign_keeps_the_other_bits_of_a_nan() {
    let program = parse(
        r#"%bits = input "bits" : u16[2]
        %x = bitcast %bits : bf16[2]
        %size = abs %x
        %negative = neg %size
        %y = bitcast %negative : u16[2]
        output "y", %y"#,
    );
    let bits = |values: [u16; 2]| tensor(&[2], &values);
    let inputs = vec![("bits".to_owned(), bits([0x7fc1, 0xbf80]))];
    let found = run(&mut on_gpu(&program).session(), &inputs);
    assert_eq!(found.unwrap(), [bits([0xffc1, 0xbf80])]);
}
