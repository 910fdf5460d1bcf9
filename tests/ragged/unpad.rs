//! `--unpad`, against the padded model that it starts from.

use pdc_compiler::ir::formula::of;
use pdc_compiler::ir::{Attention, AttentionOperands, Op, Origin, ReduceOp, Span, UnaryOp, Value};
use pdc_compiler::{Options, Source};

use crate::bad_input::assert_fails;
use crate::*;

const HEADS: usize = 2;
const WIDTH: usize = 6;

/// Padded on the right, on the left, with holes, and not at all.
const MASKS: [[f64; 5]; 4] = [
    [1.0, 1.0, 0.0, 0.0, 0.0],
    [0.0, 0.0, 1.0, 1.0, 1.0],
    [0.0, 1.0, 0.0, 1.0, 0.0],
    [1.0, 1.0, 1.0, 1.0, 1.0],
];

/// From scores and a mask `f32[batch, 1, 1, sequence]`, what an attention takes the softmax of.
type Masking = fn(&mut Builder, Value, Value) -> Result<Value>;
/// From the hidden states and a mask `f32[batch, sequence, 1]`, one more output.
type Head = fn(&mut Builder, Value, Value) -> Result<Value>;

const SCALED: Masking = |b, scores, mask| (of(scores) + (1.0 - of(mask)) * -10000.0).build(b);
const SELECTED: Masking = |b, scores, mask| {
    (of(scores) + of(mask).equal(0.0).select(f64::NEG_INFINITY, of(mask) * 0.0)).build(b)
};
const LOGARITHM: Masking = |b, scores, mask| (of(scores) + b.unary(UnaryOp::Log, mask)?).build(b);
const FILLED: Masking = |b, scores, mask| of(mask).equal(0.0).select(-1e9, scores).build(b);
const BY_DISTANCE: Masking = |b, scores, mask| {
    let square = [b.shape(mask)[3]; 2];
    let distance = (of(b.iota(&square, 0)?) - b.iota(&square, 1)?).abs().cast(DType::F32);
    (of(SCALED(b, scores, mask)?) + distance * -0.5).build(b)
};

const MEAN: Head = |b, hidden, mask| {
    let kept = b.mul(hidden, mask)?;
    (of(b.reduce(ReduceOp::Sum, kept, &[1])?) / b.reduce(ReduceOp::Sum, mask, &[1])?).build(b)
};
const GREATEST: Head = |b, hidden, mask| {
    let kept = of(mask).greater(0.0).select(hidden, -99.0).build(b)?;
    b.reduce(ReduceOp::Max, kept, &[1])
};
const FIRST: Head = |b, hidden, _| b.slice(hidden, 1, Span::new(0, 1));
const ENDS: Head = |b, hidden, _| {
    let ends = b.constant(Tensor::vector(&[0_i64, -1]));
    b.gather(hidden, 1, ends)
};

fn weights(b: &mut Builder, seed: u64, count: usize) -> Value {
    b.constant(matrix("", &rows(&mut Rng::with_seed(seed), count, WIDTH), WIDTH).1)
}

/// Two layers, whose attention is written out, with a masking for each.
fn encoder(maskings: [Masking; 2], head: Head, ids_sizes: [&str; 2]) -> Program {
    build(|b| {
        let [batch, length] = ["batch", "length"].map(Dim::named);
        let ids = b.input("ids", Type::new(DType::I64, ids_sizes.map(Dim::named)))?;
        let mask = b.input("mask", Type::new(DType::I64, [batch, length]))?;
        let mask = b.cast(mask, DType::F32)?;
        let [count, tokens] = ids_sizes.map(Dim::named);
        let words = weights(b, 0, 4);
        let places = weights(b, 1, 8);
        let positions = b.iota(&[tokens], 0)?;
        let mut x = (of(b.gather(words, 0, ids)?) + b.gather(places, 0, positions)?).build(b)?;
        for (layer, masking) in (0_u64..).zip(maskings) {
            b.set_origin(Origin::new("Layer", format!("layer {layer}")));
            let mut project = |seed, order: [usize; 4]| {
                let weights = weights(b, 10 * layer + seed, WIDTH);
                let projected = b.matmul(x, weights)?;
                let split =
                    b.reshape(projected, &[count, tokens, HEADS.into(), (WIDTH / HEADS).into()])?;
                b.transpose(split, &order)
            };
            let q = project(2, [0, 2, 1, 3])?;
            let k = project(3, [0, 2, 3, 1])?;
            let v = project(4, [0, 2, 1, 3])?;
            let of_keys = b.reshape(mask, &[batch, Dim::ONE, Dim::ONE, length])?;
            let scores = (of(b.matmul(q, k)?) * 0.2).build(b)?;
            let scores = masking(b, scores, of_keys)?;
            let shares = b.apply(Op::Softmax { axis: 3 }, &[scores])?;
            let mixed = b.matmul(shares, v)?;
            let mixed = b.transpose(mixed, &[0, 2, 1, 3])?;
            let sum = (of(b.reshape(mixed, &[count, tokens, WIDTH.into()])?) + x).build(b)?;
            x = b.apply(Op::LayerNorm { axes: vec![2], epsilon: 0.1.into() }, &[sum])?;
        }
        b.set_origin(Origin::new("Head", "head"));
        let mask = b.unsqueeze(mask, 2)?;
        let summary = head(b, x, mask)?;
        b.output("hidden", x)?;
        b.output("summary", summary)
    })
}

