//! Attention on each engine and in each kind of block, at sizes around the edges of its tiles.

use pdc_compiler::ir::{DType, Interpreter, Program, Scalar, Tensor};
use pdc_compiler::{Options, Source};

use crate::harness::cuda_for;
use crate::support::{Feed, compile, difference, feed, parse, run};

/// So many queries of one head take tall blocks.
const TALL: usize = 6150;

/// Options for an architecture, and with or without tf32.
fn target(architecture: &str, tf32: bool) -> Options {
    let mut options = cuda_for(architecture);
    options.tf32 = tf32;
    options
}

/// An attention with some more `attributes`, `n` queries and `m` keys, whose `heads` have these features. `bias` has the
/// statements that define `%bias`, if any.
fn attention(
    attributes: &str,
    dtype: &str,
    heads: usize,
    [depth, width]: [&str; 2],
    bias: &str,
) -> Program {
    let last = if bias.is_empty() { "" } else { ", %bias" };
    parse(&format!(
        r#"%q = input "q" : {dtype}[1, n, {heads}, {depth}]
        %k = input "k" : {dtype}[1, m, {heads}, {depth}]
        %v = input "v" : {dtype}[1, m, {heads}, {width}]
        {bias}
        %y = attention %q, %k, %v{last}, scale=0.125{attributes}
        output "y", %y"#
    ))
}

/// A bias that is an input with so many `rows`, which is 1 or `n`.
fn stored_bias(dtype: &str, heads: usize, rows: &str) -> String {
    format!(
        r#"%stored = input "bias" : {dtype}[1, 1, {rows}, m]
        %bias = broadcast %stored : {dtype}[1, {heads}, n, m]"#
    )
}

fn kernels(program: &Program, options: &Options) -> String {
    let source = Source::new(program.clone(), options).unwrap().dump_after("cuda").unwrap();
    source.to_string().split_once("// The kernels.").unwrap().1.into()
}

fn feeds(program: &Program, sizes: &[[usize; 2]]) -> Vec<Feed> {
    Vec::from_iter(sizes.iter().map(|&[n, m]| feed(program, &[("n", n), ("m", m), ("j", 37)])))
}

/// Compares a program with the interpreter. Its kernels must have each of the `signs`.
#[track_caller]
fn check(options: &Options, program: &Program, signs: &[&str], feeds: &[Feed]) {
    let kernels = kernels(program, options);
    for sign in signs {
        assert!(kernels.contains(sign), "no {sign:?} in {kernels}");
    }
    let model = compile(program, options).unwrap_or_else(|error| panic!("{error}"));
    let mut session = model.session();
    for (case, inputs) in feeds.iter().enumerate() {
        let expected = Interpreter::new(program).run(inputs.clone()).unwrap().remove(0);
        let found = run(&mut session, inputs).unwrap().remove(0);
        let tolerance = match found.dtype() {
            DType::BF16 => 4e-2,
            DType::F32 if !options.tf32 => 1e-4,
            _ => 5e-3,
        };
        assert_eq!(difference(&found, &expected, tolerance), None, "case {case} of {signs:?}");
    }
}

