//! What `inspect` and `bench --profile` say of the arithmetic of products.

use serde_json::{Value, json};

use crate::support::{Folder, assert_has};

/// A product of bytes, one whose weights alone are bytes, and one of floats.
fn with_model() -> Folder {
    let codes = Vec::from_iter((0..32 * 32).map(|at| (at % 23 - 11).to_string())).join(", ");
    let text = format!(
        r#"pdir 1
        %x = input "x" : f32[batch, 32]
        %matrix = input "matrix" : f32[32, 32]
        %scale = constant 0.125 : f32[]
        %middle = constant 128 : u8[]
        %zero = constant 0 : i8[]
        %codes = constant [{codes}] : i8[32, 32]
        %weights = dequantize %codes, %scale, %zero, i8
        %bytes = quantize %x, %scale, %middle, u8
        %rounded = dequantize %bytes, %scale, %middle, u8
        %first = matmul %rounded, %weights @ MatMul "both"
        %second = matmul %first, %weights @ MatMul "weights"
        %y = matmul %second, %matrix @ MatMul "neither"
        output "y", %y"#
    );
    let folder = Folder::new();
    folder.write("m.pdir", text);
    folder
}

/// The arithmetic and the reason in the first of some entries that mentions a node.
fn arithmetic(entries: &Value, node: &str) -> [Value; 2] {
    let origin = json!(format!("MatMul {node:?}"));
    let mut products = entries.as_array().unwrap().iter().filter(|it| it["arithmetic"].is_string());
    let entry = products.find(|it| it["node"] == origin || it["nodes"][0] == origin);
    let entry = entry.unwrap_or_else(|| panic!("{node} is not in {entries}"));
    [entry["arithmetic"].clone(), entry["reason"].clone()]
}

fn assert_explained(entries: &Value) {
    assert_eq!(arithmetic(entries, "both"), [json!("integers"), Value::Null]);
    let plain = json!("its operands are not quantised");
    let [kind, reason] = arithmetic(entries, "weights");
    assert!(kind == "floats" && reason.is_string() && reason != plain, "{entries}");
    assert_eq!(arithmetic(entries, "neither"), [json!("floats"), plain]);
}

#[test]
fn inspect_tells_integers_from_floats_in_a_model_and_in_its_artifact() {
    let folder = with_model();
    folder.succeed("compile m.pdir -o m.pdc");
    for model in ["m.pdir", "m.pdc"] {
        assert_explained(&folder.json(&format!("inspect {model} --json"))["products"]);
        let parts = ["1 in integers", "in floats: its operands are not quantised", r#""neither""#];
        assert_has(&folder.succeed(&format!("inspect {model}")), &parts);
    }
}

#[test]
fn a_profile_gives_the_arithmetic_of_products_alone() {
    let folder = with_model();
    let bench = "bench m.pdir --dim batch=8 --seconds 0 --profile";
    let profile = &folder.json(&format!("{bench} --json"))["profile"];
    assert_explained(profile);
    let kernels = profile.as_array().unwrap();
    assert_eq!(kernels.iter().filter(|kernel| kernel.get("arithmetic").is_some()).count(), 3);
    assert_has(&folder.succeed(bench), &["product in", "  integers  ", "1 in integers"]);
}
