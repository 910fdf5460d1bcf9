//! Files as exporters write them, and files that are broken.

use std::fs;

use pdc_ir::Interpreter;
use prost::Message;

use super::support::*;
use crate::Error;
use crate::onnx::proto::{
    AttributeProto, FunctionProto, ModelProto, NodeProto, SparseTensorProto,
    StringStringEntryProto, TensorProto,
};
use crate::onnx::{Options, from_bytes, load, read_tensor};

#[test]
fn names_may_hold_anything_and_nodes_come_in_any_order() {
    let nodes = [node("Mul", "0 层/w", "/out\"%1"), node("Sub", "in:0 in.0", "0")];
    let case =
        Case::graph(21, nodes, "/out\"%1").given("in:0", scalar(5f32)).given("in.0", scalar(3f32));
    case.given("层/w", scalar(4f32)).gives(&[scalar(8f32)]);
}

#[test]
fn outputs_may_be_inputs_or_constants() {
    let nodes =
        [node("Constant", "", "seven").with("value_float", 7.0), node("Add", "x seven", "sum")];
    Case::graph(21, nodes, "seven sum x")
        .given("x", scalar(1f32))
        .gives(&[7f32, 8., 1.].map(scalar));
}

#[test]
fn initializers_that_are_inputs_can_be_overridden_since_ir_version_4() {
    let mut case = Case::graph(21, [node("Neg", "gain", "y")], "y").given("gain", scalar(2f32));
    case.main_graph().initializer.push(tensor_proto("gain", &scalar(1f32)));
    let by_default = |case: &Case| {
        let program = case.import(Form::Fixed).unwrap();
        (program.inputs().len(), Interpreter::new(&program).run::<&str>([]).unwrap())
    };
    case.gives(&[scalar(-2f32)]);
    assert_eq!(by_default(&case), (1, vec![scalar(-1f32)]));
    case.model.ir_version = 3;
    assert_eq!(by_default(&case), (0, vec![scalar(-1f32)]));
}

#[test]
fn each_unnamed_size_is_its_own_and_annotations_are_ignored() {
    let mut main = graph("", [node("Identity", "x", "y")], "");
    main.input.push(typed("x", DType::F32, &["?", "?", "-1", "", "n", "n", "x.0"]));
    main.output.push(typed("y", DType::I8, &[7]));
    let import_with = |name: &str| {
        let options = Options { dims: [(name.into(), 3)].into(), ..Options::default() };
        from_bytes(model(21, main.clone()).encode_to_vec(), |_| unreachable!(), &options)
    };
    let program = import_with("n").unwrap();
    let output = program.graph().ty(program.graph().outputs()[0]);
    assert_eq!(output.to_string(), "f32[x.0_, x.1, x.2, x.3, 3, 3, x.0]");
    assert!(import_with("m").unwrap_err().to_string().contains("no size named \"m\""));
}

#[test]
fn tensors_come_in_every_encoding() {
    let pair = |data_type| TensorProto { dims: vec![2], data_type, ..Default::default() };
    let ints = |data_type, int32_data: &[i32]| TensorProto {
        int32_data: int32_data.into(),
        ..pair(data_type)
    };
    let cases = [
        (TensorProto { float_data: vec![1., 2.], ..pair(1) }, f32s(&[2], &[1., 2.])),
        (TensorProto { uint64_data: vec![1, 1 << 31], ..pair(12) }, tensor(&[2], &[1u32, 1 << 31])),
        (ints(3, &[-1, 5]), tensor(&[2], &[-1i8, 5])),
        (ints(10, &[0x3c00, 0xc000]), f32s(&[2], &[1., -2.]).cast(DType::F16)),
        (ints(21, &[0xf3]), tensor(&[2], &[3u8, 15])),
        (ints(22, &[0x83]), tensor(&[2], &[3i8, -8])),
        (ints(26, &[0b1001]), tensor(&[2], &[1i8, -2])),
    ];
    for (proto, expected) in cases {
        assert_eq!(read_tensor(proto.encode_to_vec()).unwrap().1, expected);
    }
    let broken = [
        (ints(6, &[1]), "takes 8 bytes"),
        (pair(8), "string is not supported: give labels and categories integer codes"),
        (TensorProto { dims: vec![-1], ..pair(1) }, "negative"),
        (TensorProto { dims: vec![0, 1 << 40, 1 << 40], ..pair(1) }, "overflows"),
    ];
    for (proto, words) in broken {
        assert!(read_tensor(proto.encode_to_vec()).unwrap_err().to_string().contains(words));
    }
}

