//! Any number of workers must reach the weights that one does.

use pdc_compiler::ir::formula::of;
use pdc_compiler::ir::{self, Builder, DType, Dim, Op, Origin, ReduceOp, Type, Value, text};
use pdc_compiler::train::{Model, Network};

use super::super::models;
use super::{FIFTY_STEPS, Launcher, assert_same_weights, distances};
use crate::support::Folder;

with_each_launcher!(dense, ragged_with_a_table_on_every_worker, sharded);

pub fn compare(launcher: Launcher, folder: &Folder, flags: &str, counts: &[usize]) {
    compare_with(launcher, folder, "model.pdir", flags, counts);
}

/// Workers that train `model` must agree with one that trains `model.pdir`.
fn compare_with(launcher: Launcher, folder: &Folder, model: &str, flags: &str, counts: &[usize]) {
    let train = format!("train model.pdir --data data.npz {flags}");
    let epochs = |report: String| {
        Vec::from_iter(report.lines().filter(|it| it.starts_with("epoch")).map(numbers))
    };
    let expected = epochs(folder.succeed(&format!("{train} -o 1.pdir")));
    let moved = distances(folder, "model.pdir", "1.pdir");
    assert!(moved.values().all(|&distance| distance > 1e-3), "{moved:?}");

    let train = train.replace("model.pdir", model);
    for &workers in counts {
        let found =
            epochs(launcher.succeed(folder, workers, &format!("{train} -o {workers}.pdir")));
        assert_same_weights(folder, &format!("{workers}.pdir"), "1.pdir");
        let found = found.concat();
        let expected = expected.concat();
        let is_near = found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-3);
        assert!(is_near && found.len() == expected.len(), "{found:?} is not {expected:?}");
    }
}

/// The losses and the accuracy in an epoch's line.
fn numbers(line: &str) -> Vec<f64> {
    line.split([' ', ',', '%']).filter_map(|word| word.parse().ok()).collect()
}

fn dense(launcher: Launcher) {
    let flags = format!("{FIFTY_STEPS} --loss cross-entropy --bucket 512 --validation data.npz");
    compare(launcher, &models::dense(), &flags, &[2, 3, 4]);
}

fn ragged_with_a_table_on_every_worker(launcher: Launcher) {
    compare(
        launcher,
        &models::tagger(),
        &format!("{FIFTY_STEPS} --loss cross-entropy"),
        &[2, 3, 4],
    );
}

fn sharded(launcher: Launcher) {
    let flags = format!("{FIFTY_STEPS} --loss cross-entropy --shard table*");
    compare(launcher, &models::embedding(37, 4), &flags, &[2, 3, 4]);
}

#[test]
#[ignore = "needs mpirun, the feature `mpi`, iproute2 and root"]
fn mpi_ranks_on_two_hosts() {
    const WIDTH: usize = 512;
    let folder = models::embedding(37, WIDTH);
    let flags = format!("{FIFTY_STEPS} --loss cross-entropy --shard table*");
    compare(Launcher::TwoHosts, &folder, &flags, &[3]);

    // In each step, each host must at least tell the other its gradient of the head's weights.
    let least = 50 * (3 * WIDTH) * 3 * size_of::<f32>();
    let sent = numbers(&String::from_utf8(folder.read("sent")).unwrap().replace('\n', " "));
    assert!(sent.len() == 2 && sent.iter().all(|&bytes| bytes > least as f64), "{sent:?}");
}

#[test]
fn every_option_of_the_optimiser_holds_for_a_table_with_fewer_rows_than_workers() {
    let flags = "--batch 5 --epochs 3 --loss cross-entropy --shard table* --validation data.npz \
                 --optimizer adamw --lr 0.05 --clip-norm 0.1 --average --average-min 2 --recompute";
    compare(Launcher::Replicas, &models::embedding(5, 4), flags, &[4]);
}

#[test]
fn tables_that_are_updated_whole_or_lazily() {
    for mode in ["--dense", "--dense --shard table*", "--lazy", "--lazy --shard table*"] {
        let flags = format!("{FIFTY_STEPS} --loss cross-entropy {mode}");
        compare(Launcher::Replicas, &models::embedding(37, 4), &flags, &[2]);
    }
}

