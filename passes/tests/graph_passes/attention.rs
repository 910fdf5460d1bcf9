//! What `recognise` makes of the masks, the repeated heads, the caps and the sinks of decoders.

use pdc_ir::formula::{Formula, of};
use pdc_ir::text::print;
use pdc_ir::{
    Attention, AttentionOperands, Builder, DType, Dim, Op, Program, ReduceOp, Span, Tensor, Type,
    Value,
};
use pdc_passes::{Options, Pass};

use crate::harness::{Built, assert_same_tame_results, build, count, input, shape, weights};

const LOWEST: f64 = f32::MIN as f64;
const INFINITE: f64 = f64::NEG_INFINITY;

/// What a model has when it masks its scores.
#[derive(Clone, Copy)]
struct Layer {
    /// `[batch, 4, new, old + new]`
    scores: Value,
    /// The position of each query among the keys, as a column.
    query: Value,
    key: Value,
    /// Whether each key is a token, as `[batch, 1, 1, old + new]`.
    is_token: Value,
    old: Dim,
    new: Dim,
}

impl Layer {
    fn causal(self) -> Formula {
        of(self.key).at_most(self.query)
    }

    fn plus(self, b: &mut Builder, bias: Formula) -> Built {
        (of(self.scores) + bias.cast(DType::F32)).build(b)
    }
}

fn bias(is_seen: Formula, fill: f64) -> Formula {
    is_seen.select(0.0, fill).cast(DType::F32)
}

type Step = fn(&mut Builder, Layer) -> Built;
type Repeat = fn(&mut Builder, Value) -> Built;

fn softmax(b: &mut Builder, logits: Value) -> Built {
    b.apply(Op::Softmax { axis: 3 }, &[logits])
}

/// Each of two heads twice in turn, as PyTorch writes it.
fn expand(b: &mut Builder, cache: Value) -> Built {
    let [batch, _, length, width] = b.shape(cache).try_into().unwrap();
    let apart = b.unsqueeze(cache, 2)?;
    let copies = b.broadcast(apart, &[batch, 2.into(), 2.into(), length, width])?;
    b.reshape(copies, &[batch, 4.into(), length, width])
}

/// Attention of four heads to a cache of two, with the weights that `weigh` gives.
fn decoder(repeat: Repeat, weigh: impl FnOnce(&mut Builder, Layer) -> Built) -> Program {
    build(|b| {
        let [old, new] = ["old", "new"].map(Dim::named);
        let queries = input(b, "queries", "batch 4 new 3")?;
        let parts = [input(b, "past", "batch 2 old 3")?, input(b, "present", "batch 2 new 3")?];
        let cache = b.concat(&parts, 2)?;
        let repeated = repeat(b, cache)?;
        let keys = b.transpose(repeated, &[0, 1, 3, 2])?;
        let scores = b.matmul(queries, keys)?;

        let flags = |name| Type::new(DType::Bool, shape(&format!("batch 1 1 {name}")));
        let parts = [b.input("old_mask", flags("old"))?, b.input("new_mask", flags("new"))?];
        let is_token = b.concat(&parts, 3)?;
        let query = (of(b.iota(&[new, Dim::ONE], 0)?) + old).build(b)?;
        let key = b.iota(&[old + new], 0)?;
        let weights = weigh(b, Layer { scores, query, key, is_token, old, new })?;
        b.matmul(weights, repeated)
    })
}

/// The program with its attention recognised, which gives the same results.
fn recognised(program: &Program) -> Program {
    let passes = "infer-shapes simplify cse dce fold-positions recognise simplify cse dce";
    let result = passes.split(' ').fold(program.clone(), |before, name| {
        Pass::named(name).unwrap().apply(&before, &Options::default()).unwrap()
    });
    assert_same_tame_results(program, &result);
    result
}

fn the_attention(program: &Program) -> Option<(Attention, AttentionOperands)> {
    program.graph().nodes().iter().find_map(|node| match node.op {
        Op::Attention(attention) => Some((attention, attention.operands(&node.operands))),
        _ => None,
    })
}

/// What the attention of a program has in place of its mask.
fn masking(program: &Program) -> &'static str {
    let Some((_, operands)) = the_attention(program) else { return "no attention" };
    match (operands.ranges.is_some(), operands.bias.is_some()) {
        (true, true) if count(program, "reduce") > 0 => "ranges of the run",
        (true, true) => "ranges and bias",
        (true, false) => "ranges",
        (false, true) => "bias",
        (false, false) => "nothing",
    }
}

fn check(cases: &[(Step, &str)]) {
    for (row, (logits, expected)) in cases.iter().enumerate() {
        let result =
            recognised(&decoder(expand, |b, it| logits(b, it).and_then(|x| softmax(b, x))));
        assert_eq!(masking(&result), *expected, "row {row}:\n{}", print(&result));
    }
}

