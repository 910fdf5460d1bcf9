use std::collections::HashSet;
use std::fmt::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::support::*;
use crate::Error;
use crate::manual::assert_current;
use crate::paddle::ops::FAMILIES;
use crate::paddle::table::{Format, Operator, operators};

const FORMATS: [Format; 2] = [Format::Pir, Format::Desc];

#[test]
fn no_operator_is_listed_twice() {
    for format in FORMATS {
        let mut seen = HashSet::new();
        for name in operators().flat_map(|operator| operator.names(format)) {
            assert!(seen.insert(name), "{name}");
        }
    }
}

/// A call with `x` as its first operand, and `y` as all others.
fn call_of(operator: &Operator) -> Case {
    let variables = ["x"].into_iter().chain(std::iter::repeat("y"));
    let operands = operator.operands().zip(variables);
    let result = operator.results().next().and_then(|spellings| spellings.split('|').next());
    let result = result.unwrap_or("out");
    if let Some(name) = operator.names(Format::Desc).next() {
        let read = operands.filter(|(slot, _)| !slot.is_empty());
        let slots: String = read.map(|(slot, variable)| format!(" {slot}={variable}")).collect();
        return desc(&format!("{name}{slots} -> {result}=z"), "z");
    }
    let operands: String = operands.map(|(_, variable)| format!(" {variable}")).collect();
    pir(&format!("{}{operands} -> z", operator.names(Format::Pir).next().unwrap()), "z")
}

/// Whatever an operator is given, the answer is a result or an error with an origin, never a panic.
#[test]
fn unfit_inputs_are_errors() {
    let samples: [(Tensor, &[&[i64]]); 7] = [
        (scalar(1f32), &[]),
        (list(&[]), &[]),
        (list(&[-1, 2]), &[]),
        (counting(&[2, 0]), &[]),
        (counting(&[1, 2, 2, 2]), &[]),
        (scalar(true), &[]),
        (counting(&[2, 4]), &[&[0, 2], &[0, 0, 2]]),
    ];
    let mut faults = Vec::new();
    for operator in operators() {
        let is_pir = operator.names(Format::Desc).next().is_none();
        let samples = || samples.iter().filter(|(_, offsets)| offsets.is_empty() || !is_pir);
        for (x, y) in samples().flat_map(|x| samples().map(move |y| (x, y))) {
            let case =
                call_of(operator).ragged("x", x.0.clone(), x.1).ragged("y", y.0.clone(), y.1);
            let is_answer = |error: Error| error.to_string().contains("\n  in ");
            let run = AssertUnwindSafe(|| case.run(false).err().is_none_or(is_answer));
            if !catch_unwind(run).unwrap_or(false) {
                faults.push(format!("{} for {x:?} and {y:?}", case.script));
                break;
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn docs_list_the_operators() {
    let mut tables = String::new();
    for (title, family) in FAMILIES {
        write!(tables, "\n### {title}\n\n| PIR | ProgramDesc | Limits |\n|---|---|---|\n").unwrap();
        for operator in *family {
            let [pir, desc] = FORMATS.map(|it| Vec::from_iter(operator.names(it)).join(", "));
            writeln!(tables, "| {pir} | {desc} | {} |", operator.note).unwrap();
        }
    }
    assert_current("Paddle", &tables);
}