const SHARED: [&str; 2] = ["batch", "length"];

fn feed(masks: &[[f64; 5]]) -> Feed {
    let shape = [masks.len(), 5];
    let mask = masks.concat();
    let ids = Row::from_iter((0..mask.len()).map(|at| (at * at % 7 % 4) as f64));
    vec![
        ("ids".into(), tensor(DType::I64, &shape, &ids)),
        ("mask".into(), tensor(DType::I64, &shape, &mask)),
    ]
}

fn unpadded(program: &Program, options: Options) -> pdc_compiler::Result<Program> {
    Ok(Source::new(program.clone(), &options.with_unpadding("mask"))?.program().clone())
}

/// Expects the padded model's outputs, with zeros for the padding. Returns the unpadded text.
fn assert_same(program: &Program, options: Options, masks: &[[f64; 5]]) -> String {
    let outputs = Interpreter::new(program).run(feed(masks)).unwrap();
    let mut expected =
        Vec::from_iter(outputs.iter().map(|x| Row::from_iter(x.scalars().map(|it| it.to_f64()))));
    for (row, _) in
        expected[0].chunks_mut(WIDTH).zip(masks.concat()).filter(|(_, is_token)| *is_token == 0.0)
    {
        row.fill(0.0);
    }
    let unpadded = unpadded(program, options).unwrap_or_else(|error| panic!("{error}"));
    assert_gives("unpadded", &unpadded, &[(feed(masks), expected)]);
    text::print(&unpadded)
}

#[test]
fn tokens_come_out_as_they_did_and_no_product_sees_padding() {
    for (masking, head) in [
        (SCALED, MEAN),
        (SELECTED, GREATEST),
        (LOGARITHM, FIRST),
        (FILLED, ENDS),
        (BY_DISTANCE, MEAN),
    ] {
        let text =
            assert_same(&encoder([masking, SCALED], head, SHARED), Options::default(), &MASKS);
        let mut products = text.lines().filter(|line| line.contains("= matmul"));
        assert!(
            products.clone().count() == 6 && products.all(|it| !it.contains("length")),
            "{text}"
        );
        assert!(text.contains("segment_attention"), "{text}");
    }
}

#[test]
fn packing_an_operand_is_not_credited_to_the_mask() {
    let program = unpadded(&encoder([SCALED; 2], MEAN, SHARED), Options::default()).unwrap();
    let graph = program.graph();
    let mask = Origin::new("input", "mask");
    let of_mask = Vec::from_iter(graph.nodes().iter().filter(|node| node.origin == mask));
    let ids = graph.inputs()[0];
    assert!(!of_mask.is_empty() && of_mask.iter().all(|node| !node.operands.contains(&ids)));
}

#[test]
fn sizes_may_be_pinned_or_named_apart() {
    let program = encoder([SCALED; 2], MEAN, SHARED);
    let square = [&MASKS[..], &MASKS[..1]].concat();
    assert_same(&program, Options::default().with_dim("batch", 5).with_dim("length", 5), &square);
    assert_same(&program, Options::default().with_dim("batch", 1), &MASKS[2..3]);
    assert_same(&encoder([SCALED; 2], MEAN, ["rows", "columns"]), Options::default(), &MASKS);
}

#[test]
fn an_output_with_the_masks_shape_may_have_no_positions() {
    let running_best: Head = |b, hidden, mask| {
        let kept = of(mask).greater(0.0).select(hidden, -99.0).build(b)?;
        b.apply(Op::Scan { op: ReduceOp::Max, axis: 1 }, &[kept])
    };
    assert_same(&encoder([SCALED; 2], running_best, SHARED), Options::default(), &MASKS);
}

#[test]
fn a_batch_may_have_no_token() {
    let none: Head = |b, _, mask| b.reduce(ReduceOp::Sum, mask, &[1]);
    for masks in [&[[0.0; 5]][..], &[MASKS[0], [0.0; 5]], &[]] {
        assert_same(&encoder([SCALED; 2], none, SHARED), Options::default(), masks);
    }
}