#[test]
fn a_sharded_table_of_ragged_ids_of_which_a_worker_may_have_none() {
    let flags = format!("{FIFTY_STEPS} --loss cross-entropy --shard table*");
    compare(Launcher::Replicas, &models::tagger(), &flags, &[4]);
}

#[test]
fn two_levels_of_sequences() {
    compare(
        Launcher::Replicas,
        &models::documents(),
        &format!("{FIFTY_STEPS} --loss cross-entropy"),
        &[3],
    );
}

#[test]
fn ctc() {
    compare(Launcher::Replicas, &models::reader(), &format!("{FIFTY_STEPS} --loss ctc"), &[4]);
}

#[test]
fn ctc_of_a_dense_batch_of_either_kind_of_size() {
    let folder = Folder::new();
    let model = "pdir 1\n%x = input \"x\" : f32[batch, 4, 1]\n\
                 %w = constant [0.5, -1, 0.2] : f32[1, 3] @ initializer \"w\"\n\
                 %y = matmul %x, %w\noutput \"y\", %y\n";
    folder.write("model.pdir", model);
    folder.write("fixed.pdir", model.replace("batch", "2"));
    let frames = Vec::from_iter((0..24).map(|it| (it % 5) as f32 - 1.5));
    let x = crate::support::tensor(&[6, 4, 1], &frames);
    let label = ir::Tensor::vector(&[1_i64, 2, 2, 1, 1, 2, 1]);
    let offsets = ir::Tensor::vector(&[0_i64, 1, 2, 4, 4, 5, 7]);
    folder.save("data.npz", [("x", x), ("label", label), ("label.lod0", offsets)]);
    for model in ["model.pdir", "fixed.pdir"] {
        let flags = "--loss ctc --optimizer sgd --lr 0.1 --batch 6 --epochs 2 --threads 1";
        compare_with(Launcher::Replicas, &folder, model, flags, &[3]);
    }
}

#[test]
fn a_loss_of_the_models_own_in_batches_smaller_than_the_team() {
    let folder = super::super::folder();
    let model = "pdir 1\n%x = input \"x\" : f32[batch, 2]\n\
                 %w = constant [0.5, -1] : f32[2, 1] @ initializer \"w\"\n%y = matmul %x, %w\n\
                 %square = mul %y, %y\n%sum = reduce %square, sum, axes=[0, 1]\n\
                 %count = dims [batch] : i64[1, 1]\n%n = cast %count : f32[1, 1]\n\
                 %mean = div %sum, %n\noutput \"loss\", %mean\n";
    folder.write("model.pdir", model);
    let [x, _] = super::super::points();
    folder.save("data.npz", [x]);
    for batch in [2, 7] {
        let flags = format!("--loss output --optimizer sgd --lr 0.1 --batch {batch}");
        compare(Launcher::Replicas, &folder, &flags, &[3]);
    }
}

type OwnLoss = fn(&mut Builder, Value, Value) -> ir::Result<Value>;

/// A model whose `loss` is of the input `x` of so many `examples`, and of a layer on it.
fn with_own_loss(examples: Dim, loss: OwnLoss) -> Folder {
    let model = Model::build(1, |net: &mut Network| {
        let x = net.input("x", Type::new(DType::F32, [examples, 6.into()]))?;
        let y = net.linear("head", x, 6)?;
        let loss = loss(net, x, y)?;
        net.output("loss", loss)
    });
    let folder = models::dense();
    let x = folder.load("data.npz").into_iter().find(|(name, _)| name == "x").unwrap().1;
    folder.save("data.npz", [("x", x)]);
    text::save(model.unwrap().program(), &folder.path("model.pdir")).unwrap();
    folder
}

fn total(b: &mut Builder, terms: impl Into<ir::formula::Formula>) -> ir::Result<Value> {
    let terms = of(terms).build(b)?;
    b.reduce(ReduceOp::Sum, terms, &[0, 1])
}

