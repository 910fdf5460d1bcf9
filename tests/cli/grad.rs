//! `pdc grad` and `pdc check --gradients`

use crate::onnx::{model, vector};
use crate::support::{Folder, assert_has, tensor};

const CUBE: &str = r#"pdir 1
%x = input "x", default=2 : f32[]
%w = constant 5 : f32[] @ initializer "w"
%square = mul %x, %x
%cube = mul %square, %x
%y = mul %cube, %w
output "y", %y
"#;

#[test]
fn the_result_is_a_model_that_can_be_run_and_differentiated() {
    let folder = Folder::new();
    folder.write("cube.pdir", CUBE);
    folder.succeed("grad cube.pdir -o first.pdir --wrt x --wrt w --recompute");
    assert_has(&folder.succeed("run first.pdir"), &["x@GRAD", "60", "w@GRAD", "8"]);
    folder.succeed("grad first.pdir -o second.pdir --of x@GRAD --wrt w");
    assert_has(&folder.succeed("run second.pdir"), &["w@GRAD", "12"]);
}

#[test]
fn a_pinned_dim_can_make_an_output_a_scalar() {
    let folder = Folder::new();
    folder.write("square.onnx", model(&["a"], &[("Mul", &["a", "a"], "y")]));
    folder.fail("grad square.onnx -o out.pdir", 1, &["f32[n], not a float scalar"]);
    folder.succeed("grad square.onnx -o out.pdir --dim n=1");
    folder.save("a.npz", [("a", tensor(&[1], &[3.5_f32]))]);
    assert_has(&folder.succeed("run out.pdir --inputs a.npz"), &["a@GRAD  f32[1]  [7"]);
}

#[test]
fn a_wrong_request_writes_nothing() {
    let folder = Folder::new();
    let not_scalar = "output \"scaled\" is f32[n, 2], not a float scalar";
    folder.fail(
        "grad lookup.pdir -o out.pdir",
        1,
        &[not_scalar, "in Mul \"/embed/Mul\" of lookup.pdir"],
    );
    folder.fail("grad lookup.pdir -o out.pdc", 2, &["must end in .pdir"]);
    folder.fail("grad lookup.pdir -o lookup.pdir", 2, &["would replace the model"]);
    assert!(!folder.path("out.pdir").exists());
}

#[test]
fn gradients_are_checked_at_the_inputs_of_test_data() {
    let folder = Folder::new();
    let nodes: &[_] = &[("Tanh", &["a"][..], "t"), ("Mul", &["t", "b"], "y")];
    folder.write("case/model.onnx", model(&["a", "b"], nodes));
    folder.write("case/test_data_set_0/input_0.pb", vector("a", &[0.5, -1.0]));
    folder.write("case/test_data_set_0/input_1.pb", vector("b", &[2.0, 3.0]));
    let count = folder.succeed("check --gradients case");
    assert_eq!(count, "1 data set: 1 passed, 0 wrong, 0 errors\n");
}

#[test]
fn a_check_that_compares_nothing_does_not_pass() {
    let folder = Folder::new();
    folder.write("case/model.onnx", model(&["a"], &[("Floor", &["a"], "y")]));
    folder.write("case/test_data_set_0/input_0.pb", vector("a", &[1.0, 2.0]));
    let (report, _) = folder.run("check --gradients case", 1);
    assert_has(&report, &["nothing can be compared", "0 passed, 0 wrong, 1 error"]);
}
