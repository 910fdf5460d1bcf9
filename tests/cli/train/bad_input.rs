//! What `pdc train` refuses.

use super::{CLASSIFIER, CLASSIFY, FIT_LINE, folder, points};
use crate::support::tensor;

#[test]
fn a_label_out_of_range_is_named_with_its_batch() {
    let folder = folder();
    for bad in [3_i64, -1] {
        let [x, _] = points();
        folder.save("bad.npz", [x, ("label", tensor(&[10], &[0, 1, 2, 0, 1, bad, 0, 1, 2, 0]))]);
        let cause = "a label is out of range: the classes are 0 to 2";
        let value = format!("= {bad}");
        let train = format!("{CLASSIFY} --no-shuffle --data");
        folder.refuse(&format!("{train} bad.npz"), &["in batch 2 of epoch 1", cause, &value]);
        let validate = format!("{train} points.npz --validation bad.npz");
        folder.refuse(&validate, &["in validation", cause, &value]);
    }
}

#[test]
fn unsuitable_arrays_are_named() {
    let folder = folder();
    let [(_, x), (_, label)] = points();
    let cases = [
        (
            [("x", x.clone()), ("label", tensor(&[9], &[0_i64; 9]))],
            r#"the arrays are of unequal length: "x" has 10 examples, but "label" has 9"#,
        ),
        ([("x", x.clone()), ("y", label.clone())], r#"no array is the label "label": it has ["#),
        ([("image", x.clone()), ("label", label.clone())], r#"no array is the input "x""#),
        ([("x", x.clone()), ("label", tensor(&[], &[0_i64]))], r#"array "label" is a scalar"#),
        ([("x", x.clone()), ("label", tensor(&[10], &[0.5_f32; 10]))], "i64"),
        ([("x", x), ("label", tensor(&[10, 3], &[0_i64; 30]))], "i64[batch]"),
        ([("x", tensor(&[10, 1], &[0.0_f32; 10])), ("label", label)], "f32[batch, 2]"),
        ([("x", tensor::<f32>(&[0, 2], &[])), ("label", tensor::<i64>(&[0], &[]))], "no examples"),
    ];
    for (arrays, cause) in cases {
        folder.save("bad.npz", arrays);
        folder.refuse(&format!("{CLASSIFY} --data bad.npz"), &[cause]);
    }
    folder.refuse(&format!("{CLASSIFY} --data points.npz --data points.npz"), &["two arrays"]);
    folder.refuse(&format!("{CLASSIFY} --data x=gone.npy"), &["cannot read gone.npy"]);
}

#[test]
fn validation_keeps_to_the_memory_limit() {
    let folder = folder();
    let ones = tensor(&[65536, 1], &[1.0_f32; 65536]);
    folder.save("large.npz", [("x", ones.clone()), ("label", ones)]);
    let train = format!("{FIT_LINE} --data line.npz --batch 65536 --threads 1 --memory-limit 128K");
    folder.succeed(&format!("{train} -o small.pdir"));
    folder
        .refuse(&format!("{train} --validation large.npz"), &["in validation", "limit is 131072"]);
}

#[test]
fn a_recipe_that_does_not_suit_the_model_is_named() {
    let folder = folder();
    let train = format!("{CLASSIFY} --data points.npz");
    let cases = [
        ("--freeze tail*", r#"no float initializer's name matches "tail*""#),
        ("--freeze *", "nothing to train"),
        ("--of scores", r#"no output "scores""#),
        ("--lr nan", "the learning rate must be a finite number"),
        ("--dim batch=4", "10 examples in batches of 4 do not suit input \"x\""),
    ];
    for (flags, cause) in cases {
        folder.refuse(&format!("{train} {flags}"), &[cause]);
    }
    let own_loss = "train classifier.pdir --data points.npz --loss output";
    folder.refuse(own_loss, &["the loss must be a scalar, but the output is f32[batch, 3]"]);
    folder.write("classifier.pdir", CLASSIFIER.replace("initializer", "Constant"));
    folder.refuse(&train, &["nothing to train"]);
}

#[test]
fn a_mistake_in_the_flags_shows_before_any_training() {
    let folder = folder();
    let cases = [
        ("-o out.onnx", 2, ".pdc or .pdir"),
        ("-o line.pdir", 2, "would replace the model"),
        ("-o gone/out.pdc", 1, "its folder does not exist"),
        ("-o out.pdc --save-step out.pdc", 2, "two results would go to out.pdc"),
        ("-o out.pdc --curve line.npz", 2, "must end in .svg"),
        ("-o out.pdc --batch 0", 2, "--batch"),
        ("-o out.pdc --beta1 0.5", 2, "--beta1 does not go with this --optimizer"),
        ("-o out.pdc --margin 2", 2, "--margin does not go with this --loss"),
        ("-o out.pdc --decay-steps 2", 2, "need a --schedule"),
        ("-o out.pdc --resume", 2, "--checkpoints"),
    ];
    for (flags, status, cause) in cases {
        folder.fail(&format!("{FIT_LINE} --data line.npz {flags}"), status, &[cause]);
    }
}
