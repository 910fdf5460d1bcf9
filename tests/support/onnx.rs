//! Writes small ONNX files, by the field numbers of the format.

#![allow(dead_code, reason = "each test program uses its own part")]

use prost::encoding::{bytes, float, int64};

const FLOAT: i64 = 1;
pub const INT64: i64 = 7;

#[derive(Default)]
pub struct Message(Vec<u8>);

impl Message {
    pub fn int(mut self, field: u32, value: i64) -> Message {
        int64::encode(field, &value, &mut self.0);
        self
    }

    pub fn float(mut self, field: u32, value: f32) -> Message {
        float::encode(field, &value, &mut self.0);
        self
    }

    pub fn bytes(mut self, field: u32, value: impl AsRef<[u8]>) -> Message {
        bytes::encode(field, &value.as_ref().to_vec(), &mut self.0);
        self
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub fn message() -> Message {
    Message::default()
}

/// A `TensorProto` of `f32` elements.
pub fn tensor(name: &str, shape: &[usize], elements: &[f32]) -> Vec<u8> {
    let data: Vec<u8> = elements.iter().flat_map(|element| element.to_le_bytes()).collect();
    let sizes = shape.iter().fold(message(), |sizes, &size| sizes.int(1, size as i64));
    sizes.int(2, FLOAT).bytes(8, name).bytes(9, data).0
}

pub fn vector(name: &str, elements: &[f32]) -> Vec<u8> {
    tensor(name, &[elements.len()], elements)
}

/// A `ValueInfoProto` for an `f32` tensor, each of whose sizes is a number or a name.
pub fn declaration(name: &str, sizes: &[&str]) -> Message {
    typed(name, FLOAT, sizes)
}

/// The same for another type of element.
pub fn typed(name: &str, element: i64, sizes: &[&str]) -> Message {
    let dim = |size: &str| size.parse().map_or(message().bytes(2, size), |n| message().int(1, n));
    let shape = sizes.iter().fold(message(), |shape, size| shape.bytes(1, dim(size)));
    let ty = message().bytes(1, message().int(1, element).bytes(2, shape));
    message().bytes(1, name).bytes(2, ty)
}

/// A node's operator, its inputs, and its output, which is also its name.
pub type Node<'a> = (&'a str, &'a [&'a str], &'a str);

/// A `GraphProto` whose inputs and outputs are still to be declared.
pub fn untyped_graph(nodes: &[Node]) -> Message {
    let mut graph = message();
    for (operator, inputs, output) in nodes {
        let node = inputs.iter().fold(message(), |node, input| node.bytes(1, input));
        graph = graph.bytes(1, node.bytes(2, output).bytes(3, output).bytes(4, operator));
    }
    graph
}

pub fn graph(inputs: &[&str], nodes: &[Node]) -> Message {
    let graph = untyped_graph(nodes);
    let graph =
        inputs.iter().fold(graph, |graph, input| graph.bytes(11, declaration(input, &["n"])));
    graph.bytes(12, declaration(nodes.last().unwrap().2, &["n"]))
}

/// The model that holds a graph, at opset 19.
pub fn with_header(graph: Message) -> Vec<u8> {
    at_opset(graph, 19)
}

pub fn at_opset(graph: Message, opset: i64) -> Vec<u8> {
    message().int(1, 9).bytes(7, graph).bytes(8, message().int(2, opset)).0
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
