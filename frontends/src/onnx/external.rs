//! Tensor data that lies in files beside the model.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Component, Path};

use bytes::Bytes;
use pdc_ir::Result;

use super::invalid;
use super::proto::{ModelProto, TensorProto};
use crate::files::outside;

type Resolver<'a> = dyn FnMut(&str) -> io::Result<Bytes> + 'a;

/// Gives the external data of tensors.
pub trait Storage {
    /// The bytes that a tensor's entries point at. It takes `needed` if they give no length.
    fn read(&self, tensor: &TensorProto, needed: usize) -> Result<Bytes>;
}

/// Asks a resolver for each file once, and hands out slices.
pub struct ExternalData<'a> {
    resolver: RefCell<&'a mut Resolver<'a>>,
    files: RefCell<HashMap<String, Bytes>>,
}

impl<'a> ExternalData<'a> {
    pub fn new(resolver: &'a mut Resolver<'a>) -> ExternalData<'a> {
        ExternalData { resolver: resolver.into(), files: RefCell::default() }
    }

    fn file(&self, location: &str) -> Result<Bytes> {
        if let Some(bytes) = self.files.borrow().get(location) {
            return Ok(bytes.clone());
        }
        let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        let bytes = if Path::new(location).components().all(descends) {
            self.resolver.borrow_mut()(location)
        } else {
            Err(outside())
        };
        let bytes = bytes.map_err(|cause| {
            invalid(format!("cannot read the external data {location:?}: {cause}"))
        })?;
        self.files.borrow_mut().insert(location.into(), bytes.clone());
        Ok(bytes)
    }
}

impl Storage for ExternalData<'_> {
    fn read(&self, tensor: &TensorProto, needed: usize) -> Result<Bytes> {
        let entry = |key| entry(tensor, key);
        let number = |key, default: usize| {
            entry(key).map_or(Ok(default), |text| {
                text.parse().map_err(|_| invalid(format!("{text:?} is no {key} of external data")))
            })
        };
        let location = entry("location").ok_or_else(|| invalid("external data has no location"))?;
        let offset = number("offset", 0)?;
        let length = number("length", needed)?;
        let file = self.file(location)?;
        match offset.checked_add(length) {
            Some(end) if end <= file.len() => Ok(file.slice(offset..end)),
            _ => Err(invalid(format!(
                "the external data {location:?} ends at byte {}, so it has no {length} bytes at {offset}",
                file.len()
            ))),
        }
    }
}

fn entry<'a>(tensor: &'a TensorProto, key: &str) -> Option<&'a str> {
    tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
}

/// The files that a model's tensors name, in any graph or function.
pub fn locations(model: &ModelProto) -> BTreeSet<&str> {
    let mut graphs = Vec::from_iter(&model.graph);
    let mut nodes = Vec::from_iter(model.functions.iter().flat_map(|function| &function.node));
    let mut dense = Vec::new();
    let mut sparse = Vec::new();
    while let Some(graph) = graphs.pop() {
        dense.extend(&graph.initializer);
        sparse.extend(&graph.sparse_initializer);
        for attribute in nodes.drain(..).chain(&graph.node).flat_map(|node| &node.attribute) {
            graphs.extend(attribute.g.as_deref());
            dense.extend(attribute.t.as_deref());
            sparse.extend(attribute.sparse_tensor.as_deref());
        }
    }
    dense.extend(sparse.into_iter().flat_map(|tensor| [&tensor.values, &tensor.indices]));
    dense.into_iter().filter_map(|tensor| entry(tensor, "location")).collect()
}