#[test]
fn a_loss_of_the_models_own_may_be_any_function_of_sums() {
    let losses: [OwnLoss; 7] = [
        // The check narrows the range of the batch's size.
        |b, _, y| {
            let examples = b.size(y, 0)?;
            b.require(ir::Condition::at_most(1, examples), "the batch is empty")?;
            total(b, of(y) * y)
        },
        |b, _, y| total(b, of(y) * y),
        // A mean over the tokens that a mask keeps.
        |b, x, y| {
            let mask = of(x).greater(0.3).cast(DType::I64).build(b)?;
            let count = of(total(b, mask)?).cast(DType::F32).max(1.0);
            (of(total(b, of(y) * y * of(mask).cast(DType::F32))?) / count).build(b)
        },
        |b, _, y| {
            let examples = b.size(y, 0)?;
            (of(total(b, of(y) * y / examples)?).sqrt() + 1.0).build(b)
        },
        |b, _, y| {
            let greatest = b.reduce(ReduceOp::Max, y, &[0, 1])?;
            total(b, (of(y) - greatest).exp() * y)
        },
        |b, x, y| {
            let standard = b.apply(Op::LayerNorm { axes: vec![0], epsilon: 0.1.into() }, &[y])?;
            total(b, of(standard) * x + of(y) * y)
        },
        // Each example picks an element of its own, as in `y[arange(batch), chosen]`.
        |b, x, y| {
            let &[examples, width] = b.shape(y) else { unreachable!() };
            let greatest = b.reduce(ReduceOp::Max, x, &[1])?;
            let chosen = of(b.squeeze(greatest, &[1])?).greater(0.5).cast(DType::I64);
            let positions = (of(b.iota(&[examples], 0)?) * width + chosen).build(b)?;
            let flat = b.reshape(y, &[examples * width])?;
            let picked = b.apply(Op::Gather { axis: 0 }, &[flat, positions])?;
            let column = b.reshape(picked, &[examples, Dim::ONE])?;
            total(b, of(column) * column)
        },
    ];
    for loss in losses {
        // The last batch of an epoch leaves a worker idle.
        let flags = "--loss output --optimizer sgd --lr 0.02 --batch 7 --epochs 2 --threads 1 \
                     --validation data.npz";
        compare(Launcher::Replicas, &with_own_loss(Dim::named("batch"), loss), flags, &[3]);
    }
}

#[test]
fn a_loss_that_workers_cannot_share_is_refused() {
    let train = "train model.pdir --data data.npz --loss output --replicas 2 --batch 4";
    let contrastive: OwnLoss = |b, x, y| {
        let others = b.transpose(x, &[1, 0])?;
        let pairs = b.matmul(y, others)?;
        total(b, of(pairs).exp())
    };
    let flipped: OwnLoss = |b, x, y| {
        let others = b.reverse(x, 0)?;
        total(b, of(y) * others)
    };
    let shifted: OwnLoss = |b, _, y| {
        let padded = b.pad_axis(y, 0, Dim::ONE, Dim::ZERO)?;
        let previous = b.slice(padded, 0, ir::Span::new(0, b.size(y, 0)?))?;
        total(b, of(y) * previous)
    };
    let looked_up: OwnLoss = |b, x, y| {
        let greatest = b.reduce(ReduceOp::Max, x, &[1])?;
        let greatest = b.squeeze(greatest, &[1])?;
        let order = of(greatest).greater(0.5).cast(DType::I64).build(b)?;
        let others = b.apply(Op::Gather { axis: 0 }, &[y, order])?;
        total(b, of(y) * others)
    };
    let rolled: OwnLoss = |b, _, y| {
        let examples = b.size(y, 0)?;
        let numbers = b.iota(&[examples], 0)?;
        let order = ((of(numbers) + 1.0) % examples).build(b)?;
        let others = b.apply(Op::Gather { axis: 0 }, &[y, order])?;
        total(b, of(y) * others)
    };
    for loss in [contrastive, flipped, shifted, looked_up, rolled] {
        with_own_loss(Dim::named("batch"), loss).refuse(train, &["mixes examples"]);
    }
}

/// 0 or 1 for each example, from its data.
fn choice(b: &mut Builder, x: Value) -> ir::Result<Value> {
    let first = b.slice(x, 1, ir::Span::new(0, 1))?;
    of(b.squeeze(first, &[1])?).greater(0.0).cast(DType::I64).build(b)
}

fn numbers_of(b: &mut Builder, y: Value) -> ir::Result<Value> {
    b.iota(&[b.size(y, 0)?], 0)
}

