//! A program as a Graphviz graph.

use crate::text::{spell_attributes, spell_inline};
use crate::{Graph, Node, Op, Program, Value};

/// Longer lines of a label are cut, since Graphviz refuses very wide nodes.
const MAX_LINE_CHARS: usize = 100;

/// The program in the DOT language: a box for each node with its attributes and source node, the
/// type of each value on its edges, and a cluster for each region.
pub fn dot(program: &Program) -> String {
    let mut drawing = Drawing::default();
    drawing.statement("graph [fontname=Helvetica, fontsize=11]");
    drawing.statement("node [fontname=Helvetica, fontsize=11, shape=box]");
    drawing.statement("edge [fontname=Helvetica, fontsize=9]");

    let port = |role: &str, name: &String| vec![role.to_owned(), name.clone()];
    let states = |role| program.states().iter().map(move |state| port(role, &state.name));
    let inputs = program.inputs().iter().map(|input| port("input", &input.name));
    let outputs = program.outputs().iter().map(|name| port("output", name));
    drawing.graph(
        program.graph(),
        inputs.chain(states("state")).collect(),
        outputs.chain(states("update")).collect(),
    );
    format!("digraph program {{\n{}}}\n", drawing.text)
}

/// Lines of plain text.
type Caption = Vec<String>;

/// The number of a drawn node.
type Id = usize;

#[derive(Default)]
struct Drawing {
    text: String,
    depth: usize,
    ids_taken: usize,
}

impl Drawing {
    /// Draws a graph between ports with these labels, and returns the ports.
    fn graph(
        &mut self,
        graph: &Graph,
        inputs: Vec<Caption>,
        outputs: Vec<Caption>,
    ) -> [Vec<Id>; 2] {
        let ports = [inputs, outputs].map(|labels| {
            labels.iter().map(|label| self.shape(label, ", shape=ellipse")).collect::<Vec<_>>()
        });
        let mut sources = vec![0; graph.value_count()];
        for (input, &port) in graph.inputs().iter().zip(&ports[0]) {
            sources[input.index()] = port;
        }
        for node in graph.nodes() {
            let id = self.node(node);
            node.results.iter().for_each(|result| sources[result.index()] = id);
            for (position, &operand) in node.operands.iter().enumerate() {
                let position = (node.operands.len() > 1).then_some(position);
                self.edge(graph, operand, position, [sources[operand.index()], id]);
            }
        }
        for (&output, &port) in graph.outputs().iter().zip(&ports[1]) {
            self.edge(graph, output, None, [sources[output.index()], port]);
        }
        ports
    }

    fn node(&mut self, node: &Node) -> Id {
        let mut label = vec![node.op.name().to_owned()];
        label.extend(spell_attributes(&node.op));
        if node.origin.is_known() {
            label.push(format!("{} {}", node.origin.kind(), node.origin.name()));
        }
        let style = match &node.op {
            Op::Constant(tensor) => {
                label.splice(1..1, spell_inline(tensor));
                ", color=gray60"
            }
            Op::If { .. } | Op::While(_) | Op::Fused(_) => ", style=bold",
            _ => "",
        };
        let id = self.shape(&label, style);
        let titles: &[&str] = match node.op {
            Op::If { .. } => &["then", "else"],
            _ => &[node.op.name()],
        };
        for (region, title) in node.op.regions().into_iter().zip(titles) {
            self.cluster(region, title, id);
        }
        id
    }

    /// Draws a region, with dashed lines from what it yields to the node that holds it.
    fn cluster(&mut self, region: &Graph, title: &str, owner: Id) {
        let id = self.new_id();
        self.statement(&format!("subgraph cluster_{id} {{"));
        self.depth += 1;
        self.statement(&format!("graph [label={title:?}, style=rounded]"));
        let numbered = |role: &str, values: &[Value]| {
            (0..values.len()).map(|position| vec![format!("{role} {position}")]).collect()
        };
        let inputs = numbered("parameter", region.inputs());
        let [_, yields] = self.graph(region, inputs, numbered("yield", region.outputs()));
        self.depth -= 1;
        self.statement("}");
        for port in yields {
            self.statement(&format!("n{port} -> n{owner} [style=dashed]"));
        }
    }

    fn shape(&mut self, label: &[String], style: &str) -> Id {
        let id = self.new_id();
        self.statement(&format!("n{id} [label={}{style}]", quoted(label)));
        id
    }

    /// An edge with the value's type, and its position if there are several operands.
    fn edge(&mut self, graph: &Graph, value: Value, position: Option<usize>, [from, to]: [Id; 2]) {
        let position = position.map(|position| format!("{position}: ")).unwrap_or_default();
        let label = quoted(&[format!(" {position}{}", graph.ty(value))]);
        self.statement(&format!("n{from} -> n{to} [label={label}]"));
    }

    fn new_id(&mut self) -> Id {
        self.ids_taken += 1;
        self.ids_taken - 1
    }

    fn statement(&mut self, statement: &str) {
        self.text.extend(std::iter::repeat_n("  ", self.depth + 1));
        self.text.extend([statement, "\n"]);
    }
}

/// A DOT string that shows these lines as they are. Graphviz gives a meaning to backslashes and to
/// HTML entities even in a plain label.
fn quoted(lines: &[String]) -> String {
    let mut text = String::from('"');
    for (position, line) in lines.iter().enumerate() {
        text += if position == 0 { "" } else { r"\n" };
        for (count, c) in line.chars().enumerate() {
            match c {
                _ if count == MAX_LINE_CHARS => {
                    text += "...";
                    break;
                }
                '"' | '\\' => text.extend(['\\', c]),
                '&' => text += "&amp;",
                // SVG can hold none of these.
                '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{fffe}' | '\u{ffff}' => {
                    text += &format!("\\{}", c.escape_debug());
                }
                _ => text.push(c),
            }
        }
    }
    text + "\""
}
