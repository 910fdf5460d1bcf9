//! `pdc run --keep`

use crate::onnx;
use crate::support::{Folder, tensor};

fn with_x() -> Folder {
    let folder = Folder::new();
    folder.save("x.npz", [("x", tensor(&[2], &[-1.0_f32, 3.0]))]);
    folder
}

#[test]
fn a_value_of_the_text_form_goes_by_its_name_or_its_nodes() {
    let folder = Folder::new();
    let rows = tensor(&[2, 2], &[5.0_f32, 6.0, 1.0, 2.0]);
    for flags in ["", "--dim n=2", "--backend interpreter"] {
        let keep = "--keep rows --keep %rows --keep /embed/Gather --keep scaled --keep ids";
        folder.succeed(&format!("run lookup.pdir --inputs in.npz -o out.npz {keep} {flags}"));
        let outputs = folder.load("out.npz");
        let names: Vec<_> = outputs.iter().map(|(name, _)| name).collect();
        assert_eq!(names, ["scaled", "rows", "%rows", "/embed/Gather", "ids"]);
        assert_eq!(outputs[0].1, tensor(&[2, 2], &[5.0_f32, 60.0, -1.0, 1.0]));
        assert!(outputs[1..4].iter().all(|(_, kept)| *kept == rows), "{outputs:?}");
        assert_eq!(outputs[4].1, tensor(&[2], &[2_i64, 0]));
    }
}

#[test]
fn an_onnx_value_goes_by_its_tensor_or_its_node() {
    let node = |op: &str, name: &str, inputs: &[&str], outputs: &[&str]| {
        let node = inputs.iter().fold(onnx::message(), |node, input| node.bytes(1, input));
        outputs.iter().fold(node, |node, output| node.bytes(2, output)).bytes(3, name).bytes(4, op)
    };
    let two = onnx::message().bytes(1, "num_outputs").int(3, 2).int(20, 2);
    let nodes = [
        node("Mul", "/scale/Mul", &["x", "w"], &["product"]),
        node("Identity", "/same", &["product"], &["alias"]),
        node("Split", "/halve", &["alias"], &["left", "right"]).bytes(5, two),
        node("Add", "/sum", &["left", "right"], &["y"]),
        node("Neg", "/idle", &["x"], &["unread"]),
    ];
    let graph = nodes.iter().fold(onnx::message(), |graph, node| graph.bytes(1, node));
    let graph = graph.bytes(5, onnx::vector("w", &[2.0, 10.0]));
    let graph = graph.bytes(11, onnx::declaration("x", &["2"]));
    let folder = with_x();
    folder.write("m.onnx", onnx::with_header(graph.bytes(12, onnx::declaration("y", &["1"]))));

    let run = "run m.onnx --inputs x.npz --keep";
    let expected = "\
y        f32[1]  [28.0]
product  f32[2]  [-2.0, 30.0]
/same    f32[2]  [-2.0, 30.0]
left     f32[1]  [-2.0]
right    f32[1]  [30.0]
w        f32[2]  [2.0, 10.0]
";
    assert_eq!(
        folder.succeed(&format!("{run} product --keep /same --keep /halve --keep w")),
        expected
    );
    folder.fail(&format!("{run} prodcut"), 1, &["no value or node", r#"Near ones: "product""#]);
    folder.fail(&format!("{run} mul"), 1, &[r#"Near ones: "/scale/Mul""#, "in m.onnx"]);
    folder.fail(&format!("{run} unread"), 1, &["no output depends on it"]);
    folder.fail(&format!("{run} /idle"), 1, &["no output depends on it"]);
}

#[test]
fn states_and_offsets_stay_in_their_places() {
    let text = r#"pdir 1
        %x = input "x" : f32[n]
        %calls = state "calls", initial=1 : i64[]
        %h = neg %x
        %h.lod0 = constant [0, 2] : i64[2]
        %y = abs %h
        %next = add %calls, %calls
        output "y", %y
        update %calls, %next"#;
    let folder = with_x();
    folder.write("m.pdir", text);
    let expected = "\
y        f32[2]  [1.0, 3.0]
%h       f32[2]  [1.0, -3.0]
%h.lod0  i64[2]  [0, 2]
calls    i64[]   1
next     i64[]   2
";
    let summary = folder.succeed("run m.pdir --inputs x.npz --keep %h --keep calls --keep next");
    assert_eq!(summary, expected);
}

#[test]
fn what_cannot_be_kept_says_why() {
    let text = r#"pdir 1
        %x = input "x" : f32[n]
        %go = constant true : bool[]
        %y = while %go, %x {
          %carried = parameter
          %inner = neg %carried @ Neg "/body/Neg"
          %stop = constant false : bool[]
          yield %stop, %inner
        }
        output "y", %y"#;
    let folder = with_x();
    folder.write("loop.pdir", text);
    for name in ["inner", "/body/Neg"] {
        folder.fail(&format!("run loop.pdir --inputs x.npz --keep {name}"), 1, &["inside a loop"]);
    }
    folder.succeed("compile loop.pdir -o loop.pdc");
    folder.fail("run loop.pdc --inputs x.npz --keep y", 2, &["--keep needs a source model"]);
}
