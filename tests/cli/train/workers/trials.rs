//! Ways to mix examples that only their values show, which trials must refuse.

use pdc_compiler::ir::formula::of;
use pdc_compiler::ir::ragged::{Direction, Pool, Ragged};
use pdc_compiler::ir::{self, DType, Dim, Op, Origin, ReduceOp, Span, Tensor, Type, Value};
use pdc_compiler::train::{Init, Network};

use super::super::models::{EXAMPLES, floats, folder_with, integers, offsets};
use super::Launcher;
use super::agreement::compare;
use super::sequences::{Batch, FLAGS, Terms, model, rolled};
use crate::support::Folder;

const DIFFERS: &str = "gives other results for examples together than for each alone";

/// Builds the nodes that the error must name.
fn culprit(
    net: &mut Network,
    build: impl FnOnce(&mut Network) -> ir::Result<Value>,
) -> ir::Result<Value> {
    net.set_origin(Origin::new("Mix", "culprit"));
    let mixed = build(net);
    net.set_origin(Origin::new("Rest", "innocent"));
    mixed
}

#[track_caller]
fn assert_refused(folder: &Folder, flags: &str) {
    let train = format!("train model.pdir --data data.npz {flags} --replicas 2");
    folder.refuse(&train, &[DIFFERS, "\n  in Mix \"culprit\""]);
}

/// `x[index]`
fn take(net: &mut Network, x: Value, index: impl Into<ir::formula::Formula>) -> ir::Result<Value> {
    let index = of(index).build(net)?;
    culprit(net, |net| net.gather(x, 0, index))
}

/// `rows[starts - 1]`
fn row_before(net: &mut Network, x: &Ragged) -> ir::Result<Value> {
    let count = x.count(net)?;
    let starts = net.slice(x.offsets[0], 0, Span::new(0, count))?;
    take(net, x.rows, of(starts) - 1.0)
}

/// `pooled * (lengths == max(lengths))`
fn only_longest(net: &mut Network, it: &Batch) -> ir::Result<Value> {
    let lengths = it.x.lengths(net)?;
    let lengths = net.unsqueeze(lengths, 1)?;
    let longest = net.reduce(ReduceOp::Max, lengths, &[0])?;
    culprit(net, |net| of(lengths).equal(longest).select(it.pooled, 0.0).build(net))
}

fn numbers(net: &mut Network, x: Value) -> ir::Result<Value> {
    let count = net.size(x, 0)?;
    net.iota(&[count], 0)
}

#[test]
fn a_position_that_leaves_its_sequence_is_refused() {
    let terms: [Terms; 4] = [
        |net, it| (of(row_before(net, &it.x)?) * it.pooled).build(net),
        // `pooled.flatten()[arange(batch) * 2 - 1]`
        |net, it| {
            let count = net.ty(it.pooled).count();
            let flat = net.reshape(it.pooled, &[count])?;
            let index = of(numbers(net, it.pooled)?) * 2.0 - 1.0;
            let others = take(net, flat, index)?;
            (of(net.unsqueeze(others, 1)?) * it.pooled).build(net)
        },
        // `pooled[owners[1:]]`
        |net, it| {
            let owners = it.x.owners(net)?;
            let count = net.size(owners, 0)?;
            let padded = net.pad_axis(owners, 0, Dim::ZERO, Dim::ONE)?;
            let next = net.slice(padded, 0, Span::new(1, count))?;
            (of(take(net, it.pooled, next)?) * it.x.rows).build(net)
        },
        // The row before, under a mask that lets the first of a sequence through.
        |net, it| {
            let own = numbers(net, it.x.rows)?;
            let index = of(it.x.positions(net)?).less(2.0).select(of(own) - 1.0, own);
            (of(take(net, it.x.rows, index)?) * it.x.rows).build(net)
        },
    ];
    terms.iter().for_each(|&term| assert_refused(&model(&[term]), FLAGS));
}

#[test]
fn a_part_of_the_batch_or_a_sort_that_is_not_undone_is_refused() {
    let terms: [Terms; 3] = [
        |net, it| {
            let half = net.size(it.pooled, 0)?.floor_div(2);
            let starts = net.slice(it.x.offsets[0], 0, Span::new(0, half))?;
            take(net, it.x.rows, starts)
        },
        // Only more examples than the three of a trial show this.
        |net, it| {
            let few = net.size(it.pooled, 0)?.min(5);
            let starts = net.slice(it.x.offsets[0], 0, Span::new(0, few))?;
            take(net, it.x.rows, starts)
        },
        |net, it| (of(sorted(net, it)?.0) * it.pooled).build(net),
    ];
    terms.iter().for_each(|&term| assert_refused(&model(&[term]), FLAGS));
}

