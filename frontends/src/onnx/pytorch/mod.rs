//! What a file from PyTorch tells of the module's parameters and buffers.
//!
//! The exporters merge equal tensors, and fold small ones into constants. That changes no output,
//! but it does change what trains. So the importer leaves [notes](Builder::note_stored), which no
//! output reads, for a trainer to undo it by.

mod metadata;
mod optimised;
pub mod training;

use std::collections::{HashMap, HashSet};

use pdc_ir::{Builder, DType, Origin, Result, Value};

use super::proto::{GraphProto, ModelProto, NodeProto};
use crate::items::Item;

/// The module's tensor that an initializer, or one use of it, stands for.
#[derive(Clone, Copy, PartialEq)]
struct Source<'a> {
    name: &'a str,
    kind: &'static str,
    is_transposed: bool,
}

impl Source<'_> {
    fn note(self, b: &mut Builder, value: Value) -> Result<()> {
        b.note_stored(value, Origin::new(self.kind, self.name), self.is_transposed)
    }
}

/// What is known of the initializers of a main graph. Of another exporter's file, that is nothing.
#[derive(Default)]
pub struct Export<'a> {
    sources: HashMap<&'a str, Source<'a>>,
    /// The uses that are of another tensor, or of a literal, by the reader's first output and the
    /// position of the input.
    copies: HashMap<(&'a str, usize), Option<Source<'a>>>,
    /// The parameters that no initializer stands for any more.
    lost: Vec<&'a str>,
}

impl ModelProto {
    pub fn is_from_pytorch(&self) -> bool {
        self.producer_name == "pytorch"
    }
}

impl<'a> Export<'a> {
    pub fn of(model: &'a ModelProto, graph: &'a GraphProto) -> Export<'a> {
        let mut export = Export::default();
        for value in graph.value_info.iter().chain(&graph.input) {
            if let Some(kind) = metadata::kind(value) {
                let name = value.name.as_str();
                export.sources.insert(name, Source { name, kind, is_transposed: false });
            }
        }
        let members = metadata::members(graph);
        if !members.is_empty() {
            optimised::trace(graph, &members, &mut export);
        } else if model.is_from_pytorch() {
            export.find_identities(graph);
        }
        export
    }

    /// The TorchScript exporter keeps a merged tensor's name, as the output of an `Identity`.
    fn find_identities(&mut self, graph: &'a GraphProto) {
        let stored: HashSet<&String> = graph.initializer.iter().map(|it| &it.name).collect();
        for node in graph.node.iter().filter(|node| node.op_type == "Identity") {
            if let ([input], [name]) = (&node.input[..], &node.output[..])
                && node.name.starts_with("Identity_")
                && stored.contains(input)
            {
                let source = Source { name, kind: Origin::INITIALIZER, is_transposed: false };
                self.copies.insert((name, 0), Some(source));
            }
        }
    }

    /// The origin of an initializer's constant.
    pub fn origin(&self, name: &str) -> Origin {
        Origin::new(self.sources.get(name).map_or(Origin::INITIALIZER, |it| it.kind), name)
    }

    /// Notes the module's name for an initializer that has just been built, if that is another.
    pub fn note_name(&self, b: &mut Builder, name: &str, constant: Value) -> Result<()> {
        let renamed = self.sources.get(name).filter(|source| source.name != name);
        renamed.map_or(Ok(()), |source| source.note(b, constant))
    }

    /// Gives a node outside functions a copy of each input that was merged into another.
    pub fn unmerge(
        &self,
        b: &mut Builder,
        reader: &'a NodeProto,
        inputs: &mut [Option<Item>],
    ) -> Result<()> {
        let Some(output) = reader.output.first() else { return Ok(()) };
        for (position, input) in inputs.iter_mut().enumerate() {
            if let Some(source) = self.copies.get(&(output, position))
                && let Some(Item::Tensor(value)) = input
                && let Some(tensor) = b.known_tensor(*value).cloned()
                && tensor.dtype().is_float()
            {
                b.set_origin(Origin::new(Origin::COPY, &reader.input[position]));
                *value = b.constant(tensor);
                source.map_or(Ok(()), |source| source.note(b, *value))?;
                b.set_origin(reader.origin());
            }
        }
        Ok(())
    }

    /// Notes what has no constant to bear it: the kinds of `inputs`, and the parameters lost.
    pub fn finish(&self, b: &mut Builder, inputs: &[(&str, Value)]) -> Result<()> {
        for &(name, value) in inputs {
            self.sources.get(name).map_or(Ok(()), |source| source.note(b, value))?;
        }
        for &name in &self.lost {
            b.set_origin(Origin::new(Origin::LOST, name));
            b.scalar(DType::Bool, true);
        }
        Ok(())
    }
}
