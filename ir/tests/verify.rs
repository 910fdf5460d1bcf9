//! What the verifier accepts and refuses.

mod common;

use common::{program, refusal};
use pdc_ir::{Builder, DType, Dim, ErrorKind, MAX_NESTING, Op, Origin, Tensor, Type, verify};

/// Statements that start on line 5, after three inputs.
fn with_inputs(statements: &str) -> String {
    let inputs = r#"%x = input "x" : f32[n]
        %flag = input "flag" : bool[]
        %sizes = input "sizes" : i64[1]"#;
    let lines = inputs.lines().chain(statements.split("; ")).map(str::trim);
    format!("{}\noutput \"x\", %x", lines.collect::<Vec<_>>().join("\n"))
}

#[test]
fn symbols_in_scope_and_checked_ranges_are_accepted() {
    let cases = [
        "bind %sizes, [m{1..4}]; %y = iota axis=0 : i64[n*m{1..4} + m]",
        "require n <= 8; require 2 <= n; %y = iota axis=0 : i64[n{2..8}]",
        "require n == 3; %y = iota axis=0 : i64[n{3..3}]",
        "require 2*n + 1 <= 8; require 4 <= 3*n; %y = iota axis=0 : i64[n{2..3}]",
        "require n <= 8; if %flag {; %y = dims [n{0..8}]; yield; } else {; yield; }",
        "if %flag, %sizes {; %s = parameter; bind %s, [m]; yield; \
         } else {; %s = parameter; bind %s, [m]; yield; }; bind %sizes, [m]",
        "%y = while %flag, %x, %flag : f32[m] {; %c = parameter : f32[m]; %f = parameter; \
         %next = iota axis=0 : i64[m + 1]; %d = cast %next : f32[m + 1]; yield %f, %d; }; \
         %z = dims [m]",
    ];
    for statements in cases {
        verify(&program(&with_inputs(statements))).unwrap();
    }
}

