//! Data, outputs and labels that are ragged.

use pdc_compiler::ir::{DType, Tensor};

use super::models::{documents, reader, tagger};
use super::{assert_near, folder};
use crate::support::{Folder, assert_has, tensor};

const TRAIN: &str = "train model.pdir --data data.npz";

/// Writes `changed.npz`: the data with some arrays replaced, or left out.
fn change(folder: &Folder, changes: &[(&str, Option<Tensor>)]) {
    let data = folder.load("data.npz");
    let changed = data.iter().filter_map(|(name, array)| {
        let change = changes.iter().find(|change| change.0 == name);
        Some((name.as_str(), change.map_or(Some(array.clone()), |change| change.1.clone())?))
    });
    folder.save("changed.npz", changed);
}

fn offsets(folder: &Folder, name: &str, edit: impl FnOnce(&mut Vec<i64>)) -> Option<Tensor> {
    let (_, offsets) = folder.load("data.npz").into_iter().find(|it| it.0 == name).unwrap();
    let mut offsets = offsets.to_vec().unwrap();
    edit(&mut offsets);
    Some(Tensor::vector(&offsets))
}

/// Has `ragged.pdir`, a line, and `ragged.npz`, its three points in sequences with these offsets.
fn ragged_line(offsets: &[i32]) -> Folder {
    let folder = folder();
    let ragged =
        super::LINE.replace("%slope =", "%lod = input \"x.lod0\" : i64[count + 1]\n%slope =");
    folder.write("ragged.pdir", ragged + "output \"y.lod0\", %lod\n");
    // numpy makes `int32` offsets on Windows, and so do most tokenizers.
    let lods = ["x.lod0", "label.lod0"].map(|name| (name, tensor(&[offsets.len()], offsets)));
    let rows = folder.load("line.npz");
    folder.save("ragged.npz", rows.iter().map(|(name, it)| (&**name, it.clone())).chain(lods));
    folder
}

#[test]
fn a_loss_on_rows_is_that_of_the_same_rows_with_no_offsets() {
    let folder = ragged_line(&[0, 1, 1, 3]);
    let flags = "--loss squared-error --optimizer sgd --lr 0.1";
    folder.succeed(&format!("train ragged.pdir --data ragged.npz {flags} -o out.pdir"));
    // The gradient at 0 is -2 * (1 * 2 + 2 * 4 + 3 * 6) / 3.
    assert_near(&folder.weight("out.pdir", "slope"), &[0.1 * 56.0 / 3.0]);
}

#[test]
fn a_batch_of_empty_sequences_changes_nothing() {
    let folder = ragged_line(&[0, 0, 3, 3]);
    let train = "train ragged.pdir --data ragged.npz --loss squared-error --optimizer sgd --lr 0.1";
    for workers in [1, 2] {
        folder.succeed(&format!("{train} --batch 2 --no-shuffle --replicas {workers} -o out.pdir"));
        assert_near(&folder.weight("out.pdir", "slope"), &[0.1 * 56.0 / 3.0]);
    }
}

#[test]
fn validation_counts_each_label_alike_however_the_sequences_are_divided() {
    let folder = ragged_line(&[0, 0, 1, 3]);
    let train = "train ragged.pdir --data ragged.npz --validation ragged.npz --loss squared-error \
                 --optimizer sgd --lr 1e-9 -o out.pdir";
    for division in ["--batch 3", "--batch 1", "--batch 2 --replicas 2"] {
        // At a slope of 0, it is (4 + 16 + 36) / 3.
        assert_has(&folder.succeed(&format!("{train} {division}")), &["validation loss 18.6667"]);
    }
}

#[test]
fn ctc_learns_to_read_and_names_a_label_that_cannot_fit() {
    let folder = reader();
    let train = format!("{TRAIN} --loss ctc --lr 0.3 --batch 8");
    folder.succeed(&format!("{train} --epochs 10 -o out.pdir"));
    // Each class has come to follow from the frames that show it.
    let weights = folder.weight("out.pdir", "head.weight");
    let bias = folder.weight("out.pdir", "head.bias");
    for shown in 1..3 {
        let score = |class: usize| weights[3 * shown + class] + bias[class];
        assert!(score(shown) > score(3 - shown) + 2.0, "{weights:?} {bias:?}");
    }
    std::fs::remove_file(folder.path("out.pdir")).unwrap();

    folder.refuse(&format!("{train} --blank 2"), &["a CTC label has the blank, 2"]);
    change(&folder, &[("x.lod0", offsets(&folder, "x.lod0", |it| it[2] = 0))]);
    let short = train.replace("data.npz", "changed.npz --no-shuffle");
    folder.refuse(&short, &["in batch 1 of epoch 1, a CTC label is longer than its input"]);
    folder.fail(
        &format!("{TRAIN} --loss huber --blank 1 -o out.pdir"),
        2,
        &["--blank does not go"],
    );
}

#[test]
fn ctc_takes_dense_logits_as_sequences_of_one_length() {
    let folder = Folder::new();
    let model = "pdir 1\n%x = input \"x\" : f32[batch, 2, 1]\n\
                 %w = constant [0, 0] : f32[1, 2] @ initializer \"w\"\n\
                 %y = matmul %x, %w\noutput \"y\", %y\n";
    folder.write("model.pdir", model);
    let [label, lod] = [Tensor::vector(&[1_i64]), Tensor::vector(&[0_i64, 1, 1])];
    folder.save(
        "data.npz",
        [("x", tensor(&[2, 2, 1], &[1.0_f32; 4])), ("label", label), ("label.lod0", lod)],
    );
    // Of four alignments that are as likely, three give the first label and one the second.
    let loss = -(0.75_f64.ln() + 0.25_f64.ln()) / 2.0;
    assert_has(
        &folder.succeed(&format!("{TRAIN} --loss ctc -o out.pdir")),
        &[&format!("loss {loss:.4}")],
    );
}

#[test]
fn bad_offsets_name_their_cause() {
    let train = "train model.pdir --data changed.npz --loss cross-entropy --no-shuffle";
    let folder = documents();
    let edited = |name, edit: fn(&mut Vec<i64>)| (name, offsets(&folder, name, edit));
    let cases = [
        (
            edited("x.lod0", |it| it[0] = 1),
            "in --data, the offsets \"x.lod0\" start at 1, not at 0",
        ),
        (edited("x.lod1", |it| it[4] = 0), "\"x.lod1\" decrease from 3 to 0 at position 4"),
        (edited("x.lod1", |it| it[33] = 99), "\"x.lod1\" end at 99, but there are 33 rows"),
        (edited("x.lod0", |it| it[23] = 34), "end at 34, but the next level has 33 sequences"),
        (edited("x.lod0", |it| it.push(33)), "\"x\" has 24"),
        (("x.lod0", Some(tensor(&[2], &[0.0_f32, 0.5]))), "would change the value 0.5"),
        (("x.lod0", Some(Tensor::scalar(DType::I64, 0))), "\"x.lod0\" are i64[]: no vector"),
        (("x.lod1", None), "no array is the input \"x.lod1\""),
    ];
    for (edit, cause) in cases {
        change(&folder, &[edit]);
        folder.refuse(train, &[cause]);
    }

    let folder = tagger();
    change(&folder, &[("label.lod0", None)]);
    folder.refuse(train, &["no array is the label \"label.lod0\""]);
    change(&folder, &[("label.lod0", offsets(&folder, "label.lod0", |it| it[2] += 1))]);
    let cause = "in batch 1 of epoch 1, the offsets \"x.lod0\" and \"label.lod0\" disagree";
    folder.refuse(train, &[cause]);
}
