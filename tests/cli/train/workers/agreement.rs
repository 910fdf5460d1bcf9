//! Any number of workers must reach the weights that one does.

use pdc_compiler::ir::formula::of;
use pdc_compiler::ir::{self, Builder, DType, Dim, Op, ReduceOp, Type, Value, text};
use pdc_compiler::train::{Model, Network};

use super::super::models;
use super::{FIFTY_STEPS, Launcher, assert_same_weights, distances};
use crate::support::Folder;

with_each_launcher!(dense, ragged_with_a_table_on_every_worker, sharded);

fn compare(launcher: Launcher, folder: &Folder, flags: &str, counts: &[usize]) {
    let train = format!("train model.pdir --data data.npz {flags}");
    let epochs = |report: String| {
        Vec::from_iter(report.lines().filter(|it| it.starts_with("epoch")).map(numbers))
    };
    let expected = epochs(folder.succeed(&format!("{train} -o 1.pdir")));
    let moved = distances(folder, "model.pdir", "1.pdir");
    assert!(moved.values().all(|&distance| distance > 1e-3), "{moved:?}");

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

    let sum: OwnLoss = |b, _, y| total(b, of(y) * y);
    let mean: OwnLoss = |b, _, y| (of(total(b, of(y) * y)?) / 12.0).build(b);
    let [sum, mean] = [sum, mean].map(|loss| {
        let folder = with_own_loss(2.into(), loss);
        folder.save("data.npz", [("x", crate::support::tensor(&[4, 6], &[0.5_f32; 24]))]);
        folder
    });
    sum.refuse(train, &["no plain mean", "symbolic first axis"]);
    mean.succeed(&format!("{train} -o out.pdir"));
}