fn flat(b: &mut Builder, y: Value) -> ir::Result<Value> {
    b.reshape(y, &[b.ty(y).count()])
}

fn mean(b: &mut Builder, terms: impl Into<ir::formula::Formula>) -> ir::Result<Value> {
    let terms = of(terms).build(b)?;
    b.mean(terms, &Vec::from_iter(0..b.rank(terms)))
}

/// The mean square of `y.flatten()[positions]`.
fn picked(b: &mut Builder, y: Value, positions: ir::formula::Formula) -> ir::Result<Value> {
    let positions = positions.build(b)?;
    let elements = flat(b, y)?;
    let elements = b.gather(elements, 0, positions)?;
    mean(b, of(elements) * elements)
}

/// `model.pdir` has a symbolic batch size, and `fixed.pdir` is the same for so many `examples`.
fn with_both_sizes(examples: usize, loss: OwnLoss) -> Folder {
    let folder = with_own_loss(Dim::named("batch"), loss);
    let fixed = text::load(&with_own_loss(examples.into(), loss).path("model.pdir")).unwrap();
    text::save(&fixed, &folder.path("fixed.pdir")).unwrap();
    let x = folder.load("data.npz").remove(0).1.to_vec::<f32>().unwrap();
    folder.save("data.npz", [("x", crate::support::tensor(&[12, 6], &x[..72]))]);
    folder
}

const THREE_PAIRS: &str = "--loss output --optimizer sgd --lr 0.05 --batch 6 --epochs 2 --threads 1 \
                           --validation data.npz";

fn compare_both_sizes(loss: OwnLoss) {
    let folder = with_both_sizes(2, loss);
    for model in ["model.pdir", "fixed.pdir"] {
        compare_with(Launcher::Replicas, &folder, model, THREE_PAIRS, &[3]);
    }
}

#[track_caller]
fn refuse_both_sizes(loss: OwnLoss, causes: &[&str]) {
    let folder = with_both_sizes(2, loss);
    for model in ["model.pdir", "fixed.pdir"] {
        folder.refuse(&format!("train {model} --data data.npz {THREE_PAIRS} --replicas 3"), causes);
    }
}

#[test]
fn an_index_may_stay_in_its_own_example() {
    let losses: [OwnLoss; 3] = [
        // With the examples on the second axis, as in `y.T[chosen, arange(batch)]`.
        |b, x, y| {
            let positions = of(choice(b, x)?) * b.size(y, 0)? + numbers_of(b, y)?;
            let columns = b.transpose(y, &[1, 0])?;
            picked(b, columns, positions)
        },
        |b, _, y| {
            let positions = of(numbers_of(b, y)?) * 6.0 + 5.0;
            picked(b, y, positions)
        },
        // `y[arange(batch), chosen] = 0`
        |b, x, y| {
            let positions = (of(numbers_of(b, y)?) * 6.0 + choice(b, x)?).build(b)?;
            let zeros = b.full(&Type::new(DType::F32, [b.size(y, 0)?]), 0)?;
            let elements = flat(b, y)?;
            let cleared = b.scatter(elements, 0, positions, zeros, None)?;
            mean(b, of(cleared) * cleared)
        },
    ];
    losses.into_iter().for_each(compare_both_sizes);
}

#[test]
fn an_index_that_may_reach_another_example_is_refused() {
    let losses: [OwnLoss; 6] = [
        // A roll by a shift from the data.
        |b, x, y| {
            let order = ((of(numbers_of(b, y)?) + choice(b, x)?) % b.size(y, 0)?).build(b)?;
            let others = b.gather(y, 0, order)?;
            mean(b, of(y) * others)
        },
        |b, x, y| {
            let order = (of(numbers_of(b, y)?) * choice(b, x)?).build(b)?;
            let moved = b.scatter(y, 0, order, y, Some(ReduceOp::Sum))?;
            mean(b, of(y) * moved)
        },
        // The stride is not the examples'.
        |b, x, y| {
            let positions = of(numbers_of(b, y)?) * 3.0 + choice(b, x)?;
            picked(b, y, positions)
        },
        |b, x, y| {
            let positions = of(numbers_of(b, y)?) * 6.0 + choice(b, x)?;
            let columns = b.transpose(y, &[1, 0])?;
            picked(b, columns, positions)
        },
        // A weight for each position in the batch.
        |b, _, y| {
            let positions = b.iota(&b.ty(y).clone().shape, 0)?;
            mean(b, of(y) * y * of(positions).cast(DType::F32))
        },
        |b, x, y| {
            let x = flat(b, x)?;
            let y = flat(b, y)?;
            let others = b.reverse(x, 0)?;
            mean(b, of(y) * others)
        },
    ];
    for loss in losses {
        refuse_both_sizes(loss, &["mixes examples"]);
    }
}

