//! Which variables are needed where. That decides what is lowered, and what control flow carries.

use std::collections::BTreeSet;

use super::program::{Action, Argument, Call, Statement, Variable};

pub type Variables = BTreeSet<Variable>;

fn operands(call: &Call) -> impl Iterator<Item = Variable> {
    let lists = call.arguments.iter().filter_map(|named| match &named.argument {
        Argument::Variables(variables) => Some(variables),
        _ => None,
    });
    lists.flatten().copied()
}

fn blocks(action: &Action) -> &[Vec<Statement>] {
    match action {
        Action::Branch(control) => &control.blocks,
        Action::Loop(control) => &control.blocks,
        _ => &[],
    }
}

/// The variables that some statements may write.
pub fn written(block: &[Statement]) -> Variables {
    let mut all = Variables::new();
    for Statement { action, .. } in block {
        match action {
            Action::Call(call) => all.extend(call.results.iter().flatten()),
            Action::Copy(pairs) => all.extend(pairs.iter().map(|(target, _)| target)),
            _ => all.extend(blocks(action).iter().flat_map(|block| written(block))),
        }
    }
    all
}

/// The variables that some statements may read before they write them, and those that they surely
/// write.
pub fn exposed(block: &[Statement]) -> (Variables, Variables) {
    let mut exposed = Variables::new();
    let mut defined = Variables::new();
    for Statement { action, .. } in block {
        let (reads, writes): (Vec<Variable>, Vec<Variable>) = match action {
            Action::Call(call) => (operands(call).collect(), call.results.concat()),
            Action::Copy(pairs) => pairs.iter().map(|&(target, source)| (source, target)).unzip(),
            Action::Branch(control) => {
                let [then, otherwise] = control.blocks.each_ref().map(|side| self::exposed(side));
                let reads = then.0.into_iter().chain(otherwise.0).chain([control.condition]);
                (reads.collect(), then.1.intersection(&otherwise.1).copied().collect())
            }
            Action::Loop(control) => {
                let reads = self::exposed(&control.blocks[0]).0;
                (reads.into_iter().chain([control.condition]).collect(), Vec::new())
            }
        };
        exposed.extend(reads.into_iter().filter(|variable| !defined.contains(variable)));
        defined.extend(writes);
    }
    (exposed, defined)
}

/// An operator with no results, such as an assertion, is there for its own sake.
fn has_effect(action: &Action) -> bool {
    match action {
        Action::Call(call) => call.operator.results().next().is_none(),
        _ => blocks(action).iter().flatten().any(|statement| has_effect(&statement.action)),
    }
}

/// Drops the statements that the `live` variables do not depend on, and fills in what control flow
/// reads and writes. Afterwards `live` has the variables that are needed at the start.
pub fn prune(block: &mut Vec<Statement>, live: &mut Variables) {
    block.reverse();
    block.retain_mut(|statement| is_needed(&mut statement.action, live));
    block.reverse();
}

fn is_needed(action: &mut Action, live: &mut Variables) -> bool {
    let has_effect = has_effect(action);
    let written: Variables = blocks(action).iter().flat_map(|block| written(block)).collect();
    let mut wanted: Variables = written.iter().copied().filter(|it| live.contains(it)).collect();
    match action {
        Action::Call(call) => {
            let results = call.results.iter().flatten();
            if results.filter(|result| live.remove(result)).count() == 0 && !has_effect {
                return false;
            }
            live.extend(operands(call));
        }
        Action::Copy(pairs) => {
            pairs.retain(|(target, _)| live.remove(target));
            live.extend(pairs.iter().map(|(_, source)| source));
        }
        _ if wanted.is_empty() && !has_effect => return false,
        Action::Branch(control) => {
            let mut reads = Variables::new();
            for side in &mut control.blocks {
                let mut needed = wanted.clone();
                prune(side, &mut needed);
                reads.extend(needed);
            }
            wanted.iter().for_each(|variable| _ = live.remove(variable));
            live.extend(reads.iter().chain([&control.condition]));
            (control.reads, control.writes) = (Vec::from_iter(reads), Vec::from_iter(wanted));
        }
        Action::Loop(control) => {
            let body = &mut control.blocks[0];
            wanted.extend(exposed(body).0.intersection(&written));
            let mut needed = wanted.iter().copied().chain([control.condition]).collect();
            prune(body, &mut needed);
            // A condition that only some iterations write passes through the others.
            wanted.extend(needed.intersection(&written));
            live.extend(needed.iter().chain(&wanted).chain([&control.condition]));
            control.reads = needed.difference(&wanted).copied().collect();
            control.writes = Vec::from_iter(wanted);
        }
    }
    true
}
