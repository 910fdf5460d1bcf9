//! The passes for a GPU, and how widening and fusion differ there.

use pdc_ir::{DType, Op, Program, Tensor};
use pdc_passes::processor::GpuTarget;
use pdc_passes::{Options, Pass, Processor, WeightFormat, narrow_weights};

use crate::harness::{self, after_with, assert_same_results, compile, count, ops, parse};

fn gpu() -> Options {
    Options { processor: Processor::Gpu(GpuTarget::portable(false)), ..Options::default() }
}

fn after(passes: &str, statements: &str) -> Program {
    after_with(&gpu(), passes, &parse(statements))
}

/// A constant whose elements are eighths, which start from `seed`.
fn constant(seed: usize, dtype: &str, shape: &[usize]) -> String {
    let element = |at: usize| format!("{:?}", ((seed + at * 7) % 11) as f64 / 8.0 - 0.625);
    let elements = Vec::from_iter((0..shape.iter().product()).map(element));
    format!("constant [{}] : {dtype}{shape:?}", elements.join(", "))
}

fn constants(program: &Program) -> Vec<&Tensor> {
    let graph = program.graph();
    graph.nodes().iter().filter_map(|node| graph.constant(*node.results.first()?)).collect()
}

/// The type of each kernel's result, after the whole pipeline.
fn kernels(statements: &str) -> Vec<String> {
    let program = parse(statements);
    let compiled = compile(&program, &gpu()).unwrap();
    assert_same_results(&program, &compiled);
    let graph = compiled.graph();
    let fused = graph.nodes().iter().filter(|node| matches!(node.op, Op::Fused(_)));
    fused.map(|node| graph.ty(node.results[0]).to_string()).collect()
}

#[test]
fn weights_are_stored_by_depth() {
    let w = constant(0, "f16", &[35, 70]);
    let result = after(
        "lay-out-weights",
        &format!("%x = input \"x\" : f16[n, 35]; %w = {w}; %y = matmul %x, %w"),
    );
    assert_eq!(ops(result.graph()), "transpose matmul");
    assert_eq!(constants(&result)[0].shape(), [70, 35]);
}

#[test]
fn channels_are_padded_to_whole_runs() {
    let cases = [("f16", 1, 2), ("f16", 3, 4), ("f16", 4, 4), ("f16", 9, 16), ("f16", 10, 10)];
    for (dtype, channels, padded) in cases.into_iter().chain([("f32", 1, 1), ("f32", 3, 4)]) {
        let w = constant(0, dtype, &[2, channels, 5]);
        let statements = format!(
            "%x = input \"x\" : {dtype}[n, 4, {channels}]; %w = {w}; %y = conv %x, %w, low=[1]"
        );
        let result = after("lay-out-weights", &statements);
        assert_eq!(constants(&result)[0].shape(), [5, 2, padded]);
        assert_eq!(count(&result, "pad"), usize::from(padded > channels));
    }
}

#[test]
fn weights_are_rounded_to_tf32_unless_they_are_a_table_too() {
    let options =
        Options { processor: Processor::Gpu(GpuTarget::portable(true)), ..Options::default() };
    let stored = |statements: &str| {
        let product = r#"%x = input "x" : f32[n, 2]; %at = input "at" : i64[n]
            %w = constant [1.0009, -1.0004, 3.4028235e38, inf] : f32[2, 2]; %p = matmul %x, %w"#;
        let program = parse(&format!("{product}; {statements}"));
        let result = Pass::named("lay-out-weights").unwrap().apply(&program, &options).unwrap();
        let mut all =
            Vec::from_iter(constants(&result).iter().map(|it| it.to_vec::<f32>().unwrap()));
        all.dedup();
        all
    };
    assert_eq!(stored("%y = neg %p"), [[1.0 + 0.5f32.powi(10), f32::MAX, -1.0, f32::INFINITY]]);
    let picked = "%rows = gather %table, %at, axis=0; %y = add %p, %rows";
    let as_it_was = [1.0009, -1.0004, f32::MAX, f32::INFINITY];
    assert_eq!(stored(&picked.replace("%table", "%w")), [as_it_was]);
    let tied = "%table = constant [1.0009, 3.4028235e38, -1.0004, inf] : f32[2, 2]";
    assert_eq!(stored(&format!("{tied}; {picked}")), [[0, 2, 1, 3].map(|at| as_it_was[at])]);
}

#[test]
fn narrow_weights_are_widened_in_their_product() {
    let program = harness::build(|b| {
        let x = harness::input(b, "x", "n 32")?;
        let w = harness::weights(b, &[32, 128]);
        b.matmul(x, w)
    });
    let (narrowed, _) = narrow_weights(&program, WeightFormat::Int8).unwrap();
    let compiled = compile(&narrowed, &gpu()).unwrap();
    assert_same_results(&narrowed, &compiled);
    assert_eq!(count(&compiled, "fused"), 1);
    let weights = constants(&compiled).into_iter().max_by_key(|it| it.count()).unwrap();
    assert_eq!((weights.dtype(), weights.shape()), (DType::I8, &[128, 32][..]));
}

