//! Printing and parsing.

mod common;

use common::{program, refusal, tensor};
use pdc_ir::text::{parse, print};
use pdc_ir::{
    BinaryOp, Builder, CompareOp, DType, Dim, ErrorKind, Op, Origin, Program, Tensor, Type, UnaryOp,
};

const EVERY_OP: &str = include_str!("programs/every_op.pdir");

fn read_back(program: &Program) -> Program {
    let text = print(program);
    let parsed = parse(&text).unwrap_or_else(|error| panic!("{error}\n{text}"));
    assert_eq!(print(&parsed), text);
    parsed
}

#[test]
fn every_op_prints_as_it_was_read() {
    assert_eq!(print(&parse(EVERY_OP).unwrap()), EVERY_OP);
}

#[test]
fn every_function_of_elements_is_read_back() {
    let unary = UnaryOp::ALL.iter().map(|&op| (Op::Unary(op), 1));
    let binary = BinaryOp::ALL.iter().map(|&op| (Op::Binary(op), 2));
    let compare = CompareOp::ALL.iter().map(|&op| (Op::Compare(op), 2));
    for (op, operands) in unary.chain(binary).chain(compare) {
        let mut b = Builder::new();
        let [float, integer] = [DType::F32, DType::I32].map(|dtype| b.scalar(dtype, 1));
        let mut apply = |x| b.apply(op.clone(), &vec![x; operands]);
        let result = apply(float).or_else(|_| apply(integer)).unwrap();
        b.output("y", result).unwrap();
        assert_eq!(read_back(&b.finish()).graph().nodes()[2].op, op);
    }
}

#[test]
fn elements_keep_their_bits() {
    let mut rng = fastrand::Rng::with_seed(1);
    for &dtype in DType::ALL {
        let bits = 8 * dtype.size();
        // Zeros, extremes, subnormals, infinities and NaNs all have one run of set bits.
        let runs = (0..bits).flat_map(|low| (0..=12).map(move |run| ((1u64 << run) - 1) << low));
        let patterns =
            runs.flat_map(|run| [run, !run, run | 1]).chain((0..500).map(|_| rng.u64(..)));
        let bytes: Vec<u8> =
            patterns.flat_map(|bits| bits.to_le_bytes()[..dtype.size()].to_vec()).collect();
        for chunk in bytes.chunks(32 * dtype.size()) {
            let shape = [chunk.len() / dtype.size()];
            let original = Tensor::from_bytes(dtype, &shape, chunk.to_vec()).unwrap();
            let mut b = Builder::new();
            let value = b.constant(original.clone());
            b.output("y", value).unwrap();
            assert_eq!(read_back(&b.finish()).graph().nodes()[0].op, Op::Constant(original));
        }
    }
    let special = [f32::NAN, f32::from_bits(0x7f80_0001), f32::NEG_INFINITY, -0.0, 0.1, 1e-45];
    let written = "[nan, 0x7f800001, -inf, -0.0, 0.1, 1e-45] : f32[6]";
    assert_eq!(tensor(written), Tensor::vector(&special));
    assert!(
        print(&program(&format!("%0 = constant {written}\noutput \"\", %0"))).contains(written)
    );
}

#[test]
fn any_name_is_read_back() {
    let names =
        ["", "a b", "\"\\'", "\r\n\t\0", "é\u{301}名\u{feff}", "// :@%{[", "min", "7", "a=b"];
    for name in names {
        let mut b = Builder::new();
        let ty = Type::new(DType::F32, [Dim::named(name)]);
        let x = b.input(name, ty.clone()).unwrap();
        b.set_origin(Origin::new(name, name));
        b.require_equal(Dim::named(name), 3.into(), name).unwrap();
        b.output(name, x).unwrap();
        let original = b.finish();

        let parsed = read_back(&original);
        assert_eq!((parsed.inputs(), parsed.outputs()), (original.inputs(), original.outputs()));
        assert_eq!(parsed.typed_inputs().next().unwrap().1, &ty);
        let [before, after] = [&original, &parsed].map(|program| &program.graph().nodes()[0]);
        assert_eq!((&before.op, &before.origin), (&after.op, &after.origin));
    }
}

#[test]
fn text_written_by_hand_is_normalised() {
    let written = r#"// A comment may come first.
        pdir 1 // or last
        %image=input "x":f32[ n ,2 ]
        %scale = constant [
            1, // one
            +2.5E0,
        ] : f32[1, 2]

        %flat = reshape %image : f32[(n + 1) * 2 + -2]
        %sum = reduce axes = [0], sum, %flat @ Sum "total"
        require max(1, n) * -1 <= div(4*n, 2)
        output %sum, "y""#;
    let printed = r#"pdir 1

%0 = input "x" : f32[n, 2]
%1 = constant [1.0, 2.5] : f32[1, 2]
%2 = reshape %0 : f32[2*n]
%3 = reduce %2, sum, axes=[0] : f32[1] @ Sum "total"
require -max(n, 1) <= 2*n, message="the model needs -max(n, 1) <= 2*n"
output "y", %3
"#;
    assert_eq!(print(&parse(written).unwrap()), printed);
}

