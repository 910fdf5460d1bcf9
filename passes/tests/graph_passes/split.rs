//! Which nodes go to an outside engine together, and what it is given.

use pdc_ir::custom::Operator;
use pdc_ir::{Graph, Program, text};
use pdc_passes::split;

fn parse(statements: &str) -> Program {
    text::parse(&format!("pdir 1\n{statements}")).unwrap()
}

/// The names of a graph's ops, with those of its regions in braces.
fn ops(graph: &Graph) -> String {
    let names = graph.nodes().iter().map(|node| {
        let regions = node.op.regions().into_iter().map(|region| format!(" {{{}}}", ops(region)));
        node.op.name().to_string() + &regions.collect::<String>()
    });
    names.collect::<Vec<_>>().join(" ")
}

/// What is left when the engine takes `add`, `exp` and `iota`, and the groups that it is given.
fn handed(statements: &str) -> (Program, Vec<Program>) {
    let mut groups = Vec::new();
    let rest = split(
        &parse(statements),
        |_, node| ["add", "exp", "iota"].contains(&node.op.name()),
        |group| {
            pdc_ir::verify(group)?;
            groups.push(group.clone());
            Ok(Operator::new("engine", 1))
        },
    );
    (rest.unwrap(), groups)
}

#[test]
fn groups_are_as_large_as_they_can_be_without_a_cycle() {
    let cases: [(&str, &str, &[&str]); 7] = [
        ("%y = neg %x", "neg", &[]),
        // The `neg` is between them in the text, and on no path between them.
        ("%a = exp %x\n%b = neg %x\n%y = add %a, %b", "neg custom", &["exp add"]),
        ("%a = exp %x\n%b = neg %a\n%y = add %a, %b", "custom neg custom", &["exp", "add"]),
        (
            "%a = exp %x\n%b = neg %a\n%c = add %x, %x\n%y = mul %b, %c",
            "custom neg mul",
            &["exp add"],
        ),
        ("%unused = exp %x\n%y = neg %x", "neg", &[]),
        ("%a = exp %x\nrequire n <= 8\n%y = add %a, %a", "require custom", &["exp add"]),
        (
            "%flag = input \"flag\" : bool[]\n%y = if %flag, %x : f32[n] {
                %a = parameter\n%b = exp %a\nyield %b
            } else {
                %a = parameter\nyield %a
            }",
            "if {custom} {}",
            &["exp"],
        ),
    ];
    for (body, rest, groups) in cases {
        let found = handed(&format!("%x = input \"x\" : f32[n]\n{body}\noutput \"y\", %y"));
        assert_eq!(ops(found.0.graph()), rest, "{body}");
        assert_eq!(Vec::from_iter(found.1.iter().map(|it| ops(it.graph()))), groups, "{body}");
    }
}

#[test]
fn a_group_has_its_constants_and_is_told_the_sizes_that_no_shape_gives() {
    let (rest, groups) = handed(
        r#"%x = input "x" : f32[n, m]
        %w = constant [1, 2] : f32[2]
        %flat = reshape %x : f32[m*n]
        %a = exp %flat
        %b = add %w, %w
        output "a", %a
        output "b", %b"#,
    );
    assert_eq!(ops(rest.graph()), "constant reshape dims custom");
    let signature = groups[0].typed_inputs().map(|(input, ty)| format!("{}: {ty}", input.name));
    assert_eq!(Vec::from_iter(signature), ["input0: f32[size.1]", "sizes: i64[2]"]);
    assert_eq!(ops(groups[0].graph()), "bind reshape constant exp add");
    assert_eq!(groups[0].outputs(), ["output0", "output1"]);
}

#[test]
fn a_symbol_keeps_the_range_that_a_check_gave_it() {
    let (_, groups) = handed(
        r#"%x = input "x" : f32[n]
        %a = exp %x
        require n <= 8
        %b = iota axis=0 : i64[n{0..8}]
        output "a", %a
        output "b", %b"#,
    );
    assert_eq!(ops(groups[0].graph()), "require exp iota");
}

#[test]
fn a_refusal_names_the_first_node_of_its_group() {
    let program = parse("%x = input \"x\" : f32[n]\n%y = exp %x @ Exp \"e\"\noutput \"y\", %y");
    let error = split(&program, |_, _| true, |_| Err("no licence".into())).unwrap_err();
    assert_eq!(
        error.to_string(),
        "the engine refused a group of nodes: no licence\n  in Exp \"e\""
    );
}