/// `pooled[order]`, and the `order` of the sequences by length.
fn sorted(net: &mut Network, it: &Batch) -> ir::Result<(Value, Value)> {
    let lengths = it.x.lengths(net)?;
    let order = net.apply(Op::ArgSort { axis: 0, descending: true }, &[lengths])?;
    Ok((take(net, it.pooled, order)?, order))
}

#[test]
fn a_reshape_or_a_join_in_which_examples_meet_is_refused() {
    let terms: [Terms; 2] = [
        |net, it| {
            let count = net.size(it.pooled, 0)?;
            culprit(net, |net| {
                let halves = net.reshape(it.pooled, &[2.into(), count])?;
                net.reduce(ReduceOp::Sum, halves, &[0])
            })
        },
        |net, it| {
            let [a, b] = [it.x.rows, it.pooled];
            culprit(net, |net| (of(net.concat(&[a, b], 0)?) * net.concat(&[b, a], 0)?).build(net))
        },
    ];
    terms.iter().for_each(|&term| assert_refused(&model(&[term]), FLAGS));
}

#[test]
fn an_integer_that_is_reduced_over_the_batch_is_refused() {
    let mean_with_padding: Terms = |net, it| {
        culprit(net, |net| {
            let zero = net.scalar(DType::F32, 0);
            let padded = it.x.pad(net, None, zero)?;
            net.mean(padded, &[1])
        })
    };
    for term in [only_longest, mean_with_padding] {
        assert_refused(&model(&[term]), FLAGS);
    }
}

/// Replaces the data of a [`model`].
fn save_lengths(folder: &Folder, count: usize, length: impl Fn(usize) -> usize) {
    let (offsets, words) = offsets(count, length);
    let choice = integers(&[count], 0..2);
    folder.save("data.npz", [("x", floats(&[words, 2])), ("x.lod0", offsets), ("choice", choice)]);
}

#[test]
fn a_length_is_tried_wherever_it_first_comes() {
    let folder = model(&[only_longest]);
    let flags = format!("{FLAGS} --no-shuffle");
    save_lengths(&folder, EXAMPLES, |sentence| if sentence == 20 { 5 } else { 4 });
    assert_refused(&folder, &flags);

    // Each worker only ever has one example.
    save_lengths(&folder, 2, |sentence| 4 + sentence);
    assert_refused(&folder, &flags);
}

#[test]
fn validation_data_is_tried_too() {
    let folder = model(&[only_longest]);
    folder.write("uneven.npz", folder.read("data.npz"));
    save_lengths(&folder, EXAMPLES, |_| 4);
    assert_refused(&folder, &format!("{FLAGS} --validation uneven.npz"));
}

#[test]
fn dropout_zero_weights_and_an_rnn_neither_hide_the_node_nor_take_its_blame() {
    let term: Terms = |net, it| {
        let states = net.gru("before", &it.x, 2, Direction::Backward)?;
        let others = row_before(net, &states)?;
        let others = Ragged::from(others).expand(net, &it.x, 0)?;
        let rows = net.add(others.rows, it.x.rows)?;
        let states = net.gru("after", &it.x.with_rows(rows), 8, Direction::Forward)?;
        let dropped = net.dropout(states.rows, 0.8)?;
        net.preset("head.weight", Tensor::from_fn(DType::F32, &[8, 2], |_| 0.into()));
        net.linear("head", dropped, 2)
    };
    assert_refused(&model(&[term]), FLAGS);
}

#[test]
fn near_misses_train() {
    let terms: [Terms; 3] = [
        |net, it| {
            let (rows, order) = sorted(net, it)?;
            let places = net.apply(Op::ArgSort { axis: 0, descending: false }, &[order])?;
            (of(take(net, rows, places)?) * it.pooled).build(net)
        },
        // `rows[ends - 1]`
        |net, it| {
            let count = it.x.count(net)?;
            let ends = net.slice(it.x.offsets[0], 0, Span::new(1, count))?;
            (of(take(net, it.x.rows, of(ends) - 1.0)?) * it.pooled).build(net)
        },
        // A table of which trials keep only some rows.
        |net, it| {
            let ids = (of(it.choice) * -1500.0).build(net)?;
            let vectors = net.embedding("table", ids, 1600, 2)?;
            (of(vectors) * it.pooled * 2.0).build(net)
        },
    ];
    compare(Launcher::Replicas, &model(&terms), FLAGS, &[3]);
}

