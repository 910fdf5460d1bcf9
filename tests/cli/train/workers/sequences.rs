//! Workers share the sequence operators, and refuse other ways to read across a ragged batch.

use pdc_compiler::ir::formula::of;
use pdc_compiler::ir::ragged::{
    Direction, Expansion, Pool, Ragged, cross_entropy_over_beam, route,
};
use pdc_compiler::ir::{self, DType, Dim, Op, ReduceOp, Span, Type, Value};
use pdc_compiler::train::Network;
use pdc_ops::tensor::search::nonzero;

use super::super::models::{EXAMPLES, floats, folder_with, integers, offsets};
use super::Launcher;
use super::agreement::compare;
use crate::support::Folder;

pub const FLAGS: &str = "--loss output --optimizer sgd --lr 0.01 --batch 7 --epochs 1 --threads 1";

pub struct Batch {
    /// A layer on the ragged input, and the sum of each of its sequences.
    pub x: Ragged,
    pub pooled: Value,
    /// A dense input, with 0 or 1 for each example.
    pub choice: Value,
}

pub type Terms = fn(&mut Network, &Batch) -> ir::Result<Value>;

/// A model whose loss is a sum over each of `terms`.
pub fn model(terms: &[Terms]) -> Folder {
    let build = |net: &mut Network| {
        let batch = Dim::named("batch");
        let rows = Type::new(DType::F32, [Dim::named("words"), 2.into()]);
        let x = Ragged::input(net, "x", rows, &[batch])?;
        let choice = net.input("choice", Type::new(DType::I64, [batch]))?;
        let x = x.with_rows(net.linear("word", x.rows, 2)?);
        let pooled = x.pool(net, Pool::Sum)?.rows;
        let batch = Batch { x, pooled, choice };
        let mut loss = net.scalar(DType::F32, 0);
        for term in terms {
            let term = term(net, &batch)?;
            let squares = net.mul(term, term)?;
            let axes = Vec::from_iter(0..net.rank(squares));
            let sum = net.reduce(ReduceOp::Sum, squares, &axes)?;
            loss = (of(net.reshape(sum, &[])?) * 0.02 + loss).build(net)?;
        }
        net.output("loss", loss)
    };
    let (offsets, words) = offsets(EXAMPLES, |sentence| 1 + sentence * sentence % 5);
    let choice = integers(&[EXAMPLES], 0..2);
    folder_with(build, [("x", floats(&[words, 2])), ("x.lod0", offsets), ("choice", choice)])
}

fn last(net: &mut Network, x: &Ragged) -> ir::Result<Value> {
    Ok(x.pool(net, Pool::Last)?.rows)
}

fn differences(net: &mut Network, x: Value) -> ir::Result<Value> {
    let count = (net.size(x, 0)? - 1).max(0);
    let start = net.size(x, 0)? - count;
    let later = net.slice(x, 0, Span::new(start, count))?;
    let earlier = net.slice(x, 0, Span::new(0, count))?;
    net.sub(later, earlier)
}

pub fn rolled(net: &mut Network, x: Value) -> ir::Result<Value> {
    let count = net.size(x, 0)?;
    let order = ((of(net.iota(&[count], 0)?) + 1.0) % count).build(net)?;
    let others = net.gather(x, 0, order)?;
    net.mul(x, others)
}

fn is_positive(net: &mut Network, x: Value) -> ir::Result<Value> {
    let greatest = net.reduce(ReduceOp::Max, x, &[1])?;
    of(net.squeeze(greatest, &[1])?).greater(0.0).build(net)
}

#[test]
fn the_sequence_operators_train() {
    let terms: [Terms; 13] = [
        |net, it| it.x.softmax(net)?.pool(net, Pool::First).map(|it| it.rows),
        |net, it| Ok(it.x.windows(net, -1, 3.into())?.rows),
        |net, it| {
            let spread = Ragged::from(it.pooled).expand(net, &it.x, 0)?;
            net.mul(spread.rows, it.x.rows)
        },
        |net, it| {
            let joined = Ragged::concat(net, &[it.x.clone(), it.x.clone()])?.reverse(net)?;
            last(net, &joined)
        },
        |net, it| {
            let lengths = (of(it.x.lengths(net)?) - it.choice).build(net)?;
            let tails = it.x.slice(net, it.choice, lengths)?;
            Ok(tails.pool(net, Pool::Average)?.rows)
        },
        |net, it| {
            let keep = is_positive(net, it.x.rows)?;
            let kept = it.x.filter(net, keep)?;
            last(net, &kept)
        },
        |net, it| {
            let zero = net.scalar(DType::F32, 0);
            let padded = it.x.pad(net, None, zero)?;
            let rows = it.x.with_padded(net, padded)?.rows;
            let heads = Ragged::unpad(net, padded, it.choice)?;
            let heads = Ragged::from(last(net, &heads)?).expand(net, &it.x, 0)?;
            net.add(rows, heads.rows)
        },
        |net, it| {
            let states = net.gru("context", &it.x, 2, Direction::Backward)?;
            (of(states.rows) + 2.0).build(net)
        },
        |net, it| {
            let heads = it.x.with_rows(net.unsqueeze(it.x.rows, 1)?);
            Ok(heads.attend(net, &heads, &heads, 1.0)?.rows)
        },
        |net, it| {
            let scores = it.x.with_rows(net.reduce(ReduceOp::Sum, it.x.rows, &[1])?);
            let gold = (of(it.x.lengths(net)?) - 1.0).min(it.choice).build(net)?;
            let chosen = (of(net.unsqueeze(it.choice, 1)?) - 1.0).build(net)?;
            cross_entropy_over_beam(net, &[Expansion { scores, chosen, gold }])
        },
        // `rows[mask]`
        |net, it| {
            let keep = is_positive(net, it.x.rows)?;
            let coordinates = nonzero(net, keep)?;
            let rows = net.squeeze(coordinates, &[0])?;
            net.gather(it.x.rows, 0, rows)
        },
        |net, it| {
            let keep = is_positive(net, it.pooled)?;
            let square = |net: &mut Network, x: &[Value]| Ok(vec![net.mul(x[0], x[0])?]);
            Ok(route(net, keep, &[it.pooled], square, |_, x| Ok(x.to_vec()))?[0])
        },
        |net, it| {
            let labels = it.x.ctc_greedy(net, 0)?;
            let lengths = labels.lengths(net)?;
            (of(net.unsqueeze(lengths, 1)?).cast(DType::F32) * it.pooled).build(net)
        },
    ];
    compare(Launcher::Replicas, &model(&terms), FLAGS, &[3]);
}