/// The queries' rows of a stored triangle, as GPT-2 has.
fn triangle(b: &mut Builder, it: Layer) -> Built {
    let all = b.constant(Tensor::from_fn(DType::Bool, &[16, 16], |at| (at % 16 <= at / 16).into()));
    let rows = b.slice(all, 0, Span::new(it.old, it.new))?;
    b.slice(rows, 1, Span::new(0, it.old + it.new))
}

#[test]
fn masks_of_positions_become_ranges() {
    let spellings: [Step; 9] = [
        |b, it| it.plus(b, bias(it.causal(), LOWEST)),
        |b, it| it.plus(b, bias(it.causal(), INFINITE)),
        |b, it| it.plus(b, (1.0 - it.causal().cast(DType::F32)) * -1e4),
        |b, it| it.plus(b, bias(it.causal() & of(it.key).greater(of(it.query) - 3.0), LOWEST)),
        |b, it| {
            let is_near = (of(it.query) - it.key).less(2.0);
            it.plus(b, bias(it.causal(), LOWEST) + bias(is_near, LOWEST))
        },
        |b, it| it.causal().select(it.scores, -1e4).build(b),
        |b, it| (!of(triangle(b, it)?)).select(LOWEST, it.scores).build(b),
        // A triangle that ignores the past, times a comparison that does not.
        |b, it| {
            let upper = of(it.key).greater(of(it.query) - it.old).select(LOWEST, 0.0);
            it.plus(b, upper.cast(DType::F32) * (!it.causal()).cast(DType::F32))
        },
        // Zeros for the past, and then a square.
        |b, it| {
            let [row, column] = [0, 1].map(|axis| b.iota(&[it.new, it.new], axis).unwrap());
            let square = bias(of(column).less(of(row) + 1.0), LOWEST).build(b)?;
            let zeros = b.full(&Type::new(DType::F32, [it.new, it.old]), 0)?;
            let both = b.concat(&[zeros, square], 1)?;
            it.plus(b, of(both))
        },
    ];
    check(&spellings.map(|spelling| (spelling, "ranges")));
}

#[test]
fn a_mask_of_ones_leaves_no_bias() {
    fn ones(b: &mut Builder, it: Layer) -> Built {
        b.full(&Type::new(DType::I64, [it.old + it.new]), 1)
    }
    check(&[
        (
            |b, it| {
                ones(b, it).and_then(|ones| it.plus(b, (1.0 - of(ones).cast(DType::F32)) * LOWEST))
            },
            "nothing",
        ),
        (
            |b, it| {
                let ones = ones(b, it)?;
                let counts = b.apply(Op::Scan { op: ReduceOp::Sum, axis: 0 }, &[ones])?;
                let is_seen = (of(counts) - 1.0).at_most(it.query) & of(ones).cast(DType::Bool);
                it.plus(b, bias(is_seen, LOWEST))
            },
            "ranges",
        ),
    ]);
}

#[test]
fn what_ranges_cannot_say_stays_in_the_bias() {
    check(&[
        (
            |b, it| {
                let table = weights(b, &[4]);
                let distance = (of(it.query) - it.key).abs().min(3.0).build(b)?;
                let by_distance = b.gather(table, 0, distance)?;
                it.plus(b, bias(it.causal(), LOWEST) + by_distance)
            },
            "ranges and bias",
        ),
        (|b, it| it.plus(b, bias(it.causal() & it.is_token, INFINITE)), "ranges and bias"),
        (|b, it| it.plus(b, bias(it.causal(), -3.0)), "bias"),
        (|b, it| it.plus(b, bias(it.causal() | it.is_token, LOWEST)), "bias"),
        (|b, it| it.plus(b, bias(!of(it.key).equal(it.query), LOWEST)), "bias"),
        (|b, it| it.plus(b, bias(of(it.is_token), LOWEST)), "bias"),
    ]);
}

/// The inputs have rows with no token, and sizes at which the first query has no earlier key.
#[test]
fn a_query_that_sees_no_key_keeps_its_result() {
    check(&[
        (|b, it| it.plus(b, bias(it.causal() & it.is_token, LOWEST)), "ranges of the run"),
        (
            |b, it| it.plus(b, bias(it.causal(), -1e4) + bias(of(it.is_token), -1e4)),
            "ranges of the run",
        ),
        (|b, it| it.plus(b, bias(of(it.key).less(it.query), LOWEST)), "ranges of the run"),
        (|b, it| it.plus(b, bias(of(it.key).less(it.query), INFINITE)), "ranges of the run"),
        (
            |b, it| {
                (it.causal().select(it.scores, LOWEST) + bias(of(it.is_token), LOWEST)).build(b)
            },
            "ranges of the run",
        ),
        (
            |b, it| (it.causal().select(it.scores, -1e4) + bias(of(it.is_token), -1e4)).build(b),
            "no attention",
        ),
        (|b, it| of(it.is_token).select(it.scores, LOWEST).build(b), "no attention"),
    ]);
}

