//! The attributes of a statement, and the kinds of value that they have.

use pdc_format::abi::Tile;
use winnow::Parser;
use winnow::combinator::{alt, eof};

use super::element::{element, spell_element};
use super::failure::{Failure, Parsed};
use super::token::{attempt, expect, integer, joined, list, skip_gap, string, word};
use crate::{Code, Condition, DType, Dim, Real, ReduceOp, Relation, Symbol};

/// The key of the one attribute that a statement may give without a key.
pub(super) const BARE: &str = "";

/// A kind of value, with its spelling.
pub(super) trait Attribute: Sized + PartialEq {
    fn spell(&self) -> String;
    fn read<'s>(input: &mut &'s str) -> Parsed<'s, Self>;
}

impl Attribute for usize {
    fn spell(&self) -> String {
        self.to_string()
    }

    fn read<'s>(input: &mut &'s str) -> Parsed<'s, usize> {
        integer(input)
    }
}

impl Attribute for bool {
    fn spell(&self) -> String {
        self.to_string()
    }

    fn read<'s>(input: &mut &'s str) -> Parsed<'s, bool> {
        element(input, DType::Bool).map(|bits| bits != 0)
    }
}

impl Attribute for Real {
    fn spell(&self) -> String {
        spell_element(DType::F64, self.get().to_bits())
    }

    fn read<'s>(input: &mut &'s str) -> Parsed<'s, Real> {
        element(input, DType::F64).map(|bits| f64::from_bits(bits).into())
    }
}

impl Attribute for String {
    fn spell(&self) -> String {
        format!("{self:?}")
    }

    fn read<'s>(input: &mut &'s str) -> Parsed<'s, String> {
        string(input)
    }
}

impl Attribute for ReduceOp {
    fn spell(&self) -> String {
        self.name().into()
    }

    fn read<'s>(input: &mut &'s str) -> Parsed<'s, ReduceOp> {
        let named = |name| ReduceOp::ALL.iter().copied().find(|op| op.name() == name);
        expect(input, "sum, product, min or max", word.verify_map(named))
    }
}

impl Attribute for Code {
    fn spell(&self) -> String {
        self.name().into()
    }

    fn read<'s>(input: &mut &'s str) -> Parsed<'s, Code> {
        let named = |name| Code::ALL.iter().copied().find(|code| code.name() == name);
        expect(input, "a code, such as u8 or i4", word.verify_map(named))
    }
}

impl Attribute for Tile {
    fn spell(&self) -> String {
        self.name().into()
    }

    fn read<'s>(input: &mut &'s str) -> Parsed<'s, Tile> {
        let named = |name| Tile::ALL.iter().copied().find(|kernel| kernel.name() == name);
        expect(input, "a tile kernel, such as product_f32", word.verify_map(named))
    }
}

impl Attribute for Dim {
    fn spell(&self) -> String {
        format!("{self:#}")
    }

    fn read<'s>(input: &mut &'s str) -> Parsed<'s, Dim> {
        super::dim::dim(input)
    }
}

impl Attribute for Symbol {
    fn spell(&self) -> String {
        format!("{self:#}")
    }

    fn read<'s>(input: &mut &'s str) -> Parsed<'s, Symbol> {
        super::dim::symbol(input)
    }
}

impl Attribute for Condition {
    fn spell(&self) -> String {
        format!("{self:#}")
    }

    fn read<'s>(input: &mut &'s str) -> Parsed<'s, Condition> {
        let left = Dim::read(input)?;
        let relations = alt(("==".value(Relation::Equal), "<=".value(Relation::AtMost)));
        let relation = expect(input, "`==` or `<=`", relations)?;
        Ok(Condition { left, relation, right: Dim::read(input)? })
    }
}

impl<T: Attribute> Attribute for Vec<T> {
    fn spell(&self) -> String {
        format!("[{}]", joined(self.iter().map(T::spell)))
    }

    fn read<'s>(input: &mut &'s str) -> Parsed<'s, Vec<T>> {
        list(input, T::read)
    }
}

/// Attributes being printed.
#[derive(Default)]
pub(super) struct Spelled(pub(super) Vec<String>);

impl Spelled {
    pub(super) fn put(&mut self, key: &str, value: &impl Attribute) {
        let value = value.spell();
        self.0.push(if key == BARE { value } else { format!("{key}={value}") });
    }

    pub(super) fn put_unless<T: Attribute>(&mut self, key: &str, value: &T, default: T) {
        if *value != default {
            self.put(key, value);
        }
    }

    /// One value for each axis, left out if all are the default.
    pub(super) fn put_per_axis<T: Attribute>(
        &mut self,
        key: &str,
        values: impl Iterator<Item = T>,
        default: T,
    ) {
        let values: Vec<T> = values.collect();
        if values.iter().any(|value| *value != default) {
            self.put(key, &values);
        }
    }
}

/// Attributes being read. Each stays text until its op asks for it, and so says what kind it is.
pub(super) struct Attributes<'s> {
    /// The name of the op.
    pub(super) op: &'s str,
    /// The keys and values that have not been asked for.
    pub(super) unread: Vec<(&'s str, &'s str)>,
}

impl<'s> Attributes<'s> {
    pub(super) fn optional_with<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(&mut &'s str) -> Parsed<'s, T>,
    ) -> Parsed<'s, Option<T>> {
        let Some(position) = self.unread.iter().position(|&(other, _)| other == key) else {
            return Ok(None);
        };
        let (_, mut text) = self.unread.remove(position);
        let value = read(&mut text)?;
        skip_gap(&mut text);
        match attempt(&mut text, eof) {
            Some(_) => Ok(Some(value)),
            None => Err(Failure::expected(text, "`,` or the end of the attributes")),
        }
    }

    pub(super) fn optional<T: Attribute>(&mut self, key: &str) -> Parsed<'s, Option<T>> {
        self.optional_with(key, T::read)
    }

    pub(super) fn required<T: Attribute>(&mut self, key: &str) -> Parsed<'s, T> {
        self.optional(key)?.ok_or_else(|| self.missing(&format!("`{key}=`")))
    }

    /// The attribute that has no key, which an error calls `what`.
    pub(super) fn bare<T: Attribute>(&mut self, what: &str) -> Parsed<'s, T> {
        self.optional(BARE)?.ok_or_else(|| self.missing(what))
    }

    /// One value for each of so many axes.
    pub(super) fn per_axis<T: Attribute + Clone>(
        &mut self,
        key: &str,
        axes: usize,
        default: T,
    ) -> Parsed<'s, Vec<T>> {
        let values = self.optional(key)?.unwrap_or_else(|| vec![default; axes]);
        if values.len() != axes {
            return Err(self.missing(&format!("{axes} values in `{key}=`, not {}", values.len())));
        }
        Ok(values)
    }

    pub(super) fn missing(&self, what: &str) -> Failure<'s> {
        Failure::new(self.op, format!("{} needs {what}", self.op))
    }

    /// Refuses the attributes that nothing asked for.
    pub(super) fn finish(&self) -> Parsed<'s, ()> {
        match self.unread.first() {
            None => Ok(()),
            Some(&(BARE, text)) => Err(Failure::expected(text, "an operand or `key=value`")),
            Some(&(key, _)) => {
                Err(Failure::new(key, format!("{} takes no `{key}=`, or has it twice", self.op)))
            }
        }
    }
}