#[test]
fn short_integers_are_not_mistaken_for_bytes() {
    let nibble = TensorProto {
        name: "w".into(),
        data_type: 22,
        int32_data: vec![0xf],
        ..Default::default()
    };
    let with_nibble = |node| {
        let mut case = Case::graph(21, [node], "y").given("x", scalar(100f32));
        case.main_graph().initializer.push(nibble.clone());
        case
    };
    with_nibble(node("DequantizeLinear", "w x", "y")).gives(&[scalar(-100f32)]);
    with_nibble(node("QuantizeLinear", "x x w", "y")).gives(&[scalar(0i8)]);
    with_nibble(node("Abs", "w", "y")).fails("can only be moved, dequantised or cast");
}

#[test]
fn sparse_initializers_become_dense() {
    let case = |indices: Tensor| {
        let values = tensor_proto("w", &list(&[5, 6]));
        let indices = tensor_proto("", &indices);
        let mut case = Case::graph(21, [], "w");
        case.main_graph().sparse_initializer.push(SparseTensorProto {
            values,
            indices,
            dims: vec![2, 2],
        });
        case
    };
    case(list(&[1, 2])).gives(&[i64s(&[2, 2], &[0, 5, 6, 0])]);
    case(i64s(&[2, 2], &[0, 1, 1, 0])).gives(&[i64s(&[2, 2], &[0, 5, 6, 0])]);
    case(i64s(&[2, 2], &[0, 2, 1, 0])).fails("outside");
}

fn with_external_bytes(location: &str, offset: &str) -> Vec<u8> {
    let entry = |(key, value): (&str, &str)| StringStringEntryProto {
        key: key.into(),
        value: value.into(),
    };
    let mut main = graph("", [], "w");
    main.initializer.push(TensorProto {
        raw_data: Default::default(),
        is_external: true,
        external_data: [("location", location), ("offset", offset)].map(entry).into(),
        ..tensor_proto("w", &tensor(&[2], &[0u8; 2]))
    });
    model(21, main).encode_to_vec()
}

#[test]
#[cfg(unix)]
fn external_data_stays_in_the_folder_of_the_model() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("model");
    let secret = root.path().join("secret");
    fs::create_dir_all(folder.join("sub")).unwrap();
    fs::write(folder.join("sub/data"), [1, 2, 3]).unwrap();
    fs::write(&secret, [7; 8]).unwrap();
    std::os::unix::fs::symlink(&secret, folder.join("link")).unwrap();
    let attempt = |location, offset| {
        fs::write(folder.join("m.onnx"), with_external_bytes(location, offset)).unwrap();
        load(&folder.join("m.onnx"), &Options::default())
    };

    let outputs = Interpreter::new(&attempt("./sub/data", "1").unwrap()).run::<&str>([]);
    assert_eq!(outputs.unwrap(), [tensor(&[2], &[2u8, 3])]);
    let cases = [
        ("../secret", "0", "outside"),
        (secret.to_str().unwrap(), "0", "outside"),
        ("link", "0", "outside"),
        ("sub", "0", "not a regular file"),
        ("absent", "0", "\"absent\""),
        ("sub/data", "2", "ends at byte 3"),
        ("sub/data", "18446744073709551615", "ends at byte 3"),
        ("sub/data", "-1", "no offset"),
    ];
    for (location, offset, words) in cases {
        let message = attempt(location, offset).unwrap_err().to_string();
        assert!(message.contains(words) && message.contains("initializer \"w\""), "{message}");
    }
}

#[test]
fn a_resolver_gives_external_data_without_a_copy() {
    static DATA: [u8; 2] = [4, 5];
    let program =
        from_bytes(with_external_bytes("data", "0"), |_| Ok(DATA[..].into()), &Options::default())
            .unwrap();
    let weights = program.graph().constant(program.graph().outputs()[0]).unwrap();
    assert_eq!(weights.bytes().as_ptr(), DATA.as_ptr());
}

#[test]
fn missing_cut_and_foreign_files_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    assert!(matches!(
        load(&folder.path().join("absent"), &Options::default()),
        Err(Error::Read { .. })
    ));
    let whole = model(21, graph("", [constant("y", counting(&[3]))], "y")).encode_to_vec();
    let cut = (0..whole.len()).map(|length| whole[..length].to_vec());
    let import = |bytes| from_bytes(bytes, |_| unreachable!(), &Options::default()).unwrap_err();
    for bytes in cut.chain([b"a few plain words".to_vec()]) {
        let error = import(bytes);
        assert!(matches!(error, Error::Format { .. }), "{error:?}");
    }
    let pointer = import(b"version https://git-lfs.github.com/spec/v1\n".to_vec());
    assert!(pointer.to_string().contains("a Git LFS pointer"), "{pointer}");
}