#[test]
fn a_move_along_a_fixed_number_of_sequences_is_refused() {
    let moves: [fn(&mut Network, Value) -> ir::Result<Value>; 4] = [
        |net, x| net.reverse(x, 0),
        rolled,
        |net, x| {
            let first = net.slice(x, 0, Span::new(0, 1))?;
            net.sub(x, first)
        },
        |net, x| {
            let shape = net.shape(x).to_vec();
            (of(net.iota(&shape, 0)?).cast(DType::F32) * x).build(net)
        },
    ];
    for (count, moved) in [2, 3, 4, 6].into_iter().zip(moves) {
        let build = |net: &mut Network| {
            let rows = Type::new(DType::F32, [Dim::named("words"), 2.into()]);
            let x = Ragged::input(net, "x", rows, &[Dim::from(count)])?;
            let pooled = x.pool(net, Pool::Sum)?.rows;
            let pooled = net.linear("head", pooled, 5)?;
            let y = culprit(net, |net| moved(net, pooled))?;
            net.output("y", y)
        };
        let (offsets, words) = offsets(24, |sentence| 2 + sentence % 3);
        let data = [("x", floats(&[words, 2])), ("x.lod0", offsets), ("label", floats(&[24, 5]))];
        let flags = format!("--loss squared-error --threads 1 --batch {}", 2 * count);
        assert_refused(&folder_with(build, data), &flags);
    }
}

/// Its dense input is cut to the batch's longest length, and then averaged.
fn cropping(is_masked: bool) -> Folder {
    let build = |net: &mut Network| {
        let batch = Dim::named("batch");
        let x = net.input("x", Type::new(DType::F32, [batch, 9.into()]))?;
        let lengths = net.input("lengths", Type::new(DType::I64, [batch, Dim::ONE]))?;
        let longest = net.reduce(ReduceOp::Max, lengths, &[0, 1])?;
        let longest = net.read_sizes(longest)?[0];
        let pooled = culprit(net, |net| {
            let x = net.slice(x, 1, Span::new(0, longest))?;
            if !is_masked {
                return net.mean(x, &[1]);
            }
            let kept = of(net.iota(&[longest], 0)?).less(lengths).select(x, 0.0).build(net)?;
            net.reduce(ReduceOp::Sum, kept, &[1])
        })?;
        let y = net.linear("head", pooled, 1)?;
        net.output("y", y)
    };
    // The first batches have only one length.
    let lengths =
        Tensor::from_fn(DType::I64, &[EXAMPLES, 1], |at| (if at < 16 { 9 } else { 4 }).into());
    let label = floats(&[EXAMPLES, 1]);
    folder_with(build, [("x", floats(&[EXAMPLES, 9])), ("lengths", lengths), ("label", label)])
}

#[test]
fn a_dense_batch_may_be_cut_to_its_longest_length_only_under_a_mask() {
    let flags = FLAGS.replace("output", "squared-error").replace("0.01", "0.1") + " --no-shuffle";
    compare(Launcher::Replicas, &cropping(true), &flags, &[3]);
    assert_refused(&cropping(false), &flags);
}

#[test]
fn a_model_whose_trials_show_nothing_is_refused() {
    // The root is of 0 in the step, but of a negative number once a trial has changed the weight.
    let folder = model(&[|net, it| {
        let zero = net.parameter("zero", DType::F32, &[1], Init::Constant(0.0))?;
        let zero = net.stop_gradient(zero)?;
        ((-of(zero)).sqrt() + only_longest(net, it)?).build(net)
    }]);
    let train = format!("train model.pdir --data data.npz {FLAGS} --replicas 2");
    folder.refuse(&train, &["workers cannot share", "their loss is NaN"]);
}

#[test]
fn an_error_in_the_data_keeps_its_own_message() {
    let folder = super::super::models::tagger();
    let mut data = folder.load("data.npz");
    let label = &mut data.iter_mut().find(|it| it.0 == "label").unwrap().1;
    *label = Tensor::from_fn(DType::I64, label.shape(), |_| 9.into());
    folder.save("data.npz", data.iter().map(|(name, it)| (&**name, it.clone())));
    let train = "train model.pdir --data data.npz --loss cross-entropy --replicas 2";
    folder.refuse(train, &["in batch 1 of epoch 1, a label is out of range"]);
}
