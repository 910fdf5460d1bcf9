//! A first look at a model's operators, before anything is built.

use std::collections::{BTreeMap, HashMap};

use pdc_ir::ErrorKind;
use pdc_ir::custom::ShapeRules;

use super::proto::{FunctionProto, GraphProto, ModelProto, NodeProto};
use super::{invalid, table};
use crate::{Error, Unsupported};

/// How deep calls of functions and subgraphs may nest, counted together.
pub const MAX_DEPTH: usize = 64;

/// The most nodes that a model may have once its functions are expanded.
const MAX_NODES: usize = 1 << 22;

type Key<'a> = (&'a str, &'a str, &'a str);

/// The functions that a model defines.
pub struct Functions<'a>(HashMap<Key<'a>, &'a FunctionProto>);

fn key(node: &NodeProto) -> Key<'_> {
    (table::canonical_domain(&node.domain), &node.op_type, &node.overload)
}

impl<'a> Functions<'a> {
    pub fn of(model: &'a ModelProto) -> Functions<'a> {
        let entry = |f: &'a FunctionProto| {
            ((table::canonical_domain(&f.domain), f.name.as_str(), f.overload.as_str()), f)
        };
        Functions(model.functions.iter().map(entry).collect())
    }

    /// The function that a node calls, if it calls one.
    pub fn called_by(&self, node: &'a NodeProto) -> Option<&'a FunctionProto> {
        self.0.get(&key(node)).copied()
    }
}

/// Refuses a model that has unsupported operators, recursion, or too many nodes. Returns how many
/// it has with its functions expanded.
pub fn check<'a>(
    graph: &'a GraphProto,
    functions: &'a Functions<'a>,
    custom: &'a ShapeRules,
) -> Result<usize, Error> {
    let mut survey =
        Survey { functions, custom, sizes: HashMap::new(), unsupported: BTreeMap::new() };
    let count = survey.count(&graph.node, 0)?;
    if survey.unsupported.is_empty() {
        return Ok(count);
    }
    Err(Error::Unsupported(survey.unsupported.into_values().collect()))
}

pub fn too_deep() -> pdc_ir::Error {
    let message = format!("functions and subgraphs nest over {MAX_DEPTH} deep");
    pdc_ir::Error::new(ErrorKind::Limit, message)
}

fn too_large() -> pdc_ir::Error {
    pdc_ir::Error::new(ErrorKind::Limit, format!("the model expands to over {MAX_NODES} nodes"))
}

struct Survey<'a> {
    functions: &'a Functions<'a>,
    custom: &'a ShapeRules,
    /// How many nodes each function expands to, or `None` while it is being counted.
    sizes: HashMap<Key<'a>, Option<usize>>,
    unsupported: BTreeMap<String, Unsupported>,
}

impl<'a> Survey<'a> {
    fn count(&mut self, nodes: &'a [NodeProto], depth: usize) -> pdc_ir::Result<usize> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let mut total = 0;
        for node in nodes {
            total += self.expand(node, depth).map_err(|error| error.at(&node.origin()))?;
            if total > MAX_NODES {
                return Err(too_large().at(&node.origin()));
            }
        }
        Ok(total)
    }

    fn expand(&mut self, node: &'a NodeProto, depth: usize) -> pdc_ir::Result<usize> {
        let mut total = 1;
        if self.custom.has(&table::full_name(node)) {
            return Ok(total);
        }
        for graph in node.subgraphs() {
            total += self.count(&graph.node, depth + 1)?;
        }
        let Some(function) = self.functions.called_by(node) else {
            self.note(node);
            return Ok(total);
        };
        let size = match self.sizes.insert(key(node), None) {
            Some(Some(size)) => size,
            Some(None) => {
                return Err(invalid(format!("function {:?} calls itself", function.name)));
            }
            None => self.count(&function.node, depth + 1)?,
        };
        self.sizes.insert(key(node), Some(size));
        Ok(total + size)
    }

    fn note(&mut self, node: &NodeProto) {
        if table::find(&node.domain, &node.op_type).is_some() {
            return;
        }
        let operator = table::full_name(node);
        let first =
            || Unsupported { operator: operator.clone(), first_use: node.origin(), uses: 0 };
        self.unsupported.entry(operator.clone()).or_insert_with(first).uses += 1;
    }
}