#[test]
fn an_offset_from_the_data_that_leaves_its_example_fails_the_run() {
    let loss: OwnLoss = |b, x, y| {
        let positions = of(numbers_of(b, y)?) * 6.0 - choice(b, x)?;
        picked(b, y, positions)
    };
    refuse_both_sizes(loss, &["an index reaches another example"]);
}

#[test]
fn means_and_extremes_are_the_whole_batchs_with_a_fixed_size_too() {
    let losses: [OwnLoss; 4] = [
        |b, x, y| {
            let standard = b.apply(Op::LayerNorm { axes: vec![0], epsilon: 0.1.into() }, &[y])?;
            mean(b, of(standard) * x + of(y) * y)
        },
        |b, _, y| {
            let greatest = b.reduce(ReduceOp::Max, y, &[0, 1])?;
            of(mean(b, (of(y) - greatest).exp() * y * y)?).sqrt().build(b)
        },
        |b, x, y| {
            let mask = of(x).greater(0.3).cast(DType::F32).build(b)?;
            let count = of(total(b, mask)?).max(1.0);
            (of(total(b, of(y) * y * mask)?) / count).build(b)
        },
        // A summary that is no float.
        |b, x, y| {
            let greatest = b.reduce(ReduceOp::Max, x, &[0])?;
            mean(b, of(greatest).greater(0.6).select(of(y) * y, y))
        },
    ];
    losses.into_iter().for_each(compare_both_sizes);
}

#[test]
fn a_sum_that_a_fixed_size_leaves_in_doubt_is_refused() {
    let train = |workers: usize| {
        format!("train fixed.pdir --data data.npz {THREE_PAIRS} --replicas {workers}")
    };
    let sum: OwnLoss = |b, _, y| total(b, of(y) * y);
    let unbiased: OwnLoss = |b, _, y| {
        let terms = b.ty(y).count();
        (of(total(b, of(y) * y)?) / (terms - 1)).build(b)
    };
    // These constants happen to be the batch's size, a multiple of it, and the number of terms.
    let halved: OwnLoss = |b, _, y| (of(total(b, of(y) * y)?) * 0.5).build(b);
    let by_width: OwnLoss = |b, _, y| (of(total(b, of(y) * y)?) / 6.0).build(b);
    let by_another_node: OwnLoss = |b, _, y| {
        let terms = b.ty(y).count();
        b.set_origin(Origin::new("ReduceSum", "sum"));
        let sum = total(b, of(y) * y)?;
        b.set_origin(Origin::new("Div", "scale"));
        (of(sum) / terms).build(b)
    };
    let mean_of_sums: OwnLoss = |b, _, y| {
        let squares = b.mul(y, y)?;
        let sums = b.reduce(ReduceOp::Sum, squares, &[0])?;
        b.mean(sums, &[1])
    };
    let of_one = [sum, halved, by_another_node, mean_of_sums];
    let of_two = of_one.into_iter().chain([unbiased, by_width]);
    for (examples, loss) in of_two.map(|it| (2, it)).chain(of_one.map(|it| (1, it))) {
        let causes = ["no plain mean", "symbolic first axis"];
        with_both_sizes(examples, loss).refuse(&train(6 / examples), &causes);
    }

    let centred: OwnLoss = |b, _, y| {
        let centre = b.mean(y, &[0])?;
        mean(b, (of(y) - centre) * y)
    };
    with_both_sizes(1, centred).refuse(&train(6), &["reduces over the batch", "batch size of 1"]);
    let folder = with_both_sizes(1, |b, _, y| mean(b, of(y) * y));
    compare_with(Launcher::Replicas, &folder, "fixed.pdir", THREE_PAIRS, &[6]);
}