#[test]
fn a_norm_or_a_softmax_over_all_rows_is_the_whole_batchs() {
    let terms: [Terms; 2] = [
        |net, it| {
            let norm = Op::LayerNorm { axes: vec![0], epsilon: 0.1.into() };
            (of(net.apply(norm, &[it.x.rows])?) + it.x.rows).build(net)
        },
        |net, it| (of(net.apply(Op::Softmax { axis: 0 }, &[it.x.rows])?) * 9.0).build(net),
    ];
    compare(Launcher::Replicas, &model(&terms), FLAGS, &[3]);
}

#[test]
fn dropout_may_number_the_rows() {
    let folder = model(&[|net, it| {
        let ty = net.ty(it.x.rows).clone();
        of(net.uniform(&ty, 0)?).less(0.5).select(0.0, it.x.rows).build(net)
    }]);
    folder.succeed(&format!("train model.pdir --data data.npz {FLAGS} --replicas 2 -o out.pdir"));
    assert_ne!(
        folder.weight("out.pdir", "word.weight"),
        folder.weight("model.pdir", "word.weight")
    );
}

#[test]
fn a_fixed_number_of_sequences_trains() {
    let build = |net: &mut Network| {
        let rows = Type::new(DType::F32, [Dim::named("words"), 2.into()]);
        let x = Ragged::input(net, "x", rows, &[3.into()])?.reverse(net)?;
        let states = net.gru("context", &x, 2, Direction::Forward)?.softmax(net)?;
        let last = last(net, &states)?;
        net.output("y", last)
    };
    let (offsets, words) = offsets(12, |sentence| 2 + sentence % 3);
    let data = [("x", floats(&[words, 2])), ("x.lod0", offsets), ("label", floats(&[12, 2]))];
    let folder = folder_with(build, data);
    let train = "train model.pdir --data data.npz --loss squared-error --batch 6 --replicas 2";
    folder.succeed(&format!("{train} -o out.pdir"));
    let name = "context.weight_ih";
    assert_ne!(folder.weight("out.pdir", name), folder.weight("model.pdir", name));
}

#[test]
fn other_reads_across_the_batch_are_refused() {
    let terms: [Terms; 15] = [
        |net, it| net.gather(it.pooled, 0, it.choice),
        |net, it| net.gather(it.x.rows, 0, it.choice),
        |net, it| Ok(it.x.take(net, it.choice)?.rows),
        |net, it| net.scatter(it.pooled, 0, it.choice, it.pooled, Some(ReduceOp::Sum)),
        |net, it| rolled(net, it.pooled),
        |net, it| rolled(net, it.x.rows),
        |net, it| differences(net, it.pooled),
        |net, it| differences(net, it.x.rows),
        |net, it| {
            let flipped = net.reverse(it.pooled, 0)?;
            net.mul(it.pooled, flipped)
        },
        |net, it| {
            let others = rolled(net, it.choice)?;
            (of(net.unsqueeze(others, 1)?).cast(DType::F32) * it.pooled).build(net)
        },
        |net, it| {
            let positions = it.x.positions(net)?;
            net.gather(it.x.rows, 0, positions)
        },
        |net, it| {
            let owners = it.x.owners(net)?;
            (of(net.unsqueeze(owners, 1)?).cast(DType::F32) * it.x.rows).build(net)
        },
        // `pooled[arange(batch // 2)]`
        |net, it| {
            let half = net.size(it.pooled, 0)?.floor_div(2);
            let first = net.iota(&[half], 0)?;
            net.gather(it.pooled, 0, first)
        },
        // `pooled[arange(batch - 1, -1, -1)]`
        |net, it| {
            let count = net.size(it.pooled, 0)?;
            let order = (of(net.iota(&[count], 0)?) * -1.0 + (count - 1)).build(net)?;
            net.gather(it.pooled, 0, order)
        },
        |net, it| net.apply(Op::Scan { op: ReduceOp::Sum, axis: 0 }, &[it.x.rows]),
    ];
    let train = format!("train model.pdir --data data.npz {FLAGS} --replicas 2");
    for term in terms {
        model(&[term]).refuse(&train, &["mixes examples"]);
    }
}