#[test]
fn editors_do_not_change_the_program() {
    let variants = [
        EVERY_OP.replace('\n', "\r\n"),
        EVERY_OP.replace('\n', " \t\n\n"),
        EVERY_OP.replace('\n', "// note\r\n"),
        EVERY_OP.replace("  ", "\t").replace(", ", ",\t"),
        EVERY_OP.trim_end().to_owned(),
        format!("\u{feff}{EVERY_OP}"),
    ];
    for text in variants {
        assert_eq!(print(&parse(&text).unwrap()), EVERY_OP);
    }
}

#[test]
fn a_wrong_header_is_named() {
    let cases = [
        ("", "line 1, column 1: expected the header `pdir 1`, found the end of the text"),
        ("ONNX\n", "line 1, column 1: expected the header `pdir 1`, found `ONNX`"),
        ("pdir 2\n", "line 1, column 1: this is version 2 of the text form: pdc reads 1"),
        (
            "pdir 1\r%x",
            "line 1, column 7: expected the end of the line, found a lone CR, where lines end in LF or CRLF",
        ),
        ("pdir 1\n", "line 2, column 1: expected an `output`, found the end of the text"),
        ("pdir 1\nweights \"w\"", "line 2, column 1: text with weights must be loaded from a file"),
    ];
    for (text, message) in cases {
        let error = parse(text).unwrap_err();
        assert_eq!((error.kind(), error.message()), (ErrorKind::Text, message));
    }
}

#[test]
fn errors_give_line_column_and_cause() {
    let table = include_str!("programs/errors.txt");
    for case in table.split("\n\n").skip(1) {
        let (statements, expected) = case.trim_end().split_once("\n=> ").unwrap();
        let text = format!("%x = input \"x\" : f32[n, 2]\n{statements}\noutput \"x\", %x");
        assert_eq!(refusal(&text), expected, "{statements}");
    }
}

#[test]
fn long_formulas_are_read_or_refused_without_exhausting_the_stack() {
    let with =
        |dim: String| format!("%x = input \"x\" : f32[n]\n%d = dims [{dim}]\noutput \"d\", %d");
    let nested = |depth| with(format!("{}n{}", "div(3*".repeat(depth), ", 2)".repeat(depth)));
    read_back(&program(&nested(400)));
    assert!(refusal(&nested(100_000)).ends_with("a size nests over 400 deep"));
    assert!(print(&program(&with(vec!["n"; 20_000].join(" + ")))).contains("[20000*n]"));

    let too_long = "the size overflows, or its formula is too long";
    assert!(refusal(&with(vec!["n"; 20_000].join("*"))).ends_with(too_long));
    assert!(refusal(&with(vec!["(n + 1)"; 20_000].join("*"))).ends_with(too_long));
}

#[test]
fn a_long_chain_is_read_back() {
    let mut b = Builder::new();
    let mut x = b.input("x", Type::new(DType::F32, [Dim::named("n")])).unwrap();
    for _ in 0..50_000 {
        x = b.unary(UnaryOp::Neg, x).unwrap();
    }
    b.output("y", x).unwrap();
    assert_eq!(read_back(&b.finish()).graph().nodes().len(), 50_000);
}

#[test]
fn damaged_text_is_refused_or_read_back() {
    let tokens: Vec<&str> = EVERY_OP.split_inclusive(|c: char| !c.is_alphanumeric()).collect();
    let odd = ["0", "-1", "9223372036854775807", "18446744073709551615", "é", "\\", "\r", "{..}"];
    let seeds = std::env::var("PDC_TEST_SEEDS").map_or(1000, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut damaged: Vec<String> = tokens.iter().map(|&token| token.into()).collect();
        for _ in 0..rng.usize(1..3) {
            let token = &mut damaged[rng.usize(..tokens.len())];
            let (word, sign) =
                token.split_at(token.trim_end_matches(|c| !char::is_alphanumeric(c)).len());
            *token = match rng.u8(..4) {
                0 => word.into(),
                1 => rng.choice(&tokens).unwrap().to_string(),
                _ => format!("{}{sign}", rng.choice(odd).unwrap()),
            };
        }
        match parse(&damaged.concat()) {
            Ok(program) => drop(read_back(&program)),
            Err(error) => assert!(error.message().starts_with("line "), "{error}"),
        }
    }
}

#[test]
fn the_example_in_the_manual_runs() {
    let manual = include_str!("../../docs/text-form.md");
    let example = manual.split("```").nth(1).unwrap();
    let outputs = common::run(&parse(example).unwrap(), &[tensor("[3, 4] : f32[1, 2]")]).unwrap();
    assert_eq!(outputs, [tensor("[11, 0] : f32[1, 2]")]);
}