/// Replaces the elements of an input for whose row-major position `number` gives one.
fn plant(inputs: &mut Feed, name: &str, number: impl Fn(usize) -> Option<f64>) {
    let (_, tensor) = inputs.iter_mut().find(|(other, _)| other == name).unwrap();
    let element = |at| number(at).map_or(tensor.get(at), Scalar::Float);
    *tensor = Tensor::from_fn(tensor.dtype(), tensor.shape(), element);
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn each_engine_has_flat_split_and_tall_blocks() {
    // Flat with no keys, with one step and with several; split in 2 and in 3; tall.
    let sizes = [[2, 0], [1, 1], [33, 140], [1, 600], [17, 900], [TALL, 70]];
    for (architecture, dtype, tf32, signs) in [
        ("sm_90", "f16", false, ["attention_wgmma", "attention_mma_flat"]),
        ("sm_90", "f32", true, ["wgmma<f32", "attention_mma_flat"]),
        ("sm_80", "bf16", false, ["mma(", "is_last_to_arrive"]),
        ("sm_80", "f32", false, ["attention_fma_flat", "copy_async<16>"]),
    ] {
        let bias = stored_bias(dtype, 1, "1");
        let program = attention("", dtype, 1, ["8"; 2], &bias);
        check(&target(architecture, tf32), &program, &signs, &feeds(&program, &sizes));
    }
}

/// Offsets that cut so many `rows` at these places.
fn offsets(cuts: &[usize]) -> Tensor {
    Tensor::from_fn(DType::I64, &[cuts.len()], |at| (cuts[at] as i64).into())
}

/// Attention within segments. With one long enough, all of them take tall blocks, however short.
fn segments(dtype: &str, heads: usize, [depth, width]: [&str; 2]) -> Program {
    parse(&format!(
        r#"%q = input "q" : {dtype}[n, {heads}, {depth}]
        %k = input "k" : {dtype}[m, {heads}, {depth}]
        %v = input "v" : {dtype}[m, {heads}, {width}]
        %queries = input "queries" : i64[s{{1..}}]
        %keys = input "keys" : i64[s{{1..}}]
        %y = segment_attention %q, %k, %v, %queries, %keys, scale=0.125
        output "y", %y"#
    ))
}

fn segment_feed(program: &Program, queries: &[usize], keys: &[usize]) -> Feed {
    let count = queries.len();
    let sizes = [("n", queries[count - 1]), ("m", keys[count - 1]), ("s", count), ("j", 37)];
    let mut inputs = feed(program, &sizes);
    inputs[3].1 = offsets(queries);
    inputs[4].1 = offsets(keys);
    inputs
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn segments_see_only_their_own_keys() {
    for (architecture, dtype) in [("sm_90", "f16"), ("sm_80", "f32")] {
        let program = segments(dtype, 1, ["8", "16"]);
        let mut spoilt = segment_feed(&program, &[0, 3, 3, 70, 75, 80], &[0, 5, 9, 150, 150, 153]);
        // The keys of the sequence with no queries, and so past the end of the first.
        plant(&mut spoilt, "k", |at| (5..9).contains(&(at / 8)).then_some(f64::NAN));
        plant(&mut spoilt, "v", |at| (5..9).contains(&(at / 16)).then_some(f64::INFINITY));
        let empty = segment_feed(&program, &[0, 0], &[0, 0]);
        // The long sequence has more rows than blocks.
        let tall = segment_feed(&program, &[0, 20, TALL], &[0, 3, 10]);
        check(&target(architecture, false), &program, &[], &[spoilt, empty, tall]);
    }
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn heads_may_have_any_sizes() {
    for (architecture, dtype, tf32, features) in [
        ("sm_90", "f16", false, ["80", "80"]),
        ("sm_90", "f16", false, ["256", "256"]),
        ("sm_90", "f16", false, ["35", "j"]),
        ("sm_90", "f16", false, ["272", "264"]),
        ("sm_80", "f16", false, ["256", "256"]),
        ("sm_80", "f32", true, ["40", "68"]),
        ("sm_80", "f32", false, ["256", "132"]),
        ("sm_80", "f32", false, ["j", "1"]),
        ("sm_80", "f32", false, ["0", "3"]),
    ] {
        let program = attention("", dtype, 2, features, "");
        check(&target(architecture, tf32), &program, &[], &feeds(&program, &[[3, 0], [18, 133]]));
    }
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn tall_blocks_take_wide_deep_and_odd_heads() {
    for (architecture, dtype, tf32, features) in [
        ("sm_90", "f16", false, ["80", "72"]),
        ("sm_90", "bf16", false, ["j", "5"]),
        ("sm_90", "f32", true, ["40", "4"]),
        ("sm_80", "f32", true, ["8", "36"]),
    ] {
        let program = segments(dtype, 1, features);
        // Only the first sequence's queries have keys, which keeps the emulation short.
        let inputs = segment_feed(&program, &[0, 130, TALL], &[0, 200, 200]);
        check(&target(architecture, tf32), &program, &[], &[inputs]);
    }
}

/// `-65504` unless `key <= query + m - n < key + window`.
fn window_bias(heads: usize, window: usize) -> String {
    format!(
        r#"%query = iota axis=2 : i64[1, 1, n, m]
        %key = iota axis=3 : i64[1, 1, n, m]
        %past = dims [m - n] : i64[1, 1, 1, 1]
        %pasts = broadcast %past : i64[1, 1, n, m]
        %now = add %query, %pasts
        %is_past = less_equal %key, %now
        %window = constant [{window}] : i64[1, 1, 1, 1]
        %windows = broadcast %window : i64[1, 1, n, m]
        %end = add %key, %windows
        %is_recent = less %now, %end
        %is_seen = and %is_past, %is_recent
        %zero = constant [0.0] : f16[1, 1, 1, 1]
        %zeros = broadcast %zero : f16[1, 1, n, m]
        %low = constant [-65504.0] : f16[1, 1, 1, 1]
        %lows = broadcast %low : f16[1, 1, n, m]
        %mask = select %is_seen, %zeros, %lows
        %bias = broadcast %mask : f16[1, {heads}, n, m]"#
    )
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn a_mask_of_positions_holds_inside_and_along_its_edges() {
    let program = attention("", "f16", 2, ["8"; 2], &window_bias(2, 100));
    check(&target("sm_90", false), &program, &[], &feeds(&program, &[[1, 700], [150, 200]]));
    let program = attention("", "f16", 1, ["8"; 2], &window_bias(1, 100));
    check(&target("sm_90", false), &program, &[], &feeds(&program, &[[TALL, 130]]));
}

#[test]
#[ignore = "needs tests/cuda/emulate"]
fn masked_rows_and_special_values_are_as_in_the_definition() {
    const KEYS: usize = 600;
    for op in ["", ", guarded=true"] {
        let program = attention(op, "f32", 1, ["8"; 2], &stored_bias("f32", 1, "n"));
        let [mut masked] = feeds(&program, &[[5, KEYS]]).try_into().unwrap();
        plant(&mut masked, "bias", |at| match (at / KEYS, at % KEYS) {
            (0, _) | (1, ..590) => Some(f64::NEG_INFINITY),
            (2, _) => Some(f32::MIN.into()),
            (3, 300) => Some(f64::INFINITY),
            _ => None,
        });
        let mut spoilt = masked.clone();
        plant(&mut spoilt, "v", |at| (at == 8 * 100 + 3).then_some(f64::NAN));
        plant(&mut spoilt, "q", |at| (at == 8 * 4).then_some(f64::NAN));
        check(&target("sm_90", false), &program, &[], &[masked, spoilt]);
    }
}

#[test]
fn a_mask_is_neither_stored_nor_loaded_for_each_score() {
    let options = target("sm_90", false);
    let window = attention("", "f16", 2, ["8"; 2], &window_bias(2, 100));
    // With fewer keys than queries, a row could be masked whole, and a run would look for that.
    let window = kernels(&window, &options.clone().with_dim("m", 9000).with_dim("n", 8000));
    assert_eq!(window.matches("__global__").count(), 1, "{window}");
    let padding = stored_bias("f16", 2, "1");
    let padding = kernels(&attention("", "f16", 2, ["8"; 2], &padding), &options);
    assert_eq!(padding.matches("bias = shared_array").count(), 2, "{padding}");
}

#[test]
fn an_exported_guard_against_nan_needs_no_kernel_of_its_own() {
    let program = parse(
        r#"%q = input "q" : f16[1, 1, 16, 32]
        %k = input "k" : f16[1, 1, 32, 16]
        %v = input "v" : f16[1, 1, 16, 32]
        %scores = matmul %q, %k
        %weights = softmax %scores, axis=3
        %is_number = equal %weights, %weights
        %is_nan = not %is_number
        %zero = constant [0.0] : f16[1, 1, 1, 1]
        %zeros = broadcast %zero : f16[1, 1, 16, 16]
        %guarded = select %is_nan, %zeros, %weights
        %y = matmul %guarded, %v
        output "y", %y"#,
    );
    let kernels = kernels(&program, &target("sm_90", false));
    assert_eq!(kernels.matches("__global__").count(), 1, "{kernels}");
    assert!(kernels.contains("attention_mma_flat"), "{kernels}");
}

mod nvrtc {
    use super::*;

    #[test]
    #[ignore = "needs NVRTC"]
    fn common_heads_keep_to_their_registers() {
        for (dtype, tf32, features, rows) in [
            ("f16", false, "64", "n"),
            ("bf16", false, "128", "1"),
            ("f16", false, "192", "1"),
            ("f32", true, "64", "1"),
            ("f32", false, "64", "1"),
            ("f32", false, "128", "1"),
        ] {
            let bias = stored_bias(dtype, 12, rows);
            let program = attention(", guarded=true", dtype, 12, [features; 2], &bias);
            let options = target("sm_80", tf32).with_architecture("sm_90".parse().unwrap());
            let table =
                Source::new(program, &options).unwrap().dump_after("cubin").unwrap().to_string();
            let rows = table.lines().filter(|row| row.contains("attention"));
            let spilled = Vec::from_iter(rows.map(|row| row.split_whitespace().nth(4).unwrap()));
            // Room for a second block on a multiprocessor is worth a spilled address.
            let is_little = |bytes: &&str| bytes.parse::<usize>().unwrap() <= 8;
            assert!(spilled.len() == 4 && spilled.iter().all(is_little), "{table}");
        }
    }
}