#[test]
fn what_cannot_be_proved_is_refused_by_name() {
    let inverted: Masking = |b, x, mask| (of(x) + of(mask) * -10000.0).build(b);
    let fills_tokens: Masking = |b, x, mask| of(mask).equal(1.0).select(-1e4, x).build(b);
    let weak: Masking = |b, x, mask| (of(x) + (1.0 - of(mask)) * -5.0).build(b);
    let shifted: Masking = |b, x, mask| b.reverse(mask, 3).and_then(|mask| SCALED(b, x, mask));
    let of_another: Masking = |b, x, mask| b.reverse(mask, 0).and_then(|mask| SCALED(b, x, mask));
    let unmasked: Head = |b, hidden, _| b.mean(hidden, &[1]);
    let across_batch: Head = |b, hidden, _| b.apply(Op::Softmax { axis: 0 }, &[hidden]);
    let ignores = "not certain that this attention ignores the positions where \"mask\" is 0";
    for (maskings, head, cause, node) in [
        ([inverted; 2], MEAN, ignores, "layer 0"),
        ([fills_tokens, SCALED], MEAN, ignores, "layer 0"),
        ([SCALED, weak], MEAN, ignores, "layer 1"),
        ([SCALED, shifted], MEAN, ignores, "layer 1"),
        ([SCALED, of_another], MEAN, ignores, "layer 1"),
        ([SCALED; 2], unmasked, "this reduce of f32[batch, length, 6] may mix padded", "head"),
        ([SCALED; 2], across_batch, "this softmax of", "head"),
    ] {
        let error =
            unpadded(&encoder(maskings, head, SHARED), Options::default()).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains(node), "{error}");
    }
    let misspelt = Options::default().with_unpadding("masks");
    let error = Source::new(encoder([SCALED; 2], MEAN, SHARED), &misspelt).unwrap_err().to_string();
    assert!(error.contains("no input \"masks\": its inputs are [\"ids\", \"mask\"]"), "{error}");
}

#[test]
fn what_only_a_run_can_tell_is_checked() {
    let with_head =
        |head| unpadded(&encoder([SCALED; 2], head, SHARED), Options::default()).unwrap();
    assert_fails(&with_head(MEAN), &feed(&[[1.0, 2.0, 0.0, 0.0, 0.0]]), "must hold only 0 and 1");
    assert_fails(&with_head(FIRST), &feed(&[[0.0; 5]]), "a sequence whose mask is all 0");

    // This is the last token only if the padding is on the right.
    let by_count: Head = |b, hidden, mask| {
        let count = b.reduce(ReduceOp::Sum, mask, &[0, 1])?;
        let last = (of(b.reshape(count, &[])?).cast(DType::I64) - 1.0).build(b)?;
        b.gather(hidden, 1, last)
    };
    assert_same(&encoder([SCALED; 2], by_count, SHARED), Options::default(), &MASKS[..1]);
    let cause = "the model reads a position where \"mask\" is 0";
    assert_fails(&with_head(by_count), &feed(&[[0.0, 0.0, 0.0, 1.0, 1.0]]), cause);
}

#[test]
fn attention_keeps_its_groups_its_cap_and_its_ranges() {
    for (cap, is_causal, is_ragged) in
        [(None, false, true), (Some(0.5), false, false), (None, true, false)]
    {
        let program = build(|b| {
            let [batch, length] = SHARED.map(Dim::named);
            let ids = b.input("ids", Type::new(DType::I64, [batch, length]))?;
            let mask = b.input("mask", Type::new(DType::I64, [batch, length]))?;
            let words = weights(b, 0, 4);
            let x = b.gather(words, 0, ids)?;
            let queries = b.reshape(x, &[batch, length, HEADS.into(), (WIDTH / HEADS).into()])?;
            let shared = b.slice(queries, 2, Span::new(0, 1))?;
            let mut operands = AttentionOperands::new([queries, shared, shared]);
            let mask = b.reshape(mask, &[batch, Dim::ONE, Dim::ONE, length])?;
            let bias = ((1.0 - of(mask).cast(DType::F32)) * -10000.0).build(b)?;
            operands.bias = Some(b.broadcast(bias, &[batch, HEADS.into(), length, length])?);
            if is_causal {
                let first = b.full(&Type::new(DType::I64, [batch, length]), 0)?;
                operands.ranges = Some([first, (of(b.iota(&[batch, length], 1)?) + 1.0).build(b)?]);
            }
            let attention = Attention { cap: cap.map(Into::into), ..Attention::new(0.2) };
            let mixed = b.attention(attention, operands)?;
            let hidden = b.reshape(mixed, &[batch, length, WIDTH.into()])?;
            b.output("hidden", hidden)
        });
        let text = assert_same(&program, Options::default(), &MASKS);
        assert_eq!(text.contains("segment_attention"), is_ragged, "{text}");
    }
}
