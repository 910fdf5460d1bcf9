//! The table of operators.

use std::collections::HashMap;
use std::sync::LazyLock;

use pdc_ir::{Builder, Result, Value};

use super::node::Node;
use super::ops::FAMILIES;
use super::proto::NodeProto;
use crate::items::Item;

/// The newest version of the standard operator set whose meanings are known.
pub const NEWEST_OPSET: i64 = 29;

/// An operator that can be imported.
#[derive(Clone, Copy, Debug)]
pub struct Operator {
    /// Its domain, which is empty for the standard one.
    pub domain: &'static str,
    /// Its name.
    pub name: &'static str,
    /// The first version of its domain that has it.
    pub since: i64,
    /// Its limits, if it has any.
    pub note: &'static str,
    harmless: &'static str,
    lowering: Lowering,
}

#[derive(Clone, Copy, Debug)]
enum Lowering {
    One(fn(&mut Builder, &Node) -> Result<Value>),
    Many(fn(&mut Builder, &Node) -> Result<Vec<Value>>),
    Items(fn(&mut Builder, &Node) -> Result<Vec<Item>>),
}

const fn entry(name: &'static str, since: i64, lowering: Lowering) -> Operator {
    Operator { domain: "", name, since, note: "", harmless: "", lowering }
}

/// An operator that gives one tensor.
pub(super) const fn one(
    name: &'static str,
    since: i64,
    lower: fn(&mut Builder, &Node) -> Result<Value>,
) -> Operator {
    entry(name, since, Lowering::One(lower))
}

/// An operator that gives several tensors.
pub(super) const fn many(
    name: &'static str,
    since: i64,
    lower: fn(&mut Builder, &Node) -> Result<Vec<Value>>,
) -> Operator {
    entry(name, since, Lowering::Many(lower))
}

/// An operator that may give sequences and optionals.
pub(super) const fn items(
    name: &'static str,
    since: i64,
    lower: fn(&mut Builder, &Node) -> Result<Vec<Item>>,
) -> Operator {
    entry(name, since, Lowering::Items(lower))
}

impl Operator {
    /// The same operator in another domain.
    pub(super) const fn in_domain(self, domain: &'static str) -> Operator {
        Operator { domain, ..self }
    }

    /// The same operator, from another version of its domain on.
    pub(super) const fn since(self, since: i64) -> Operator {
        Operator { since, ..self }
    }

    /// The same operator with its limits stated.
    pub(super) const fn with_note(self, note: &'static str) -> Operator {
        Operator { note, ..self }
    }

    /// The same operator, which need not read these attributes and inputs. Any other that it leaves
    /// unread is refused. The [ledger](crate::ledger) has the notation.
    pub(super) const fn ignoring(self, harmless: &'static str) -> Operator {
        Operator { harmless, ..self }
    }

    pub(super) fn lower(&self, b: &mut Builder, node: &Node) -> Result<Vec<Item>> {
        let lowered = match self.lowering {
            Lowering::One(lower) => lower(b, node).map(|result| vec![result.into()]),
            Lowering::Many(lower) => {
                lower(b, node).map(|results| results.into_iter().map(Item::from).collect())
            }
            Lowering::Items(lower) => lower(b, node),
        };
        // The first opsets let an exporter say which inputs may be written over.
        let is_early = self.domain.is_empty() && node.opset < 6;
        node.ledger.audit(lowered, &[self.harmless, if is_early { "consumed_inputs" } else { "" }])
    }
}

/// Every operator that can be imported.
pub fn operators() -> impl Iterator<Item = &'static Operator> {
    FAMILIES.iter().copied().flatten()
}

/// The standard domain has two names.
pub(super) fn canonical_domain(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

/// The name of a node's operator, after its domain if that is not the standard one.
pub(super) fn full_name(node: &NodeProto) -> String {
    match canonical_domain(&node.domain) {
        "" => node.op_type.clone(),
        domain => format!("{domain}.{}", node.op_type),
    }
}

pub(super) fn find(domain: &str, name: &str) -> Option<&'static Operator> {
    static BY_NAME: LazyLock<HashMap<(&str, &str), &Operator>> =
        LazyLock::new(|| operators().map(|op| ((op.domain, op.name), op)).collect());
    BY_NAME.get(&(canonical_domain(domain), name)).copied()
}
