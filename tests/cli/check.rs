//! `pdc check`

use crate::onnx::{model, vector};
use crate::support::{Folder, assert_has};

/// Writes a case for `y = a - b`, whose data set has these tensors.
fn write_case(folder: &Folder, name: &str, inputs: [(&str, f32); 2], expected: f32) {
    folder.write(&format!("{name}/model.onnx"), model(&["a", "b"], &[("Sub", &["a", "b"], "y")]));
    let data = format!("{name}/test_data_set_0");
    for (number, (input, value)) in inputs.into_iter().enumerate() {
        folder.write(&format!("{data}/input_{number}.pb"), vector(input, &[value]));
    }
    folder.write(&format!("{data}/output_0.pb"), vector("", &[expected]));
}

#[test]
fn cases_are_found_at_any_depth_and_fed_by_name_or_position() {
    let folder = Folder::new();
    write_case(&folder, "cases/named", [("b", 1.0), ("a", 3.0)], 2.0);
    write_case(&folder, "cases/deep/unnamed", [("", 3.0), ("", 1.0)], 2.0);
    write_case(&folder, "more", [("data_0", 3.0), ("data_1", 1.0)], 2.001);
    let count = folder.succeed("check cases more --threads 1 --disable-pass cse");
    assert_eq!(count, "3 data sets: 3 passed, 0 wrong, 0 errors\n");
}

#[test]
fn each_failure_is_explained_and_counted() {
    let folder = Folder::new();
    for name in ["cut", "good", "unsupported"] {
        write_case(&folder, &format!("cases/{name}"), [("a", 3.0), ("b", 1.0)], 2.0);
    }
    write_case(&folder, "cases/wrong", [("a", 3.0), ("b", 1.0)], 4.0);
    folder.write("cases/cut/test_data_set_0/input_1.pb", &vector("b", &[1.0])[..9]);
    folder.write("cases/unsupported/model.onnx", model(&["a"], &[("Warp", &["a"], "y")]));
    let expected = [
        "error: cases/cut/test_data_set_0\n  not an ONNX tensor",
        "input_1.pb\n",
        "error: cases/unsupported/test_data_set_0\n  unsupported operator",
        "wrong: cases/wrong/test_data_set_0\n  output \"y\" at [0] is 2.0, not 4.0",
        "the importer or the test data is at fault\n    in or before Sub \"y\"\n",
        "4 data sets: 1 passed, 1 wrong, 2 errors\n",
    ];
    assert_has(&folder.run("check cases", 1).0, &expected);
}

#[test]
fn nothing_to_compare_is_no_pass() {
    let folder = Folder::new();
    folder.fail("check .", 1, &["found no model.onnx"]);
    folder.fail("check gone", 1, &["cannot read gone: "]);
    write_case(&folder, "case", [("a", 3.0), ("b", 1.0)], 2.0);
    std::fs::remove_file(folder.path("case/test_data_set_0/output_0.pb")).unwrap();
    assert_has(&folder.run("check case", 1).0, &["no output_0.pb", "0 passed"]);
}