#[test]
fn broken_graphs_name_the_node() {
    let cases: [(&[NodeProto], &str); 9] = [
        (
            &[node("Neg", "a", "y"), node("Neg", "b", "a"), node("Abs", "a", "b")],
            "own result\n  in Neg \"a\"",
        ),
        (&[node("Add", "x y", "y")], "own result\n  in Add \"y\""),
        (&[node("Neg", "ghost", "y")], "nothing defines \"ghost\"\n  in Neg \"y\""),
        (&[node("Neg", "x", "y"), node("Abs", "x", "y")], "defined twice"),
        (&[node("Neg", "x", "z")], "nothing defines the output \"y\""),
        (&[node("Add", "x", "y")], "input 1 is missing"),
        (&[node("Neg", "x", "z y")], "no output 1"),
        (&[node("Flatten", "x", "y").with("axis", 0.5)], "must be an integer"),
        (&[constant("s", list(&[1 << 40; 2])), node("Expand", "x s", "y")], "overflows"),
    ];
    for (nodes, words) in cases {
        Case::graph(21, nodes.to_vec(), "y").given("x", scalar(1f32)).fails(words);
    }
    Case::op("Neg", 1000).input(scalar(1f32)).fails("opset 1000");
}

fn function(name: &str, nodes: impl IntoIterator<Item = NodeProto>) -> FunctionProto {
    let input = names("a");
    let output = names("b");
    let node = nodes.into_iter().collect();
    FunctionProto {
        domain: "local".into(),
        name: name.into(),
        input,
        output,
        node,
        ..Default::default()
    }
}

fn calling(nodes: impl IntoIterator<Item = NodeProto>, functions: Vec<FunctionProto>) -> Case {
    let mut case = Case::graph(21, nodes, "y").given("x", scalar(1f32));
    case.model = ModelProto { functions, ..case.model };
    case
}

#[test]
fn functions_pass_attributes_on() {
    let reference =
        |name: &str| AttributeProto { ref_attr_name: name.into(), ..Default::default() };
    let amount = node("Constant", "", "x").with("value_float", reference("by"));
    let mut shift = function("Shift", [amount, node("Add", "a x", "b")]);
    shift.attribute_proto.push(AttributeProto { name: "by".into(), ..100.0.into() });
    let outer = function("Outer", [node("local.Shift", "a", "b").with("by", reference("amount"))]);
    let nodes = [node("local.Outer", "x", "a").with("amount", 10.0), node("local.Outer", "a", "y")];
    calling(nodes, vec![shift, outer]).gives(&[scalar(111f32)]);
}

#[test]
fn functions_cannot_recur_or_explode() {
    let call = || [node("local.F0", "x", "y")];
    let chain = |length: usize, calls: &[(&str, &str)]| {
        let link = |at: usize| {
            let next = format!("local.F{}", at + 1);
            function(
                &format!("F{at}"),
                calls.iter().map(|(input, output)| node(&next, input, output)),
            )
        };
        let end = function(&format!("F{length}"), [node("Neg", "a", "b")]);
        (0..length).map(link).chain([end]).collect()
    };
    calling(call(), vec![function("F0", [node("local.F0", "a", "b")])]).fails("calls itself");
    calling(call(), chain(50, &[("a", "c"), ("c", "b")])).fails("expands to over");
    calling(call(), chain(100, &[("a", "b")])).fails("nest over");
}

#[test]
fn all_unsupported_operators_are_listed_at_once() {
    let branch = || graph("", [node("Inner", "x", "z")], "z");
    let nodes = [
        node("vendor.Top", "x", "a"),
        node("If", "a", "c").with("then_branch", branch()).with("else_branch", branch()),
        node("local.F", "c", "y"),
    ];
    let case = calling(nodes, vec![function("F", [node("Called", "a", "b")])]);
    case.fails(
        "\n  Called, in node \"b\"\n  Inner, in node \"z\" and 1 more\n  vendor.Top, in node \"a\"",
    );
}

#[test]
fn a_long_chain_in_reverse_order_imports() {
    let link = |at: usize| node("Neg", &format!("v{at}"), &format!("v{}", at + 1));
    let case = Case::graph(21, (0..50_000).rev().map(link), "v50000").given("v0", scalar(3f32));
    case.gives_in(&[Form::Fixed], &[scalar(3f32)]);
}
