use std::collections::HashSet;
use std::fmt::Write;

use super::support::*;
use crate::manual::assert_current;
use crate::onnx::table::NEWEST_OPSET;
use crate::onnx::{Operator, operators};

#[test]
fn no_operator_is_listed_twice() {
    let mut seen = HashSet::new();
    for operator in operators() {
        assert!(seen.insert((operator.domain, operator.name)), "{}", operator.name);
    }
}

/// Whatever an operator is given, the answer is a result or an error with an origin, never a panic.
#[test]
fn unfit_inputs_are_errors() {
    let samples = [
        scalar(1f32),
        list(&[]),
        list(&[-1, 2]),
        counting(&[2, 0]),
        counting(&[1, 2, 2, 2]),
        scalar(true),
    ];
    for Operator { domain, name, .. } in operators() {
        let pairs = samples.iter().flat_map(|first| samples.iter().map(move |rest| (first, rest)));
        let case = Case::op(&format!("{domain}.{name}"), NEWEST_OPSET);
        for (first, rest) in pairs {
            let mut case = case.clone();
            // A surplus input is refused before the run, so each count is tried.
            for input in [first, rest, rest] {
                case = case.input(input.clone());
                if let Err(error) = case.run(Form::Constants) {
                    assert!(error.to_string().ends_with(" \"y0\""), "{error}");
                }
            }
        }
    }
}

#[test]
fn docs_list_the_operators() {
    let mut sorted: Vec<&Operator> = operators().collect();
    sorted.sort_by_key(|operator| (operator.domain, operator.name));
    let mut tables = String::new();
    for family in sorted.chunk_by(|a, b| a.domain == b.domain) {
        let title = match family[0].domain {
            "" => format!("The standard domain, up to opset {NEWEST_OPSET}"),
            domain => format!("`{domain}`"),
        };
        write!(tables, "\n### {title}\n\n| Operator | From opset | Limits |\n|---|---|---|\n")
            .unwrap();
        for Operator { name, since, note, .. } in family {
            writeln!(tables, "| {name} | {since} | {note} |").unwrap();
        }
    }
    assert_current("ONNX", &tables);
}
