//! The table of operators, which says how each format spells them.
//!
//! An entry's names are `PIR's / ProgramDesc's`, or one list if both have the same. Its signature is
//! `operands ; other arguments -> results`, as in `x axis|dim ; keepdim|keepdims -> out`:
//!
//! - Operands and results are in PIR's order. ProgramDesc has slots of the same names, perhaps
//!   with `Tensor` or `TensorList` added. Case and underscores do not count.
//! - The other arguments are slots that PIR lacks, and attributes with several spellings.
//! - Spellings are joined by `|`, and lowerings use the first. One that starts with `_` is not read.
//! - The results are `out` unless they are stated.
//!
//! An argument that the signature does not list must be read, or [ignored](Operator::ignoring).

use std::collections::HashMap;
use std::sync::LazyLock;

use pdc_ir::{Builder, Result, Value};

use super::node::Node;
use super::ops::{FAMILIES, harmless};
use super::program::{Argument, Named};
use crate::items::Item;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Pir,
    Desc,
}

#[derive(Clone, Copy)]
pub struct Operator {
    names: &'static str,
    signature: &'static str,
    /// Its limits, for the manual.
    #[cfg_attr(not(test), expect(dead_code))]
    pub note: &'static str,
    harmless: &'static str,
    lowering: Lowering,
}

type Lower<T> = fn(&mut Builder, &Node) -> Result<T>;

#[derive(Clone, Copy)]
enum Lowering {
    One(Lower<Value>),
    Many(Lower<Vec<Value>>),
    Lists(Lower<Vec<Vec<Value>>>),
    Items(Lower<Vec<Item>>),
    ItemLists(Lower<Vec<Vec<Item>>>),
}

const fn entry(names: &'static str, signature: &'static str, lowering: Lowering) -> Operator {
    Operator { names, signature, note: "", harmless: "", lowering }
}

/// An operator that gives one tensor.
pub const fn one(names: &'static str, signature: &'static str, f: Lower<Value>) -> Operator {
    entry(names, signature, Lowering::One(f))
}

/// An operator that gives one tensor for each result.
pub const fn many(names: &'static str, signature: &'static str, f: Lower<Vec<Value>>) -> Operator {
    entry(names, signature, Lowering::Many(f))
}

/// An operator that gives a list of tensors for each result.
pub const fn lists(
    names: &'static str,
    signature: &'static str,
    f: Lower<Vec<Vec<Value>>>,
) -> Operator {
    entry(names, signature, Lowering::Lists(f))
}

/// An operator that gives tensor arrays, or that decides the offsets of its results.
pub const fn items(names: &'static str, signature: &'static str, f: Lower<Vec<Item>>) -> Operator {
    entry(names, signature, Lowering::Items(f))
}

/// The same, with a list for each result.
pub const fn item_lists(
    names: &'static str,
    signature: &'static str,
    f: Lower<Vec<Vec<Item>>>,
) -> Operator {
    entry(names, signature, Lowering::ItemLists(f))
}

impl Operator {
    /// The same operator with its limits stated.
    pub const fn with_note(self, note: &'static str) -> Operator {
        Operator { note, ..self }
    }

    /// The same operator, which need not read these attributes, as the files spell them. The
    /// [ledger](crate::ledger) has the notation.
    pub const fn ignoring(self, harmless: &'static str) -> Operator {
        Operator { harmless, ..self }
    }

    pub fn names(&self, format: Format) -> impl Iterator<Item = &'static str> {
        let (pir, desc) = self.names.split_once('/').unwrap_or((self.names, self.names));
        if format == Format::Pir { pir } else { desc }.split_whitespace()
    }

    /// The operands, the other arguments and the results.
    fn sections(&self) -> [&'static str; 3] {
        let (arguments, results) =
            self.signature.split_once("->").unwrap_or((self.signature, "out"));
        let (operands, others) = arguments.split_once(';').unwrap_or((arguments, ""));
        [operands, others, results]
    }

    /// The key of each of PIR's operands.
    pub fn operands(&self) -> impl Iterator<Item = String> {
        self.sections()[0].split_whitespace().map(first_key)
    }

    /// The spellings of each result.
    pub fn results(&self) -> impl Iterator<Item = &'static str> {
        self.sections()[2].split_whitespace()
    }

    /// The key of an argument that the signature lists. It is empty for one that is not read.
    pub fn key(&self, name: &str) -> Option<String> {
        let [operands, others, _] = self.sections();
        let mut arguments = operands.split_whitespace().chain(others.split_whitespace());
        arguments.find(|spellings| is_spelled(spellings, name)).map(first_key)
    }

    /// An argument under the key of its name, which need not be listed.
    pub fn named(&self, name: &str, argument: Argument) -> Named {
        let listed = self.key(name);
        let is_listed = listed.is_some();
        let key = listed.unwrap_or_else(|| letters(name).collect());
        Named { name: name.into(), key, is_listed, argument }
    }

    /// Gives the items of each result.
    pub fn lower(&self, b: &mut Builder, node: &Node) -> Result<Vec<Vec<Item>>> {
        node.ledger.audit(self.items(b, node), &[self.harmless, harmless::EVERYWHERE])
    }

    /// Unless the operator decides otherwise, a tensor with the rows of the first operand has its
    /// offsets too.
    fn items(&self, b: &mut Builder, node: &Node) -> Result<Vec<Vec<Item>>> {
        let results = match self.lowering {
            Lowering::One(lower) => vec![vec![lower(b, node)?]],
            Lowering::Many(lower) => lower(b, node)?.into_iter().map(|it| vec![it]).collect(),
            Lowering::Lists(lower) => lower(b, node)?,
            Lowering::ItemLists(lower) => return lower(b, node),
            Lowering::Items(lower) => {
                return Ok(lower(b, node)?.into_iter().map(|item| vec![item]).collect());
            }
        };
        let main =
            self.operands().next().and_then(|key| node.raggeds(&key).ok()?.into_iter().next());
        let item = |rows: Value| match &main {
            Some(main) if b.shape(main.rows).first() == b.shape(rows).first() => {
                main.with_rows(rows).into()
            }
            _ => rows.into(),
        };
        Ok(results.into_iter().map(|list| list.into_iter().map(item).collect()).collect())
    }
}

/// What counts of a name.
pub fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|&letter| letter != '_').map(|letter| letter.to_ascii_lowercase())
}

fn first_key(spellings: &str) -> String {
    let first = spellings.split('|').next().filter(|first| !first.starts_with('_'));
    letters(first.unwrap_or_default()).collect()
}

pub fn is_spelled(spellings: &str, name: &str) -> bool {
    spellings.split('|').any(|spelling| letters(spelling).eq(letters(name)))
}

pub fn operators() -> impl Iterator<Item = &'static Operator> {
    FAMILIES.iter().flat_map(|family| family.1)
}

pub fn find(format: Format, name: &str) -> Option<&'static Operator> {
    static BY_NAME: LazyLock<HashMap<(Format, &str), &Operator>> = LazyLock::new(|| {
        let named = |format| {
            operators().flat_map(move |op| op.names(format).map(move |name| ((format, name), op)))
        };
        named(Format::Pir).chain(named(Format::Desc)).collect()
    });
    BY_NAME.get(&(format, name)).copied()
}