#[test]
fn ranges_that_the_op_has_give_way_only_to_narrower_ones() {
    for (last_seen, expected) in [(1, "ranges"), (-1, "ranges and bias")] {
        let program = build(|b| {
            let x = input(b, "x", "1 n 2 3")?;
            let [one, n] = [Dim::ONE, Dim::named("n")];
            let query = b.iota(&[one, n], 1)?;
            let end = (of(query) + Dim::from(last_seen + 1)).build(b)?;
            let first = b.full(&Type::new(DType::I64, [one, n]), 0)?;
            let [row, column] = [2, 3].map(|axis| b.iota(&[one, 2.into(), n, n], axis).unwrap());
            let mut operands = AttentionOperands::new([x; 3]);
            operands.bias = Some(bias(of(column).at_most(row), INFINITE).build(b)?);
            operands.ranges = Some([first, end]);
            b.attention(Attention::new(0.5), operands)
        });
        assert_eq!(masking(&recognised(&program)), expected);
    }
}

#[test]
fn heads_that_are_repeated_in_turn_are_groups() {
    fn gather(b: &mut Builder, cache: Value, heads: [i64; 4]) -> Built {
        let heads = b.constant(Tensor::vector(&heads));
        b.gather(cache, 1, heads)
    }
    let cases: [(Repeat, usize); 5] = [
        (expand, 2),
        (|b, cache| gather(b, cache, [0, 0, 1, 1]), 2),
        (|b, cache| gather(b, cache, [0, 1, 0, 1]), 4),
        (
            |b, cache| {
                let first = b.slice(cache, 1, Span::new(0, 1))?;
                b.broadcast(first, &b.ty(cache).with_dim(1, 4.into()).shape)
            },
            1,
        ),
        (
            |b, cache| {
                let [batch, _, length, width] = b.shape(cache).try_into().unwrap();
                let whole = b.unsqueeze(cache, 1)?;
                let tiled = b.broadcast(whole, &[batch, 2.into(), 2.into(), length, width])?;
                b.reshape(tiled, &[batch, 4.into(), length, width])
            },
            4,
        ),
    ];
    for (row, (repeat, groups)) in cases.into_iter().enumerate() {
        let result = recognised(&decoder(repeat, |b, it| softmax(b, it.scores)));
        let (_, operands) = the_attention(&result).unwrap();
        assert_eq!(result.graph().shape(operands.keys)[2], groups.into(), "row {row}");
    }
}

#[test]
fn a_cap_and_sinks_go_into_the_op() {
    let result = recognised(&decoder(expand, |b, it| {
        let scores = ((of(it.scores) * 0.7 / 1.5).tanh() * 1.5).build(b)?;
        let logits = Layer { scores, ..it }.plus(b, bias(it.causal(), LOWEST))?;
        let sinks = weights(b, &[4, 1, 1]);
        let sinks = b.broadcast(sinks, &b.ty(logits).with_dim(3, Dim::ONE).shape)?;
        let both = b.concat(&[logits, sinks], 3)?;
        let greatest = b.reduce(ReduceOp::Max, both, &[3])?;
        let shifted = b.sub(both, greatest)?;
        let weights = softmax(b, shifted)?;
        b.slice(weights, 3, Span::new(0, it.old + it.new))
    }));
    let (attention, _) = the_attention(&result).unwrap();
    assert_eq!((attention.cap, attention.has_sinks), (Some(1.5.into()), true));
    assert_eq!(masking(&result), "ranges");
}

#[test]
fn a_mask_may_be_added_between_two_reshapes() {
    let program = build(|b| {
        let x = input(b, "x", "6 n 3")?;
        let keys = b.transpose(x, &[0, 2, 1])?;
        let scores = b.matmul(x, keys)?;
        let by_heads = b.reshape(scores, &shape("2 3 n n"))?;
        let [row, column] = [0, 1].map(|axis| b.iota(&shape("n n"), axis).unwrap());
        let masked = (of(by_heads) + bias(of(column).at_most(row), LOWEST)).build(b)?;
        let logits = b.reshape(masked, &shape("6 n n"))?;
        let weights = b.apply(Op::Softmax { axis: 2 }, &[logits])?;
        b.matmul(weights, x)
    });
    assert_eq!(masking(&recognised(&program)), "ranges");
}
