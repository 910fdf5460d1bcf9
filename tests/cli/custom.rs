//! Custom operators: imported and compiled by the library, and met by `pdc`.

use std::io;

use pdc_compiler::ir::custom::{Attribute, Call, Failure, Functions, Operator, Site};
use pdc_compiler::ir::{DType, Dim, Interpreter, Op, Type, text};
use pdc_compiler::runtime::{Model, TensorView};
use pdc_compiler::{ErrorKind, Options, Source};

use crate::onnx::{declaration, message, with_header};
use crate::support::{Folder, assert_has, tensor};

const REPEAT: &str = "com.example.Repeat";
const IN_NODE: &str = "\n  in Repeat \"twice\"";

/// `repeated, count = Repeat(-x, times=2)` and `y = repeated * repeated`.
fn onnx() -> Vec<u8> {
    const INT: i64 = 2;
    let times = message().bytes(1, "times").int(3, 2).int(20, INT);
    let repeat = message().bytes(1, "negated").bytes(2, "repeated").bytes(2, "count");
    let nodes = [
        message().bytes(1, "x").bytes(2, "negated").bytes(4, "Neg"),
        repeat.bytes(3, "twice").bytes(4, "Repeat").bytes(5, times).bytes(7, "com.example"),
        message().bytes(1, "repeated").bytes(1, "repeated").bytes(2, "y").bytes(4, "Mul"),
    ];
    let graph = nodes.into_iter().fold(message(), |graph, node| graph.bytes(1, node));
    let graph = graph.bytes(11, declaration("x", &["n"])).bytes(12, declaration("y", &["m"]));
    with_header(graph.bytes(12, message().bytes(1, "count")))
}

fn rule(site: &Site) -> Result<Vec<Type>, Failure> {
    let x = site.inputs[0];
    let times = site.operator.int("times")?;
    Ok(vec![Type::new(x.dtype, [x.count() * times]), Type::scalar(DType::I64)])
}

fn repeat(call: &mut Call) -> Result<(), Failure> {
    let x = call.inputs[0].as_slice::<f32>()?;
    let repeated = x.repeat(call.operator.int("times")?.try_into()?);
    call.outputs[0].as_mut_slice()?.copy_from_slice(&repeated);
    call.outputs[1].as_mut_slice()?[0] = repeated.len() as i64;
    Ok(())
}

fn import(rule: fn(&Site) -> Result<Vec<Type>, Failure>) -> pdc_compiler::Result<Source> {
    let no_files = |_: &str| io::Result::Ok(Vec::new());
    Source::from_onnx(onnx(), no_files, &Options::default().with_operator(REPEAT, 1, rule))
}

fn model() -> Model {
    import(rule).unwrap().compile().unwrap().model().unwrap()
}

fn run(model: &Model, x: &[f32]) -> Result<(Vec<f32>, i64), String> {
    let shape = [x.len()];
    let outputs = model.run([("x", TensorView::new(&shape, x).unwrap())]);
    let outputs = outputs.map_err(|error| error.to_string())?;
    Ok((outputs.get("y").unwrap().to_vec(), outputs.get("count").unwrap()[0]))
}

#[test]
fn a_function_runs_between_kernels_at_any_size() {
    let functions = Functions::default().with(REPEAT, 1, repeat);
    let model = model().with_functions(&functions).unwrap();
    assert_eq!(run(&model, &[2.0, 3.0]), Ok((vec![4.0, 9.0, 4.0, 9.0], 4)));
    assert_eq!(run(&model, &[]), Ok((vec![], 0)));
    assert_eq!(run(&model, &[5.0; 1000]), Ok((vec![25.0; 2000], 2000)));

    let source = import(rule).unwrap();
    let mut interpreter = Interpreter::new(source.program()).with_functions(&functions);
    let outputs = interpreter.run([("x", tensor(&[1], &[3.0_f32]))]).unwrap();
    assert_eq!(outputs, [tensor(&[2], &[9.0_f32, 9.0]), tensor(&[], &[2_i64])]);
}

#[test]
fn a_missing_function_is_named_with_its_node() {
    let lacking = "the custom operator \"com.example.Repeat\" (version 1) has no function";
    assert_has(&run(&model(), &[1.0]).unwrap_err(), &[lacking, IN_NODE]);
    let other_version = model().with_functions(&Functions::default().with(REPEAT, 2, repeat));
    assert_has(&other_version.unwrap_err().to_string(), &["registered versions are 2", IN_NODE]);
}

#[test]
fn a_function_that_goes_wrong_ends_only_its_run() {
    type Function = fn(&mut Call) -> Result<(), Failure>;
    let cases: [(Function, &str); 6] = [
        (|_| Err("the device is busy".into()), "failed: the device is busy"),
        (|_| panic!("a bug"), "it panicked: a bug"),
        (|call| call.outputs[0].as_mut_slice::<f32>().map(drop), "it did not write output 1"),
        (|call| call.inputs[0].as_slice::<i32>().map(drop), "an input is f32, not i32"),
        (|call| call.operator.float("times").map(drop), "attribute \"times\" must be a float"),
        (
            |call| call.outputs[0].set(DType::F32, &[1], &[0; 4]),
            "it gave f32[1] where its shape rule says f32[2]",
        ),
    ];
    let model = model();
    for (wrong, cause) in cases {
        let function = move |call: &mut Call| {
            if call.inputs[0].shape() == [1] { wrong(call) } else { repeat(call) }
        };
        let model = model.clone().with_functions(&Functions::default().with(REPEAT, 1, function));
        let model = model.unwrap();
        assert_has(&run(&model, &[1.0]).unwrap_err(), &[cause, IN_NODE]);
        assert_eq!(run(&model, &[1.0, 2.0]), Ok((vec![1.0, 4.0, 1.0, 4.0], 4)));
    }
}

