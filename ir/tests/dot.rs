//! Graphviz output.

mod common;

use common::program;
use pdc_ir::dot;

#[test]
fn regions_are_clusters_and_edges_have_types() {
    let program = program(
        r#"%x = input "x" : f32[n]
        %y = fused %x @ Softmax "/s" {
          %p = parameter
          %q = softmax %p, axis=0
          yield %q
        }
        %z = sub %x, %y
        output "z", %z"#,
    );
    let expected = r#"
  n0 [label="input\nx", shape=ellipse]
  n1 [label="output\nz", shape=ellipse]
  n2 [label="fused\nSoftmax /s", style=bold]
  subgraph cluster_3 {
    graph [label="fused", style=rounded]
    n4 [label="parameter 0", shape=ellipse]
    n5 [label="yield 0", shape=ellipse]
    n6 [label="softmax\naxis=0"]
    n4 -> n6 [label=" f32[n]"]
    n6 -> n5 [label=" f32[n]"]
  }
  n5 -> n2 [style=dashed]
  n0 -> n2 [label=" f32[n]"]
  n7 [label="sub"]
  n0 -> n7 [label=" 0: f32[n]"]
  n2 -> n7 [label=" 1: f32[n]"]
  n7 -> n1 [label=" f32[n]"]
}
"#;
    assert!(dot(&program).ends_with(expected), "{}", dot(&program));
}

#[test]
fn names_stay_text() {
    let long = "é".repeat(101);
    let cases = [
        (r#"a"]; b -> c"#, r#"a\"]; b -> c"#),
        (r"\N\l\", r"\\N\\l\\"),
        ("<b>&lt;", "<b>&amp;lt;"),
        ("a\nb\0\u{ffff}", r"a\\nb\\0\\u{ffff}"),
        (&long, &format!("{}...", "é".repeat(100))),
    ];
    for (name, label) in cases {
        let drawn = dot(&program(&format!("%x = input {name:?} : f32[]\noutput \"y\", %x")));
        assert!(drawn.contains(&format!(r#"n0 [label="input\n{label}", shape"#)), "{drawn}");
    }
}