#[test]
fn faults_are_refused_at_their_line() {
    let grow = |ty: &str| {
        format!(
            "%y = while %flag, %x, %flag {{; %c = parameter : {ty}; %f = parameter; \
             %d = concat %c, %c, axis=0; yield %f, %d; }}"
        )
    };
    let choose = |ty: &str| {
        format!(
            "%y = if %flag : {ty} {{; %a = iota axis=0 : i64[2, 2]; yield %a; \
             }} else {{; %a = iota axis=0 : i64[3, 5]; yield %a; }}"
        )
    };
    let cases: [(&str, usize, &str); 17] = [
        ("%y = dims [m]", 5, r#"the symbol "m" is not bound here"#),
        ("%y = dims [min(n, 2*m)]; bind %sizes, [m]", 5, r#"the symbol "m" is not bound here"#),
        ("bind %sizes, [n{0..4}]", 5, r#"the symbol "n" is bound twice"#),
        ("%y = dims [n{1..}]", 5, "n{1..} claims more than is checked: here it is n"),
        ("require n{0..8} <= 8", 5, "n{0..8} claims more than is checked: here it is n"),
        (
            "require n <= 9; %y = dims [n{0..8}]",
            6,
            "n{0..8} claims more than is checked: here it is n{0..9}",
        ),
        (
            "bind %sizes, [m{..}]; require n + m{..} <= 8; %y = dims [n{0..8}]",
            7,
            "n{0..8} claims more than is checked: here it is n",
        ),
        (
            "bind %sizes, [m{..}]; %y = dims [m]",
            6,
            "m claims more than is checked: here it is m{..}",
        ),
        ("%y = input \"y\" : f32[n{1..}]", 5, "n{1..} claims more than is checked: here it is n"),
        (
            "if %flag {; require n <= 8; yield; } else {; yield; }; %y = dims [n{0..8}]",
            11,
            "n{0..8} claims more than is checked: here it is n",
        ),
        (
            "if %flag, %sizes {; %s = parameter; bind %s, [m]; yield; \
             } else {; %s = parameter; %y = dims [m]; yield; }",
            11,
            r#"the symbol "m" is not bound here"#,
        ),
        (&choose("i64[m, m]"), 5, r#"the symbol "m" is bound twice"#),
        (&choose("i64[m, k{0..4}]"), 5, "the size 5 may be outside k{0..4}"),
        (&grow("f32[m{0..100}]"), 5, "the size 2*m{0..100} may be outside m{0..100}"),
        (&grow("f32[n{1..}]"), 5, r#"the size n may be outside n{1..}"#),
        ("%y = fused {; %k = random_key; yield %k; }", 5, "a fused region cannot hold random_key"),
        (
            "%y = fused {; %z = fused {; %d = dims [n]; yield %d; }; yield %z; }",
            5,
            "a fused region cannot hold fused",
        ),
    ];
    for (statements, line, cause) in cases {
        let error = refusal(&with_inputs(statements));
        let is_right = error.starts_with(&format!("line {line},")) && error.ends_with(cause);
        assert!(is_right, "{statements}\n{error}");
    }
}

#[test]
fn a_symbol_bound_in_both_branches_does_not_escape() {
    let branch = "{; %s = parameter; bind %s, [m]; %i = iota axis=0 : i64[m]; yield %i; }";
    let error = refusal(&with_inputs(&format!("%y = if %flag, %sizes {branch} else {branch}")));
    assert_eq!(error, r#"line 5, column 6: the symbol "m" is not bound here"#);
}

#[test]
fn only_a_fused_region_fits_inside_the_deepest_control_flow() {
    let nested = |depth: usize, innermost: &str| {
        let opening = "if %flag, %flag {; %flag = parameter; ".repeat(depth);
        let closing = "; yield; } else {; %flag = parameter; yield; }".repeat(depth);
        with_inputs(&format!("{opening}{innermost}{closing}"))
    };
    program(&nested(MAX_NESTING, "%y = fused {; %d = dims [n]; yield %d; }"));
    for depth in [MAX_NESTING + 1, 100_000] {
        assert!(refusal(&nested(depth, "")).ends_with("control flow nests over 32 deep"));
    }
}

#[test]
fn a_fault_in_a_built_graph_is_malformed_and_names_its_source() {
    let mut b = Builder::new();
    b.set_origin(Origin::new("Range", "/positions"));
    let positions = b.iota(&[Dim::named("n")], 0).unwrap();
    b.output("positions", positions).unwrap();
    let error = verify(&b.finish()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Malformed);
    assert_eq!(error.to_string(), "the symbol \"n\" is not bound here\n  in Range \"/positions\"");
}

#[test]
fn a_pass_cannot_break_the_signature() {
    let mut b = Builder::new();
    let default = Tensor::vector(&[1.0f32, 2.0]);
    let x = b.optional_input("x", Type::new(DType::F32, [Dim::named("n")]), default).unwrap();
    b.state("total", Tensor::vector(&[0.0f32])).unwrap();
    b.output("x", x).unwrap();
    let program = b.finish();

    let cases = [
        (Dim::named("n") * 2, 1, r#"input "x" has size 2*n: no constant or symbol"#),
        (Dim::from(3), 1, r#"input "x" is f32[3], but its default is f32[2]"#),
        (Dim::from(2), 5, r#"state "total" is f32[1], but becomes f32[5]"#),
    ];
    for (input_size, state_size, message) in cases {
        let mut b = Builder::trusting();
        let x = b.parameter(Type::new(DType::F32, [input_size]));
        let total = b.parameter(Type::new(DType::F32, [1]));
        let next = b.apply(Op::Broadcast(vec![state_size.into()]), &[total]).unwrap();
        let changed = program.with_graph(b.finish_graph(&[x, next])).unwrap();
        assert_eq!(verify(&changed).unwrap_err().to_string(), message);
    }
}

#[test]
fn a_value_of_another_graph_is_no_output() {
    let mut other = Builder::new();
    let foreign = other.scalar(DType::F32, 1.0);
    let mut b = Builder::new();
    b.output("y", foreign).unwrap();
    assert_eq!(verify(&b.finish()).unwrap_err().kind(), ErrorKind::Malformed);
}