#[test]
fn a_wrong_shape_rule_is_refused_with_its_node() {
    type Rule = fn(&Site) -> Result<Vec<Type>, Failure>;
    let cases: [(Rule, &str); 5] = [
        (|site| site.operator.int("axis").map(|_| vec![]), "attribute \"axis\" is missing"),
        (|_| Ok(vec![]), "has no output"),
        (|site| Ok(vec![site.inputs[0].clone()]), "the operator has no output 1"),
        (|_| Ok(vec![Type::new(DType::F32, [Dim::named("k")])]), "\"k\" is no size of an input"),
        (|_| Ok(vec![Type::new(DType::F32, [Dim::from(-1)])]), "the negative size -1"),
    ];
    for (rule, cause) in cases {
        let error = import(rule).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Model, "{error}");
        assert_has(&error.to_string(), &[cause, IN_NODE]);
    }
}

#[test]
fn the_command_compiles_and_shows_a_call_but_cannot_make_it() {
    let folder = Folder::new();
    folder.write("repeat.onnx", onnx());
    folder.fail("compile repeat.onnx -o repeat.pdc", 1, &[REPEAT]);

    text::save(import(rule).unwrap().program(), &folder.path("repeat.pdir")).unwrap();
    folder.succeed("compile repeat.pdir -o repeat.pdc");
    let listed = serde_json::json!([{"name": REPEAT, "version": 1}]);
    assert_eq!(folder.json("inspect repeat.pdc --json")["custom_operators"], listed);
    assert_has(&folder.succeed("dump repeat.pdc"), &["call \"com.example.Repeat\" @ Repeat"]);
    assert_has(
        &folder.succeed("dump repeat.pdir --after plan"),
        &["= call \"com.example.Repeat\"("],
    );
    folder.save("x.npz", [("x", tensor(&[1], &[1.0_f32]))]);
    for model in ["repeat.pdc", "repeat.pdir --backend interpreter"] {
        folder.fail(&format!("run {model} --inputs x.npz"), 1, &["has no function", IN_NODE]);
    }
}

#[test]
fn a_call_has_no_gradient() {
    let folder = Folder::new();
    let program = r#"pdir 1
        %x = input "x" : f32[]
        %loss = custom %x, "Warp", version=1 : f32[] @ Warp "warp"
        output "loss", %loss"#;
    folder.write("warp.pdir", program);
    folder.fail("grad warp.pdir -o out.pdir", 1, &["custom operator \"Warp\"", "in Warp \"warp\""]);
}

#[test]
fn every_kind_of_attribute_reads_back_from_text() {
    let statement = r#"custom %0, "Warp", version=3, with=["a" int -1, "b" float 0.5, "c" text "\"", "d" bytes [0, 255], "e" ints [1, 2], "f" floats [-0.0, inf], "g" texts ["x"], "h" u8 [1, 2] [3, 4]] : f32[2*n]"#;
    let program = format!("pdir 1\n%0 = input \"x\" : f32[n]\n%1 = {statement}\noutput \"y\", %1");
    assert_has(&text::print(&text::parse(&program).unwrap()), &[statement]);
}

/// The outside engine is a second pdc, and each call carries its artifact.
#[test]
fn an_engine_takes_the_products_and_its_artifact_needs_no_compiler() {
    let folder = Folder::new();
    let source = Source::load(folder.path("digits.pdir"), &Options::default()).unwrap();
    let split = source.split(
        |_, node| node.op == Op::MatMul,
        |group| {
            let artifact = Source::new(group.clone(), &Options::default())?.compile()?.to_bytes();
            Ok(Operator::new("engine", 1).with("artifact", Attribute::Bytes(artifact)))
        },
    );
    let split = split.unwrap();
    assert!(split.program().graph().nodes().iter().all(|node| node.op != Op::MatMul));

    let functions = Functions::default().with("engine", 1, |call| {
        // SAFETY: pdc made it above.
        let group = unsafe { Model::from_bytes(call.operator.bytes("artifact")?) }?;
        let mut inputs = Vec::new();
        for (info, input) in group.inputs().iter().zip(call.inputs) {
            inputs.push((&*info.name, TensorView::new(input.shape(), input.as_slice::<f32>()?)?));
        }
        let outputs = group.run(inputs)?;
        let mut pairs = call.outputs.iter_mut().zip(outputs.iter());
        pairs.try_for_each(|(to, (_, from))| to.set(from.dtype(), from.shape(), from.as_bytes()))
    });
    let model = split.compile().unwrap().model().unwrap().with_functions(&functions).unwrap();
    let images = pdc_compiler::tensors::read_array(folder.path("smudged.npy")).unwrap();
    let images = pdc_compiler::tensors::to_runtime(&images).unwrap();
    let outputs = model.run([("images", images.view())]).unwrap();
    assert_eq!(outputs.get::<i64>("digit").unwrap(), [4, 2, 7]);
}
