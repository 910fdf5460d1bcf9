//! Writes small ONNX files, by the field numbers of the format.

use prost::encoding::{bytes, int64};

const FLOAT: i64 = 1;

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn int(mut self, field: u32, value: i64) -> Message {
        int64::encode(field, &value, &mut self.0);
        self
    }

    fn bytes(mut self, field: u32, value: impl AsRef<[u8]>) -> Message {
        bytes::encode(field, &value.as_ref().to_vec(), &mut self.0);
        self
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

fn message() -> Message {
    Message::default()
}

/// A `TensorProto` that holds an `f32` vector.
pub fn vector(name: &str, elements: &[f32]) -> Vec<u8> {
    let data: Vec<u8> = elements.iter().flat_map(|element| element.to_le_bytes()).collect();
    message().int(1, elements.len() as i64).int(2, FLOAT).bytes(8, name).bytes(9, data).0
}

/// A `ValueInfoProto` of the type `f32[n]`.
fn declaration(name: &str) -> Message {
    let shape = message().bytes(1, message().bytes(2, "n"));
    let ty = message().bytes(1, message().int(1, FLOAT).bytes(2, shape));
    message().bytes(1, name).bytes(2, ty)
}

/// A node's operator, its inputs, and its output, which is also its name.
pub type Node<'a> = (&'a str, &'a [&'a str], &'a str);

fn graph(inputs: &[&str], nodes: &[Node]) -> Message {
    let mut graph = message();
    for (operator, inputs, output) in nodes {
        let node = inputs.iter().fold(message(), |node, input| node.bytes(1, input));
        graph = graph.bytes(1, node.bytes(2, output).bytes(3, output).bytes(4, operator));
    }
    let graph = inputs.iter().fold(graph, |graph, input| graph.bytes(11, declaration(input)));
    graph.bytes(12, declaration(nodes.last().unwrap().2))
}

fn with_header(graph: Message) -> Vec<u8> {
    message().int(1, 8).bytes(7, graph).bytes(8, message().int(2, 17)).0
}

/// A model from vectors to the output of its last node.
pub fn model(inputs: &[&str], nodes: &[Node]) -> Vec<u8> {
    with_header(graph(inputs, nodes))
}

/// `y = x * scale`, where `scale` is one `f32` in the file `scale.bin`.
pub fn with_external_scale() -> Vec<u8> {
    let location = message().bytes(1, "location").bytes(2, "scale.bin");
    let scale = message().int(2, FLOAT).bytes(8, "scale").bytes(13, location).int(14, 1);
    with_header(graph(&["x"], &[("Mul", &["x", "scale"], "y")]).bytes(5, scale))
}