#[test]
fn siblings_merge_unless_one_has_an_epilogue_or_needs_a_buffer() {
    let [wq, wk, wv] = [0, 1, 2].map(|seed| constant(seed, "f16", &[3, 8]));
    let products = format!(
        "%x = input \"x\" : f16[n, 3]; %wq = {wq}; %wk = {wk}; %wv = {wv}
        %row = {}; %rows = broadcast %row : f16[n, 8]
        %q = matmul %x, %wq; %k = matmul %x, %wk; %v = matmul %x, %wv",
        constant(3, "f16", &[1, 8])
    );
    let cases = [
        ("%y = concat %q, %k, %v, axis=0", 1),
        (
            "%a = add %q, %rows; %b = mul %rows, %a; %c = mul %k, %rows; %y = concat %b, %c, %v, axis=0",
            1,
        ),
        ("%a = tanh %q; %y = concat %a, %k, %v, axis=0", 2),
        ("%a = sigmoid %q; %b = mul %a, %q; %y = mul %b, %k", 2),
        ("output \"q\", %q; %y = concat %q, %k, axis=0", 2),
        ("output \"w\", %wq; %y = concat %q, %k, axis=0", 2),
    ];
    for (statements, expected) in cases {
        let result = after("dce merge-products", &format!("{products}; {statements}"));
        assert_eq!(count(&result, "matmul"), expected, "{statements}");
    }
}

#[test]
fn values_between_kernels_keep_their_16_bits() {
    let statements = r#"%x = input "x" : f16[n, 4]; %w = input "w" : f16[4, 4]
        %p = matmul %x, %w; %sum = add %p, %x; %normed = layer_norm %sum, axes=[1], epsilon=1e-2
        %q = matmul %normed, %w; %next = add %q, %normed
        %again = layer_norm %next, axes=[1], epsilon=1e-2; %y = reduce %again, max, axes=[0]"#;
    assert_eq!(kernels(statements), [&["f16[n, 4]"; 4][..], &["f16[1, 4]"]].concat());
}

#[test]
fn a_cast_that_the_model_makes_is_repeated_rather_than_stored() {
    let statements = r#"%x = input "x" : f16[n, 4]; %a = tanh %x; %wide = cast %a : f32[n, 4]
        %b = sin %wide; output "b", %b; %y = cos %wide"#;
    assert_eq!(kernels(statements), ["f16[n, 4]", "f32[n, 4]", "f32[n, 4]"]);
}

#[test]
fn joins_tables_and_masks_are_computed_where_they_are_read() {
    let cases = [
        // A rotary embedding.
        (
            r#"%x = input "x" : f16[n, 4]; %a = slice %x : f16[n, 2]
            %b = slice %x, start=[0, 2] : f16[n, 2]; %c = neg %b; %d = concat %c, %a, axis=1
            %y = mul %d, %x"#,
            1,
        ),
        // Its table of sines.
        (
            r#"%x = input "x" : f32[n, 4]; %i = iota axis=0 : i64[n, 1]; %a = cast %i : f32[n, 1]
            %b = broadcast %a : f32[n, 2]; %c = concat %b, %b, axis=1; %s = sin %c
            output "s", %s; %y = cos %c"#,
            2,
        ),
        // Its angles, as an outer product.
        (
            r#"%a = input "a" : f16[n, 1]; %b = input "b" : f16[1, 3]; %t = tanh %a
            %angles = matmul %t, %b; %y = transpose %angles, [1, 0]"#,
            2,
        ),
        // A padded pool.
        (
            r#"%x = input "x" : f32[n, 5]; %fill = constant [-9.0] : f32[]
            %p = pad %x, %fill, low=[0, 1], high=[0, 1] : f32[n, 7]
            %u = unfold %p, axis=1, taps=3 : f32[n, 5, 3]; %y = reduce %u, max, axes=[2]"#,
            1,
        ),
        // A product would have to compute its tiles.
        (
            r#"%x = input "x" : f32[n, 2]; %w = input "w" : f32[4, 3]
            %a = concat %x, %x, axis=1; %y = matmul %a, %w"#,
            2,
        ),
        // A causal mask, for two layers.
        (
            r#"%x = input "x" : f32[1, n, 1, 4]; %i = iota axis=2 : i64[1, 1, n, n]
            %j = iota axis=3 : i64[1, 1, n, n]; %later = less %i, %j
            %flags = cast %later : f32[1, 1, n, n]; %bias = neg %flags
            %a = attention %x, %x, %x, %bias, scale=0.5; %y = attention %a, %a, %a, %bias, scale=0.5"#,
            2,
        ),
    ];
    for (statements, expected) in cases {
        assert_eq!(kernels(statements).len(), expected, "{statements}");
    }
}
