//! Every command on a Paddle model.

use std::fs;

use serde_json::{Value as Json, json};

use crate::onnx::vector;
use crate::support::{Folder, assert_has, tensor};

/// In the order of the weights file, with the ids 1 to 4.
const WEIGHTS: [(&str, f32); 4] =
    [("norm.b_0", 1.0), ("norm.w_0", 6.0), ("norm.w_1", 2.0), ("norm.w_2", 4.0)];

fn result(id: usize, shape: &[i64]) -> Json {
    json!({"%": id, "TT": {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, shape, "NCHW", [], 0]}})
}

fn op(name: &str, operands: &[usize], result: Json, attributes: &[(&str, Json)]) -> Json {
    let attributes = attributes.iter().map(|(name, value)| json!({"N": name, "AT": {"D": value}}));
    let operands = Vec::from_iter(operands.iter().map(|id| json!({"%": id})));
    json!({"#": name, "I": operands, "O": [result], "A": Vec::from_iter(attributes)})
}

/// A batch norm that computes `y = (x - 2) / 2 * 6 + 1`, saved under the prefix `net/model`.
pub fn with_model() -> Folder {
    let mut ops = Vec::new();
    let mut weights = Vec::new();
    for (at, (name, value)) in WEIGHTS.into_iter().enumerate() {
        ops.push(json!({"#": "p", "A": [0, 1, 1, name], "O": result(at + 1, &[1]), "OA": [1]}));
        let f32_vector_of_one = [4, 0, 0, 0, 0x08, 5, 0x10, 1];
        weights.extend([&[0; 16][..], &f32_vector_of_one, &value.to_le_bytes()].concat());
    }
    let settings = [("is_test", true.into()), ("epsilon", 0.into())];
    ops.extend([
        op("1.data", &[], result(5, &[-1]), &[("name", "x".into())]),
        op("1.unsqueeze", &[5], result(6, &[-1, 1]), &[("axis", json!([1]))]),
        op("1.batch_norm_", &[6, 3, 4, 2, 1], result(7, &[-1, 1]), &settings),
        op("1.squeeze", &[7], result(8, &[-1]), &[("axis", json!([1]))]),
        op("1.fetch", &[8], result(9, &[-1]), &[("name", "y".into())]),
    ]);
    let program = json!({"regions": [{"blocks": [{"ops": ops}]}]});
    let file = json!({"base_code": {"magic": "pir", "version": 4}, "program": program});

    let folder = Folder::new();
    folder.write("net/model.json", file.to_string());
    folder.write("net/model.pdiparams", weights);
    folder.save("x.npz", [("x", tensor(&[1], &[3.0_f32]))]);
    folder
}

#[test]
fn it_is_compiled_dumped_and_checked() {
    let folder = with_model();
    for part in ["net/model.json", "net/model.pdiparams"] {
        folder.fail(&format!("compile net -o {part}"), 2, &["would replace the model"]);
    }
    fs::hard_link(folder.path("net/model.pdiparams"), folder.path("y.npz")).unwrap();
    folder.fail("run net --inputs x.npz -o y.npz", 2, &["would replace the model"]);
    folder.succeed("compile net -o net.pdc");
    folder.succeed("dump net/model -o net.pdir");
    for model in ["net/model.json", "net/model.pdiparams", "net.pdc", "net.pdir"] {
        assert_eq!(folder.succeed(&format!("run {model} --inputs x.npz")), "y  f32[1]  [4.0]\n");
    }
    assert_has(&folder.succeed("inspect net"), &["x.0"]);
    assert!(folder.json("bench net --dim x.0=2 --seconds 0.01 --json")["runs"].as_u64() >= Some(3));

    folder.write("net/test_data_set_0/input_0.pb", vector("x", &[3.0, 0.0]));
    folder.write("net/test_data_set_0/output_0.pb", vector("y", &[4.0, -5.0]));
    for command in ["check net", "check net --gradients"] {
        assert_has(&folder.succeed(command), &["1 passed"]);
    }
}

#[test]
fn values_and_parameters_go_by_their_names() {
    let folder = with_model();
    let kept = folder.succeed("run net --inputs x.npz --keep %6 --keep norm.w_0");
    assert_has(&kept, &["%6        f32[1, 1]  [", "norm.w_0  f32[1]     [6.0]"]);

    folder.succeed("grad net -o grad.pdir --dim x.0=1 --wrt x --wrt norm.w_0");
    folder.succeed("run grad.pdir --inputs x.npz -o out.npz");
    let expected = [("y", 4.0_f32), ("x@GRAD", 3.0), ("norm.w_0@GRAD", 0.5)];
    assert_eq!(
        folder.load("out.npz"),
        expected.map(|(name, it)| (name.into(), tensor(&[1], &[it])))
    );
}

#[test]
fn it_trains_all_but_its_statistics() {
    let folder = with_model();
    folder.save("data.npz", [("x", tensor(&[1], &[3.0_f32])), ("label", tensor(&[1], &[0.0_f32]))]);
    let train =
        "train net --data data.npz --loss squared-error --optimizer sgd --lr 0.125 -o a.pdc";
    let (stdout, stderr) = folder.run(train, 0);
    assert_has(&(stdout + &stderr), &["training 2 parameters", "norm.b_0", "norm.w_0"]);
    // The gradient of the output is 8, so the shift falls by 1 and the scale by 0.5.
    assert_eq!(folder.succeed("run a.pdc --inputs x.npz"), "y  f32[1]  [2.75]\n");
}

#[test]
fn unfit_files_are_bad_input() {
    let folder = with_model();
    folder.write("net/model.pdiparams", &folder.read("net/model.pdiparams")[..50]);
    folder.fail("compile net -o net.pdc", 1, &["model.pdiparams", "\"norm.w_0\" is cut short"]);
    folder.write("state.pdparams", b"\x80\x04}.");
    folder.fail("inspect state.pdparams", 1, &["paddle.jit.save", "state.pdparams"]);
}
