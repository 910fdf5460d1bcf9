//! Where a program stops its gradients: at `detach`, and at a value whose `stop_gradient` was set.

use std::collections::{HashMap, HashSet};

use super::json::{Block, Op};
use super::{Value, kind};
use crate::paddle::program::{Action, Argument, Call, Variable};
use crate::paddle::table::{self, Format};

/// What `detach` is saved as. Its result shares the memory of its operand.
const DETACH: &str = "share_data_";

#[derive(Default)]
pub struct Gradients {
    /// Whether the flags tell anything. An export under `no_grad` has them all set.
    are_flagged: bool,
    /// The variables that the file says have a gradient.
    flowing: HashSet<Variable>,
    /// For each variable, those with which `detach` has made it share memory.
    twins: HashMap<Variable, Vec<Variable>>,
}

impl Gradients {
    pub fn of(main: &Block) -> Gradients {
        let mut fetches = main.ops.iter().filter(|op| op.name == "1.fetch");
        let are_flagged = fetches.any(|fetch| fetch.stops_gradient() == [false]);
        Gradients { are_flagged, ..Gradients::default() }
    }

    /// What must follow an operator that has just been read.
    pub fn after(
        &mut self,
        op: &Op,
        values: &HashMap<i64, Value>,
    ) -> impl Iterator<Item = Action> + use<> {
        let variables = |id: i64| values.get(&id).map_or(&[][..], |value| &value.variables);
        let operands = Vec::from_iter(op.operands.iter().flat_map(|it| variables(it.id)).copied());
        let (name, is_in_place) = kind(op);
        let mut detached = Vec::new();

        // Paddle also flags whatever no gradient would reach, but `--train` and `--wrt` can make
        // one reach it. So a flag counts only where an operand has a gradient.
        let is_reached = operands.iter().any(|operand| self.flowing.contains(operand));
        let may_stop = self.are_flagged && is_reached && name != DETACH && !name.ends_with("_like");
        for (result, is_stopped) in op.results().iter().zip(op.stops_gradient()) {
            let results = variables(result.id);
            if !is_stopped {
                self.flowing.extend(results);
            } else if may_stop && values.get(&result.id).is_some_and(|it| it.producer.is_some()) {
                detached.extend(results.iter().map(|&result| (result, result)));
            }
        }

        match (&operands[..], op.results().first().map(|result| variables(result.id))) {
            (&[source], Some(&[twin])) if name == DETACH => {
                self.twins.entry(source).or_default().push(twin);
                self.twins.entry(twin).or_default().push(source);
            }
            (&[written, ..], _) if is_in_place => {
                let twins = self.twins.get(&written).into_iter().flatten();
                detached.extend(twins.map(|&twin| (written, twin)));
            }
            _ => {}
        }
        detached.into_iter().map(|(source, target)| pass_on(DETACH, source, target))
    }
}

/// A call of an operator that takes one tensor and gives one.
pub fn pass_on(name: &str, source: Variable, target: Variable) -> Action {
    let operator = table::find(Format::Pir, name).expect("the table has it");
    let arguments = vec![operator.named("x", Argument::Variables(vec![source]))];
    Action::Call(Call { operator, arguments, results: vec![vec![target]] })
}
