use pdc_ir::text::print;
use pdc_ir::{Dim, Interpreter, Origin, Span};
use pdc_passes::{Error, Options, Pass};

use crate::harness::{after, build, check, input, inputs, ops, parse, weights};

#[test]
fn checks_are_written_once_unless_decided() {
    check(
        "infer-shapes",
        &[
            (r#"%x = input "x" : f32[n]; %y = slice %x : f32[2]"#, "require reshape slice"),
            (
                r#"%x = input "x" : f32[n, m]; %a = reshape %x : f32[4]; %b = reshape %x : f32[4]
                %y = add %a, %b"#,
                "require reshape reshape add",
            ),
            (r#"%y = input "x" : f32[n]; require n <= n + 1, message="never""#, ""),
        ],
    );
}

#[test]
fn passed_checks_simplify_sizes() {
    check(
        "infer-shapes dce",
        &[
            (
                r#"%x = input "x" : f32[n]; %z = input "z" : f32[m]; require m == n, message="differ"
                %a = broadcast %z : f32[n]; %y = add %x, %a"#,
                "require reshape broadcast add",
            ),
            // The check comes last, and still decides the first.
            (
                r#"%x = input "x" : f32[n]; require 1 <= n, message="empty"; %y = exp %x
                require 3 <= div(n, 2) + 2, message="short""#,
                "require require reshape exp",
            ),
            (
                r#"%x = input "x" : f32[n]; %s = dims [n + 1] : i64[1]; bind %s, [k]
                %y = iota axis=0 : i64[k]"#,
                "iota",
            ),
        ],
    );
}

#[test]
fn a_table_of_positions_bounds_the_sequence() {
    let program = build(|b| {
        let x = input(b, "x", "seq 2")?;
        let table = weights(b, &[4, 2]);
        let positions = b.slice(table, 0, Span::new(0, Dim::named("seq").min(4)))?;
        b.set_origin(Origin::new("Add", "positions"));
        b.add(x, positions)
    });
    let result = after("infer-shapes", &program);
    assert_eq!(ops(result.graph()), "require slice reshape add");
    let text = print(&result);
    assert!(
        text.contains("input \"x\" : f32[seq, 2]") && text.contains("f32[seq{0..4}, 2]"),
        "{text}"
    );
    assert_eq!(print(&after("infer-shapes", &result)), text);

    let error = Interpreter::new(&result).run(inputs(&result, &[5], 0, false)).unwrap_err();
    assert_eq!(error.origin().unwrap().name(), "positions");
}

#[test]
fn control_flow() {
    let branches = "{; %a = parameter : f32[n]; %s = slice %a : f32[2]; yield %s
        } else {; %b = parameter : f32[n]; yield %b; }";
    let body = "{; %p = parameter : f32[k]; %q = concat %p, %p, axis=0
        %no = constant false : bool[]; yield %no, %q; }";
    let cases = [
        (r#"input "c" : bool[]"#, "if", branches, "if {require slice} {} exp"),
        ("constant true : bool[]", "if", branches, "require reshape slice exp"),
        ("constant false : bool[]", "if", branches, "exp"),
        ("constant true : bool[]", "while", body, "while {concat} exp"),
        ("constant false : bool[]", "while", body, "exp"),
    ];
    for (condition, op, regions, expected) in cases {
        let statements = format!(
            "%x = input \"x\" : f32[n]; %c = {condition}; %z = {op} %c, %x : f32[k] {regions}
            %y = exp %z"
        );
        check("infer-shapes dce", &[(&statements, expected)]);
    }
}

#[test]
fn facts_reach_into_regions_but_never_out() {
    check(
        "infer-shapes dce",
        &[
            (
                r#"%x = input "x" : f32[n]; %c = input "c" : bool[]; require 2 <= n, message="short"
                %y = if %c, %x : f32[2] {; %a = parameter : f32[n]; %s = slice %a : f32[2]; yield %s
                } else {; %b = parameter : f32[n]; %t = reshape %b : f32[2]; yield %t; }"#,
                "require reshape if {slice} {require reshape}",
            ),
            // Both branches have their own `k`, and the one that is inlined meets the later one.
            (
                r#"%x = input "x" : i64[1]; %c = input "c" : bool[]; %t = constant true : bool[]
                %z = if %t, %x : i64[1] {; %a = parameter : i64[1]; bind %a, [k{..}]
                  %d = dims [k{..}] : i64[1]; yield %d
                } else {; %b = parameter : i64[1]; yield %b; }
                %y = if %c, %z : i64[1] {; %e = parameter : i64[1]; %f = not %e; bind %f, [k{..}]
                  %g = dims [k{..}] : i64[1]; yield %g
                } else {; %h = parameter : i64[1]; yield %h; }"#,
                "bind if {dims not bind dims} {dims}",
            ),
        ],
    );
}

#[test]
fn a_pin_reaches_the_namesakes_of_its_dim() {
    let program = parse(
        r#"%a = input "a" : f32[n]; %b = input "b" : f32["n@b.0"]; %y = concat %a, %b, axis=0"#,
    );
    let options = Options { dims: vec![("n".into(), 3)], ..Options::default() };
    let result = Pass::named("infer-shapes").unwrap().apply(&program, &options).unwrap();
    assert!(result.typed_inputs().all(|(_, ty)| ty.to_string() == "f32[3]"));
}

#[test]
fn pinned_dims_reach_the_inputs_and_can_refuse_a_model() {
    let program =
        parse(r#"%x = input "x" : f32[n]; %y = reshape %x : f32[2, 2] @ Reshape "square""#);
    let pinned = |size| {
        let options = Options { dims: vec![("n".into(), size)], ..Options::default() };
        Pass::named("infer-shapes").unwrap().apply(&program, &options)
    };
    let result = pinned(4).unwrap();
    assert_eq!(ops(result.graph()), "reshape");
    assert_eq!(result.typed_inputs().next().unwrap().1.to_string(), "f32[4]");
    let Err(Error::Model(error)) = pinned(5) else { panic!("5 elements are no square") };
    assert_eq!(error.to_string(), "cannot reshape f32[5] to f32[2, 2]\n  in Reshape \"square\"");
}
