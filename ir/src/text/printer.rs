//! From a program to its text.

use super::attribute::Attribute;
use super::element::spell_inline;
use super::ops::spell_attributes;
use super::token::{joined, spell_name};
use super::weights::Keys;
use crate::{Graph, Node, Op, Program, Tensor, Value};

/// All that follows the header, and the tensors that it refers to.
pub(super) fn statements(program: &Program) -> (String, Keys<'_>) {
    let mut printer = Printer::default();
    printer.program(program);
    (printer.text, printer.keys)
}

#[derive(Default)]
struct Printer<'p> {
    text: String,
    keys: Keys<'p>,
    depth: usize,
    values_numbered: usize,
}

/// A graph with the number of each value. Numbers ascend through the text, regions included.
struct Scope<'p> {
    graph: &'p Graph,
    numbers: Vec<usize>,
}

impl<'p> Scope<'p> {
    fn new(graph: &'p Graph) -> Scope<'p> {
        Scope { graph, numbers: vec![0; graph.value_count()] }
    }

    fn names(&self, values: &[Value]) -> Vec<String> {
        values.iter().map(|value| format!("%{}", self.numbers[value.index()])).collect()
    }
}

impl<'p> Printer<'p> {
    fn program(&mut self, program: &'p Program) {
        let graph = program.graph();
        let mut scope = Scope::new(graph);
        let (inputs, states) = graph.inputs().split_at(program.inputs().len());
        for (input, &value) in program.inputs().iter().zip(inputs) {
            let mut arguments = vec![input.name.spell()];
            if let Some(default) = &input.default {
                arguments.push(format!("default={}", self.tensor(default, &input.name)));
                if default.ty() != *graph.ty(value) {
                    arguments.push(format!("shape={:?}", default.shape()));
                }
            }
            self.line(&mut scope, &[value], "input", arguments);
        }
        for (state, &value) in program.states().iter().zip(states) {
            let initial = format!("initial={}", self.tensor(&state.initial, &state.name));
            let mut arguments = vec![state.name.spell(), initial];
            if state.initial.ty() != *graph.ty(value) {
                arguments.push(format!("shape={:?}", state.initial.shape()));
            }
            self.line(&mut scope, &[value], "state", arguments);
        }
        graph.nodes().iter().for_each(|node| self.node(&mut scope, node));

        let (outputs, updates) = graph.outputs().split_at(program.outputs().len());
        for (name, value) in program.outputs().iter().zip(scope.names(outputs)) {
            self.line(&mut scope, &[], "output", vec![name.spell(), value]);
        }
        for (&state, &next) in states.iter().zip(updates).filter(|(state, next)| state != next) {
            let arguments = scope.names(&[state, next]);
            self.line(&mut scope, &[], "update", arguments);
        }
    }

    fn node(&mut self, scope: &mut Scope, node: &'p Node) {
        let mut arguments = scope.names(&node.operands);
        arguments.extend(spell_attributes(&node.op));
        if let Op::Constant(tensor) = &node.op {
            arguments.push(self.tensor(tensor, node.origin.name()));
        }
        self.start(scope, &node.results, node.op.name(), arguments);
        if node.origin.is_known() {
            self.text += &format!(" @ {} {:?}", spell_name(node.origin.kind()), node.origin.name());
        }
        for (position, region) in node.op.regions().into_iter().enumerate() {
            self.text += if position == 0 { " {\n" } else { " else {\n" };
            self.region(region);
            self.indent();
            self.text += "}";
        }
        self.text += "\n";
    }

    fn region(&mut self, graph: &'p Graph) {
        self.depth += 1;
        let mut scope = Scope::new(graph);
        for &input in graph.inputs() {
            self.line(&mut scope, &[input], "parameter", Vec::new());
        }
        graph.nodes().iter().for_each(|node| self.node(&mut scope, node));
        let outputs = scope.names(graph.outputs());
        self.line(&mut scope, &[], "yield", outputs);
        self.depth -= 1;
    }

    fn tensor(&mut self, tensor: &'p Tensor, name: &str) -> String {
        spell_inline(tensor).unwrap_or_else(|| format!("{:?}", self.keys.key(tensor, name)))
    }

    fn line(&mut self, scope: &mut Scope, results: &[Value], op: &str, arguments: Vec<String>) {
        self.start(scope, results, op, arguments);
        self.text += "\n";
    }

    /// Numbers the results, and prints a statement up to its origin.
    fn start(&mut self, scope: &mut Scope, results: &[Value], op: &str, arguments: Vec<String>) {
        for result in results {
            scope.numbers[result.index()] = self.values_numbered;
            self.values_numbered += 1;
        }
        self.indent();
        self.part("", scope.names(results), " = ");
        self.text += op;
        self.part(" ", arguments, "");
        let types = scope.graph.types(results).into_iter().map(|ty| format!("{ty:#}"));
        self.part(" : ", types.collect(), "");
    }

    fn part(&mut self, before: &str, items: Vec<String>, after: &str) {
        if !items.is_empty() {
            self.text.extend([before, &joined(items), after]);
        }
    }

    fn indent(&mut self) {
        self.text.extend(std::iter::repeat_n("  ", self.depth));
    }
}
